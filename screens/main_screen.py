"""The base class of the main screens: common bindings, dialogs and background tasks."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from concurrent import futures
from functools import cached_property, partial
from inspect import isawaitable
from typing import TYPE_CHECKING, Any, cast

from textual.app import ComposeResult
from textual.binding import Binding

from jobs.errors import UserError
from screens.keys import DIGITS, KeyBar, OrderedKeysScreen, make_help_dialog
from screens.navigation import ScreenRequest
from screens.tasks import EXPECTED_ERRORS, run_with_status, wrap_in_thread
from screens.widgets.evaluation_banner import EvaluationBanner
from screens.widgets.top_bar import TopBar
from workbench.workspace.dataset import Dataset
from workbench.workspace.run import Run
from workbench.workspace.split import Split

if TYPE_CHECKING:
    from screens.app import WorkbenchApp
    from screens.widgets.dialogs import Dialog


type ResultCallback[T] = Callable[[T], object] | None
# The longest time for which `run_with_deadline` blocks input.
DEADLINE_SECONDS = 0.15
_DEADLINE_EXECUTOR = futures.ThreadPoolExecutor(2)


class MainScreen(OrderedKeysScreen, inherit_bindings=False):
    """A screen with the top bar, the evaluation banner, a body and the key bar."""

    AUTO_FOCUS = ""
    # A subclass appends these to its bindings, so that they come last in the key bar.
    COMMON_BINDINGS = [
        Binding("D", "app.show('data')", "go to Data", show=False, id="go-to-data"),
        Binding("A", "app.show('annotate')", "go to Annotate", show=False, id="go-to-annotate"),
        Binding("J", "app.show('jobs')", "go to Jobs", show=False, id="go-to-jobs"),
        Binding("C", "app.show('compare')", "go to Compare", show=False, id="go-to-compare"),
        Binding("G", "app.show('graph')", "go to Graph", show=False, id="go-to-graph"),
        Binding(
            "F",
            "fit_folds",
            "fit folds",
            id="fit-folds",
            tooltip="fit five folds, to predict these training rows",
        ),
        Binding(
            "right_square_bracket",
            "app.cycle_screen(1)",
            "next screen",
            show=False,
            id="next-screen",
        ),
        Binding(
            "left_square_bracket",
            "app.cycle_screen(-1)",
            "previous screen",
            show=False,
            id="previous-screen",
        ),
        Binding(
            "colon",
            "app.command_palette",
            "commands",
            show=False,
            id="commands",
            tooltip="find an action by name",
        ),
        Binding(
            "T",
            "app.toggle_dark",
            "theme",
            show=False,
            id="theme",
            tooltip="switch between light and dark",
        ),
        Binding("question_mark", "keys", "keys", id="keys", tooltip="list the keys"),
        Binding("q", "app.quit", "quit", id="quit", tooltip="quit; jobs keep running"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.top_bar = TopBar()
        self.banner = EvaluationBanner()
        self._request: ScreenRequest | None = None
        # The run for which the user can request out-of-fold predictions of the open split.
        self._fold_run: Run | None = None
        self._write_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    @property
    def workbench_app(self) -> "WorkbenchApp":
        return cast("WorkbenchApp", self.app)

    @property
    def split(self) -> Split:
        """The open split. Raises `UserError` if the workspace has no data."""
        if self.workbench_app.split is None:
            raise UserError("There is no data yet. Press D, then i to import a file.")
        return self.workbench_app.split

    @property
    def dataset(self) -> Dataset:
        return self.workbench_app.workspace.dataset(self.split.manifest.name)

    def compose_body(self) -> ComposeResult:
        """Yield the widgets between the top bar and the key bar."""
        raise NotImplementedError

    def update(self, request: ScreenRequest | None = None) -> None:
        """Synchronise with the workspace and navigation state, on resume and when either changes.

        Args:
            request: The request that was passed to `navigate`, if any. It is delivered once.
        """

    def queue_request(self, request: ScreenRequest) -> None:
        """Keep `request` for the next `update`, since the screen may not be mounted yet."""
        self._request = request

    def shows_rows(self) -> bool:
        """Return whether the open split's rows can be corrected on this screen."""
        return False

    def compose(self) -> ComposeResult:
        yield self.top_bar
        yield self.banner
        yield from self.compose_body()
        yield KeyBar()

    def on_screen_resume(self) -> None:
        if self.workbench_app.keymaps:
            self.app.set_keymap(
                self.workbench_app.keymaps.get(self.workbench_app.navigation.screen, {})
            )
        self.synchronize()

    def synchronize(self) -> None:
        """Redraw the top bar and the banner, and call `update` with any pending request."""
        request = self._request
        self._request = None
        self.top_bar.draw()
        with self.workbench_app.notify_on_error():
            self.update(request)
        self.banner.show_split(self.workbench_app.evaluation_split if self.shows_rows() else None)

    # Keys

    @cached_property
    def label_keys(self) -> list[str]:
        """The display name of the key for each label, after the user's overrides."""
        keymap = self.workbench_app.keymaps.get(self.workbench_app.navigation.screen, {})
        keys = (
            keymap.get(f"label-{number}", digit).split(",")[0]
            for number, digit in enumerate(DIGITS, 1)
        )
        return [self.app.get_key_display(Binding(key, "")) for key in keys]

    def check_action(self, action: str, parameters: tuple[Any, ...]) -> bool:
        return action != "fit_folds" or self._fold_run is not None

    async def action_keys(self) -> None:
        await self.show_dialog(make_help_dialog(self))

    def set_fold_run(self, run: Run | None) -> None:
        """Enable the key that fits folds of `run`, or disable it if `run` is None."""
        if run != self._fold_run:
            self._fold_run = run
            self.refresh_bindings()

    def action_fit_folds(self) -> None:
        if run := self._fold_run:
            self.set_fold_run(None)
            self.run_write("queueing the folds", partial(run.request_predictions, self.split))

    # Dialogs

    async def show_dialog[T](self, dialog: "Dialog[T]", callback: ResultCallback[T] = None) -> None:
        """Show `dialog`, and pass its result to `callback` unless it was cancelled."""

        async def handle_answer(answer: T) -> None:
            with self.workbench_app.notify_on_error():
                if callback and isawaitable(outcome := callback(answer)):
                    await outcome

        # The app handles the answer before its next key, which may be for a follow-up dialog.
        dialog.result_callback = partial(self.app.call_next, handle_answer)
        await self.app.push_screen(dialog)

    def show_dialog_after_read[T](
        self, activity: str, read: Callable[[], T], open_dialog: Callable[[T], Awaitable[None]]
    ) -> None:
        """Open a dialog that depends on a short read. Keys typed meanwhile go to that dialog.

        Args:
            activity: Shown in the top bar if the read takes a while.
            read: Runs in a thread. If it fails, or Escape is pressed, those keys are discarded.
            open_dialog: Receives the result of `read`.
        """

        async def read_and_open() -> None:
            try:
                result = await run_with_status(
                    wrap_in_thread(read), activity, partial(self.workbench_app.set_status, read)
                )
                await open_dialog(result)
            except EXPECTED_ERRORS as error:
                self.workbench_app.resume_input(discard=True)
                self.handle_task_error(activity, error)
            else:
                self.workbench_app.resume_input()

        self.run_exclusive(activity, read_and_open)
        self.workbench_app.pause_input(partial(self.workers.cancel_group, self, activity))

    async def confirm_leave(self, leave: Callable[[], Awaitable[object]]) -> None:
        """Call `leave`, after a confirmation if it would discard unsaved changes."""
        await leave()

    async def confirm(self, question: str, callback: Callable[[], object]) -> None:
        """Ask a yes/no `question`, and call `callback` on a yes."""
        from screens.widgets.dialogs import ConfirmDialog

        await self.show_dialog(ConfirmDialog(question), lambda _: callback())

    # Background tasks. `activity` names the worker group, and is shown in the top bar if slow.

    def run_read[T](
        self, activity: str, read: Callable[[], T], callback: ResultCallback[T] = None
    ) -> None:
        """Call `read` in a thread. A newer task of the same `activity` discards its result."""
        self.run_exclusive(
            activity, partial(self._run_task, activity, wrap_in_thread(read), callback)
        )

    def run_write[T](
        self, activity: str, write: Callable[[], T], callback: ResultCallback[T] = None
    ) -> None:
        """Call `write` in a thread, after the earlier writes of `activity`. None is dropped."""

        async def write_in_order() -> T:
            async with self._write_locks[activity]:
                return await asyncio.to_thread(write)

        def handle_result(result: T) -> object:
            self.workbench_app.navigate()
            return callback(result) if callback else None

        self.run_worker(self._run_task(activity, write_in_order, handle_result), group=activity)

    def run_with_deadline[T](
        self, activity: str, work: Callable[[], T], callback: Callable[[T], object]
    ) -> None:
        """Call `work` in a thread, and block input for at most `DEADLINE_SECONDS`.

        For work that is usually fast: it then finishes before the next key is handled. Past the
        deadline it continues as in `run_read`.
        """
        self.workers.cancel_group(self, activity)
        future = _DEADLINE_EXECUTOR.submit(work)
        if futures.wait([future], DEADLINE_SECONDS).done:
            callback(future.result())
        else:
            wait_for_result = partial(asyncio.wrap_future, future)
            self.run_exclusive(
                activity, partial(self._run_task, activity, wait_for_result, callback)
            )

    async def _run_task[T](
        self, activity: str, work: Callable[[], Awaitable[T]], callback: ResultCallback[T]
    ) -> None:
        try:
            result = await run_with_status(
                work, activity, partial(self.workbench_app.set_status, work)
            )
            if callback and isawaitable(awaitable := callback(result)):
                await awaitable
        except EXPECTED_ERRORS as error:
            self.handle_task_error(activity, error)

    def run_exclusive(self, group: str, start: Callable[[], Any]) -> None:
        """Run the coroutine that `start` returns, and cancel the earlier workers of `group`."""
        self.run_worker(start, group=group, exclusive=True)

    def is_busy(self, group: str) -> bool:
        """Return whether a worker of `group` is pending or running."""
        workers = (
            worker for worker in self.workers if worker.node is self and worker.group == group
        )
        return any(not (worker.is_finished or worker.is_cancelled) for worker in workers)

    def handle_task_error(self, activity: str, error: Exception) -> None:
        """Report an expected error of a background task. Subclasses may show it inline."""
        self.workbench_app.show_message(error, "error")
