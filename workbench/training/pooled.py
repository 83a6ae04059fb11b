"""Classifiers that max-pool the token states of one or more backbones.

The states of a batch are concatenated without padding, so a text's logits do not depend on the
other texts in its batch.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from workbench.training.learner import Inputs
from workbench.training.network import make_read_inputs
from workbench.training.objectives.classification import TOKENIZER_ID_OFFSET
from workbench.training.runner import SequenceNetwork
from workbench.training.sequences import Integers, Sequences

CONVOLUTION_COUNT = 3


class PoolingHead(nn.Module):
    """Optional convolutions, max pooling and a dense layer.

    If `filters` is not 0, each backbone's states first pass through convolutions of width 3.
    """

    def __init__(
        self, widths: Sequence[int], filters: int, label_count: int, dropout: float
    ) -> None:
        super().__init__()
        stacks = [
            [width, *[filters] * (CONVOLUTION_COUNT - 1)] if filters else [] for width in widths
        ]
        self.stacks = nn.ModuleList(
            nn.ModuleList(_make_convolution(width, filters) for width in stack) for stack in stacks
        )
        self.dropout = nn.Dropout(dropout)
        self.dense = nn.Linear(sum(filters or width for width in widths), label_count)

    def forward(self, backbones: Sequence[tuple[Tensor, Tensor]], sequence_count: int) -> Tensor:
        """Return logits, given each backbone's token states and their sequence indices."""
        pooled = []
        for stack, (states, sequence_indices) in zip(self.stacks, backbones, strict=True):
            assert isinstance(stack, nn.ModuleList)
            for convolution in stack:
                states = convolution(
                    _concatenate_neighbours(states, sequence_indices).to(self._dtype)
                ).relu()
            # Pool in fp32: bf16 has more ties for the maximum, and a tie splits the gradient.
            states = self.dropout(states.float()) if stack else states
            # The extra row collects the padding.
            zeros = states.new_zeros(sequence_count + 1, states.shape[1])
            indices = sequence_indices[:, None].expand_as(states)
            pooled.append(zeros.scatter_reduce(0, indices, states, "amax", include_self=False))
        logits: Tensor = self.dense(
            self.dropout(torch.cat(pooled, 1)[:sequence_count]).to(self._dtype)
        )
        return logits.float()

    @property
    def _dtype(self) -> torch.dtype:
        return self.dense.weight.dtype


def _make_convolution(width: int, filters: int) -> nn.Linear:
    layer = nn.Linear(3 * width, filters)
    # With torch's default initialisation, activations would shrink 15-fold over three layers.
    nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    return layer


def _concatenate_neighbours(states: Tensor, sequence_indices: Tensor) -> Tensor:
    """Concatenate each state with its two neighbours, zero-padding at sequence boundaries."""
    same_sequence = (sequence_indices[1:] == sequence_indices[:-1])[:, None]
    before = nn.functional.pad(states[:-1] * same_sequence, (0, 0, 1, 0))
    after = nn.functional.pad(states[1:] * same_sequence, (0, 0, 0, 1))
    return torch.cat([before, states, after], 1)


class PooledNetwork:
    """A `SequenceNetwork` made of backbones and a `PoolingHead`.

    Each backbone reads the ids of its own tokenizer, and outputs a state for each read position.
    """

    def __init__(self, backbones: Sequence[SequenceNetwork], head: PoolingHead) -> None:
        self.backbones = backbones
        self.head = head
        self.model = nn.ModuleList([*(backbone.model for backbone in backbones), head]).eval()
        self.model.to(next(self.model.parameters()).device)
        self.casts_weights = all(backbone.casts_weights for backbone in backbones)

    @property
    def replayable(self) -> bool:
        return all(backbone.replayable for backbone in self.backbones)

    @contextmanager
    def activate(self, trained_ids: Integers | None = None) -> Iterator[None]:
        with ExitStack() as stack:
            for index, backbone in enumerate(self.backbones):
                backbone_ids = (
                    None
                    if trained_ids is None
                    else trained_ids[_is_from_tokenizer(trained_ids, index)]
                )
                stack.enter_context(
                    backbone.activate(
                        None if backbone_ids is None else backbone_ids % TOKENIZER_ID_OFFSET
                    )
                )
            yield

    def collate(self, sequences: Sequences) -> dict[str, Any]:
        inputs = make_read_inputs(sequences, len(sequences))
        for index, backbone in enumerate(self.backbones):
            backbone_inputs = backbone.collate(_select_tokenizer(sequences, index))
            inputs |= {f"{index}/{name}": value for name, value in backbone_inputs.items()}
        return inputs

    def compute_outputs(self, inputs: Inputs) -> Tensor:
        states = []
        for index, backbone in enumerate(self.backbones):
            prefix = f"{index}/"
            backbone_inputs = {
                name.removeprefix(prefix): value
                for name, value in inputs.items()
                if name.startswith(prefix)
            }
            states.append((backbone.compute_outputs(backbone_inputs), backbone_inputs["owners"]))
        logits: Tensor = self.head(states, len(inputs["owners"]))
        return logits


def _is_from_tokenizer(ids: Integers, tokenizer_index: int) -> Any:
    return ids // TOKENIZER_ID_OFFSET == tokenizer_index


def _select_tokenizer(sequences: Sequences, tokenizer_index: int) -> Sequences:
    """Extract one tokenizer's part of `sequences`, with every token as a read position."""
    mask = _is_from_tokenizer(sequences.ids, tokenizer_index)
    lengths = np.add.reduceat(mask, sequences.starts, dtype=np.int64)
    ids = sequences.ids[mask] % TOKENIZER_ID_OFFSET
    types = sequences.types[mask]
    empty = lengths[:0]
    positions = Sequences(lengths, ids, types, empty, empty, empty).token_positions
    return Sequences(lengths, ids, types, lengths, positions, empty)
