"""`workbench label` commands for a whole dataset: its label set, guidelines and annotators."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from workbench.cli import completion, options
from workbench.cli.options import DatasetArgument, JsonFlag, OverwriteFlag, print_write_result
from workbench.cli.output import print_json, print_result, print_table, print_text

if TYPE_CHECKING:
    from workbench.workspace.dataset import Dataset

# These commands are merged into `workbench label`, so the group needs no help text.
app = options.create_group("")

LabelArgument = Annotated[
    str, typer.Argument(metavar="LABEL", autocompletion=completion.complete_labels)
]
LabelsArgument = Annotated[
    list[str], typer.Argument(metavar="LABEL...", autocompletion=completion.complete_labels)
]


@app.command("add")
def add_labels(
    context: typer.Context, name: DatasetArgument, labels: LabelsArgument, as_json: JsonFlag = False
) -> None:
    """Add new labels to a dataset's label set."""
    dataset = options.open_workspace(context).dataset(name)
    dataset.add_labels(*labels)
    _print_labels(dataset, as_json)


@app.command("rename")
def rename_label(
    context: typer.Context, name: DatasetArgument, old: str, new: str, as_json: JsonFlag = False
) -> None:
    """Rename a label in all rows, corrections and predictions."""
    dataset = options.open_workspace(context).dataset(name)
    dataset.rename_label(old, new)
    _print_labels(dataset, as_json)


@app.command("merge")
def merge_labels(
    context: typer.Context,
    name: DatasetArgument,
    labels: LabelsArgument,
    into: Annotated[str, typer.Option(metavar="LABEL", help="An existing label, or a new one.")],
    as_json: JsonFlag = False,
) -> None:
    """Merge several labels into one. `label restore` reverts this."""
    dataset = options.open_workspace(context).dataset(name)
    dataset.merge_labels(*labels, into=into)
    _print_labels(dataset, as_json)


@app.command("restore")
def restore_label(
    context: typer.Context, name: DatasetArgument, label: LabelArgument, as_json: JsonFlag = False
) -> None:
    """Restore a former label on the rows that had it."""
    dataset = options.open_workspace(context).dataset(name)
    dataset.restore_label(label)
    _print_labels(dataset, as_json)


@app.command("remove")
def remove_label(
    context: typer.Context, name: DatasetArgument, label: LabelArgument, as_json: JsonFlag = False
) -> None:
    """Remove a label that no row has."""
    dataset = options.open_workspace(context).dataset(name)
    dataset.remove_label(label)
    _print_labels(dataset, as_json)


@app.command("describe")
def set_description(
    context: typer.Context,
    name: DatasetArgument,
    label: LabelArgument,
    description: str,
    as_json: JsonFlag = False,
) -> None:
    """Set a label's description. In Annotate, the g key shows it."""
    from workbench.annotation.guidelines import describe_label

    describe_label(options.open_workspace(context).dataset(name).split(), label, description)
    show_guidelines(context, name, None, as_json)


@app.command("guide")
def show_guidelines(
    context: typer.Context,
    name: DatasetArgument,
    file: Annotated[
        Path | None, typer.Argument(help="First replace the guidelines with this file's text.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Print the label descriptions and annotation guidelines."""
    from workbench.annotation.guidelines import Guide, set_guidelines
    from workbench.data.columns import ImportOptions
    from workbench.data.formats.source import SourceFile, prefix_errors

    split = options.open_workspace(context).dataset(name).split()
    if file:
        with prefix_errors(file.name):
            lines = [
                line
                for batch in SourceFile(file, ImportOptions()).iter_line_batches()
                for line in batch
            ]
        set_guidelines(split, "\n".join(lines))
    label_guide = Guide.from_split(split)
    if as_json:
        print_json(asdict(label_guide))
        return
    labels = split.manifest.task.labels
    print_table([], [(label, label_guide.descriptions.get(label, "")) for label in labels])
    if label_guide.guidelines:
        print_text(f"\n{label_guide.guidelines}")


@app.command("agreement")
def show_agreement(
    context: typer.Context,
    name: DatasetArgument,
    split: Annotated[str | None, typer.Option(help="The split. By default all.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Measure inter-annotator agreement.

    Prints Cohen's kappa and Krippendorff's alpha over the rows that several annotators labelled.
    """
    from workbench.annotation.agreement import Agreement

    report = Agreement.from_dataset(options.open_workspace(context).dataset(name), split)
    print_result(as_json, asdict(report), "\n".join(report.format_lines()))


@app.command("export-log")
def export_log(
    context: typer.Context,
    name: DatasetArgument,
    file: Annotated[Path, typer.Argument(help="The output file.")],
    overwrite: OverwriteFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Export a dataset's corrections for a colleague to merge."""
    from workbench.annotation import log_exchange
    from workbench.display import format_count

    dataset = options.open_workspace(context).dataset(name)
    entry_count = log_exchange.export_log(dataset, file, overwrite=overwrite)
    message = f"Wrote {format_count(entry_count, 'correction')}: {file}"
    print_write_result(file, as_json, {"file": str(file), "corrections": entry_count}, message)


@app.command("merge-log")
def merge_log(
    context: typer.Context,
    name: DatasetArgument,
    file: Annotated[Path, typer.Argument(help="A file from `label export-log`.")],
    who: Annotated[
        str | None, typer.Option(help="An annotator name that replaces those in the file.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Merge a colleague's exported corrections.

    Merging the same file again adds nothing.
    """
    from workbench.annotation import log_exchange

    summary = log_exchange.merge_log(options.open_workspace(context).dataset(name), file, who)
    print_result(as_json, asdict(summary), str(summary))


def _print_labels(dataset: "Dataset", as_json: bool) -> None:
    labels = list(dataset.task.labels)
    description = f"the labels {', '.join(labels)}" if labels else "no labels"
    print_result(as_json, {"labels": labels}, f"{dataset.name} has {description}.")
