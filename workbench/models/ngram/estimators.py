"""The `ngram` model's two incremental estimators, and the linear blend of their scores.

Logistic regression stops improving once a few features separate the training rows. Naive Bayes
weights every n-gram, so it still has evidence in short and out-of-domain texts.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from workbench.data.examples import Mask, Positions, Task
from workbench.models.classifier import Floats, cross_entropy, probabilities
from workbench.models.ngram.features import Features

SMOOTHING = 0.02

# Without it, an n-gram's first step is full size for any gradient, and long texts overfit.
INITIAL_ACCUMULATOR = 0.002
# The weight rows after the slots: the bias, and the two overlap features of a text pair.
EXTRA_ROWS = 3

# The weight of the logistic regression, the weight of naive Bayes, and an offset.
DEFAULT_BLEND_WEIGHTS = np.array([1.0, 0.3, 0.0], np.float32)
# Neither estimator may get a negative weight, or training on corrections would do harm.
BLEND_BOUNDS = [(0.2, None), (0.0, None), (None, None)]
# Keeps the blend near the default when only a few rows were held out.
PRIOR_STRENGTH = 4.0


@dataclass(frozen=True)
class NaiveBayesEstimator:
    """Multinomial naive Bayes.

    Attributes:
        sums: For each slot and label, the feature's sum over the rows that have the label.
        totals: For each label, the sum over all slots.
    """

    sums: Floats
    totals: Floats

    @classmethod
    def create_untrained(cls, slot_count: int, label_count: int) -> Self:
        return cls(
            np.zeros((slot_count, label_count), np.float32), np.zeros(label_count, np.float32)
        )

    def add(self, features: Features, targets: Mask) -> None:
        """Add a batch of rows to the sums."""
        sums = features.multiply_transposed(targets.astype(np.float32))
        self.sums[features.slots] = self.sums.take(features.slots, axis=0) + sums
        self.totals[:] += sums.sum(axis=0)

    def compute_log_likelihoods(self, slots: Positions) -> Floats:
        """Return the smoothed, unnormalised log-likelihoods of `slots` under each label."""
        # Smoothing proportional to label size keeps a minority label from winning on rare n-grams.
        sizes = self.totals + 1
        sums = self.sums.take(slots, axis=0)
        sums *= sizes.mean() / (SMOOTHING * sizes)
        return np.asarray(np.log1p(sums, out=sums))


def compute_margins(likelihoods: Floats) -> Floats:
    """Return each label's log-likelihood minus the highest among the other labels."""
    top_two = np.sort(likelihoods, axis=1)[:, -2:]
    second = top_two[:, :1]
    best = top_two[:, -1:]
    return likelihoods - np.where(likelihoods == best, second, best)


@dataclass(frozen=True)
class LogisticEstimator:
    """Logistic regression by AdaGrad, which needs no schedule and so can train incrementally."""

    weights: Floats
    # Summed over the labels, which saves memory at no cost in accuracy.
    squared_gradients: Floats

    @classmethod
    def create_untrained(cls, slot_count: int, label_count: int) -> Self:
        row_count = slot_count + EXTRA_ROWS
        return cls(np.zeros((row_count, label_count), np.float32), np.zeros(row_count, np.float32))

    def compute_logits(self, slot_logits: Floats, overlap: Floats) -> Floats:
        """Add the bias and overlap terms to `slot_logits`, the features times the slot weights."""
        extras, extra_rows = self._build_extra_features(overlap)
        return np.asarray(slot_logits + np.einsum("re,el->rl", extras, self.weights[extra_rows]))

    def step(self, task: Task, features: Features, targets: Mask, lr: float) -> float:
        """Take a gradient step on one batch, and return the loss before the update."""
        slot_logits = features.multiply(self.weights.take(features.slots, axis=0))
        logits = self.compute_logits(slot_logits, features.overlap)
        errors = probabilities(task, logits) - targets
        extras, extra_rows = self._build_extra_features(features.overlap)
        self._apply_adagrad(features.slots, features.multiply_transposed(errors), lr)
        self._apply_adagrad(extra_rows, extras.T @ errors, lr)
        return cross_entropy(task, logits, targets)

    def add_bias(self, offsets: Floats) -> None:
        """Add `offsets` to the labels' bias terms."""
        self.weights[-EXTRA_ROWS] += offsets

    def _build_extra_features(self, overlap: Floats) -> tuple[Floats, Positions]:
        extras = np.ones((len(overlap), 1 + overlap.shape[1]), np.float32)
        extras[:, 1:] = overlap
        return extras, np.arange(extras.shape[1]) - EXTRA_ROWS

    def _apply_adagrad(self, rows: Positions, gradient: Floats, lr: float) -> None:
        squares = self.squared_gradients[rows] + np.einsum("rl,rl->r", gradient, gradient)
        self.squared_gradients[rows] = squares
        gradient *= (lr / np.sqrt(squares + INITIAL_ACCUMULATOR))[:, None]
        self.weights[rows] = self.weights.take(rows, axis=0) - gradient


def blend_scores(weights: Floats, logistic: Floats, bayes: Floats) -> Floats:
    """Combine the two estimators' scores into calibrated logits."""
    return np.asarray(weights[0] * logistic + weights[1] * bayes + weights[2])


def fit_blend(task: Task, logistic: Floats, bayes: Floats, targets: Mask) -> Floats:
    """Return the blend weights that minimise the loss on held-out rows."""
    from scipy.optimize import minimize

    def compute_loss_and_gradient(
        weights: NDArray[np.float64],
    ) -> tuple[float, NDArray[np.float64]]:
        logits = blend_scores(weights.astype(np.float32), logistic, bayes)
        errors = probabilities(task, logits) - targets
        gradient = np.array([np.vdot(errors, logistic), np.vdot(errors, bayes), errors.sum()])
        distance = weights - DEFAULT_BLEND_WEIGHTS
        loss = cross_entropy(task, logits, targets) * len(targets)
        prior = PRIOR_STRENGTH * float(distance @ distance) / 2
        return loss + prior, gradient + PRIOR_STRENGTH * distance

    initial_weights = DEFAULT_BLEND_WEIGHTS.astype(np.float64)
    return np.asarray(
        minimize(compute_loss_and_gradient, initial_weights, jac=True, bounds=BLEND_BOUNDS).x,
        np.float32,
    )
