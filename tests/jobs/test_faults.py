import json
import os
import shutil
import subprocess
import time
from dataclasses import replace

import pytest

from jobs.curves import History
from jobs.errors import UserError
from jobs.job import State
from jobs.process import Process
from jobs.store import HEARTBEAT_TIMEOUT_SECONDS, open_store
from jobs.worker_process import GRACE_SECONDS
from tests.jobs.harness import TARGETS_MODULE, QueueHarness, kill_process, wait_until


def get_children(queue, job):
    children = [
        Process.from_pid(pid) for pid in json.loads(queue.get_job_path(job, "children").read_text())
    ]
    assert all(child.is_alive() for child in children)
    return children


def wait_until_all_exit(processes):
    return wait_until(lambda: not any(process.is_alive() for process in processes))


def read_steps(queue, job):
    history = History(queue.get_job_path(job, "events.jsonl"))
    history.poll()
    return history.curves["loss"].steps.tolist()


def test_a_killed_job_is_interrupted_and_its_children_end(queue):
    job = queue.start_target("spawn_children")
    children = get_children(queue, job)
    kill_process(job.process)
    ended = queue.wait(job.id)
    assert ended.state is State.INTERRUPTED
    assert ended.error == "Killed by signal SIGKILL, perhaps for lack of memory."
    assert wait_until_all_exit(children)


def test_a_killed_job_never_shows_as_running_though_no_supervisor_saw_it_die(queue):
    job = queue.start_target("spawn_children")
    children = get_children(queue, job)
    queue.kill_supervisor()
    kill_process(job.process)
    assert [job.state for job in queue.list()] == [State.INTERRUPTED]
    queue.resume(job.id)
    assert wait_until_all_exit(children)
    assert queue.finish_job(job).state is State.DONE


def test_a_new_supervisor_adopts_running_jobs(queue):
    adopted = queue.start_target()
    cancelled = queue.start_target()
    queue.kill_supervisor()
    queue.cancel(cancelled.id)
    assert queue.wait(cancelled.id).state is State.CANCELLED
    assert queue.finish_job(adopted).result == {"answer": 42}
    assert len(queue.get_job_path(adopted, "starts").read_text().splitlines()) == 1


def test_on_done_runs_later_for_a_job_that_ended_without_a_supervisor(queue):
    job = queue.start_target(on_done=f"{TARGETS_MODULE}:record_result")
    queue.kill_supervisor()
    queue.get_job_path(job, "go").touch()
    wait_until_all_exit([job.process])
    assert queue.list()[0].state is State.RUNNING
    wait_until((queue.root / "entered").exists)
    assert queue.wait(job.id).state is State.DONE


def test_a_reused_pid_is_not_signalled(queue):
    job = queue.start_target()
    queue.kill_supervisor()
    kill_process(job.process)
    with subprocess.Popen(["sleep", "60"], start_new_session=True) as unrelated:
        with open_store(queue.root, write=True) as store:
            store.save(job, process=replace(job.process, pid=unrelated.pid))
        queue.cancel(job.id)
        queue.wait(job.id)
        survived = unrelated.poll() is None
        unrelated.kill()
    assert survived


def test_cancel_kills_a_job_that_ignores_sigterm_but_waits_for_one_that_is_saving(queue):
    unresponsive = queue.start_target("spawn_children", {"ignore_sigterm": True, "escape": True})
    saving = queue.start_target("train", {"seconds_to_save": GRACE_SECONDS + 0.5}, threads=1)
    children = get_children(queue, unresponsive)
    for job in (unresponsive, saving):
        assert queue.cancel(job.id).cancelling
    assert {queue.wait(job.id).state for job in (unresponsive, saving)} == {State.CANCELLED}
    assert wait_until_all_exit([unresponsive.process, *children])
    queue.resume(saving.id)
    resumed = queue.wait(saving.id)
    assert (resumed.result, resumed.threads) == ({"resumed_from": 6}, 1)


def test_a_job_killed_while_saving_resumes_from_a_whole_checkpoint_and_repeats_no_step(queue):
    job = queue.start_target("train")
    kill_process(job.process)
    assert read_steps(queue, job) == [1, 2, 3, 4, 5, 6]
    queue.resume(job.id)
    assert queue.finish_job(job).result == {"resumed_from": 3}
    assert read_steps(queue, job) == list(range(1, 11))


def test_a_copy_of_the_workspace_leaves_the_originals_processes_alone(queue, tmp_path):
    job = queue.start_target()
    with open_store(queue.root, write=True):
        subprocess.run(["cp", "-R", queue.root, tmp_path / "copy"], check=True)
    copy = QueueHarness(tmp_path / "copy")
    try:
        assert copy.get(job.id).state is State.INTERRUPTED
        copy.resume(job.id)
        assert copy.finish_job(job).state is State.DONE
    finally:
        copy.close()
    assert job.process.is_alive()
    assert queue.get(job.id).state is State.RUNNING


def test_everything_ends_when_the_workspace_is_deleted(queue):
    job = queue.start_target()
    supervisor = queue.get_lease().process

    def delete_workspace():
        # A running process can create a file between the listing and the final rmdir.
        shutil.rmtree(queue.root, ignore_errors=True)
        return not queue.root.exists()

    wait_until(delete_workspace)
    assert wait_until_all_exit([job.process, supervisor])


def test_remote_supervisors_and_jobs_are_alive_until_their_heartbeat_expires(queue):
    job = queue.start_target()
    lease = queue.get_lease()
    queue.kill_supervisor()
    kill_process(job.process)
    remote = replace(lease, process=replace(lease.process, host="elsewhere"))
    with open_store(queue.root, write=True) as store:
        store.save(job, process=replace(job.process, host="elsewhere"))
        store.save_lease(job.user, remote)
    assert queue.list()[0].state is State.RUNNING
    assert queue.get_lease() == remote

    expired_time = time.time() - 2 * HEARTBEAT_TIMEOUT_SECONDS
    os.utime(queue.get_job_path(job, "job.json"), (expired_time, expired_time))
    with open_store(queue.root, write=True) as store:
        store.save_lease(job.user, replace(remote, heartbeat=expired_time))
    assert queue.wait(job.id).state is State.INTERRUPTED
    assert queue.get_lease().process.is_local


def test_a_supervisor_that_cannot_start_is_reported(queue, monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "not a number")
    with pytest.raises(UserError, match="supervisor keeps stopping"):
        queue.run_target("get_environment")
