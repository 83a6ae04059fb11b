"""Add, rename and merge a task's labels. Stored rows and corrections keep their label names."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from jobs.errors import UserError, make_choice_error
from workbench.data.examples import Task


def extend_labels(task: Task, labels: Iterable[str]) -> Task:
    """Append those of `labels` that `task` lacks. Existing labels keep their index and key."""
    new_labels = sorted(
        set(map(task.resolve_label, labels)) - set(task.labels), key=_get_natural_sort_key
    )
    labels = (*task.labels, *new_labels)
    kind = "classification" if labels and task.kind == "text" else task.kind
    return replace(task, labels=labels, kind=kind)


def _get_natural_sort_key(label: str) -> tuple[int, str]:
    return len(label) if label.isdecimal() else 1000, label


def add_labels(task: Task, labels: Iterable[str]) -> Task:
    """Return `task` with `labels` added, skipping those that differ from one only in case."""
    for label in map(_strip_label, labels):
        if label.casefold() not in map(str.casefold, task.labels):
            _check_not_former_name(task, label)
            task = extend_labels(task, [label])
    return task


def rename_label(task: Task, old: str, new: str) -> Task:
    """Return `task` with `old` renamed to `new`. The label keeps its index, and so its key."""
    _check_label_exists(task, old)
    new = _strip_label(new)
    if new.casefold() in (label.casefold() for label in task.labels if label != old):
        raise UserError(f"There is a label {new}. To join {old} to it, merge them.")
    if task.resolve_label(new) != old:
        _check_not_former_name(task, new)
    labels = tuple(new if label == old else label for label in task.labels)
    return _record_renames(replace(task, labels=labels), [old], new)


def merge_labels(task: Task, labels: Sequence[str], into: str) -> Task:
    """Return `task` with `labels` merged into `into`, which is an existing or a new label."""
    for label in labels:
        _check_label_exists(task, label)
    if into not in task.labels:
        task, labels = rename_label(task, labels[0], into), labels[1:]
    merged_labels = [label for label in labels if label != into]
    kept = tuple(label for label in task.labels if label not in merged_labels)
    return _record_renames(replace(task, labels=kept), merged_labels, _strip_label(into))


def restore_label(task: Task, label: str) -> Task:
    """Return `task` with the former name `label` as a label of its own again."""
    if task.resolve_label(label) == label:
        raise make_choice_error("former label", label, dict(task.renamed))
    renames = tuple(pair for pair in task.renamed if pair[0] != label)
    return extend_labels(replace(task, renamed=renames), [label])


def remove_label(task: Task, label: str, used_labels: Collection[str]) -> Task:
    """Return `task` without `label`. Raise `UserError` if it is in `used_labels`."""
    _check_label_exists(task, label)
    if label in used_labels:
        raise UserError(f"Rows have or had the label {label}. Merge it into another instead.")
    labels = tuple(name for name in task.labels if name != label)
    renames = tuple(pair for pair in task.renamed if pair[1] != label)
    kind = "text" if task.kind == "classification" and not labels else task.kind
    return replace(task, kind=kind, labels=labels, renamed=renames)


def _record_renames(task: Task, old_names: Sequence[str], new: str) -> Task:
    renames = {
        old: new if current_name in old_names else current_name
        for old, current_name in task.renamed
    }
    renames |= dict.fromkeys(old_names, new)
    return replace(task, renamed=tuple(pair for pair in renames.items() if pair[0] != pair[1]))


def _strip_label(label: str) -> str:
    if not label.strip():
        raise UserError("A label cannot be empty.")
    return label.strip()


def _check_label_exists(task: Task, label: str) -> None:
    if label not in task.labels:
        raise make_choice_error("label", label, task.labels)


def _check_not_former_name(task: Task, label: str) -> None:
    if (current_name := task.resolve_label(label)) != label:
        raise UserError(
            f"{label} is a former name of {current_name}. Choose another, or restore it."
        )
