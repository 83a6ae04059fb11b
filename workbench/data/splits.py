"""Stratified splits and folds that keep each group of related rows together."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.data.examples import Positions


def group_by_shared_keys(*keys: NDArray[Any]) -> Positions:
    """Assign equal ids to rows that share any key, directly or transitively.

    Args:
        keys: Arrays with one key per row, or with several columns of keys of the same kind.

    Returns:
        Each row's group id. The ids are consecutive from 0.
    """
    row_count = len(keys[0])
    codes = [np.unique(key, return_inverse=True)[1].reshape(row_count, -1) for key in keys]
    if len(codes) == 1 and codes[0].shape[1] == 1:
        return codes[0][:, 0]
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    # Each value of each key is a node, and each row joins its first node to its other nodes.
    offsets = np.cumsum([0, *(key_codes.size for key_codes in codes)])
    nodes = np.hstack(
        [key_codes + offset for key_codes, offset in zip(codes, offsets, strict=False)]
    )
    edges = np.repeat(nodes[:, 0], nodes.shape[1] - 1), nodes[:, 1:].ravel()
    graph = coo_array((np.ones(len(edges[0]), bool), edges), shape=(offsets[-1],) * 2)
    components = connected_components(graph, directed=False)[1]
    return np.asarray(np.unique(components[nodes[:, 0]], return_inverse=True)[1])


def assign_splits(
    strata: NDArray[Any], group_ids: Positions, proportions: Sequence[float], seed: int
) -> Positions:
    """Assign each row to a split, so that the sizes follow `proportions` within every stratum.

    Groups are assigned largest first, each to the split with the greatest relative deficit in the
    group's strata. Single-row groups then fill the remaining deficits.

    Args:
        strata: Each row's stratum, such as its label.
        group_ids: Each row's group, from `group_by_shared_keys`.
        proportions: The relative size of each split.
        seed: The random seed.

    Returns:
        Each row's index into `proportions`.
    """
    rng = np.random.default_rng(seed)
    strata = np.unique(strata, return_inverse=True)[1]
    fractions = np.asarray(proportions, dtype=float) / sum(proportions)
    target_counts = np.outer(fractions, np.bincount(strata))
    deficits = target_counts.copy()
    split_ids = np.empty(len(group_ids), dtype=np.intp)

    group_sizes = np.bincount(group_ids)
    rows_by_group = np.argsort(group_ids, kind="stable")
    ends = np.cumsum(group_sizes)
    multi_row_groups = rng.permutation(np.flatnonzero(group_sizes > 1))
    for group_id in multi_row_groups[np.argsort(-group_sizes[multi_row_groups], kind="stable")]:
        rows = rows_by_group[ends[group_id] - group_sizes[group_id] : ends[group_id]]
        relative_deficits = deficits[:, strata[rows]] / target_counts[:, strata[rows]]
        split_id = np.argmax(relative_deficits.sum(axis=1))
        split_ids[rows] = split_id
        np.subtract.at(deficits[split_id], strata[rows], 1)

    singletons = rng.permutation(np.flatnonzero(group_sizes[group_ids] == 1))
    singletons = singletons[np.argsort(strata[singletons], kind="stable")]
    # Rounding errors carry over between strata, or all rare strata would go to the same split.
    remainders = np.zeros(len(fractions))
    for rows in np.split(singletons, np.flatnonzero(np.diff(strata[singletons])) + 1):
        if len(rows):
            capacity = np.maximum(deficits[:, strata[rows[0]]], 0)
            exact_counts = capacity / capacity.sum() * len(rows)
            counts = np.floor(exact_counts).astype(np.intp)
            remainders += exact_counts - counts
            rounded_up = np.argsort(-remainders, kind="stable")[: len(rows) - counts.sum()]
            counts[rounded_up] += 1
            remainders[rounded_up] -= 1
            split_ids[rows] = np.repeat(np.arange(len(fractions)), counts)
    return split_ids


def iter_folds(fold_ids: NDArray[Any]) -> Iterator[tuple[int, Positions, Positions]]:
    """Yield each fold's id, its training rows and its held-out rows, given each row's fold."""
    for fold_id in np.unique(fold_ids).tolist():
        yield fold_id, np.flatnonzero(fold_ids != fold_id), np.flatnonzero(fold_ids == fold_id)


def make_folds(
    strata: NDArray[Any], group_ids: Positions, fold_count: int, seed: int
) -> list[Positions]:
    """Return each fold's row indices. With too few groups, there are fewer than `fold_count`."""
    fold_ids = assign_splits(strata, group_ids, [1] * fold_count, seed)
    return [np.flatnonzero(fold_ids == fold_id) for fold_id in np.unique(fold_ids)]
