"""A job's event log: progress, metrics and notes, appended to a JSON Lines file."""

import json
import threading
import time
from collections import deque
from pathlib import Path
from typing import Any, NamedTuple, SupportsFloat

from jobs.files import read_tail

FLUSH_SECONDS = 0.2
MAX_PROGRESS_SAMPLES = 300  # About the last minute.
TAIL_BYTES = 4096


class Progress(NamedTuple):
    """A job's completed fraction, its current phase, and the estimated time remaining."""

    fraction: float = 0.0
    phase: str = ""
    seconds_left: float | None = None


class Reporter:
    """Writes a job's events. It is buffered and thread-safe, so every step can call it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.RLock()
        # The empty line terminates any partial line that a killed writer left.
        self._pending_lines = [""] if path.exists() else []
        self._fraction = 0.0
        self._phase = ""
        self._samples: deque[tuple[float, float]] = deque(maxlen=MAX_PROGRESS_SAMPLES)
        self._last_flush = -FLUSH_SECONDS
        self._timer: threading.Timer | None = None

    def progress(self, fraction: float, phase: str = "") -> None:
        """Report the job's progress.

        Args:
            fraction: The completed fraction of the whole job, from 0 to 1.
            phase: What the job is doing. By default the previous phase is kept.
        """
        with self._lock:
            new_phase = phase not in ("", self._phase)
            self._fraction = min(1.0, max(0.0, float(fraction)))
            self._phase = phase or self._phase
            self._publish(now=new_phase)

    def metrics(self, step: int, **values: SupportsFloat) -> None:
        """Add a point to each of the named curves.

        Args:
            step: The step number.
            **values: Metrics by name.
        """
        metrics = {name: float(value) for name, value in values.items()}
        self._publish({"step": int(step), "metrics": metrics})

    def note(self, text: str, *, warning: bool = False) -> None:
        """Report a one-line message to show beside the job.

        Args:
            text: The message.
            warning: Whether it qualifies the job's result, and so belongs in `History.warnings`.
        """
        self._publish({"note": text, "warning": warning}, now=True)

    def rewind(self, step: int) -> None:
        """Discard the metrics that a resumed job is about to repeat.

        Args:
            step: The last step to keep.
        """
        self._publish({"rewind": int(step)}, now=True)

    def flush(self) -> None:
        """Write the buffered events and the current progress to the file."""
        with self._lock:
            if self._timer:
                self._timer.cancel()
                self._timer = None
            self._last_flush = time.monotonic()
            # Every write ends with the progress, so the file's tail is enough to find it.
            progress = Progress(self._fraction, self._phase, self._estimate_seconds_left())
            lines = [*self._pending_lines, json.dumps({"progress": progress})]
            self._pending_lines = []
            # Closing the file is what sends it to an NFS server, and so to other hosts.
            with self._path.open("a", encoding="utf-8") as file:
                file.write("\n".join(lines) + "\n")

    def _publish(self, event: dict[str, Any] | None = None, *, now: bool = False) -> None:
        with self._lock:
            if event:
                self._pending_lines.append(json.dumps(event))
            delay = self._last_flush + FLUSH_SECONDS - time.monotonic()
            if now or delay <= 0:
                self.flush()
            elif self._timer is None:
                self._timer = threading.Timer(delay, self.flush)
                self._timer.start()

    def _estimate_seconds_left(self) -> float | None:
        # Time spent at zero is imports and loading, which does not predict the rate.
        if self._fraction == 0 or (self._samples and self._fraction < self._samples[-1][1]):
            self._samples.clear()
            return None
        if not self._samples or self._fraction > self._samples[-1][1]:
            self._samples.append((self._last_flush, self._fraction))
        start, first = self._samples[0]
        end, last = self._samples[-1]
        return round((1 - last) * (end - start) / (last - first), 1) if last > first else None


def read_latest_progress(path: Path) -> Progress:
    """Return the last progress in an event file, reading only its tail."""
    lines = read_tail(path, TAIL_BYTES).splitlines()
    entries = (
        event["progress"] for event in map(parse_event, reversed(lines)) if "progress" in event
    )
    return Progress(*next(entries, ()))


def parse_event(line: bytes) -> dict[str, Any]:
    """Parse one line of an event file. Return an empty dict if it is invalid."""
    try:
        event = json.loads(line)
    except ValueError:
        return {}  # Truncated by a kill or a full disk.
    return event if isinstance(event, dict) else {}
