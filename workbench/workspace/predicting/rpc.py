"""Remote procedure calls to a subprocess over pipes, with one line of JSON in each direction."""

import asyncio
import json
import os
import sys
from collections.abc import Callable
from typing import Any

from jobs.errors import UserError

MAX_RESPONSE_SIZE = 2**28


class RpcSubprocess:
    """The client of a subprocess that runs `module`. It starts on demand, and restarts if dead."""

    def __init__(self, module: str) -> None:
        self._module = module
        self._process: asyncio.subprocess.Process | None = None
        self._reaper: asyncio.Task[None] | None = None
        self._lock = asyncio.Lock()

    async def call(self, request: list[Any], on_response: Callable[[Any], object] = id) -> Any:
        """Send the arguments in `request` to the subprocess's handler, and return its result.

        A caller that is cancelled while it waits for the lock sends nothing. Once the request is
        sent, `on_response` receives the result even if the caller is cancelled.

        Raises:
            UserError: The handler raised `UserError` or `OSError`, or the subprocess died.
        """
        await self._lock.acquire()
        # A sent request must complete, or the next caller would receive its response.
        reply = await asyncio.shield(self._complete_call(request, on_response))
        if "error" in reply:
            raise UserError(reply["error"])
        return reply["answer"]

    async def _complete_call(self, request: list[Any], on_response: Callable[[Any], object]) -> Any:
        try:
            reply = await self._send_and_receive(json.dumps(request))
            if "answer" in reply:
                on_response(reply["answer"])
            return reply
        except OSError, ValueError:
            self.close()
            return {"error": "The model's process ended. `workbench predict` would say why."}
        finally:
            self._lock.release()

    async def _send_and_receive(self, request: str) -> dict[str, Any]:
        if self._process is None or self._process.returncode is not None:
            self._process = await asyncio.create_subprocess_exec(
                sys.executable,
                "-P",
                "-m",
                self._module,
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.DEVNULL,
                env={**os.environ, "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"},
                limit=MAX_RESPONSE_SIZE,
            )
            self._reaper = asyncio.create_task(_reap(self._process))
        stdin = self._process.stdin
        stdout = self._process.stdout
        assert stdin and stdout
        stdin.write(request.encode() + b"\n")
        await stdin.drain()
        return dict(json.loads(await stdout.readline()))

    def close(self) -> None:
        """Kill the subprocess, if it is running."""
        if self._process and self._process.returncode is None:
            self._process.kill()
        self._process = None


async def _reap(process: asyncio.subprocess.Process) -> None:
    """Wait for `process`, since pipes that outlive the event loop print a traceback at exit."""
    try:
        await process.wait()
    except asyncio.CancelledError:
        if process.returncode is None:
            process.kill()
        await process.wait()
        raise


def serve(handler: Callable[..., object]) -> None:
    """Run in the subprocess: call `handler` for each request until standard input closes."""
    os.nice(5)
    # Libraries print; only responses may reach the pipe.
    response_stream = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        try:
            reply = {"answer": handler(*json.loads(line))}
        except (UserError, OSError) as error:
            reply = {"error": str(error)}
        print(json.dumps(reply), file=response_stream, flush=True)
