"""Run each page's code blocks in order, in a workspace that has the starter set.

The default language is shell, and `text` blocks are skipped. A block that starts with `# FILE` is
written to that file. A `diff` block inserts its added lines after its context line.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pyarrow as pa
import pytest

from tests import forking
from tests.conftest import stop_jobs
from tests.manual import fakes, programs
from tests.manual.pages import PAGES, ROOT, get_code_blocks
from workbench import Workspace

pytestmark = pytest.mark.xdist_group("manual")

BASH = shutil.which("bash")
# Indented blocks that show output.
OUTPUT_BLOCK_PATTERN = re.compile(r"\s*(Rome +is far|dev\.json: Row)")
SITECUSTOMIZE = f"""{forking.WORKER_SITECUSTOMIZE}
if sys.orig_argv[-2] == "-c":
    from tests.forking import delegate_to_fork

    delegate_to_fork(["python", *sys.orig_argv[-2:]])
"""
PROXY_SCRIPT = (
    "import sys; from tests.forking import delegate_to_fork; delegate_to_fork(sys.argv[1:])"
)


def set_up_offline_shell(directory):
    for name in programs.PROGRAMS:
        command = shlex.join([sys.executable, "-S", "-P", "-c", PROXY_SCRIPT, name])
        (directory / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (directory / name).chmod(0o700)
    return {
        "PATH": str(directory),
        "CUDA_VISIBLE_DEVICES": "",
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_CACHE": str(directory / "hub"),
        "TOKENIZERS_PARALLELISM": "false",
    }


@pytest.fixture(scope="module")
def variables():
    """The environment of a shell with only `programs` on its PATH and an offline hub cache."""
    with forking.run_server("tests.manual.programs", SITECUSTOMIZE, set_up_offline_shell) as (
        server,
        client_variables,
    ):
        assert server.stdout.readline() == b"ready\n"
        yield os.environ | client_variables


@pytest.fixture(scope="module")
def starter(tmp_path_factory):
    """The workspace that the app's `s` key creates, with fewer rows."""
    workspace = Workspace.open(tmp_path_factory.mktemp("starter") / ".workbench")
    workspace.import_data(pa.Table.from_pylist(fakes.STARTER), "starter", origin="starter.jsonl")
    rows = workspace.hold_out("starter", {"dev": 0.2}).split()
    try:
        workspace.train("starter", "ngram").get_current_predictions(rows)
    finally:
        stop_jobs(workspace.root)
    return workspace.root


class ExampleRunner:
    """Runs the code blocks of one page in `directory`."""

    def __init__(self, page, directory, variables):
        self.directory = directory
        page_variables = {
            programs.PAGE_VARIABLE: page.name,
            "XDG_CONFIG_HOME": str(directory / "config"),
        }
        self.variables = variables | page_variables

    def run_block(self, block):
        language, code = block.info or "sh", block.content
        if file_header := re.match(r"(?:#|---) (\S+\.(?:py|toml))\n", code):
            path = self.directory / file_header[1]
            if file_header[1].startswith("workbench/"):
                self.copy_source_tree()
            path.write_text(apply_diff(path.read_text(), code) if language == "diff" else code)
        elif language == "toml":
            # A TOML block without a file header is the keymap, whose path is fixed.
            (self.directory / "config/workbench").mkdir(parents=True)
            (self.directory / "config/workbench/keys.toml").write_text(code)
            self.run_shell("workbench keys")
        elif language == "python":
            self.run_shell(shlex.join(["python", "-c", code]))
        elif language != "text" and not OUTPUT_BLOCK_PATTERN.match(code):
            assert language == "sh"
            self.run_shell(code)

    def run_shell(self, code):
        result = subprocess.run(
            [BASH, "-exo", "pipefail", "-c", code],
            cwd=self.directory,
            env=self.variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        print(result.stdout)
        assert result.returncode == 0, result.stdout[-2000:]

    def copy_source_tree(self):
        if not (self.directory / "workbench").exists():
            for name in ("workbench", "tests"):
                shutil.copytree(ROOT / name, self.directory / name)
            for name in ("jobs", "screens", "assets"):
                (self.directory / name).symlink_to(ROOT / name)
            shutil.copy(ROOT / "pyproject.toml", self.directory)
            self.variables["PYTHONPATH"] = f"{self.directory}:{self.variables['PYTHONPATH']}"


def apply_diff(text, diff):
    _, context_line, *added = diff.splitlines(keepends=True)
    assert text.count(context_line[1:]) == 1
    return text.replace(context_line[1:], "".join(line[1:] for line in [context_line, *added]))


def label_first_rows():
    workspace = Workspace.open()
    for index, row in enumerate(fakes.SENTENCES[:20]):
        workspace.dataset("scandi").correct(index, row["languages"])


# Steps that a page asks for in the app, keyed by the page and the index of the preceding block.
MANUAL_STEPS = {("annotating.md", 0): label_first_rows}


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if get_code_blocks(page)])
def test_the_examples_run(name, working_directory, starter, variables):
    shutil.copytree(starter, working_directory / ".workbench")
    fakes.write_files(working_directory, PAGES[name])
    runner = ExampleRunner(PAGES[name], working_directory, variables)
    for index, block in enumerate(get_code_blocks(PAGES[name])):
        runner.run_block(block)
        MANUAL_STEPS.get((name, index), lambda: None)()


@pytest.mark.parametrize(
    "code",
    [
        "workbench train starter --model ngram --epochs 3",
        "workbench data list | workbench eval ngram-1 missing",
        "workbench jobs watch --all",
        "workbench data get imbd",
        "python -m benchmarks.graph --quickly",
        "make everything",
        "ls",
    ],
)
def test_a_wrong_or_unknown_example_fails(code, working_directory, variables):
    with pytest.raises(AssertionError):
        ExampleRunner(PAGES["README.md"], working_directory, variables).run_shell(code)
