"""The model interface: a typed config, and `fit`, `predict`, `save` and `load`."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict

from workbench.data.examples import Examples, Task, TaskKind
from workbench.data.predictions import AnyPredictions
from workbench.training.fitting import Fitting

# Includes the CUDA context. A fit that exceeds it falls back to smaller micro-batches.
SMALL_MODEL_GB = 4


class Config(BaseModel):
    """Base class of a model's options. CLI help and the app's forms are built from its fields."""

    # `defer_build` avoids building a validator for the many classes that are only mixins.
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @property
    def uses_gpu(self) -> bool:
        """Whether the model runs on torch, so uses a GPU if available and is slow on a CPU."""
        return False

    @property
    def is_slow(self) -> bool:
        """Whether a fit takes too long to be repeated for calibration."""
        return self.uses_gpu

    @property
    def base_models(self) -> list[str]:
        """The base models: runs that must finish first, or hub models that may need a download."""
        return []

    @property
    def gpu_memory(self) -> float | None:
        """The GPU memory to reserve in GB if the model can share a GPU, otherwise None."""
        return None

    def check_task(self, task: Task) -> None:
        """Raise `UserError` if the options are incompatible with `task`."""


class Model[ConfigT: Config](ABC):
    """Base class of all models.

    The app imports model modules for their configs, so they must import heavy libraries lazily.

    Attributes:
        config_type: The class of the model's options.
        task_kinds: The kinds of task that the model supports.
        needs_graph: Whether the dataset must have a knowledge graph.
        supervised: False if the model trains on the texts of any dataset, without labels.
        supports_distributed: Whether `fit` is a single run of the training loop, which several
            processes can share.
        config: The model's options.
        task: The task and its labels.
    """

    config_type: ClassVar[type[Config]]
    task_kinds: ClassVar[tuple[TaskKind, ...]] = ("classification",)
    needs_graph: ClassVar[bool] = False
    supervised: ClassVar[bool] = True
    supports_distributed: ClassVar[bool] = False

    def __init__(self, config: ConfigT, task: Task) -> None:
        self.config = config
        self.task = task

    @classmethod  # noqa: B027  (optional hook)
    def check_available(cls) -> None:
        """Raise `UserError` if the model cannot run in this environment."""

    @classmethod
    def resolve_config(
        cls, config: ConfigT, texts: Sequence[str], runs: Collection[str]
    ) -> ConfigT:
        """Return `config` with its data-dependent defaults and base models resolved.

        Args:
            config: The options as the user gave them.
            texts: A sample of the training texts.
            runs: The names of the runs that can serve as a base model.
        """
        return config

    def pop_warnings(self) -> list[str]:
        """Return and clear the warnings about the rows processed since the last call."""
        return []

    @abstractmethod
    def fit(self, train: Examples, fitting: Fitting) -> None:
        """Train the model.

        Args:
            train: The training rows.
            fitting: The seed, the progress reporter and the optional dev rows.
        """

    @abstractmethod
    def predict(self, examples: Examples) -> AnyPredictions:
        """Predict each row independently of the other rows in `examples`.

        Args:
            examples: The rows to predict.

        Returns:
            One prediction per row, of the type that the task requires.
        """

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Save the fitted model, without pickles.

        Args:
            folder: An existing directory to write into.
        """

    @classmethod
    @abstractmethod
    def load(cls, folder: Path, config: ConfigT, task: Task) -> Self:
        """Load a model that `save` wrote.

        Args:
            folder: The directory that was passed to `save`.
            config: The options that the model was fitted with.
            task: The task that the model was fitted on.

        Returns:
            The fitted model.
        """
