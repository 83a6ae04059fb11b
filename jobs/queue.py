"""The client interface of the job queue. Any number of clients may use it concurrently."""

import builtins
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from jobs import transitions
from jobs.errors import UserError
from jobs.job import EVENTS_FILE, Job, Request, State
from jobs.liveness import SUPERVISOR_LOG, refresh_job_state, start_supervisor_if_needed
from jobs.placement import SLURM, Placement, merge_settings, resolve_placement
from jobs.process import get_current_user
from jobs.slurm_submit import SlurmSubmitter, SubmissionError
from jobs.store import FORGED_MESSAGE, is_paused, open_store, read_change_token, set_paused

if TYPE_CHECKING:
    from jobs.curves import History

POLL_SECONDS = 0.05
MAX_SUPERVISOR_RESTARTS = 5


class Queue:
    """The persistent job queue of a workspace.

    Args:
        root: The workspace.
        *layers: Unparsed placement settings for the jobs that this client submits. Later layers
            override earlier ones.
    """

    def __init__(self, root: Path, *layers: Mapping[str, object]) -> None:
        self.root = root.absolute()
        self._layers = layers
        self._submitter: SlurmSubmitter | None = None

    # Reading

    def list(self) -> list[Job]:
        """Return every job, oldest first."""
        with open_store(self.root) as store:
            jobs = store.get_jobs().values()
        start_supervisor_if_needed(self.root, jobs)
        return [refresh_job_state(self.root, job) for job in jobs]

    def get(self, job_id: int) -> Job:
        """Return the job `job_id`. Raise `UserError` if there is none."""
        (job,) = self._load_jobs([job_id])
        start_supervisor_if_needed(self.root, [job])
        return refresh_job_state(self.root, job)

    def get_change_token(self) -> str:
        """Return a token that changes whenever a job record changes.

        A supervisor's death changes no record, so call `list` periodically while jobs are active.
        """
        return read_change_token(self.root)

    def wait(
        self, job_id: int, on_progress: Callable[[Job, "History"], object] | None = None
    ) -> Job:
        """Block until a job has ended.

        Args:
            job_id: The job.
            on_progress: Called with the job and its history whenever either changes.

        Returns:
            The job in its final state, which may be a failure.

        Raises:
            UserError: There is no such job, or the supervisor keeps crashing.
        """
        history = None
        previous = None
        restart_count = 0
        while True:
            (job,) = self._load_jobs([job_id])
            if on_progress:
                from jobs.curves import History  # Imports Arrow, which is slow.

                history = history or History(self.root / job.folder / EVENTS_FILE)
                if history.poll() or job != previous:
                    on_progress(job, history)
            if job.user != get_current_user():
                job = refresh_job_state(
                    self.root, job
                )  # Our supervisor will not record its outcome.
            if not job.active:
                return job
            previous = job
            restart_count += start_supervisor_if_needed(self.root, [job])
            if restart_count > MAX_SUPERVISOR_RESTARTS:
                log = self.root / SUPERVISOR_LOG.format(user=job.user)
                raise UserError(f"The job supervisor keeps stopping. The cause is in {log}.")
            time.sleep(POLL_SECONDS)

    # Queueing

    @contextmanager
    def batch_submissions(self) -> Iterator[SlurmSubmitter]:
        """Defer Slurm submissions, and their downloads, to the end of the block."""
        if self._submitter:
            yield self._submitter
            return
        try:
            with SlurmSubmitter(self.root) as self._submitter:
                yield self._submitter
                self._submitter.send()
        finally:
            self._submitter = None

    def submit(self, request: Request) -> Job:
        """Queue a job, and start the supervisor if necessary.

        Args:
            request: What to run.

        Returns:
            The new job, or the job that is already active in `request.folder`.

        Raises:
            UserError: The request or its placement is invalid, or Slurm rejected it.
        """
        return self.submit_all([request], reuse=False)[0]

    def submit_all(self, requests: Sequence[Request], *, reuse: bool = True) -> builtins.list[Job]:
        """Queue several jobs in one transaction, and return a job for each request.

        An active job in a request's directory is left unchanged. With `reuse`, one that has ended
        is queued again under its id.
        """
        overrides = merge_settings(*self._layers)
        placement = resolve_placement(self.root, overrides)
        transitions.check_requests(requests, placement)
        self.root.mkdir(parents=True, exist_ok=True)
        with self.batch_submissions() as submitter:
            if placement.executor == SLURM and any(request.placeable for request in requests):
                submitter.acquire_lock()
            with open_store(self.root, write=True) as store:
                ids, new_jobs = transitions.admit_requests(
                    store, requests, placement, overrides, reuse=reuse
                )
                transitions.enqueue_jobs(self.root, store, new_jobs)
            submitter.add(new_jobs)
        return self._load_jobs(ids)

    def record(self, request: Request) -> Job:
        """Record, as a finished job, work that the client has done itself."""
        with open_store(self.root, write=True) as store:
            job = transitions.make_job(request, store.reserve_id(), Placement(), {})
            return store.save(job, state=State.DONE, started=job.created, ended=job.created)

    def resume(self, job_id: int) -> Job:
        """Queue a failed, cancelled or interrupted job again.

        Args:
            job_id: The job. Those that were cancelled because of it are resumed too.

        Returns:
            The updated job.

        Raises:
            UserError: The job or a dependency cannot be resumed, or the job is another user's.
        """
        return self.resume_all([job_id])[0]

    def resume_all(self, job_ids: Sequence[int]) -> builtins.list[Job]:
        """Resume several jobs, as `resume` does. If any is not resumable, none is resumed."""
        return self._requeue(job_ids, checked=True)

    def retry_failed(self) -> builtins.list[Job]:
        """Resume all of this user's failed and interrupted jobs.

        A job whose dependency is not resumed becomes cancelled, and is resumed with it later.

        Returns:
            The jobs that were queued again.
        """
        user = get_current_user()
        user_jobs = (job for job in self.list() if job.user == user and job.error != FORGED_MESSAGE)
        ids = [job.id for job in user_jobs if job.state.is_retryable]
        return [job for job in self._requeue(ids) if job.blocked_by is None] if ids else []

    def _requeue(self, job_ids: Sequence[int], *, checked: bool = False) -> builtins.list[Job]:
        self._wait_for_dead_jobs(job_ids)
        try:
            with self.batch_submissions() as submitter:
                if any(self._update_placement(job).on_slurm for job in self._load_jobs(job_ids)):
                    submitter.acquire_lock()
                with open_store(self.root, write=True) as store:
                    selected = [*map(store.get_job, job_ids)]
                    jobs = store.get_jobs()
                    user = get_current_user()
                    if checked:
                        transitions.check_resumable(selected, jobs)
                    affected = transitions.include_blocked_jobs(
                        [job for job in selected if job.resumable], jobs
                    )
                    requeued = [self._update_placement(job) for job in affected if job.user == user]
                    transitions.enqueue_jobs(self.root, store, requeued)
                submitter.add(requeued)
        except SubmissionError as error:
            if requeued_ids := [
                str(job.id) for job in self._load_jobs(job_ids) if not job.resumable
            ]:
                raise UserError(f"{error}\nQueued again: {', '.join(requeued_ids)}.") from None
            raise
        return self._load_jobs(job_ids)

    def _update_placement(self, job: Job) -> Job:
        return transitions.update_placement(self.root, job, self._layers)

    # Ordering

    def prioritise(self, job_id: int, priority: int) -> Job:
        """Set the priority of a queued job, and raise its dependencies to at least that.

        Args:
            job_id: The job.
            priority: From -1000 to 1000. A higher priority starts sooner.

        Returns:
            The updated job.

        Raises:
            UserError: The job is not queued on this machine, or is another user's.
        """
        with open_store(self.root, write=True) as store:
            transitions.set_priority(store, store.get_job(job_id), priority)
            return store.get_job(job_id)

    @property
    def paused(self) -> bool:
        return is_paused(self.root)

    def pause(self, paused: bool = True) -> None:
        """Pause or unpause this user's jobs. Running jobs continue, but no other starts.

        Args:
            paused: True to pause, and False to unpause.

        Raises:
            UserError: The workspace does not exist.
        """
        if not self.root.exists():
            raise UserError("There is no workspace here. Name one with -w.")
        set_paused(self.root, paused)
        self.list()

    # Ending

    def cancel(self, job_id: int) -> Job:
        """Cancel a job, and the queued jobs that depend on it.

        Args:
            job_id: The job.

        Returns:
            The updated job. A queued one is cancelled at once; a running one is `cancelling` until
                it has stopped.

        Raises:
            UserError: The job has already ended, or is another user's.
        """
        return self.cancel_all([job_id])[0]

    def cancel_all(self, job_ids: Sequence[int]) -> builtins.list[Job]:
        """Cancel several jobs in one transaction, as `cancel` does."""
        with open_store(self.root, write=True) as store:
            transitions.cancel_jobs(self.root, store, [*map(store.get_job, job_ids)])
            return [*map(store.get_job, job_ids)]

    def cancel_in_directories(self, directories: Collection[str]) -> builtins.list[Job]:
        """Cancel this user's active jobs in `directories`, and return them."""
        with open_store(self.root, write=True) as store:
            jobs = [
                job for job in store.get_jobs().values() if job.folder in directories and job.active
            ]
            transitions.cancel_jobs(self.root, store, jobs)
            return jobs

    def forget(self, job_id: int) -> None:
        """Delete the record of a job that has ended. Its directory is kept."""
        self._wait_for_dead_jobs([job_id])
        with open_store(self.root, write=True) as store:
            transitions.delete_job(store, store.get_job(job_id))

    def forget_in_directories(self, directories: Collection[str]) -> None:
        """Delete the records of the jobs in `directories` that have ended."""
        with open_store(self.root, write=True) as store:
            for job in store.get_jobs().values():
                if job.folder in directories and not job.active:
                    store.delete(job.id)

    def _load_jobs(self, job_ids: Iterable[int]) -> builtins.list[Job]:
        with open_store(self.root) as store:
            return [*map(store.get_job, job_ids)]

    def _wait_for_dead_jobs(self, job_ids: Iterable[int]) -> None:
        """Wait for the supervisor to record the outcome of each job whose process is gone."""
        for job in self._load_jobs(job_ids):
            if job.active and not refresh_job_state(self.root, job).active:
                self.wait(job.id)
