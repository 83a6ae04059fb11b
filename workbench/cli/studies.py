"""`workbench compare` and `workbench study`: statistical comparisons of models."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from workbench.cli import completion, options
from workbench.cli.options import (
    DetachFlag,
    JsonFlag,
    OverwriteFlag,
    add_job_options,
    print_write_result,
)
from workbench.cli.output import (
    make_waiter,
    print_json,
    print_result,
    print_stderr,
    print_table,
    print_text,
    progress_bar,
)

if TYPE_CHECKING:
    from workbench.comparison.report import Report

app = options.create_group("Compare model variants (arms) across folds and seeds.")

StudyArgument = Annotated[
    str,
    typer.Argument(metavar="STUDY", help="A study.", autocompletion=completion.complete_studies),
]
DatasetsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--dataset",
        help="A dataset to use instead of the recipe's, or NAME=OTHER to replace one of them.",
        autocompletion=completion.complete_datasets,
    ),
]
MetricOption = Annotated[
    str | None,
    typer.Option(help="The metric, such as macro_f1. By default the task's primary metric."),
]
ReportFormatOption = Annotated[
    Literal["text", "markdown", "latex", "csv", "json"], typer.Option(help="The report format.")
]
OutputDirectoryOption = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Write all report formats and figures to this directory."),
]
FigureFormatOption = Annotated[
    Literal["svg", "png"], typer.Option(help="The figure format, with --out.")
]
BreakdownOption = Annotated[
    str | None,
    typer.Option(metavar="COL", help="Break the metric down by this column, or by `length`."),
]
ConfusionFlag = Annotated[bool, typer.Option("--confusion", help="Add confusion counts.")]
ExampleRowsOption = Annotated[
    int, typer.Option(min=0, help="Add this many rows that only one of the two predicts correctly.")
]


def compare_runs(
    context: typer.Context,
    runs: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN RUN...",
            help="Two or more runs. The first is the baseline.",
            autocompletion=completion.complete_runs,
        ),
    ],
    dataset: Annotated[
        str | None,
        typer.Option(
            help="The dataset. By default that of the runs.",
            autocompletion=completion.complete_datasets,
        ),
    ] = None,
    split: Annotated[
        str | None,
        typer.Option(
            help="The split. By default dev, test or the first.",
            autocompletion=completion.complete_splits,
        ),
    ] = None,
    metric: MetricOption = None,
    format: ReportFormatOption = "text",
    out: OutputDirectoryOption = None,
    overwrite: OverwriteFlag = False,
    figures: FigureFormatOption = "svg",
    by: BreakdownOption = None,
    confusion: ConfusionFlag = False,
    rows: ExampleRowsOption = 0,
    as_json: JsonFlag = False,
) -> None:
    """Compare runs on the same rows, with significance tests."""
    from workbench.api import Workspace

    workspace = options.open_workspace_as(Workspace, context)
    comparison = workspace.compare(
        *runs, dataset=dataset, split=split, metric=metric, wait=make_waiter(workspace)
    )
    format = "json" if as_json else format
    _print_report(
        comparison, format, out, figures, details=(by, confusion, rows), overwrite=overwrite
    )


@app.command("list")
def list_studies(context: typer.Context, as_json: JsonFlag = False) -> None:
    """List the workspace's studies and the built-in recipes."""
    from workbench.studies.recipe_source import get_recipe_title, load_builtin_recipes
    from workbench.studies.study import describe_states, get_jobs_by_directory, list_studies

    workspace = options.open_workspace(context)
    all_studies = list_studies(workspace)
    jobs = get_jobs_by_directory(workspace) if all_studies else {}
    study_states = [(study, study.states(jobs)) for study in all_studies]
    recipe_titles = {name: get_recipe_title(text) for name, text in load_builtin_recipes().items()}
    if as_json:
        study_items = [
            {"name": study.name, "title": study.title, "ready": False, "steps": states}
            for study, states in study_states
        ]
        recipe_items = [
            {"name": name, "title": title, "ready": True} for name, title in recipe_titles.items()
        ]
        print_json(study_items + recipe_items)
        return
    rows = [(study.name, describe_states(states), study.title) for study, states in study_states]
    rows += [(name, "built-in recipe", title) for name, title in recipe_titles.items()]
    print_table(["name", "state", ""], rows)


@app.command("new")
def create_recipe(
    context: typer.Context,
    recipe: Annotated[
        str,
        typer.Argument(
            help="A built-in recipe, from `study list`.", autocompletion=completion.complete_recipes
        ),
    ],
    file: Annotated[
        Path | None, typer.Argument(help="The output file. By default RECIPE.toml.")
    ] = None,
    datasets: DatasetsOption = None,
    overwrite: OverwriteFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Copy a built-in recipe to a file that you can edit."""
    from workbench.studies.recipe_source import copy_recipe
    from workbench.workspace.base import resolve_root

    file = file or Path(f"{recipe}.toml")
    copy_recipe(recipe, file, datasets or [], resolve_root(context.obj), overwrite=overwrite)
    message = f"Wrote {file}. Start it with `workbench study run {file}`."
    print_write_result(file, as_json, {"file": str(file)}, message)


@app.command("run")
@add_job_options
def run_study(
    context: typer.Context,
    recipe: Annotated[
        str,
        typer.Argument(
            help="A TOML file, a study, or a built-in recipe.",
            autocompletion=completion.complete_recipes,
        ),
    ],
    scale: Annotated[
        str | None, typer.Option(help="The recipe's scale, such as quick. By default paper.")
    ] = None,
    datasets: DatasetsOption = None,
    name: Annotated[
        str | None, typer.Option(help="The study's name. By default the recipe's, with the scale.")
    ] = None,
    plan_only: Annotated[bool, typer.Option("--plan", help="Only print the plan.")] = False,
    detach: DetachFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Print a study's plan, and run its missing or changed steps."""
    from workbench.studies.launch import launch_study, plan_study
    from workbench.studies.recipe_source import find_recipe_source
    from workbench.studies.study import describe_states

    workspace = options.open_workspace(context)
    source = find_recipe_source(workspace, recipe, name=name, scale=scale, datasets=datasets or ())
    plan = plan_study(workspace, source)
    summary = {
        "study": source.name,
        "steps": len(plan.steps),
        "to_do": len(plan.get_missing_steps()),
    }
    if plan_only:
        print_result(as_json, summary, "\n".join(plan.format_lines()))
        return
    print_stderr("\n".join(plan.format_lines()))
    study = launch_study(workspace, source, plan)
    if detach:
        print_result(
            as_json, summary, f"Queued {study.name}. See `workbench study report {study.name}`."
        )
        return
    try:
        with progress_bar(study.name) as set_progress:
            study.wait(
                lambda states: set_progress(
                    states["done"] / states.total(), describe_states(states)
                )
            )
    except KeyboardInterrupt:
        print_stderr(f"{study.name} continues. `workbench study cancel {study.name}` stops it.")
        raise
    _print_report(study.report(), "json" if as_json else "text", extra_fields=summary)
    states = study.states()
    if states["done"] < states.total():
        print_stderr(f"{study.name}: {describe_states(states)}. Running it again tries the rest.")
        raise typer.Exit(1)


@app.command("report")
def show_report(
    context: typer.Context,
    name: StudyArgument,
    metric: MetricOption = None,
    format: ReportFormatOption = "text",
    out: OutputDirectoryOption = None,
    overwrite: OverwriteFlag = False,
    figures: FigureFormatOption = "svg",
    by: BreakdownOption = None,
    confusion: ConfusionFlag = False,
    rows: ExampleRowsOption = 0,
    as_json: JsonFlag = False,
) -> None:
    """Report a study's finished fits, against the current labels."""
    from workbench.studies.study import find_study

    study = find_study(options.open_workspace(context), name)
    study_report = study.report(metric)
    format = "json" if as_json else format
    _print_report(
        study_report, format, out, figures, details=(by, confusion, rows), overwrite=overwrite
    )


@app.command("cancel")
def cancel_study(context: typer.Context, name: StudyArgument, as_json: JsonFlag = False) -> None:
    """Cancel a study's jobs. `study run` resumes them."""
    from workbench.studies.study import find_study

    study = find_study(options.open_workspace(context), name)
    step_count = study.cancel()
    study.wait()
    print_result(as_json, {"cancelled": step_count}, f"Cancelled {step_count:,} of {name}'s steps.")


@app.command("delete")
def delete_study(context: typer.Context, name: StudyArgument, as_json: JsonFlag = False) -> None:
    """Delete a study, and the fits that no other study uses."""
    from workbench.studies.study import find_study

    find_study(options.open_workspace(context), name).delete()
    print_result(as_json, {"deleted": name}, f"Deleted {name}.")


def _print_report(
    report: "Report",
    format: str,
    output_directory: Path | None = None,
    figure_format: str = "svg",
    *,
    extra_fields: Mapping[str, object] = {},
    details: tuple[str | None, bool, int] = (None, False, 0),
    overwrite: bool = False,
) -> None:
    """Print a report, and optionally write it to a directory.

    Args:
        report: The comparison or study report.
        format: The format to print.
        output_directory: Where to write all formats and the figures.
        figure_format: `svg` or `png`.
        extra_fields: Additional top-level keys for the JSON output.
        details: The values of --by, --confusion and --rows.
        overwrite: Whether to replace existing files.
    """
    if format == "csv" and any(details):
        raise typer.BadParameter("CSV has a line for each fit. For the details, give --json.")
    report = report.detailed(*details)
    paths = []
    if output_directory:
        paths = report.write(output_directory, figure_format, overwrite=overwrite)
    output = {**extra_fields, **report.to_json()} if format == "json" else report.render(format)
    if paths:
        print_stderr(f"Wrote {', '.join(path.name for path in paths)} in {output_directory}.")
    if isinstance(output, str):
        print_text(output.rstrip())
    else:
        print_json(output)
