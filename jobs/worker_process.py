"""The supervisor's side of a worker process: starting, reusing, monitoring and killing it."""

import asyncio
import json
import math
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from jobs import environment
from jobs.context import CATCH_STOP_FILE
from jobs.files import atomic
from jobs.job import DESCRIPTION_FILE, LOG_FILE, RESULT_FILE, Job
from jobs.liveness import is_worker_alive
from jobs.scheduler import Allocation
from jobs.worker import STOP_FILE, hash_description

DIRECTORY_VARIABLE = "WORKBENCH_JOB_FOLDER"
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "RAYON_NUM_THREADS",
)
POLL_SECONDS = 0.05
GRACE_SECONDS = 3
CHECKPOINT_GRACE_SECONDS = 120


class WorkerProcess:
    """A handle to a worker subprocess.

    Attributes:
        variables: The environment that it was started with.
        idle: Whether it has finished its job and can run another.
        description_hash: The hash that it must find for the next job's description.
    """

    def __init__(self, root: Path, directory: Path, variables: dict[str, str]) -> None:
        self.variables = variables
        self.idle = False
        self.description_hash = ""
        self._socket, child_socket = socket.socketpair()
        self._socket.setblocking(False)
        with child_socket, (directory / LOG_FILE).open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", "jobs.worker", root, str(child_socket.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[child_socket.fileno()],
                cwd=environment.get_working_directory(variables, root),
                env={**variables, DIRECTORY_VARIABLE: str(directory)},
                process_group=0,
            )

    def start_job(self, job: Job) -> None:
        """Tell the worker to run `job`."""
        self.idle = False
        with suppress(ConnectionError):
            self._socket.send(
                json.dumps([job.folder, job.warm, self.description_hash]).encode() + b"\n"
            )

    async def wait_until_idle(self, timeout: float) -> None:
        """Wait until the worker is idle, for at most `timeout` seconds."""
        loop, ready = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._socket, ready.set)
        with suppress(TimeoutError):
            await asyncio.wait_for(ready.wait(), timeout)
        loop.remove_reader(self._socket)
        if ready.is_set():
            with suppress(ConnectionError):
                self.idle = bool(self._socket.recv(1))
            if not self.idle:
                # The socket closes a moment before the process ends.
                await asyncio.sleep(timeout / 10)

    def disconnect(self) -> None:
        """Close the socket, so that the worker exits after its current job."""
        self._socket.close()


def prepare_worker(
    root: Path,
    job: Job,
    allocation: Allocation,
    client_variables: Mapping[str, str],
    idle_workers: list[WorkerProcess],
) -> WorkerProcess:
    """Write the job's description, and return a worker that waits for `start_job`.

    Args:
        root: The workspace.
        job: The job.
        allocation: Its threads and GPUs.
        client_variables: The environment of the client that submitted it.
        idle_workers: Reusable workers. A warm job removes and uses one with the same environment.
    """
    directory = root / job.folder
    for leftover in (RESULT_FILE, STOP_FILE, CATCH_STOP_FILE):
        (directory / leftover).unlink(missing_ok=True)
    description = {"target": job.target, "payload": job.payload, "threads": allocation.threads}
    gpu_count = len(allocation.gpus) if allocation.gpus or not job.on_slurm else job.gpu_count
    processes = job.processes if job.placement.processes or gpu_count else 1
    content = json.dumps(description | {"processes": processes}).encode()
    with atomic(directory / DESCRIPTION_FILE) as draft:
        draft.write_bytes(content)
    variables = {**client_variables, **dict.fromkeys(THREAD_VARIABLES, str(allocation.threads))}
    # Jobs may share cores, and threads that spin while they wait then slow each other severely.
    variables.setdefault("GOMP_SPINCOUNT", "1000")
    if allocation.gpus or not job.gpu_count:
        # By UUID, because CUDA and NVML need not number the GPUs in the same order.
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(gpu.uuid for gpu in allocation.gpus)
    reusable = (
        candidate
        for candidate in idle_workers
        if job.warm and candidate.variables == variables and candidate.process.poll() is None
    )
    if worker := next(reusable, None):
        idle_workers.remove(worker)
    worker = worker or WorkerProcess(root, directory, variables)
    worker.description_hash = hash_description(content)
    return worker


async def monitor_worker(
    root: Path, job: Job, worker: WorkerProcess | None, stop: asyncio.Event
) -> int | None:
    """Wait for the worker to exit or become idle, and terminate it once `stop` is set.

    `worker` is None for a worker that an earlier supervisor started.

    Returns:
        The exit code: 0 for an idle worker, and None if it is unknown.
    """
    directory = root / job.folder

    def is_running() -> bool:
        return worker.process.poll() is None if worker else is_worker_alive(root, job)

    was_running = worker is not None or is_running()
    while is_running() and not stop.is_set():
        await (worker.wait_until_idle if worker else asyncio.sleep)(POLL_SECONDS)
        if worker and worker.idle:
            return 0
    if job.process is None:
        return None
    if not job.process.is_local:
        with suppress(OSError):
            (directory / STOP_FILE).touch()
        while is_running() and not (directory / RESULT_FILE).exists():
            await asyncio.sleep(POLL_SECONDS)
        return None

    group = job.process.pid
    descendants = []
    if is_running():
        # Listed first: a child that left the group cannot be traced once its parent is dead.
        with suppress(psutil.Error):
            descendants = psutil.Process(group).children(recursive=True)
        _signal_group(group, signal.SIGTERM)
        signalled_at = time.monotonic()
        deadline = math.inf
        while is_running() and time.monotonic() < deadline:
            await asyncio.sleep(POLL_SECONDS)
            if (directory / CATCH_STOP_FILE).exists():
                deadline = min(
                    time.monotonic() + GRACE_SECONDS, signalled_at + CHECKPOINT_GRACE_SECONDS
                )
            else:
                deadline = min(deadline, time.monotonic() + GRACE_SECONDS)
    if was_running or _is_job_process_group(group, directory):
        _signal_group(group, signal.SIGKILL)
    for descendant in descendants:
        with suppress(psutil.Error):
            descendant.kill()
    while is_running():
        await asyncio.sleep(POLL_SECONDS)
    return worker.process.returncode if worker else None


def _signal_group(group: int, signal_number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal_number)


def _is_job_process_group(group: int, directory: Path) -> bool:
    """Return whether a process group is still the job's: its id may have been reused."""
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if os.getpgid(pid) != group:
                continue
            if psutil.Process(pid).environ().get(DIRECTORY_VARIABLE) == str(directory):
                return True
    return False
