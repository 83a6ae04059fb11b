"""Detect the header among the first rows of a spreadsheet or a delimited file."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, mode

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from workbench.data.arrays import make_string_array, to_arrow, to_numpy
from workbench.data.columns import (
    ImportOptions,
    count_column_names,
    is_text_name,
    normalize_column_name,
)
from workbench.data.formats.source import LineError, SourceFile, check_column_count
from workbench.data.tables import deduplicate_names

HEADER_SEARCH_ROWS = 30

Row = Sequence[str]


@dataclass(frozen=True)
class Header:
    """A table's column names, and the index of its first data row (0 if it has no header)."""

    names: list[str]
    data_start: int


def find_header(file: SourceFile, rows: Sequence[Row]) -> Header:
    """Find the header row, or generate column names if there is none.

    Args:
        file: The input. Its `notes` and `headerless` are updated.
        rows: The file's first rows, of which at least one is not blank.
    """
    row_widths = [_get_used_width(row) for row in rows]
    typical_width = mode(width for width in row_widths if width)
    has_column_numbers = any(column.isdecimal() for column in file.options.roles.values())
    column_count = max(*row_widths, mode(len(row) for row in rows if row))
    check_column_count(max(row_widths))
    known_names = file.headerless if len(file.headerless) == column_count else ()
    file.headerless = ()
    may_be_headerless = has_column_numbers or bool(known_names)
    header_index = _find_header_by_names(rows, file.options, may_be_headerless=may_be_headerless)
    is_ambiguous = header_index is None and (may_be_headerless or max(row_widths) == 1)
    if is_ambiguous and not _has_header_like_first_row(rows):
        file.notes.append("There is no header, so the first row was read as data.")
        if column_count == 1:
            return Header(["text"], 0)
        names = _generate_column_names(column_count, known_names, file.options)
        file.headerless = names
        return Header(names, 0)
    if header_index is None:
        header_index = next(i for i, width in enumerate(row_widths) if width >= typical_width)
    # A trailing separator on every line creates a column with no name and no values.
    cells = [cell.strip() for cell in rows[header_index][: max(row_widths[header_index:])]]
    names = deduplicate_names(cell or f"column {number}" for number, cell in enumerate(cells, 1))
    preview = repr(", ".join(cells)[:60])
    if skipped_count := sum(map(bool, row_widths[:header_index])):
        file.notes.append(f"Rows above the header, {preview}, skipped: {skipped_count}.")
    elif is_ambiguous or (has_column_numbers and count_column_names(cells, file.options) < 2):
        file.notes.append(f"The first row, {preview}, was read as the header.")
    return Header(names, header_index + 1)


def is_blank(row: Row) -> bool:
    """Return whether all cells are empty or whitespace."""
    return not "".join(row).strip()


def trim_row(row: Row, header: Header, line_number: int) -> Row:
    """Drop trailing blank cells. Raise `LineError` unless one cell per column remains."""
    column_count = len(header.names)
    if len(row) < column_count or not is_blank(row[column_count:]):
        noun = "cells" if len(row) > 1 else "cell"
        raise LineError(
            line_number,
            f"The row has {len(row)} {noun} instead of {column_count}, "
            f"and starts {row[0][:30]!r}. "
            "A text or a label set with separators or line breaks must be in quotes.",
        )
    return row[:column_count]


def rows_to_table(rows: Sequence[Row], header: Header) -> pa.Table:
    """Convert `rows` to a table of string columns."""
    return pa.table(
        {
            name: make_string_array([row[index] for row in rows])
            for index, name in enumerate(header.names)
        }
    )


def drop_repeated_headers(
    file: SourceFile, header: Header, tables: Iterable[pa.Table]
) -> Iterator[pa.Table]:
    """Drop the rows that repeat the header, as in a concatenation of several files."""
    header_keys = list(map(normalize_column_name, header.names))
    can_repeat = header.data_start > 0 and len(header_keys) > 1
    repeat_count = 0
    for table in tables:
        if can_repeat and (indices := _find_repeated_headers(table, header_keys)):
            repeat_count += len(indices)
            table = table.filter(to_arrow(~np.isin(np.arange(len(table)), indices)))
        yield table
    if repeat_count:
        file.notes.append(f"Rows that repeat the header skipped: {repeat_count:,}.")


def _generate_column_names(
    column_count: int, known_names: Sequence[str], options: ImportOptions
) -> list[str]:
    """Name each column by the role that `options` gives its number, or else by `known_names`."""
    roles = {column: role for role, column in options.roles.items()}
    names = {
        str(number): name
        for number, name in enumerate(known_names, 1)
        if name not in roles.values()
    }
    names |= roles
    return [names.get(str(number), f"column {number}") for number in range(1, column_count + 1)]


def _find_repeated_headers(table: pa.Table, header_keys: Sequence[str]) -> list[int]:
    # Few cells in the largest column are as short as its name, so this is the fastest prefilter.
    name = max(table.column_names, key=lambda name: table[name].nbytes)
    indices = np.flatnonzero(to_numpy(pc.binary_length(table[name])) < len(name.encode()) + 8)
    short_cells = table[name].take(to_arrow(indices))
    pattern = r"[\s_-]*".join(map(re.escape, normalize_column_name(name)))
    indices = indices[to_numpy(pc.match_substring_regex(short_cells, pattern, ignore_case=True))]
    columns = [column.take(to_arrow(indices)).to_pylist() for column in table.columns]
    return [
        index
        for index, *cells in zip(indices.tolist(), *columns, strict=True)
        if list(map(normalize_column_name, cells)) == header_keys
    ]


def _find_header_by_names(
    rows: Sequence[Row], options: ImportOptions, *, may_be_headerless: bool
) -> int | None:
    """Return the index of the row with the most known column names and only titles above it.

    If `may_be_headerless`, preceding rows with as many cells are more likely data than titles.
    """
    cell_counts = [sum(bool(cell.strip()) for cell in row) for row in rows]
    scores = {}
    for index, row in enumerate(rows[:HEADER_SEARCH_ROWS]):
        if not (name_count := count_column_names(row, options)):
            continue
        follows_titles = all(count < cell_counts[index] for count in cell_counts[:index])
        follows_blank = not cell_counts[index - 1]
        if name_count > 1:
            is_header = follows_titles or follows_blank or not may_be_headerless
        elif index == 0 and max(cell_counts) == 1 and is_text_name("".join(row), options):
            is_header = True
        elif any(count_column_names(set(row) & set(other), options) for other in rows[index + 1 :]):
            is_header = False  # The name recurs, so it is a label in a headerless file.
        elif max(cell_counts) == 1:
            is_header = follows_titles or follows_blank or _is_text_column(rows[index:], options)
        else:
            is_header = follows_titles or (follows_blank and not may_be_headerless)
        if is_header:
            scores[index] = (name_count, cell_counts[index])
    return max(scores, key=scores.__getitem__, default=None)


def _is_text_column(rows: Sequence[Row], options: ImportOptions) -> bool:
    """Return whether `rows` hold the name of a text column and then mostly multi-word texts."""
    name, *texts = ("".join(row).strip() for row in rows if not is_blank(row))
    return is_text_name(name, options) and sum(" " in text for text in texts) * 2 > len(texts)


def _has_header_like_first_row(rows: Sequence[Row]) -> bool:
    """Return whether the first row holds identifiers that never recur, above a column of prose."""
    first_row, *other_rows = rows
    columns = list(zip(*(row for row in other_rows if not is_blank(row)), strict=False))
    named_columns = list(zip(first_row, columns, strict=False))
    if not all(
        re.fullmatch(r"([^\W\d]\w*)?", name) and name not in cells for name, cells in named_columns
    ):
        return False
    has_prose = any(
        name and fmean(" " in cell for cell in cells) >= 0.9 for name, cells in named_columns
    )
    # A unique value in the first row is significant only if the later labels do recur.
    has_recurring_values = any(len(set(cells)) * 5 <= len(cells) for cells in columns)
    return has_prose and (len(first_row) == 1 or has_recurring_values)


def _get_used_width(row: Row) -> int:
    """Return the number of cells up to and including the last non-blank one."""
    return max((number for number, cell in enumerate(row, 1) if cell.strip()), default=0)
