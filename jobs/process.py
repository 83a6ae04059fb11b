"""Process identity by host, pid and start time, which detects a reused pid."""

import os
import pwd
import socket
import sys
from dataclasses import dataclass
from functools import cache

CLOCK_TICK_SECONDS = 0.01


@dataclass(frozen=True)
class Process:
    """A process on any host. `start` is its start time, or None if it had already exited."""

    host: str
    pid: int
    start: float | None

    @classmethod
    def from_pid(cls, pid: int) -> Process:
        """Identify the process `pid` on this host."""
        return cls(socket.gethostname(), pid, _get_start_time(pid))

    @property
    def is_local(self) -> bool:
        return self.host == socket.gethostname()

    def is_alive(self) -> bool:
        """Return whether the process is running on this host. A remote one needs a heartbeat."""
        if not self.is_local or self.start is None:
            return False
        start = _get_start_time(self.pid)
        return start is not None and abs(start - self.start) < CLOCK_TICK_SECONDS / 2


def get_current_user() -> str:
    """Return the account name. Unlike $USER, it is the same in every shell."""
    return _get_account_name(os.getuid())


# Cached: it is called once per job, and on a cluster the lookup goes over the network.
@cache
def _get_account_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def _get_start_time(pid: int) -> float | None:
    import psutil  # Takes 30 ms, and is not needed while no job is running.

    # Linux measures from boot, and its boot time changes whenever the clock is set.
    origin = psutil.boot_time() if sys.platform == "linux" else 0.0
    try:
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else process.create_time() - origin
    except psutil.Error:
        return None
