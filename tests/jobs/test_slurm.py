"""Tests against the four-CPU Slurm cluster that `.ci/slurm` starts, never a real cluster."""

import os
import subprocess
from dataclasses import replace

import pytest

from jobs import slurm
from jobs.curves import History
from jobs.errors import UserError
from jobs.job import Request, State, Ticket
from jobs.placement import update_job_config
from jobs.store import COPIED_MESSAGE, open_store
from tests.jobs.harness import PROJECT_ROOT, TARGETS_MODULE, QueueHarness, wait_until

pytestmark = [
    pytest.mark.skipif("WORKBENCH_TEST_SLURM" not in os.environ, reason="needs .ci/slurm"),
    pytest.mark.xdist_group("slurm"),
]


@pytest.fixture
def make_queue(queue):
    return lambda **overrides: QueueHarness(
        queue.root, {"executor": "slurm", "gpus": 0, **overrides}
    )


def start_slurm_job(queue, target="wait_for_release"):
    job = queue.start_target(target, placeable=True)
    return wait_until(lambda: (current := queue.get(job.id)).state is State.RUNNING and current)


def expedite_requeued_job(job):
    """Shorten Slurm's requeue delay. Slurm rejects a restart within the same second."""
    wait_until(lambda: slurm.query_statuses()[job.ticket.id].state == "PENDING", 40)
    slurm.run_slurm_command("scontrol", "update", f"JobId={job.ticket.id}", "StartTime=now+2")


def test_arrays_with_dependencies_continue_without_a_supervisor(make_queue):
    queue = make_queue()

    def build_request(name, target, *after):
        return Request(
            name,
            "test",
            f"{TARGETS_MODULE}:{target}",
            {},
            name,
            placeable=True,
            after_folders=after,
        )

    jobs = queue.submit_all(
        [
            build_request("a", "wait_for_release"),
            build_request("b", "fail_unless_fixed"),
            build_request("c", "get_environment", "a"),
            build_request("d", "get_environment", "a"),
            build_request("e", "get_environment", "b"),
        ]
    )
    queue.kill_supervisor()
    assert ["_" in job.ticket.id for job in jobs] == [True, True, True, True, False]
    queue.get_job_path(jobs[0], "go").touch()
    wait_until(lambda: all(slurm.query_statuses()[job.ticket.id].ended for job in jobs), 60)
    assert not queue.get_lease().process.is_alive()
    ended_jobs = [queue.wait(job.id) for job in jobs]
    assert [job.state for job in ended_jobs] == ["done", "failed", "done", "done", "cancelled"]
    assert (ended_jobs[1].error, ended_jobs[4].blocked_by) == (
        "No column 'text'.",
        ended_jobs[1].id,
    )


def test_a_pending_job_reports_its_reason_and_can_be_held_and_cancelled(make_queue):
    queue = make_queue(partition="closed")
    oversized = make_queue(cpus=64).submit_target("wait_for_release", placeable=True)
    job = queue.submit_target("wait_for_release", placeable=True)
    wait_until(lambda: queue.get(job.id).waiting == "waits in Slurm: PartitionDown")
    queue.pause()
    ids = oversized.ticket.id, job.ticket.id
    wait_until(lambda: all(slurm.query_statuses()[id_].held for id_ in ids))
    assert queue.get(job.id).waiting == "paused"
    queue.pause(False)
    wait_until(lambda: not any(slurm.query_statuses()[id_].held for id_ in ids))
    queue.cancel(job.id)
    assert queue.wait(job.id).state is State.CANCELLED
    assert slurm.query_statuses()[job.ticket.id].state == "CANCELLED"


def test_a_rejected_job_reports_the_cause_and_resumes_in_another_partition(make_queue):
    queue = make_queue()
    queue.root.mkdir()
    update_job_config(queue.root, {"partition": "nowhere"})
    with pytest.raises(UserError, match=r"Slurm refused job 1.*partition"):
        queue.submit_target("get_environment", placeable=True)
    update_job_config(queue.root, {"partition": ""})
    assert queue.wait(queue.resume(1).id).state is State.DONE


def test_a_partly_rejected_retry_also_names_the_requeued_jobs(make_queue):
    queue = make_queue()
    with pytest.raises(UserError):
        make_queue(partition="nowhere").submit_target("get_environment", placeable=True)
    queue.run_target("fail_unless_fixed")
    (queue.root / "fixed").touch()
    with pytest.raises(UserError, match=r"(?s)Slurm refused job 1.*\nQueued again: 2\.$"):
        queue.retry_failed()


def test_jobs_sent_after_a_pause_have_their_own_submitters_environments(make_queue, monkeypatch):
    queue = make_queue()
    names = ["FIRST", "SECOND"]
    jobs = []
    queue.root.mkdir()
    queue.pause()
    for name in names:
        monkeypatch.setenv(name, "1")
        jobs.append(queue.submit_target("has_variable", {"names": names}, placeable=True))
        monkeypatch.delenv(name)
    queue.pause(False)
    results = [queue.wait(job.id).result for job in jobs]
    assert results == [{"FIRST": True, "SECOND": False}, {"FIRST": False, "SECOND": True}]


def test_a_copy_leaves_slurms_jobs_alone_and_a_deletion_cancels_them(make_queue, tmp_path):
    queue = make_queue(partition="closed")
    job = queue.submit_target("wait_for_release", placeable=True)
    wait_until(lambda: "PartitionDown" in queue.get(job.id).waiting)
    with open_store(queue.root, write=True):
        subprocess.run(["cp", "-R", queue.root, tmp_path / "copy"], check=True)
    assert QueueHarness(tmp_path / "copy").get(job.id).error == COPIED_MESSAGE
    queue.root.rename(tmp_path / "gone")
    wait_until(lambda: slurm.query_statuses()[job.ticket.id].state == "CANCELLED")


def test_a_cancelled_job_saves_and_is_not_requeued(make_queue):
    queue = make_queue()
    job = start_slurm_job(queue, "train")
    queue.cancel(job.id)
    assert queue.wait(job.id).state is State.CANCELLED
    assert queue.get_job_path(job, "checkpoint").read_text() == "6"
    assert slurm.query_statuses()[job.ticket.id].state == "CANCELLED"


def test_a_preempted_job_resumes_from_its_checkpoint(make_queue):
    queue = make_queue()
    job = start_slurm_job(queue, "train")
    subprocess.run(
        ["sbatch", "-p", "urgent", "-c", "4", "-o", os.devnull, "--wrap", "true"], check=True
    )
    expedite_requeued_job(job)
    assert queue.finish_job(job).result == {"resumed_from": 6}
    history = History(queue.get_job_path(job, "events.jsonl"))
    history.poll()
    assert history.curves["loss"].steps.tolist() == list(range(1, 11))


def test_a_batch_whose_submitter_died_is_cancelled_and_resubmitted(make_queue):
    queue = make_queue(partition="closed")
    job = queue.submit_target("wait_for_release", placeable=True)
    queue.kill_supervisor()
    with open_store(queue.root, write=True) as store:
        store.save(job, ticket=Ticket(job.ticket.batch))
    new_ticket = wait_until(
        lambda: (current := queue.get(job.id).ticket) and current.id and current
    )
    assert [slurm.query_statuses()[t.id].state for t in (job.ticket, new_ticket)] == [
        "CANCELLED",
        "PENDING",
    ]


def test_a_second_login_node_starts_no_supervisor_and_can_cancel(make_queue, monkeypatch):
    queue = make_queue()
    job = start_slurm_job(queue)
    lease = queue.get_lease()
    monkeypatch.setattr("socket.gethostname", lambda: "second-login-node")
    assert queue.list()[0].state is State.RUNNING
    assert replace(queue.get_lease(), heartbeat=0) == replace(lease, heartbeat=0)
    queue.cancel(job.id)
    assert queue.wait(job.id).state is State.CANCELLED
    monkeypatch.undo()


def test_a_study_gives_the_same_report_here_and_on_slurm_with_a_job_requeued(
    trained, working_directory, monkeypatch
):
    monkeypatch.setenv("PYTHONPATH", str(PROJECT_ROOT))
    (working_directory / "s.toml").write_text(
        'datasets = ["films"]\nprotocol = {kind = "holdout", seeds = [0]}\n'
        'arms.a.train.model = "ngram"\n'
        'arms.b.train = {model = "lstm", max_steps = 400, hidden = 8, embedding = 8, lr = 1e-4}\n'
    )

    def collect_results(study):
        report = study.wait().report().to_json()
        (fit,) = (f for f in study.step_directories if f.spec["model"] == "lstm")
        history = History(fit.path / "events.jsonl")
        history.poll()
        scores = fit.run_files.load_predictions("scored").scores.tolist()
        return history.notes, (
            report["comparisons"],
            scores,
            history.curves["loss"].values.tolist(),
        )

    study = trained.on(cpus=1).run_study("s.toml")
    _, local = collect_results(study)
    study.delete()
    study = trained.on(executor="slurm", gpus=0, cpus=1).run_study("s.toml")
    job = trained.jobs()[-1]
    wait_until((trained.root / job.folder / ".catching-stop").exists, 60)
    slurm.run_slurm_command(
        "scancel", "--signal=USR2", job.ticket.id
    )  # The time-limit warning signal.
    expedite_requeued_job(job)
    notes, on_slurm = collect_results(study)
    assert on_slurm == local
    assert any("Requeued" in note for note in notes) and any("Resumed" in note for note in notes)
