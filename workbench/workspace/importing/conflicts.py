"""What an import would destroy, and the corrections that contradict its labels."""

import secrets
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Literal, cast

import numpy as np
import pyarrow as pa

from jobs.errors import UserError
from workbench.data.arrays import Hashes, extend_hashes, isin_hashes, make_string_array, to_arrow
from workbench.data.examples import Mask
from workbench.data.part_writer import compute_content_hashes
from workbench.data.parts import UNLABELLED, Columns, Part
from workbench.data.tables import format_column
from workbench.display import format_count
from workbench.workspace.corrections.entries import Change, Correction
from workbench.workspace.corrections.log import CorrectionLog
from workbench.workspace.corrections.spans import deserialize_spans, remap_all_spans
from workbench.workspace.rows import Row
from workbench.workspace.split import Split

# Which labels win where a correction contradicts an import.
Preference = Literal["corrections", "imported"]
EXAMPLE_LENGTH = 40


class ImportConflictError(UserError):
    """An import needs the user's decision. Nothing has been changed.

    Attributes:
        loss: What the import would destroy, if it needs `overwrite`.
        contradictions: The corrections that contradict its labels, if it needs `prefer`.
    """

    def __init__(self, loss: str, contradictions: str) -> None:
        sentences = []
        if loss:
            sentences.append(
                f"{loss} To allow that, give --overwrite. To keep them, give --append, or another "
                "--split or --name."
            )
        if contradictions:
            sentences.append(
                f"{contradictions} Choose with --prefer corrections or --prefer imported."
            )
        super().__init__(" ".join([*sentences, "Nothing was imported."]))
        self.loss = loss
        self.contradictions = contradictions


@dataclass(frozen=True)
class Contradiction:
    """A row whose imported labels are neither those that a person saw nor those that they gave.

    Attributes:
        split: The split as it would be after the import.
        row: The row, with its corrections applied.
        entries: Its active corrections of labels or spans.
    """

    split: Split
    row: Row
    entries: Sequence[Correction]


def describe_loss(old: Split, new: Split) -> str:
    """Describe what is destroyed if `new` replaces `old`.

    A row is kept if `new` has its text and labels, either as imported or as corrected. Excluded
    rows are no loss, since an export omits them.

    Args:
        old: The split as it is.
        new: The split as it would be after the import.

    Returns:
        A sentence, or an empty string if nothing is destroyed.
    """
    old_names = old.table.column_names
    new_names = new.table.column_names
    if set(old_names) <= set(new_names) and new.table.select(old_names).equals(old.table):
        return ""

    state = old.get_state()
    old_texts = hash_texts(old)
    new_texts = hash_texts(new)
    has_text = _find_matches(old_texts, new_texts)
    has_labels = _find_matches(_hash_labelled(old, old_texts), _hash_labelled(new, new_texts))
    # A correction that still applies is checked by `find_contradictions`.
    is_decided = state.decided & isin_hashes(old.ids, new.ids)
    is_relabelled = has_text & state.labelled & ~has_labels & ~is_decided
    # The second count is of duplicates, whose texts are all still there.
    removed_count = max(
        int((~has_text & ~state.excluded).sum()), int((~state.excluded).sum()) - len(new)
    )
    roles = set(vars(old.manifest.columns).values())
    dropped = [name for name in old_names if name not in new_names and name not in roles]

    losses = []
    if removed_count:
        losses.append(f"remove {removed_count:,} of its {format_count(len(old), 'row')}")
    if is_relabelled.any():
        losses.append(f"replace the labels of {format_count(int(is_relabelled.sum()), 'row')}")
    if dropped:
        losses.append(f"drop {format_count(len(dropped), 'column')} ({', '.join(dropped[:5])})")
    return f"Replacing {old} would {' and '.join(losses)}." if losses else ""


def is_export_of(part: Part, split: Split) -> bool:
    """Return whether `part` has exactly the rows that an export of the corrected `split` has."""
    state = split.get_state()
    rows = np.flatnonzero(~state.excluded)
    if not state.corrected.any() or part.columns.group != split.manifest.columns.group:
        return False
    if not np.array_equal(part.content_hashes, hash_texts(split)[-1][rows]):
        return False
    label_sets = [*state.label_sets, None]
    new_label_sets = [*map(split.manifest.task.resolve_label_set, part.label_sets), None]
    code_pairs = set(zip(state.codes[rows].tolist(), part.codes.tolist(), strict=True))
    if any(label_sets[old] != new_label_sets[new] for old, new in code_pairs):
        return False
    if split.manifest.task.has_spans and part.spans.take(np.arange(len(rows))) != split.get_spans(
        rows
    ):
        return False
    roles = {*astuple(part.columns), *astuple(split.manifest.columns)}
    names = set(part.source.column_names) - roles
    if names != set(split.table.column_names) - roles:
        return False
    kept = split.table.select(list(names)).filter(to_arrow(~state.excluded))
    return all(format_column(part.source, name) == format_column(kept, name) for name in names)


def hash_texts(split: Split) -> list[Hashes]:
    """Return each row's content hash as imported and, if any text was fixed, as corrected."""
    rows = split.get_rows(list(split.get_state().texts))
    if not rows:
        return [split.content_hashes]
    table = pa.table(
        {
            "text": make_string_array([row.text for row in rows]),
            "pair": make_string_array([row.pair or "" for row in rows]),
        }
    )
    columns = Columns("text", "pair" if split.manifest.columns.pair else None)
    corrected = split.content_hashes.copy()
    corrected[[row.position for row in rows]] = compute_content_hashes(table, columns)
    return [split.content_hashes, corrected]


def _hash_labelled(split: Split, texts: Sequence[Hashes]) -> list[Hashes]:
    """Hash each row's content and labels, for each combination of imported and corrected."""
    state = split.get_state()
    labels = [
        np.array([*map(hash, label_sets), 0], np.int64)[codes].view(np.uint64)
        for label_sets, codes in (split.source_labels, (state.label_sets, state.codes))
    ]
    if split.manifest.task.has_spans:
        positions = np.arange(len(split))
        all_spans = (split.source_spans.take(positions), split.get_spans(positions))
        labels = [
            extend_hashes(hashes, np.array([*map(hash, spans)], np.int64).view(np.uint64))
            for hashes, spans in zip(labels, all_spans, strict=True)
        ]
    return [extend_hashes(text_hashes, hashes) for text_hashes in texts for hashes in labels]


def _find_matches(old: Sequence[Hashes], new: Sequence[Hashes]) -> Mask:
    """Return the old rows of which any hash is among the new rows' hashes."""
    available = np.concatenate(new)
    return np.asarray(np.any([isin_hashes(hashes, available) for hashes in old], axis=0))


def find_contradictions(new: Split, old_splits: Sequence[Split]) -> list[Contradiction]:
    """Find the rows whose corrections would override labels that nobody has seen.

    Args:
        new: Rows as they would be after the import.
        old_splits: The dataset's splits before it. A row that they have with the same imported
            labels has been decided on already.

    Returns:
        The contradictions, in row order.
    """
    state = new.get_state()
    is_candidate = state.decided & state.relabelled & (new.source_labels[1] != UNLABELLED)
    rows = {row.id: row for row in new.get_rows(np.flatnonzero(is_candidate).tolist())}
    for split in old_splits:
        for old in split.get_rows(split.find_positions(list(rows)).tolist()):
            row = rows[old.id]
            if (old.source_labels, old.source_spans) == (row.source_labels, row.source_spans):
                del rows[old.id]
    if not rows:
        return []
    entries: dict[int, list[Correction]] = defaultdict(list)
    for entry in new.log.read_active_entries():
        if new.label_change_key in entry.change:
            entries[entry.row_id].append(entry)
    return [
        Contradiction(new, row, entries[row.id])
        for row in rows.values()
        if not any(_is_consistent(new, row, entry) for entry in entries[row.id])
    ]


def _is_consistent(split: Split, row: Row, entry: Correction) -> bool:
    """Return whether the row's imported labels are those that `entry` replaced or set."""
    task = split.manifest.task
    if not task.has_spans:
        known = (entry.shown.get("labels"), entry.change["labels"])
        return row.source_labels in [
            task.resolve_label_set(labels) for labels in known if labels is not None
        ]
    shown_text = entry.shown["text"]
    versions = (
        (shown_text, entry.shown.get("spans")),
        (entry.change.get("text", shown_text), entry.change["spans"]),
    )
    return any(
        remap_all_spans(text, row.source_text, row.source_spans)
        == task.resolve_span_labels(deserialize_spans(spans))
        for text, spans in versions
        if spans is not None
    )


def describe_contradictions(contradictions: Sequence[Contradiction]) -> str:
    """Return the number of contradictions and the first one, as a sentence."""
    from workbench.workspace.formatting import format_current_labels, format_imported_labels

    first = contradictions[0]
    task = first.split.manifest.task
    return (
        f"The imported labels of {format_count(len(contradictions), 'row')} differ from both the "
        f"correction and the labels that it replaced, as for {first.row.text[:EXAMPLE_LENGTH]!r}: "
        f"imported as {format_imported_labels(task, first.row)}, "
        f"corrected to {format_current_labels(task, first.row)}."
    )


def describe_corrections(
    splits: Sequence[Split], contradiction_count: int, prefer: Preference | None
) -> list[str]:
    """Describe the corrections that apply to imported rows.

    Args:
        splits: The imported rows.
        contradiction_count: How many of them a correction contradicted.
        prefer: How that was decided.

    Returns:
        A note for each count that is not zero.
    """
    notes = []
    if row_count := sum(
        len(split.find_positions(split.log.get_changed_row_ids())) for split in splits
    ):
        notes.append(f"Earlier corrections apply to {format_count(row_count, 'row')}.")
    if contradiction_count:
        outcome = "undone" if prefer == "imported" else "kept"
        notes.append(
            f"Corrections that contradict the imported labels, {outcome}: {contradiction_count:,}."
        )
    return notes


def revoke_corrections(log: CorrectionLog, contradictions: Sequence[Contradiction]) -> None:
    """Append entries that undo the contradicting labels, all or none.

    Args:
        log: The dataset's correction log.
        contradictions: The rows. Their text fixes, exclusions, flags and notes are kept.
    """
    pending_entries: list[tuple[str, Change, dict[str, object], str | None]] = []
    for contradiction in contradictions:
        entries = contradiction.entries
        pending_entries += [(entry.row, {}, {}, entry.id) for entry in entries]
        other_keys = {key for entry in entries for key in entry.change} - {"labels", "spans"}
        if other_keys:
            active_change = log.get_row_change(contradiction.row.id)
            kept = cast(
                Change, {key: value for key, value in active_change.items() if key in other_keys}
            )
            shown = {key: value for key, value in entries[-1].shown.items() if key != "step"}
            pending_entries.append((entries[-1].row, kept, shown, None))
    # After every known entry, even if another host's clock runs ahead.
    start_time = max(time.time_ns(), int(log.index["time"].max(initial=0)) + 1)
    log.merge_entries(
        Correction(secrets.token_hex(8), start_time + index, log.who, *fields)
        for index, fields in enumerate(pending_entries)
    )
