"""The time grid on which a system is fitted to the samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import scipy

from vgp.arrays import Floats, Ints, Mask
from vgp.tasks.dynamics.smoothing import compute_state_means, smooth_states
from vgp.tasks.dynamics.splines import select_knot_spacing
from vgp.tasks.dynamics.trajectories import MIN_SEGMENT_SAMPLES, Trajectory, select_segments

_BINS_PER_KNOT = 4  # samples are averaged in bins only as far as the smoothing spline stays resolved
_WINDOWS_PER_MESH = 4  # a window has at most this fraction of the bins
_MIN_STEPS = 60  # a record with fewer samples gets nodes between them


@dataclass(frozen=True, eq=False)
class Mesh:
    """The nodes of several windows of samples, concatenated. Step ``k`` leads from node ``k`` to node ``k + 1``.

    Attributes
    ----------
    steps : ndarray of shape (node_count - 1,)
        The duration of each step, or 0 between two windows.
    samples : ndarray of shape (node_count, state_count)
        The measured states; NaN where a state is missing, and at the nodes between samples.
    is_outlier : ndarray of bool, shape (node_count, state_count)
        The samples that are excluded from the fit.
    controls : ndarray of shape (3, node_count - 1, control_count)
        The controls at the start, the end and the midpoint of each step.
    sample_times : ndarray of shape (node_count,)
        The time of each sample in its trajectory; NaN at the nodes between samples.
    """

    steps: Floats
    samples: Floats
    is_outlier: Mask
    controls: Floats
    sample_times: Floats

    @cached_property
    def is_observed(self) -> Mask:
        """Whether each entry of `samples` was measured and is no outlier."""
        return ~(np.isnan(self.samples) | self.is_outlier)

    @cached_property
    def observation_count(self) -> int:
        """The number of measured values."""
        return int(self.is_observed.sum())

    @cached_property
    def window_count(self) -> int:
        """The number of windows, each of which has its own initial state."""
        return 1 + int(np.count_nonzero(self.steps == 0))

    @property
    def degrees_of_freedom(self) -> int:
        """The number of measured values, less the initial states; at least 1."""
        return max(1, self.observation_count - self.window_count * self.samples.shape[1])

    @cached_property
    def sampling_interval(self) -> float:
        """The mean time between samples."""
        sample_count = int(np.count_nonzero(~np.isnan(self.samples).all(axis=1)))
        return float(self.steps.sum() / max(1, sample_count - self.window_count))

    def subdivide(self, counts: Ints) -> tuple[Self, Ints, Floats]:
        """Divide each step into `counts` equal steps.

        Returns
        -------
        mesh : Mesh
        parents : ndarray of shape (new_step_count,)
            The index of the old step that contains each new step.
        fractions : ndarray of shape (new_step_count, 1)
            The position in that step, from 0 to 1, at which the new step starts.
        """
        parents, old_nodes = np.repeat(np.arange(len(counts)), counts), np.append(0, np.cumsum(counts))
        widths = 1 / counts[parents, None]
        fractions = (np.arange(len(parents)) - old_nodes[parents])[:, None] * widths
        samples = np.full((len(parents) + 1, self.samples.shape[1]), np.nan)
        is_outlier, times = np.zeros(samples.shape, bool), np.full(len(samples), np.nan)
        samples[old_nodes], is_outlier[old_nodes], times[old_nodes] = self.samples, self.is_outlier, self.sample_times
        start, end, middle = self.controls[:, parents]
        positions = fractions + np.array([0, 1, 0.5])[:, None, None] * widths
        controls = start + positions * (end - start + (1 - positions) * (4 * middle - 2 * (start + end)))
        steps = self.steps[parents] * widths[:, 0]
        mesh = type(self)(steps, samples, is_outlier, controls, times)
        return mesh, parents, fractions


class _Window(NamedTuple):
    t: Floats
    samples: Floats
    controls: Floats
    states: Floats
    slopes: Floats


def build_mesh(
    trajectories: Sequence[Trajectory], state_count: int, is_held: Mask, max_bins: int
) -> tuple[Mesh, Floats]:
    """Return a mesh with a node at each sample, and smoothed states of shape (node_count, state_count).

    A record of over `max_bins` samples is averaged in bins if it is oversampled, and is then reduced to evenly spread
    windows. `is_held` marks the controls with a zero-order hold.
    """
    segments = [segment for trajectory in trajectories for segment in trajectory.split_at_gaps()]
    sample_count, bin_size = sum(map(len, segments)), 1
    if sample_count > max_bins and not is_held.any():
        longest = max(segments, key=len)
        spacing = min(_select_spacing(longest.t, column) for column in longest.X.T if not np.isnan(column).all())
        bin_size = max(1, min(int(spacing / _BINS_PER_KNOT), -(-sample_count // max_bins)))
    if sample_count > max_bins * bin_size:
        length = max_bins * bin_size // _WINDOWS_PER_MESH
        segments = [window for segment in segments for window in segment.split_evenly(length)]
        window_count = max(1, round(len(segments) * max_bins * bin_size / sample_count))
        segments = select_segments(segments, state_count, window_count)
    means = compute_state_means(trajectories, state_count)
    windows = [_build_window(segment, state_count, is_held, bin_size, means) for segment in segments]
    steps = np.concatenate([np.append(np.diff(window.t), 0) for window in windows])[:-1]
    times, samples, controls, states, slopes = map(np.concatenate, zip(*windows, strict=True))
    mesh = Mesh(steps, samples, np.zeros(samples.shape, bool), controls[:-1].transpose(1, 0, 2), times)
    max_step = steps.sum() / max(np.count_nonzero(steps), _MIN_STEPS)
    fine_mesh, parents, fractions = mesh.subdivide(np.maximum(1, (steps / max_step).round().astype(np.intp)))
    return fine_mesh, interpolate_states(steps, states, slopes[:-1], slopes[1:], parents, fractions)


def interpolate_states(
    steps: Floats, states: Floats, start_slopes: Floats, end_slopes: Floats, parents: Ints, fractions: Floats
) -> Floats:
    """Return the cubic Hermite interpolant at the nodes that `Mesh.subdivide` gives `parents` and `fractions` for."""
    change, durations = np.diff(states, axis=0)[parents], steps[parents, None]
    start_excess, end_excess = durations * start_slopes[parents] - change, durations * end_slopes[parents] - change
    curvature = (1 - fractions) * ((1 - fractions) * start_excess - fractions * end_excess)
    return np.vstack((states[parents] + fractions * (change + curvature), states[-1]))


def _select_spacing(t: Floats, x: Floats) -> float:
    is_observed = ~np.isnan(x)
    return select_knot_spacing(t[is_observed], x[is_observed]) if is_observed.sum() >= MIN_SEGMENT_SAMPLES else 1.0


def _build_window(segment: Trajectory, state_count: int, is_held: Mask, bin_size: int, means: Floats) -> _Window:
    t, (samples, controls) = segment.t - segment.t[0], np.hsplit(segment.X, [state_count])
    states, slopes = smooth_states(t, samples, means)
    starts = np.arange(0, len(t), max(1, min(bin_size, len(t) // 2)))
    sizes = np.diff(starts, append=len(t))
    centers = starts + sizes // 2
    # Averaging the residuals, not the samples, keeps the curvature of the states from biasing a bin.
    sums, counts = (np.add.reduceat(x, starts) for x in (np.nan_to_num(samples - states), 1.0 * ~np.isnan(samples)))
    binned = states[centers] + sums / np.where(counts > 0, counts, np.nan) if bin_size > 1 else samples
    start_times, end_times = t[centers], t[np.append(centers[1:], centers[-1])]
    step_controls = np.repeat(controls[centers, None], 3, axis=1)
    if not is_held.all():
        times = np.column_stack((start_times, end_times, (start_times + end_times) / 2))
        step_controls[:, :, ~is_held] = scipy.interpolate.CubicSpline(t, controls[:, ~is_held])(times)
    return _Window(segment.t[centers], binned, step_controls, states[centers], slopes[centers])
