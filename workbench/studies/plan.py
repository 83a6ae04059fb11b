"""Expand a recipe into steps: arms × folds × seeds on each dataset.

Planning validates the whole recipe, so that errors are raised before any job is queued.
"""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from jobs.errors import UserError, make_choice_error
from workbench.comparison.run_comparison import LEXICAL_BASELINE, LEXICAL_MODELS
from workbench.corpus.bias import resolve_positive_label
from workbench.data.examples import Positions
from workbench.evaluation.detection import find_shared_positive_label
from workbench.evaluation.metrics import check_metric, get_primary_metric
from workbench.models import registry
from workbench.studies.protocols import Folds, make_folds
from workbench.studies.recipe import Part, Recipe, StepTables
from workbench.studies.recipe_tables import flatten_table, prefix_key_path
from workbench.studies.steps.base import ArmPlan, Planner, Step, StepRows, collect_steps
from workbench.studies.steps.fitting import get_model_config
from workbench.studies.steps.kinds import KINDS
from workbench.studies.steps.step_files import StepDirectory
from workbench.workspace.base import BaseWorkspace
from workbench.workspace.seen_rows import (
    check_ancestors,
    find_ancestors,
    match_rows,
    select_ancestors,
)

MAX_FIT_COUNT = 20_000


@dataclass(frozen=True)
class Experiment:
    """One part of a recipe on one dataset.

    Attributes:
        rows: The training rows and the scored rows of each fold.
        fits: For each arm, the final step for each fold index and seed.
        seen_by_base: For each arm, the scored rows that a base run was trained on.
    """

    part: Part
    folds: Folds
    metric: str
    polarity: str
    rows: list[tuple[StepRows, StepRows]]
    arms: dict[str, StepTables]
    fits: dict[str, dict[tuple[int, int], Step]]
    seen_by_base: dict[str, Positions]

    @cached_property
    def steps(self) -> dict[str, Step]:
        """All steps by key, ordered by fold so that arms can be compared on partial results."""
        by_fold = zip(*(arm_fits.values() for arm_fits in self.fits.values()), strict=True)
        return collect_steps(step for steps in by_fold for step in steps)


@dataclass(frozen=True)
class Plan:
    """The experiments of a recipe, and a message for each part or input that was skipped."""

    root: Path
    recipe: Recipe
    experiments: list[Experiment]
    skipped: list[str]

    @cached_property
    def steps(self) -> dict[str, Step]:
        return {
            key: step for experiment in self.experiments for key, step in experiment.steps.items()
        }

    def get_missing_steps(self) -> dict[str, Step]:
        """Return the steps that are not done, by key."""
        return {
            key: step
            for key, step in self.steps.items()
            if not StepDirectory(self.root, key).is_done
        }

    def format_lines(self) -> list[str]:
        """Summarise each arm's steps and how many are still to run."""
        lines = []
        missing = self.get_missing_steps()
        for experiment in self.experiments:
            prefix = f"{experiment.part.name}, " if experiment.part.name else ""
            folds = experiment.folds
            lines.append(f"{prefix}{folds.pool}: {folds.description}; {experiment.metric}")
            for name, fits in experiment.fits.items():
                steps = collect_steps(fits.values())
                kinds = Counter(step.kind for step in steps.values())
                chain = " → ".join(f"{count:,} {kind}" for kind, count in kinds.items())
                lines.append(f"  {name}: {chain}; {len(steps.keys() & missing):,} to do")
        return [*lines, *self.skipped, f"{len(missing):,} of {len(self.steps):,} steps are to do."]


def make_plan(workspace: BaseWorkspace, recipe: Recipe) -> Plan:
    """Plan every part of `recipe` on each of its datasets.

    Raises:
        UserError: The recipe is invalid for this workspace, or everything in it is skipped.
    """
    planner = Planner(workspace, recipe.keep_weights)
    experiments = []
    skipped: list[str] = []
    for full_part in recipe.parts:
        part, input_messages = _drop_arms_without_inputs(workspace, full_part)
        part, model_messages = _drop_unavailable_arms(part)
        skipped += [line for line in [*input_messages, *model_messages] if line not in skipped]
        for name in part.datasets:
            if part.optional and (missing_input := _describe_missing_input(planner, part, name)):
                skipped.append(f"Skipped the part {part.name}: {missing_input}.")
                continue
            with prefix_key_path(f"parts.{part.name}" if part.name else ""):
                experiments.append(_plan_experiment(planner, part, name))
    if not experiments:
        raise UserError(f"Nothing is left to run. {' '.join(skipped)}")
    return Plan(workspace.root, recipe, experiments, skipped)


def _drop_arms_without_inputs(workspace: BaseWorkspace, part: Part) -> tuple[Part, list[str]]:
    """Remove the arms that read a missing input. Also return a message for each such input."""
    arms = dict(part.arms)
    messages = []
    for name, description in part.inputs.items():
        dependent_arms = [
            arm
            for arm, steps in arms.items()
            if name in (step.get("dataset") for step in steps.values())
        ]
        if dependent_arms and workspace.find_manifest(name) is None:
            arms = {arm: steps for arm, steps in arms.items() if arm not in dependent_arms}
            messages.append(
                f"Skipped {', '.join(dependent_arms)}: there is no dataset {name} ({description})."
            )
    return _keep_arms(part, arms, messages), messages


def _drop_unavailable_arms(part: Part) -> tuple[Part, list[str]]:
    """Remove the arms whose model cannot run here. Also return a message for each such model."""
    arms = dict(part.arms)
    messages = []
    for model in registry.list_model_names():
        model_arms = [
            arm for arm, steps in arms.items() if steps.get("train", {}).get("model") == model
        ]
        if not model_arms:
            continue
        try:
            registry.get_model_class(model).check_available()
        except UserError as error:
            arms = {arm: steps for arm, steps in arms.items() if arm not in model_arms}
            messages.append(f"Skipped {', '.join(model_arms)}: {error}")
    return _keep_arms(part, arms, messages), messages


def _keep_arms(part: Part, arms: dict[str, StepTables], messages: list[str]) -> Part:
    if not arms:
        raise UserError(f"Nothing is left to run. {' '.join(messages)}")
    return replace(part, arms=arms, pairs=[pair for pair in part.pairs if set(pair) <= set(arms)])


def _describe_missing_input(planner: Planner, part: Part, name: str) -> str:
    """Describe the dataset or column that `part` needs and the workspace lacks, or return ""."""
    if planner.workspace.find_manifest(name) is None:
        return f"there is no dataset {name}"
    columns = planner.get_dataset(name).split().table.column_names
    for column in (part.protocol.column, part.protocol.group):
        if column and column not in columns:
            return f"{name} has no column {column}"
    return ""


def _plan_experiment(planner: Planner, part: Part, name: str) -> Experiment:
    with prefix_key_path("datasets"):
        dataset = planner.get_dataset(name)
        if dataset.task.kind == "text":
            raise UserError(f"{name} has no labels to score against.")
    task = dataset.task
    metric = part.metric or get_primary_metric(dataset.task)
    with prefix_key_path("metric"):
        declared_positives = [
            flatten_table(steps).get("train.positive", "") for steps in part.arms.values()
        ]
        for metric_name in (metric, *part.show):
            check_metric(task, metric_name, declared_positives)
    with prefix_key_path("bias"):
        bias_label = part.bias if isinstance(part.bias, str) else ""
        polarity = resolve_positive_label(task, bias_label, 'bias = "LABEL"') if part.bias else ""
    with prefix_key_path("protocol"):
        folds = make_folds(part.protocol, dataset)
    arms = dict(part.arms)
    train_only_arms = (flatten_table(steps) for steps in arms.values() if list(steps) == ["train"])
    has_lexical_arm = any(
        arm_options.get("train.model") in LEXICAL_MODELS for arm_options in train_only_arms
    )
    if task.kind == "classification" and not has_lexical_arm:
        positive = (
            find_shared_positive_label(task, declared_positives)
            if any(declared_positives)
            else None
        )
        options = {"positive": positive} if positive else {}
        arms.setdefault("lexical", {"train": {"model": LEXICAL_BASELINE, **options}})
    if len(arms) * len(folds.folds) * len(part.protocol.seeds) > MAX_FIT_COUNT:
        raise UserError(f"The study has more fits than the limit of {MAX_FIT_COUNT:,} a dataset.")

    usable = folds.pool.get_usable_mask(task)
    rows = []
    reserved_rows = StepRows(folds.pool, folds.reserved, folds.group_ids, task)
    for fold in folds.folds:
        training_rows = replace(reserved_rows, positions=fold.training_rows).filter_by_mask(usable)
        rows.append((training_rows, replace(reserved_rows, positions=fold.scored_rows).as_text()))
    fits: dict[str, dict[tuple[int, int], Step]] = {arm: {} for arm in arms}
    for fold_index, (training_rows, scored_rows) in enumerate(rows):
        tuning_rows = reserved_rows.filter_by_mask(usable) if len(folds.reserved) else training_rows
        for seed in part.protocol.seeds:
            for arm, steps in arms.items():
                arm_plan = ArmPlan(
                    planner,
                    arm,
                    folds.folds[fold_index].name,
                    seed,
                    metric,
                    training_rows,
                    scored_rows,
                    tuning_rows,
                    polarity,
                )
                fits[arm][fold_index, seed] = _plan_arm(arm_plan, steps)
    seen_by_base = {}
    for arm, arm_fits in fits.items():
        with prefix_key_path(f"arms.{arm.partition(' ')[0]}"):
            seen_by_base[arm] = _check_base_runs(planner, folds, next(iter(arm_fits.values())))
    return Experiment(part, folds, metric, polarity, rows, arms, fits, seen_by_base)


def _check_base_runs(planner: Planner, folds: Folds, result: Step) -> Positions:
    """Return the scored rows that a base run of `result` was trained on. Raise if too many."""
    pool = folds.pool
    settings = [step.settings for step in collect_steps([result]).values()]
    bases = [
        base
        for step_settings in settings
        if "model" in step_settings
        for base in get_model_config(step_settings).base_models
    ]
    task = pool.dataset.task
    ancestors = select_ancestors(find_ancestors(planner.workspace.root, bases), task)
    is_scored = np.zeros(len(pool), bool)
    for fold in folds.folds:
        is_scored[fold.scored_rows] = True
    is_seen = np.zeros(len(pool), bool)
    for split in pool.splits:
        split_rows = pool.get_split_rows(split.name)
        check_ancestors(ancestors, task, split, is_scored[split_rows])
        for ancestor in ancestors:
            is_seen[split_rows] |= match_rows(split, ancestor.keys)
    return np.flatnonzero(is_seen & is_scored)


def _plan_arm(arm_plan: ArmPlan, steps: StepTables) -> Step:
    """Plan an arm's steps and return the scored one. A kind may repeat, as in `pretrain-2`."""
    arm_key = f"arms.{arm_plan.arm.partition(' ')[0]}"
    for key, table in steps.items():
        if (kind := key.partition("-")[0]) not in KINDS:
            raise make_choice_error("step", f"{arm_key}.{key}", [*KINDS, "grid"])
        if arm_plan.result:
            raise UserError(f"{arm_key}.{key} comes after the step that is scored. Move it up.")
        arm_plan = KINDS[kind](arm_plan, table, f"{arm_key}.{key}")
    if arm_plan.result is None:
        raise UserError(
            f'{arm_key} must end in a step that predicts, such as train.model = "ngram".'
        )
    return arm_plan.result
