"""Entity tagging, with a BIO tag on the first token of each word."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean
from typing import Any

from scipy.special import softmax
from tokenizers import Encoding

from workbench.data.examples import Examples, Span, Spans, Task
from workbench.data.predictions import SpanPredictions
from workbench.training.objectives.objective import InferFunction, Objective, make_label_config
from workbench.training.sequences import EncodedSequence, Sequences
from workbench.training.tokens import get_window_starts

_UNSPACED = r"\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_PUNCTUATION = (
    r""".,;:!?"'()\[\]{}¡«»¿\u060c\u0964\u2013-\u2026\u3001-\u301f\uff01-\uff0f\uff1a-\uff1f"""
)
_LETTERS = rf"[^\s{_UNSPACED}{_PUNCTUATION}]+"
# Punctuation at a word's edge is a separate word, so raw and pre-tokenised text split alike.
WORD_PATTERN = re.compile(rf"{_LETTERS}(?:[.,:?]+{_LETTERS})*|\S")


@dataclass(frozen=True)
class Word:
    """A word's character offsets, and the index of its first token."""

    start: int
    end: int
    token: int


@dataclass
class TaggingObjective(Objective):
    """Token classification. Long texts are split into windows that overlap by `stride` tokens."""

    auto_class = "AutoModelForTokenClassification"
    title = "tagging"

    task: Task
    stride: int

    def get_config_overrides(self) -> dict[str, Any]:
        return make_label_config(
            ["O", *(f"{prefix}-{name}" for name in self.task.labels for prefix in "BI")]
        )

    def encode(self, examples: Examples) -> Sequences:
        def iter_encoded() -> Iterator[EncodedSequence]:
            for (ids, words), spans in zip(
                self._tokenise(examples), examples.spans or (), strict=True
            ):
                starts = {word.start for word in words}
                ends = {word.end for word in words}
                widened_count = sum(
                    span.start not in starts or span.end not in ends for span in spans
                )
                self.warning_counts["Entities widened to whole words"] += widened_count
                yield from self._iter_windows(ids, words, self._encode_tags(words, spans))

        return Sequences.from_encoded(iter_encoded())

    def predict(self, examples: Examples, infer: InferFunction) -> SpanPredictions:
        rows = list(self._tokenise(examples))
        windows = (window for ids, words in rows for window in self._iter_windows(ids, words, []))
        probabilities = softmax(infer(Sequences.from_encoded(windows)), axis=1)
        best = zip(
            probabilities.argmax(axis=1).tolist(), probabilities.max(axis=1).tolist(), strict=True
        )
        tagged = [[(word, *next(best)) for word in words] for _, words in rows]
        certainty = [min((probability for *_, probability in row), default=1.0) for row in tagged]
        return SpanPredictions.from_rows([self._decode_entities(row) for row in tagged], certainty)

    def _tokenise(self, examples: Examples) -> Iterator[tuple[list[int], list[Word]]]:
        encodings = self.tokenizer.encode(examples.texts, offsets=True)
        for text, encoding in zip(examples.texts, encodings, strict=True):
            yield encoding.ids, _split_words(text, encoding)

    def _encode_tags(self, words: Sequence[Word], spans: Spans) -> list[int]:
        tags = [0] * len(words)
        for span in spans:
            begin = 1 + 2 * self.task.labels.index(span.label)
            first = bisect_right(words, span.start, key=lambda word: word.end)
            for index in range(first, bisect_left(words, span.end, key=lambda word: word.start)):
                tags[index] = begin + (index > first)
        return tags

    def _iter_windows(
        self, ids: list[int], words: list[Word], tags: list[int]
    ) -> Iterator[EncodedSequence]:
        """Yield the windows of a text. Adjacent windows split their overlap at its midpoint."""
        capacity = self.tokenizer.get_capacity()
        starts = get_window_starts(len(ids), capacity, self.stride)
        boundaries = [0, *((before + capacity + after) // 2 for before, after in pairwise(starts))]
        first_words = [
            bisect_left(words, boundary, key=lambda word: word.token) for boundary in boundaries
        ]
        for start, (first, last) in zip(starts, pairwise([*first_words, len(words)]), strict=True):
            window_ids, types, text_start = self.tokenizer.add_special_tokens(
                ids[start : start + capacity]
            )
            read_positions = [word.token - start + text_start for word in words[first:last]]
            yield EncodedSequence(window_ids, types, read_positions, tags[first:last])

    def _decode_entities(self, tagged: list[tuple[Word, int, float]]) -> dict[Span, float]:
        """Decode tags to spans. As in CoNLL scoring, an orphan I tag begins an entity."""
        entities: list[tuple[int, list[Word], list[float]]] = []
        previous = -1
        for word, tag, probability in tagged:
            label, inside = divmod(tag - 1, 2)
            if tag and not (inside and label == previous):
                entities.append((label, [], []))
            if tag:
                entities[-1][1].append(word)
                entities[-1][2].append(probability)
            previous = label
        return {
            Span(words[0].start, words[-1].end, self.task.labels[label]): fmean(probabilities)
            for label, words, probabilities in entities
        }


def _split_words(text: str, encoding: Encoding) -> list[Word]:
    """Split `text` into words, merging those that share a token and dropping those with none."""
    words: list[Word] = []
    offsets = encoding.offsets
    token = 0
    for match in WORD_PATTERN.finditer(text):
        start, end = match.span()
        while token < len(offsets) and offsets[token][1] <= start:
            token += 1
        if token == len(offsets) or offsets[token][0] >= end:
            continue
        if words and offsets[token][0] < words[-1].end:
            words[-1] = Word(words[-1].start, end, words[-1].token)
        else:
            words.append(Word(start, end, token))
    return words
