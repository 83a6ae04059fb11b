"""Disk usage of a workspace, and removal of the files that are no longer needed.

A workspace may hold a hundred thousand files, and they may change during a scan.
"""

import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from jobs.files import TEMPORARY_PREFIX
from jobs.job import State
from jobs.process import get_current_user
from workbench.data.examples import GRAPHS_DIRECTORY
from workbench.display import align_columns, format_size
from workbench.studies.steps.step_files import ROWS_DIRECTORY, STEPS_DIRECTORY
from workbench.studies.study import list_studies
from workbench.training.fitting import CHECKPOINT_DIRECTORY
from workbench.workspace.base import BaseWorkspace
from workbench.workspace.catalog import CACHE_DIRECTORY, open_catalog
from workbench.workspace.graphs import list_graph_names

# A running command may still be writing to a path that was modified more recently.
STALE_SECONDS = 6 * 3600


def iter_entries(directory: str | Path) -> Iterator[os.DirEntry[str]]:
    """Yield all entries below `directory`, without following links. `Path.rglob` is far slower."""
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(directory) as entries:
        for entry in entries:
            yield entry
            if entry.is_dir(follow_symlinks=False):
                yield from iter_entries(entry.path)


def iter_file_stats(path: Path) -> Iterator[os.stat_result]:
    """Yield the `lstat` result of a file, or of each file below a directory."""
    with suppress(FileNotFoundError):
        if not path.is_dir():
            yield path.lstat()
    for entry in iter_entries(path):
        try:
            if not entry.is_dir():
                yield entry.stat(follow_symlinks=False)
        except FileNotFoundError:
            continue


@dataclass(frozen=True)
class DiskItem:
    """A part of the workspace, and its size on disk."""

    kind: str
    name: str
    bytes: int


def format_disk_items(items: list[DiskItem], total: str) -> list[str]:
    """Format `items` as a table. The last row is their sum, labelled with `total`."""
    rows = [(format_size(item.bytes).rjust(9), item.kind, item.name) for item in items]
    return align_columns(
        [*rows, (format_size(sum(item.bytes for item in items)).rjust(9), total, "")]
    )


def get_disk_size(path: Path) -> int:
    """Return the size in bytes of a file, or of all files below a directory."""
    return sum(status.st_size for status in iter_file_stats(path))


def measure_disk_usage(workspace: BaseWorkspace) -> list[DiskItem]:
    """Return the size of each run, study, dataset and graph, largest first.

    A step that several studies share is counted for the first of them.
    """
    root = workspace.root
    counted: set[str] = set()

    def measure_item(kind: str, name: str, directories: Iterable[str]) -> DiskItem:
        uncounted = set(directories) - counted
        counted.update(uncounted)
        return DiskItem(kind, name, sum(get_disk_size(root / directory) for directory in uncounted))

    items = [measure_item("run", name, [f"runs/{name}"]) for name in workspace.list_run_names()]
    for study in list_studies(workspace):
        items.append(
            measure_item(
                "study", study.name, (step.relative_path for step in study.step_directories)
            )
        )
    for layout in workspace.list_manifests():
        items.append(
            measure_item("dataset", layout.name, (f"datasets/{part}" for part in layout.parts))
        )
    items += [
        measure_item("graph", name, [f"{GRAPHS_DIRECTORY}/{name}"])
        for name in list_graph_names(root)
    ]
    for directory in sorted(root.glob("*/")):
        children = (f"{directory.name}/{path.name}" for path in directory.iterdir())
        if (remainder := measure_item("other", f"{directory.name}/", children)).bytes:
            items.append(remainder)
    return sorted(items, key=lambda item: -item.bytes)


def clean_workspace(
    workspace: BaseWorkspace, *, failed: bool = False, dry_run: bool = False
) -> list[DiskItem]:
    """Remove the files that nothing needs.

    Args:
        workspace: The workspace.
        failed: Whether to also remove this user's unsuccessful runs that have no model.
        dry_run: Whether to only list what would be removed.

    Returns:
        The removed items.
    """
    if not workspace.check_exists():
        return []
    root = workspace.root
    runs = _find_failed_runs(workspace) if failed else []
    removed = [
        DiskItem("run with no model", name, get_disk_size(root / "runs" / name)) for name in runs
    ]
    if runs and not dry_run:
        _delete_runs(workspace, set(runs))
    # The catalog's lock excludes imports and new runs that have files but no entry yet.
    with open_catalog(root, write=not dry_run) as catalog:
        in_use = {f"datasets/{part}" for part in catalog.get_used_parts()}
        in_use |= {f"runs/{name}" for name in catalog.list_run_names()}
        unneeded = {path: kind for kind, path in _find_unneeded_paths(workspace, in_use)}
        for path, kind in unneeded.items():
            if unneeded.keys().isdisjoint(path.parents):
                removed.append(DiskItem(kind, str(path.relative_to(root)), get_disk_size(path)))
                if not dry_run:
                    _remove(path)
    if not dry_run:
        workspace.queue.forget_in_directories({item.name for item in removed})
    return removed


def _remove(path: Path) -> None:
    """Remove a file or a directory. For a symbolic link, remove only the link."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _find_failed_runs(workspace: BaseWorkspace) -> list[str]:
    """Return this user's unsuccessful runs that have no model and that no kept run uses."""
    jobs = {job.id: job for job in workspace.jobs()}
    runs = workspace.runs()
    user_runs = [
        run for run in runs if (job := jobs.get(run.job_id)) and job.user == get_current_user()
    ]
    removable = {
        run.name
        for run in user_runs
        if jobs[run.job_id].resumable and not run.directory.has_model()
    }
    # A base model's run is older than the runs that start from it.
    for run in reversed(runs):
        if removable and run.name not in removable:
            removable.difference_update(run.spec.base_models)
    return [run.name for run in reversed(runs) if run.name in removable]


def _delete_runs(workspace: BaseWorkspace, names: set[str]) -> None:
    """Delete runs in bulk, since `delete_run` reads every run and job. Their rows are kept."""
    with open_catalog(workspace.root, write=True) as catalog:
        for name in names:
            catalog.delete_run(name)
    directories = {("runs", name) for name in names}
    jobs = [job for job in workspace.jobs() if Path(job.folder).parts[:2] in directories]
    for job in jobs:
        if job.user == get_current_user():
            workspace.queue.forget(job.id)
    workspace.queue.forget_in_directories({job.folder for job in jobs})
    for name in names:
        _remove(workspace.root / "runs" / name)


def _find_unneeded_paths(workspace: BaseWorkspace, in_use: set[str]) -> Iterator[tuple[str, Path]]:
    """Yield the kind and path of each removable item. Never corrections or generations."""
    root = workspace.root
    jobs = workspace.jobs()
    active_directories = {root / job.folder for job in jobs if job.active}
    in_use |= {
        ROWS_DIRECTORY,
        *(
            directory.relative_path
            for study in list_studies(workspace)
            for directory in study.step_directories
        ),
    }
    in_use |= {job.folder for job in jobs if job.active or job.folder.startswith("imports/")}

    def is_stale(path: Path) -> bool:
        modified_time = max(status.st_mtime for status in [path.lstat(), *iter_file_stats(path)])
        return time.time() - modified_time > STALE_SECONDS

    kinds = {"datasets": "unused rows", "runs": "deleted run", STEPS_DIRECTORY: "step of no study"}
    for directory, kind in (kinds | {"imports": "unfinished import"}).items():
        for path in (root / directory).glob("*/"):
            if f"{directory}/{path.name}" not in in_use and (directory in kinds or is_stale(path)):
                yield kind, path
    for job in jobs:
        if job.state is State.DONE and (path := root / job.folder / CHECKPOINT_DIRECTORY).is_dir():
            yield "checkpoint of a finished job", path
    for directory in (*kinds, GRAPHS_DIRECTORY):
        temporary_paths = [
            Path(entry)
            for entry in iter_entries(root / directory)
            if entry.name.startswith(TEMPORARY_PREFIX)
        ]
        for path in temporary_paths:
            if active_directories.isdisjoint(path.parents) and is_stale(path):
                yield "half-written file", path
    if not active_directories:
        for path in [
            *root.glob(CACHE_DIRECTORY),
            *root.glob(f"{GRAPHS_DIRECTORY}/*/{CACHE_DIRECTORY}"),
        ]:
            yield "cache", path
