"""Score predictions against gold annotations.

Classification metrics range from 0 to 1. Entities are scored as in CoNLL, answers as in SQuAD, and
language models by loss and perplexity.
"""

import math
import re
import string
from collections import Counter
from collections.abc import Sequence

import numpy as np

from jobs.errors import make_choice_error
from workbench.data.examples import Examples, Mask, Spans, Task
from workbench.data.predictions import AnyPredictions, Predictions, Surprisals
from workbench.evaluation.detection import (
    FPR_BY_METRIC,
    build_unclear_label_error,
    find_positive_label,
    find_shared_positive_label,
    is_binary,
    split_metric,
)
from workbench.evaluation.tallies import MAX_LOSS_NATS, LabelTallies, Scores, Tallies

MACRO_METRICS = ("macro_precision", "macro_recall")
METRICS_BY_KIND = {
    "classification": ("exact", "loose", "accuracy", "macro_f1", "f1", "auroc", *MACRO_METRICS),
    "tagging": ("f1", "precision", "recall", "macro_f1", "exact"),
    "qa": ("f1", "exact"),
    "text": ("perplexity", "loss"),
}

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def get_primary_metric(task: Task) -> str:
    """Return the metric that is reported for `task` where only one is shown."""
    if task.kind != "classification":
        return "perplexity" if task.kind == "text" else "f1"
    return "exact" if task.multi_label else "accuracy"


def find_exact_matches(gold: Mask, chosen: Mask) -> Mask:
    """Return a mask of the rows whose predicted set equals the gold set."""
    return np.asarray((gold == chosen).all(axis=1))


def find_loose_matches(gold: Mask, chosen: Mask) -> Mask:
    """Return a mask of the rows whose prediction is the gold set, or a non-empty subset of it."""
    is_subset = chosen.any(axis=1) & ~(chosen & ~gold).any(axis=1)
    return np.asarray(is_subset | find_exact_matches(gold, chosen))


def tally_labels(task: Task, gold: Mask, predictions: Predictions, positive: str = "") -> Tallies:
    """Tally a classifier's predictions against the multi-hot matrix `gold`.

    Detection rates are included only if `positive` or the label names give a positive label.
    """
    chosen = predictions.chosen
    exact = find_exact_matches(gold, chosen)
    means = {"exact": exact, "loose": find_loose_matches(gold, chosen), "accuracy": exact}
    labels = LabelTallies(task.labels, gold & chosen, chosen, gold)
    # Imported predictions may have no probabilities.
    probabilities = predictions.scores if np.isfinite(predictions.scores).all() else None
    ranking_metrics = () if probabilities is None else ("auroc",)
    names = (*means, "macro_f1", "f1", *ranking_metrics, *MACRO_METRICS)
    label = find_positive_label(task, positive)
    if probabilities is None or label is None:
        return Tallies(len(gold), names, means, labels, probabilities)
    return Tallies(len(gold), (*names, *FPR_BY_METRIC), means, labels, probabilities, label)


def tally_entities(
    labels: Sequence[str], gold: Sequence[Spans], predicted: Sequence[Spans]
) -> Tallies:
    """Tally predicted entities. One is correct only if its start, end and label all match."""
    rows = [(set(expected), set(actual)) for expected, actual in zip(gold, predicted, strict=True)]
    column_by_label = {label: index for index, label in enumerate(labels)}
    counts = np.zeros((3, len(rows), len(labels)), np.int32)
    for row, (expected, actual) in enumerate(rows):
        for count_index, spans in enumerate([expected & actual, actual, expected]):
            for span in spans:
                counts[count_index, row, column_by_label[span.label]] += 1
    exact = np.array([expected == actual for expected, actual in rows], bool)
    names = ("f1", "precision", "recall", "macro_f1", "exact")
    return Tallies(len(rows), names, {"exact": exact}, LabelTallies(tuple(labels), *counts))


def tally_answers(
    texts: Sequence[str], gold: Sequence[Spans], predicted: Sequence[Spans]
) -> Tallies:
    """Tally the exact match and word F1 of predicted answers."""
    rows = [score_answer(*row) for row in zip(texts, gold, predicted, strict=True)]
    exact, f1 = np.array(rows, float).reshape(-1, 2).T
    return Tallies(len(rows), ("f1", "exact"), {"f1": f1, "exact": exact.astype(bool)})


def score_answer(text: str, gold: Spans, predicted: Spans) -> tuple[bool, float]:
    """Return exact match and word F1 against the best gold answer. No spans means no answer."""
    predicted_words = (
        _tokenize_answer(text[predicted[0].start : predicted[0].end]) if predicted else []
    )
    answers = _tokenize_gold_answers(text, gold)
    return predicted_words in answers, max(
        _compute_word_f1(predicted_words, answer) for answer in answers
    )


def is_span_match(task: Task, text: str, gold: Spans, predicted: Spans) -> bool:
    """Return whether the spans `predicted` for one row count as an exact match."""
    if task.kind != "qa" or not (gold and predicted):
        return set(gold) == set(predicted)
    return predicted[0] in gold or _tokenize_answer(
        text[predicted[0].start : predicted[0].end]
    ) in _tokenize_gold_answers(text, gold)


def find_span_mismatches(task: Task, gold: Examples, predicted: Sequence[Spans]) -> Mask:
    """Return a mask of the rows for which `is_span_match` is false."""
    rows = zip(gold.texts, gold.spans or (), predicted, strict=True)
    return np.array([not is_span_match(task, *row) for row in rows], dtype=bool)


def _tokenize_gold_answers(text: str, gold: Spans) -> list[list[str]]:
    return [_tokenize_answer(text[span.start : span.end]) for span in gold] or [[]]


def _tokenize_answer(answer: str) -> list[str]:
    """Split `answer` into words after SQuAD's normalization."""
    return re.sub(r"\b(a|an|the)\b", " ", answer.lower().translate(_NO_PUNCTUATION)).split()


def _compute_word_f1(predicted: list[str], gold: list[str]) -> float:
    if not predicted and not gold:
        return 1.0
    return 2 * (Counter(predicted) & Counter(gold)).total() / (len(predicted) + len(gold))


def list_metrics(task: Task, declared: Sequence[str] = ()) -> tuple[str, ...]:
    """Return the metrics for `task`. If the positive label is unclear, each rate names a label."""
    if not is_binary(task):
        return METRICS_BY_KIND[task.kind]
    if find_shared_positive_label(task, declared):
        return (*METRICS_BY_KIND[task.kind], *FPR_BY_METRIC)
    return (
        *METRICS_BY_KIND[task.kind],
        *(f"{rate}:{label}" for rate in FPR_BY_METRIC for label in task.labels),
    )


def check_metric(task: Task, metric: str, declared: Sequence[str] = ()) -> None:
    """Check that a metric can be computed.

    Args:
        task: The task that is scored.
        metric: The metric's name. A detection rate may name its label: `tpr_at_5_fpr:LABEL`.
        declared: The option `positive` of each scored model that has one.

    Raises:
        UserError: `task` has no such metric, or the positive label is unclear.
    """
    name, label = split_metric(metric)
    if name not in FPR_BY_METRIC or not is_binary(task):
        if metric not in METRICS_BY_KIND[task.kind]:
            raise make_choice_error(f"{task.kind} metric", metric, list_metrics(task, declared))
    elif label and label not in task.labels:
        raise make_choice_error(f"label for {name} named", label, task.labels)
    elif not label and not find_shared_positive_label(task, declared):
        raise build_unclear_label_error(task, f"--metric {name}:LABEL, or a recipe's metric")


def tally_predictions(
    task: Task, gold: Examples, predictions: AnyPredictions, positive: str = ""
) -> Tallies:
    """Tally any type of `predictions` against `gold`. See `tally_labels` for `positive`."""
    if isinstance(predictions, Surprisals):
        return Tallies(len(predictions.tokens), METRICS_BY_KIND["text"], vars(predictions))
    if isinstance(predictions, Predictions):
        assert gold.targets is not None
        return tally_labels(task, gold.targets, predictions, positive)
    assert gold.spans is not None
    if task.kind == "qa":
        return tally_answers(gold.texts, gold.spans, predictions.to_spans())
    return tally_entities(task.labels, gold.spans, predictions.to_spans())


def score_rows(task: Task, gold: Examples, predictions: AnyPredictions) -> Scores:
    """Compute every metric that is defined for `predictions`."""
    return tally_predictions(task, gold, predictions).compute_scores()


def compute_perplexity(loss: float) -> float:
    """Convert a mean `loss` in nats to perplexity, capped to avoid overflow."""
    return math.exp(min(loss, MAX_LOSS_NATS))
