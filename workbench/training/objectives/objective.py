"""The base class of training objectives."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers import PreTrainedModel

from workbench.data.examples import Examples
from workbench.training.learner import Inputs
from workbench.training.sequences import IGNORE_INDEX, Sequences
from workbench.training.tokens import TextTokenizer

Floats = NDArray[np.float32]
# Returns the result of `Objective.reduce_outputs` for each read position, in order.
InferFunction = Callable[[Sequences], Floats]


@dataclass
class Objective(ABC):
    """A task's encoding, loss and decoding. The default loss is cross-entropy."""

    # The `transformers` class that adds the objective's head to a base model.
    auto_class: ClassVar[str]
    title: ClassVar[str]
    # The relative memory use of a token during inference.
    memory_factor: ClassVar[int] = 1

    tokenizer: TextTokenizer
    # The number of occurrences of each warning, such as truncation, keyed by its text.
    warning_counts: Counter[str] = field(default_factory=Counter, init=False)

    @abstractmethod
    def encode(self, examples: Examples) -> Sequences:
        """Encode `examples` as training sequences."""

    @abstractmethod
    def predict(self, examples: Examples, infer: InferFunction) -> Any:
        """Return predictions for one or more rows. `infer` runs the model."""

    def pop_warnings(self) -> list[str]:
        """Return a message for each warning that occurred, and reset the counts."""
        notes = [
            f"{warning}: {count:,}." for warning, count in self.warning_counts.items() if count
        ]
        self.warning_counts.clear()
        return notes

    def count_truncation(self, is_truncated: bool) -> None:
        """Count one text as truncated if `is_truncated`."""
        self.warning_counts[
            f"Texts truncated to max_length={self.tokenizer.max_length} tokens"
        ] += is_truncated

    def get_config_overrides(self) -> dict[str, Any]:
        """Return the overrides of the base model's config that configure the head."""
        return {}

    def prepare_model(self, model: PreTrainedModel) -> None:  # noqa: B027
        """Inspect or adjust the loaded model, which includes the head."""

    def augment(self, sequences: Sequences, rng: np.random.Generator) -> Sequences:
        """Return the randomised version of `sequences` for one training step."""
        return sequences

    def count_loss_terms(self, sequences: Sequences) -> int:
        """Return the number of terms that the loss sums for `sequences`."""
        return sequences.targets.size

    def compute_loss(self, outputs: Tensor, inputs: Inputs) -> Tensor:
        """Return the sum of a batch's loss terms."""
        return nn.functional.cross_entropy(
            outputs, inputs["targets"], ignore_index=IGNORE_INDEX, reduction="sum"
        )

    def reduce_outputs(self, outputs: Tensor, inputs: Inputs) -> Tensor:
        """Reduce a batch's outputs, on the device, to the values that `predict` needs."""
        return outputs


def make_label_config(labels: list[str]) -> dict[str, Any]:
    """Return the `id2label` and `label2id` config entries for `labels`."""
    return {
        "id2label": dict(enumerate(labels)),
        "label2id": {label: index for index, label in enumerate(labels)},
    }
