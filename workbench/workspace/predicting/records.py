"""Convert predictions to the JSON records that `predict` prints, one per row."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from jobs.errors import UserError
from workbench.data.examples import Examples, Mask, Span, Task
from workbench.data.predictions import AnyPredictions, Predictions, SpanPredictions
from workbench.data.spans import (
    encode_tags,
    find_token_spans,
    get_span_labels,
    scored_spans_to_json,
)
from workbench.data.tables import get_column_values
from workbench.evaluation.detection import find_machine_label, is_binary, require_positive_label
from workbench.evaluation.metrics import compute_perplexity

if TYPE_CHECKING:
    from workbench.models.contract import Model

PredictionRecord = dict[str, Any]
EMPTY_TEXT_NOTE = "The text is empty, so the scores say nothing about it."
DECIMALS = 6
MAX_PHRASES_PER_SIGN = 6
# In log-odds. Smaller attributions are rounding error.
MIN_ATTRIBUTION = 0.005


def iter_records(
    task: Task, texts: Sequence[str], predicted: AnyPredictions
) -> Iterator[PredictionRecord]:
    """Yield the JSON record of each text, in the format of the task."""
    if isinstance(predicted, Predictions):
        scores = predicted.scores.astype(float).round(DECIMALS).tolist()
        for row, chosen in zip(scores, predicted.chosen.tolist(), strict=True):
            yield {
                "labels": [
                    label for label, is_chosen in zip(task.labels, chosen, strict=True) if is_chosen
                ],
                "scores": dict(zip(task.labels, row, strict=True)),
            }
    elif isinstance(predicted, SpanPredictions):
        rows = zip(texts, predicted.to_scored_spans(), predicted.certainty.tolist(), strict=True)
        for text, spans, certainty in rows:
            yield (
                _build_answer_record(text, spans, certainty)
                if task.kind == "qa"
                else _build_tagging_record(text, spans)
            )
    else:
        for tokens, nats in zip(predicted.tokens.tolist(), predicted.nats.tolist(), strict=True):
            value = round(compute_perplexity(nats / tokens), 4) if tokens else None
            yield {"perplexity": value, "tokens": tokens}


def find_empty_rows(examples: Examples) -> Mask:
    """Return the rows whose text and pair are both blank."""
    columns = [examples.texts, *filter(None, [examples.pairs])]
    has_text = [np.fromiter(map(len, map(str.strip, texts)), bool) for texts in columns]
    return np.asarray(~np.any(has_text, axis=0))


def add_empty_text_notes(
    examples: Examples, records: Iterable[PredictionRecord]
) -> Iterator[PredictionRecord]:
    """Yield `records`, adding a `note` to those of blank rows."""
    for is_empty, record in zip(find_empty_rows(examples).tolist(), records, strict=True):
        yield (record | {"note": EMPTY_TEXT_NOTE}) if is_empty else record


def add_word_attributions(
    model: "Model[Any]", examples: Examples, records: Iterable[PredictionRecord]
) -> Iterator[PredictionRecord]:
    """Yield `records`, adding as `words` the strongest attributions for the top label."""
    from workbench.models.attribution import attribute_words

    for row, record in enumerate(records):
        text = examples.texts[row]
        pair = examples.pairs[row] if examples.pairs else None
        column = model.task.labels.index(get_top_label(record))
        words = attribute_words(model, text, pair, extended_budget=True)
        attributions = [(word.start, word.end, word.attributions[column]) for word in words]
        yield record | {"words": select_top_phrases(text, attributions)}


def get_top_label(record: PredictionRecord) -> str:
    """Return the most probable of the chosen labels, or of all if none was chosen."""
    return str(max(record["labels"] or record["scores"], key=record["scores"].__getitem__))


def select_top_phrases(text: str, words: Sequence[tuple[int, int, float]]) -> list[dict[str, Any]]:
    """Return the phrases with the largest positive and negative attributions.

    `words` holds `(start, end, attribution)`. Adjacent words that were occluded together have equal
    attributions, and form one phrase.
    """
    phrases: list[dict[str, Any]] = []
    for attribution, group in groupby(words, key=lambda word: word[2]):
        phrase_words = list(group)
        start = phrase_words[0][0]
        end = phrase_words[-1][1]
        if abs(total := round(attribution * len(phrase_words), 4)) >= MIN_ATTRIBUTION:
            phrases.append({"text": text[start:end], "start": start, "end": end, "pull": total})
    phrases.sort(key=lambda phrase: -abs(phrase["pull"]))
    by_sign = ([phrase for phrase in phrases if phrase["pull"] * sign > 0] for sign in (1, -1))
    return [phrase for same_sign in by_sign for phrase in same_sign[:MAX_PHRASES_PER_SIGN]]


def get_alta_machine_label(task: Task, positive: str = "") -> str:
    """Return the label that ALTA's answers write as 0.

    Args:
        task: The run's task.
        positive: The label that the user or the run names. Clear label names take precedence.

    Raises:
        UserError: `task` is not binary, or neither the names nor `positive` tell.
    """
    if not is_binary(task):
        raise UserError("ALTA's answers need a run whose two labels are machine and human.")
    if machine := find_machine_label(task):
        return machine
    if positive:
        return require_positive_label(task, positive)
    first, second = task.labels
    raise UserError(
        f"Which label is the machine's, {first!r} or {second!r}? Name it with --positive."
    )


def iter_alta_answers(
    task: Task, source: pa.Table, records: Iterable[PredictionRecord], positive: str = ""
) -> Iterator[PredictionRecord]:
    """Yield ALTA's answers: each row's id in `source`, with 0 for machine or 1 for human."""
    machine = get_alta_machine_label(task, positive)
    if "id" not in source.column_names:
        raise UserError("ALTA's answers need an id for each row, and these rows have none.")
    for row_id, record in zip(get_column_values(source, "id"), records, strict=True):
        yield {"id": row_id, "label": int(record["labels"] != [machine])}


def _build_tagging_record(text: str, span_scores: Mapping[Span, float]) -> PredictionRecord:
    tokens = find_token_spans(text)
    spans = tuple(span_scores)
    return {
        "labels": list(get_span_labels(spans)),
        "spans": scored_spans_to_json(text, span_scores),
        "tokens": [text[start:end] for start, end, _ in tokens],
        "tags": encode_tags(tokens, spans),
    }


def _build_answer_record(
    text: str, span_scores: Mapping[Span, float], certainty: float
) -> PredictionRecord:
    for (start, end, _), score in span_scores.items():
        return {"answer": text[start:end], "start": start, "end": end, "score": round(score, 6)}
    return {"answer": "", "start": None, "end": None, "score": round(certainty, 6)}
