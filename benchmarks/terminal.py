"""Run a program in a pseudo-terminal and emulate its screen."""

import os
import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import pexpect
import pyte


class Terminal:
    """A child process in a pseudo-terminal of `size` (columns, lines), killed on exit."""

    def __init__(
        self, argv: Sequence[str | Path], cwd: Path | None = None, size: tuple[int, int] = (80, 24)
    ) -> None:
        self.screen = pyte.Screen(*size)
        self.received_bytes = 0
        self._stream = pyte.ByteStream(self.screen)
        program, *arguments = map(str, argv)
        environment = {**os.environ, "TERM": "xterm-256color"}
        for name in ("COLUMNS", "LINES"):
            environment.pop(name, None)
        self.process = pexpect.spawn(
            program, arguments, cwd=cwd, dimensions=size[::-1], env=environment
        )
        self.process.delaybeforesend = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.close(force=True)

    @property
    def text(self) -> str:
        return "\n".join(self.screen.display)

    def send(self, keys: str) -> None:
        self.process.send(keys.encode())

    def wait_for(self, pattern: str, timeout: float = 60) -> re.Match[str]:
        """Return the first match of `pattern` on the screen, or raise `TimeoutError`."""
        deadline = time.monotonic() + timeout
        while not (match := re.search(pattern, self.text)):
            if time.monotonic() > deadline:
                raise TimeoutError(f"{pattern!r} did not appear in:\n{self.text}")
            self._stream.feed(self._read(0.1))
        return match

    def wait_for_output(self, marker: str, timeout: float = 60) -> float:
        """Return the `perf_counter` time at which the program writes `marker`.

        Screen emulation is deferred until then, so that it does not add to the measurement.
        """
        output = b""
        deadline = time.monotonic() + timeout
        while marker.encode() not in output and time.monotonic() < deadline:
            output += self._read(0.1)
        arrival_time = time.perf_counter()
        self._stream.feed(output)
        if marker.encode() not in output:
            raise TimeoutError(f"{marker!r} did not appear in:\n{self.text}")
        return arrival_time

    def read_for(self, seconds: float) -> int:
        """Read output for `seconds`, and return the number of bytes read."""
        initial_bytes = self.received_bytes
        deadline = time.monotonic() + seconds
        while (remaining := deadline - time.monotonic()) > 0:
            self._stream.feed(self._read(remaining))
        return self.received_bytes - initial_bytes

    def hang_up(self) -> None:
        """Close the terminal, as a dropped connection does, and wait for the program to exit."""
        self.process.ptyproc.fileobj.close()
        self.process.wait()

    def _read(self, timeout: float) -> bytes:
        try:
            output = self.process.read_nonblocking(1 << 16, timeout)
        except pexpect.TIMEOUT:
            return b""
        except pexpect.EOF:
            raise EOFError(f"The program ended on:\n{self.text}") from None
        self.received_bytes += len(output)
        return output
