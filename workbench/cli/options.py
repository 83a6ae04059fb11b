"""Arguments and options that several commands share, and the functions that apply them."""

import inspect
from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from jobs.errors import UserError
from jobs.placement import LOCAL, PLACEMENT_SETTINGS, SLURM, SLURM_ONLY_KEYS
from workbench.cli import completion
from workbench.cli.output import print_result, print_stderr, start_progress

if TYPE_CHECKING:
    from workbench.workspace.base import BaseWorkspace

STDOUT_DESCRIPTOR = 1
# The key in `context.meta` that holds the values of the job options.
PLACEMENT_META_KEY = "placement"

DatasetArgument = Annotated[
    str,
    typer.Argument(metavar="NAME", help="A dataset.", autocompletion=completion.complete_datasets),
]
RunArgument = Annotated[
    str, typer.Argument(metavar="RUN", help="A run.", autocompletion=completion.complete_runs)
]
SplitOption = Annotated[
    str | None,
    typer.Option(
        "--split",
        help="The split. By default train, or else the first.",
        autocompletion=completion.complete_splits,
    ),
]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
DetachFlag = Annotated[bool, typer.Option("--detach", help="Queue the job and do not wait for it.")]
OverwriteFlag = Annotated[
    bool, typer.Option("--overwrite", help="Replace an existing file, whatever it contains.")
]

# Options for reading a data file.
TextColumnOption = Annotated[
    str | None, typer.Option(metavar="COL", help="The text column, by name or number.")
]
PairColumnOption = Annotated[
    str | None, typer.Option(metavar="COL", help="The column with the second text of a pair.")
]
LabelColumnOption = Annotated[str | None, typer.Option(metavar="COL", help="The label column.")]
GroupColumnOption = Annotated[
    str | None,
    typer.Option(metavar="COL", help="Rows with the same value in this column stay in one fold."),
]
MultiLabelFlag = Annotated[
    bool | None,
    typer.Option("--multi-label/--single-label", help="Whether a row can have several labels."),
]
FormatOption = Annotated[str | None, typer.Option(help="The file format. By default detected.")]
EncodingOption = Annotated[str | None, typer.Option(help="The text encoding. By default detected.")]
OverwriteRowsFlag = Annotated[
    bool, typer.Option("--overwrite", help="Replace a split even if rows or labels are lost.")
]
PreferOption = Annotated[
    Literal["corrections", "imported"] | None,
    typer.Option(help="The labels to keep where earlier corrections contradict the new rows."),
]


def create_group(help: str) -> typer.Typer:
    """Create a command group with plain-text help and standard tracebacks."""
    return typer.Typer(help=help, rich_markup_mode=None, pretty_exceptions_enable=False)


def add_job_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the job placement options (--slurm, --gpus and so on) to `command`.

    Their values are not passed to `command`. `open_workspace` applies them to the workspace.
    """
    slurm_option = typer.Option(
        "--slurm/--local",
        help="Where the job runs. By default as in `workbench config`.",
        show_default=False,
    )
    annotations: dict[str, Any] = {"slurm": Annotated[bool | None, slurm_option]}
    for key, setting in PLACEMENT_SETTINGS.items():
        if key != "executor":
            option = typer.Option(help=setting.help, metavar=setting.metavar)
            annotations[key] = Annotated[str | None, option]

    @wraps(command)
    def wrapper(context: typer.Context, **arguments: Any) -> None:
        settings = {key: value for key in annotations if (value := arguments.pop(key)) is not None}
        context.params = {
            key: value for key, value in context.params.items() if key not in annotations
        }
        use_slurm = settings.pop("slurm", None)
        slurm_keys = [key for key in SLURM_ONLY_KEYS if settings.get(key)]
        if use_slurm is False and slurm_keys:
            flag = slurm_keys[0].replace("_", "-")
            raise typer.BadParameter(f"--{flag} is for Slurm, not for --local.")
        if use_slurm is not None:
            settings["executor"] = SLURM if use_slurm else LOCAL
        context.meta[PLACEMENT_META_KEY] = settings
        command(context, **arguments)

    # Typer builds the options from the signature and the annotations.
    signature = inspect.signature(command)
    added_parameters = [
        inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for key, annotation in annotations.items()
    ]
    vars(wrapper)["__signature__"] = signature.replace(
        parameters=[*signature.parameters.values(), *added_parameters]
    )
    wrapper.__annotations__ = command.__annotations__ | annotations
    return wrapper


def open_workspace(context: typer.Context) -> "BaseWorkspace":
    """Open the command's workspace as the base class, which imports faster than the public API."""
    from workbench.workspace.base import BaseWorkspace

    return open_workspace_as(BaseWorkspace, context)


def open_workspace_as[W: "BaseWorkspace"](workspace_class: type[W], context: typer.Context) -> W:
    """Open the command's workspace with its job options, and start the command's progress bar."""
    start_progress(context.command_path.partition(" ")[2])
    settings = context.meta.get(PLACEMENT_META_KEY, {})
    return workspace_class.open(context.obj, missing_ok=False).on(**settings)


def parse_assignments(items: Iterable[str] | None, example: str) -> dict[str, str]:
    """Parse `KEY=VALUE` strings. If one has no `=`, raise a `UserError` that shows `example`."""
    values = {}
    for item in items or ():
        key, separator, value = item.partition("=")
        if not separator:
            raise UserError(f"{key!r} has no value. Write it as in {example}.")
        values[key.strip()] = value
    return values


def print_write_result(path: Path, as_json: bool, value: object, message: str) -> None:
    """Print the result of writing `path`. If `path` is stdout, print `message` to stderr."""
    from jobs.outputs import get_descriptor

    if get_descriptor(path) == STDOUT_DESCRIPTOR:
        print_stderr(message)
    else:
        print_result(as_json, value, message)
