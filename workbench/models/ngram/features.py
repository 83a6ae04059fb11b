"""TF-IDF features, stored as two sparse factors whose product is never materialised.

An n-gram is hashed to a bucket, which holds its frequency. Its slot, the bucket modulo the slot
count, is its row in the model's weight tables.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.data.arrays import compute_start_offsets
from workbench.data.examples import Positions
from workbench.models.classifier import Floats
from workbench.models.ngram.terms import NgramTable, Terms

# A word has about 20 character n-grams, which would otherwise outweigh the word itself.
WHOLE_TERM_WEIGHT = 2.0

SparseMatrix = Any


@dataclass
class Frequencies:
    """The occurrence count of each bucket, and the number of rows that were counted."""

    counts: NDArray[np.uint32]
    row_count: int = 0

    def add(self, terms: Terms) -> None:
        """Count the n-grams and rows of `terms`."""
        sizes = terms.ngrams.sizes
        term_counts = np.zeros(len(sizes), np.uint32)
        for term_occurrences in terms.occurrences:
            np.add.at(term_counts, term_occurrences.terms, np.uint32(1))
        np.add.at(self.counts, terms.ngrams.buckets, np.repeat(term_counts, sizes))
        self.row_count += len(terms.overlap)


@dataclass(frozen=True)
class Features:
    """A feature matrix, factored as `row_terms @ term_slots`.

    Attributes:
        row_terms: A sparse row-by-term matrix.
        term_slots: A sparse term-by-slot matrix, without empty columns.
        slots: The slot of each column of `term_slots`.
        overlap: Each row's word-overlap features.
    """

    row_terms: SparseMatrix
    term_slots: SparseMatrix
    slots: Positions
    overlap: Floats

    def take(self, positions: Positions) -> Features:
        """Return the features of the rows at `positions`, without unused terms and slots."""
        rows, used_terms = _drop_empty_columns(self.row_terms[positions])
        terms, used_slots = _drop_empty_columns(self.term_slots[used_terms])
        return Features(rows, terms, self.slots[used_slots], self.overlap[positions])

    def multiply(self, slot_weights: Floats) -> Floats:
        """Multiply the feature matrix by `slot_weights`, which has a row for each of `slots`."""
        return np.asarray(self.row_terms @ (self.term_slots @ slot_weights))

    def multiply_transposed(self, row_values: Floats) -> Floats:
        """Multiply the transposed feature matrix by `row_values`."""
        return np.asarray(self.term_slots.T @ (self.row_terms.T @ row_values))


def build_features(
    terms: Terms, frequencies: Frequencies, slot_count: int, progress: Callable[[float], None]
) -> Features:
    """Build the normalised TF-IDF features of `terms`."""
    term_matrix, squared_norms = build_term_matrix(terms.ngrams, frequencies, slot_count)
    # Preallocated, since concatenating the chunks' matrices would double the peak memory.
    max_entries = sum(len(term_occurrences.terms) for term_occurrences in terms.occurrences)
    values = np.empty(max_entries, np.float32)
    columns = np.empty(max_entries, np.int32)
    indptr_parts = [np.zeros(1, int)]
    for index, (row_count, chunk_occurrences) in enumerate(terms.chunks):
        progress(index / len(terms.chunks))
        rows, term_ids = map(np.concatenate, zip(*chunk_occurrences, strict=True))
        chunk = build_log_count_matrix(
            rows.astype(np.intp), term_ids, (row_count, len(squared_norms))
        )
        chunk.data /= np.repeat(
            compute_norms(square_entries(chunk) @ squared_norms), np.diff(chunk.indptr)
        )
        offset = indptr_parts[-1][-1]
        values[offset : offset + chunk.nnz] = chunk.data
        columns[offset : offset + chunk.nnz] = chunk.indices
        indptr_parts.append(chunk.indptr[1:] + offset)
    indptr = np.concatenate(indptr_parts)
    row_terms = _build_csr(values[: indptr[-1]], columns[: indptr[-1]], indptr, len(squared_norms))
    term_slots, used_slots = _drop_empty_columns(term_matrix)
    return Features(row_terms, term_slots, used_slots, terms.overlap)


def build_term_matrix(
    ngram_table: NgramTable, frequencies: Frequencies, slot_count: int
) -> tuple[SparseMatrix, Floats]:
    """Return the IDF-weighted term-by-slot matrix, and each term's squared norm."""
    counts = frequencies.counts.take(ngram_table.buckets)
    starts = compute_start_offsets(ngram_table.sizes)
    values = _compute_idf(counts, frequencies.row_count)
    values[starts] *= WHOLE_TERM_WEIGHT
    squared_norms = np.add.reduceat(values**2, starts)
    # An unseen n-gram is dropped, since its slot holds only the weights of colliding n-grams.
    seen = np.flatnonzero(counts > 0)
    indptr = np.searchsorted(seen, np.append(starts, len(counts)))
    columns = ngram_table.buckets.take(seen) % slot_count
    return _build_csr(values.take(seen), columns, indptr, slot_count), squared_norms


def build_log_count_matrix(
    rows: Positions, columns: NDArray[Any], shape: tuple[int, int]
) -> SparseMatrix:
    """Return a matrix with 1 + log(count) for each (row, column) pair that occurs."""
    keys = rows << 32 | columns
    keys.sort()
    first_indices = np.flatnonzero(np.diff(keys, prepend=-1))
    values = 1 + np.log(np.diff(first_indices, append=len(keys)).astype(np.float32))
    keys = keys.take(first_indices)
    indptr = np.searchsorted(keys, np.arange(shape[0] + 1) << 32)
    return _build_csr(values, keys.astype(np.int32), indptr, shape[1])


def square_entries(matrix: SparseMatrix) -> SparseMatrix:
    """Return the element-wise square of `matrix`."""
    return _build_csr(matrix.data**2, matrix.indices, matrix.indptr, matrix.shape[1])


def project_word_ngrams(
    ngram_matrix: SparseMatrix, frequencies: Frequencies, slot_count: int
) -> tuple[SparseMatrix, Floats]:
    """Return the row-by-slot matrix of word n-grams, and each row's squared norm.

    Few word n-grams recur, so a separate term-by-slot factor would not save any work.
    """
    counts = frequencies.counts.take(ngram_matrix.indices)
    values = ngram_matrix.data * _compute_idf(counts, frequencies.row_count) * WHOLE_TERM_WEIGHT
    squared_norms = np.diff(np.pad(np.cumsum(values**2, dtype=float), (1, 0))[ngram_matrix.indptr])
    seen = np.flatnonzero(counts > 0)
    columns = ngram_matrix.indices.take(seen) % slot_count
    indptr = np.searchsorted(seen, ngram_matrix.indptr)
    return _build_csr(values.take(seen), columns, indptr, slot_count), squared_norms.astype(
        np.float32
    )


def compute_norms(squared_norms: Floats) -> Floats:
    """Return the row norms, at least 1. Terms are treated as orthogonal, so their squares add."""
    return np.asarray(np.maximum(np.sqrt(squared_norms), 1))


def _build_csr(
    values: Floats, columns: NDArray[Any], indptr: NDArray[Any], column_count: int
) -> SparseMatrix:
    from scipy.sparse import csr_array

    indptr = indptr.astype(np.int32, copy=False) if len(values) < 2**31 else indptr
    return csr_array((values, columns, indptr), shape=(len(indptr) - 1, column_count))


def _compute_idf(counts: NDArray[np.uint32], row_count: int) -> Floats:
    """Estimate a damped IDF from occurrence counts, assuming a Poisson distribution over rows."""
    rate = np.maximum(counts, 1).astype(np.float32) / np.float32(row_count + 1)
    # The square root keeps weight on frequent short n-grams, the only features of an unseen word.
    return np.asarray(np.sqrt(-np.log(-np.expm1(-rate))))


def _drop_empty_columns(matrix: SparseMatrix) -> tuple[SparseMatrix, Positions]:
    """Return `matrix` without empty columns, and the kept columns' indices.

    This runs on every training step, so it avoids a sort.
    """
    columns = matrix.indices.astype(np.intp)
    entries = np.arange(len(columns), dtype=matrix.indptr.dtype)
    lookup = np.empty(matrix.shape[1], entries.dtype)
    # After this scatter, exactly one entry of each column reads back its own index.
    lookup[columns] = entries
    used_columns = columns[lookup[columns] == entries]
    lookup[used_columns] = entries[: len(used_columns)]
    return _build_csr(matrix.data, lookup[columns], matrix.indptr, len(used_columns)), used_columns
