"""Fixtures on `format-3-jobs.tar.xz`, a workspace that release 0.4.0 wrote.

The archive holds a run of every model, a finished study, a cancelled run with a checkpoint, and a
paused queue with a job of every built-in target. Never write it again with a later release.
"""

import json
import os
import pwd
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.conftest import stop_jobs
from workbench import Workspace

ARCHIVE = Path(__file__).with_name("format-3-jobs.tar.xz")
# The directory in which the archive was written. Payloads and base models have absolute paths.
ORIGINAL_DIRECTORY = "/tmp/workbench-fixture"
# These queued jobs need a hub model or a transformer. Their dependents are cancelled too.
SLOW_JOB_NAMES = ("queued-hub", "generated", "a generate dev")


def extract_archive(directory):
    """Extract the workspace as if the current user had written it in `directory`."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(directory, filter="data")
    root = directory / ".workbench"
    user = pwd.getpwuid(os.getuid()).pw_name
    paths = (ORIGINAL_DIRECTORY, str(directory))
    for path in root.rglob("*.json"):
        path.write_text(path.read_text().replace(*paths))
    with closing(sqlite3.connect(root / "jobs.db")) as database, database:
        database.execute(
            "UPDATE jobs SET record = json_set(replace(record, ?, ?), '$.user', ?)", (*paths, user)
        )
    with closing(sqlite3.connect(root / "workspace.db")) as database, database:
        database.execute("UPDATE runs SET spec = replace(spec, ?, ?)", paths)
    (root / "paused-root").rename(root / f"paused-{user}")
    return root


@pytest.fixture(scope="session")
def stored_jobs(tmp_path_factory):
    """The job records as release 0.4.0 stored them."""
    root = extract_archive(tmp_path_factory.mktemp("records"))
    with closing(sqlite3.connect(root / "jobs.db")) as database:
        rows = database.execute("SELECT record FROM jobs ORDER BY id")
        return [json.loads(record) for (record,) in rows]


@pytest.fixture(scope="session")
def paused_workspace(tmp_path_factory):
    """The workspace with its queue still paused. Tests must not change it."""
    directory = tmp_path_factory.mktemp("paused")
    yield Workspace.open(extract_archive(directory))
    stop_jobs(directory)


@pytest.fixture(scope="session")
def resumed_workspace(tmp_path_factory, forks):
    """The workspace after its queue has run, without the slow jobs. Tests must not change it."""
    directory = tmp_path_factory.mktemp("resumed")
    workspace = Workspace.open(extract_archive(directory))
    try:
        with pytest.MonkeyPatch.context() as monkeypatch:
            for name, value in forks.items():
                monkeypatch.setenv(name, value)
            for job in workspace.jobs():
                if job.name in SLOW_JOB_NAMES:
                    workspace.queue.cancel(job.id)
            workspace.queue.resume(workspace.run("checkpointed").job.id)
            workspace.queue.pause(False)
            for job in workspace.jobs():
                workspace.queue.wait(job.id)
    finally:
        stop_jobs(directory)
    return workspace
