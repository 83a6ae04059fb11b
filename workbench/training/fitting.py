"""The context of a model fit: progress reporters, batching and allocator settings.

The app imports this module, so it must not import torch.
"""

import ctypes
import platform
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from threading import Event
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from jobs.errors import UserError
from workbench.data.examples import Examples, Positions

CHECKPOINT_DIRECTORY = "checkpoints"
# Parameters of glibc's `mallopt`.
M_TRIM_THRESHOLD = -1
M_MMAP_MAX = -4


class ProgressReporter(Protocol):
    """Receives a fit's progress. Its methods are cheap enough to call on every step."""

    def progress(self, fraction: float, phase: str = "") -> None:
        """Set the completed `fraction`, from 0 to 1, and the name of the current `phase`."""

    def metrics(self, step: int, **values: float) -> None:
        """Record the values of metrics at `step`."""

    def note(self, text: str, *, warning: bool = False) -> None:
        """Record a message for the user. A `warning` also appears in a study's report."""

    def rewind(self, step: int) -> None:
        """Discard the metrics after `step`, from which training resumes."""

    def flush(self) -> None:
        """Write any buffered events."""


class NullReporter:
    """A reporter that discards everything."""

    def progress(self, fraction: float, phase: str = "") -> None: ...

    def metrics(self, step: int, **values: float) -> None: ...

    def note(self, text: str, *, warning: bool = False) -> None: ...

    def rewind(self, step: int) -> None: ...

    def flush(self) -> None: ...


@dataclass
class ProgressRange:
    """A reporter that maps progress to the range from `start` to `end` of another reporter.

    A range with a `title` is an auxiliary task: the title replaces the phase, and its metrics and
    notes are not forwarded.
    """

    reporter: ProgressReporter
    start: float
    end: float
    title: str = ""
    step: int = 0

    def progress(self, fraction: float, phase: str = "") -> None:
        self.reporter.progress(self.start + fraction * (self.end - self.start), self.title or phase)

    def metrics(self, step: int, **values: float) -> None:
        self.step = step
        if not self.title:
            self.reporter.metrics(step, **values)

    def note(self, text: str, *, warning: bool = False) -> None:
        if not self.title:
            self.reporter.note(text, warning=warning)

    def rewind(self, step: int) -> None:
        self.step = step
        if not self.title:
            self.reporter.rewind(step)

    def flush(self) -> None:
        self.reporter.flush()


def make_phase_callback(reporter: ProgressReporter, phase: str) -> Callable[[float], None]:
    """Return a progress callback for work that precedes the first step.

    Its fraction of the whole job is unknown, so the percentage is appended to `phase`.
    """
    reporter.progress(0, phase)
    return lambda fraction: reporter.progress(0, f"{phase} {fraction:.0%}")


@dataclass(frozen=True)
class ProcessRank:
    """One of `world_size` processes that train together, using the file store `store_path`."""

    rank: int
    world_size: int
    store_path: Path


@dataclass(frozen=True)
class Fitting:
    """Everything that a model's `fit` receives besides the training rows.

    Attributes:
        report: Receives progress, metrics and notes.
        directory: The directory for the fit's own files, such as checkpoints.
        dev: Rows that are only monitored, unless an option says otherwise.
        seed: The random seed.
        threads: The number of CPU threads to use.
        group_ids: Returns an id for each training row. Related rows have the same id.
        catch_stop: Returns a context in which a stop request sets the yielded event. The request is
            raised when the context exits.
        runs: The directory of earlier runs.
        cache: A directory for files that later fits can reuse.
        process_rank: This process's rank, in distributed training.
        domains: Returns a domain id for each training row, or None if they have no domains.
        parent_model: For an out-of-fold fit, the directory of the run's own saved model.
    """

    report: ProgressReporter
    directory: Path
    dev: Examples | None = None
    seed: int = 0
    threads: int = 1
    group_ids: Callable[[], Positions] | None = None
    catch_stop: Callable[[], AbstractContextManager[Event]] = lambda: nullcontext(Event())
    runs: Path | None = None
    cache: Path | None = None
    process_rank: ProcessRank | None = None
    domains: Callable[[], Positions | None] | None = None
    parent_model: Path | None = None


class DivergenceError(UserError):
    """The loss or gradient is not finite. If `usable`, the last checkpoint was restored."""

    def __init__(self, message: str, usable: bool) -> None:
        super().__init__(message)
        self.usable = usable


def retain_freed_memory() -> None:
    """Make glibc reuse large freed blocks, so that steps do not map new pages.

    The setting lasts until the process exits, so it is for workers and commands, not for users'
    scripts.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def split_into_batches(rows: Positions, batch_size: int) -> list[Positions]:
    """Split `rows` into consecutive batches of at most `batch_size`."""
    return [rows[start : start + batch_size] for start in range(0, len(rows), batch_size)]


def iter_chunks_by_size(sizes: ArrayLike, chunk_size: int) -> Iterator[slice]:
    """Yield slices of consecutive rows whose `sizes` sum to about `chunk_size`.

    If there are no rows, yield one empty slice.
    """
    chunk_indices = np.cumsum(sizes) // chunk_size
    boundaries = [0, *(np.flatnonzero(np.diff(chunk_indices)) + 1).tolist(), len(chunk_indices)]
    return (slice(start, end) for start, end in pairwise(boundaries))
