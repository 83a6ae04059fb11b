"""The data model of a comparison: arms, their fits, their scores and their resource usage.

An arm is a model that was fitted once, or on several folds and seeds. All arms are scored on the
same rows, against the current labels.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np
import pyarrow as pa

from jobs.job import State
from workbench.data.examples import Mask, Positions, Task
from workbench.data.predictions import AnyPredictions, Predictions, SpanPredictions
from workbench.evaluation.detection import find_shared_positive_label
from workbench.evaluation.metrics import check_metric, tally_predictions
from workbench.evaluation.ranking import RANKING_METRICS
from workbench.evaluation.significance import (
    FitTallies,
    bootstrap_metric,
    compute_confidence_interval,
)
from workbench.evaluation.tallies import LOWER_IS_BETTER, FloatArray
from workbench.workspace.concatenated_splits import ConcatenatedSplits
from workbench.workspace.split import Split

MAJORITY = "majority"
# A fit that gives this fraction of its rows the same labels is flagged as predicting one class.
ONE_CLASS_THRESHOLD = 0.99
# With fewer groups, no test over groups can reach p < 0.05.
MIN_GROUP_COUNT = 6


@dataclass(frozen=True)
class Usage:
    """Time and energy used. `gpu_seconds` covers only the time with no `gpu_joules` reading."""

    seconds: float = 0
    core_seconds: float = 0
    gpu_seconds: float = 0
    gpu_joules: float = 0

    def __add__(self, other: Usage) -> Usage:
        return Usage(*map(sum, zip(astuple(self), astuple(other), strict=True)))


@dataclass(frozen=True)
class Power:
    """Assumed power draw and carbon intensity. Only a GPU's energy can be measured."""

    core_watts: float = 10
    gpu_watts: float = 300
    kg_per_kwh: float = 0.27

    def estimate_kwh(self, usage: Usage) -> float:
        """Return the energy of `usage`: measured GPU energy plus an estimate of the rest."""
        estimated_joules = usage.core_seconds * self.core_watts + usage.gpu_seconds * self.gpu_watts
        return (estimated_joules + usage.gpu_joules) / 3.6e6

    def __str__(self) -> str:
        return (
            f"{self.core_watts:g} W a core, a GPU's own counter or else {self.gpu_watts:g} W, "
            f"and {self.kg_per_kwh:g} kg CO2 a kWh"
        )


@dataclass(frozen=True, eq=False)
class Fit:
    """One arm's model on one fold and seed.

    Attributes:
        predict: Returns the predictions for `rows`, in the label order of the given task. None
            until the fit is done.
        state: The state of the fit's job.
        events: The job's event log.
        seen: Marks those of `rows` that duplicate a training row.
        outdated: Marks those of `rows` whose prediction was not made from their current text.
    """

    fold: int
    seed: int
    rows: Positions
    predict: Callable[[Task], AnyPredictions] | None
    state: str = "done"
    error: str | None = None
    events: Path | None = None
    seen: Mask | None = None
    outdated: Mask | None = None

    @property
    def failed(self) -> bool:
        return self.state in (State.FAILED, State.CANCELLED, State.INTERRUPTED)


@dataclass(frozen=True, eq=False)
class Arm:
    """A model configuration and its fits."""

    name: str
    fits: Sequence[Fit]
    options: Mapping[str, Any] = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)
    notes: Sequence[str] = ()


def make_majority_arm(
    training_data: ConcatenatedSplits, folds: Sequence[tuple[Positions, Positions]]
) -> Arm:
    """Return the baseline that predicts the most frequent label set, or no spans.

    Each of `folds` is a pair: training rows in `training_data`, and the rows to score.
    """

    def make_fit(fold_index: int, training_rows: Positions, scored_rows: Positions) -> Fit:
        def predict(task: Task) -> AnyPredictions:
            if task.has_spans:
                return SpanPredictions.from_rows([{}] * len(scored_rows), [1.0] * len(scored_rows))
            masks = []
            counts = []
            for split, rows in training_data.locate_rows(
                training_rows[training_data.get_usable_mask(task)[training_rows]]
            ):
                state = split.get_state()
                masks.append(task.encode_label_sets(state.label_sets))
                counts.append(np.bincount(state.codes[rows], minlength=len(state.label_sets)))
            label_sets, label_set_indices = find_unique_rows(np.concatenate(masks))
            most_frequent = np.bincount(label_set_indices, np.concatenate(counts)).argmax()
            chosen = np.tile(label_sets[most_frequent], (len(scored_rows), 1))
            return Predictions(chosen.astype(np.float32), chosen)

        return Fit(fold_index, 0, scored_rows, predict)

    return Arm(MAJORITY, [make_fit(fold_index, *fold) for fold_index, fold in enumerate(folds)])


def find_unique_rows(masks: Mask) -> tuple[Mask, Positions]:
    """Like `np.unique(masks, axis=0, return_inverse=True)`, but much faster by hashing."""
    packed = np.ascontiguousarray(np.packbits(masks, axis=1))
    binary_type = pa.binary(packed.shape[1])
    buffers = [None, pa.py_buffer(packed)]
    encoded = pa.Array.from_buffers(binary_type, len(packed), buffers).dictionary_encode()
    codes = np.from_dlpack(encoded.indices).astype(np.intp)
    representatives = np.empty(len(encoded.dictionary), np.intp)
    representatives[codes] = np.arange(len(codes))
    distinct, order = np.unique(masks[representatives], axis=0, return_inverse=True)
    return distinct, order.ravel()[codes]


@dataclass(frozen=True)
class Design:
    """The protocol behind the fits. `overlap` is the ratio of scored rows to training rows."""

    protocol: str
    description: str
    fold_names: Sequence[str] = ("",)
    overlap: float = 0

    @property
    def tests_folds(self) -> bool:
        """Whether tests are over folds. Otherwise they are over rows, predicted once per seed."""
        return self.protocol in ("5x2cv", "repeated-holdout", "leave-one-group-out")


@dataclass(frozen=True)
class Summary:
    """An arm's score over its fits.

    `original` is the mean against the labels as imported, where corrections have changed it.
    `unseen` is the mean on the rows that no arm was trained on, where any arm has seen some.
    """

    mean: float | None
    deviation: float | None
    interval: tuple[float, float] | None
    original: float | None
    unseen: float | None
    done: int
    failed: int
    planned: int
    flags: list[str]


@dataclass(frozen=True, eq=False)
class Comparison:
    """Arms that are scored on the same rows.

    Attributes:
        pairs: The pairs of arms to test, each with its baseline first.
        extra_metrics: Metrics to display beside `metric`.
        only_unseen: Whether to exclude the rows that duplicate any arm's training rows.
    """

    title: str
    pool: ConcatenatedSplits
    task: Task
    metric: str
    design: Design
    arms: Mapping[str, Arm]
    pairs: Sequence[tuple[str, str]]
    notes: Sequence[str] = ()
    libraries: Mapping[str, str] = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)
    power: Power = field(default_factory=Power)
    part: str = ""
    extra_metrics: Sequence[str] = ()
    only_unseen: bool = False

    def __post_init__(self) -> None:
        check_metric(self.task, self.metric, self.declared_positives)

    @property
    def declared_positives(self) -> list[str]:
        """The option `positive` of each arm that has it."""
        return [arm.options["positive"] for arm in self.arms.values() if "positive" in arm.options]

    @property
    def sign(self) -> int:
        """1 if higher values of `metric` are better, otherwise -1."""
        return -1 if self.metric in LOWER_IS_BETTER else 1

    @cached_property
    def predicted(self) -> dict[Fit, AnyPredictions]:
        fits = [fit for arm in self.arms.values() for fit in arm.fits]
        return {fit: fit.predict(self.task) for fit in fits if fit.predict}

    @cached_property
    def scored(self) -> dict[Fit, FitTallies]:
        return self._score_fits(original=False)

    @cached_property
    def seen_rows(self) -> dict[int, Positions]:
        """By fold, the labelled rows that some arm was trained on a duplicate of."""
        return self._collect_rows(lambda fit: fit.seen, self.pool.get_usable_mask(self.task))

    @cached_property
    def outdated_rows(self) -> dict[int, Positions]:
        """By fold, the rows whose current text some arm has not predicted. No arm scores them."""
        return self._collect_rows(lambda fit: fit.outdated, np.ones(len(self.pool), bool))

    @cached_property
    def unseen(self) -> Comparison | None:
        """The same comparison on the unseen rows, or None if no row was seen."""
        return replace(self, only_unseen=True) if self.seen_rows and not self.only_unseen else None

    @cached_property
    def values(self) -> dict[Fit, float]:
        """The metric of each fit that is done, where it is defined."""
        return self._compute_metric_values(self.scored)

    @cached_property
    def rows(self) -> Positions:
        """The rows that at least one fit predicts."""
        predicted = np.zeros(len(self.pool), bool)
        for arm in self.arms.values():
            for fit in arm.fits:
                predicted[fit.rows] = True
        return np.flatnonzero(predicted)

    @cached_property
    def too_few_groups(self) -> int:
        """The number of groups if there are too few to resample by group, otherwise 0."""
        group_count = int(np.count_nonzero(np.bincount(self.pool.group_ids[self.rows])))
        return group_count if group_count < min(MIN_GROUP_COUNT, len(self.rows)) else 0

    @cached_property
    def sampling_units(self) -> Positions:
        """Each row's independent unit: its group or, among too few groups, its duplicates."""
        if self.too_few_groups:
            return np.unique(self.pool.concatenate(Split.get_keys), return_inverse=True)[1]
        return self.pool.group_ids

    @cached_property
    def resamples(self) -> dict[str, FloatArray]:
        """The bootstrap distribution of each arm's metric."""
        return self.resample(
            {name: self.get_scored_fits(name) for name in self.arms if self.get_scored_fits(name)}
        )

    @cached_property
    def summaries(self) -> dict[str, Summary]:
        is_corrected = self.pool.concatenate(lambda split: split.get_state().changes_gold)[
            self.rows
        ].any()
        has_original = is_corrected and self.task.kind != "text"
        original = (
            self._compute_metric_values(self._score_fits(original=True)) if has_original else {}
        )
        return {name: self._summarize_arm(arm, original) for name, arm in self.arms.items()}

    def get_scored_fits(self, name: str) -> list[Fit]:
        """Return the fits of the arm `name` that have a score."""
        return [fit for fit in self.arms[name].fits if fit in self.values]

    def match_fits(self, a: str, b: str) -> list[tuple[Fit, Fit]]:
        """Pair the scored fits of arms `a` and `b` by fold and seed."""
        a_fits = {(fit.fold, fit.seed): fit for fit in self.get_scored_fits(a)}
        return [
            (a_fits[key], fit)
            for fit in self.get_scored_fits(b)
            if (key := (fit.fold, fit.seed)) in a_fits
        ]

    def get_mean_score(self, name: str) -> float | None:
        """Return the mean `metric` of the arm `name`, or None if it has no scored fit."""
        fits = self.get_scored_fits(name) if name in self.arms else []
        return fmean(self.values[fit] for fit in fits) if fits else None

    def compute_mean_metric(self, name: str, metric: str) -> float | None:
        """Return the arm's mean of any `metric`, over the fits in which it is defined."""
        values = [
            self.scored[fit].tallies.compute_metric(metric)[0] for fit in self.get_scored_fits(name)
        ]
        defined = [value for value in values if not np.isnan(value)]
        return fmean(defined) if defined else None

    def resample(self, fits: Mapping[str, Sequence[Fit]]) -> dict[str, FloatArray]:
        """Return the paired bootstrap distribution of each arm's metric over `fits`."""
        scored = {name: [self.scored[fit] for fit in arm_fits] for name, arm_fits in fits.items()}
        return bootstrap_metric(scored, self.metric, self.sampling_units) if scored else {}

    def _collect_rows(
        self, get_mask: Callable[[Fit], Mask | None], candidates: Mask
    ) -> dict[int, Positions]:
        rows_by_fold: dict[int, Positions] = {}
        for arm in self.arms.values():
            for fit in arm.fits:
                if (mask := get_mask(fit)) is not None and mask.any():
                    rows = fit.rows[mask & candidates[fit.rows]]
                    rows_by_fold[fit.fold] = np.union1d(rows_by_fold.get(fit.fold, rows), rows)
        return {fold: rows for fold, rows in rows_by_fold.items() if len(rows)}

    def _score_fits(self, *, original: bool) -> dict[Fit, FitTallies]:
        """Score against the current labels, or with `original` against the imported ones."""
        usable = self.pool.get_usable_mask(self.task)
        omitted = [self.outdated_rows, self.seen_rows] if self.only_unseen else [self.outdated_rows]
        shared = find_shared_positive_label(self.task, self.declared_positives) or ""
        positives = {
            fit: arm.options.get("positive") or shared
            for arm in self.arms.values()
            for fit in arm.fits
        }
        scored = {}
        for fit, predicted in self.predicted.items():
            rows: Positions = fit.rows if original else fit.rows[usable[fit.rows]]
            for rows_by_fold in omitted:
                if fit.fold in rows_by_fold:
                    rows = np.setdiff1d(rows, rows_by_fold[fit.fold], assume_unique=True)
            if original and len(rows):
                rows, gold = self.pool.get_original_gold(rows, self.task)
            else:
                gold = self.pool.get_gold(rows, self.task)
            if len(rows):
                selected = predicted.take(np.searchsorted(fit.rows, rows))
                tallies = tally_predictions(self.task, gold, selected, positives[fit])
                scored[fit] = FitTallies(fit.seed, rows, tallies)
        return scored

    def _compute_metric_values(self, scored: Mapping[Fit, FitTallies]) -> dict[Fit, float]:
        values = {
            fit: scored_fit.tallies.compute_metric(self.metric)[0]
            for fit, scored_fit in scored.items()
        }
        return {fit: float(value) for fit, value in values.items() if not np.isnan(value)}

    def _summarize_arm(self, arm: Arm, original: Mapping[Fit, float]) -> Summary:
        values = [self.values[fit] for fit in self.get_scored_fits(arm.name)]
        mean = self.get_mean_score(arm.name)
        original_values = [original[fit] for fit in arm.fits if fit in original]
        return Summary(
            mean=mean,
            deviation=stdev(values) if len(values) > 1 else None,
            interval=compute_confidence_interval(self.resamples[arm.name]) if values else None,
            original=fmean(original_values) if original_values else None,
            unseen=self.unseen.get_mean_score(arm.name) if self.unseen else None,
            done=sum(fit.predict is not None for fit in arm.fits),
            failed=sum(fit.failed for fit in arm.fits),
            planned=len(arm.fits),
            flags=[] if arm.name == MAJORITY else self._find_warnings(arm, mean),
        )

    def _find_warnings(self, arm: Arm, mean: float | None) -> list[str]:
        flags = []
        majority_score = self.get_mean_score(MAJORITY)
        if mean is not None and majority_score is not None and mean <= majority_score:
            flags.append("did not learn: it is no better than the majority baseline")
        predictions = [self.predicted[fit] for fit in self.get_scored_fits(arm.name)]
        if one_class_count := sum(map(_is_one_class, predictions)):
            scope = (
                f" in {one_class_count} of {len(predictions)} fits" if len(predictions) > 1 else ""
            )
            flags.append(f"predicts one class{scope}")
        reason = (
            ": it needs probabilities, and rows of two classes"
            if self.metric in RANKING_METRICS
            else ""
        )
        if undefined_count := sum(
            fit in self.predicted and fit not in self.values for fit in arm.fits
        ):
            flags.append(
                f"has no {self.metric} in {undefined_count} of {len(arm.fits)} fits{reason}"
            )
        return flags


def _is_one_class(predicted: AnyPredictions) -> bool:
    if not isinstance(predicted, Predictions) or len(predicted.chosen) < 2:
        return False
    majority_labels = predicted.chosen.mean(axis=0) > 0.5
    return bool((predicted.chosen == majority_labels).all(axis=1).mean() >= ONE_CLASS_THRESHOLD)
