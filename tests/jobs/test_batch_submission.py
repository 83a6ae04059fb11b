"""Tests of operations on several jobs at once."""

import json
import subprocess

import pytest

from jobs.errors import UserError
from jobs.job import Request, State
from jobs.store import JobStore, open_store
from tests.faults.test_kills import COMMAND
from tests.jobs.harness import TARGETS_MODULE


@pytest.fixture
def paused_queue(queue):
    queue.root.mkdir()
    queue.pause()
    return queue


def get_states(queue):
    return [job.state for job in queue.list()]


def test_several_jobs_are_cancelled_and_resumed_together(paused_queue):
    first = paused_queue.submit_target("get_environment")
    second = paused_queue.submit_target("get_environment", after=(first.id,))
    third = paused_queue.submit_target("get_environment")
    paused_queue.cancel_all([first.id, second.id])
    with pytest.raises(UserError, match="nothing to cancel"):
        paused_queue.cancel_all([second.id, first.id])
    with pytest.raises(UserError, match="is queued"):
        paused_queue.resume_all([first.id, third.id])
    assert get_states(paused_queue) == ["cancelled", "cancelled", "queued"]
    paused_queue.resume_all([second.id, first.id])
    assert get_states(paused_queue) == ["queued"] * 3
    paused_queue.cancel_all([third.id])
    paused_queue.cancel_all([third.id, second.id])  # An ended job does not block the others.
    assert get_states(paused_queue) == ["queued", "cancelled", "cancelled"]


def test_the_commands_take_several_jobs(workspace):
    def run_jobs_command(*arguments):
        output = subprocess.check_output([*COMMAND, "jobs", *arguments, "--json"])
        return [(job["id"], job["state"]) for job in json.loads(output)]

    workspace.configure()
    workspace.queue.pause()
    for name in "abc":
        workspace.run_command(["true"], name)
    assert run_jobs_command("cancel", "1", "c", "3") == [(1, "cancelled"), (3, "cancelled")]
    assert run_jobs_command("resume", "a", "3", "--detach") == [(1, "queued"), (3, "queued")]


def test_a_retry_reads_the_queue_a_few_times_however_many_jobs_failed(paused_queue, monkeypatch):
    paused_queue.submit_all(
        [Request("a", "test", f"{TARGETS_MODULE}:get_environment", {}, str(n)) for n in range(50)]
    )
    with open_store(paused_queue.root, write=True) as store:
        for job in store.get_jobs().values():
            store.save(job, state=State.FAILED)
    reads = []
    read_jobs = JobStore.get_jobs
    monkeypatch.setattr(JobStore, "get_jobs", lambda store: reads.append(1) or read_jobs(store))
    assert len(paused_queue.retry_failed()) == 50
    assert len(reads) < 5


def test_a_retry_skips_a_job_whose_dependency_was_cancelled(paused_queue):
    dependency = paused_queue.submit_target("get_environment")
    interrupted = [
        paused_queue.submit_target("get_environment", after=(dependency.id,)),
        paused_queue.submit_target("get_environment"),
    ]
    with open_store(paused_queue.root, write=True) as store:
        store.save(dependency, state=State.CANCELLED)
        for job in interrupted:
            store.save(job, state=State.INTERRUPTED)
    assert [job.id for job in paused_queue.retry_failed()] == [interrupted[1].id]
    paused_queue.resume(dependency.id)
    assert get_states(paused_queue) == ["queued"] * 3
