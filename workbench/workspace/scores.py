"""A run's scores on a split: on all rows, on unseen rows, and against the imported labels."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from workbench.data.examples import Examples, Mask, Positions, Task
from workbench.data.predictions import AnyPredictions
from workbench.evaluation.metrics import tally_predictions
from workbench.evaluation.tallies import LabelScores, Scores
from workbench.workspace.split import Split


@dataclass(frozen=True)
class SplitScores(Scores):
    """The scores against the current labels, and those needed to judge whether they are inflated.

    Attributes:
        seen_in_training: How many scored rows the model was trained on a duplicate of.
        unseen: The scores on the other rows. None if no row or every row was seen.
        original: The scores against the imported labels. None if no label was corrected
            and no row excluded.
        edited_rows: How many scored rows have a text that was fixed. Every score uses that text.
        outdated_rows: How many rows are left out because they have no prediction of their
            current text.
    """

    seen_in_training: int = 0
    unseen: Scores | None = None
    original: Scores | None = None
    edited_rows: int = 0
    outdated_rows: int = 0

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Invert `dataclasses.asdict`."""
        fields = stored | vars(_parse_scores(stored))
        for key in ("unseen", "original"):
            fields[key] = stored[key] and _parse_scores(stored[key])
        return cls(**fields)


def _parse_scores(stored: dict[str, Any]) -> Scores:
    per_label = {label: LabelScores(**scores) for label, scores in stored["per_label"].items()}
    return Scores(stored["rows"], stored["metrics"], per_label, stored.get("positive"))


def score_split(
    split: Split,
    task: Task,
    predicted: AnyPredictions,
    is_current: Mask,
    is_seen: Mask,
    metric: str | None = None,
    positive: str = "",
) -> SplitScores | None:
    """Score the predictions of `split`, or return None if no row can be scored.

    Args:
        split: The rows and their labels.
        task: The task whose labels are the columns of `predicted`.
        predicted: A prediction for each row.
        is_current: The rows whose prediction was made from their current text.
        is_seen: The rows that the model was trained on a duplicate of.
        metric: The only metric to compute; by default all.
        positive: The label for the detection rates; by default inferred from the names.
    """

    def score_gold(rows: Positions, gold: Examples) -> Scores:
        selected = predicted if len(rows) == len(split) else predicted.take(rows)
        tallies = tally_predictions(task, gold, selected, positive)
        return (replace(tallies, metrics=(metric,)) if metric else tallies).compute_scores()

    def score_subset(subset: Mask) -> Scores:
        rows = np.flatnonzero(subset)
        return score_gold(rows, split.get_gold(rows, task))

    usable = split.get_usable_mask(task)
    is_scored = usable & is_current
    if not is_scored.any():
        return None
    scores = score_subset(is_scored)
    seen_count = int(np.count_nonzero(is_scored & is_seen))
    original = None
    if task.kind != "text" and split.get_state().changes_gold.any():
        rows, gold = split.get_original_gold(np.flatnonzero(is_current), task)
        original = score_gold(rows, gold) if len(rows) else None
    return SplitScores(
        **vars(scores),
        seen_in_training=seen_count,
        unseen=score_subset(is_scored & ~is_seen) if 0 < seen_count < scores.rows else None,
        original=original,
        edited_rows=int(np.count_nonzero(is_scored[list(split.get_state().texts)])),
        outdated_rows=int(np.count_nonzero(usable & ~is_current)),
    )
