"""Polls the job queue on one timer, for the app and the job monitor."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from threading import Lock

from textual.dom import DOMNode

from jobs.errors import UserError
from jobs.job import Job

POLL_SECONDS = 0.5


class JobPoller:
    """Caches the list of jobs, and tells its subscribers when to read it.

    Args:
        get_change_token: Returns a cheap value that changes whenever a job is written.
        list_jobs: Returns all jobs, oldest first.
    """

    def __init__(
        self, get_change_token: Callable[[], object], list_jobs: Callable[[], Iterable[Job]]
    ) -> None:
        self._get_change_token = get_change_token
        self._list_jobs = list_jobs
        self._subscribers: list[tuple[Callable[[], Awaitable[None]], int]] = []
        self._lock = Lock()
        self._token: object = None
        self._jobs: dict[int, Job] = {}
        self._expired = True
        self._polling = False
        self._poll_count = 0

    def subscribe(self, callback: Callable[[], Awaitable[None]], period: int = 1) -> None:
        """Await `callback` once in every `period` polls."""
        self._subscribers.append((callback, period))

    def start(self, node: DOMNode) -> None:
        """Poll now, and then every `POLL_SECONDS` while `node` is mounted."""
        node.run_worker(self._poll())
        node.set_interval(POLL_SECONDS, self._poll)

    def read_jobs(self) -> tuple[object, dict[int, Job]]:
        """Return the change token, and the jobs by id, oldest first. Call it in a thread."""
        with self._lock:
            token = self._get_change_token()
            if self._expired or token != self._token:
                self._jobs = {job.id: job for job in self._list_jobs()}
                self._token = token
                self._expired = False
            return self._token, self._jobs

    async def wait_until_ended(self, job: Job) -> Job:
        """Return `job` in its final state. Unlike a waiting thread, this can be cancelled."""
        while True:
            _, jobs = await asyncio.to_thread(self.read_jobs)
            if job.id not in jobs:
                raise UserError(f"Job {job.id} has been deleted.")
            if not jobs[job.id].active:
                return jobs[job.id]
            await asyncio.sleep(POLL_SECONDS)

    async def _poll(self) -> None:
        if self._polling:
            return
        self._polling = True
        # A worker can die without a write, which only listing the jobs detects.
        if any(job.active for job in self._jobs.values()):
            self._expired = True
        try:
            for callback, period in self._subscribers:
                if self._poll_count % period == 0:
                    await callback()
        finally:
            self._poll_count += 1
            self._polling = False
