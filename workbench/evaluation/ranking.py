"""Ranking metrics (AUROC, TPR at a fixed FPR), vectorized over weightings of the rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from workbench.data.arrays import argsort_stable
from workbench.data.examples import Mask, Positions
from workbench.evaluation.detection import FPR_BY_METRIC

FloatArray = NDArray[np.floating]
RANKING_METRICS = ("auroc", *FPR_BY_METRIC)


@dataclass(frozen=True)
class Ranking:
    """The rows sorted by one label's score, once for any number of resamples.

    Attributes:
        positives: The indices of the positive rows, by ascending score.
        negatives: The indices of the negative rows, by ascending score.
        negatives_below: For each positive, the number of negatives with a lower score.
        negatives_not_above: For each positive, the number with a lower or equal score.
    """

    positives: Positions
    negatives: Positions
    negatives_below: Positions
    negatives_not_above: Positions

    @classmethod
    def from_scores(cls, is_positive: Mask, scores: FloatArray) -> Self:
        """Rank the rows by `scores`."""
        order = argsort_stable(scores)
        positives = order[is_positive[order]]
        negatives = order[~is_positive[order]]
        positive_scores = scores[positives]
        negative_scores = scores[negatives]
        return cls(
            positives,
            negatives,
            negative_scores.searchsorted(positive_scores),
            negative_scores.searchsorted(positive_scores, "right"),
        )

    def compute_auroc(self, weights: FloatArray) -> FloatArray:
        """Return the probability that a positive outscores a negative; ties count as one half."""
        positive_weights = weights.take(self.positives, 1)
        negative_weights = weights.take(self.negatives, 1)
        cumulative = np.pad(negative_weights.cumsum(axis=1, dtype=float), ((0, 0), (1, 0)))
        # Negatives with a lower score are in both terms, and ties in only the second.
        outranked = cumulative.take(self.negatives_below, 1) + cumulative.take(
            self.negatives_not_above, 1
        )
        wins = (positive_weights * outranked).sum(axis=1) / 2
        return np.asarray(wins / (positive_weights.sum(axis=1, dtype=float) * cumulative[:, -1]))

    def compute_tpr(self, weights: FloatArray, fpr: float) -> FloatArray:
        """Return the true-positive rate at the lowest threshold that does not exceed `fpr`."""
        if not len(self.negatives):
            return np.full(len(weights), np.nan)
        positive_weights = weights.take(self.positives, 1)
        false_positives = weights.take(self.negatives[::-1], 1).cumsum(axis=1, dtype=float)
        cutoffs = (false_positives > false_positives[:, -1:] * fpr * (1 + 1e-9)).argmax(axis=1)
        is_detected = self.negatives_below >= len(self.negatives) - cutoffs[:, None]
        true_positives = (positive_weights * is_detected).sum(axis=1)
        return np.asarray(
            np.where(
                false_positives[:, -1] > 0, true_positives / positive_weights.sum(axis=1), np.nan
            )
        )


def compute_ranking_metric(
    metric: str, rankings: Sequence[Ranking], weights: FloatArray
) -> FloatArray:
    """Compute `metric` for each row of `weights`, or NaN where it is undefined.

    AUROC is the mean over the labels that have both positive and negative rows.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        if metric in FPR_BY_METRIC:
            return rankings[0].compute_tpr(weights, FPR_BY_METRIC[metric])
        aurocs = np.array([ranking.compute_auroc(weights) for ranking in rankings])
        return np.asarray(np.nansum(aurocs, axis=0) / (~np.isnan(aurocs)).sum(axis=0))
