"""The training loop's hyperparameters, and its step and learning rate schedule."""

import math
from dataclasses import dataclass
from typing import Literal

Precision = Literal["auto", "fp32", "bf16"]

# The number of evaluations in a fit without `eval_steps` or `keep_best`.
DEFAULT_EVALUATION_COUNT = 10


@dataclass(frozen=True)
class Settings:
    """Hyperparameters of the training loop.

    They are copied by name from `TrainingOptions`, which describes them, so the names must match.
    """

    epochs: int = 3
    batch_size: int = 32
    lr: float = 3e-5
    max_steps: int = 0
    warmup: float = 0.06
    decay: Literal["linear", "cosine", "none"] = "linear"
    weight_decay: float = 0.01
    clip: float = 1.0
    accumulation: int = 1
    precision: Precision = "auto"
    eval_steps: int = 0
    patience: int = 0
    keep_best: bool = False
    cuda_graphs: bool = False


@dataclass(frozen=True)
class Schedule:
    """The steps, learning rates and evaluations of a fit on `rows` training rows."""

    settings: Settings
    rows: int

    @property
    def rows_per_step(self) -> int:
        return self.settings.batch_size * self.settings.accumulation

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.rows / self.rows_per_step)

    @property
    def steps(self) -> int:
        return self.settings.max_steps or self.settings.epochs * self.steps_per_epoch

    def format_phase(self, step: int) -> str:
        """Return the progress text for `step`, such as "epoch 2/3"."""
        epoch, epochs = (math.ceil(count / self.steps_per_epoch) for count in (step, self.steps))
        return f"epoch {epoch}/{epochs}"

    def get_learning_rate(self, step: int) -> float:
        """Return the learning rate of `step`, counted from 1. No step has a rate of zero."""
        warmup_steps = math.ceil(self.settings.warmup * self.steps)
        if step <= warmup_steps:
            return self.settings.lr * step / (warmup_steps + 1)
        remaining = (self.steps - step + 1) / (self.steps - warmup_steps)
        factors = {
            "linear": remaining,
            "cosine": math.sin(remaining * math.pi / 2) ** 2,
            "none": 1.0,
        }
        return self.settings.lr * factors[self.settings.decay]

    def is_evaluation_step(self, step: int) -> bool:
        """Return whether the model is evaluated after `step`."""
        default_interval = (
            self.steps_per_epoch
            if self.settings.keep_best
            else self.steps / DEFAULT_EVALUATION_COUNT
        )
        return (
            step == self.steps
            or step % (self.settings.eval_steps or math.ceil(default_interval)) == 0
        )
