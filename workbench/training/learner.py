"""The interface through which the training loop uses a model and its data."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from workbench.data.examples import Positions

Inputs = Mapping[str, Any]


@dataclass(frozen=True)
class Batch:
    """One batch of training data.

    Attributes:
        inputs: The argument of `Learner.loss`. NumPy arrays are converted to tensors.
        terms: The number of terms that the loss sums, by which it is normalised.
        tokens: The number of tokens, for the throughput metric.
    """

    inputs: Inputs
    terms: int
    tokens: int


class Learner(ABC):
    """A torch `module` with its loss and a training set of `rows` rows."""

    module: torch.nn.Module
    rows: int
    # Whether `module` works with bf16 weights throughout, which is faster than autocast.
    casts_weights = False
    # Whether `loss` can be captured in a CUDA graph: its inputs have few distinct shapes, and it
    # reads no tensor on the host.
    replayable = False

    @abstractmethod
    def batches(self, rows: Positions, size: int, random: np.random.Generator) -> list[Batch]:
        """Build the batches of one optimiser step.

        Args:
            rows: The indices of the step's training rows.
            size: The maximum number of rows in a batch.
            random: The step's random generator. What is drawn from it must not depend on `size`.

        Returns:
            Batches that together cover `rows`.
        """

    @abstractmethod
    def loss(self, inputs: Inputs) -> torch.Tensor:
        """Compute the loss of one batch.

        Args:
            inputs: The batch's `inputs`, with arrays as tensors on the module's device.

        Returns:
            A scalar: the sum, not the mean, of the loss terms.
        """


def move_to_device(inputs: Inputs, device: torch.device) -> dict[str, Any]:
    """Copy the arrays in `inputs` to `device` as tensors. Other values are unchanged."""
    return {
        name: to_host_tensor(value, device).to(device, non_blocking=True)
        if isinstance(value, np.ndarray)
        else value
        for name, value in inputs.items()
    }


def to_host_tensor(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Convert `array` to a tensor that can be copied to `device` asynchronously."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory() if device.type == "cuda" else tensor
