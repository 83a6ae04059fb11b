from itertools import product

import numpy as np
import pytest

from workbench.evaluation.significance import McNemar, compute_bootstrap_p_value


@pytest.mark.parametrize("seed", range(5))
def test_mcnemar_over_groups_equals_the_enumeration_of_all_sign_flips(seed):
    generator = np.random.default_rng(seed)
    group_ids = generator.integers(9, size=60)
    first = generator.random(60) < 0.4
    second = generator.random(60) < 0.7
    margins = np.bincount(group_ids, second.astype(int) - first)
    totals = np.array(list(product([-1, 1], repeat=len(margins)))) @ margins
    expected = np.mean(np.abs(totals) >= abs(margins.sum()))
    assert McNemar.from_masks(first, second, group_ids).p_value == pytest.approx(expected)


def test_duplicating_every_row_adds_no_evidence():
    first = np.arange(30) < 13
    copies = np.repeat(np.arange(30), 20)
    grouped = McNemar.from_masks(first[copies], ~first[copies], copies)
    assert grouped.p_value == pytest.approx(McNemar.from_masks(first, ~first).p_value)


def test_a_bootstrap_p_value_is_bounded_by_the_sign_test_over_groups():
    assert compute_bootstrap_p_value(np.ones(2000), group_count=6) == 2 / 2**6
