"""The Annotate screen: choosing the queue and the run, retraining, and the row actions."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from textual.app import ComposeResult
from textual.content import Content

from jobs.errors import UserError
from screens.annotate.bindings import ANNOTATE_BINDINGS
from screens.annotate.panel import AnnotationPanel
from screens.annotate.queue_loader import QueueLoadResult, try_load_queue
from screens.annotate.suggestions import format_similar_rows
from screens.main_screen import MainScreen
from screens.navigation import AnnotateRows, ReopenQueue, ScreenRequest
from screens.predictions import request_predictions
from screens.widgets.text import MUTED, escape_line, escape_paragraph
from workbench.annotation.queues import QUEUES, AnnotationQueue
from workbench.display import align_columns
from workbench.evaluation.queues import QueueKind
from workbench.workspace import formatting
from workbench.workspace.predicting.row_predictions import RowPredictions
from workbench.workspace.run import Run

FINDING_ACTIVITY = "finding rows"
# The actions that need an open split, but no open queue.
SPLIT_ACTIONS = {
    "retrain",
    "queue",
    "show_guide",
    "open_label_menu",
    "open_annotator_menu",
    "choose_run",
    "choose_dataset",
}
MAX_LABELS_PER_WORD = 6


class AnnotateScreen(MainScreen):
    """Loads the queue for the open split, and routes keys to its `AnnotationPanel`."""

    BINDINGS = ANNOTATE_BINDINGS

    def __init__(self) -> None:
        super().__init__()
        self.panel = AnnotationPanel(self)
        # The split, queue kind and second run that the open queue was built for.
        self._queue_key: object = None
        self._chosen_run_name: str | None = None
        self._last_announcement = ""

    def compose_body(self) -> ComposeResult:
        yield self.panel

    def shows_rows(self) -> bool:
        return True

    def check_action(self, action: str, parameters: tuple[Any, ...]) -> bool:
        if not super().check_action(action, parameters):
            return False
        if action in ("keys", "fit_folds"):
            return True
        if action in SPLIT_ACTIONS:
            return self.workbench_app.split is not None
        return self.panel.is_action_enabled(action, parameters)

    async def _leave_row(self, action: Callable[[], None]) -> None:
        """Call `action`, after a confirmation if the row has unsaved changes."""

        async def leave() -> None:
            action()

        await self.confirm_leave(leave)

    async def confirm_leave(self, leave: Callable[[], Awaitable[object]]) -> None:
        async def discard_and_leave() -> None:
            self.panel.discard_changes()
            await leave()

        if self.panel.has_unsaved_changes:
            question = "Discard the unsaved changes to this row? To save them, press n, then Enter."
            await self.confirm(question, discard_and_leave)
        else:
            await leave()

    def update(self, request: ScreenRequest | None = None) -> None:
        app = self.workbench_app
        panel = self.panel
        split = app.split
        if split is None:
            panel.close_queue("There is nothing to annotate. Press D to import data.")
            return
        queue_key = split.key, app.navigation.queue, app.navigation.against
        if isinstance(request, ReopenQueue):
            self._queue_key = None
        if isinstance(request, AnnotateRows):
            self._queue_key = queue_key
            self._chosen_run_name = app.navigation.run
            queue = AnnotationQueue(request.rows, None, request.predictions)
            panel.open_queue(split, queue, request.title, request.cursor)
        elif queue_key != self._queue_key:
            self._queue_key = queue_key
            self.set_fold_run(None)
            panel.close_queue("")
        else:
            panel.set_split(split)
        self.run_read(
            FINDING_ACTIVITY, partial(try_load_queue, app, split, panel.session), self._apply_queue
        )

    def handle_task_error(self, activity: str, error: Exception) -> None:
        if activity == FINDING_ACTIVITY and self.panel.session is None:
            self.panel.close_queue(f"{error}\nPress o for another queue.")
        else:
            super().handle_task_error(activity, error)

    def on_screen_suspend(self) -> None:
        # An untouched queue is rebuilt on return, from the newest run.
        if self.workbench_app.navigation.screen != "annotate" and self.panel.is_untouched:
            self._queue_key = None

    def _apply_queue(self, result: QueueLoadResult) -> None:
        """Open the loaded queue, or update the predictions of the one that is open."""
        panel = self.panel
        split = self.workbench_app.split
        session = panel.session
        predictions = result.status.predictions
        fold_run = result.status.costly_run
        if panel.is_writing:
            self.set_timer(0.2, self.synchronize)
        if split is None or panel.is_writing:
            return
        self.set_fold_run(fold_run)
        announcement = result.comparison
        if fold_run:
            hint = f"F fits five folds of {fold_run.name}, to order these rows by it."
            announcement = f"{announcement}\n{hint}".strip()
        is_newly_chosen = self._chosen_run_name != self.workbench_app.navigation.run
        self._chosen_run_name = self.workbench_app.navigation.run
        if session is None or (is_newly_chosen and result.queue and panel.is_untouched):
            if result.queue is None:
                panel.close_queue(result.status.message)
                return
            panel.open_queue(split, result.queue)
        elif predictions is None or predictions is session.predictions:
            if not announcement or announcement == self._last_announcement:
                return
        elif (
            session.predictions is None
            or is_newly_chosen
            or self._should_replace(predictions, session.predictions)
        ):
            session.set_predictions(predictions, result.queue)
            panel.suggestions.handle_change()
        elif not fold_run or announcement == self._last_announcement:
            return  # an unrelated run has finished, which must not reorder the open queue
        self._last_announcement = announcement
        panel.set_announcement(announcement)

    def _should_replace(self, new: RowPredictions, old: RowPredictions) -> bool:
        """Return whether `new` should replace `old` in the open queue.

        It should if it comes from a retraining, or from the chosen run while `old` has no run.
        """
        if new.run is None:
            return False
        return bool(
            new.run.spec.retrains if old.run else new.run.name == self.workbench_app.navigation.run
        )

    def action_fit_folds(self) -> None:
        run = self._fold_run
        super().action_fit_folds()
        if run:
            self.panel.set_announcement(f"Fitting five folds of {run.name}. J shows the time left.")
            self.workbench_app.navigate(run=run.name)

    async def action_queue(self) -> None:
        await self.confirm_leave(self._choose_queue)

    async def _choose_queue(self) -> None:
        from screens.dialogs.runs import list_run_choices
        from screens.widgets.dialogs import ChoiceSet, SelectDialog

        app = self.workbench_app
        split = self.split

        def reopen(kind: QueueKind, against: str | None = None) -> None:
            self._queue_key = None
            app.navigate(queue=kind, against=against)

        def list_other_runs() -> ChoiceSet[str]:
            selected_run = app.get_selected_run(split)
            if runs := [
                run for run in app.workspace.list_compatible_runs(split) if run != selected_run
            ]:
                return list_run_choices(runs)
            raise UserError("The disagreement queue needs two runs. Close this, and press t.")

        async def handle_kind(kind: QueueKind) -> None:
            if kind == QueueKind.DISAGREEMENT:
                await self.show_dialog(
                    SelectDialog.from_loader("Against", list_other_runs), partial(reopen, kind)
                )
            else:
                reopen(kind)

        hints = {str(kind): info.hint for kind, info in QUEUES.items()}
        await self.show_dialog(
            SelectDialog("Queue", {str(kind): kind for kind in QUEUES}, hints), handle_kind
        )

    def action_retrain(self) -> None:
        """Open the training form, with the settings of this dataset's run if there is one."""
        from screens.dialogs.runs import RetrainForm, TrainForm

        app = self.workbench_app
        split = self.split
        session = self.panel.session
        shown_run = session.predictions.run if session and session.predictions else None

        def find_run() -> Run | None:
            run = shown_run or app.get_selected_run(split)
            is_same_dataset = run and run.spec.dataset.layout.name == split.manifest.name
            return run if run and is_same_dataset and not run.spec.is_imported else None

        def report_start(run: Run) -> None:
            app.navigate(run=None)
            if run.spec.retrains:
                message = f"Retraining as {run.name}. Carry on; the scores will appear here."
            else:
                message = f"Training {run.name}. Carry on; J shows its loss."
            self.panel.set_announcement(message)
            is_same_dataset = run.spec.dataset.layout.name == split.manifest.name
            if run.spec.retrains and is_same_dataset and split.name in run.spec.train:
                self.run_write("queueing the folds", partial(request_predictions, run, split))

        async def open_form(run: Run | None) -> None:
            if run:
                await self.show_dialog(RetrainForm(app.workspace, self.dataset, run), report_start)
            else:
                await self.show_dialog(TrainForm(app.workspace, self.dataset), report_start)

        self.show_dialog_after_read("finding the run", find_run, open_form)

    def action_toggle_label(self, index: int) -> None:
        self.panel.toggle_label_at(index)

    def action_mark_answer(self, append: bool) -> None:
        self.panel.span_editor.mark_answer(append)

    def action_extend_selection(self, offset: int) -> None:
        self.panel.span_editor.extend_selection(offset)

    def action_hold_selection(self) -> None:
        self.panel.span_editor.toggle_anchor()

    def action_clear_spans(self) -> None:
        self.panel.span_editor.clear_spans()

    def action_select_span(self, offset: int) -> None:
        self.panel.span_editor.select_span(offset)

    def action_select_disagreement(self) -> None:
        self.panel.span_editor.select_disagreement()

    def action_move_word(self, offset: int) -> None:
        self.panel.span_editor.move_word(offset)

    def action_move_line(self, offset: int) -> None:
        self.panel.span_editor.move_line(offset)

    def action_move_to_edge(self, end: int) -> None:
        self.panel.span_editor.move_to_edge(end)

    async def action_save_no_answer(self) -> None:
        await self._leave_row(self.panel.save_no_answer)

    async def action_save_row(self) -> None:
        await self.panel.save_row()

    async def action_accept_prediction(self) -> None:
        await self._leave_row(self.panel.accept_prediction)

    async def action_keep_labels(self) -> None:
        await self._leave_row(self.panel.keep_labels)

    async def action_move_row(self, offset: int) -> None:
        await self._leave_row(partial(self.panel.move_row, offset))

    def action_undo(self) -> None:
        self.panel.undo()

    async def action_pick_label(self) -> None:
        await self.panel.select_label()

    async def action_show_guide(self) -> None:
        from screens.dialogs import labels

        await labels.show_guide(self)

    async def action_open_label_menu(self) -> None:
        from screens.dialogs import labels

        await labels.open_label_menu(self)

    async def action_open_annotator_menu(self) -> None:
        from screens.dialogs import labels

        await labels.open_annotator_menu(self)

    async def action_choose_run(self) -> None:
        from screens.dialogs import runs

        await runs.choose_run(self)

    async def action_choose_dataset(self) -> None:
        from screens.dialogs import datasets

        await self.confirm_leave(partial(datasets.choose_dataset, self))

    def action_scroll_text(self, lines: int) -> None:
        self.panel.scroll_text(lines)

    def action_toggle_flag(self) -> None:
        self.panel.amend_row({"flagged": not self.panel.session_and_row[1].flagged})

    async def action_toggle_excluded(self) -> None:
        await self._leave_row(self._toggle_excluded)

    def _toggle_excluded(self) -> None:
        if self.panel.session_and_row[1].excluded:
            self.panel.amend_row({"excluded": False})
        else:
            self.panel.save_decision({"excluded": True})

    def action_toggle_copies(self) -> None:
        session, _ = self.panel.session_and_row
        session.applies_to_duplicates = not session.applies_to_duplicates
        scope = "all copies of a row" if session.applies_to_duplicates else "one row"
        self.workbench_app.show_message(f"A decision now applies to {scope}.")
        self.panel.draw()

    async def action_edit_text(self) -> None:
        from screens.widgets.edit_text import EditText

        panel = self.panel
        text = self.panel.session_and_row[1].text
        await self.show_dialog(
            EditText(text),
            lambda new_text: panel.amend_row({"text": new_text}) if new_text != text else None,
        )

    async def action_edit_note(self) -> None:
        from screens.widgets.dialogs import InputDialog

        panel = self.panel
        old_note = self.panel.session_and_row[1].note
        await self.show_dialog(
            InputDialog("Note", old_note),
            lambda new_note: panel.amend_row({"note": new_note}) if new_note != old_note else None,
        )

    async def action_show_history(self) -> None:
        from screens.widgets.dialogs import TextDialog

        session, row = self.panel.session_and_row
        lines = [
            escape_paragraph(line) for line in formatting.format_row_history(session.split, row)
        ]
        await self.show_dialog(TextDialog(f"History of {session.split}, row {row.position}", lines))

    async def action_find_text(self) -> None:
        from screens.widgets.dialogs import InputDialog

        editor = self.panel.span_editor

        def select(query: str) -> None:
            editor.last_query = query.strip() or editor.last_query
            if not editor.span_selection.find_text(editor.last_query):
                raise UserError(f"The context does not have {editor.last_query!r}.")
            self.panel.draw()

        await self.show_dialog(
            InputDialog("Find in the context; leave empty to repeat the last search"), select
        )

    async def action_show_evidence(self) -> None:
        from screens.widgets.dialogs import TextDialog

        session, row = self.panel.session_and_row
        client = self.workbench_app.active_learning_client

        async def read() -> list[str | Content]:
            words = await client.count_word_labels(session.split, row.position)
            similar = format_similar_rows(
                await client.find_similar_rows(session.split, row.position)
            )
            return [
                escape_line("Similar rows, as they were decided", "bold"),
                *(similar or [escape_line("None yet.", MUTED)]),
                "",
                escape_line("Other rows with each word, by label", "bold"),
                *align_columns(
                    (word, _format_label_counts(counts)) for word, counts in words.items()
                ),
            ]

        await self.show_dialog(TextDialog.from_loader("Evidence", read))


def _format_label_counts(counts: dict[str, int]) -> str:
    ranked = sorted(counts.items(), key=lambda item: -item[1])[:MAX_LABELS_PER_WORD]
    return "  ".join(f"{label} {count:,}" for label, count in ranked) or "not seen"
