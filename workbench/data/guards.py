"""Decide whether the apostrophe in a cell such as `'@user` is a CSV formula guard or text.

Another program may have saved an export again, in any format, so the file's format is weak
evidence. The rows that the workspace already has are checked first.
"""

from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.data.arrays import Hashes, isin_hashes
from workbench.data.formats import formulas
from workbench.data.formats.source import SourceFile
from workbench.data.part_writer import compute_content_hashes
from workbench.data.parts import Columns
from workbench.data.tables import is_text_field

# Yields the content hashes of rows imported earlier, in groups, the most relevant first.
type KnownContentHashes = Callable[[], Iterable[Hashes]]

# Ordinary text does not match: it may start with `'-` and a word, or be a closed quotation.
_UNMISTAKABLE_GUARD = r"(?s)^'([=+@]([^']|\b'\b)*|-[\d.]*)$"


def has_guards(
    tables: Iterable[pa.Table],
    columns: Columns,
    file: SourceFile | None,
    known_contents: KnownContentHashes,
    notes: list[str],
) -> bool:
    """Decide whether a source's leading apostrophes are formula guards.

    Args:
        tables: The source's rows. They are read up to twice.
        columns: The columns' roles.
        file: The file that they were read from, if any.
        known_contents: The rows that the workspace has.
        notes: Receives a note unless the source is clearly an export, or clearly not one.

    Returns:
        Whether `remove_guards` should be applied to the rows.
    """
    is_spreadsheet = file is not None and file.is_spreadsheet
    text_names = list(filter(None, [columns.text, columns.pair]))
    guarded_count = 0
    is_unmistakable = False
    literal_hashes = []
    unguarded_hashes = []
    for table in tables:
        masks = {
            name: formulas.is_guarded(table[name])
            for name in _get_text_columns(table)
            if is_spreadsheet or name in text_names
        }
        masks = {name: mask for name, mask in masks.items() if pc.any(mask).as_py()}
        for name, mask in masks.items():
            cells = table[name].filter(mask)
            guarded_count += len(cells)
            is_unmistakable |= pc.any(pc.match_substring_regex(cells, _UNMISTAKABLE_GUARD)).as_py()
        if masks and set(text_names) <= set(_get_text_columns(table)):
            texts = table.select(text_names).drop_null()
            literal = compute_content_hashes(texts, columns)
            unguarded = compute_content_hashes(remove_guards(texts), columns)
            literal_hashes.append(literal[literal != unguarded])
            unguarded_hashes.append(unguarded[literal != unguarded])
    if not guarded_count:
        return False

    if any(map(len, literal_hashes)):
        for known in known_contents():
            literal_count = isin_hashes(np.concatenate(literal_hashes), known).sum()
            unguarded_count = isin_hashes(np.concatenate(unguarded_hashes), known).sum()
            if literal_count or unguarded_count:
                return bool(unguarded_count > literal_count)
    if file is None or not is_spreadsheet:
        return False
    # An export guards every formula, and quotes every column name.
    could_be_export = not _has_unguarded_formula(tables, text_names)
    if could_be_export and file.has_quoted_header:
        return True
    is_export = could_be_export and is_unmistakable
    action = "removed as a CSV export's formula guards" if is_export else "kept as text"
    notes.append(f"Apostrophes {action}, before = + - or @: {guarded_count:,}.")
    return is_export


def remove_guards(table: pa.Table) -> pa.Table:
    """Return `table` without the formula guards in its text columns."""
    for name in _get_text_columns(table):
        table = table.set_column(
            table.column_names.index(name), table.field(name), formulas.remove_guards(table[name])
        )
    return table


def _get_text_columns(table: pa.Table) -> list[str]:
    return [field.name for field in table.schema if is_text_field(field)]


def _has_unguarded_formula(tables: Iterable[pa.Table], names: list[str]) -> bool:
    return any(
        pc.any(formulas.is_unguarded_formula(table[name])).as_py()
        for table in tables
        for name in _get_text_columns(table)
        if name in names
    )
