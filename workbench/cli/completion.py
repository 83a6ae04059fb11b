"""Shell completion for the names of datasets, runs, jobs, models and other objects."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

import typer

from jobs.errors import UserError

if TYPE_CHECKING:
    from workbench.workspace.base import BaseWorkspace
    from workbench.workspace.manifest import DatasetManifest

Completer = Callable[[typer.Context, str], list[str]]


def _workspace_completer(
    get_names: Callable[["BaseWorkspace", typer.Context], Iterable[str]],
) -> Completer:
    """Turn a function that lists names in a workspace into a Typer completion callback."""

    def complete(context: typer.Context, incomplete: str) -> list[str]:
        from workbench.workspace.base import BaseWorkspace, resolve_root

        # `Workspace.open` is avoided, because completion must not create or migrate anything.
        workspace = BaseWorkspace(resolve_root(context.find_root().params.get("workspace")))
        with suppress(UserError, OSError):
            names = dict.fromkeys(get_names(workspace, context)) if workspace.exists else ()
            return [name for name in names if name.startswith(incomplete)]
        return []

    return complete


def _get_manifests(workspace: "BaseWorkspace", context: typer.Context) -> list["DatasetManifest"]:
    """Return the manifest of the dataset on the command line, or else all manifests."""
    arguments = [context.params.get("name"), context.params.get("dataset"), *context.args]
    manifests = workspace.list_manifests()
    return [manifest for manifest in manifests if manifest.name in arguments] or manifests


@_workspace_completer
def complete_datasets(workspace: "BaseWorkspace", context: typer.Context) -> Iterable[str]:
    """Complete a dataset name."""
    return (manifest.name for manifest in workspace.list_manifests())


@_workspace_completer
def complete_splits(workspace: "BaseWorkspace", context: typer.Context) -> Iterable[str]:
    """Complete a split name."""
    manifests = _get_manifests(workspace, context)
    return (split for manifest in manifests for split in manifest.splits)


@_workspace_completer
def complete_labels(workspace: "BaseWorkspace", context: typer.Context) -> Iterable[str]:
    """Complete a label."""
    manifests = _get_manifests(workspace, context)
    return (label for manifest in manifests for label in manifest.task.labels)


@_workspace_completer
def complete_runs(workspace: "BaseWorkspace", context: typer.Context) -> Iterable[str]:
    """Complete a run name."""
    return workspace.list_run_names()


@_workspace_completer
def complete_graphs(workspace: "BaseWorkspace", context: typer.Context) -> Iterable[str]:
    """Complete a graph name."""
    return (graph.directory.name for graph in workspace.graphs())


@_workspace_completer
def complete_studies(workspace: "BaseWorkspace", context: typer.Context) -> Iterable[str]:
    """Complete a study name."""
    from workbench.workspace.catalog import open_catalog

    with open_catalog(workspace.root) as catalog:
        return catalog.get_study_plans()


@_workspace_completer
def complete_jobs(workspace: "BaseWorkspace", context: typer.Context) -> Iterable[str]:
    """Complete a job name, newest first. A name that needs shell quoting is replaced by the id."""
    from jobs.store import open_store

    # The store is read directly, because `workspace.queue` would start a supervisor.
    with open_store(workspace.root) as store:
        all_jobs = reversed(store.get_jobs().values())
    only_active = context.info_name in ("cancel", "priority")
    return [
        job.name if re.fullmatch(r"[\w.+-]+", job.name) else str(job.id)
        for job in all_jobs
        if job.active or not only_active
    ]


def complete_models(incomplete: str) -> list[str]:
    """Complete a model name."""
    from workbench.models import registry

    return [name for name in registry.list_model_names() if name.startswith(incomplete)]


def complete_model_options(context: typer.Context, incomplete: str) -> list[str]:
    """Complete `KEY=` for an option of the model given by `--model`."""
    from workbench.models import registry

    model = context.params.get("model", "")
    if model not in registry.list_model_names():
        return []
    candidates = [f"{option.key}=" for option in registry.list_options(model)]
    return [candidate for candidate in candidates if candidate.startswith(incomplete)]


def complete_public_datasets(incomplete: str) -> list[str]:
    """Complete the id of a public dataset."""
    from workbench.data.catalogue import CATALOGUE

    return [name for name in CATALOGUE if name.startswith(incomplete)]


def complete_recipes(context: typer.Context, incomplete: str) -> list[str]:
    """Complete a built-in recipe, a study name or the path of a TOML file."""
    from glob import escape, glob

    from workbench.studies.recipe_source import load_builtin_recipes

    builtin_names = [name for name in load_builtin_recipes() if name.startswith(incomplete)]
    paths = glob(f"{escape(incomplete)}*.toml")  # noqa: PTH207 (`incomplete` may be any path)
    return list(dict.fromkeys([*builtin_names, *complete_studies(context, incomplete), *paths]))
