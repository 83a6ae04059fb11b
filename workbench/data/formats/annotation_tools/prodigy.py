"""Read and write Prodigy's tasks: multiple choice, binary accept/reject, and entity spans."""

from collections.abc import Iterator

import pyarrow as pa

from workbench.data.examples import LabelSet, Task
from workbench.data.formats.annotation_tools.records import (
    Record,
    add_count_note,
    iter_labelled_tables,
    read_records,
)
from workbench.data.formats.json import get_first_record, records_to_table
from workbench.data.formats.source import SourceFile
from workbench.data.tables import to_text

SUFFIXES = (".jsonl", ".json")
ANSWERS = ("accept", "reject", "ignore")
RESERVED_KEYS = ("accept", "answer", "options", "config", "meta", "label", "tokens")


def can_read(file: SourceFile) -> bool:
    """Return whether `file` starts with an answered task, or an unanswered one with options."""
    first = get_first_record(file)
    if "text" not in first:
        return False
    if "answer" in first:
        has_question = not first.keys().isdisjoint({"label", "accept", "spans", "_view_id"})
        return has_question and first["answer"] in ANSWERS
    options = first.get("options")
    return isinstance(options, list) and all(
        isinstance(option, dict) and "id" in option for option in options
    )


def read(file: SourceFile) -> Iterator[pa.Table]:
    """Read an export, merging the binary answers on each text into one row."""
    tasks = read_records(file)
    task_keys = {name for task in tasks for name in task}
    binary_labels = {task["label"] for task in tasks if "label" in task}
    if "spans" in task_keys and task_keys.isdisjoint({"label", "accept", "options"}):
        yield _make_span_table(file, tasks)
        return
    tasks_by_row: dict[object, list[Record]] = {}
    for index, task in enumerate(tasks):
        # With several labels, Prodigy creates one task per text and label.
        text_key = (task.get("_input_hash"), task.get("text", index))
        tasks_by_row.setdefault(text_key if len(binary_labels) > 1 else index, []).append(task)
    rows = [
        (_get_columns(row_tasks[-1]), _merge_answers(row_tasks, binary_labels))
        for row_tasks in tasks_by_row.values()
    ]
    file.declared_labels.update(map(to_text, _get_rejected_labels(tasks)))
    add_count_note(
        file, "Answers that were joined to an earlier one on that text", len(tasks) - len(rows)
    )
    _note_unlabelled(file, sum(labels is None for _, labels in rows))
    yield from iter_labelled_tables(file, rows)


def make_record(text: str, labels: LabelSet | None, extra_columns: Record, task: Task) -> Record:
    """Convert a row to a Prodigy multiple-choice task."""
    record: Record = {
        "text": text,
        "options": [{"id": label, "text": label} for label in task.labels],
        "config": {"choice_style": "multiple" if task.multi_label else "single"},
        "meta": extra_columns,
    }
    if labels is not None:
        record |= {"accept": labels, "answer": "accept"}
    return record


def _merge_answers(tasks: list[Record], binary_labels: set[object]) -> list[str] | None:
    """Return one text's labels. The set is empty only if all `binary_labels` were rejected."""
    accepted = [labels for task in tasks if (labels := _get_accepted_labels(task)) is not None]
    if accepted:
        return accepted[0] if len(tasks) == 1 else sorted(set().union(*accepted))
    return [] if binary_labels and binary_labels <= _get_rejected_labels(tasks) else None


def _get_rejected_labels(tasks: list[Record]) -> set[object]:
    binary_tasks = (task for task in tasks if "label" in task and "accept" not in task)
    return {task["label"] for task in binary_tasks if task.get("answer") == "reject"}


def _get_accepted_labels(task: Record) -> list[str] | None:
    if task.get("answer") != "accept" or task.keys().isdisjoint({"accept", "label"}):
        return None
    option_ids = task["accept"] if "accept" in task else [task["label"]]
    names_by_id = {
        option["id"]: option.get("text", option["id"])
        for option in task.get("options", ())
        if isinstance(option["id"], int)
    }
    is_single_choice = task.get("config", {}).get("choice_style") == "single"
    if is_single_choice and not option_ids:
        return None
    return [to_text(names_by_id.get(option_id, option_id)) for option_id in option_ids]


def _make_span_table(file: SourceFile, tasks: list[Record]) -> pa.Table:
    rows = []
    for task in tasks:
        is_accepted = task.get("answer", "accept") == "accept"
        rows.append(_get_columns(task) | {"spans": task.get("spans", []) if is_accepted else None})
    _note_unlabelled(file, sum(row["spans"] is None for row in rows))
    return records_to_table(rows)


def _note_unlabelled(file: SourceFile, row_count: int) -> None:
    add_count_note(file, "Rows with no accepted answer, which are unlabelled", row_count)


def _get_columns(task: Record) -> Record:
    """Return a task's `meta` and its other fields, without Prodigy's reserved keys."""
    metadata = task["meta"] if isinstance(task.get("meta"), dict) else {}
    return metadata | {
        name: value
        for name, value in task.items()
        if name not in RESERVED_KEYS and not name.startswith("_")
    }
