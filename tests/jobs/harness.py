"""A queue harness that runs, inspects and cleans up real worker processes."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

from jobs.environment import remove_listener
from jobs.job import Request
from jobs.process import get_current_user
from jobs.queue import Queue
from jobs.store import open_store

PROJECT_ROOT = Path(__file__).parents[2]
TARGETS_MODULE = "tests.jobs.targets"


def wait_until(condition, timeout=20):
    """Return the first true value of `condition`, or fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, (
            f"The condition was still false after {timeout} seconds."
        )
        time.sleep(0.01)
    return value


def kill_process(process):
    if process and process.is_alive():
        with suppress(ProcessLookupError):
            os.kill(process.pid, signal.SIGKILL)
        wait_until(lambda: not process.is_alive())


class QueueHarness(Queue):
    """A queue with shortcuts for running the functions of `tests.jobs.targets` as jobs."""

    _directory_numbers = count(1)

    def submit_target(self, target, payload=None, **options):
        name = options.pop("name", target)
        directory = f"runs/{next(self._directory_numbers)}"
        return self.submit(
            Request(name, "test", f"{TARGETS_MODULE}:{target}", payload or {}, directory, **options)
        )

    def run_target(self, target, payload=None, **options):
        return self.wait(self.submit_target(target, payload, **options).id)

    def start_target(self, target="wait_for_release", payload=None, **options):
        return self.wait_until_ready(self.submit_target(target, payload, **options))

    def wait_until_ready(self, job):
        wait_until(self.get_job_path(job, "ready").exists)
        return self.get(job.id)

    def finish_job(self, job):
        self.get_job_path(job, "go").touch()
        return self.wait(job.id)

    def get_job_path(self, job, name):
        return self.root / job.folder / name

    def get_lease(self):
        with open_store(self.root) as store:
            return store.get_lease(get_current_user())

    def kill_supervisor(self):
        if lease := self.get_lease():
            kill_process(lease.process)
            remove_listener(lease.mailbox)

    def close(self):
        self.kill_supervisor()
        with open_store(self.root) as store:
            for job in store.get_jobs().values():
                if job.active and job.ticket and job.ticket.id:
                    subprocess.run(["scancel", job.ticket.id])
                if job.process and job.process.is_alive():
                    with suppress(ProcessLookupError):
                        os.killpg(job.pid, signal.SIGKILL)
