"""Submit, import and delete runs, keeping the catalog, the queue and run directories in sync."""

import shutil
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jobs.errors import UserError
from jobs.files import write_json
from jobs.job import Request
from jobs.process import get_current_user
from jobs.queue import Queue
from workbench.data.columns import ImportOptions
from workbench.models import registry
from workbench.training.hub import make_fetch_requests
from workbench.workspace.catalog import open_catalog
from workbench.workspace.manifest import IMPORTED_MODEL, RunSpec
from workbench.workspace.names import make_numbered_name, validate_name
from workbench.workspace.run import Run
from workbench.workspace.waiting import require_success

if TYPE_CHECKING:
    from workbench.workspace.base import BaseWorkspace


def submit_run(
    workspace: "BaseWorkspace",
    spec: RunSpec,
    *,
    generate_name: bool,
    inherited_settings: Mapping[str, str] | None = None,
) -> Run:
    """Create a run's directory and catalog entry, and queue its training job.

    Args:
        workspace: The workspace to add the run to.
        spec: The validated spec. An imported run gets a job record, but no job is queued.
        generate_name: Name the run `MODEL-N`, instead of `spec.name`.
        inherited_settings: Job settings of an earlier run. Those of `workspace.on` override them.

    Raises:
        UserError: The name is taken, or a base run has failed or is not a transformer.
    """
    root = workspace.root
    queue = Queue(root, inherited_settings or {}, *workspace.placement_overrides)
    base_runs = [run for base in spec.base_models if (run := workspace.find_run(base))]
    for base in base_runs:
        if not base.spec.can_be_base:
            raise UserError(f"{base.name} is a run of {base.spec.model}, not of a transformer.")
        if not base.directory.has_model() and not base.job.active:
            require_success(base.job)
    with queue.batch_submissions(), open_catalog(root, write=True) as catalog:
        run_names = catalog.list_run_names()
        if generate_name:
            spec = replace(spec, name=make_numbered_name(spec.model, run_names))
        elif spec.name.casefold() in map(str.casefold, run_names):
            raise UserError(f"There is a run named {spec.name}. Choose another, or delete it.")
        directory = f"runs/{spec.name}"
        shutil.rmtree(root / directory, ignore_errors=True)  # left by an interrupted deletion
        (root / directory).mkdir()
        write_json(root / directory / "run.json", asdict(spec))
        request = Request(spec.name, "train", "train", {}, directory)
        if spec.is_imported:
            job = queue.record(replace(request, kind=IMPORTED_MODEL))
        else:
            dependencies = tuple(
                base.job_id for base in base_runs if not base.directory.has_model()
            )
            job = queue.submit(_add_training_requirements(request, spec, dependencies))
        catalog.add_run(spec, job.id)
    return Run(root, spec, job.id)


def _add_training_requirements(
    request: Request, spec: RunSpec, dependencies: tuple[int, ...]
) -> Request:
    config = spec.options
    return replace(
        request,
        after=dependencies,
        gpu=config.uses_gpu,
        gpu_memory=config.gpu_memory,
        placeable=True,
        divisible=registry.get_model_class(spec.model).supports_distributed,
        fetch=make_fetch_requests(config.base_models),
    )


def import_run(
    workspace: "BaseWorkspace",
    path: Path,
    dataset_name: str,
    name: str,
    split_name: str | None,
    options: Mapping[str, Any],
) -> Run:
    """Store another tool's predictions of a split. See `Workspace.import_run`."""
    from workbench.workspace.predicting.external import read_predictions

    dataset = workspace.dataset(dataset_name)
    split = dataset.split(split_name or dataset.scoring_split_name)
    column, predictions = read_predictions(path.expanduser(), split, ImportOptions(**options))
    run = workspace.find_run(name)
    if run is None or not run.spec.is_imported or run.spec.task != dataset.task:
        config = {"file": path.name, "column": column}
        spec = RunSpec(
            validate_name("run", name),
            IMPORTED_MODEL,
            config,
            0,
            dataset.take_snapshot(),
            [],
            split.name,
        )
        run = submit_run(workspace, spec, generate_name=False)
    elif run.get_prediction_store(split).is_current():
        raise UserError(f"{name} has predictions of {split}. Choose another name, or delete it.")
    predictions.save(run.get_prediction_store(split).path)
    return run


def delete_run(workspace: "BaseWorkspace", name: str) -> None:
    """Delete a run, its jobs and the parts that only it uses. See `Workspace.delete_run`."""
    from workbench.workspace.importing.pipeline import delete_unused_parts

    run = workspace.run(name)
    run_jobs = [job for job in workspace.jobs() if f"{job.folder}/".startswith(f"runs/{name}/")]
    if other_owners := {job.user for job in run_jobs if job.kind != "predict"} - {
        get_current_user()
    }:
        raise UserError(f"{name} belongs to {min(other_owners)}. Only they can delete it.")
    if active := next((job for job in run_jobs if job.active), None):
        raise UserError(f"{name} is {active.state}. First `workbench jobs cancel {active.id}`.")
    for other in workspace.runs():
        # `spec.bases` imports the model's class, so the cheap tests come first.
        mentions_run = any(name in str(value) for value in other.spec.config.values())
        if mentions_run and not other.directory.has_model() and name in other.spec.base_models:
            raise UserError(f"{other.name} starts from {name} and is not fitted. Delete it first.")
    with open_catalog(workspace.root, write=True) as catalog:
        catalog.delete_run(name)
    for job in reversed(run_jobs):
        if job.user == get_current_user():
            workspace.queue.forget(job.id)
    workspace.queue.forget_in_directories({job.folder for job in run_jobs})
    shutil.rmtree(run.directory.path)
    delete_unused_parts(workspace.root, run.spec.dataset.layout.parts)
