"""Selection of the held-out rows for threshold calibration, and of the threshold itself."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from workbench.data.examples import Mask, Positions
from workbench.data.splits import assign_splits, make_folds
from workbench.evaluation.detection import compute_conformal_threshold, compute_min_negative_count

FOLD_COUNT = 5
# A single fit never trains on held-out rows. Domains differ more than rows, so it takes more.
HELD_OUT_ROW_SHARE = 0.15
HELD_OUT_DOMAIN_SHARE = 0.3
MAX_HELD_OUT_SHARE = 0.5
# Groups are held out whole, which makes the held-out share inexact.
SHARE_MARGIN = 1.2
# A single domain may reach this multiple of the target false-positive rate.
DOMAIN_TOLERANCE = 2
UNCALIBRATED_THRESHOLD = 0.5

Scores = NDArray[np.floating]


@dataclass(frozen=True)
class Fold:
    """The indices of a fit's training rows, and of the unrelated rows that it scores."""

    train_rows: Positions
    held_out_rows: Positions


@dataclass(frozen=True)
class CalibrationRows:
    """For each training row, whether it is positive and its group id."""

    is_positive: Mask
    group_ids: Positions
    seed: int

    def make_folds(self, domains: Positions | None, fpr: float, *, single_fit: bool) -> list[Fold]:
        """Choose the rows to hold out.

        Args:
            domains: Each row's domain number, to hold out whole domains; None for groups.
            fpr: The target false-positive rate, which sets the number of negatives needed.
            single_fit: Whether to return one fold instead of a cross-validation.

        Returns:
            The folds that hold out a negative and leave both labels to fit. There may be none.
        """
        if domains is None:
            rows = np.arange(len(self.group_ids))
            groups = self.group_ids
            strata = self.is_positive
        else:
            # A domain without negatives, such as a generator's name, calibrates nothing.
            rows = np.flatnonzero(np.isin(domains, domains[~self.is_positive]))
            groups = domains[rows]
            strata = np.zeros(len(rows), bool)
        if self.is_positive.all():
            return []
        groups = np.unique(groups, return_inverse=True)[1]
        if single_fit:
            min_share = HELD_OUT_ROW_SHARE if domains is None else HELD_OUT_DOMAIN_SHARE
            needed_share = (
                SHARE_MARGIN * compute_min_negative_count(fpr) / (~self.is_positive).sum()
            )
            share = min(max(min_share, needed_share), MAX_HELD_OUT_SHARE)
            held_out = [rows[assign_splits(strata, groups, [1 - share, share], self.seed) == 1]]
        else:
            held_out = [rows[fold] for fold in make_folds(strata, groups, FOLD_COUNT, self.seed)]
        candidates = [Fold(self._find_unrelated(indices), indices) for indices in held_out]
        return [fold for fold in candidates if self._is_usable(fold)]

    def count_negatives(self, calibration_folds: list[Fold]) -> int:
        """Return the number of negatives that `calibration_folds` hold out."""
        return sum(int((~self.is_positive[fold.held_out_rows]).sum()) for fold in calibration_folds)

    def _find_unrelated(self, rows: Positions) -> Positions:
        return np.flatnonzero(~np.isin(self.group_ids, self.group_ids[rows]))

    def _is_usable(self, fold: Fold) -> bool:
        has_both_labels = len(np.unique(self.is_positive[fold.train_rows])) == 2
        return has_both_labels and not self.is_positive[fold.held_out_rows].all()


def select_threshold(
    scores: Scores, is_positive: Mask, domains: Positions | None, fpr: float, *, single_fit: bool
) -> float:
    """Select the probability above which a row is predicted positive.

    A rate pooled over domains is only a mean, which single domains exceed. So the threshold rises
    until no held-out domain exceeds `DOMAIN_TOLERANCE` times `fpr`, but at most until the pooled
    rate is `fpr / DOMAIN_TOLERANCE`: one extreme domain must not cost all detection. A single fit
    has scored only some of the domains, so each of those must meet `fpr` itself.

    Args:
        scores: The positive label's probability for each held-out row.
        is_positive: Which of these rows are positive. At least one is not.
        domains: Their domain numbers, if whole domains were held out.
        fpr: The target false-positive rate.
        single_fit: Whether the scores come from one fold instead of a cross-validation.

    Returns:
        The threshold.
    """
    negatives = scores[~is_positive]
    if len(negatives) < compute_min_negative_count(fpr):
        return max(float(negatives.max()), UNCALIBRATED_THRESHOLD)
    threshold = compute_conformal_threshold(negatives, fpr)
    if domains is not None:
        strict_threshold = compute_conformal_threshold(negatives, fpr / DOMAIN_TOLERANCE)
        domain_fpr = fpr if single_fit else fpr * DOMAIN_TOLERANCE
        worst = _find_worst_domain_threshold(negatives, domains[~is_positive], domain_fpr)
        if single_fit:
            threshold = max(worst, strict_threshold)
        else:
            threshold = min(max(worst, threshold), strict_threshold)
    # Where the labels are well separated, a lower threshold would add only false positives.
    detected = scores[is_positive & (scores > threshold)]
    if len(detected):
        lossless_threshold = float(np.nextafter(detected.min(), detected.dtype.type(0)))
        threshold = max(threshold, min(lossless_threshold, UNCALIBRATED_THRESHOLD))
    return threshold


def _find_worst_domain_threshold(negatives: Scores, domains: Positions, fpr: float) -> float:
    """Return the highest threshold that a domain needs, among those with enough negatives."""
    domain_ids, counts = np.unique(domains, return_counts=True)
    thresholds = [
        compute_conformal_threshold(negatives[domains == domain_id], fpr)
        for domain_id in domain_ids[counts >= compute_min_negative_count(fpr)]
    ]
    return max(thresholds, default=0.0)
