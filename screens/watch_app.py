"""The standalone job monitor of `workbench jobs watch`."""

from textual.app import ComposeResult
from textual.binding import Binding

from jobs.queue import Queue
from screens.jobs.monitor import Monitor
from screens.keys import KeyBar, make_help_dialog
from screens.notifications import should_ring_bell
from screens.themes import ThemedApp


class WatchApp(ThemedApp):
    """An app that shows the jobs of `queue`, with `job_id` selected if it is given."""

    ENABLE_COMMAND_PALETTE = False
    BINDINGS = [Binding("question_mark", "keys", "keys"), Binding("q", "quit", "quit")]

    def __init__(self, queue: Queue, job_id: int | None = None) -> None:
        super().__init__()
        self._monitor = Monitor(queue, "No jobs yet. `workbench train` starts one; q quits.")
        self._job_id = job_id

    def compose(self) -> ComposeResult:
        yield self._monitor
        yield KeyBar()

    def on_mount(self) -> None:
        if self._job_id is not None:
            self._monitor.select_job(self._job_id)

    def on_monitor_ended(self, message: Monitor.Ended) -> None:
        if should_ring_bell(message.ended, message.jobs):
            self.bell()

    def action_keys(self) -> None:
        self.push_screen(make_help_dialog(self.screen))
