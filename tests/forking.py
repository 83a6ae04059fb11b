"""A fork server that runs test subprocesses with their imports preloaded.

The tests start hundreds of processes, and importing torch takes five seconds in each. A process
that delegates to a fork remains as its proxy: it forwards SIGTERM, and when either one exits, so
does the other. Proxies import this module, so only the server functions import anything slow.
"""

import json
import os
import signal
import socket
import sys
from contextlib import contextmanager

SOCKET_VARIABLE = "TEST_FORKS"
PRELOADED_LIBRARIES = [
    "matplotlib.figure",
    "pandas",
    "sklearn.ensemble",
    "sklearn.svm",
    "torch_geometric.nn",
]
# Source of a sitecustomize.py. Until the server's socket exists, workers start normally.
WORKER_SITECUSTOMIZE = f"""\
import os, sys

if "jobs.worker" in sys.orig_argv and os.path.exists(os.environ["{SOCKET_VARIABLE}"]):
    from tests.forking import delegate_to_fork

    delegate_to_fork(["worker", *sys.orig_argv[-2:]], int(sys.orig_argv[-1]))
"""


def delegate_to_fork(argv, *descriptors):
    """Run `argv` in a fork of the server, and exit with its status.

    The fork gets this process's standard streams, `descriptors`, working directory, environment
    and umask.
    """
    descriptors = [0, 1, 2, *descriptors]
    umask = os.umask(0o077)  # The umask can only be read by setting it.
    os.umask(umask)
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(os.environ[SOCKET_VARIABLE])
        socket.send_fds(server, [b"."], descriptors)
        request = [argv, descriptors, os.getcwd(), dict(os.environ), umask]  # noqa: PTH109
        server.sendall(json.dumps(request).encode() + b"\n")
        for descriptor in descriptors[3:]:
            os.close(descriptor)
        signal.signal(signal.SIGTERM, lambda *_: server.send(b"."))
        status = server.recv(3)
        if not status:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)
        os._exit(int(status))


def run_worker(arguments):
    import runpy

    sys.argv = ["jobs.worker", *arguments]
    runpy.run_module("jobs.worker", run_name="__main__")


def preload_modules():
    import gc
    import pkgutil
    from importlib import import_module

    import workbench

    gc.disable()
    project_modules = [
        module.name for module in pkgutil.walk_packages(workbench.__path__, "workbench.")
    ]
    for name in [*project_modules, *PRELOADED_LIBRARIES]:
        if not name.endswith("__main__"):
            import_module(name)
    sys.modules.pop("jobs.worker", None)
    gc.freeze()
    gc.enable()


def serve_forks(run):
    """Call `run(argv)` in a fork for each process that calls `delegate_to_fork`."""
    import fcntl
    import socketserver
    import threading
    import traceback

    class Server(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
        pass

    def watch_proxy(connection):
        while os.read(connection, 1):
            os.killpg(0, signal.SIGTERM)
        os.killpg(0, signal.SIGKILL)

    class ForkHandler(socketserver.BaseRequestHandler):
        def handle(self):
            def duplicate_above_targets(descriptor):
                return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 200)

            received_descriptors = list(
                map(duplicate_above_targets, socket.recv_fds(self.request, 1, 8)[1])
            )
            connection = duplicate_above_targets(self.request.fileno())
            request = json.loads(self.request.makefile().readline())
            argv, descriptors, directory, variables, umask = request
            for received, descriptor in zip(received_descriptors, descriptors, strict=True):
                os.dup2(received, descriptor)
            os.setpgid(0, 0)
            os.chdir(directory)
            os.umask(umask)
            os.environ.clear()
            os.environ.update(variables)
            threading.Thread(target=watch_proxy, args=[connection], daemon=True).start()
            try:
                status = run(argv)
            except SystemExit as system_exit:
                status = system_exit.code
            except Exception:
                traceback.print_exc()
                status = 1
            if isinstance(status, str):
                print(status, file=sys.stderr)
                status = 1
            sys.stdout.flush()
            os.write(connection, b"%d" % (status or 0))
            os._exit(0)

    with Server(os.environ[SOCKET_VARIABLE], ForkHandler) as server:
        print("ready", flush=True)
        server.serve_forever()


@contextmanager
def run_server(module, sitecustomize, build_variables):
    """Run `module` as the server, and yield its process and its clients' environment variables.

    The variables include those that `build_variables(directory)` returns.
    """
    import subprocess
    import tempfile
    from pathlib import Path

    # The paths of pytest's temporary directories exceed the length limit of a Unix socket.
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary)
        (directory / "sitecustomize.py").write_text(sitecustomize)
        client_variables = build_variables(directory) | {
            "PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[1]), temporary]),
            SOCKET_VARIABLE: str(directory / "socket"),
        }
        popen_options = {
            "env": os.environ | client_variables,
            "stdout": subprocess.PIPE,
            "process_group": 0,
        }
        with subprocess.Popen([sys.executable, "-u", "-m", module], **popen_options) as server:
            try:
                yield server, client_variables
            finally:
                os.killpg(server.pid, signal.SIGKILL)


if __name__ == "__main__":
    preload_modules()
    serve_forks(lambda argv: run_worker(argv[1:]))
