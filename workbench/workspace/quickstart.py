"""Create datasets without any options: the bundled starter data, and `workbench open FILE`."""

from pathlib import Path

from jobs.errors import UserError
from jobs.job import Job, State
from workbench.data.columns import ImportOptions
from workbench.data.ingest import preview_file
from workbench.sibling_packages import ASSETS
from workbench.workspace.base import BaseWorkspace
from workbench.workspace.dataset import Dataset
from workbench.workspace.importing.pipeline import ImportPlan
from workbench.workspace.names import derive_dataset_name, make_numbered_name
from workbench.workspace.split import Split

STARTER_DATASET = "starter"
STARTER_GRAPH = "starter-graph"
STARTER_CLAIMS = "starter-claims"
DEV_SHARE = 0.2


def add_starter(workspace: BaseWorkspace) -> Dataset:
    """Import the Scandinavian starter dataset and queue a run, unless the dataset exists."""
    workspace.create()
    if _is_missing(workspace, STARTER_DATASET):
        workspace.import_data(ASSETS / "starter.jsonl", STARTER_DATASET)
        dataset = workspace.hold_out(STARTER_DATASET, {"dev": DEV_SHARE})
        workspace.train(STARTER_DATASET, "ngram").request_predictions(dataset.split())
    return workspace.dataset(STARTER_DATASET)


def add_starter_claims(workspace: BaseWorkspace) -> Split:
    """Import the starter graph and claims and queue a run, if missing. Return the dev split."""
    workspace.create()
    if STARTER_GRAPH not in [graph.directory.name for graph in workspace.graphs()]:
        workspace.import_graph(ASSETS / "starter-graph.tsv", STARTER_GRAPH)
    if _is_missing(workspace, STARTER_CLAIMS):
        workspace.import_data(ASSETS / "starter-claims.jsonl", STARTER_CLAIMS, graph=STARTER_GRAPH)
        workspace.hold_out(STARTER_CLAIMS, {"dev": DEV_SHARE})
        workspace.train(STARTER_CLAIMS, "graph-features")
    return workspace.dataset(STARTER_CLAIMS).split("dev")


def _is_missing(workspace: BaseWorkspace, name: str) -> bool:
    if (manifest := workspace.find_manifest(name)) and manifest.origin != f"{name}.jsonl":
        raise UserError(f"You have a dataset of your own named {name}. Try another directory.")
    return manifest is None


def open_file(workspace: BaseWorkspace, path: Path) -> Dataset | Job | None:
    """Find or start the import of `path`. No existing dataset is ever replaced.

    Returns:
        The dataset, if `path` is unchanged since an earlier import; otherwise the import job; or
        None if the file's columns cannot be inferred.
    """
    for job in reversed(workspace.jobs()):
        if job.kind == "import" and job.state == State.DONE and workspace.find_manifest(job.name):
            is_same_file = ImportPlan.from_json(job.payload["plan"]).sources == [path.absolute()]
            if is_same_file and _get_change_time(path) < job.created:
                return workspace.dataset(job.name)
    if preview_file(path, ImportOptions()).error:
        return None
    name = derive_dataset_name(path)
    if workspace.find_manifest(name):
        name = make_numbered_name(
            name, [f"{name}-1", *(manifest.name for manifest in workspace.list_manifests())]
        )
    return workspace.submit_import(ImportPlan(name, [path]))


def _get_change_time(path: Path) -> float:
    descendants = path.rglob("*") if path.is_dir() else ()
    return max(entry.lstat().st_ctime for entry in [path.resolve(), *descendants])
