"""Load an annotation tool's export as records, and convert labelled records to a table."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa

from jobs.errors import UserError
from workbench.data.columns import normalize_column_name
from workbench.data.formats import delimited, json
from workbench.data.formats.source import SourceFile
from workbench.data.labels import quote_label
from workbench.data.tables import get_column_values

Record = dict[str, Any]
# A row's columns and its labels, which are None if it is unannotated.
AnnotatedRecord = tuple[Record, list[str] | None]


def is_json(file: SourceFile) -> bool:
    """Return whether `file` starts with a JSON array or object."""
    return file.head.lstrip().startswith(("[", "{"))


def read_column_keys(file: SourceFile) -> set[str]:
    """Return the normalised column names of a CSV file, or an empty set for any other file."""
    with suppress(UserError):
        if not is_json(file):
            for table in delimited.read_csv(replace(file, head_only=True, notes=[])):
                return set(map(normalize_column_name, table.column_names))
    return set()


def read_records(file: SourceFile) -> list[Record]:
    """Read a JSON or CSV file as records, omitting null values.

    The whole file is loaded, because any row can make the task multi-label.
    """
    all_records: list[Record] = []
    for table in json.read(file) if is_json(file) else delimited.read_csv(file):
        columns = {name: get_column_values(table, name) for name in table.column_names}
        for row in zip(*columns.values(), strict=True):
            cells = zip(columns, row, strict=True)
            all_records.append({name: cell for name, cell in cells if cell is not None})
        if file.head_only:
            break
    return all_records


def iter_labelled_tables(file: SourceFile, rows: Sequence[AnnotatedRecord]) -> Iterator[pa.Table]:
    """Yield `rows` as one table. Labels are strings if no row has more or fewer than one."""
    is_single_label = all(labels is None or len(labels) == 1 for _, labels in rows)
    label_column = file.options.label or "label"
    yield json.records_to_table(
        [
            columns | {label_column: quote_label(labels) if is_single_label and labels else labels}
            for columns, labels in rows
        ]
    )


def add_count_note(file: SourceFile, description: str, count: int) -> None:
    """Add the note `description: count.` to `file`, unless `count` is 0."""
    if count:
        file.notes.append(f"{description}: {count:,}.")
