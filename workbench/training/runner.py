"""Train and run a network with an objective."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from transformers import PreTrainedModel

from workbench.data.arrays import concatenate_ranges
from workbench.data.examples import Examples, Positions
from workbench.training.device import is_out_of_memory, resolve_dtype, use_fast_fp32_matmul
from workbench.training.fitting import Fitting, split_into_batches
from workbench.training.learner import Batch, Inputs, Learner, move_to_device
from workbench.training.loop import EvalMetric, train
from workbench.training.objectives.objective import Floats, Objective
from workbench.training.ragged.network import create_network
from workbench.training.sequences import Integers, Sequences
from workbench.training.settings import Settings

# A CPU is fastest when a batch's activations fit in its caches.
INFERENCE_BATCH_TOKENS = {"cpu": 2048, "cuda": 16_384}


class SequenceNetwork(Protocol):
    """A module with its collation and forward pass. `Network` documents the members."""

    @property
    def model(self) -> torch.nn.Module: ...

    @property
    def casts_weights(self) -> bool: ...

    @property
    def replayable(self) -> bool: ...

    def activate(self, trained_ids: Integers | None = None) -> AbstractContextManager[None]: ...

    def collate(self, sequences: Sequences) -> dict[str, Any]: ...

    def compute_outputs(self, inputs: Inputs) -> torch.Tensor: ...


class Runner:
    """Training and batched inference for a network and an objective."""

    def __init__(self, network: SequenceNetwork, objective: Objective) -> None:
        self.network = network
        self.objective = objective
        self._device = next(network.model.parameters()).device
        self._batch_tokens = INFERENCE_BATCH_TOKENS[self._device.type] // objective.memory_factor
        self._is_active = False

    def fit(
        self,
        sequences: Sequences,
        settings: Settings,
        fitting: Fitting,
        eval_metrics: tuple[EvalMetric, ...] = (),
    ) -> None:
        """Train the network on `sequences`. `loop.train` documents the other arguments."""
        learner = SequenceLearner(self.network, self.objective, sequences)
        uses_bf16 = resolve_dtype(settings.precision, self._device) == torch.bfloat16
        learner.replayable = self.network.replayable and uses_bf16
        with self._activate(sequences.ids):
            train(learner, settings, fitting, eval_metrics)

    def predict(self, examples: Examples) -> Any:
        """Return the objective's predictions for `examples`."""
        return self.objective.predict(examples, self.infer)

    def infer(self, sequences: Sequences) -> Floats:
        """Return `Objective.reduce_outputs` for every read position, in the input's order.

        Sequences are batched by length. The batch size is halved when memory runs out.
        """
        order = np.argsort(-sequences.lengths, kind="stable")
        outputs = []
        done_count = 0
        with self._activate(), use_fast_fp32_matmul(), torch.no_grad():
            while done_count < len(order):
                batch_size = max(1, self._batch_tokens // sequences.lengths[order[done_count]])
                rows = order[done_count : done_count + batch_size]
                try:
                    outputs.append(self._infer_batch(sequences.take(rows)))
                    done_count += len(rows)
                except (RuntimeError, MemoryError) as error:
                    if len(rows) == 1 or not is_out_of_memory(error):
                        raise
                    self._batch_tokens //= 2
        by_length = torch.cat(outputs).cpu().numpy()
        result = np.empty_like(by_length)
        result[concatenate_ranges(sequences.read_starts[order], sequences.read_counts[order])] = (
            by_length
        )
        return result

    def _infer_batch(self, sequences: Sequences) -> torch.Tensor:
        inputs = move_to_device(self.network.collate(sequences), self._device)
        return self.objective.reduce_outputs(self.network.compute_outputs(inputs), inputs)[
            : len(sequences.read_positions)
        ]

    @contextmanager
    def _activate(self, trained_ids: Integers | None = None) -> Iterator[None]:
        """Activate the network. This is re-entrant, because evaluation runs during `fit`."""
        with ExitStack() as stack:
            if not self._is_active:
                stack.enter_context(self.network.activate(trained_ids))
                stack.callback(setattr, self, "_is_active", False)
                self._is_active = True
            yield


@dataclass
class SequenceLearner(Learner):
    """The `Learner` for a network, an objective and its encoded training rows."""

    network: SequenceNetwork
    objective: Objective
    sequences: Sequences

    def __post_init__(self) -> None:
        self.module = self.network.model
        self.rows = len(self.sequences)
        self.casts_weights = self.network.casts_weights

    def batches(self, rows: Positions, size: int, random: np.random.Generator) -> list[Batch]:
        augmented = self.objective.augment(self.sequences.take(rows), random)
        # Sorting by length reduces padding, and does not change the step's gradient.
        order = np.argsort(augmented.lengths, kind="stable")
        micro_batches = map(augmented.take, split_into_batches(order, size))
        return [
            Batch(
                self.network.collate(batch), self.objective.count_loss_terms(batch), len(batch.ids)
            )
            for batch in micro_batches
        ]

    def loss(self, inputs: Inputs) -> torch.Tensor:
        return self.objective.compute_loss(self.network.compute_outputs(inputs), inputs)


class TransformerRunner(Runner):
    """A `Runner` for one `transformers` model, using the padding-free path if supported."""

    def __init__(self, model: PreTrainedModel, objective: Objective) -> None:
        objective.prepare_model(model)
        super().__init__(create_network(model, objective.tokenizer.hf_tokenizer), objective)
        self.model = model
