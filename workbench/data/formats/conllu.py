"""Reader for CoNLL-U: one row per sentence, with its text and a column per comment key."""

from collections.abc import Iterator
from itertools import batched, chain, groupby

import pyarrow as pa

from workbench.data.arrays import make_string_array
from workbench.data.formats.source import (
    MAX_SENTENCE_TOKENS,
    NO_SENTENCE_BREAK_MESSAGE,
    LineError,
    SourceFile,
    check_column_count,
)

FIELD_COUNT = 10
BATCH_SIZE = 2048


def read(file: SourceFile) -> Iterator[pa.Table]:
    """Read the sentences and their comments. Token annotations are discarded."""
    numbered_lines = enumerate(chain.from_iterable(file.iter_line_batches()), 1)
    groups = groupby(numbered_lines, key=lambda item: not item[1].strip())
    rows = filter(None, (_parse_sentence(group) for is_blank, group in groups if not is_blank))
    for batch in batched(rows, BATCH_SIZE, strict=False):
        names = dict.fromkeys(["text", *chain.from_iterable(batch)])
        check_column_count(len(names))
        yield pa.table(
            {name: make_string_array([row.get(name) for row in batch]) for name in names}
        )


def _parse_sentence(numbered_lines: Iterator[tuple[int, str]]) -> dict[str, str] | None:
    """Return a sentence's row, or None if it has neither tokens nor a `text` comment."""
    comments: dict[str, list[str]] = {}
    tokens: list[list[str]] = []
    for index, (line_number, line) in enumerate(numbered_lines):
        if index == MAX_SENTENCE_TOKENS:
            raise LineError(line_number, NO_SENTENCE_BREAK_MESSAGE)
        if not line.startswith("#"):
            tokens.append(line.split("\t"))
            if len(tokens[-1]) < FIELD_COUNT:
                raise LineError(
                    line_number, f"A CoNLL-U token has {FIELD_COUNT} fields, with tabs between."
                )
        elif tokens:
            raise LineError(line_number, "A blank line is missing before this sentence.")
        else:
            name, separator, value = (part.strip() for part in line[1:].partition("="))
            if not (separator and name):
                name = "comments"
                value = line[1:].strip()
            comments.setdefault(name, []).append(value)
    row = {name: "\n".join(values) for name, values in comments.items()}
    if tokens and "text" not in row:
        row["text"] = _detokenise(tokens)
    return row if "text" in row else None


def _detokenise(tokens: list[list[str]]) -> str:
    """Rebuild a sentence's text.

    A multiword token (ID `1-2`) replaces the words in its range. Empty nodes (`5.1`) are skipped.
    """
    words = []
    replaced_ids: set[str] = set()
    for token_id, form, *_, misc in tokens:
        first, _dash, last = token_id.partition("-")
        if (token_id.isdecimal() and token_id not in replaced_ids) or last:
            words.append(form if "SpaceAfter=No" in misc else f"{form} ")
        if first.isdecimal() and last.isdecimal():
            replaced_ids = set(map(str, range(int(first), min(int(last), len(tokens)) + 1)))
    return "".join(words).rstrip()
