"""Synchronisation of the queue with Slurm. Submitted jobs keep running without a supervisor."""

import shutil
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from jobs import slurm
from jobs.errors import UserError
from jobs.files import read_tail
from jobs.job import LOG_FILE, RESULT_FILE, Job, State, Ticket
from jobs.outcome import Outcome, read_outcome
from jobs.process import get_current_user
from jobs.slurm import SlurmStatus
from jobs.slurm_submit import is_unsubmitted, submit_remaining_jobs
from jobs.store import is_paused, open_store
from jobs.transitions import get_unfinished_dependencies, record_outcomes, run_on_done

INTERRUPTION_MESSAGES = {
    "TIMEOUT": slurm.TIME_LIMIT_MESSAGE,
    "OUT_OF_MEMORY": "Slurm ended it for using too much memory. Resume with more --memory.",
    "NODE_FAIL": "Its node failed.",
    "PREEMPTED": "Slurm pre-empted it.",
}


def sync_with_slurm(root: Path, get_environment: Callable[[Job], Mapping[str, str]]) -> bool:
    """Submit pending jobs, record Slurm's statuses, and apply cancellations and holds.

    Args:
        root: The workspace.
        get_environment: Returns the environment variables to submit a job with.

    Returns:
        Whether any job record changed.
    """
    jobs = _load_jobs(root)
    if any(map(is_unsubmitted, jobs.values())):
        submit_remaining_jobs(root, get_environment)
        jobs = _load_jobs(root)
    user_jobs = [job for job in jobs.values() if job.active and job.user == get_current_user()]
    tickets = {job.id: job.ticket for job in user_jobs if job.ticket and job.ticket.id}
    try:
        statuses = slurm.query_statuses() if tickets else {}
    except UserError as error:
        waiting = (job_id for job_id in tickets if jobs[job_id].state is State.QUEUED)
        return _save_changes(root, tickets, {job_id: {"waiting": str(error)} for job_id in waiting})

    changes: dict[int, dict[str, object]] = {}
    outcomes: dict[int, Outcome] = {}
    actions: dict[str, list[str]] = {"cancel": [], "hold": [], "release": []}
    paused = is_paused(root)
    for job_id, ticket in tickets.items():
        job = jobs[job_id]
        status = statuses.get(ticket.id)
        if status and status.batch != ticket.batch:
            status = None  # Slurm was restarted, and has reused the id for another job.
        if status is None or status.ended:
            if outcome := _determine_outcome(root, job, ticket, status, jobs):
                outcomes[job.id] = run_on_done(root, job, outcome)
            continue
        if job.cancelling:
            actions["cancel"].append(ticket.id)
        elif status.pending and paused and not status.held:
            actions["hold"].append(ticket.id)
            ticket = replace(ticket, held=True)
        elif ticket.held and not paused and status.held:
            actions["release"].append(ticket.id)
        elif not status.held:
            ticket = replace(ticket, held=False)
        changes[job.id] = _get_status_changes(job, ticket, status, jobs)
    changed = _save_changes(root, tickets, changes, outcomes)
    for action, slurm_ids in actions.items():
        slurm.control_jobs(action, slurm_ids)
    in_use = {ticket.batch for job_id, ticket in tickets.items() if job_id not in outcomes}
    for batch in {ticket.batch for ticket in tickets.values()} - in_use:
        shutil.rmtree(slurm.get_batch_directory(batch), ignore_errors=True)
    return changed


def _load_jobs(root: Path) -> dict[int, Job]:
    with open_store(root) as store:
        return store.get_jobs()


def _get_status_changes(
    job: Job, ticket: Ticket, status: SlurmStatus, jobs: Mapping[int, Job]
) -> dict[str, object]:
    """Return the fields to update for a job that is still active in Slurm."""
    if status.state == "COMPLETING":
        return {}
    if not status.pending:
        started = job.started if job.state is State.RUNNING else time.time()
        ticket = replace(ticket, node=status.node)
        return {"state": State.RUNNING, "ticket": ticket, "started": started, "waiting": ""}
    dependencies = get_unfinished_dependencies(job, jobs)
    if dependencies:
        reason = f"waits for {dependencies[0].name}"
    else:
        reason = "paused" if ticket.held else status.pending_reason
    return {"state": State.QUEUED, "ticket": replace(ticket, node=""), "waiting": reason}


def _determine_outcome(
    root: Path, job: Job, ticket: Ticket, status: SlurmStatus | None, jobs: Mapping[int, Job]
) -> Outcome | None:
    """Return the outcome of a job that has left Slurm, or None if it is not yet known."""
    directory = root / job.folder
    state = status.state if status else ""
    # Listing the directory invalidates NFS's cache of failed lookups.
    has_result = directory.is_dir() and RESULT_FILE in {path.name for path in directory.iterdir()}
    outcome = read_outcome(directory, cancelled=job.cancelling, exit_code=None)
    if outcome.state in (State.DONE, State.CANCELLED):
        return outcome
    if (state == "COMPLETED" and not has_result) or (
        not has_result and get_unfinished_dependencies(job, jobs)
    ):
        return None
    if state == "CANCELLED":
        return Outcome(State.CANCELLED, "It was cancelled in Slurm.")
    if state in INTERRUPTION_MESSAGES:
        return Outcome(State.INTERRUPTED, INTERRUPTION_MESSAGES[state])
    if not has_result:
        with suppress(OSError), (directory / LOG_FILE).open("ab") as log:
            log.write(
                read_tail(slurm.get_batch_directory(ticket.batch) / f"{ticket.id}_0_log.out", 8192)
            )
        cause = "It left Slurm with no result. Can the nodes see this workspace and your home?"
        return Outcome(State.FAILED if status else State.INTERRUPTED, cause)
    return outcome


def _save_changes(
    root: Path,
    tickets: Mapping[int, Ticket],
    changes: Mapping[int, Mapping[str, object]],
    outcomes: Mapping[int, Outcome] = {},
) -> bool:
    """Store the changes and outcomes. Return whether any record changed."""
    with open_store(root, write=True) as store:
        # A client may have changed a job while Slurm was being queried.
        jobs = [
            job
            for job in store.get_jobs().values()
            if job.active and job.ticket == tickets.get(job.id)
        ]
        for job in jobs:
            if any(getattr(job, key) != value for key, value in changes.get(job.id, {}).items()):
                store.save(job, **changes[job.id])
        record_outcomes(store, [(job, outcomes[job.id]) for job in jobs if job.id in outcomes])
        return store.changed
