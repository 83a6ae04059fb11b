"""Break down the differences between arms by label, slice, confusion cell and row."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

import numpy as np

from workbench.comparison.comparison import Comparison, find_unique_rows
from workbench.data import claims
from workbench.data.examples import Mask, Positions, Spans
from workbench.data.predictions import (
    AnyPredictions,
    Predictions,
    SpanPredictions,
    concatenate_predictions,
)
from workbench.evaluation.metrics import score_answer, tally_predictions
from workbench.workspace.formatting import format_labels

BY_LENGTH = "length"
BY_NEGATION = "negation"
BY_ENTITY_COUNT = "number of entities"
MAX_ENTITY_COUNT = 5
MAX_SLICE_COUNT = 30
LENGTH_SLICE_COUNT = 5
EMPTY_VALUE = "(none)"


@dataclass(frozen=True)
class ArmPredictions:
    """An arm's first prediction for each labelled row that it has predicted."""

    rows: Positions
    predicted: AnyPredictions


def get_arm_predictions(comparison: Comparison, arm: str) -> ArmPredictions | None:
    """Return the predictions of `arm`, or None if none of its fits is done."""
    fits = comparison.get_scored_fits(arm)
    if not fits:
        return None
    rows, first_indices = np.unique(np.concatenate([fit.rows for fit in fits]), return_index=True)
    usable = comparison.pool.get_usable_mask(comparison.task)[rows]
    return ArmPredictions(
        rows[usable],
        concatenate_predictions([comparison.predicted[fit] for fit in fits]).take(
            first_indices[usable]
        ),
    )


def compute_label_f1(comparison: Comparison, arm: str) -> dict[str, float]:
    """Return each label's F1, averaged over the fits in which it is gold or predicted."""
    scores_by_label: dict[str, list[float]] = defaultdict(list)
    for fit in comparison.get_scored_fits(arm):
        if labels := comparison.scored[fit].tallies.labels:
            _, predicted, support = labels.sum_counts(None)
            occurs = (predicted + support)[0]
            for (label, scores), is_present in zip(
                labels.compute_label_scores().items(), occurs, strict=True
            ):
                label_scores = scores_by_label[label]
                if is_present:
                    label_scores.append(scores.f1)
    return {label: fmean(values) for label, values in scores_by_label.items() if values}


def get_slice_options(comparison: Comparison) -> list[str]:
    """Return the values that `by` can take in `compute_slices`."""
    roles = comparison.pool.dataset.manifest.columns
    other_columns = [
        column for column in comparison.pool.column_names if column not in (roles.text, roles.pair)
    ]
    return list(dict.fromkeys([BY_LENGTH, *get_claim_slice_options(comparison), *other_columns]))


def get_claim_slice_options(comparison: Comparison) -> list[str]:
    """Return the slice options that are specific to claim verification, if the task is that."""
    reasoning = claims.find_column(comparison.pool.column_names, claims.REASONING_COLUMNS)
    return (
        [*filter(None, [reasoning]), BY_NEGATION, BY_ENTITY_COUNT] if comparison.task.graph else []
    )


def compute_slices(comparison: Comparison, by: str) -> dict[str, Mask]:
    """Return a row mask for each slice of the scored rows.

    `by` is `BY_LENGTH`, a claim slice option, or a column, sliced by its most frequent values.
    """
    pool = comparison.pool
    scored = np.zeros(len(comparison.pool), bool)
    for scored_fit in comparison.scored.values():
        scored[scored_fit.rows] = True
    if not scored.any():
        return {}
    if comparison.task.graph and by in (BY_NEGATION, BY_ENTITY_COUNT):
        categories = np.full(len(pool), "", object)
        categories[scored] = _categorize_claims(comparison, np.flatnonzero(scored), by)
        return {category: categories == category for category in sorted(set(categories[scored]))}
    if by != BY_LENGTH:
        names, value_indices = pool.encode_column(by)
        sizes = np.bincount(value_indices[scored], minlength=len(names))
        most_frequent = [
            index for index in np.argsort(-sizes, kind="stable")[:MAX_SLICE_COUNT] if sizes[index]
        ]
        return {
            names[index] or EMPTY_VALUE: scored & (value_indices == index)
            for index in most_frequent
        }
    word_counts = np.full(len(pool), -1)
    word_counts[scored] = [
        len(text.split()) for text in pool.get_examples(np.flatnonzero(scored)).texts
    ]
    quantiles = np.arange(LENGTH_SLICE_COUNT) / LENGTH_SLICE_COUNT
    edges = [
        *np.unique(np.quantile(word_counts[scored], quantiles, method="lower")),
        word_counts.max() + 1,
    ]
    return {
        f"{_format_range(low, end - 1)} words": (word_counts >= low) & (word_counts < end)
        for low, end in pairwise(edges)
    }


def _format_range(low: int, high: int) -> str:
    return f"{low}–{high}" if high > low else str(low)


def _categorize_claims(comparison: Comparison, rows: Positions, by: str) -> list[str]:
    """Return each claim's slice. A linked mention counts once, however many entities match it."""
    from workbench.graph.retrieval import Retriever

    examples = comparison.pool.get_examples(rows)
    if by == BY_NEGATION:
        return ["with" if claims.NEGATION.search(text) else "without" for text in examples.texts]
    all_evidence = Retriever(comparison.pool.splits[0].graph, "none").retrieve_examples(examples)
    counts = (
        sum(mention.is_confident and bool(mention.entities) for mention in evidence.mentions)
        for evidence in all_evidence
    )
    return [str(count) if count < MAX_ENTITY_COUNT else f"{MAX_ENTITY_COUNT}+" for count in counts]


def compute_slice_scores(comparison: Comparison, arm: str, masks: list[Mask]) -> list[float | None]:
    """Return each slice's score: the mean over fits, weighted by their row counts in the slice."""
    weighted_sums, total_weights = np.zeros((2, len(masks)))
    for fit in comparison.get_scored_fits(arm) if masks else ():
        scored = comparison.scored[fit]
        weights = np.array([mask[scored.rows] for mask in masks], np.float32)
        values = scored.tallies.compute_metric(comparison.metric, weights)
        row_counts = weights.sum(axis=1) * ~np.isnan(values)
        weighted_sums = weighted_sums + np.nan_to_num(values) * row_counts
        total_weights = total_weights + row_counts
    return [
        float(weighted_sum / weight) if weight else None
        for weighted_sum, weight in zip(weighted_sums, total_weights, strict=True)
    ]


def compute_confusion(
    comparison: Comparison, predictions: ArmPredictions
) -> dict[tuple[str, str], list[int]]:
    """Return the rows of each (gold, predicted) cell. In tagging, a row appears once per span."""
    task = comparison.task
    predicted = predictions.predicted
    gold = comparison.pool.get_gold(predictions.rows, task)
    cells = defaultdict(list)
    if isinstance(predicted, Predictions):
        assert gold.targets is not None
        combinations, combination_indices = find_unique_rows(
            np.hstack([gold.targets, predicted.chosen])
        )
        rows_by_combination = np.split(
            predictions.rows[combination_indices.argsort(kind="stable")],
            np.bincount(combination_indices).cumsum(),
        )
        for combination, cell_rows in zip(combinations, rows_by_combination, strict=False):
            gold_name, predicted_name = (
                format_labels(task.decode_label_set(half)) for half in np.split(combination, 2)
            )
            cells[gold_name, predicted_name] = cell_rows.tolist()
    elif isinstance(predicted, SpanPredictions):
        rows = zip(
            predictions.rows.tolist(),
            gold.texts,
            gold.spans or (),
            predicted.to_spans(),
            strict=True,
        )
        for row, text, spans, predicted_spans in rows:
            if task.kind == "qa":
                row_cells = [_categorize_answer(text, spans, predicted_spans)]
            else:
                row_cells = _align_spans(spans, predicted_spans)
            for cell in row_cells:
                cells[cell].append(row)
    return dict(cells)


def find_exclusively_correct_rows(
    comparison: Comparison, winner: ArmPredictions, loser: ArmPredictions
) -> Positions:
    """Return the rows that `winner` predicts exactly and `loser` does not."""
    task = comparison.task

    def is_correct(predictions: ArmPredictions) -> Mask:
        exact = tally_predictions(
            task, comparison.pool.get_gold(predictions.rows, task), predictions.predicted
        ).get_correct_mask("exact")
        return np.zeros(len(predictions.rows), bool) if exact is None else exact

    return np.intersect1d(
        winner.rows[is_correct(winner)], loser.rows[~is_correct(loser)], assume_unique=True
    )


def _align_spans(gold: Spans, predicted: Spans) -> list[tuple[str, str]]:
    """Return the gold and predicted label at each pair of span offsets."""
    gold_labels, predicted_labels = (
        {span[:2]: span.label for span in spans} for spans in (gold, predicted)
    )
    return [
        (gold_labels.get(offsets, EMPTY_VALUE), predicted_labels.get(offsets, EMPTY_VALUE))
        for offsets in gold_labels | predicted_labels
    ]


def _categorize_answer(text: str, gold: Spans, predicted: Spans) -> tuple[str, str]:
    exact, f1 = score_answer(text, gold, predicted)
    if not predicted:
        outcome = EMPTY_VALUE
    elif exact:
        outcome = "answer"
    else:
        outcome = "partly" if f1 else "other"
    return "answer" if gold else EMPTY_VALUE, outcome
