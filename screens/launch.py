"""Starts and stops the app in a terminal, and writes a report if it crashes."""

import asyncio
import gc
import os
import select
import signal
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import TYPE_CHECKING

from jobs.errors import UserError
from screens.tasks import run_with_status

if TYPE_CHECKING:
    from textual.app import App

    from workbench.workspace.base import BaseWorkspace

GC_DELAY_SECONDS = 1


def launch_app(root: Path | None, file: Path | None = None) -> None:
    """Run the app until the user quits.

    Args:
        root: The workspace's directory, or None for the default.
        file: A file or directory to import at launch.
    """
    # Start-up allocates many objects and no garbage. Freezing them also shortens later GC pauses.
    gc.disable()
    # NumPy would start a thread per core, and the app multiplies no matrices.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from screens.app import WorkbenchApp
    from workbench.workspace.base import BaseWorkspace

    if file and not (file.is_file() or file.is_dir()):
        raise UserError(f"{file} is not a file or a directory.")
    _run_app(WorkbenchApp(BaseWorkspace.open(root), file))


def launch_monitor(workspace: "BaseWorkspace", job_id: int | None) -> None:
    """Run the job monitor as a standalone app, with `job_id` selected if it is given."""
    from screens.watch_app import WatchApp

    if not workspace.check_exists():
        raise UserError("There is no workspace here. Name one with -w, or import some data.")
    _run_app(WatchApp(workspace.queue, job_id))


def _enable_gc() -> None:
    gc.freeze()
    gc.enable()


def _print_status(text: str) -> None:
    print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)


def _exit_on_hangup() -> None:
    """Block until the terminal hangs up, then exit the process.

    Under `su` or `setsid` no SIGHUP arrives, and Textual would busy-loop on the closed input. No
    cleanup is needed: all state is on disk, and there is no terminal to restore.
    """
    poll = select.poll()
    poll.register(sys.stdin, select.POLLHUP)
    if any(events & select.POLLHUP for _, events in poll.poll()):
        os._exit(128 + signal.SIGHUP)


def _run_app(app: "App[None]") -> None:
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        raise UserError("The app needs a terminal. `workbench --help` lists the commands.")

    signal.signal(signal.SIGHUP, lambda *_: os._exit(128 + signal.SIGHUP))
    threading.Thread(target=_exit_on_hangup, daemon=True).start()

    async def run() -> None:
        asyncio.get_running_loop().call_later(GC_DELAY_SECONDS, _enable_gc)
        await app.run_async()
        # Wait for running threads, so that an export or a backup is not left incomplete.
        await run_with_status(
            asyncio.get_running_loop().shutdown_default_executor, "Finishing", _print_status
        )

    # Textual's traceback prints local variables, which may hold an API token.
    app.error_console.quiet = True
    asyncio.run(run())
    if error := app._exception:
        raise UserError(_write_crash_report(error))
    sys.exit(app.return_code)


def _write_crash_report(error: BaseException) -> str:
    """Write an owner-only report without variable values, and return the user's message."""
    import platform
    from importlib.metadata import version
    from tempfile import NamedTemporaryFile

    versions = ", ".join(f"{name} {version(name)}" for name in ("nlp-workbench", "textual"))
    header = (
        f"{time.ctime()}\n{versions}, Python {platform.python_version()}, {platform.platform()}"
    )
    cause = getattr(error, "error", error)  # a worker's failure wraps the exception
    details = "".join(traceback.format_exception(cause))
    try:
        with NamedTemporaryFile(
            "w", prefix="workbench-crash-", suffix=".txt", delete=False
        ) as file:
            file.write(f"{header}\n\n{details}")
        location = f"The report is in {file.name}"
    except OSError:
        location = details
    name = type(cause).__name__
    return f"The app crashed with {name}. Corrections are saved, and jobs keep running.\n{location}"
