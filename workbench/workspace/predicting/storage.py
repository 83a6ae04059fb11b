"""A run's stored predictions of a split, with a record of the inputs that they were made from."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from jobs.files import atomic
from workbench.data.examples import Mask, Positions
from workbench.data.predictions import (
    AnyPredictions,
    SpanPredictions,
    concatenate_predictions,
    restore_predictions,
)
from workbench.data.spans import remap_scored_spans
from workbench.training.fitting import ProgressRange
from workbench.workspace.dataset import Dataset
from workbench.workspace.manifest import RunSpec
from workbench.workspace.run_files import RunDirectory
from workbench.workspace.seen_rows import needs_folds
from workbench.workspace.split import Split

if TYPE_CHECKING:
    from workbench.models.contract import Model

FOLD_COUNT = 5
# The fold number of the model that was trained on all training rows.
FINAL_MODEL = 0
# By `uses_gpu`. A transformer takes fewer rows at a time, so that its progress moves.
BATCH_ROW_COUNTS = {False: 20_000, True: 2000}

Folds = NDArray[np.int8]
ModelLoader = Callable[[int, ProgressRange], "Model[Any]"]
# For each edited row, its corrected text and entities. None stands for an unknown input.
Edits = Mapping[int, Mapping[str, Any] | None]


def get_edits(split: Split) -> dict[int, dict[str, Any]]:
    """Return the corrections that change what a model reads, by row position."""
    current = split.get_state()
    edits: dict[int, dict[str, Any]] = {row: {"text": text} for row, text in current.texts.items()}
    for row, entities in current.entities.items():
        edits.setdefault(row, {})["entities"] = entities
    return edits


def find_outdated_rows(predicted_edits: Edits, split: Split) -> Positions:
    """Return the rows whose input differs from the one that was predicted, in ascending order."""
    edits = get_edits(split)
    rows = sorted(edits.keys() | predicted_edits.keys())
    outdated = [row for row in rows if edits.get(row, {}) != predicted_edits.get(row, {})]
    return np.array(outdated, np.intp)


@dataclass(frozen=True)
class SplitPredictions:
    """The predictions of every row of a split.

    Attributes:
        predicted: The predictions, in the columns of the run's own task.
        edits: The edits that were in effect when the rows were predicted.
        folds: The fold whose model predicted each row, or None if the final model predicted all.
    """

    predicted: AnyPredictions
    edits: Edits = field(default_factory=dict)
    folds: Folds | None = None

    def save(self, path: Path) -> None:
        """Write the arrays to the `.npz` file `path`, atomically."""
        arrays = dict(vars(self.predicted))
        arrays["edits"] = np.frombuffer(json.dumps(list(self.edits.items())).encode(), np.uint8)
        if self.folds is not None:
            arrays["folds"] = self.folds
        path.parent.mkdir(exist_ok=True)
        with atomic(path) as temporary_path:
            np.savez(temporary_path, **arrays)

    def get_current_rows(self, split: Split) -> Mask:
        """Return the rows whose prediction was made from their current input."""
        is_current = np.ones(len(split), bool)
        is_current[find_outdated_rows(self.edits, split)] = False
        return is_current

    def align_spans(self, split: Split) -> Self:
        """Move the spans of outdated rows to their current text, or drop them."""
        rows = find_outdated_rows(self.edits, split)
        if not isinstance(self.predicted, SpanPredictions) or not len(rows):
            return self
        moved = {}
        predicted_spans = self.predicted.take(rows).to_scored_spans()
        for row, spans in zip(split.get_rows(rows.tolist()), predicted_spans, strict=True):
            edit = self.edits.get(row.position, {})
            predicted_text = "" if edit is None else edit.get("text", row.source_text)
            moved[row.position] = remap_scored_spans(predicted_text, row.text, spans)
        return replace(self, predicted=self.predicted.replace_rows(moved))


@dataclass(frozen=True)
class PredictionStore:
    """The file that holds one run's predictions of one split."""

    run_directory: RunDirectory
    spec: RunSpec
    split: Split

    @cached_property
    def is_out_of_fold(self) -> bool:
        return needs_folds(self.split.root, self.spec, self.split)

    @property
    def path(self) -> Path:
        suffix = "-folds" if self.is_out_of_fold else ""
        return self.run_directory.get_predictions_path(self.split.key + suffix)

    def exists(self) -> bool:
        """Return whether the split has stored predictions, even if some are outdated."""
        # Without any file for the split, the search for training rows in it is unnecessary.
        has_file = any(
            self.run_directory.has_predictions(self.split.key + suffix) for suffix in ("", "-folds")
        )
        return has_file and self.path.exists()

    def is_current(self) -> bool:
        """Return whether every row has a prediction of its current text and entities."""
        if not self.exists():
            return False
        if not self.split.log.version:
            return True
        with np.load(self.path) as stored:
            return not len(find_outdated_rows(self._read_edits(stored), self.split))

    def load(self) -> SplitPredictions:
        with np.load(self.path) as stored:
            arrays = {name: stored[name] for name in stored.files if name != "edits"}
            edits = self._read_edits(stored)
        folds = arrays.pop("folds", None)
        return SplitPredictions(restore_predictions(arrays), edits, folds)

    def update(self, folds: Folds | None, get_model: ModelLoader, stage: ProgressRange) -> None:
        """Predict the rows that are missing or outdated. The arguments are `predict_split`'s."""
        if not self.is_current():
            previous = self.load() if self.exists() else None
            predict_split(self.split, previous, folds, get_model, stage).save(self.path)

    def _read_edits(self, stored: Any) -> Edits:
        if "edits" in stored.files:
            return dict(json.loads(stored["edits"].tobytes()))
        # Files of formats 1 to 3 do not record their inputs.
        split = self.split
        if self.spec.is_imported:
            snapshot = replace(self.spec.dataset, layout=split.manifest)
            return get_edits(Dataset.from_snapshot(split.root, snapshot).split(split.name))
        log_index = split.log.index
        is_edit = log_index.match_entries(
            lambda summary: "text" in summary.change or "entities" in summary.change
        )
        return dict.fromkeys(split.find_positions(log_index["row"][is_edit]).tolist())


def predict_split(
    split: Split,
    previous: SplitPredictions | None,
    folds: Folds | None,
    get_model: ModelLoader,
    stage: ProgressRange,
) -> SplitPredictions:
    """Predict the rows of `split` that `previous` lacks or has outdated predictions of.

    Args:
        split: The rows.
        previous: Earlier predictions of the split, if there are any.
        folds: The fold whose model must predict each row, or None for the final model.
        get_model: Returns a fold's model. It reports to the given stage if it has to train it.
        stage: Receives the progress and the models' notes.
    """
    rows = np.arange(len(split)) if previous is None else find_outdated_rows(previous.edits, split)
    row_folds = np.full(len(rows), FINAL_MODEL) if folds is None else folds[rows]
    pieces = [] if previous is None else [previous.predicted]
    order = np.arange(len(split))
    offset = len(split) if pieces else 0
    fold_numbers = np.unique(row_folds).tolist()
    for index, fold in enumerate(fold_numbers):
        start, end = (count / len(fold_numbers) for count in (index, index + 1))
        middle = start if fold == FINAL_MODEL else start + 0.9 * (end - start)
        model = get_model(
            fold, ProgressRange(stage, start, middle, f"fold {index + 1}/{len(fold_numbers)}")
        )
        fold_rows = rows[row_folds == fold]
        title = f"predicting {split.name}"
        pieces.append(
            _predict_rows(model, split, fold_rows, ProgressRange(stage, middle, end, title))
        )
        order[fold_rows] = offset + np.arange(len(fold_rows))
        offset += len(fold_rows)
    predicted = pieces[0] if len(pieces) == 1 else concatenate_predictions(pieces).take(order)
    return SplitPredictions(predicted, get_edits(split), folds)


def _predict_rows(
    model: "Model[Any]", split: Split, rows: Positions, stage: ProgressRange
) -> AnyPredictions:
    batch_row_count = BATCH_ROW_COUNTS[model.config.uses_gpu]
    pieces = []
    for start in range(0, len(rows), batch_row_count):
        stage.progress(start / len(rows))
        pieces.append(model.predict(split.get_examples(rows[start : start + batch_row_count])))
    for note in model.pop_warnings():
        stage.reporter.note(f"In {split.name}: {note[:1].lower()}{note[1:]}", warning=True)
    return concatenate_predictions(pieces)
