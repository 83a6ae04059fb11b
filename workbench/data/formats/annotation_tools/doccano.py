"""Read and write doccano's text-classification files.

doccano writes an empty list both for an unannotated row and for a row with an empty label set.
It preserves a row's other keys, so `EMPTY_SET_KEY` distinguishes the two after a round trip.
"""

import json
from collections.abc import Iterator

import pyarrow as pa

from jobs.errors import UserError
from workbench.data.arrays import make_string_array
from workbench.data.columns import normalize_column_name
from workbench.data.examples import LabelSet, Task
from workbench.data.formats import delimited
from workbench.data.formats.annotation_tools.records import (
    AnnotatedRecord,
    Record,
    add_count_note,
    is_json,
    iter_labelled_tables,
    read_column_keys,
    read_records,
)
from workbench.data.formats.json import get_first_record
from workbench.data.formats.source import SourceFile
from workbench.data.tables import get_column_values, replace_column, to_text

SUFFIXES = (".jsonl", ".json", ".csv")
EMPTY_SET_KEY = "empty_label_set"


def can_read(file: SourceFile) -> bool:
    """Return whether `file` is a classification export. The JSON reader handles span exports."""
    if names := read_column_keys(file):
        return {"id", "label", "comments"} <= names or names == {"id", "data", "label"}
    has_doccano_keys = {"Comments", "label"} <= get_first_record(file).keys()
    return has_doccano_keys and '"label":[[' not in "".join(file.head.split())


def read(file: SourceFile) -> Iterator[pa.Table]:
    """Read a JSON, JSON Lines or CSV export."""
    label_column = file.options.label or "label"
    if not is_json(file):
        return _read_csv(file, label_column)
    rows = [_parse_record(record, label_column) for record in read_records(file)]
    add_count_note(
        file,
        "Rows with an empty list, which is unlabelled in doccano and a set with --format jsonl",
        sum(labels is None for _, labels in rows),
    )
    return iter_labelled_tables(file, rows)


def make_record(text: str, labels: LabelSet | None, extra_columns: Record, task: Task) -> Record:
    """Convert a row to a doccano record."""
    if labels is not None and not labels:
        extra_columns = extra_columns | {EMPTY_SET_KEY: True}
    comments = extra_columns.get("Comments") or []
    return extra_columns | {"text": text, "label": labels or [], "Comments": comments}


def _is_true(cell: object) -> bool:
    # doccano exports through pandas, which may write a column with missing values as floats.
    return to_text(cell).lower() in ("true", "1", "1.0")


def _parse_record(record: Record, label_column: str) -> AnnotatedRecord:
    label_value = record.pop(label_column, [])
    labels = label_value if isinstance(label_value, list) else [label_value]
    if any(isinstance(label, list | dict) for label in labels):
        raise UserError("These labels are spans. Import the file with --format jsonl.")
    if record.get("Comments") == []:
        del record["Comments"]
    is_empty_set = _is_true(record.pop(EMPTY_SET_KEY, None))
    return record, list(map(to_text, labels)) if labels or is_empty_set else None


def _read_csv(file: SourceFile, label_column: str) -> Iterator[pa.Table]:
    """Read a CSV export, converting labels joined by `#` to JSON lists."""
    joined_count = 0
    for table in delimited.read_csv(file):
        for name in table.column_names:
            if normalize_column_name(name) != normalize_column_name(label_column):
                continue
            cells = get_column_values(table, name)
            label_sets = {
                cell: cell.split("#")
                for cell in cells
                if cell and "#" in cell and all(cell.split("#"))
            }
            joined_count += sum(cell in label_sets for cell in cells)
            cells = [json.dumps(label_sets[cell]) if cell in label_sets else cell for cell in cells]
            if EMPTY_SET_KEY in table.column_names:
                empty_flags = map(_is_true, get_column_values(table, EMPTY_SET_KEY))
                cells = [
                    "[]" if is_empty_set and not cell else cell
                    for cell, is_empty_set in zip(cells, empty_flags, strict=True)
                ]
                table = table.drop_columns(EMPTY_SET_KEY)
            table = replace_column(table, name, make_string_array(cells))
        yield table
    add_count_note(
        file,
        "Cells such as a#b that were read as doccano's sets, unlike with --format csv",
        joined_count,
    )
