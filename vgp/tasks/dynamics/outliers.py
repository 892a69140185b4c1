"""Gross errors in a record, such as a placeholder value. They would distort every smoother, scale and plot."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy

from vgp.arrays import Floats, Ints, Mask
from vgp.formatting import format_count, format_line_numbers, format_row_indices
from vgp.optimization.noise_model import MAX_OUTLIER_FRACTION
from vgp.tasks.dataset import Dataset
from vgp.tasks.duplicates import find_equal_rows
from vgp.tasks.dynamics.fitting import DynamicsFit
from vgp.tasks.metrics import compute_column_scales
from vgp.tasks.sentinels import find_frequent_sentinels

_MEDIAN_WINDOW, _STEP_WINDOW = 7, 15  # samples; the first tolerates three consecutive outliers
# An outlier deviates from the running median by these multiples of the nearby steps, and of that median's range.
_MIN_STEP_RATIO, _MIN_RANGE_RATIO = 10, 0.25
_MIN_GAP_RATIO = 10  # of the distance of a remote value from the others, to their range
_MIN_SPIKE_RATIO = 2  # to the largest spike, since coarse sampling can miss the flanks of the others
_MIN_INITIAL_RATIO = 5  # to the magnitude of the state; a first sample that is closer may start a fast transient
_LAG_COUNT, _MIN_PULSE_NATS, _MIN_ERROR_VARIANCE = 3, 10.0, 1e-12


def mask_outliers(dataset: Dataset) -> tuple[Dataset, list[Ints]]:
    """Replace gross errors in the states by NaN, with a note that names them.

    A gross error in a control is interpolated, and the states of its sample are replaced by NaN too.

    Returns
    -------
    dataset : Dataset
    outliers : list of ndarray of int
        The rows of the outliers of each state. There are none if the derivatives were measured.
    """
    assert dataset.times is not None and dataset.trajectory_ids is not None
    is_outlier, state_count = np.zeros(dataset.X.shape, bool), len(dataset.target_names)
    order = np.lexsort((dataset.times.values, dataset.trajectory_ids))
    for state, x in enumerate(dataset.X.T[: state_count if dataset.y is None else 0]):
        rows = order[np.isfinite(x[order])]
        is_outlier[rows, state] = _find_remote_values(x[rows])
        rows = rows[~is_outlier[rows, state]]
        for run in np.split(rows, np.flatnonzero(np.diff(dataset.trajectory_ids[rows])) + 1):
            is_outlier[run, state] = len(run) >= _MEDIAN_WINDOW and _find_isolated_jumps(x[run])
    X = np.where(is_outlier, np.nan, dataset.X)
    for column in range(state_count, X.shape[1] if dataset.y is None else 0):
        X[order, column] = _correct_control(X[order, column], X[order, :state_count], dataset.trajectory_ids[order])
        is_outlier[:, column] = X[:, column] != dataset.X[:, column]
    is_excluded = is_outlier[:, :state_count] | is_outlier[:, state_count:].any(axis=1, keepdims=True)
    X[:, :state_count][is_excluded] = np.nan
    notes = describe_outliers(dataset, dataset.feature_names, list(map(np.flatnonzero, is_outlier.T)))
    return replace(dataset, X=X).add_notes(*notes), list(map(np.flatnonzero, is_excluded.T))


def locate_fitted_outliers(dataset: Dataset, fit: DynamicsFit) -> list[Ints]:
    """Return, for each state, the rows of `dataset` that the error model of `fit` excludes."""
    assert dataset.times is not None
    outliers, mesh = [], fit.mesh
    for state, (equation, estimates) in enumerate(zip(fit.model.equations, fit.derivative_estimates, strict=True)):
        if mesh:
            nodes = mesh.is_outlier[:, state]
            X, y = dataset.times.values[:, None], dataset.X[:, state]
            rows = find_equal_rows(X, y, mesh.sample_times[nodes], mesh.samples[nodes, state])
        elif indices := list(equation.outliers):  # among the measured derivatives
            rows = find_equal_rows(dataset.X, dataset.y[:, state], estimates.X[indices], estimates.derivatives[indices])
        else:
            rows = ()
        outliers.append(np.array(rows, np.intp))
    return outliers


def describe_outliers(dataset: Dataset, names: Sequence[str], outliers: Sequence[Ints]) -> list[str]:
    """Return a sentence for each of `names` that has `outliers`, which are rows of `dataset`."""
    lines, notes = dataset.line_numbers, []
    for name, rows in zip(names, outliers, strict=True):
        if len(rows):
            location = f"row {format_row_indices(rows)}" if lines is None else format_line_numbers(lines[rows])
            notes.append(f"Excluded {format_count(len(rows), 'outlier')} of {name!r}: {location}.")
    return notes


def _correct_control(u: Floats, states: Floats, trajectory_ids: np.ndarray) -> Floats:
    """Interpolate the remote values of the control `u`, unless they help to predict `states`, as a real pulse does."""
    if not (is_remote := _find_remote_values(u)).any():
        return u
    corrected = np.interp(np.arange(len(u)), np.flatnonzero(~is_remote), u[~is_remote])
    states = states[:, ~np.isnan(states).all(axis=0)]
    rows = np.flatnonzero(~np.isnan(states).any(axis=1))
    windows = rows[np.arange(len(rows) - _LAG_COUNT)[:, None] + np.arange(_LAG_COUNT + 1)]
    windows = windows[trajectory_ids[windows[:, 0]] == trajectory_ids[windows[:, -1]]]
    states = states / compute_column_scales(states[rows]) if len(rows) else states

    def compute_nats(control: Floats) -> float:
        """Return the negative log-likelihood of a linear autoregression with `control` as its input."""
        lagged = np.column_stack((*states[windows.T[:-1]], control[windows] / np.abs(control).max()))
        lagged, targets = lagged - lagged.mean(axis=0), states[windows[:, -1]] - states[windows[:, -1]].mean(axis=0)
        errors = targets - lagged @ np.linalg.lstsq(lagged, targets)[0]
        return float(len(windows) / 2 * np.log(np.square(errors).mean(axis=0) + _MIN_ERROR_VARIANCE).sum())

    is_testable = len(windows) > (_LAG_COUNT + 1) * (states.shape[1] + 1)
    return corrected if is_testable and compute_nats(corrected) < compute_nats(u) + _MIN_PULSE_NATS else u


def _find_remote_values(x: Floats) -> Mask:
    """Return where `x` has a frequent sentinel, or a rare minimum or maximum that is far from all its other values."""
    values, counts = np.unique(x, return_counts=True)
    if len(values) < _MEDIAN_WINDOW:
        return np.zeros(len(x), bool)
    gaps = np.diff(values)[[0, -1]]
    is_remote = (gaps > _MIN_GAP_RATIO * (values[-2] - values[1])) & (counts[[0, -1]] <= MAX_OUTLIER_FRACTION * len(x))
    return np.isin(x, [*values[[0, -1]][is_remote], *find_frequent_sentinels(x)])


def _find_isolated_jumps(x: Floats) -> Mask:
    """Return which of the consecutive samples `x` are far from their running median, and are reached by jumps."""
    medians = scipy.ndimage.median_filter(x, _MEDIAN_WINDOW, mode="mirror")
    deviations, steps = np.abs(x - medians), np.abs(np.diff(x))
    typical_steps = scipy.ndimage.median_filter(np.append(steps, steps[-1]), _STEP_WINDOW, mode="mirror")
    min_deviation = _MIN_RANGE_RATIO * np.ptp(medians) or np.inf  # a state that is mostly constant gives no scale
    is_far: Mask = deviations > np.maximum(_MIN_STEP_RATIO * typical_steps, min_deviation)
    is_far[0] &= deviations[0] > _MIN_INITIAL_RATIO * np.abs(medians).max()
    # A run of far samples is a spike of the solution, not an error, if the samples beside it change steeply too.
    nearby_steps = scipy.ndimage.maximum_filter1d(np.abs(np.diff(x[~is_far])), 3)
    run_ids = np.cumsum(~is_far)
    is_gradual = deviations <= _MIN_STEP_RATIO * nearby_steps.take(run_ids - 1, mode="clip")
    is_spike = is_far & np.isin(run_ids, run_ids[is_far & is_gradual])
    is_far &= deviations > _MIN_SPIKE_RATIO * deviations.max(where=is_spike, initial=0)
    return is_far
