"""The Data screen: browse, search and filter a split."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Container, Horizontal, Vertical
from textual.content import Content
from textual.widgets import Static

from jobs.job import Job, State
from screens.data.table import RowTable, SummaryPanel, format_row_details, summarize_dataset
from screens.keys import KEY_STYLE, with_priority
from screens.main_screen import MainScreen
from screens.navigation import AnnotateRows, OpenFile, ScreenRequest
from screens.predictions import PredictionStatus, get_prediction_status
from screens.widgets.text import MUTED, LineView, Prose, escape_line, escape_paragraph
from workbench.data.examples import Positions
from workbench.data.parts import GENERATED_BY
from workbench.display import format_count
from workbench.workspace.corrections.entries import Correction
from workbench.workspace.formatting import describe_step
from workbench.workspace.predicting.row_predictions import RowPredictions
from workbench.workspace.selection import MatchMode, RowStatus, Selection, select_rows
from workbench.workspace.split import Split

if TYPE_CHECKING:
    from textual.widgets import Input

    from screens.data.search_line import SearchLine

MAX_DETAIL_CHARACTERS = 3000
EMPTY_WORKSPACE_ACTIONS = {"add_starter", "download_dataset", "import_file", "keys"}
SEARCH_ACTIONS = {"match", "clear", "move", "page"}
LISTING_ACTIVITY = "listing"
WELCOME_HINTS = {
    "s": ("Try the starter set", "Scandinavian sentences, model-written and model-labelled"),
    "g": ("Download SLIDE", "or any dataset on the Hugging Face hub"),
    "i": ("Import a file", "CSV, JSON, Parquet, xlsx, text, CoNLL, SQuAD, a directory…"),
}


class DataScreen(MainScreen):
    """Lists the open split's rows, beside a dataset summary and above the selected row."""

    BINDINGS = with_priority(
        [
            Binding("tab", "match", "substring, regex or fuzzy", id="substring-regex-or-fuzzy"),
            Binding(
                "enter",
                "annotate",
                "annotate",
                id="annotate",
                tooltip="open the listed rows in Annotate, from this one",
            ),
            Binding(
                "x",
                "pairs",
                "pairs",
                id="pairs",
                tooltip="read generated texts beside their originals, to exclude some",
            ),
            Binding(
                "slash",
                "search",
                "search",
                id="search",
                tooltip="search as you type; case-sensitive with uppercase",
            ),
            Binding(
                "f",
                "filter",
                "filter",
                id="filter",
                tooltip="filter by label, column value, correction or misprediction",
            ),
            Binding("o", "order", "order", id="order", tooltip="order the rows"),
            Binding(
                "e",
                "filter_mispredicted",
                "mispredicted",
                show=False,
                id="errors",
                tooltip="list only the rows that the model gets wrong",
            ),
            Binding(
                "escape",
                "clear",
                "clear",
                id="clear",
                tooltip="clear the search, the filters and the order",
            ),
            Binding(
                "d", "choose_dataset", "dataset", id="dataset", tooltip="choose a dataset and split"
            ),
            Binding("t", "train", "train", id="train", tooltip="train a model"),
            Binding("i", "import_file", "import", id="import", tooltip="import a file"),
            Binding(
                "w",
                "export_dataset",
                "export",
                id="export",
                tooltip="export the corrected data to a file",
            ),
            Binding(
                "l",
                "label_all",
                "label all",
                id="label-all",
                tooltip="label, flag or exclude all listed rows at once",
            ),
            Binding("u", "undo", "undo", show=False, id="undo", tooltip="undo your latest change"),
            Binding("v", "view", "view", id="view", tooltip="view the whole row"),
            Binding(
                "y", "predict_text", "try", id="try", tooltip="try a run on typed or pasted text"
            ),
            Binding(
                "a", "audit_dataset", "audit", id="audit", tooltip="audit the dataset for shortcuts"
            ),
            Binding(
                "P",
                "profile_corpus",
                "profile",
                id="profile",
                tooltip="profile this corpus, or compare it with another",
            ),
            Binding(
                "m",
                "transform_dataset",
                "transform",
                id="transform",
                tooltip="make a new dataset: filter, sample, join…",
            ),
            Binding(
                "n",
                "generate_texts",
                "generate",
                id="generate",
                tooltip="generate new texts with a language model",
            ),
            Binding(
                "b",
                "measure_bias",
                "bias",
                id="bias",
                tooltip="measure a sentiment run's gender bias on these rows",
            ),
            Binding(
                "g", "download_dataset", "download", id="download", tooltip="get a public dataset"
            ),
            Binding("s", "add_starter", "starter", id="starter", tooltip="open the starter set"),
            Binding(
                "r",
                "choose_run",
                "run",
                show=False,
                id="run",
                tooltip="choose the run whose predictions are shown",
            ),
            Binding(
                "p",
                "hold_out",
                "split",
                show=False,
                id="split",
                tooltip="divide this split into train, dev and test",
            ),
            Binding(
                "delete",
                "delete_dataset",
                "delete",
                show=False,
                id="delete",
                tooltip="delete this dataset",
            ),
            Binding("right", "cycle_split(1)", "next split", show=False, id="next-split"),
            Binding("left", "cycle_split(-1)", "previous split", show=False, id="previous-split"),
            Binding("down", "move(1)", "next row", show=False, id="next-row"),
            Binding("up", "move(-1)", "previous row", show=False, id="previous-row"),
            Binding("pagedown", "page(1)", "page down", show=False, id="page-down"),
            Binding("pageup", "page(-1)", "page up", show=False, id="page-up"),
            Binding("home", "jump(0)", "first row", show=False, id="first-row"),
            Binding("end", "jump(1)", "last row", show=False, id="last-row"),
            *MainScreen.COMMON_BINDINGS,
        ]
    )

    def __init__(self) -> None:
        super().__init__()
        self.selection = Selection()
        self.table = RowTable()
        self._summary = SummaryPanel()
        self._status = LineView(id="status")
        self._search_line: SearchLine | None = None
        self._detail = Prose(id="detail")
        self._welcome = Static()

    def compose_body(self) -> ComposeResult:
        table_pane = Vertical(self._status, self.table.heading, self.table)
        self._browser = Vertical(Horizontal(self._summary, table_pane), self._detail, id="browser")
        self._empty = Container(self._welcome, id="empty")
        yield self._browser
        yield self._empty

    def shows_rows(self) -> bool:
        return True

    def update(self, request: ScreenRequest | None = None) -> None:
        split = self.workbench_app.split
        previous_split = self.table.split
        self._browser.display = split is not None
        self._empty.display = split is None
        self.refresh_bindings()
        if isinstance(request, OpenFile):
            from screens.dialogs.datasets import open_file

            open_file(self, request.path)
        if split is None:
            self._welcome.update(
                format_welcome(next(reversed(self.workbench_app.jobs.values()), None))
            )
            return
        if previous_split is None or previous_split.manifest.name != split.manifest.name:
            self.selection = Selection(match=self.selection.match)
            self.on_input_submitted()
        # Counting the labels of a large split need not delay its rows.
        summarize = partial(summarize_dataset, self.workbench_app.workspace, split)
        self.call_after_refresh(self.run_read, "counting", summarize, self._summary.show)
        is_new_split = previous_split is None or previous_split.key != split.key
        if is_new_split:
            self._show_rows(split, np.arange(0 if str(self.selection) else len(split)), None, 0)
        self._load_rows(keep_cursor=not is_new_split)

    def set_selection(self, selection: Selection) -> None:
        """Apply a search, filter or sort order, and move the cursor to the first row."""
        self.selection = selection
        self.refresh_bindings()
        self._load_rows(keep_cursor=False)

    def _load_rows(self, keep_cursor: bool) -> None:
        """Select the matching rows in a thread, and show them."""
        split = self.workbench_app.split
        selection = self.selection
        app = self.workbench_app
        if split is None:
            return
        cached_predictions = self.table.predictions if self.table.split is split else None

        def read_listing() -> tuple[Positions | None, PredictionStatus]:
            run = app.get_selected_run(split)
            status = PredictionStatus()
            if run and (selection.needs_predictions or run.has_predictions(split)):
                status = get_prediction_status(run, split, cached_predictions)
            if status.message:
                return None, status
            rows = select_rows(
                split, selection, status.predictions, lambda: self.selection != selection
            )
            return rows, status

        def show_result(result: tuple[Positions | None, PredictionStatus]) -> None:
            rows, status = result
            self.set_fold_run(status.costly_run)
            if rows is None:
                self._show_rows(split, np.empty(0, np.intp), None, 0)
                self._detail.show([escape_paragraph(status.message, "$text-accent")])
            else:
                self._show_rows(
                    split, rows, status.predictions, self.table.cursor if keep_cursor else 0
                )

        self.run_read(LISTING_ACTIVITY, read_listing, show_result)

    def handle_task_error(self, activity: str, error: Exception) -> None:
        if activity != LISTING_ACTIVITY or self.workbench_app.split is None:
            super().handle_task_error(activity, error)
            return
        self._show_rows(self.workbench_app.split, np.empty(0, np.intp), None, 0)
        self._detail.show([escape_line(f"✗ {error}", "$text-error")])

    def _show_rows(
        self, split: Split, rows: Positions, predictions: RowPredictions | None, cursor: int
    ) -> None:
        self.table.show(split, rows, predictions, cursor)
        total_text = format_count(len(split), "row")
        parts = [
            escape_line(
                total_text if len(rows) == len(split) else f"{len(rows):,} of {total_text}", "bold"
            ),
            escape_line(str(self.selection) or split.manifest.task),
        ]
        if predictions:
            parts.append(escape_line(predictions.name, MUTED))
        self._status.show_lines([Content(" · ").join(parts)])
        self.on_menu_clicked()

    def on_menu_clicked(self) -> None:
        split = self.table.split
        row = self.table.row
        self._detail.scroll_to_top()
        if split and row:
            self._detail.show(
                format_row_details(split, row, self.table.predictions, MAX_DETAIL_CHARACTERS)
            )
        else:
            self._detail.show([escape_line("No row matches. Escape lists them all.", MUTED)])

    def check_action(self, action: str, parameters: tuple[Any, ...]) -> bool:
        if not super().check_action(action, parameters):
            return False
        if self._search_line:
            return action in SEARCH_ACTIONS
        if self.workbench_app.split is None:
            return action in EMPTY_WORKSPACE_ACTIONS
        if action == "pairs":
            column_names = self.split.table.column_names
            return GENERATED_BY in column_names and "original" in column_names
        if action == "clear":
            return bool(str(self.selection))
        return action != "match"

    def action_move(self, offset: int) -> None:
        self.table.move_to(self.table.cursor + offset)
        self.on_menu_clicked()

    def action_page(self, pages: int) -> None:
        self.action_move(pages * self.table.size.height)

    def action_jump(self, end: int) -> None:
        self.action_move(end * len(self.table.rows) - self.table.cursor)

    def action_cycle_split(self, offset: int) -> None:
        names = list(self.split.manifest.splits)
        name = names[(names.index(self.split.name) + offset) % len(names)]
        self.workbench_app.navigate(split=name, queue=None, split_chosen=True)

    async def action_search(self) -> None:
        from screens.data.search_line import SearchLine

        self._search_line = line = SearchLine(self.selection)
        await self.mount(line, after=self._status)
        self.set_focus(line.input)

    def action_match(self) -> None:
        modes = list(MatchMode)
        match = modes[(modes.index(self.selection.match) + 1) % len(modes)]
        self.set_selection(replace(self.selection, match=match))
        if self._search_line:
            self._search_line.prompt.update(f"{match} /")

    def on_input_changed(self, event: "Input.Changed") -> None:
        if self._search_line and event.value != self.selection.search:
            self.set_selection(replace(self.selection, search=event.value))

    def on_input_submitted(self) -> None:
        line = self._search_line
        self._search_line = None
        self.set_focus(None)
        if line:
            line.remove()

    def action_clear(self) -> None:
        cleared = Selection(match=self.selection.match)
        self.set_selection(replace(self.selection, search="") if self._search_line else cleared)
        self.on_input_submitted()

    def action_filter_mispredicted(self) -> None:
        self.set_selection(replace(self.selection, only=RowStatus.MISPREDICTED))

    async def action_filter(self) -> None:
        from screens.dialogs.rows import make_filter_dialog

        await self.show_dialog(
            make_filter_dialog(self.split, self.selection, self.table.row), self.set_selection
        )

    async def action_order(self) -> None:
        from screens.dialogs.rows import make_order_dialog

        await self.show_dialog(make_order_dialog(self.split, self.selection), self.set_selection)

    async def action_view(self) -> None:
        from screens.widgets.dialogs import TextDialog

        if (split := self.table.split) and (row := self.table.row):
            paragraphs = format_row_details(split, row, self.table.predictions, None)
            await self.show_dialog(TextDialog(f"{split}, row {row.position}", paragraphs))

    async def action_label_all(self) -> None:
        from screens.dialogs.rows import DecideAllForm

        if len(self.table.rows) and self.table.split is self.split:
            form = DecideAllForm(self.split, self.table.rows, self.workbench_app.evaluation_split)
            await self.show_dialog(form, self._report_step)

    def action_undo(self) -> None:
        self.run_write(
            "undoing", self.split.log.undo, lambda step: self._report_step(step, "Undone")
        )

    def _report_step(self, step: list[Correction], verb: str = "Saved") -> None:
        self.workbench_app.show_message(f"{verb}: {describe_step(step)}")
        self.synchronize()

    async def action_pairs(self) -> None:
        from screens.data.pairs import PairsDialog
        from workbench.corpus.generation.pairs import check_pairs

        check_pairs(self.dataset)
        start = self.table.row.position if self.table.row else 0
        pairs = PairsDialog(self.split, start, self.workbench_app.evaluation_split)
        await self.show_dialog(pairs, lambda _: self.synchronize())

    def action_annotate(self) -> None:
        if len(self.table.rows) and self.table.split is self.split:
            title = str(self.selection) or "all rows"
            request = AnnotateRows(self.table.rows, self.table.cursor, title)
            self.workbench_app.navigate(request, screen="annotate", split_chosen=True)

    async def action_choose_dataset(self) -> None:
        from screens.dialogs import datasets

        await datasets.choose_dataset(self)

    async def action_train(self) -> None:
        from screens.dialogs import runs

        await runs.open_train_form(self)

    async def action_import_file(self) -> None:
        from screens.dialogs import datasets

        await datasets.import_file(self)

    async def action_export_dataset(self) -> None:
        from screens.dialogs import datasets

        await datasets.export_dataset(self)

    async def action_predict_text(self) -> None:
        from screens.dialogs import runs

        await runs.open_predict_dialog(self)

    async def action_audit_dataset(self) -> None:
        from screens.dialogs import corpus

        await corpus.audit_dataset(self)

    async def action_profile_corpus(self) -> None:
        from screens.dialogs import corpus

        await corpus.profile_corpus(self)

    async def action_transform_dataset(self) -> None:
        from screens.dialogs import corpus

        await corpus.open_transform_form(self)

    async def action_generate_texts(self) -> None:
        from screens.dialogs import corpus

        await corpus.generate_texts(self)

    async def action_measure_bias(self) -> None:
        from screens.dialogs import corpus

        await corpus.measure_bias(self)

    async def action_download_dataset(self) -> None:
        from screens.dialogs import datasets

        await datasets.download_dataset(self)

    async def action_add_starter(self) -> None:
        from screens.dialogs import datasets

        await datasets.import_starter(self)

    async def action_choose_run(self) -> None:
        from screens.dialogs import runs

        await runs.choose_run(self)

    async def action_hold_out(self) -> None:
        from screens.dialogs import datasets

        await datasets.hold_out_rows(self)

    async def action_delete_dataset(self) -> None:
        from screens.dialogs import datasets

        await datasets.delete_dataset(self)


def format_welcome(last_job: Job | None) -> Content:
    """Return the text for an empty workspace, with the state of any import in `last_job`."""
    lines = [escape_line("There is no data here yet.", "bold")]
    for name, (title, detail) in WELCOME_HINTS.items():
        lines += [
            escape_line(""),
            escape_line(f"{name}  ", KEY_STYLE) + title,
            escape_line(f"   {detail}", MUTED),
        ]
    if last_job and last_job.active:
        lines += [escape_line(""), escape_line(f"Importing {last_job.name}…", "$text-accent")]
    elif last_job and last_job.state == State.FAILED:
        lines += [escape_line(""), escape_line(f"✗ {last_job.error}", "$text-error")]
    return Content("\n").join(lines)
