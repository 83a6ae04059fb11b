"""Export a correction log to one file, and merge a log from another workspace."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from jobs.errors import UserError
from jobs.outputs import write_file
from workbench.annotation.agreement import find_conflicts
from workbench.data.columns import ImportOptions
from workbench.data.formats.source import SourceFile, prefix_errors
from workbench.display import format_count
from workbench.workspace.corrections.entries import (
    CONTINUATION,
    Change,
    Correction,
    parse_entries,
    serialize_entries,
)
from workbench.workspace.dataset import Dataset

FIELD_TYPES = {"text": str, "note": str, "excluded": bool, "flagged": bool}
MAX_TIMESTAMP = 2**62


def export_log(dataset: Dataset, path: Path, *, overwrite: bool = False) -> int:
    """Write every entry, undone or not, so that merging a later export also brings its undos.

    Args:
        dataset: The dataset whose log is written.
        path: The output file.
        overwrite: Whether to replace a file that is not an unmodified export.

    Returns:
        The number of entries.

    Raises:
        UserError: `path` exists, or is inside a workspace.
    """
    with (
        write_file(path, dataset.root, "log", overwrite=overwrite) as temporary_path,
        prefix_errors(path.name),
    ):
        dataset.log.refresh()
        entries = _restore_imported_labels(dataset, dataset.log.read_entries())
        temporary_path.write_bytes(serialize_entries(entries))
    return len(entries)


def _restore_imported_labels(dataset: Dataset, entries: list[Correction]) -> list[Correction]:
    """Use the labels' imported names, since the recipient may not have renamed them."""
    task = dataset.task
    imported = {
        label
        for split in dataset.splits.values()
        for labels in split.with_stored_label_names().source_labels[0]
        for label in labels
    }
    source_counts = Counter(map(task.resolve_label, imported))
    imported_names = {
        task.resolve_label(old): old
        for old in imported
        if source_counts[task.resolve_label(old)] == 1
    }

    def restore_labels(change: Change) -> Change:
        change = change.copy()
        if "labels" in change:
            change["labels"] = [
                imported_names.get(task.resolve_label(label), label) for label in change["labels"]
            ]
        if "spans" in change:
            change["spans"] = [
                [start, end, imported_names.get(task.resolve_label(label), label)]
                for start, end, label in change["spans"]
            ]
        return change

    return [replace(entry, change=restore_labels(entry.change)) for entry in entries]


@dataclass(frozen=True)
class MergeResult:
    """The result of a merge. `absent` entries take effect if their rows are imported later."""

    added: int
    known: int
    absent: int
    new_labels: list[str]
    conflicts: int

    def __str__(self) -> str:
        sentences = [
            f"Merged {format_count(self.added, 'correction')}; {self.known:,} were here already."
        ]
        if self.absent:
            sentences.append(f"{self.absent:,} are on rows that this dataset lacks.")
        if self.new_labels:
            sentences.append(f"New labels: {', '.join(self.new_labels)}.")
        if self.conflicts:
            sentences.append(f"{format_count(self.conflicts, 'conflict')} to resolve.")
        return " ".join(sentences)


def merge_log(dataset: Dataset, path: Path, who: str | None = None) -> MergeResult:
    """Merge an exported log into the dataset's log.

    Args:
        dataset: The dataset to merge into.
        path: A file written by `export_log`.
        who: Replaces the annotator names in the file, for a colleague with the same login.

    Raises:
        UserError: The file is invalid or for another dataset, or a name in it is ambiguous. Nothing
            is merged.
    """
    with prefix_errors(path.name):
        lines = [
            line.encode()
            for batch in SourceFile(path, ImportOptions()).iter_line_batches()
            for line in batch
        ]
    lines = list(filter(bytes.strip, lines))
    entries = parse_entries(lines, path)
    if lines and lines[-1].endswith(CONTINUATION):
        raise UserError(
            f"{path.name} is truncated: it ends in the middle of a step. Nothing was merged. "
            "Write it again with `workbench label export-log`."
        )
    for number, entry in enumerate(entries, 1):
        if problem := _describe_invalid_entry(dataset, entry):
            raise UserError(f"{path.name}, entry {number}, {problem}. Nothing was merged.")
    ids = [entry.row_id for entry in entries]
    present_ids = {
        row
        for split in dataset.splits.values()
        for row in split.ids[split.find_positions(ids)].tolist()
    }
    if entries and not present_ids:
        raise UserError(f"{path.name} has no row of {dataset.name}. Is it another dataset's log?")
    new_entries = [
        replace(entry, who=who) if who else entry
        for entry in dataset.log.find_missing_entries(entries)
    ]
    if not who and any(entry.who == dataset.log.who for entry in new_entries):
        raise UserError(
            f"{path.name} has corrections by {dataset.log.who}, which is your name too. "
            "Say whose they are with --who NAME."
        )
    labels = {name for entry in new_entries for name in entry.change.get("labels", ())}
    labels |= {
        name for entry in new_entries for _, _, name in entry.change.get("spans", ()) if name
    }
    new_labels = sorted(set(map(dataset.task.resolve_label, labels)) - set(dataset.task.labels))
    for label in new_labels:
        if case_variants := [
            existing for existing in dataset.task.labels if existing.casefold() == label.casefold()
        ]:
            raise UserError(
                f"{path.name} has the label {label}, and here it is {case_variants[0]}. Rename it."
            )
    if new_labels:
        dataset.add_labels(*new_labels)
    added = dataset.log.merge_entries(sorted(new_entries, key=lambda entry: entry.time))
    absent = sum(entry.row_id not in present_ids for entry in added)
    open_conflicts = len(find_conflicts(dataset.log, dataset.task))
    return MergeResult(len(added), len(entries) - len(added), absent, new_labels, open_conflicts)


def _describe_invalid_entry(dataset: Dataset, entry: Correction) -> str:
    """Return why `entry` is invalid, or "". Logs are append-only, so it could not be removed."""
    task = dataset.task
    change = entry.change
    string_fields = entry.id, entry.who, entry.row, entry.undoes or ""
    if not (
        all(isinstance(value, str) for value in string_fields)
        and re.fullmatch("[0-9a-f]{16}", entry.row)
        and isinstance(entry.time, int)
        and 0 <= entry.time < MAX_TIMESTAMP
        and isinstance(change, dict)
        and isinstance(entry.shown, dict)
        and (entry.undoes or {"split", "position", "text"} <= entry.shown.keys())
        and all(_is_valid_change_field(key, value) for key, value in change.items())
    ):
        return "is not a correction"
    if ("labels" if task.has_spans else "spans") in change:
        return f"is for another task than {dataset.name}'s"
    if not task.multi_label and len(change.get("labels", [""])) != 1:
        return f"has a set of labels, and {dataset.name} takes one. Import it with --multi-label"
    return ""


def _is_valid_change_field(key: str, value: Any) -> bool:
    if key in ("labels", "entities"):
        return isinstance(value, list) and all(isinstance(item, str) and item for item in value)
    if key == "spans":
        return isinstance(value, list) and all(
            isinstance(span, list) and [*map(type, span)] == [int, int, str] for span in value
        )
    return isinstance(value, FIELD_TYPES.get(key, ()))
