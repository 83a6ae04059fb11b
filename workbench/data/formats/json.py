"""Read JSON Lines and JSON arrays of rows, detected by content, and write JSON Lines.

Arrow's parser is fast, but its type inference turns date-like strings into timestamps and rejects
mixed-type columns. The `json` module therefore parses the first block, and Arrow parses later
blocks as long as they match that block's simple types.
"""

import io
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import IO, Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from jobs.errors import UserError
from workbench.data.arrays import infer_array
from workbench.data.columns import count_column_names, is_text_name
from workbench.data.formats.source import (
    BLOCK_SIZE,
    HEAD_SIZE,
    MAX_NESTING_DEPTH,
    MAX_ROW_LENGTH,
    TOO_DEEP_MESSAGE,
    TOO_LONG_MESSAGE,
    LineError,
    SourceFile,
    check_column_count,
    is_too_deep,
)
from workbench.data.tables import get_column_values, is_json_field, make_json_array, make_json_field

WRITE_BATCH_SIZE = 8192
# A syntax error this close to the end of the buffer may be a token cut by the block boundary.
_TRUNCATION_MARGIN = len("-Infinity") + 4
_NOT_AN_OBJECT_MESSAGE = 'Each row must be an object, such as {"text": "…"}.'
_ROW_SEPARATOR_PATTERN = re.compile(r"[\s,\ufeff]*")
_raw_decode = json.JSONDecoder().raw_decode


@dataclass
class _ParseBuffer:
    """Text that has been read but not yet parsed, and the number of its first line."""

    text: str
    line_number: int = 1
    in_array: bool = False

    def consume(self, length: int) -> None:
        """Remove the first `length` characters."""
        self.line_number += self.text.count("\n", 0, length)
        self.text = self.text[length:]

    def make_error(self, offset: int, message: str) -> LineError:
        """Return an error for the line that contains the character at `offset`."""
        return LineError(self.line_number + self.text.count("\n", 0, offset), message)


def get_first_record(file: SourceFile) -> dict[str, Any]:
    """Return the first JSON object in `file`, or an empty dict if it does not start with one."""
    with suppress(ValueError, RecursionError):
        value, _ = _raw_decode(file.head.lstrip().removeprefix("[").lstrip())
        return value if isinstance(value, dict) else {}
    return {}


def can_read(file: SourceFile) -> bool:
    """Return whether `file` starts with a JSON object that has a known column name."""
    return count_column_names(get_first_record(file), file.options) > 0


def read_document(file: SourceFile) -> Iterator[pa.Table]:
    """Read like `read`, but also accept a single object that contains the rows."""
    tables = filter(len, read(file))
    first_tables = list(islice(tables, 2))
    if sum(map(len, first_tables)) == 1:
        table = first_tables[0]
        document = {name: get_column_values(table, name)[0] for name in table.column_names}
        if rows := _extract_rows(document, file):
            first_tables = [records_to_table(rows)]
    yield from chain(first_tables, tables)


def _extract_rows(document: dict[str, Any], file: SourceFile) -> list[dict[str, Any]]:
    """Return the rows of `{"data": [row, ...]}` or of pandas' column-oriented JSON.

    The result is empty if `document` is itself a row.
    """
    if any(is_text_name(name, file.options) for name in document):
        columns = [
            dict(enumerate(column)) if isinstance(column, list) else column
            for column in document.values()
        ]
        if "tokens" in document or not all(isinstance(column, dict) for column in columns):
            return []
        if any(column.keys() != columns[0].keys() for column in columns):
            return []
        return [
            dict(zip(document, (column[index] for column in columns), strict=True))
            for index in columns[0]
        ]
    list_keys = [
        name
        for name, rows in document.items()
        if isinstance(rows, list) and rows and all(isinstance(row, dict) for row in rows)
    ]
    if count_column_names(document, file.options) or not list_keys:
        return []
    if len(list_keys) > 1:
        raise UserError(f"The rows could be in {' or '.join(list_keys)}. Save each as a file.")
    file.notes.append(f"The rows were read from {list_keys[0]!r}.")
    return list(document[list_keys[0]])


def format_syntax_error(error: json.JSONDecodeError) -> str:
    """Return a message for `error` that quotes the text at its position."""
    reason = error.msg.removesuffix(" at").removesuffix(" starting")
    excerpt = error.doc[error.pos : error.pos + 20].partition("\n")[0]
    location = f", at {excerpt!r}" if excerpt else ""
    return f"This is not valid JSON. {reason}{location}."


def read(file: SourceFile) -> Iterator[pa.Table]:
    """Read JSON Lines or a JSON array incrementally. A row is an object, or a bare text."""
    with file.open_text() as stream:
        buffer = _ParseBuffer(stream.read(HEAD_SIZE))
        is_array = buffer.text.lstrip().startswith("[")
        if is_array:
            buffer.consume(buffer.text.index("[") + 1)
            buffer.in_array = True
        schema = None
        at_end = False
        while True:
            table = None if schema is None or is_array else _parse_with_arrow(buffer, schema)
            if table is None:
                table = records_to_table(_parse_rows(buffer, is_array, at_end))
                schema = table.schema if table.num_rows else schema
            file.report_progress(stream)
            yield table
            if at_end and not buffer.text:
                break
            if len(buffer.text) > MAX_ROW_LENGTH:
                raise buffer.make_error(0, TOO_LONG_MESSAGE)
            block = stream.read(BLOCK_SIZE)
            buffer.text += block
            at_end = not block
    if buffer.in_array:
        raise buffer.make_error(0, "The file ends before its closing ']'. It may be truncated.")


def _parse_with_arrow(buffer: _ParseBuffer, schema: pa.Schema) -> pa.Table | None:
    """Consume the complete lines, or return None unless their types match `schema` exactly."""
    end = buffer.text.rfind("\n") + 1
    # Arrow crashes on a block that starts with a bare null.
    if (
        not 0 < end <= MAX_ROW_LENGTH
        or not buffer.text.lstrip().startswith("{")
        or any(map(is_json_field, schema))
    ):
        return None
    data = buffer.text[:end].encode()
    with suppress(pa.ArrowException):
        table = pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(block_size=len(data), use_threads=False),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
        )
        table.validate(full=True)
        float_columns = [column for column in table.columns if column.type == pa.float64()]
        # A float of 2**53 or more may be a rounded integer.
        if all((pc.max(pc.abs(column)).as_py() or 0) < 2**53 for column in float_columns):
            buffer.consume(end)
            return table
    return None


def _parse_rows(buffer: _ParseBuffer, is_array: bool, at_end: bool) -> list[dict[str, Any]]:
    """Consume the complete rows. A partial last row stays in `buffer`, unless `at_end`."""
    text = buffer.text
    rows = []
    start = 0
    while (gap := _ROW_SEPARATOR_PATTERN.match(text, start)) and (start := gap.end()) < len(text):
        if is_array and not buffer.in_array:
            raise buffer.make_error(start, _NOT_AN_OBJECT_MESSAGE)
        if is_array and text[start] == "]":
            buffer.in_array = False
            start += 1
            continue
        try:
            row, end = _raw_decode(text, start)
        except RecursionError:
            raise buffer.make_error(start, TOO_DEEP_MESSAGE) from None
        except json.JSONDecodeError as error:
            is_truncated = (
                error.msg.startswith("Unterminated") or error.pos > len(text) - _TRUNCATION_MARGIN
            )
            if is_truncated and not at_end:
                break
            offset = max(start, len(text[: error.pos].rstrip()))
            raise buffer.make_error(offset, format_syntax_error(error)) from None
        except ValueError:
            raise buffer.make_error(start, "A number has too many digits.") from None
        if isinstance(row, str):
            row = {"text": row}
        elif not isinstance(row, dict):
            raise buffer.make_error(start, _NOT_AN_OBJECT_MESSAGE)
        if end - start > MAX_ROW_LENGTH:
            raise buffer.make_error(start, TOO_LONG_MESSAGE)
        if end - start > 2 * MAX_NESTING_DEPTH and is_too_deep(row):
            raise buffer.make_error(start, TOO_DEEP_MESSAGE)
        rows.append(row)
        start = end
    buffer.consume(start)
    return rows


def records_to_table(rows: Sequence[dict[str, Any]]) -> pa.Table:
    """Convert records to a table. A column with no simple Arrow type is stored as JSON text."""
    names = list(dict.fromkeys(chain.from_iterable(rows))) or ["text"]
    check_column_count(len(names))
    fields = []
    arrays = []
    try:
        for name in names:
            cells = [row.get(name) for row in rows]
            array = infer_array(cells)
            fields.append(make_json_field(name) if array is None else pa.field(name, array.type))
            arrays.append(make_json_array(cells) if array is None else array)
    except UnicodeEncodeError as error:
        excerpt = error.object[max(0, error.start - 30) : error.end]
        raise UserError(f"Half of a surrogate pair is not text: {excerpt!r}. Remove it.") from None
    return pa.Table.from_arrays(arrays, schema=pa.schema(fields))


def write(table: pa.Table, file: IO[bytes]) -> None:
    """Write `table` as JSON Lines."""
    dumps = partial(orjson.dumps, default=str, option=orjson.OPT_APPEND_NEWLINE)
    names = table.schema.names
    for batch in table.to_batches(WRITE_BATCH_SIZE):
        columns = [column.to_pylist() for column in batch.columns]
        for index, field in enumerate(table.schema):
            if is_json_field(field):
                columns[index] = [cell and orjson.Fragment(cell) for cell in columns[index]]
        # orjson allocates kilobytes per result, so `bytes.join`, which keeps them all, is slow.
        output = io.BytesIO()
        rows = zip(*columns, strict=True)
        output.writelines(dumps(dict(zip(names, row, strict=True))) for row in rows)
        file.write(output.getvalue())
