"""Apply a transform's operations to each split, and import the result as a dataset."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from jobs.errors import UserError, make_choice_error
from workbench.corpus.generation.pairs import convert_to_detection
from workbench.corpus.transform.operations import (
    RowFilter,
    join_dataset,
    replace_texts,
    rewrite_table,
)
from workbench.corpus.transform.options import TransformOptions
from workbench.data.arrays import to_arrow
from workbench.data.columns import resolve_column
from workbench.data.corrected_split import get_label_column_name
from workbench.data.examples import Task
from workbench.data.parts import Columns
from workbench.data.tables import get_column_values, to_text
from workbench.workspace.base import BaseWorkspace
from workbench.workspace.dataset import Dataset
from workbench.workspace.importing.holdout import parse_shares
from workbench.workspace.names import validate_name
from workbench.workspace.split import Split

# The fraction of the progress bar for filtering and rewriting. The rest is for the import.
TRANSFORM_PROGRESS_FRACTION = 0.8


def transform_dataset(
    workspace: BaseWorkspace,
    source: str,
    name: str,
    options: TransformOptions,
    notify: Callable[[str], None],
    progress: Callable[[float, str], None] = lambda fraction, phase: None,
) -> Dataset:
    """Create the dataset `name` from the corrected, non-excluded rows of `source`.

    Args:
        workspace: The workspace of both datasets.
        source: The name of the existing dataset.
        name: The name of the new dataset.
        options: The operations to apply.
        notify: Receives messages about dropped and unmatched rows.
        progress: Receives the completed fraction and the phase.

    Raises:
        UserError: If `name` is taken, the options do not suit the dataset, or no row remains.
    """
    dataset = workspace.dataset(source)
    fractions = parse_shares(options.into)
    task = dataset.task
    if workspace.find_manifest(validate_name("dataset", name)):
        raise UserError(f"There is a dataset named {name}. Choose another name, or delete it.")
    if task.has_spans and (options.changes_texts or options.text or options.pair):
        raise UserError(
            f"Cannot change the texts of {dataset.name}: span offsets would become invalid."
        )
    for taken in fractions.keys() & ([options.split] if options.split else dataset.splits):
        raise UserError(f"{dataset.name} already has a split named {taken}.")
    for label in set(options.label) - set(task.labels):
        raise make_choice_error("label", label, task.labels)

    tables = {}
    row_filter = RowFilter(options, notify)
    # The training split comes last, so that deduplication drops the training copy of a shared row
    # and scores stay comparable.
    splits = [dataset.split(options.split)] if options.split else list(dataset.splits.values())
    ordered = sorted(splits, key=lambda split: split.name == dataset.split().name)

    def report_progress(split: Split, phase: str, start: float, fraction: float) -> None:
        # Filtering and rewriting each count as half of a split's progress.
        done = sum(map(len, ordered[: ordered.index(split)])) + len(split) * (start + fraction / 2)
        progress(
            TRANSFORM_PROGRESS_FRACTION * done / max(sum(map(len, splits)), 1),
            f"{phase} {split.name}",
        )

    for split in ordered:
        table, columns = _prepare_table(workspace, dataset, split, options, notify)
        kept = row_filter.select_rows(
            split, table, columns, partial(report_progress, split, "filtering", 0)
        )
        table = table.filter(to_arrow(kept))
        if options.detection:
            table, columns = convert_to_detection(table, dataset, notify)
        if table.num_rows:
            rewrite_progress = partial(report_progress, split, "rewriting", 0.5)
            tables[split.name], last_columns = rewrite_table(
                table, columns, options, rewrite_progress
            )
        else:
            notify(f"No row of {split} is left.")
    if not tables:
        raise UserError(f"No row of {dataset.name} matches the filters.")

    changed_options = options.model_dump(exclude_defaults=True, exclude={"prefer"})
    changes = " ".join(f"{key}={value}" for key, value in changed_options.items())
    source_version = f"{dataset.name} v{dataset.version}"
    origin = f"{source_version} ({dataset.manifest.origin}) with {changes or 'no change'}"
    ordered_tables = {split.name: tables[split.name] for split in splits if split.name in tables}
    progress(TRANSFORM_PROGRESS_FRACTION, "storing")
    created = workspace.import_data(
        ordered_tables,
        name,
        prefer=None if options.prefer == "ask" else options.prefer,
        notify=notify,
        origin=origin,
        **_get_import_options(dataset, last_columns, options),
    )
    try:
        return workspace.hold_out(name, fractions, seed=options.seed) if fractions else created
    except UserError:
        workspace.delete_dataset(name)
        raise


def _prepare_table(
    workspace: BaseWorkspace,
    dataset: Dataset,
    split: Split,
    options: TransformOptions,
    notify: Callable[[str], None],
) -> tuple[pa.Table, Columns]:
    """Return the split's table after any join, and its column roles under `options`."""
    table = dataset.to_arrow(split.name)
    columns = dataset.manifest.columns
    if dataset.task.kind == "classification":
        columns = replace(columns, label=get_label_column_name(split.table, columns))
    if options.join:
        table = join_dataset(
            table, workspace.dataset(options.join), options.on, options.sentences, notify
        )
    chosen = {role: getattr(options, role) for role in ("text", "pair", "group")}
    roles = {
        role: resolve_column(role, name, table.column_names)
        for role, name in chosen.items()
        if name
    }
    if columns.tokens and not dataset.task.has_spans:
        columns = replace(columns, tokens=None)
    if "text" in roles and roles["text"] == columns.pair:
        columns = replace(columns, pair=None)
    columns = replace(columns, **roles)
    for name in {roles.get("text"), roles.get("pair")} - {None}:
        texts = [
            " ".join(map(to_text, cell)) if isinstance(cell, list) else to_text(cell)
            for cell in get_column_values(table, str(name))
        ]
        table = replace_texts(table, str(name), texts)
    return table, columns


def _get_import_options(
    dataset: Dataset, columns: Columns, options: TransformOptions
) -> dict[str, Any]:
    task = Task("classification") if options.detection else dataset.task
    return vars(replace(dataset.manifest, task=task, columns=columns).import_options)
