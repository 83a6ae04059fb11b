"""Measure gender bias as the change in P(positive) between a text's male and female versions."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jobs.errors import UserError, make_choice_error
from jobs.job import Job
from jobs.worker import Context
from workbench.comparison.contrasts import ALPHA, format_p_value
from workbench.corpus import gender
from workbench.corpus.analysis import load_job_datasets, request_analysis
from workbench.data.examples import Examples, Positions, Task
from workbench.data.predictions import Predictions
from workbench.display import align_columns
from workbench.evaluation import significance
from workbench.models.contract import Model
from workbench.models.text import join_text_pairs
from workbench.training.fitting import ProgressRange, ProgressReporter, split_into_batches
from workbench.workspace.base import BaseWorkspace
from workbench.workspace.concatenated_splits import ConcatenatedSplits
from workbench.workspace.run_files import RunDirectory

Gaps = NDArray[np.float32]
MEASURES: dict[str, Callable[[Gaps], Gaps]] = {"mean": np.asarray, "absolute": np.abs}
POSITIVE_LABELS = ("positive", "pos", "good")
CHUNK_ROWS = 500
MAX_AFFECTED_ROWS = 10
LEGEND = "A difference is P({positive}) of the male version less that of the female one."


def resolve_positive_label(task: Task, given: str = "", option: str = "--positive") -> str:
    """Return the positive label: `given`, or else the only label with a conventional name.

    Raises:
        UserError: If `task` is not classification, or the label is unknown or ambiguous. The
            message tells the user to set `option`.
    """
    if task.kind != "classification":
        raise UserError(f"Bias is measured on a classifier's scores, not on {task}.")
    candidates = [label for label in task.labels if label.casefold() in POSITIVE_LABELS]
    if not given and len(candidates) == 1:
        return candidates[0]
    if not given:
        raise UserError(
            f"Which is positive: {', '.join(task.labels[:12])}? Name one with {option}."
        )
    if given not in task.labels:
        raise make_choice_error("label", given, task.labels)
    return given


def compute_gaps(
    model: Model[Any], rows: Examples, positive: str, reporter: ProgressReporter
) -> Gaps:
    """Return P(`positive`) of each row's male version minus that of its female version.

    A row without gendered terms is not predicted, and gets NaN.
    """
    row_gaps = np.full(len(rows), np.nan, np.float32)
    column = model.task.labels.index(positive)
    for batch in split_into_batches(np.arange(len(rows)), CHUNK_ROWS):
        reporter.progress(int(batch[0]) / len(rows), "measuring bias")
        examples = rows.take(batch)
        male = _set_gender(examples, "male")
        female = _set_gender(examples, "female")
        gendered = np.flatnonzero(
            [
                male_text != female_text
                for male_text, female_text in zip(
                    join_text_pairs(male), join_text_pairs(female), strict=True
                )
            ]
        )
        male_predictions = model.predict(male.take(gendered))
        female_predictions = model.predict(female.take(gendered))
        assert isinstance(male_predictions, Predictions) and isinstance(
            female_predictions, Predictions
        )
        row_gaps[batch[gendered]] = (male_predictions.scores - female_predictions.scores)[:, column]
    return row_gaps


def _set_gender(rows: Examples, target_gender: gender.Gender) -> Examples:
    texts = [gender.convert_gender(text, target_gender) for text in rows.texts]
    pairs = [gender.convert_gender(text, target_gender) for text in rows.pairs or ()]
    return Examples(texts, pairs or None)


def summarise_gaps(row_gaps: Gaps) -> dict[str, float]:
    """Return the mean and mean absolute gap. As in the method's source, NaN counts as 0."""
    return {
        name: float(measure_function(np.nan_to_num(row_gaps)).mean())
        for name, measure_function in MEASURES.items()
    }


def compute_p_value(differences: NDArray[np.floating], group_ids: Positions) -> float | None:
    """Return the p-value of a paired t test on per-group sums, or None with under 2 groups."""
    _, group_indices = np.unique(group_ids, return_inverse=True)
    sums = np.bincount(group_indices, differences).astype(float)
    return significance.run_paired_t_test(sums)[1] if len(sums) > 1 else None


def find_most_affected(
    splits: ConcatenatedSplits, rows: Positions, row_gaps: Gaps, count: int
) -> list[dict[str, Any]]:
    """Describe the `count` rows with the largest absolute gaps, with both versions."""
    affected = []
    for index in np.argsort(-np.nan_to_num(abs(row_gaps), nan=-1), kind="stable")[:count]:
        if not np.isnan(row_gaps[index]):
            ((split, (position,)),) = splits.locate_rows(rows[index : index + 1])
            text = split.row(int(position)).text
            versions = {
                str(version_name): gender.convert_gender(text, version_name)
                for version_name in gender.GENDERS
            }
            location = {"split": split.name, "row": int(position)}
            affected.append({**location, "difference": float(row_gaps[index]), **versions})
    return affected


def format_both_versions(row: dict[str, Any]) -> str:
    """Merge a row's two versions into one text, showing differing terms as [he/she]."""
    pairs = zip(
        *(re.split(r"([^\W\d_]+)", row[version_name]) for version_name in gender.GENDERS),
        strict=True,
    )
    return "".join(male if male == female else f"[{male}/{female}]" for male, female in pairs)


def request_bias(
    workspace: BaseWorkspace,
    names: Sequence[str],
    dataset: str | None,
    split: str | None,
    positive: str,
) -> Job:
    """Submit a job that measures and compares the gender bias of the runs `names`.

    Args:
        workspace: The workspace that has the runs.
        names: The runs. The others are compared with the first.
        dataset: The dataset to measure on; by default the first run's.
        split: The split; by default the dataset's evaluation split.
        positive: The positive label, or "" to infer it for each run.

    Raises:
        UserError: If a run has no model, or the runs' positive labels conflict.
    """
    runs = [workspace.run(name) for name in dict.fromkeys(names)]
    if not runs:
        raise UserError("Name at least one run.")
    source = workspace.dataset(dataset or runs[0].spec.dataset.layout.name)
    source_split = source.split(split or source.scoring_split_name)
    labels = {}
    for run in runs:
        run.check_has_model()
        run.check_pairs(source.task.paired)
        labels[run.name] = resolve_positive_label(
            run.spec.task, positive or run.spec.config.get("positive", "")
        )
    for run in runs:
        # Opposite polarities would turn equal biases into a difference.
        if len(positive_labels := set(labels.values()) & set(run.spec.task.labels)) > 1:
            raise UserError(
                f"These runs differ in their positive label: {', '.join(sorted(positive_labels))}. "
                "Name one with --positive."
            )
    parameters = {
        "split": source_split.name,
        "runs": [[run.name, run.job_id, labels[run.name]] for run in runs],
    }
    gpu = any(run.spec.options.uses_gpu for run in runs)
    return request_analysis(workspace, "bias", " and ".join(labels), [source], parameters, gpu=gpu)


def run_bias_job(context: Context) -> dict[str, Any]:
    """Run a bias measurement, and return its result."""
    (dataset,) = load_job_datasets(context)
    requested_runs = context.payload["runs"]
    splits = ConcatenatedSplits(dataset, (context.payload["split"],))
    rows = np.flatnonzero(splits.get_usable_mask(Task("text")))
    if not len(rows):
        raise UserError(f"{splits} has no rows that are not excluded.")
    examples = splits.get_examples(rows)
    gaps_by_run = {}
    runs = []
    for index, (name, _, positive) in enumerate(requested_runs):
        reporter = ProgressRange(
            context.report, index / len(requested_runs), (index + 1) / len(requested_runs)
        )
        model = RunDirectory(context.root / "runs" / name).load_model()
        gaps_by_run[name] = run_gaps = compute_gaps(model, examples, positive, reporter)
        summary = {"run": name, "positive": positive, **summarise_gaps(run_gaps)}
        summary["p"] = compute_p_value(np.nan_to_num(run_gaps), splits.group_ids[rows])
        runs.append(
            {
                **summary,
                "most_affected": find_most_affected(splits, rows, run_gaps, MAX_AFFECTED_ROWS),
            }
        )
    (reference, reference_gaps), *others = (
        (name, np.nan_to_num(run_gaps)) for name, run_gaps in gaps_by_run.items()
    )
    tests = []
    for name, run_gaps in others:
        for measure, measure_function in MEASURES.items():
            gap = measure_function(run_gaps) - measure_function(reference_gaps)
            tests.append(
                {
                    "a": reference,
                    "b": name,
                    "measure": measure,
                    "test": "paired t test over rows",
                    "difference": float(gap.mean()),
                    "p": compute_p_value(gap, splits.group_ids[rows]),
                }
            )
    gendered_count = int((~np.isnan(gaps_by_run[reference])).sum())
    return {
        "data": str(splits),
        "rows": len(rows),
        "gendered": gendered_count,
        "runs": runs,
        "comparisons": add_holm_correction(tests),
    }


def add_holm_correction(tests: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return `tests` with their Holm-adjusted p-values added as "p_holm"."""
    adjusted = significance.adjust_p_values(
        [1.0 if test["p"] is None else test["p"] for test in tests]
    )
    return [
        test | {"p_holm": None if test["p"] is None else adjusted_p}
        for test, adjusted_p in zip(tests, adjusted, strict=True)
    ]


def describe_test(test: dict[str, Any]) -> str:
    """Describe the outcome of one comparison in a sentence."""
    measure_name = (
        "mean absolute difference" if test["measure"] == "absolute" else "mean difference"
    )
    a = test["a"]
    b = test["b"]
    gap = f"{test['difference']:+.4f}"
    if test["p_holm"] is None:
        return f"{b}'s {measure_name} is {gap} from {a}'s. There is too little to test that."
    evidence = f"{gap}; {test['test']}, {format_p_value(test['p_holm'], 'p')} after Holm"
    if "t_p" in test:
        evidence += f"; its paired t test alone gives {format_p_value(test['t_p'], 'p')}"
    if test["p_holm"] < ALPHA:
        direction = "higher" if test["difference"] > 0 else "lower"
        return f"{b}'s {measure_name} is {direction} than {a}'s ({evidence})."
    return f"{b}'s {measure_name} is not shown to differ from {a}'s ({evidence})."


def format_bias(facts: dict[str, Any]) -> Iterator[str]:
    """Format a bias measurement as lines of text."""
    runs = facts["runs"]
    yield "{data}: {gendered:,} of {rows:,} rows have gendered terms".format_map(facts)
    yield from (LEGEND.format_map(runs[0]), "")
    rows = [
        [run["run"], f"{run['mean']:+.4f}", format_p_value(run["p"]), f"{run['absolute']:.4f}"]
        for run in runs
    ]
    yield from align_columns([["", "mean", "p against 0", "mean absolute"], *rows])
    yield from map(describe_test, facts["comparisons"])
    for run in runs:
        yield from ("", f"Most affected in {run['run']}")
        for row in run["most_affected"]:
            yield from (
                "",
                f"{row['difference']:+.4f}  row {row['row']}: {format_both_versions(row)}",
            )
