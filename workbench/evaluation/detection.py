"""Positive labels and thresholds for binary detection, where false positives are costly."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from jobs.errors import UserError, make_choice_error
from workbench.data.examples import Mask, Task
from workbench.data.predictions import Predictions
from workbench.evaluation.label_polarity import infer_positive_label

# The true-positive-rate metrics, each with the false-positive rate at which it is measured.
FPR_BY_METRIC = {"tpr_at_1_fpr": 0.01, "tpr_at_5_fpr": 0.05}
# The file in a calibrated model's directory.
THRESHOLD_FILE = "threshold.json"


def is_binary(task: Task) -> bool:
    """Return whether `task` is single-label classification with two labels."""
    return task.kind == "classification" and len(task.labels) == 2 and not task.multi_label


def find_machine_label(task: Task) -> str | None:
    """Return the label for machine-written text, if the label names identify one."""
    inferred = infer_positive_label(*task.labels) if is_binary(task) else None
    return inferred[0] if inferred and inferred[1] else None


def find_positive_label(task: Task, given: str = "") -> str | None:
    """Find the positive label without guessing.

    Args:
        task: The task that is predicted or scored.
        given: The label that a user or a run has named, under its present or a former name.

    Returns:
        `given`, or else the label that the names imply. None if they are unclear, if `task`
        lacks `given`, or if it is not binary.
    """
    if not is_binary(task):
        return None
    if given:
        return task.resolve_label(given) if task.resolve_label(given) in task.labels else None
    inferred = infer_positive_label(*task.labels)
    return inferred[0] if inferred else None


def require_positive_label(task: Task, given: str = "", option: str = "--positive") -> str:
    """Return the result of `find_positive_label`, where one is required.

    Args:
        task: The task that is predicted or scored.
        given: The label that a user or a run has named.
        option: How the user can name the label, for the error message.

    Raises:
        UserError: `task` is not binary, lacks `given`, or has unclear label names.
    """
    if not is_binary(task):
        raise UserError(f"A positive label needs a single-label task with 2 labels, not {task}.")
    if positive := find_positive_label(task, given):
        return positive
    if given:
        raise make_choice_error("label for positive named", given, task.labels)
    raise build_unclear_label_error(task, option)


def build_unclear_label_error(task: Task, option: str) -> UserError:
    """Return the error that asks for the positive label of a binary `task` through `option`."""
    first, second = task.labels
    return UserError(f"Which label is positive, {first!r} or {second!r}? Name it with {option}.")


def find_shared_positive_label(task: Task, declared: Iterable[str]) -> str | None:
    """Find the positive label of models that are compared.

    Args:
        task: The task that they are scored on.
        declared: Each model's option `positive`, which may be empty.

    Returns:
        The label, or None if it is unclear or the models disagree.
    """
    labels = {find_positive_label(task, given) for given in [*declared] or [""]} - {None}
    return labels.pop() if len(labels) == 1 else None


def split_metric(metric: str) -> tuple[str, str]:
    """Split `tpr_at_5_fpr:LABEL` into the metric and its positive label, which may be empty."""
    name, _, label = metric.partition(":")
    return (name, label) if name in FPR_BY_METRIC else (metric, "")


@dataclass(frozen=True)
class Threshold:
    """A decision threshold, with its rates on the calibration rows.

    Attributes:
        positive: The label that is predicted when its probability exceeds `threshold`.
        threshold: The probability threshold.
        fpr: The measured false-positive rate.
        tpr: The measured true-positive rate, or None if there were no positive rows.
    """

    positive: str
    threshold: float
    fpr: float
    tpr: float | None

    @classmethod
    def calibrate(
        cls, label: str, is_positive: Mask, scores: NDArray[np.floating], fpr: float
    ) -> Self:
        """Find the conformal threshold, which a new negative exceeds with probability <= `fpr`.

        Args:
            label: The positive label.
            is_positive: Whether each row has that label.
            scores: Each row's predicted probability of that label.
            fpr: The maximum false-positive rate.

        Raises:
            UserError: `fpr` is out of range, `scores` has NaN, or there are too few negatives.
        """
        check_fpr(fpr)
        if np.isnan(scores).any():
            raise UserError("A threshold needs probabilities, and these predictions have none.")
        check_negative_count(label, int((~is_positive).sum()), fpr)
        threshold = compute_conformal_threshold(scores[~is_positive], fpr)
        return cls.measure(label, is_positive, scores, threshold)

    @classmethod
    def measure(
        cls, label: str, is_positive: Mask, scores: NDArray[np.floating], threshold: float
    ) -> Self:
        """Return `threshold` with its rates on rows that have these `scores` for `label`."""
        is_flagged = scores > threshold
        tpr = float(is_flagged[is_positive].mean()) if is_positive.any() else None
        return cls(label, threshold, float(is_flagged[~is_positive].mean()), tpr)

    def __str__(self) -> str:
        tpr = "" if self.tpr is None else f"a true-positive rate of {self.tpr:.1%} and "
        return (
            f"Predicting {self.positive} above a probability of {self.threshold:.9g} "
            f"gives {tpr}a false-positive rate of {self.fpr:.1%}."
        )


def compute_min_negative_count(fpr: float) -> int:
    """Return the number of negative rows needed to calibrate a threshold for `fpr`."""
    return max(1, math.ceil(1 / fpr - 1e-9) - 1)


def check_fpr(fpr: float) -> None:
    """Raise `UserError` unless `fpr` is strictly between 0 and 1."""
    if not 0 < fpr < 1:
        raise UserError(
            f"The false-positive rate is {fpr:g}. It must be between 0 and 1, such as 0.01."
        )


def check_negative_count(positive: str, negative_count: int, fpr: float) -> None:
    """Raise `UserError` if `negative_count` rows that are not `positive` cannot support `fpr`."""
    if negative_count < compute_min_negative_count(fpr):
        raise UserError(
            f"A false-positive rate of {fpr:g} takes "
            f"{compute_min_negative_count(fpr):,} unseen rows "
            f"that are not {positive}, and there are {negative_count:,}."
        )


def compute_conformal_threshold(negatives: NDArray[np.floating], fpr: float) -> float:
    """Return the conformal quantile of the scores `negatives`; their maximum if they are few."""
    rank = math.ceil((len(negatives) + 1) * (1 - fpr) - 1e-9)
    return float(np.sort(negatives)[min(max(rank, 1), len(negatives)) - 1])


def apply_threshold(predictions: Predictions, column: int, threshold: float) -> Predictions:
    """Predict the label in `column` where its score exceeds `threshold`, and else the other one."""
    is_positive = predictions.scores[:, column] > threshold
    return Predictions(predictions.scores, is_positive[:, None] == (np.arange(2) == column))
