"""Score texts with a causal language model, by surprisal or by probability curvature."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers import PreTrainedModel

from jobs.errors import UserError
from workbench.data.examples import Examples
from workbench.data.predictions import Surprisals
from workbench.training.learner import Inputs
from workbench.training.objectives.objective import Floats, InferFunction, Objective
from workbench.training.sequences import EncodedSequence, Sequences
from workbench.training.tokens import split_evenly

# Token distributions per chunk. On a CPU, a small chunk stays in the cache between passes.
CHUNK_ROWS = {"cpu": 8, "cuda": 1024}


@dataclass
class CausalLMObjective(Objective):
    """Predict each token from the preceding ones. Long texts are split into windows."""

    auto_class = "AutoModelForCausalLM"
    title = "causal language modelling"
    memory_factor = 4

    def __post_init__(self) -> None:
        # Right padding does not shift positions, and no token attends to it.
        self.tokenizer.hf_tokenizer.padding_side = "right"

    def prepare_model(self, model: PreTrainedModel) -> None:
        model.config.use_cache = False
        with torch.no_grad():
            probes = torch.tensor([[1, 2, 3], [1, 2, 4]], device=model.device)
            first, second = (model(probe[None]).logits[0, 0] for probe in probes)
        # Bidirectional models such as BERT also load with a causal head, but see the target token.
        if not torch.allclose(first, second, atol=1e-5):
            raise UserError(f"{model.name_or_path} is not a causal language model, as GPT-2 is.")

    def encode(self, examples: Examples) -> Sequences:
        return Sequences.from_encoded(
            window for row in self._iter_row_windows(examples) for window in row
        )

    def predict(self, examples: Examples, infer: InferFunction) -> Any:
        token_counts, (nats,) = self.sum_outputs_by_row(examples, infer, 1)
        return Surprisals(token_counts.astype(np.int32), nats.astype(np.float32))

    def reduce_outputs(self, outputs: Tensor, inputs: Inputs) -> Tensor:
        return nn.functional.cross_entropy(outputs, inputs["targets"], reduction="none")[:, None]

    def sum_outputs_by_row(
        self, examples: Examples, infer: InferFunction, value_count: int
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return each row's predicted token count, and its sums of the `value_count` outputs."""
        rows = list(self._iter_row_windows(examples))
        token_counts = np.array([sum(len(window.read_positions) for window in row) for row in rows])
        if not token_counts.any():
            return token_counts, np.zeros((value_count, len(rows)))
        outputs = infer(
            Sequences.from_encoded(
                window for row in rows for window in row if window.read_positions
            )
        )
        row_indices = np.repeat(np.arange(len(rows)), token_counts)
        return token_counts, np.array(
            [np.bincount(row_indices, column, len(rows)) for column in outputs.T]
        )

    def _iter_row_windows(self, examples: Examples) -> Iterator[list[EncodedSequence]]:
        capacity = self.tokenizer.get_capacity()
        for encoding in self.tokenizer.encode(examples.texts):
            windows = []
            for window_ids in split_evenly(
                encoding.ids, max(1, math.ceil(len(encoding) / capacity))
            ):
                ids, types, start = self.tokenizer.add_special_tokens(window_ids)
                first = max(start, 1)
                end = start + len(window_ids)
                windows.append(
                    EncodedSequence(ids, types, range(first - 1, end - 1), ids[first:end])
                )
            yield windows


@dataclass
class CurvatureObjective(CausalLMObjective):
    """The analytic conditional probability curvature of Fast-DetectGPT (Bao et al. 2024).

    It measures how much more probable a text is than the model's own samples.
    """

    def predict(self, examples: Examples, infer: InferFunction) -> Floats:
        """Return each text's curvature, or NaN if it has no token to predict."""
        _, (discrepancy, variance) = self.sum_outputs_by_row(examples, infer, 2)
        return np.asarray(
            discrepancy / np.sqrt(np.where(variance > 0, variance, np.nan)), np.float32
        )

    def reduce_outputs(self, outputs: Tensor, inputs: Inputs) -> Tensor:
        """Return each token's log-probability minus its expectation, and the variance of that."""
        chunk_size = CHUNK_ROWS[outputs.device.type]
        chunks = []
        for logits, targets in zip(
            outputs.split(chunk_size), inputs["targets"].split(chunk_size), strict=True
        ):
            probabilities = logits.softmax(-1)
            # Log-probabilities differ from logits by a constant, which centring removes.
            finite = logits.clamp(min=-1e9)
            centred = finite - torch.linalg.vecdot(probabilities, finite)[:, None]
            variance = torch.linalg.vecdot(probabilities * centred, centred)
            chunks.append(torch.stack([centred.gather(1, targets[:, None])[:, 0], variance], 1))
        return torch.cat(chunks)
