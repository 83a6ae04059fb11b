"""The decision rule that turns probabilities into predicted labels, shared by all models."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from workbench.data.examples import Mask, Task

LABEL_COUNTS_FILE = "label-counts.npz"
MULTI_LABEL_THRESHOLD = 0.5
CATCH_ALL_LABEL = "other"
# A label is exclusive if enough rows have it, and it co-occurs with other labels at most this
# fraction as often as expected. A ratio of 0 would let one annotation error disable the rule.
EXCLUSIVE_MIN_ROWS = 5
EXCLUSIVE_MAX_RATIO = 0.05


@dataclass(frozen=True)
class LabelCounts:
    """Label frequencies and co-occurrence in the training rows.

    Attributes:
        rows: For each label, the number of rows that have it.
        rows_with_company: For each label, the number of rows that have it and another label.
        empty_rows: The number of rows without any label.
    """

    rows: NDArray[np.int64]
    rows_with_company: NDArray[np.int64]
    empty_rows: int

    @classmethod
    def of(cls, targets: Mask) -> Self:
        """Count the labels in `targets`.

        Args:
            targets: A boolean array of shape (row count, label count).

        Returns:
            The counts, to be assigned to `Classifier.label_counts`.
        """
        labels_per_row = targets.sum(axis=1)
        return cls(
            targets.sum(axis=0),
            targets[labels_per_row > 1].sum(axis=0),
            int((labels_per_row == 0).sum()),
        )

    def __add__(self, other: LabelCounts) -> LabelCounts:
        return LabelCounts(
            self.rows + other.rows,
            self.rows_with_company + other.rows_with_company,
            self.empty_rows + other.empty_rows,
        )

    def find_exclusive_labels(self) -> Mask:
        """Return a mask of the labels that exclude all others, as `other` does among languages."""
        expected = self.rows * self.rows_with_company.sum() / max(int(self.rows.sum()), 1)
        rarely_shared = self.rows_with_company <= EXCLUSIVE_MAX_RATIO * expected
        return np.asarray(rarely_shared & (self.rows >= EXCLUSIVE_MIN_ROWS))

    def save(self, directory: Path) -> None:
        np.savez(directory / LABEL_COUNTS_FILE, **vars(self))

    @classmethod
    def load(cls, directory: Path) -> Self:
        with np.load(directory / LABEL_COUNTS_FILE) as saved:
            return cls(saved["rows"], saved["rows_with_company"], int(saved["empty_rows"]))


def choose(task: Task, scores: NDArray[np.float32], counts: LabelCounts) -> Mask:
    """Choose each row's labels from its probabilities.

    A row gets its most probable label. In a multi-label task it gets each label above 0.5 that
    can co-occur with that one, and may get no label if some training rows had none.

    Args:
        task: The task, which is single-label or multi-label.
        scores: Probabilities, of shape (row count, label count).
        counts: The label statistics of the training rows.

    Returns:
        A boolean array of the same shape as `scores`.
    """
    best = scores.argmax(axis=1, keepdims=True)
    is_best: Mask = np.arange(scores.shape[1]) == best
    if not task.multi_label:
        return is_best
    is_exclusive = counts.find_exclusive_labels()
    chosen: Mask = (scores > MULTI_LABEL_THRESHOLD) & (
        is_best | ~(is_exclusive | is_exclusive[best])
    )
    return chosen if counts.empty_rows else chosen | is_best
