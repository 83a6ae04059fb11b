"""The input of every reader: a file that is decompressed, decoded and checked against size limits.

chardet detects the encoding. Decoding is then strict.
"""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain, filterfalse, islice
from pathlib import Path
from typing import IO, Any, TextIO, cast

import pyarrow as pa
import pyarrow.compute as pc

from jobs.errors import UserError
from workbench.data.columns import ImportOptions

MAX_ROW_LENGTH = 16_000_000
MAX_COLUMNS = 2000
MAX_NESTING_DEPTH = 100
# A longer sentence means that the file has lost its blank lines.
MAX_SENTENCE_TOKENS = 100_000
TOO_LONG_MESSAGE = f"A row is longer than the limit of {MAX_ROW_LENGTH:,} characters."
TOO_DEEP_MESSAGE = f"Values are nested deeper than the limit of {MAX_NESTING_DEPTH}."
NO_SENTENCE_BREAK_MESSAGE = (
    f"No blank line has ended a sentence within the limit of {MAX_SENTENCE_TOKENS:,} tokens."
)

# The sizes of the first read and of each later one.
HEAD_SIZE = 1 << 16
BLOCK_SIZE = 1 << 20
# How many blocks of `HEAD_SIZE` bytes a preview searches for non-ASCII bytes.
MAX_PREVIEW_BLOCKS = 32

# This codec also strips a byte-order mark.
UTF_8 = "utf-8-sig"
# With more candidates, short Scandinavian files are misdetected as Central European or Cyrillic.
CANDIDATE_ENCODINGS = (
    "ascii",
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "utf-32",
    "cp1252",
)
# With a larger sample, one corrupt character makes chardet report UTF-8 as Windows-1252.
DETECTION_SAMPLE_SIZE = 1024
# Enough bytes to reveal the NULs of UTF-16. More would slow down reading a directory of files.
ASCII_SAMPLE_SIZE = 64
# Almost any bytes are valid Windows-1252. These sequences indicate UTF-8, or a non-Latin script.
_NOT_CP1252_PATTERN = re.compile(rb"[ -~](?:\xc3|\xe2\x80)[\x80-\xbf][ -~]|[\xa1-\xff]{6}")
_GZIP_MAGIC = b"\x1f\x8b"


class LineError(UserError):
    """An error at a known line of the input. Lines are numbered from 1."""

    def __init__(self, line_number: int, message: str) -> None:
        super().__init__(message)
        self.line_number = line_number


@dataclass
class SourceFile:
    """A file being read, and the state that a reader shares with its caller.

    Attributes:
        path: The file, which may be gzipped, or a directory of text files.
        options: The user's import options.
        head_only: Whether the caller needs only the first rows, for a preview.
        progress: Called with the fraction of the input that has been read.
        notes: Messages for the user. A reader adds one for anything unexpected that it does.
        headerless: Column names for a file with no header. The caller passes the dataset's
            names, and the reader replaces them with the names that it used.
        keep_guards: Whether the reader leaves formula guards in place. The caller then decides
            on them from `is_spreadsheet` and `has_quoted_header`.
        is_spreadsheet: Set by the CSV, TSV and Excel readers.
        has_quoted_header: Set by the reader if every column name is quoted, as in an export.
        declared_labels: The labels that the file declares, whether or not any row has them.
    """

    path: Path
    options: ImportOptions
    head_only: bool = False
    progress: Callable[[float], None] = lambda fraction: None
    notes: list[str] = field(default_factory=list)
    headerless: Sequence[str] = ()
    keep_guards: bool = False
    is_spreadsheet: bool = False
    has_quoted_header: bool = False
    declared_labels: set[str] = field(default_factory=set)

    @cached_property
    def encoding(self) -> str:
        """The encoding in `options`, or else the detected one."""
        if self.options.encoding:
            return resolve_encoding(self.options.encoding)
        with self.open_binary() as stream:
            blocks = iter(partial(stream.read, HEAD_SIZE), b"")
            encoding = detect_encoding(
                islice(blocks, MAX_PREVIEW_BLOCKS if self.head_only else None)
            )
        if encoding != UTF_8:
            self.notes.append(f"Read as {encoding}. If letters look wrong, give --encoding.")
        return encoding

    @cached_property
    def head(self) -> str:
        """The first `HEAD_SIZE` characters."""
        with self.open_text() as stream:
            return stream.read(HEAD_SIZE)

    @contextmanager
    def open_binary(self) -> Iterator[IO[bytes]]:
        """Open the file as bytes, decompressing it if it is gzipped."""
        if self.path.exists() and not self.path.is_file():
            raise UserError("This is not a regular file.")
        with self.path.open("rb") as stream:
            is_gzipped = stream.peek(2)[:2] == _GZIP_MAGIC
            yield cast(IO[bytes], gzip.GzipFile(fileobj=stream)) if is_gzipped else stream

    @contextmanager
    def open_text(self) -> Iterator[TextIO]:
        """Open the file as text. Line endings are not translated, and only CR and LF end a line.

        Raises:
            LineError: A line cannot be decoded.
        """
        with self.open_binary() as stream:
            try:
                yield io.TextIOWrapper(stream, self.encoding, newline="")
            except UnicodeError:
                stream.seek(0)
                lines = io.TextIOWrapper(stream, self.encoding, errors="replace")
                line_numbers = (number for number, line in enumerate(lines, 1) if "\ufffd" in line)
                raise LineError(next(line_numbers, 1), format_decode_error(self.encoding)) from None

    def report_progress(self, stream: TextIO) -> None:
        """Call `progress` with the fraction of the file that `stream` has read."""
        raw_stream = getattr(stream.buffer, "fileobj", stream.buffer)
        self.progress(raw_stream.tell() / max(1, self.path.stat().st_size))

    def iter_blocks(self, stream: TextIO) -> Iterator[str]:
        """Yield blocks of complete lines. The first is small, so that a preview is fast."""
        size = HEAD_SIZE
        while block := stream.read(size):
            rest_of_line = read_line(stream)
            if len(block) - block.rfind("\n") + len(rest_of_line) > MAX_ROW_LENGTH:
                raise UserError(TOO_LONG_MESSAGE)
            yield block + rest_of_line
            size = BLOCK_SIZE

    def scan_blocks(self) -> Iterator[str]:
        """Yield the blocks for a look-ahead pass: all of them, or the first if `head_only`."""
        with self.open_text() as stream:
            for block in self.iter_blocks(stream):
                yield block
                if self.head_only:
                    return

    def iter_line_batches(self) -> Iterator[list[str]]:
        """Yield batches of lines without their line endings, and report progress."""
        with self.open_text() as stream:
            for block in self.iter_blocks(stream):
                self.report_progress(stream)
                yield split_lines(strip_byte_order_marks(block))

    def note_blank_rows(self, row_count: int) -> None:
        """Add a note that `row_count` blank rows were skipped, unless it is 0."""
        if row_count:
            self.notes.append(f"Blank rows skipped: {row_count:,}.")


@contextmanager
def prefix_errors(name: object) -> Iterator[None]:
    """Re-raise input, decoding and I/O errors as a `UserError` that starts with the file `name`."""
    try:
        yield
    except LineError as error:
        raise UserError(f"{name}, line {error.line_number}: {error}") from None
    except UserError as error:
        raise UserError(f"{name}: {error}") from None
    except EOFError, zlib.error, gzip.BadGzipFile:
        raise UserError(f"{name}: The gzip data is damaged or truncated.") from None
    except UnicodeError as error:
        raise UserError(f"{name}: {error}. Try another --encoding.") from None
    except OSError as error:
        raise UserError(f"{name}: {error.strerror or error}.") from None


def check_column_count(column_count: int) -> None:
    """Raise `UserError` if `column_count` exceeds `MAX_COLUMNS`."""
    if column_count > MAX_COLUMNS:
        raise UserError(f"There are more columns than the limit of {MAX_COLUMNS:,}.")


def check_cell_lengths(table: pa.Table) -> None:
    """Raise `UserError` if a cell exceeds `MAX_ROW_LENGTH`, for formats not read by line."""
    for column in table.columns:
        may_be_too_long = column.type == pa.string() and column.nbytes > MAX_ROW_LENGTH
        if may_be_too_long and (pc.max(pc.utf8_length(column)).as_py() or 0) > MAX_ROW_LENGTH:
            raise UserError(TOO_LONG_MESSAGE)


def is_too_deep(value: dict[Any, Any] | list[Any]) -> bool:
    """Return whether containers in `value` are nested deeper than `MAX_NESTING_DEPTH`."""
    level: list[Any] = [value]
    for _ in range(MAX_NESTING_DEPTH):
        items = chain.from_iterable(
            container.values() if isinstance(container, dict) else container for container in level
        )
        # Deduplicate by identity, because a pickle can reference one list many times.
        containers = {id(item): item for item in items if isinstance(item, dict | list | tuple)}
        if not containers:
            return False
        level = list(containers.values())
    return True


def detect_encoding(blocks: Iterator[bytes]) -> str:
    """Detect an encoding from the bytes around the first non-ASCII byte, wherever that is.

    Raises:
        UserError: The encoding is not among `CANDIDATE_ENCODINGS`, or encodings are mixed.
    """
    import chardet

    sample = next(blocks, b"")
    if sample.isascii():
        sample = next(filterfalse(bytes.isascii, blocks), sample[:ASCII_SAMPLE_SIZE])
    if first_non_ascii := re.search(rb"[\x80-\xff]", sample):
        sample = (sample + next(blocks, b""))[: first_non_ascii.start() + DETECTION_SAMPLE_SIZE]
    encoding = chardet.detect(sample, include_encodings=CANDIDATE_ENCODINGS, compat_names=False)[
        "encoding"
    ]
    if encoding == "cp1252" and _NOT_CP1252_PATTERN.search(sample):
        raise UserError("The encoding is unknown, or mixes UTF-8 with another. Give --encoding.")
    return UTF_8 if encoding in (None, "ascii", "utf-8") else encoding


def resolve_encoding(encoding: str) -> str:
    """Return the codec name for a user's `encoding`. Raise `UserError` if it is unknown."""
    try:
        "".encode(encoding)
    except LookupError:
        raise UserError(f"No encoding {encoding!r}. Try --encoding utf-8 or cp1252.") from None
    codec_name = codecs.lookup(encoding).name
    return UTF_8 if codec_name == "utf-8" else codec_name


def format_decode_error(encoding: str) -> str:
    """Return the error message for a line that is not valid in `encoding`."""
    return f"This is not {encoding.removesuffix('-sig')} text. Repair the line, or give --encoding."


def read_line(stream: TextIO) -> str:
    """Read one line. Raise `UserError` if it reaches `MAX_ROW_LENGTH`."""
    line = stream.readline(MAX_ROW_LENGTH)
    if len(line) == MAX_ROW_LENGTH:
        raise UserError(TOO_LONG_MESSAGE)
    return line


def iter_lines(stream: TextIO) -> Iterator[str]:
    """Iterate over the lines of `stream`, with the length limit of `read_line`."""
    return iter(partial(read_line, stream), "")


def strip_byte_order_marks(block: str) -> str:
    """Remove byte-order marks at the start of any line, as left by concatenating files."""
    return block.replace("\n\ufeff", "\n").removeprefix("\ufeff") if "\ufeff" in block else block


def split_lines(block: str) -> list[str]:
    """Split on CR, LF and CRLF. Unlike `str.splitlines`, do not split on U+0085 or U+2028."""
    if "\r" in block:  # Searching for one character is much faster than searching for CRLF.
        block = block.replace("\r\n", "\n").replace("\r", "\n")
    return block.removesuffix("\n").split("\n")
