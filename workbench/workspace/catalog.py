"""The SQLite catalog of datasets, runs and studies, with its creation and migration."""

import json
import os
import sqlite3
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from jobs.errors import UserError
from jobs.store import open_store, open_transaction
from workbench.workspace.manifest import DatasetManifest, RunSpec

CATALOG_FILE = "workspace.db"
CACHE_DIRECTORY = "cache"
GROUP_SHARED_MODE = stat.S_ISGID | stat.S_IRWXG
SUBDIRECTORIES = ("corrections", "datasets", "runs", "steps", "imports")

# Each entry upgrades a workspace by one format version. Never edit a released one.
MIGRATIONS = (
    (
        "CREATE TABLE datasets (name TEXT UNIQUE COLLATE NOCASE, layout TEXT NOT NULL)",
        "CREATE TABLE runs (name TEXT UNIQUE COLLATE NOCASE, spec TEXT NOT NULL, job INTEGER)",
        "CREATE TABLE studies (name TEXT UNIQUE, plan TEXT NOT NULL)",
    ),
    # A study's protocol and pairs move into each of its sheets, and it gains keys that are empty.
    (
        """UPDATE studies SET plan = json_set(
            json_remove(plan, '$.protocol', '$.pairs'),
            '$.skipped', json('[]'),
            '$.kinds', json('{}'),
            '$.sheets', json((
                SELECT json_group_array(json_set(
                    value,
                    '$.part', '',
                    '$.note', '',
                    '$.polarity', '',
                    '$.show', json('[]'),
                    '$.protocol', json_extract(plan, '$.protocol'),
                    '$.pairs', json_extract(plan, '$.pairs')
                ))
                FROM json_each(plan, '$.sheets')
            ))
        )""",
    ),
    # A task may have renamed labels, and a job more keys. All have defaults.
    (),
    # Jobs get stable target ids. Predictions and model options gain keys that have defaults.
    (),
)
FORMAT_VERSION = len(MIGRATIONS)


@dataclass(frozen=True)
class Catalog:
    """Queries and updates of the catalog within one transaction."""

    connection: sqlite3.Connection

    def list_manifests(self) -> list[DatasetManifest]:
        """Return the manifests of all datasets, oldest first."""
        rows = self.connection.execute("SELECT layout FROM datasets ORDER BY rowid")
        return [DatasetManifest.from_json(json.loads(manifest)) for (manifest,) in rows]

    def find_manifest(self, name: str) -> DatasetManifest | None:
        """Return the manifest of the dataset `name`, ignoring case, or None."""
        matches = (
            manifest
            for manifest in self.list_manifests()
            if manifest.name.casefold() == name.casefold()
        )
        return next(matches, None)

    def put_manifest(self, manifest: DatasetManifest) -> None:
        self.connection.execute(
            "INSERT INTO datasets VALUES (?, ?) ON CONFLICT DO UPDATE SET layout = excluded.layout",
            (manifest.name, json.dumps(asdict(manifest))),
        )

    def delete_manifest(self, name: str) -> None:
        self.connection.execute("DELETE FROM datasets WHERE name = ?", (name,))

    def list_runs(self) -> list[tuple[RunSpec, int]]:
        """Return each run's spec and training job id, oldest first."""
        rows = self.connection.execute("SELECT spec, job FROM runs ORDER BY rowid")
        return [(_parse_spec(spec), job_id) for spec, job_id in rows]

    def find_run(self, name: str) -> tuple[RunSpec, int] | None:
        """Return the spec and training job id of the run `name`, or None."""
        query = "SELECT spec, job FROM runs WHERE name = ? COLLATE BINARY"
        row = self.connection.execute(query, (name,)).fetchone()
        return (_parse_spec(row[0]), row[1]) if row else None

    def list_run_names(self) -> list[str]:
        return [name for (name,) in self.connection.execute("SELECT name FROM runs ORDER BY rowid")]

    def iter_newest_runs(self, dataset_name: str) -> Iterator[tuple[RunSpec, int]]:
        """Iterate over runs, those of `dataset_name` first, newest first. Parsing is lazy."""
        order = "json_extract(spec, '$.dataset.layout.name') = ? DESC, rowid DESC"
        rows = self.connection.execute(
            f"SELECT spec, job FROM runs ORDER BY {order}", (dataset_name,)
        ).fetchall()
        return ((_parse_spec(spec), job_id) for spec, job_id in rows)

    def add_run(self, spec: RunSpec, job_id: int) -> None:
        self.connection.execute(
            "INSERT INTO runs VALUES (?, ?, ?)", (spec.name, json.dumps(asdict(spec)), job_id)
        )

    def delete_run(self, name: str) -> None:
        self.connection.execute("DELETE FROM runs WHERE name = ?", (name,))

    def get_study_plans(self) -> dict[str, dict[str, Any]]:
        """Return each study's stored plan by name, oldest first."""
        rows = self.connection.execute("SELECT name, plan FROM studies ORDER BY rowid")
        return {name: json.loads(plan) for name, plan in rows}

    def put_study(self, name: str, plan: dict[str, Any]) -> None:
        """Insert or replace a study. `plan["parts"]` must name the parts that it reads."""
        self.connection.execute("REPLACE INTO studies VALUES (?, ?)", (name, json.dumps(plan)))

    def delete_study(self, name: str) -> None:
        self.connection.execute("DELETE FROM studies WHERE name = ?", (name,))

    def get_used_parts(self) -> set[str]:
        """Return the names of the parts that any dataset, run or study refers to."""
        manifests = [*self.list_manifests(), *(spec.dataset.layout for spec, _ in self.list_runs())]
        study_parts = {part for plan in self.get_study_plans().values() for part in plan["parts"]}
        return study_parts.union(*(manifest.parts for manifest in manifests))


# Cached because the app lists the runs whenever a job changes.
@lru_cache(maxsize=20_000)
def _parse_spec(text: str) -> RunSpec:
    return RunSpec.from_json(json.loads(text))


@contextmanager
def open_catalog(root: Path, *, write: bool = False) -> Iterator[Catalog]:
    """Open a transaction on the catalog of the workspace at `root`."""
    with open_transaction(root / CATALOG_FILE, write=write) as connection:
        yield Catalog(connection)


def create_or_migrate(root: Path) -> None:
    """Create the workspace at `root`, or migrate it to `FORMAT_VERSION`.

    Raises:
        UserError: The catalog is unreadable or has a newer format, or `root` has other content
            under one of `SUBDIRECTORIES`.
    """
    if not (root / CATALOG_FILE).exists():
        _create_catalog_file(root)
    if root.stat().st_mode & GROUP_SHARED_MODE == GROUP_SHARED_MODE:
        # The group needs access to the files that this process and its jobs create.
        os.umask(os.umask(0o077) & ~0o070)
    try:
        with open_transaction(root / CATALOG_FILE) as connection:
            format_version = _read_format_version(connection)
    except sqlite3.DatabaseError as error:
        raise UserError(f"Cannot open {root / CATALOG_FILE}: {error}.") from error
    if format_version > FORMAT_VERSION:
        raise UserError(
            f"{root} has format {format_version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade workbench."
        )
    if format_version < FORMAT_VERSION:
        for subdirectory in SUBDIRECTORIES:
            (root / subdirectory).mkdir(mode=0o700, exist_ok=True)
        with open_transaction(root / CATALOG_FILE, write=True) as connection:
            for migration in MIGRATIONS[_read_format_version(connection) :]:
                for statement in migration:
                    connection.execute(statement)
            connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        if format_version:
            with open_store(root, write=True) as store:
                store.rewrite_own_jobs()


def _read_format_version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def _create_catalog_file(root: Path) -> None:
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    entry_names = {path.name for path in root.iterdir()}
    if CATALOG_FILE not in entry_names and (clashes := entry_names.intersection(SUBDIRECTORIES)):
        raise UserError(
            f"{root} is not a workspace, and has its own {min(clashes)}/. "
            "Name a new or empty directory."
        )
    if not entry_names:
        root.chmod(0o700)
    (root / CATALOG_FILE).touch(mode=0o600)
