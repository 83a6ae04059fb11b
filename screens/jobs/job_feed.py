"""Reads the job monitor's data from disk, in a thread so that input is never blocked."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from jobs.curves import History
from jobs.events import Progress, read_latest_progress
from jobs.files import read_tail
from jobs.job import EVENTS_FILE, LOG_FILE, Job, State
from jobs.queue import Queue
from jobs.resources import ResourceUsage, UsageMeter
from screens.job_poller import JobPoller
from screens.widgets.curves import HistorySnapshot
from screens.widgets.plot import Floats

MAX_LOG_BYTES = 128_000
MAX_CURVE_POINTS = 20_000


@dataclass(frozen=True)
class MonitorSnapshot:
    """The monitor's data at one moment. Mappings are by job id, and `jobs` is newest first."""

    jobs: Mapping[int, Job] = field(default_factory=dict)
    progress: Mapping[int, Progress] = field(default_factory=dict)
    records: Mapping[int, HistorySnapshot] = field(default_factory=dict)
    log: bytes = b""
    usage: ResourceUsage | None = None
    paused: bool = False


class JobFeed:
    """Builds snapshots of `queue`, and reads the events of the plotted jobs incrementally."""

    def __init__(self, queue: Queue, poller: JobPoller) -> None:
        self._poller = poller
        self._queue = queue
        self._meter = UsageMeter()
        self._histories: dict[int, tuple[History, HistorySnapshot]] = {}

    def read_snapshot(
        self, selected_id: int | None, overlaid_ids: Collection[int]
    ) -> MonitorSnapshot:
        """Return a snapshot with the curves of both arguments' jobs, and the selected job's log."""
        _, oldest_first = self._poller.read_jobs()
        jobs = dict(reversed(list(oldest_first.items())))
        root = self._queue.root
        running = [job for job in jobs.values() if job.state is State.RUNNING]
        plotted_jobs = [
            jobs[job_id]
            for job_id in {selected_id, *overlaid_ids}
            if job_id is not None and job_id in jobs
        ]
        self._histories = {job.id: self._update_history(job) for job in plotted_jobs}
        selected_job = next((job for job in plotted_jobs if job.id == selected_id), None)
        return MonitorSnapshot(
            jobs,
            {job.id: read_latest_progress(root / job.folder / EVENTS_FILE) for job in running},
            {job_id: record for job_id, (_, record) in self._histories.items()},
            read_tail(root / selected_job.folder / LOG_FILE, MAX_LOG_BYTES)
            if selected_job
            else b"",
            self._meter.read() if running else None,
            self._queue.paused,
        )

    def _update_history(self, job: Job) -> tuple[History, HistorySnapshot]:
        path = self._queue.root / job.folder / EVENTS_FILE
        history, record = self._histories.get(job.id) or (History(path), HistorySnapshot())
        if history.poll():
            curves = {
                name: _downsample(steps.astype(float), values)
                for name, (steps, values) in history.curves.items()
                if len(steps)
            }
            record = HistorySnapshot(curves, tuple(history.notes))
        return history, record


def _downsample(steps: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Average adjacent points down to about `MAX_CURVE_POINTS`, and keep the last point exact."""
    window = len(steps) // MAX_CURVE_POINTS + 1
    averaged_count = (len(steps) - 1) // window * window
    with np.errstate(all="ignore"):
        means = [
            array[:averaged_count].reshape(-1, window).mean(axis=1) for array in (steps, values)
        ]
    return np.append(means[0], steps[averaged_count:]), np.append(means[1], values[averaged_count:])
