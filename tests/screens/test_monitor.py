import asyncio
import math
import sys
import time
from contextlib import suppress
from pathlib import Path

import pexpect
import psutil
import pytest
from textual.app import App
from textual.screen import Screen
from textual.widgets import Footer

from jobs.events import Reporter
from jobs.job import Job, Request, State
from jobs.queue import Queue
from jobs.store import open_store
from screens.jobs.monitor import Monitor
from screens.widgets.dialogs import ConfirmDialog
from screens.widgets.text import LineView
from tests.jobs.harness import PROJECT_ROOT, QueueHarness
from tests.screens.driver import open_app


class MonitorApp(App):
    def __init__(self, queue):
        super().__init__()
        self.monitor = Monitor(queue, empty_hint="Press [n] to train.")

    def compose(self):
        yield self.monitor
        yield Footer()

    def get_text(self):
        views = [view for view in self.monitor.query(LineView) if view.is_on_screen]
        return "\n".join(
            view.render_line(y).text for view in views for y in range(view.size.height)
        )

    async def wait_for_lines(self, *expected):
        deadline = time.monotonic() + 20
        while not all(text in self.get_text() for text in expected):
            assert time.monotonic() < deadline, self.get_text()
            await asyncio.sleep(0.02)


@pytest.fixture
def queue(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(PROJECT_ROOT))
    harness = QueueHarness(tmp_path)
    yield harness
    harness.close()


def create_finished_job(queue, name, *, loss=None, log="", state=State.DONE, error=None):
    with open_store(queue.root, write=True) as store:
        job = Job(store.reserve_id(), name, "train", state, "", {}, (), "someone", 0, "a:b")
        job = store.save(job, folder=str(job.id), error=error)
    directory = queue.root / job.folder
    directory.mkdir()
    (directory / "log.txt").write_text(log)
    if loss:
        reporter = Reporter(directory / "events.jsonl")
        reporter.note("212 texts truncated")
        for step in range(1, 101):
            reporter.metrics(step, loss=loss / step, lr=0.001, dev_exact=step / 125)
        reporter.flush()
    return job


async def test_an_empty_queue_shows_the_hint_until_a_job_is_selected(queue):
    async with (app := MonitorApp(queue)).run_test() as pilot:
        await app.workers.wait_for_complete()
        await pilot.press("down", "c", "r", "l", "space", "m")
        hint = app.query_one("#no-jobs")
        assert (hint.display, str(hint.render())) == (True, "Press [n] to train.")
        assert app.monitor.selected_job is None
        app.monitor.select_job(create_finished_job(queue, "first").id)
        await app.wait_for_lines("▸  1 first")
        assert not hint.display


async def test_keys_change_the_plots(queue):
    create_finished_job(queue, "older", loss=4)
    create_finished_job(queue, "newer", loss=2, log="the log")
    async with (app := MonitorApp(queue)).run_test() as pilot:
        await app.wait_for_lines("loss  0.02  smooth 1%", "dev exact  0.8", "212 texts truncated")
        await pilot.press("m", "s", "g")
        await app.wait_for_lines("lr  0.001", "log · smooth 4%")
        await pilot.press("down", "space", "up")
        await app.wait_for_lines("loss  0.02  a 0.04", "⠒a⠒ older")
        await pilot.press("l")
        await app.wait_for_lines("the log")
        assert "loss" not in app.get_text()


async def test_a_large_terminal_shows_more_plots_and_the_log(queue):
    create_finished_job(queue, "run", loss=2, log="the log")
    async with (app := MonitorApp(queue)).run_test(size=(200, 50)):
        await app.wait_for_lines("loss  0.02", "dev exact", "lr  0.001", "the log")


async def test_a_failed_job_shows_its_whole_cause_and_its_log_as_text(queue):
    error = "No label [/INST]. " + "Choose from many. " * 8 + "The end."
    log = "10%\r100%\n[CLS] \x1b[2J\n"
    create_finished_job(queue, "[MASK]", state=State.FAILED, error=error, log=log)
    async with (app := MonitorApp(queue)).run_test():
        await app.wait_for_lines(
            "[MASK]  train failed", "No label [/INST].", "The end.", "[CLS] ␛[2J", "100%"
        )
        assert "10%" not in app.get_text()


async def test_a_long_log_opens_at_its_end_and_pages_back(queue):
    create_finished_job(queue, "import", log="".join(f"line {n}\n" for n in range(50_000)))
    async with (app := MonitorApp(queue)).run_test() as pilot:
        await app.wait_for_lines("line 49999")
        await pilot.press("pageup")
        await app.wait_for_lines("line 49970")


async def test_the_cursor_stays_in_view_and_follows_a_click(queue):
    for number in range(12):
        create_finished_job(queue, f"run-{number}")
    async with (app := MonitorApp(queue)).run_test() as pilot:
        await app.wait_for_lines("▸  12 run-11")
        await pilot.click("JobList", offset=(8, 2))
        await app.wait_for_lines("▸  10 run-9")
        app.monitor.select_job(1)
        await app.wait_for_lines("▸   1 run-0")


async def test_a_running_job_is_cancelled_once_confirmed_and_can_be_resumed(queue):
    job = queue.start_target("train")
    async with (app := MonitorApp(queue)).run_test() as pilot:
        await app.wait_for_lines("running", "60%  fitting", "cpu", "memory")
        for confirmed in (False, True):
            assert not queue.get(job.id).cancelling
            await pilot.press("c")
            assert isinstance(app.screen, ConfirmDialog)
            app.screen.dismiss(confirmed)
            await pilot.pause()
        await app.wait_for_lines("1 cancelled")
        await pilot.press("r")
        await app.wait_for_lines("1 done", "loss  0.1")


async def test_a_refusal_is_a_notification(queue):
    create_finished_job(queue, "[theirs]", state=State.FAILED)
    async with (app := MonitorApp(queue)).run_test(notifications=True) as pilot:
        await app.wait_for_lines("failed")
        await pilot.press("r")
        await app.workers.wait_for_complete()
        await pilot.pause()
        assert "([theirs]) belongs to someone" in str(app.screen.query_one("Toast").render())


async def test_a_hidden_monitor_reads_nothing(queue):
    create_finished_job(queue, "first")
    async with (app := MonitorApp(queue)).run_test() as pilot:
        await app.wait_for_lines("first")
        await app.push_screen(Screen())
        await app.workers.wait_for_complete()
        app.monitor.select_job(create_finished_job(queue, "second").id)
        await pilot.pause()
        await app.workers.wait_for_complete()
        assert app.monitor.selected_job is None
        await app.pop_screen()
        await app.wait_for_lines("▸  2 second")


def report_noisy_metrics(context):
    for step in range(1, 10**6):
        loss = 0.2 + math.exp(-step / 300) * (1.2 + math.sin(step**2))
        context.report.metrics(step, loss=loss, lr=1 / step, dev_exact=1 - loss / 3)
        context.report.progress(step / 10**4, "fitting")
        if step % 100 == 0:
            print("step", step)
        if (context.folder / "go").exists():
            return
        time.sleep(0.01 if step > 3100 else 0)


def count_output_bytes(terminal, seconds):
    """Return the number of bytes that reach the terminal in the next `seconds`."""
    total = 0
    deadline = time.monotonic() + seconds
    while (remaining := deadline - time.monotonic()) > 0:
        with suppress(pexpect.TIMEOUT):
            total += len(terminal.read_nonblocking(65536, timeout=remaining))
    return total


def test_terminal_output_is_low_while_a_job_runs_and_zero_when_idle(queue):
    job = queue.submit(
        Request("run", "train", "tests.screens.test_monitor:report_noisy_metrics", {}, "run")
    )
    environment = {
        "TERM": "xterm-256color",
        "COLORTERM": "truecolor",
        "PYTHONPATH": str(PROJECT_ROOT),
    }
    arguments = [__file__, str(queue.root)]
    with pexpect.spawn(
        sys.executable, arguments, dimensions=(50, 200), env=environment
    ) as terminal:
        terminal.expect("dev exact")
        count_output_bytes(terminal, 1.2)
        rate = count_output_bytes(terminal, 3) / 3
        assert 0 < rate < 10_000

        queue.finish_job(job)
        terminal.expect("1 done")
        count_output_bytes(terminal, 1.2)
        process = psutil.Process(terminal.pid)
        process.cpu_percent()
        assert count_output_bytes(terminal, 2.2) == 0
        assert process.cpu_percent() < 3


if __name__ == "__main__":
    MonitorApp(Queue(Path(sys.argv[1]))).run()


async def test_a_command_is_queued_paused_prioritised_and_rings_the_bell_when_it_ends(
    trained, monkeypatch
):
    bell_calls = []
    async with open_app() as driver:
        monkeypatch.setattr(driver.app, "bell", lambda: bell_calls.append(True))
        await driver.press("J")
        await driver.wait_for_text("ngram-1")
        await driver.press("p")
        await driver.wait_for_text("paused (p)")
        await driver.answer_dialog("N", "Run a command", "echo 'two words'")
        await driver.wait_for_text("echo", "c cancel")
        await driver.press("+", "+")
        await driver.wait_for_text("priority 2")
        await driver.press("p")
        await driver.wait_for_text("two words")
        await driver.wait_until(lambda: bell_calls)


async def test_a_run_is_offered_again_with_its_own_options(trained):
    trained.train("films", "ngram", {"epochs": 7}, seed=3).wait()
    async with open_app() as driver:
        await driver.press("J")
        await driver.wait_for_text("ngram-2")
        await driver.answer_dialog("a", "run on", [*["down"] * 6, *"local cpus=1"])
        await driver.wait_for_text("ngram-3")
    rerun = trained.run("ngram-3")
    assert (rerun.spec.config["epochs"], rerun.spec.seed, rerun.job.placement.cpus) == (7, 3, 1)
