"""Model commands: `workbench train`, `predict`, `eval` and `models`."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from workbench.cli import completion, options
from workbench.cli.options import DatasetArgument, DetachFlag, JsonFlag, OverwriteFlag, RunArgument
from workbench.cli.output import (
    make_waiter,
    print_json,
    print_stderr,
    print_table,
    print_text,
    stop_progress,
    stop_progress_unless_redirected,
    update_progress,
)
from workbench.cli.row_options import warn_if_costly
from workbench.cli.runs import wait_and_report
from workbench.models import registry

PositiveOption = Annotated[
    str,
    typer.Option(metavar="LABEL", help="The positive label, if the label names do not imply it."),
]


def train_model(
    context: typer.Context,
    dataset: DatasetArgument,
    model: Annotated[
        str,
        typer.Option(
            help=f"One of: {', '.join(registry.list_model_names())}.",
            autocompletion=completion.complete_models,
        ),
    ],
    name: Annotated[
        str | None, typer.Option(metavar="RUN", help="The run's name. By default MODEL-N.")
    ] = None,
    seed: Annotated[int, typer.Option(help="The random seed.")] = 0,
    split: Annotated[
        list[str] | None,
        typer.Option(
            help="A split to train on. By default train. Can be repeated.",
            autocompletion=completion.complete_splits,
        ),
    ] = None,
    dev: Annotated[
        str | None, typer.Option(metavar="SPLIT", help="The validation split. By default dev.")
    ] = None,
    version: Annotated[
        int | None,
        typer.Option(
            help="Apply only this many correction log entries. 0 is the data as imported."
        ),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="Set a model option listed by `workbench models`. Can be repeated.",
            autocompletion=completion.complete_model_options,
        ),
    ] = None,
    detach: DetachFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Train a model in a background job."""
    workspace = options.open_workspace(context)
    config = options.parse_assignments(settings, "--set epochs=3")
    run = workspace.train(
        dataset, model, config, name=name, seed=seed, splits=split or (), dev=dev, version=version
    )
    wait_and_report(workspace, run, detach, as_json)


def predict_rows(
    context: typer.Context,
    run: RunArgument,
    file: Annotated[
        Path, typer.Argument(help="The input file. By default one text per line on stdin.")
    ] = Path("-"),
    text: options.TextColumnOption = None,
    pair: options.PairColumnOption = None,
    format: options.FormatOption = None,
    encoding: options.EncodingOption = None,
    threshold: Annotated[
        float | None,
        typer.Option(min=0, max=1, help="Predict the positive label above this score."),
    ] = None,
    positive: PositiveOption = "",
    explain: Annotated[
        bool,
        typer.Option("--explain", help="Add the words that contribute most to each prediction."),
    ] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write to this .jsonl file, atomically.")
    ] = None,
    overwrite: OverwriteFlag = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="No effect: the output is always JSON.")
    ] = False,
) -> None:
    """Print a run's predictions as one JSON line per input row.

    On stdin, a tab separates the texts of a pair, or a question from its context.
    With --format alta, the output is ALTA's answer file.
    """
    from jobs.for_scripts.workbench_log import log
    from jobs.outputs import write_file
    from workbench.data.columns import ImportOptions
    from workbench.display import format_count
    from workbench.workspace.predicting.jsonl_output import (
        OUTPUT_KIND,
        check_destination,
        iter_jsonl_blocks,
    )

    workspace = options.open_workspace(context)
    trained_run = workspace.run(run)
    if out:
        check_destination(out, file, overwrite, workspace.root)
    if str(file) == "-" and sys.stdin.isatty():
        stop_progress()
        print_stderr("Type a text on each line. Ctrl+D ends.")

    def report_progress(fraction: float) -> None:
        update_progress(fraction)
        log(progress=fraction)  # This command may itself be running as a job.

    read_options = ImportOptions(text, pair, format=format, encoding=encoding)
    blocks = iter_jsonl_blocks(
        trained_run, file, read_options, threshold, explain, report_progress, positive
    )
    if out:
        row_count = 0
        with (
            write_file(out, workspace.root, OUTPUT_KIND, overwrite=overwrite) as temporary_path,
            temporary_path.open("wb") as stream,
        ):
            for block in blocks:
                stream.write(block)
                row_count += block.count(b"\n")
        print_stderr(f"Wrote {format_count(row_count, 'row')}: {out}")
    else:
        for block in blocks:
            stop_progress_unless_redirected()
            sys.stdout.buffer.write(block)
            sys.stdout.buffer.flush()
    for note in trained_run.model.pop_warnings():
        print_stderr(note)


def evaluate_run(
    context: typer.Context,
    run: RunArgument,
    name: DatasetArgument,
    split: Annotated[
        str | None,
        typer.Option(
            help="The split. By default dev, test or the first.",
            autocompletion=completion.complete_splits,
        ),
    ] = None,
    fpr: Annotated[
        float | None, typer.Option(help="Also find the threshold for this false-positive rate.")
    ] = None,
    positive: PositiveOption = "",
    as_json: JsonFlag = False,
) -> None:
    """Score a run against a split's current labels.

    The run's training rows are scored with out-of-fold predictions.
    """
    from workbench.workspace.score_reports import format_scores

    workspace = options.open_workspace(context)
    trained_run = workspace.run(run)
    dataset = workspace.dataset(name)
    data_split = dataset.split(split or dataset.scoring_split_name)
    warn_if_costly(trained_run, data_split)
    wait = make_waiter(workspace)
    threshold = None
    if fpr is not None:
        threshold = trained_run.threshold_for(data_split, fpr, wait, positive=positive)
    scores = trained_run.evaluate(data_split, wait, positive=positive)
    if as_json:
        report: dict[str, Any] = {
            "run": run,
            "dataset": dataset.name,
            "split": data_split.name,
            "version": dataset.version,
            **asdict(scores),
        }
        if threshold:
            report["threshold"] = asdict(threshold)
        print_json(report)
        return
    print_text("\n".join(format_scores(trained_run, data_split, scores)))
    if threshold:
        print_text(f"\n{threshold}")


def list_models(
    only: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[MODEL]...",
            help="List only these models.",
            autocompletion=completion.complete_models,
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """List the models and their options."""
    names = only or registry.list_model_names()
    if as_json:
        print_json([_model_to_json(name) for name in names])
        return
    for name in names:
        print_text(f"{name}: {registry.get_summary(name)}")
        rows = [
            (f"  {option.key}={option.default_text}", option.help)
            for option in registry.list_options(name)
        ]
        print_table([], rows)
        print_text()


def _model_to_json(name: str) -> dict[str, Any]:
    return {
        "name": name,
        "summary": registry.get_summary(name),
        "options": [asdict(option) for option in registry.list_options(name)],
    }
