"""Background tasks: their progress, and the errors that are shown instead of raised."""

import asyncio
import sqlite3
import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar

from jobs.errors import UserError
from workbench.display import format_duration

EXPECTED_ERRORS = (UserError, OSError, sqlite3.OperationalError)
STATUS_INTERVAL_SECONDS = 0.5
# The current task's latest fraction. It is a list so that threads can update it in place.
_progress_fractions: ContextVar[list[float]] = ContextVar("progress")


def report_progress(fraction: float, phase: str = "") -> None:
    """Report the completed `fraction` of a task in `run_with_status`, from any thread."""
    _progress_fractions.get([])[:] = [fraction]


async def run_with_status[T](
    work: Callable[[], Awaitable[T]], activity: str, set_status: Callable[[str], object]
) -> T:
    """Await `work()`, and report its status every `STATUS_INTERVAL_SECONDS`.

    Args:
        work: Returns the awaitable.
        activity: The start of the status text, which ends with the progress or elapsed time.
        set_status: Receives each status text, and finally "" if it received any.
    """
    fractions: list[float] = []
    _progress_fractions.set(fractions)
    task = asyncio.ensure_future(work())
    start_time = time.monotonic()
    status = ""
    try:
        while not (await asyncio.wait([task], timeout=STATUS_INTERVAL_SECONDS))[0]:
            progress_text = (
                f"{fractions[0]:.0%}"
                if fractions
                else format_duration(time.monotonic() - start_time)
            )
            status = f"{activity}… {progress_text}"
            set_status(status)
        return task.result()
    finally:
        task.cancel()
        if status:
            set_status("")


def wrap_in_thread[T](work: Callable[[], T]) -> Callable[[], Awaitable[T]]:
    """Return an async function that calls `work` in a thread."""
    return lambda: asyncio.to_thread(work)
