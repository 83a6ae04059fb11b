"""The Slurm client: submission through submitit, and status from `squeue`, without accounting."""

import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass
from io import StringIO
from pathlib import Path

from jobs.errors import UserError
from jobs.job import Job
from jobs.signing import get_state_directory

DEFAULT_CPUS = 4
CHECKPOINT_SECONDS = 120
COMMAND_TIMEOUT_SECONDS = 60
TIME_LIMIT_MESSAGE = "Its time in Slurm ran out. Resume with more --time."
TERMINAL_STATES = {
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
}
UNSATISFIABLE_REASONS = ("PartitionConfig", "PartitionTimeLimit", "BadConstraints")
PENDING_REASONS = {
    "None": "its turn",
    "Priority": "jobs of higher priority",
    "Resources": "a free node",
    "BeginTime": "a moment after being requeued",
    "JobArrayTaskLimit": "others of its array",
    "JobHeldUser": "a hold to be released",
    "JobHeldAdmin": "a hold to be released",
}


@dataclass(frozen=True)
class SlurmStatus:
    """One job's row in the output of `squeue`."""

    batch: str
    state: str
    node: str
    reason: str
    held: bool

    @property
    def ended(self) -> bool:
        return self.state in TERMINAL_STATES

    @property
    def pending(self) -> bool:
        return self.state.startswith(("PENDING", "REQUEUE", "RESV_DEL", "SPECIAL_EXIT"))

    @property
    def pending_reason(self) -> str:
        """The reason that the job is pending, as it is shown to the user."""
        if self.reason in PENDING_REASONS:
            return f"waits in Slurm for {PENDING_REASONS[self.reason]}"
        if self.reason in UNSATISFIABLE_REASONS:
            return f"waits in Slurm: {self.reason}, as it asks for more than there is"
        return f"waits in Slurm: {self.reason}"


def check_installed() -> None:
    """Raise `UserError` unless Slurm's commands are on the PATH."""
    if not (shutil.which("sbatch") and shutil.which("srun")):
        raise UserError("There is no Slurm here: sbatch and srun were not found. Give --local.")


def get_batch_directory(batch: str) -> Path:
    """Return submitit's directory for `batch`.

    It is outside the workspace, where other users might be able to modify the pickles.
    """
    return get_state_directory() / "slurm" / batch


def get_thread_count(job: Job) -> int:
    """Return the number of CPUs to request for `job`."""
    requested = job.placement.cpus or (DEFAULT_CPUS * job.processes if job.wants_gpu else 1)
    return job.threads or min(requested, job.max_threads or requested)


def submit_batch(
    function: Callable[[Path, Job, Path], None],
    root: Path,
    jobs: Sequence[Job],
    batch: str,
    after: Sequence[str],
) -> list[str]:
    """Submit jobs that need the same resources, as a job array if there are several.

    Args:
        function: What the compute node calls, with `root`, the job and the working directory.
        root: The workspace.
        jobs: The jobs. The first one's placement applies to all.
        batch: The job name in Slurm.
        after: The Slurm ids of the jobs that must succeed first.

    Returns:
        The Slurm id of each job.

    Raises:
        UserError: Slurm rejected the submission.
    """
    import submitit

    first = jobs[0]
    placement = first.placement
    get_state_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
    executor = submitit.SlurmExecutor(
        get_batch_directory(batch), python=f"{shlex.quote(sys.executable)} -P"
    )
    gres = ":".join(filter(None, ["gpu", placement.gpu_type, str(first.gpu_count)]))
    sbatch_options = {"requeue": True} | ({"kill_on_invalid_dep": "yes"} if after else {})
    executor.update_parameters(
        job_name=batch,
        partition=placement.partition or None,
        account=placement.account or None,
        qos=placement.qos or None,
        gres=gres if first.gpu_count else None,
        cpus_per_task=get_thread_count(first),
        mem=f"{round(placement.memory * 1024)}M" if placement.memory else None,
        time=placement.time,
        signal_delay_s=min(CHECKPOINT_SECONDS, placement.time * 10),
        dependency="afterok:" + ":".join(after) if after else None,
        stderr_to_stdout=True,
        wckey=None,
        additional_parameters=sbatch_options,
    )
    try:
        with redirect_stderr(StringIO()):  # submitit prints what it also raises
            submitted = executor.map_array(
                function, [root] * len(jobs), jobs, [Path.cwd()] * len(jobs)
            )
    except submitit.core.utils.FailedJobError as error:
        lines = (line.rpartition("error: ")[2] for line in str(error).splitlines())
        cause = "; ".join(dict.fromkeys(filter(None, lines))).rstrip(".")
        if "gres" in cause.lower():
            hint = "For no GPU, give --gpus 0."
        else:
            hint = f"Change that with `workbench config`, or `jobs resume {first.id} --OPTION`."
        raise UserError(f"Slurm refused job {first.id}: {cause}. {hint}") from None
    return [slurm_job.job_id for slurm_job in submitted]


def query_statuses() -> dict[str, SlurmStatus]:
    """Return this user's jobs by Slurm id, including those that ended in the last minutes."""
    output = run_slurm_command(
        "squeue", "--me", "--all", "--array", "--states=all", "-ho", "%i|%T|%N|%r|%Q|%j"
    )
    rows = (line.split("|", 5) for line in output.splitlines() if line.count("|") >= 5)
    return {
        slurm_id: SlurmStatus(batch, state, node, reason, priority == "0")
        for slurm_id, state, node, reason, priority, batch in rows
    }


def control_jobs(action: str, slurm_ids: Sequence[str]) -> None:
    """Apply `action` ("cancel", "hold" or "release") to the jobs `slurm_ids`.

    Errors are ignored: the next status query shows a failure, and the action is then repeated.
    """
    if not slurm_ids:
        return
    try:
        if action == "cancel":
            run_slurm_command("scancel", *slurm_ids)
        else:
            run_slurm_command("scontrol", action, ",".join(slurm_ids))
    except UserError as error:
        # scontrol stops at the first job that causes an error, so retry them one by one.
        if len(slurm_ids) > 1 and action != "cancel" and "contact" not in str(error):
            for slurm_id in slurm_ids:
                control_jobs(action, [slurm_id])


def run_slurm_command(*command: str) -> str:
    """Run a Slurm command and return its output. Raise `UserError` if it fails or times out."""
    try:
        completed = subprocess.run(
            command, capture_output=True, text=True, timeout=COMMAND_TIMEOUT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UserError(f"Slurm does not answer: {error}") from None
    if completed.returncode:
        raise UserError(f"Slurm does not answer: {completed.stderr.strip()[-200:]}")
    return completed.stdout
