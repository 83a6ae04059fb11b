"""The Jobs screen: the monitor, and the keys that act on its jobs and their runs."""

import asyncio
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from textual.app import ComposeResult
from textual.binding import Binding

from jobs.errors import UserError
from jobs.job import Job
from screens.jobs.monitor import MONITOR_BINDINGS, Monitor
from screens.keys import with_priority
from screens.main_screen import MainScreen
from screens.navigation import ReopenQueue, ScreenRequest, ShowJob
from screens.widgets.dialogs import InputDialog, TextDialog
from workbench.workspace.run import Run
from workbench.workspace.score_reports import format_scores
from workbench.workspace.split_roles import find_evaluation_splits
from workbench.workspace.waiting import require_success

if TYPE_CHECKING:
    from screens.dialogs.runs import EvaluationRequest

LEADING_BINDING_IDS = ("new", "cancel", "resume", "log", "overlay", "errors", "scores")
# The actions that need a selected job.
JOB_ACTIONS = {
    "rerun",
    "annotate_errors",
    "show_scores",
    "evaluate",
    "predict_text",
    "predict_file",
    "export_run",
    "export_curves",
    "delete_run",
}


class JobsScreen(MainScreen):
    """Shows the job monitor, and acts on the selected job or its run."""

    AUTO_FOCUS = "Monitor"
    BINDINGS = with_priority(
        [
            Binding("n,t", "train", "new", id="new", tooltip="train a model"),
            Binding(
                "e",
                "annotate_errors",
                "annotate",
                id="errors",
                tooltip="correct this run's training rows",
            ),
            Binding(
                "v,enter",
                "show_scores",
                "scores",
                id="scores",
                tooltip="view this run's scores and options",
            ),
            Binding(
                "y", "predict_text", "try", id="try", tooltip="try this run on typed or pasted text"
            ),
            Binding(
                "w",
                "export_run",
                "export",
                id="export",
                tooltip="write this run's model and its model card to a directory",
            ),
            Binding(
                "a", "rerun", "again", id="again", tooltip="run this again, with changed options"
            ),
            Binding(
                "o",
                "open_workspace_menu",
                "workspace",
                id="workspace",
                tooltip="where jobs run, disk use, doctor, backups, sharing",
            ),
            Binding(
                "V",
                "evaluate",
                "score on",
                id="score-on",
                tooltip="score this run on any split, or find a threshold",
            ),
            Binding(
                "Y", "predict_file", "predict", id="predict", tooltip="predict a file with this run"
            ),
            Binding(
                "W",
                "export_curves",
                "export curves",
                id="export-curves",
                tooltip="write this job's curves as CSV or for TensorBoard",
            ),
            Binding(
                "i",
                "import_predictions",
                "import",
                id="import",
                tooltip="import another tool's predictions as a run",
            ),
            Binding(
                "N",
                "queue_command",
                "command",
                id="command",
                tooltip="queue any command, such as your own script",
            ),
            Binding(
                "delete", "delete_run", "delete", show=False, id="delete", tooltip="delete this run"
            ),
            *MainScreen.COMMON_BINDINGS,
        ]
    )

    @classmethod
    def get_ordered_bindings(cls) -> list[Binding]:
        bindings = {
            binding.id: binding for binding in [*MONITOR_BINDINGS, *super().get_ordered_bindings()]
        }
        return [*map(bindings.pop, LEADING_BINDING_IDS), *bindings.values()]

    def compose_body(self) -> ComposeResult:
        app = self.workbench_app
        hint = "No jobs yet. Press n to train a model."
        self.monitor = Monitor(app.workspace.queue, hint, app.job_poller)
        yield self.monitor

    def check_action(self, action: str, parameters: tuple[Any, ...]) -> bool:
        if not super().check_action(action, parameters):
            return False
        return action not in JOB_ACTIONS or self.monitor.selected_job is not None

    def update(self, request: ScreenRequest | None = None) -> None:
        if isinstance(request, ShowJob):
            self.monitor.select_job(request.job_id)

    async def action_train(self) -> None:
        from screens.dialogs import runs

        await runs.open_train_form(self)

    async def action_open_workspace_menu(self) -> None:
        from screens.dialogs import maintenance

        await maintenance.open_workspace_menu(self)

    async def action_import_predictions(self) -> None:
        from screens.dialogs import runs

        await runs.import_predictions(self)

    def _get_job(self) -> Job:
        if (job := self.monitor.selected_job) is None:
            raise UserError("There is no job yet. Press n to start one.")
        return job

    def _get_run(self) -> Run:
        job = self._get_job()
        if study := job.payload.get("study"):
            raise UserError(f"This is a step of {study}. C shows its results.")
        if Path(job.folder).parts[:2] != ("runs", job.name):
            raise UserError("Move to a run's job first, or press n to start one.")
        return self.workbench_app.workspace.run(job.name)

    def _select_queued_job(self, job: Job) -> None:
        self.workbench_app.await_job(job)
        self.monitor.select_job(job.id)

    async def action_queue_command(self, template: Job | None = None) -> None:
        from screens.dialogs.placement import CommandForm

        await self.show_dialog(
            CommandForm(self.workbench_app.workspace, template), self._select_queued_job
        )

    async def action_rerun(self) -> None:
        from screens.dialogs.runs import TrainForm

        if (job := self._get_job()).kind == "command":
            await self.action_queue_command(job)
            return
        run = self._get_run()
        workspace = self.workbench_app.workspace
        if run.spec.is_imported:
            raise UserError(f"{run.name} is another tool's predictions.")
        dataset = workspace.dataset(run.spec.dataset.layout.name)
        await self.show_dialog(
            TrainForm(workspace, dataset, run.spec), self.workbench_app.show_run_job
        )

    async def action_annotate_errors(self) -> None:
        """Open Annotate on the run's training split."""
        run = self._get_run()
        app = self.workbench_app
        require_success(run.job)
        if not run.spec.supervised:
            raise UserError(
                f"{run.name} predicts no labels. Press n, and use it as the base model."
            )
        manifest = app.workspace.dataset(run.spec.dataset.layout.name).manifest
        evaluation_splits = find_evaluation_splits(app.workspace.root, manifest)
        splits = [*run.spec.train, *filter(None, [run.spec.dev])]
        split = next((name for name in splits if name not in evaluation_splits), splits[0])

        def open_annotate() -> None:
            app.navigate(
                ReopenQueue(),
                screen="annotate",
                dataset=manifest.name,
                split=split,
                run=run.name,
                queue=None,
                split_chosen=True,
            )

        if split in evaluation_splits:
            question = f"{run.name} has no training split. Open the evaluation split {split}?"
            await self.confirm(question, open_annotate)
        else:
            open_annotate()

    async def action_show_scores(self) -> None:
        from workbench.corpus.analysis import ANALYSIS_KINDS
        from workbench.workspace.score_reports import format_run_report

        if (job := self._get_job()).kind in ANALYSIS_KINDS:
            self.workbench_app.notifier.show_analysis(job)
        else:
            run = self._get_run()
            await self.show_dialog(
                TextDialog.from_loader(
                    run.name, partial(format_run_report, self.workbench_app.workspace, run)
                )
            )

    async def action_evaluate(self) -> None:
        from screens.dialogs.runs import EvalForm

        run = self._get_run()
        workspace = self.workbench_app.workspace

        async def show_scores(request: "EvaluationRequest") -> None:
            split, fpr, job, positive = request

            def read_score_lines() -> list[str]:
                lines = format_scores(run, split, run.evaluate(split, positive=positive))
                if fpr is not None:
                    lines += ["", str(run.threshold_for(split, fpr, positive=positive))]
                return lines

            async def read() -> list[str]:
                if job:
                    require_success(await self.workbench_app.job_poller.wait_until_ended(job))
                return await asyncio.to_thread(read_score_lines)

            await self.show_dialog(TextDialog.from_loader(run.name, read))

        await self.show_dialog(EvalForm(workspace, run), show_scores)

    async def action_predict_text(self) -> None:
        from screens.dialogs.predict import PredictDialog

        await self.show_dialog(PredictDialog(self._get_run()))

    async def action_predict_file(self) -> None:
        from screens.dialogs.runs import PredictForm

        await self.show_dialog(
            PredictForm(self.workbench_app.workspace, self._get_run()), self._select_queued_job
        )

    async def action_export_run(self) -> None:
        from screens.dialogs.overwrite import write_output
        from screens.widgets.line_input import PathSuggester

        name = self._get_run().name
        app = self.workbench_app

        def write(directory: str) -> None:
            work = partial(app.workspace.export_run, name, directory)
            write_output(
                self, "exporting", work, lambda _: app.show_message(f"Wrote {name} to {directory}.")
            )

        await self.show_dialog(
            InputDialog(f"Export {name} to the directory", name, PathSuggester()), write
        )

    async def action_export_curves(self) -> None:
        from screens.dialogs.overwrite import write_output
        from screens.widgets.line_input import PathSuggester

        job = self._get_job()
        app = self.workbench_app

        def write(path: str) -> None:
            work = partial(app.workspace.export_curves, job, path)
            write_output(
                self,
                "exporting",
                work,
                lambda names: app.show_message(f"Wrote {', '.join(names)} to {path}."),
            )

        title = "Write the curves to a .csv file, or a new directory for TensorBoard"
        await self.show_dialog(InputDialog(title, f"job-{job.id}.csv", PathSuggester()), write)

    async def action_delete_run(self) -> None:
        name = self._get_run().name
        await self.confirm(
            f"Delete {name}, with its model and predictions?",
            lambda: self.run_write(
                "deleting", partial(self.workbench_app.workspace.delete_run, name)
            ),
        )
