import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from jobs.errors import UserError
from jobs.job import Request, State
from jobs.process import Process
from jobs.resources import count_usable_cores
from jobs.store import open_store
from tests.jobs.harness import TARGETS_MODULE, wait_until


def test_a_single_job_gets_every_core_and_no_gpu(queue):
    job = queue.run_target("get_environment")
    assert (job.state, job.threads) == (State.DONE, count_usable_cores())
    assert job.result["environment"]["OMP_NUM_THREADS"] == str(job.threads)
    assert job.result["environment"]["CUDA_VISIBLE_DEVICES"] == ""
    assert job.result["nice"] > os.nice(0)
    assert "hello from the worker" in queue.get_job_path(job, "log.txt").read_text()


def test_reading_an_empty_queue_creates_nothing(queue):
    assert (queue.list(), queue.get_change_token()) == ([], "")
    with pytest.raises(UserError, match="No job 7"):
        queue.get(7)
    assert not queue.root.exists()


def test_a_users_error_is_shown_without_a_traceback(queue):
    job = queue.run_target("fail_unless_fixed")
    assert (job.state, job.error) == (State.FAILED, "No column 'text'.")
    assert "Traceback" not in queue.get_job_path(job, "log.txt").read_text()


def test_every_other_failure_names_its_cause(queue):
    jobs = [
        queue.submit_target("crash", {"failure_mode": mode})
        for mode in ("divide", "exit", "quit", "result")
    ]
    ended = [queue.wait(job.id) for job in jobs]
    assert {job.state for job in ended} == {State.FAILED}
    assert [job.error for job in ended] == [
        "ZeroDivisionError: division by zero",
        "Its process exited with status 3. See the log.",
        "SystemExit: enough",
        "TypeError: Object of type object is not JSON serializable",
    ]
    assert "Traceback" in queue.get_job_path(jobs[0], "log.txt").read_text()


@pytest.mark.parametrize(
    "change", [{"folder": "../out"}, {"folder": "/out"}, {"threads": 0}, {"after": (9,)}]
)
def test_a_bad_request_queues_nothing(queue, change):
    fields = {"name": "a", "kind": "test", "target": "a:b", "payload": {}, "folder": "a"}
    with pytest.raises(UserError):
        queue.submit(Request(**fields | change))
    assert queue.list() == []


def test_a_job_waits_for_its_dependency_and_reports_it(queue):
    first = queue.start_target(name="first")
    second = queue.submit_target("get_environment", after=(first.id,))
    assert wait_until(lambda: queue.get(second.id).waiting) == "waits for first"
    assert queue.finish_job(first).ended <= queue.wait(second.id).started


def test_a_failure_cancels_its_dependants_and_resuming_requeues_them(queue):
    first = queue.submit_target("fail_unless_fixed", name="first")
    second = queue.submit_target("get_environment", after=(first.id,))
    third = queue.submit_target("get_environment", after=(second.id,))
    assert queue.wait(third.id).state is State.CANCELLED
    assert queue.get(second.id).error == "It needs first (job 1), which failed."
    assert queue.submit_target("get_environment", after=(first.id,)).state is State.CANCELLED
    with pytest.raises(UserError, match="Resume job 1"):
        queue.resume(second.id)
    (queue.root / "fixed").touch()
    queue.resume(first.id)
    assert queue.wait(third.id).state is State.DONE


def test_a_job_is_done_only_after_its_on_done_callback(queue):
    job = queue.start_target(payload={"slow": True}, on_done=f"{TARGETS_MODULE}:record_result")
    queue.get_job_path(job, "go").touch()
    wait_until((queue.root / "entering").exists)
    assert queue.run_target("get_environment").state is State.DONE
    assert queue.get(job.id).state is State.RUNNING
    (queue.root / "go").touch()
    assert queue.wait(job.id).state is State.DONE
    assert json.loads((queue.root / "entered").read_text()) == [job.id, {"answer": 42}]


def test_a_job_fails_if_its_on_done_callback_fails(queue):
    job = queue.run_target("get_environment", on_done=f"{TARGETS_MODULE}:reject_result")
    assert (job.state, job.error) == (State.FAILED, "That name is taken.")


def test_invalid_state_transitions_are_rejected(queue):
    job = queue.start_target()
    queued = queue.submit_target("get_environment", after=(job.id,))
    assert queue.cancel(queued.id).state is State.CANCELLED
    for operation in (queue.resume, queue.forget):
        with pytest.raises(UserError, match="is running"):
            operation(job.id)
    queue.finish_job(job)
    for operation in (queue.resume, queue.cancel):
        with pytest.raises(UserError, match="is done"):
            operation(job.id)
    stamp = queue.get_change_token()
    queue.forget(queued.id)
    assert queue.get_change_token() != stamp
    assert queue.submit_target("get_environment").id > queued.id


def test_another_users_job_cannot_be_resumed(queue):
    job = queue.run_target("fail_unless_fixed")
    with open_store(queue.root, write=True) as store:
        store.save(job, user="someone-else")
    with pytest.raises(UserError, match="belongs to someone-else"):
        queue.resume(job.id)


def test_waiting_reports_progress(queue):
    job = queue.start_target("train")
    updates = []

    def on_progress(job, history):
        updates.append((history.progress, history.phase))
        queue.get_job_path(job, "go").touch()

    queue.wait(job.id, on_progress)
    assert (updates[0], updates[-1]) == ((0.6, "fitting"), (1, "fitting"))


def test_secrets_reach_the_job_and_are_not_written_to_disk(queue, monkeypatch):
    monkeypatch.setenv("ONLY_AT_FIRST", "1")
    queue.start_target()
    monkeypatch.delenv("ONLY_AT_FIRST")
    monkeypatch.setenv("HF_TOKEN", "made-up-for-this-test")
    job = queue.run_target("has_variable", {"names": ["HF_TOKEN", "ONLY_AT_FIRST"]})
    assert job.result == {"HF_TOKEN": True, "ONLY_AT_FIRST": False}
    stored = b"".join(path.read_bytes() for path in queue.root.rglob("*") if path.is_file())
    assert b"made-up-for-this-test" not in stored
    assert bytes(queue.root) not in stored


def test_non_secret_variables_survive_a_supervisor_restart(queue, monkeypatch):
    first = queue.start_target()
    monkeypatch.setenv("HF_HOME", "/models")
    second = queue.submit_target("has_variable", {"names": ["HF_HOME"]}, after=(first.id,))
    queue.kill_supervisor()
    monkeypatch.delenv("HF_HOME")
    queue.finish_job(first)
    assert queue.wait(second.id).result == {"HF_HOME": True}


def test_a_users_own_jobs_package_is_not_imported(queue, tmp_path, monkeypatch):
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs/__init__.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    assert queue.run_target("get_environment").state is State.DONE


def test_clients_that_race_start_one_detached_supervisor(queue):
    script = (
        "import sys, pathlib; from jobs.job import Request\n"
        "from tests.jobs.harness import QueueHarness, TARGETS_MODULE\n"
        "queue = QueueHarness(pathlib.Path(sys.argv[1])); print(flush=True); input()\n"
        "request = Request('a', 'test', TARGETS_MODULE + ':wait_for_release', {}, sys.argv[2])\n"
        "queue.submit(request)\n"
        "print(queue.get_lease().process.pid)"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    clients = [
        subprocess.Popen([sys.executable, "-c", script, queue.root, n], **pipes) for n in "abc"
    ]
    for client in clients:
        client.stdout.readline()
    for client in clients:
        client.stdin.write(b"\n")
    (pid,) = {int(client.communicate()[0]) for client in clients}
    assert [queue.finish_job(job).state for job in queue.list()] == [State.DONE] * 3
    assert os.getsid(pid) != os.getsid(0)
    assert psutil.Process(pid).net_connections("inet") == []


def test_the_supervisor_exits_when_idle_even_if_a_job_left_a_thread(queue):
    job = queue.submit_target("leak_thread")
    lease = queue.get_lease()
    assert queue.wait(job.id).state is State.DONE
    wait_until(lambda: not lease.process.is_alive())
    assert queue.get_lease() is None
    assert not os.path.lexists(lease.mailbox)


def test_the_database_keeps_no_write_ahead_log_and_refuses_a_newer_format(queue):
    queue.run_target("get_environment")
    queue.kill_supervisor()
    with closing(sqlite3.connect(queue.root / "jobs.db")) as db:
        assert db.execute("PRAGMA journal_mode").fetchone() == ("delete",)
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(UserError, match="newer"):
        queue.list()
    (queue.root / "jobs.db").unlink()


def test_a_process_is_identified_by_host_pid_and_start_time():
    process = Process.from_pid(os.getpid())
    assert process.is_alive()
    assert not Process(process.host, process.pid, process.start - 1).is_alive()
    assert not Process("elsewhere", process.pid, process.start).is_alive()


def test_a_client_imports_nothing_heavy():
    script = "import sys, jobs.queue; print({'psutil', 'pynvml', 'asyncio'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"set()"
