"""Stable ids for the functions that built-in jobs call.

A job record stores an id, so moving a function changes this table and no workspace. A user's own
job names its function as `module:function`.
"""

import pkgutil
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from jobs.job import Job

TARGETS = {
    "command": "jobs.command:run",
    "train": "workbench.workspace.run_jobs:train_job",
    "predict": "workbench.workspace.run_jobs:predict_job",
    "import": "workbench.workspace.importing.pipeline:import_job",
    "commit-import": "workbench.workspace.importing.pipeline:commit_import_job",
    "import-graph": "workbench.workspace.graphs:import_job",
    "label-errors": "workbench.annotation.label_errors:run_label_error_job",
    "audit": "workbench.corpus.audit:run_audit_job",
    "profile": "workbench.corpus.profile.job:run_profile_job",
    "bias": "workbench.corpus.bias:run_bias_job",
    "generate": "workbench.corpus.generation.job:generate_job",
    "train-step": "workbench.studies.steps.training:run_train_step",
    "tune-step": "workbench.studies.steps.tuning:run_tune_step",
    "pretrain-step": "workbench.studies.steps.pretraining:run_pretrain_step",
    "generate-step": "workbench.studies.steps.generating:run_generate_step",
    "profile-step": "workbench.studies.steps.profiling:run_profile_step",
    "fetch-model": "workbench.training.hub:fetch_model",
}
# What workspace formats 1 to 3 stored in place of each id, as a module and a function.
_FORMAT_3_TARGETS = {
    ("jobs.command", "run"): "command",
    ("workbench.workspace.fitting", "train_job"): "train",
    ("workbench.workspace.fitting", "predict_job"): "predict",
    ("workbench.workspace.imports", "import_job"): "import",
    ("workbench.workspace.imports", "enter_job"): "commit-import",
    ("workbench.workspace.graphs", "import_job"): "import-graph",
    ("workbench.annotation.screening", "job"): "label-errors",
    ("workbench.corpus.audit", "job"): "audit",
    ("workbench.corpus.profile", "job"): "profile",
    ("workbench.corpus.bias", "job"): "bias",
    ("workbench.corpus.generation.job", "generate_job"): "generate",
    ("workbench.studies.steps.training", "job"): "train-step",
    ("workbench.studies.steps.tuning", "job"): "tune-step",
    ("workbench.studies.steps.pretraining", "job"): "pretrain-step",
    ("workbench.studies.steps.generating", "job"): "generate-step",
    ("workbench.studies.steps.profiling", "job"): "profile-step",
    ("workbench.training.fetching", "fetch"): "fetch-model",
}


def resolve_target(target: str) -> Callable[..., Any]:
    """Import the function for an id of `TARGETS`, or for a `module:function` name."""
    function: Callable[..., Any] = pkgutil.resolve_name(TARGETS.get(target, target))
    return function


def migrate_targets(job: Job) -> Job:
    """Return `job` with ids in place of the module paths that formats 1 to 3 stored.

    Records are signed by their owner, so each is migrated when it is read, and stored in the new
    form when its owner next saves it.
    """
    if not any(":" in (target or "") for target in (job.target, job.on_done)):
        return job
    return replace(
        job,
        target=_migrate_target(job.target),
        on_done=job.on_done and _migrate_target(job.on_done),
        fetch=tuple((_migrate_target(target), name) for target, name in job.fetch),
    )


def _migrate_target(target: str) -> str:
    module, _, function = target.partition(":")
    return _FORMAT_3_TARGETS.get((module, function), target)
