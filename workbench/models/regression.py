"""Logistic regression on dense features, for detectors and as the meta-model of stacking."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from workbench.data.examples import Mask, Task
from workbench.models.classifier import Floats, cross_entropy, probabilities

REGRESSION_FILE = "regression.npz"
# Applies to standardised features and is multiplied by their count, so that a few features are
# barely regularised and thousands strongly.
L2_PENALTY = 0.3


@dataclass(frozen=True)
class Regression:
    """A fitted logistic regression.

    Attributes:
        means: The feature means, which also impute NaN.
        weights: An array of shape (feature count + 1, label count). The last row is the bias.
    """

    means: NDArray[np.float64]
    weights: NDArray[np.float64]

    @classmethod
    def fit(cls, task: Task, features: Floats, targets: Mask) -> Self:
        """Minimise the L2-regularised cross-entropy with L-BFGS."""
        from scipy.optimize import minimize

        masked = np.ma.masked_invalid(features.astype(float))
        means = masked.mean(axis=0).filled(0)
        deviations = masked.std(axis=0).filled(0)
        scales = np.append(np.where(deviations > 0, deviations, 1), 1)
        design = _build_design_matrix(features, means) / scales
        shape = (len(scales), targets.shape[1])
        penalties = np.repeat([*[L2_PENALTY * len(means)] * len(means), L2_PENALTY], shape[1])

        def compute_loss_and_gradient(
            flat_weights: NDArray[np.float64],
        ) -> tuple[float, NDArray[np.float64]]:
            logits = design @ flat_weights.reshape(shape)
            penalty_gradient = penalties * flat_weights
            gradient = design.T @ (probabilities(task, logits) - targets)
            loss = cross_entropy(task, logits, targets) * len(targets)
            return loss + float(
                flat_weights @ penalty_gradient
            ) / 2, gradient.ravel() + penalty_gradient

        solution = minimize(
            compute_loss_and_gradient, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B"
        ).x
        return cls(means, solution.reshape(shape) / scales[:, None])

    def compute_logits(self, features: Floats) -> Floats:
        """Return logits of shape (row count, label count)."""
        return np.asarray(_build_design_matrix(features, self.means) @ self.weights, np.float32)

    def save(self, directory: Path) -> None:
        np.savez(directory / REGRESSION_FILE, **vars(self))

    @classmethod
    def load(cls, directory: Path) -> Self:
        with np.load(directory / REGRESSION_FILE) as saved:
            return cls(**saved)


def _build_design_matrix(features: Floats, means: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.column_stack([np.nan_to_num(features - means), np.ones(len(features))])
