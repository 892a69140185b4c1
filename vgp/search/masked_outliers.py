"""The rows that a search omits for a while, because their residuals would not reveal them as outliers.

The errors of an inaccurate formula mask moderate outliers, and a row of high leverage masks itself. Either can in turn
hide the accurate formula. Omitting a good row costs little, since only the error model decides the final outliers.
"""

import numpy as np

from vgp.arrays import Floats, Ints
from vgp.optimization.noise_model import MAD_TO_STD, MAX_OUTLIER_FRACTION, find_exact_rows
from vgp.random_streams import sample_row_indices
from vgp.search.algorithm import Problem
from vgp.search.extreme_rows import MAX_SHORT_TABLE_ROWS, get_extreme_rows
from vgp.search.leverage import compute_leverages, compute_orthonormal_basis, compute_tangent_columns
from vgp.search.row_weighting import INTERPOLATION_LEVERAGE, NoiseEvidence
from vgp.search.sampling import INITIAL_SAMPLE_ROWS

_TRIMMING_STDS, _MIN_TRIMMED_LOSS_FRACTION = 4.0, 0.4
_MIN_DELETION_STDS = 5.0
_MIN_VARIANCE_FRACTION = 1e-4  # of the squared residuals; what a refit leaves below it cannot have biased the formula
# A high leverage exceeds this multiple of the mean leverage, clipped to these limits.
_MAX_LEVERAGE_RATIO, _LEVERAGE_LIMITS = 5.0, (0.4, 0.9)


@np.errstate(all="ignore")
def find_masked_rows(problem: Problem, evidence: NoiseEvidence) -> Ints:
    """Return the outliers of `evidence` and the rows that may be masked ones, or no rows if nothing suggests any."""
    target, is_outlier = problem.objective.target, evidence.fit.is_outlier
    is_exact, no_rows = find_exact_rows(target, evidence.predictions), np.empty(0, np.intp)
    if is_exact[~is_outlier].all():
        return no_rows
    precisions = evidence.weighting.compute_precisions(problem) * problem.objective.weights
    squares = np.where(precisions > 0, precisions * np.square(evidence.predictions - target), 0.0)
    is_extreme = ~is_exact & (squares > (_TRIMMING_STDS * MAD_TO_STD) ** 2 * np.median(squares[precisions > 0]))
    is_extreme &= squares[is_extreme].sum() > _MIN_TRIMMED_LOSS_FRACTION * squares.sum()
    rows, max_count = np.flatnonzero(is_extreme | is_outlier), MAX_OUTLIER_FRACTION * len(target)
    if not len(rows) and len(target) <= MAX_SHORT_TABLE_ROWS:
        rows = _find_influential_rows(problem, evidence, precisions)
    if not 0 < len(rows) <= max_count:
        return no_rows
    for candidates in (_find_interpolated_rows(problem, evidence, precisions), get_extreme_rows(problem).remote):
        rows = extended if len(extended := np.union1d(rows, candidates)) <= max_count else rows
    return rows


def _find_interpolated_rows(problem: Problem, evidence: NoiseEvidence, precisions: Floats) -> Ints:
    """Return the rows of the initial sample that the constants of the formula could fit whatever their targets were."""
    rows = np.arange(len(problem.X))[sample_row_indices(len(problem.X), INITIAL_SAMPLE_ROWS)]
    rows = rows[precisions[rows] > 0]
    leverages = compute_leverages(evidence.formula, problem.X[rows], precisions[rows])
    interpolated_rows: Ints = rows[leverages > np.clip(_MAX_LEVERAGE_RATIO * leverages.mean(), *_LEVERAGE_LIMITS)]
    return interpolated_rows


def _find_influential_rows(problem: Problem, evidence: NoiseEvidence, precisions: Floats) -> Ints:
    """Return the rows of a short table that a refit without them misses, or else those that the formula interpolates.

    One gross error can make a constant the best formula, so the refit has a linear term in each input too.
    """
    X, scales = problem.X, np.sqrt(precisions)
    linear = np.column_stack((np.ones(len(X)), X - X.mean(axis=0)))
    residuals = problem.objective.target - evidence.predictions
    columns = np.hstack((linear, compute_tangent_columns(evidence.formula, X)))
    if len(rows := _find_discordant_rows(columns * scales[:, None], residuals * scales)):
        return rows
    return np.flatnonzero(compute_leverages(evidence.formula, X, precisions) > INTERPOLATION_LEVERAGE)


def _find_discordant_rows(columns: Floats, target: Floats) -> Ints:
    """Return the rows that a fit of `columns` to `target` on the other rows misses by many standard deviations."""
    kept, deleted, significant_count = np.arange(len(target)), list[int](), 0
    if len(target) < 2 * (compute_orthonormal_basis(columns).shape[1] + 1):
        return kept[:0]
    min_variance = _MIN_VARIANCE_FRACTION * np.mean(np.square(target))
    while len(deleted) + 1 <= MAX_OUTLIER_FRACTION * len(target):  # two errors can mask each other, so test every count
        basis = compute_orthonormal_basis(columns[kept])
        squares = np.square(target[kept] - basis @ (target[kept] @ basis))
        gains = squares / np.maximum(1 - np.square(basis).sum(axis=1), 1e-9)  # in squared error, by deleting each row
        variance = max((squares.sum() - gains.max()) / (len(kept) - basis.shape[1] - 1), min_variance)
        deleted.append(kept[gains.argmax()])
        kept = np.delete(kept, gains.argmax())
        significant_count = len(deleted) if gains.max() > _MIN_DELETION_STDS**2 * variance else significant_count
    return np.sort(np.array(deleted[:significant_count], np.intp))
