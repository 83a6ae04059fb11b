"""Masked language modelling, with new masks at every step."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from zlib import crc32

import numpy as np
from torch import Tensor, nn

from jobs.errors import UserError
from workbench.data.examples import Examples, Mask
from workbench.data.predictions import Surprisals
from workbench.training.learner import Inputs
from workbench.training.objectives.objective import InferFunction, Objective
from workbench.training.sequences import EncodedSequence, Integers, Sequences
from workbench.training.tokens import get_window_starts

# As in BERT, 80% of the selected tokens are masked, 10% randomly replaced and 10% unchanged.
MASK_THRESHOLD = 0.8
REPLACE_THRESHOLD = 0.9


@dataclass
class MaskedLMObjective(Objective):
    """Predict tokens that are selected with `mask_probability`.

    If `packed`, training texts are concatenated into full sequences instead of truncated.
    """

    auto_class = "AutoModelForMaskedLM"
    title = "masked language modelling"

    mask_probability: float
    packed: bool

    def __post_init__(self) -> None:
        if self.tokenizer.hf_tokenizer.mask_token_id is None:
            raise UserError(
                "The base model has no mask token, so it cannot do masked language modelling."
            )

    def encode(self, examples: Examples) -> Sequences:
        if not any(text.strip() for text in examples.texts):
            raise UserError("There is no text to learn from.")
        texts = self._iter_packed(examples) if self.packed else self._iter_truncated(examples)
        return Sequences.from_encoded(
            EncodedSequence(*self.tokenizer.add_special_tokens(ids)[:2], ()) for ids in texts
        )

    def augment(self, sequences: Sequences, rng: np.random.Generator) -> Sequences:
        return self._apply_masks(sequences, rng.random((3, len(sequences.ids))))

    def reduce_outputs(self, outputs: Tensor, inputs: Inputs) -> Tensor:
        return nn.functional.cross_entropy(outputs, inputs["targets"], reduction="none")

    def predict(self, examples: Examples, infer: InferFunction) -> Surprisals:
        """Return the surprisal of each text's masked tokens.

        Masks are seeded by the token ids, so runs that share a tokenizer are scored on the same
        masks.
        """
        capacity = self.tokenizer.get_capacity()
        rows = []
        windows = []
        draws = []
        for row, encoding in enumerate(self.tokenizer.encode(examples.texts)):
            ids = encoding.ids
            rng = np.random.default_rng(crc32(np.array(ids, "<i4").tobytes()))
            for start in get_window_starts(len(ids), capacity, 0):
                text_ids = ids[start : start + capacity]
                sequence_ids, types, text_start = self.tokenizer.add_special_tokens(text_ids)
                window_draws = rng.random((3, len(sequence_ids)))
                if text_ids:  # Select at least one token, even in a short text.
                    window_draws[
                        0,
                        text_start
                        + window_draws[0, text_start : text_start + len(text_ids)].argmin(),
                    ] = 0
                rows.append(row)
                windows.append(EncodedSequence(sequence_ids, types, ()))
                draws.append(window_draws)
        masked = self._apply_masks(Sequences.from_encoded(windows), np.concatenate(draws, axis=1))
        row_indices = np.array(rows)[masked.sequence_indices]
        return Surprisals(
            np.bincount(row_indices, minlength=len(examples)).astype(np.int32),
            np.bincount(row_indices, infer(masked), len(examples)).astype(np.float32),
        )

    @cached_property
    def _is_special(self) -> Mask:
        return np.isin(
            np.arange(len(self.tokenizer.hf_tokenizer)), self.tokenizer.hf_tokenizer.all_special_ids
        )

    @cached_property
    def _regular_ids(self) -> Integers:
        return np.flatnonzero(~self._is_special)

    def _apply_masks(self, sequences: Sequences, draws: np.ndarray) -> Sequences:
        """Mask `sequences`, using three uniform `draws` per token.

        They decide whether it is selected, how it is corrupted, and which random token replaces it.
        """
        selected = np.flatnonzero(
            (draws[0] < self.mask_probability) & ~self._is_special[sequences.ids]
        )
        corruption = draws[1, selected]
        targets = sequences.ids[selected]
        ids = sequences.ids.copy()
        random_ids = self._regular_ids[(draws[2, selected] * len(self._regular_ids)).astype(int)]
        mask_token_id = self.tokenizer.hf_tokenizer.mask_token_id
        ids[selected] = np.where(
            corruption < MASK_THRESHOLD,
            mask_token_id,
            np.where(corruption < REPLACE_THRESHOLD, random_ids, targets),
        )
        sequence_indices = np.searchsorted(sequences.starts, selected, side="right") - 1
        read_counts = np.bincount(sequence_indices, minlength=len(sequences))
        read_positions = selected - sequences.starts[sequence_indices]
        return replace(
            sequences,
            ids=ids,
            read_counts=read_counts,
            read_positions=read_positions,
            targets=targets,
        )

    def _iter_truncated(self, examples: Examples) -> Iterator[list[int]]:
        capacity = self.tokenizer.get_capacity()
        for encoding in self.tokenizer.encode(examples.texts):
            self.count_truncation(len(encoding) > capacity)
            if len(encoding):
                yield encoding.ids[:capacity]

    def _iter_packed(self, examples: Examples) -> Iterator[list[int]]:
        """Concatenate the texts with separators, and yield full-length sequences."""
        capacity = self.tokenizer.get_capacity()
        separator = self.tokenizer.hf_tokenizer.sep_token_id
        pending_ids: list[int] = []
        for encoding in filter(len, self.tokenizer.encode(examples.texts)):
            if pending_ids and separator is not None:
                pending_ids.append(separator)
            pending_ids += encoding.ids
            full_length = len(pending_ids) // capacity * capacity
            yield from (
                pending_ids[start : start + capacity] for start in range(0, full_length, capacity)
            )
            del pending_ids[:full_length]
        if pending_ids:
            yield pending_ids
