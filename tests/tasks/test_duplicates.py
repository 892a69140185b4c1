import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from vgp.tasks.duplicates import find_first_occurrences, merge_duplicate_rows


@given(st.integers(0, 2**32), st.lists(st.integers(1, 6), min_size=8, max_size=40))
def test_shuffled_duplicates_equal_integer_weights(seed, counts):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(len(counts), 2)), rng.normal(size=len(counts))
    rows = rng.permutation(np.repeat(np.arange(len(counts)), counts))
    np.testing.assert_equal(merge_duplicate_rows(X[rows], y[rows], None), merge_duplicate_rows(X, y, np.array(counts)))
    first_occurrences = find_first_occurrences(X[rows], y[rows])
    assert (rows[first_occurrences] == rows).all()
    assert len(set(first_occurrences)) == len(counts)


def test_equal_rows_of_discrete_data_are_not_merged():
    rng = np.random.default_rng(0)
    X, y = rng.integers(3, size=(500, 2)).astype(float), rng.integers(2, size=500).astype(float)
    assert len(merge_duplicate_rows(X, y, None)[0]) == 500
    assert (find_first_occurrences(X, y) == np.arange(500)).all()
