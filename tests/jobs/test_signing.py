"""Tests of what another user with write access to a shared queue can and cannot do."""

import json
import sqlite3
from contextlib import closing

import pytest

from jobs.errors import UserError
from jobs.job import State
from jobs.store import FORGED_MESSAGE, renew_change_token
from tests.jobs.harness import wait_until


@pytest.fixture
def shared_queue(queue):
    queue.root.mkdir()
    queue.root.chmod(0o770)
    return queue


def tamper_with_record(queue, source_id, target_id, **changes):
    with closing(sqlite3.connect(queue.root / "jobs.db", timeout=10)) as db, db:
        _, home, record, signature = db.execute(
            "SELECT * FROM jobs WHERE id = ?", [source_id]
        ).fetchone()
        record = json.dumps(json.loads(record) | changes)
        db.execute("REPLACE INTO jobs VALUES (?, ?, ?, ?)", [target_id, home, record, signature])
    renew_change_token(queue.root)


def test_a_forged_job_does_not_run(shared_queue):
    running = shared_queue.start_target()
    (shared_queue.root / "planted").mkdir()
    tamper_with_record(
        shared_queue, running.id, 9, id=9, state="queued", folder="planted", process=None
    )
    assert shared_queue.run_target("get_environment").state is State.DONE
    assert (shared_queue.get(9).state, shared_queue.get(9).error) == (
        State.INTERRUPTED,
        FORGED_MESSAGE,
    )
    assert shared_queue.retry_failed() == []
    assert not list((shared_queue.root / "planted").iterdir())


def test_a_forged_cancellation_is_reverted(shared_queue):
    job = shared_queue.start_target()
    tamper_with_record(shared_queue, job.id, job.id, cancelling=True)
    wait_until(lambda: shared_queue.get(job.id).state is State.RUNNING)
    assert shared_queue.finish_job(job).result == {"answer": 42}


def test_another_login_cannot_change_this_users_jobs(shared_queue, monkeypatch):
    job = shared_queue.start_target()
    with monkeypatch.context() as patch:
        patch.setattr("os.getuid", lambda: 54321)
        for change in (shared_queue.cancel, lambda id_: shared_queue.prioritise(id_, 1)):
            with pytest.raises(UserError, match="Only they can"):
                change(job.id)
    assert shared_queue.finish_job(job).state is State.DONE


def test_a_worker_rejects_a_job_file_that_was_modified_on_disk(tmp_path):
    from jobs.worker import hash_description, run_job

    (tmp_path / "job.json").write_text('{"target": "os:getpid"}')
    assert "changed" in run_job(tmp_path, tmp_path, hash_description(b"{}")).error


def test_trust_remote_code_is_refused_in_a_group_writable_spec(trained):
    from workbench.workspace.run_files import load_job_spec

    path = trained.root / "runs/ngram-1/run.json"
    path.write_text('{"config": {"members": "encoder(trust_remote_code=yes)"}}')
    trained.root.chmod(0o770)
    assert load_job_spec(path)
    path.chmod(0o660)
    with pytest.raises(UserError, match="sets trust_remote_code"):
        load_job_spec(path)


def test_another_login_cannot_delete_this_users_run(trained, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(UserError, match="Only they can delete"):
        patch.setattr("os.getuid", lambda: 54321)
        trained.delete_run("ngram-1")
    assert trained.run("ngram-1").directory.has_model()
