"""The callback that waits for a job, and the check of the job's final state."""

from collections.abc import Callable

from jobs.errors import UserError
from jobs.job import Job, State

# Blocks until a job has ended and returns its final record. The CLI's also shows progress.
Waiter = Callable[[Job], Job]


def require_success(job: Job) -> Job:
    """Return the ended `job` if it succeeded, or raise `UserError` with its state and error."""
    if job.state != State.DONE:
        cause = f": {job.error}" if job.error else "."
        raise UserError(f"{job.name} (job {job.id}) {job.state}{cause}")
    return job
