"""The `grouped_by` column, in which an export records the name of its group column."""

from collections.abc import Iterable, Sequence

import pyarrow as pa

from workbench.data.arrays import make_string_scalar
from workbench.data.columns import GROUP_NAMES, normalize_column_name
from workbench.data.examples import TaskKind
from workbench.data.parts import GENERATED_BY

MARKER_COLUMN = "grouped_by"
PAIR_ID_COLUMN = "pair_id"


def read_marker(names: Sequence[str], tables: Iterable[pa.Table]) -> str | None:
    """Return the column that the first row's `MARKER_COLUMN` names, if it is one of `names`."""
    if MARKER_COLUMN not in names:
        return None
    name = next(iter(tables))[MARKER_COLUMN][0].as_py()
    return str(name) if name in names and name != MARKER_COLUMN else None


def find_by_name(names: Sequence[str], kind: TaskKind | None) -> list[str]:
    """Return those of `names` that an import for the task `kind` recognizes as the group column."""
    if matches := [name for name in names if normalize_column_name(name) in GROUP_NAMES[0]]:
        return matches
    if kind == "qa":
        return [name for name in names if normalize_column_name(name) == "title"][:1]
    return [PAIR_ID_COLUMN] if {PAIR_ID_COLUMN, GENERATED_BY} <= set(names) else []


def add_marker(table: pa.Table, group: str | None, kind: TaskKind) -> pa.Table:
    """Return `table` with a `MARKER_COLUMN`, unless an import finds `group` by its name."""
    names = table.column_names
    if group not in names or MARKER_COLUMN in names or find_by_name(names, kind) == [group]:
        return table
    return table.append_column(MARKER_COLUMN, pa.repeat(make_string_scalar(str(group)), len(table)))
