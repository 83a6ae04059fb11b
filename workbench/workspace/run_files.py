"""A run's directory (spec, models and predictions), and the library versions that it records."""

import json
import os
import re
import sys
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jobs.errors import UserError
from jobs.files import atomic
from jobs.signing import is_shared
from workbench.data.examples import Task
from workbench.data.predictions import AnyPredictions, restore_predictions
from workbench.models import registry
from workbench.workspace.catalog import CATALOG_FILE
from workbench.workspace.manifest import RunSpec

if TYPE_CHECKING:
    from workbench.models.contract import Model


DIVERGED_FILE = "diverged"
FOLDS_DIRECTORY = "folds"
# Each module that can affect a result, and the distribution that provides it.
DISTRIBUTIONS = {
    "workbench": "nlp-workbench",
    "fasttext_pybind": "fasttext-community",
    "sklearn": "scikit-learn",
    "Stemmer": "pystemmer",
    "torch_geometric": "torch-geometric",
    **{name: name for name in ("numpy", "scipy", "torch", "transformers", "tokenizers", "optuna")},
}
TORCH_MODULES = ("torch", "torch_geometric", "transformers", "tokenizers")
# The option may also be within an ensemble's members, and true has several spellings.
_TRUST_REMOTE_CODE_PATTERN = re.compile(r'trust_remote_code(?!": false|=false)')


def load_job_spec(path: Path) -> dict[str, Any]:
    """Load the JSON file that tells a worker what to run.

    Raises:
        UserError: It sets `trust_remote_code`, and another user could have written it.
    """
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        job_spec = dict(json.load(file))
    is_owner_only = status.st_uid == os.getuid() and not status.st_mode & 0o022
    if (
        not is_owner_only
        and is_shared(path.parents[2] / CATALOG_FILE)
        and _TRUST_REMOTE_CODE_PATTERN.search(json.dumps(job_spec))
    ):
        raise UserError(
            f"{path.parent.name} sets trust_remote_code, and others could have set that."
        )
    return job_spec


@dataclass(frozen=True)
class RunDirectory:
    """The files of one run. A `fold` of 0 denotes the final model."""

    path: Path

    @cached_property
    def spec(self) -> RunSpec:
        return RunSpec.from_json(load_job_spec(self.path / "run.json"))

    def read_spec(self) -> RunSpec:
        """Read the spec for inspection. Unlike `spec`, it must not be used to run a model."""
        return RunSpec.from_json(json.loads((self.path / "run.json").read_bytes()))

    @property
    def _task(self) -> Task:
        return self.spec.task.resolve_graph_path(self.path.parents[1])

    def create_model(self) -> "Model[Any]":
        """Create an untrained model from the spec."""
        config = self.spec.options
        return registry.get_configured_class(self.spec.model, config)(config, self._task)

    def get_model_directory(self, fold: int = 0) -> Path:
        """Return the directory of the final model, or of the one that held out `fold`."""
        return self.path / FOLDS_DIRECTORY / str(fold) if fold else self.path / "model"

    def load_model(self, fold: int = 0) -> "Model[Any]":
        """Load the final model, or the one that held out `fold`."""
        config = self.spec.options
        model_class = registry.get_configured_class(self.spec.model, config)
        return model_class.load(self.get_model_directory(fold), config, self._task)

    def has_model(self, fold: int = 0) -> bool:
        return self.get_model_directory(fold).exists()

    def save_model(self, model: "Model[Any]", fold: int = 0) -> None:
        """Save `model` atomically, and make it group-readable if its directory is."""
        with atomic(self.get_model_directory(fold)) as temporary_path:
            temporary_path.mkdir()
            model.save(temporary_path)
            for path in temporary_path.rglob("*"):  # safetensors makes its files private
                path.chmod(path.stat().st_mode | temporary_path.stat().st_mode & 0o040)

    def has_predictions(self, key: str) -> bool:
        return self.get_predictions_path(key).exists()

    def load_predictions(self, key: str) -> AnyPredictions:
        with np.load(self.get_predictions_path(key)) as arrays:
            return restore_predictions(arrays)

    def save_predictions(self, key: str, predictions: AnyPredictions) -> None:
        path = self.get_predictions_path(key)
        path.parent.mkdir(exist_ok=True)
        with atomic(path) as temporary_path:
            np.savez(temporary_path, **vars(predictions))

    def get_predictions_path(self, key: str) -> Path:
        return self.path / "predictions" / f"{key}.npz"


@cache
def get_version(module: str) -> str:
    """Return the installed version of a module of `DISTRIBUTIONS`, without importing it."""
    return version(DISTRIBUTIONS[module])


def get_versions(*, uses_torch: bool) -> dict[str, str]:
    """Return the version of each distribution that can affect a result, with or without torch."""
    modules = [module for module in DISTRIBUTIONS if uses_torch or module not in TORCH_MODULES]
    return {DISTRIBUTIONS[module]: get_version(module) for module in modules}


def get_imported_versions() -> dict[str, str]:
    """Return the versions of Python and of the `DISTRIBUTIONS` that this process has imported."""
    imported = [module for module in DISTRIBUTIONS if module in sys.modules]
    versions = {DISTRIBUTIONS[module]: get_version(module) for module in imported}
    return {"python": sys.version.split()[0], **versions}
