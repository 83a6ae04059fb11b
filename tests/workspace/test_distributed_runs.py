import numpy as np
import psutil
import pytest

from jobs.curves import History
from tests.jobs.harness import wait_until


def read_losses(run):
    (history := History(run.directory.path / "events.jsonl")).poll()
    return history.curves["loss"].values if history.curves else []


@pytest.fixture
def start_training(trained, tiny_base):
    # With batch_size=89, the last batch of each epoch has one row, so one rank gets no rows.
    options = {"base": str(tiny_base("bert", dropout=0)), "precision": "fp32", "lr": 2e-3}
    options |= {"batch_size": 89, "epochs": 50}
    return lambda processes: trained.on(processes=processes, cpus=processes).train(
        "films", "encoder", options
    )


def test_two_process_training_matches_one_process_after_cancel_and_resume(trained, start_training):
    single_process_run = start_training(1)
    distributed_run = start_training(2)
    wait_until(lambda: len(read_losses(distributed_run)), 90)
    (worker_rank,) = psutil.Process(distributed_run.job.pid).children()
    assert {connection.laddr.ip for connection in worker_rank.net_connections()} <= {
        "127.0.0.1",
        "::1",
    }
    trained.queue.wait(trained.queue.cancel(distributed_run.job_id).id)
    assert 0 < len(read_losses(distributed_run)) < 100
    wait_until(lambda: not worker_rank.is_running() or worker_rank.status() == psutil.STATUS_ZOMBIE)
    trained.queue.resume(distributed_run.job_id)
    dev = trained.dataset("films").split("dev")
    scores = [
        run.wait().get_current_predictions(dev)[1].scores
        for run in (single_process_run, distributed_run)
    ]
    np.testing.assert_allclose(
        read_losses(distributed_run), read_losses(single_process_run), atol=2e-3
    )
    np.testing.assert_allclose(*scores, atol=2e-3)
    assert read_losses(distributed_run)[-2] < read_losses(distributed_run)[0] / 2
