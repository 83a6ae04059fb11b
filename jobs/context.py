"""The context that a job's function receives."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jobs.events import Reporter

CATCH_STOP_FILE = ".catching-stop"
"""While this file is in a job's directory, the job has a longer grace period to stop."""


class Stopped(Exception):
    """Raised by a job that was asked to stop, after it has saved what it needs to resume."""


@dataclass(frozen=True)
class Context:
    """The argument of a job's function.

    Attributes:
        root: The workspace.
        folder: The job's directory, for its outputs and checkpoints.
        payload: The `payload` of the job's request.
        threads: The number of threads allocated to the job.
        report: The reporter for progress, metrics and notes.
        processes: The number of processes among which to divide the work.
    """

    root: Path
    folder: Path
    payload: dict[str, Any]
    threads: int
    report: Reporter
    processes: int = 1

    @contextmanager
    def catch_stop(self) -> Iterator[threading.Event]:
        """Make a stop request set an event within the block, instead of ending the process.

        Check `is_set()` between steps, save a checkpoint, and raise `Stopped`.

        Yields:
            The event.

        Raises:
            Stopped: The event is set when the block ends.
        """
        stop = threading.Event()
        previous = signal.signal(signal.SIGTERM, lambda *_: stop.set())
        (self.folder / CATCH_STOP_FILE).touch()
        try:
            yield stop
        finally:
            signal.signal(signal.SIGTERM, previous)
            (self.folder / CATCH_STOP_FILE).unlink(missing_ok=True)
        if stop.is_set():
            raise Stopped
