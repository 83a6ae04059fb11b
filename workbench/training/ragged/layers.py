"""Faster, mathematically equivalent dropout, embedding and attention for packed sequences."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AttentionInterface, PreTrainedModel

from workbench.training.sequences import Integers

DROPOUT_LEVELS = 2**16
ATTENTION_NAME = "workbench_ragged"
# Short sequences are grouped into masked blocks of at most this many tokens. That saves kernel
# calls, but computes some scores that are then masked.
BLOCK_TOKENS = {"cpu": 64, "cuda": 512}


@contextmanager
def swap_submodule(parent: nn.Module, name: str, replacement: nn.Module) -> Iterator[None]:
    """Temporarily replace the submodule `name` of `parent` with `replacement`."""
    original = parent.get_submodule(name)
    parent.set_submodule(name, replacement.train(original.training))
    try:
        yield
    finally:
        parent.set_submodule(name, original.train(replacement.training))
        replacement.eval()


def apply_bit_dropout(values: Tensor, probability: float) -> Tensor:
    """Apply dropout on a CPU, using 16 random bits per value. It follows torch's seed."""
    threshold = min(round(probability * DROPOUT_LEVELS), DROPOUT_LEVELS - 1)
    bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(values.numel() // 4 + 1)
    keep_mask = torch.from_numpy(
        (bits.view(np.uint16)[: values.numel()] >= threshold).view(np.uint8)
    )
    return values * keep_mask.view(values.shape).to(values.dtype).mul_(
        DROPOUT_LEVELS / (DROPOUT_LEVELS - threshold)
    )


class BitDropout(nn.Dropout):
    """A dropout module that uses `apply_bit_dropout`."""

    def forward(self, input: Tensor) -> Tensor:
        return apply_bit_dropout(input, self.p) if self.training and self.p else input


class CompactEmbedding(nn.Embedding):
    """An embedding that trains only the rows of `table` that occur in `ids`.

    The other rows would never change. Switching to evaluation mode writes the trained rows back,
    and lookups then use the full table.
    """

    row_indices: Tensor

    def __init__(self, table: nn.Embedding, ids: Integers) -> None:
        device = table.weight.device
        is_used = torch.from_numpy(np.bincount(ids, minlength=table.num_embeddings) > 0).to(device)
        row_indices = is_used.cumsum(0) - 1
        weight = table.weight.detach()[is_used]
        padding_index = None if table.padding_idx is None else int(row_indices[table.padding_idx])
        super().__init__(len(weight), table.embedding_dim, padding_index, _weight=weight)
        self.register_buffer("row_indices", row_indices, persistent=False)
        self._full_weight = table.weight.detach()
        self._used_ids = is_used.nonzero()[:, 0]

    def train(self, mode: bool = True) -> Self:
        if not mode:
            self._full_weight[self._used_ids] = self.weight.detach().to(self._full_weight.dtype)
        return super().train(mode)

    def forward(self, input: Tensor) -> Tensor:
        if self.training:
            return super().forward(self.row_indices[input])
        return self._full_weight[input].to(self.weight.dtype)


@dataclass
class PackedLayout:
    """The boundaries of the sequences that are packed in one row.

    For flash attention, `bounds` has the cumulative lengths and `lengths` has one upper limit.
    Otherwise `bounds` is None, and `lengths` has the length of every sequence.
    """

    bounds: Tensor | None
    lengths: tuple[int, ...]
    _blocks: list[tuple[int, Tensor | None]] = field(default_factory=list)

    def get_blocks(self, reference: Tensor) -> list[tuple[int, Tensor | None]]:
        """Return each block's size and optional mask. They are cached for all layers."""
        if not self._blocks:
            groups: list[list[int]] = []
            for length in self.lengths:
                if not groups or sum(groups[-1]) + length > BLOCK_TOKENS[reference.device.type]:
                    groups.append([])
                groups[-1].append(length)
            self._blocks = [(sum(group), _make_block_mask(group, reference)) for group in groups]
        return self._blocks


def _make_block_mask(lengths: list[int], reference: Tensor) -> Tensor | None:
    if len(lengths) == 1:
        return None
    sequence_indices = torch.repeat_interleave(torch.tensor(lengths)).to(
        reference.device, non_blocking=True
    )
    return torch.where(sequence_indices[:, None] == sequence_indices, 0, -torch.inf).to(
        reference.dtype
    )


def supports_flash_attention(model: PreTrainedModel) -> bool:
    """Return whether the model's device and head size support flash attention."""
    head_size = model.config.hidden_size // model.config.num_attention_heads
    if model.device.type != "cuda" or head_size % 8 or head_size > 128:
        return False
    return torch.backends.cuda.is_flash_attention_available() and (
        torch.cuda.get_device_capability(model.device) >= (8, 0)
    )


def compute_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    layout: PackedLayout,
    scaling: float,
    dropout: float = 0.0,
    **_: Any,
) -> tuple[Tensor, None]:
    """Compute attention within each packed sequence.

    As `transformers` expects, the inputs have the shape (1, heads, tokens, head size), and the
    output has the shape (1, tokens, heads, head size).
    """
    by_token = [tensor.squeeze(0).transpose(0, 1) for tensor in (query, key, value)]
    if layout.bounds is not None:
        # `torch.nn.attention.varlen` wraps this operator, but leaves out its dropout.
        extents = layout.bounds, layout.bounds, *layout.lengths * 2
        output = torch.ops.aten._flash_attention_forward(
            *by_token, *extents, dropout, False, False, scale=scaling
        )
        return output[0][None], None
    sizes, masks = zip(*layout.get_blocks(query), strict=True)
    queries, keys, values = (
        [part.transpose(0, 1) for part in tensor.split(sizes)] for tensor in by_token
    )
    blocks = [
        _attend_block(*block, scaling, dropout)
        for block in zip(queries, keys, values, masks, strict=True)
    ]
    return torch.cat([block.transpose(0, 1) for block in blocks])[None], None


def _attend_block(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scaling: float, dropout: float
) -> Tensor:
    if query.device.type == "cpu":
        # The CPU's fused kernel has no dropout, and on short sequences it is slower anyway.
        bias, beta = (query.new_empty(()), 0) if mask is None else (mask, 1)
        weights = torch.baddbmm(bias, query, key.mT, beta=beta, alpha=scaling).softmax(-1)
        return (apply_bit_dropout(weights, dropout) if dropout else weights) @ value
    return nn.functional.scaled_dot_product_attention(
        query[None], key[None], value[None], mask, dropout, scale=scaling
    ).squeeze(0)


@contextmanager
def use_ragged_attention(model: PreTrainedModel) -> Iterator[None]:
    """Temporarily make `compute_attention` the attention implementation of `model`."""
    AttentionInterface.register(ATTENTION_NAME, compute_attention)
    previous = model.config._attn_implementation
    model.set_attn_implementation(ATTENTION_NAME)
    try:
        yield
    finally:
        model.set_attn_implementation(previous)
