"""`workbench runs`: list, inspect, repeat, import, export and delete training runs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from workbench.cli import completion, options
from workbench.cli.options import DetachFlag, JsonFlag, OverwriteFlag, RunArgument, add_job_options
from workbench.cli.output import (
    make_waiter,
    print_fields,
    print_json,
    print_result,
    print_table,
    print_text,
    progress_bar,
)

if TYPE_CHECKING:
    from jobs.job import Job
    from workbench.workspace.base import BaseWorkspace
    from workbench.workspace.run import Run
    from workbench.workspace.scores import SplitScores

LIST_COLUMNS = ("name", "model", "dataset", "version", "state")
SCORE_COLUMNS = ("dev", "unseen", "original", "left out")

app = options.create_group("List, inspect, import, export and delete runs.")


@app.command("again")
@add_job_options
def retrain_run(
    context: typer.Context,
    run: RunArgument,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a model option. Can be repeated."),
    ] = None,
    seed: Annotated[int | None, typer.Option(help="The random seed. By default the same.")] = None,
    name: Annotated[
        str | None, typer.Option(metavar="RUN", help="The new run's name. By default MODEL-N.")
    ] = None,
    detach: DetachFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Retrain a run on the current data, as a new run."""
    workspace = options.open_workspace(context)
    overrides = options.parse_assignments(settings, "--set lr=1e-4")
    new_run = workspace.retrain(workspace.run(run), overrides, name=name, seed=seed)
    wait_and_report(workspace, new_run, detach, as_json)


@app.command("list")
def list_runs(context: typer.Context, as_json: JsonFlag = False) -> None:
    """List the runs, scored against the current dev labels."""
    from workbench.workspace.score_reports import load_dev_scores

    workspace = options.open_workspace(context)
    runs = workspace.runs()
    jobs_by_id = {job.id: job for job in workspace.jobs()}
    with progress_bar("scoring") as set_progress:
        all_scores = load_dev_scores(
            workspace, runs, only_primary_metric=not as_json, progress=set_progress
        )
    summaries = [
        _run_to_json(run, jobs_by_id[run.job_id], scores)
        for run, scores in zip(runs, all_scores, strict=True)
    ]
    if as_json:
        print_json(summaries)
        return
    columns = {key: [summary[key] for summary in summaries] for key in LIST_COLUMNS}
    score_rows = [_format_score_cells(scores) for scores in all_scores]
    for heading in SCORE_COLUMNS:
        if heading == "dev" or any(heading in cells for cells in score_rows):
            columns[heading] = [cells.get(heading, "") for cells in score_rows]
    print_table(
        list(columns), zip(*columns.values(), strict=True), "No runs. Try `workbench train`."
    )


@app.command("show")
def show_run(context: typer.Context, name: RunArgument, as_json: JsonFlag = False) -> None:
    """Print a run's options, data, scores and library versions."""
    from workbench.workspace.score_reports import load_dev_scores

    workspace = options.open_workspace(context)
    run = workspace.run(name)
    job = run.job
    (scores,) = load_dev_scores(workspace, [run])
    summary = _run_to_json(run, job, scores)
    summary["libraries"] = (job.result or {}).get("libraries", {})
    if as_json:
        print_json(summary)
        return
    # The score notes below describe these counts in words.
    omitted_keys = ("seen_in_training", "outdated_rows")
    fields = {
        key: value
        for key, value in summary.items()
        if not isinstance(value, dict) and key not in omitted_keys
    }
    fields["train"] = ", ".join(summary["train"])
    fields |= {f"dev {metric}": value for metric, value in summary["metrics"].items()}
    fields["options"] = " ".join(f"{key}={value}" for key, value in summary["config"].items())
    fields["libraries"] = ", ".join(map(" ".join, summary["libraries"].items())) or None
    print_fields(fields)
    for note in _get_score_notes(run, scores):
        print_text(note)


@app.command("import")
def import_run(
    context: typer.Context,
    file: Annotated[
        Path, typer.Argument(help="Predictions as JSON Lines, CSV or CoNLL, in the split's order.")
    ],
    dataset: Annotated[
        str,
        typer.Option(
            help="The dataset that was predicted.", autocompletion=completion.complete_datasets
        ),
    ],
    name: Annotated[str, typer.Option(metavar="RUN", help="The new run's name.")],
    split: Annotated[
        str | None, typer.Option(help="The split. By default dev, test or the first.")
    ] = None,
    label: Annotated[
        str | None, typer.Option(metavar="COL", help="The column with the predictions.")
    ] = None,
    format: options.FormatOption = None,
    encoding: options.EncodingOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Import another tool's predictions as a run.

    The run can be scored, compared with other runs, and used to correct labels.
    """
    from workbench.workspace.score_reports import load_dev_scores

    workspace = options.open_workspace(context)
    run = workspace.import_run(
        file, dataset, name, split, label=label, format=format, encoding=encoding
    )
    job = run.job
    (scores,) = load_dev_scores(workspace, [run])
    message = f"Imported {name}, from the column {run.spec.config['column']}."
    print_result(as_json, _run_to_json(run, job, scores), message)


@app.command("export")
def export_run(
    context: typer.Context,
    name: RunArgument,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty directory.")],
    overwrite: OverwriteFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Export a run's model, with a model card.

    The transformers library can load an exported encoder or mlm run directly.
    """
    options.open_workspace(context).export_run(name, folder, overwrite=overwrite)
    print_result(as_json, {"run": name, "folder": str(folder)}, f"Wrote {name} to {folder}.")


@app.command("delete")
def delete_run(context: typer.Context, name: RunArgument, as_json: JsonFlag = False) -> None:
    """Delete a run with its model and predictions."""
    options.open_workspace(context).delete_run(name)
    print_result(as_json, {"deleted": name}, f"Deleted {name}.")


def wait_and_report(workspace: "BaseWorkspace", run: "Run", detach: bool, as_json: bool) -> None:
    """Wait for a queued run and print its dev scores. If `detach`, only print that it is queued."""
    from workbench.evaluation.metrics import MACRO_METRICS
    from workbench.workspace.score_reports import load_dev_scores
    from workbench.workspace.waiting import require_success

    job = run.job if detach else require_success(make_waiter(workspace)(run.job))
    (scores,) = load_dev_scores(workspace, [run])
    if detach:
        message = f"Queued {run.name} as job {run.job_id}. Follow it with `workbench jobs watch`."
    elif scores:
        metrics = ", ".join(
            f"{metric} {value:.4f}"
            for metric, value in scores.metrics.items()
            if metric not in MACRO_METRICS
        )
        first_line = f"{run.name} is done. On {run.spec.dev}: {metrics}"
        message = "\n".join([first_line, *_get_score_notes(run, scores)])
    else:
        message = f"{run.name} is done"
    print_result(as_json, _run_to_json(run, job, scores), message)


def _run_to_json(run: "Run", job: "Job", scores: "SplitScores | None") -> dict[str, Any]:
    spec = run.spec
    return {
        "name": run.name,
        "model": spec.model,
        "state": job.state,
        "job": job.id,
        "dataset": spec.dataset.layout.name,
        "version": spec.dataset.version,
        "train": spec.train,
        "dev": spec.dev,
        "seed": spec.seed,
        "config": spec.config,
        "retrains": spec.retrains,
        "metrics": scores.metrics if scores else {},
        "seen_in_training": scores.seen_in_training if scores else 0,
        "unseen_metrics": scores.unseen.metrics if scores and scores.unseen else None,
        "original_metrics": scores.original.metrics if scores and scores.original else None,
        "outdated_rows": scores.outdated_rows if scores else 0,
        "error": job.error,
    }


def _get_score_notes(run: "Run", scores: "SplitScores | None") -> list[str]:
    from workbench.workspace.score_reports import qualify_scores

    return qualify_scores(run, scores) if scores else []


def _format_score_cells(scores: "SplitScores | None") -> dict[str, str]:
    """Return the applicable cells of `SCORE_COLUMNS`. `scores` must hold a single metric."""
    if scores is None:
        return {}
    cells = {}
    for metric, value in scores.metrics.items():
        cells["dev"] = f"{metric} {value:.4f}"
        if scores.seen_in_training:
            cells["unseen"] = f"{scores.unseen.metrics[metric]:.4f}" if scores.unseen else "no rows"
        if scores.original:
            cells["original"] = f"{scores.original.metrics[metric]:.4f}"
    if scores.outdated_rows:
        cells["left out"] = f"{scores.outdated_rows:,} edited"
    return cells
