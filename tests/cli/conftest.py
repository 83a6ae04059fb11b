import json
import sys

import pytest

from workbench.cli import main


@pytest.fixture
def run_cli(working_directory, monkeypatch, capfd):
    """Return a function that runs a command in-process and returns (status, stdout, stderr)."""
    (working_directory / "jobs").mkdir()
    (working_directory / "jobs/__init__.py").write_text(
        "raise SystemExit('the wrong jobs package')"
    )

    def run_cli(command):
        monkeypatch.setattr(sys, "argv", ["workbench", *command.split()])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code or 0, *capfd.readouterr()

    return run_cli


@pytest.fixture
def run_json(run_cli):
    def run_json(command):
        status, output, errors = run_cli(f"{command} --json")
        assert status == 0, errors
        return json.loads(output)

    return run_json
