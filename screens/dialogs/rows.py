"""Dialogs that filter and sort rows, and apply one decision to all listed rows."""

from dataclasses import replace

from textual.app import ComposeResult

from screens.widgets.dialogs import SelectDialog
from screens.widgets.evaluation_banner import EvaluationBanner
from screens.widgets.form import Field, Form
from workbench.data.examples import Positions
from workbench.data.tables import format_cell
from workbench.display import format_count
from workbench.workspace.corrections.entries import Change, Correction
from workbench.workspace.rows import Row
from workbench.workspace.selection import RowStatus, Selection
from workbench.workspace.split import Split

STATUS_CHANGES: dict[str, Change] = {
    "exclude": {"excluded": True},
    "include": {"excluded": False},
    "flag": {"flagged": True},
    "unflag": {"flagged": False},
}
NO_LABEL = "(none)"
MAX_LABEL_FIELDS = 4


def make_filter_dialog(
    split: Split, selection: Selection, row: Row | None
) -> SelectDialog[Selection]:
    """Return a dialog of filters. It lists the values of `row`, and accepts column=value."""
    columns = split.manifest.columns
    values = [
        (name, format_cell(split.table, name, row.position))
        for name in split.table.column_names
        if row and name not in (columns.text, columns.pair, columns.label, columns.tokens)
    ]
    choices = {
        **{str(only): replace(selection, only=only) for only in RowStatus},
        **{f"label {name}": replace(selection, label=name) for name in split.manifest.task.labels},
        **{
            f"{name}={value[:40]}": replace(selection, where=(name, value))
            for name, value in values
        },
        "no filter": replace(selection, only=None, label=None, where=None),
    }

    def parse_filter(text: str) -> tuple[str, Selection]:
        name, _, value = text.partition("=")
        where = name.strip(), value.strip()
        return f"column {where[0]} is “{where[1]}”", replace(selection, where=where)

    return SelectDialog("Filter; or type column=value", choices, other=parse_filter)


def make_order_dialog(split: Split, selection: Selection) -> SelectDialog[Selection]:
    """Return a dialog of sort orders."""
    keys = dict.fromkeys(["length", "error", *split.table.column_names])
    choices = {
        f"{key} {arrow}": replace(selection, sort=key, descending=arrow == "↓")
        for key in keys
        for arrow in ("↓↑" if key == "error" else "↑↓")
    }
    hints = {"length ↑": "shortest first", "error ↓": "the model's worst first"}
    return SelectDialog("Order", {"as imported": replace(selection, sort=None), **choices}, hints)


class DecideAllForm(Form[list[Correction]]):
    """Applies one change to all of `rows`, as a single step that can be undone."""

    def __init__(self, split: Split, rows: Positions, evaluation_split: str | None) -> None:
        super().__init__(f"Decide {format_count(len(rows), 'row')} as one", "save")
        self._split = split
        self._rows = rows
        self._banner = EvaluationBanner(evaluation_split)

    def compose_fields(self) -> ComposeResult:
        yield self._banner
        task = self._split.manifest.task
        labels = [] if task.has_spans else list(task.labels)
        actions = ["label", *STATUS_CHANGES] if labels else list(STATUS_CHANGES)
        yield Field("action", actions[0], "u undoes it for all rows.", actions)
        if labels:
            yield Field("label", labels[0], "It replaces the labels that the rows have.", labels)
        field_count = min(len(labels), MAX_LABEL_FIELDS) if task.multi_label else 1
        for number in range(2, field_count + 1):
            yield Field(f"label {number}", NO_LABEL, "A further label.", [NO_LABEL, *labels])

    def process_values(self, values: dict[str, str]) -> list[Correction]:
        labels = [name for key, name in values.items() if key != "action" and name != NO_LABEL]
        change = STATUS_CHANGES.get(values["action"], {"labels": labels})
        return self._split.correct_all(self._rows, change, {"queue": "selection"})
