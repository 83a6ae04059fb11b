"""An annotation session: the cursor in a queue, the decisions made, and row locks."""

import errno
import fcntl
import os
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from copy import copy
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from workbench.annotation.queues import AnnotationQueue, hide_labels
from workbench.data.examples import LabelSet, Positions
from workbench.evaluation.queues import QueueKind
from workbench.workspace.corrections.entries import (
    RESOLVES_KEY,
    REVIEWED_POSITION_KEY,
    Change,
    Correction,
)
from workbench.workspace.predicting.row_predictions import RowPredictions
from workbench.workspace.rows import Row
from workbench.workspace.split import Split

LOCK_FILE = "holds"
# NFS version 3 cannot lock beyond this offset. A collision only makes an annotator skip a row.
MAX_LOCK_OFFSET = 2**31 - 1
RATE_WINDOW_SECONDS = 300
RECENT_ROW_COUNT = 50
DECISION_KEYS = {"labels", "spans"}


class RowLocks:
    """Keep two annotators off the same row, with a one-byte file lock that ends with its process.

    A process locks one row at a time, or none if locking fails, as in a read-only workspace.
    """

    def __init__(self, directory: Path) -> None:
        self._descriptor: int | None = None
        with suppress(OSError):
            directory.mkdir(exist_ok=True)
            self._descriptor = os.open(directory / LOCK_FILE, os.O_RDWR | os.O_CREAT, 0o666)

    def acquire(self, row_id: int) -> bool:
        """Release the previous row and lock this one. Return False if another process has it."""
        self.release()
        try:
            if self._descriptor is not None:
                fcntl.lockf(
                    self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, row_id % MAX_LOCK_OFFSET
                )
        except OSError as error:
            return error.errno not in (errno.EACCES, errno.EAGAIN)
        return True

    def release(self) -> None:
        if self._descriptor is not None:
            with suppress(OSError):
                fcntl.lockf(self._descriptor, fcntl.LOCK_UN)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


class RowPrediction(NamedTuple):
    """A model's predicted labels and scores for one row."""

    labels: LabelSet
    scores: dict[str, float]


class AnnotationSession:
    """One annotator's pass through a queue.

    Attributes:
        cursor: The index of the current row in `rows`, or `len(rows)` at the end.
        applies_to_duplicates: Whether a decision also applies to the row's duplicates.
    """

    def __init__(self, split: Split, listing: AnnotationQueue, cursor: int = 0) -> None:
        self.split = split
        self.queue = listing
        self.rows = listing.rows
        self.kind = listing.kind
        self.predictions = listing.predictions
        self.blind = listing.blind
        self.cursor = cursor
        self.applies_to_duplicates = False
        # The rows before this index have been shown, and are never reordered.
        self._shown_count = cursor
        self._live_predictions: dict[int, RowPrediction] = {}
        self._initial_log = copy(split.log)
        self._repredicted: dict[tuple[int, str | None], RowPrediction] = {}
        # By row id: the time of the decision, and whether it changed the label or the prediction.
        self._decisions: dict[int, tuple[float, bool | None]] = {}
        self._opened_at = time.time_ns()
        self._locks = RowLocks(split.log.directory)
        self._lock_current_row()

    def close(self) -> None:
        self._locks.close()

    @property
    def row(self) -> Row | None:
        return self.peek_row(0)

    def peek_row(self, offset: int) -> Row | None:
        """Return the row `offset` after the cursor, or None beyond the end of the queue."""
        index = self.cursor + offset
        if index >= len(self.rows):
            return None
        row = self.split.row(int(self.rows[index]))
        is_hidden = self.blind and row.id not in self._decisions
        return hide_labels(row) if is_hidden else row

    def get_prediction(self, position: int) -> RowPrediction | None:
        """Return the latest prediction for the current text of the row at `position`, if any."""
        if self.is_outdated(position):
            return self._repredicted.get((position, self._get_fixed_text(position)))
        if position in self._live_predictions or self.predictions is None:
            return self._live_predictions.get(position)
        return RowPrediction(
            self.predictions.get_labels(position), self.predictions.get_scores(position)
        )

    def is_outdated(self, position: int) -> bool:
        """Return whether the row's text has changed since its labels were predicted."""
        if self.split.manifest.task.has_spans:
            return False  # Predicted spans move with their words.
        predicted_text = self._initial_log.get_row_change(int(self.split.ids[position])).get("text")
        if self.predictions and self.predictions.edits is not None:
            edit = self.predictions.edits.get(position, {})
            predicted_text = "" if edit is None else edit.get("text")
        return predicted_text != self._get_fixed_text(position)

    def set_prediction(self, row: Row, prediction: RowPrediction) -> None:
        """Replace the outdated prediction of `row` with one of its present text."""
        fixed_text = self._get_fixed_text(row.position)
        if row.text == (row.source_text if fixed_text is None else fixed_text):
            self._repredicted[row.position, fixed_text] = prediction

    def update_scores(self, position: int, scores: dict[str, float]) -> bool:
        """Show the live model's newer probabilities, unless they favour other labels.

        Returns:
            Whether they are now shown.
        """
        shown = self._live_predictions.get(position)
        if shown is None or not self.has_live_prediction(position):
            return False
        if _get_likely_labels(shown.scores) != _get_likely_labels(scores):
            return False
        self._live_predictions[position] = shown._replace(scores=scores)
        return True

    def _get_fixed_text(self, position: int) -> str | None:
        return self.split.log.get_row_change(int(self.split.ids[position])).get("text")

    def has_live_prediction(self, position: int) -> bool:
        """Return whether the row's prediction is from the live model, not from `predictions`."""
        return position in self._live_predictions and not self.is_outdated(position)

    @property
    def is_learning(self) -> bool:
        return bool(self._live_predictions)

    @property
    def decided_count(self) -> int:
        return len(self._decisions)

    @property
    def is_untouched(self) -> bool:
        return self.kind is not None and self.cursor == 0 and not self._decisions

    @property
    def decisions_per_minute(self) -> float | None:
        """The recent rate of decisions, or None if there are fewer than 3."""
        now = time.monotonic()
        recent = [
            timestamp
            for timestamp, _ in self._decisions.values()
            if now - timestamp < RATE_WINDOW_SECONDS
        ]
        return (len(recent) - 1) * 60 / (max(recent) - min(recent)) if len(recent) > 2 else None

    @property
    def recent_changes(self) -> list[bool]:
        """Whether each recent decision was a change. Few changes mean the queue is exhausted."""
        changes = [changed for _, changed in self._decisions.values() if changed is not None]
        return changes[-RECENT_ROW_COUNT:]

    def move_cursor(self, offset: int) -> None:
        """Move the cursor by `offset` rows, staying within the queue."""
        self.cursor = min(max(self.cursor + offset, 0), len(self.rows))
        self._lock_current_row()

    def _lock_current_row(self) -> None:
        """Lock the row at the cursor. Drop unseen rows that someone else has locked or decided."""
        index = self.cursor
        is_new_row = self.kind is not None and self.cursor >= self._shown_count
        self._locks.release()
        while (
            index < len(self.rows) and not self._try_claim_row(int(self.rows[index])) and is_new_row
        ):
            index += 1
        if index > self.cursor:
            self.rows = np.delete(self.rows, slice(self.cursor, index))
        self._shown_count = max(self._shown_count, min(self.cursor + 1, len(self.rows)))

    def _try_claim_row(self, position: int) -> bool:
        log = self.split.log
        row_id = int(self.split.ids[position])
        if self.kind in (QueueKind.OVERLAP, QueueKind.FLAGGED):
            return True
        if not self._locks.acquire(row_id):
            return False
        # The previous holder wrote their decision before releasing the lock.
        log.refresh()
        if self.kind == QueueKind.CONFLICTS:
            recent_entries = (
                entry
                for entry in log.get_row_history(row_id)
                if entry.time > self._opened_at and log.is_active(entry)
            )
            return not any(entry.shown.get(RESOLVES_KEY) for entry in recent_entries)
        row = self.split.row(position)
        return not (row.decided or row.excluded)

    def amend(self, change: Change) -> Correction:
        """Record a change to the current row without moving the cursor."""
        position = int(self.rows[self.cursor])
        return self.split.correct(position, change, self._describe_context(position, change))

    def submit_change(self, change: Change) -> list[Correction]:
        """Record a change to the current row, and to its duplicates if enabled, and advance."""
        position = int(self.rows[self.cursor])
        before = self.split.row(position)
        prediction = self.get_prediction(position)
        rows = (
            self.split.find_duplicates(position)
            if self.applies_to_duplicates
            else np.array([position])
        )
        entries = self.split.correct_all(
            rows,
            change,
            self._describe_context(position, change) | {REVIEWED_POSITION_KEY: position},
        )
        after = self.split.row(position)
        changed = before.labels != after.labels or before.spans != after.spans or after.excluded
        was_mispredicted = prediction and prediction.labels != after.labels
        self._decisions.pop(before.id, None)
        self._decisions[before.id] = (
            time.monotonic(),
            was_mispredicted if before.labels is None else changed,
        )
        self.move_cursor(1)
        return entries

    def decide(self, labels: Iterable[str]) -> list[Correction]:
        """Assign `labels` to the current row, and advance."""
        return self.submit_change({"labels": list(labels)})

    def _describe_context(self, position: int, change: Change) -> dict[str, Any]:
        """Return what the annotator was shown, which is logged with the correction."""
        shown: dict[str, Any] = {"queue": self.kind or "selection"}
        if self.kind == QueueKind.CONFLICTS and DECISION_KEYS & change.keys():
            shown[RESOLVES_KEY] = True
        if prediction := self.get_prediction(position):
            shown |= {
                "run": self.predictions and self.predictions.name,
                "predicted": prediction.labels,
            }
        if self.predictions and self.split.manifest.task.has_spans:
            shown["predicted_spans"] = list(
                map(list, self.predictions.get_spans(self.split.row(position)))
            )
        return shown

    def undo(self) -> list[Correction]:
        """Undo the latest step, and move to its first row if that is in this split."""
        entries = self.split.log.undo()
        if DECISION_KEYS & entries[0].change.keys() or entries[0].change.get("excluded"):
            for entry in entries:
                self._decisions.pop(entry.row_id, None)
        for position in np.flatnonzero(self.split.ids == entries[0].row_id):
            if not (self.rows[: self._shown_count] == position).any():
                other_rows = self.rows[self.rows != position]
                self.rows = np.insert(other_rows, self.cursor, position)
                self._shown_count += 1
            self.cursor = int(np.argmax(self.rows == position))
            self._lock_current_row()
        return entries

    def set_predictions(
        self, predictions: RowPredictions | None, queue: AnnotationQueue | None
    ) -> None:
        """Show other predictions. If a queue is given, order the upcoming rows as it does."""
        self.predictions = None if self.blind else predictions
        self._live_predictions = {}
        self._repredicted.clear()
        if queue:
            self.queue = queue
            self.reorder(queue.rows, {})

    def reorder(self, rows: Positions, predictions: Mapping[int, RowPrediction]) -> None:
        """Reorder the upcoming rows. Rows that were shown keep their order and predictions."""
        shown = self.rows[: self._shown_count]
        shown_rows = set(shown.tolist())
        self._live_predictions |= {
            row: prediction
            for row, prediction in predictions.items()
            if row not in shown_rows or not self.get_prediction(row)
        }
        at_end = self.cursor == len(self.rows)
        self.rows = self._concatenate_unique(shown, rows)
        if at_end:
            self._lock_current_row()

    def append_remaining_rows(self, first: Positions) -> Positions:
        """Return `first`, followed by the queue's other rows in their current order."""
        return self._concatenate_unique(first, self.rows)

    def _concatenate_unique(self, first: Positions, rows: Positions) -> Positions:
        """Return `first`, followed by those of `rows` that are not in it."""
        is_remaining = np.ones(len(self.split), bool)
        is_remaining[first] = False
        return np.concatenate([first, rows[is_remaining.take(rows)]])


def _get_likely_labels(scores: Mapping[str, float]) -> set[str]:
    likeliest = max(scores, key=scores.__getitem__)
    return {likeliest} | {label for label, score in scores.items() if score > 0.5}
