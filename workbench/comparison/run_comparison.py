"""Build a comparison of trained runs on one split."""

import json
from collections.abc import Sequence
from functools import partial
from itertools import combinations, pairwise

import numpy as np

from jobs.errors import UserError
from jobs.job import EVENTS_FILE, Job, State
from workbench.comparison.comparison import (
    MAJORITY,
    Arm,
    Comparison,
    Design,
    Fit,
    Usage,
    make_majority_arm,
)
from workbench.data.examples import Task
from workbench.data.predictions import align_predictions
from workbench.evaluation.metrics import get_primary_metric
from workbench.workspace.base import BaseWorkspace
from workbench.workspace.concatenated_splits import ConcatenatedSplits
from workbench.workspace.label_names import extend_labels
from workbench.workspace.run import Run
from workbench.workspace.score_reports import describe_divergence
from workbench.workspace.split import Split

# Up to this many runs, every pair is tested. Beyond it, each is tested against the first.
MAX_RUNS_FOR_ALL_PAIRS = 4
# The fast baseline that every comparison should include, and the models that count as one.
LEXICAL_BASELINE = "ngram"
LEXICAL_MODELS = (LEXICAL_BASELINE, "svm")


def select_shared_split(
    workspace: BaseWorkspace,
    runs: Sequence[Run],
    dataset: str | None = None,
    split: str | None = None,
) -> Split:
    """Return the split to compare `runs` on.

    Raises:
        UserError: The runs cannot be compared on the split, or their datasets or dev splits differ
            and `dataset` or `split` is not given.
    """
    names = [run.name for run in runs]
    if len(set(names)) < max(2, len(names)):
        raise UserError("Give two or more different runs.")
    if len({run.spec.supervised for run in runs}) > 1:
        raise UserError("A language model can be compared only with other language models.")
    dataset_names = dict.fromkeys(run.spec.dataset.layout.name for run in runs)
    if dataset is None and len(dataset_names) > 1:
        raise UserError(
            f"These runs are of different datasets: {', '.join(dataset_names)}. "
            "Choose the rows for all: --dataset and --split."
        )
    selected_dataset = workspace.dataset(dataset or next(iter(dataset_names)))
    dev_splits = dict.fromkeys(
        run.spec.dev for run in runs if run.spec.dev and selected_dataset.name in dataset_names
    )
    if split is None and len(dev_splits) > 1:
        raise UserError(
            f"These runs were scored on different rows: {', '.join(map(str, dev_splits))}. "
            "Choose one split for all: --split."
        )
    default_split = next(
        (name for name in dev_splits if name in selected_dataset.splits),
        selected_dataset.scoring_split_name,
    )
    selected = selected_dataset.split(split or default_split)
    for run in runs:
        run.check_compatible(selected)
        run.check_base_runs(selected)
    if not runs[0].spec.supervised:
        _check_same_tokenizer(runs)
    if not selected.get_usable_mask(runs[0].spec.task).any():
        raise UserError(f"{selected} has no labelled rows to score.")
    return selected


def _check_same_tokenizer(runs: Sequence[Run]) -> None:
    """Refuse language models whose perplexities are over different tokens."""
    paths = {run.name: run.directory.get_model_directory() / "tokenizer.json" for run in runs}
    models = {
        name: json.loads(path.read_bytes())["model"]
        for name, path in paths.items()
        if path.exists()
    }
    for (name, model), (other_name, other_model) in pairwise(models.items()):
        if model != other_model:
            raise UserError(
                f"{name} and {other_name} have different tokenizers, so their perplexities cannot "
                "be compared. Compare classifiers that are trained with each as the base model."
            )


def compare_runs(
    workspace: BaseWorkspace, runs: Sequence[Run], split: Split, metric: str | None = None
) -> Comparison:
    """Compare `runs` by their stored predictions. A run that has none is shown as pending."""
    names = [run.name for run in runs]
    supervised = runs[0].spec.supervised
    pairs = list(combinations(names, 2))
    pairs = pairs if len(runs) <= MAX_RUNS_FOR_ALL_PAIRS else pairs[: len(runs) - 1]
    notes = _collect_notes(runs, split)
    has_lexical_run = any(run.spec.model in LEXICAL_MODELS for run in runs)
    if runs[0].spec.task.kind == "classification" and not has_lexical_run:
        lexical_runs = (
            run for run in workspace.list_compatible_runs(split) if run.spec.model in LEXICAL_MODELS
        )
        if baseline := next(
            (run for run in lexical_runs if not run.needs_prediction_job(split)), None
        ):
            runs = [*runs, baseline]
        else:
            notes.append(
                f"There is no lexical baseline. Training {LEXICAL_BASELINE} takes seconds."
            )

    labels = [label for run in runs for label in run.spec.task.labels]
    task = extend_labels(split.manifest.task, labels) if supervised else Task("text")
    dataset = workspace.dataset(split.manifest.name)
    jobs = {job.id: job for job in workspace.jobs()}
    arms = [_build_arm(run, split, jobs[run.job_id]) for run in runs]
    if supervised and MAJORITY not in names:
        training_split = dataset.split() if dataset.split().get_state().labelled.any() else split
        fold = np.arange(len(training_split)), np.arange(len(split))
        arms.append(make_majority_arm(ConcatenatedSplits(dataset, (training_split.name,)), [fold]))
    results = [jobs[run.job_id].result or {} for run in runs]
    return Comparison(
        title=f"{len(names)} runs",
        pool=ConcatenatedSplits(dataset, (split.name,)),
        task=task,
        metric=metric or get_primary_metric(task),
        design=Design("runs", f"{split.get_usable_mask(task).sum():,} rows"),
        arms={arm.name: arm for arm in arms},
        pairs=pairs,
        notes=notes,
        libraries={
            library: version
            for result in results
            for library, version in result.get("libraries", {}).items()
        },
        usage=sum((arm.usage for arm in arms), Usage()),
    )


def _build_arm(run: Run, split: Split, job: Job) -> Arm:
    spec = run.spec
    rows = np.arange(len(split))
    events = run.directory.path / EVENTS_FILE
    if not run.needs_prediction_job(split):
        run_task, stored = run.load_predictions(split)
        predict = partial(align_predictions, stored.predicted, run_task)
        seen = run.find_seen_rows(split)
        outdated = ~stored.get_current_rows(split)
        fit = Fit(0, 0, rows, predict, events=events, seen=seen, outdated=outdated)
    else:
        pending_job = job if job.state != State.DONE else run.find_prediction_job(split)
        if pending_job and pending_job.state != State.DONE:
            fit = Fit(0, 0, rows, None, pending_job.state, pending_job.error, events)
        else:
            fit = Fit(0, 0, rows, None, "missing", None, events)
    seconds = (job.ended or job.started or 0) - (job.started or job.ended or 0)
    usage = Usage(seconds, seconds * (job.threads or 0), seconds * len(job.gpus))
    training_data = f"{spec.dataset.layout.name}/{'+'.join(spec.train)} v{spec.dataset.version}"
    training_options = {"seed": spec.seed, "data": training_data} if spec.train else {}
    options = {"model": spec.model, **training_options, **spec.config}
    if positive := run.declared_positive:
        options["positive"] = positive
    return Arm(run.name, [fit], options, usage, describe_divergence(run))


def _collect_notes(runs: Sequence[Run], split: Split) -> list[str]:
    notes = ["Each run is one seed: the tests do not measure the variance between seeds."]
    for run in runs:
        if run.needs_folds(split):
            notes.append(f"{run.name} was trained on these rows, and is scored out-of-fold.")
    return notes
