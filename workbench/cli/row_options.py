"""Row filter options and row formatting, for the commands that list rows."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from workbench.cli import options
from workbench.cli.output import make_waiter, print_stderr

if TYPE_CHECKING:
    from workbench.data.examples import Positions, Task
    from workbench.workspace.base import BaseWorkspace
    from workbench.workspace.rows import Row
    from workbench.workspace.run import Run
    from workbench.workspace.selection import Selection
    from workbench.workspace.split import Split

MAX_CELL_LENGTH = 48

SearchOption = Annotated[
    str, typer.Option("--search", help="Only rows whose text matches this query.")
]
MatchOption = Annotated[
    Literal["substring", "regex", "fuzzy"], typer.Option(help="How --search is matched.")
]
LabelFilterOption = Annotated[
    str | None, typer.Option("--label", help="Only rows with this label.")
]
WhereOption = Annotated[
    str | None,
    typer.Option("--where", metavar="COL=VALUE", help="Only rows with this value in this column."),
]
OnlyOption = Annotated[
    Literal["mispredicted", "corrected", "decided", "unlabelled", "flagged", "excluded"] | None,
    typer.Option(help="Only rows in this state."),
]


def build_selection(
    search: str, match: MatchOption, label: str | None, where: str | None, only: OnlyOption
) -> "Selection":
    """Convert the values of the filter options to a selection."""
    from workbench.workspace import selection

    column_filter = options.parse_assignments([where], "source=news").popitem() if where else None
    state_filter = selection.RowStatus(only) if only else None
    return selection.Selection(
        search, selection.MatchMode(match), label, column_filter, state_filter
    )


def find_matching_rows(
    workspace: "BaseWorkspace", split: "Split", selection: "Selection"
) -> "Positions":
    """Return the positions of the matching rows, waiting for any predictions that are needed."""
    from workbench.workspace.predicting.row_predictions import RowPredictions
    from workbench.workspace.selection import select_rows

    run = workspace.find_default_run(split) if selection.needs_predictions else None
    warn_if_costly(run, split)
    predictions = RowPredictions.from_run(run, split, make_waiter(workspace)) if run else None
    return select_rows(split, selection, predictions)


def get_headings(task: "Task") -> tuple[str, str]:
    """Return the headings of the label column and the text column."""
    if task.kind == "qa":
        return "answers", "question"
    return "entities" if task.has_spans else "labels", "text"


def get_display_text(task: "Task", row: "Row") -> str:
    """Return a row's text, or its question in a question-answering task."""
    return (row.pair or "") if task.kind == "qa" else row.text


def truncate_cell(cell: str) -> str:
    """Truncate `cell` to `MAX_CELL_LENGTH` characters."""
    return cell if len(cell) <= MAX_CELL_LENGTH else f"{cell[: MAX_CELL_LENGTH - 1]}…"


def warn_if_costly(run: "Run | None", split: "Split") -> None:
    """Print a warning if computing the predictions of `run` for `split` will be slow."""
    from workbench.workspace.score_reports import describe_out_of_fold_cost

    if run and run.is_costly(split):
        run.check_base_runs(split)
        print_stderr(describe_out_of_fold_cost(run, split))
