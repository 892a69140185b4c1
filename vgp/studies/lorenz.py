"""Brandejsky's test problem: the right-hand sides of the Lorenz system, sampled along one trajectory."""

import numpy as np

from vgp.arrays import Floats
from vgp.errors import require

NAMES = ("x", "y", "z")
SIGMA, BETA, RHO = 16.0, 4.0, 45.91
SAMPLE_COUNT = 599

# The paper specifies neither value.
_INITIAL_STATE = (1.0, 1.0, 1.0)
_TIME_STEP = 0.01


def lorenz(equation: str) -> tuple[Floats, Floats]:
    """Return the regression problem for one equation of the Lorenz system.

    Parameters
    ----------
    equation : {"x", "y", "z"}
        The state whose time derivative is the target.

    Returns
    -------
    X : ndarray of shape (599, 3)
        The states along one trajectory, integrated with the classical Runge-Kutta method.
    y : ndarray of shape (599,)
        The exact derivative at each state.
    """
    require(equation in NAMES, f"Unknown Lorenz equation {equation!r}. Choose from: {', '.join(NAMES)}")
    states = [np.array(_INITIAL_STATE)]
    while len(states) < SAMPLE_COUNT:
        states.append(_advance_state(states[-1]))
    X = np.array(states)
    return X, _compute_derivatives(X.T)[NAMES.index(equation)]


def _compute_derivatives(state: Floats) -> Floats:
    x, y, z = state
    return np.array([SIGMA * (y - x), x * (RHO - z) - y, x * y - BETA * z])


def _advance_state(state: Floats) -> Floats:
    k1 = _compute_derivatives(state)
    k2 = _compute_derivatives(state + _TIME_STEP / 2 * k1)
    k3 = _compute_derivatives(state + _TIME_STEP / 2 * k2)
    k4 = _compute_derivatives(state + _TIME_STEP * k3)
    return state + _TIME_STEP / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
