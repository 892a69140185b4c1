import numpy as np
import pytest
from scipy.linalg import expm
from scipy.signal import lsim

from vgp import Diverged, Expression, InputError
from vgp.tasks.dynamics import DynamicsModel, simulate_trajectory
from vgp.tasks.dynamics.simulation import SOLVER_METHODS
from vgp.tasks.regression import RegressionModel

T = np.linspace(0, 2, 21)


def make_model(equations, controls=(), held_control_indices=()):
    formulas = [Expression.parse(text, [*equations, *controls]) for text in equations.values()]
    regressions = tuple(RegressionModel((formula,), "mse", (0.0,), (0.0,), 0) for formula in formulas)
    return DynamicsModel(regressions, "given", held_control_indices)


@pytest.mark.parametrize("method", SOLVER_METHODS)
@pytest.mark.parametrize("direction", [1, -1])
def test_linear_system_matches_the_matrix_exponential(method, direction):
    model, x0 = make_model({"x": "v", "v": "-4*x - 0.3*v"}), np.array([1e-20, 0])
    expected = [expm(direction * time * np.array([[0, 1], [-4, -0.3]])) @ x0 for time in T]
    actual = simulate_trajectory(model, x0, 100 + direction * T, method=method, rtol=1e-7)
    np.testing.assert_allclose(actual, expected, atol=1e-24)


@pytest.mark.parametrize("is_held", [False, True])
def test_sampled_control_matches_scipy_lsim(is_held):
    u = np.random.default_rng(0).normal(size=len(T))
    model = make_model({"x": "3*u - 2*x"}, ["u"], (0,) if is_held else ())
    expected = lsim(([[-2]], [[3]], [[1]], [[0]]), u, T, [1], interp=not is_held)[1]
    np.testing.assert_allclose(simulate_trajectory(model, [1], T, u)[:, 0], expected, atol=1e-6)


def test_single_time_returns_the_initial_state():
    assert simulate_trajectory(make_model({"x": "x"}), 2, 5).tolist() == [[2]]


@pytest.mark.parametrize(
    ("equation", "expected_time", "reason"),
    [
        ("log(x - 1)", 0, "undefined there"),
        ("400*x", np.log(1e200) / 400, "x grows without bound"),
        ("-0.8/x", 0.625, "step size tends to zero"),
        ("0*sqrt(x) - 0.8", 1.25, "undefined after that"),
    ],
)
def test_divergence_reports_its_cause_and_keeps_earlier_samples(equation, expected_time, reason):
    model = make_model({"x": equation}, ["u"])  # a control limits the solver's step to that of T
    with pytest.raises(Diverged, match=reason) as raised:
        simulate_trajectory(model, [1], T, np.zeros(len(T)))
    error = raised.value
    assert error.time == pytest.approx(expected_time, abs=0.1)
    assert error.t.tolist() == T[error.time >= T].tolist()
    assert error.X.shape == (len(error.t), 1) and np.isfinite(error.X).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x0": [1, 2]}, "x0 must hold one value"),
        ({"x0": np.nan}, "initial value of 'x'"),
        ({"t": [0, 1, 1]}, "strictly increasing"),
        ({"u": T}, "u must be None"),
        ({"method": "Euler"}, "method must be one of"),
        ({"rtol": 0}, "rtol must be"),
    ],
)
def test_invalid_arguments_raise(arguments, message):
    with pytest.raises(InputError, match=message):
        simulate_trajectory(make_model({"x": "x"}), **{"x0": 1, "t": T} | arguments)
