"""The entry point of the `workbench` command.

Commands import their dependencies when they run, which keeps start-up fast.
"""

import os
import re
import sqlite3
import sys
from pathlib import Path

from jobs.errors import UserError
from jobs.garbage_collection import reduce_garbage_collection
from workbench.cli.output import print_stderr, stop_progress


def main() -> None:
    """Run the command in `sys.argv`, or open the app if there is none.

    Exits with status 1 after a user or I/O error, and with status 2 after a usage error.
    """
    try:
        match sys.argv[1:]:
            # Shell completion also calls the program without arguments.
            case _ if "_WORKBENCH_COMPLETE" in os.environ:
                _run_command()
            # These cases bypass Typer, which would add 10% to the app's start-up time.
            case []:
                _launch_app(None)
            case ["-w", directory]:
                _launch_app(Path(directory))
            case _:
                _run_command()
    except (UserError, OSError, sqlite3.OperationalError) as error:
        print_stderr(f"Error: {re.sub(r'^.Errno [0-9]+. ', '', str(error))}")
        sys.exit(1)


def _launch_app(workspace_directory: Path | None) -> None:
    from screens.launch import launch_app

    launch_app(workspace_directory)


def _run_command() -> None:
    reduce_garbage_collection()
    from typer import Abort, TyperException

    from workbench.cli.root import app

    try:
        sys.exit(app(prog_name="workbench", standalone_mode=False))
    except TyperException as error:
        message = error.format_message().replace("Value error, ", "")
        if misplaced := re.match(r"No such option: (--as|-w|--workspace)\b", message):
            message = f"{misplaced[1]} goes before the command: workbench {misplaced[1]} … COMMAND."
        print_stderr(f"{message} (See --help.)")
        sys.exit(2)
    except Abort:
        sys.exit(1)
    finally:
        stop_progress()
