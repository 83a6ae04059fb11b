"""Store a study's plan and queue its missing steps."""

from dataclasses import asdict
from typing import cast

from jobs.job import Request
from workbench.models.contract import Config
from workbench.studies.plan import Experiment, Plan, make_plan
from workbench.studies.recipe import read_recipe
from workbench.studies.recipe_source import RecipeSource
from workbench.studies.recipe_tables import flatten_table, prefix_key_path
from workbench.studies.steps.base import Step, collect_steps
from workbench.studies.steps.fitting import get_model_config
from workbench.studies.steps.step_files import StepDirectory, save_rows
from workbench.studies.stored_plan import StoredArm, StoredExperiment, StoredPlan
from workbench.studies.study import Study, find_study, list_studies
from workbench.training.hub import make_fetch_requests
from workbench.workspace.base import BaseWorkspace
from workbench.workspace.catalog import open_catalog
from workbench.workspace.importing.pipeline import delete_unused_parts


def plan_study(workspace: BaseWorkspace, source: RecipeSource) -> Plan:
    """Parse the recipe of `source` and plan its steps. Errors are prefixed with its origin."""
    with prefix_key_path(source.origin):
        return make_plan(workspace, read_recipe(source.text, source.scale, source.datasets))


def launch_study(workspace: BaseWorkspace, source: RecipeSource, plan: Plan) -> Study:
    """Store `plan` and queue the steps that are not done.

    A previous plan with the same name is replaced, and its steps that no study uses are cancelled.
    """
    root = workspace.root
    recipe = plan.recipe
    missing = plan.get_missing_steps()
    pools = {rows.pool for step in plan.steps.values() for rows in step.rows.values()}
    stored_plan: StoredPlan = {
        "source": asdict(source),
        "title": recipe.title or source.name,
        "skipped": plan.skipped,
        "kinds": {key: step.kind for key, step in plan.steps.items()},
        "power": asdict(recipe.power),
        "sheets": [_serialize_experiment(plan, experiment) for experiment in plan.experiments],
        "parts": sorted({part for pool in pools for part in pool.dataset.manifest.parts}),
    }
    with open_catalog(root, write=True) as catalog:
        previous_plan = cast(StoredPlan | None, catalog.get_study_plans().get(source.name))
        catalog.put_study(source.name, dict(stored_plan))
    if previous_plan:
        in_use = {
            directory.relative_path
            for study in list_studies(workspace)
            for directory in study.step_directories
        }
        previous_directories = Study(workspace, source.name, previous_plan).step_directories
        workspace.queue.cancel_in_directories(
            {directory.relative_path for directory in previous_directories} - in_use
        )
        delete_unused_parts(root, previous_plan["parts"])

    # Group the steps by the libraries that they import, with the fast non-GPU steps first.
    requests = []
    for key, step in sorted(missing.items(), key=lambda item: _depends_on_torch(item[1])):
        directory = StepDirectory(root, key)
        directory.write_spec(step)
        config = _get_gpu_model_config(step)
        dependencies = [
            StepDirectory(root, dependency.key)
            for dependency in step.dependencies.values()
            if dependency.key in missing
        ]
        requests.append(
            Request(
                name=step.title,
                kind="step",
                target=step.target,
                payload={"study": source.name},
                folder=directory.relative_path,
                gpu=step.gpu,
                warm=True,
                placeable=not step.settings.get("writer", {}).get("endpoint"),
                gpu_memory=config.gpu_memory if config else None,
                fetch=make_fetch_requests(
                    config.base_models if config else _get_local_generator_models(step)
                ),
                after_folders=tuple(dependency.relative_path for dependency in dependencies),
            )
        )
    workspace.queue.submit_all(requests)
    return find_study(workspace, source.name)


def _get_gpu_model_config(step: Step) -> Config | None:
    settings = step.settings
    return get_model_config(settings) if step.gpu and "options" in settings else None


def _get_local_generator_models(step: Step) -> list[str]:
    return [step.settings["writer"]["model"]] if step.gpu and "writer" in step.settings else []


def _depends_on_torch(step: Step) -> bool:
    return step.gpu or any(dependency.gpu for dependency in collect_steps([step]).values())


def _serialize_experiment(plan: Plan, experiment: Experiment) -> StoredExperiment:
    pool = experiment.folds.pool
    arms: dict[str, StoredArm] = {}
    for name, fits in experiment.fits.items():
        result = next(iter(fits.values()))
        train_options = {f"train.{key}": value for key, value in result.settings["options"].items()}
        if "base" in result.dependencies:
            del train_options["train.base"]
        options = flatten_table(experiment.arms[name]) | train_options
        arms[name] = {
            "options": {key.removeprefix("train."): value for key, value in options.items()},
            "fits": [(fold, seed, step.key) for (fold, seed), step in fits.items()],
            "steps": list(collect_steps(fits.values())),
            "seen_by_base": experiment.seen_by_base[name].tolist(),
        }
    return {
        "dataset": asdict(pool.dataset.take_snapshot()),
        "part": experiment.part.name,
        "protocol": experiment.part.protocol.kind,
        "pairs": experiment.part.pairs,
        "show": experiment.part.show,
        "polarity": experiment.polarity,
        "note": experiment.part.note,
        "splits": pool.names,
        "metric": experiment.metric,
        "description": experiment.folds.description,
        "folds": [
            (fold.name, save_rows(plan.root, fitted), save_rows(plan.root, scored))
            for fold, (fitted, scored) in zip(experiment.folds.folds, experiment.rows, strict=True)
        ],
        "arms": arms,
    }
