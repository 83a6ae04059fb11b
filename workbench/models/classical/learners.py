"""Wrappers of scikit-learn's linear classifiers that return only the fitted weight matrix."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import SGDClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.svm import LinearSVC

from workbench.data.examples import Mask, Task
from workbench.models.classifier import MASKED_LOGIT, Floats


@dataclass(frozen=True)
class LinearLearner:
    """A linear classifier: `name` is nb, pa or svm, and `strength` is nb's alpha or else C."""

    name: str
    strength: float

    @classmethod
    def from_options(cls, name: str, weighting: str, strength: float = 0) -> Self:
        """Create a learner. A `strength` of 0 selects the default for `weighting`.

        An alpha of 1 would swamp the small TF-IDF values, so nb would predict the majority label.
        """
        return cls(name, strength or (0.1 if (name, weighting) == ("nb", "tfidf") else 1))

    def fit(
        self, task: Task, matrix: csr_array, targets: Mask, sample_weight: Any, seed: int
    ) -> Floats:
        """Fit the classifier, one-vs-rest if the task is multi-label.

        Args:
            task: The classification task.
            matrix: The features, of shape (row count, term count).
            targets: A boolean array of shape (row count, label count).
            sample_weight: A weight per row, or None for equal weights.
            seed: The solver's random seed.

        Returns:
            Weights of shape (term count + 1, label count). The last row is the bias.
        """
        if sample_weight is not None:
            matrix = matrix[sample_weight > 0]
            targets = targets[sample_weight > 0]
            sample_weight = sample_weight[sample_weight > 0]
        weights = np.zeros((matrix.shape[1] + 1, targets.shape[1]), np.float32)
        if task.multi_label:
            for label, has_label in enumerate(targets.T):
                class_weights = self._fit_classes(
                    matrix, has_label.astype(int), 2, sample_weight, seed
                )
                weights[:, label] = class_weights[:, 1] - class_weights[:, 0]
            return weights
        return self._fit_classes(
            matrix, targets.argmax(axis=1), targets.shape[1], sample_weight, seed
        )

    def _fit_classes(
        self, matrix: csr_array, class_ids: Any, class_count: int, sample_weight: Any, seed: int
    ) -> Floats:
        weights = np.zeros((matrix.shape[1] + 1, class_count), np.float32)
        present_classes = np.unique(class_ids)
        weights[-1] = np.where(np.isin(np.arange(class_count), present_classes), 0, MASKED_LOGIT)
        if len(present_classes) == 1:
            return weights
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            estimator = self._build_estimator(seed).fit(
                matrix, class_ids, sample_weight=sample_weight
            )
        if self.name == "nb":
            class_weights = np.vstack([estimator.feature_log_prob_.T, estimator.class_log_prior_])
            # The mean over labels does not affect predictions, and would waste fp32 precision.
            class_weights -= class_weights.mean(axis=1, keepdims=True)
        else:
            class_weights = np.vstack([estimator.coef_.T, estimator.intercept_])
        weights[:, present_classes] = (
            class_weights * [-1, 1] if class_weights.shape[1] == 1 else class_weights
        )
        return weights

    def _build_estimator(self, seed: int) -> Any:
        if self.name == "nb":
            return MultinomialNB(alpha=self.strength)
        if self.name == "svm":
            return LinearSVC(C=self.strength, random_state=seed)
        return SGDClassifier(
            penalty=None, learning_rate="pa1", eta0=self.strength, random_state=seed
        )
