"""Tests of progress bars on a terminal, and of a terminal that closes."""

import os
import pty
import signal
import subprocess
import sys
import termios

import pexpect

NESTED_BARS_SCRIPT = """
from workbench.cli.output import progress_bar
with progress_bar("outer"):
    input()
    with progress_bar("[inner]") as show:
        show(0.5, "half")
        input()
"""


def test_slow_work_shows_its_seconds_and_then_the_innermost_bar():
    terminal = pexpect.spawn(sys.executable, ["-c", NESTED_BARS_SCRIPT], encoding="utf-8")
    terminal.expect(r"outer .*\ds")
    terminal.sendline()
    terminal.expect(r"\[inner\] .*50% half")
    terminal.sendline()
    terminal.expect(pexpect.EOF)
    assert terminal.wait() == 0


SLOW_COMMAND_SCRIPT = """
from workbench.cli import main
from workbench.workspace.base import BaseWorkspace
BaseWorkspace.datasets = lambda self: input() and []
main()
"""


def test_a_slow_command_with_no_bar_of_its_own_shows_one_until_it_prints(working_directory):
    arguments = ["-c", SLOW_COMMAND_SCRIPT, "data", "list", "--json"]
    terminal = pexpect.spawn(sys.executable, arguments, encoding="utf-8")
    terminal.expect(r"data list .*\ds")
    terminal.sendline("go on")
    terminal.expect(r"\[\]\r\n")
    terminal.expect(pexpect.EOF)
    assert (terminal.before, terminal.wait()) == ("", 0)


def test_the_app_exits_when_its_terminal_closes_without_a_sighup(working_directory):
    master_fd, slave_fd = pty.openpty()
    termios.tcsetwinsize(slave_fd, (24, 80))
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], slave_fd)
    # In a new session, the app has no controlling terminal, so it receives no SIGHUP.
    app = subprocess.Popen([sys.executable, "-m", "workbench"], start_new_session=True, **streams)
    os.close(slave_fd)
    try:
        output = b""
        while b"starter" not in output:
            output += os.read(master_fd, 4096)
        os.close(master_fd)
        assert app.wait(30) == 128 + signal.SIGHUP
    finally:
        app.kill()


def test_typed_texts_are_answered_line_by_line(trained):
    terminal = pexpect.spawn(sys.executable, ["-m", "workbench", "predict", "ngram-1"])
    terminal.expect("Ctrl.D ends")
    terminal.sendline("a dull film")
    terminal.expect_exact('["bad"]')
    terminal.sendeof()
    terminal.expect(pexpect.EOF)
    assert terminal.wait() == 0
