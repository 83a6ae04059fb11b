"""Import, open and delete knowledge graphs. A graph's directory is immutable but for its cache."""

import secrets
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jobs.errors import UserError, make_choice_error
from jobs.files import atomic
from jobs.job import Job, Request
from jobs.queue import Queue
from workbench.data.examples import GRAPHS_DIRECTORY
from workbench.graph.store import METADATA_FILE, Graph, open_graph
from workbench.workspace.catalog import create_or_migrate, open_catalog
from workbench.workspace.names import validate_name

if TYPE_CHECKING:
    from jobs.worker import Context

JOB_KIND = "graph"


def list_graph_names(root: Path) -> list[str]:
    """Return the names of the workspace's graphs, sorted."""
    return sorted(
        path.parent.name for path in (root / GRAPHS_DIRECTORY).glob(f"[!.]*/{METADATA_FILE}")
    )


def get_graph(root: Path, name: str) -> Graph:
    """Open the graph `name`, or raise `UserError` if there is none."""
    if name not in (names := list_graph_names(root)):
        raise make_choice_error("graph", name, names, "`workbench kg import` adds one.")
    return open_graph(root / GRAPHS_DIRECTORY / name)


def import_graph(
    root: Path,
    path: Path,
    name: str,
    format: str | None = None,
    encoding: str | None = None,
    progress: Callable[[float], None] = lambda fraction: None,
) -> Graph:
    """Build the graph `name` from the triples in `path`, atomically and in this process."""
    from workbench.data.columns import ImportOptions
    from workbench.graph.building import build_graph

    with atomic(_prepare_graph_path(root, name)) as temporary_path:
        build_graph(
            path.expanduser(),
            ImportOptions(format=format, encoding=encoding),
            temporary_path,
            progress,
        )
    return get_graph(root, name)


def submit_graph_import(root: Path, path: Path, name: str, format: str | None) -> Job:
    """Validate `name`, and queue `import_graph` as a job."""
    create_or_migrate(root)
    _prepare_graph_path(root, name)
    payload = {"path": str(path.expanduser().absolute()), "name": name, "format": format}
    directory = f"imports/{secrets.token_hex(4)}"
    return Queue(root).submit(Request(name, JOB_KIND, "import-graph", payload, directory))


def import_job(context: "Context") -> dict[str, Any]:
    """Run the import that `submit_graph_import` queued."""
    path, name, format = (context.payload[key] for key in ("path", "name", "format"))
    imported_graph = import_graph(
        context.root, Path(path), name, format, None, context.report.progress
    )
    return {"triples": imported_graph.metadata["triples"]}


def _prepare_graph_path(root: Path, name: str) -> Path:
    """Return the path for a new graph. Raise `UserError` if `name` is invalid or taken."""
    if validate_name("graph", name).casefold() in map(str.casefold, list_graph_names(root)):
        raise UserError(f"There is a graph named {name}. Choose another name, or delete it.")
    (root / GRAPHS_DIRECTORY).mkdir(mode=0o700, exist_ok=True)
    return root / GRAPHS_DIRECTORY / name


def delete_graph(root: Path, name: str) -> None:
    """Delete the graph `name`. Raise `UserError` if a dataset, run or study uses it."""
    directory = get_graph(root, name).directory
    with open_catalog(root) as catalog:
        dependents = [
            f"the dataset {manifest.name}"
            for manifest in catalog.list_manifests()
            if manifest.task.graph == name
        ]
        dependents += [
            f"the run {spec.name}" for spec, _ in catalog.list_runs() if spec.task.graph == name
        ]
        dependents += [
            f"the study {study}"
            for study, plan in catalog.get_study_plans().items()
            if any(
                experiment["dataset"]["layout"]["task"].get("graph") == name
                for experiment in plan["sheets"]
            )
        ]
    if dependents:
        raise UserError(f"{name} is the graph of {dependents[0]}. Delete that first.")
    (directory / METADATA_FILE).unlink()
    shutil.rmtree(directory)
