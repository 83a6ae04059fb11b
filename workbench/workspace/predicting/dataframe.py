"""Convert a split's predictions to a pandas DataFrame."""

from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.data.examples import Examples, Task
from workbench.data.predictions import AnyPredictions, Predictions, SpanPredictions
from workbench.data.spans import scored_spans_to_json, span_to_json
from workbench.workspace.predicting.records import iter_records
from workbench.workspace.rows import SplitState
from workbench.workspace.split import Split

if TYPE_CHECKING:
    import pandas


def build_dataframe(split: Split, task: Task, predicted: AnyPredictions) -> "pandas.DataFrame":
    """Return the table that `Run.predictions` documents, without the excluded rows."""
    import pandas

    state = split.get_state()
    examples = split.get_examples(np.arange(len(split)), task)
    columns: dict[str, Any] = {"text": examples.texts}
    if isinstance(predicted, Predictions):
        columns |= _build_label_columns(task, state, predicted)
    elif isinstance(predicted, SpanPredictions):
        columns |= _build_span_columns(task, state, examples, predicted)
    else:
        records = list(iter_records(task, examples.texts, predicted))
        columns |= {key: [record[key] for record in records] for key in ("perplexity", "tokens")}
    return pandas.DataFrame(columns)[~state.excluded]


def _build_label_columns(task: Task, state: SplitState, predicted: Predictions) -> dict[str, Any]:
    # `UNLABELLED` is -1, and so selects the trailing None.
    label_sets = [*map(list, state.label_sets), None]
    return {
        "labels": [label_sets[code] for code in state.codes],
        "predicted": [list(task.decode_label_set(row)) for row in predicted.chosen],
        **{f"p_{label}": predicted.scores[:, index] for index, label in enumerate(task.labels)},
    }


def _build_span_columns(
    task: Task, state: SplitState, examples: Examples, predicted: SpanPredictions
) -> dict[str, Any]:
    columns: dict[str, Any] = {"question": examples.pairs} if task.paired else {}
    gold_rows = zip(examples.texts, examples.spans or (), state.codes >= 0, strict=True)
    columns["spans"] = [
        [span_to_json(text, span) for span in spans] if is_labelled else None
        for text, spans, is_labelled in gold_rows
    ]
    predicted_rows = zip(examples.texts, predicted.to_scored_spans(), strict=True)
    columns["predicted"] = [
        scored_spans_to_json(text, span_scores) for text, span_scores in predicted_rows
    ]
    columns["certainty"] = predicted.certainty
    return columns
