"""The rows that a classifier excludes because an input is far outside the range of its column.

A label cannot be far from its prediction, but log loss grows with the log odds. One input such as -999 therefore
outweighs all other rows.
"""

import numpy as np

from vgp.arrays import Floats, Ints, Mask, compute_column_ranges
from vgp.optimization.noise_model import MAX_OUTLIER_FRACTION
from vgp.random_streams import sample_row_indices
from vgp.search.extreme_rows import compute_fences
from vgp.search.sampling import INITIAL_SAMPLE_ROWS

_MIN_DECILE_ROWS = 20  # with fewer, the outer deciles are imprecise, so an extreme value must be remote too
_SIGNIFICANCE_LEVEL = 0.01
_MIN_GAP_RATIO = 3  # of the distance of a remote value from the other values, to their range


def are_remote(rows: Floats, X: Floats) -> Mask:
    """Return whether each of `rows` has a value that a wide gap separates from that column of `X`."""
    minima, maxima = compute_column_ranges(X)
    gaps = np.maximum(minima - rows, rows - maxima)
    return np.asarray((gaps > _MIN_GAP_RATIO * (maxima - minima)).any(axis=1))


def find_extreme_rows(X: Floats, y: Ints, weights: Floats) -> Ints:
    """Return the rows of positive weight with an input outside the fences, unless such inputs indicate a class.

    Each side of each column is judged alone. Its rows indicate a class if they make up a large part of that class, or
    if they all have the same class and that is unlikely by chance.
    """
    if not len(rows := np.flatnonzero(weights)):
        return rows
    lows, highs = compute_fences(X[rows[sample_row_indices(len(rows), INITIAL_SAMPLE_ROWS)]], keeps_sign=False)
    class_counts, is_extreme = np.bincount(y[rows]), np.zeros(len(X), bool)
    minima, maxima = compute_column_ranges(X)
    for column in np.flatnonzero((minima < lows) | (maxima > highs)):
        for is_outside in (X[rows, column] < lows[column], X[rows, column] > highs[column]):
            counts = np.bincount(y[rows[is_outside]], minlength=len(class_counts))
            # A single row is no evidence, however rare its class is.
            chance = (class_counts[counts.argmax()] / len(rows)) ** (counts.sum() - 1.0)
            is_pure = np.count_nonzero(counts) == 1 and chance < _SIGNIFICANCE_LEVEL
            is_extreme[rows[is_outside]] |= not is_pure and (counts <= MAX_OUTLIER_FRACTION * class_counts).all()
    is_too_many = (np.bincount(y[is_extreme], minlength=len(class_counts)) > MAX_OUTLIER_FRACTION * class_counts).any()
    extreme_rows = rows[:0] if is_too_many else np.flatnonzero(is_extreme)
    if len(rows) < _MIN_DECILE_ROWS:
        return extreme_rows[are_remote(X[extreme_rows], X[rows[~is_extreme[rows]]])]
    return extreme_rows
