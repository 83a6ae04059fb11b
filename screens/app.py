"""The Textual application: navigation between screens, the open split and job polling."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from textual.app import SystemCommand
from textual.notifications import SeverityLevel
from textual.screen import Screen

from jobs.events import Progress, read_latest_progress
from jobs.job import EVENTS_FILE, Job, State
from screens.input_queue import InputQueueApp
from screens.job_poller import JobPoller
from screens.keys import load_keymaps, validate_keymap
from screens.main_screen import MainScreen
from screens.navigation import SCREEN_NAMES, NavigationState, OpenFile, ScreenRequest, ShowJob
from screens.notifications import JobNotifier
from screens.registry import get_screen_class
from screens.tasks import EXPECTED_ERRORS
from workbench.display import to_plain_text
from workbench.workspace.base import BaseWorkspace
from workbench.workspace.run import Run
from workbench.workspace.split import Split
from workbench.workspace.split_roles import find_evaluation_splits, find_training_split

if TYPE_CHECKING:
    from workbench.annotation.active_learning_client import ActiveLearningClient
    from workbench.workspace.predicting.inference_client import InferenceClient


class WorkbenchApp(InputQueueApp):
    """The workbench application.

    Args:
        workspace: The workspace to open.
        file: A file or directory to import at launch.
    """

    TITLE = "workbench"
    CSS_PATH = "workbench.tcss"
    MODES = {name: lambda name=name: get_screen_class(name)() for name in SCREEN_NAMES}  # type: ignore[misc]
    HORIZONTAL_BREAKPOINTS = [(0, "narrow"), (120, "wide"), (160, "widest")]

    def __init__(self, workspace: BaseWorkspace, file: Path | None = None) -> None:
        self.workspace = workspace
        self._initial_file = file
        self.navigation = NavigationState.load(workspace.root)
        self.split: Split | None = None
        # The open split's name, if it is an evaluation split.
        self.evaluation_split: str | None = None
        # The dataset and split that the user last chose, since launch and since the last training.
        self._chosen_split: tuple[str | None, str | None] | None = None
        self.jobs: dict[int, Job] = {}
        self.progress = Progress()
        self.job_poller = JobPoller(workspace.get_change_token, workspace.jobs)
        self.notifier = JobNotifier(self)
        # The top bar's status text for each slow background task.
        self.statuses: dict[object, str] = {}
        self.keymaps = {
            name: validate_keymap(name, get_screen_class(name).get_ordered_bindings(), overrides)
            for name, overrides in load_keymaps(SCREEN_NAMES).items()
        }
        self._change_token: object = None
        self._started_clients: list[InferenceClient | ActiveLearningClient] = []
        self.reload_split()
        if file or (self.split is None and self.navigation.screen != "graph"):
            self.navigation = replace(self.navigation, screen="data")
        # Switching modes after start-up would parse and apply all styles a second time.
        self.DEFAULT_MODE = self.navigation.screen  # type: ignore[misc]
        super().__init__()

    def on_mount(self) -> None:
        self.job_poller.subscribe(self._handle_poll)
        self.job_poller.start(self)
        if self._initial_file and self.main_screen:
            # The screen runs the callback once it is mounted.
            self.main_screen.call_later(self.navigate, OpenFile(self._initial_file))

    def on_unmount(self) -> None:
        for client in self._started_clients:
            client.close()

    @cached_property
    def inference_client(self) -> "InferenceClient":
        """The client of the inference subprocess, created on first use."""
        from workbench.workspace.predicting.inference_client import InferenceClient

        client = InferenceClient()
        self._started_clients.append(client)
        return client

    @cached_property
    def active_learning_client(self) -> "ActiveLearningClient":
        """The client of the active learning subprocess, created on first use."""
        from workbench.annotation.active_learning_client import ActiveLearningClient

        client = ActiveLearningClient()
        self._started_clients.append(client)
        return client

    @property
    def main_screen(self) -> MainScreen | None:
        """The screen that is showing, or is behind a dialog."""
        return next(
            (screen for screen in self.screen_stack if isinstance(screen, MainScreen)), None
        )

    def navigate(
        self, request: ScreenRequest | None = None, *, split_chosen: bool = False, **changes: Any
    ) -> None:
        """Update the navigation state, and show its screen.

        Args:
            request: Passed to that screen's next `update`.
            split_chosen: Whether the user asked for this split, so that Annotate may stay on it.
            **changes: New values for fields of `NavigationState`.
        """
        self.navigation = replace(self.navigation, **changes)
        if split_chosen:
            self._chosen_split = self.navigation.dataset, self.navigation.split
        self.reload_split()
        if changes and self.workspace.exists:
            self.navigation.save(self.workspace.root)
        is_switch = self.navigation.screen != self.current_mode
        if is_switch:
            self.switch_mode(self.navigation.screen)
        if self.main_screen and request:
            self.main_screen.queue_request(request)
        if self.main_screen and not is_switch:
            self.main_screen.synchronize()

    def open_split(self, split: Split, *, chosen: bool = True) -> None:
        """Open a split on the current screen.

        Args:
            split: The split to open.
            chosen: Whether the user asked for this split, so that Annotate may stay on it.
        """
        self._chosen_split = (split.manifest.name, split.name) if chosen else None
        is_same_dataset = split.manifest.name == self.navigation.dataset
        run = self.navigation.run if is_same_dataset else None
        self.navigate(dataset=split.manifest.name, split=split.name, run=run, queue=None)

    def reload_split(self) -> None:
        """Load the split that the navigation state names.

        If it no longer exists, fall back to a split of the same dataset, or of the newest one.
        Annotate gets the training split instead of an evaluation split that the user did not
        choose.
        """
        manifests = self.workspace.list_manifests()
        manifest = {manifest.name: manifest for manifest in manifests}.get(
            self.navigation.dataset or ""
        )
        if not manifests:
            self.split = None
            self.navigation = NavigationState(self.navigation.screen)
            self.evaluation_split = None
            return
        if manifest is None:
            manifest = manifests[-1]
            self.navigation = NavigationState(self.navigation.screen)
        evaluation_splits = find_evaluation_splits(self.workspace.root, manifest)
        training_split = find_training_split(manifest, evaluation_splits)
        name = self.navigation.split if self.navigation.split in manifest.splits else training_split
        chosen = (manifest.name, name) == self._chosen_split
        redirect = self.navigation.screen == "annotate" and name in evaluation_splits and not chosen
        if redirect and training_split:
            name = training_split
            self.navigation = replace(self.navigation, queue=None)
        self.split = self.workspace.dataset(manifest.name).split(name)
        self.evaluation_split = self.split.name if self.split.name in evaluation_splits else None
        self.navigation = replace(self.navigation, dataset=manifest.name, split=self.split.name)

    def get_selected_run(self, split: Split) -> Run | None:
        """Return the run whose predictions are shown: the chosen one, or else the default."""
        name = self.navigation.run
        runs = self.workspace.list_compatible_runs(split) if name else []
        selected = next((run for run in runs if run.name == name), None)
        return selected or self.workspace.find_default_run(split)

    def show_run_job(self, run: Run) -> None:
        """Switch to the Jobs screen, and select the job of `run`."""
        self._chosen_split = None
        self.notifier.await_job_id(run.job_id)
        self.navigate(ShowJob(run.job_id), screen="jobs", run=None)

    def await_job(self, job: Job) -> None:
        """Report the end of `job`, even if it ends before the next poll."""
        self.notifier.await_job(job)

    async def show_screen(self, screen: str) -> None:
        """Switch to the screen named `screen`, without asking about unsaved changes."""
        self.navigate(screen=screen)
        await self.switch_mode(screen)

    async def action_show(self, screen: str) -> None:
        if self.main_screen and screen != self.navigation.screen:
            await self.main_screen.confirm_leave(partial(self.show_screen, screen))
        else:
            await self.show_screen(screen)

    async def action_quit(self) -> None:
        if self.main_screen:
            await self.main_screen.confirm_leave(super().action_quit)
        else:
            await super().action_quit()

    async def action_cycle_screen(self, offset: int) -> None:
        await self.action_show(
            SCREEN_NAMES[(SCREEN_NAMES.index(self.navigation.screen) + offset) % len(SCREEN_NAMES)]
        )

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        from screens.palette import iter_palette_commands

        return iter_palette_commands(self, screen)

    def show_message(self, message: object, severity: SeverityLevel = "information") -> None:
        """Show `message` as a notification, without interpreting markup."""
        timeout = 10 if severity == "error" else 4
        self.notify(to_plain_text(message).plain, severity=severity, timeout=timeout, markup=False)

    def set_status(self, task_key: object, text: str) -> None:
        """Show `text` in the top bar for the task `task_key`. An empty `text` clears it."""
        self.statuses[task_key] = text
        if not text:
            del self.statuses[task_key]
        if self.is_running and self.main_screen:
            self.main_screen.top_bar.draw()

    @contextmanager
    def notify_on_error(self) -> Iterator[None]:
        """Show an expected error as a notification instead of raising it."""
        try:
            yield
        except EXPECTED_ERRORS as error:
            self.show_message(error, "error")

    async def run_action(self, *args: Any, **kwargs: Any) -> bool:
        with self.notify_on_error():
            return await super().run_action(*args, **kwargs)
        return True

    async def _handle_poll(self) -> None:
        with suppress(*EXPECTED_ERRORS):  # the next poll retries after a file system error
            if self.workspace.get_change_token() != self._change_token or self.notifier.is_waiting:
                self._apply_state(*await asyncio.to_thread(self._read_state))

    def _read_state(self) -> tuple[object, dict[int, Job], Progress]:
        """Return the change token, the jobs and the running job's progress. Runs in a thread."""
        token, jobs = self.job_poller.read_jobs()
        if split := self.split:
            split.log.refresh()  # in this thread, so that a long log does not block input
        running = next((job for job in jobs.values() if job.state == State.RUNNING), None)
        events = running and read_latest_progress(
            self.workspace.root / running.folder / EVENTS_FILE
        )
        return token, jobs, events or Progress()

    def _apply_state(self, token: object, jobs: dict[int, Job], progress: Progress) -> None:
        changed = (token, jobs) != (self._change_token, self.jobs)
        self._change_token = token
        self.jobs = jobs
        self.progress = progress
        if ended := self.notifier.collect_ended(jobs.values()):
            if self.navigation.screen != "annotate" and any(job.kind == "train" for job in ended):
                self._chosen_split = None
            self.notifier.report_ended(ended, jobs.values())
        if changed:
            self.navigate()
        elif self.main_screen:
            self.main_screen.top_bar.draw()
