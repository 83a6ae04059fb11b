"""Transfer of the submitting client's environment variables to its jobs.

An environment holds tokens and passwords, so it is sent through a private Unix socket and stays in
the supervisor's memory. A few non-secret variables are also stored with the job, for a supervisor
that was restarted or that runs on another host.
"""

import hashlib
import json
import os
import socket
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

STORED_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "HF_DATASETS_CACHE",
    "HF_DATASETS_OFFLINE",
    "HF_ENDPOINT",
    "HF_HOME",
    "HF_HUB_CACHE",
    "HF_HUB_OFFLINE",
    "PYTHONPATH",
    "PATH",
    "LD_LIBRARY_PATH",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "TORCH_HOME",
    "XDG_CACHE_HOME",
)
CREDENTIALS_VARIABLE = "WORKBENCH_CREDENTIAL_HASHES"
SOCKET_NAME = "mailbox"
MAX_TEMPORARY_DIRECTORY_LENGTH = 64  # A socket's whole path must fit in 104 bytes.
TIMEOUT_SECONDS = 2


def get_storable_variables() -> dict[str, str]:
    """Return the environment variables that are safe to store, and hashes of the credentials."""
    settings = {name: os.environ[name] for name in STORED_VARIABLES if name in os.environ}
    if fingerprints := _fingerprint_credentials():
        settings[CREDENTIALS_VARIABLE] = " ".join(fingerprints.values())
    return settings


def restore_variables(settings: Mapping[str, str]) -> dict[str, str]:
    """Return this process's environment, with a job's stored `settings` in place of its own.

    An API key or token is kept only if the job's submitter had the same one. A different one could
    belong to another service than the one that the job calls.
    """
    known = settings.get(CREDENTIALS_VARIABLE, "").split()
    foreign = [name for name, value in _fingerprint_credentials().items() if value not in known]
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name not in (*STORED_VARIABLES, *foreign)
    }
    return {"PATH": os.environ.get("PATH", os.defpath), **inherited, **settings}


def _fingerprint_credentials() -> dict[str, str]:
    """Return a 32-bit hash of each variable that is named like an API key or a token."""
    return {
        name: hashlib.sha256(os.fsencode(f"{name}={value}")).hexdigest()[:8]
        for name, value in os.environ.items()
        if "KEY" in name or "TOKEN" in name.split("_")
    }


def get_working_directory(variables: Mapping[str, str], root: Path) -> Path:
    """Return the client's working directory, or `root` if it no longer exists."""
    path = Path(variables.get("PWD", root))
    return path if path.is_dir() else root


def open_listener() -> socket.socket:
    """Return a listening Unix socket in a directory that only this user can access."""
    is_short = len(os.fsencode(tempfile.gettempdir())) <= MAX_TEMPORARY_DIRECTORY_LENGTH
    socket_directory = tempfile.mkdtemp(prefix="workbench-", dir=None if is_short else "/tmp")
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(Path(socket_directory, SOCKET_NAME)))
    listener.listen(socket.SOMAXCONN)
    return listener


def remove_listener(address: str) -> None:
    """Remove the socket at `address` and its directory, ignoring errors."""
    with suppress(OSError):
        if Path(address).is_socket():
            Path(address).unlink()
            Path(address).parent.rmdir()


def send_variables(address: str, job_ids: list[int]) -> None:
    """Send this process's environment for `job_ids` to the supervisor's socket.

    Errors are ignored, since the jobs can fall back on their stored settings.
    """
    with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        if Path(address).parent.lstat().st_uid != os.getuid():
            return
        message = json.dumps([job_ids, {**os.environ, "PWD": str(Path.cwd())}]).encode()
        # If the buffer holds the whole message, a supervisor that is starting cannot block us.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2 * len(message) + 4096)
        connection.settimeout(TIMEOUT_SECONDS)
        connection.connect(address)
        connection.sendall(message)


def receive_variables(listener: socket.socket) -> dict[int, dict[str, str]]:
    """Return the environments that were sent since the last call, by job id."""
    received: dict[int, dict[str, str]] = {}
    listener.setblocking(False)
    while True:
        try:
            connection, _ = listener.accept()
        except BlockingIOError:
            return received
        connection.settimeout(TIMEOUT_SECONDS)
        with connection, connection.makefile("rb") as stream, suppress(OSError, ValueError):
            job_ids, environment = json.load(stream)
            received |= dict.fromkeys(job_ids, environment)
