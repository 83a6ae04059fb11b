"""Character spans: validation, storage, remapping after text edits, and conversion to tags."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from jobs.errors import UserError
from workbench.data.arrays import concatenate_ranges
from workbench.data.examples import LabelSet, Positions, Span, Spans

# Thai, Lao, kana and Chinese are written without spaces, so each character counts as a word.
_UNSPACED_SCRIPTS = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
# `\w` lacks combining marks, and with them the vowels of Indic scripts.
_COMBINING_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0970-\u0dff\ufe0f"
_THAI_MARKS = "\u0e31\u0e34-\u0e3a\u0e47-\u0e4e"
_WORD = re.compile(
    rf"(?:[^\W{_UNSPACED_SCRIPTS}]|[{_COMBINING_MARKS}])+|\S[{_COMBINING_MARKS}{_THAI_MARKS}]*"
)
# An edit with a lower `SequenceMatcher.ratio` is a replacement, not a spelling correction.
MIN_SIMILARITY = 0.7

OUTSIDE_TAG = "O"
# The label in a corpus that has one entity type, and tags it with a bare B and I.
DEFAULT_ENTITY_LABEL = "entity"
TAG_PATTERN = re.compile(r"O|([BIESLUM])(?:[-_]([^\s,][^,]*))?")


def find_word_spans(text: str) -> list[Span]:
    """Return a span for each run of letters and digits, and for each other visible character."""
    return [Span(*match.span()) for match in _WORD.finditer(text)]


def get_span_labels(spans: Spans) -> LabelSet:
    """Return the distinct labels of `spans`, sorted."""
    return tuple(sorted({span.label for span in spans if span.label}))


def span_to_json(text: str, span: Span) -> dict[str, Any]:
    """Return `span` as a JSON object that includes the part of `text` that it covers."""
    label = {"label": span.label} if span.label else {}
    return {"start": span.start, "end": span.end, **label, "text": text[span.start : span.end]}


def scored_spans_to_json(text: str, scored: Mapping[Span, float]) -> list[dict[str, Any]]:
    """Return one JSON object per span of `scored`, with its score."""
    return [
        {**span_to_json(text, span), "score": round(score, 6)} for span, score in scored.items()
    ]


def normalize_spans(text: str, spans: Iterable[Span]) -> Spans:
    """Return `spans` sorted, deduplicated and stripped of surrounding whitespace.

    Raises:
        UserError: A span is outside `text` or covers only whitespace, or two entities overlap.
    """
    trimmed = set()
    for start, end, label in spans:
        if not 0 <= start < end <= len(text):
            raise UserError(
                f"The span from {start} to {end} is not within the text's {len(text):,} characters."
            )
        covered = text[start:end]
        if not covered.strip():
            raise UserError(f"The span from {start} to {end} holds only spaces.")
        start += len(covered) - len(covered.lstrip())
        trimmed.add(Span(start, start + len(covered.strip()), label))
    ordered = tuple(sorted(trimmed))
    for previous, current in pairwise(ordered):
        if previous.label and current.start < previous.end:
            first, second = (text[span.start : span.end] for span in (previous, current))
            raise UserError(f"The entities {first!r} and {second!r} overlap, which they may not.")
    return ordered


def remap_spans(old: str, new: str, spans: Sequence[Span]) -> list[Span | None]:
    """Map each span of the text `old` to `new`, or to None if more than its spelling changed."""
    if old == new or not spans:
        return list(spans)
    starts, ends = _map_offsets(old, new)

    def remap(span: Span) -> Span | None:
        start = starts.get(span.start, len(new))
        end = ends.get(span.end, 0)
        is_preserved = start < end and _is_similar(old[span.start : span.end], new[start:end])
        return Span(start, end, span.label) if is_preserved else None

    return [remap(span) for span in spans]


def remap_scored_spans(old: str, new: str, scored: Mapping[Span, float]) -> dict[Span, float]:
    """Apply `remap_spans` to predicted spans, and drop those that cannot be mapped."""
    remapped = zip(remap_spans(old, new, list(scored)), scored.values(), strict=True)
    return {span: score for span, score in remapped if span}


@lru_cache(maxsize=64)
def _map_offsets(old: str, new: str) -> tuple[dict[int, int], dict[int, int]]:
    """Return the mappings from offsets in `old` to offsets in `new`, for starts and for ends."""
    from difflib import SequenceMatcher

    old_words = find_word_spans(old)
    new_words = find_word_spans(new)
    matcher = SequenceMatcher(
        None,
        [old[word.start : word.end] for word in old_words],
        [new[word.start : word.end] for word in new_words],
        autojunk=False,
    )
    starts = {}
    ends = {}
    for operation, i, end_i, j, end_j in matcher.get_opcodes():
        if end_i - i == end_j - j:
            for old_word, new_word in zip(old_words[i:end_i], new_words[j:end_j], strict=True):
                for step in range(old_word.end - old_word.start if operation == "equal" else 1):
                    starts[old_word.start + step] = new_word.start + step
                    ends[old_word.end - step] = new_word.end - step
        elif operation == "replace":
            start, end = new_words[j].start, new_words[end_j - 1].end
            if _is_similar(old[old_words[i].start : old_words[end_i - 1].end], new[start:end]):
                starts[old_words[i].start] = start
                ends[old_words[end_i - 1].end] = end
    return starts, ends


def _is_similar(first: str, second: str) -> bool:
    from difflib import SequenceMatcher

    matcher = SequenceMatcher(None, first.casefold(), second.casefold(), autojunk=False)
    return first == second or matcher.ratio() >= MIN_SIMILARITY


@dataclass(frozen=True)
class SpanColumn:
    """Many rows' spans in flat arrays. Row `r` has those from `offsets[r]` to `offsets[r + 1]`."""

    offsets: NDArray[np.int64]
    starts: NDArray[np.int32]
    ends: NDArray[np.int32]
    labels: NDArray[np.str_]

    @classmethod
    def from_rows(cls, rows: Sequence[Spans | None]) -> Self:
        """Build a column from each row's spans. None counts as no spans."""
        spans = [span for row in rows for span in row or ()]
        return cls(
            np.cumsum([0, *(len(row or ()) for row in rows)], dtype=np.int64),
            np.array([span.start for span in spans], np.int32),
            np.array([span.end for span in spans], np.int32),
            np.array([span.label for span in spans], np.str_),
        )

    @classmethod
    def create_empty(cls, row_count: int) -> Self:
        """Return a column of `row_count` rows without spans."""
        empty = np.empty(0, np.int32)
        return cls(np.zeros(row_count + 1, np.int64), empty, empty, np.empty(0, np.str_))

    @classmethod
    def concatenate(cls, columns: Sequence[Self]) -> Self:
        if len(columns) == 1:
            return columns[0]
        return cls(
            np.concatenate([[0], *(np.diff(column.offsets) for column in columns)]).cumsum(),
            np.concatenate([column.starts for column in columns]),
            np.concatenate([column.ends for column in columns]),
            np.concatenate([column.labels for column in columns]),
        )

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Memory-map the arrays that `save` wrote to `directory`."""
        paths = [directory / f"span-{field.name}.npy" for field in fields(cls)]
        return cls(*(np.asarray(np.load(path, mmap_mode="r")) for path in paths))

    def rename_labels(self, names: Mapping[str, str]) -> Self:
        """Return the column with its labels mapped through `names`."""
        if all(old == new for old, new in names.items()):
            return self
        distinct, indices = np.unique(self.labels, return_inverse=True)
        return replace(
            self, labels=np.array([names.get(label, label) for label in distinct], np.str_)[indices]
        )

    def save(self, directory: Path) -> None:
        """Write each array to a file in `directory`."""
        for name, array in vars(self).items():
            np.save(directory / f"span-{name}.npy", array)

    def take(self, rows: Positions) -> list[Spans]:
        """Return the spans of each of `rows`."""
        start_offsets = self.offsets[rows]
        sizes = self.offsets[rows + 1] - start_offsets
        indices = concatenate_ranges(start_offsets, sizes)
        ends = sizes.cumsum()
        columns = (array[indices].tolist() for array in (self.starts, self.ends, self.labels))
        spans = tuple(map(Span, *columns, strict=True))
        return [spans[start:end] for start, end in pairwise([0, *ends.tolist()])]


def find_token_spans(text: str) -> list[Span]:
    """Return a span for each whitespace-separated token of `text`."""
    return [Span(*match.span()) for match in re.finditer(r"\S+", text)]


def compute_token_spans(tokens: Sequence[str]) -> list[Span]:
    """Return the span of each token in `" ".join(tokens)`."""
    spans = []
    start = 0
    for token in tokens:
        spans.append(Span(start, start + len(token)))
        start += len(token) + 1
    return spans


def decode_tags(tokens: Sequence[Span], tags: Sequence[str]) -> Spans:
    """Convert BIO, IOB1, BIOES or BILOU `tags` to entities.

    As in conlleval, an I tag that continues no entity begins one.

    Raises:
        UserError: A tag is invalid, or `tokens` and `tags` differ in length.
    """
    if len(tokens) != len(tags):
        raise UserError(f"The numbers of tokens ({len(tokens)}) and tags ({len(tags)}) differ.")
    spans: list[Span] = []
    open_label = None
    for token, tag in zip(tokens, tags, strict=True):
        prefix, label = (OUTSIDE_TAG, "") if tag == OUTSIDE_TAG else parse_tag(tag)
        if prefix == OUTSIDE_TAG:
            open_label = None
            continue
        if label.casefold() == open_label and prefix in "IMEL":
            spans[-1] = spans[-1]._replace(end=token.end)
        else:
            spans.append(Span(token.start, token.end, label))
        open_label = label.casefold() if prefix in "BIM" else None
    return tuple(spans)


def parse_tag(tag: str) -> tuple[str, str]:
    """Return the prefix and the label of `tag`. Raise `UserError` if it is invalid."""
    stripped = tag.strip()
    if not (match := TAG_PATTERN.fullmatch(stripped[:1].upper() + stripped[1:])):
        hint = " Replace the numbers with their names." if tag.isdecimal() else ""
        raise UserError(f"{tag!r} is not a tag such as O, B-PER or I-PER.{hint}")
    return match[1] or OUTSIDE_TAG, match[2] or DEFAULT_ENTITY_LABEL


def encode_tags(tokens: Sequence[Span], spans: Spans) -> list[str]:
    """Convert `spans` to BIO tags. A token belongs to the first entity that overlaps it."""
    tags = []
    index = 0
    open_index = None
    for token in tokens:
        while index < len(spans) and spans[index].end <= token.start:
            index += 1
        if index < len(spans) and spans[index].start < token.end:
            tags.append(f"{'I' if open_index == index else 'B'}-{spans[index].label}")
            open_index = index
        else:
            tags.append(OUTSIDE_TAG)
    return tags
