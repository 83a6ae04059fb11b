"""The base class of classifiers, and conversions from logits to probabilities and losses."""

from abc import abstractmethod
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from jobs.errors import UserError
from workbench.data.examples import Examples, Mask, Task
from workbench.data.predictions import Predictions
from workbench.models.contract import Config, Model
from workbench.models.decisions import LabelCounts, choose

Floats = NDArray[np.float32]

# Low enough for a probability of 0, but finite so that differences of logits are not NaN.
MASKED_LOGIT = np.float32(-1e4)
NO_LABELS_MESSAGE = "There are no labelled rows to train on. Label some rows first."


class Classifier[ConfigT: Config](Model[ConfigT]):
    """A model that computes a logit per label.

    Subclasses implement `raw_logits`, and set `label_counts` in `fit`.

    Attributes:
        label_counts: Label statistics of the training rows. `save` and `load` persist them.
    """

    label_counts: LabelCounts

    @abstractmethod
    def raw_logits(self, examples: Examples) -> Floats:
        """Compute the logits, before labels that are absent from the training rows are masked.

        Args:
            examples: The rows to score.

        Returns:
            An array of shape (row count, label count).
        """

    def compute_logits(self, examples: Examples) -> Floats:
        """Return `raw_logits`, with labels that are absent from the training rows masked."""
        return np.where(self.label_counts.rows > 0, self.raw_logits(examples), MASKED_LOGIT)

    def predict(self, examples: Examples) -> Predictions:
        scores = probabilities(self.task, self.compute_logits(examples))
        return Predictions(scores, choose(self.task, scores, self.label_counts))

    def save(self, folder: Path) -> None:
        self.label_counts.save(folder)

    @classmethod
    def load(cls, folder: Path, config: ConfigT, task: Task) -> Self:
        model = cls(config, task)
        model.label_counts = LabelCounts.load(folder)
        return model


def targets_of(examples: Examples) -> Mask:
    """Return the targets of labelled rows.

    Args:
        examples: The labelled rows.

    Returns:
        A boolean array of shape (row count, label count).

    Raises:
        UserError: If `examples` is empty or unlabelled.
    """
    if examples.targets is None or not len(examples):
        raise UserError(NO_LABELS_MESSAGE)
    return examples.targets


def compute_log_probabilities(task: Task, logits: Floats) -> Floats:
    """Apply a log-sigmoid per label in a multi-label task, and otherwise a log-softmax."""
    if task.multi_label:
        return np.asarray(-np.logaddexp(0, -logits))
    shifted = logits - logits.max(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))


def probabilities(task: Task, logits: Floats) -> Floats:
    """Convert logits to probabilities.

    Args:
        task: Selects a sigmoid per label if it is multi-label, and otherwise a softmax.
        logits: An array of shape (row count, label count).

    Returns:
        An array of the same shape.
    """
    return np.exp(compute_log_probabilities(task, logits))


def cross_entropy(task: Task, logits: Floats, targets: Mask) -> float:
    """Compute the cross-entropy loss.

    Args:
        task: Selects binary cross-entropy per label if it is multi-label, otherwise categorical.
        logits: An array of shape (row count, label count).
        targets: A boolean array of the same shape.

    Returns:
        The loss, summed over labels and averaged over rows.
    """
    if task.multi_label:
        log_likelihoods = compute_log_probabilities(task, np.where(targets, logits, -logits))
    else:
        log_likelihoods = compute_log_probabilities(task, logits)[targets]
    return -float(log_likelihoods.sum()) / len(targets)


def compute_log_odds(task: Task, logits: NDArray[np.floating]) -> NDArray[np.float64]:
    """Return each label's one-vs-rest log-odds, which unlike probabilities do not saturate."""
    logits = logits.astype(np.float64)
    if task.multi_label:
        return np.asarray(logits)
    if logits.shape[1] == 1:
        return np.zeros_like(logits)
    return logits - _logsumexp_of_other_columns(logits)


def _logsumexp_of_other_columns(logits: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return, for each column, the log-sum-exp of all other columns.

    Uses prefix and suffix sums, since subtracting a column from the total cancels catastrophically.
    """
    padded = np.pad(logits, ((0, 0), (1, 1)), constant_values=-np.inf)
    prefix = np.logaddexp.accumulate(padded, axis=1)[:, :-2]
    suffix = np.logaddexp.accumulate(padded[:, ::-1], axis=1)[:, ::-1][:, 2:]
    return np.asarray(np.logaddexp(prefix, suffix))
