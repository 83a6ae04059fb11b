"""Vectorised, platform-independent hashing of texts into terms and n-gram buckets.

A term is a word or a word n-gram. Texts are represented as two tables: the terms of each row, and
the n-gram buckets of each distinct term. Words repeat, so hashing and scoring each distinct one
once is many times faster than doing so for each occurrence.

`side` is 0 for a row's text and 1 for its second text, which is hashed to different buckets.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from workbench.data.arrays import Hashes, extend_hashes
from workbench.data.examples import Examples, Mask, Positions
from workbench.models.classifier import Floats
from workbench.models.preprocessing import NgramOptions
from workbench.models.text import get_text_columns, tokenise_texts, words

BUCKET_BITS = 22
BUCKET_COUNT = 1 << BUCKET_BITS

Buckets = NDArray[np.int32]


def hash_words(words: Sequence[str]) -> Hashes:
    """Return the 64-bit hash of each word."""
    return np.fromiter(map(xxh3_64_intdigest, map(str.encode, words)), np.uint64, len(words))


def encode_code_points(words: Sequence[str]) -> tuple[Hashes, Positions]:
    """Return the code points of the space-padded words, and each code point's word index."""
    padded = f" {'  '.join(words)} " if words else ""
    code_points = np.frombuffer(padded.encode("utf-32-le"), "<u4")
    lengths = np.fromiter(map(len, words), np.intp, len(words)) + 2
    return code_points.astype(np.uint64), np.repeat(np.arange(len(words)), lengths)


def iter_ngram_hashes(
    items: Hashes, segment_ids: Positions, min_length: int, max_length: int
) -> Iterator[tuple[Hashes, Mask]]:
    """Hash the n-grams of `items`, for each length from `min_length` to `max_length`.

    Yields:
        The hash of the n-gram that starts at each item, and a mask of the n-grams whose items
        all have the same segment id.
    """
    hashes = np.ones_like(items)
    for length in range(1, max_length + 1):
        last_items = items[length - 1 :]
        hashes = extend_hashes(hashes[: len(last_items)], last_items)
        if length >= min_length:
            yield hashes, segment_ids[: len(hashes)] == segment_ids[length - 1 :]


@dataclass(frozen=True)
class NgramTable:
    """The n-gram buckets of terms, concatenated.

    Term `t` has `sizes[t]` entries in `buckets`, of which the first is the whole term.
    """

    sizes: Positions
    buckets: Buckets

    @classmethod
    def from_words(
        cls, vocabulary: Sequence[str], hashes: Hashes, side: int, config: NgramOptions
    ) -> Self:
        """Hash each word and its character n-grams."""
        code_points, word_ids = encode_code_points(vocabulary)
        lengths = range(config.min_chars, config.max_chars + 1)
        # One row per character, for the n-grams that start there, so that they are grouped by word.
        table = np.full((len(code_points), 1 + len(lengths)), -1, np.int32)
        table[np.flatnonzero(np.diff(word_ids, prepend=-1)), 0] = _hash_to_buckets(hashes, side)
        by_length = iter_ngram_hashes(code_points, word_ids, config.min_chars, config.max_chars)
        for column, (ngram_hashes, is_within_word) in enumerate(by_length, 1):
            table[: len(ngram_hashes), column] = np.where(
                is_within_word, _hash_to_buckets(ngram_hashes, side), -1
            )
        padded_lengths = np.bincount(word_ids, minlength=len(vocabulary))
        sizes = np.ones_like(padded_lengths) + sum(
            np.maximum(padded_lengths - n + 1, 0) for n in lengths
        )
        return cls(sizes, table[table >= 0])

    @classmethod
    def from_word_ngrams(cls, buckets: Buckets) -> Self:
        """Wrap word n-grams, each of which has a single bucket."""
        return cls(np.ones(len(buckets), np.intp), buckets)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        sizes = np.concatenate([part.sizes for part in parts])
        return cls(sizes, np.concatenate([part.buckets for part in parts]))


class TermOccurrences(NamedTuple):
    """The row index within a chunk, and the term id, of each term occurrence."""

    rows: NDArray[np.unsignedinteger]
    terms: NDArray[np.int32]


@dataclass(frozen=True)
class Terms:
    """The terms of a corpus.

    Attributes:
        chunks: Each chunk's row count and occurrences: of words, then word n-grams, per side.
        ngrams: The n-gram buckets of each distinct term.
        overlap: The result of `compute_overlap` for all rows.
    """

    chunks: list[tuple[int, list[TermOccurrences]]]
    ngrams: NgramTable
    overlap: Floats

    @property
    def occurrences(self) -> list[TermOccurrences]:
        return [
            occurrence_list
            for _, chunk_occurrences in self.chunks
            for occurrence_list in chunk_occurrences
        ]


def extract_terms(chunks: Iterable[Examples], config: NgramOptions) -> Terms:
    """Extract the terms of one or more chunks, keeping only 6 bytes per occurrence."""
    vocabularies: dict[int, dict[str, int]] = {}
    chunk_terms = []
    overlaps = []
    for chunk in chunks:
        chunk_occurrences = []
        row_dtype = np.min_scalar_type(len(chunk))
        for side, texts in enumerate(get_text_columns(chunk)):
            chunk_words, rows, word_ids = tokenise_texts(texts, lowercase=config.lowercase)
            side_vocabulary = vocabularies.setdefault(side, {})
            global_ids = np.array(
                [side_vocabulary.setdefault(word, len(side_vocabulary)) for word in chunk_words],
                np.int32,
            )
            ngram_rows, buckets = extract_word_ngrams(
                hash_words(chunk_words)[word_ids], rows, side, config
            )
            chunk_occurrences.append(TermOccurrences(rows.astype(row_dtype), global_ids[word_ids]))
            chunk_occurrences.append(TermOccurrences(ngram_rows.astype(row_dtype), buckets))
        chunk_terms.append((len(chunk), chunk_occurrences))
        overlaps.append(compute_overlap(chunk, config))

    tables = []
    term_count = 0
    for side, vocabulary in enumerate(map(list, vocabularies.values())):
        for _, chunk_occurrences in chunk_terms:
            chunk_occurrences[2 * side].terms[:] += term_count
        ngram_buckets = _assign_term_ids(
            [chunk_occurrences[2 * side + 1].terms for _, chunk_occurrences in chunk_terms],
            term_count + len(vocabulary),
        )
        hashes = hash_words(vocabulary)
        tables += [
            NgramTable.from_words(vocabulary, hashes, side, config),
            NgramTable.from_word_ngrams(ngram_buckets),
        ]
        term_count += len(vocabulary) + len(ngram_buckets)
    return Terms(chunk_terms, NgramTable.concatenate(tables), np.concatenate(overlaps))


def _assign_term_ids(chunks: list[Buckets], first_id: int) -> Buckets:
    """Replace the buckets in `chunks` by ids from `first_id`. Return the buckets by id."""
    is_used = np.zeros(BUCKET_COUNT, bool)
    for buckets in chunks:
        is_used[buckets] = True
    distinct = np.flatnonzero(is_used)
    term_ids = np.empty(BUCKET_COUNT, np.int32)
    term_ids[distinct] = first_id + np.arange(len(distinct))
    for buckets in chunks:
        buckets[:] = term_ids[buckets]
    return distinct.astype(np.int32)


def extract_word_ngrams(
    hashes: Hashes, rows: Positions, side: int, config: NgramOptions
) -> tuple[Positions, Buckets]:
    """Return the row and bucket of each word n-gram, given each word's hash and row."""
    ngram_rows = [rows[:0]]
    buckets = [np.empty(0, np.int32)]
    for ngram_hashes, is_within_row in iter_ngram_hashes(hashes, rows, 2, config.word_ngrams):
        ngram_rows.append(rows[: len(ngram_hashes)][is_within_row])
        buckets.append(_hash_to_buckets(ngram_hashes, side)[is_within_row])
    return np.concatenate(ngram_rows), np.concatenate(buckets)


def compute_overlap(examples: Examples, config: NgramOptions) -> Floats:
    """Return the share of each text's words that its pair has, which is not a linear feature."""
    if examples.pairs is None:
        return np.zeros((len(examples), 0), np.float32)
    shares = np.zeros((len(examples), 2), np.float32)
    for row, texts in enumerate(zip(examples.texts, examples.pairs, strict=True)):
        first, second = (set(words(text, lowercase=config.lowercase)) for text in texts)
        if shared := len(first & second):
            shares[row] = shared / len(first), shared / len(second)
    return shares


def _hash_to_buckets(hashes: Hashes, side: int) -> Buckets:
    return (extend_hashes(hashes, np.uint64(side)) >> np.uint64(64 - BUCKET_BITS)).astype(np.int32)
