import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workbench.data.splits import assign_splits, group_by_shared_keys, make_folds


def test_rows_that_transitively_share_a_key_are_one_group():
    group_ids = group_by_shared_keys(np.array([1, 1, 2, 3, 4]), np.array(["a", "b", "b", "c", "d"]))
    assert group_ids[0] == group_ids[1] == group_ids[2]
    assert len(set(group_ids)) == 3


def test_each_stratum_is_split_by_the_fractions():
    strata = np.repeat([0, 1, 2], [800, 150, 50])
    split_ids = assign_splits(strata, np.arange(1000), [0.8, 0.1, 0.1], seed=0)
    counts = [np.bincount(split_ids[strata == stratum]).tolist() for stratum in range(3)]
    assert counts == [[640, 80, 80], [120, 15, 15], [40, 5, 5]]


def test_rare_strata_are_not_all_assigned_to_one_split():
    split_ids = assign_splits(np.arange(100), np.arange(100), [0.8, 0.2], seed=0)
    assert np.bincount(split_ids).tolist() == [80, 20]


def test_grouped_rows_are_still_stratified():
    group_ids = np.arange(600) // 3
    strata = (group_ids < 40).astype(int)
    for rows in make_folds(strata, group_ids, 5, seed=0):
        assert np.bincount(strata[rows]) == pytest.approx([96, 24], abs=3)


def test_the_seed_determines_the_split_assignment():
    def get_split_ids(seed):
        return assign_splits(np.zeros(50), np.arange(50), [1, 1], seed).tolist()

    assert get_split_ids(1) == get_split_ids(1) != get_split_ids(2)


def test_few_groups_give_fewer_folds():
    assert len(make_folds(np.zeros(9), np.arange(9) // 3, 5, seed=0)) == 3


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 40), st.integers(0, 40)), min_size=1))
def test_folds_hold_each_row_once_with_its_duplicates_and_its_group(rows):
    strata, contents, groups = np.array(rows).T
    fold_indices = make_folds(strata, group_by_shared_keys(contents, groups), 5, seed=0)
    assert sorted(np.concatenate(fold_indices)) == list(range(len(rows)))
    for key in (contents, groups):
        assert sum(len(set(key[fold])) for fold in fold_indices) == len(set(key))
