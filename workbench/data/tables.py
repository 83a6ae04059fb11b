"""Merge Arrow tables with different schemas, and convert their cells to text.

A column whose values have no common Arrow type stores each value as JSON, and has `JSON_MARKER` in
its metadata. The app imports this module at start-up, so its imports must stay light.
"""

import json
from collections.abc import Container, Iterable, Sequence
from dataclasses import astuple
from itertools import chain, count
from typing import Any

import pyarrow as pa

from workbench.data.arrays import make_string_array
from workbench.data.parts import Columns, Part

JSON_MARKER = b"workbench.json"

_to_json = json.JSONEncoder(ensure_ascii=False, default=str).encode


def combine_parts(parts: Sequence[Part], columns: Columns) -> pa.Table:
    """Concatenate the parts' source tables, with each role's column named as in `columns`."""
    return concatenate_tables([_rename_role_columns(part, columns) for part in parts])


def concatenate_tables(tables: Sequence[pa.Table]) -> pa.Table:
    """Concatenate `tables`, whose schemas may differ."""
    schema = unify_schemas(table.schema for table in tables)
    return pa.concat_tables(cast_to_schema(table, schema) for table in tables)


def unify_schemas(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """Return a schema that can represent every value of all `schemas`."""
    fields: dict[str, pa.Field] = {}
    for schema in schemas:
        for field in schema:
            earlier = fields.get(field.name)
            if earlier is None or pa.types.is_null(earlier.type):
                fields[field.name] = field
            elif not pa.types.is_null(field.type) and not _has_same_type(earlier, field):
                fields[field.name] = make_json_field(field.name)
    return pa.schema(field.with_nullable(True) for field in fields.values())


def cast_to_schema(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Convert `table` to a schema from `unify_schemas`. Matching columns are not copied."""
    arrays = []
    names = set(table.schema.names)
    for field in schema:
        if field.name not in names or pa.types.is_null(table[field.name].type):
            arrays.append(pa.nulls(table.num_rows, field.type))
        elif _has_same_type(table.field(field.name), field):
            arrays.append(table[field.name])
        else:
            chunks = [make_json_array(chunk.to_pylist()) for chunk in table[field.name].chunks]
            arrays.append(pa.chunked_array(chunks, pa.string()))
    return pa.Table.from_arrays(arrays, schema=schema)


def format_cell(table: pa.Table, column: str, row: int) -> str:
    """Format one cell for display: null is empty, and a list of strings is joined with commas."""
    return format_column(table.slice(row, 1), column)[0]


def format_column(table: pa.Table, column: str) -> list[str]:
    """Apply `format_cell` to every row of `column`."""
    return [
        ", ".join(value)
        if isinstance(value, list) and all(isinstance(item, str) for item in value)
        else to_text(value)
        for value in get_column_values(table, column)
    ]


def get_column_values(table: pa.Table, column: str) -> list[Any]:
    """Return `column` as Python values, decoding a JSON column."""
    cells: list[Any] = table[column].to_pylist()
    if is_json_field(table.field(column)):
        # One `json.loads` call is several times faster than one per cell.
        cells = json.loads(f"[{','.join(cell or 'null' for cell in cells)}]")
    return cells


def to_text(value: object) -> str:
    """Convert `value` to a string: None is empty, and booleans, lists and dicts become JSON."""
    if isinstance(value, bool | list | dict):
        return _to_json(value)
    return "" if value is None else str(value)


def is_text_field(field: pa.Field) -> bool:
    return bool(field.type == pa.string()) and not is_json_field(field)


def is_json_field(field: pa.Field) -> bool:
    return JSON_MARKER in (field.metadata or {})


def make_json_field(name: str) -> pa.Field:
    return pa.field(name, pa.string(), metadata={JSON_MARKER: b""})


def make_json_array(cells: Sequence[object]) -> pa.Array:
    return make_string_array([None if cell is None else _to_json(cell) for cell in cells])


def replace_column(table: pa.Table, name: str, array: pa.Array | pa.ChunkedArray) -> pa.Table:
    return table.set_column(table.schema.get_field_index(name), name, array)


def make_unique_name(name: str, used_names: Container[str]) -> str:
    """Return `name`, with a numeric suffix if it is in `used_names`."""
    candidates = chain([name], (f"{name}_{number}" for number in count(2)))
    return next(candidate for candidate in candidates if candidate not in used_names)


def deduplicate_names(names: Iterable[str]) -> list[str]:
    """Return `names`, with a numeric suffix on each repetition."""
    unique_names: dict[str, None] = {}
    for name in names:
        unique_names[make_unique_name(name, unique_names)] = None
    return list(unique_names)


def _has_same_type(first: pa.Field, second: pa.Field) -> bool:
    return bool(first.type == second.type) and is_json_field(first) == is_json_field(second)


def _rename_role_columns(part: Part, columns: Columns) -> pa.Table:
    roles = zip(astuple(part.columns), astuple(columns), strict=True)
    renames = {old: new for old, new in roles if old and new}
    names = part.source.schema.names
    # A column that has a role's name without having that role is renamed, to avoid a collision.
    for name in set(names).intersection(renames.values()).difference(renames):
        renames[name] = make_unique_name(name, [*names, *renames.values()])
    return part.source.rename_columns([renames.get(name, name) for name in names])
