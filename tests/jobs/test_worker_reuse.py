"""Tests of warm workers, which run several jobs in sequence."""

import os
from dataclasses import replace
from itertools import pairwise

import psutil

from jobs.job import Request
from tests.jobs.harness import TARGETS_MODULE, wait_until


def build_requests(target, count, **options):
    return [
        Request(
            f"job {n}",
            "test",
            f"{TARGETS_MODULE}:{target}",
            {},
            f"{target}/{n}",
            threads=1,
            **options,
        )
        for n in range(count)
    ]


def chain_requests(requests):
    return [
        requests[0],
        *(
            replace(request, after_folders=(previous.folder,))
            for previous, request in pairwise(requests)
        ),
    ]


def test_one_process_runs_a_chain_with_separate_logs_and_then_exits(queue):
    jobs = [
        queue.wait(job.id)
        for job in queue.submit_all(chain_requests(build_requests("get_environment", 4, warm=True)))
    ]
    assert {job.state for job in jobs} == {"done"} and len({job.pid for job in jobs}) == 1
    assert {queue.get_job_path(job, "log.txt").read_text() for job in jobs} == {
        "hello from the worker\n"
    }
    wait_until(
        lambda: not jobs[0].process.is_alive() or psutil.Process(jobs[0].pid).status() == "zombie"
    )


def test_other_jobs_and_other_environments_get_processes_of_their_own(queue, monkeypatch):
    (first,) = queue.submit_all(build_requests("wait_for_release", 1, warm=True))
    monkeypatch.setitem(os.environ, "ANOTHER", "shell")
    requests = [
        replace(request, after=(first.id,), warm=n == 0)
        for n, request in enumerate(build_requests("get_environment", 2))
    ]
    others = queue.submit_all(chain_requests(requests))
    queue.finish_job(queue.wait_until_ready(first))
    assert len({queue.wait(job.id).pid for job in [first, *others]}) == 3


def test_a_job_on_a_used_worker_is_cancelled_and_queued_again_under_its_id(queue):
    requests = chain_requests(
        [
            *build_requests("get_environment", 1, warm=True),
            *build_requests("wait_for_release", 1, warm=True),
        ]
    )
    first, second = queue.submit_all(requests)
    assert queue.wait_until_ready(second).pid == queue.get(first.id).pid
    assert [job.id for job in queue.submit_all(requests[1:])] == [second.id]
    queue.cancel_in_directories({second.folder})
    assert queue.wait(second.id).state == "cancelled"
    assert [job.id for job in queue.submit_all(requests[1:])] == [second.id]
    assert queue.finish_job(second).state == "done"


def test_a_warm_worker_outlives_its_supervisor_and_its_result_counts(queue):
    (job,) = queue.submit_all(build_requests("wait_for_release", 1, warm=True))
    queue.wait_until_ready(job)
    queue.kill_supervisor()
    assert queue.finish_job(job).result == {"answer": 42}
