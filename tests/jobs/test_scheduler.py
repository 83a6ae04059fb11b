import os
from dataclasses import replace

import pytest

from jobs.files import write_json
from jobs.job import Job, State
from jobs.placement import Placement
from jobs.resources import Gpu, count_usable_cores
from jobs.scheduler import (
    allocate_resources,
    describe_foreign_use,
    describe_memory_use,
    filter_visible_gpus,
)
from tests.jobs.harness import PROJECT_ROOT, wait_until

GPUS = [Gpu(index, f"GPU-{name}", 0, 0, 80, ()) for index, name in enumerate(["aa1", "aa2", "b"])]
NO_SUCH_PID = 2**22 + 1


def make_job(id_, **fields):
    return Job(id_, f"job-{id_}", "test", State.QUEUED, "", {}, (), "me", 0, "a:b", **fields)


def allocate_threads(ready, running=(), cores=16):
    grants, _ = allocate_resources(ready, running, cores, [])
    return [grants[job.id].threads if job.id in grants else None for job in ready]


@pytest.fixture
def install_gpus(queue, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{PROJECT_ROOT}:{PROJECT_ROOT / 'tests/jobs/fake_nvml'}")
    monkeypatch.setenv("FAKE_GPUS", str(tmp_path / "gpus.json"))
    return lambda *gpus: write_json(tmp_path / "gpus.json", gpus)


def test_jobs_share_the_cores():
    assert allocate_threads([make_job(1)]) == [16]
    assert allocate_threads([make_job(1), make_job(2)]) == [8, 8]
    assert allocate_threads([make_job(1), make_job(2, max_threads=1)]) == [15, 1]
    assert allocate_threads([make_job(2)], running=[make_job(1, threads=16)]) == [8]
    assert allocate_threads([make_job(1), make_job(2), make_job(3)], cores=2) == [1, 1, None]


def test_only_the_head_of_a_long_queue_gets_a_detailed_waiting_reason():
    _, reasons = allocate_resources(
        [make_job(n, wants_gpu=True) for n in range(100)], [], 4, GPUS[:1]
    )
    assert (reasons[1], reasons[99]) == ("waits for a GPU: gpu0 runs job-0", "waits for a GPU")


def test_a_resumed_job_keeps_its_threads():
    assert allocate_threads([make_job(1, threads=3)]) == [3]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_cpu_affinity_limits_the_cores():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert count_usable_cores() == 1
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.parametrize(
    ("setting", "indices"),
    [
        (None, [0, 1, 2]),
        ("", []),
        ("2, 0", [2, 0]),
        ("1,-1,0", [1]),
        ("GPU-b,GPU-aa2", [2, 1]),
        ("GPU-aa", []),
    ],
)
def test_cuda_visible_devices_is_read_as_cuda_reads_it(setting, indices):
    assert [gpu.index for gpu in filter_visible_gpus(GPUS, setting)] == indices


def test_a_gpu_is_free_unless_another_user_or_high_memory_use_occupies_it():
    assert describe_memory_use(replace(GPUS[0], memory_used=1)) is None
    assert describe_memory_use(replace(GPUS[0], memory_used=20, pids=(os.getpid(),))) is None
    assert describe_memory_use(replace(GPUS[0], memory_used=60, pids=(os.getpid(),)))
    assert describe_memory_use(replace(GPUS[0], memory_used=20))
    assert describe_foreign_use(replace(GPUS[0], pids=(NO_SUCH_PID,)))


def test_each_job_gets_a_free_gpu_or_a_waiting_reason(queue, install_gpus):
    install_gpus({"uuid": "GPU-a", "gigabytes": 30}, {"uuid": "GPU-b"}, {"broken": True})
    first = queue.start_target(gpu=True, name="first")
    assert (first.gpus, queue.get_job_path(first, "starts").read_text()) == ((1,), "GPU-b\n")
    second = queue.submit_target("wait_for_release", gpu=True)
    reason = wait_until(lambda: queue.get(second.id).waiting)
    assert reason == "waits for a GPU: gpu0 has 30.0 GB in use, gpu1 runs first"
    assert queue.run_target("get_environment").gpus == ()
    install_gpus({"uuid": "GPU-a"}, {"uuid": "GPU-b"})
    assert queue.wait_until_ready(second).gpus == (0,)


def test_visible_devices_apply_per_submitter(queue, install_gpus, monkeypatch):
    install_gpus({"uuid": "GPU-a"}, {"uuid": "GPU-b"})
    for setting, expected in [("1", (1,)), ("GPU-a", (0,)), ("", ())]:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", setting)
        assert queue.run_target("get_environment", gpu=True).gpus == expected


def test_with_no_driver_a_gpu_job_runs_anyway(queue, install_gpus, monkeypatch):
    monkeypatch.delenv("FAKE_GPUS")
    job = queue.run_target("get_environment", gpu=True)
    assert (job.state, job.gpus) == (State.DONE, ())


LARGE_GPUS = [replace(gpu, memory_total=24 * 2**30) for gpu in GPUS[:2]]


def make_gpu_job(id_, on=(), **placement):
    return make_job(id_, wants_gpu=True, divisible=True, gpus=on, placement=Placement(**placement))


def allocate_gpus(ready, running=()):
    grants, reasons = allocate_resources(ready, running, 16, LARGE_GPUS)
    return [reasons.get(job.id) or [gpu.index for gpu in grants[job.id].gpus] for job in ready]


def test_small_jobs_spread_first_and_then_share_by_memory():
    allocations = allocate_gpus([make_gpu_job(n, gpu_memory=8) for n in range(5)])
    assert allocations[:4] == [[0], [1], [0], [1]]
    assert allocations[4] == "waits for a GPU: gpu0 runs job-0, job-2, gpu1 runs job-1, job-3"


def test_a_job_of_unknown_size_gets_an_exclusive_gpu():
    running = [make_gpu_job(1, on=(0,)), make_gpu_job(2, on=(1,), gpu_memory=2)]
    assert allocate_gpus([make_gpu_job(3, gpu_memory=2)], running) == [[1]]
    assert "waits" in allocate_gpus([make_gpu_job(3)], running)[0]


def test_only_higher_priority_jobs_overtake_a_two_gpu_job():
    running = [make_gpu_job(1, on=(0,))]
    assert allocate_gpus([make_gpu_job(2, gpus=2)]) == [[0, 1]]
    assert (
        "gpu1 is kept for job-2"
        in allocate_gpus([make_gpu_job(2, gpus=2), make_gpu_job(3)], running)[1]
    )
    assert allocate_gpus([make_gpu_job(2, gpus=2), make_gpu_job(3, priority=1)], running)[1] == [1]
