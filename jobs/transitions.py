"""Job state transitions: admission, cancellation, resumption and completion.

A function that takes a `JobStore` must run in a transaction that holds the write lock.
"""

import os
import time
import traceback
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from jobs import environment
from jobs.errors import UserError
from jobs.job import LOG_FILE, Job, Request, State
from jobs.liveness import ensure_supervisor
from jobs.outcome import Outcome, make_failed_outcome
from jobs.placement import SLURM, Placement, merge_settings, resolve_placement
from jobs.process import get_current_user
from jobs.store import JobStore
from jobs.targets import resolve_target


def check_requests(requests: Sequence[Request], placement: Placement) -> None:
    """Raise `UserError` if a request is invalid, or needs more GPUs than this machine has."""
    for request in requests:
        directory = Path(request.folder)
        if directory.is_absolute() or ".." in directory.parts:
            raise UserError(
                f"A job's directory must be relative to the workspace, not {directory}."
            )
        if request.threads is not None and request.threads < 1:
            raise UserError(f"A job needs at least 1 thread, not {request.threads}.")
    gpu_count = placement.gpus or 0
    is_divisible = any(request.gpu and request.divisible for request in requests)
    if gpu_count > 1 and is_divisible and placement.executor != SLURM:
        _check_gpu_count(gpu_count)


def _check_gpu_count(gpu_count: int) -> None:
    from jobs.resources import read_gpus
    from jobs.scheduler import filter_visible_gpus  # psutil is slow to import

    available_count = len(filter_visible_gpus(read_gpus(), os.environ.get("CUDA_VISIBLE_DEVICES")))
    if available_count < gpu_count:
        raise UserError(f"gpus is {gpu_count}, and this machine lets you use {available_count}.")


def check_same_overrides(job: Job, overrides: dict[str, str]) -> None:
    """Raise `UserError` if `overrides` differ from those that `job` is queued with."""
    if overrides.items() - job.asked.items():
        raise UserError(
            f"Job {job.id} ({job.name}) is queued with other settings. Cancel it first."
        )


def make_job(request: Request, job_id: int, placement: Placement, overrides: dict[str, str]) -> Job:
    """Build the queued job record for `request`."""
    return Job(
        id=job_id,
        name=request.name,
        kind=request.kind,
        state=State.QUEUED,
        folder=request.folder,
        payload=request.payload,
        after=request.after,
        user=get_current_user(),
        created=time.time(),
        target=request.target,
        on_done=request.on_done,
        wants_gpu=request.gpu,
        warm=request.warm,
        max_threads=request.threads,
        placement=replace(placement, gpu_memory=placement.gpu_memory or request.gpu_memory),
        asked=overrides,
        placeable=request.placeable,
        divisible=request.divisible,
        fetch=request.fetch,
    )


def get_unfinished_dependencies(job: Job, jobs: Mapping[int, Job]) -> list[Job]:
    """Return the dependencies of `job` that are not done."""
    return [
        jobs[job_id]
        for job_id in job.after
        if job_id in jobs and jobs[job_id].state is not State.DONE
    ]


def cancel_blocked(store: JobStore) -> None:
    """Cancel this user's queued jobs that have a failed, cancelled or interrupted dependency."""
    jobs = store.get_jobs()
    user = get_current_user()
    # A job can only depend on older ones, so one pass in id order reaches the end of every chain.
    for job in jobs.values():
        if job.state is not State.QUEUED or job.user != user:
            continue
        if cause := next(
            (other for other in get_unfinished_dependencies(job, jobs) if other.resumable), None
        ):
            verb = "failed" if cause.state is State.FAILED else f"was {cause.state}"
            jobs[job.id] = store.save(
                job,
                state=State.CANCELLED,
                ended=time.time(),
                waiting="",
                cancelling=False,
                blocked_by=cause.id,
                error=f"It needs {cause.name} (job {cause.id}), which {verb}.",
            )


def include_blocked_jobs(causes: Iterable[Job], jobs: Mapping[int, Job]) -> list[Job]:
    """Return `causes`, and every job that was cancelled because of them."""
    affected = {job.id: job for job in causes}
    for other in jobs.values():
        if other.blocked_by in affected:
            affected[other.id] = other
    return list(affected.values())


def admit_requests(
    store: JobStore,
    requests: Sequence[Request],
    placement: Placement,
    overrides: dict[str, str],
    *,
    reuse: bool,
) -> tuple[list[int], list[Job]]:
    """Find or create the job for each request, without saving it.

    Args:
        store: The open transaction.
        requests: The requests.
        placement: The placement of new jobs.
        overrides: The unparsed settings that the client gave.
        reuse: Whether a request takes the id of an ended job in the same directory.

    Returns:
        The id of each request's job, and the jobs that need to be queued.
    """
    if reuse:
        by_directory = {job.folder: job for job in store.get_jobs().values()}
    else:
        same_directory = (job for request in requests for job in store.find_jobs(request.folder))
        by_directory = {job.folder: job for job in same_directory if job.active}
    new_jobs = []
    for request in requests:
        existing = by_directory.get(request.folder)
        if existing and existing.state is State.QUEUED and existing.payload == request.payload:
            check_same_overrides(existing, overrides)
        if existing is None or not existing.active:
            after = [store.get_job(job_id).id for job_id in request.after]
            after += [
                by_directory[name].id for name in request.after_folders if name in by_directory
            ]
            job_id = existing.id if existing else store.reserve_id()
            job = make_job(request, job_id, placement, overrides)
            threads = existing.threads if existing and not placement.cpus else None
            by_directory[request.folder] = replace(job, after=tuple(after), threads=threads)
            new_jobs.append(by_directory[request.folder])
    return [by_directory[request.folder].id for request in requests], new_jobs


def enqueue_jobs(root: Path, store: JobStore, jobs: Sequence[Job]) -> None:
    """Store `jobs` as queued, to run with this process's environment."""
    if not jobs:
        return
    settings = environment.get_storable_variables()
    for job in jobs:
        store.save(
            job,
            state=State.QUEUED,
            settings=settings,
            process=None,
            ticket=None,
            retried=0,
            gpus=(),
            started=None,
            ended=None,
            blocked_by=None,
            error=None,
            result=None,
        )
        (root / job.folder).mkdir(parents=True, exist_ok=True)
    if any(job.after for job in jobs):
        cancel_blocked(store)
    lease = ensure_supervisor(root, store)
    if lease.process.is_local:
        # Sent before the commit, so the supervisor cannot see the jobs without their environment.
        environment.send_variables(lease.mailbox, [job.id for job in jobs])


def cancel_jobs(root: Path, store: JobStore, jobs: Sequence[Job]) -> None:
    """Cancel the active jobs among `jobs`. Raise `UserError` if all have already ended."""
    active = [job for job in map(_require_owner, jobs) if job.active]
    if jobs and not active:
        raise UserError(f"{_describe_state(jobs[0])}, so there is nothing to cancel.")
    for job in active:
        if job.state is State.RUNNING or job.ticket:
            ensure_supervisor(root, store)
            store.save(job, cancelling=True)
        else:
            store.save(job, state=State.CANCELLED, ended=time.time(), waiting="")
    cancel_blocked(store)


def check_resumable(selected: Sequence[Job], jobs: Mapping[int, Job]) -> None:
    """Raise `UserError` unless the `selected` jobs can be resumed together."""
    resumed_ids = {job.id for job in include_blocked_jobs(selected, jobs)}
    for job in map(_require_owner, selected):
        if not job.resumable:
            hint = " To move it, cancel it first." if job.active else ""
            raise UserError(
                f"{_describe_state(job)}. "
                f"Only a failed, cancelled or interrupted job can be resumed.{hint}"
            )
        if job.blocked_by is not None and job.blocked_by not in jobs:
            raise UserError(f"Job {job.id} needs job {job.blocked_by}, which was deleted.")
        for other in get_unfinished_dependencies(job, jobs):
            if other.resumable and other.id not in resumed_ids:
                raise UserError(f"Job {job.id} needs {other.name}. Resume job {other.id}.")


def update_placement(root: Path, job: Job, layers: Sequence[Mapping[str, object]]) -> Job:
    """Recompute the placement from the workspace's settings, then the job's, then `layers`."""
    overrides = merge_settings(job.asked, *layers)
    old = job.placement
    new = resolve_placement(root, overrides)
    new = replace(new, gpu_memory=new.gpu_memory or old.gpu_memory)
    threads = job.threads if new.cpus == old.cpus else None
    return replace(job, asked=overrides, placement=new, threads=threads)


def set_priority(store: JobStore, job: Job, priority: int) -> None:
    """Set the priority of a queued local job, and raise its dependencies to at least that."""
    if _require_owner(job).state is not State.QUEUED or job.on_slurm:
        location = " in Slurm, which orders its own queue" if job.active and job.on_slurm else ""
        raise UserError(f"{_describe_state(job)}{location}. Only a job queued here has a priority.")
    overrides = merge_settings(job.asked, {"priority": priority})
    store.save(job, asked=overrides, placement=replace(job.placement, priority=priority))
    jobs = store.get_jobs()
    dependency_ids = set(job.after)
    # A job can only depend on older ones.
    for other in reversed(jobs.values()):
        if other.id in dependency_ids and other.state is not State.DONE:
            dependency_ids.update(other.after)
            if other.active and other.user == job.user and other.placement.priority < priority:
                store.save(other, placement=replace(other.placement, priority=priority))


def delete_job(store: JobStore, job: Job) -> None:
    """Delete the record of a job that has ended."""
    if _require_owner(job).active:
        raise UserError(f"{_describe_state(job)}. Cancel it first.")
    store.delete(job.id)


def _require_owner(job: Job) -> Job:
    if job.user != get_current_user():
        raise UserError(
            f"Job {job.id} ({job.name}) belongs to {job.user}. Only they can change it."
        )
    return job


def _describe_state(job: Job) -> str:
    return f"Job {job.id} ({job.name}) {'has' if job.state is State.FAILED else 'is'} {job.state}"


def run_on_done(root: Path, job: Job, outcome: Outcome) -> Outcome:
    """Call the `on_done` hook of a successful job. Return `outcome`, or the hook's failure."""
    try:
        if outcome.state is State.DONE and job.on_done:
            resolve_target(job.on_done)(root, job, outcome.result)
    except (Exception, SystemExit) as error:
        with suppress(OSError), (root / job.folder / LOG_FILE).open("a") as log:
            traceback.print_exc(file=log)
        return make_failed_outcome(error)
    return outcome


def record_outcomes(
    store: JobStore, ended: Iterable[tuple[Job, Outcome]], *, may_retry: bool = False
) -> None:
    """Store the outcomes of jobs, and cancel the dependants of those that did not succeed.

    With `may_retry`, a failed or interrupted job that has retries left is queued again instead.
    """
    has_failure = False
    now = time.time()
    for job, outcome in ended:
        has_retries = may_retry and job.retried < job.placement.retries
        if has_retries and outcome.state.is_retryable and not job.cancelling:
            store.save(job, state=State.QUEUED, process=None, gpus=(), retried=job.retried + 1)
            continue
        started = job.started or (now if outcome.state is State.DONE else None)
        store.save(job, **vars(outcome), started=started, ended=now, cancelling=False, waiting="")
        has_failure |= outcome.state is not State.DONE
    if has_failure:
        cancel_blocked(store)
