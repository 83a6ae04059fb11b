"""Implementations of the only programs that the manual's examples can call."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import typer

from tests import forking
from tests.manual import fakes
from tests.manual.pages import ROOT
from workbench.cli.root import app

PAGE_VARIABLE = "MANUAL_PAGE"
# Each pattern is searched for in "PAGE: ARGUMENTS".
PARSE_ONLY_PATTERNS = {
    r": (open .*|jobs watch|)$": "It needs a terminal. tests/test_install.py opens the app in one.",
    r"--install-completion": "It changes the shell's files.",
    r"--endpoint https": "It needs the network, and a key.",
    r"^clusters.md: (?!config)": "It needs Slurm.",
}
PLAN_ONLY_PATTERNS = {
    r"study run (detection|\w+-pretraining)": "Ninety fits or more. tests/studies runs their arms.",
}
ROOT_COMMAND = typer.main.get_command(app)


def parse_arguments(arguments):
    """Parse `arguments` as the CLI does. Return the command names and the last one's parameters."""
    command = ROOT_COMMAND
    context = None
    names = ["workbench"]
    while True:
        context = command.make_context(names[-1], list(arguments), context)
        rest = [*context._protected_args, *context.args]
        if not rest:
            return names[1:], context.params
        name, command, arguments = command.resolve_command(context, rest)
        names.append(name)


def run_workbench(arguments):
    from workbench.cli import main

    line = f"{os.environ[PAGE_VARIABLE]}: {' '.join(arguments)}"
    if "--install-completion" in arguments:
        # This option is eager: parsing it would execute it.
        return "--install-completion" not in {name for p in ROOT_COMMAND.params for name in p.opts}
    names, parameters = parse_arguments(arguments)
    if any(re.search(pattern, line) for pattern in PARSE_ONLY_PATTERNS):
        return 0
    if names == ["data", "get"]:
        return fakes.fake_download(parameters["id"])
    sys.argv = ["workbench", *arguments]
    if any(re.search(pattern, line) for pattern in PLAN_ONLY_PATTERNS):
        sys.argv.append("--plan")
    return main()


def run_python(arguments):
    """Run code or a script. For a benchmark, which takes minutes, only check its options."""
    if arguments[0] == "-c":
        return exec(arguments[1], {"__name__": "__main__"})
    if arguments[0] != "-m":
        return subprocess.call([sys.executable, *arguments])
    package, name = arguments[1].split(".")
    assert package == "benchmarks"
    source = (ROOT / package / f"{name}.py").read_text()
    options = re.findall(r"--[\w-]+", " ".join(arguments))
    return next((f"No {option}." for option in options if f'"{option}"' not in source), 0)


def check_make_target(arguments):
    assert re.search(rf"^{arguments[0]}:", (ROOT / "Makefile").read_text(), re.MULTILINE)


def check_pip_install(arguments):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = re.fullmatch(r"install (?:-e )?\.(?:\[(.+)\])?", " ".join(arguments))[1]
    assert not extras or set(extras.split(",")) <= set(project["optional-dependencies"])


PROGRAMS = {
    "workbench": run_workbench,
    "python": run_python,
    "make": check_make_target,
    "pip": check_pip_install,
    "worker": forking.run_worker,
    "pytest": lambda arguments: int(pytest.main(["-q", "--basetemp=tmp", *arguments])),
}


def run_program(argv):
    source_root = os.environ["PYTHONPATH"].split(os.pathsep)[0]
    if Path(source_root, "workbench").is_dir() and Path(source_root) != ROOT:
        # The page has modified a copy of the source tree, so import from that copy.
        sys.path.insert(0, source_root)
        for name in [name for name in sys.modules if name.split(".")[0] in ("workbench", "tests")]:
            del sys.modules[name]
    elif source_root != str(ROOT):
        sys.path.append(source_root)
    return PROGRAMS[argv[0]](argv[1:])


if __name__ == "__main__":
    forking.preload_modules()
    fakes.fill_hub_cache(Path(os.environ["HF_HUB_CACHE"]))
    forking.serve_forks(run_program)
