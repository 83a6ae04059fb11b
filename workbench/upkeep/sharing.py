"""Sharing a workspace with the members of a Unix group."""

import grp
import os
import stat
from pathlib import Path

from jobs.errors import UserError
from jobs.store import open_store
from workbench.data.examples import GRAPHS_DIRECTORY
from workbench.workspace.catalog import GROUP_SHARED_MODE, create_or_migrate


def share_workspace(root: Path, group: str) -> None:
    """Give `group` read and write access to this user's files in the workspace `root`.

    Raises:
        UserError: `group` does not exist, or this user is not a member.
    """
    try:
        gid = grp.getgrnam(group).gr_gid
    except KeyError:
        raise UserError(f"There is no group {group!r}. `groups` lists yours.") from None
    if os.getuid() and gid not in {os.getgid(), *os.getgroups()}:
        raise UserError(f"You are not in the group {group}. `groups` lists yours.")
    create_or_migrate(root)
    (root / GRAPHS_DIRECTORY).mkdir(exist_ok=True)
    with open_store(root, write=True):
        pass  # Create the database now: SQLite would make it writable only by its creator.
    for path in [*root.rglob("*"), root]:
        status = path.lstat()
        if status.st_uid == os.getuid() and not path.is_symlink():
            os.chown(path, -1, gid)
            path.chmod(stat.S_IMODE(status.st_mode) | _get_group_mode(path))


def _get_group_mode(path: Path) -> int:
    if path.is_dir():
        return GROUP_SHARED_MODE
    # A JSON file is only ever replaced, so that its owner identifies who wrote it.
    return stat.S_IRGRP if path.suffix == ".json" else stat.S_IRGRP | stat.S_IWGRP
