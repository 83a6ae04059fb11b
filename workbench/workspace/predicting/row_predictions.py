"""Per-row access to the predictions of a split, and their disagreement with its labels."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from jobs.errors import UserError
from workbench.data.examples import LabelSet, Mask, Positions, Span, Task
from workbench.data.predictions import (
    AnyPredictions,
    Predictions,
    SpanPredictions,
    align_predictions,
)
from workbench.data.spans import get_span_labels, remap_scored_spans, scored_spans_to_json
from workbench.evaluation import queues
from workbench.evaluation.metrics import find_span_mismatches
from workbench.workspace.label_names import extend_labels
from workbench.workspace.predicting.storage import FINAL_MODEL, Edits, Folds
from workbench.workspace.rows import Row, SplitState
from workbench.workspace.run import Run
from workbench.workspace.split import Split
from workbench.workspace.waiting import Waiter


@dataclass(frozen=True)
class RowPredictions(ABC):
    """The predictions for each row of a split.

    Attributes:
        name: The name of the run, or of a study's arm.
        run: The run, or None if they do not come from one.
        task: The task whose labels are predicted.
        folds: The fold whose model predicted each row, or None for the final model.
    """

    name: str
    run: Run | None
    task: Task
    folds: Folds | None = field(default=None, kw_only=True)
    # The edits that its rows had when they were predicted, if that is known.
    edits: Edits | None = field(default=None, kw_only=True)

    @staticmethod
    def from_run(run: Run, split: Split, wait: Waiter | None = None) -> RowPredictions:
        """Load the run's predictions of the split's current rows, computing them if necessary."""
        if run.spec.supervised:
            run.update_predictions(split, wait)
        return RowPredictions.load(run, split)

    @staticmethod
    def load(run: Run, split: Split) -> RowPredictions:
        """Load the run's stored predictions, without predicting edited rows again."""
        if not run.spec.supervised:
            raise UserError(f"{run.name} is a language model. It predicts no labels.")
        task, stored = run.load_predictions(split)
        row_predictions = RowPredictions.from_arrays(run.name, task, stored.predicted, split, run)
        return replace(row_predictions, folds=stored.folds, edits=stored.edits)

    def get_fold(self, position: int) -> int:
        """Return the fold whose model predicted the row, or `FINAL_MODEL`."""
        return FINAL_MODEL if self.folds is None else int(self.folds[position])

    @staticmethod
    def from_arrays(
        name: str, task: Task, predicted: AnyPredictions, split: Split, run: Run | None = None
    ) -> RowPredictions:
        """Wrap `predicted` in the subclass for its task."""
        if isinstance(predicted, Predictions):
            # Another tool may have given labels without probabilities.
            scores = predicted.scores
            if np.isnan(scores.min(initial=0)):
                scores = np.where(np.isnan(scores), predicted.chosen, scores)
            return LabelPredictions(name, run, task, Predictions(scores, predicted.chosen))
        assert isinstance(predicted, SpanPredictions)
        is_mispredicted = find_span_mismatches(
            task, split.get_gold(np.arange(len(split)), task), predicted.to_spans()
        )
        return SpanRowPredictions(name, run, task, predicted, split.get_state(), is_mispredicted)

    @abstractmethod
    def get_labels(self, position: int) -> LabelSet:
        """Return the row's predicted labels."""

    @abstractmethod
    def get_scores(self, position: int) -> dict[str, float]:
        """Return the row's probability for each label."""

    def remove_threshold(self) -> RowPredictions:
        """Return a copy that chooses each row's most probable label, for checking labels.

        A calibrated detector calls many machine texts human by design. Those are no label errors.
        """
        return self

    def get_spans(self, row: Row) -> dict[Span, float]:
        """Return the predicted spans and their probabilities, remapped to the current text."""
        return {}

    @abstractmethod
    def find_mispredicted(self, split: Split) -> Mask:
        """Return where predictions and labels differ. The result is undefined if unlabelled."""

    @abstractmethod
    def compute_error_scores(self, split: Split) -> NDArray[np.floating]:
        """Score how confidently each row's prediction contradicts its labels."""

    @abstractmethod
    def sort_by_uncertainty(self, rows: Positions) -> Positions:
        """Return `rows` with the least certain prediction first."""

    @abstractmethod
    def compute_disagreement(self, other: RowPredictions) -> NDArray[np.floating]:
        """Score how strongly each row's prediction differs from `other`'s; 0 where they agree."""

    def to_json(self, row: Row) -> dict[str, Any]:
        """Return the row's prediction as the CLI prints it."""
        return {"predicted": self.get_labels(row.position), "scores": self.get_scores(row.position)}


@dataclass(frozen=True)
class LabelPredictions(RowPredictions):
    """Classification predictions. `screening` is the id of their label-error job, if any."""

    predictions: Predictions
    screening: int | None = None

    def get_labels(self, position: int) -> LabelSet:
        return tuple(sorted(self.task.decode_label_set(self.predictions.chosen[position])))

    def get_scores(self, position: int) -> dict[str, float]:
        scores = self.predictions.scores[position].astype(float).round(6).tolist()
        return dict(zip(self.task.labels, scores, strict=True))

    def remove_threshold(self) -> RowPredictions:
        if self.run is None or not self.run.spec.config.get("fpr"):
            return self
        scores = self.predictions.scores
        chosen = np.arange(scores.shape[1]) == scores.argmax(axis=1, keepdims=True)
        return replace(self, predictions=Predictions(scores, chosen))

    def find_mispredicted(self, split: Split) -> Mask:
        return queues.find_mispredicted(split.get_state().get_targets(self.task), self.predictions)

    def compute_error_scores(self, split: Split) -> NDArray[np.floating]:
        return queues.compute_error_scores(
            split.get_state().get_targets(self.task), self.predictions
        )

    def sort_by_uncertainty(self, rows: Positions) -> Positions:
        return queues.sort_by_uncertainty(rows, self.predictions, self.task.multi_label)

    def compute_disagreement(self, other: RowPredictions) -> NDArray[np.floating]:
        assert isinstance(other, LabelPredictions)
        task = extend_labels(self.task, other.task.labels)
        first, second = (
            cast(Predictions, align_predictions(side.predictions, side.task, task))
            for side in (self, other)
        )
        return np.where(
            queues.find_mispredicted(first.chosen, second),
            1 + np.abs(first.scores - second.scores).sum(1),
            0,
        )


@dataclass(frozen=True)
class SpanRowPredictions(RowPredictions):
    """Span predictions.

    Comparing spans is slow, so `initially_mispredicted` caches the result for `initial_state`, and
    only rows with span corrections are compared again.
    """

    predictions: SpanPredictions
    initial_state: SplitState
    initially_mispredicted: Mask

    def _get_span_scores(self, position: int) -> dict[Span, float]:
        return self.predictions.take(np.array([position])).to_scored_spans()[0]

    def get_labels(self, position: int) -> LabelSet:
        return get_span_labels(tuple(self._get_span_scores(position)))

    def get_scores(self, position: int) -> dict[str, float]:
        """Return the probability of each label's most probable entity."""
        ranked = sorted(self._get_span_scores(position).items(), key=lambda item: item[1])
        return {span.label: round(score, 6) for span, score in ranked if span.label}

    def get_spans(self, row: Row) -> dict[Span, float]:
        text = self.initial_state.texts.get(row.position, row.source_text)
        return remap_scored_spans(text, row.text, self._get_span_scores(row.position))

    def find_mispredicted(self, split: Split) -> Mask:
        state = split.get_state()
        is_mispredicted = self.initially_mispredicted.copy()
        if state.version != self.initial_state.version:
            rows = np.array(sorted({*state.spans, *self.initial_state.spans}), np.intp)
            gold = split.get_gold(rows, self.task)
            predicted_spans = [
                tuple(self.get_spans(split.row(position))) for position in rows.tolist()
            ]
            is_mispredicted[rows] = find_span_mismatches(self.task, gold, predicted_spans)
        return is_mispredicted

    def compute_error_scores(self, split: Split) -> NDArray[np.floating]:
        return np.where(self.find_mispredicted(split), 1 + self.predictions.certainty, 0)

    def sort_by_uncertainty(self, rows: Positions) -> Positions:
        return rows[np.argsort(self.predictions.certainty[rows], kind="stable")]

    def compute_disagreement(self, other: RowPredictions) -> NDArray[np.floating]:
        assert isinstance(other, SpanRowPredictions)
        first = self.predictions
        second = other.predictions
        differs = [
            spans != other_spans
            for spans, other_spans in zip(first.to_spans(), second.to_spans(), strict=True)
        ]
        return np.where(differs, 1 + np.minimum(first.certainty, second.certainty), 0)

    def to_json(self, row: Row) -> dict[str, Any]:
        spans = scored_spans_to_json(row.text, self.get_spans(row))
        certainty = round(float(self.predictions.certainty[row.position]), 6)
        return {**super().to_json(row), "predicted_spans": spans, "certainty": certainty}
