"""Apply a split's corrections to its source columns, for export."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import compress

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jobs.errors import UserError
from workbench.data import labels
from workbench.data.arrays import infer_array, make_string_array, to_arrow
from workbench.data.examples import LabelSet, Mask, Positions, Spans, Task
from workbench.data.parts import Columns
from workbench.data.span_export import apply_spans
from workbench.data.tables import is_json_field, make_unique_name, replace_column

# Converts a label set to the value of a cell.
LabelFormatter = Callable[[LabelSet], object]


@dataclass(frozen=True)
class CorrectedSplit:
    """A split's source table with its corrections.

    Attributes:
        name: The split's name.
        table: The source columns, without corrections.
        label_sets: The label sets that `codes` index.
        codes: Each row's current label set; negative if the row is unlabelled.
        relabelled: The indices of the rows whose labels were corrected.
        texts: The corrected texts, by row index.
        keep: False for the excluded rows.
        spans: In a span task, each row's current spans.
    """

    name: str
    table: pa.Table
    label_sets: Sequence[LabelSet]
    codes: NDArray[np.int32]
    relabelled: Positions
    texts: Mapping[int, str]
    keep: Mask
    spans: Sequence[Spans | None] = ()

    def drop_excluded(self, table: pa.Table) -> pa.Table:
        """Return `table`, which has one row per row of the split, without the excluded rows."""
        return table if self.keep.all() else table.filter(to_arrow(self.keep))

    @property
    def kept_spans(self) -> list[Spans | None]:
        return list(compress(self.spans, self.keep))


def apply_corrections(split: CorrectedSplit, columns: Columns, task: Task) -> pa.Table:
    """Return the table with corrected texts and labels, and without the excluded rows.

    Labels keep the source's format if importing that format gives the same labels again.
    """
    table = apply_text_corrections(split, columns)
    if task.has_spans:
        return apply_spans(split.drop_excluded(table), columns, task.kind, split.kept_spans)
    name = get_label_column_name(table, columns)
    if name in table.schema.names:
        column = _format_like_source(split, name, task)
        if column is None:
            column = _format_canonically(split, task)
        table = replace_column(table, name, column)
    elif (split.codes[split.keep] >= 0).any():
        table = table.append_column(name, _format_canonically(split, task))
    return split.drop_excluded(table)


def apply_text_corrections(split: CorrectedSplit, columns: Columns) -> pa.Table:
    """Return the source table with the corrected texts."""
    if not split.texts:
        return split.table
    rows = np.fromiter(split.texts, dtype=np.intp)
    texts = _replace_cells(
        split.table[columns.text], rows, make_string_array(list(split.texts.values()))
    )
    return replace_column(split.table, columns.text, texts)


def get_label_column_name(table: pa.Table, columns: Columns) -> str:
    return columns.label or make_unique_name("label", table.schema.names)


def _replace_cells(column: pa.ChunkedArray, rows: Positions, cells: pa.Array) -> pa.ChunkedArray:
    """Replace the values of `column` at `rows` with `cells`. Unaffected chunks are not copied."""
    chunks = []
    start = 0
    for chunk in column.chunks:
        indices = np.flatnonzero((rows >= start) & (rows < start + len(chunk)))
        order = np.arange(len(chunk))
        order[rows[indices] - start] = len(chunk) + np.arange(len(indices))
        start += len(chunk)
        if len(indices):
            chunk = pa.concat_arrays([chunk, cells.take(to_arrow(indices))]).take(to_arrow(order))
        chunks.append(chunk)
    return pa.chunked_array(chunks, column.type)


def _format_like_source(split: CorrectedSplit, name: str, task: Task) -> pa.ChunkedArray | None:
    """Return the labels in the source's format, or None if they would not round-trip."""
    column = split.table[name]
    if is_json_field(split.table.field(name)) or pa.types.is_null(column.type):
        return None
    with suppress(ValueError, TypeError, UserError, pa.ArrowException):
        formatter = _infer_formatter(column.type, labels.encode_cells(split.table, name)[0])
        cells = _format_labels(split.label_sets, split.codes[split.relabelled], formatter)
        column = _replace_cells(column, split.relabelled, cells.cast(column.type))
        if _is_round_trip_safe(column, split, task):
            return column
    return None


def _infer_formatter(data_type: pa.DataType, cells: Sequence[labels.LabelCell]) -> LabelFormatter:
    if pa.types.is_list(data_type):
        return list
    texts = [cell.strip() for cell in cells if isinstance(cell, str)]
    if any(text.startswith("['") for text in texts):
        return lambda names: repr(list(names))
    if any(text.startswith('["') for text in texts):
        return lambda names: json.dumps(names, ensure_ascii=False)
    separator = next((match[0] for match in map(labels.SEPARATOR.search, texts) if match), ",")
    return lambda names: separator.join(names) or "[]"


def _format_canonically(split: CorrectedSplit, task: Task) -> pa.Array:
    """Format label sets as lists, and single labels as names, quoted only if they are ambiguous."""
    if task.multi_label:
        return _format_labels(split.label_sets, split.codes, list)
    for formatter in (lambda names: names[0] if names else None, labels.quote_label):
        cells = _format_labels(split.label_sets, split.codes, formatter)
        if _is_round_trip_safe(pa.chunked_array([cells]), split, task):
            return cells
    quote = partial(json.dumps, ensure_ascii=False)
    return _format_labels(
        split.label_sets, split.codes, lambda names: quote(*names) if names else None
    )


def _format_labels(
    label_sets: Sequence[LabelSet], codes: NDArray[np.int32], formatter: LabelFormatter
) -> pa.Array:
    used_codes, indices = np.unique(codes, return_inverse=True)
    cells = infer_array(
        [formatter(label_sets[code]) if code >= 0 else None for code in used_codes.tolist()]
    )
    assert cells is not None, "a label formatter must return strings or lists of strings"
    return cells.take(to_arrow(indices))


def _is_round_trip_safe(column: pa.ChunkedArray, split: CorrectedSplit, task: Task) -> bool:
    """Return whether importing `column` would give each exported row its current labels."""
    cells, indices = labels.encode_cells(pa.table({"label": column}), "label")
    counts = np.bincount(indices[split.keep], minlength=len(cells)).tolist()
    try:
        cell_counts = {cell: count for cell, count in zip(cells, counts, strict=True) if count}
        parsed = labels.parse_labels(cell_counts, keep_case=labels.has_case_variants(task.labels))
    except UserError:
        return False
    code_by_set = labels.assign_codes(split.label_sets)
    # -2 matches no code, including `UNLABELLED`.
    cell_codes = [code_by_set.get(parsed.sets.get(cell), -2) for cell in cells]
    imported_codes = np.array(cell_codes, dtype=np.int32)[indices]
    # Two codes may stand for one set, so the split's codes go through the same lookup.
    set_codes = [code_by_set[names] for names in (*split.label_sets, None)]
    current_codes = np.array(set_codes)[split.codes]
    is_equal = bool((imported_codes == current_codes)[split.keep].all())
    return is_equal and parsed.multi_label == task.multi_label
