"""Fast in-memory models for annotation. They are not runs, and are never saved."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from workbench.data.examples import Examples, Task
from workbench.training.fitting import Fitting, NullReporter
from workbench.workspace.concatenated_splits import ConcatenatedSplits
from workbench.workspace.dataset import Dataset
from workbench.workspace.split import Split

if TYPE_CHECKING:
    from workbench.models.ngram import Ngram


def get_training_splits(dataset: Dataset, split: Split) -> ConcatenatedSplits:
    """Return the dataset's training split, followed by `split` if that is a different one."""
    return ConcatenatedSplits(dataset, tuple(dict.fromkeys([dataset.split().name, split.name])))


def fit_ngram(task: Task, rows: Examples, options: Mapping[str, object]) -> "Ngram":
    """Fit an `ngram` model on `rows`, without reporting progress."""
    from workbench.models.ngram.model import Ngram, NgramConfig

    model = Ngram(NgramConfig.model_validate(options), task)
    model.fit(rows, Fitting(NullReporter(), Path()))
    return model
