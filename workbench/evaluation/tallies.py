"""Per-row statistics from which metrics are computed.

Weighting the rows gives the metric on a slice or on a bootstrap resample without rescoring.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.data.examples import Mask, Positions
from workbench.evaluation.detection import FPR_BY_METRIC, split_metric
from workbench.evaluation.ranking import RANKING_METRICS, Ranking, compute_ranking_metric

FloatArray = NDArray[np.floating]
CountArray = NDArray[Any]
LOWER_IS_BETTER = ("perplexity", "loss")
# A higher loss gives an uninformative perplexity, and eventually overflows.
MAX_LOSS_NATS = 80


@dataclass(frozen=True)
class LabelScores:
    """One label's metrics. `support` is the number of its gold occurrences."""

    precision: float
    recall: float
    f1: float
    support: int


@dataclass(frozen=True)
class Scores:
    """The metrics of one set of predictions, over `rows` rows."""

    rows: int
    metrics: dict[str, float]
    per_label: dict[str, LabelScores]
    # The label whose detection rates are in `metrics`.
    positive: str | None = None


@dataclass(frozen=True)
class LabelTallies:
    """Per-label counts, as arrays of shape (row_count, label_count).

    Attributes:
        names: The labels.
        true_positives: The correct predictions.
        predicted: All predictions.
        support: The gold occurrences.
    """

    names: tuple[str, ...]
    true_positives: CountArray
    predicted: CountArray
    support: CountArray

    @property
    def counts(self) -> tuple[CountArray, CountArray, CountArray]:
        return self.true_positives, self.predicted, self.support

    @cached_property
    def _totals(self) -> list[FloatArray]:
        return [_sum_rows(counts, None) for counts in self.counts]

    def sum_counts(self, weights: FloatArray | None) -> list[FloatArray]:
        """Return each of `counts` summed over the rows, once per row of `weights`."""
        if weights is None:
            return self._totals
        return [_sum_rows(counts, weights) for counts in self.counts]

    def compute_metric(self, metric: str, weights: FloatArray | None) -> FloatArray:
        """Compute micro or `macro_` precision, recall or F1, once per row of `weights`."""
        true_positives, predicted, support = self.sum_counts(weights)
        denominators = {"precision": predicted, "recall": support, "f1": (predicted + support) / 2}
        if metric.startswith("macro_"):
            # A label that is neither present nor predicted is left out of the mean.
            label_values = _divide_or_zero(
                true_positives, denominators[metric.removeprefix("macro_")]
            )
            return _divide_or_zero(label_values.sum(axis=1), (predicted + support > 0).sum(axis=1))
        return _divide_or_zero(true_positives.sum(axis=1), denominators[metric].sum(axis=1))

    def compute_label_scores(self) -> dict[str, LabelScores]:
        """Compute each label's unweighted metrics."""
        true_positives, predicted, support = (sums[0] for sums in self.sum_counts(None))
        ratios = (
            _divide_or_zero(true_positives, predicted),
            _divide_or_zero(true_positives, support),
            _divide_or_zero(2 * true_positives, predicted + support),
        )
        rows = zip(*(array.tolist() for array in (*ratios, support.astype(int))), strict=True)
        return {name: LabelScores(*row) for name, row in zip(self.names, rows, strict=True)}


@dataclass(frozen=True)
class Tallies:
    """The per-row statistics of one set of predictions.

    Attributes:
        row_count: The number of rows.
        metrics: The names of the metrics that can be computed.
        means: The per-row values of the metrics that are means over rows.
        labels: The per-label counts, for precision, recall and F1.
        probabilities: The predicted probabilities, for AUROC and the detection rates.
        positive: In a binary task, the default label for the detection rates.
        group_sizes: If each row stands for a group of rows, the size of each group.
    """

    row_count: int
    metrics: tuple[str, ...]
    means: Mapping[str, CountArray] = field(default_factory=dict)
    labels: LabelTallies | None = None
    probabilities: FloatArray | None = None
    positive: str | None = None
    group_sizes: FloatArray | None = None

    def get_correct_mask(self, metric: str) -> Mask | None:
        """Return a mask of the correct rows if `metric` is their proportion, and otherwise None."""
        values = self.means.get(metric)
        return values if values is not None and values.dtype == bool else None

    def compute_metric(self, metric: str, weights: FloatArray | None = None) -> FloatArray:
        """Compute `metric` for each weighting of the rows.

        Args:
            metric: The metric's name.
            weights: An array of shape (sample_count, row_count). None is one uniform weighting.

        Returns:
            One value per weighting, which is NaN where the metric is undefined.
        """
        total_weights = _sum_rows(
            np.ones(self.row_count, bool) if self.group_sizes is None else self.group_sizes, weights
        )
        name, label = split_metric(metric)
        if metric not in self.metrics and not self._can_rank(label):
            return total_weights * np.nan
        if name in RANKING_METRICS:
            row_weights = np.ones((1, self.row_count)) if weights is None else weights
            return compute_ranking_metric(name, self.build_rankings(metric), row_weights)
        with np.errstate(invalid="ignore", divide="ignore"):
            if metric in LOWER_IS_BETTER:
                nats, tokens = (_sum_rows(self.means[name], weights) for name in ("nats", "tokens"))
                loss = nats / tokens
                return loss if metric == "loss" else np.exp(loss.clip(max=MAX_LOSS_NATS))
            if metric in self.means:
                return _sum_rows(self.means[metric], weights) / total_weights
        assert self.labels is not None
        return np.where(total_weights > 0, self.labels.compute_metric(metric, weights), np.nan)

    def _can_rank(self, label: str) -> bool:
        return (
            self.probabilities is not None
            and self.labels is not None
            and label in self.labels.names
        )

    def build_rankings(self, metric: str) -> list[Ranking]:
        """Return a ranking per label for AUROC, or the positive label's for a detection rate."""
        assert self.labels is not None and self.probabilities is not None
        names = self.labels.names
        label = split_metric(metric)[1] or self.positive
        columns = range(len(names)) if metric == "auroc" else [names.index(label)]
        return [
            Ranking.from_scores(self.labels.support[:, column], self.probabilities[:, column])
            for column in columns
        ]

    def aggregate_groups(self, metric: str, group_ids: Positions) -> Tallies:
        """Sum the rows of each group into one row. `metric` must not be a ranking metric."""

        def sum_by_group(counts: CountArray) -> FloatArray:
            columns = [
                np.bincount(group_ids, column) for column in counts.reshape(self.row_count, -1).T
            ]
            return np.array(columns, np.float32).T.reshape(-1, *counts.shape[1:])

        means = {name: sum_by_group(counts) for name, counts in self.means.items()}
        labels = None
        if self.labels and metric not in means:
            labels = LabelTallies(self.labels.names, *map(sum_by_group, self.labels.counts))
        sizes = np.bincount(group_ids).astype(np.float32)
        return Tallies(len(sizes), (metric,), means, labels, group_sizes=sizes)

    def compute_scores(self) -> Scores:
        """Compute every metric that is defined on these rows. With no rows, none is."""
        values = {metric: float(self.compute_metric(metric)[0]) for metric in self.metrics}
        defined = {metric: value for metric, value in values.items() if not np.isnan(value)}
        per_label = self.labels.compute_label_scores() if self.labels else {}
        positive = self.positive if FPR_BY_METRIC.keys() & defined else None
        return Scores(self.row_count, defined, per_label, positive)


def _sum_rows(counts: CountArray, weights: FloatArray | None) -> FloatArray:
    if weights is None:
        return np.asarray(counts.sum(axis=0, dtype=float)[None])
    return np.asarray(weights @ counts.astype(weights.dtype, copy=False), float)


def _divide_or_zero(numerator: CountArray, denominator: CountArray) -> FloatArray:
    return np.asarray(
        np.divide(numerator, denominator, out=np.zeros(np.shape(numerator)), where=denominator != 0)
    )
