"""The `tune` step: an Optuna search for the next step's options, on unscored rows."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import Field

from jobs.errors import UserError
from jobs.worker import Context
from workbench.data.splits import assign_splits
from workbench.evaluation.metrics import tally_predictions
from workbench.evaluation.tallies import LOWER_IS_BETTER
from workbench.models import registry
from workbench.studies.recipe_tables import RecipeTable, prefix_key_path
from workbench.studies.steps import fitting
from workbench.studies.steps.base import ArmPlan, Step
from workbench.studies.steps.step_files import FITTED_ROLE, StepDirectory
from workbench.training.fitting import DivergenceError

# The trials of one batch run in parallel, and are sampled from the results of earlier batches.
TRIAL_BATCH_SIZE = 4
TRIAL_PREFIX = "trial "


class SearchOptions(RecipeTable):
    """The options of a `tune` step."""

    space: dict[str, Any] = Field(min_length=1, description="options, each with a list or a range")
    trials: int = Field(12, ge=1, le=500)
    holdout: float = Field(0.2, gt=0, lt=1)
    seed: int = Field(0, ge=0, lt=2**31)
    base: str = ""


class SearchRange(RecipeTable):
    """A numeric range in the search space."""

    low: int | float = Field(description="a number")
    high: int | float = Field(description="a number")
    log: bool = False


def plan(flow: ArmPlan, table: dict[str, Any], where: str) -> ArmPlan:
    """Validate the search. Its trials are planned by the `train` step, which knows the model."""
    search = SearchOptions.from_table(table, where)
    values_to_check = {}
    for option, values in search.space.items():
        if isinstance(values, list) and values:
            values_to_check[option] = values
            continue
        if not isinstance(values, dict):
            raise UserError(
                f"{where}.space.{option} needs a list, or a range: {{low = 1, high = 9}}."
            )
        bounds = SearchRange.from_table(values, f"{where}.space.{option}")
        if not bounds.low < bounds.high or (bounds.log and bounds.low <= 0):
            raise UserError(f"{where}.space.{option} needs low below high, and above 0 with log.")
        values_to_check[option] = [bounds.low, bounds.high]

    def plan_trials(arm_plan: ArmPlan, settings: dict[str, Any]) -> dict[str, Step]:
        with prefix_key_path(f"{where}.space"):
            if "base" in values_to_check:
                raise UserError("base cannot be tuned. Give each base model an arm, or use a grid.")
            for option, values in values_to_check.items():
                for value in values:
                    registry.build_model_config(
                        settings["model"], {**settings["options"], option: value}
                    )
        if search.base:
            # Arms that differ only in their base model then share one search.
            arm_plan = replace(arm_plan, pretrain_step=None)
            options = {**settings["options"], "base": search.base}
            with prefix_key_path(f"{where}.base"):
                settings = fitting.resolve_model_settings(
                    arm_plan, settings["model"], options, arm_plan.tuning_rows
                )
        return _plan_trials(arm_plan, search, settings)

    return replace(flow, plan_trials=plan_trials)


def _plan_trials(
    arm_plan: ArmPlan, search: SearchOptions, settings: dict[str, Any]
) -> dict[str, Step]:
    rows = arm_plan.tuning_rows
    strata = rows.pool.source_label_hashes[rows.positions]
    group_ids = rows.group_ids[rows.positions]
    is_held_out = (
        assign_splits(strata, group_ids, [1 - search.holdout, search.holdout], search.seed) == 1
    )
    if is_held_out.all() or not is_held_out.any():
        raise UserError(
            f"tune.holdout={search.holdout} leaves one side empty: "
            f"{len(group_ids):,} rows in {len(np.unique(group_ids)):,} groups."
        )
    rows_by_role = {
        FITTED_ROLE: replace(rows, positions=rows.positions[~is_held_out]),
        "judged": replace(rows, positions=rows.positions[is_held_out]),
    }
    shared_settings = {
        **settings,
        "seed": search.seed,
        "space": search.space,
        "metric": arm_plan.metric,
    }
    gpu = fitting.uses_gpu(settings)
    steps: dict[str, Step] = {}
    for number in range(search.trials):
        dependencies = dict(list(steps.items())[: number // TRIAL_BATCH_SIZE * TRIAL_BATCH_SIZE])
        if arm_plan.pretrain_step:
            dependencies["base"] = arm_plan.pretrain_step
        name = f"{TRIAL_PREFIX}{number + 1}"
        trial_settings = {**shared_settings, "number": number}
        steps[name] = Step(
            "tune",
            "tune-step",
            f"{arm_plan.arm} {name}",
            trial_settings,
            rows_by_role,
            dependencies,
            gpu,
        )
    return steps


@fitting.step_job
def run_tune_step(directory: StepDirectory, context: Context) -> dict[str, Any]:
    """Run one trial. A trial that diverges succeeds with no score, which marks bad options."""
    options = _suggest_options(directory)
    metric = directory.spec["metric"]
    context.report.note(" ".join(f"{key}={value}" for key, value in options.items()))
    model = fitting.create_model(directory, options)
    try:
        fitting.fit_model(
            model,
            *directory.load_examples(FITTED_ROLE, model.task),
            context,
            directory.spec["seed"],
        )
    except DivergenceError:
        return {"options": options, "gain": None}
    held_out, _ = directory.load_examples("judged", model.task)
    positive = directory.spec["options"].get("positive", "")
    score = float(
        tally_predictions(model.task, held_out, model.predict(held_out), positive).compute_metric(
            metric
        )[0]
    )
    if math.isnan(score):
        return {"options": options, "gain": None}
    gain = -score if metric in LOWER_IS_BETTER else score
    return {"options": options, "gain": gain}


def get_best_options(directory: StepDirectory) -> dict[str, Any]:
    """Return the options of the best trial that the step depends on, or {} without a search."""
    trials = _load_trial_outcomes(directory)
    scored = [trial for trial in trials if trial["gain"] is not None]
    if trials and not scored:
        raise UserError("Every trial diverged. Search among lower learning rates.")
    return dict(max(scored, key=lambda trial: trial["gain"])["options"]) if scored else {}


def _load_trial_outcomes(directory: StepDirectory) -> list[dict[str, Any]]:
    return [
        directory.get_dependency(name).outcome
        for name in directory.spec["needs"]
        if name.startswith(TRIAL_PREFIX)
    ]


def _suggest_options(directory: StepDirectory) -> dict[str, Any]:
    import optuna
    from optuna import distributions

    def make_distribution(values: Any) -> distributions.BaseDistribution:
        if isinstance(values, list):
            return distributions.CategoricalDistribution(values)
        if isinstance(values["low"], int) and isinstance(values["high"], int):
            return distributions.IntDistribution(**values)
        return distributions.FloatDistribution(**values)

    space = {name: make_distribution(values) for name, values in directory.spec["space"].items()}
    seed = np.random.default_rng([directory.spec["seed"], directory.spec["number"]]).integers(2**31)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna.samplers.TPESampler(n_startup_trials=TRIAL_BATCH_SIZE, seed=int(seed))
    study = optuna.create_study(sampler=sampler, direction="maximize")
    for trial in _load_trial_outcomes(directory):
        gain = -math.inf if trial["gain"] is None else trial["gain"]
        study.add_trial(
            optuna.create_trial(params=trial["options"], distributions=space, value=gain)
        )
    return dict(study.ask(space).params)
