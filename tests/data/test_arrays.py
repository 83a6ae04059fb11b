import numpy as np
import pyarrow as pa
import pytest

from workbench.data.arrays import argsort_stable, isin_hashes, take_cells


@pytest.mark.parametrize("sizes", [(0, 5), (5, 0), (9, 1), (3, 200_000), (200_000, 40), (900, 900)])
def test_hash_membership_matches_numpy_isin(sizes):
    generator = np.random.default_rng(0)
    pool = generator.integers(2**64, size=max(sizes), dtype=np.uint64)
    pool[::3] &= ~np.uint64(2**32 - 1)  # These collide in the low 32 bits.
    hashes, queries = (generator.choice(pool, size) for size in sizes)
    assert np.array_equal(isin_hashes(hashes, queries), np.isin(hashes, queries))


@pytest.mark.parametrize("row_count", [0, 7, 3000])
def test_cells_are_returned_in_the_requested_order(row_count):
    column = pa.chunked_array(
        [list(map(str, range(*bounds))) for bounds in [(0, 9), (9, 9), (9, 99)]]
    )
    rows = np.random.default_rng(0).integers(99, size=row_count)
    for order in (rows, np.sort(rows)):
        assert take_cells(column, order) == list(map(str, order))


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.float64])
def test_the_order_is_that_of_a_stable_sort(dtype):
    keys = (np.random.default_rng(0).normal(size=2000).round(1) * 3).astype(dtype)
    for variant in (keys, -keys, keys[:0], np.where(keys > 5, np.nan, keys)):
        assert np.array_equal(argsort_stable(variant), np.argsort(variant, kind="stable"))
