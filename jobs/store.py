"""The queue's persistent state: job records, supervisor leases and pause markers.

SQLite is used with a rollback journal and short connections, which is safe on NFS.
"""

import json
import secrets
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

from jobs.errors import UserError
from jobs.job import Job, State, Ticket
from jobs.placement import Placement
from jobs.process import Process, get_current_user
from jobs.signing import is_owned_by_user, is_shared, sign_record
from jobs.targets import migrate_targets

LOCK_TIMEOUT_SECONDS = 60
DATABASE_FILE = "jobs.db"
CHANGE_TOKEN_FILE = "jobs.stamp"
HEARTBEAT_TIMEOUT_SECONDS = 90
"""The heartbeat timeout for a process on another host. NFS caches file times for 60 s."""

# `home` is the database's inode. It differs in a copy of the workspace, which therefore does not
# adopt the original's processes.
_MIGRATIONS = (
    (
        "CREATE TABLE jobs (id INTEGER PRIMARY KEY AUTOINCREMENT, home TEXT, record TEXT)",
        "CREATE TABLE leases (user TEXT PRIMARY KEY, home TEXT, record TEXT)",
    ),
    (
        "ALTER TABLE jobs ADD seal TEXT DEFAULT ''",
        "ALTER TABLE leases ADD seal TEXT DEFAULT ''",
        """UPDATE jobs SET record = json_set(
            json_remove(record, '$.gpu'),
            '$.gpus', json('[' || coalesce(json_extract(record, '$.gpu'), '') || ']'),
            '$.placement', json('{}'),
            '$.fetch', json('[]'),
            '$.ticket', NULL
        )""",
    ),
)
SCHEMA_VERSION = len(_MIGRATIONS)
COPIED_MESSAGE = "It was in Slurm when this workspace was copied, and is the original's job there."
FORGED_MESSAGE = (
    "This record was not written by your account here. Resume it only if you know the job."
)


@contextmanager
def open_transaction(path: Path, *, write: bool = False) -> Iterator[sqlite3.Connection]:
    """Open a transaction. A writer locks first, so what it reads stays valid until the commit."""
    with closing(sqlite3.connect(path, timeout=LOCK_TIMEOUT_SECONDS, isolation_level=None)) as db:
        db.row_factory = sqlite3.Row
        db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
        yield db
        db.execute("COMMIT")


@dataclass(frozen=True)
class Lease:
    """A supervisor's claim on one user's jobs. `mailbox` is the address of its Unix socket."""

    process: Process
    heartbeat: float
    mailbox: str

    def is_held(self) -> bool:
        """Return whether the supervisor is alive: by pid if it is local, else by heartbeat."""
        if self.process.is_local:
            return self.process.is_alive()
        return time.time() - self.heartbeat < HEARTBEAT_TIMEOUT_SECONDS


class JobStore:
    """Access to the queue's database for the duration of one transaction.

    Attributes:
        forged_ids: The jobs read so far that name this user but lack a valid signature.
        changed: Whether any job record was written.
    """

    def __init__(self, db: sqlite3.Connection, database_id: str, shared: bool) -> None:
        self._db = db
        self.database_id = database_id
        self._shared = shared
        self._user = get_current_user()
        self.forged_ids: set[int] = set()
        self.changed = False

    def get_jobs(self) -> dict[int, Job]:
        """Return all jobs by id, oldest first."""
        rows = self._db.execute("SELECT * FROM jobs ORDER BY id")
        return {row["id"]: self._load_row(row) for row in rows}

    def get_job(self, job_id: int) -> Job:
        """Return the job `job_id`. Raise `UserError` if there is none."""
        row = self._db.execute("SELECT * FROM jobs WHERE id = ?", (job_id,)).fetchone()
        if row is None:
            raise UserError(f"No job {job_id}. `workbench jobs list` shows the jobs there are.")
        return self._load_row(row)

    def find_jobs(self, directory: str) -> list[Job]:
        """Return the jobs whose `folder` is `directory`, oldest first."""
        query = "SELECT * FROM jobs WHERE json_extract(record, '$.folder') = ? ORDER BY id"
        return [self._load_row(row) for row in self._db.execute(query, (directory,))]

    def reserve_id(self) -> int:
        """Reserve a job id. The caller must save a job under it in the same transaction."""
        return int(self._db.execute("INSERT INTO jobs DEFAULT VALUES").lastrowid or 0)

    def save(self, job: Job, **changes: Any) -> Job:
        """Sign and store `job` with `changes` applied, and return the result."""
        job = replace(job, **changes)
        record = json.dumps(job, default=vars)
        self._db.execute("REPLACE INTO jobs VALUES (?, ?, ?, ?)", (job.id, *self._sign(record)))
        self.changed = True
        return job

    def rewrite_own_jobs(self) -> None:
        """Store this user's authentic records in the current format."""
        for job in self.get_jobs().values():
            if job.user == self._user and job.id not in self.forged_ids:
                self.save(job)

    def delete(self, job_id: int) -> None:
        self._db.execute("DELETE FROM jobs WHERE id = ?", (job_id,))
        self.changed = True

    def get_lease(self, user: str) -> Lease | None:
        """Return the lease of `user`, or None if there is no authentic one for this database."""
        query = "SELECT * FROM leases WHERE user = ? AND home = ?"
        row = self._db.execute(query, (user, self.database_id)).fetchone()
        if row is None or self._is_forged(row):
            return None
        record = json.loads(row["record"])
        return Lease(**record | {"process": Process(**record["process"])})

    def save_lease(self, user: str, lease: Lease) -> None:
        signed = self._sign(json.dumps(asdict(lease)))
        self._db.execute("REPLACE INTO leases VALUES (?, ?, ?, ?)", (user, *signed))

    def release_lease(self, user: str) -> None:
        self._db.execute("DELETE FROM leases WHERE user = ?", (user,))

    def _sign(self, record: str) -> tuple[str, str, str]:
        return (
            self.database_id,
            record,
            sign_record(self.database_id + record, required=self._shared),
        )

    def _is_forged(self, row: sqlite3.Row) -> bool:
        return self._shared and row["seal"] != self._sign(row["record"])[2]

    def _load_row(self, row: sqlite3.Row) -> Job:
        """Parse a row. A record that is copied or forged loses its process and Slurm job."""
        job = _parse_job(row["record"])
        if row["home"] != self.database_id:
            if job.active and job.ticket:
                job = replace(
                    job, state=State.INTERRUPTED, error=COPIED_MESSAGE, waiting="", cancelling=False
                )
            job = replace(job, process=None, ticket=None)
        if job.user == self._user and (job.id != row["id"] or self._is_forged(row)):
            self.forged_ids.add(row["id"])
            job = replace(job, id=row["id"], process=None, ticket=None, cancelling=False)
            job = replace(job, placement=Placement(), asked={})
            if job.state is not State.DONE:
                return replace(job, state=State.INTERRUPTED, error=FORGED_MESSAGE, waiting="")
        return job


# Most records are unchanged between two reads of the queue.
@lru_cache(maxsize=20_000)
def _parse_job(text: str) -> Job:
    record = json.loads(text)
    converted = {
        "state": State(record["state"]),
        "after": tuple(record["after"]),
        "gpus": tuple(record["gpus"]),
        "fetch": tuple(map(tuple, record["fetch"])),
        "placement": Placement(**record["placement"]),
        "process": record["process"] and Process(**record["process"]),
        "ticket": record["ticket"] and Ticket(**record["ticket"]),
    }
    return migrate_targets(Job(**record | converted))


@contextmanager
def open_store(root: Path, *, write: bool = False) -> Iterator[JobStore]:
    """Open the queue for one transaction. Reading a queue that does not exist creates nothing."""
    path = root / DATABASE_FILE
    exists = write or (path.exists() and path.stat().st_size > 0)
    with open_transaction(path if exists else Path(":memory:"), write=write) as db:
        version = db.execute("PRAGMA user_version").fetchone()[0]
        if version > SCHEMA_VERSION:
            raise UserError(f"{path} was written by a newer workbench. Upgrade to open it.")
        if version < SCHEMA_VERSION:
            for statement in chain(
                *_MIGRATIONS[version:], [f"PRAGMA user_version = {SCHEMA_VERSION}"]
            ):
                db.execute(statement)
        store = JobStore(db, get_database_id(root), exists and is_shared(path))
        yield store
    if store.changed:
        renew_change_token(root)


def renew_change_token(root: Path) -> None:
    """Write a new change token, to notify the processes that poll the queue."""
    (root / CHANGE_TOKEN_FILE).write_text(secrets.token_hex(8))


def get_database_id(root: Path) -> str:
    """Return the database's inode, which distinguishes it from a copy, or "" if it is missing."""
    try:
        return str((root / DATABASE_FILE).stat().st_ino)
    except FileNotFoundError:
        return ""


def read_change_token(root: Path) -> str:
    """Return the queue's change token, or "" if there is none."""
    # The token is file content, because NFS caches file times but revalidates on open(). It has
    # its own file, because closing any handle on the database would drop this process's locks.
    try:
        return (root / CHANGE_TOKEN_FILE).read_text()
    except FileNotFoundError:
        return ""


def _get_pause_marker(root: Path) -> Path:
    return root / f"paused-{get_current_user()}"


def is_paused(root: Path) -> bool:
    """Return whether this user's queue is paused."""
    return is_owned_by_user(_get_pause_marker(root))


def set_paused(root: Path, paused: bool) -> None:
    """Pause or unpause this user's queue. While paused, no job starts; running jobs continue."""
    _get_pause_marker(root).unlink(missing_ok=True)
    if paused:
        _get_pause_marker(root).touch()
    renew_change_token(root)
