from pathlib import Path

import numpy as np

from workbench.models.holdout import keep_groups_together
from workbench.training.fitting import Fitting, NullReporter


def test_small_groups_are_held_out_whole_and_large_ones_are_split():
    group_ids = np.r_[np.arange(600) // 3, np.full(400, 999)]
    fitting = Fitting(NullReporter(), Path(), group_ids=lambda: group_ids)
    order = keep_groups_together(np.random.default_rng(1).permutation(1000), 150, fitting)
    assert sorted(order) == list(range(1000))
    held_out, training = (set(group_ids[rows]) for rows in np.split(order, [150]))
    assert 999 in held_out and len((held_out & training) - {999}) <= 1
    assert 30 < np.count_nonzero(group_ids[order[:150]] == 999) < 90
