"""The outcome of a job, read from its result file or inferred from its exit code."""

import errno
import json
import signal
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jobs.errors import UserError
from jobs.files import write_json
from jobs.job import RESULT_FILE, State
from jobs.signing import is_owned_by_user

MAX_ERROR_LENGTH = 600


@dataclass(frozen=True)
class Outcome:
    """A job's final state, with its error message or its result."""

    state: State
    error: str | None = None
    result: dict[str, Any] | None = None


def make_failed_outcome(error: BaseException) -> Outcome:
    """Return the outcome of a job that raised `error`."""
    cause = str(error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        cause = f"{error.strerror}. `workbench clean` may free some. Then resume it."
    elif not isinstance(error, UserError):
        cause = f"{type(error).__name__}: {cause}".removesuffix(": ")
    if len(cause) > MAX_ERROR_LENGTH:
        cause = cause[:MAX_ERROR_LENGTH] + "… (the rest is in the log)"
    return Outcome(State.FAILED, cause)


def infer_outcome(
    *, cancelled: bool, exit_code: int | None = None, hint: str = "See the log."
) -> Outcome:
    """Return the outcome of a process that wrote no result file.

    Args:
        cancelled: Whether the user cancelled the job.
        exit_code: Negative for a signal. None if unknown, since only the parent receives it.
        hint: The sentence that follows a non-negative exit code in the error message.
    """
    if cancelled:
        return Outcome(State.CANCELLED)
    if exit_code is None:
        return Outcome(State.INTERRUPTED, "Its process is gone.")
    if exit_code >= 0:
        return Outcome(State.FAILED, f"Its process exited with status {exit_code}. {hint}")
    name = next((member.name for member in signal.Signals if member == -exit_code), -exit_code)
    cause = ", perhaps for lack of memory" if name == "SIGKILL" else ""
    return Outcome(State.INTERRUPTED, f"Killed by signal {name}{cause}.")


def write_outcome(directory: Path, outcome: Outcome) -> None:
    """Write `outcome` to the result file in the job's `directory`."""
    write_json(directory / RESULT_FILE, vars(outcome))


def read_outcome(directory: Path, *, cancelled: bool, exit_code: int | None) -> Outcome:
    """Read a job's result file. Infer the outcome if it is missing, corrupt or another user's."""
    try:
        record = json.loads(
            (directory / RESULT_FILE).read_bytes()
            if is_owned_by_user(directory / RESULT_FILE)
            else ""
        )
    except OSError, ValueError:
        return infer_outcome(cancelled=cancelled, exit_code=exit_code)
    outcome = Outcome(**record | {"state": State(record["state"])})
    # A job that succeeded stays done, even if it was cancelled before it finished.
    return Outcome(State.CANCELLED) if cancelled and outcome.state is not State.DONE else outcome
