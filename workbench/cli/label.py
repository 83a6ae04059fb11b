"""`workbench label`: correct rows and list annotation queues."""

from dataclasses import asdict
from typing import Annotated, Literal, cast

import typer

from jobs.errors import UserError
from workbench.cli import completion, options, row_options
from workbench.cli.options import DatasetArgument, JsonFlag, SplitOption
from workbench.cli.output import (
    make_waiter,
    print_json,
    print_result,
    print_table,
    print_text,
    progress_bar,
)
from workbench.cli.row_options import get_display_text, get_headings, truncate_cell, warn_if_costly

app = options.create_group("Correct labels, and find the rows that need review.")

RowArgument = Annotated[
    int, typer.Argument(metavar="ROW", help="The row index, from 0, in import order.")
]
_LabelsArgument = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="LABEL...", help="The new labels.", autocompletion=completion.complete_labels
    ),
]
_ExcludeFlag = Annotated[
    bool | None,
    typer.Option("--exclude/--include", help="Exclude from training and export, or include again."),
]
_ReviewFlag = Annotated[
    bool | None, typer.Option("--flag/--unflag", help="Flag for later review, or remove the flag.")
]
QueueName = Literal[
    "errors",
    "mispredicted",
    "uncertain",
    "unlabelled",
    "ambiguous",
    "disagreement",
    "audit",
    "overlap",
    "conflicts",
    "flagged",
]


@app.command("set")
def set_labels(
    context: typer.Context,
    name: DatasetArgument,
    row: RowArgument,
    labels: _LabelsArgument = None,
    none: Annotated[
        bool, typer.Option("--none", help="The row has no label, entity or answer.")
    ] = False,
    split: SplitOption = None,
    copies: Annotated[
        bool, typer.Option("--copies", help="Also label the row's duplicates.")
    ] = False,
    resolve: Annotated[
        bool, typer.Option("--resolve", help="Resolve a conflict between annotators.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Set a row's labels, entities or answers.

    An entity is WORDS=LABEL or @START:END=LABEL; or give a BIO tag for each word.
    An answer is WORDS or @START:END.
    """
    import numpy as np

    from workbench.workspace.corrections.entries import RESOLVES_KEY, REVIEWED_POSITION_KEY
    from workbench.workspace.formatting import describe_step

    if bool(labels) == none:
        raise typer.BadParameter("Give either labels or --none.")
    dataset = options.open_workspace(context).dataset(name)
    data_split = dataset.split(split)
    positions = (
        data_split.find_duplicates(data_split.row(row).position) if copies else np.array([row])
    )
    metadata = {REVIEWED_POSITION_KEY: row}
    if resolve:
        metadata[RESOLVES_KEY] = True
    step = data_split.correct_all(positions, dataset.build_label_change(labels or []), metadata)
    print_result(as_json, data_split.row(row).to_json(), f"{dataset.name}/{describe_step(step)}")


@app.command("apply")
def apply_to_rows(
    context: typer.Context,
    name: DatasetArgument,
    labels: _LabelsArgument = None,
    excluded: _ExcludeFlag = None,
    flagged: _ReviewFlag = None,
    split: SplitOption = None,
    search: row_options.SearchOption = "",
    match: row_options.MatchOption = "substring",
    label: row_options.LabelFilterOption = None,
    where: row_options.WhereOption = None,
    only: row_options.OnlyOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Label, flag or exclude all rows that match a filter.

    The filters are those of `data show`. One `label undo` reverts the whole change.
    """
    from workbench.workspace.corrections.entries import Change
    from workbench.workspace.formatting import describe_step

    fields = {"labels": labels or None, "excluded": excluded, "flagged": flagged}
    change = cast(Change, {key: value for key, value in fields.items() if value is not None})
    if not change:
        raise UserError("Give labels, --exclude or --flag.")
    selection = row_options.build_selection(search, match, label, where, only)
    if not str(selection):
        raise UserError("Choose the rows, with --search, --label, --where or --only.")
    workspace = options.open_workspace(context)
    data_split = workspace.dataset(name).split(split)
    positions = row_options.find_matching_rows(workspace, data_split, selection)
    if len(positions) == 0:
        raise UserError(f"No row of {data_split} matches {selection}.")
    step = data_split.correct_all(positions, change, {"queue": "selection"})
    print_result(as_json, {"rows": len(step)}, f"{data_split.manifest.name}/{describe_step(step)}")


@app.command("edit")
def edit_row(
    context: typer.Context,
    name: DatasetArgument,
    row: RowArgument,
    split: SplitOption = None,
    text: Annotated[str | None, typer.Option(help="The corrected text.")] = None,
    note: Annotated[str | None, typer.Option(help="A note on the row.")] = None,
    entities: Annotated[
        str | None, typer.Option(help="All entities of a claim, separated by semicolons.")
    ] = None,
    flagged: _ReviewFlag = None,
    excluded: _ExcludeFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Edit a row's text, entities or note, or flag or exclude it."""
    from workbench.data.claims import parse_name_list
    from workbench.workspace.corrections.entries import Change
    from workbench.workspace.formatting import describe_correction

    fields: dict[str, object] = {
        "text": text,
        "note": note,
        "flagged": flagged,
        "excluded": excluded,
    }
    if entities is not None:
        fields["entities"] = parse_name_list(entities)
    change = cast(Change, {key: value for key, value in fields.items() if value is not None})
    if not change:
        raise UserError("Give --text, --entities, --note, --flag or --exclude.")
    data_split = options.open_workspace(context).dataset(name).split(split)
    correction = data_split.correct(row, change)
    message = f"{data_split} row {row}: {describe_correction(correction)}"
    print_result(as_json, data_split.row(row).to_json(), message)


@app.command("queue")
def show_queue(
    context: typer.Context,
    name: DatasetArgument,
    split: SplitOption = None,
    kind: Annotated[
        QueueName | None,
        typer.Option(
            help="The queue. errors ranks probable label errors, and mispredicted lists the rows "
            "that the run gets wrong. By default errors (mispredicted for spans and claims), "
            "or unlabelled if no label is left to review."
        ),
    ] = None,
    run: Annotated[
        str | None,
        typer.Option(
            help="The run whose predictions rank the rows. By default the dataset's newest.",
            autocompletion=completion.complete_runs,
        ),
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(
            metavar="RUN",
            help="The second run, for the disagreement queue.",
            autocompletion=completion.complete_runs,
        ),
    ] = None,
    limit: Annotated[int | None, typer.Option(min=0, help="The maximum number of rows.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """List the rows to review, in the Annotate screen's order."""
    from workbench.annotation.queue_selection import load_queue
    from workbench.workspace.formatting import (
        format_current_labels,
        format_labels,
        format_predicted_labels,
    )

    workspace = options.open_workspace(context)
    data_split = workspace.dataset(name).split(split)
    row_queue = load_queue(
        workspace, data_split, kind, run, against, make_waiter(workspace), warn_if_costly
    )
    rows = row_queue.get_rows(data_split, limit)
    if as_json:
        print_json([row_queue.to_json(row) for row in rows])
        return
    task = data_split.manifest.task
    label_heading, text_heading = get_headings(task)
    columns: dict[str, list[object]] = {
        "row": [str(row.position) for row in rows],
        label_heading: [
            not row_queue.blind and truncate_cell(format_current_labels(task, row)) for row in rows
        ],
        "predicted": [
            (predictions := row_queue.get_predictions_for(row))
            and truncate_cell(format_predicted_labels(predictions, row))
            for row in rows
        ],
        "others": [
            truncate_cell(
                "; ".join(
                    f"{annotator}: {format_labels(labels)}"
                    for annotator, labels in row_queue.get_alternatives(row).items()
                )
            )
            for row in rows
        ],
        "note": [not row_queue.blind and truncate_cell(row.note) for row in rows],
        text_heading: [get_display_text(task, row) for row in rows],
    }
    if rows:
        columns = {heading: cells for heading, cells in columns.items() if any(cells)}
    print_table(list(columns), zip(*columns.values(), strict=True), "The queue is empty.")


@app.command("silver")
def show_silver_labels(
    context: typer.Context,
    name: DatasetArgument,
    by: Annotated[
        Literal["words", "apertium"], typer.Option(help="The source of the silver labels.")
    ] = "words",
    split: SplitOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Preview the extra labels that `--set silver=` trains on.

    The dataset is not changed.
    """
    from workbench.annotation.queue_selection import compute_silver_labels
    from workbench.workspace.formatting import format_labels

    data_split = options.open_workspace(context).dataset(name).split(split)
    with progress_bar(by) as set_progress:
        silver_by_position = compute_silver_labels(data_split, by, set_progress)
        rows = [
            (data_split.row(position), labels) for position, labels in silver_by_position.items()
        ]
    if as_json:
        print_json([row.to_json() | {"silver": labels} for row, labels in rows])
        return
    cells = [
        (str(row.position), format_labels(row.labels), format_labels(labels), row.text)
        for row, labels in rows
    ]
    print_table(["row", "labels", "silver", "text"], cells, "No row has any silver labels.")


@app.command("undo")
def undo_step(
    context: typer.Context,
    name: Annotated[
        str | None,
        typer.Argument(
            help="A dataset. By default the last one corrected.",
            autocompletion=completion.complete_datasets,
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Undo your latest change. Repeat to undo earlier ones."""
    from workbench.workspace.formatting import describe_step

    workspace = options.open_workspace(context)
    dataset = workspace.dataset(name) if name else workspace.get_last_corrected_dataset()
    step = dataset.log.undo()
    summary = asdict(step[0]) | {"rows": len(step)}
    print_result(as_json, summary, f"Undid {dataset.name}/{describe_step(step)}")


@app.command("history")
def show_history(
    context: typer.Context,
    name: DatasetArgument,
    row: RowArgument,
    split: SplitOption = None,
    as_json: JsonFlag = False,
) -> None:
    """List every change to a row."""
    from workbench.workspace.formatting import format_row_history

    data_split = options.open_workspace(context).dataset(name).split(split)
    data_row = data_split.row(row)
    if as_json:
        print_json(
            [asdict(correction) for correction in data_split.log.get_row_history(data_row.id)]
        )
    else:
        print_text("\n".join(format_row_history(data_split, data_row)))


@app.command("stats")
def show_statistics(
    context: typer.Context, name: DatasetArgument, as_json: JsonFlag = False
) -> None:
    """Count the reviewed rows by split and by annotator.

    After a blind audit, also prints the estimated label noise.
    """
    from workbench.annotation.statistics import AnnotationStats

    statistics = AnnotationStats.from_dataset(options.open_workspace(context).dataset(name))
    print_result(as_json, asdict(statistics), "\n".join(statistics.format_lines()))


@app.command("similar")
def show_similar_rows(
    context: typer.Context,
    name: DatasetArgument,
    row: RowArgument,
    split: SplitOption = None,
    as_json: JsonFlag = False,
) -> None:
    """List reviewed rows that are similar to a row.

    Also counts the labels that each of the row's words occurs with.
    """
    from workbench.annotation.similar_rows import SimilarRowSearch
    from workbench.workspace.formatting import format_labels

    dataset = options.open_workspace(context).dataset(name)
    if dataset.task.has_spans:
        raise UserError(f"This is for rows with labels, and those of {name} have spans.")
    row_search = SimilarRowSearch(dataset, dataset.split(split))
    matches = row_search.find_similar_rows(row)
    counts_by_word = row_search.count_word_labels(row)
    if as_json:
        print_json({"similar": [asdict(match) for match in matches], "words": counts_by_word})
        return
    cells = [
        (
            f"{match.similarity:.0%}",
            match.split,
            str(match.row),
            format_labels(match.labels),
            match.text,
        )
        for match in matches
    ]
    print_table(
        ["similarity", "split", "row", "labels", "text"], cells, "No reviewed row is similar."
    )
    print_text()
    labels = dataset.task.labels
    word_rows = [(word, *map(counts.get, labels)) for word, counts in counts_by_word.items()]
    print_table(["word", *labels], word_rows)
