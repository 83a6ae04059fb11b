"""Read a claim's entity and relation columns, which models receive along with its text.

A claim's reasoning types are never passed to a model.
"""

import re
from collections.abc import Iterable

import pyarrow as pa

from workbench.data.columns import normalize_column_name
from workbench.data.examples import Links
from workbench.data.span_cells import read_cells
from workbench.data.tables import to_text

ENTITY_COLUMNS = ("entities", "entityset")
RELATION_COLUMNS = ("relations",)
# An export marks the rows whose entities an annotator has set, so that no others are linked.
COMPLETE_COLUMN = "entities_complete"
REASONING_COLUMNS = ("reasoning",)
NEGATION = re.compile(r"\b(?:not|no|never|cannot)\b|n['’]t\b", re.IGNORECASE)


def find_column(names: Iterable[str], candidates: tuple[str, ...]) -> str | None:
    """Return the first of `names` whose normalized form is in `candidates`, if any."""
    return next((name for name in names if normalize_column_name(name) in candidates), None)


def find_link_columns(names: Iterable[str]) -> list[str]:
    """Return those of `names` that `read_links` reads."""
    return [
        name
        for name in names
        if normalize_column_name(name)
        in (*ENTITY_COLUMNS, *RELATION_COLUMNS, normalize_column_name(COMPLETE_COLUMN))
    ]


def read_links(table: pa.Table) -> list[Links]:
    """Return the `Links` of each row of `table`."""
    entities = _read_list_column(table, ENTITY_COLUMNS, "")
    relations = _read_list_column(table, RELATION_COLUMNS, ",")
    flags = _read_list_column(table, (normalize_column_name(COMPLETE_COLUMN),), "")
    complete = [[*map(str.lower, flag)] == ["true"] for flag in flags]
    return list(map(Links, entities, relations, complete, strict=True))


def parse_name_list(text: str, separator: str = "") -> list[str]:
    """Split `text` at `;`, `|`, newlines and `separator`, except inside a quoted literal."""
    matches = re.findall(rf'(?:"[^"]*"|[^;|\n{separator}])+', text)
    return [*filter(None, map(str.strip, matches))]


def _read_list_column(
    table: pa.Table, candidates: tuple[str, ...], separator: str
) -> list[tuple[str, ...]]:
    if (name := find_column(table.column_names, candidates)) is None:
        return [()] * table.num_rows
    rows = (
        cell if isinstance(cell, list) else parse_name_list(to_text(cell), separator)
        for cell in read_cells(table, name)
    )
    return [tuple(filter(None, (to_text(item).strip() for item in row))) for row in rows]
