import numpy as np
import pytest

from vgp.arrays import compute_column_ranges, take_rows

TABLE = np.arange(24.0).reshape(6, 4)


@pytest.mark.parametrize("rows", [np.array([4, 0, 4]), np.arange(0), slice(1, 3)])
@pytest.mark.parametrize("array", [TABLE, np.asfortranarray(TABLE), TABLE[:, ::2], TABLE[:, 0].copy()])
def test_take_rows_equals_indexing(array, rows):
    np.testing.assert_array_equal(take_rows(array, rows), array[rows], strict=True)


def test_take_rows_keeps_column_order():
    assert take_rows(np.asfortranarray(TABLE), np.array([4, 0, 4])).flags.f_contiguous


@pytest.mark.parametrize("shape", [(1, 3), (50_001, 3), (3, 70_000)])
def test_column_ranges_equal_the_reductions(shape):
    table = np.random.default_rng(0).normal(size=shape)
    np.testing.assert_array_equal(compute_column_ranges(table), (table.min(axis=0), table.max(axis=0)))
