"""Estimation of the derivatives of the states, on which the search proposes terms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from vgp.arrays import Floats, Mask
from vgp.errors import require
from vgp.expressions import Expression
from vgp.tasks.dynamics.controls import detect_held_controls, split_at_jumps
from vgp.tasks.dynamics.smoothing import fill_missing_states
from vgp.tasks.dynamics.splines import NOISY_SPACING, compute_spline_derivatives, select_knot_spacing, smooth_samples
from vgp.tasks.dynamics.trajectories import MIN_SEGMENT_SAMPLES, Trajectory, select_rows, select_segments
from vgp.tasks.metrics import RegressionMetrics, compute_regression_metrics, compute_rms

# Measured derivatives; interpolated noise-free samples; two-point stencils; smoothed noisy samples.
DerivativeMethod = Literal["given", "splines", "stencils", "weak form"]

_MAX_ROWS = 1000  # the search only proposes terms; on more rows it would fit the estimation errors
_MIN_SMOOTHED_ROWS = 80
_ROWS_PER_KNOT = 2  # denser rows have correlated errors, which the search would treat as independent
_MAX_SEGMENTS = 100
_KNOTS_PER_WINDOW = 100  # a noisy segment that spans over `_MAX_SEGMENTS` such windows is smoothed in that many
_MIN_LONG_FRACTION = 0.8  # of the segments; omitting more could exclude every pulse of a control
_ERROR_TOLERANCE = 3e-6  # relative to the standard deviation of the derivative
_MIN_RETAINED_FRACTION = 0.7  # of the samples, even if their errors exceed the tolerance


@dataclass(frozen=True, eq=False)
class DerivativeEstimates:
    """The regression data for the derivative of one state.

    Attributes
    ----------
    method : {"given", "splines", "stencils", "weak form"}
    X : ndarray of shape (row_count, variable_count)
    derivatives : ndarray of shape (row_count,)
    truncation_error : float
        The estimated root mean square error of `derivatives` if `method` is "splines", and otherwise 0.
    noise_std : float
        The estimated standard deviation of the noise of the state if `method` is "weak form", and otherwise 0.
    """

    method: DerivativeMethod
    X: Floats
    derivatives: Floats
    truncation_error: float = 0.0
    noise_std: float = 0.0

    def compute_metrics(self, formula: Expression) -> RegressionMetrics:
        """Score `formula` against `derivatives`."""
        return compute_regression_metrics(self.derivatives, formula(self.X))

    def remove_rows(self, rows: Sequence[int]) -> Self:
        """Return a copy without `rows`."""
        return replace(self, X=np.delete(self.X, rows, axis=0), derivatives=np.delete(self.derivatives, rows))


def estimate_derivatives(trajectories: Sequence[Trajectory], state_count: int) -> list[DerivativeEstimates]:
    """Return the regression data for each of the first `state_count` variables of `trajectories`.

    Measured derivatives are used unchanged. Otherwise each segment between gaps and jumps of held controls is
    differentiated by a spline, which interpolates noise-free samples and smooths noisy ones. If many segments are too
    short for a spline, the slopes between consecutive samples are used.

    Raises
    ------
    InputError
        If derivatives are not given and the segments have fewer steps in all than `MIN_SEGMENT_SAMPLES` samples span.
    """
    if measured := [trajectory.derivatives for trajectory in trajectories if trajectory.derivatives is not None]:
        X = np.concatenate([trajectory.X for trajectory in trajectories])
        return [DerivativeEstimates("given", X, derivatives) for derivatives in np.concatenate(measured).T]
    trajectories = fill_missing_states(trajectories, state_count)
    runs = [run for trajectory in trajectories for run in trajectory.split_at_gaps()]
    require(
        sum(len(run) - 1 for run in runs) >= MIN_SEGMENT_SAMPLES - 1,
        f"A fit needs {MIN_SEGMENT_SAMPLES} samples or more without a gap, or as many time steps in shorter runs.",
    )
    is_held = detect_held_controls(trajectories, state_count)
    all_segments = split_at_jumps(runs, is_held)
    segments = [segment for segment in all_segments if len(segment) >= MIN_SEGMENT_SAMPLES]
    if len(segments) < _MIN_LONG_FRACTION * len(all_segments):
        return _compute_secant_slopes(runs, state_count, is_held)
    segments = select_segments(segments, state_count, _MAX_SEGMENTS)
    spacings = np.array([[select_knot_spacing(each.t, x) for x in each.X.T[:state_count]] for each in segments])
    is_noisy = (spacings > NOISY_SPACING) & [np.ptp(segment.X[:, :state_count], axis=0) > 0 for segment in segments]
    if np.average(is_noisy, axis=0, weights=list(map(len, segments))).max() > 0.5:
        return _differentiate_noisy_samples(segments, spacings)
    return [_differentiate_exact_samples(segments, state, state_count) for state in range(state_count)]


def _compute_secant_slopes(runs: Sequence[Trajectory], state_count: int, is_held: Mask) -> list[DerivativeEstimates]:
    """Return the slope of each time step, at its midpoint. A held control keeps its earlier value."""
    is_constant = np.append(np.zeros(state_count, bool), is_held)
    X = np.concatenate([np.where(is_constant, run.X[:-1], (run.X[:-1] + run.X[1:]) / 2) for run in runs])
    slopes = np.concatenate([np.diff(run.X[:, :state_count], axis=0) / np.diff(run.t)[:, None] for run in runs])
    rows = select_rows(X[:, state_count:], _MAX_ROWS)
    return [DerivativeEstimates("stencils", X[rows], derivatives) for derivatives in slopes[rows].T]


def _differentiate_noisy_samples(segments: Sequence[Trajectory], spacings: Floats) -> list[DerivativeEstimates]:
    """Smooth each state with its knot spacing. The ends of a segment, where a spline is least accurate, are omitted."""
    max_stride, blocks = sum(map(len, segments)) // _MIN_SMOOTHED_ROWS, []
    windows = [(window, pair[1]) for pair in zip(segments, spacings, strict=True) for window in _select_windows(*pair)]
    for segment, state_spacings in windows:
        samples, controls = np.hsplit(segment.X, [len(state_spacings)])
        curves = [smooth_samples(segment.t, *column) for column in zip(samples.T, state_spacings, strict=True)]
        (states, slopes), spacing = np.transpose(curves, (1, 2, 0)), int(state_spacings.min())
        margin, stride = min(spacing, len(segment) // 10), max(1, min(spacing // _ROWS_PER_KNOT, max_stride))
        blocks.append([each[margin : len(each) - margin : stride] for each in (states, controls, slopes, samples)])
    states, controls, slopes, samples = map(np.concatenate, zip(*blocks, strict=True))
    rows, noise_stds = select_rows(controls, _MAX_ROWS), map(compute_rms, (samples - states).T)
    X, pairs = np.column_stack((states, controls))[rows], zip(slopes[rows].T, noise_stds, strict=True)
    return [DerivativeEstimates("weak form", X, column, noise_std=noise_std) for column, noise_std in pairs]


def _select_windows(segment: Trajectory, spacings: Floats) -> list[Trajectory]:
    """Return evenly spread parts of `segment` if it has far more rows than a search uses, and otherwise all of it."""
    length = int(_KNOTS_PER_WINDOW * spacings.max())
    if len(segment) <= _MAX_SEGMENTS * length:
        return [segment]
    return select_segments(segment.split_evenly(length), len(spacings), _MAX_SEGMENTS)


def _differentiate_exact_samples(segments: Sequence[Trajectory], state: int, state_count: int) -> DerivativeEstimates:
    """Interpolate `state`, and omit the rows with large errors, which are at the ends and in undersampled regions."""
    derivatives, errors = np.hstack([compute_spline_derivatives(each.t, each.X[:, state]) for each in segments])
    spread = compute_rms(derivatives - derivatives.mean())
    rows = np.flatnonzero(errors <= max(_ERROR_TOLERANCE * spread, np.quantile(errors, _MIN_RETAINED_FRACTION)))
    X = np.concatenate([segment.X for segment in segments])
    rows = rows[select_rows(X[rows, state_count:], _MAX_ROWS)]
    return DerivativeEstimates("splines", X[rows], derivatives[rows], compute_rms(errors[rows]))
