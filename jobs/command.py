"""Jobs that run an arbitrary command."""

import errno
import os
import secrets
import shlex
import shutil
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

from jobs.context import Context, Stopped
from jobs.errors import UserError
from jobs.files import read_tail
from jobs.job import EVENTS_FILE, LOG_FILE, Request
from jobs.outcome import infer_outcome

KIND = "command"
SHELL_HINT = " For pipes and variables, give: sh -c '…'"
# It holds a single module, so adding it to PYTHONPATH exposes no other workbench module.
SCRIPT_HELPERS_DIRECTORY = Path(__file__).parent / "for_scripts"


def make_command_request(command: Sequence[str], name: str | None = None) -> Request:
    """Build the request for a command.

    Args:
        command: The program and its arguments. No shell interprets them.
        name: The job's name. By default, the file name of the script or program.

    Raises:
        UserError: The program is not found, or `command` is empty or uses shell syntax.
    """
    if isinstance(command, str) or not command:
        raise UserError("Give a program and its arguments, as in: jobs run -- python train.py")
    if not (program := shutil.which(command[0])):
        if Path(command[0]).is_file():
            interpreter = "python" if command[0].endswith(".py") else "sh"
            raise UserError(
                f"{command[0]} is no program on your PATH. Try: {interpreter} {command[0]}"
            )
        hint = SHELL_HINT if " " in command[0] or "=" in command[0] else ""
        raise UserError(f"There is no program {command[0]!r}.{hint}")
    if operators := {">", ">>", "2>&1", "|", "&&"}.intersection(command[1:]):
        raise UserError(
            f"A command runs in no shell, so {min(operators)} would be an argument.{SHELL_HINT}"
        )
    scripts = (Path(argument).name for argument in command if argument.endswith((".py", ".sh")))
    payload = {"command": [str(Path(program).absolute()), *command[1:]], "cwd": str(Path.cwd())}
    return Request(
        name=name or next(scripts, Path(program).name),
        kind=KIND,
        target="command",
        payload=payload,
        folder=f"commands/{secrets.token_hex(4)}",
        gpu=True,
        placeable=True,
        divisible=True,
    )


def run(context: Context) -> None:
    """Run the command. A stop signal goes to the process group, so the command receives it too."""
    command = context.payload["command"]
    stopped = []
    print("$", shlex.join(command), flush=True)
    paths = filter(None, [os.environ.get("PYTHONPATH"), str(SCRIPT_HELPERS_DIRECTORY)])
    variables = {
        "PYTHONUNBUFFERED": "1",
        **os.environ,
        "PYTHONPATH": os.pathsep.join(paths),
        "PWD": context.payload["cwd"],
        "WORKBENCH_EVENTS": str(context.folder / EVENTS_FILE),
    }
    signal.signal(signal.SIGTERM, lambda *_: stopped.append(True))
    try:
        exit_code = subprocess.call(command, cwd=context.payload["cwd"], env=variables)
    except OSError as error:
        hint = " Does it start with a #! line?" if error.errno == errno.ENOEXEC else ""
        raise UserError(f"{error.filename}: {error.strerror}.{hint}") from None
    if stopped:
        raise Stopped
    if exit_code:
        log_tail = read_tail(context.folder / LOG_FILE, 4096).decode(errors="replace")
        last_line = log_tail.strip().splitlines()[-1]
        # If the command printed nothing, the last line is the one that echoes it.
        hint = "See the log." if last_line.startswith("$ ") else f"The log ends: {last_line[-200:]}"
        raise UserError(infer_outcome(cancelled=False, exit_code=exit_code, hint=hint).error)
