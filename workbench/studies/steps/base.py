"""The types that steps are planned with: rows, steps, an arm's planning state and corpora."""

import json
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from workbench.data.examples import LabelSet, Positions, Task
from workbench.studies.steps.step_files import FITTED_ROLE, StepDirectory
from workbench.workspace.base import BaseWorkspace
from workbench.workspace.concatenated_splits import ConcatenatedSplits
from workbench.workspace.dataset import Dataset

# The name under which a step depends on a `generate` step, and that step's output file.
GENERATED_TEXTS = "texts"
GENERATED_TEXTS_FILE = "texts.json"


@dataclass(frozen=True, eq=False)
class StepRows:
    """Ascending positions in `pool`. Labels count as content only if `task` has labels."""

    pool: ConcatenatedSplits
    positions: Positions
    group_ids: Positions
    task: Task

    def filter_by_mask(self, mask: Any) -> StepRows:
        """Return the rows for which `mask`, indexed by position in `pool`, is true."""
        return StepRows(self.pool, self.positions[mask[self.positions]], self.group_ids, self.task)

    def as_text(self) -> StepRows:
        """Return the same rows without their labels."""
        return StepRows(self.pool, self.positions, self.group_ids, Task("text"))

    @cached_property
    def content_hash(self) -> str:
        """A hash of the rows' content, for use in step keys."""
        fingerprints = (
            self.pool.text_fingerprints if self.task.kind == "text" else self.pool.row_fingerprints
        )
        content = fingerprints[self.positions].tobytes()
        if self.task.kind != "text":
            # A model's holdout depends on the grouping, but not on how the groups are numbered.
            groups = np.unique_all(self.group_ids[self.positions])
            content += groups.indices[groups.inverse_indices].tobytes()
        return xxh3_64_hexdigest(content)

    @cached_property
    def label_sets(self) -> set[LabelSet]:
        return {
            split.get_state().label_sets[code]
            for split, rows in self.pool.locate_rows(self.positions)
            for code in np.unique(split.get_state().codes[rows])
        }

    @cached_property
    def file_id(self) -> str:
        """A hash of the positions and group ids, which names the file that stores them."""
        return xxh3_64_hexdigest(
            self.positions.tobytes() + self.group_ids[self.positions].tobytes()
        )


@dataclass(frozen=True, eq=False)
class Step:
    """One job. Its key is a hash of everything that determines its result, so it runs only once.

    Attributes:
        settings: The settings that determine the result. They are hashed into `key`.
        rows: The input rows, by role.
        dependencies: The steps whose outputs this step reads, by name.
        runtime_options: The settings that do not affect the result or `key`.
        side_steps: Steps of the same arm that no step depends on.
    """

    kind: str
    target: str
    title: str
    settings: Mapping[str, Any]
    rows: Mapping[str, StepRows]
    dependencies: Mapping[str, Step] = field(default_factory=dict)
    gpu: bool = False
    runtime_options: Mapping[str, Any] = field(default_factory=dict)
    side_steps: Sequence[Step] = ()

    @cached_property
    def key(self) -> str:
        contents = {name: rows.content_hash for name, rows in self.rows.items()}
        dependency_keys = {name: step.key for name, step in self.dependencies.items()}
        identity = [self.kind, self.settings, contents, dependency_keys]
        return xxh3_64_hexdigest(json.dumps(identity, sort_keys=True).encode())


def collect_steps(results: Iterable[Step]) -> dict[str, Step]:
    """Return `results` and their transitive dependencies by key, in dependency order."""
    steps: dict[str, Step] = {}

    def add_step(step: Step) -> None:
        if step.key not in steps:
            for dependency in (*step.side_steps, *step.dependencies.values()):
                add_step(dependency)
            steps[step.key] = step

    for result in results:
        add_step(result)
    return steps


@dataclass
class Planner:
    """State that is shared while the arms of one study are planned."""

    workspace: BaseWorkspace
    keep_weights: bool
    _cache: dict[Hashable, Any] = field(default_factory=dict)

    def memoize[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the value cached under `key`, calling `compute` on first use."""
        if key not in self._cache:
            self._cache[key] = compute()
        value: T = self._cache[key]
        return value

    def get_dataset(self, name: str) -> Dataset:
        """Return a snapshot of the dataset, so that corrections during planning have no effect."""
        live = self.memoize(("live", name), lambda: self.workspace.dataset(name))
        return self.memoize(
            ("frozen", name), lambda: Dataset.from_snapshot(live.root, live.take_snapshot())
        )


@dataclass(frozen=True)
class ArmPlan:
    """The planning state of one arm on one fold and seed, passed from step to step.

    Attributes:
        tuning_rows: Rows that are never scored in this fold.
        polarity: If set, the final step also measures gender bias towards this label.
        corpora: The texts selected for pre-training.
        generate_step: The step that rewrote the corpus.
        pretrain_step: The step that produces the base model.
        plan_trials: Plans a pending hyperparameter search, once the model is known.
        result: The step whose predictions are scored.
    """

    planner: Planner
    arm: str
    fold: str
    seed: int
    metric: str
    training_rows: StepRows
    scored_rows: StepRows
    tuning_rows: StepRows
    polarity: str = ""
    corpora: tuple[StepRows, ...] = ()
    generate_step: Step | None = None
    side_steps: tuple[Step, ...] = ()
    pretrain_step: Step | None = None
    plan_trials: Callable[[ArmPlan, dict[str, Any]], dict[str, Step]] | None = None
    result: Step | None = None


@dataclass(frozen=True)
class StepCorpus:
    """A step's input text: either dataset rows, or the output of a `generate` step."""

    rows: dict[str, StepRows]
    dependencies: dict[str, Step]
    is_fold_specific: bool = False

    @classmethod
    def from_arm_plan(cls, arm_plan: ArmPlan) -> StepCorpus:
        """Return the generated text, or else the selected corpora, or else the training texts."""
        if arm_plan.generate_step:
            return cls({}, {GENERATED_TEXTS: arm_plan.generate_step})
        names = [
            FITTED_ROLE,
            *(f"{FITTED_ROLE}-{number}" for number in range(2, len(arm_plan.corpora) + 1)),
        ]
        rows = dict(zip(names, arm_plan.corpora or [arm_plan.training_rows.as_text()], strict=True))
        return cls(rows, {}, not arm_plan.corpora)

    @property
    def first_rows(self) -> StepRows:
        """The rows of the first dataset that the corpus comes from."""
        return (self.rows or self.dependencies[GENERATED_TEXTS].rows)[FITTED_ROLE]

    def format_title(self, arm_plan: ArmPlan, kind: str) -> str:
        title = f"{arm_plan.arm} {kind}"
        return f"{title} {arm_plan.fold}" if self.is_fold_specific else title


def load_corpus_texts(directory: StepDirectory) -> Sequence[str]:
    """Load the input texts of the step in `directory`."""
    if GENERATED_TEXTS in directory.spec["needs"]:
        return list(
            json.loads(
                (directory.get_dependency(GENERATED_TEXTS).path / GENERATED_TEXTS_FILE).read_bytes()
            )
        )
    return [
        text
        for name in directory.spec["rows"]
        for text in directory.load_examples(name, None)[0].texts
    ]
