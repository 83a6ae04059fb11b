"""Signatures that prove that a record in a shared queue was written by this user.

Without them, anyone who can write to the queue could make this user's supervisor run or kill any
process.
"""

import hmac
import os
import secrets
from contextlib import suppress
from functools import cache
from pathlib import Path

from jobs.errors import UserError


def get_state_directory() -> Path:
    """Return the user's state directory, which on a cluster is visible from every node."""
    home = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
    return Path(home, "workbench")


def is_owned_by_user(path: Path) -> bool:
    """Return whether `path` exists and belongs to this user."""
    try:
        return path.stat().st_uid == os.getuid()
    except FileNotFoundError:
        return False


def is_shared(database: Path) -> bool:
    """Return whether another user could have written to `database`."""
    directory_status = database.parent.stat()
    file_status = database.stat()
    writable = (
        directory_status.st_mode & 0o011
        and (directory_status.st_mode | file_status.st_mode) & 0o022
    )
    return bool(writable) or {directory_status.st_uid, file_status.st_uid} != {os.getuid()}


def sign_record(text: str, *, required: bool) -> str:
    """Return the HMAC of `text` under this user's key.

    Args:
        text: The record.
        required: Whether an inaccessible key is an error. Otherwise it gives an empty signature.
            Records are signed whenever possible, since the workspace may be shared later.

    Raises:
        UserError: `required` is true, and the key cannot be read or created.
    """
    try:
        return hmac.digest(
            _load_or_create_key(get_state_directory()), text.encode(), "sha256"
        ).hex()
    except OSError as error:
        if required:
            raise UserError(
                f"Jobs in a shared workspace need a key in {get_state_directory()}: "
                f"{error.strerror}. "
                "Set XDG_STATE_HOME to a directory of your own."
            ) from None
        return ""


@cache
def _load_or_create_key(directory: Path) -> bytes:
    if not (path := directory / "key").exists():
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        temporary_path = directory / f"key-{secrets.token_hex(4)}"
        temporary_path.touch(mode=0o600)
        temporary_path.write_bytes(secrets.token_bytes(32))
        with suppress(FileExistsError):  # Of two racing processes, the first wins.
            path.hardlink_to(temporary_path)
        temporary_path.unlink()
    return path.read_bytes()
