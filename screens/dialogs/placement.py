"""Forms for job placement: the shared "run on" field, workspace defaults and commands."""

import shlex

from textual.app import ComposeResult

from jobs.errors import UserError
from jobs.job import Job
from jobs.placement import LOCAL, PLACEMENT_SETTINGS, SLURM, load_job_config
from screens.widgets.form import Field, Form
from workbench.workspace.base import BaseWorkspace

PLACEMENT_FIELD = "run on"


def make_placement_field(workspace: BaseWorkspace) -> Field:
    """Return the field that overrides the workspace's default placement for one job."""
    defaults = " ".join(f"{key}={value}" for key, value in load_job_config(workspace.root).items())
    help_text = "local or slurm, and settings such as partition=gpu gpus=2 time=8h priority=1."
    return Field(
        PLACEMENT_FIELD, help=help_text, placeholder=defaults.replace("executor=", "") or LOCAL
    )


def apply_placement(workspace: BaseWorkspace, values: dict[str, str]) -> BaseWorkspace:
    """Return `workspace` with the placement that was entered in the "run on" field."""
    settings = (word.rpartition("=") for word in values[PLACEMENT_FIELD].split())
    return workspace.on(**{key or "executor": value for key, _, value in settings})


class ConfigForm(Form[bool]):
    """Edits the workspace's default job placement."""

    def __init__(self, workspace: BaseWorkspace) -> None:
        super().__init__("Where this workspace's jobs run", "save")
        self._workspace = workspace

    def compose_fields(self) -> ComposeResult:
        settings = {"executor": LOCAL} | load_job_config(self._workspace.root)
        for key, setting in PLACEMENT_SETTINGS.items():
            choices = [LOCAL, SLURM] if key == "executor" else []
            yield Field(key, str(settings.get(key, "")), setting.help, choices)

    def process_values(self, values: dict[str, str]) -> bool:
        self._workspace.configure(**values)
        return True


class CommandForm(Form[Job]):
    """Queues a command. `template` is an earlier job whose command is prefilled."""

    def __init__(self, workspace: BaseWorkspace, template: Job | None = None) -> None:
        super().__init__("Run a command", "queue")
        self._workspace = workspace
        self._template = template

    def compose_fields(self) -> ComposeResult:
        command = shlex.join(self._template.payload["command"]) if self._template else ""
        yield Field(
            "command", command, "Such as python train.py --lr 1e-4. It runs without a shell."
        )
        yield Field("name", help="By default the script's.")
        yield make_placement_field(self._workspace)

    def process_values(self, values: dict[str, str]) -> Job:
        try:
            arguments = shlex.split(values["command"])
        except ValueError as error:
            raise UserError(f"The command cannot be read. {error}.") from None
        return apply_placement(self._workspace, values).run_command(
            arguments, values["name"] or None
        )
