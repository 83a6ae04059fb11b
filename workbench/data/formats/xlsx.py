"""Read and write Excel workbooks.

The reader takes the sheet that holds the data, or one sheet per split. Every cell is read as text.
"""

import io
from collections.abc import Iterator
from itertools import batched, chain, islice
from typing import IO, TYPE_CHECKING

import pyarrow as pa

from jobs.errors import UserError, make_choice_error
from workbench.data import split_column
from workbench.data.arrays import iter_chunks, make_string_scalar
from workbench.data.columns import count_column_names, normalize_column_name
from workbench.data.formats.header import (
    HEADER_SEARCH_ROWS,
    Header,
    Row,
    drop_repeated_headers,
    find_header,
    is_blank,
    rows_to_table,
)
from workbench.data.formats.source import SourceFile
from workbench.data.split_names import (
    SPLIT_ORDER,
    find_splits,
    get_split_role,
    is_evaluation_name,
    is_standard_name,
)
from workbench.data.tables import get_column_values, to_text

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

BATCH_SIZE = 8192
HEADER_SAMPLE_ROWS = 200

# Excel's limits.
MAX_SHEET_ROWS = 1_048_576
MAX_CELL_LENGTH = 32_767


def read(file: SourceFile) -> Iterator[pa.Table]:
    """Read a workbook. If the sheets are named after splits, add a split column."""
    file.is_spreadsheet = True
    row_counts = _load_sheets(file)
    first_names: set[str] = set()
    for sheet, split in _select_sheets(file, row_counts).items():
        rows = _iter_rows(sheet)
        first_rows = list(islice(rows, HEADER_SAMPLE_ROWS))
        if all(map(is_blank, first_rows)):
            continue
        header = find_header(file, first_rows)
        names = set(header.names)
        first_names = first_names or names
        # A test sheet may lack the label column, but a renamed column would be read as empty.
        if not (names <= first_names or first_names <= names):
            raise UserError(
                f"The sheet {sheet.name!r} has the columns {sorted(names)}, and another has "
                f"{sorted(first_names)}. Rename them, or import each sheet with --split."
            )
        data_rows = chain(first_rows[header.data_start :], rows)
        tables = _iter_tables(file, header, data_rows, row_counts[sheet])
        for table in drop_repeated_headers(file, header, tables):
            if split and split_column.SPLIT_COLUMN not in map(normalize_column_name, names):
                table = table.append_column(
                    split_column.SPLIT_COLUMN, pa.repeat(make_string_scalar(split), len(table))
                )
            yield table


def _iter_tables(
    file: SourceFile, header: Header, rows: Iterator[Row], sheet_row_count: int
) -> Iterator[pa.Table]:
    column_count = len(header.names)
    read_count = header.data_start
    blank_count = 0
    for batch in batched(rows, BATCH_SIZE, strict=False):
        for row_number, row in enumerate(batch, read_count + 1):
            if not is_blank(row[column_count:]):
                raise UserError(f"Row {row_number} has a value in a column with no name. Name it.")
        non_blank_rows = [row for row in batch if not is_blank(row)]
        read_count += len(batch)
        blank_count += len(batch) - len(non_blank_rows)
        file.progress(read_count / sheet_row_count)
        yield rows_to_table(non_blank_rows, header)
    file.note_blank_rows(blank_count)


def _load_sheets(file: SourceFile) -> dict[CalamineSheet, int]:
    """Return the visible, non-empty sheets with their row counts."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with file.open_binary() as stream:
            workbook = CalamineWorkbook.from_filelike(io.BytesIO(stream.read()))
        sheets = [
            workbook.get_sheet_by_name(metadata.name, load_merged_cells=False)
            for metadata in workbook.sheets_metadata
            if metadata.visible == SheetVisibleEnum.Visible
        ]
    except CalamineError as error:
        raise UserError(f"This cannot be read as an Excel workbook. {error}.") from None
    return {sheet: sheet.end[0] + 1 for sheet in sheets if sheet.end}


def _select_sheets(
    file: SourceFile, row_counts: dict[CalamineSheet, int]
) -> dict[CalamineSheet, str | None]:
    """Return the sheets to read, each with its split if the sheet names give the splits."""
    if len(row_counts) < 2:
        return dict.fromkeys(row_counts)
    candidates = [sheet for sheet in row_counts if _has_known_columns(file, sheet)]
    candidates = candidates or sorted(row_counts, key=row_counts.__getitem__, reverse=True)
    roles = {
        sheet: splits[0] for sheet in candidates if len(splits := find_splits(sheet.name)) == 1
    }
    requested = file.options.split or ""
    matches = [
        sheet for sheet in candidates if requested and sheet.name.lower() == requested.lower()
    ]
    matches = matches or [sheet for sheet in roles if roles[sheet] == get_split_role(requested)]
    selected: dict[CalamineSheet, str | None]
    if matches:
        selected = dict.fromkeys(matches)
    elif len(roles) < 2:
        selected = {min(candidates, key=lambda sheet: is_evaluation_name(sheet.name)): None}
    elif requested:
        raise make_choice_error("sheet", requested, [sheet.name for sheet in candidates])
    else:
        selected = {
            sheet: sheet.name if is_standard_name(sheet.name) else roles[sheet]
            for sheet in sorted(roles, key=lambda sheet: SPLIT_ORDER.index(roles[sheet]))
        }
    if len(selected) < len(row_counts):
        names = ", ".join(repr(sheet.name) for sheet in selected)
        subject = f"sheet {names} was" if len(selected) == 1 else f"sheets {names} were"
        file.notes.append(f"Only the {subject} read, of {len(row_counts)}.")
    return selected


def _has_known_columns(file: SourceFile, sheet: CalamineSheet) -> bool:
    first_rows = islice(_iter_rows(sheet), HEADER_SEARCH_ROWS)
    return count_column_names(chain.from_iterable(first_rows), file.options) > 0


def _iter_rows(sheet: CalamineSheet) -> Iterator[Row]:
    return ([_format_cell(cell) for cell in row] for row in sheet.iter_rows())


def _format_cell(cell: object) -> str:
    # Excel stores every number as a float.
    return to_text(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def write(table: pa.Table, file: IO[bytes]) -> None:
    """Write `table` as one sheet. Cells are typed, so text needs no formula guard.

    Raises:
        UserError: The table exceeds Excel's limit on rows or on cell length.
    """
    from xlsxwriter import Workbook

    if table.num_rows >= MAX_SHEET_ROWS:
        raise UserError(
            f"A sheet holds {MAX_SHEET_ROWS - 1:,} rows, and these are {table.num_rows:,}."
        )
    names = table.column_names
    batches = (
        zip(*(get_column_values(table[chunk], name) for name in names), strict=True)
        for chunk in iter_chunks(len(table))
    )
    with Workbook(file) as workbook:
        sheet = workbook.add_worksheet()
        for row, cells in enumerate(chain([names], chain.from_iterable(batches))):
            for column, cell in enumerate(cells):
                # Excel keeps only 15 significant digits, so larger numbers are written as text.
                if type(cell) in (int, float) and abs(cell) < 1e15:
                    sheet.write_number(row, column, cell)
                elif len(text := to_text(cell)) > MAX_CELL_LENGTH:
                    raise UserError(
                        f"Row {row - 1} has {len(text):,} characters in {names[column]!r}, and a "
                        f"sheet's cell holds {MAX_CELL_LENGTH:,}. Export to .jsonl instead."
                    )
                elif text:
                    sheet.write_string(row, column, text)
