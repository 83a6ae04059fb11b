"""Find and apply the column that gives each row's split, such as `split` or `subset`."""

import re
from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from jobs.errors import UserError
from workbench.data.arrays import make_string_array
from workbench.data.columns import normalize_column_name
from workbench.data.split_names import get_split_role, is_standard_name
from workbench.data.tables import is_text_field

SPLIT_COLUMN = "split"
SYNONYMS = ("splits", "splitname", "datasplit", "subset", "set", "partition", "fold", "usage")
MAX_SPLIT_COUNT = 30
SAMPLE_ROW_COUNT = 256


def find_split_column(fields: Iterable[pa.Field], tables: Iterable[pa.Table]) -> str | None:
    """Find the column that gives each row's split.

    Args:
        fields: The columns that have no other role.
        tables: The rows. They are read once.

    Returns:
        The column named `split` if it qualifies, or else the only other one that does.

    Raises:
        UserError: Several columns qualify, or a cell of the column is not a valid split name.
    """
    candidates = _collect_splits([field.name for field in fields if is_text_field(field)], tables)
    names = [name for name, splits in candidates.items() if _is_split_column(name, splits)]
    names = [name for name in names if normalize_column_name(name) == SPLIT_COLUMN][:1] or names
    # Falling back to a single train split would leak the test rows.
    if len(names) > 1:
        raise UserError(
            f"The splits could be in {' or '.join(map(repr, names))}. "
            f"Rename one to {SPLIT_COLUMN!r}, or give --split for all rows."
        )
    if not names:
        return None
    (name,) = names
    if invalid := sorted(split for split in candidates[name] if not _is_valid_name(split)):
        cause = (
            f"has {invalid[0][:40]!r}, which is not a split's name"
            if invalid[0]
            else "has empty cells"
        )
        raise UserError(f"The column {name!r} {cause}. Correct that, or give --split for all rows.")
    return name


def partition_by_split(table: pa.Table, column: str) -> Iterator[tuple[str, pa.Table]]:
    """Yield each split's rows. A column named `split` is dropped, since an export writes it."""
    cells_by_split: dict[str, list[str]] = {}
    for cell in pc.unique(table[column]).to_pylist():
        cells_by_split.setdefault(_normalize_split_name(cell), []).append(cell)
    rows = table.drop_columns(column) if normalize_column_name(column) == SPLIT_COLUMN else table
    for split, split_cells in cells_by_split.items():
        yield split, rows.filter(pc.is_in(table[column], make_string_array(split_cells)))


def _collect_splits(names: Iterable[str], tables: Iterable[pa.Table]) -> dict[str, set[str]]:
    """Return the distinct values of those columns that could hold split names."""
    candidates: dict[str, set[str]] = {name: set() for name in names}
    for table in tables if candidates else ():
        # The sample eliminates most columns before all of their cells are hashed.
        for rows in (table.slice(0, SAMPLE_ROW_COUNT), table):
            for name, splits in list(candidates.items()):
                splits.update(map(_normalize_split_name, pc.unique(rows[name]).to_pylist()))
                if len(splits) > MAX_SPLIT_COUNT or not (
                    normalize_column_name(name) in (SPLIT_COLUMN, *SYNONYMS)
                    or all(map(is_standard_name, splits - {""}))
                ):
                    del candidates[name]
        if not candidates:
            break
    return candidates


def _is_split_column(name: str, splits: set[str]) -> bool:
    """Decide by name and values. A less specific column `name` needs more typical `splits`."""
    roles = {get_split_role(split) if _is_valid_name(split) else None for split in splits if split}
    if normalize_column_name(name) == SPLIT_COLUMN:
        return any(roles)
    has_evaluation_split = bool(roles - {"train", None})
    return has_evaluation_split and (
        "train" in roles or (normalize_column_name(name) in SYNONYMS and None not in roles)
    )


def _is_valid_name(split: str) -> bool:
    return re.fullmatch(r"\w[\w.-]*", split) is not None


def _normalize_split_name(cell: str | None) -> str:
    """Lower-case standard names, since other code compares them with `train` and `test`."""
    name = (cell or "").strip()
    word = name.lower().replace(" ", "")
    return word if is_standard_name(word) else name
