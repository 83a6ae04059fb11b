"""Read unlabelled texts for prediction, in batches, from a file or standard input."""

import io
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import cast

import pyarrow as pa

from jobs.errors import UserError
from workbench.data import formats, roles
from workbench.data.claims import read_links
from workbench.data.columns import ImportOptions
from workbench.data.examples import Examples
from workbench.data.formats.source import (
    BLOCK_SIZE,
    MAX_ROW_LENGTH,
    TOO_LONG_MESSAGE,
    SourceFile,
    detect_encoding,
    format_decode_error,
    prefix_errors,
    resolve_encoding,
    strip_byte_order_marks,
)
from workbench.data.part_writer import coerce_text_columns
from workbench.data.parts import Columns
from workbench.data.tables import cast_to_schema, unify_schemas

# A fast model needs large batches to keep its threads busy; a slow one should respond early.
LARGE_BATCH_SIZE = 65_536
SMALL_BATCH_SIZE = 8192
MAX_BATCH_BYTES = 1 << 24


def read_texts(
    path: Path,
    options: ImportOptions,
    existing: Columns | None = None,
    headerless: Sequence[str] = (),
    batch_size: int = SMALL_BATCH_SIZE,
    progress: Callable[[float], None] = lambda fraction: None,
) -> Iterator[tuple[Examples, pa.Table | None]]:
    """Yield batches of texts.

    Args:
        path: The input file. `-` is standard input, which has one row per line.
        options: The file's format, encoding and columns, where they are not inferred.
        existing: The columns of the dataset that the model was trained on.
        headerless: The column names to assign if the file has no header.
        batch_size: The approximate number of rows per batch.
        progress: Called with the fraction of the file that has been read.

    Yields:
        Each batch, and its source columns, which are None for standard input.

    Raises:
        UserError: The input is malformed, or its text column is ambiguous.
    """
    if str(path) == "-":
        if options.format not in (None, "text"):
            raise UserError(
                f"Standard input takes one text per line. For {options.format}, give a file."
            )
        paired = bool(existing and existing.pair)
        for examples in _read_stdin(options, paired=paired, batch_size=batch_size):
            yield examples, None
        return
    options = replace(options, task="text")
    with prefix_errors(path.name):
        schema = pa.schema([])
        columns = None
        file = SourceFile(path, options, progress=progress, headerless=headerless)
        for tables in _batch_tables(formats.read(file), batch_size):
            schema = unify_schemas([schema, *(table.schema for table in tables)])
            table = pa.concat_tables(cast_to_schema(table, schema) for table in tables)
            columns = columns or roles.assign_roles(schema, [table], options, existing)[0]
            if columns.tokens and columns.text in schema.names:
                table = table.drop_columns(columns.text)
            table = coerce_text_columns(table, columns)
            pairs = None if columns.pair is None else table[columns.pair].to_pylist()
            links = read_links(table) if options.graph else None
            yield Examples(table[columns.text].to_pylist(), pairs, links=links), table


def _batch_tables(tables: Iterable[pa.Table], batch_size: int) -> Iterator[list[pa.Table]]:
    batch: list[pa.Table] = []
    for table in tables:
        batch.append(table)
        if (
            sum(map(len, batch)) >= batch_size
            or sum(item.nbytes for item in batch) >= MAX_BATCH_BYTES
        ):
            yield batch
            batch = []
    if batch:
        yield batch


def _read_stdin(options: ImportOptions, *, paired: bool, batch_size: int) -> Iterator[Examples]:
    """Yield every line as a row, even a blank one, so that predictions align with the input."""
    is_qa = options.task == "qa"
    first_line_number = 1
    for texts in _read_stdin_lines(options.encoding, batch_size):
        for line_number, text in enumerate(texts if paired else (), first_line_number):
            if text.strip() and "\t" not in text:
                fields = "its question and its context" if is_qa else "its two texts"
                raise UserError(f"Line {line_number} of the input needs a tab between {fields}.")
        first_line_number += len(texts)
        if paired:
            left, _, right = zip(*(text.partition("\t") for text in texts), strict=True)
            # A QA line has the question first, but `Examples` has the context first.
            yield Examples(right, left) if is_qa else Examples(left, right)
        else:
            yield Examples(texts)


def _read_stdin_lines(requested_encoding: str | None, batch_size: int) -> Iterator[list[str]]:
    """Yield batches of lines. A pipe cannot be reread, so the encoding is detected by peeking."""
    binary = cast(io.BufferedReader, sys.stdin.buffer)
    if not binary.isatty():  # On a terminal, filling a larger buffer would wait for Ctrl+D.
        binary = io.BufferedReader(cast(io.RawIOBase, binary), BLOCK_SIZE // 4)
    encoding = (
        resolve_encoding(requested_encoding)
        if requested_encoding
        else detect_encoding(iter([binary.peek()]))
    )
    stream = io.TextIOWrapper(binary, encoding, newline="\n")
    lines = iter(partial(stream.readline, MAX_ROW_LENGTH), "")
    line_count = 0
    while True:
        batch: list[str] = []
        try:
            for line in islice(lines, batch_size):
                if len(line) == MAX_ROW_LENGTH:
                    raise UserError(
                        f"Line {line_count + len(batch) + 1} of the input: {TOO_LONG_MESSAGE}"
                    )
                batch.append(line)
        except UnicodeError as error:
            valid_prefix = getattr(error, "object", b"")[: getattr(error, "start", 0)]
            line_number = line_count + len(batch) + valid_prefix.count(b"\n") + 1
            raise UserError(
                f"Line {line_number} of the input: {format_decode_error(encoding)}"
            ) from None
        if not batch:
            return
        line_count += len(batch)
        text = strip_byte_order_marks("".join(batch))
        yield (text.replace("\r\n", "\n") if "\r" in text else text).removesuffix("\n").split("\n")
