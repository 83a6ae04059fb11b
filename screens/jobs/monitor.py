"""The job monitor: the job list, the selected job's curves or log, and resource usage."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from textual import work
from textual.app import ComposeResult
from textual.binding import Binding
from textual.content import Content
from textual.message import Message
from textual.widget import Widget
from textual.widgets import Static

from jobs.job import Job, State
from jobs.queue import Queue
from screens.job_poller import JobPoller
from screens.jobs.job_feed import JobFeed, MonitorSnapshot
from screens.jobs.panels import JobList, LogView, format_job_details, format_queue_summary
from screens.tasks import EXPECTED_ERRORS
from screens.widgets.curves import CurveLayer, Curves, HistorySnapshot
from screens.widgets.dialogs import ConfirmDialog
from screens.widgets.text import LineView, escape_line
from workbench.display import to_plain_text

# Curves and logs are read once in this many polls of the queue.
POLL_PERIOD = 2
MIN_HEIGHT_FOR_LOG = 36
SELECTED_STYLE = "$text-primary"
OVERLAY_STYLES = {
    "a": "$text-warning",
    "b": "$text-success",
    "c": "$text-error",
    "d": "$foreground",
    "e": "$text-secondary",
}
EMPTY_RECORD = HistorySnapshot()
MONITOR_BINDINGS = [
    Binding("up", "move(-1)", "newer job", show=False, id="newer-job"),
    Binding("down", "move(1)", "older job", show=False, id="older-job"),
    Binding("pageup", "page(-1)", "page up", show=False, id="page-up"),
    Binding("pagedown", "page(1)", "page down", show=False, id="page-down"),
    Binding("c", "cancel", "cancel", id="cancel", tooltip="cancel this job"),
    Binding("r", "resume", "resume", id="resume", tooltip="resume this job"),
    Binding(
        "R", "retry", "retry all", id="retry-all", tooltip="resume every failed job", show=False
    ),
    Binding("plus", "prioritise(1)", "sooner", id="sooner", tooltip="raise its priority"),
    Binding("minus", "prioritise(-1)", "later", id="later", tooltip="lower its priority"),
    Binding("l", "log", "log", id="log", tooltip="switch between its curves and its log"),
    Binding("space", "overlay", "overlay", id="overlay", tooltip="keep its curves on the plots"),
    Binding("m", "metric", "metric", id="metric", tooltip="plot the next metric"),
    Binding("s", "smoothing", "smooth", id="smooth", tooltip="smooth the curves more, or less"),
    Binding("g", "log_scale", "log scale", id="log-scale"),
    Binding("p", "pause", "pause", id="pause", tooltip="pause or unpause your queue"),
]


class Monitor(Widget, can_focus=True):
    """A live view of a job queue.

    Args:
        queue: The queue to show and control.
        empty_hint: Shown while there are no jobs.
        poller: The app's poller. If None, the monitor starts its own.
    """

    DEFAULT_CSS = """
    Monitor {
        height: 1fr;
        width: 1fr;
        & > JobList { height: auto; max-height: 25%; margin-bottom: 1; }
        & > #job-details { height: auto; max-height: 50%; overflow-y: auto; padding: 0 1; }
        & > Curves { height: 1fr; padding-left: 1; }
        & > #legend, & > #machine { height: 1; padding: 0 1; }
        & > LogView { height: 1fr; padding-left: 1; }
        /* Kept small: each new line redraws the whole log, which is slower than the plots. */
        & > LogView.beneath {
            height: 6;
            overflow-y: hidden;
            border-top: solid $foreground 30%;
            border-title-color: $foreground;
        }
        & > #no-jobs { height: 1fr; content-align: center middle; color: $text-muted; }
    }
    """

    BINDINGS = [*MONITOR_BINDINGS]

    @dataclass
    class Ended(Message):
        """Posted when the jobs in `ended` stop being active. `jobs` is the whole queue."""

        ended: list[Job]
        jobs: list[Job]

    def __init__(
        self, queue: Queue, empty_hint: str = "No jobs yet.", poller: JobPoller | None = None
    ) -> None:
        super().__init__()
        self._queue = queue
        self._owns_poller = poller is None
        self._poller = poller or JobPoller(queue.get_change_token, queue.list)
        self._feed = JobFeed(queue, self._poller)
        self._snapshot = MonitorSnapshot()
        self._selected_id: int | None = None
        # The legend letter of each overlaid job, by job id.
        self._overlaid: dict[int, str] = {}
        self._prefers_log = False
        self._is_reading = False
        self._is_stale = False
        self._change_lock = asyncio.Lock()
        self._last_error = ""
        self._enabled_actions: set[str] = set()
        self._job_list = JobList()
        self._details = LineView(id="job-details")
        self._curves = Curves()
        self._legend = LineView(id="legend")
        self._log_view = LogView()
        self._usage_line = LineView(id="machine")
        self._empty = Static(to_plain_text(empty_hint, lines=True), id="no-jobs")

    @property
    def selected_job(self) -> Job | None:
        return None if self._selected_id is None else self._snapshot.jobs.get(self._selected_id)

    def select_job(self, job_id: int) -> None:
        """Select the job `job_id`, even if it is newer than the current snapshot."""
        self._selected_id = job_id
        if self.selected_job:
            self._draw()
        self._request_snapshot()

    def compose(self) -> ComposeResult:
        self._log_view.border_title = "log"
        parts = (
            self._job_list,
            self._details,
            self._curves,
            self._legend,
            self._log_view,
            self._usage_line,
        )
        for part in (*parts, self._empty):
            part.display = False
            yield part

    def on_mount(self) -> None:
        self._poller.subscribe(self._handle_poll, POLL_PERIOD)
        if self._owns_poller:
            self._poller.start(self)
        self.app.screen_change_signal.subscribe(self, lambda _: self._request_snapshot())

    def on_show(self) -> None:
        self._request_snapshot()

    def on_resize(self) -> None:
        if self.selected_job:
            self._draw()

    def on_job_list_selected(self, message: JobList.Selected) -> None:
        self.select_job(message.job_id)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action in self._enabled_actions

    def action_move(self, offset: int) -> None:
        if self.selected_job:
            ids = list(self._snapshot.jobs)
            self.select_job(
                ids[max(0, min(len(ids) - 1, ids.index(self.selected_job.id) + offset))]
            )

    def action_page(self, direction: int) -> None:
        if self._curves.display:
            self.action_move(direction * self._job_list.size.height)
        else:
            lines = direction * self._log_view.size.height
            self._log_view.scroll_relative(y=lines, animate=False, force=True)

    def action_cancel(self) -> None:
        def handle_answer(confirmed: bool | None) -> None:
            if confirmed and job:
                self._change_queue(partial(self._queue.cancel, job.id))

        if job := self.selected_job:
            self.app.push_screen(ConfirmDialog(f"Cancel {to_plain_text(job.name)}?"), handle_answer)

    def action_resume(self) -> None:
        if job := self.selected_job:
            self._change_queue(partial(self._queue.resume, job.id))

    def action_retry(self) -> None:
        self._change_queue(self._queue.retry_failed)

    def action_prioritise(self, increment: int) -> None:
        def change(job_id: int) -> None:
            self._queue.prioritise(job_id, self._queue.get(job_id).placement.priority + increment)

        if job := self.selected_job:
            self._change_queue(partial(change, job.id))

    def action_pause(self) -> None:
        self._change_queue(lambda: self._queue.pause(not self._queue.paused))

    def action_log(self) -> None:
        self._prefers_log = not self._prefers_log
        self._draw()

    def action_overlay(self) -> None:
        if not self.selected_job:
            return
        unused_marks = [mark for mark in OVERLAY_STYLES if mark not in self._overlaid.values()]
        if self.selected_job.id in self._overlaid:
            del self._overlaid[self.selected_job.id]
        elif unused_marks:
            self._overlaid[self.selected_job.id] = unused_marks[0]
        else:
            self.notify(f"At most {len(OVERLAY_STYLES)} jobs can be overlaid. Space removes one.")
        self._draw()

    def action_metric(self) -> None:
        self._curves.cycle_metric()

    def action_smoothing(self) -> None:
        self._curves.cycle_smoothing()

    def action_log_scale(self) -> None:
        self._curves.toggle_log_scale()

    @work
    async def _change_queue(self, change: Callable[[], object]) -> None:
        """Call `change` in a thread, after any earlier change, and then refresh."""
        try:
            async with self._change_lock:
                await asyncio.to_thread(change)
        except EXPECTED_ERRORS as error:
            self._show_error(error)
        self._request_snapshot()

    def _show_error(self, error: Exception) -> None:
        self.notify(to_plain_text(error).plain, severity="error", markup=False)

    async def _handle_poll(self) -> None:
        self._request_snapshot()

    def _request_snapshot(self) -> None:
        self._is_stale = True
        if (
            not self._is_reading
            and self.is_attached
            and self.screen.is_active
            and self.is_on_screen
        ):
            self._is_reading = True
            self._read_snapshots()

    @work
    async def _read_snapshots(self) -> None:
        try:
            while self._is_stale:
                self._is_stale = False
                snapshot = await asyncio.to_thread(
                    self._feed.read_snapshot, self._selected_id, list(self._overlaid)
                )
                self._apply_snapshot(snapshot)
        except EXPECTED_ERRORS as error:
            if str(error) != self._last_error:
                self._last_error = str(error)
                self._show_error(error)
        finally:
            self._is_reading = False

    def _apply_snapshot(self, snapshot: MonitorSnapshot) -> None:
        was_active = (job_id for job_id, job in self._snapshot.jobs.items() if job.active)
        current_jobs = filter(None, map(snapshot.jobs.get, was_active))
        if ended := [job for job in current_jobs if not job.active]:
            self.post_message(self.Ended(ended, list(snapshot.jobs.values())))
        changed = snapshot != self._snapshot
        self._snapshot = snapshot
        self._overlaid = {
            job_id: mark for job_id, mark in self._overlaid.items() if job_id in snapshot.jobs
        }
        if snapshot.jobs and not self.selected_job:
            # If it is stale, the job that was just selected may be newer than this snapshot.
            if not self._is_stale:
                self._selected_id = next(iter(snapshot.progress or snapshot.jobs))
                self._draw()  # the list need not wait for a long run's curves
            self._is_stale = True
        elif changed or not snapshot.jobs:
            self._draw()

    def _draw(self) -> None:
        job = self.selected_job
        snapshot = self._snapshot
        self._empty.display = job is None
        self._job_list.display = self._details.display = self._usage_line.display = job is not None
        if job is None:
            self._curves.display = self._legend.display = self._log_view.display = False
            self._set_enabled_actions(set())
            return
        width = self.size.width - 2
        marks = {
            job_id: escape_line(mark, OVERLAY_STYLES[mark])
            for job_id, mark in self._overlaid.items()
        }
        self._job_list.show(snapshot, job.id, marks)
        self._usage_line.show_lines([format_queue_summary(snapshot, width)])
        # Keep the previous details until the job's files have been read, to avoid flicker.
        if record := snapshot.records.get(job.id):
            self._details.show_lines(format_job_details(job, record.notes, width))
            self._draw_output(job, record)
        actions = {
            "cancel": job.active and not job.cancelling,
            "resume": job.resumable,
            "retry": any(other.state.is_retryable for other in snapshot.jobs.values()),
            "prioritise": job.state is State.QUEUED and not job.on_slurm,
            "log": bool(record.curves) if record else "log" in self._enabled_actions,
            "overlay": self._curves.display or job.id in self._overlaid,
            **dict.fromkeys(["metric", "smoothing", "log_scale"], self._curves.display),
        }
        self._set_enabled_actions(
            {
                "move",
                "page",
                "pause",
                *(action for action, is_enabled in actions.items() if is_enabled),
            }
        )

    def _draw_output(self, job: Job, record: HistorySnapshot) -> None:
        is_plotted = self._curves.display = bool(record.curves) and not self._prefers_log
        self._legend.display = is_plotted and bool(self._overlaid)
        self._log_view.display = not is_plotted or (
            self.size.height >= MIN_HEIGHT_FOR_LOG and bool(self._snapshot.log)
        )
        self._log_view.set_class(is_plotted, "beneath")
        self._log_view.show(job.id, self._snapshot.log)
        if not is_plotted:
            return
        layers = []
        names = []
        for job_id in dict.fromkeys([job.id, *self._overlaid]):
            mark = self._overlaid.get(job_id, "")
            style = OVERLAY_STYLES.get(mark, SELECTED_STYLE)
            layers.append(CurveLayer(self._snapshot.records.get(job_id, EMPTY_RECORD), style, mark))
            names.append(escape_line(f"⠒{mark or '⠒'}⠒ {self._snapshot.jobs[job_id].name}", style))
        self._curves.show(layers)
        self._legend.show_lines([Content("   ").join(names)])

    def _set_enabled_actions(self, actions: set[str]) -> None:
        # Refreshing the bindings redraws the footer, whether or not they changed.
        if actions != self._enabled_actions:
            self._enabled_actions = actions
            self.refresh_bindings()
