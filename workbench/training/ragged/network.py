"""Run a batch as one row of tokens, with no padding between its sequences."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from workbench.training.learner import Inputs
from workbench.training.network import Network, make_read_inputs, pad_rows
from workbench.training.ragged.layers import (
    BitDropout,
    CompactEmbedding,
    PackedLayout,
    supports_flash_attention,
    swap_submodule,
    use_ragged_attention,
)
from workbench.training.sequences import Integers, Sequences

_BERT_LAYER_NORM = "encoder.layer.{}.attention.output.LayerNorm"
# For each architecture, the first module of a layer after which tokens no longer interact.
AFTER_ATTENTION = {
    "bert": _BERT_LAYER_NORM,
    "roberta": _BERT_LAYER_NORM,
    "xlm-roberta": _BERT_LAYER_NORM,
    "camembert": _BERT_LAYER_NORM,
    "distilbert": "transformer.layer.{}.sa_layer_norm",
}
# Kernels and CUDA graphs are built per shape, so token counts are rounded up to a few buckets.
# Each pair is the minimum bucket width and the number of buckets per power of two.
BLOCK_BUCKETS = (8, 32)
FLASH_BUCKETS = (128, 8)


def create_network(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> Network:
    """Return a `RaggedNetwork` if `model` supports it, otherwise a padded `Network`."""
    config = model.config
    is_standard_encoder = type(model).__module__.startswith("transformers.models.") and not (
        getattr(config, "is_decoder", False) or getattr(config, "chunk_size_feed_forward", 0)
    )
    return (
        RaggedNetwork if is_standard_encoder and config.model_type in AFTER_ATTENTION else Network
    )(model, tokenizer)


class RaggedNetwork(Network):
    """A network that packs each batch into one row, and attends within each sequence."""

    _read_positions: Tensor
    _max_length = 0

    @property
    def casts_weights(self) -> bool:
        return True

    @property
    def replayable(self) -> bool:  # type: ignore[override]
        return supports_flash_attention(self.model)

    @property
    def _uses_flash_attention(self) -> bool:
        return self.model.dtype == torch.bfloat16 and self.replayable

    @contextmanager
    def activate(self, trained_ids: Integers | None = None) -> Iterator[None]:
        model = self.model
        base = model.base_model
        last_module = AFTER_ATTENTION[model.config.model_type].format(
            model.config.num_hidden_layers - 1
        )
        with ExitStack() as stack:
            stack.enter_context(use_ragged_attention(model))
            stack.enter_context(
                base.get_submodule(last_module).register_forward_pre_hook(
                    self._select_read_positions
                )
            )
            for name, module in list(model.named_modules()):
                if type(module) is nn.Dropout and model.device.type == "cpu":
                    stack.enter_context(swap_submodule(model, name, BitDropout(module.p)))
            # A language model's head reads every row of the table.
            if trained_ids is not None and model.get_output_embeddings() is None:
                table = cast(nn.Embedding, model.get_input_embeddings())
                embedding = CompactEmbedding(table, np.r_[trained_ids, self._pad_token_id])
                stack.enter_context(swap_submodule(base, "embeddings.word_embeddings", embedding))
            yield

    def collate(self, sequences: Sequences) -> dict[str, Any]:
        token_count = len(sequences.ids)
        uses_flash = self._uses_flash_attention
        min_step, bucket_count = FLASH_BUCKETS if uses_flash else BLOCK_BUCKETS
        step = max(min_step, 2 ** (token_count.bit_length() - 1) // bucket_count)
        padded_length = math.ceil(token_count / step) * step
        read_positions = sequences.read_positions + sequences.starts[sequences.sequence_indices]
        if uses_flash:
            read_count = min(
                padded_length, 2 ** (max(len(read_positions), len(sequences)) - 1).bit_length()
            )
        else:
            read_count = math.ceil(max(len(read_positions), 1) / min_step) * min_step
        return {
            "ids": pad_rows(sequences.ids, padded_length, self._pad_token_id)[None],
            "types": pad_rows(sequences.types, padded_length, 0)[None],
            "positions": pad_rows(self._get_position_ids(sequences), padded_length, 0)[None],
            "reads": pad_rows(read_positions, read_count, 0),
            **make_read_inputs(sequences, read_count),
            **self._get_bounds(sequences.lengths, padded_length - token_count, step),
        }

    def compute_outputs(self, inputs: Inputs) -> Tensor:
        self._read_positions = inputs["reads"]
        layout = PackedLayout(inputs.get("bounds"), inputs["lengths"])
        logits = self._compute_logits(inputs, position_ids=inputs["positions"], layout=layout)
        return logits.flatten(1).float()

    def _select_read_positions(self, _: nn.Module, arguments: tuple[Tensor]) -> Tensor:
        """Keep only the read positions, as sequences of length 1, which every head accepts."""
        return arguments[0][0].index_select(0, self._read_positions)[:, None]

    def _get_position_ids(self, sequences: Sequences) -> Integers:
        padding_id = getattr(self.model.base_model.embeddings, "padding_idx", None)
        if padding_id is None:
            return sequences.token_positions
        # RoBERTa's positions start after its padding id, and skip padding tokens.
        is_token = sequences.ids != padding_id
        cumulative_counts = np.cumsum(is_token)
        preceding_counts = np.repeat(
            (cumulative_counts - is_token)[sequences.starts], sequences.lengths
        )
        return np.asarray((cumulative_counts - preceding_counts) * is_token + padding_id)

    def _get_bounds(self, lengths: Integers, padding: int, step: int) -> dict[str, Any]:
        """Describe the packed sequences. Padding forms sequences too, so its outputs are finite."""
        if not self._uses_flash_attention:
            all_lengths = lengths.tolist()
            if padding:
                all_lengths.append(padding)
            return {"lengths": tuple(all_lengths)}
        self._max_length = max(self._max_length, 128, 2 ** int(lengths.max() - 1).bit_length())
        padding_starts = np.arange(math.ceil(step / self._max_length)) * self._max_length
        segment_lengths = np.concatenate(
            [[0], lengths, np.clip(padding - padding_starts, 0, self._max_length)]
        )
        return {
            "bounds": np.cumsum(segment_lengths, dtype=np.int32),
            "lengths": (self._max_length,),
        }
