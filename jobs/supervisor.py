"""The detached process that starts one user's jobs, monitors them and records their outcomes."""

import asyncio
import os
import socket
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from jobs import environment, slurm, slurm_sync
from jobs.job import Job, State
from jobs.liveness import is_worker_alive
from jobs.outcome import make_failed_outcome, read_outcome
from jobs.process import Process, get_current_user
from jobs.resources import count_usable_cores, read_gpus
from jobs.scheduler import Allocation, allocate_resources
from jobs.store import JobStore, get_database_id, is_paused, open_store, read_change_token
from jobs.transitions import (
    cancel_blocked,
    get_unfinished_dependencies,
    record_outcomes,
    run_on_done,
)
from jobs.worker_process import WorkerProcess, monitor_worker, prepare_worker

POLL_SECONDS = 0.04
UPDATE_SECONDS = 2
"""The interval at which the lease is renewed and the GPUs are read, if the queue is unchanged."""
IDLE_TIMEOUT_SECONDS = 3
MIN_SLURM_POLL_SECONDS = 0.5
MAX_SLURM_POLL_SECONDS = 10
SLURM_POLL_BACKOFF = 1.3


class Supervisor:
    """Schedules and monitors this user's jobs for as long as it holds their lease."""

    def __init__(self, root: Path, listener: socket.socket) -> None:
        self._root = root
        self._database_id = get_database_id(root)
        self._user = get_current_user()
        self._process = Process.from_pid(os.getpid())
        self._listener = listener
        self._environments: dict[int, dict[str, str]] = {}
        self._stop_events: dict[int, asyncio.Event] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._idle_workers: list[WorkerProcess] = []
        self._job_ended = asyncio.Event()
        self._on_done_lock = asyncio.Lock()
        self._last_busy = time.monotonic()
        self._active_jobs: dict[int, Job] = {}
        self._slurm_task: asyncio.Task[None] | None = None
        self._last_slurm_state: object = None
        self._slurm_wakeup = asyncio.Event()

    async def serve(self) -> None:
        """Run until the queue is idle, the lease is lost or the workspace is gone."""
        token = None
        last_update = 0.0
        while not self._is_workspace_gone():
            latest_token = read_change_token(self._root)
            if latest_token != token or time.monotonic() - last_update > UPDATE_SECONDS:
                token = latest_token
                last_update = time.monotonic()
                try:
                    if not self._update_jobs() and not self._is_workspace_gone():
                        return
                except Exception:
                    # If the workspace went away during the update, its jobs must still be stopped.
                    if not self._is_workspace_gone():
                        raise
            with suppress(TimeoutError):
                await asyncio.wait_for(self._job_ended.wait(), POLL_SECONDS)
            self._job_ended.clear()
            finished = [
                task for task in self._tasks if task.done() and not self._is_workspace_gone()
            ]
            for task in finished:
                self._tasks.remove(task)
                task.result()  # An internal error ends this process; a client restarts it.
        for stop in self._stop_events.values():
            stop.set()
        tickets = [job.ticket for job in self._active_jobs.values() if job.ticket]
        slurm.control_jobs("cancel", [ticket.id for ticket in tickets if ticket.id])
        await asyncio.gather(*self._tasks - {self._slurm_task})

    def _is_workspace_gone(self) -> bool:
        """Return whether the workspace was deleted or moved."""
        return not self._database_id or get_database_id(self._root) != self._database_id

    def _update_jobs(self) -> bool:
        """Start and stop jobs to match the queue. Return False if this supervisor should exit."""
        with open_store(self._root, write=True) as store:
            lease = store.get_lease(self._user)
            if lease is None or (lease.process.is_local, lease.process.pid) != (True, os.getpid()):
                return False
            self._environments |= environment.receive_variables(self._listener)
            jobs = store.get_jobs()
            for job_id in store.forged_ids & self._active_jobs.keys():
                jobs[job_id] = store.save(self._active_jobs[job_id])
            if any(job.state is State.QUEUED and job.after for job in jobs.values()):
                cancel_blocked(store)  # A failed dependency may be another user's job.
                jobs = store.get_jobs()
            user_jobs = [job for job in jobs.values() if job.active and job.user == self._user]
            if user_jobs:
                self._last_busy = time.monotonic()
            elif time.monotonic() - self._last_busy > IDLE_TIMEOUT_SECONDS:
                # Under the write lock: a client either was seen above, or will find no lease.
                store.release_lease(self._user)
                return False
            if time.time() - lease.heartbeat > UPDATE_SECONDS:
                store.save_lease(self._user, replace(lease, heartbeat=time.time()))
            queued = [job for job in user_jobs if job.state is State.QUEUED and not job.ticket]
            workers = self._schedule(store, jobs, queued)
            self._active_jobs = {job.id: job for job in user_jobs}
            self._active_jobs |= {job_id: store.get_job(job_id) for job_id in workers}
        self._environments = {
            job_id: variables
            for job_id, variables in self._environments.items()
            if job_id in self._active_jobs
        }
        running = [
            job
            for job in self._active_jobs.values()
            if job.state is State.RUNNING and not job.ticket
        ]
        self._wake_slurm_task([job for job in user_jobs if job.on_slurm])
        for job_id, worker in workers.items():
            worker.start_job(jobs[job_id])
        while self._idle_workers:  # No job is ready for these workers, and they hold memory.
            self._idle_workers.pop().disconnect()
        for job in running:
            if job.id not in self._stop_events:
                self._stop_events[job.id] = asyncio.Event()
                self._tasks.add(asyncio.create_task(self._monitor_job(job, workers.get(job.id))))
            if job.cancelling:
                self._stop_events[job.id].set()
        return True

    def _wake_slurm_task(self, jobs: list[Job]) -> None:
        """Start the Slurm polling task if `jobs` need it, and wake it if they have changed."""
        state = (
            is_paused(self._root),
            [(job.id, job.cancelling, bool(job.ticket and job.ticket.id)) for job in jobs],
        )
        if jobs and state != self._last_slurm_state:
            self._slurm_wakeup.set()
        self._last_slurm_state = state
        if jobs and self._slurm_task is None:
            self._slurm_task = asyncio.create_task(self._poll_slurm())
            self._tasks.add(self._slurm_task)

    async def _poll_slurm(self) -> None:
        """Poll Slurm, backing off while nothing changes to limit the load on its controller."""
        interval = MIN_SLURM_POLL_SECONDS
        while any(job.on_slurm for job in self._active_jobs.values()):
            self._slurm_wakeup.clear()
            changed = await asyncio.to_thread(
                slurm_sync.sync_with_slurm, self._root, self._get_environment
            )
            if changed:
                interval = MIN_SLURM_POLL_SECONDS
            else:
                interval = min(interval * SLURM_POLL_BACKOFF, MAX_SLURM_POLL_SECONDS)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._slurm_wakeup.wait(), interval)
        self._slurm_task = None

    def _schedule(
        self, store: JobStore, jobs: dict[int, Job], queued: list[Job]
    ) -> dict[int, WorkerProcess]:
        """Return a worker for each job that can start, by job id. Record why the others wait."""
        dependencies = {job.id: get_unfinished_dependencies(job, jobs) for job in queued}
        paused = is_paused(self._root)
        ready = [job for job in queued if not (dependencies[job.id] or paused or job.on_slurm)]
        local_jobs = [job for job in jobs.values() if self._occupies_host(job)]
        gpus = read_gpus() if any(job.gpu_count for job in ready) else []
        # A GPU that only idle workers use is free, however much memory they have cached.
        idle_pids = {worker.process.pid for worker in self._idle_workers}
        gpus = [
            replace(gpu, memory_used=0) if gpu.pids and {*gpu.pids} <= idle_pids else gpu
            for gpu in gpus
        ]
        allocations, reasons = allocate_resources(ready, local_jobs, count_usable_cores(), gpus)
        workers = {}
        for job in queued:
            if job.id in allocations:
                try:
                    workers[job.id] = self._start_job(store, job, allocations[job.id])
                except OSError as error:
                    record_outcomes(store, [(job, make_failed_outcome(error))])
                    break  # That may have cancelled other jobs, and it triggers another update.
            else:
                if dependencies[job.id]:
                    reason = f"waits for {dependencies[job.id][0].name}"
                else:
                    reason = reasons.get(job.id, "paused" if paused else "is on its way to Slurm")
                if reason != job.waiting:
                    store.save(job, waiting=reason)
        return workers

    def _occupies_host(self, job: Job) -> bool:
        if job.state is not State.RUNNING or not (job.process and job.process.is_local):
            return False
        # Another user's dead job stays recorded as running until their supervisor starts.
        return job.user == self._user or is_worker_alive(self._root, job)

    def _get_environment(self, job: Job) -> dict[str, str]:
        return self._environments.get(job.id) or environment.restore_variables(job.settings)

    def _start_job(self, store: JobStore, job: Job, allocation: Allocation) -> WorkerProcess:
        worker = prepare_worker(
            self._root, job, allocation, self._get_environment(job), self._idle_workers
        )
        store.save(
            job,
            state=State.RUNNING,
            process=Process.from_pid(worker.process.pid),
            gpus=tuple(gpu.index for gpu in allocation.gpus),
            threads=allocation.threads,
            started=time.time(),
            waiting="",
        )
        return worker

    async def _monitor_job(self, job: Job, worker: WorkerProcess | None) -> None:
        """Wait for `job` to end, and record its outcome. `worker` is None for an adopted job."""
        stop = self._stop_events[job.id]
        exit_code = await monitor_worker(self._root, job, worker, stop)
        if self._is_workspace_gone():
            return
        directory = self._root / job.folder
        outcome = read_outcome(directory, cancelled=stop.is_set(), exit_code=exit_code)
        if outcome.state is State.DONE and job.on_done:
            async with self._on_done_lock:
                outcome = await asyncio.to_thread(run_on_done, self._root, job, outcome)
        with open_store(self._root, write=True) as store:
            stored = store.get_job(job.id)
            trusted = job if job.id in store.forged_ids else stored
            record_outcomes(store, [(trusted, outcome)], may_retry=True)
        self._active_jobs.pop(job.id, None)
        del self._stop_events[job.id]
        if worker:
            self._idle_workers.append(worker)
        self._job_ended.set()


def main(root: Path, listener: socket.socket) -> None:
    """Run a supervisor for the workspace `root`, and remove its socket on exit."""
    try:
        asyncio.run(Supervisor(root, listener).serve())
    finally:
        environment.remove_listener(listener.getsockname())


if __name__ == "__main__":
    main(Path(sys.argv[1]), socket.socket(fileno=int(sys.argv[2])))
