"""Read and write Label Studio's `choices` annotations.

An export holds either full tasks (JSON) or one flat row per annotation (JSON-MIN and CSV).
"""

import json
from collections.abc import Iterator

import pyarrow as pa

from jobs.errors import UserError
from workbench.data.columns import normalize_column_name
from workbench.data.examples import LabelSet, Task
from workbench.data.formats.annotation_tools.records import (
    AnnotatedRecord,
    Record,
    add_count_note,
    iter_labelled_tables,
    read_column_keys,
    read_records,
)
from workbench.data.formats.json import get_first_record
from workbench.data.formats.source import SourceFile
from workbench.data.tables import to_text

SUFFIXES = (".json", ".jsonl", ".csv")
# The columns that identify a flat export.
FLAT_EXPORT_COLUMNS = {"annotation_id", "lead_time"}
NON_LABEL_COLUMNS = {*FLAT_EXPORT_COLUMNS, "id", "annotator", "created_at", "updated_at", "text"}
COMMON_LABEL_COLUMNS = ("label", "sentiment", "choice")


def can_read(file: SourceFile) -> bool:
    """Return whether `file` is a full or a flat Label Studio export."""
    first = get_first_record(file)
    has_annotations = "annotations" in first or "completions" in first
    is_full_export = has_annotations and isinstance(first.get("data"), dict)
    column_keys = read_column_keys(file) or set(map(normalize_column_name, first))
    return is_full_export or set(map(normalize_column_name, FLAT_EXPORT_COLUMNS)) <= column_keys


def read(file: SourceFile) -> Iterator[pa.Table]:
    """Read an export as one row per task."""
    file_records = read_records(file)
    if not file_records or "data" in file_records[0]:
        return iter_labelled_tables(file, _parse_tasks(file, file_records))
    return iter_labelled_tables(file, _parse_flat_rows(file, file_records))


def make_record(text: str, labels: LabelSet | None, extra_columns: Record, task: Task) -> Record:
    """Convert a row to a Label Studio task."""
    result = {
        "from_name": "label",
        "to_name": "text",
        "type": "choices",
        "value": {"choices": labels},
    }
    annotations = [] if labels is None else [{"result": [result] if labels else []}]
    return {"data": extra_columns | {"text": text}, "annotations": annotations}


def _parse_tasks(file: SourceFile, tasks: list[Record]) -> list[AnnotatedRecord]:
    """Label each task by its ground-truth annotation, or else by its latest."""
    requested_question = file.options.label
    rows = []
    questions = set()
    conflict_count = 0
    for task in tasks:
        annotations = task.get("annotations") or task.get("completions") or []
        annotations = [item for item in annotations if not item.get("was_cancelled")]
        annotations.sort(
            key=lambda item: (bool(item.get("ground_truth")), item.get("updated_at") or "")
        )
        label_sets = []
        for annotation in annotations:
            results = _get_choice_results(annotation, requested_question)
            questions |= {result["from_name"] for result in results}
            labels = [label for result in results for label in result["value"]["choices"]]
            label_sets.append(sorted(labels))
        if len(set(map(tuple, label_sets))) > 1:
            conflict_count += 1
        rows.append((task["data"], label_sets[-1] if label_sets else None))
    if len(questions) > 1 or (requested_question and not questions):
        hint = f": {', '.join(sorted(questions))}" if questions else ", by its name in the project"
        raise UserError(f"Choose the question that has the labels with --label{hint}.")
    add_count_note(
        file,
        "Tasks whose annotations differ; the ground truth or the latest was taken",
        conflict_count,
    )
    return rows


def _get_choice_results(annotation: Record, question: str | None) -> list[Record]:
    """Return the `choices` results for `question`, or for all questions if it is None."""
    results = annotation.get("result") or []
    choice_results = [result for result in results if "choices" in result.get("value", ())]
    if results and not choice_results:
        raise UserError(f"Only choices can be read, and these are {results[0]['type']}.")
    return [result for result in choice_results if question in (None, result["from_name"])]


def _parse_flat_rows(file: SourceFile, annotations: list[Record]) -> list[AnnotatedRecord]:
    """Keep the latest annotation of each task. The label column is named after the question."""
    requested_column = file.options.label
    canonical_names = {
        normalize_column_name(name): name for name in (*NON_LABEL_COLUMNS, *COMMON_LABEL_COLUMNS)
    }
    canonical_names.pop(normalize_column_name(requested_column or ""), None)
    annotations = [
        {canonical_names.get(normalize_column_name(name), name): cell for name, cell in row.items()}
        for row in annotations
    ]
    candidates = sorted({name for row in annotations for name in row} - NON_LABEL_COLUMNS)
    preferred = [name for name in candidates if name in COMMON_LABEL_COLUMNS] or candidates
    if requested_column not in candidates and (requested_column or len(preferred) != 1):
        raise UserError(
            f"Choose the column that has the labels with --label: {', '.join(candidates)}."
        )
    label_column = requested_column or preferred[0]
    rows_by_task: dict[object, AnnotatedRecord] = {}
    for index, row in enumerate(annotations):
        labels = _parse_choices(row.pop(label_column, None))
        task_id = row.get("id", ("row", index))
        previous = rows_by_task.get(task_id)
        if not previous or row.get("updated_at", "") >= previous[0].get("updated_at", ""):
            rows_by_task[task_id] = row, labels
    dropped_count = len(annotations) - len(rows_by_task)
    add_count_note(file, "Further annotations of a task; the latest was taken", dropped_count)
    return list(rows_by_task.values())


def _parse_choices(cell: object) -> list[str] | None:
    if isinstance(cell, str) and cell.startswith(('{"choices"', "[{")):
        cell = json.loads(cell)
    if isinstance(cell, list):
        raise UserError("Only choices can be read. For spans, give --format json.")
    if isinstance(cell, dict):
        return list(cell["choices"])
    return None if cell in (None, "") else [to_text(cell)]
