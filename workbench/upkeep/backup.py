"""Backup of a workspace to one archive while it is in use, and restoration from it."""

import io
import os
import shutil
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from itertools import accumulate
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory

from jobs import store
from jobs.errors import UserError
from jobs.files import TEMPORARY_PREFIX, atomic
from jobs.job import State
from jobs.outputs import check_outside_workspace, is_stream, write_file
from jobs.store import LOCK_TIMEOUT_SECONDS
from workbench.display import format_size
from workbench.training.fitting import CHECKPOINT_DIRECTORY
from workbench.upkeep.archive import (
    MANIFEST,
    ArchiveWriter,
    DamagedArchiveError,
    create_archive,
    extract_archive,
)
from workbench.workspace import catalog
from workbench.workspace.corrections.entries import read_committed_lines

DATABASES = (catalog.CATALOG_FILE, store.DATABASE_FILE)
ProgressCallback = Callable[[float], None]


def create_backup(
    root: Path,
    path: Path,
    progress: ProgressCallback = lambda fraction: None,
    *,
    overwrite: bool = False,
) -> int:
    """Archive all of a workspace but its caches and checkpoints.

    Args:
        root: The workspace.
        path: A .tar or .tar.gz file. A stream without a suffix gets a .tar.gz.
        progress: Receives the fraction of bytes written.
        overwrite: Whether to replace an existing file, even an earlier backup.

    Returns:
        The number of files and directories in the archive.

    Raises:
        UserError: `path` is refused, or a file that the catalog lists is missing.
    """
    if not (root / catalog.CATALOG_FILE).exists():
        raise UserError("There is no workspace here. Name one with -w.")
    if not path.name.endswith((".tar", ".tar.gz", ".tgz")) and (path.suffix or not is_stream(path)):
        raise UserError("End the name with .tar, or with .tar.gz to compress it.")
    with (
        TemporaryDirectory() as copy_directory,
        write_file(path, root, kind=None, overwrite=overwrite) as temporary_path,
    ):
        temporary_path.chmod(0o600)
        # The catalog is copied first, so every file that the copy lists exists during the scan.
        files = {name: Path(copy_directory, name) for name in DATABASES if (root / name).exists()}
        for name, copy in files.items():
            with (
                closing(sqlite3.connect(root / name, timeout=LOCK_TIMEOUT_SECONDS)) as db,
                closing(sqlite3.connect(copy)) as destination,
            ):
                db.backup(destination)
        files.update(_iter_included_paths(root, (), {root.resolve()}))
        names = _write_archive(files, temporary_path, progress)
        if missing := _list_required_files(Path(copy_directory)) - names:
            raise UserError(f"{min(missing)} is gone. Try again, or see `workbench doctor`.")
    return len(names)


def _iter_included_paths(
    directory: Path, parts: tuple[str, ...], ancestors: set[Path]
) -> Iterator[tuple[str, Path]]:
    """Yield the archive name and the path of each entry to back up below `directory`.

    Symbolic links are followed, since users move large directories to other disks. `ancestors`
    holds the resolved parent directories, to detect cycles.
    """
    with suppress(FileNotFoundError):
        for path in sorted(directory.iterdir()):
            if not _is_included(name := (*parts, path.name)):
                continue
            if path.is_file():
                yield "/".join(name), path
            elif path.is_dir() and (resolved := path.resolve()) not in ancestors:
                yield "/".join(name), path
                yield from _iter_included_paths(path, name, ancestors | {resolved})


def _is_included(name: tuple[str, ...]) -> bool:
    top, *rest = name
    if (
        top.startswith(DATABASES)
        or top in (catalog.CACHE_DIRECTORY, MANIFEST)
        or (top == "imports" and rest)
    ):
        return False
    # The second component is chosen by the user, and may equal one of these names.
    transient = {CHECKPOINT_DIRECTORY, catalog.CACHE_DIRECTORY}.intersection(rest[1:])
    return not transient and not name[-1].startswith(TEMPORARY_PREFIX)


def _write_archive(files: Mapping[str, Path], path: Path, progress: ProgressCallback) -> set[str]:
    """Write `files` to an archive. Return the names of those that still existed."""
    uncompressed = path.suffix == ".tar"
    offsets = [0, *accumulate(map(_get_file_size, files.values()))]
    if uncompressed and offsets[-1] > (free := shutil.disk_usage(path).free):
        raise UserError(
            f"The backup would take {format_size(offsets[-1])}, "
            f"and that disk has {format_size(free)} free. "
            "Name another path, or a .tar.gz."
        )
    with create_archive(path, compress=not uncompressed) as archive:
        for offset, (name, source) in zip(offsets, files.items(), strict=False):
            progress(offset / offsets[-1])
            with suppress(FileNotFoundError):
                _add_member(archive, name, source)
        return archive.get_names()


def _get_file_size(path: Path) -> int:
    with suppress(FileNotFoundError):
        return path.stat().st_size
    return 0


def _add_member(archive: ArchiveWriter, name: str, source: Path) -> None:
    if source.is_dir():
        archive.add_directory(name, source.stat().st_mtime)
    elif PurePath(name).full_match("corrections/*/*.jsonl"):
        # A writer may truncate an incomplete step while the file is copied.
        content = b"".join(line + b"\n" for line in read_committed_lines(source))
        archive.add_file(name, io.BytesIO(content), len(content), source.stat().st_mtime)
    else:
        # Opened first, as the file may be replaced or grow while it is read.
        with source.open("rb") as file:
            status = os.fstat(file.fileno())
            archive.add_file(name, file, status.st_size, status.st_mtime)


def _list_required_files(root: Path) -> set[str]:
    with catalog.open_catalog(root) as database:
        return {f"datasets/{part}/ids.npy" for part in database.get_used_parts()}


def restore_backup(path: Path, root: Path) -> None:
    """Verify a backup, and then restore it to `root`.

    Jobs that were active are marked as interrupted, and can be resumed.

    Args:
        path: The backup.
        root: A new or empty directory for the workspace.

    Raises:
        UserError: `root` is in use, or `path` is damaged, truncated or not a backup.
    """
    if root.exists() and (root.is_file() or any(root.iterdir())):
        raise UserError(f"{root} is in use. Name a new directory: workbench -w DIR restore FILE")
    check_outside_workspace(root, None)
    root.parent.mkdir(parents=True, exist_ok=True)
    with atomic(root) as temporary_path:
        temporary_path.mkdir(mode=0o700)
        has_checksums = extract_archive(path, temporary_path)
        if not (temporary_path / catalog.CATALOG_FILE).exists():
            raise UserError(f"{path} is not a backup of a workspace.")
        if not has_checksums:
            _check_databases(path, temporary_path)
        temporary_path.chmod(0o700)
        catalog.create_or_migrate(temporary_path)
        if missing := [
            name
            for name in _list_required_files(temporary_path)
            if not (temporary_path / name).exists()
        ]:
            raise DamagedArchiveError(path, f"{min(missing)} is missing")
        with store.open_store(temporary_path, write=True) as job_store:
            for job in job_store.get_jobs().values():
                if job.active:
                    job_store.save(
                        job,
                        state=State.INTERRUPTED,
                        error="Restored from a backup.",
                        process=None,
                        ticket=None,
                        cancelling=False,
                        waiting="",
                    )


def _check_databases(path: Path, directory: Path) -> None:
    for name in DATABASES:
        if not (directory / name).exists():
            continue
        try:
            with closing(sqlite3.connect(directory / name)) as db:
                (check_result,) = db.execute("PRAGMA quick_check").fetchone()
        except sqlite3.DatabaseError as error:
            check_result = str(error)
        if check_result != "ok":
            raise DamagedArchiveError(path, f"{name} fails SQLite's integrity check")
