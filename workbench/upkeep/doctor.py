"""Diagnostics for the machine and the workspace, with a remedy for each problem."""

import fcntl
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, requires, version
from pathlib import Path
from tempfile import TemporaryFile

import psutil
import pyarrow as pa
from packaging.requirements import Requirement

from jobs import slurm, store
from jobs.errors import UserError
from jobs.placement import SLURM, resolve_placement
from jobs.resources import count_usable_cores, read_gpus
from jobs.store import open_transaction
from workbench.display import align_columns, format_count, format_size
from workbench.workspace import catalog
from workbench.workspace.base import BaseWorkspace
from workbench.workspace.dataset import Dataset

MIN_FREE_BYTES = 2**30
RESTORE_REMEDY = "Restore a backup with `workbench restore`."
TORCH_PROBE_SCRIPT = (
    "import torch, json; print(json.dumps([torch.version.cuda, torch.cuda.device_count()]))"
)
READ_ERRORS = UserError, OSError, ValueError, KeyError, EOFError, sqlite3.Error, pa.ArrowException


@dataclass(frozen=True)
class Finding:
    """The result of one check. It is a problem if it has a `remedy`."""

    topic: str
    found: str
    remedy: str = ""


def run_diagnostics(root: Path) -> list[Finding]:
    """Run all checks on this machine and on the workspace `root`, which need not exist."""
    # Each check yields pairs of a message and a remedy, which is empty if there is no problem.
    checks: dict[str, Callable[[Path], Iterator[tuple[str, str]]]] = {
        "versions": _check_versions,
        "devices": _check_devices,
        "slurm": _check_slurm,
        "file system": _check_file_system,
        "workspace": _check_workspace,
    }
    return [Finding(topic, *result) for topic, check in checks.items() for result in check(root)]


def format_findings(findings: list[Finding]) -> list[str]:
    """Format `findings` as a table, with each remedy below its problem."""
    rows = []
    for finding in findings:
        rows.append(("✗" if finding.remedy else "✓", finding.topic, finding.found))
        if finding.remedy:
            rows.append(("", "", finding.remedy))
    return align_columns(rows)


def _check_versions(root: Path) -> Iterator[tuple[str, str]]:
    installed = {"workbench": version("nlp-workbench"), "Python": sys.version.split()[0]}
    for requirement in map(Requirement, requires("nlp-workbench") or ()):
        if requirement.marker is None:
            try:
                installed[requirement.name] = installed_version = version(requirement.name)
            except PackageNotFoundError:
                installed_version = ""
            if not (
                installed_version
                and requirement.specifier.contains(installed_version, prereleases=True)
            ):
                yield (
                    f"{requirement.name} is {installed_version or 'missing'}.",
                    f"Run: pip install '{requirement}'",
                )
    reported_names = ("workbench", "Python", "torch", "transformers")
    yield ", ".join(f"{name} {installed.get(name, 'missing')}" for name in reported_names), ""


def _check_devices(root: Path) -> Iterator[tuple[str, str]]:
    gpus = read_gpus()
    memory = format_size(psutil.virtual_memory().total)
    yield (
        f"{format_count(count_usable_cores(), 'core')}, {memory} of memory, "
        f"{format_count(len(gpus), 'GPU')}",
        "",
    )
    for gpu in gpus:
        yield (
            f"gpu{gpu.index}: {format_size(gpu.memory_used)} of "
            f"{format_size(gpu.memory_total)} in use",
            "",
        )
    # Use a subprocess, since the app must not import torch.
    probe = subprocess.run(
        [sys.executable, "-P", "-c", TORCH_PROBE_SCRIPT], capture_output=True, text=True
    )
    if probe.returncode:
        cause = probe.stderr.strip().rpartition("\n")[2]
        yield f"torch cannot be imported: {cause}", "Install it again, as pytorch.org says."
        return
    cuda_version, device_count = json.loads(probe.stdout.splitlines()[-1])
    if gpus and not cuda_version:
        yield "torch was built without CUDA.", "Install a CUDA build, as pytorch.org says."
    elif gpus and not device_count:
        yield (
            "torch sees no GPU.",
            f"Check CUDA_VISIBLE_DEVICES, and that the driver has CUDA {cuda_version}.",
        )


def _check_slurm(root: Path) -> Iterator[tuple[str, str]]:
    try:
        placement = resolve_placement(root, {})
    except UserError as error:
        yield str(error), "Repair that line, or remove it."
        return
    if placement.executor != SLURM:
        return
    try:
        slurm.check_installed()
        partitions = slurm.run_slurm_command("sinfo", "--all", "-ho", "%R").split()
    except UserError as error:
        yield str(error), "Work on a login node, or run: workbench config executor=local"
        return
    if set(filter(None, placement.partition.split(","))) - set(partitions):
        yield (
            f"There is no partition {placement.partition}.",
            f"Set one of: {', '.join(partitions)}.",
        )
    else:
        yield f"Slurm answers, and has the partitions {', '.join(partitions)}.", ""


def _check_file_system(root: Path) -> Iterator[tuple[str, str]]:
    directory = next(path for path in [root, *root.parents] if path.exists()).resolve()
    mounts = [
        mount
        for mount in psutil.disk_partitions(all=True)
        if directory.is_relative_to(mount.mountpoint)
    ]
    mount = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    file_system = mount.fstype if mount else "unknown"
    free_bytes = shutil.disk_usage(directory).free
    remedy = "See `workbench disk` and `workbench clean`." if free_bytes < MIN_FREE_BYTES else ""
    yield f"{file_system}, {format_size(free_bytes)} free", remedy
    if file_system in ("tmpfs", "ramfs"):
        yield "It is in memory, and a restart would lose it.", "Move the workspace to a disk."
    if mount and {"nolock", "localflock", "local_lock=all"} & set(mount.opts.split(",")):
        yield "Its locks do not reach other hosts.", "Use the workspace from one host only."
    if not os.access(directory, os.W_OK):
        yield "It is read-only for you.", "Copy the workspace, or ask for `workbench share`."
        return
    try:
        with TemporaryFile(dir=directory) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
    except OSError as error:
        yield f"A file cannot be made and locked: {error.strerror}.", "Move the workspace."


def _check_workspace(root: Path) -> Iterator[tuple[str, str]]:
    if not (root / catalog.CATALOG_FILE).exists():
        yield "There is none here yet.", ""
        return
    try:
        for path in filter(Path.exists, [root / catalog.CATALOG_FILE, root / store.DATABASE_FILE]):
            with open_transaction(path) as db:
                if (check_result := db.execute("PRAGMA integrity_check").fetchone()[0]) != "ok":
                    raise sqlite3.DatabaseError(check_result)
        workspace = BaseWorkspace.open(root)
        manifests = workspace.list_manifests()
        runs = workspace.runs()
        jobs = workspace.jobs()
    except sqlite3.Error as error:
        yield (
            f"{path.name} is damaged: {error}.",
            f"{RESTORE_REMEDY} Keep corrections/, which is newer.",
        )
        return
    except UserError as error:
        yield str(error), "Do as that says."
        return
    problems = []
    for manifest in manifests:
        try:
            dataset = Dataset(root, manifest)
        except UserError as error:
            problems.append((str(error), "Fix it in an editor. The other lines are intact."))
            continue
        for split in dataset.splits.values():
            try:
                if len({len(split), split.table.num_rows, len(split.get_state().codes)}) > 1:
                    raise ValueError("its files differ in length")
            except READ_ERRORS as error:
                remedy = f"`data delete {manifest.name}` and import it again. Corrections stay."
                problems.append((f"{split} cannot be read: {error}", remedy))
    done_ids = {job.id for job in jobs if job.state == "done"}
    for run in runs:
        is_model_missing = run.job_id in done_ids and not (
            run.spec.is_imported or run.directory.has_model()
        )
        if is_model_missing or not (run.directory.path / "run.json").exists():
            problems.append(
                (f"The run {run.name} has lost files.", f"`runs again {run.name}` trains it again.")
            )
    problems += [
        (f"Job {job.id} is in your name, but not yours.", "Ask who else writes here.")
        for job in jobs
        if job.error == store.FORGED_MESSAGE
    ]
    if root.stat().st_mode & 0o002:
        problems.append(("Anyone on the machine can write to it.", f"Run: chmod o-rwx {root}"))
    counts = f"{format_count(len(manifests), 'dataset')} and {format_count(len(runs), 'run')}"
    yield from problems or [(f"{counts} are intact, in {root}", "")]
