"""Planning and worker code shared by the steps that fit a model."""

import json
import shutil
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import lru_cache, partial
from typing import Any

from xxhash import xxh3_64_hexdigest

from jobs.curves import History
from jobs.errors import UserError
from jobs.job import EVENTS_FILE
from jobs.resources import read_gpu_joules
from jobs.worker import Context
from workbench.comparison.comparison import Usage
from workbench.data.examples import Examples, Positions, Task
from workbench.models import registry
from workbench.models.contract import Config, Model
from workbench.models.threshold import apply_default_fpr
from workbench.studies.steps.base import ArmPlan, StepRows
from workbench.studies.steps.step_files import FITTED_ROLE, StepDirectory
from workbench.training.fitting import CHECKPOINT_DIRECTORY, ProgressRange
from workbench.training.hub import get_revision
from workbench.workspace.domains import find_calibration_column, read_domains
from workbench.workspace.run_files import get_imported_versions, get_versions
from workbench.workspace.run_jobs import create_fitting
from workbench.workspace.run_planning import check_model_supports_task, sample_texts

# The fraction of a step's progress bar that training takes.
TRAINING_PROGRESS_FRACTION = 0.95
# Placeholder for the base model that a `pretrain` step will produce. Not a valid run name.
PRETRAINED_PLACEHOLDER = "(pretrain)"


def resolve_model_settings(
    arm_plan: ArmPlan, model: str, options: Mapping[str, Any], rows: StepRows
) -> dict[str, Any]:
    """Validate `options` and return the step's settings, which are hashed into its key.

    Raises:
        UserError: `rows` is empty, or the model or an option does not apply to this step.
    """
    model_type = registry.get_model_class(model)
    if not len(rows.positions):
        raise UserError("No rows are left to train on.")
    if options.get("best_on") == "dev":
        raise UserError('best_on cannot be "dev" in a study. Give "holdout".')
    if arm_plan.pretrain_step and (
        "base" in options or "base" not in model_type.config_type.model_fields
    ):
        raise UserError("After pretrain, this step needs a model with a base, and no base key.")

    def resolve_settings() -> dict[str, Any]:
        config = registry.build_model_config(
            model,
            {**options, **({"base": PRETRAINED_PLACEHOLDER} if arm_plan.pretrain_step else {})},
        )
        check_model_supports_task(model, rows.pool.dataset.task)
        config = apply_default_fpr(config, rows.task)
        config.check_task(rows.task)
        runs = {run.name: run for run in arm_plan.planner.workspace.runs()}
        resolved_config = model_type.resolve_config(
            config, sample_texts(rows.pool), [*runs, PRETRAINED_PLACEHOLDER]
        )
        all_options = resolved_config.model_dump(mode="json")
        # Identify base runs by job id, since a run's name can be reused.
        bases = [runs[name] for name in resolved_config.base_models if name in runs]
        for base in bases:
            if not base.directory.has_model():
                raise UserError(f"The base {base.name} has no model yet.")
        base_job_ids = [base.job_id for base in bases]
        external_bases = [
            name
            for name in resolved_config.base_models
            if name not in (*runs, PRETRAINED_PLACEHOLDER)
        ]
        return {
            "model": model,
            "options": all_options,
            "base_job": base_job_ids or None,
            **describe_dependencies(arm_plan, external_bases, uses_torch=resolved_config.uses_gpu),
        }

    key = model, repr(options), rows.pool.dataset.name, bool(arm_plan.pretrain_step)
    settings = {
        **arm_plan.planner.memoize(key, resolve_settings),
        "task": asdict(rows.task),
        "seed": arm_plan.seed,
    }
    if column := find_calibration_column(rows.pool, get_model_config(settings)):
        domains = arm_plan.planner.memoize(
            (rows.pool, column), lambda: rows.pool.encode_column(column)[1]
        )
        settings["domains"] = xxh3_64_hexdigest(domains[rows.positions].tobytes())
    if settings["options"].get("silver", "none") != "none":
        # A row that a person has confirmed gets no silver labels.
        decided = rows.pool.concatenate(lambda split: split.get_state().decided)[rows.positions]
        settings["decided"] = xxh3_64_hexdigest(decided.tobytes())
    return settings


def describe_dependencies(
    arm_plan: ArmPlan, bases: Sequence[str], *, uses_torch: bool
) -> dict[str, Any]:
    """Return the settings that make a step's key depend on its base models and libraries.

    Args:
        arm_plan: The arm, whose planner caches each model's revision.
        bases: The step's base models: directories or hub ids.
        uses_torch: Whether the step depends on torch and the libraries built on it.
    """
    revisions = [
        arm_plan.planner.memoize(("revision", base), partial(get_revision, base)) for base in bases
    ]
    return {"revisions": revisions, "versions": get_versions(uses_torch=uses_torch)}


def uses_gpu(settings: Mapping[str, Any]) -> bool:
    return get_model_config(settings).uses_gpu


def get_model_config(settings: Mapping[str, Any]) -> Config:
    """Return the model configuration that a step's `settings` describe."""
    return _parse_model_config(settings["model"], json.dumps(settings["options"]))


@lru_cache
def _parse_model_config(model: str, options: str) -> Config:
    return registry.build_model_config(model, json.loads(options))


def create_model(directory: StepDirectory, overrides: Mapping[str, Any]) -> Model[Any]:
    """Create the step's untrained model, with `overrides` applied to its options."""
    spec = directory.spec
    options = {**spec["options"], **overrides}
    if "base" in spec["needs"]:
        options["base"] = str(directory.get_dependency("base").path / "model")
    config = registry.build_model_config(spec["model"], options)
    return registry.get_configured_class(spec["model"], config)(
        config, Task.from_json(spec["task"]).resolve_graph_path(directory.root)
    )


def fit_model(
    model: Model[Any],
    rows: Examples,
    group_ids: Positions,
    context: Context,
    seed: int,
    dev: Examples | None = None,
) -> None:
    """Train `model` on `rows`, reporting progress to the step's job."""
    fitting = create_fitting(
        context, ProgressRange(context.report, 0, TRAINING_PROGRESS_FRACTION), seed
    )

    def read_fitted_domains() -> Positions | None:
        pool, positions, _ = StepDirectory(context.root, context.folder.name).load_rows(FITTED_ROLE)
        return read_domains(pool, positions, model.config)

    model.fit(
        rows, replace(fitting, group_ids=group_ids.copy, dev=dev, domains=read_fitted_domains)
    )


def step_job(work: Callable[[StepDirectory, Context], dict[str, Any]]) -> Callable[[Context], None]:
    """Decorate `work` as a job that stores its outcome and resource usage, and runs only once."""

    def job(context: Context) -> None:
        directory = StepDirectory(context.root, context.folder.name)
        if directory.is_done:
            return
        start = time.monotonic()
        start_joules = read_gpu_joules()
        outcome = work(directory, context)
        seconds = time.monotonic() - start
        end_joules = read_gpu_joules()
        on_gpu = "torch" in sys.modules and sys.modules["torch"].cuda.is_initialized()
        measured_joules = end_joules - start_joules if start_joules and end_joules else 0
        gpu_seconds = seconds if on_gpu and not measured_joules else 0.0
        usage = Usage(seconds, seconds * context.threads, gpu_seconds, measured_joules)
        context.report.flush()
        history = History(context.folder / EVENTS_FILE)
        history.poll()
        directory.write_outcome(
            {
                **outcome,
                "usage": asdict(usage),
                "libraries": get_imported_versions(),
                "notes": history.warnings,
            }
        )
        shutil.rmtree(context.folder / CHECKPOINT_DIRECTORY, ignore_errors=True)

    return job
