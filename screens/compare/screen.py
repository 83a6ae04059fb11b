"""The Compare screen: runs or a study's arms in a table, and views of where they differ."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.content import Content

from jobs.errors import UserError
from screens.compare import chooser
from screens.compare.model import (
    ComparisonTarget,
    LoadedComparison,
    load_comparison,
    make_annotate_request,
)
from screens.compare.views import VIEWS, Detail, ViewState
from screens.keys import KEY_STYLE, with_priority
from screens.main_screen import MainScreen
from screens.navigation import AnnotateRows, ScreenRequest
from screens.predictions import request_predictions
from screens.widgets.dialogs import ChoiceSet, SelectDialog
from screens.widgets.text import (
    MUTED,
    LineView,
    Menu,
    Prose,
    escape_line,
    escape_paragraph,
    get_max_width,
)
from workbench.comparison import breakdown
from workbench.comparison.comparison import MAJORITY
from workbench.evaluation.metrics import MACRO_METRICS, list_metrics
from workbench.studies.study import find_study
from workbench.workspace.split import Split

# The columns to drop, in order, when the table is too wide.
OPTIONAL_COLUMNS = ("effect", "wins", "95% interval", "fits", *MACRO_METRICS)
# The views in which each action is enabled.
VIEWS_BY_ACTION = {"annotate": ("confusion", "rows"), "flip": ("rows",), "slice": ("slices",)}
CHOOSER_ACTIONS = {"toggle_run", "compare"}
COMPARISON_ACTIONS = {
    "view",
    "arm",
    "base",
    "metric",
    "write_report",
    "move_sideways",
    *VIEWS_BY_ACTION,
}
MIN_HEIGHT_FOR_CURVES = 40
LOADING_ACTIVITY = "reading"
EMPTY_MESSAGE = (
    "There is nothing to compare yet. Press n to run a study, or J and n to train a run."
)


def _select_experiment(index: int, target: ComparisonTarget) -> ComparisonTarget:
    return replace(target, metric=None, experiment_index=index)


def _select_split(dataset: str, split: str, target: ComparisonTarget) -> ComparisonTarget:
    return replace(target, metric=None, dataset=dataset, split=split)


class CompareScreen(MainScreen):
    """Shows the list of studies and runs or, once `target` is set, their comparison."""

    BINDINGS = with_priority(
        [
            Binding(
                "space",
                "toggle_run",
                "select",
                id="tick",
                tooltip="select a run; the first is the baseline",
            ),
            Binding(
                "enter",
                "compare",
                "compare",
                id="compare",
                tooltip="compare the selected runs, or open this study",
            ),
            Binding(
                "enter",
                "annotate",
                "annotate",
                id="annotate",
                tooltip="open these rows in Annotate",
            ),
            *(
                Binding(
                    str(n),
                    f"view('{name}')",
                    "view",
                    show=False,
                    id=f"view{n}",
                    tooltip="choose the view",
                )
                for n, name in enumerate(VIEWS, 1)
            ),
            Binding(
                "o",
                "flip",
                "other way",
                id="other-way",
                tooltip="list the rows that only the other arm gets right",
            ),
            Binding(
                "s", "slice", "slice by", id="slice-by", tooltip="slice by length or by a column"
            ),
            Binding("tab", "arm(1)", "arm", id="arm", tooltip="go to the next arm"),
            Binding("b", "base", "base", id="base", tooltip="test the others against this arm"),
            Binding("m", "metric", "metric", id="metric", tooltip="choose the metric"),
            Binding(
                "w",
                "write_report",
                "report",
                id="report",
                tooltip="write tables and figures to a directory",
            ),
            Binding("escape", "back", "back", id="back", tooltip="go back to the studies and runs"),
            Binding("n", "start_study", "new study", id="new-study", tooltip="run a study"),
            Binding(
                "r",
                "rerun_study",
                "run again",
                id="run-again",
                tooltip="run this study's missing steps",
            ),
            Binding("c", "cancel_study", "cancel", id="cancel", tooltip="stop this study"),
            Binding("d", "rows", "dataset", id="dataset", tooltip="choose the rows to compare on"),
            Binding(
                "N",
                "copy_recipe",
                "copy recipe",
                id="copy-recipe",
                tooltip="copy a built-in recipe, to edit",
            ),
            Binding(
                "delete",
                "delete_study",
                "delete",
                show=False,
                id="delete",
                tooltip="delete this study",
            ),
            Binding("shift+tab", "arm(-1)", "previous arm", show=False, id="previous-arm"),
            Binding("down", "move(1)", "down", show=False, id="down"),
            Binding("up", "move(-1)", "up", show=False, id="up"),
            Binding(
                "right",
                "move_sideways(1)",
                "next view or column",
                show=False,
                id="next-view-or-column",
            ),
            Binding(
                "left",
                "move_sideways(-1)",
                "previous view or column",
                show=False,
                id="previous-view-or-column",
            ),
            Binding("end", "page(1000)", "last", show=False, id="last"),
            Binding("home", "page(-1000)", "first", show=False, id="first"),
            Binding("pagedown", "page(1)", "page down", show=False, id="page-down"),
            Binding("pageup", "page(-1)", "page up", show=False, id="page-up"),
            *MainScreen.COMMON_BINDINGS,
        ]
    )

    def __init__(self) -> None:
        super().__init__()
        self.target: ComparisonTarget | None = None
        self.chooser = chooser.Chooser()
        self._loaded: LoadedComparison | None = None
        self._loading_target: ComparisonTarget | None = None
        self._is_stale = False
        self._view = "verdict"
        self._slice_column = breakdown.BY_LENGTH
        self._flipped = False
        self._title = LineView(id="title")
        self._heading = LineView(id="heading")
        self._arms = Menu(id="arms")
        self._views = LineView(id="views")
        self._detail = Detail()
        self._message = Prose(id="message")
        self._board = Vertical(self._heading, self._arms, self._views, self._detail, id="board")

    def compose_body(self) -> ComposeResult:
        if study := self.workbench_app.navigation.study:
            self.target = ComparisonTarget(study=study)
        yield self._title
        yield self._message
        yield self.chooser
        yield self._board

    def update(self, request: ScreenRequest | None = None) -> None:
        app = self.workbench_app
        target = self.target
        if target is None:
            self._loaded = self._loading_target = None
            self._title.show_lines([escape_line("Studies and runs", "bold")])
            self._show_only(self.chooser)
            self.run_read(
                LOADING_ACTIVITY, lambda: chooser.list_entries(app.workspace), self._show_entries
            )
        elif target == self._loading_target and self.is_busy(LOADING_ACTIVITY):
            self._is_stale = True  # fits may finish faster than they are read
        else:
            if self._loaded is None:
                self._show_message(escape_paragraph("Scoring…", MUTED))
            self._loading_target = target
            self._is_stale = False
            self.run_read(
                LOADING_ACTIVITY,
                lambda: load_comparison(app.workspace, target, request_predictions),
                self._show_comparison,
            )

    def handle_task_error(self, activity: str, error: Exception) -> None:
        if activity != LOADING_ACTIVITY:
            super().handle_task_error(activity, error)
            return
        self._loaded = None
        self._show_message(escape_paragraph(f"✗ {error}", "$text-error"))

    def _show_only(self, visible_widget: object) -> None:
        for widget in (self.chooser, self._message, self._board):
            widget.display = widget is visible_widget
        self.refresh_bindings()

    def _show_message(self, message: Content) -> None:
        self._message.show([message])
        self._show_only(self._message)

    def _show_entries(self, entries: list[chooser.ChooserEntry]) -> None:
        self.chooser.show(entries)
        self.refresh_bindings()
        if not entries:
            self._show_message(escape_paragraph(EMPTY_MESSAGE))

    def _show_comparison(self, loaded: LoadedComparison) -> None:
        if self._loaded is None:
            self._arms.cursor = min(1, len(loaded.contrasts))
            self._slice_column = breakdown.BY_LENGTH
        self._loaded = loaded
        self._show_only(self._board)
        self.on_resize()
        self._show_view()
        if self._is_stale:
            self.set_timer(0.1, self.update)

    def on_resize(self) -> None:
        if (loaded := self._loaded) is None:
            return
        comparison = loaded.comparison
        description = loaded.state or comparison.design.description
        self._title.show_lines(
            [
                escape_line(comparison.title, "bold")
                + escape_line(f" · {comparison.pool} · {description}")
            ]
        )
        table = loaded.table.rename_labels(loaded.short_names)
        for drop_count in range(len(OPTIONAL_COLUMNS) + 1):
            heading, *lines = table.drop_columns(*OPTIONAL_COLUMNS[:drop_count]).format_lines()
            if get_max_width([heading, *lines]) <= self.size.width - 4:
                break
        self._heading.show_lines([escape_line(f"  {heading}", MUTED)])
        self._arms.show_items([escape_line(line) for line in lines], self._arms.cursor)

    @property
    def _arm(self) -> str:
        assert self._loaded is not None
        return list(self._loaded.comparison.arms)[self._arms.cursor]

    def _show_view(self) -> None:
        if (loaded := self._loaded) is None:
            return
        names = [
            escape_line(number, KEY_STYLE)
            + (
                escape_line(f"[{name}]", "bold")
                if name == self._view
                else escape_line(f" {name} ", MUTED)
            )
            for number, name in enumerate(VIEWS, 1)
        ]
        self._views.show_lines([Content(" " if self.size.width >= 90 else "").join(names)])
        options = ViewState(
            self._arm, self._slice_column, self._flipped, self.size.height >= MIN_HEIGHT_FOR_CURVES
        )
        view = VIEWS[self._view]
        splits = loaded.comparison.pool
        self.run_read(
            "drawing",
            lambda: view(loaded, options),
            lambda content: self._detail.show(content, splits),
        )

    def on_menu_clicked(self) -> None:
        self._show_view()

    def check_action(self, action: str, parameters: tuple[Any, ...]) -> bool:
        if not super().check_action(action, parameters):
            return False
        if action in CHOOSER_ACTIONS:
            return self.target is None and self.chooser.current_entry is not None
        if action in COMPARISON_ACTIONS:
            return self._loaded is not None and self._view in VIEWS_BY_ACTION.get(action, VIEWS)
        if action in ("rerun_study", "cancel_study", "delete_study"):
            return self.study is not None
        return self.target is not None or action not in ("back", "rows")

    @property
    def study(self) -> str | None:
        """The name of the open study, or else of the study under the cursor."""
        if self.target:
            return self.target.study
        entry = self.chooser.current_entry
        return entry.name if entry and entry.is_study else None

    def set_target(self, target: ComparisonTarget | None) -> None:
        """Open the comparison of `target`, or return to the list if it is None."""
        self.target = target
        self.workbench_app.navigate(study=target.study if target else None)

    def action_toggle_run(self) -> None:
        self.chooser.toggle_run()

    def action_compare(self) -> None:
        if (target := self.chooser.get_target()) is None:
            raise UserError("Select two or more runs with the space bar, the baseline first.")
        self.set_target(target)

    def action_back(self) -> None:
        self.set_target(None)

    def _set_metric(self, metric: str) -> None:
        if self.target:
            self.set_target(replace(self.target, metric=metric))

    def action_view(self, name: str) -> None:
        self._view = name
        self.refresh_bindings()
        self._show_view()

    def action_move_sideways(self, offset: int) -> None:
        if self._view == "confusion":
            self._detail.move_cursor(0, offset)
        else:
            names = list(VIEWS)
            self.action_view(names[(names.index(self._view) + offset) % len(names)])

    def action_arm(self, offset: int) -> None:
        if self._loaded:
            self._arms.move_to((self._arms.cursor + offset) % len(self._loaded.comparison.arms))
            self._show_view()

    def action_move(self, offset: int) -> None:
        if self.target is None:
            self.chooser.move_to(self.chooser.cursor + offset)
            self.refresh_bindings()
        elif self._detail.has_cursor or self._view == "more":
            self._detail.move_cursor(offset)
        else:
            self.action_arm(offset)

    def action_page(self, pages: int) -> None:
        if self.target is None:
            self.action_move(pages * self.chooser.size.height)
        else:
            self._detail.move_cursor(pages * max(1, self._detail.size.height - 2))

    def action_flip(self) -> None:
        self._flipped = not self._flipped
        self._show_view()

    def action_base(self) -> None:
        if self._arm == MAJORITY:
            raise UserError("An arm that does not beat the majority is marked with ! already.")
        if self.target:
            self.set_target(replace(self.target, baseline=self._arm))

    async def action_metric(self) -> None:
        if self._loaded:
            comparison = self._loaded.comparison
            names = list_metrics(comparison.task, comparison.declared_positives)
            metrics = {name: name for name in names}
            await self.show_dialog(SelectDialog("Metric", metrics), self._set_metric)

    async def action_slice(self) -> None:
        def slice_by(name: str) -> None:
            self._slice_column = name
            self._show_view()

        if self._loaded:
            columns = {name: name for name in breakdown.get_slice_options(self._loaded.comparison)}
            await self.show_dialog(SelectDialog("Slice by", columns), slice_by)

    async def action_rows(self) -> None:
        def apply_choice(select: Callable[[ComparisonTarget], ComparisonTarget]) -> None:
            self._loaded = None
            if self.target:
                self.set_target(select(self.target))

        workspace = self.workbench_app.workspace
        study = self.study

        def list_choices() -> ChoiceSet[Callable[[ComparisonTarget], ComparisonTarget]]:
            if study:
                experiments = enumerate(find_study(workspace, study).experiment_names)
                return {name: partial(_select_experiment, index) for index, name in experiments}, {}
            splits = [
                (manifest.name, split)
                for manifest in workspace.list_manifests()
                for split in manifest.splits
            ]
            return {
                f"{name}/{split}": partial(_select_split, name, split) for name, split in splits
            }, {}

        await self.show_dialog(SelectDialog.from_loader("Compare on", list_choices), apply_choice)

    def action_annotate(self) -> None:
        app = self.workbench_app
        loaded = self._loaded
        arm = self._detail.view_content.annotated_arm
        rows, cursor, title = self._detail.get_selected_rows()
        if loaded is None or not len(rows):
            return

        def open_annotate(result: tuple[Split, AnnotateRows]) -> None:
            split, request = result
            app.navigate(
                request,
                screen="annotate",
                dataset=split.manifest.name,
                split=split.name,
                run=None,
                split_chosen=True,
            )

        self.run_read(
            "finding the rows",
            lambda: make_annotate_request(
                app.workspace, loaded.comparison, arm, rows, cursor, title
            ),
            open_annotate,
        )

    async def action_write_report(self) -> None:
        from screens.dialogs import studies

        await studies.open_report_form(self)

    async def action_start_study(self) -> None:
        from screens.dialogs import studies

        await studies.start_study(self)

    async def action_rerun_study(self) -> None:
        from screens.dialogs import studies

        await studies.start_study(self, rerun=True)

    async def action_cancel_study(self) -> None:
        from screens.dialogs import studies

        await studies.cancel_study(self)

    async def action_copy_recipe(self) -> None:
        from screens.dialogs import studies

        await studies.open_recipe_form(self)

    async def action_delete_study(self) -> None:
        from screens.dialogs import studies

        await studies.delete_study(self)
