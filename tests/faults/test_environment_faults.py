"""Tests of a full disk, a read-only or moved workspace, a newer format, a race and a crash."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.faults.test_kills import COMMAND
from tests.jobs.harness import QueueHarness, wait_until
from workbench import UserError, Workspace


def read_files(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def run_in_mount_namespace(script):
    """Run a shell script in a private mount namespace, with `w` as the workbench command.

    Return the output, split so that each part after the first starts with an exit status.
    """
    unshare = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("needs a mount namespace")
    script = f'w() {{ {" ".join(COMMAND)} "$@" 2>&1; echo "status $?"; }}\n{script}'
    result = subprocess.run([*unshare, "sh", "-c", script], capture_output=True, text=True)
    assert "Traceback" not in result.stdout and not result.stderr
    return result.stdout.split("status ")


def test_a_full_disk_fails_writes_loses_nothing_and_recovers_when_space_is_freed(trained):
    outputs = run_in_mount_namespace("""
        mkdir small; mount -t tmpfs -o size=32m none small; cp -a .workbench small; cd small
        w label set films 0 odd
        cat /dev/zero > filler 2>/dev/null
        w label apply films good --search film
        w train films --model ngram
        w data export films out.jsonl
        rm filler
        w label stats films
        w train films --model ngram
        ls -A""")
    assert [output[0] for output in outputs[1:]] == list("011100")
    assert "Not saved: No space left" in outputs[1] and "No space" in outputs[2]
    assert "Version 1." in outputs[4] and "out.jsonl" not in outputs[-1]


def test_a_read_only_workspace_can_be_read_and_refuses_changes(trained):
    trained.queue.pause()
    trained.train("films", "ngram")
    QueueHarness(trained.root).kill_supervisor()
    outputs = run_in_mount_namespace("""
        mount --bind .workbench .workbench; mount -o remount,bind,ro .workbench
        w jobs list; w eval ngram-1 films; w label queue films --split dev; w backup all.tar
        w label set films 0 odd; w train films --model ngram""")
    assert [output[0] for output in outputs[1:]] == list("000011")
    assert "Not saved: Read-only" in outputs[4] and "read" in outputs[5].lower()


def test_a_job_resumes_at_the_new_path_after_its_workspace_is_moved(workspace, working_directory):
    job = workspace.run_command(["sh", "-c", "touch ready; test -e go || sleep 60"])
    wait_until((working_directory / "ready").exists)
    process = workspace.queue.get(job.id).process
    workspace.root.rename("moved")
    wait_until(lambda: not process.is_alive())
    (working_directory / "go").touch()
    queue = Workspace.open("moved").queue
    assert queue.wait(job.id).state == "interrupted"
    assert queue.wait(queue.resume(job.id).id).state == "done"
    assert not workspace.root.exists()


def test_clients_that_start_at_once_get_one_supervisor_and_each_job_runs_once(
    workspace, working_directory
):
    workspace.configure()
    command = [*COMMAND, "jobs", "run", "--", "sh", "-c", "ps -o ppid= -p $PPID >> supervisors"]
    clients = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(4)]
    assert [client.wait() for client in clients] == [0] * 4
    supervisors = (working_directory / "supervisors").read_text().split()
    assert (len(supervisors), len(set(supervisors))) == (4, 1)


def test_a_workspace_of_a_newer_version_is_refused_and_untouched(trained):
    with closing(sqlite3.connect(trained.root / "workspace.db")) as db:
        db.execute("PRAGMA user_version = 99")
    before = read_files(trained.root)
    with pytest.raises(UserError, match="Upgrade"):
        Workspace.open()
    for arguments in (["clean"], ["jobs", "pause"], ["config", "cpus=1"]):
        assert b"Upgrade" in subprocess.run([*COMMAND, *arguments], capture_output=True).stderr
    assert read_files(trained.root) == before


CRASH_SCRIPT = """
import screens.data.screen, workbench.cli
def fail(self):
    token = "hunter" + "2"
    raise ZeroDivisionError
screens.data.screen.DataScreen.action_order = fail
workbench.cli.main()
"""


def test_a_crash_restores_the_terminal_and_leaves_a_report_without_secrets(
    trained, working_directory
):
    import pexpect

    app = pexpect.spawn(
        sys.executable,
        ["-P", "-c", CRASH_SCRIPT],
        env=os.environ | {"TMPDIR": str(working_directory)},
    )
    app.expect("rows")
    app.send("o")
    app.expect(r"(?s)(.*)The report is in (\S+txt)")
    before = app.match[1]
    report = Path(app.match[2].decode())
    assert b"\x1b[?1049l" in before and b"\x1b[?25h" in before and b"hunter2" not in before
    assert app.getecho() and app.wait() == 1
    assert "in fail" in report.read_text() and "hunter2" not in report.read_text()
