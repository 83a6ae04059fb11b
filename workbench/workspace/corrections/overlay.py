"""Translate between log entries and a split's rows.

`compute_split_state` applies the log to the imported rows. `prepare_entries` validates a new
change, and records with it what the annotator saw.
"""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jobs.errors import UserError, make_choice_error
from workbench.data.examples import LabelSet, Mask, Positions, Spans
from workbench.data.parts import UNLABELLED
from workbench.data.spans import get_span_labels
from workbench.workspace.corrections.entries import Change, PendingEntry
from workbench.workspace.corrections.log_index import LogIndex
from workbench.workspace.corrections.spans import (
    check_text_edit,
    deserialize_spans,
    get_latest_spans,
    parse_spans,
)
from workbench.workspace.rows import Row, SplitState

if TYPE_CHECKING:
    from workbench.workspace.split import Split


class _LatestChanges:
    """For each `Change` key, the split's rows that have an active value, and their latest one."""

    def __init__(self, split: "Split", log_index: LogIndex) -> None:
        self._log_index = log_index
        self._row_count = len(split)
        positions = split.find_positions(log_index["row"][log_index.is_active])
        order = np.argsort(split.ids[positions])
        self._ids = split.ids[positions][order]
        self._positions = positions[order]

    def get_encoded(self, key: str) -> tuple[Positions, list[Any], Positions]:
        """Return the rows' positions, the distinct values, and each row's index into those."""
        ids, summary_indices = self._log_index.get_latest_changes(key)
        starts = np.searchsorted(self._ids, ids)
        is_in_split = np.searchsorted(self._ids, ids, "right") > starts
        distinct, value_indices = np.unique(summary_indices[is_in_split], return_inverse=True)
        changes: list[Any] = [
            self._log_index.summaries[index].change for index in distinct.tolist()
        ]
        return (
            self._positions[starts[is_in_split]],
            [change[key] for change in changes],
            value_indices,
        )

    def get_by_position(self, key: str) -> dict[int, Any]:
        rows, values, value_indices = self.get_encoded(key)
        return dict(sorted(zip(rows.tolist(), map(values.__getitem__, value_indices), strict=True)))

    def get_mask(self, key: str) -> Mask:
        rows, values, value_indices = self.get_encoded(key)
        return _build_mask(self._row_count, rows[np.array(values, bool)[value_indices]])


def compute_split_state(split: "Split", log_index: LogIndex) -> SplitState:
    """Apply the active entries of `log_index` to the split's imported rows."""
    task = split.manifest.task
    latest = _LatestChanges(split, log_index)
    label_sets, source_codes = split.source_labels
    texts = latest.get_by_position("text")
    spans = {}
    # The row `rows[i]` has the label set `labels[label_indices[i]]`.
    labels: list[LabelSet | None]
    if task.has_spans:
        corrected_spans = latest.get_by_position("spans")
        spans = _compute_current_spans(split, corrected_spans, texts)
        decided = np.array(list(corrected_spans), np.intp)
        rows = np.array(list(spans), np.intp)
        labels = [
            None if current is None else get_span_labels(current) for current in spans.values()
        ]
        label_indices = np.arange(len(rows))
        pairs = zip(spans.values(), split.source_spans.take(rows), strict=True)
        spans_differ = np.array([(current or ()) != source for current, source in pairs], bool)
    else:
        rows, stored_labels, label_indices = latest.get_encoded("labels")
        decided = rows
        labels = list(map(task.resolve_label_set, stored_labels))
        spans_differ = np.zeros(len(rows), bool)
    code_map = {source_set: code for code, source_set in enumerate(label_sets)}
    new_codes = [
        UNLABELLED if new_set is None else code_map.setdefault(new_set, len(code_map))
        for new_set in labels
    ]
    codes = source_codes
    if len(rows):
        codes = codes.copy()
        codes[rows] = np.array(new_codes)[label_indices]
    return SplitState(
        version=len(log_index),
        label_sets=list(code_map),
        codes=codes,
        texts=texts,
        spans=spans,
        decided=_build_mask(len(split), decided[codes[decided] != UNLABELLED]),
        relabelled=_build_mask(
            len(split), rows[spans_differ | (codes[rows] != source_codes[rows])]
        ),
        excluded=latest.get_mask("excluded"),
        flagged=latest.get_mask("flagged"),
        entities=latest.get_by_position("entities"),
    )


def _compute_current_spans(
    split: "Split", corrected_spans: dict[int, Any], texts: dict[int, str]
) -> dict[int, Spans | None]:
    # Only a row with an edited text needs its spans remapped, which is slow.
    rename_labels = split.manifest.task.resolve_span_labels
    edited_rows = set(split.find_positions(split.log.get_edited_row_ids()).tolist())
    return {
        row: split.row(row).spans
        if row in edited_rows
        else rename_labels(deserialize_spans(corrected_spans[row]))
        for row in sorted({*corrected_spans, *texts})
    }


def _build_mask(row_count: int, rows: Positions) -> Mask:
    mask = np.zeros(row_count, bool)
    mask[rows] = True
    return mask


def prepare_entries(
    split: "Split", rows: Sequence[Row], change: Change, shown: dict[str, Any]
) -> list[PendingEntry]:
    """Validate `change`, and return a pending entry for each of `rows`.

    Raises:
        UserError: `change` has an unknown key, label or entity, an invalid span or an empty text.
    """
    change = _validate_change(split, change)
    if split.manifest.task.has_spans:
        return [
            (
                row.id,
                _validate_span_change(split, row, change),
                _describe_shown_row(split, row) | shown,
            )
            for row in rows
        ]
    return [(row.id, change, _describe_shown_row(split, row) | shown) for row in rows]


def _describe_shown_row(split: "Split", row: Row) -> dict[str, Any]:
    shown = {"split": split.name, "position": row.position, "text": row.text, "labels": row.labels}
    if (task := split.manifest.task).has_spans:
        return shown | {"task": task.kind, "spans": row.spans and list(map(list, row.spans))}
    return shown


def _validate_change(split: "Split", change: Change) -> Change:
    if unknown_keys := set(change) - set(Change.__annotations__):
        raise make_choice_error("kind of change", min(unknown_keys), Change.__annotations__)
    if invalid_keys := {"labels", "spans"}.intersection(change) - {split.label_change_key}:
        raise UserError(
            f"The rows of {split.manifest.name} take {split.label_change_key}, "
            f"not {min(invalid_keys)}."
        )
    if "labels" in change:
        change = {**change, "labels": _resolve_labels(split, change["labels"])}
    if "entities" in change:
        change = {**change, "entities": _resolve_entities(split, change["entities"])}
    if "text" in change and not change["text"].strip():
        raise UserError("A text cannot be empty. Exclude the row instead.")
    return change


def _validate_span_change(split: "Split", row: Row, change: Change) -> Change:
    task = split.manifest.task
    text = change.get("text", row.text)
    if "spans" in change:
        spans = parse_spans(task, text, list(change["spans"]), split.manifest.name)
        return {**change, "spans": list(map(list, spans))}
    if "text" in change and row.spans is not None:
        annotated_text, latest_spans = get_latest_spans(
            split.log, row.id, row.source_text, row.source_spans
        )
        check_text_edit(task, text, annotated_text, latest_spans)
    return change


def _resolve_entities(split: "Split", names: Sequence[str]) -> list[str]:
    from workbench.graph.search import resolve_entity

    graph = split.graph
    return list(dict.fromkeys(graph.name(resolve_entity(graph, name)) for name in names))


def _resolve_labels(split: "Split", labels: Sequence[str]) -> list[str]:
    task = split.manifest.task
    name = split.manifest.name
    # As on import, letter case does not matter, and `nb,nn` is two labels.
    spellings = {label.casefold(): label for label in task.labels}
    if len(spellings) < len(task.labels):  # It has labels such as `CO` and `Co`.
        spellings = {}
    spellings |= {label: label for label in task.labels}
    items: list[str] = []
    for label in labels:
        is_known = label in spellings or label.casefold() in spellings
        items += [label] if is_known else re.split("[,;|]", label)
    labels = [
        spellings.get(item.strip()) or spellings.get(item.strip().casefold(), item)
        for item in items
    ]
    for label in labels:
        if label not in task.labels:
            hint = f"Add one with `workbench label add {name} LABEL`."
            raise make_choice_error("label", label, task.labels, hint)
    if not task.multi_label and len(set(labels)) != 1:
        raise UserError(
            f"{name} takes one label a row. For sets, import it again with --multi-label."
        )
    return sorted(set(labels))
