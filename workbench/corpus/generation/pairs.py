"""Generated datasets, in which each row pairs a model's text with its original."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_hexdigest

from jobs.errors import UserError
from workbench.corpus.generation.replies import Reply
from workbench.data.arrays import make_string_array, to_arrow
from workbench.data.columns import LABEL_NAMES, normalize_column_name
from workbench.data.examples import Mask
from workbench.data.parts import GENERATED_BY, Columns
from workbench.data.tables import format_cell, format_column, get_column_values, make_unique_name
from workbench.evaluation.label_polarity import is_machine_label
from workbench.workspace.dataset import Dataset
from workbench.workspace.split import Split

TEXT_COLUMN = "text"
ORIGINAL_COLUMN = "original"
STATUS_COLUMN = "status"
PAIR_ID_COLUMN = "pair_id"
PAIR_COLUMNS = (TEXT_COLUMN, ORIGINAL_COLUMN, STATUS_COLUMN, GENERATED_BY, PAIR_ID_COLUMN)


def build_pair_table(
    source: pa.Table, columns: Columns, replies: Sequence[Reply], model: str
) -> tuple[pa.Table, Columns]:
    """Build the table of pairs, followed by the other columns of `source`.

    Rows are grouped by the source's group column if it has one, otherwise by original text.
    """
    originals = get_column_values(source, columns.text)
    new_columns = {
        TEXT_COLUMN: ["" if reply.status == "failed" else reply.text for reply in replies],
        ORIGINAL_COLUMN: originals,
        STATUS_COLUMN: [reply.status for reply in replies],
        GENERATED_BY: [model] * len(replies),
        PAIR_ID_COLUMN: [xxh3_64_hexdigest(text.encode()) for text in originals],
    }
    table = pa.table({name: make_string_array(cells) for name, cells in new_columns.items()})
    group = PAIR_ID_COLUMN
    for field in source.schema:
        if field.name != columns.text:
            taken = [*table.column_names, *source.column_names]
            name = (
                make_unique_name(f"source_{field.name}", taken)
                if field.name in PAIR_COLUMNS
                else field.name
            )
            table = table.append_column(field.with_name(name), source[field.name])
            group = name if field.name == columns.group else group
    return table, Columns(TEXT_COLUMN, group=group)


def append_replies(source: pa.Table, column: str, replies: Sequence[Reply], model: str) -> pa.Table:
    """Append the usable replies as `column`, and a column with the name of `model`."""
    texts = [reply.text if reply.usable else "" for reply in replies]
    model_column = make_unique_name(f"{column}_{GENERATED_BY}", source.column_names)
    return source.append_column(column, make_string_array(texts)).append_column(
        model_column, make_string_array([model] * len(texts))
    )


@dataclass(frozen=True)
class Pair:
    """An original text and its generated version. A `rejected` pair is an excluded row."""

    row: int
    original: str
    text: str
    status: str
    rejected: bool

    def __str__(self) -> str:
        word_counts = " → ".join(f"{len(text.split()):,}" for text in (self.original, self.text))
        return f"{'rejected' if self.rejected else self.status}, {word_counts} words"


def get_pair(split: Split, position: int) -> Pair:
    """Return the pair in row `position` of `split`."""
    row = split.row(position)
    original, status = (
        format_cell(split.table, name, position) for name in (ORIGINAL_COLUMN, STATUS_COLUMN)
    )
    return Pair(position, original, row.text, status, row.excluded)


def check_pairs(dataset: Dataset) -> None:
    """Raise `UserError` unless `dataset` has the columns of generated pairs."""
    if not set(PAIR_COLUMNS) <= set(dataset.split().table.column_names):
        raise UserError(f"{dataset.name} has no pairs. `workbench data generate` makes those.")


def _find_generated_originals(table: pa.Table) -> Mask:
    """Return which originals are generated themselves, or labelled as machine text."""
    mask = np.zeros(table.num_rows, bool)
    for name in table.column_names:
        if name == f"source_{GENERATED_BY}":
            mask |= np.array([*map(bool, get_column_values(table, name))], bool)
        elif any(normalize_column_name(name) in tier for tier in LABEL_NAMES):
            mask |= np.array([is_machine_label(cell) for cell in format_column(table, name)], bool)
    return mask


def convert_to_detection(
    table: pa.Table, dataset: Dataset, notify: Callable[[str], None]
) -> tuple[pa.Table, Columns]:
    """Turn each pair into a "human" row and a "machine" row.

    Only complete replies are used, because truncation would leak the label. `notify` receives the
    numbers of dropped pairs.
    """
    check_pairs(dataset)
    is_complete = np.array(
        [status == "ok" for status in get_column_values(table, STATUS_COLUMN)], bool
    )
    if incomplete_count := int((~is_complete).sum()):
        notify(f"Pairs left out, as their status is not ok: {incomplete_count:,}.")
    if generated_count := int(
        (is_complete & (is_generated := _find_generated_originals(table))).sum()
    ):
        notify(f"Pairs left out, as their original is also machine-generated: {generated_count:,}.")
    rows = np.flatnonzero(is_complete & ~is_generated)
    table = table.take(to_arrow(rows))
    pairs = zip(
        get_column_values(table, ORIGINAL_COLUMN),
        get_column_values(table, TEXT_COLUMN),
        strict=True,
    )
    new_columns = {
        TEXT_COLUMN: [text for pair in pairs for text in pair],
        "label": ["human", "machine"] * len(rows),
        GENERATED_BY: [
            value for model in get_column_values(table, GENERATED_BY) for value in (None, model)
        ],
    }
    rest = table.drop_columns([TEXT_COLUMN, ORIGINAL_COLUMN, STATUS_COLUMN, GENERATED_BY])
    rest = rest.take(to_arrow(np.arange(2 * len(rows)) // 2))
    names = [
        make_unique_name("source_label", rest.column_names) if name == "label" else name
        for name in rest.column_names
    ]
    table = rest.rename_columns(names)
    for index, (name, cells) in enumerate(new_columns.items()):
        table = table.add_column(index, name, make_string_array(cells))
    return table, Columns(TEXT_COLUMN, label="label", group=dataset.manifest.columns.group)
