"""The annotation queues: which rows each one lists, and in what order."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jobs.errors import UserError
from workbench.annotation import agreement
from workbench.annotation.statistics import get_audit_order
from workbench.data.examples import LabelSet, Mask, Positions
from workbench.data.parts import UNLABELLED
from workbench.evaluation.queues import QueueKind, sort_by_error_score
from workbench.workspace.corrections.spans import deserialize_spans, format_span
from workbench.workspace.predicting.row_predictions import LabelPredictions, RowPredictions
from workbench.workspace.rows import Row
from workbench.workspace.run import Run
from workbench.workspace.split import Split

# A text is listed as ambiguous if another label has at least this probability.
MIN_AMBIGUOUS_PROBABILITY = 0.2


@dataclass(frozen=True)
class QueueInfo:
    """A queue's display text and requirements."""

    title: str
    hint: str
    needs_predictions: bool = False
    # Whether predictions and the row's label are hidden.
    blind: bool = False
    # Whether the queue lists only undecided rows.
    only_undecided: bool = True


QUEUES = {
    QueueKind.ERRORS: QueueInfo("Likely label errors", "found out of fold; needs no run", True),
    QueueKind.MISPREDICTED: QueueInfo(
        "Mispredictions", "a run's most confident errors first", True
    ),
    QueueKind.UNCERTAIN: QueueInfo(
        "Least certain rows", "a run's least confident rows first", True
    ),
    QueueKind.UNLABELLED: QueueInfo("Unlabelled rows", "the most informative rows first"),
    QueueKind.AMBIGUOUS: QueueInfo("Ambiguous rows", "probably valid under more labels"),
    QueueKind.DISAGREEMENT: QueueInfo("Disagreements", "where two runs differ", True),
    QueueKind.AUDIT: QueueInfo("Blind audit", "random rows, to estimate the noise", blind=True),
    QueueKind.OVERLAP: QueueInfo(
        "Second opinions", "rows that others have decided, blind", blind=True, only_undecided=False
    ),
    QueueKind.CONFLICTS: QueueInfo("Conflicts", "where people differ", only_undecided=False),
    QueueKind.FLAGGED: QueueInfo("Flagged rows", "rows that were flagged", only_undecided=False),
}


@dataclass(frozen=True)
class AnnotationQueue:
    """The ordered rows of a queue, and the predictions that are shown with them.

    Attributes:
        kind: None for rows that were selected by hand.
        second_predictions: The second run's predictions, in the disagreement queue.
        get_alternatives: Returns a row's other label sets, by annotator or run.
        has_prediction: Marks the rows that `predictions` covers, if it does not cover all.
    """

    rows: Positions
    kind: QueueKind | None = None
    predictions: RowPredictions | None = None
    second_predictions: RowPredictions | None = None
    get_alternatives: Callable[[Row], dict[str, LabelSet]] = field(default=lambda row: {})
    has_prediction: Mask | None = None

    @property
    def blind(self) -> bool:
        return self.kind is not None and QUEUES[self.kind].blind

    def get_rows(self, split: Split, limit: int | None = None) -> list[Row]:
        """Return the first `limit` rows, without their labels if the queue is blind."""
        rows = split.get_rows(self.rows[:limit].tolist())
        return [hide_labels(row) if self.blind else row for row in rows]

    def get_predictions_for(self, row: Row) -> RowPredictions | None:
        """Return `predictions` if they cover `row`."""
        return (
            self.predictions
            if self.has_prediction is None or self.has_prediction[row.position]
            else None
        )

    def to_json(self, row: Row) -> dict[str, Any]:
        """Return `row` as JSON-compatible values, with its prediction and alternatives."""
        predictions = self.get_predictions_for(row)
        prediction_fields = (
            predictions.to_json(row) if predictions else {"predicted": None, "scores": None}
        )
        record = row.to_json() | prediction_fields
        if others := self.get_alternatives(row):
            record["others"] = others
        return record


def hide_labels(row: Row) -> Row:
    return replace(row, labels=None, spans=None)


def get_default_queue_kind(split: Split) -> QueueKind:
    """Return the queue that suits the split's task and how much of it is labelled."""
    state = split.get_state()
    task = split.manifest.task
    if not (state.labelled & ~state.decided).any():
        return QueueKind.UNLABELLED
    return QueueKind.MISPREDICTED if task.has_spans or task.graph else QueueKind.ERRORS


def needs_label_error_job(split: Split, kind: QueueKind, run: Run | None) -> bool:
    """Return whether the queue needs a label-error job. A run that never saw `split` suffices."""
    is_classification = split.manifest.task.kind == "classification"
    return kind == QueueKind.ERRORS and is_classification and (run is None or run.has_seen(split))


def build_queue(
    split: Split,
    kind: QueueKind,
    predictions: RowPredictions | None = None,
    second_predictions: RowPredictions | None = None,
) -> AnnotationQueue:
    """Build the queue `kind` from predictions that are already loaded.

    Raises:
        UserError: The queue needs predictions that are not given, or does not suit the task.
    """
    predictions = None if QUEUES[kind].blind else predictions
    if predictions is None and QUEUES[kind].needs_predictions:
        model = "encoder" if split.manifest.task.has_spans else "ngram"
        raise UserError(
            f"The {kind} queue needs a run. "
            f"Make one with `workbench train {split.manifest.name} --model {model}`."
        )
    if predictions and kind != QueueKind.DISAGREEMENT:
        predictions = predictions.remove_threshold()
    if kind == QueueKind.AMBIGUOUS:
        return _build_ambiguous_queue(split, predictions)
    if kind == QueueKind.CONFLICTS:
        return _build_conflict_queue(split, predictions)
    if kind == QueueKind.DISAGREEMENT and predictions:
        return _build_disagreement_queue(split, predictions, second_predictions)
    return AnnotationQueue(order_queue_rows(split, kind, predictions), kind, predictions)


def get_pending_mask(split: Split, kind: QueueKind) -> Mask:
    """Return a mask of the undecided rows that the queue `kind` may list."""
    state = split.get_state()
    is_open = ~state.decided & ~state.excluded
    if kind == QueueKind.UNLABELLED:
        return np.asarray(is_open & (state.codes == UNLABELLED))
    accepts_unlabelled = kind in (QueueKind.UNCERTAIN, QueueKind.DISAGREEMENT)
    return is_open if accepts_unlabelled else is_open & state.labelled


def order_queue_rows(
    split: Split, kind: QueueKind, predictions: RowPredictions | None
) -> Positions:
    """Return the ordered rows of a queue that needs at most one set of predictions."""
    state = split.get_state()
    if kind == QueueKind.FLAGGED:
        return np.flatnonzero(state.flagged)
    if kind == QueueKind.OVERLAP:
        rows = split.find_positions(
            agreement.find_overlap_candidates(split.log, split.manifest.task)
        )
        rows = rows[~state.excluded[rows]]
        # Row ids are hashes, so this order is pseudo-random and the same for every annotator.
        return rows[np.argsort(split.ids[rows])]
    is_pending = get_pending_mask(split, kind)
    if kind == QueueKind.AUDIT:
        order = get_audit_order(split)
        return order[is_pending[order]]
    if predictions is None:
        return np.flatnonzero(is_pending)
    if kind in (QueueKind.ERRORS, QueueKind.MISPREDICTED):
        mispredicted = np.flatnonzero(is_pending & predictions.find_mispredicted(split))
        return sort_by_error_score(mispredicted, predictions.compute_error_scores(split))
    return predictions.sort_by_uncertainty(np.flatnonzero(is_pending))


def _build_ambiguous_queue(split: Split, predictions: RowPredictions | None) -> AnnotationQueue:
    from workbench.annotation.quick_models import get_training_splits
    from workbench.models.languages.silver import estimate_missing_labels
    from workbench.workspace.dataset import Dataset

    task = split.manifest.task
    if not task.multi_label or task.paired:
        raise UserError(
            f"Only a single text with a set of labels can be ambiguous, and {split.manifest.name} "
            f"is {task}. Import it again with --multi-label."
        )
    pool = get_training_splits(Dataset(split.root, split.manifest, split.log), split)
    probabilities = np.zeros((len(pool), len(task.labels)), np.float32)
    if len(labelled_rows := np.flatnonzero(pool.get_usable_mask(task))):
        probabilities[labelled_rows] = estimate_missing_labels(
            task, pool.get_examples(labelled_rows, task)
        )
    probabilities = probabilities[pool.get_split_rows(split.name)]
    best = probabilities.max(axis=1, initial=0)
    rows = np.flatnonzero(
        get_pending_mask(split, QueueKind.AMBIGUOUS) & (best >= MIN_AMBIGUOUS_PROBABILITY)
    )

    def get_alternatives(row: Row) -> dict[str, LabelSet]:
        return {
            "its words also fit": task.decode_label_set(
                probabilities[row.position] >= MIN_AMBIGUOUS_PROBABILITY
            )
        }

    return AnnotationQueue(
        sort_by_error_score(rows, best),
        QueueKind.AMBIGUOUS,
        predictions,
        get_alternatives=get_alternatives,
    )


def _build_conflict_queue(split: Split, predictions: RowPredictions | None) -> AnnotationQueue:
    task = split.manifest.task
    ids = agreement.find_conflicts(split.log, task)

    def get_alternatives(row: Row) -> dict[str, LabelSet]:
        entries = agreement.get_unresolved_decisions(split.log, task, row.id)
        if not task.has_spans:
            return {
                annotator: task.resolve_label_set(entry.change["labels"])
                for annotator, entry in entries.items()
            }
        return {
            annotator: tuple(
                format_span(entry.shown["text"], span)
                for span in deserialize_spans(entry.change["spans"])
            )
            for annotator, entry in entries.items()
        }

    return AnnotationQueue(
        split.find_positions(ids),
        QueueKind.CONFLICTS,
        predictions,
        get_alternatives=get_alternatives,
    )


def _build_disagreement_queue(
    split: Split, predictions: RowPredictions, second: RowPredictions | None
) -> AnnotationQueue:
    if second is None or second.name == predictions.name:
        raise UserError("The disagreement queue needs two runs. Train another.")
    gaps = predictions.compute_disagreement(second)
    rows = np.flatnonzero(get_pending_mask(split, QueueKind.DISAGREEMENT) & (gaps > 0))

    def get_alternatives(row: Row) -> dict[str, LabelSet]:
        if isinstance(second, LabelPredictions):
            return {second.name: second.get_labels(row.position)}
        return {second.name: tuple(format_span(row.text, span) for span in second.get_spans(row))}

    return AnnotationQueue(
        sort_by_error_score(rows, gaps),
        QueueKind.DISAGREEMENT,
        predictions,
        second,
        get_alternatives,
    )
