"""Assign row ids. An id is the row's content hash plus its index among its duplicates."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from workbench.data.arrays import Hashes, find_indices
from workbench.data.examples import LabelSet, Spans
from workbench.data.parts import UNLABELLED, Part
from workbench.workspace.rows import Row
from workbench.workspace.split import Split

Labelling = LabelSet | Spans | None


def assign_row_ids(part: Part, existing_splits: Sequence[Split], replaced: Split | None) -> Hashes:
    """Return the ids of a new part's rows.

    Args:
        part: The staged part.
        existing_splits: The dataset's splits, including `replaced`.
        replaced: The split that `part` replaces, if any. A row that was in it keeps its id, and
            with it its corrections.
    """
    contents = part.content_hashes
    ids = contents + _number_duplicates(contents)
    if not existing_splits:
        return ids
    new_ids = ids + _get_next_duplicate_numbers(contents, existing_splits)
    if replaced is None:
        return new_ids
    inherited = new_ids.copy()
    old_keys = replaced.content_hashes + _number_duplicates(replaced.content_hashes)
    _, new, old = np.intersect1d(ids, old_keys, assume_unique=True, return_indices=True)
    inherited[new] = replaced.ids[old]

    for old_rows, positions in _find_corrected_duplicates(part, replaced):
        spans = part.spans.take(np.array(positions)) if replaced.manifest.task.has_spans else None
        labels = [
            None if code == UNLABELLED else spans[index] if spans else part.label_sets[code]
            for index, code in enumerate(part.codes[positions])
        ]
        for position, row in zip(positions, _match_duplicates(old_rows, labels), strict=True):
            inherited[position] = new_ids[position] if row is None else row.id
    return inherited


def _number_duplicates(contents: Hashes) -> Hashes:
    """Return 0 for the first row with each content hash, 1 for the second, and so on."""
    # A stable sort is many times slower, so it gets only the rows that have copies.
    ordered = np.sort(contents)
    duplicate_rows = find_indices(contents, ordered[1:][ordered[1:] == ordered[:-1]])
    order = duplicate_rows[np.argsort(contents[duplicate_rows], kind="stable")]
    ordered = contents[order]
    indices = np.arange(len(order))
    starts = np.where(np.r_[True, ordered[1:] != ordered[:-1]], indices, 0)
    numbers = np.zeros(len(contents), np.uint64)
    numbers[order] = indices - np.maximum.accumulate(starts)
    return numbers


def _get_next_duplicate_numbers(contents: Hashes, splits: Sequence[Split]) -> Hashes:
    """Return for each content hash the first duplicate number above all those in `splits`."""
    known_contents, inverse = np.unique(
        np.concatenate([split.content_hashes for split in splits]), return_inverse=True
    )
    next_numbers = np.zeros(len(known_contents), np.uint64)
    np.maximum.at(
        next_numbers,
        inverse,
        np.concatenate([split.ids - split.content_hashes + 1 for split in splits]),
    )
    nearest = np.searchsorted(known_contents, contents).clip(max=len(known_contents) - 1)
    return np.where(known_contents[nearest] == contents, next_numbers[nearest], 0)


def _find_corrected_duplicates(part: Part, replaced: Split) -> list[tuple[list[Row], list[int]]]:
    """Return the old rows and new positions of each content with a correction and a duplicate."""
    corrected = replaced.content_hashes[replaced.find_positions(replaced.log.get_changed_row_ids())]
    sides: dict[int, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for side, contents in enumerate([replaced.content_hashes, part.content_hashes]):
        for position in np.flatnonzero(np.isin(contents, corrected)).tolist():
            sides[int(contents[position])][side].append(position)
    return [
        ([replaced.row(position) for position in old], new)
        for old, new in sides.values()
        if new and len(old) + len(new) > 2
    ]


def _match_duplicates(old: list[Row], labels: Sequence[Labelling]) -> list[Row | None]:
    """Match each new duplicate to one of the `old` rows, by labels first and by order second.

    The new file may be the one that was imported, possibly reordered, or an export of it.
    """
    imported = [(row.source_spans or row.source_labels, row) for row in old]
    exported = [(row.spans or row.labels, row) for row in old if not row.excluded]
    candidates = max(
        imported, exported, key=lambda rows: Counter(key for key, _ in rows) == Counter(labels)
    )
    unmatched: dict[Labelling, list[Row]] = defaultdict(list)
    for key, row in reversed(candidates):
        unmatched[key].append(row)
    matches = [unmatched[key].pop() if unmatched[key] else None for key in labels]
    remaining = iter(
        sorted((row for rows in unmatched.values() for row in rows), key=lambda row: row.position)
    )
    return [match or next(remaining, None) for match in matches]
