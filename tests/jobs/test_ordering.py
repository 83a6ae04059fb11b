import pytest

from jobs.errors import UserError
from jobs.job import State
from jobs.placement import (
    Placement,
    merge_settings,
    parse_settings,
    resolve_placement,
    update_job_config,
)
from tests.jobs.harness import QueueHarness, kill_process, wait_until


@pytest.mark.parametrize(
    ("key", "typed", "value"),
    [
        *(("time", t, m) for t, m in [("90", 90), ("1h30m", 90), ("1:30:00", 90), ("1-12", 2160)]),
        *(("memory", t, g) for t, g in [("16G", 16), ("16", 16), ("512MB", 0.5), ("1t", 1024)]),
    ],
)
def test_slurm_settings_accept_common_formats_and_select_slurm(key, typed, value):
    assert Placement(**parse_settings(merge_settings({key: typed}))) == Placement(
        "slurm", **{key: value}
    )


@pytest.mark.parametrize(
    "settings",
    [{"time": "2:30"}, {"memory": 16000}, {"partition": "a\n#b"}, {"gpus": -1}, {"gpu": 1}],
)
def test_an_ambiguous_or_impossible_setting_is_refused(settings):
    with pytest.raises(UserError, match=next(iter(settings))):
        merge_settings(settings)


def test_workspace_settings_are_stored_and_unset(tmp_path):
    update_job_config(tmp_path, {"partition": "gpu", "gpu-memory": "8G"})
    update_job_config(tmp_path, {"gpu_memory": "", "retries": 2})
    assert resolve_placement(tmp_path, {}) == Placement(partition="gpu", retries=2)


def test_settings_saved_with_a_bom_and_crlf_read_the_same(tmp_path):
    (tmp_path / "config.toml").write_bytes("[jobs]\r\nretries = 2\r\n".encode("utf-8-sig"))
    assert resolve_placement(tmp_path, {}) == Placement(retries=2)


def test_a_paused_queue_starts_nothing_and_resumes_in_priority_order(queue):
    running = queue.start_target()
    queue.pause()
    first, second = (queue.submit_target("wait_for_release") for _ in range(2))
    others = [queue.submit_target("wait_for_release") for _ in range(8)]
    urgent = queue.submit_target("wait_for_release", after=(others[-1].id,))
    queue.prioritise(urgent.id, 5)
    queue.prioritise(first.id, -1)
    assert wait_until(lambda: queue.get(second.id).waiting) == "paused"
    assert queue.get(running.id).state is State.RUNNING
    queue.pause(False)
    queue.wait_until_ready(others[-1])
    assert queue.get(first.id).state is State.QUEUED


def test_a_job_is_retried_the_configured_number_of_times(queue):
    queue = QueueHarness(queue.root, {"retries": 1})
    job = queue.start_target()
    dependent = queue.submit_target("get_environment", after=(job.id,))
    kill_process(job.process)
    wait_until(lambda: queue.get_job_path(job, "starts").read_text().count("\n") == 2)
    kill_process(queue.get(job.id).process)
    assert queue.wait(job.id).state is State.INTERRUPTED
    assert [retried.id for retried in queue.retry_failed()] == [job.id]
    queue.finish_job(job)
    assert queue.wait(dependent.id).state is State.DONE


def test_without_slurm_nothing_is_queued_for_it(queue, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UserError, match="no Slurm here"):
        QueueHarness(queue.root, {"partition": "gpu"}).submit_target(
            "get_environment", placeable=True
        )
    assert queue.list() == []
