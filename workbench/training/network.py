"""Run any `transformers` model on batches that are padded to their longest sequence."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from inspect import signature
from typing import Any

import numpy as np
import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from workbench.training.learner import Inputs
from workbench.training.sequences import IGNORE_INDEX, Integers, Sequences


class Network:
    """Collation and the forward pass for a `transformers` model of any architecture.

    `casts_weights` and `replayable` have the same meaning as in `Learner`.
    """

    replayable = False

    def __init__(self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> None:
        self.model = model
        # DeBERTa v1 fails under autocast: its attention scores and mask get different dtypes.
        self._disable_autocast = model.config.model_type == "deberta"
        self._pad_token_id: int = tokenizer.pad_token_id
        self._pads_left = tokenizer.padding_side == "left"
        has_token_types = "token_type_ids" in tokenizer.model_input_names
        self._uses_token_types = (
            has_token_types and "token_type_ids" in signature(model.forward).parameters
        )

    @property
    def casts_weights(self) -> bool:
        return self._disable_autocast

    @contextmanager
    def activate(self, trained_ids: Integers | None = None) -> Iterator[None]:
        """Prepare the model for `collate` and `compute_outputs`, and restore it on exit.

        Args:
            trained_ids: All token ids that training will see, or None for inference.
        """
        yield

    def collate(self, sequences: Sequences) -> dict[str, Any]:
        """Convert `sequences` to the input arrays of one batch."""
        width = int(sequences.lengths.max())
        left_padding = (
            width - sequences.lengths if self._pads_left else np.zeros_like(sequences.lengths)
        )
        positions = np.arange(width) - left_padding[:, None]
        is_token = (positions >= 0) & (positions < sequences.lengths[:, None])
        ids = np.full(is_token.shape, self._pad_token_id)
        ids[is_token] = sequences.ids
        types = np.zeros(is_token.shape, np.int64)
        types[is_token] = sequences.types
        read_positions = sequences.read_positions + left_padding[sequences.sequence_indices]
        inputs = {
            "ids": ids,
            "types": types,
            "real": is_token.astype(np.int64),
            "reads": read_positions,
        }
        return inputs | make_read_inputs(sequences, len(read_positions))

    def compute_outputs(self, inputs: Inputs) -> torch.Tensor:
        """Return a row of outputs for each read position, followed by any padding rows."""
        logits = self._compute_logits(inputs, attention_mask=inputs["real"])
        return (logits if logits.ndim == 2 else logits[inputs["owners"], inputs["reads"]]).float()

    def call_model(self, inputs: Inputs, **kwargs: Any) -> Any:
        """Call the model on `inputs`, passing `kwargs` on, and return its output object."""
        if self._uses_token_types:
            kwargs["token_type_ids"] = inputs["types"]
        device = inputs["ids"].device.type
        with torch.autocast(device, enabled=False) if self._disable_autocast else nullcontext():
            return self.model(input_ids=inputs["ids"], return_dict=True, **kwargs)

    def _compute_logits(self, inputs: Inputs, **kwargs: Any) -> torch.Tensor:
        output = self.call_model(inputs, **kwargs)
        if "start_logits" in output:
            return torch.stack([output.start_logits, output.end_logits], dim=-1)
        # A model without a head returns its hidden states.
        logits: torch.Tensor = output.get("logits", output.get("last_hidden_state"))
        return logits


def make_read_inputs(sequences: Sequences, length: int) -> dict[str, Any]:
    """Return each read position's sequence index and target, padded to `length`.

    The loss ignores the padding.
    """
    sequence_indices = pad_rows(sequences.sequence_indices, length, len(sequences))
    return {
        "owners": sequence_indices,
        "targets": pad_rows(sequences.targets, length, IGNORE_INDEX),
    }


def pad_rows(values: Integers, length: int, fill_value: int) -> Integers:
    """Pad the first axis of `values` to `length` with `fill_value`."""
    result = np.full((length, *values.shape[1:]), fill_value, np.int64)
    result[: len(values)] = values
    return result
