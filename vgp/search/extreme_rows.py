"""The rows with a value that is far from the others in its column, whatever the formula."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vgp.arrays import Floats, Ints, compute_column_ranges
from vgp.optimization.noise_model import MAX_OUTLIER_FRACTION
from vgp.random_streams import sample_row_indices
from vgp.search.algorithm import Problem
from vgp.search.sampling import INITIAL_SAMPLE_ROWS

_SUSPECT_DISTANCE = 3.0  # beyond the outer deciles, in multiples of their distance; on a logarithmic scale it is 1
_MIN_ZERO_CLEARANCE = 0.1  # in multiples of the same distance
# A tail is extended from its 95% quantile by twice the distance from the 85% quantile, on a linear and on a logarithmic
# scale. That is beyond the end of a uniform distribution, and leaves out about 0.1% of a normal one.
_TAIL_FRACTION, _INNER_FRACTION, _MIN_INNER_ROWS, _TAIL_LENGTHS = 0.05, 0.1, 3, 2.0
MAX_SHORT_TABLE_ROWS = 100  # up to this length, one row can decide the formula


class ExtremeRows(NamedTuple):
    """Three nested sets of rows. A set that would exceed `MAX_OUTLIER_FRACTION` of the table gains no rows."""

    implausible: Ints  # an input is outside its fences and not 0, or is remote and negative in a positive column
    suspect: Ints  # or any value is outside its fences. Least squares can interpolate such a row
    remote: Ints  # or an input is beyond the tail of its column


def get_extreme_rows(problem: Problem) -> ExtremeRows:
    """Return the extreme rows of `problem`, cached in `problem.cache`."""
    if "extreme_rows" not in problem.cache:
        problem.cache["extreme_rows"] = _find_extreme_rows(problem)
    rows: ExtremeRows = problem.cache["extreme_rows"]
    return rows


@np.errstate(all="ignore")
def compute_fences(table: Floats, keeps_sign: bool = True) -> tuple[Floats, Floats]:
    """Extend the interdecile ranges. A value is outside only if it is so on both a linear and a logarithmic scale.

    With `keeps_sign`, in a column whose positive values stay clear of 0, any other value is outside too: it would rule
    out 1/x and log(x).
    """
    lows, highs = np.quantile(table, [0.1, 0.9], axis=0)
    margins = np.where(highs > lows, _SUSPECT_DISTANCE * (highs - lows), np.inf)
    log_lows = np.where(highs < 0, lows * (lows / highs), lows)
    log_highs = np.where(lows > 0, highs * (highs / lows), highs)
    clearances = np.where(table > 0, table, np.inf).min(axis=0)
    is_positive = keeps_sign & (lows > 0) & (highs > lows) & (clearances > _MIN_ZERO_CLEARANCE * (highs - lows))
    lower_fences = np.minimum(lows - margins, log_lows)
    lower_fences = np.where(is_positive, np.maximum(lower_fences, np.finfo(np.float32).tiny * lows), lower_fences)
    return lower_fences, np.maximum(highs + margins, log_highs)


@np.errstate(all="ignore")
def _extend_upper_tails(table: Floats) -> Floats:
    """Return an upper limit for each column. It uses order statistics, which the largest value cannot move."""
    outer_index = max(1, int(_TAIL_FRACTION * len(table)))
    inner_index = outer_index + max(_MIN_INNER_ROWS, int(_INNER_FRACTION * len(table)))
    if 2 * inner_index >= len(table):
        return np.full(table.shape[1], np.inf)
    outer, inner = np.sort(table, axis=0)[[-1 - outer_index, -1 - inner_index]]
    log_limits = np.where(outer * inner > 0, outer * (outer / inner) ** _TAIL_LENGTHS, outer)
    return np.where(outer > inner, np.maximum(outer + _TAIL_LENGTHS * (outer - inner), log_limits), np.inf)


def _find_extreme_rows(problem: Problem) -> ExtremeRows:
    X, target = problem.X, problem.objective.target[:, None]
    rows = sample_row_indices(len(X), INITIAL_SAMPLE_ROWS)
    sample, is_extreme = X[rows], np.zeros((3, len(X)), bool)
    is_implausible, is_suspect, is_remote = is_extreme  # views
    ranges, target_range = problem.column_ranges, compute_column_ranges(target)
    lows, highs = -_extend_upper_tails(-sample), _extend_upper_tails(sample)
    is_positive = ((sample > 0) | (sample < lows)).all(axis=0)
    for column, indices in _find_cells_outside(X, ranges, lows, highs):
        is_implausible[indices] |= is_positive[column] & (X[indices, column] < 0) & (X[indices, column] < lows[column])
        is_remote[indices] = True
    for column, indices in _find_cells_outside(X, ranges, *compute_fences(sample)):
        is_implausible[indices] |= X[indices, column] != 0
        is_suspect[indices] = True
    for _, indices in _find_cells_outside(target, target_range, *compute_fences(target[rows])):
        is_suspect[indices] = True
    indices = np.flatnonzero(is_implausible | is_suspect | is_remote)
    is_extreme = np.logical_or.accumulate(is_extreme[:, indices])
    is_extreme &= is_extreme.sum(axis=1, keepdims=True) / len(X) <= MAX_OUTLIER_FRACTION
    return ExtremeRows(*(indices[mask] for mask in np.logical_or.accumulate(is_extreme)))


def _find_cells_outside(
    table: Floats, ranges: tuple[Floats, Floats], lows: Floats, highs: Floats
) -> Iterator[tuple[int, Ints]]:
    """Yield each column whose range exceeds its limits, with the rows that do."""
    for column in np.flatnonzero((ranges[0] < lows) | (ranges[1] > highs)).tolist():
        yield column, np.flatnonzero((table[:, column] < lows[column]) | (table[:, column] > highs[column]))
