"""Readers for triples in TSV, CSV, N-Triples, Turtle and FactKG's pickle format."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import batched, takewhile
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from jobs.errors import UserError, make_choice_error
from workbench.data.arrays import (
    compute_start_offsets,
    infer_array,
    make_string_array,
    to_arrow,
    to_numpy,
)
from workbench.data.formats import get_format_suffix
from workbench.data.formats.delimited import (
    Dialect,
    get_first_lines,
    sniff_dialect,
    split_header_line,
)
from workbench.data.formats.factkg import load_restricted_pickle
from workbench.data.formats.header import HEADER_SEARCH_ROWS
from workbench.data.formats.source import (
    TOO_LONG_MESSAGE,
    LineError,
    SourceFile,
    check_cell_lengths,
    strip_byte_order_marks,
)

ROLES = ("head", "relation", "tail")
# The accepted header names for each role, in order of preference.
HEADER_ALIASES = (
    ("head", "subject", "source", "from", "s", "h"),
    ("relation", "predicate", "property", "relationship", "edge", "rel", "p", "r"),
    ("tail", "object", "target", "to", "o", "t"),
)
# Heads, relations and tails.
TripleBatch = tuple[pa.Array, pa.Array, pa.Array]
GRAPH_FORMATS = {
    "tsv": (".tsv", ".tab", ".txt"),
    "csv": (".csv",),
    "nt": (".nt",),
    "turtle": (".ttl",),
    "pickle": (".pickle", ".pkl"),
}
BATCH_SIZE = 200_000


class ColumnLayout(NamedTuple):
    """The column indices of the head, relation and tail, among `width` columns.

    `skip` is the number of lines before the first triple.
    """

    order: list[int]
    width: int
    skip: int


def read_delimited_triples(file: SourceFile, default_separator: str) -> Iterator[TripleBatch]:
    """Yield the triples of a delimited file, which has one per line.

    Other columns are allowed if a header names the head, relation and tail.
    """
    first_data_lines = [line for line in get_first_lines(file) if not line.startswith("#")]
    sample = [line for line in first_data_lines if _parse_header(split_header_line(line))][
        :1
    ] or first_data_lines
    # Entity names often contain commas, but never tabs.
    has_tabs = any("\t" in line for line in sample)
    dialect = Dialect("\t") if has_tabs else sniff_dialect(sample, default_separator)
    line_offset = 0
    layout = None
    with file.open_text() as stream:
        for block in file.iter_blocks(stream):
            file.report_progress(stream)
            text = (
                strip_byte_order_marks(block)
                .replace("\r\n", "\n")
                .replace("\r", "\n")
                .removesuffix("\n")
            )
            lines = pc.split_pattern(make_string_array([text]), "\n").flatten()
            cells = _split_cells(lines, dialect, line_offset)
            lines = pc.utf8_trim_whitespace(lines)
            sizes = to_numpy(pc.list_value_length(cells))
            skipped = to_numpy(pc.binary_length(pc.utf8_ltrim(lines, f" {dialect.separator}"))) == 0
            skipped |= to_numpy(pc.starts_with(lines, "#")) & (sizes == 1)
            if layout is None and not skipped.all():
                layout = _detect_layout(
                    cells, np.flatnonzero(~skipped)[:HEADER_SEARCH_ROWS].tolist()
                )
                skipped[: layout.skip] = True
            kept = np.flatnonzero(~skipped)
            if layout and len(kept):
                quoted = dialect.separator == "\t" and '"' in text
                yield _extract_triples(
                    cells.take(to_arrow(kept)), layout, line_offset + kept + 1, quoted
                )
            line_offset += len(lines)


def _split_cells(lines: pa.Array, dialect: Dialect, line_offset: int) -> pa.Array:
    """Split lines into cells. In TSV, quotes are part of a name, and mark a literal."""
    if dialect.separator == "\t":
        return pc.split_pattern(lines, "\t")
    rows: list[list[str]] = []
    with suppress(csv.Error):
        reader = dialect.make_reader(iter(lines.to_pylist()), strict=True)
        # Stop at an unclosed quote, which would consume the following lines.
        rows.extend(takewhile(lambda _: reader.line_num == len(rows) + 1, reader))
    if len(rows) < len(lines):
        raise LineError(line_offset + len(rows) + 1, "A quote is not closed where its cell ends.")
    return infer_array(rows)


def _detect_layout(cells: pa.Array, line_indices: list[int]) -> ColumnLayout:
    """Use the header if there is one. Only title lines, with under three cells, may precede it."""
    for line in line_indices:
        row = [cell.strip() for cell in cells[line].as_py()]
        if order := _parse_header(row):
            return ColumnLayout(order, len(row), line + 1)
        if sum(map(bool, row)) >= 3:
            break
    return ColumnLayout([0, 1, 2], 3, 0)


def _extract_triples(
    rows: pa.Array, layout: ColumnLayout, line_numbers: NDArray[np.intp], quoted: bool
) -> TripleBatch:
    """Extract the three columns. Raise an error for the first malformed row."""
    sizes = to_numpy(pc.list_value_length(rows))
    flat = pc.utf8_trim_whitespace(rows.flatten())
    starts = compute_start_offsets(sizes)
    filled = to_numpy(pc.binary_length(flat)) > 0
    # Separators may end a line, but no value may lie beyond the columns.
    beyond = np.arange(len(flat)) - np.repeat(starts, sizes) >= layout.width
    malformed = (sizes <= max(layout.order)) | np.logical_or.reduceat(filled & beyond, starts)
    if malformed.any():
        row = int(malformed.argmax())
        cause = "Expected three cells, or as many as the header names, but got"
        raise LineError(int(line_numbers[row]), f"{cause} {rows[row].as_py()!r:.80}.")
    indices = (starts[:, None] + layout.order).ravel()
    if (empty := ~filled[indices]).any():
        cell = int(empty.argmax())
        raise LineError(int(line_numbers[cell // 3]), f"The triple's {ROLES[cell % 3]} is empty.")
    flat = flat.take(to_arrow(indices))
    flat = _unquote_cells(flat) if quoted else flat
    return tuple(flat.take(to_arrow(np.arange(role, len(flat), 3))) for role in range(3))


def _unquote_cells(cells: pa.Array) -> pa.Array:
    """Remove the quotes that a spreadsheet or R adds.

    A relation is never a literal, so a row with three quoted cells was quoted by its writer.
    """
    quoted = to_numpy(pc.match_substring_regex(cells, '^".*"$')).reshape(-1, 3)
    wrapped = np.repeat(quoted.all(axis=1), 3) | to_numpy(pc.starts_with(cells, '"""'))
    unquoted = pc.replace_substring(pc.utf8_slice_codeunits(cells, 1, -1), '""', '"')
    return pc.if_else(to_arrow(wrapped & quoted.ravel()), unquoted, cells)


def _parse_header(cells: list[str]) -> list[int]:
    """Return the indices of the head, relation and tail, or [] if `cells` is not a header."""
    names = [cell.strip(' "').lower() for cell in cells]
    # A column named `source` may hold provenance, so the unambiguous names take precedence.
    indices = [
        [names.index(name) for name in aliases if name in names] for aliases in HEADER_ALIASES
    ]
    return [matches[0] for matches in indices] if all(indices) else []


def detect_graph_format(file: SourceFile) -> str:
    """Return the name of the file's format, from the `format` option or else the suffix."""
    by_suffix = (
        name for name, suffixes in GRAPH_FORMATS.items() if get_format_suffix(file.path) in suffixes
    )
    if (
        name := file.options.format or next(by_suffix, get_format_suffix(file.path))
    ) not in GRAPH_FORMATS:
        raise make_choice_error("graph format", name, GRAPH_FORMATS, "Give one with --format.")
    return name


def read_triples(file: SourceFile) -> Iterator[TripleBatch]:
    """Yield the file's triples in batches."""
    name = detect_graph_format(file)
    if name in ("tsv", "csv"):
        return read_delimited_triples(file, "," if name == "csv" else "\t")
    return _batch_triples(_read_pickle(file) if name == "pickle" else _read_rdf(file, name))


def _read_rdf(file: SourceFile, name: str) -> Iterator[tuple[str, str, str]]:
    """Yield RDF triples. A literal keeps its quotes, and loses its language and datatype."""
    import pyoxigraph as rdf

    def format_term(node: object) -> str:
        return f'"{node.value}"' if isinstance(node, rdf.Literal) else str(node)

    rdf_format = rdf.RdfFormat.N_TRIPLES if name == "nt" else rdf.RdfFormat.TURTLE
    try:
        with file.open_text() as stream:
            for quad in rdf.parse(stream, rdf_format, base_iri="file:///", lenient=True):
                yield (
                    format_term(quad.subject),
                    format_term(quad.predicate),
                    format_term(quad.object),
                )
    except MemoryError:  # The parser's limit on the length of a term.
        raise UserError(TOO_LONG_MESSAGE) from None
    except SyntaxError as error:
        raise LineError(error.lineno or 1, str(error.msg).split(": ", 1)[-1] + ".") from None


def shorten_iris(names: list[str]) -> list[str]:
    """Shorten each IRI to its local name. Ambiguous ones get their namespace in brackets."""

    def split_iri(name: str) -> tuple[str, str]:
        if not name.startswith("<"):
            return name, ""
        iri = name[1:-1].rstrip("/#")
        # DBpedia's names can contain slashes.
        start = (
            iri.find("/resource/") + 10 if "/resource/" in iri else max(map(iri.rfind, "/#")) + 1
        )
        return unquote(iri[start:]), iri[:start]

    split = list(map(split_iri, names))
    counts = Counter(local_name for local_name, _ in split)
    short = [
        local_name if counts[local_name] == 1 else f"{local_name}_({namespace})"
        for local_name, namespace in split
    ]
    counts = Counter(short)
    return [
        short_name if counts[short_name] == 1 else name
        for short_name, name in zip(short, names, strict=True)
    ]


def _read_pickle(file: SourceFile) -> Iterator[tuple[str, str, str]]:
    """Yield FactKG triples: `graph[entity][relation]` lists tails, and `"~relation"` heads."""
    graph = load_restricted_pickle(file)
    if not isinstance(graph, dict):
        raise UserError("A pickled graph is a dict of entities.")
    while graph:
        entity, relations = graph.popitem()
        try:
            for relation, others in relations.items():
                if not isinstance(others, list | tuple | set):
                    raise AttributeError
                inbound = relation.startswith("~")
                name = relation.removeprefix("~")
                for other in map(str, others):
                    yield (other, name, str(entity)) if inbound else (str(entity), name, other)
        except AttributeError:
            raise UserError(
                f"{entity!r:.60} must map each relation to a list of entities."
            ) from None


def _batch_triples(triples: Iterable[tuple[str, str, str]]) -> Iterator[TripleBatch]:
    for batch in batched(triples, BATCH_SIZE, strict=False):
        columns = tuple(map(make_string_array, zip(*batch, strict=True)))
        check_cell_lengths(pa.table(columns, ROLES))
        yield columns
