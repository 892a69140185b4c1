"""Simulations of a fitted system beside its samples, and their scores."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vgp.arrays import Floats
from vgp.evaluation.numpy_backend import NumpyBackend
from vgp.tasks.divergence import Diverged
from vgp.tasks.dynamics.mesh import build_mesh
from vgp.tasks.dynamics.model import DynamicsModel
from vgp.tasks.dynamics.polishing import fit_on_mesh
from vgp.tasks.dynamics.simulation import build_control_function, simulate_trajectory
from vgp.tasks.dynamics.system import ParametricSystem
from vgp.tasks.dynamics.trajectories import Trajectory
from vgp.tasks.metrics import RegressionMetrics, compute_regression_metrics

MAX_TRAJECTORIES = 6  # that are simulated
_MAX_SIMULATED_SAMPLES = 10_000  # of each trajectory
_MAX_CONTROL_CHANGES = 4000  # over all simulations, since each change costs dozens of solver steps
_MAX_FITTED_SAMPLES = 300  # from which an initial state is estimated
_MIN_CURVE_POINTS, _MAX_CURVE_STRIDE = 600, 12  # in all, and for each sample
_MAX_CURVE_STEP = 0.05  # of the range of a state


class Simulation(NamedTuple):
    """A solution beside the samples. Times count from the first sample, and states are NaN after a divergence.

    Attributes
    ----------
    t : ndarray of shape (sample_count,)
    measured, simulated : ndarray of shape (sample_count, state_count)
    curve_times : ndarray of shape (point_count,)
        `t` with further times in between, if there are too few for a smooth curve.
    curve : ndarray of shape (point_count, state_count)
    error_message : str
        Empty unless the solution diverged.
    """

    t: Floats
    measured: Floats
    simulated: Floats
    curve_times: Floats
    curve: Floats
    error_message: str


def simulate_samples(
    model: DynamicsModel, trajectories: Sequence[Trajectory], histories: Sequence[Trajectory] = ()
) -> list[Simulation]:
    """Simulate the first `MAX_TRAJECTORIES` of `trajectories`, or the start of a long one.

    Each initial state is fitted to the samples. With `histories`, which precede `trajectories`, each simulation is a
    forecast from the final state of its history instead.
    """
    count, state_count, simulations = min(len(trajectories), MAX_TRAJECTORIES), len(model.states), []
    for index, trajectory in enumerate(trajectories[:count]):
        change_counts = np.diff(trajectory.X[:_MAX_SIMULATED_SAMPLES, state_count:], axis=0).any(axis=1).cumsum()
        trajectory = trajectory[: 1 + int(change_counts.searchsorted(_MAX_CONTROL_CHANGES // count, "right"))]
        if histories:
            history = histories[index][-_MAX_FITTED_SAMPLES:]
            joined = Trajectory(np.append(history.t[-1], trajectory.t), np.vstack((history.X[-1], trajectory.X)))
            simulation = _run_simulation(model, joined, _estimate_state(model, history, -1))
            t, measured, simulated = (array[1:] for array in simulation[:3])
            simulations.append(simulation._replace(t=t, measured=measured, simulated=simulated))
        else:
            initial_state = _estimate_state(model, trajectory[:_MAX_FITTED_SAMPLES], 0)
            simulations.append(_run_simulation(model, trajectory, initial_state))
    return simulations


def compute_simulation_metrics(simulations: Sequence[Simulation]) -> list[RegressionMetrics | None]:
    """Score each state on its samples; None if it has none. The scores are NaN if a simulation diverged."""
    measured = np.concatenate([simulation.measured for simulation in simulations])
    simulated = np.concatenate([simulation.simulated for simulation in simulations])
    return [
        compute_regression_metrics(samples[is_observed], values[is_observed]) if is_observed.any() else None
        for samples, values, is_observed in zip(measured.T, simulated.T, ~np.isnan(measured.T), strict=True)
    ]


@np.errstate(all="ignore")
def _estimate_state(model: DynamicsModel, trajectory: Trajectory, index: int) -> Floats:
    """Return the state at the first or the last sample (`index` 0 or -1) of the solution that fits `trajectory`."""
    state_count, segments = len(model.states), trajectory.split_at_gaps()
    if not segments or segments[index].t[index] != trajectory.t[index]:  # the sample is isolated by a gap
        return trajectory.X[index, :state_count]
    is_held = np.isin(np.arange(len(model.controls)), model.held_control_indices)
    system = ParametricSystem(tuple(formula.nodes for formula in model.formulas), trajectory.X.shape[1], np.empty(0))
    mesh, states = build_mesh([segments[index]], state_count, is_held, len(trajectory))
    state: Floats = fit_on_mesh(system, mesh, states, NumpyBackend()).states[index]
    return state


@np.errstate(invalid="ignore")
def _run_simulation(model: DynamicsModel, trajectory: Trajectory, initial_state: Floats) -> Simulation:
    t, (measured, controls) = trajectory.t - trajectory.t[0], np.hsplit(trajectory.X, [len(model.states)])
    changes = np.nan_to_num(np.abs(np.diff(measured, axis=0)) / (np.fmax.reduce(measured) - np.fmin.reduce(measured)))
    coarseness = np.quantile(np.append(changes.max(axis=1), 0), 0.9) / _MAX_CURVE_STEP
    stride = int(np.ceil(max(_MIN_CURVE_POINTS / len(t), min(coarseness, _MAX_CURVE_STRIDE))))
    times = np.interp(np.arange((len(t) - 1) * stride + 1) / stride, np.arange(len(t)), t)
    get_controls, message = build_control_function(model, t, controls) if model.controls else None, ""
    if np.isnan(initial_state).any():
        curve, message = np.empty((0, len(initial_state))), "The initial state cannot be estimated."
    else:
        try:
            curve = simulate_trajectory(model, initial_state, times, get_controls, rtol=1e-8)
        except Diverged as error:
            curve, message = error.X, str(error)
    curve = np.pad(curve, ((0, len(times) - len(curve)), (0, 0)), constant_values=np.nan)
    return Simulation(t, measured, curve[::stride], times, curve, message)
