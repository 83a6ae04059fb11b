"""The command tree, the global options, and `workbench open` and `workbench keys`."""

import json
import os
from pathlib import Path
from typing import Annotated

import typer

from workbench.cli import (
    corpus,
    data,
    jobs,
    kg,
    label,
    label_admin,
    models,
    options,
    runs,
    studies,
    upkeep,
)
from workbench.cli.options import JsonFlag, add_job_options
from workbench.cli.output import print_result

app = options.create_group(
    "Import data, train and monitor NLP models, correct labels and retrain. "
    "With no command, open the terminal app."
)


@app.callback(invoke_without_command=True)
def apply_global_options(
    context: typer.Context,
    workspace: Annotated[
        Path | None,
        typer.Option(
            "--workspace",
            "-w",
            metavar="DIR",
            help="The workspace. By default the nearest .workbench directory.",
        ),
    ] = None,
    who: Annotated[
        str | None,
        typer.Option("--as", metavar="NAME", help="The annotator name to record on corrections."),
    ] = None,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    context.obj = workspace
    if who:
        from workbench.workspace.corrections.entries import ANNOTATOR_VARIABLE

        os.environ[ANNOTATOR_VARIABLE] = who
    if version:
        from importlib import metadata

        print(metadata.version("nlp-workbench"))
        raise typer.Exit
    if context.invoked_subcommand is None:
        from screens.launch import launch_app

        launch_app(workspace)


@app.command("open")
def open_file(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="A data file, or a directory of text files.")],
) -> None:
    """Import a file or directory and browse it in the app."""
    from screens.launch import launch_app

    launch_app(context.obj, file)


@app.command("keys")
def list_keys(as_json: JsonFlag = False) -> None:
    """List the app's key bindings, in the format of keys.toml."""
    from screens.keys import get_keymap_path, group_bindings_by_id, load_keymaps, validate_keymap
    from screens.navigation import SCREEN_NAMES
    from screens.registry import get_screen_class

    user_keymaps = load_keymaps(SCREEN_NAMES)
    keys_by_screen = {}
    for screen in SCREEN_NAMES:
        bindings = get_screen_class(screen).get_ordered_bindings()
        overrides = validate_keymap(screen, bindings, user_keymaps.get(screen, {}))
        keys_by_id = {
            binding_id: [binding.key for binding in group]
            for binding_id, group in group_bindings_by_id(bindings).items()
        }
        keys_by_id |= {binding_id: value.split(",") for binding_id, value in overrides.items()}
        keys_by_screen[screen] = keys_by_id
    lines = [f"# To change a key, put its line under its screen in {get_keymap_path()}"]
    for screen, keys_by_id in keys_by_screen.items():
        lines.append(f"\n[{screen}]")
        lines += [f"{binding_id} = {json.dumps(value)}" for binding_id, value in keys_by_id.items()]
    print_result(as_json, keys_by_screen, "\n".join(lines))


# `--help` lists commands in the order of registration.
app.command("train")(add_job_options(models.train_model))
app.command("predict")(models.predict_rows)
app.command("eval")(models.evaluate_run)
app.command("compare")(studies.compare_runs)
app.command("bias")(corpus.measure_bias)
app.command("models")(models.list_models)

data.app.command("audit")(corpus.audit_dataset)
data.app.command("profile")(corpus.profile_corpora)
data.app.command("transform")(corpus.transform_dataset)
data.app.command("generate")(add_job_options(corpus.generate_dataset))
data.app.command("pairs")(corpus.show_pairs)
label.app.add_typer(label_admin.app)

app.add_typer(upkeep.app)
app.add_typer(data.app, name="data")
app.add_typer(label.app, name="label")
app.add_typer(kg.app, name="kg")
app.add_typer(runs.app, name="runs")
app.add_typer(studies.app, name="study")
app.add_typer(jobs.app, name="jobs")
