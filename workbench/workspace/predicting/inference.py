"""Apply a run's model to new texts in this process, and choose its decision threshold."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, cast

import numpy as np

from jobs.errors import UserError
from workbench.data.examples import Examples
from workbench.data.predictions import AnyPredictions, Predictions
from workbench.evaluation.detection import Threshold, apply_threshold, check_fpr
from workbench.workspace.predicting.records import (
    PredictionRecord,
    add_empty_text_notes,
    add_word_attributions,
    iter_records,
)
from workbench.workspace.split import Split
from workbench.workspace.waiting import Waiter

if TYPE_CHECKING:
    from workbench.workspace.run import Run


def build_examples(texts: Iterable[str], pairs: Iterable[str] | None) -> Examples:
    """Validate the arguments of `Run.predict`, and convert them to `Examples`."""
    if isinstance(texts, str) or isinstance(pairs, str):
        raise UserError("Give a list of texts, not one string.")
    examples = Examples(list(texts), None if pairs is None else list(pairs))
    if examples.pairs is not None and len(examples.pairs) != len(examples):
        raise UserError(
            f"texts has {len(examples)} items and pairs has {len(examples.pairs)}. "
            "Give as many pairs as texts."
        )
    return examples


def predict_examples(
    run: "Run", examples: Examples, threshold: float | None, positive: str
) -> AnyPredictions:
    """Return the model's predictions. With `threshold`, choose `positive` by that probability."""
    run.check_pairs(examples.pairs is not None)
    predicted = run.model.predict(examples if run.spec.supervised else Examples(examples.texts))
    if threshold is None:
        return predicted
    column = run.spec.task.labels.index(run.get_positive_label(positive))
    return apply_threshold(cast(Predictions, predicted), column, threshold)


def predict_records(
    run: "Run", examples: Examples, threshold: float | None, explain: bool, positive: str
) -> Iterator[PredictionRecord]:
    """Return a JSON record per example, with word and triple attributions if `explain` is set."""
    task = run.spec.task
    if explain and task.kind != "classification":
        raise UserError(f"Only a classifier has words to show, and {run.name} is not one.")
    predicted = predict_examples(run, examples, threshold, positive)
    records = iter_records(task, examples.texts, predicted)
    if task.kind == "classification":
        records = add_empty_text_notes(examples, records)
    if task.graph:
        from workbench.workspace.predicting.triple_attribution import add_triples

        records = add_triples(run.model, examples, records, with_weights=explain)
    return add_word_attributions(run.model, examples, records) if explain else records


def calibrate_threshold(
    run: "Run", split: Split, fpr: float, wait: Waiter | None, positive: str
) -> Threshold:
    """Find the threshold whose false-positive rate on `split` is at most `fpr`."""
    check_fpr(fpr)
    positive = run.get_positive_label(positive, split)
    rows = np.flatnonzero(split.get_usable_mask(run.spec.task))
    task, predicted = run.get_current_predictions(split, wait)
    positive = task.resolve_label(positive)
    targets = split.get_state().get_targets(task, rows)
    column = task.labels.index(positive)
    scores = cast(Predictions, predicted).scores[rows, column]
    return Threshold.calibrate(positive, targets[:, column], scores, fpr)
