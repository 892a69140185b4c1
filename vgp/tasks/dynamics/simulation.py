"""Numerical integration of a fitted system with SciPy's solvers, with detection of divergence."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from vgp.arrays import Floats
from vgp.errors import require
from vgp.expressions.validation import to_real_array
from vgp.tasks.divergence import Diverged
from vgp.tasks.dynamics.controls import are_piecewise_constant
from vgp.tasks.dynamics.model import DynamicsModel
from vgp.tasks.settings import require_finite
from vgp.tasks.uncertainty import check_level

SOLVER_METHODS = ("LSODA", "RK45", "RK23", "DOP853", "Radau", "BDF")
_MAX_GROWTH, _MAX_MAGNITUDE = 1e200, 1e300  # of a solution: relative to its initial scale, and absolute
_DIFFERENCE_STEP = 0.05  # in standard deviations of the constants
# The solver has stalled if this many steps advance by less than this fraction of the duration.
_STALL_STEP_COUNT, _STALL_TIME_FRACTION = 2000, 1e-6


@np.errstate(all="ignore")
def simulate_trajectory(
    model: DynamicsModel, x0: Any, t: Any, u: Any = None, method: str = "LSODA", rtol: float = 1e-9
) -> Floats:
    """Solve the initial value problem of `model`.

    Parameters
    ----------
    model : DynamicsModel
    x0 : array-like of shape (state_count,)
        The states at `t[0]`.
    t : array-like of shape (time_count,)
        Strictly increasing or strictly decreasing times.
    u : callable or array-like of shape (time_count, control_count), optional
        The controls, as a function of time or at the times `t`. A sampled control has a zero-order hold if it had one
        in the fit or is piecewise constant, and is otherwise interpolated linearly.
    method : str, default "LSODA"
        One of `SOLVER_METHODS`.
    rtol : float, default 1e-9
        The relative tolerance of the solver.

    Returns
    -------
    ndarray of shape (time_count, state_count)

    Raises
    ------
    Diverged
        If the solution becomes undefined or unbounded, or the solver stalls.
    """
    initial_state, times = _validate_initial_value_problem(model, x0, t)
    require(method in SOLVER_METHODS, f"method must be one of {', '.join(SOLVER_METHODS)}, not {method!r}.")
    require(1e-13 <= rtol < 1, f"rtol must be at least 1e-13 and below 1, not {rtol!r}.")
    get_controls, formulas = build_control_function(model, times, u), model.formulas

    def compute_derivatives(elapsed: float, x: Floats) -> Floats:
        row = np.concatenate((x, get_controls(times[0] + elapsed)))[None]
        return np.concatenate([formula(row) for formula in formulas])

    def build_error(reason: str, elapsed: float, X: Floats) -> Diverged:
        time = float(times[0] + elapsed)
        return Diverged(f"The simulation diverged at t = {time:.8g}: {reason}.", time, times[: len(X)], X)

    # The solver uses elapsed time, since large timestamps would leave too few significant digits for its steps.
    elapsed_times, initial_derivatives = times - times[0], compute_derivatives(0.0, initial_state)
    if not np.isfinite(initial_derivatives).all():
        raise build_error("the equations are undefined there", 0.0, initial_state[None])
    if len(times) == 1:
        return initial_state[None]
    # A state that starts at 0 is scaled by its first Euler step or, if that is 0 too, by the largest other scale.
    scales = np.where(initial_state != 0, np.abs(initial_state), np.abs(initial_derivatives * elapsed_times[1]))
    scales = np.where(scales > 0, scales, scales.max() or 1.0)
    max_step = np.median(np.abs(np.diff(elapsed_times))) if model.controls else np.inf  # resolves control pulses
    solver = getattr(scipy.integrate, method)(
        compute_derivatives, 0, initial_state, elapsed_times[-1], rtol=rtol, atol=rtol * scales / 1e3, max_step=max_step
    )
    max_magnitude = min(_MAX_GROWTH * scales.max(), _MAX_MAGNITUDE)
    with warnings.catch_warnings(action="ignore"):  # a solver that fails also warns
        X, last_valid_time, failure = _run_solver(solver, elapsed_times, model.states, max_magnitude)
    if failure:
        raise build_error(failure, last_valid_time, X)
    return X


def simulate_interval(
    model: DynamicsModel, x0: Any, t: Any, u: Any, level: float, method: str, rtol: float
) -> tuple[Floats, Floats]:
    """Return pointwise confidence bounds of the solution, from the covariance of the constants by the delta method.

    `level` is the coverage probability. The other arguments are those of `simulate_trajectory`.
    """
    check_level(level)
    uncertainty, center = model.require_uncertainty(), simulate_trajectory(model, x0, t, u, method, rtol)
    stds = np.zeros_like(center)
    for formulas in uncertainty.perturb_formulas(model.formulas, _DIFFERENCE_STEP):
        perturbed = simulate_trajectory(model.replace_formulas(formulas), x0, t, u, method, rtol)
        stds = np.hypot(stds, (perturbed - center) / _DIFFERENCE_STEP)
    half_widths = scipy.special.stdtrit(uncertainty.degrees_of_freedom, (1 + level) / 2) * stds
    return center - half_widths, center + half_widths


def _run_solver(
    solver: Any, times: Floats, state_names: tuple[str, ...], max_magnitude: float
) -> tuple[Floats, float, str]:
    """Return the states at those `times` that were reached, the last valid time, and the cause of a failure or ""."""
    distances, blocks, sample_count = np.abs(times), [solver.y[None].copy()], 1
    step_count, last_check_time, failure = 0, 0.0, ""
    while solver.status == "running":
        last_valid_time, largest = solver.t, int(np.abs(solver.y).argmax())
        try:
            solver.step()
            is_undefined = np.isnan(solver.y).any()
        except ValueError:  # an implicit solver rejects a Jacobian that is not finite
            is_undefined = True
        step_count, is_stalled = step_count + 1, solver.t == last_valid_time
        if step_count % _STALL_STEP_COUNT == 0:
            is_stalled |= abs(solver.t - last_check_time) < _STALL_TIME_FRACTION * distances[-1]
            last_check_time = solver.t
        if is_undefined:
            failure = "the equations are undefined after that"
        elif np.abs(solver.y).max() > max_magnitude:
            failure = f"{state_names[largest]} grows without bound"
        elif solver.status == "failed" or is_stalled:
            failure = f"the solver's step size tends to zero, with {state_names[largest]} = {solver.y[largest]:.3g}"
        if failure:
            break
        if (reached_count := int(np.searchsorted(distances, abs(solver.t), "right"))) > sample_count:
            blocks.append(solver.dense_output()(times[sample_count:reached_count]).T)
            sample_count = reached_count
    return np.concatenate(blocks), last_valid_time, failure


def _validate_initial_value_problem(model: DynamicsModel, x0: Any, t: Any) -> tuple[Floats, Floats]:
    x0, times = (np.atleast_1d(to_real_array(*argument)).astype(np.float64) for argument in ((x0, "x0"), (t, "t")))
    states = model.states
    require(x0.shape == (len(states),), f"x0 must hold one value for each of {states}, not shape {x0.shape}.")
    require(times.ndim == 1 and len(times), f"t must be a list of times, not shape {times.shape}.")
    require_finite(x0[None], [f"The initial value of {state!r}" for state in states])
    require_finite(times[:, None], ["t"])
    steps = np.diff(times)
    require((steps > 0).all() or (steps < 0).all(), "t must be strictly increasing or strictly decreasing.")
    return x0, times


def build_control_function(model: DynamicsModel, times: Floats, u: Any) -> Callable[[float], Floats]:
    """Validate `u`, and return the function from a time to the values of the controls."""
    control_count, names = len(model.controls), ", ".join(model.controls)
    if not control_count:
        require(u is None, "u must be None, since the model has no controls.")
        return lambda _: np.empty(0)
    require(u is not None, f"u must give {names}.")
    if callable(u):
        require(np.size(u(times[0])) == control_count, f"u(t) must give one value for each of {names}.")
        return lambda time: np.ravel(u(time))
    samples, shape = to_real_array(u, "u"), (len(times), control_count)
    samples = samples[:, None] if samples.ndim == 1 else samples
    require(samples.shape == shape, f"u must have shape {shape}, not {samples.shape}.")
    require_finite(samples, [f"Control {name!r}" for name in model.controls])
    order = np.argsort(times)
    times, samples = times[order], np.asarray(samples[order], np.float64)
    is_held = are_piecewise_constant(samples) | np.isin(np.arange(control_count), model.held_control_indices)
    slopes = np.pad(np.diff(samples, axis=0) / np.diff(times)[:, None] * ~is_held, ((0, 1), (0, 0)))

    def interpolate_controls(time: float) -> Floats:
        index = max(0, int(times.searchsorted(time, "right")) - 1)
        values: Floats = samples[index] + slopes[index] * (time - times[index])
        return values

    return interpolate_controls
