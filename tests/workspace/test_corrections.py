import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.workspace.log_helpers import get_row_changes
from workbench import UserError
from workbench.workspace.corrections import log, log_index
from workbench.workspace.corrections.log import CorrectionLog


def open_log(annotator, directory):
    log = CorrectionLog(directory)
    log.who = annotator
    return log


def test_a_correction_is_synced_before_it_is_acknowledged(tmp_path, monkeypatch):
    log = CorrectionLog(tmp_path)
    synced = []
    log.record([(1, {"note": "first"}, {})])
    monkeypatch.setattr(
        os, "fsync", lambda _: synced.append(CorrectionLog(tmp_path).get_row_change(2))
    )
    log.record([(2, {"note": "second"}, {})])
    assert synced == [{"note": "second"}]


def test_a_partial_line_is_ignored_and_overwritten(tmp_path):
    CorrectionLog(tmp_path).record([(1, {"labels": ["a"]}, {})])
    with next(tmp_path.iterdir()).open("ab") as file:
        file.write(b'{"id": "12", "ti')
    assert CorrectionLog(tmp_path).version == 1
    CorrectionLog(tmp_path).record([(2, {"labels": ["b"]}, {})])
    assert get_row_changes(CorrectionLog(tmp_path)) == {1: {"labels": ["a"]}, 2: {"labels": ["b"]}}


def test_a_corrupt_line_is_reported_with_its_number(tmp_path):
    CorrectionLog(tmp_path).record([(1, {"flagged": True}, {})])
    with next(tmp_path.iterdir()).open("ab") as file:
        file.write(b"<<<<<<< HEAD\n")
    with pytest.raises(UserError, match="line 2"):
        CorrectionLog(tmp_path)


def test_concurrent_writers_lose_no_entries(tmp_path):
    def flag_rows(annotator, rows):
        log = open_log(annotator, tmp_path)
        for row in rows:
            log.record([(row, {"flagged": True}, {})])

    with ThreadPoolExecutor() as pool:
        list(pool.map(flag_rows, ["ann", "ann", "bo"], [range(start, 60, 3) for start in range(3)]))
    assert sorted(get_row_changes(CorrectionLog(tmp_path))) == list(range(60))
    assert len(list(tmp_path.iterdir())) == 2


def test_the_later_entry_wins_though_its_clock_is_behind(tmp_path, monkeypatch):
    open_log("ann", tmp_path).record([(1, {"labels": ["a"]}, {})])
    monkeypatch.setattr(time, "time_ns", lambda: 5)
    open_log("bo", tmp_path).record([(1, {"labels": ["b"]}, {})])
    assert CorrectionLog(tmp_path).get_row_change(1) == {"labels": ["b"]}


def test_undo_reverts_every_step_across_restarts(tmp_path):
    for label in "abc":
        CorrectionLog(tmp_path).record([(1, {"labels": [label]}, {})])
    assert [CorrectionLog(tmp_path).undo()[0].change["labels"] for _ in range(3)] == [
        ["c"],
        ["b"],
        ["a"],
    ]
    assert (get_row_changes(CorrectionLog(tmp_path)), CorrectionLog(tmp_path).version) == ({}, 6)
    with pytest.raises(UserError, match="nothing"):
        CorrectionLog(tmp_path).undo()


def test_a_copy_of_a_log_adds_nothing(tmp_path):
    CorrectionLog(tmp_path).record([(1, {"flagged": True}, {})])
    shutil.copy(next(tmp_path.iterdir()), tmp_path / "backup.jsonl")
    assert CorrectionLog(tmp_path).version == 1


CHANGES = [{"labels": ["a"]}, {"labels": []}, {"note": "x\ny"}, {"excluded": True}, None]
STEPS = st.tuples(st.sampled_from(["ann", "bo"]), st.integers(0, 2), st.sampled_from(CHANGES))


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(st.lists(STEPS, max_size=15))
def test_every_version_equals_a_replay_of_the_active_changes(steps):
    with TemporaryDirectory() as name:
        directory = Path(name)
        active_steps = []
        versions = [{}]
        logs = {annotator: open_log(annotator, directory) for annotator in ("ann", "bo")}
        for annotator, row, change in steps:
            step_indices = [
                index for index, step in enumerate(active_steps) if step[0] == annotator
            ]
            if change:
                logs[annotator].record([(row, change, {})])
                active_steps.append((annotator, row, change))
            elif step_indices:
                logs[annotator].undo()
                del active_steps[step_indices[-1]]
            else:
                continue
            versions.append({})
            for _, changed_row, fields in active_steps:
                versions[-1].setdefault(changed_row, {}).update(fields)
            assert get_row_changes(logs[annotator]) == versions[-1]
        for version, expected in enumerate(versions):
            assert (
                get_row_changes(
                    CorrectionLog(
                        directory, CorrectionLog(directory).count_entries_per_file(version)
                    )
                )
                == expected
            )


def write_long_log(directory):
    CorrectionLog(directory).record(
        [(row, {"labels": ["a"]}, {}) for row in range(log.MIN_ENTRIES_TO_CACHE)]
    )
    cache = directory.parent / "cache" / "index"
    CorrectionLog(directory, cache=cache)
    return cache


def test_a_long_log_opens_without_being_parsed_again(tmp_path, monkeypatch):
    cache = write_long_log(tmp_path / "log")
    line_counts = []
    parse = log_index.parse_entries
    CorrectionLog(tmp_path / "log").record([(3, {"labels": ["b"]}, {})])
    monkeypatch.setattr(
        log_index,
        "parse_entries",
        lambda lines, *args: line_counts.append(len(lines)) or parse(lines, *args),
    )
    opened_log = CorrectionLog(tmp_path / "log", cache=cache)
    assert line_counts == [1]
    assert opened_log.read_entries() == CorrectionLog(tmp_path / "log").read_entries()
    assert [opened_log.get_row_change(row) for row in (2, 3)] == [
        {"labels": ["a"]},
        {"labels": ["b"]},
    ]
    earlier = CorrectionLog(tmp_path / "log", opened_log.count_entries_per_file(4), cache)
    assert get_row_changes(earlier) == {row: {"labels": ["a"]} for row in range(4)}


@pytest.mark.parametrize(
    "damage", ["edited log", "shortened log", "truncated cache", "empty cache"]
)
def test_a_stale_or_corrupt_index_cache_is_ignored(tmp_path, damage):
    cache = write_long_log(tmp_path / "log")
    (path,) = (tmp_path / "log").glob("*.jsonl")
    lines = path.read_bytes()
    if damage.endswith("log"):
        edited = lines.replace(b'["a"]', b'["z"]', 1)
        path.write_bytes(edited if damage == "edited log" else lines.partition(b"\n")[2])
    else:
        size = 2000 if damage == "truncated cache" else 0
        cache.write_bytes(cache.read_bytes()[:size])
    assert get_row_changes(CorrectionLog(tmp_path / "log", cache=cache)) == get_row_changes(
        CorrectionLog(tmp_path / "log")
    )


def test_an_older_copy_of_a_file_does_not_shorten_a_version(tmp_path):
    CorrectionLog(tmp_path).record([(1, {"flagged": True}, {})])
    (path,) = tmp_path.glob("*.jsonl")
    for name in ("0.jsonl", "~.jsonl"):
        (tmp_path / name).write_bytes(path.read_bytes())
    CorrectionLog(tmp_path).record([(2, {"flagged": True}, {})])
    assert sorted(
        get_row_changes(CorrectionLog(tmp_path, CorrectionLog(tmp_path).count_entries_per_file()))
    ) == [1, 2]


def test_a_log_that_is_edited_while_open_is_not_misread(tmp_path):
    opened_log = CorrectionLog(tmp_path)
    opened_log.record([(1, {"note": "x"}, {}), (2, {"note": "y"}, {})])
    (path,) = tmp_path.glob("*.jsonl")
    path.write_bytes(b"".join(reversed(path.read_bytes().splitlines(keepends=True))))
    with pytest.raises(UserError, match="has been edited"):
        opened_log.get_row_history(1)
