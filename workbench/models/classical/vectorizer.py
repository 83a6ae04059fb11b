"""Conversion of texts to sparse count or TF-IDF matrices.

Term counts are cached, so a process tokenises each text once for all folds and models.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, count
from typing import Self

import numpy as np
import pyarrow.compute as pc
import regex
from numpy.typing import NDArray
from scipy.sparse import csr_array
from xxhash import xxh3_64_intdigest

from workbench.data.arrays import Hashes, to_arrow, to_numpy
from workbench.data.examples import Examples
from workbench.models.preprocessing import WORD_PATTERN, TermOptions
from workbench.training.fitting import (
    NullReporter,
    ProgressRange,
    ProgressReporter,
    iter_chunks_by_size,
)

_TERM_PATTERN = regex.compile(rf"{WORD_PATTERN.pattern}|[^\w\s]")
MAX_NGRAM_LENGTH = 5
CHUNK_CHARACTERS = 2_000_000
# In cached terms; about 250 MB with their texts, for each `TermCounter`.
MAX_CACHE_SIZE = 20_000_000

# One text's term hashes in ascending order, and their counts.
BagOfTerms = tuple[Hashes, NDArray[np.float32]]

# The index pointer of a CSR matrix.
IndexPointer = NDArray[np.int32]


def count_terms(
    texts: Sequence[str], preprocess: Callable[[str], str], term_type: str = "words"
) -> tuple[csr_array, list[str]]:
    """Return a text-by-term count matrix and its terms. Each distinct word is analysed once.

    Args:
        texts: The texts to count terms in.
        preprocess: Transforms one whitespace-separated token.
        term_type: "words", or "characters" for character n-grams.
    """
    by_word, words = count_items([text.split() for text in texts])
    analyse = _TERM_PATTERN.findall if term_type == "words" else _extract_character_ngrams
    by_term, terms = count_items([analyse(preprocess(word)) for word in words])
    return by_word @ by_term, terms


def count_items(rows: Sequence[list[str]]) -> tuple[csr_array, list[str]]:
    """Return a row-by-item matrix and its items. Repeated items give duplicate entries."""
    columns: dict[str, int] = defaultdict(count().__next__)
    indptr = np.cumsum([0, *map(len, rows)])
    indices = np.fromiter(map(columns.__getitem__, chain.from_iterable(rows)), np.int32, indptr[-1])
    ones = np.ones(len(indices), np.float32)
    return csr_array((ones, indices, indptr), (len(rows), len(columns))), list(columns)


def _extract_character_ngrams(text: str) -> list[str]:
    return [
        padded[start : start + size]
        for padded in map(" {} ".format, text.split())
        for size in range(1, MAX_NGRAM_LENGTH + 1)
        for start in range(len(padded) - size + 1)
    ]


@dataclass
class TermCounter:
    """Counts the terms of texts, and caches the counts by text."""

    preprocess: Callable[[str], str]
    term_type: str
    _cache: dict[str, BagOfTerms] = field(default_factory=dict)
    _cache_size: int = 0

    def get_bags(self, texts: Sequence[str], reporter: ProgressReporter) -> list[BagOfTerms]:
        """Return each text's term hashes and counts."""
        if self._cache_size > MAX_CACHE_SIZE:
            self._cache = {}
            self._cache_size = 0
        uncached = [text for text in dict.fromkeys(texts) if text not in self._cache]
        chunks = (
            iter_chunks_by_size([len(text) for text in uncached], CHUNK_CHARACTERS)
            if uncached
            else ()
        )
        for rows in chunks:
            reporter.progress(rows.start / len(uncached))
            self._count_and_cache(uncached[rows])
        return [self._cache[text] for text in texts]

    def _count_and_cache(self, texts: list[str]) -> None:
        counts, terms = count_terms(texts, self.preprocess, self.term_type)
        encoded = (term.encode(errors="surrogatepass") for term in terms)
        hashes = np.fromiter(map(xxh3_64_intdigest, encoded), np.uint64, len(terms))
        # Sorted by hash, so that a text's result does not depend on the rest of its batch.
        order = np.argsort(hashes)
        counts = counts.tocsc()[:, order].tocsr()
        entry_hashes = hashes[order][counts.indices]
        indptr = counts.indptr.tolist()
        for text, start, end in zip(texts, indptr, indptr[1:], strict=False):
            self._cache[text] = entry_hashes[start:end], counts.data[start:end]
        self._cache_size += counts.nnz + sum(map(len, texts)) // 12 + 30 * len(texts)


def get_term_counter(options: TermOptions) -> TermCounter:
    """Return the process-wide counter for `options`."""
    return _get_cached_counter(options.get_preprocessor(), options.terms)


_get_cached_counter = lru_cache(maxsize=2)(TermCounter)


@dataclass(frozen=True)
class Vocabulary:
    """The terms of the training rows.

    Attributes:
        hashes: The hash of each column's term.
        rarity: Each term's smoothed inverse document frequency. The name is a stored key.
    """

    hashes: Hashes
    rarity: NDArray[np.float32]

    @classmethod
    def fit(
        cls, examples: Examples, options: TermOptions, reporter: ProgressReporter
    ) -> tuple[Self, csr_array]:
        """Build the vocabulary of `examples`, and return it with their feature matrix."""
        hashes, counts, indptr = _concatenate_counts(examples, options, reporter)
        encoded = pc.dictionary_encode(to_arrow(hashes))
        columns = to_numpy(encoded.indices)
        idf = np.log((1 + len(examples)) / (1 + np.bincount(columns))) + 1
        vocabulary = cls(to_numpy(encoded.dictionary), idf.astype(np.float32))
        return vocabulary, vocabulary._build_matrix(columns, counts, indptr, options)

    def transform(self, examples: Examples, options: TermOptions) -> csr_array:
        """Return the feature matrix of `examples`. Unknown terms are ignored."""
        hashes, counts, indptr = _concatenate_counts(examples, options, NullReporter())
        column_indices = pc.index_in(to_arrow(hashes), to_arrow(self.hashes))
        is_known = to_numpy(column_indices.is_valid())
        indptr = np.append(0, is_known.cumsum())[indptr]
        return self._build_matrix(
            to_numpy(column_indices.drop_null()), counts[is_known], indptr, options
        )

    def _build_matrix(
        self,
        columns: NDArray[np.int32],
        counts: NDArray[np.float32],
        indptr: IndexPointer,
        options: TermOptions,
    ) -> csr_array:
        """Build the weighted matrix, with at least 1 column as scikit-learn requires."""
        values = counts.astype(float)
        if options.weighting == "tfidf":
            values = (1 + np.log(values)) * self.rarity[columns]
            rows = np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))
            values /= np.sqrt(np.bincount(rows, values * values))[rows]
        shape = len(indptr) - 1, max(len(self.hashes), 1)
        return csr_array((values, columns.copy(), indptr.astype(np.int32)), shape)


def _concatenate_counts(
    examples: Examples, options: TermOptions, reporter: ProgressReporter
) -> tuple[Hashes, NDArray[np.float32], IndexPointer]:
    """Return the term hashes, counts and index pointer of all rows, in CSR layout."""
    counter = get_term_counter(options)
    first_share = 1 if examples.pairs is None else 0.5
    bags: Sequence[BagOfTerms] = counter.get_bags(
        examples.texts, ProgressRange(reporter, 0, first_share)
    )
    if examples.pairs is not None:
        # Inverting the second text's hashes gives its terms separate columns.
        bag_pairs = zip(
            bags,
            counter.get_bags(examples.pairs, ProgressRange(reporter, first_share, 1)),
            strict=True,
        )
        bags = [
            (np.append(text_bag[0], ~pair_bag[0]), np.append(text_bag[1], pair_bag[1]))
            for text_bag, pair_bag in bag_pairs
        ]
    hashes, counts = zip((np.empty(0, np.uint64), np.empty(0, np.float32)), *bags, strict=True)
    return np.concatenate(hashes), np.concatenate(counts), np.cumsum([*map(len, hashes)])
