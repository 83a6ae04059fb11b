"""File format readers and format detection.

To add a format, write a module with a `read` function and add an entry to `FORMATS`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa

from jobs.errors import UserError, make_choice_error
from workbench.data.formats import (
    alta,
    annotation_tools,
    conll,
    conllu,
    delimited,
    directories,
    factkg,
    fasttext,
    json,
    parquet,
    plain,
    squad,
    xlsx,
)
from workbench.data.formats.source import SourceFile, check_cell_lengths, check_column_count


@dataclass(frozen=True)
class Format:
    """A readable file format.

    Attributes:
        read: Yields a file's rows in batches. The columns may differ between batches.
        suffixes: The file suffixes that select this format.
        can_read: Detects the format from a file's first lines. It is called for plain text
            files, for unknown suffixes and for `shared_suffixes`.
        shared_suffixes: Suffixes of other formats that this format also uses.
    """

    read: Callable[[SourceFile], Iterator[pa.Table]]
    suffixes: tuple[str, ...]
    can_read: Callable[[SourceFile], bool] = lambda file: False
    shared_suffixes: tuple[str, ...] = ()


# Content detection tries the formats in this order.
FORMATS = {
    "fasttext": Format(fasttext.read, (".ft",), fasttext.can_read),
    "squad": Format(squad.read, (), squad.can_read, (".json",)),
    **{
        name: Format(partial(annotation_tools.read, name), (), tool.can_read, tool.SUFFIXES)
        for name, tool in annotation_tools.TOOLS.items()
    },
    "conll": Format(
        conll.read,
        (".conll", ".iob", ".iob2", ".bio", ".bioes"),
        conll.can_read,
        (".tsv", ".tab"),
    ),
    "json": Format(json.read_document, (".json",)),
    "jsonl": Format(json.read, (".jsonl", ".ndjson"), json.can_read),
    "tsv": Format(delimited.read_tsv, (".tsv", ".tab"), delimited.can_read),
    "csv": Format(delimited.read_csv, (".csv",)),
    "alta": Format(alta.read, ()),
    "factkg": Format(factkg.read, (".pickle", ".pkl")),
    "parquet": Format(parquet.read, (".parquet", ".pq")),
    "xlsx": Format(xlsx.read, (".xlsx",)),
    "conllu": Format(conllu.read, (".conllu",)),
    "text": Format(plain.read, (".txt", ".text")),
}


def get_format_suffix(path: Path) -> str:
    """Return the lower-case suffix of `path`, ignoring a trailing `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read(file: SourceFile) -> Iterator[pa.Table]:
    """Read a file in any supported format, or a directory of text files.

    Args:
        file: The input. Its format is detected unless `file.options.format` is set.

    Yields:
        Non-empty batches of rows.

    Raises:
        UserError: The format is unknown, or the input is malformed or exceeds a size limit.
    """
    read_tables = directories.read if file.path.is_dir() else _detect_format(file).read
    column_names: set[str] = set()
    for table in read_tables(file):
        column_names.update(table.column_names)
        check_column_count(len(column_names))
        check_cell_lengths(table)
        if table.num_rows:
            yield table


def _detect_format(file: SourceFile) -> Format:
    if format_name := file.options.format:
        if format_name.lower() not in FORMATS:
            raise make_choice_error("--format", format_name, FORMATS)
        return FORMATS[format_name.lower()]
    suffix = get_format_suffix(file.path)
    candidates = list(FORMATS.values())
    by_suffix = next((format for format in candidates if suffix in format.suffixes), None)
    if by_suffix not in (None, FORMATS["text"]):
        candidates = [format for format in candidates if suffix in format.shared_suffixes]
    detected_format = next((format for format in candidates if format.can_read(file)), by_suffix)
    if detected_format is None:
        raise UserError(
            f"Cannot infer the format from the file name. Give --format: {', '.join(FORMATS)}."
        )
    return detected_format
