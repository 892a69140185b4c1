"""Interpolating and least-squares splines of one state. A knot spacing is measured in samples per knot."""

from typing import Any

import numpy as np
import scipy

from vgp.arrays import Floats

_SMOOTHING_DEGREE = 5
_MAX_INTERPOLATION_DEGREE = 9
_MIN_SPACING = 1.5
_SPACING_RATIO = 1.25  # between consecutive candidates
_BLOCK_COUNT, _BLOCK_LENGTH = 5, 1000  # the spacing of a long trajectory is selected on blocks of its samples
_DECIMATION_FACTOR = 10
_MAX_SQUARES_DECREASE = 10  # the factor by which fewer knots, which lie elsewhere, can reduce the squared residuals

NOISY_SPACING = 1.5 * _MIN_SPACING  # a larger optimal spacing indicates noise


def select_knot_spacing(t: Floats, x: Floats) -> float:
    """Return the knot spacing for the samples `x` at times `t` that minimizes generalized cross-validation."""
    if len(t) <= _BLOCK_COUNT * _BLOCK_LENGTH:
        return _minimize_gcv(t[None], x[None])
    t_blocks, x_blocks = (array[: len(t) - len(t) % _BLOCK_LENGTH].reshape(-1, _BLOCK_LENGTH) for array in (t, x))
    # The block of the largest range is included, since a long trajectory may be at equilibrium almost throughout.
    evenly_spaced = np.linspace(0, len(t_blocks) - 1, _BLOCK_COUNT - 1).astype(int)
    indices = np.union1d(evenly_spaced, np.ptp(x_blocks, axis=1).argmax())
    spacing = _minimize_gcv(t_blocks[indices], x_blocks[indices])
    if spacing < _BLOCK_LENGTH / _DECIMATION_FACTOR:
        return spacing
    # A block is too short to resolve this spacing.
    return _DECIMATION_FACTOR * select_knot_spacing(t[::_DECIMATION_FACTOR], x[::_DECIMATION_FACTOR])


def smooth_samples(t: Floats, x: Floats, spacing: float) -> tuple[Floats, Floats]:
    """Return the values and the derivatives at `t` of the quintic least-squares spline of `x` with knot `spacing`."""
    knot_count = max(0, round((len(t) - _SMOOTHING_DEGREE - 1) / spacing) - 1)
    spline, values = _fit_least_squares_spline(t, x - x[0], knot_count)
    return x[0] + values, spline(t, 1)


def compute_spline_derivatives(t: Floats, x: Floats) -> tuple[Floats, Floats]:
    """Differentiate the spline, of degree up to 9, that interpolates `x` at the times `t`.

    Returns
    -------
    derivatives : ndarray of shape (sample_count,)
    errors : ndarray of shape (sample_count,)
        The largest difference, at each sample and its two neighbors, from a spline whose degree is lower by 2.
    """
    degree = min(_MAX_INTERPOLATION_DEGREE, (len(t) - 2) | 1)
    derivatives, low_order_derivatives = (
        scipy.interpolate.make_interp_spline(t, x - x[0], k)(t, 1) for k in (degree, degree - 2)
    )
    return derivatives, scipy.ndimage.maximum_filter1d(np.abs(derivatives - low_order_derivatives), 3)


def _minimize_gcv(t_blocks: Floats, x_blocks: Floats) -> float:
    """Return the best common knot spacing for blocks of shape (block_count, sample_count)."""
    polynomial_dof: int = t_blocks.shape[1] - _SMOOTHING_DEGREE - 1  # the residual degrees of freedom without knots
    x_blocks = (x_blocks - x_blocks[:, :1]) / (np.ptp(x_blocks, axis=1).max() or 1.0)
    max_knots = polynomial_dof / _MIN_SPACING
    exponents = np.arange(1 + np.log(2 * max_knots) / np.log(_SPACING_RATIO))
    scores = []
    for knot_count in np.unique((max_knots / _SPACING_RATIO**exponents).astype(int))[::-1].tolist():
        blocks = zip(t_blocks, x_blocks, strict=True)
        squares = sum(np.square(_fit_least_squares_spline(t, x, knot_count)[1] - x).sum() for t, x in blocks)
        scores.append((squares / (polynomial_dof - knot_count) ** 2, knot_count))
        if squares / polynomial_dof**2 > _MAX_SQUARES_DECREASE * min(scores)[0]:  # bounds the remaining scores
            break
    return polynomial_dof / (int(min(scores)[1]) + 1)


def _fit_least_squares_spline(t: Floats, x: Floats, knot_count: int) -> tuple[Any, Floats]:
    """Return the spline with `knot_count` interior knots, and its values at `t`.

    The banded normal equations take linear time, whereas SciPy's own fit takes time in samples times knots.
    """
    degree = _SMOOTHING_DEGREE
    # The knots are uniform in the sample index, so that every interval holds samples even if the steps are uneven.
    interior_knots = np.interp(np.linspace(1, len(t) - 2, knot_count + 2)[1:-1], np.arange(len(t)), t)
    knots = np.concatenate(([t[0]] * (degree + 1), interior_knots, [t[-1]] * (degree + 1)))
    # No time is outside the knots. `extrapolate` only skips SciPy's check of that, which is a Python loop.
    basis = scipy.interpolate.BSpline.design_matrix(t, knots, degree, extrapolate=True)
    bands, transposed = _compute_gram_bands(basis), basis.T
    bands[0] *= 1 + 1e-13  # keeps the matrix positive definite under rounding
    factor = scipy.linalg.cholesky_banded(bands, lower=True), True
    coefficients = scipy.linalg.cho_solve_banded(factor, transposed @ x)
    # One step of iterative refinement recovers the accuracy of a QR solution.
    coefficients += scipy.linalg.cho_solve_banded(factor, transposed @ (x - basis @ coefficients))
    return scipy.interpolate.BSpline.construct_fast(knots, coefficients, degree), basis @ coefficients


def _compute_gram_bands(basis: Any) -> Floats:
    """Return ``basis.T @ basis`` in lower band storage, for the sparse design matrix of a spline at sorted times."""
    width = _SMOOTHING_DEGREE + 1  # each row has this many consecutive entries
    values, first_columns = basis.data.reshape(-1, width).T.copy(), basis.indices[::width]
    starts = np.flatnonzero(np.diff(first_columns, prepend=-1))  # of the knot intervals
    columns, bands = first_columns[starts] + np.arange(width)[:, None], np.empty((width, basis.shape[1]))
    for offset, band in enumerate(bands):
        sums = np.add.reduceat(values[: width - offset] * values[offset:], starts, axis=1)
        band[:] = np.bincount(columns[: width - offset].ravel(), sums.ravel(), len(band))
    return bands
