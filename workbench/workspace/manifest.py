"""The stored descriptions of a dataset, of one of its versions, and of a run."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from workbench.data.columns import ImportOptions
from workbench.data.examples import Task
from workbench.data.parts import Columns
from workbench.models import registry

if TYPE_CHECKING:
    from workbench.models.contract import Config

IMPORTED_MODEL = "imported"


@dataclass(frozen=True)
class DatasetManifest:
    """The catalog's record of a dataset.

    Attributes:
        columns: The roles of the source columns.
        splits: For each split, the names of its parts in order.
        origin: Where the rows were imported from.
        headerless: The names given to the columns, if the source file had no header.
    """

    name: str
    task: Task
    columns: Columns
    splits: dict[str, list[str]]
    origin: str
    headerless: list[str] = field(default_factory=list)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> DatasetManifest:
        task = Task.from_json(stored["task"])
        return cls(**{**stored, "task": task, "columns": Columns(**stored["columns"])})

    @property
    def import_options(self) -> ImportOptions:
        """The options that import the dataset's own rows unchanged."""
        task = self.task
        columns = self.columns
        return ImportOptions(
            text=columns.tokens or columns.text,
            pair=columns.pair,
            label=None if task.kind == "text" else columns.label,
            group=columns.group,
            task=task.kind,
            multi_label=task.multi_label if task.kind == "classification" else None,
            graph=None if columns.pair else task.graph or None,
            keep_case=len(set(map(str.casefold, task.labels))) < len(task.labels),
        )

    @property
    def parts(self) -> set[str]:
        """The names of the parts of all splits."""
        return {part for parts in self.splits.values() for part in parts}


@dataclass(frozen=True)
class Snapshot:
    """A dataset at one version: its manifest, and the entry count of each correction log file."""

    layout: DatasetManifest
    entries: dict[str, int]

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Snapshot:
        return cls(DatasetManifest.from_json(stored["layout"]), stored["entries"])

    @property
    def version(self) -> int:
        return sum(self.entries.values())


@dataclass(frozen=True)
class RunSpec:
    """Everything that determines a run's result, as stored in `run.json`.

    Attributes:
        model: The model's registered name.
        config: The model's options.
        train: The names of the training splits.
        dev: The split that is evaluated during training, if any.
        retrains: The name of the run that this one repeats, if any.
    """

    name: str
    model: str
    config: dict[str, Any]
    seed: int
    dataset: Snapshot
    train: list[str]
    dev: str | None
    retrains: str | None = None
    # A language model ignores the dataset's labels. Its task is `text`.
    supervised: bool = True

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> RunSpec:
        return cls(**{**stored, "dataset": Snapshot.from_json(stored["dataset"])})

    @property
    def is_imported(self) -> bool:
        """Whether the run holds another tool's predictions, and no model."""
        return self.model == IMPORTED_MODEL

    @property
    def options(self) -> "Config":
        """`config`, parsed into the model's `Config`."""
        return registry.build_model_config(self.model, self.config)

    @property
    def base_models(self) -> list[str]:
        """The base models that training starts from: run names, hub ids or paths."""
        return [] if self.is_imported else self.options.base_models

    @property
    def can_be_base(self) -> bool:
        """Whether `transformers` can load the model, so that it can be a base model."""
        return self.model in ("encoder", "mlm")

    @property
    def task(self) -> Task:
        return self.dataset.layout.task if self.supervised else Task("text")
