"""Time the Jobs screen with a long queue and a long run, and job startup in a warm worker.

python -m benchmarks.queueing
"""

import os
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.terminal import Terminal
from jobs.events import Reporter
from jobs.job import EVENTS_FILE, Request
from workbench import Workspace

QUEUED_JOB_COUNT = 1000
STEP_COUNT = 1_000_000
KEY_COUNT = 60


def record_time(context) -> dict:
    return {"at": time.time()}


def make_requests(kind: str, count: int) -> list[Request]:
    target = "benchmarks.queueing:record_time"
    return [
        Request(f"{kind}-{n}", kind, target, {}, f"{kind}/{n}", warm=True) for n in range(count)
    ]


def benchmark_jobs_screen(workspace: Workspace) -> None:
    workspace.queue.pause()
    workspace.queue.submit_all(make_requests("waiting", QUEUED_JOB_COUNT))
    long_job = workspace.queue.record(make_requests("long", 1)[0])
    (workspace.root / long_job.folder).mkdir(parents=True)
    reporter = Reporter(workspace.root / long_job.folder / EVENTS_FILE)
    for step, noise in enumerate(np.random.default_rng(0).random(STEP_COUNT).tolist(), 1):
        reporter.metrics(step, loss=noise + step**-0.2, lr=1e-4, grad_norm=noise)
    reporter.flush()
    with Terminal([sys.executable, "-m", "workbench", "-w", workspace.root]) as app:
        app.wait_for("starter")
        app.read_for(2)
        start = time.perf_counter()
        app.send("J")
        list_seconds = app.wait_for_output("waiting-999") - start
        plot_seconds = app.wait_for_output("┤") - start
        print(
            f"Jobs opens in {list_seconds:.2f} s, "
            f"and plots {STEP_COUNT:,} steps in {plot_seconds:.2f} s"
        )
        # Smoothing redraws the long run. Moving the cursor away and back reloads it.
        scenarios = {"redrawing": [("s", "loss")], "moving": [("\x1b[B", "▸"), ("\x1b[A", "▸")]}
        for title, keys in scenarios.items():
            latencies = []
            for key, marker in (keys * KEY_COUNT)[:KEY_COUNT]:
                start = time.perf_counter()
                app.send(key)
                latencies.append(app.wait_for_output(marker) - start)
                app.read_for(0.2)
            print(f"95% of keys, {title}: {np.quantile(latencies, 0.95) * 1000:.0f} ms")


def benchmark_warm_starts(workspace: Workspace) -> None:
    """Time the gap between consecutive jobs' functions in one worker, with a long queue."""
    workspace.queue.pause(False)
    jobs = [job for job in workspace.jobs() if job.kind == "waiting"][:200]
    ended = [workspace.queue.wait(job.id) for job in jobs]
    workspace.queue.cancel_in_directories({job.folder for job in workspace.jobs()})
    by_worker = {job.pid: [j.result["at"] for j in ended if j.pid == job.pid] for job in ended}
    gaps = np.concatenate([np.diff(sorted(times)) for times in by_worker.values()])
    median, p95 = np.quantile(gaps, [0.5, 0.95]) * 1000
    print(f"{len(gaps)} warm starts: median {median:.0f} ms, 95% within {p95:.0f} ms")
    while any(job.active for job in workspace.jobs()):
        time.sleep(0.1)


def main() -> None:
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])
    with TemporaryDirectory() as directory:
        workspace = Workspace.open(directory)
        benchmark_jobs_screen(workspace)
        benchmark_warm_starts(workspace)


if __name__ == "__main__":
    main()
