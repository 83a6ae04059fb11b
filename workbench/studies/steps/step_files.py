"""A step's directory, which holds its spec and its outcome. Workers read nothing else."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jobs.files import atomic, write_json
from jobs.job import Job, State
from workbench.data.examples import Examples, Positions, Task
from workbench.workspace.concatenated_splits import ConcatenatedSplits
from workbench.workspace.dataset import Dataset
from workbench.workspace.manifest import Snapshot
from workbench.workspace.run_files import RunDirectory, load_job_spec

if TYPE_CHECKING:
    from workbench.studies.steps.base import Step, StepRows

STEPS_DIRECTORY = "steps"
ROWS_DIRECTORY = "steps/rows"
# The roles of a step's rows.
FITTED_ROLE = "fitted"
SCORED_ROLE = "scored"
GENDER_GAPS_FILE = "gender-gaps.npy"


@dataclass(frozen=True)
class StepDirectory:
    """The directory of the step `key` in the workspace at `root`."""

    root: Path
    key: str

    @property
    def relative_path(self) -> str:
        return f"{STEPS_DIRECTORY}/{self.key}"

    @property
    def path(self) -> Path:
        return self.root / self.relative_path

    @property
    def run_files(self) -> RunDirectory:
        """The step's model and predictions, which are stored in the same layout as a run's."""
        return RunDirectory(self.path)

    @property
    def _outcome_file(self) -> Path:
        return self.root / f"{self.relative_path}/done.json"

    @property
    def is_done(self) -> bool:
        return self._outcome_file.exists()

    @cached_property
    def spec(self) -> dict[str, Any]:
        """The step's settings, rows and dependencies, from `step.json`."""
        return load_job_spec(self.path / "step.json")

    @cached_property
    def outcome(self) -> dict[str, Any]:
        return dict(json.loads(self._outcome_file.read_bytes()))

    def get_dependency(self, name: str) -> StepDirectory:
        return StepDirectory(self.root, self.spec["needs"][name])

    def load_rows(self, name: str) -> tuple[ConcatenatedSplits, Positions, Positions]:
        """Return the splits, positions and group ids of the rows with the role `name`."""
        source = self.spec["rows"][name]
        pool = _open_splits(self.root, json.dumps(source["dataset"]), tuple(source["splits"]))
        return pool, *load_rows(self.root, source["file"])

    def load_examples(self, name: str, task: Task | None) -> tuple[Examples, Positions]:
        """Return the examples and group ids of the rows with the role `name`."""
        pool, positions, group_ids = self.load_rows(name)
        return pool.get_examples(positions, task), group_ids

    def write_spec(self, step: "Step") -> None:
        """Create the directory and write everything that the worker needs to run `step`."""
        rows = {
            name: {
                "dataset": asdict(step_rows.pool.dataset.take_snapshot()),
                "splits": step_rows.pool.names,
                "file": save_rows(self.root, step_rows),
            }
            for name, step_rows in step.rows.items()
        }
        dependency_keys = {name: dependency.key for name, dependency in step.dependencies.items()}
        self.path.mkdir(parents=True, exist_ok=True)
        write_json(
            self.path / "step.json",
            {**step.settings, **step.runtime_options, "rows": rows, "needs": dependency_keys},
        )

    def write_outcome(self, outcome: Mapping[str, Any]) -> None:
        """Write `outcome`, which marks the step as done."""
        write_json(self._outcome_file, outcome)


def get_step_states(
    directories: Iterable[StepDirectory], jobs: Mapping[str, Job]
) -> dict[str, str]:
    """Return each step's state by step key. `jobs` are the workspace's jobs, by directory.

    A step that was cancelled because its dependency failed counts as failed.
    """
    failed_job_ids = {job.id for job in jobs.values() if job.state == State.FAILED}
    states = {}
    for directory in directories:
        if directory.is_done:
            state = "done"
        elif (job := jobs.get(directory.relative_path)) is None:
            state = "missing"
        elif job.blocked_by in failed_job_ids:
            state = "failed"
        else:
            state = str(job.state)
        states[directory.key] = state
    return states


def save_rows(root: Path, rows: "StepRows") -> str:
    """Store the positions and group ids of `rows` unless they exist, and return the file id."""
    path = root / ROWS_DIRECTORY / f"{rows.file_id}.npy"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic(path) as temporary_path:
            np.save(temporary_path, np.stack([rows.positions, rows.group_ids[rows.positions]]))
    return rows.file_id


def load_rows(root: Path, file: str) -> tuple[Positions, Positions]:
    """Return the positions and group ids that `save_rows` stored."""
    positions, group_ids = np.load(root / ROWS_DIRECTORY / f"{file}.npy")
    return positions, group_ids


@lru_cache(maxsize=2)
def _open_splits(root: Path, snapshot: str, splits: tuple[str, ...]) -> ConcatenatedSplits:
    return ConcatenatedSplits(
        Dataset.from_snapshot(root, Snapshot.from_json(json.loads(snapshot))), splits
    )
