"""`workbench data`: import, inspect, split, export and delete datasets."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from workbench.cli import completion, options, row_options
from workbench.cli.options import DatasetArgument, JsonFlag, OverwriteFlag, print_write_result
from workbench.cli.output import (
    print_fields,
    print_json,
    print_result,
    print_stderr,
    print_table,
    print_text,
    progress_bar,
    stop_progress_unless_redirected,
)
from workbench.cli.row_options import get_display_text, get_headings, truncate_cell

if TYPE_CHECKING:
    from workbench.workspace.dataset import Dataset
    from workbench.workspace.importing.pipeline import ImportPlan

app = options.create_group("Import, inspect, split and export datasets.")

NewNameOption = Annotated[
    str | None, typer.Option(help="The dataset's name. By default derived from the source.")
]
TaskOption = Annotated[
    Literal["text", "classification", "tagging", "qa"] | None,
    typer.Option(help="The task. By default inferred from the data."),
]
KeepCaseFlag = Annotated[
    bool, typer.Option("--keep-case", help="Keep labels apart that differ in case, as CO and Co.")
]


@app.command("import")
def import_files(
    context: typer.Context,
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Data files, or a directory.")
    ],
    name: NewNameOption = None,
    split: Annotated[
        str | None,
        typer.Option(help="The target split. By default from a `split` column or the file name."),
    ] = None,
    task: Annotated[
        Literal["text", "classification", "tagging", "qa", "claims"] | None,
        typer.Option(help="The task. By default inferred from the data."),
    ] = None,
    append: Annotated[
        bool, typer.Option("--append", help="Add to the split instead of replacing it.")
    ] = False,
    overwrite: options.OverwriteRowsFlag = False,
    prefer: options.PreferOption = None,
    text: options.TextColumnOption = None,
    pair: options.PairColumnOption = None,
    label: options.LabelColumnOption = None,
    group: options.GroupColumnOption = None,
    graph: Annotated[
        str | None, typer.Option(help="Import the rows as claims about this knowledge graph.")
    ] = None,
    multi_label: options.MultiLabelFlag = None,
    keep_case: KeepCaseFlag = False,
    format: options.FormatOption = None,
    encoding: options.EncodingOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Import data files or a directory of text files.

    A directory has one subdirectory per label. Re-importing a dataset keeps its corrections.
    """
    from workbench.data.columns import ImportOptions
    from workbench.workspace.importing.destinations import choose_dataset_name
    from workbench.workspace.importing.pipeline import ImportPlan
    from workbench.workspace.names import derive_dataset_name

    if task == "claims" and not graph:
        raise typer.BadParameter("claims need --graph.")
    import_options = ImportOptions(
        text=text,
        pair=pair,
        label=label,
        group=group,
        task=None if task == "claims" else task,
        multi_label=multi_label,
        format=format,
        encoding=encoding,
        split=split,
        graph=graph,
        keep_case=keep_case,
    )
    name = name or (derive_dataset_name(paths[0]) if split else choose_dataset_name(paths))
    request = ImportPlan(
        name, paths, None, import_options, append, overwrite=overwrite, prefer=prefer
    )
    _run_import(context, request, as_json)


@app.command("get")
def download_dataset(
    context: typer.Context,
    id: Annotated[
        str | None,
        typer.Argument(
            help="An id from the catalogue, or owner/name on the Hugging Face Hub.",
            autocompletion=completion.complete_public_datasets,
        ),
    ] = None,
    name: NewNameOption = None,
    split: Annotated[str | None, typer.Option(help="Import only this split.")] = None,
    overwrite: options.OverwriteRowsFlag = False,
    prefer: options.PreferOption = None,
    task: TaskOption = None,
    text: options.TextColumnOption = None,
    pair: options.PairColumnOption = None,
    label: options.LabelColumnOption = None,
    group: options.GroupColumnOption = None,
    multi_label: options.MultiLabelFlag = None,
    keep_case: KeepCaseFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Download a public dataset. With no ID, list the catalogue."""
    from workbench.data.catalogue import CATALOGUE
    from workbench.data.columns import ImportOptions
    from workbench.workspace.importing.pipeline import ImportPlan
    from workbench.workspace.names import derive_dataset_name

    if id is not None:
        import_options = ImportOptions(
            text, pair, label, group, task, multi_label, split=split, keep_case=keep_case
        )
        name = name or derive_dataset_name(id)
        request = ImportPlan(name, (), id, import_options, overwrite=overwrite, prefer=prefer)
        _run_import(context, request, as_json)
        return
    keys = ("id", "title", "source", "licence")
    entries = [{key: getattr(entry, key) for key in keys} for entry in CATALOGUE.values()]
    if as_json:
        print_json(entries)
        return
    for entry in entries:
        print_text("{id}: {title}\n  source: {source}\n  licence: {licence}".format_map(entry))


@app.command("starter")
def load_starter(
    context: typer.Context,
    claims: Annotated[
        bool, typer.Option("--claims", help="Load the starter knowledge graph and its claims.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Load the starter dataset and queue a run on it.

    The s key does the same in the app.
    """
    from workbench.workspace.quickstart import add_starter, add_starter_claims

    workspace = options.open_workspace(context).create()
    previous_run_count = len(workspace.list_run_names())
    dataset = add_starter_claims(workspace) if claims else add_starter(workspace)
    for run_name in workspace.list_run_names()[previous_run_count:]:
        print_stderr(f"Queued the run {run_name}.")
    print_dataset_summary(workspace.dataset(dataset.manifest.name), as_json)


@app.command("list")
def list_datasets(context: typer.Context, as_json: JsonFlag = False) -> None:
    """List the datasets."""
    datasets = options.open_workspace(context).datasets()
    if as_json:
        print_json([_dataset_to_json(dataset) for dataset in datasets])
        return
    rows = [
        (dataset.name, dataset.task, dataset.version, _format_split_sizes(dataset))
        for dataset in datasets
    ]
    print_table(
        ["name", "task", "version", "rows"], rows, "No datasets. Try `workbench data import`."
    )


@app.command("show")
def show_dataset(
    context: typer.Context,
    name: DatasetArgument,
    split: options.SplitOption = None,
    search: row_options.SearchOption = "",
    match: row_options.MatchOption = "substring",
    label: row_options.LabelFilterOption = None,
    where: row_options.WhereOption = None,
    only: row_options.OnlyOption = None,
    sort: Annotated[str | None, typer.Option(help="Sort by a column, `length` or `error`.")] = None,
    descending: Annotated[
        bool, typer.Option("--descending", help="Sort in descending order.")
    ] = False,
    limit: Annotated[int, typer.Option(min=0, help="The number of rows to print.")] = 10,
    as_json: JsonFlag = False,
) -> None:
    """Describe a dataset, and print or search its rows."""
    from workbench.workspace.formatting import format_current_labels

    workspace = options.open_workspace(context)
    dataset = workspace.dataset(name)
    data_split = dataset.split(split)
    selection = row_options.build_selection(search, match, label, where, only)
    selection = replace(selection, sort=sort, descending=descending)
    positions = row_options.find_matching_rows(workspace, data_split, selection)
    rows = [data_split.row(position) for position in positions[:limit].tolist()]
    counts_by_split = {
        split_name: dataset_split.get_state().count_labels()
        for split_name, dataset_split in dataset.splits.items()
    }
    if as_json:
        print_json(
            {
                **_dataset_to_json(dataset),
                "label_counts": counts_by_split,
                "matches": len(positions),
                "sample": [row.to_json() for row in rows],
            }
        )
        return
    if not str(selection):
        _print_overview(dataset, counts_by_split)
    title = f"{data_split}: {len(rows):,} of {len(positions):,} rows"
    if len(positions) < len(data_split):
        title += f" that match, among {len(data_split):,}"
    print_text(title)
    task = dataset.task
    cells = [
        (
            str(row.position),
            truncate_cell(format_current_labels(task, row)),
            get_display_text(task, row),
        )
        for row in rows
    ]
    print_table(["row", *get_headings(task)], cells)


@app.command("split")
def split_dataset(
    context: typer.Context,
    name: DatasetArgument,
    shares: Annotated[
        list[str],
        typer.Argument(
            metavar="SPLIT=SHARE...", help="Each new split and its fraction, as in dev=0.1."
        ),
    ],
    source: Annotated[
        str | None, typer.Option("--from", help="The split to take rows from. By default train.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="The random seed.")] = 0,
    as_json: JsonFlag = False,
) -> None:
    """Move rows into new splits.

    The splits are stratified by label, and keep groups and duplicates together.
    """
    from workbench.workspace.importing.holdout import parse_shares

    dataset = options.open_workspace(context).hold_out(name, parse_shares(shares), source, seed)
    print_dataset_summary(dataset, as_json)


@app.command("delete")
def delete_dataset(
    context: typer.Context, name: DatasetArgument, as_json: JsonFlag = False
) -> None:
    """Delete a dataset's rows. Its corrections and runs are kept."""
    options.open_workspace(context).delete_dataset(name)
    message = f"Deleted {name}. Its corrections apply again if you import it under this name."
    print_result(as_json, {"deleted": name}, message)


@app.command("export")
def export_dataset(
    context: typer.Context,
    name: DatasetArgument,
    file: Annotated[
        Path,
        typer.Argument(
            help=".jsonl, .csv, .tsv, .xlsx, .parquet, .ft, .conll, .json, or - for stdout."
        ),
    ],
    split: Annotated[
        str | None,
        typer.Option(help="The split. By default all.", autocompletion=completion.complete_splits),
    ] = None,
    format: Annotated[
        Literal["prodigy", "doccano", "label-studio"] | None,
        typer.Option(help="Write the format of this annotation tool."),
    ] = None,
    overwrite: OverwriteFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Write a dataset to a file, with corrections applied.

    All source columns are written. Excluded rows are omitted.
    """
    from workbench.display import format_count

    dataset = options.open_workspace(context).dataset(name)
    to_stdout = str(file) == "-"
    if to_stdout:
        stop_progress_unless_redirected()
    row_count = dataset.export(file, split, print_stderr, format, overwrite=overwrite)
    if not to_stdout:
        message = f"Wrote {format_count(row_count, 'row')}: {file}"
        print_write_result(file, as_json, {"file": str(file), "rows": row_count}, message)


def print_dataset_summary(dataset: "Dataset", as_json: bool) -> None:
    """Print a dataset's split sizes, task and column roles."""
    roles = ", ".join(
        f"{role}={name}" for role, name in vars(dataset.manifest.columns).items() if name
    )
    sizes = _format_split_sizes(dataset)
    message = f"{dataset.name}: {sizes} rows; {dataset.task}; columns {roles}"
    print_result(as_json, _dataset_to_json(dataset), message)


def _run_import(context: typer.Context, request: "ImportPlan", as_json: bool) -> None:
    workspace = options.open_workspace(context)
    with progress_bar(request.name) as set_progress:
        notes = workspace.run_import(request, set_progress)
    for note in notes:
        print_stderr(note)
    print_dataset_summary(workspace.dataset(request.name), as_json)


def _print_overview(dataset: "Dataset", counts_by_split: dict[str, dict[str, int]]) -> None:
    """Print a dataset's metadata, and its row and label counts per split."""
    print_fields(
        {
            "name": dataset.name,
            "task": dataset.task,
            "version": dataset.version,
            "origin": dataset.manifest.origin,
        }
    )
    print_text()
    label_rows = [
        (label, *(counts.get(label, 0) for counts in counts_by_split.values()))
        for label in dataset.task.labels
    ]
    print_table(["", *counts_by_split], [("rows", *map(len, dataset.splits.values())), *label_rows])
    print_text()


def _format_split_sizes(dataset: "Dataset") -> str:
    return ", ".join(f"{name} {len(split):,}" for name, split in dataset.splits.items())


def _dataset_to_json(dataset: "Dataset") -> dict[str, Any]:
    return {
        "name": dataset.name,
        "task": "claims" if dataset.task.graph else dataset.task.kind,
        "graph": dataset.task.graph or None,
        "multi_label": dataset.task.multi_label,
        "labels": dataset.task.labels,
        "rows": sum(map(len, dataset.splits.values())),
        "splits": {name: len(split) for name, split in dataset.splits.items()},
        "columns": vars(dataset.manifest.columns),
        "version": dataset.version,
        "origin": dataset.manifest.origin,
    }
