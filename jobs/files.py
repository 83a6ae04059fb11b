"""File operations: atomic writes, and reading the tail of a large file."""

import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jobs.errors import UserError

TEMPORARY_PREFIX = ".draft-"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Write a file or directory atomically.

    Args:
        path: The destination. A file replaces an existing file; a directory must be new.

    Yields:
        A temporary path, which is renamed to `path` if the block succeeds, and else removed.

    Raises:
        UserError: The block wrote a file, and `path` is a directory.
    """
    temporary_path = path.parent / f"{TEMPORARY_PREFIX}{secrets.token_hex(4)}-{path.name}"
    try:
        yield temporary_path
        for written in [temporary_path, *temporary_path.rglob("*")]:
            fsync_path(written)
        if path.is_dir() and not temporary_path.is_dir():
            raise UserError(f"{path} is a directory. Name a file.")
        temporary_path.replace(path)
        fsync_path(path.parent)
    finally:
        if temporary_path.is_dir():
            shutil.rmtree(temporary_path)
        temporary_path.unlink(missing_ok=True)


def fsync_path(path: Path) -> None:
    """Flush a file's content, or a directory's entries, to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_json(path: Path, value: object) -> None:
    """Write `value` as JSON, atomically.

    Only the owner can write to the file. Others can at most replace it, which changes its owner.
    """
    with atomic(path) as temporary_path:
        temporary_path.write_text(json.dumps(value, indent=2), encoding="utf-8")
        temporary_path.chmod(temporary_path.stat().st_mode & ~0o022)


def read_tail(path: Path, size: int) -> bytes:
    """Return at most the last `size` bytes of a file, or b"" if it is missing.

    The result starts at a line boundary if it contains one.
    """
    try:
        with path.open("rb") as file:
            start = file.seek(max(0, file.seek(0, os.SEEK_END) - size))
            data = file.read(size)
    except FileNotFoundError:
        return b""
    return (data.partition(b"\n")[2] or data) if start else data
