"""Variable-length token sequences, stored in flat arrays."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched, chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.data.arrays import compute_start_offsets, concatenate_ranges
from workbench.data.examples import Positions

Integers = NDArray[np.integer[Any]]
IGNORE_INDEX = -100
CHUNK_SEQUENCES = 4096


class EncodedSequence(NamedTuple):
    """One token sequence.

    `read_positions` are the positions at which the model's output is used. For training, `targets`
    has an item for each of them.
    """

    ids: Sequence[int]
    types: Sequence[int]
    read_positions: Sequence[int]
    targets: Sequence[Any] = ()


@dataclass(frozen=True)
class Sequences:
    """Concatenated token sequences.

    Attributes:
        lengths: The number of tokens in each sequence.
        ids: The token ids.
        types: The token type ids.
        read_counts: The number of read positions in each sequence.
        read_positions: The positions, within their sequences, at which the output is used.
        targets: A target for each read position, or an empty array.
    """

    lengths: Integers
    ids: Integers
    types: Integers
    read_counts: Integers
    read_positions: Integers
    targets: Integers

    @classmethod
    def from_encoded(cls, encoded: Iterable[EncodedSequence]) -> Sequences:
        """Concatenate one or more sequences, holding only a chunk of them as Python lists."""
        chunks = []
        for chunk in batched(encoded, CHUNK_SEQUENCES, strict=False):
            ids, types, read_positions, targets = zip(*chunk, strict=True)
            chunks.append(
                (
                    _get_lengths(ids),
                    _flatten(ids, np.int32),
                    _flatten(types, np.int8),
                    _get_lengths(read_positions),
                    _flatten(read_positions, np.int32),
                    _flatten(targets, np.int32),
                )
            )
        columns = zip(*chunks, strict=True)
        return cls(
            *(
                np.concatenate([array for array in column if len(array)] or column)
                for column in columns
            )
        )

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> Integers:
        return compute_start_offsets(self.lengths)

    @cached_property
    def read_starts(self) -> Integers:
        return compute_start_offsets(self.read_counts)

    @property
    def sequence_indices(self) -> Integers:
        """The sequence index of each read position."""
        return np.repeat(np.arange(len(self)), self.read_counts)

    @property
    def token_positions(self) -> Integers:
        """The position of each token within its sequence."""
        return concatenate_ranges(np.zeros_like(self.lengths), self.lengths)

    def take(self, rows: Positions) -> Sequences:
        """Return the sequences at the indices `rows`."""
        token_indices = concatenate_ranges(self.starts[rows], self.lengths[rows])
        read_indices = concatenate_ranges(self.read_starts[rows], self.read_counts[rows])
        return Sequences(
            self.lengths[rows],
            self.ids[token_indices],
            self.types[token_indices],
            self.read_counts[rows],
            self.read_positions[read_indices],
            self.targets[read_indices] if len(self.targets) else self.targets,
        )


def _get_lengths(rows: Sequence[Sequence[Any]]) -> Integers:
    return np.array([len(row) for row in rows], np.int64)


def _flatten(rows: Sequence[Sequence[Any]], dtype: type) -> Integers:
    return np.array(list(chain.from_iterable(rows)), dtype)
