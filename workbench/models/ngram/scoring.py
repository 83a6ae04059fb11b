"""Fast inference for the `ngram` model, which caches each word's score while weights are fixed."""

import threading
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from workbench.data.examples import Examples, Positions
from workbench.models.classifier import Floats
from workbench.models.ngram import features
from workbench.models.ngram.features import Frequencies, SparseMatrix
from workbench.models.ngram.terms import BUCKET_COUNT, NgramTable, extract_word_ngrams, hash_words
from workbench.models.preprocessing import NgramOptions
from workbench.models.text import get_text_columns, normalise_tokens, split_raw_tokens

MAX_CACHED_WORDS = 1 << 21
MAX_CACHED_CELLS = 1 << 25


class Scorer:
    """Computes the product of texts' features and the slot weights. It is thread-safe.

    Args:
        config: The n-gram options.
        frequencies: The n-gram counts of the training rows.
        slot_count: The number of rows in the weight table.
        get_slot_weights: Returns the weight table's rows for the given slots.
    """

    def __init__(
        self,
        config: NgramOptions,
        frequencies: Frequencies,
        slot_count: int,
        get_slot_weights: Callable[[Positions], Floats],
    ) -> None:
        self.config = config
        self.frequencies = frequencies
        self.slot_count = slot_count
        self._get_slot_weights = get_slot_weights
        self.width = get_slot_weights(np.empty(0, np.intp)).shape[1]
        # Filled lazily, so that scoring one text does not compute every slot.
        self._table = np.empty((slot_count, self.width), np.float32)
        self._is_filled = np.zeros(slot_count, bool)
        self._word_caches = [WordScoreCache(self, side) for side in range(2)]

    def compute_scores(self, examples: Examples) -> Floats:
        """Return the scores of `examples`, of shape (row count, `width`)."""
        sums = np.zeros((len(examples), self.width), np.float32)
        squared_norms = np.zeros(len(examples), np.float32)
        for side, texts in enumerate(get_text_columns(examples)):
            tokens, rows, token_ids = split_raw_tokens(texts)
            records = self._word_caches[side].look_up(tokens)
            # Tokens that normalise to the same word, such as case variants, are one term.
            hashes, first_indices, word_ids = np.unique(
                records["hash"], return_index=True, return_inverse=True
            )
            records = records.take(first_indices)
            word_ids = word_ids.take(token_ids)
            word_matrix = features.build_log_count_matrix(rows, word_ids, (len(texts), len(hashes)))
            sums += word_matrix @ records["scores"]
            squared_norms += features.square_entries(word_matrix) @ records["squared_norm"]

            ngram_rows, buckets = extract_word_ngrams(
                hashes.take(word_ids), rows, side, self.config
            )
            ngram_matrix = features.build_log_count_matrix(
                ngram_rows, buckets, (len(texts), BUCKET_COUNT)
            )
            slot_matrix, ngram_squared_norms = features.project_word_ngrams(
                ngram_matrix, self.frequencies, self.slot_count
            )
            sums += self.multiply_by_weights(slot_matrix)
            squared_norms += ngram_squared_norms
        return np.asarray(sums / features.compute_norms(squared_norms)[:, None])

    def multiply_by_weights(self, slot_matrix: SparseMatrix) -> Floats:
        """Multiply a sparse row-by-slot matrix by the slot weights."""
        if len(missing := slot_matrix.indices[~self._is_filled[slot_matrix.indices]]):
            missing = np.sort(missing)
            missing = missing[np.diff(missing, prepend=-1) > 0]
            self._table[missing] = self._get_slot_weights(missing)
            self._is_filled[missing] = True
        return np.asarray(slot_matrix @ self._table)


class WordScoreCache:
    """A direct-mapped cache of word scores for one side of a text pair.

    With a million words, a dict's cache misses would take longer than the scoring.
    """

    def __init__(self, scorer: Scorer, side: int) -> None:
        self._scorer = scorer
        self._side = side
        self._lock = threading.Lock()
        self._records = np.zeros(
            min(MAX_CACHED_WORDS, MAX_CACHED_CELLS // scorer.width),
            [
                ("key", "i8"),
                ("hash", "u8"),
                ("squared_norm", "f4"),
                ("scores", "f4", (scorer.width,)),
            ],
        )

    def look_up(self, tokens: Sequence[str]) -> NDArray[np.void]:
        """Return a record for each token: its word's `hash`, `scores` and `squared_norm`."""
        keys = np.fromiter(map(hash, tokens), np.int64, len(tokens))
        indices = keys % len(self._records)
        with self._lock:
            records = self._records.take(indices)
        if len(missing := np.flatnonzero(records["key"] != keys)):
            scorer = self._scorer
            new_records = records.take(missing)
            words = normalise_tokens(
                [tokens[index] for index in missing.tolist()], lowercase=scorer.config.lowercase
            )
            new_records["key"] = keys[missing]
            new_records["hash"] = hash_words(words)
            ngram_table = NgramTable.from_words(
                words, new_records["hash"], self._side, scorer.config
            )
            slot_matrix, new_records["squared_norm"] = features.build_term_matrix(
                ngram_table, scorer.frequencies, scorer.slot_count
            )
            new_records["scores"] = scorer.multiply_by_weights(slot_matrix)
            records.put(missing, new_records)
            with self._lock:
                self._records.put(indices[missing], new_records)
        return records
