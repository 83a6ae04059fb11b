"""Tests of the declared dependencies, and of a built wheel outside the checkout."""

import ast
import json
import os
import re
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pexpect
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
SHIPPED_PACKAGES = ["workbench", "jobs", "screens", "assets"]
FIRST_PARTY_MODULES = {*SHIPPED_PACKAGES, "workbench_log", "tests", "benchmarks"}
RECIPE_SCALE = "\n[scales.light]\narms.encoder = false\nprotocol = { rows = 200, seeds = [0] }\n"


def get_distribution_names(requirements):
    return {canonicalize_name(Requirement(requirement).name) for requirement in requirements}


def find_imported_distributions(*directories):
    """Return the providing distributions of each library that is imported under `directories`."""
    modules = set()
    for path in (path for directory in directories for path in (ROOT / directory).rglob("*.py")):
        source = path.read_text(encoding="utf-8")
        modules |= set(re.findall(r'import_module\("(\w+)', source))
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                modules |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module.split(".")[0])
    providers = packages_distributions()
    libraries = modules - FIRST_PARTY_MODULES - sys.stdlib_module_names
    return [set(map(canonicalize_name, providers.get(name, [name]))) for name in libraries]


def test_the_dependencies_are_what_the_package_imports():
    declared = get_distribution_names(PROJECT["dependencies"] + EXTRAS["spacy"])
    used = find_imported_distributions(*SHIPPED_PACKAGES)
    assert not [providers for providers in used if not providers & declared]
    assert not declared - set().union(*used)


def test_what_tests_and_benchmarks_import_is_declared():
    declared = get_distribution_names(PROJECT["dependencies"] + EXTRAS["dev"])
    assert not [
        providers for providers in find_imported_distributions("tests") if not providers & declared
    ]
    declared |= get_distribution_names(EXTRAS["bench"])
    assert not [
        providers
        for providers in find_imported_distributions("benchmarks")
        if not providers & declared
    ]


def test_every_dependency_has_a_lower_bound():
    for requirements in (PROJECT["dependencies"], *EXTRAS.values()):
        assert not [
            requirement
            for requirement in requirements
            if ">=" not in str(Requirement(requirement).specifier)
        ]


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    """A directory with the wheel installed in it."""
    directory = tmp_path_factory.mktemp("site")
    builder = pytest.importorskip("hatchling.builders.wheel").WheelBuilder(str(ROOT))
    (wheel,) = builder.build(directory=str(directory), versions=["standard"])
    install = ["install", "-q", "--no-deps", "--no-index", "--no-compile", "--target", directory]
    subprocess.run([sys.executable, "-m", "pip", *install, wheel], check=True)
    return directory


@pytest.fixture
def installed_command(site_directory, working_directory, monkeypatch):
    """The wheel's executable, in a working directory whose packages have the same names as ours."""
    for package in ("jobs", "screens", "assets"):
        (working_directory / package).mkdir()
        (working_directory / package / "__init__.py").write_text(
            f"raise SystemExit('the wrong {package}')"
        )
    monkeypatch.setenv("PYTHONPATH", str(site_directory))
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    return str(site_directory / "bin/workbench")


def test_the_wheel_has_every_file_of_the_packages(site_directory):
    files = (
        path
        for package in SHIPPED_PACKAGES
        for path in (ROOT / package).rglob("*")
        if path.is_file()
    )
    expected = {str(path.relative_to(ROOT)) for path in files if "__pycache__" not in path.parts}
    with zipfile.ZipFile(next(site_directory.glob("*.whl"))) as wheel:
        missing = expected - set(wheel.namelist())
    assert not missing
    assert (site_directory / "workbench_log.py").is_file()


def test_the_wheel_loads_the_starter_trains_and_runs_a_recipe(
    installed_command, site_directory, working_directory
):
    def run_command(command):
        return json.loads(subprocess.check_output([installed_command, *command.split(), "--json"]))

    environment = os.environ | {"TERM": "xterm-256color"}
    with pexpect.spawn(installed_command, env=environment, dimensions=(24, 80), timeout=90) as app:
        app.expect("Try the starter set")
        app.send("s")
        app.expect("1 of")
        app.send("q")
        app.expect(pexpect.EOF)
    assert run_command("train starter --model ngram")["metrics"]["exact"] > 0.5
    run_command("study new scandinavian --dataset starter")
    with (working_directory / "scandinavian.toml").open("a") as recipe:
        recipe.write(RECIPE_SCALE)
    arms = {fit["arm"] for fit in run_command("study run scandinavian.toml --scale light")["fits"]}
    assert {"ngram", "fasttext"} <= arms
    assert list((site_directory / "jobs/__pycache__").glob("worker_process.*")), (
        "The checkout was used instead."
    )


def test_installed_packages_take_precedence_over_user_packages(
    installed_command, working_directory
):
    (working_directory / "mine.py").write_text(
        "from workbench import Workspace\n"
        "from workbench.studies.recipe_source import load_builtin_recipes\n"
        "print(Workspace.open().datasets(), *load_builtin_recipes())"
    )
    assert b"scandinavian" in subprocess.check_output([sys.executable, "mine.py"])
    assert b"[annotate]" in subprocess.check_output([sys.executable, "-m", "workbench", "keys"])


def test_import_fails_clearly_if_a_user_jobs_package_is_already_imported(
    installed_command, working_directory
):
    (working_directory / "jobs/__init__.py").write_text("")
    result = subprocess.run([sys.executable, "-c", "import jobs, workbench"], capture_output=True)
    assert b"one of yours is already imported" in result.stderr
