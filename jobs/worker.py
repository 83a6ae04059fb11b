"""The process that runs a job. It accesses the job's directory, and never the queue."""

import faulthandler
import fcntl
import hashlib
import json
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path

from jobs.context import Context, Stopped
from jobs.errors import UserError
from jobs.events import Reporter
from jobs.garbage_collection import reduce_garbage_collection
from jobs.job import DESCRIPTION_FILE, EVENTS_FILE, LOG_FILE, State
from jobs.outcome import Outcome, make_failed_outcome, write_outcome
from jobs.signing import is_owned_by_user
from jobs.targets import resolve_target

__all__ = ["Context", "Stopped"]

NICENESS = 5
HEARTBEAT_SECONDS = 5
EXIT_TIMEOUT_SECONDS = 2
LOCK_FILE = ".lock"
STOP_FILE = ".stop"
"""The file that stops a worker whose supervisor is on another host, and so cannot signal it."""


def hash_description(description: bytes) -> str:
    """Return the SHA-256 hash of a job description, in hexadecimal."""
    return hashlib.sha256(description).hexdigest()


def run_job(root: Path, directory: Path, expected_hash: str) -> Outcome:
    """Run the job in `directory`, unless its description does not match `expected_hash`."""
    content = (directory / DESCRIPTION_FILE).read_bytes()
    if hash_description(content) != expected_hash:
        return Outcome(State.FAILED, f"Someone changed its {DESCRIPTION_FILE}.")
    description = json.loads(content)
    reporter = Reporter(directory / EVENTS_FILE)
    context = Context(
        root,
        directory,
        description["payload"],
        description["threads"],
        reporter,
        description["processes"],
    )
    try:
        reporter.progress(0)
        result = resolve_target(description["target"])(context) or {}
        json.dumps(result)  # A result that is not serialisable fails the job, not the worker.
        reporter.progress(1)
    except Stopped:
        return Outcome(State.INTERRUPTED, "Stopped by signal SIGTERM.")
    except UserError as error:
        print(error, file=sys.stderr)
        return make_failed_outcome(error)
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        return make_failed_outcome(error)
    finally:
        with suppress(OSError):
            reporter.flush()
    return Outcome(State.DONE, result=result)


def _send_heartbeats(directories: list[Path]) -> None:
    """Send heartbeats and check for a stop file, in the last of `directories`."""
    while True:
        time.sleep(HEARTBEAT_SECONDS)
        with suppress(OSError, IndexError):
            os.utime(directories[-1] / DESCRIPTION_FILE)
            if is_owned_by_user(directories[-1] / STOP_FILE):
                (directories[-1] / STOP_FILE).unlink()
                os.killpg(0, signal.SIGTERM)


def main(root: Path, socket_fd: int) -> None:
    """Run the jobs that arrive on the socket `socket_fd`, while they are warm and succeed.

    The supervisor sends a job only after it has recorded this process for it. If the supervisor
    dies before that, the job is still queued, and the socket closes.
    """
    os.nice(NICENESS)
    reduce_garbage_collection()
    os.set_inheritable(socket_fd, False)
    faulthandler.enable()
    directories: list[Path] = []
    threading.Thread(target=_send_heartbeats, args=[directories], daemon=True).start()
    with suppress(ConnectionError), os.fdopen(socket_fd, "rb", closefd=False) as requests:
        for relative_path, warm, expected_hash in map(json.loads, requests):
            directories[:] = [root / relative_path]
            with (directories[0] / LOG_FILE).open("ab") as log:
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)
            with (directories[0] / LOCK_FILE).open("ab") as lock:
                # Wait for an earlier attempt that is still exiting.
                with suppress(OSError):
                    fcntl.flock(lock, fcntl.LOCK_EX)
                outcome = run_job(root, directories[0], expected_hash)
                write_outcome(directories[0], outcome)
            if not warm or outcome.state is not State.DONE:
                break
            os.write(socket_fd, b"\n")
    # A thread that the job left running must not keep the process alive and its GPU allocated.
    exit_timer = threading.Timer(EXIT_TIMEOUT_SECONDS, os._exit, [0])
    exit_timer.daemon = True
    exit_timer.start()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
