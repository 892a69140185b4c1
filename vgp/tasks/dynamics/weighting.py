"""The weights of the samples, estimated from their residuals."""

from dataclasses import replace

import numpy as np

from vgp.arrays import Floats
from vgp.optimization.noise_model import fit_noise_model
from vgp.tasks.dynamics.mesh import Mesh
from vgp.tasks.metrics import compute_rms

_MIN_RELATIVE_NOISE = 1e-6  # of the range of a state; below it, residuals are attributed to the data's own solver
_MIN_STD_RATIO = 0.02  # to the RMS of the noise; it keeps the samples near a zero of the state from dominating
_UNOBSERVED_STEPS = 10  # a velocity without samples gets the noise of its position over this many steps
_MAX_AUTOCORRELATION = 0.9


def compute_min_stds(states: Floats) -> Floats:
    """Return the smallest standard deviation of the noise of each state that is distinguished from zero."""
    scales = np.maximum(np.ptp(states, axis=0), 1e-3 * np.abs(states).max(axis=0))
    return _MIN_RELATIVE_NOISE * np.where(scales > 0, scales, scales.max() or 1.0)


def estimate_noise(mesh: Mesh, states: Floats, min_stds: Floats) -> tuple[Mesh, Floats]:
    """Fit a noise model to the residuals of each state.

    Returns
    -------
    mesh : Mesh
        The mesh with its outliers marked.
    stds : ndarray of shape (node_count, state_count)
        The standard deviation of the noise, at least `min_stds`.
    """
    stds, is_outlier = np.empty_like(states), np.zeros(states.shape, bool)
    follows_step = np.append(False, mesh.steps > 0)
    for state, unit in enumerate(min_stds):  # squares in this unit cannot overflow
        samples, values = mesh.samples[:, state] / unit, states[:, state] / unit
        if not len(nodes := np.flatnonzero(~np.isnan(samples))):
            position_std = compute_rms(stds[:, state - states.shape[1] // 2])
            stds[:, state] = position_std / (_UNOBSERVED_STEPS * mesh.sampling_interval)
            continue
        model, is_extreme, _ = fit_noise_model(samples[nodes], values[nodes], parameter_count=mesh.window_count)
        # Consecutive large residuals, or one at the start, more probably belong to a transient that the fit misses.
        has_extreme_neighbor = np.append(is_extreme[1:], False) | np.append(False, is_extreme[:-1])
        is_outlier[nodes, state] = is_extreme & ~has_extreme_neighbor & follows_step[nodes]
        model_stds = unit * model.compute_stds(values)
        stds[:, state] = np.hypot(model_stds, _MIN_STD_RATIO * compute_rms(model_stds))
    is_outlier &= np.abs(mesh.samples - states) > min_stds
    return replace(mesh, is_outlier=is_outlier), np.maximum(stds, min_stds)


def estimate_independent_fraction(mesh: Mesh, normalized_residuals: Floats) -> float:
    """Return the effective number of independent residuals per residual, from their lag-1 autocorrelation."""
    residuals = normalized_residuals.T[mesh.is_observed.T]
    autocorrelation = residuals[1:] @ residuals[:-1] / (residuals @ residuals + 1e-300)
    # One standard error is subtracted, so that independent noise mostly counts in full.
    autocorrelation = np.clip(autocorrelation - len(residuals) ** -0.5, 0, _MAX_AUTOCORRELATION)
    return float((1 - autocorrelation) / (1 + autocorrelation))
