import csv
import json
import sys
from types import SimpleNamespace

import pytest

from jobs.curves import History
from tests.jobs.harness import wait_until
from workbench import Workspace

SCRIPT = """
import sys
from jobs.mine import RATE
from workbench_log import log
for step in range(1, 4):
    log(step, loss=RATE / step, progress=step / 3, **({"=dev": 0.5} if step == 3 else {}))
print("given", sys.argv[1:])
sys.exit(int(sys.argv[-1]))
"""


def test_a_script_with_its_own_jobs_package_and_no_site_packages_logs_curves(
    run_cli, run_json, working_directory
):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    (working_directory / "jobs/__init__.py").write_text("")
    (working_directory / "jobs/mine.py").write_text("RATE = 6")
    (working_directory / "fit.py").write_text(SCRIPT)
    status, output, _ = run_cli(
        f"jobs run --json --priority 2 -- {sys.executable} -S fit.py --detach 0"
    )
    assert (status, json.loads(output)["priority"]) == (0, 2)
    assert "given ['--detach', '0']" in run_json("jobs logs fit.py")["log"]
    run_json("jobs curves fit.py out.csv")
    with (working_directory / "out.csv").open() as file:
        assert list(csv.reader(file)) == [
            *(["step", "loss", "'=dev"], ["1", "6.0", ""], ["2", "3.0", ""], ["3", "2.0", "0.5"])
        ]
    run_json("jobs curves 1 board")
    points = EventAccumulator(str(working_directory / "board")).Reload().Scalars("loss")
    assert [(point.step, point.value) for point in points] == [(1, 6), (2, 3), (3, 2)]
    status, _, errors = run_cli(f"jobs run -- {sys.executable} fit.py 3")
    assert status == 1 and "exited with status 3" in errors


def test_a_command_that_cannot_run_is_refused_and_one_that_runs_can_be_cancelled(
    run_cli, run_json, working_directory
):
    assert "no program 'pyhton'" in run_cli("jobs run -- pyhton x.py")[2]
    script = "trap 'echo saved > state; exit' TERM; touch ready; sleep 60 & wait"
    job = Workspace.open().run_command(["sh", "-c", script])
    wait_until((working_directory / "ready").exists)
    assert run_json(f"jobs cancel {job.id}")["state"] == "cancelled"
    assert (working_directory / "state").read_text() == "saved\n"


def test_the_callback_maps_trainer_logs_to_curve_names(tmp_path, monkeypatch):
    from transformers import TrainerState
    from transformers.trainer_callback import CallbackHandler

    from jobs.for_scripts import workbench_log

    monkeypatch.setenv("WORKBENCH_EVENTS", str(tmp_path / "events"))
    handler = CallbackHandler([workbench_log.Callback()], None, None, None, None)
    logs = {"loss": 1.5, "learning_rate": 0.1, "epoch": 1, "eval_f1": 0.9, "eval_runtime": 3}
    handler.on_log(None, TrainerState(global_step=5, max_steps=20), SimpleNamespace(), logs)
    wait_until((history := History(tmp_path / "events")).poll)
    assert (list(history.curves), history.progress) == (["loss", "lr", "dev_f1"], 0.25)


def test_a_run_is_repeated_with_one_option_changed(trained, run_json):
    new_run = run_json("runs again ngram-1 --set epochs=1 --seed 4 --name short")
    assert new_run["config"] == trained.run("ngram-1").spec.config | {"epochs": 1}
    assert (new_run["name"], new_run["seed"], new_run["state"]) == ("short", 4, "done")
    assert run_json("jobs curves short short.csv")["curves"] == ["loss", "dev_accuracy"]


@pytest.mark.parametrize("command", ["train films --model lstm --gpus 9", "config time=soon"])
def test_an_invalid_placement_queues_nothing(trained, run_cli, command):
    jobs = trained.jobs()
    assert run_cli(command)[0] == 1
    assert (trained.jobs(), len(trained.runs())) == (jobs, 1)
