"""Save and restore training state in a single, atomically replaced file."""

import json
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from jobs.files import atomic
from workbench.training.optimiser import Optimiser

CHECKPOINT_FILE = "checkpoint.safetensors"
BEST_PREFIX = "best/"
BUFFER_PREFIX = "buffer/"
# The interval between checkpoints is chosen so that saving takes this fraction of the run time.
SAVE_TIME_FRACTION = 0.02
MIN_INTERVAL_SECONDS = 5
ASSUMED_BYTES_PER_SECOND = 500e6


@dataclass
class TrainerState:
    """The trainer's progress. No RNG state is stored, because each step derives its own seed."""

    batch_size: int
    step: int = 0
    best_step: int = 0
    best_score: float | None = None
    evaluations_since_best: int = 0


@dataclass
class Checkpoints:
    """The checkpoint file in `directory`, and a CPU copy of the best weights so far."""

    directory: Path
    module: nn.Module
    optimiser: Optimiser
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.directory.mkdir(exist_ok=True)
        for partial_file in self.directory.glob(".*"):
            partial_file.unlink()
        byte_count = 3 * sum(weight.nbytes for weight in self.optimiser.weights.values())
        self._schedule_next_save(byte_count / ASSUMED_BYTES_PER_SECOND)

    @property
    def due(self) -> bool:
        """Whether it is time to save the next checkpoint."""
        return time.monotonic() >= self._next_save_time

    def store_best_weights(self) -> None:
        """Copy the current weights and buffers to the CPU as the best so far."""
        self.best_weights = {
            name: tensor.to("cpu", copy=True) for name, tensor in self._get_model_tensors().items()
        }

    def restore_best_weights(self) -> None:
        """Load the best weights and buffers into the model, if there are any."""
        self._restore(self.best_weights)

    def save(self, state: TrainerState) -> None:
        """Write the model, the optimiser state, the best weights and `state`."""
        start = time.monotonic()
        best = {BEST_PREFIX + name: tensor for name, tensor in self.best_weights.items()}
        tensors = self._get_model_tensors() | self.optimiser.get_state_tensors() | best
        with atomic(self.directory / CHECKPOINT_FILE) as temporary_path:
            contiguous = {name: tensor.contiguous() for name, tensor in tensors.items()}
            save_file(contiguous, temporary_path, {"standing": json.dumps(asdict(state))})
        self._schedule_next_save(time.monotonic() - start)

    def load(self) -> TrainerState | None:
        """Restore the checkpoint and return its trainer state, or None if there is none."""
        if not (self.directory / CHECKPOINT_FILE).exists():
            return None
        with safe_open(self.directory / CHECKPOINT_FILE, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in list(file.keys())}
            state = TrainerState(**json.loads(file.metadata()["standing"]))
        self._restore(tensors)
        self.best_weights = {
            name.removeprefix(BEST_PREFIX): tensor.clone()
            for name, tensor in tensors.items()
            if BEST_PREFIX in name
        }
        return state

    def _get_model_tensors(self) -> dict[str, Tensor]:
        return self.optimiser.weights | self._get_buffers()

    def _get_buffers(self) -> dict[str, Tensor]:
        persistent_names = self.module.state_dict().keys()
        return {
            BUFFER_PREFIX + name: buffer
            for name, buffer in self.module.named_buffers()
            if name in persistent_names
        }

    def _restore(self, tensors: dict[str, Tensor]) -> None:
        self.optimiser.restore(tensors)
        for name, buffer in self._get_buffers().items():
            buffer.copy_(tensors.get(name, buffer))

    def _schedule_next_save(self, save_seconds: float) -> None:
        self._next_save_time = time.monotonic() + max(
            MIN_INTERVAL_SECONDS, save_seconds / SAVE_TIME_FRACTION
        )
