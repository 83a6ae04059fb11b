"""Groups of related rows, which every split and fold keeps on one side."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.data.arrays import Hashes
from workbench.data.duplicates import EMPTY_TEXT_KEY
from workbench.data.examples import Positions
from workbench.data.splits import group_by_shared_keys
from workbench.workspace.split import Split

# Pairs that share a text are grouped only if five balanced folds can still be made.
MIN_GROUP_COUNT = 10
MAX_GROUP_SHARE = 0.2


def compute_group_ids(splits: Sequence[Split]) -> Positions:
    """Number the groups of the concatenated rows of `splits`.

    Rows are in one group if they are duplicates, have the same value in the dataset's group
    column, or are pairs that share a text, directly or through other rows.

    Returns:
        Each row's group id, from 0. The ids do not depend on the order of the rows.
    """
    manifest = splits[0].manifest
    # Only a split with an edited text has a second column of keys.
    versions = [split.get_key_versions() for split in splits]
    width = max(array.shape[1] for array in versions)
    keys: list[NDArray[Any]] = [
        np.concatenate([np.broadcast_to(array, (len(array), width)) for array in versions])
    ]
    if manifest.columns.group:
        keys.append(_encode_column(splits, manifest.columns.group))
    if not manifest.task.paired:
        group_ids = group_by_shared_keys(*keys)
    else:
        text_keys = np.concatenate([split.source_text_keys for split in splits])
        if manifest.task.kind == "qa":
            group_ids = group_by_shared_keys(*keys, text_keys[:, 0])
        else:
            group_ids = _group_shared_texts(group_by_shared_keys(*keys), text_keys)
    return _renumber_groups(group_ids, np.concatenate([split.content_hashes for split in splits]))


def _encode_column(splits: Sequence[Split], column: str) -> Positions:
    """Return a code per distinct value. Each row without a value gets a code of its own."""
    values: list[object] = []
    for split in splits:
        if column in split.table.column_names:
            values += split.table[column].to_pylist()
        else:
            values += [None] * len(split)
    first_rows: dict[str, int] = {}
    codes = [
        row if value in (None, "") else first_rows.setdefault(str(value), row)
        for row, value in enumerate(values)
    ]
    return np.array(codes)


def _group_shared_texts(group_ids: Positions, text_keys: Hashes) -> Positions:
    """Merge the groups of pairs that share either text, or else one of the two, or else none.

    A frequent text, such as a topic or a template hypothesis, would connect most rows.
    """
    unique_keys = np.arange(text_keys.size, dtype=np.uint64).reshape(text_keys.shape)
    text_keys = np.where(text_keys == EMPTY_TEXT_KEY, unique_keys, text_keys)
    columns = sorted(text_keys.T, key=_count_unique_rows)
    size_limit = max(MAX_GROUP_SHARE * len(group_ids), int(np.bincount(group_ids).max()))
    for shared_keys in (text_keys, *columns):
        merged_ids = group_by_shared_keys(group_ids, shared_keys)
        sizes = np.bincount(merged_ids)
        if len(sizes) >= MIN_GROUP_COUNT and sizes.max() <= size_limit:
            return merged_ids
    return group_ids


def _count_unique_rows(keys: Hashes) -> int:
    return int(np.count_nonzero(np.unique(keys, return_counts=True)[1] == 1))


def _renumber_groups(group_ids: Positions, content_hashes: Hashes) -> Positions:
    """Order the groups by their imported content, so that editing a text moves no other row."""
    lowest_hashes = np.full(group_ids.max() + 1, np.iinfo(np.uint64).max)
    np.minimum.at(lowest_hashes, group_ids, content_hashes)
    new_ids = np.empty(len(lowest_hashes), np.intp)
    new_ids[np.argsort(lowest_hashes)] = np.arange(len(lowest_hashes))
    return new_ids[group_ids]
