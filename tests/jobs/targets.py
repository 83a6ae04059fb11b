"""Job targets that the tests run in real worker processes."""

import json
import os
import signal
import subprocess
import sys
import threading
import time

from jobs.errors import UserError
from jobs.files import atomic
from jobs.worker import Stopped


def wait_for_file(path):
    while not path.exists():
        time.sleep(0.01)


def get_environment(context):
    print("hello from the worker")
    names = ("OMP_NUM_THREADS", "CUDA_VISIBLE_DEVICES")
    return {"environment": {name: os.environ.get(name) for name in names}, "nice": os.nice(0)}


def has_variable(context):
    return {name: name in os.environ for name in context.payload["names"]}


def wait_for_release(context):
    """Block until the test creates the file `go`."""
    with (context.folder / "starts").open("a") as starts:
        starts.write(f"{os.environ.get('CUDA_VISIBLE_DEVICES')}\n")
    (context.folder / "ready").touch()
    wait_for_file(context.folder / "go")
    return {"answer": 42}


def spawn_children(context):
    """Start a child that ignores SIGTERM and, with `escape`, one outside the process group."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    children = [subprocess.Popen(["sleep", "60"])]
    if context.payload.get("escape"):
        children.append(subprocess.Popen(["sleep", "60"], start_new_session=True))
    if not context.payload.get("ignore_sigterm"):
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    (context.folder / "children").write_text(json.dumps([child.pid for child in children]))
    return wait_for_release(context)


def fail_unless_fixed(context):
    if not (context.root / "fixed").exists():
        raise UserError("No column 'text'.")


def crash(context):
    failure_mode = context.payload["failure_mode"]
    if failure_mode == "exit":
        os._exit(3)
    if failure_mode == "quit":
        sys.exit("enough")
    return {"unstorable": object()} if failure_mode == "result" else 1 / 0


def train(context):
    """Run 10 steps, with checkpoints at steps 3 and 6. Step 6 blocks until released or stopped."""
    checkpoint = context.folder / "checkpoint"
    start = int(checkpoint.read_text()) if checkpoint.exists() else 0
    context.report.rewind(start)
    with context.catch_stop() as stop:
        for step in range(start + 1, 11):
            context.report.metrics(step, loss=1 / step)
            context.report.progress(step / 10, "fitting")
            if step in (3, 6):
                with atomic(checkpoint) as temporary_path:
                    temporary_path.write_text("incomplete")
                    if step == 6:
                        context.report.flush()
                        (context.folder / "ready").touch()
                        while not (stop.is_set() or (context.folder / "go").exists()):
                            time.sleep(0.01)
                        if stop.is_set():
                            time.sleep(context.payload.get("seconds_to_save", 0))
                    temporary_path.write_text(str(step))
            if stop.is_set():
                raise Stopped
    return {"resumed_from": start}


def leak_thread(context):
    threading.Thread(target=time.sleep, args=[60]).start()


def record_result(root, job, result):
    (root / "entering").touch()
    if job.payload.get("slow"):
        wait_for_file(root / "go")
    (root / "entered").write_text(json.dumps([job.id, result]))


def reject_result(root, job, result):
    raise UserError("That name is taken.")
