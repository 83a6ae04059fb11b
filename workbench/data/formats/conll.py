"""Read and write CoNLL: one token per line with its tag last, and a blank line per sentence."""

import re
from collections.abc import Iterator, Sequence
from itertools import batched, chain
from typing import IO

import pyarrow as pa

from jobs.errors import UserError
from workbench.data import spans
from workbench.data.arrays import infer_array
from workbench.data.columns import count_column_names
from workbench.data.formats.source import (
    MAX_SENTENCE_TOKENS,
    NO_SENTENCE_BREAK_MESSAGE,
    LineError,
    SourceFile,
    check_column_count,
    split_lines,
)

BATCH_SIZE = 2048
DOCUMENT_START = "-DOCSTART-"
MISSING_VALUE = "_"
HEADER_PATTERN = re.compile(r"(?i)(tokens?|words?|form)\s(.*\s)?(ner|(ner_?|bio_?)?tags?|labels?)")
# Any other line that starts with `#` is a token.
COMMENT_PATTERN = re.compile(r"# (\w+ = |\w+ \w+ = |id \S+\s+domain=|newdoc\b|newpar\b)")
# A tag that follows its token after a comma or a semicolon, instead of whitespace.
_ATTACHED_TAG_PATTERN = re.compile(r".[,;][BI]-\w+$")

# The fields of each token line.
Sentence = list[list[str]]


def can_read(file: SourceFile) -> bool:
    """Return whether nearly all lines hold a word and a tag. `read` reports the exceptions."""
    lines = split_lines(file.head)
    if len(lines) > 100:
        lines = lines[:-1]  # The last line may be truncated.
    lines = [line for line in lines if line.strip() and not COMMENT_PATTERN.match(line)]
    rows = [_split_fields(line) for line in lines if DOCUMENT_START not in line]
    tags = [row[-1] for row in rows if len(row) > 1 and spans.TAG_PATTERN.fullmatch(row[-1])]
    if spans.OUTSIDE_TAG not in tags and not any(tag.startswith(("B-", "I-")) for tag in tags):
        return False
    # Classes can also be named B, I and O, but their texts are longer than one word.
    single_word_count = sum(" " not in row[0] for row in rows)
    if min(len(tags), single_word_count) < 0.9 * len(rows) - 1 or len(tags) * 2 <= len(rows):
        return False
    first_row = rows[0]
    if HEADER_PATTERN.fullmatch(" ".join(first_row)):
        return True
    return not count_column_names(first_row, file.options) or bool(
        spans.TAG_PATTERN.fullmatch(first_row[-1])
    )


def read(file: SourceFile) -> Iterator[pa.Table]:
    """Read one row per sentence, with a list-valued column for each field."""
    column_names: list[str] = []
    for batch in batched(_iter_sentences(file), BATCH_SIZE, strict=False):
        column_names = column_names or _infer_column_names(batch)
        yield pa.table(
            {
                name: infer_array([[fields[index] for fields in sentence] for sentence in batch])
                for index, name in enumerate(column_names)
            }
        )


def _infer_column_names(sentences: Sequence[Sentence]) -> list[str]:
    """Name the columns. The tokens are in the first, or in the second after an index column."""
    column_count = len(sentences[0][0])
    check_column_count(column_count)
    starts_with_index = any(
        all(
            fields[0] == str(index)
            for sentence in sentences
            for index, fields in enumerate(sentence, start)
        )
        for start in (0, 1)
    )
    has_index_column = column_count > 2 and starts_with_index and max(map(len, sentences)) > 1
    names = [*(f"column {number}" for number in range(1, column_count)), "tags"]
    names[1 if has_index_column else 0] = "tokens"
    return names


def _split_fields(line: str) -> list[str]:
    """Split on tabs, or else on spaces. Other whitespace, such as U+00A0, can be a token."""
    line = line.strip(" \t")
    if "\t" in line:
        return [field.strip(" ") for field in line.split("\t") if field.strip(" ")]
    return [field for field in line.split(" ") if field]


def _iter_sentences(file: SourceFile) -> Iterator[Sentence]:
    sentence: Sentence = []
    column_count = 0
    validate_tags = file.options.task != "text" and file.options.label is None
    # The extra blank line ends the last sentence.
    lines = chain(chain.from_iterable(file.iter_line_batches()), [""])
    for line_number, line in enumerate(lines, 1):
        fields = _split_fields(line)
        if not line.strip() or not fields or fields[0] == DOCUMENT_START:
            if sentence:
                yield sentence
            sentence = []
            continue
        if not sentence and fields[0][0] == "#" and COMMENT_PATTERN.match(line):
            continue
        if not column_count and HEADER_PATTERN.fullmatch(" ".join(fields)):
            file.notes.append(f"The first line, {' '.join(fields)!r}, was read as a header.")
            continue
        column_count = column_count or len(fields)
        if len(fields) != column_count:
            noun = "columns" if len(fields) > 1 else "column"
            raise LineError(
                line_number,
                f"{line[:40]!r} has {len(fields)} {noun}, "
                f"and the first token's line has {column_count}.",
            )
        if column_count == 1 and _ATTACHED_TAG_PATTERN.search(line):
            raise LineError(line_number, f"{line[:40]!r} needs a tab or a space before its tag.")
        if validate_tags and column_count > 1 and fields[-1] != spans.OUTSIDE_TAG:
            try:
                spans.parse_tag(fields[-1])
            except UserError as error:
                raise LineError(
                    line_number,
                    f"{error} The last column holds the tags, unless --label gives another.",
                ) from None
        if len(sentence) == MAX_SENTENCE_TOKENS:
            raise LineError(line_number, NO_SENTENCE_BREAK_MESSAGE)
        sentence.append(fields)


def write(file: IO[bytes], columns: Sequence[Sequence[Sequence[str] | None]]) -> None:
    """Write sentences as tab-separated CoNLL.

    Args:
        file: The output stream.
        columns: The token column first and the tag column last, each with one list per
            sentence. Missing values are written as `_`.
    """
    for tokens, *other_columns in zip(*columns, strict=True):
        padded = [cells or [MISSING_VALUE] * len(tokens or ()) for cells in other_columns]
        rows = zip(tokens or (), *padded, strict=True)
        lines = ("\t".join(cell or MISSING_VALUE for cell in row) + "\n" for row in rows)
        file.write("".join([*lines, "\n"]).encode())
