"""Smoothed states of trajectories in which some values are missing."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy

from vgp.arrays import Floats
from vgp.tasks.dynamics.splines import select_knot_spacing, smooth_samples
from vgp.tasks.dynamics.trajectories import MIN_SEGMENT_SAMPLES, Trajectory

_MIN_COMPLETE_FRACTION = 0.5


def compute_state_means(trajectories: Sequence[Trajectory], state_count: int) -> Floats:
    """Return the mean of the samples of each state. It is NaN for a velocity of a second-order system."""
    samples = np.asfortranarray(np.concatenate([trajectory.X[:, :state_count] for trajectory in trajectories]))
    counts = (~np.isnan(samples)).sum(axis=0)  # in C order, reducing narrow arrays is several times slower
    means: Floats = np.nansum(samples, axis=0) / np.where(counts, counts, np.nan)
    return means


def smooth_states(t: Floats, samples: Floats, means: Floats) -> tuple[Floats, Floats]:
    """Return the values and the slopes at `t` of a smooth curve through each column of `samples`, ignoring NaN.

    A column without samples is its entry of `means`. If that is NaN, it is the velocity of the corresponding column in
    the first half of `samples`.
    """
    states, slopes, velocities = np.empty_like(samples), np.zeros_like(samples), np.zeros_like(samples)
    for state, column in enumerate(samples.T):
        column = velocities[:, state - len(means) // 2] if np.isnan(means[state]) else column
        is_observed = ~np.isnan(column)
        times, values = t[is_observed], column[is_observed]
        if len(times) < 2:
            states[:, state] = values[0] if len(times) else means[state]
            continue
        derivatives = np.gradient(values, times)
        if len(times) >= MIN_SEGMENT_SAMPLES:
            values, derivatives = smooth_samples(times, values, select_knot_spacing(times, values))
        # The spline can oscillate between uneven samples, so it is used only at them.
        curve, clipped = scipy.interpolate.PchipInterpolator(times, values), np.clip(t, times[0], times[-1])
        states[:, state], slopes[:, state] = curve(clipped), curve(clipped, 1)
        velocities[:, state] = np.interp(t, times, derivatives)
    return states, slopes


def fill_missing_states(trajectories: Sequence[Trajectory], state_count: int) -> list[Trajectory]:
    """Drop the samples in which a state is missing or, in a trajectory that has few others, interpolate the state."""
    means, filled = compute_state_means(trajectories, state_count), []
    for trajectory in trajectories:
        is_missing = np.isnan(trajectory.X)
        if not is_missing.any():
            filled.append(trajectory)
        elif len(rows := np.flatnonzero(~is_missing.any(axis=1))) >= _MIN_COMPLETE_FRACTION * len(trajectory):
            filled.append(trajectory[rows])
        else:
            X = trajectory.X.copy()
            X[:, :state_count] = smooth_states(trajectory.t, X[:, :state_count], means)[0]
            filled.append(replace(trajectory, X=np.where(is_missing, X, trajectory.X)))
    return filled
