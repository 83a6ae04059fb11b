"""The commands keep their option names and their JSON keys. New ones may be added."""

import json
import pkgutil
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from typer.main import get_command

DIRECTORY = Path(__file__).parent
GENERATED_ROW = {
    "text": "a good film",
    "original": "a fine film",
    "status": "ok",
    "generated_by": "model",
    "pair_id": "0",
}


def read_json(name):
    return json.loads((DIRECTORY / name).read_text())


def get_key_paths(value, prefix=""):
    """Return the paths of all keys in a JSON value, such as `splits.train` and `[].name`."""
    paths = set()
    if isinstance(value, dict):
        for key, item in value.items():
            path = f"{prefix}.{key}".removeprefix(".")
            paths |= get_key_paths(item, path) | {path}
    elif isinstance(value, list):
        for item in value:
            paths |= get_key_paths(item, f"{prefix}[]")
    return paths


def get_option_names(command, path="workbench"):
    """Return the option names of `command` and of its subcommands, by command path."""
    names = [name for option in command.params for name in option.opts + option.secondary_opts]
    names_by_path = {path: [name for name in names if name.startswith("-")]}
    for name, subcommand in getattr(command, "commands", {}).items():
        names_by_path |= get_option_names(subcommand, f"{path} {name}")
    return names_by_path


def find_missing(expected, actual):
    """Return the names in each list of `expected` that `actual` lacks under the same key."""
    missing = {key: sorted(set(names) - set(actual[key])) for key, names in expected.items()}
    return {key: names for key, names in missing.items() if names}


@pytest.fixture
def run_command(working_directory, monkeypatch, capfd):
    """Run a command in this process, and return its output parsed as JSON."""

    def run(command):
        monkeypatch.setattr(sys, "argv", ["workbench", *shlex.split(command)])
        with pytest.raises(SystemExit) as exit_info:
            pkgutil.resolve_name("workbench.cli:main")()
        output, errors = capfd.readouterr()
        assert not exit_info.value.code, f"{command}: {errors}"
        if command.startswith("predict"):
            return [json.loads(line) for line in output.splitlines()]
        return json.loads(output)

    return run


def test_commands_keep_their_options():
    actual = get_option_names(get_command(pkgutil.resolve_name("workbench.cli.root:app")))
    assert find_missing(read_json("command-options.json"), actual) == {}


def test_models_keep_their_options(run_command):
    actual = {
        model["name"]: [option["key"] for option in model["options"]]
        for model in run_command("models --json")
    }
    assert find_missing(read_json("model-options.json"), actual) == {}


def test_commands_keep_their_json_keys(
    resumed_workspace, run_command, working_directory, monkeypatch
):
    """The commands run in the order of `json-keys.json`, and later ones need earlier ones."""
    monkeypatch.setenv("WORKBENCH_ANNOTATOR", "first")  # restores it after `--as`
    shutil.copytree(resumed_workspace.root.parent, working_directory, dirs_exist_ok=True)
    (working_directory / "pairs.jsonl").write_text(json.dumps(GENERATED_ROW))
    expected = read_json("json-keys.json")
    actual = {command: get_key_paths(run_command(command)) for command in expected}
    assert find_missing(expected, actual) == {}
