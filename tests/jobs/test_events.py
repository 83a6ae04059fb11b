import math

import pytest

from jobs.curves import History
from jobs.events import Progress, Reporter, read_latest_progress
from tests.jobs.harness import wait_until


@pytest.fixture
def path(tmp_path):
    return tmp_path / "events.jsonl"


def read_history(path, reporter):
    reporter.flush()
    history = History(path)
    history.poll()
    return history


def test_nothing_reported_is_an_empty_history(path):
    assert not History(path).poll()
    assert read_latest_progress(path) == Progress(0, "", None)


def test_steps_are_written_in_batches_and_appear_without_a_flush(path):
    reporter = Reporter(path)
    history = History(path)
    for step in range(1000):
        reporter.metrics(step, loss=1.0)
        reporter.progress(step / 1000)
    wait_until(lambda: history.poll() and history.progress == 0.999)
    assert history.curves["loss"].steps.tolist() == list(range(1000))
    assert path.read_text().count("progress") < 50
    assert not history.poll()


def test_a_loss_that_is_not_finite_is_kept(path):
    reporter = Reporter(path)
    for step, loss in enumerate([math.nan, math.inf, -math.inf]):
        reporter.metrics(step, loss=loss)
    assert str(read_history(path, reporter).curves["loss"].values.tolist()) == "[nan, inf, -inf]"


def test_rewinding_drops_later_points_from_every_curve(path):
    reporter = Reporter(path)
    for step in (1, 2, 3):
        reporter.metrics(step, loss=step, dev_exact=step)
    reporter.rewind(2)
    assert [curve.steps.tolist() for curve in read_history(path, reporter).curves.values()] == [
        [1, 2],
        [1, 2],
    ]


def test_a_restart_repeats_neither_steps_nor_notes(path):
    for steps in (5, 2):
        reporter = Reporter(path)
        reporter.note("212 texts truncated")
        for step in range(steps):
            reporter.metrics(step, loss=steps)
        history = read_history(path, reporter)
    assert [array.tolist() for array in history.curves["loss"]] == [[0, 1], [2, 2]]
    assert history.notes == ["212 texts truncated"]


def test_a_truncated_line_loses_only_that_line(path):
    path.write_text('{"step": 1, "metrics": {"loss": 2}}\n{"step": 2, "met')
    history = History(path)
    history.poll()
    Reporter(path).metrics(3, loss=1)
    history.poll()
    assert history.curves["loss"].steps.tolist() == [1, 3]


def test_the_latest_progress_is_found_after_any_number_of_steps(path):
    reporter = Reporter(path)
    reporter.progress(0.5, "epoch 1/2")
    for step in range(2000):
        reporter.metrics(step, loss=1.0)
    reporter.flush()
    assert read_latest_progress(path)[:2] == (0.5, "epoch 1/2")


def test_remaining_time_excludes_startup_time(path, monkeypatch):
    reporter = Reporter(path)
    for now, fraction in [(0, 0), (100, 0.1), (110, 0.2)]:
        monkeypatch.setattr("jobs.events.time.monotonic", lambda now=now: now)
        reporter.progress(fraction)
    assert read_latest_progress(path).seconds_left == 80


def test_a_file_truncated_at_any_byte_can_be_read_and_appended_to(path):
    reporter = Reporter(path)
    for step in (1, 2, 3):
        reporter.metrics(step, loss=step / 4, **{"a.b": 1})
    follower = read_history(path, reporter)
    content = path.read_bytes()
    for length in range(len(content) - 1, -1, -1):
        path.write_bytes(content[:length])
        follower.poll()
        reporter = Reporter(path)
        reporter.metrics(9, loss=0)
        fresh = read_history(path, reporter)
        follower.poll()
        *earlier, last = fresh.curves["loss"].steps.tolist()
        assert (earlier, last) == ([1, 2, 3][: len(earlier)], 9)
        assert follower.curves["loss"].steps.tolist() == [*earlier, 9]


def test_only_notes_marked_as_warnings_are_warnings(path):
    reporter = Reporter(path)
    reporter.note("Resumed at step 3.")
    reporter.note("Texts truncated: 2.", warning=True)
    history = History(path)
    history.poll()
    assert history.notes == ["Resumed at step 3.", "Texts truncated: 2."]
    assert history.warnings == ["Texts truncated: 2."]
