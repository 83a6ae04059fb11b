"""Read and write CSV and TSV. Every cell is read as text, and the dialect is detected.

Arrow's parser is fast, but it silently repairs malformed quotes and reports no line numbers. It
therefore parses only blocks that are known to be well formed. The `csv` module parses the rest,
in strict mode.
"""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, dropwhile, islice
from typing import IO, TYPE_CHECKING, TextIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jobs.errors import UserError
from workbench.data.arrays import make_string_array
from workbench.data.columns import count_column_names, normalize_column_name
from workbench.data.formats import formulas
from workbench.data.formats.header import (
    HEADER_SEARCH_ROWS,
    Header,
    drop_repeated_headers,
    find_header,
    is_blank,
    rows_to_table,
    trim_row,
)
from workbench.data.formats.source import (
    MAX_ROW_LENGTH,
    TOO_LONG_MESSAGE,
    LineError,
    SourceFile,
    iter_lines,
    split_lines,
)
from workbench.data.tables import deduplicate_names, get_column_values, is_text_field, to_text

if TYPE_CHECKING:
    from _csv import Reader

SEPARATORS = ",\t;|"
# The ASCII unit separator, which does not occur in ordinary text.
NO_SEPARATOR = "\x1f"
HEADER_SAMPLE_ROWS = 200
MAX_TITLE_ROWS = 5
WRITE_BATCH_SIZE = 8192

_QUOTED_TEXT_PATTERN = re.compile('"[^"\n]*"|["\']')
_QUOTED_CELL_PATTERN = re.compile(r'(?<![^,\t;|\r\n])"(?:[^"]|""){0,2000}+"(?![^,\t;|\r\n])')
_UNPAIRED_TSV_QUOTE_PATTERN = re.compile(r'"(?<![^\t\r\n]")(?!(?:[^"\t\r\n]|"")*+"(?:[\t\r\n]|\Z))')
_UNCLOSED_QUOTE_MESSAGE = (
    'A quote is not closed where its cell ends. Inside a cell, write it as "".'
)


@dataclass(frozen=True)
class Dialect:
    """The syntax of a delimited file.

    Attributes:
        separator: The character between cells.
        uses_quotes: Whether double quotes delimit cells. If not, they are literal text.
        skip_initial_space: Whether spaces after a separator are ignored.
    """

    separator: str
    uses_quotes: bool = True
    skip_initial_space: bool = False

    def make_reader(self, lines: Iterator[str], *, strict: bool) -> "Reader":
        """Return a `csv.reader` over `lines` in this dialect."""
        csv.field_size_limit(MAX_ROW_LENGTH)
        return csv.reader(
            lines,
            delimiter=self.separator,
            quoting=csv.QUOTE_MINIMAL if self.uses_quotes else csv.QUOTE_NONE,
            skipinitialspace=self.skip_initial_space,
            strict=strict,
        )


def detect_dialect(file: SourceFile, default_separator: str) -> Dialect:
    """Detect the separator and the quoting of `file`, preferring `default_separator`."""
    # Prose contains many separators, so a line with known column names is a better sample.
    lines = get_first_lines(file)
    name_counts = {
        line: count_column_names(split_header_line(line), file.options) for line in lines
    }
    if any(name_counts.values()):
        header_line = max(name_counts, key=name_counts.__getitem__)
        if normalize_column_name(header_line) == normalize_column_name(file.options.text or "text"):
            # In locales where Excel separates cells by semicolons, it does not quote the commas
            # in a single-column file.
            if any(default_separator in _QUOTED_TEXT_PATTERN.sub("", line) for line in lines):
                file.notes.append("The header has one column, so each whole row is a text.")
            return Dialect(NO_SEPARATOR)
        sample = [header_line]
    else:
        sample = _get_sample_rows(file)
    dialect = sniff_dialect(sample, default_separator)
    if not _has_literal_quotes(file, dialect.separator):
        return dialect
    file.notes.append("Quotes do not pair up, so they were kept as part of the text.")
    return replace(dialect, uses_quotes=False)


def get_first_lines(file: SourceFile) -> list[str]:
    """Return the first `HEADER_SEARCH_ROWS` non-blank lines."""
    return [line for line in split_lines(file.head) if line.strip()][:HEADER_SEARCH_ROWS]


def _get_sample_rows(file: SourceFile) -> list[str]:
    """Return the first rows, with quoted cells masked so that each row is one line.

    Leading title lines are dropped. They contain none of the separators common to later rows.
    """
    masked_head = _QUOTED_CELL_PATTERN.sub("_", file.head)
    lines = [line for line in split_lines(masked_head) if line.strip()][:HEADER_SEARCH_ROWS]
    later_lines = lines[len(lines) // 2 :]
    separators = set(SEPARATORS).intersection(*later_lines) if len(later_lines) > 1 else set()
    return list(dropwhile(separators.isdisjoint, lines)) if separators else lines


def split_header_line(line: str) -> list[str]:
    """Split a possible header line on all known separators, and remove its quotes."""
    return re.split(f"[{SEPARATORS}]", line.replace('"', ""))


def sniff_dialect(lines: Sequence[str], default_separator: str) -> Dialect:
    """Detect the separator of `lines` with `csv.Sniffer`, preferring `default_separator`."""
    sniffer = csv.Sniffer()
    sniffer.preferred = [default_separator, *SEPARATORS]
    try:
        # Quotes are masked, because the sniffer takes any character next to one as the separator.
        dialect = sniffer.sniff(_QUOTED_TEXT_PATTERN.sub("_", "\n".join(lines)), SEPARATORS)
    except csv.Error:  # The file has one column.
        return Dialect(default_separator)
    return Dialect(dialect.delimiter, skip_initial_space=dialect.skipinitialspace)


def _has_literal_quotes(file: SourceFile, separator: str) -> bool:
    """Return whether every line is a complete row, and some cell has an unclosed quote."""
    if file.head.startswith('"') and count_column_names(file.head.split('"')[1:2], file.options):
        return False
    separator_counts: set[int] = set()
    has_unpaired_quote = False
    for block in file.scan_blocks():
        separator_counts |= {line.count(separator) for line in split_lines(block) if line.strip()}
        if len(separator_counts) > 1:
            return False
        has_unpaired_quote = has_unpaired_quote or _has_unpaired_quote(block, separator)
    # A single-column file has no separators to show that a line is a complete row.
    return has_unpaired_quote and separator_counts != {0}


def _has_unpaired_quote(block: str, separator: str) -> bool:
    # TSV is often written without quoting, so quotes on different lines do not form a pair.
    if separator == "\t":
        return _UNPAIRED_TSV_QUOTE_PATTERN.search(block) is not None
    return '"' in block and not is_well_quoted(make_string_array([block + "\n"]), separator)


def is_well_quoted(block: pa.Array, separator: str) -> bool:
    """Return whether all quoted cells are closed correctly. `block` holds a single string."""
    escaped = re.escape(separator)
    cell_pattern = rf'"(?:[^"]|"")*"|[^"{escaped}\r\n][^{escaped}\r\n]*'
    block_pattern = rf"^(?:(?:{cell_pattern})?[{escaped}\r\n])*$"
    return bool(pc.match_substring_regex(block, block_pattern)[0].as_py())


def read_csv(file: SourceFile) -> Iterator[pa.Table]:
    """Read a delimited file whose separator defaults to a comma."""
    return _read_delimited(file, ",")


def read_tsv(file: SourceFile) -> Iterator[pa.Table]:
    """Read a delimited file whose separator defaults to a tab."""
    return _read_delimited(file, "\t")


def can_read(file: SourceFile) -> bool:
    """Return whether a text file is a table. Excel saves tab-separated files as `.txt`."""
    lines = get_first_lines(file)
    if lines and "\t" in lines[0]:
        has_column_numbers = any(column.isdecimal() for column in file.options.roles.values())
        if has_column_numbers or count_column_names(lines[0].split("\t"), file.options):
            return True
    return any(
        count_column_names(split_header_line(line), file.options) > 1
        for line in lines[:MAX_TITLE_ROWS]
    )


def _read_delimited(file: SourceFile, default_separator: str) -> Iterator[pa.Table]:
    dialect = detect_dialect(file, default_separator)
    try:
        with file.open_text() as stream:
            first_rows = list(
                islice(dialect.make_reader(iter_lines(stream), strict=False), HEADER_SAMPLE_ROWS)
            )
    except csv.Error:
        raise UserError(f"{TOO_LONG_MESSAGE} A quote may not be closed.") from None
    if all(map(is_blank, first_rows)):
        return
    header = find_header(file, first_rows)
    file.is_spreadsheet = True
    # `write` quotes every column name, which identifies a possible export.
    quoted_names = dialect.separator.join(f'"{name}"' for name in header.names)
    file.has_quoted_header = file.head.startswith(quoted_names)
    names = formulas.remove_guards(make_string_array(header.names)).to_pylist()
    tables = _iter_tables(file, dialect, header)
    if not file.has_quoted_header:
        tables = drop_repeated_headers(file, header, tables)
    elif not file.keep_guards:
        tables = (
            pa.table(list(map(formulas.remove_guards, table.columns)), names) for table in tables
        )
    yield from (table.rename_columns(deduplicate_names(names)) for table in tables)


def _iter_tables(file: SourceFile, dialect: Dialect, header: Header) -> Iterator[pa.Table]:
    """Parse the rows below the header, one table per block."""
    with file.open_text() as stream:
        header_reader = dialect.make_reader(iter_lines(stream), strict=False)
        for _ in range(header.data_start):
            next(header_reader)
        line_number = header_reader.line_num + 1
        blank_count = 0
        for block in file.iter_blocks(stream):
            file.report_progress(stream)
            if (table := _parse_with_arrow(block, dialect, header)) is not None:
                line_number += block.count("\n")
                yield table
                continue
            rows = []
            for cells, line_count in _parse_strictly(block, stream, dialect, line_number):
                if is_blank(cells):
                    blank_count += 1
                else:
                    rows.append(trim_row(cells, header, line_number))
                line_number += line_count
            yield rows_to_table(rows, header)
    file.note_blank_rows(blank_count)


def _parse_with_arrow(block: str, dialect: Dialect, header: Header) -> pa.Table | None:
    """Parse `block`, or return None unless all rows are complete, well quoted and non-blank."""
    # Arrow would drop a byte-order mark at the start of any block.
    if dialect.skip_initial_space or block[0] == "\ufeff" or block[-1] != "\n":
        return None
    data = make_string_array([block])
    if dialect.uses_quotes and not is_well_quoted(data, dialect.separator):
        return None
    with suppress(pa.ArrowInvalid):
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data[0].as_buffer()),
            pyarrow.csv.ReadOptions(
                column_names=header.names, block_size=data.nbytes, use_threads=False
            ),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.separator,
                quote_char='"' if dialect.uses_quotes else False,
                newlines_in_values=True,
                ignore_empty_lines=False,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(header.names, pa.string())),
        )
        if any(_has_no_blank_cells(column) for column in table.columns):
            return table
    return None


def _has_no_blank_cells(column: pa.ChunkedArray) -> bool:
    return bool(pc.min(pc.binary_length(pc.utf8_ltrim_whitespace(column))).as_py())


def _parse_strictly(
    block: str, stream: TextIO, dialect: Dialect, first_line_number: int
) -> Iterator[tuple[list[str], int]]:
    """Yield the cells and the line count of each row that starts in `block`.

    The last row may continue in `stream`.
    """
    lines = io.StringIO(block, newline="").readlines()
    reader = dialect.make_reader(chain(lines, iter_lines(stream)), strict=True)
    while (start := reader.line_num) < len(lines):
        try:
            cells = next(reader)
        except csv.Error as error:
            message = TOO_LONG_MESSAGE if "limit" in str(error) else _UNCLOSED_QUOTE_MESSAGE
            raise LineError(first_line_number + start, message) from None
        yield cells, reader.line_num - start


def write(separator: str, table: pa.Table, file: IO[bytes]) -> None:
    """Write `table` with a header, escaping any text that a spreadsheet would run as a formula."""
    names = table.schema.names
    guarded_names = formulas.add_guards(make_string_array(names)).to_pylist()
    for start in range(0, max(1, table.num_rows), WRITE_BATCH_SIZE):
        batch = table.slice(start, WRITE_BATCH_SIZE)
        options = pyarrow.csv.WriteOptions(include_header=start == 0, delimiter=separator)
        output = pa.table([_format_column(batch, name) for name in names], guarded_names)
        pyarrow.csv.write_csv(output, file, options)


def _format_column(table: pa.Table, name: str) -> pa.Array | pa.ChunkedArray:
    field = table.field(name)
    if pa.types.is_integer(field.type) or pa.types.is_floating(field.type):
        return table[name]
    if is_text_field(field):
        return formulas.add_guards(table[name])
    return formulas.add_guards(
        make_string_array([to_text(value) for value in get_column_values(table, name)])
    )
