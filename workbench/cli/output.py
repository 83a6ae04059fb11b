"""Terminal output of the commands.

Results go to stdout, as text or JSON. Messages and progress bars go to stderr, and bars are drawn
only on a terminal.
"""

import json
import os
import stat
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from shutil import get_terminal_size
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jobs.curves import History
    from jobs.job import Job
    from workbench.workspace.base import BaseWorkspace
    from workbench.workspace.waiting import Waiter

# Faster operations draw no bar, and so avoid importing Rich's progress modules.
PROGRESS_DELAY_SECONDS = 0.5
# Longer operations ring the terminal bell, since the user may have switched to another window.
BELL_THRESHOLD_SECONDS = 5
_BAR_WIDTH = 20


@dataclass(eq=False)
class _ProgressState:
    title: str
    fraction: float | None = None
    detail: str = ""

    def update(self, fraction: float, detail: str = "") -> None:
        self.fraction = fraction
        self.detail = detail


# The active bars, outermost first. Only the last is drawn.
_active_bars: list[_ProgressState] = []
# Holds the bar that `start_progress` opens.
_command_progress = ExitStack()


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[..., None]]:
    """Show a progress bar during the block. A nested bar replaces the outer one until it ends.

    Yields:
        A callback `(fraction, detail="")`. Until its first call, the bar shows the elapsed time.
    """
    bar = _ProgressState(title)
    stop_event = threading.Event()
    render_thread = threading.Thread(target=_render_progress, args=[stop_event], daemon=True)
    _active_bars.append(bar)
    should_render = len(_active_bars) == 1 and sys.stderr.isatty()
    if should_render:
        render_thread.start()
    try:
        yield bar.update
    finally:
        stop_event.set()
        if should_render:
            render_thread.join()
        _active_bars.remove(bar)


def start_progress(title: str) -> None:
    """Show a bar until the command prints its result, so that no slow command is silent."""
    if not _active_bars:
        _command_progress.enter_context(progress_bar(title))


def update_progress(fraction: float) -> None:
    """Set the progress of the outermost bar, if there is one."""
    if _active_bars:
        _active_bars[0].update(fraction)


def stop_progress() -> None:
    """Remove the bar that `start_progress` opened."""
    _command_progress.close()


def stop_progress_unless_redirected() -> None:
    """Remove the bar before streaming output, unless stdout is a regular file.

    A pipe does not count as a file, because it may end at the same terminal.
    """
    if not stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode):
        stop_progress()


def _render_progress(stop_event: threading.Event) -> None:
    start_time = time.monotonic()
    if stop_event.wait(PROGRESS_DELAY_SECONDS):
        return
    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table

    from workbench.display import format_duration, to_plain_text

    def render_line() -> Table:
        state = _active_bars[-1]
        if state.fraction is None:
            bar = ProgressBar(None, width=_BAR_WIDTH)
            status = format_duration(time.monotonic() - start_time)
        else:
            bar = ProgressBar(1, state.fraction, width=_BAR_WIDTH)
            status = f"{state.fraction:4.0%}"
        grid = Table.grid(padding=(0, 1))
        grid.add_row(to_plain_text(state.title), bar, status, to_plain_text(state.detail))
        return grid

    console = Console(stderr=True)
    with Live(get_renderable=render_line, console=console, transient=True, redirect_stdout=False):
        stop_event.wait()
    if time.monotonic() - start_time > BELL_THRESHOLD_SECONDS:
        console.bell()


def print_stderr(message: str) -> None:
    """Print `message` to stderr, with control characters escaped."""
    from workbench.display import to_plain_text

    print(to_plain_text(message, lines=True).plain, file=sys.stderr)


def print_text(message: str = "") -> None:
    """Print `message` to stdout, with control characters escaped."""
    from workbench.display import to_plain_text

    stop_progress()
    print(to_plain_text(message, lines=True).plain)


def print_json(value: object) -> None:
    """Print `value` to stdout as one line of JSON."""
    line = json.dumps(value, ensure_ascii=False)
    stop_progress()
    print(line)


def print_result(as_json: bool, value: object, message: str) -> None:
    """Print `value` as JSON if `as_json`, and otherwise `message`."""
    if as_json:
        print_json(value)
    else:
        print_text(message)


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], empty_message: str = ""
) -> None:
    """Print aligned columns. On a terminal, lines are truncated to its width.

    Args:
        header: The column headings, or an empty sequence for none.
        rows: The cells of each row.
        empty_message: Printed to stderr instead of a header with no rows.
    """
    from workbench.display import align_columns, to_plain_text

    lines = align_columns(row for row in [header, *rows] if row)
    stop_progress()
    if empty_message and len(lines) == 1:
        print_stderr(empty_message)
        return
    width = get_terminal_size().columns if sys.stdout.isatty() else 0
    for line in lines:
        # Non-ASCII characters may be two cells wide.
        if width and (len(line) > width or not line.isascii()):
            text = to_plain_text(line)
            text.truncate(width, overflow="ellipsis")
            line = text.plain
        print(line)


def print_fields(values: Mapping[str, object]) -> None:
    """Print keys and values in two columns, omitting values that are None."""
    print_table([], [(key, value) for key, value in values.items() if value is not None])


def make_waiter(workspace: "BaseWorkspace") -> "Waiter":
    """Return a function that waits for a job with a progress bar, and then prints its notes."""

    def wait_for_job(job: "Job") -> "Job":
        if not job.active:
            return job
        notes: list[str] = []

        def on_update(current_job: "Job", history: "History") -> None:
            notes[:] = history.notes
            set_progress(history.progress, current_job.waiting or _format_job_status(history))

        try:
            with progress_bar(job.name) as set_progress:
                ended_job = workspace.queue.wait(job.id, on_update)
        except KeyboardInterrupt:
            print_stderr(
                f"{job.name} continues in the background. "
                f"`workbench jobs cancel {job.id}` stops it."
            )
            raise
        for note in notes:
            print_stderr(note)
        return ended_job

    return wait_for_job


def _format_job_status(history: "History") -> str:
    from workbench.display import format_duration

    loss = history.curves.get("loss")
    parts = [
        history.phase,
        f"loss {loss.values[-1]:.3g}" if loss and len(loss.values) else "",
        f"{format_duration(history.seconds_left)} left" if history.seconds_left else "",
    ]
    return " · ".join(filter(None, parts))
