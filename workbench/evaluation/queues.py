"""Select and order rows for review, from a model's predictions."""

from collections.abc import Callable
from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.data.arrays import argsort_stable, iter_chunks
from workbench.data.examples import Mask, Positions
from workbench.data.predictions import Predictions


class QueueKind(StrEnum):
    """The review queues that an annotator can choose from."""

    ERRORS = "errors"
    MISPREDICTED = "mispredicted"
    UNCERTAIN = "uncertain"
    UNLABELLED = "unlabelled"
    AMBIGUOUS = "ambiguous"
    DISAGREEMENT = "disagreement"
    AUDIT = "audit"
    OVERLAP = "overlap"
    CONFLICTS = "conflicts"
    FLAGGED = "flagged"


def find_mispredicted(gold: Mask, predictions: Predictions) -> Mask:
    """Return a mask of the rows whose predicted label set differs from `gold`."""
    return _reduce_over_labels(lambda a, b: (a != b).any(axis=0), gold, predictions.chosen)


def compute_error_scores(gold: Mask, predictions: Predictions) -> NDArray[np.floating]:
    """Return each row's largest absolute difference between a label's probability and `gold`."""
    return _reduce_over_labels(
        lambda a, b: np.abs(a - b).max(axis=0, initial=0), predictions.scores, gold
    )


def sort_by_error_score(rows: Positions, error_scores: NDArray[np.floating]) -> Positions:
    """Sort `rows` by descending error score, which puts the likeliest label errors first."""
    return rows[argsort_stable(-error_scores[rows])]


def sort_by_uncertainty(rows: Positions, predictions: Predictions, multi_label: bool) -> Positions:
    """Sort `rows` by ascending margin: from 0.5 if `multi_label`, else between the top two."""

    def compute_margins(scores: NDArray[np.floating]) -> Any:
        if multi_label or len(scores) < 2:
            return np.abs(scores - 0.5).min(axis=0)
        best, runner_up = np.zeros((2, scores.shape[1]), scores.dtype)
        for label_scores in scores:
            runner_up = np.maximum(runner_up, np.minimum(best, label_scores))
            best = np.maximum(best, label_scores)
        return best - runner_up

    return rows[
        argsort_stable(_reduce_over_labels(compute_margins, predictions.scores.take(rows, axis=0)))
    ]


def _reduce_over_labels(reduce: Callable[..., Any], *matrices: NDArray[Any]) -> NDArray[Any]:
    """Apply `reduce` to transposed chunks, since NumPy reduces a short last axis slowly."""
    results = (
        reduce(*(np.ascontiguousarray(matrix[chunk].T) for matrix in matrices))
        for chunk in iter_chunks(max(len(matrices[0]), 1))
    )
    return np.concatenate(list(results))
