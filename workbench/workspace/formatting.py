"""Format labels, corrections and a row's history as text."""

import time
from collections.abc import Iterable

from workbench.data.examples import Task
from workbench.workspace.corrections.entries import Correction
from workbench.workspace.corrections.spans import deserialize_spans, format_span, format_spans
from workbench.workspace.predicting.row_predictions import RowPredictions
from workbench.workspace.rows import Row
from workbench.workspace.split import Split


def describe_correction(entry: Correction) -> str:
    """Summarize a log entry's change in a few words."""
    change = entry.change
    terms = []
    if "labels" in change:
        before = entry.shown.get("labels")
        after = change["labels"]
        is_unchanged = before is not None and list(before) == after
        prefix = "kept" if is_unchanged else f"{format_labels(before)} →"
        terms.append(f"{prefix} {format_labels(after)}")
    if "spans" in change:
        terms.append(_describe_span_change(entry))
    if "entities" in change:
        terms.append(f"entities: {'; '.join(change['entities']) or 'none'}")
    if "text" in change:
        terms.append("text fixed")
    if "excluded" in change:
        terms.append("excluded" if change["excluded"] else "included again")
    if "flagged" in change:
        terms.append("flagged" if change["flagged"] else "flag removed")
    if "note" in change:
        terms.append(f"note: {change['note']}" if change["note"] else "note removed")
    return ", ".join(terms)


def describe_step(step: list[Correction]) -> str:
    """Summarize the entries of one step: their split, their rows and the change."""
    first = step[0]
    if len(step) == 1:
        return f"{first.shown['split']} row {first.shown['position']}: {describe_correction(first)}"
    description = (
        format_labels(first.change["labels"])
        if "labels" in first.change
        else describe_correction(first)
    )
    return f"{first.shown['split']}, {len(step):,} rows: {description}"


def _describe_span_change(entry: Correction) -> str:
    shown = entry.shown
    task = Task(shown["task"])
    old_text = shown["text"]
    new_text = entry.change.get("text", old_text)
    before = None if shown["spans"] is None else deserialize_spans(shown["spans"])
    after = deserialize_spans(entry.change["spans"])
    if before == after:
        return f"kept {format_spans(task, new_text, after)}"
    if before is None or task.kind == "qa":
        return f"{format_spans(task, old_text, before)} → {format_spans(task, new_text, after)}"
    removed = [f"−{format_span(old_text, span)}" for span in before if span not in after]
    added = [f"+{format_span(new_text, span)}" for span in after if span not in before]
    return " ".join([*removed, *added])


def format_current_labels(task: Task, row: Row) -> str:
    """Format a row's current labels, entities or answers."""
    return format_spans(task, row.text, row.spans) if task.has_spans else format_labels(row.labels)


def format_predicted_labels(predictions: RowPredictions, row: Row) -> str:
    """Format a row's predicted labels, entities or answers."""
    if predictions.task.has_spans:
        return format_spans(predictions.task, row.text, tuple(predictions.get_spans(row)))
    return format_labels(predictions.get_labels(row.position))


def format_imported_labels(task: Task, row: Row) -> str:
    """Format a row's imported labels, entities or answers."""
    if task.has_spans:
        return format_spans(task, row.source_text, row.source_spans)
    return format_labels(row.source_labels)


def format_row_history(split: Split, row: Row) -> list[str]:
    """Return one line for the row's import and one for each correction."""
    lines = [f"Imported as {format_imported_labels(split.manifest.task, row)}: {row.source_text}"]
    for entry in split.log.get_row_history(row.id):
        if not entry.undoes:
            timestamp = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.time / 1e9))
            suffix = "" if split.log.is_active(entry) else " (undone)"
            lines.append(f"{timestamp}  {entry.who}  {describe_correction(entry)}{suffix}")
    return lines


def format_labels(labels: Iterable[str] | None) -> str:
    """Join labels with spaces, or with commas if any contains a space. None is unlabelled."""
    if labels is None:
        return "unlabelled"
    labels = list(labels)
    return (", " if any(" " in label for label in labels) else " ").join(labels) or "no label"
