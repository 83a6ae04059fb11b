"""The monitor's panels: the job list, the selected job's details, and its log."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rich import get_console
from rich.cells import cell_len, chop_cells
from textual import events
from textual.content import Content
from textual.geometry import Region
from textual.message import Message

from jobs.events import Progress
from jobs.job import Job, State
from screens.jobs.job_feed import MonitorSnapshot
from screens.widgets.text import MUTED, RULE, LineView, escape_line, get_max_width, truncate_middle
from workbench.display import format_bar, format_count, format_duration, to_plain_text

STATE_STYLES = {
    State.QUEUED: MUTED,
    State.RUNNING: "bold $text-primary",
    State.DONE: "$text-success",
    State.FAILED: "bold $text-error",
    State.CANCELLED: MUTED,
    State.INTERRUPTED: "$text-warning",
}
STATE_WIDTH = max(map(len, State))
MIN_WIDTH_FOR_ORIGIN = 120
GIGABYTE = 2**30


class JobList(LineView):
    """A table of jobs with their state and progress, newest first."""

    DEFAULT_CSS = """
    JobList {
        overflow-y: auto;
    }
    """

    @dataclass
    class Selected(Message):
        """Posted when a job is clicked."""

        job_id: int

    def __init__(self) -> None:
        super().__init__()
        self._jobs: list[Job] = []
        self._cursor: int | None = None

    def show(
        self, snapshot: MonitorSnapshot, selected_id: int | None, marks: Mapping[int, Content]
    ) -> None:
        """List the jobs of `snapshot`. `marks` has the legend letter of each overlaid job."""
        jobs = self._jobs = list(snapshot.jobs.values())
        id_width = len(str(jobs[0].id))
        name_width = get_max_width(job.name for job in jobs)
        kind_width = max(len(job.kind) for job in jobs)

        def get_line(index: int) -> Content:
            job = jobs[index]
            width = self.scrollable_content_region.width
            state = "cancelling" if job.cancelling else job.state.value
            left = Content.assemble(
                "▸" if job.id == selected_id else " ",
                marks.get(job.id, " "),
                (f" {job.id:>{id_width}} ", MUTED),
                truncate_middle(
                    job.name, min(name_width, width // 3), "bold" if job.id == selected_id else ""
                ),
                "  ",
                (f"{job.kind:{kind_width}} ", MUTED),
                (f"{state:{STATE_WIDTH}} ", STATE_STYLES[job.state]),
            )
            right = _format_origin(job) if width >= MIN_WIDTH_FOR_ORIGIN else Content(" ")
            free_width = max(1, width - left.cell_length - right.cell_length)
            line = (
                left
                + _fit_to_width(
                    _format_status(job, snapshot.progress.get(job.id), free_width), free_width
                )
                + right
            )
            return line.stylize_before("on $primary 20%") if job.id == selected_id else line

        self.show_lazily(len(jobs), get_line)
        cursor = next((index for index, job in enumerate(jobs) if job.id == selected_id), None)
        if cursor is not None and cursor != self._cursor:
            row = Region(0, cursor, 1, 1)
            self.call_after_refresh(self.scroll_to_region, row, animate=False, force=True)
        self._cursor = cursor

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset is not None and (index := offset.y + self.scroll_offset.y) < len(self._jobs):
            self.post_message(self.Selected(self._jobs[index].id))


def _format_status(job: Job, progress: Progress | None, width: int) -> Content:
    if progress:
        time_left = (
            f"{format_duration(progress.seconds_left)} left" if progress.seconds_left else ""
        )
        return Content.assemble(
            (
                format_bar(progress.fraction, min(24, max(4, width // 5))),
                "$text-primary on $foreground 10%",
            ),
            f" {int(progress.fraction * 100):3}%  ",
            Content("  ").join(
                part
                for part in (escape_line(progress.phase), escape_line(time_left, MUTED))
                if part
            ),
        )
    if job.state is State.DONE and job.started and job.ended:
        return escape_line(f"in {format_duration(max(1, job.ended - job.started))}", MUTED)
    return escape_line(job.error or job.waiting, MUTED)


def _format_origin(job: Job) -> Content:
    submitted = time.strftime("%d %b %H:%M", time.localtime(job.created))
    return escape_line(f"  {job.user}  {submitted} ", MUTED)


def _fit_to_width(content: Content, width: int) -> Content:
    return content.truncate(width, ellipsis=True, pad=True)


def format_job_details(job: Job, notes: Sequence[str], width: int) -> list[Content]:
    """Return a heading for `job`, then its full error or reason for waiting, then `notes`."""
    parts = [job.kind]
    if job.threads:
        parts.append(format_count(job.threads, "thread"))
    parts += [f"gpu{index}" for index in job.gpus]
    if job.placement.priority:
        parts.append(f"priority {job.placement.priority}")
    if job.retried:
        parts.append(f"try {job.retried + 1}")
    if job.ticket and job.ticket.id:
        host = f" on {job.host}" if job.host else ""
        parts.append(f"Slurm {job.ticket.id}{host}")
    if job.state is State.RUNNING and job.process:
        parts.append(f"pid {job.pid} on {job.host}")
    heading = Content.assemble(
        escape_line(job.name, "bold"), escape_line(f"  {' · '.join(parts)} ", MUTED)
    )
    lines = [heading + Content.styled("─" * (width - heading.cell_length), RULE)]
    cause = job.error or job.waiting
    for text, style in [(cause, STATE_STYLES[job.state]), (" · ".join(notes), "$text-warning")]:
        if text:
            wrapped = to_plain_text(text, lines=True).wrap(get_console(), max(2, width))
            lines += [escape_line(line.plain.rstrip(), style) for line in wrapped]
    return lines


def format_queue_summary(snapshot: MonitorSnapshot, width: int) -> Content:
    """Return a line with resource usage, while a job runs, and the job count of each state."""
    jobs = snapshot.jobs.values()
    usage = snapshot.usage
    meters = []
    if usage:
        meters.append(("cpu", f"{usage.cpu:4.0%}"))
        meters.append(("memory", _format_memory(usage.memory_used, usage.memory_total)))
        # A narrow terminal fits only one or two GPUs, so those of this queue's jobs come first.
        used_gpus = {index for job in jobs if job.state is State.RUNNING for index in job.gpus}
        for gpu in sorted(usage.gpus, key=lambda gpu: gpu.index not in used_gpus):
            reading = f"{gpu.load:4.0%} {_format_memory(gpu.memory_used, gpu.memory_total)}"
            meters.append((f"gpu{gpu.index}", reading))
    line = Content("   ").join(Content.assemble((name, MUTED), f" {text}") for name, text in meters)
    if snapshot.paused:
        line = escape_line("paused (p)   ", "bold $text-warning") + line
    states = Counter(job.state for job in jobs)
    counts = " · ".join(f"{states[state]:,} {state}" for state in State if states[state])
    free_width = width - line.cell_length
    return (
        line + Content.styled(counts.rjust(free_width), MUTED)
        if free_width > len(counts) + 2
        else line
    )


def _format_memory(used: int, total: int) -> str:
    return f"{used / GIGABYTE:.1f}/{total / GIGABYTE:.0f} GB"


class LogView(LineView):
    """A job's log. It follows new output while it is scrolled to the end."""

    DEFAULT_CSS = """
    LogView {
        overflow-y: auto;
        scrollbar-gutter: stable;
    }
    """

    def __init__(self) -> None:
        super().__init__()
        self._source: tuple[int | None, bytes] = (None, b"")
        self._follows_output = True

    def show(self, job_id: int, log: bytes) -> None:
        """Show `log`. When `job_id` changes, scroll to the end."""
        if (job_id, log) != self._source:
            self._follows_output |= job_id != self._source[0]
            self._source = (job_id, log)
            self._rewrap()

    def on_resize(self) -> None:
        self._rewrap()

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self._follows_output = new_value >= self.max_scroll_y

    def _rewrap(self) -> None:
        width = self.scrollable_content_region.width
        if width < 2:
            return
        lines = wrap_log(self._source[1], width)
        if lines:
            self.show_lazily(len(lines), lambda index: escape_line(lines[index]))
        else:
            self.show_lines([Content.styled("Nothing in the log.", MUTED)])
        if self._follows_output:
            self.scroll_end(animate=False, x_axis=False, force=True, immediate=True)


def wrap_log(log: bytes, width: int) -> list[str]:
    """Decode `log`, and wrap its lines to `width` cells."""
    lines: list[str] = []
    for raw_line in log.decode(errors="replace").rstrip().split("\n") if log else []:
        # A progress bar redraws itself after a carriage return; only its last state matters.
        line = to_plain_text(raw_line.rstrip("\r").rpartition("\r")[2]).plain
        lines += chop_cells(line, width) if cell_len(line) > width else [line]
    return lines
