"""Exactly-once submission of queued jobs to Slurm, even if a process is killed midway."""

import fcntl
import secrets
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from jobs import environment, slurm
from jobs.errors import UserError
from jobs.job import RESULT_FILE, Job, State, Ticket
from jobs.outcome import Outcome, make_failed_outcome, read_outcome
from jobs.process import get_current_user
from jobs.store import JobStore, is_paused, open_store
from jobs.targets import resolve_target
from jobs.transitions import get_unfinished_dependencies, record_outcomes

# Slurm's usual MaxArraySize is 1001.
MAX_ARRAY_SIZE = 1000
MAX_LISTED_ERRORS = 5


class SubmissionError(UserError):
    """Some jobs could not be submitted, and are marked as failed."""


class SlurmSubmitter(ExitStack):
    """Submits a client's own jobs where possible, so that they are in Slurm when it returns."""

    def __init__(self, root: Path) -> None:
        super().__init__()
        self._root = root
        self._has_lock = False
        self._ids: set[int] = set()

    def acquire_lock(self) -> None:
        """Acquire the submission lock. This may block, so call it outside any transaction."""
        if not self._has_lock:
            slurm.check_installed()
            self._has_lock = self.enter_context(_lock_submissions(self._root))

    def add(self, jobs: Iterable[Job]) -> None:
        self._ids.update(job.id for job in jobs)

    def send(self) -> None:
        """Submit the added jobs, if the lock is held. Raise `SubmissionError` if any fails."""
        if self._has_lock and (errors := _submit_ready_jobs(self._root, self._ids)):
            raise SubmissionError("\n".join(errors[:MAX_LISTED_ERRORS]))


def submit_remaining_jobs(root: Path, get_environment: Callable[[Job], Mapping[str, str]]) -> None:
    """Submit the jobs that clients left, due to a pause, a local dependency or a crash.

    A Slurm job inherits its submitter's environment, so a subprocess is started for each distinct
    environment.
    """
    with suppress(UserError), _lock_submissions(root, wait=False) as acquired:
        if not acquired:
            return
        _cancel_partial_submissions(root)
    if is_paused(root):
        return
    groups: dict[frozenset[tuple[str, str]], list[int]] = defaultdict(list)
    for jobs, _ in _get_ready_batches(root):
        for job in jobs:
            groups[frozenset(get_environment(job).items())].append(job.id)
    for pairs, ids in groups.items():
        variables = dict(pairs)
        subprocess.run(
            [sys.executable, "-P", "-m", __name__, root, *map(str, ids)],
            cwd=environment.get_working_directory(variables, root),
            env=variables,
            check=True,
        )


@contextmanager
def _lock_submissions(root: Path, *, wait: bool = True) -> Iterator[bool]:
    """Lock this user's submissions, and yield whether the lock was acquired."""
    with (root / f".sending-{get_current_user()}").open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            yield False
        else:
            yield True


def is_unsubmitted(job: Job) -> bool:
    """Return whether `job` is this user's, is queued for Slurm, and has no Slurm id yet."""
    is_queued = job.state is State.QUEUED and job.user == get_current_user()
    return is_queued and job.on_slurm and not (job.ticket and job.ticket.id)


def _submit_ready_jobs(root: Path, ids: Container[int]) -> list[str]:
    """Submit the ready jobs among `ids`, and return any error messages. Requires the lock."""
    errors: dict[str, None] = {}
    fetched: set[tuple[str, str]] = set()
    _cancel_partial_submissions(root)
    while not is_paused(root) and (batches := _get_ready_batches(root, ids)):
        for jobs, after in batches:
            try:
                for target, name in {pair for job in jobs for pair in job.fetch} - fetched:
                    resolve_target(target)(root, name)
                    fetched.add((target, name))
                _submit_batch(root, jobs, after)
            except (UserError, OSError) as error:
                errors[str(error)] = None
                outcome = make_failed_outcome(error)
                with open_store(root, write=True) as store:
                    record_outcomes(
                        store, [(job, outcome) for job in _reload_unsubmitted(store, jobs)]
                    )
    return list(errors)


def _reload_unsubmitted(store: JobStore, jobs: Iterable[Job]) -> list[Job]:
    return [current for job in jobs if is_unsubmitted(current := store.get_job(job.id))]


def _get_ready_batches(
    root: Path, job_ids: Container[int] | None = None
) -> list[tuple[list[Job], tuple[str, ...]]]:
    """Group the jobs that wait for nothing outside Slurm by resources and dependencies."""
    with open_store(root) as store:
        jobs = store.get_jobs()
    groups: dict[tuple[tuple[str, ...], object], list[Job]] = defaultdict(list)
    for job in sorted(
        filter(is_unsubmitted, jobs.values()), key=lambda job: -job.placement.priority
    ):
        if job_ids is not None and job.id not in job_ids:
            continue
        after = _get_slurm_dependencies(root, job, jobs)
        if after is not None:
            resources = job.placement, job.gpu_count, slurm.get_thread_count(job)
            groups[after, resources].append(job)
    return [
        (group[start : start + MAX_ARRAY_SIZE], after)
        for (after, _), group in groups.items()
        for start in range(0, len(group), MAX_ARRAY_SIZE)
    ]


def _get_slurm_dependencies(
    root: Path, job: Job, jobs: Mapping[int, Job]
) -> tuple[str, ...] | None:
    """Return the Slurm ids that `job` depends on, or None if Slurm cannot do the waiting."""
    ids = []
    for dependency in get_unfinished_dependencies(job, jobs):
        ticket = dependency.ticket
        if not (dependency.active and ticket and ticket.id) or dependency.on_done:
            return None
        # Slurm soon purges a finished job, whose outcome the queue may not have recorded yet.
        outcome = read_outcome(root / dependency.folder, cancelled=False, exit_code=None)
        if outcome.state != State.DONE:
            ids.append(ticket.id)
    return tuple(sorted(ids))


def _submit_batch(root: Path, jobs: Sequence[Job], after: Sequence[str]) -> None:
    """Submit one batch. Its name is stored first, so it can be cancelled if its ids never are."""
    from jobs import node  # Imports asyncio and psutil, which other queue operations do not need.

    batch = f"workbench-{secrets.token_hex(4)}"
    with open_store(root, write=True) as store:
        unsubmitted = _reload_unsubmitted(store, jobs)
        jobs = [
            store.save(job, ticket=Ticket(batch), threads=slurm.get_thread_count(job))
            for job in unsubmitted
        ]
    for job in jobs:
        (root / job.folder / RESULT_FILE).unlink(missing_ok=True)
    ids = slurm.submit_batch(node.run, root, jobs, batch, after) if jobs else []
    with open_store(root, write=True) as store:
        for job, slurm_id in zip(jobs, ids, strict=True):
            store.save(
                store.get_job(job.id), ticket=Ticket(batch, slurm_id), waiting="sent to Slurm"
            )


def _cancel_partial_submissions(root: Path) -> None:
    """Cancel the batches whose submitter died before it stored their Slurm ids."""
    with open_store(root) as store:
        jobs = [job for job in store.get_jobs().values() if is_unsubmitted(job) and job.ticket]
    for batch in {job.ticket.batch for job in jobs if job.ticket}:
        slurm.run_slurm_command("scancel", f"--user={get_current_user()}", f"--name={batch}")
    if jobs:
        with open_store(root, write=True) as store:
            jobs = [store.save(store.get_job(job.id), ticket=None) for job in jobs]
            record_outcomes(
                store, [(job, Outcome(State.CANCELLED)) for job in jobs if job.cancelling]
            )


if __name__ == "__main__":
    with suppress(UserError), _lock_submissions(Path(sys.argv[1])):
        _submit_ready_jobs(Path(sys.argv[1]), set(map(int, sys.argv[2:])))
