"""Holding out training rows within a fit, while keeping each group of related rows together."""

from dataclasses import replace

import numpy as np

from jobs.errors import UserError
from workbench.data.examples import Examples, Mask, Positions
from workbench.data.splits import assign_splits
from workbench.training.fitting import Fitting


def assign_partitions(train: Examples, shares: list[float], fitting: Fitting) -> Positions:
    """Return each row's partition index, for stratified partitions sized by `shares`."""
    group_ids = fitting.group_ids() if fitting.group_ids else np.arange(len(train))
    strata = np.zeros(len(train)) if train.targets is None else train.targets.argmax(axis=1)
    return assign_splits(strata, group_ids, shares, fitting.seed)


def select_held_out(train: Examples, share: float, fitting: Fitting) -> Mask:
    """Return a mask of about `share` of the rows. Raise `UserError` if either side is empty."""
    is_held_out: Mask = assign_partitions(train, [1 - share, share], fitting) == 1
    if is_held_out.all() or not is_held_out.any():
        raise UserError(
            f"There are too few unrelated rows to hold out {share:.0%} of {len(train):,} rows."
        )
    return is_held_out


def keep_groups_together(order: Positions, held_out_count: int, fitting: Fitting) -> Positions:
    """Reorder shuffled rows so that the first `held_out_count` are whole groups, except the last.

    A group that would fill over a tenth of them stays scattered, since it would skew their labels.
    """
    if fitting.group_ids is None:
        return order
    groups = np.unique_all(fitting.group_ids()[order])
    is_small = groups.counts[groups.inverse_indices] <= held_out_count / 10
    # A group moves to the index of one random member, so that its size does not affect its rank.
    members = np.random.default_rng(fitting.seed).permutation(len(order))
    anchors = np.empty(len(groups.counts), np.intp)
    anchors[groups.inverse_indices[members]] = members
    ranks = np.where(is_small, anchors[groups.inverse_indices], np.arange(len(order)))
    return order[np.argsort(ranks, kind="stable")]


def restrict_to_rows(fitting: Fitting, rows: Positions) -> Fitting:
    """Return `fitting` restricted to the training rows at the indices `rows`."""
    get_group_ids = fitting.group_ids

    def select_domains() -> Positions | None:
        domains = fitting.domains() if fitting.domains else None
        return None if domains is None else domains[rows]

    return replace(
        fitting, group_ids=get_group_ids and (lambda: get_group_ids()[rows]), domains=select_domains
    )
