"""Read another tool's predictions from a file that has one row per row of a split."""

import json
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from jobs.errors import UserError, make_choice_error
from workbench.data import formats, group_column, labels, split_column
from workbench.data.arrays import iter_chunks, make_string_array
from workbench.data.columns import (
    TEXT_NAMES,
    ImportOptions,
    format_column_list,
    normalize_column_name,
    resolve_column,
)
from workbench.data.examples import Positions, Span, Task
from workbench.data.formats.source import SourceFile, prefix_errors
from workbench.data.parts import UNLABELLED
from workbench.data.predictions import (
    AnyPredictions,
    Predictions,
    SpanPredictions,
    scatter_predictions,
)
from workbench.data.spans import decode_tags, find_token_spans, normalize_spans
from workbench.data.tables import concatenate_tables, get_column_values, to_text
from workbench.workspace.predicting.storage import SplitPredictions, get_edits
from workbench.workspace.split import Split

# A file may have the gold labels too, so a name that says "predicted" comes before the usual ones.
PREDICTION_COLUMN_PATTERN = re.compile(
    r"(model|y)?pred(icted|ictions?)?(labels?|class|tags|text|answer)?|yhat"
)
DEFAULT_COLUMN_NAMES = {
    "classification": ("labels", "label"),
    "tagging": ("spans", "tags"),
    "qa": ("answer",),
}
# These may be predictions in a form that cannot be read, such as class numbers or a model's prose.
OUTPUT_COLUMN_PATTERN = re.compile(r"(model|system|llm)?(output|response|guess|hypothesis)s?")
ID_COLUMN = "id"
TEXT_COLUMN_NAMES = (*(name for tier in TEXT_NAMES for name in tier), "context", "question")
PREVIEW_ROW_COUNT = 50
GOLD_SAMPLE_ROW_COUNT = 1000


def read_predictions(
    path: Path, split: Split, options: ImportOptions
) -> tuple[str, SplitPredictions]:
    """Read and validate predictions of `split`. The file may omit excluded rows, as exports do.

    Returns:
        The name of the column that was read, and its predictions.

    Raises:
        UserError: The column is ambiguous, the rows are not the split's, or a value is invalid.
    """
    task = split.manifest.task
    if task.kind == "text":
        raise UserError(f"{split.manifest.name} has no labels that could be predicted.")
    with prefix_errors(path.name):
        table = _read_squad_answers(path, split, options) or _read_table(path, options)
        included_rows = np.flatnonzero(~split.get_state().excluded)
        rows = np.arange(len(split)) if len(table) == len(split) else included_rows
        if len(table) != len(rows):
            raise UserError(f"It has {len(table):,} rows, and {split} has {len(split):,}.")
        column = _choose_prediction_column(table, split, options.label)
        _check_order(table, split, rows, column)
        predicted: AnyPredictions
        if task.has_spans:
            predicted = _parse_spans(table, column, task, split.get_examples(rows).texts)
        else:
            predicted = _parse_labels(table, column, task)
        is_fallback = not (
            options.label or PREDICTION_COLUMN_PATTERN.fullmatch(normalize_column_name(column))
        )
        unexplained = (
            _find_unexplained_columns(table, column, split, predicted) if is_fallback else []
        )
        if unexplained and _equals_gold(predicted, split, rows):
            raise UserError(
                f"The column {column!r} equals the gold labels, so the predictions may be in "
                f"{unexplained[0]!r}. Give --label: {format_column_list(table.column_names)}."
            )
    omitted_rows = (
        np.flatnonzero(split.get_state().excluded) if len(rows) < len(split) else rows[:0]
    )
    edits = get_edits(split) | dict.fromkeys(omitted_rows.tolist())
    return column, SplitPredictions(scatter_predictions(predicted, rows, len(split)), edits)


def _read_squad_answers(path: Path, split: Split, options: ImportOptions) -> pa.Table | None:
    """Read SQuAD's format, an object from question ids to answers. Return None for any other."""
    if split.manifest.task.kind != "qa" or ID_COLUMN not in split.table.column_names:
        return None
    ids = [to_text(cell) for cell in get_column_values(split.table, ID_COLUMN)]
    with suppress(ValueError, RecursionError), SourceFile(path, options).open_text() as stream:
        answers = json.load(stream)
        if isinstance(answers, dict) and not answers.keys().isdisjoint(ids):
            if missing_ids := [question_id for question_id in ids if question_id not in answers]:
                raise UserError(
                    f"{len(missing_ids):,} questions have no entry, such as {missing_ids[0]}."
                )
            return pa.table(
                {
                    "answer": make_string_array(
                        [to_text(answers[question_id]) for question_id in ids]
                    )
                }
            )
    return None


def _read_table(path: Path, options: ImportOptions) -> pa.Table:
    tables = list(formats.read(SourceFile(path, options)))
    if not tables:
        raise UserError("There are no rows.")
    table = concatenate_tables(tables)
    # A file of one column is read as if it had no header, unless that is a dataset's usual one.
    first = to_text(table.column(0)[0].as_py())
    if table.num_columns == 1 and (
        PREDICTION_COLUMN_PATTERN.fullmatch(normalize_column_name(first))
        or normalize_column_name(first) == "answer"
    ):
        return table.slice(1).rename_columns([first])
    return table


def _choose_prediction_column(table: pa.Table, split: Split, requested: str | None) -> str:
    names = table.column_names
    if requested:
        return resolve_column("label", requested, names)
    candidates = [
        name for name in names if PREDICTION_COLUMN_PATTERN.fullmatch(normalize_column_name(name))
    ]
    if not candidates:
        defaults = [
            name
            for name in names
            if normalize_column_name(name) in DEFAULT_COLUMN_NAMES[split.manifest.task.kind]
        ][:1]
        candidates = [
            *defaults,
            *(
                name
                for name in names
                if name not in defaults and _is_candidate_column(table, name, split)
            ),
        ]
    if len(candidates) != 1 and len(names) > 1:
        raise UserError(
            f"Which column has the predictions? Give --label: {format_column_list(names)}."
        )
    return str((candidates or names)[0])


def _is_candidate_column(table: pa.Table, name: str, split: Split) -> bool:
    """Return whether a column that the dataset lacks holds labels, or possible answers."""
    task = split.manifest.task
    cells = get_column_values(table.slice(0, PREVIEW_ROW_COUNT), name)
    if name in split.table.column_names or normalize_column_name(name) in (
        ID_COLUMN,
        "start",
        "end",
        "score",
        *TEXT_COLUMN_NAMES,
    ):
        return False
    if OUTPUT_COLUMN_PATTERN.fullmatch(normalize_column_name(name)):
        return True
    if task.kind == "qa":
        return all(isinstance(cell, str) for cell in cells)
    items = [item for cell in cells for item in (cell if isinstance(cell, list) else [cell])]
    distinct_values = {normalize_column_name(to_text(item)) for item in items} - {""}
    return (
        task.kind == "classification"
        and bool(distinct_values)
        and distinct_values <= set(map(normalize_column_name, task.labels))
    )


def _find_unexplained_columns(
    table: pa.Table, column: str, split: Split, predicted: AnyPredictions
) -> list[str]:
    """Return the columns that are not the dataset's, and do not merely accompany `column`."""
    explained = {
        normalize_column_name(column),
        ID_COLUMN,
        *TEXT_COLUMN_NAMES,
        *map(normalize_column_name, split.table.column_names),
    }
    explained |= {split_column.SPLIT_COLUMN, normalize_column_name(group_column.MARKER_COLUMN)}
    if not isinstance(predicted, Predictions):
        explained |= {"start", "end", "score", "labels", "tokens"}
    else:
        # Without probabilities, these are NaN and the comparison is false.
        lowest_chosen = np.where(predicted.chosen, predicted.scores, 1).min(axis=1)
        highest_other = np.where(predicted.chosen, 0, predicted.scores).max(axis=1)
        if (lowest_chosen >= highest_other).all():
            return []
    return [name for name in table.column_names if normalize_column_name(name) not in explained]


def _equals_gold(predicted: AnyPredictions, split: Split, rows: Positions) -> bool:
    """Return whether a sample of the labelled rows all have their current or imported labels."""
    labelled = np.flatnonzero(split.get_state().codes[rows] != UNLABELLED)
    sample = labelled[:: max(1, len(labelled) // GOLD_SAMPLE_ROW_COUNT)]
    gold_rows = split.get_rows(rows[sample].tolist())
    task = split.manifest.task
    if isinstance(predicted, Predictions):
        current = task.encode_label_sets([row.labels or () for row in gold_rows])
        imported = task.encode_label_sets([row.source_labels or () for row in gold_rows])
        chosen = predicted.chosen[sample]
        matches = list((chosen == current).all(axis=1) | (chosen == imported).all(axis=1))
    else:
        assert isinstance(predicted, SpanPredictions)
        matches = [
            set(spans) in (set(row.spans or ()), set(row.source_spans or ()))
            for spans, row in zip(predicted.take(sample).to_spans(), gold_rows, strict=True)
        ]
    return bool(matches) and all(matches)


def _check_order(table: pa.Table, split: Split, rows: Positions, column: str) -> None:
    """Raise `UserError` if the file has texts or ids, and they differ from the split's."""
    columns = split.manifest.columns
    names = {normalize_column_name(name): name for name in table.column_names}
    names.pop(normalize_column_name(column), None)
    texts = {normalize_column_name(columns.text), "tokens"}
    if not columns.pair and not texts & set(map(normalize_column_name, table.column_names)):
        texts |= set(TEXT_COLUMN_NAMES)
    pairs = {normalize_column_name(columns.pair)} if columns.pair else set()
    ids = {ID_COLUMN} & set(split.table.column_names)
    for column_key in sorted(names.keys() & (texts | pairs | ids)):
        if not any(
            any(get_column_values(table[chunk], names[column_key]))
            for chunk in iter_chunks(len(table))
        ):
            continue
        for chunk in iter_chunks(len(table)):
            if column_key in ids:
                first, last = rows[chunk][[0, -1]].tolist()
                chunk_ids = get_column_values(split.table[first : last + 1], ID_COLUMN)
                expected = [to_text(chunk_ids[row - first]) for row in rows[chunk].tolist()]
            else:
                examples = split.get_examples(rows[chunk])
                expected = list(examples.pairs or () if column_key in pairs else examples.texts)
            _check_cells(
                get_column_values(table[chunk], names[column_key]),
                expected,
                chunk.start,
                names[column_key],
                split,
            )


def _check_cells(
    cells: list[Any], texts: list[str], first_row: int, name: str, split: Split
) -> None:
    for row, (cell, text) in enumerate(zip(cells, texts, strict=True), first_row):
        if cell != text:
            actual = " ".join(cell) if isinstance(cell, list) else to_text(cell)
            if _strip_whitespace(actual) != _strip_whitespace(text):
                raise UserError(
                    f"Row {row} has the {name} {actual[:40]!r}, and that of {split} is "
                    f"{text[:40]!r}. The rows must be the split's, in its order."
                )


def _parse_labels(table: pa.Table, column: str, task: Task) -> Predictions:
    cells, codes = labels.encode_cells(table, column)
    counts = Counter(dict(zip(cells, np.bincount(codes).tolist(), strict=True)))
    interpretation = labels.parse_labels(counts, task.multi_label, task.labels, task.multi_label)
    label_sets = [interpretation.sets[cell] or () for cell in cells]
    hint = "Give classes by name, not by number."
    for index, names in enumerate(label_sets):
        if (unknown_labels := set(names) - set(task.labels)) or not (names or task.multi_label):
            row = int(np.argmax(codes == index))
            if unknown_labels:
                raise make_choice_error(
                    f"label for row {row} named", min(unknown_labels), task.labels, hint
                )
            raise UserError(f"Row {row} has no prediction.")
    chosen = task.encode_label_sets(label_sets)[codes]
    scores = _parse_scores(table, task)
    return Predictions(
        np.full(chosen.shape, np.nan, np.float32) if scores is None else scores, chosen
    )


def _parse_scores(table: pa.Table, task: Task) -> np.ndarray | None:
    scores = np.empty((len(table), len(task.labels)), np.float32)
    for chunk in iter_chunks(len(table)):
        if (columns := _find_score_columns(table[chunk], task)) is None:
            return None
        for index, column in enumerate(columns):
            scores[chunk, index] = _parse_floats(column)
    if np.isnan(scores).any():
        raise UserError("A score is missing or is not a number.")
    if not ((scores >= 0) & (scores <= 1)).all():
        raise UserError("Scores must be probabilities, from 0 to 1.")
    return scores


def _find_score_columns(table: pa.Table, task: Task) -> list[list[Any]] | None:
    """Read a `scores` object per row, or a column per label. Return None if a label has none."""
    objects = get_column_values(table, "scores") if "scores" in table.column_names else []
    is_nested = set(map(type, objects)) == {dict}
    available = (
        set.intersection(*map(set, {*map(tuple, objects)})) if is_nested else table.column_names
    )
    by_key = {normalize_column_name(_strip_whitespace(name)): name for name in available}
    for prefix in ("p_", "score_", "prob_", ""):
        # Exact names come first, since `p_CO` and `p_Co` have one key.
        expected = [prefix + label for label in task.labels]
        names = [
            name
            if name in available
            else by_key.get(normalize_column_name(_strip_whitespace(name)))
            for name in expected
        ]
        if len(set(names) - {None}) == len(names):
            return [
                [*map(itemgetter(name), objects)] if is_nested else get_column_values(table, name)
                for name in filter(None, names)
            ]
    return None


def _parse_floats(column: list[Any]) -> np.ndarray | float:
    """Convert cells to floats, accepting decimal commas. Return NaN if any is invalid."""
    if not set(map(type, column)) <= {float, int}:
        column = [to_text(cell).replace(",", ".") for cell in column]
    try:
        return np.array(column, np.float32)
    except ValueError:
        return np.nan


def _strip_whitespace(text: str) -> str:
    return unicodedata.normalize("NFC", "".join(text.split()))


def _parse_spans(table: pa.Table, column: str, task: Task, texts: Sequence[str]) -> SpanPredictions:
    def get_optional_column(name: str) -> list[Any]:
        return get_column_values(table, name) if name in table.column_names else [None] * len(table)

    rows = []
    cells = zip(
        texts,
        get_column_values(table, column),
        get_optional_column("start"),
        get_optional_column("score"),
        strict=True,
    )
    for row, (text, cell, start, score) in enumerate(cells):
        try:
            span_scores = (
                _parse_answer(text, cell, start, score)
                if task.kind == "qa"
                else _parse_entities(text, cell)
            )
            for label in {span.label for span in span_scores} - {*task.labels, ""}:
                raise make_choice_error("label", label, task.labels)
        except UserError as error:
            raise UserError(f"Row {row}: {error}") from None
        except TypeError, ValueError, KeyError:
            raise UserError(f"Row {row}: {to_text(cell)[:60]} is not a prediction.") from None
        rows.append(span_scores)
    return SpanPredictions.from_rows(rows, [min(row.values(), default=1.0) for row in rows])


def _parse_entities(text: str, cell: Any) -> dict[Span, float]:
    items: list[Any] = cell.split() if isinstance(cell, str) else cell or []
    if items and all(isinstance(item, str) for item in items):
        return dict.fromkeys(decode_tags(find_token_spans(text), items), 1.0)
    span_scores = {
        Span(int(item["start"]), int(item["end"]), item["label"]): item.get("score", 1)
        for item in items
    }
    return {span: float(span_scores.get(span, 1)) for span in normalize_spans(text, span_scores)}


def _parse_answer(text: str, cell: Any, start: Any, score: Any) -> dict[Span, float]:
    if not (answer := to_text(cell).strip()):
        return {}
    if start not in (None, "") and text.startswith(answer, int(start)):
        return {Span(int(start), int(start) + len(answer)): float(score or 1)}
    # Scoring ignores letter case and punctuation, so a tool may have dropped or added them.
    loose_pattern = re.escape(answer.strip(string.punctuation) or answer)
    if not (
        match := re.search(re.escape(answer), text) or re.search(loose_pattern, text, re.IGNORECASE)
    ):
        raise UserError(f"The answer {answer[:40]!r} is not in its context.")
    return {Span(*match.span()): float(score or 1)}
