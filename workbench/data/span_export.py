"""Export the current spans of a span task, as table columns or as CoNLL or SQuAD files."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import IO, Any

import numpy as np
import pyarrow as pa

from jobs.errors import UserError
from workbench.data import span_cells
from workbench.data.arrays import infer_array, make_list_array, make_string_array, to_arrow
from workbench.data.columns import normalize_column_name
from workbench.data.examples import Span, Spans, TaskKind
from workbench.data.formats import conll, squad
from workbench.data.parts import Columns
from workbench.data.roles import TAG_NAMES
from workbench.data.spans import (
    SpanColumn,
    compute_token_spans,
    decode_tags,
    encode_tags,
    find_token_spans,
)
from workbench.data.tables import get_column_values, make_unique_name

SpanRows = Sequence[Spans | None]
_EXPORTED_KEYS = {
    *span_cells.START_KEYS,
    *span_cells.END_KEYS,
    *span_cells.LABEL_KEYS,
    *span_cells.TEXT_KEYS,
}


def apply_spans(table: pa.Table, columns: Columns, kind: TaskKind, rows: SpanRows) -> pa.Table:
    """Return `table` with the spans `rows` in its label column.

    Entities are written as tags if the source had tokens and every entity aligns with them, and
    otherwise as character offsets.
    """
    texts = table[columns.text].to_pylist()
    name = columns.label or make_unique_name(
        "answers" if kind == "qa" else "spans", table.schema.names
    )
    if columns.label in table.schema.names and _has_other_keys(table, name):
        backup_name = make_unique_name(f"imported_{name}", table.schema.names)
        table = table.append_column(table.field(name).with_name(backup_name), table[name])
    if kind == "qa":
        if squad.UNANSWERABLE_KEY in table.schema.names:
            flags = infer_array([None if row is None else not row for row in rows])
            table = _set_column(table, squad.UNANSWERABLE_KEY, flags)
        return _set_column(table, name, _make_answer_array(texts, rows))
    if columns.tokens:
        tokens = _get_current_tokens(table, columns.tokens, texts)
        for other_name, cells in _get_token_level_columns(table, columns, tokens).items():
            table = _set_column(table, other_name, infer_array(cells))
        table = _set_column(table, columns.tokens, infer_array(tokens))
        with suppress(UserError):
            pairs = zip(map(compute_token_spans, tokens), rows, strict=True)
            tags = [
                None if row is None else _encode_exact_tags(token_spans, row)
                for token_spans, row in pairs
            ]
            return _set_column(table, name, infer_array(tags)).drop_columns(columns.text)
    if columns.tokens or normalize_column_name(name) in TAG_NAMES:
        table = table.drop_columns([name] if name in table.schema.names else [])
        name = make_unique_name("spans", table.schema.names)
    return _set_column(table, name, _make_entity_array(texts, rows))


def write_squad(file: IO[bytes], table: pa.Table, columns: Columns, rows: SpanRows) -> None:
    """Write `table`, with the answers `rows`, in SQuAD's JSON format."""
    roles = {columns.text: "context", columns.pair: "question", columns.label: "answers"}
    if "title" not in table.schema.names:
        roles[columns.group] = "title"
    cells = {
        name: get_column_values(table, name) for name in table.schema.names if name != columns.label
    }
    renamed = {roles[name]: column for name, column in cells.items() if name in roles}
    cells = {name: column for name, column in cells.items() if name not in roles} | renamed
    cells.pop(squad.UNANSWERABLE_KEY, None)
    cells["answers"] = [
        None
        if row is None
        else [{"text": text[start:end], "answer_start": start} for start, end, _ in row]
        for text, row in zip(cells["context"], rows, strict=True)
    ]
    squad.write(
        file, [dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True)]
    )


def write_conll(
    file: IO[bytes], table: pa.Table, columns: Columns, rows: SpanRows
) -> dict[str, str]:
    """Write `table`, with the entities `rows`, in CoNLL format.

    Returns:
        For each feature that the format cannot represent, a description of the resulting change.
    """
    texts = table[columns.text].to_pylist()
    source_tokens = _get_current_tokens(table, columns.tokens, texts)
    losses = {}
    exported_rows = []
    tags = []
    tokens = []
    for index, (text, row) in enumerate(zip(texts, rows, strict=True)):
        token_spans = _split_at_entities(text, source_tokens[index], row or ())
        tokens.append([text[start:end] for start, end, _ in token_spans])
        if row is None or not token_spans:
            losses["unlabelled or empty rows"] = "they were left out"
            continue
        if " ".join(tokens[-1]) != text:
            losses["texts that are not tokens with a space between"] = "their spacing changed"
        exported_rows.append(index)
        tags.append(_encode_exact_tags(token_spans, row))
    token_columns: list[Sequence[Any]] = [
        tokens,
        *_get_token_level_columns(table, columns, tokens).values(),
    ]
    conll.write(
        file, [*([cells[index] for index in exported_rows] for cells in token_columns), tags]
    )
    return losses


def _set_column(table: pa.Table, name: str, array: pa.Array) -> pa.Table:
    if name not in table.schema.names:
        return table.append_column(name, array)
    return table.set_column(table.schema.get_field_index(name), name, array)


def _has_other_keys(table: pa.Table, name: str) -> bool:
    """Return whether the source's spans have keys that an export does not write, such as ids."""
    items = (
        item
        for cell in span_cells.read_cells(table, name)
        for item in span_cells.get_span_items(cell)
    )
    return any(isinstance(item, dict) and not item.keys() <= _EXPORTED_KEYS for item in items)


def _get_current_tokens(
    table: pa.Table, column: str | None, texts: Sequence[str]
) -> list[list[str]]:
    """Return the source's tokens, or the text split at spaces where the two no longer match."""
    has_tokens = column in table.schema.names
    source_tokens = (
        span_cells.read_token_lists(table, str(column)) if has_tokens else [[]] * len(texts)
    )
    return [
        tokens if " ".join(tokens) == text else text.split(" ")
        for tokens, text in zip(source_tokens, texts, strict=True)
    ]


def _get_token_level_columns(
    table: pa.Table, columns: Columns, tokens: Sequence[Sequence[str]]
) -> Mapping[str, list[Any]]:
    """Return the other columns with one item per token; None where the token count has changed."""
    if columns.tokens not in table.schema.names:
        return {}
    sizes = list(map(len, span_cells.read_token_lists(table, str(columns.tokens))))
    token_columns = {}
    for field in table.schema:
        is_string_list = field.type == pa.list_(pa.string())
        if is_string_list and field.name not in (columns.tokens, columns.label):
            cells = table[field.name].to_pylist()
            if all(
                cell is None or len(cell) == size for cell, size in zip(cells, sizes, strict=True)
            ):
                pairs = zip(cells, tokens, strict=True)
                token_columns[field.name] = [
                    cell if cell and len(cell) == len(row) else None for cell, row in pairs
                ]
    return token_columns


def _encode_exact_tags(tokens: Sequence[Span], spans: Spans) -> list[str]:
    tags = encode_tags(tokens, spans)
    if decode_tags(tokens, tags) != spans:
        raise UserError("An entity starts or ends inside a token.")
    return tags


def _split_at_entities(text: str, tokens: Sequence[str], spans: Spans) -> list[Span]:
    """Return tokens that are valid in a CoNLL line, split further at entity boundaries."""
    are_writable = all(token and token == " ".join(token.split()) for token in tokens)
    boundaries = sorted({boundary for span in spans for boundary in span[:2]})
    token_spans = compute_token_spans(tokens) if are_writable else find_token_spans(text)
    return [
        Span(*piece)
        for start, end, _ in token_spans
        for piece in pairwise(
            [start, *(boundary for boundary in boundaries if start < boundary < end), end]
        )
    ]


def _make_span_text_array(texts: Sequence[str], rows: SpanRows) -> pa.Array:
    pairs = zip(texts, rows, strict=True)
    return make_string_array(
        [text[start:end] for text, row in pairs for start, end, _ in row or ()]
    )


def _make_entity_array(texts: Sequence[str], rows: SpanRows) -> pa.Array:
    spans = SpanColumn.from_rows(rows)
    fields = {
        "start": to_arrow(spans.starts.astype(np.int64)),
        "end": to_arrow(spans.ends.astype(np.int64)),
        "label": make_string_array(spans.labels.tolist()),
        "text": _make_span_text_array(texts, rows),
    }
    return make_list_array(pa.StructArray.from_arrays(list(fields.values()), list(fields)), rows)


def _make_answer_array(texts: Sequence[str], rows: SpanRows) -> pa.Array:
    """Return the answers in the Hub's layout: a struct of two lists per row."""
    lists = [_make_span_text_array(texts, rows), to_arrow(SpanColumn.from_rows(rows).starts)]
    return pa.StructArray.from_arrays(
        [make_list_array(items, [row or () for row in rows]) for items in lists],
        ["text", "answer_start"],
        mask=to_arrow(np.array([row is None for row in rows], bool)),
    )
