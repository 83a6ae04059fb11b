"""Liveness checks for workers and supervisors, and starting a supervisor on demand."""

import os
import subprocess
import sys
import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from jobs import environment
from jobs.job import DESCRIPTION_FILE, RESULT_FILE, Job, State
from jobs.outcome import infer_outcome
from jobs.process import Process, get_current_user
from jobs.store import HEARTBEAT_TIMEOUT_SECONDS, JobStore, Lease, open_store

SUPERVISOR_LOG = "supervisor-{user}.log"


def is_worker_alive(root: Path, job: Job) -> bool:
    """Return whether the job's worker is running: by pid if it is local, else by heartbeat."""
    if job.process is None and job.ticket is None:
        return False
    if job.process and job.process.is_local:
        return job.process.is_alive()
    try:
        return (
            time.time() - (root / job.folder / DESCRIPTION_FILE).stat().st_mtime
            < HEARTBEAT_TIMEOUT_SECONDS
        )
    except FileNotFoundError:
        return False


def refresh_job_state(root: Path, job: Job) -> Job:
    """Return `job` in its actual state, which its supervisor may not have recorded yet."""
    if job.state is not State.RUNNING or is_worker_alive(root, job):
        return job
    if (root / job.folder / RESULT_FILE).exists():
        return job
    if job.ticket:
        starting = time.time() - (job.started or 0) < HEARTBEAT_TIMEOUT_SECONDS
        if starting:
            return job
        reason = f"no heartbeat for {HEARTBEAT_TIMEOUT_SECONDS} s; waiting for Slurm's status"
        return replace(job, state=State.QUEUED, waiting=reason)
    outcome = infer_outcome(cancelled=job.cancelling)
    return replace(job, state=outcome.state, error=outcome.error, cancelling=False)


def start_supervisor_if_needed(root: Path, jobs: Iterable[Job]) -> bool:
    """Start this user's supervisor if one of `jobs` needs it. Return whether it was started."""
    user = get_current_user()
    if not any(job.active and job.user == user for job in jobs):
        return False
    if not os.access(root, os.W_OK):
        return False  # A read-only workspace can still be inspected.
    with open_store(root) as store:
        lease = store.get_lease(user)
    if lease and lease.is_held():
        return False
    with open_store(root, write=True) as store:
        ensure_supervisor(root, store)
    return True


def ensure_supervisor(root: Path, store: JobStore) -> Lease:
    """Return the lease of this user's supervisor, starting one if necessary.

    `store` must hold the write lock, so that of two racing clients the second finds the lease.
    """
    user = get_current_user()
    lease = store.get_lease(user)
    if lease and lease.is_held():
        return lease
    if lease and lease.process.is_local:
        environment.remove_listener(lease.mailbox)
    log_path = root / SUPERVISOR_LOG.format(user=user)
    with environment.open_listener() as listener, log_path.open("ab") as log:
        command = [sys.executable, "-P", "-m", "jobs.supervisor", str(root), str(listener.fileno())]
        # The shell exits at once, which detaches the supervisor from its parent and terminal.
        pid = subprocess.check_output(
            ["/bin/sh", "-c", '"$@" >&2 & echo $!', "sh", *command],
            stdin=subprocess.DEVNULL,
            stderr=log,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
        lease = Lease(Process.from_pid(int(pid)), time.time(), listener.getsockname())
    store.save_lease(user, lease)
    return lease
