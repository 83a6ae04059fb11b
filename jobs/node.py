"""The entry point on a Slurm compute node: runs a worker, and requeues at the time limit."""

import os
import signal
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

from jobs import slurm
from jobs.context import CATCH_STOP_FILE
from jobs.errors import UserError
from jobs.events import Reporter
from jobs.job import EVENTS_FILE, LOG_FILE, RESULT_FILE, Job, State
from jobs.outcome import Outcome, read_outcome, write_outcome
from jobs.scheduler import Allocation
from jobs.targets import migrate_targets
from jobs.worker_process import prepare_worker

POLL_SECONDS = 0.1
MAX_REQUEUES = 100
# A job without checkpoints restarts from the beginning, and may never fit in its time limit.
MAX_REQUEUES_WITHOUT_CHECKPOINT = 3


def run(root: Path, job: Job, working_directory: Path) -> None:
    """Run `job` with its retries. The exit status tells Slurm whether its dependants may start.

    Pending Slurm jobs have this function pickled by name, so it must not be moved or renamed.
    """
    job = migrate_targets(job)  # It may have been sent to Slurm before an upgrade.
    job_directory = root / job.folder
    stop = threading.Event()
    time_warning = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    restart_count = int(os.environ.get("SLURM_RESTART_COUNT", 0))
    if restart_count:
        note = (
            f"Requeued in Slurm, for its time limit or by pre-emption: start {restart_count + 1}."
        )
        Reporter(job_directory / EVENTS_FILE).note(note)
        with (job_directory / LOG_FILE).open("a") as log:
            print(note, file=log)
    for _ in range(1 + job.placement.retries):
        outcome, saves_checkpoint = _run_attempt(root, job, working_directory, stop, time_warning)
        if outcome.state is State.DONE:
            return
        if stop.is_set() or time_warning.is_set():
            break
    if time_warning.is_set() or (stop.is_set() and _is_preempted()):
        if restart_count < (MAX_REQUEUES if saves_checkpoint else MAX_REQUEUES_WITHOUT_CHECKPOINT):
            (job_directory / RESULT_FILE).unlink(missing_ok=True)
            with suppress(UserError):
                slurm.run_slurm_command("scontrol", "requeue", _get_slurm_id())
                raise SystemExit(1)
        outcome = Outcome(State.INTERRUPTED, slurm.TIME_LIMIT_MESSAGE)
    write_outcome(job_directory, outcome)
    raise SystemExit(1)


def _run_attempt(
    root: Path,
    job: Job,
    working_directory: Path,
    stop: threading.Event,
    time_warning: threading.Event,
) -> tuple[Outcome, bool]:
    """Run the job once. Return its outcome, and whether it saves a checkpoint when stopped."""
    job_directory = root / job.folder
    variables = os.environ | job.settings | {"PWD": str(working_directory)}
    variables["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    if job.fetch:
        variables["HF_HUB_OFFLINE"] = "1"
    # Slurm sends its time limit warning to every process. Children inherit SIG_IGN, and survive it.
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    worker = prepare_worker(root, job, Allocation(slurm.get_thread_count(job)), variables, [])
    signal.signal(signal.SIGUSR2, lambda *_: time_warning.set())
    worker.start_job(job)
    worker.disconnect()
    saves_checkpoint = False
    signalled = False
    while worker.process.poll() is None:
        time.sleep(POLL_SECONDS)
        if not signalled and (stop.is_set() or time_warning.is_set()):
            signalled = True
            saves_checkpoint = (job_directory / CATCH_STOP_FILE).exists()
            with suppress(ProcessLookupError):
                os.killpg(worker.process.pid, signal.SIGTERM)
    with suppress(ProcessLookupError):
        os.killpg(worker.process.pid, signal.SIGKILL)
    return read_outcome(
        job_directory, cancelled=False, exit_code=worker.process.returncode
    ), saves_checkpoint


def _get_slurm_id() -> str:
    """Return this job's Slurm id.

    The SLURM_JOB_ID of an array's last task is the array's id, which would select every task.
    """
    task = os.environ.get("SLURM_ARRAY_TASK_ID")
    return f"{os.environ['SLURM_ARRAY_JOB_ID']}_{task}" if task else os.environ["SLURM_JOB_ID"]


def _is_preempted() -> bool:
    """Return whether the job is in its pre-emption grace period.

    A job that was cancelled, or that Slurm has requeued itself, is no longer RUNNING.
    """
    with suppress(UserError, subprocess.SubprocessError):
        fields = slurm.run_slurm_command(
            "scontrol", "--oneliner", "show", "job", _get_slurm_id()
        ).split()
        has_preempt_time = any(
            field.startswith("PreemptTime=") and not field.endswith("None") for field in fields
        )
        return has_preempt_time and "JobState=RUNNING" in fields
    return False
