"""Writing to a path that the user names, without destroying a file or damaging a workspace.

Every export, report and backup goes through `write_file`, `write_files` or `write_directory`.
"""

import hashlib
import json
import os
import secrets
import shutil
import stat
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from xxhash import xxh3_128, xxh3_128_hexdigest

from jobs.errors import UserError
from jobs.files import TEMPORARY_PREFIX, fsync_path
from jobs.signing import get_state_directory

# In a workspace or the user's state directory: the checksums of what was written to each path.
RECORD_DIRECTORY = "exports"
WORKSPACE_MARKERS = ("workspace.db", "corrections")
MAX_LISTED_PATHS = 4
MAX_SYMLINK_DEPTH = 40


class OutputExistsError(UserError):
    """The output exists and `overwrite` is false. `problem` is the message without the remedy."""

    def __init__(self, problem: str) -> None:
        super().__init__(f"{problem} Choose another path, or give --overwrite.")
        self.problem = problem


def check_outputs(
    paths: Sequence[Path], root: Path | None, kind: str | None, *, overwrite: bool
) -> None:
    """Raise what `write_files` would raise for these arguments, without writing anything."""
    for path in paths:
        check_outside_workspace(path, root)
        if path.is_dir():
            raise UserError(f"{path} is a directory. Name a file.")
        if path.exists() and not (path.is_file() or is_stream(path)):
            raise UserError(f"{path} is not a regular file, a pipe or a terminal.")
    if overwrite:
        return
    conflicts = [
        path
        for path in filter(_has_content, paths)
        if not (kind and _is_unmodified(path, _load_checksums(path, root, kind), ""))
    ]
    if len(conflicts) > 1:
        raise OutputExistsError(f"{_format_paths(conflicts)} exist, and would be replaced.")
    if conflicts:
        reason = f", and is not a {kind} that workbench wrote, or was edited since" if kind else ""
        raise OutputExistsError(f"{conflicts[0]} exists{reason}.")


def check_parent_directory(path: Path) -> None:
    """Raise a `UserError` unless the directory that would hold `path` exists."""
    if not is_stream(path) and not (parent := path.resolve().parent).is_dir():
        raise UserError(f"Cannot write {path}: there is no directory {parent}.")


def check_outside_workspace(path: Path, root: Path | None) -> None:
    """Raise a `UserError` if `path` is in any workspace, or in a directory that `root` links to."""
    target = path.resolve()
    # The unresolved path counts too, since a workspace's subdirectory may be a link.
    unresolved = Path(os.path.normpath(path.absolute()))
    containing = list(filter(_is_workspace, (target, *target.parents)))
    containing += filter(_is_workspace, unresolved.parents)
    if root and any(map(target.is_relative_to, _find_storage_paths(root.resolve()))):
        containing.append(root)
    if containing:
        raise UserError(f"{path} is inside the workspace {containing[0]}. Name a path outside it.")


def is_stream(path: Path) -> bool:
    """Return whether `path` is a pipe, a character device or a descriptor like /dev/stdout."""
    return get_descriptor(path) is not None or path.is_fifo() or path.is_char_device()


def get_descriptor(path: Path) -> int | None:
    """Return the file descriptor that `path` names, as /dev/stdout names 1, or None."""
    descriptor_directory = Path("/dev/fd").resolve()
    for _ in range(MAX_SYMLINK_DEPTH):
        if path.name.isdecimal() and path.parent.resolve() == descriptor_directory:
            return int(path.name)
        if not path.is_symlink():
            return None
        path = path.parent / path.readlink()
    raise UserError(f"{path} is a symbolic link that leads to itself.")


def compute_checksum(path: Path) -> str:
    """Return the xxh3 hash of a file's content, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxh3_128).hexdigest()


@contextmanager
def write_file(
    path: Path,
    root: Path | None,
    kind: str | None,
    *,
    overwrite: bool,
    create_parents: bool = False,
) -> Iterator[Path]:
    """Yield a temporary file that replaces `path` on success. See `write_files`."""
    with write_files(
        [path], root, kind, overwrite=overwrite, create_parents=create_parents
    ) as temporary_paths:
        yield temporary_paths[0]


@contextmanager
def write_files(
    paths: Sequence[Path],
    root: Path | None,
    kind: str | None,
    *,
    overwrite: bool,
    create_parents: bool = False,
) -> Iterator[list[Path]]:
    """Yield a temporary file for each path. They replace the paths only if the block succeeds.

    A replaced file keeps its mode, and a symbolic link is followed. A stream receives a copy.

    Args:
        paths: The output files. All are checked before any is written.
        root: The workspace that the content comes from, which records the checksums.
        kind: What the files are, such as "report". An unmodified export of the same kind is
            replaced without `overwrite`. None is for what always needs it, such as a backup.
        overwrite: Whether to replace any other file.
        create_parents: Whether to create missing parent directories.

    Raises:
        OutputExistsError: A file would be destroyed, and `overwrite` is false.
        UserError: A path is inside a workspace, or cannot be written.
    """
    versions = list(map(_get_file_version, paths))
    check_outputs(paths, root, kind, overwrite=overwrite)
    with ExitStack() as stack:
        temporary_paths = [
            stack.enter_context(_create_temporary_file(path, create_parents)) for path in paths
        ]
        yield temporary_paths
        # A long job gives the user time to create or edit one of the files.
        if list(map(_get_file_version, paths)) != versions:
            check_outputs(paths, root, kind, overwrite=overwrite)
        for path, temporary_path in zip(paths, temporary_paths, strict=True):
            checksum = compute_checksum(temporary_path) if kind else ""
            _install_file(temporary_path, path)
            if kind and not is_stream(path):
                _save_checksums(path, root, kind, {"": checksum})


@contextmanager
def write_directory(path: Path, root: Path | None, kind: str, *, overwrite: bool) -> Iterator[Path]:
    """Yield an empty temporary directory, whose files move to `path` if the block succeeds.

    The files of an earlier export to `path` are removed, since a loader would mix them with the
    new ones. Any other file is kept unless a new one has its name.

    Args:
        path: The output directory. It is created, with its parents, if it is missing.
        root: The workspace that the content comes from, which records the checksums.
        kind: What the directory is, such as "model".
        overwrite: Whether to write to a directory that holds more than an unmodified export.

    Raises:
        OutputExistsError: The directory holds other files, and `overwrite` is false.
        UserError: `path` is inside a workspace, or is not a directory.
    """
    check_outside_workspace(path, root)
    if path.exists() and not path.is_dir():
        raise UserError(f"{path} is not a directory.")
    target = path.resolve()
    previous = _load_checksums(path, root, kind)
    if not overwrite:
        _check_directory_content(path, previous)
    temporary_path = (
        target if target.is_dir() else target.parent
    ) / f"{TEMPORARY_PREFIX}{secrets.token_hex(4)}"
    with _name_output_in_errors(path):
        temporary_path.mkdir(parents=True)
    try:
        yield temporary_path
        checksums = {
            name: compute_checksum(temporary_path / name) for name in _list_files(temporary_path)
        }
        if not target.exists():
            for written in [temporary_path, *temporary_path.rglob("*")]:
                fsync_path(written)
            temporary_path.rename(target)
            fsync_path(target.parent)
        else:
            if not overwrite:
                _check_directory_content(path, previous)
            obsolete = {name for record in previous for name in record} - checksums.keys()
            _merge_directory(temporary_path, target, root, obsolete)
        _save_checksums(path, root, kind, checksums)
    finally:
        shutil.rmtree(temporary_path, ignore_errors=True)


def _check_directory_content(path: Path, records: Sequence[Mapping[str, str]]) -> None:
    for name in _list_files(path):
        if not _is_unmodified(path / name, records, name):
            raise OutputExistsError(
                f"{path} is not an empty directory or an unmodified export: it holds {name}."
            )


def _merge_directory(
    temporary_path: Path, target: Path, root: Path | None, obsolete: set[str]
) -> None:
    names = list(_list_files(temporary_path))
    # Only names that are found in `target` are removed: other users can edit a shared record.
    removed = [target / name for name in _list_files(target) if name in obsolete]
    for path in removed:
        check_outside_workspace(path, root)
    paths = [target / name for name in names]
    with write_files(paths, root, None, overwrite=True, create_parents=True) as files:
        for name, file in zip(names, files, strict=True):
            shutil.move(temporary_path / name, file)
    for path in removed:
        path.unlink()


def _list_files(directory: Path) -> Iterator[str]:
    """Yield the relative paths of all files below `directory`, except temporary ones."""
    for parent, subdirectories, names in directory.walk():
        subdirectories[:] = [
            name for name in subdirectories if not name.startswith(TEMPORARY_PREFIX)
        ]
        for name in names:
            if not name.startswith(TEMPORARY_PREFIX):
                yield str((parent / name).relative_to(directory))


@contextmanager
def _create_temporary_file(path: Path, create_parents: bool) -> Iterator[Path]:
    # Some writers choose the format by the suffix.
    name = f"{TEMPORARY_PREFIX}{secrets.token_hex(4)}{path.suffix}"
    if is_stream(path):
        with TemporaryDirectory() as directory:
            (temporary_path := Path(directory, name)).touch()
            yield temporary_path
        return
    temporary_path = path.resolve().parent / name
    with _name_output_in_errors(path):
        if create_parents:
            temporary_path.parent.mkdir(parents=True, exist_ok=True)
        check_parent_directory(path)
        # The file that it replaces may be private.
        temporary_path.touch(mode=0o600 if path.exists() else 0o666, exist_ok=False)
    try:
        yield temporary_path
    finally:
        temporary_path.unlink(missing_ok=True)


def _install_file(temporary_path: Path, path: Path) -> None:
    if is_stream(path):
        # Opening /dev/stdout again would truncate a file that the shell appends to.
        descriptor = get_descriptor(path)
        sys.stdout.flush()
        with (
            temporary_path.open("rb") as source,
            path.open("wb") if descriptor is None else os.fdopen(os.dup(descriptor), "wb") as sink,
        ):
            shutil.copyfileobj(source, sink)
        return
    target = path.resolve()
    with _name_output_in_errors(path):
        fsync_path(temporary_path)
        if target.exists():
            status = target.stat()
            with suppress(OSError):  # only root can set the owner, and only a member the group
                os.chown(temporary_path, -1, status.st_gid)
                os.chown(temporary_path, status.st_uid, -1)
            temporary_path.chmod(stat.S_IMODE(status.st_mode))
        temporary_path.replace(target)
        fsync_path(target.parent)


@contextmanager
def _name_output_in_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from error


def _has_content(path: Path) -> bool:
    return not is_stream(path) and path.is_file() and path.stat().st_size > 0


def _get_file_version(path: Path) -> tuple[int, int, int] | None:
    if not path.exists():
        return None
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _format_paths(paths: Sequence[Path]) -> str:
    listed = ", ".join(map(str, paths[:MAX_LISTED_PATHS]))
    omitted_count = len(paths) - MAX_LISTED_PATHS
    return f"{listed} and {omitted_count} more" if omitted_count > 0 else listed


def _is_workspace(directory: Path) -> bool:
    return all((directory / name).exists() for name in WORKSPACE_MARKERS)


def _find_storage_paths(root: Path) -> Iterator[Path]:
    """Yield `root`, and the targets of its links: users move large directories to other disks."""
    yield root
    for directory in (root, *root.glob("*/"), *root.glob("corrections/*/")):
        with suppress(OSError), os.scandir(directory) as entries:
            targets = [Path(entry).resolve() for entry in entries if entry.is_symlink()]
            yield from (target for target in targets if not root.is_relative_to(target))


def _get_record_paths(path: Path, root: Path | None, kind: str) -> tuple[list[Path], Path]:
    """Return where the checksums for `path` are stored in the workspace, and for this user.

    A record belongs to a path, since an export can have the same bytes as its source file. The
    absolute path still matches after the workspace has moved, and the relative path after both
    have moved together.
    """

    def get_record_path(directory: Path, key: Path) -> Path:
        name = xxh3_128_hexdigest(os.fsencode(f"{kind}:{key}"))
        return directory / RECORD_DIRECTORY / f"{name}.json"

    target = path.resolve()
    in_workspace = []
    if root and _is_workspace(root):
        keys = target, target.relative_to(root.resolve(), walk_up=True)
        in_workspace = [get_record_path(root, key) for key in keys]
    return in_workspace, get_record_path(get_state_directory(), target)


def _load_checksums(path: Path, root: Path | None, kind: str) -> list[dict[str, str]]:
    """Return each record for `path`: checksums by relative path, which is "" for a file."""
    in_workspace, for_user = _get_record_paths(path, root, kind)
    records = []
    for record_path in (*in_workspace, for_user):
        with suppress(OSError, ValueError, TypeError):
            records.append(dict(json.loads(record_path.read_bytes())))
    return records


def _save_checksums(path: Path, root: Path | None, kind: str, checksums: Mapping[str, str]) -> None:
    in_workspace, for_user = _get_record_paths(path, root, kind)
    if in_workspace:
        with suppress(OSError):  # a read-only workspace
            in_workspace[0].parent.mkdir(exist_ok=True)
            for record_path in in_workspace:
                _write_record(record_path, checksums)
            return
    # Without any record the export is still complete, and replacing it needs `overwrite`.
    with suppress(OSError):
        get_state_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
        for_user.parent.mkdir(exist_ok=True)
        _write_record(for_user, checksums)


def _write_record(record_path: Path, checksums: Mapping[str, str]) -> None:
    """Write without fsync, which would slow each export. A lost record only forces `overwrite`."""
    record_path.unlink(missing_ok=True)
    with record_path.open("x", encoding="utf-8") as file:
        json.dump(checksums, file)


def _is_unmodified(path: Path, records: Sequence[Mapping[str, str]], name: str) -> bool:
    expected = [record[name] for record in records if name in record]
    return bool(expected) and path.is_file() and compute_checksum(path) in expected
