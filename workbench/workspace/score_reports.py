"""Format a run's scores as text, and load the dev scores of many runs through a cache.

Scores are computed from the stored predictions and the current labels.
"""

import json
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import version
from itertools import batched
from typing import TYPE_CHECKING, Any

import numpy as np
from xxhash import xxh3_64

from jobs.files import write_json
from workbench.display import align_columns, format_count
from workbench.evaluation.metrics import get_primary_metric
from workbench.evaluation.tallies import Scores
from workbench.workspace.catalog import CACHE_DIRECTORY
from workbench.workspace.run import Run
from workbench.workspace.scores import SplitScores
from workbench.workspace.split import Split

if TYPE_CHECKING:
    from workbench.workspace.base import BaseWorkspace


METRICS_PER_LINE = 6
# Scoring fewer runs than this takes no longer than writing the cache.
MIN_RUNS_TO_CACHE = 20


def format_scores(run: Run, split: Split, scores: SplitScores) -> list[str]:
    """Format the metrics, their caveats and the per-label table as lines."""
    per_label = [
        (label, *vars(label_scores).values()) for label, label_scores in scores.per_label.items()
    ]
    table = align_columns([("label", "precision", "recall", "f1", "support"), *per_label])
    lines = [f"{run.name} on {_describe_split(run, split)}, {scores.rows:,} rows"]
    for metrics in batched(scores.metrics.items(), METRICS_PER_LINE, strict=False):
        lines += align_columns(zip(*metrics, strict=True))
    lines += qualify_scores(run, scores)
    if scores.positive:
        lines.append(f"The detection rates are those of {scores.positive}.")
    return [*lines, "", *table] if per_label else lines


def describe_divergence(run: Run) -> list[str]:
    """Return a warning line if the run's training diverged, or else no lines."""
    if not run.has_diverged:
        return []
    return ["Its training diverged, and this model is the last checkpoint before that."]


def qualify_scores(run: Run, scores: SplitScores) -> list[str]:
    """Return the sentences that must accompany a run's scores wherever those are shown."""
    metric = get_primary_metric(run.spec.task)
    sentences = describe_divergence(run)
    if scores.unseen:
        sentences.append(
            f"On the {format_count(scores.unseen.rows, 'unseen row')}: "
            f"{_format_metric(scores.unseen, metric)}. "
            f"The other {scores.seen_in_training:,} repeat training rows."
        )
    elif scores.seen_in_training:
        sentences.append("No score on unseen rows: every row repeats a training row.")
    if scores.original:
        sentences.append(f"On the original labels: {_format_metric(scores.original, metric)}.")
    if scores.edited_rows:
        sentences.append(
            f"Scored on a text that was fixed: {format_count(scores.edited_rows, 'row')}."
        )
    if scores.outdated_rows:
        rows = format_count(scores.outdated_rows, "row")
        sentences.append(f"Left out, with no prediction of the current text: {rows}.")
    return sentences


def _format_metric(scores: Scores, metric: str) -> str:
    return f"{metric} {scores.metrics.get(metric, math.nan):.4f}"


def format_run_report(workspace: "BaseWorkspace", run: Run) -> list[str]:
    """Format the run's options, and its scores on each split that it has predicted."""
    spec = run.spec
    name = spec.dataset.layout.name
    lines = [
        f"{spec.model} on {name}, version {spec.dataset.version}, seed {spec.seed}",
        " ".join(f"{key}={value}" for key, value in spec.config.items()),
    ]
    for split in workspace.dataset(name).splits.values() if workspace.find_manifest(name) else ():
        if scores := run.score_stored_predictions(split):
            lines += ["", *format_scores(run, split, scores)]
    return lines


def describe_retraining(workspace: "BaseWorkspace", run: Run, split: Split) -> str:
    """Compare a retrained run with its predecessor on `split` and the dev split.

    Returns:
        The comparison, or an empty string if `run` is unsupervised or has no predecessor.
    """
    before = workspace.find_run(run.spec.retrains or "")
    if before is None or not run.spec.supervised:
        return ""
    dataset = workspace.dataset(split.manifest.name)
    metric = get_primary_metric(run.spec.task)
    changes = []
    for name in dict.fromkeys([split.name, run.spec.dev]):
        if scored_split := dataset.splits.get(name or ""):
            changes += _describe_changes(before, run, scored_split, metric)
    lines = [f"{before.name} → {run.name}, {metric} % against the same labels:", *changes]
    if _get_corrected_training_rows(before) == _get_corrected_training_rows(run):
        train = "+".join(run.spec.train)
        lines.append(f"Nothing in {train} had changed. Correct that split to change the model.")
    return "\n".join(lines)


def _describe_changes(before: Run, after: Run, split: Split, metric: str) -> list[str]:
    """Return a line on the score's change. Edited rows are queued to be predicted again first."""
    runs = [before, after]
    if not all(run.has_predictions(split) for run in runs):
        return []
    if outdated_runs := [run for run in runs if run.needs_prediction_job(split)]:
        for run in outdated_runs:
            run.ensure_prediction_job(split)
        return [f"{split.name}: predicting the edited rows again…"]
    old, new = (run.score_stored_predictions(split, metric) for run in runs)
    if old is None or new is None:
        return []
    changes = [_format_change(split.name, old, new, metric)]
    if old.seen_in_training or new.seen_in_training:
        unseen = (scores.unseen if scores.seen_in_training else scores for scores in (old, new))
        changes.append(_format_change("unseen", next(unseen), next(unseen), metric))
    if old.original and new.original:
        changes.append(_format_change("original labels", old.original, new.original, metric))
    return [" · ".join(changes)]


def _format_change(title: str, old: Scores | None, new: Scores | None, metric: str) -> str:
    if old is None or new is None:
        return f"{title}: no rows"
    before, after = (scores.metrics[metric] * 100 for scores in (old, new))
    return f"{title} {before:.2f} → {after:.2f} ({after - before:+.2f})"


def _get_corrected_training_rows(run: Run) -> list[object]:
    splits = [run.training_dataset.splits[name] for name in run.spec.train]
    return [
        (split.key, split.get_rows(split.get_state().corrected.nonzero()[0].tolist()))
        for split in splits
    ]


def _describe_split(run: Run, split: Split) -> str:
    return f"{split} (out-of-fold)" if run.needs_folds(split) else str(split)


def describe_out_of_fold_cost(run: Run, split: Split) -> str:
    """Explain why the run has not predicted its own training rows in `split`."""
    return (
        f"{run.name} was trained on rows of {split}. "
        "To predict them out-of-fold, it must be fitted five more times."
    )


def load_dev_scores(
    workspace: "BaseWorkspace",
    runs: Sequence[Run],
    *,
    only_primary_metric: bool = False,
    progress: Callable[[float], None] = lambda fraction: None,
) -> list[SplitScores | None]:
    """Score each run on its dev split. This may load models, so the app must not call it.

    Returns:
        Each run's scores, or None if it has not predicted its dev split.
    """
    path = (
        workspace.root
        / CACHE_DIRECTORY
        / ("dev-headlines.json" if only_primary_metric else "dev-scores.json")
    )
    cached: dict[str, dict[str, Any]] = {}
    with suppress(OSError, ValueError):
        cached = json.loads(path.read_bytes())
    dev_names = {(run.spec.dataset.layout.name, run.spec.dev) for run in runs}
    splits = {
        (manifest.name, dev): workspace.dataset(manifest.name).split(dev)
        for manifest in workspace.list_manifests()
        for dev in manifest.splits
        if (manifest.name, dev) in dev_names
    }
    fingerprints = {name: _compute_fingerprint(split) for name, split in splits.items()}
    results: list[SplitScores | None] = []
    cacheable = {}
    for index, run in enumerate(runs):
        progress(index / len(runs))
        name = (run.spec.dataset.layout.name, run.spec.dev or "")
        if name not in splits:
            results.append(None)
            continue
        key = f"{run.job_id} {fingerprints[name]}"  # A run's name can be reused; a job id cannot.
        if key in cached:
            cacheable[key] = cached[key]
            results.append(SplitScores.from_json(cached[key]))
            continue
        scores = _score_run(run, splits[name], only_primary_metric)
        results.append(scores)
        if scores and not scores.outdated_rows:
            cacheable[key] = asdict(scores)
    if len(cacheable.keys() - cached.keys()) >= MIN_RUNS_TO_CACHE:
        with suppress(OSError):
            path.parent.mkdir(exist_ok=True)
            write_json(path, cacheable)
    return results


def _score_run(run: Run, split: Split, only_primary_metric: bool) -> SplitScores | None:
    with suppress(OSError):  # In a read-only workspace, the edited rows stay outdated.
        run.update_edited_rows(split)
    return run.score_stored_predictions(
        split, get_primary_metric(run.spec.task) if only_primary_metric else None
    )


def _compute_fingerprint(split: Split) -> str:
    """Hash everything that a score depends on, except the predictions."""
    state = split.get_state()
    inputs = version("nlp-workbench"), split.key, split.manifest.task, state.label_sets
    hasher = xxh3_64(ascii((*inputs, state.spans, state.texts, state.entities)).encode())
    hasher.update(np.where(state.excluded, -2, state.codes).tobytes())
    return hasher.hexdigest()
