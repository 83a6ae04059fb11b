"""Write parts, and spool a source's batches to disk until its full schema is known."""

import secrets
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from jobs.errors import UserError
from jobs.files import fsync_path
from workbench.data import labels, span_cells
from workbench.data.arrays import make_string_array, make_string_scalar
from workbench.data.examples import TaskKind
from workbench.data.formats.parquet import CLASS_NAMES_KEY
from workbench.data.parts import SOURCE_FILE, Columns, Part
from workbench.data.spans import SpanColumn, get_span_labels
from workbench.data.tables import (
    cast_to_schema,
    get_column_values,
    is_text_field,
    replace_column,
    to_text,
    unify_schemas,
)


class PartWriter:
    """Streams rows to a new part. `finish` encodes their labels, after all rows have been seen.

    Attributes:
        kind: The span task, or None if the rows have no spans.
        cell_counts: The number of rows that have each distinct label cell.
        empty_text_count: The number of rows whose text is blank.
        has_classes: Whether the source declares its label column to hold single classes.
    """

    def __init__(
        self, parent: Path, columns: Columns, schema: pa.Schema, kind: TaskKind | None
    ) -> None:
        self.kind = kind
        self.part = Part(parent / secrets.token_hex(8))
        self.columns = columns
        self.cell_counts: Counter[labels.LabelCell] = Counter()
        self.empty_text_count = 0
        label = schema.field(columns.label) if columns.label else None
        self.has_classes = (
            label is not None and is_text_field(label) and CLASS_NAMES_KEY in (label.metadata or {})
        )
        self._batches: list[tuple[list[labels.LabelCell], NDArray[np.int32]]] = []
        self._contents: list[NDArray[np.uint64]] = []
        self._spans: list[SpanColumn] = []
        self._writer: pa.ipc.RecordBatchFileWriter | None = None

    def write_batch(self, table: pa.Table) -> None:
        """Append the rows of `table`.

        Raises:
            UserError: A text or label cell is malformed.
        """
        table = coerce_text_columns(table, self.columns)
        if self._writer is None:
            self.part.directory.mkdir()
            self._writer = pa.ipc.new_file(str(self.part.directory / SOURCE_FILE), table.schema)
        self._writer.write_table(table)
        self._contents.append(compute_content_hashes(table, self.columns))
        trimmed = pc.utf8_ltrim_whitespace(table[self.columns.text])
        self.empty_text_count += pc.sum(pc.equal(trimmed, make_string_scalar(""))).as_py()
        cells: list[labels.LabelCell] = [None]
        indices = np.zeros(table.num_rows, dtype=np.int32)
        if self.kind:
            spans = span_cells.read_spans(table, self.columns, self.kind)
            self._spans.append(SpanColumn.from_rows(spans))
            index_by_cell: dict[labels.LabelCell, int] = {}
            sets = [None if row is None else get_span_labels(row) for row in spans]
            codes = [index_by_cell.setdefault(cell, len(index_by_cell)) for cell in sets]
            indices = np.array(codes, np.int32)
            cells = list(index_by_cell)
        elif self.columns.label is not None:
            cells, indices = labels.encode_cells(table, self.columns.label)
        for cell, count in zip(cells, np.bincount(indices).tolist(), strict=True):
            self.cell_counts[cell] += count
        self._batches.append((cells, indices))

    def finish(self, parsed: labels.ParsedLabels, spelling: Mapping[str, str]) -> Part:
        """Write the label index, and flush the part to disk.

        Args:
            parsed: The label set of each cell, for a classification task.
            spelling: The canonical name of each entity label, for a span task.
        """
        self._close()
        set_by_cell = parsed.sets
        if self.kind:
            self.part.write_spans(
                self.kind, SpanColumn.concatenate(self._spans).rename_labels(spelling)
            )
            set_by_cell = {
                cell: None if cell is None else tuple(sorted({spelling[name] for name in cell}))
                for cell in self.cell_counts
            }
        sets = sorted(
            {
                cell_labels
                for cell in self.cell_counts
                if (cell_labels := set_by_cell[cell]) is not None
            }
        )
        code_by_set = labels.assign_codes(sets)
        codes = [
            np.array([code_by_set[set_by_cell[cell]] for cell in cells], dtype=np.int32)[indices]
            for cells, indices in self._batches
        ]
        self.part.write_index(
            self.columns, sets, np.concatenate(codes), np.concatenate(self._contents)
        )
        for path in [*self.part.directory.iterdir(), self.part.directory]:
            fsync_path(path)
        return self.part

    def discard(self) -> None:
        """Delete the part's files."""
        with suppress(OSError):
            self._close()
        shutil.rmtree(self.part.directory, ignore_errors=True)

    def _close(self) -> None:
        writer = self._writer
        self._writer = None
        if writer is not None:
            writer.close()


def coerce_text_columns(table: pa.Table, columns: Columns) -> pa.Table:
    """Convert the text and pair columns to non-null strings, joining the tokens if there are any.

    Raises:
        UserError: One of the columns holds nested or binary values.
    """
    if columns.tokens:
        joined = [" ".join(tokens) for tokens in span_cells.read_token_lists(table, columns.tokens)]
        table = table.add_column(0, columns.text, make_string_array(joined))
    for role, name in [("text", columns.text), ("pair", columns.pair)]:
        if name is None:
            continue
        if is_text_field(table.field(name)):
            texts = (
                table[name].fill_null(make_string_scalar(""))
                if table[name].null_count
                else table[name]
            )
        else:
            cells = get_column_values(table, name)
            if any(isinstance(cell, list | dict | bytes) for cell in cells):
                raise UserError(f"The column {name!r} is not text. Choose another with --{role}.")
            texts = make_string_array([to_text(cell) for cell in cells])
        table = replace_column(table, name, texts)
    return table


def compute_content_hashes(table: pa.Table, columns: Columns) -> NDArray[np.uint64]:
    """Hash each row's exact text. Corrections refer to these hashes, so they must never change.

    The input is the text in UTF-8. In a paired task, it is followed by the byte 0xFF, which is
    invalid in UTF-8, and the second text.
    """
    texts = table[columns.text].cast(pa.binary()).to_pylist()
    if columns.pair is not None:
        pairs = table[columns.pair].cast(pa.binary()).to_pylist()
        texts = map(b"\xff".join, zip(texts, pairs, strict=True))
    return np.fromiter(map(xxh3_64_intdigest, texts), dtype=np.uint64, count=table.num_rows)


@dataclass(frozen=True)
class Spool:
    """Batches in a temporary file, with their `sizes` in bytes and their unified `schema`."""

    file: IO[bytes]
    sizes: list[int]
    schema: pa.Schema

    def __iter__(self) -> Iterator[pa.Table]:
        """Yield the batches, converted to `schema`."""
        self.file.seek(0)
        for size in self.sizes:
            yield cast_to_schema(pa.ipc.open_stream(self.file.read(size)).read_all(), self.schema)


@contextmanager
def spool_tables(tables: Iterable[pa.Table], directory: Path) -> Iterator[Spool]:
    """Write `tables` to a temporary file in `directory`, so that they can be read repeatedly."""
    # The system's temporary directory is often small, or backed by memory.
    with tempfile.TemporaryFile(dir=directory) as file:
        sizes = []
        schema = pa.schema([])
        for table in tables:
            start = file.tell()
            with pa.ipc.new_stream(file, table.schema) as writer:
                writer.write_table(table)
            sizes.append(file.tell() - start)
            schema = unify_schemas([schema, table.schema])
        yield Spool(file, sizes, schema)
