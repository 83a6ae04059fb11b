"""Parse a column of tags, entities or answers into character spans."""

import ast
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from jobs.errors import UserError
from workbench.data.columns import normalize_column_name
from workbench.data.examples import Span, Spans, TaskKind
from workbench.data.labels import parse_list_literal
from workbench.data.parts import Columns
from workbench.data.spans import compute_token_spans, decode_tags, find_token_spans, normalize_spans
from workbench.data.tables import format_cell, get_column_values, is_text_field, to_text

# The keys of an object that describes a span, as tools and corpora name them.
START_KEYS = ("start", "start_offset", "start_char", "begin", "answer_start")
END_KEYS = ("end", "end_offset", "end_char")
LABEL_KEYS = ("label", "type", "entity_group", "entity_type", "entity", "tag")
TEXT_KEYS = ("text",)
_OFFSET = re.compile(r"\s*(\d{1,18})(?:\.0)?\s*")


class RowError(UserError):
    """An error in one row. `row` is its 0-based index in its batch."""

    def __init__(self, row: int, cause: object) -> None:
        super().__init__(cause)
        self.row = row

    def with_location(
        self, table: pa.Table, row_offset: int, split: str | None = None
    ) -> UserError:
        """Return an error that names the row by its number, its `split` and any id in `table`.

        `row_offset` is the number of the split's rows that precede the batch `table`.
        """
        name = next(
            (name for name in table.schema.names if normalize_column_name(name) in ("id", "qid")),
            None,
        )
        id_text = f" (id {format_cell(table, name, self.row)})" if name else ""
        split_text = f" of {split}" if split else ""
        return UserError(f"Row {row_offset + self.row + 1}{split_text}{id_text}: {self}")


def read_cells(table: pa.Table, column: str) -> list[Any]:
    """Return a column's values, parsing the lists and objects that a CSV file stores as text."""
    raw_cells = get_column_values(table, column)
    return (
        [_parse_cell(cell) for cell in raw_cells]
        if is_text_field(table.field(column))
        else raw_cells
    )


def _parse_cell(cell: str | None) -> object:
    text = (cell or "").strip()
    if text.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            # NumPy prints arrays without commas, so `literal_eval` would concatenate the items.
            return parse_list_literal(text) or ast.literal_eval(text)
    return text or None


def read_token_lists(table: pa.Table, column: str) -> list[list[str]]:
    """Return each row's tokens. Raise `RowError` unless a cell is text or a list of strings."""
    rows = []
    for row, cell in enumerate(read_cells(table, column)):
        tokens = cell.split() if isinstance(cell, str) else cell or []
        if not isinstance(tokens, list) or not all(isinstance(token, str) for token in tokens):
            raise RowError(row, f"{column!r} is not a list of strings. Give --text.")
        rows.append(tokens)
    return rows


def read_spans(table: pa.Table, columns: Columns, kind: TaskKind) -> list[Spans | None]:
    """Return each row's spans, or None for an unlabelled row.

    Raises:
        RowError: A row's tags, entities or answers are invalid.
    """
    if columns.label is None:
        return [None] * table.num_rows
    texts = table[columns.text].to_pylist()
    tokens = read_token_lists(table, columns.tokens) if columns.tokens else None
    rows: list[Spans | None] = []
    for row, (text, cell) in enumerate(zip(texts, read_cells(table, columns.label), strict=True)):
        try:
            if cell is None:
                rows.append(None)
            elif kind == "qa":
                rows.append(normalize_spans(text, _parse_answers(text, cell)))
            elif is_tag_sequence(cell) or (tokens and cell == []):
                token_spans = compute_token_spans(tokens[row]) if tokens else find_token_spans(text)
                tags = cell.split() if isinstance(cell, str) else list(map(to_text, cell))
                is_labelled = bool(tags) or not token_spans
                rows.append(
                    normalize_spans(text, decode_tags(token_spans, tags)) if is_labelled else None
                )
            else:
                rows.append(normalize_spans(text, _parse_entities(text, cell)))
        except UserError as error:
            raise RowError(row, error) from None
    return rows


def is_tag_sequence(cell: object) -> bool:
    return isinstance(cell, str) or (
        isinstance(cell, list) and bool(cell) and isinstance(cell[0], str | int)
    )


def get_span_items(cell: object) -> list[Any]:
    """Return one item per span. The Hub stores a list of objects as an object of lists."""
    if not isinstance(cell, dict):
        return cell if isinstance(cell, list) else [cell]
    if not all(isinstance(value, list) for value in cell.values()):
        return [cell]
    if len(set(map(len, cell.values()))) > 1:
        raise UserError(f"The lists {', '.join(cell)} differ in length.")
    return [dict(zip(cell, row, strict=True)) for row in zip(*cell.values(), strict=True)]


def get_first_value(item: Mapping[str, Any], keys: Sequence[str]) -> Any:
    """Return the value of the first of `keys` that is not None in `item`."""
    return next((item[name] for name in keys if item.get(name) is not None), None)


def _parse_entities(text: str, cell: object) -> Iterator[Span]:
    for item in get_span_items(cell):
        if isinstance(item, dict):
            start, end, label, span_text = (
                get_first_value(item, keys)
                for keys in (START_KEYS, END_KEYS, LABEL_KEYS, TEXT_KEYS)
            )
        elif isinstance(item, list | tuple) and len(item) == 3:
            start, end, label = item
            span_text = None
        else:
            start = end = label = span_text = None
        if not isinstance(label, str | int) or not (name := to_text(label).strip()):
            raise UserError(f"An entity needs a start, an end and a label: {to_text(item)[:80]}")
        span = Span(_parse_offset(start, item), _parse_offset(end, item), name)
        if span_text is not None:
            _check_span_text("entity", text, span, to_text(span_text))
        yield span


def _parse_answers(text: str, cell: object) -> Iterator[Span]:
    for item in get_span_items(cell):
        if not isinstance(item, dict) or (answer_text := get_first_value(item, TEXT_KEYS)) is None:
            raise UserError(f"An answer needs text and answer_start: {to_text(item)[:80]}")
        # Some corpora mark an unanswerable question with an empty answer.
        if answer_text := to_text(answer_text):
            start = _parse_offset(get_first_value(item, START_KEYS), item)
            span = Span(start, start + len(answer_text))
            _check_span_text("answer", text, span, answer_text)
            yield span


def _parse_offset(value: object, item: object) -> int:
    if type(value) in (int, float, str) and (match := _OFFSET.fullmatch(str(value))):
        return int(match[1])
    raise UserError(f"An offset is missing, or is not a whole number from 0: {to_text(item)[:80]}")


def _check_span_text(span_type: str, text: str, span: Span, expected: str) -> None:
    """Raise `UserError` unless `span` covers `expected`, naming its nearest occurrence."""
    actual = text[span.start : span.end]
    if actual == expected:
        return
    occurrences = [
        text.find(expected, span.start),
        text.rfind(expected, 0, span.start + len(expected)),
    ]
    nearest = min(
        (offset for offset in occurrences if offset >= 0),
        key=lambda offset: abs(offset - span.start),
        default=-1,
    )
    hint = f"It occurs at {nearest}." if nearest >= 0 else "It occurs nowhere in the text."
    raise UserError(
        f"The {span_type} {expected[:60]!r} has the start offset {span.start}, "
        f"where the text has {actual[:60]!r}. {hint}"
    )
