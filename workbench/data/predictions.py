"""Model predictions. Each type consists of arrays, so all are stored and concatenated alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from workbench.data.examples import Mask, Positions, Span, Spans, Task


@dataclass(frozen=True)
class Predictions:
    """A classifier's output, as arrays of shape (row_count, label_count).

    Attributes:
        scores: Each label's probability.
        chosen: Whether the model predicts the label.
    """

    scores: NDArray[np.float32]
    chosen: Mask

    def take(self, positions: Positions) -> Predictions:
        return Predictions(self.scores[positions], self.chosen[positions])


@dataclass(frozen=True)
class SpanPredictions:
    """Predicted entities or answers, in a flat layout.

    Attributes:
        certainty: Per row, the probability of its least certain decision, even without spans.
        sizes: Per row, its number of spans.
        starts: Per span, in row order, its start offset.
        ends: Per span, its end offset.
        labels: Per span, its label.
        scores: Per span, its probability.
    """

    certainty: NDArray[np.float32]
    sizes: NDArray[np.int32]
    starts: NDArray[np.int32]
    ends: NDArray[np.int32]
    labels: NDArray[np.str_]
    scores: NDArray[np.float32]

    @classmethod
    def from_rows(cls, rows: Sequence[Mapping[Span, float]], certainty: Sequence[float]) -> Self:
        """Build predictions from each row's spans and their probabilities."""
        spans = [span for row in rows for span in row]
        return cls(
            np.array(certainty, np.float32),
            np.array([len(row) for row in rows], np.int32),
            np.array([span.start for span in spans], np.int32),
            np.array([span.end for span in spans], np.int32),
            np.array([span.label for span in spans], np.str_),
            np.array([score for row in rows for score in row.values()], np.float32),
        )

    def to_scored_spans(self) -> list[dict[Span, float]]:
        """Return each row's spans with their probabilities."""
        spans = map(
            Span, self.starts.tolist(), self.ends.tolist(), self.labels.tolist(), strict=True
        )
        scored = zip(spans, self.scores.tolist(), strict=True)
        return [dict(next(scored) for _ in range(size)) for size in self.sizes.tolist()]

    def to_spans(self) -> list[Spans]:
        """Return each row's spans."""
        return [tuple(row) for row in self.to_scored_spans()]

    def take(self, positions: Positions) -> SpanPredictions:
        """Return the predictions for the rows at `positions`."""
        sizes = self.sizes[positions]
        shift = (self.sizes.cumsum() - self.sizes)[positions] - (sizes.cumsum() - sizes)
        indices = np.repeat(shift, sizes) + np.arange(sizes.sum())
        return SpanPredictions(
            self.certainty[positions],
            sizes,
            self.starts[indices],
            self.ends[indices],
            self.labels[indices],
            self.scores[indices],
        )

    def replace_rows(self, rows: Mapping[int, Mapping[Span, float]]) -> SpanPredictions:
        """Return a copy with the spans of `rows`, which is keyed by row index."""
        positions = list(rows)
        order = np.arange(len(self.sizes))
        order[positions] = len(order) + np.arange(len(rows))
        replacements = SpanPredictions.from_rows(
            list(rows.values()), self.certainty[positions].tolist()
        )
        return concatenate_predictions([self, replacements]).take(order)


@dataclass(frozen=True)
class Surprisals:
    """A language model's output: each row's number of scored tokens, and its total loss in nats."""

    tokens: NDArray[np.int32]
    nats: NDArray[np.float32]

    def take(self, positions: Positions) -> Surprisals:
        return Surprisals(self.tokens[positions], self.nats[positions])


AnyPredictions = Predictions | SpanPredictions | Surprisals


def concatenate_predictions[P: AnyPredictions](batches: Sequence[P]) -> P:
    """Concatenate `batches`, which must have the same type."""
    arrays = {
        name: np.concatenate([vars(batch)[name] for batch in batches]) for name in vars(batches[0])
    }
    prediction_type: Any = type(batches[0])
    result: P = prediction_type(**arrays)
    return result


def align_predictions(predictions: AnyPredictions, source_task: Task, task: Task) -> AnyPredictions:
    """Convert predictions for `source_task` to the labels of `task`, which may have more."""
    if isinstance(predictions, SpanPredictions):
        return replace(predictions, labels=task.resolve_label_array(predictions.labels))
    if not isinstance(predictions, Predictions) or source_task.labels == task.labels:
        return predictions
    scores = np.zeros((len(predictions.scores), len(task.labels)), np.float32)
    chosen = np.zeros(scores.shape, bool)
    # Labels that have been merged share a column.
    merge = np.maximum if source_task.multi_label else np.add
    for source_column, label in enumerate(source_task.labels):
        column = task.labels.index(task.resolve_label(label))
        scores[:, column] = merge(scores[:, column], predictions.scores[:, source_column])
        chosen[:, column] |= predictions.chosen[:, source_column]
    return Predictions(scores, chosen)


def scatter_predictions(
    predictions: AnyPredictions, rows: Positions, row_count: int
) -> AnyPredictions:
    """Expand the predictions for `rows` to `row_count` rows, with zeros for all other rows."""
    if len(rows) == row_count and (np.diff(rows) == 1).all():
        return predictions
    zero_row = {
        name: np.zeros((1, *array.shape[1:]), array.dtype)
        for name, array in vars(predictions).items()
    }
    indices = np.full(row_count, len(rows))
    indices[rows] = np.arange(len(rows))
    return concatenate_predictions([predictions, restore_predictions(zero_row)]).take(indices)


def restore_predictions(arrays: Mapping[str, Any]) -> AnyPredictions:
    """Rebuild predictions from the result of `vars`. The array names determine the type."""
    candidates: list[Any] = [Predictions, SpanPredictions, Surprisals]
    (prediction_type,) = (
        prediction_type
        for prediction_type in candidates
        if {field.name for field in fields(prediction_type)} == set(arrays)
    )
    predictions: AnyPredictions = prediction_type(**arrays)
    return predictions
