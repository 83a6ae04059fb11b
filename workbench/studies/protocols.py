"""Evaluation protocols: each fold's training rows and scored rows, shared by all arms."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field

from jobs.errors import UserError, make_choice_error
from workbench.data.examples import Mask, Positions
from workbench.data.split_names import find_split_by_role
from workbench.data.splits import assign_splits, group_by_shared_keys
from workbench.studies.recipe_tables import RecipeTable
from workbench.workspace.concatenated_splits import ConcatenatedSplits
from workbench.workspace.dataset import Dataset
from workbench.workspace.split import Split

MAX_GROUP_COUNT = 200
ALL_SPLITS = "*"
# The keys that are specific to each kind of protocol.
KEYS_BY_KIND = {
    "holdout": {"score", "share"},
    "repeated-holdout": {"share", "repeats"},
    "kfold": {"folds"},
    "5x2cv": set(),
    "leave-one-group-out": {"column", "most"},
}


class Protocol(RecipeTable):
    """The `protocol` table of a recipe."""

    kind: Literal["holdout", "repeated-holdout", "kfold", "5x2cv", "leave-one-group-out"] = "kfold"
    splits: list[str] = Field([], description="a list of split names")
    labels: list[str] = Field([], description="a list of labels")
    score: str = ""
    share: float = Field(0.2, gt=0, lt=1)
    repeats: int = Field(5, ge=2, le=100)
    folds: int = Field(5, ge=2, le=100)
    column: str = ""
    most: int = Field(MAX_GROUP_COUNT, ge=2, le=MAX_GROUP_COUNT)
    seeds: list[int] = Field([0], min_length=1, description="a list of whole numbers")
    fold_seed: int = Field(0, ge=0)
    group: str = ""
    keep_related: bool = True
    stratify: bool = True
    rows: int = Field(0, ge=0)
    reserve: float = Field(0, ge=0, lt=1)

    def check(self) -> None:
        """Raise `UserError` for a key that does not suit `kind`, or a bad `column` or `seeds`."""
        inapplicable_keys = set().union(*KEYS_BY_KIND.values()) - KEYS_BY_KIND[self.kind]
        for key in sorted(inapplicable_keys & self.model_fields_set):
            kinds = " or ".join(kind for kind, keys in KEYS_BY_KIND.items() if key in keys)
            raise UserError(f"protocol.{key} is for kind = {kinds}, and the kind is {self.kind}.")
        if self.kind == "leave-one-group-out" and not self.column:
            raise UserError(
                "protocol.column must name the column whose values are left out in turn."
            )
        if len(set(self.seeds)) < len(self.seeds) or not all(
            0 <= seed < 2**31 for seed in self.seeds
        ):
            raise UserError(f"protocol.seeds must be different numbers from 0 to {2**31 - 1}.")


@dataclass(frozen=True)
class Fold:
    """The positions of one fold's training rows and scored rows."""

    name: str
    training_rows: Positions
    scored_rows: Positions


@dataclass(frozen=True)
class Folds:
    """The folds of a protocol on one dataset.

    `reserved` rows are training rows in every fold and are never scored, so tuning may use them.
    """

    pool: ConcatenatedSplits
    group_ids: Positions
    folds: list[Fold]
    reserved: Positions
    description: str


def make_folds(protocol: Protocol, dataset: Dataset) -> Folds:
    """Partition `dataset` into folds.

    Folds depend on the labels as imported, so a correction never moves a row to another fold.

    Raises:
        UserError: There are no labelled rows, or a fold would be empty.
    """
    names = dataset.splits if protocol.splits == [ALL_SPLITS] else protocol.splits
    training_splits = [dataset.split(name).name for name in names] or [dataset.split().name]
    held_out_split = _find_held_out_split(protocol, dataset, training_splits)
    pool = ConcatenatedSplits(
        dataset, (*dict.fromkeys(training_splits), *filter(None, [held_out_split]))
    )
    group_ids = pool.group_ids if protocol.keep_related else np.arange(len(pool))
    if protocol.group:
        values, value_indices = pool.encode_column(protocol.group)
        is_ungrouped = np.array([not value for value in values])[value_indices]
        group_ids = group_by_shared_keys(
            group_ids, np.where(is_ungrouped, -1 - np.arange(len(pool)), value_indices)
        )
    strata = (
        pool.source_label_hashes if protocol.stratify else np.zeros_like(pool.source_label_hashes)
    )

    def partition(rows: Positions, shares: list[float], *stream: int) -> list[Positions]:
        seed = int(np.random.default_rng([protocol.fold_seed, *stream]).integers(2**31))
        assignments = assign_splits(strata[rows], group_ids[rows], shares, seed)
        return [rows[assignments == number] for number in range(len(shares))]

    labelled = (pool.source_label_hashes > 0) | pool.concatenate(
        lambda split: split.get_state().decided
    )
    if protocol.labels:
        labelled &= _match_labels(pool, protocol.labels)
    held_out_rows = (
        pool.get_split_rows(held_out_split)[labelled[pool.get_split_rows(held_out_split)]]
        if held_out_split
        else np.empty(0, np.intp)
    )
    rows = np.setdiff1d(np.flatnonzero(labelled), held_out_rows, assume_unique=True)
    if not len(rows):
        raise UserError(f"{pool} has no labelled rows.")
    if 0 < protocol.rows < len(rows):
        rows = partition(rows, [protocol.rows, len(rows) - protocol.rows], 0)[0]
    reserved = rows[:0]
    scorable_rows = rows
    if protocol.reserve:
        reserved, scorable_rows = partition(rows, [protocol.reserve, 1 - protocol.reserve], 1)

    scored: dict[str, Positions]
    if held_out_split:
        scored = {held_out_split: held_out_rows}
        description = f"{held_out_split} held out"
    elif protocol.kind == "kfold":
        parts = enumerate(partition(scorable_rows, [1] * protocol.folds, 2), 1)
        scored = {f"fold {number}": part for number, part in parts}
        description = f"{protocol.folds} folds"
    elif protocol.kind == "5x2cv":
        scored = {
            f"fold {repeat + 1}.{number}": half
            for repeat in range(5)
            for number, half in enumerate(partition(scorable_rows, [1, 1], 2, repeat), 1)
        }
        description = "5×2 cross-validation"
    elif protocol.kind == "leave-one-group-out":
        scored = _group_rows_by_column(pool, protocol.column, scorable_rows)
        description = f"each {protocol.column} left out"
        if len(scored) > protocol.most:
            description = (
                f"{protocol.most} of {len(scored)} values of {protocol.column} left out in turn"
            )
            shuffled_names = np.random.default_rng(protocol.fold_seed).permutation([*scored])
            scored = {
                name: scored[name] for name in scored if name in shuffled_names[: protocol.most]
            }
    else:
        repeats = protocol.repeats if protocol.kind == "repeated-holdout" else 1
        shares = [protocol.share, 1 - protocol.share]
        scored = {
            f"holdout {repeat + 1}": partition(scorable_rows, shares, 2, repeat)[0]
            for repeat in range(repeats)
        }
        description = f"{protocol.share:.0%} held out"
        if repeats > 1:
            description += f", {repeats} times"

    # Rows that share a group id with a scored row are left out of that fold's training rows.
    folds = [
        Fold(name, rows[~np.isin(group_ids[rows], group_ids[scored_rows])], scored_rows)
        for name, scored_rows in scored.items()
    ]
    for fold in folds:
        if not len(fold.training_rows) or not len(fold.scored_rows):
            raise UserError(
                f"{pool} has too few unrelated rows to fill {fold.name}. "
                "Use fewer folds, or set protocol.keep_related = false."
            )
    if len(protocol.seeds) > 1:
        description += f" × {len(protocol.seeds)} seeds"
    scored_count = np.count_nonzero(
        np.bincount(np.concatenate([fold.scored_rows for fold in folds]))
    )
    return Folds(pool, group_ids, folds, reserved, f"{description}, {scored_count:,} rows scored")


def _match_labels(pool: ConcatenatedSplits, labels: list[str]) -> Mask:
    """Return a mask of the rows whose imported labels are all in `labels`."""
    for label in set(labels) - set(pool.dataset.task.labels):
        raise make_choice_error("label", label, pool.dataset.task.labels)

    def match_split(split: Split) -> Mask:
        label_sets, codes = split.source_labels
        return np.array([*(set(label_set) <= set(labels) for label_set in label_sets), False])[
            codes
        ]

    return pool.concatenate(match_split)


def _find_held_out_split(
    protocol: Protocol, dataset: Dataset, training_splits: list[str]
) -> str | None:
    """Return the split that a holdout scores: `score`, or test or dev if `share` is not set."""
    if protocol.score:
        if protocol.score in training_splits:
            raise UserError(f"protocol.score is {protocol.score}, which is also fitted.")
        return dataset.split(protocol.score).name
    if protocol.kind != "holdout" or "share" in protocol.model_fields_set:
        return None
    candidates = [name for name in dataset.splits if name not in training_splits]
    default_splits = filter(
        None, (find_split_by_role(candidates, role) for role in ("test", "dev"))
    )
    return next(
        (name for name in default_splits if dataset.split(name).get_state().labelled.any()), None
    )


def _group_rows_by_column(
    pool: ConcatenatedSplits, column: str, rows: Positions
) -> dict[str, Positions]:
    values, value_indices = pool.encode_column(column)
    present = np.unique(value_indices[rows])
    if not 2 <= len(present) <= MAX_GROUP_COUNT:
        raise UserError(
            f"protocol.column needs 2 to {MAX_GROUP_COUNT} values, "
            f"and {column} has {len(present):,}."
        )
    return {values[index] or "(none)": rows[value_indices[rows] == index] for index in present}
