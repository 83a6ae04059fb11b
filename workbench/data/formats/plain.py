"""Reader for plain text: one row per line."""

from collections.abc import Iterator

import pyarrow as pa

from workbench.data.arrays import make_string_array
from workbench.data.formats.delimited import get_first_lines
from workbench.data.formats.source import SourceFile


def read(file: SourceFile) -> Iterator[pa.Table]:
    """Read each non-blank line as a text.

    Args:
        file: The input. A note is added if it looks tab-separated.

    Yields:
        Tables with the single column `text`.

    Raises:
        UserError: The file cannot be decoded, or a line is too long.
    """
    sample = get_first_lines(file)
    if len(sample) > 1 and sum("\t" in line for line in sample) > len(sample) / 2:
        file.notes.append(
            "Each line was read as a text. If tabs separate its columns, give --format tsv."
        )
    for texts in iter_non_blank_lines(file):
        yield pa.table({"text": make_string_array(texts)})


def iter_non_blank_lines(file: SourceFile) -> Iterator[list[str]]:
    """Yield batches of non-blank lines, and note how many blank lines were skipped."""
    blank_count = 0
    for lines in file.iter_line_batches():
        non_blank_lines = [line for line in lines if line.strip()]
        blank_count += len(lines) - len(non_blank_lines)
        yield non_blank_lines
    file.note_blank_rows(blank_count)
