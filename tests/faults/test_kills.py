"""Random SIGKILLs of the app, commands, the supervisor and workers. `--kills` sets the count."""

import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter

import numpy as np
import psutil
import pytest

from benchmarks.terminal import Terminal
from jobs.curves import History
from jobs.job import State
from jobs.store import open_store
from screens.navigation import NavigationState
from tests.jobs.harness import PROJECT_ROOT, QueueHarness, kill_process, wait_until
from workbench import Workspace
from workbench.upkeep.doctor import run_diagnostics
from workbench.workspace.importing.pipeline import ImportPlan

LSTM_OPTIONS = {"max_steps": 120, "hidden": 8, "embedding": 8}
IMPORTED_ROW_COUNT = 60_000
COMMAND = [sys.executable, "-P", "-m", "workbench"]


class FaultInjector:
    """Kills the processes of a workspace at random times, and checks its invariants."""

    def __init__(self, workspace, rng):
        self.workspace = workspace
        self.rng = rng
        self.queue = QueueHarness(workspace.root)
        self.acknowledged_count = 0
        self.submitted_ids = set()
        self.runs = []
        self.imports = []
        self.source = workspace.root.parent / "big.csv"
        rows = (f"text {number},{'ab'[number % 2]}\n" for number in range(IMPORTED_ROW_COUNT))
        self.source.write_text("text,label\n" + "".join(rows))
        workspace.import_data(self.source, "raw", task="text").add_labels("a", "b")

    def submit_training(self):
        self.queue.pause()
        run = self.workspace.on(cpus=1).train("films", "lstm", LSTM_OPTIONS)
        with open_store(self.workspace.root, write=True) as store:
            store.save(store.get_job(run.job_id), target="tests.faults.targets:train")
        self.queue.pause(False)
        self.submitted_ids.add(run.job_id)
        self.runs.append(run)
        return run

    def ensure_active_job(self):
        self.queue.retry_failed()
        if not self.runs[-1].job.active:
            self.submit_training()

    def kill_app(self):
        NavigationState("annotate", "raw", "train").save(self.workspace.root)
        with Terminal(COMMAND) as app:
            app.wait_for("0 done")
            app.send("".join(self.rng.choices("12", k=40)))
            target_count = self.rng.randint(1, 30)
            done_count = 0
            while done_count < target_count:
                done_count = int(app.wait_for(rf" (?!{done_count} )(\d+) done")[1])
            app.process.kill(signal.SIGKILL)
        self.acknowledged_count += done_count

    def kill_importing_command(self):
        name = f"command-{len(self.submitted_ids)}-{self.rng.getrandbits(20)}"
        command = [*COMMAND, "data", "import", self.source, "--name", name]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:

            def list_staging_paths():
                return set((self.workspace.root / "imports").glob("tmp*"))

            before = list_staging_paths()
            wait_until(lambda: list_staging_paths() - before or process.poll() is not None, 60)
            time.sleep(self.rng.uniform(0, 0.2))
            process.kill()

    def kill_importing_worker(self):
        job = self.workspace.submit_import(ImportPlan(f"job-{len(self.imports)}", [self.source]))
        self.submitted_ids.add(job.id)
        self.imports.append(job.name)
        process = wait_until(lambda: self.queue.get(job.id).process, 120)
        time.sleep(self.rng.uniform(0.1, 0.8))
        kill_process(process)

    def kill_training_worker(self):
        run = self.runs[-1]
        events = run.directory.path / "events.jsonl"
        size = events.stat().st_size if events.exists() else 0
        wait_until(
            lambda: not run.job.active or (events.exists() and events.stat().st_size > size + 600),
            120,
        )
        time.sleep(self.rng.uniform(0, 0.2))
        kill_process(run.job.process)

    def kill_supervisor(self):
        time.sleep(self.rng.uniform(0, 0.3))
        self.queue.kill_supervisor()

    def check_invariants(self):
        workspace = Workspace.open()
        assert workspace.dataset("raw").split().get_state().decided.sum() >= self.acknowledged_count
        self.acknowledged_count = int(workspace.dataset("raw").split().get_state().decided.sum())
        assert {
            len(dataset.split()) for dataset in workspace.datasets() if dataset.name != "films"
        } == {IMPORTED_ROW_COUNT}
        live_pids = {process.pid for process in self.list_processes()}
        jobs = {job.id: job for job in workspace.jobs()}
        live_pids |= {process.pid for process in self.list_processes()}
        assert self.submitted_ids <= jobs.keys()
        for job in jobs.values():
            ended = (workspace.root / job.folder / "result.json").exists()
            assert job.state is not State.RUNNING or job.pid in live_pids or ended
            assert job.state is not State.FAILED, job.error
        worker_counts = Counter(
            p.info["environ"].get("WORKBENCH_JOB_FOLDER") for p in self.list_processes()
        )
        assert all(count == 1 for directory, count in worker_counts.items() if directory)

    def list_processes(self):
        """Return the live processes that were started for this workspace."""
        marker = str(self.workspace.root.parent)
        processes = psutil.process_iter(["environ", "status"], ad_value={})
        marked = (
            p for p in processes if (p.info["environ"] or {}).get("FAULT_TEST_MARKER") == marker
        )
        return [p for p in marked if p.pid != os.getpid() and p.info["status"] != "zombie"]


def get_results(run):
    history = History(run.directory.path / "events.jsonl")
    history.poll()
    dev = Workspace.open().dataset("films").split("dev")
    return *history.curves["loss"], run.get_current_predictions(dev)[1].scores


@pytest.mark.timeout(0)
def test_random_kills_lose_duplicate_and_leak_nothing(
    trained, working_directory, monkeypatch, request
):
    monkeypatch.setenv("PYTHONPATH", str(PROJECT_ROOT))
    monkeypatch.setenv("FAULT_TEST_MARKER", str(working_directory))
    rng = random.Random(request.config.getoption("fault_seed"))
    injector = FaultInjector(trained, rng)
    reference_run = injector.submit_training().wait()
    faults = [injector.kill_app, injector.kill_importing_command, injector.kill_importing_worker]
    faults += [injector.kill_training_worker] * 2 + [injector.kill_supervisor] * 3
    kills = (faults * request.config.getoption("kills"))[: request.config.getoption("kills")]
    rng.shuffle(kills)
    for inject_fault in kills:
        injector.ensure_active_job()
        inject_fault()
        injector.check_invariants()

    injector.queue.retry_failed()
    assert {injector.queue.wait(job_id).state for job_id in injector.submitted_ids} == {State.DONE}
    injector.check_invariants()
    assert set(injector.imports) <= {layout.name for layout in trained.list_manifests()}
    assert get_results(reference_run)[0].tolist() == list(range(1, LSTM_OPTIONS["max_steps"] + 1))
    for run in injector.runs[1:]:
        assert all(map(np.array_equal, get_results(run), get_results(reference_run), strict=True))
    wait_until(lambda: not injector.list_processes())
    monkeypatch.setattr("workbench.upkeep.doctor.TORCH_PROBE_SCRIPT", "print('[null, 0]')")
    assert not [
        finding
        for finding in run_diagnostics(trained.root)
        if finding.remedy and finding.topic == "workspace"
    ]
