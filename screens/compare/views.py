"""The views below the score table, and the widgets that draw them."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from string import ascii_lowercase

import numpy as np
from textual.containers import Vertical
from textual.content import Content

from screens.compare.model import LoadedComparison
from screens.widgets.curves import CurveLayer, Curves, HistorySnapshot
from screens.widgets.text import (
    CURSOR,
    MUTED,
    LineView,
    Menu,
    Prose,
    escape_line,
    escape_paragraph,
    get_max_width,
    truncate_middle,
)
from workbench.comparison import breakdown, tables
from workbench.comparison.curves import load_arm_curves
from workbench.data.examples import Positions
from workbench.display import format_count
from workbench.workspace.concatenated_splits import ConcatenatedSplits
from workbench.workspace.formatting import format_labels

ConfusionCells = Mapping[tuple[str, str], list[int]]
CURVE_STYLES = ("$text-primary", "$text-accent", "$text-success", "$text-secondary", "$text-error")
MAX_ARM_COLUMNS = 6


class ConfusionMatrix(LineView):
    """A scrollable matrix with a row for each gold class, most frequent first."""

    def __init__(self) -> None:
        super().__init__()
        self._cells: ConfusionCells = {}
        self._class_names: list[str] = []
        # The cursor's cell, and the first visible cell.
        self._cursor_row = self._cursor_column = 0
        self._first_row = self._first_column = 0

    @property
    def cell(self) -> tuple[str, str]:
        """The gold and the predicted class under the cursor."""
        return self._class_names[self._cursor_row], self._class_names[self._cursor_column]

    @property
    def rows(self) -> list[int]:
        """The positions of the dataset rows in the cell under the cursor."""
        return self._cells.get(self.cell, []) if self._class_names else []

    def show(self, cells: ConfusionCells) -> None:
        """Show `cells`. If the classes have changed, select the most frequent error."""
        sizes: Counter[str] = Counter()
        for (gold, predicted), rows in cells.items():
            sizes.update({gold: len(rows)})
            sizes.update({predicted: 0})
        classes = sorted(sizes, key=lambda name: (-sizes[name], name))
        errors = {cell: len(rows) for cell, rows in cells.items() if cell[0] != cell[1]}
        if classes != self._class_names and errors:
            self._cursor_row, self._cursor_column = map(
                classes.index, max(errors, key=errors.__getitem__)
            )
        self._cells = cells
        self._class_names = classes
        self.move_cursor(0, 0)

    def on_resize(self) -> None:
        self.move_cursor(0, 0)

    def move_cursor(self, row_offset: int, column_offset: int) -> None:
        """Move the cursor, scroll it into view, and redraw."""
        classes = self._class_names
        last_index = len(self._class_names) - 1
        if not classes:
            self.show_lines([escape_line("There are no classes for a confusion matrix.", MUTED)])
            return
        self._cursor_row = min(max(self._cursor_row + row_offset, 0), last_index)
        self._cursor_column = min(max(self._cursor_column + column_offset, 0), last_index)
        label_width = min(max(get_max_width(classes), 7), self.size.width // 4)
        cell_width = max(7, min(label_width, 10))
        visible_rows = max(1, self.size.height - 2)
        visible_columns = max(1, (self.size.width - label_width) // (cell_width + 1))
        self._first_row = min(
            max(self._first_row, self._cursor_row - visible_rows + 1), self._cursor_row
        )
        self._first_column = min(
            max(self._first_column, self._cursor_column - visible_columns + 1), self._cursor_column
        )
        self._first_row = max(0, min(self._first_row, len(classes) - visible_rows))
        self._first_column = max(0, min(self._first_column, len(classes) - visible_columns))
        columns = classes[self._first_column :][:visible_columns]
        headers = [
            _align_right(truncate_middle(name, cell_width, MUTED).rstrip(), cell_width)
            for name in columns
        ]
        before = self._first_column
        after = len(classes) - self._first_column - len(columns)
        overflow_hint = f"‹{before} " if before else ""
        if after:
            overflow_hint += f"{after}›"
        lines = [
            Content(" ").join(
                [
                    escape_line(overflow_hint.ljust(label_width)[:label_width], "$text-accent"),
                    *headers,
                ]
            )
        ]
        for gold in classes[self._first_row :][:visible_rows]:
            cells = [self._format_cell((gold, predicted), cell_width) for predicted in columns]
            lines.append(
                Content(" ").join([truncate_middle(gold, label_width, "$text-primary"), *cells])
            )
        rows = format_count(len(set(self.rows)), "row")
        self.show_lines(
            [escape_line("Label {} ↓, predicted {} →: ".format(*self.cell) + rows), *lines]
        )

    def _format_cell(self, cell: tuple[str, str], cell_width: int) -> Content:
        count = f"{len(self._cells[cell]):,}" if cell in self._cells else "·"
        if cell == self.cell:
            return escape_line(f"▸{count}".rjust(cell_width), CURSOR)
        return escape_line(
            count.rjust(cell_width), MUTED if cell[0] == cell[1] or count == "·" else ""
        )


def _align_right(text: Content, width: int) -> Content:
    return text.pad_left(width - text.cell_length)


@dataclass(frozen=True)
class ViewState:
    """The screen state that a view depends on.

    Attributes:
        arm: The arm under the cursor.
        slice_column: The column to slice by.
        is_flipped: Whether to list the rows that only the other arm gets right.
        is_tall: Whether the curves fit below the verdict.
    """

    arm: str
    slice_column: str
    is_flipped: bool
    is_tall: bool


@dataclass(frozen=True)
class ViewContent:
    """The content of a view: text, and at most one of `layers`, `cells` and `rows`.

    The text wraps unless `is_table` is true. `title` and the predictions of `annotated_arm` go to
    Annotate with the selected rows.
    """

    text: Sequence[Content] = ()
    caption: Content | None = None
    is_table: bool = False
    layers: list[CurveLayer] | None = None
    cells: ConfusionCells | None = None
    rows: Positions | None = None
    title: str = ""
    annotated_arm: str = ""


def render_verdict(loaded: LoadedComparison, state: ViewState) -> ViewContent:
    """Render the significance tests and remarks, and on a tall screen the curves."""
    contrasts = sorted(loaded.contrasts, key=lambda contrast: state.arm != contrast.b)
    lines = [
        escape_paragraph(contrast.verdict, "" if state.arm == contrast.b else MUTED)
        for contrast in contrasts
    ]
    lines += [escape_paragraph(remark, "$text-warning") for remark in loaded.remarks]
    record = tables.describe_provenance(loaded.comparison).items()
    lines += [Content(), *(escape_paragraph(f"{key}: {value}", MUTED) for key, value in record)]
    if state.is_tall and (plots := render_curves(loaded, state)).layers:
        return replace(plots, text=lines)
    return ViewContent(lines)


def render_options(loaded: LoadedComparison, state: ViewState) -> ViewContent:
    """Render the options that differ between the arms."""
    return _render_table(
        loaded, state, tables.build_option_table(loaded.comparison), "No option differs."
    )


def render_labels(loaded: LoadedComparison, state: ViewState) -> ViewContent:
    """Render each arm's per-label scores."""
    return _render_table(
        loaded, state, tables.build_label_table(loaded.comparison), "There are no labels."
    )


def render_slices(loaded: LoadedComparison, state: ViewState) -> ViewContent:
    """Render each arm's scores by `state.slice_column`."""
    table = tables.build_slice_table(loaded.comparison, state.slice_column)
    return _render_table(loaded, state, table, "No fit is done yet.")


def render_curves(loaded: LoadedComparison, state: ViewState) -> ViewContent:
    """Render the training curves of the baseline and the arms near the cursor."""
    arms = loaded.comparison.arms
    legend = []
    layers: list[CurveLayer] = []
    for name in _get_visible_arms(loaded, state, len(CURVE_STYLES)):
        if arm_curves := load_arm_curves(arms[name]):
            style = CURVE_STYLES[len(layers)]
            mark = ascii_lowercase[len(layers)]
            layers.append(CurveLayer(HistorySnapshot(arm_curves), style, mark))
            legend.append(escape_line(f"{mark}: {loaded.short_names.get(name, name)}", style))
    text = Content("   ").join(legend) if layers else escape_line("There are no curves yet.", MUTED)
    return ViewContent(caption=text, layers=layers)


def render_confusion(loaded: LoadedComparison, state: ViewState) -> ViewContent:
    """Render the confusion matrix of the selected arm."""
    predictions = breakdown.get_arm_predictions(loaded.comparison, state.arm)
    return ViewContent(
        cells=breakdown.compute_confusion(loaded.comparison, predictions) if predictions else {},
        annotated_arm=state.arm,
    )


def render_rows(loaded: LoadedComparison, state: ViewState) -> ViewContent:
    """Render the rows that one of two arms gets right and the other gets wrong."""
    comparison = loaded.comparison
    names = list(loaded.comparison.arms)
    other = (
        loaded.baseline
        if state.arm != loaded.baseline
        else next(name for name in names if name != state.arm)
    )
    winner, loser = (other, state.arm) if state.is_flipped else (state.arm, other)
    first, second = (breakdown.get_arm_predictions(comparison, name) for name in (winner, loser))
    if first is None or second is None:
        return ViewContent(
            caption=escape_line("No fit is done yet.", MUTED), rows=np.empty(0, np.intp)
        )
    positions = breakdown.find_exclusively_correct_rows(comparison, first, second)
    reverse_count = len(breakdown.find_exclusively_correct_rows(comparison, second, first))
    title = f"{winner} right, {loser} wrong"
    heading = escape_line(f"{title}: {format_count(len(positions), 'row')}") + escape_line(
        f"  (o: {reverse_count:,} the other way)", MUTED
    )
    return ViewContent(caption=heading, rows=positions, title=title, annotated_arm=loser)


def render_sections(loaded: LoadedComparison, state: ViewState) -> ViewContent:
    """Render a study's additional sections."""
    lines = []
    for section in loaded.sections():
        lines += [
            escape_line(section.heading, "bold"),
            *map(escape_line, section.table.format_lines()),
        ]
        lines += [*(escape_paragraph(remark, MUTED) for remark in section.remarks), Content()]
    return ViewContent(
        lines or [escape_line("A study's corpora, bias and carbon would be here.", MUTED)]
    )


VIEWS: dict[str, Callable[[LoadedComparison, ViewState], ViewContent]] = {
    "verdict": render_verdict,
    "options": render_options,
    "curves": render_curves,
    "labels": render_labels,
    "slices": render_slices,
    "confusion": render_confusion,
    "rows": render_rows,
    "more": render_sections,
}


def _get_visible_arms(loaded: LoadedComparison, state: ViewState, max_count: int) -> list[str]:
    """Return up to `max_count` arms: the baseline, and a window from the selected arm."""
    names = list(loaded.comparison.arms)
    start = max(0, min(names.index(state.arm), len(names) - max_count))
    return list(dict.fromkeys([loaded.baseline, *names[start:]]))[:max_count]


def _render_table(
    loaded: LoadedComparison, state: ViewState, table: tables.TextTable, empty_message: str
) -> ViewContent:
    hidden = set(loaded.comparison.arms) - set(_get_visible_arms(loaded, state, MAX_ARM_COLUMNS))
    truncated_rows = [
        [cell if len(cell) < 28 else f"…{cell[-26:]}" for cell in row] for row in table.rows
    ]
    lines = (
        tables.TextTable(table.header, truncated_rows)
        .drop_columns(*hidden)
        .rename_labels(loaded.short_names)
        .format_lines()
    )
    if not lines:
        return ViewContent([escape_line(empty_message, MUTED)])
    return ViewContent([escape_line(lines[0], MUTED), *map(escape_line, lines[1:])], is_table=True)


class Detail(Vertical):
    """Draws a `ViewContent` with the widgets that it needs."""

    DEFAULT_CSS = """
    Detail { height: 1fr; padding: 0 1; & > * { height: 1fr; } }
    Detail > #caption { height: 1; }
    Detail > .above { height: auto; max-height: 45%; margin-bottom: 1; }
    Detail > #table { overflow-y: auto; }
    """

    def __init__(self) -> None:
        self.view_content = ViewContent()
        self.curves = Curves()
        self._matrix = ConfusionMatrix()
        self._rows = Menu()
        self._caption = LineView(id="caption")
        self._prose = Prose()
        self._table = LineView(id="table")
        super().__init__(
            self._prose, self._caption, self._table, self.curves, self._matrix, self._rows
        )

    @property
    def has_cursor(self) -> bool:
        """Whether the view is a matrix or a row list, in which arrow keys move a cursor."""
        return self.view_content.cells is not None or self.view_content.rows is not None

    def show(self, content: ViewContent, splits: ConcatenatedSplits) -> None:
        """Draw `content`, whose row positions refer to `splits`."""
        cursor = self._rows.cursor if content.title == self.view_content.title else 0
        self.view_content = content
        self.curves.display = content.layers is not None
        self._matrix.display = content.cells is not None
        self._rows.display = content.rows is not None
        self._caption.display = content.caption is not None
        self._table.display = content.is_table
        self._prose.display = bool(content.text) and not content.is_table
        self._prose.set_class(self.curves.display, "above")
        self._caption.show_lines([content.caption or Content()])
        self._table.show_lines(content.text)
        self._prose.show(content.text if self._prose.display else [])
        self.curves.show(content.layers or [])
        if content.cells is not None:
            self._matrix.show(content.cells)
        if (rows := content.rows) is not None:
            self._rows.show_range(
                len(rows), lambda index: _format_row(splits, rows[index : index + 1]), cursor
            )

    def move_cursor(self, row_offset: int, column_offset: int = 0) -> None:
        """Move the cursor of the matrix or the row list, or else scroll the text."""
        if self._matrix.display:
            self._matrix.move_cursor(row_offset, column_offset)
        elif self._rows.display:
            self._rows.move_to(self._rows.cursor + row_offset)
        else:
            scrolled = self._table if self._table.display else self._prose
            scrolled.scroll_relative(y=row_offset, animate=False, immediate=True)

    def get_selected_rows(self) -> tuple[Positions, int, str]:
        """Return the selected rows, the index to start at, and a title for them."""
        if self.view_content.rows is not None:
            return self.view_content.rows, self._rows.cursor, self.view_content.title
        rows = np.unique(np.array(self._matrix.rows, np.intp))
        return rows, 0, "{} predicted as {}".format(*self._matrix.cell) if len(rows) else ""


def _format_row(splits: ConcatenatedSplits, positions: Positions) -> Content:
    ((split, (position,)),) = splits.locate_rows(positions)
    row = split.row(int(position))
    text = row.pair if split.manifest.task.kind == "qa" else row.text
    return (
        truncate_middle(format_labels(row.labels), 12, "$text-primary")
        + " "
        + escape_line((text or "")[:300])
    )
