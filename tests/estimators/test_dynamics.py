import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.integrate import solve_ivp

import vgp
from vgp import InputError, SymbolicDynamics

T = np.linspace(0, 8, 321)


def solve_ode(compute_derivatives, x0, t=T):
    return solve_ivp(compute_derivatives, (t[0], t[-1]), x0, "DOP853", t, rtol=1e-12, atol=1e-13).y.T


def compute_spring_derivatives(_, x):
    return [x[1], -4 * x[0] - 0.3 * x[1]]


def compute_lorenz_derivatives(_, x):
    return [10 * (x[1] - x[0]), x[0] * (28 - x[2]) - x[1], x[0] * x[1] - 8 / 3 * x[2]]


def add_noise(X, noise_level, seed=0):
    return X + noise_level * X.std(axis=0) * np.random.default_rng(seed).normal(size=X.shape)


def make_step_control(run_length, count, low=-1.0, high=1.0):
    return np.random.default_rng(1).uniform(low, high, count).repeat(run_length)[:count]


def solve_controlled_ode(compute_derivatives, x0, u, step):
    """Integrate by the classical Runge-Kutta method, with a zero-order hold on `u`."""
    X = [np.array(x0, float)]
    for control in u[:-1]:
        slopes = [compute_derivatives(X[-1], control)]
        for fraction in (0.5, 0.5, 1):
            slopes.append(compute_derivatives(X[-1] + fraction * step * slopes[-1], control))
        X.append(X[-1] + step * np.average(slopes, 0, [1, 2, 2, 1]))
    return np.array(X)


def fit_model(X, t=T, generations=5, **fit_arguments):
    return SymbolicDynamics(generations=generations, random_state=0).fit(X, t, **fit_arguments)


def assert_equations_match(model, compute_derivatives, tolerance):
    """Compare far outside the training range, where a spurious term has a large effect."""
    points = np.random.default_rng(0).uniform(-60, 60, (50, len(model.expression_)))
    expected = np.array([compute_derivatives(0, point) for point in points])
    assert (np.abs(model.predict(points) - expected).max(axis=0) <= tolerance * np.abs(expected).max(axis=0)).all()


@pytest.fixture(scope="module")
def fitted_model():
    return fit_model(pd.DataFrame(solve_ode(compute_spring_derivatives, [1, 0]), columns=["x", "v"]))


def test_noise_free_samples_recover_the_equations_and_their_solution(fitted_model):
    assert list(fitted_model.equations_) == ["dx/dt", "dv/dt"]
    assert str(fitted_model.expression_[0]) == "v"
    assert_equations_match(fitted_model, compute_spring_derivatives, 1e-7)
    for method in ("LSODA", "DOP853", "Radau"):
        assert np.allclose(
            fitted_model.simulate([2, 1], T, method=method), solve_ode(compute_spring_derivatives, [2, 1]), atol=1e-5
        )


def test_simulation_accepts_reversed_time_timestamps_and_named_states(fitted_model):
    forward = fitted_model.simulate({"v": 1, "x": 2}, 1.7e9 + T)
    assert np.allclose(fitted_model.simulate(forward[-1], T[::-1])[-1], [2, 1], atol=1e-4)


def test_uneven_shuffled_trajectories_with_a_gap_and_a_duplicate_are_fitted():
    rng = np.random.default_rng(1)
    times = [np.sort(np.r_[rng.uniform(0, 3, 120), rng.uniform(5, 8, count)]) for count in (100, 150)]
    trajectories = [
        solve_ode(compute_spring_derivatives, x0, t) for x0, t in zip(([1, 0], [-1, 3]), times, strict=True)
    ]
    orders = [np.append(rng.permutation(len(t)), 0) for t in times]
    X, t = ([array[order] for array, order in zip(arrays, orders, strict=True)] for arrays in (trajectories, times))
    assert_equations_match(fit_model(X, t), compute_spring_derivatives, 1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_noisy_samples_are_fitted_in_the_weak_form(seed):
    model = fit_model(add_noise(solve_ode(compute_spring_derivatives, [1, 0]), 0.01, seed), T[1])
    assert model.model_.method == "weak form"
    assert_equations_match(model, compute_spring_derivatives, 0.02)


def test_discontinuous_control_is_fitted_and_simulated():
    def compute_control(t):
        return np.sign(np.sin(1.3 * t + 0.1)) + 0.5 * np.cos(3 * t)

    X = solve_ode(lambda t, x: [-2 * x[0] + 3 * compute_control(t)], [1.0])
    model = fit_model(X, u=compute_control(T))
    assert np.allclose(model.predict([[10.0], [0.0]], u=[0.0, 10.0]), [[-20], [30]], atol=1e-5)
    assert np.allclose(model.simulate([1.0], T, compute_control), X, atol=1e-4)
    assert np.allclose(model.simulate([1.0], T, compute_control(T)), X, atol=0.1)
    with pytest.raises(InputError, match="u must give u0"):
        model.simulate([1.0], T)


@pytest.mark.parametrize(("noise_level", "tolerance"), [(0, 1e-5), (0.01, 0.02)])
@pytest.mark.parametrize("run_length", [1, 5, 100])
@pytest.mark.parametrize("matrix", [[[-2, 3]], [[0, 1, 0], [-4.137, -0.5, 2.03]]], ids=["lag", "spring"])
def test_held_control_is_fitted_and_simulated(matrix, run_length, noise_level, tolerance):
    matrix, t, u = np.array(matrix), 0.02 * np.arange(600), make_step_control(run_length, 600)
    X = solve_controlled_ode(lambda x, control: matrix @ [*x, control], np.ones(len(matrix)), u, t[1])
    model = fit_model(add_noise(X, noise_level), t, u=u)
    points = np.random.default_rng(0).uniform(-60, 60, (50, matrix.shape[1]))
    assert np.abs(model.predict(points[:, :-1], points[:, -1]) - points @ matrix.T).max() < 180 * tolerance
    assert np.allclose(model.simulate(X[0], t[:120], u[:120]), X[:120], atol=tolerance)


def test_nonlinear_term_is_recovered_with_a_fast_control_and_noise():
    u = make_step_control(1, 1000, 0, 2)
    X = solve_controlled_ode(lambda x, control: 3 * control**2 - 2 * np.sqrt(x), [3], u, 0.02)
    model = fit_model(add_noise(X, 0.01), 0.02, None, u=u)
    assert np.allclose(model.predict([[100.0], [0.0]], u=[0.0, 10.0]), [[-20], [300]], rtol=0.02)


@pytest.mark.parametrize(("noise_level", "tolerance"), [(0, 1e-6), (0.01, 0.02)])
def test_smooth_control_is_not_held(noise_level, tolerance):
    def compute_control(t):
        return np.sin(1.3 * t) + 0.5 * np.cos(3 * t)

    X = solve_ode(lambda t, x: [-2 * x[0] + 3 * compute_control(t)], [1.0])
    model = fit_model(add_noise(X, noise_level), u=compute_control(T))
    assert np.allclose(model.predict([[10.0], [0.0]], u=[0.0, 10.0]), [[-20], [30]], rtol=tolerance)
    assert np.allclose(model.simulate([1.0], T, compute_control(T)), X, atol=max(tolerance, 1e-3))
    # A piecewise constant `u` is held even if the control was smooth in the fit.
    assert model.simulate([0.0], [0, 1, 2], [0, 1, 1])[1] == pytest.approx(0, abs=1e-6)


def test_noisy_equations_have_rounded_constants_and_round_trip_through_text():
    X = add_noise(solve_ode(lambda _, x: [x[1], -4.137 * x[0] - 0.3456 * x[1]], [1, 0]), 0.01)
    model = fit_model(X)
    for formula in (formula for front in model.front_ for formula in front):
        assert np.array_equal(vgp.Expression.parse(str(formula), formula.names)(X), formula(X))
    constants = [node for node in model.expression_[1].nodes if isinstance(node, float)]
    assert constants
    assert all(float(f"{constant:.7g}") == constant for constant in constants)


@pytest.mark.slow
def test_warm_start_equals_one_longer_fit():
    X = add_noise(solve_ode(compute_spring_derivatives, [1, 0]), 0.01)
    model = SymbolicDynamics(generations=10, random_state=0, warm_start=True).fit(X, T).fit(X, T)
    assert [run.generation for run in model.runs_.values()] == [20, 20]
    assert model.front_ == fit_model(X, generations=20).front_
    with pytest.raises(InputError, match="other data"):
        model.fit(2 * X, T)


@pytest.mark.slow
def test_warm_start_extends_the_default_budget():
    u = make_step_control(1, len(T))
    X = add_noise(solve_controlled_ode(lambda x, control: 3 * control - 2 * x, [1], u, T[1]), 0.01)
    model = SymbolicDynamics(random_state=0, warm_start=True).fit(X, T, u)
    generations = model.runs_["dx0/dt"].generation + 5
    model.set_params(generations=generations).fit(X, T, u)
    assert model.front_ == fit_model(X, generations=generations, u=u).front_


def test_given_derivatives_are_used_unchanged(backend):
    X = np.random.default_rng(0).uniform(1, 2, (40, 2))
    model = SymbolicDynamics(generations=5, backend=backend, random_state=0).fit(
        X, 1.0, derivatives=X[:, ::-1] * [1, -3]
    )
    assert_equations_match(model, lambda _, x: [x[1], -3 * x[0]], 1e-9)


def test_term_with_a_relatively_small_coefficient_is_retained():
    def compute_stiff_derivatives(_, x):
        return [x[1], -1e4 * x[0] - 0.01 * x[1]]

    t = np.linspace(0, 0.3, 601)
    model = fit_model(solve_ode(compute_stiff_derivatives, [1, 0], t), t)
    assert np.allclose(model.predict(np.eye(2))[:, 1], [-1e4, -0.01], rtol=1e-3)


@pytest.mark.parametrize("method", ["LSODA", "RK45", "BDF"])
def test_diverging_simulation_reports_the_time(method):
    t = np.linspace(0, 0.8, 200)
    with pytest.raises(vgp.Diverged, match=r"diverged at t = (1|0\.9999)") as raised:
        fit_model(1 / (1 - t), t).simulate([1.0], np.arange(0, 2, 0.3), method=method)
    error = pickle.loads(pickle.dumps(raised.value))
    assert error.time == pytest.approx(1, abs=1e-4)
    assert np.allclose(error.X[:, 0], 1 / (1 - np.array([0, 0.3, 0.6, 0.9])), rtol=1e-5)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_fit_is_scale_invariant(scale):
    assert_equations_match(
        fit_model(scale * solve_ode(compute_spring_derivatives, [1, 0]), 1.7e9 + np.arange(321) / 32),
        lambda t, x: np.multiply(compute_spring_derivatives(t, x), 0.8),
        1e-6,
    )


def test_constant_state_has_zero_derivative():
    model = fit_model(np.column_stack((np.exp(-T), np.full(len(T), 0.1))))
    assert np.allclose(model.predict([[5, 0.1]]), [[-5, 0]])


def test_max_size_and_operators_are_respected():
    X = solve_ode(compute_spring_derivatives, [1, 0])
    model = SymbolicDynamics(generations=3, max_size=5, operators=["+", "*"], random_state=0).fit(X, T)
    for formula in (formula for front in model.front_ for formula in front):
        assert formula.size <= 5
        assert {node.name for node in formula.nodes if hasattr(node, "name")} <= {"add", "mul"}


def test_loaded_model_predicts_simulates_and_selects(fitted_model, tmp_path):
    fitted_model.save(tmp_path / "model.json")
    loaded = vgp.load(tmp_path / "model.json")
    assert loaded.equations_ == fitted_model.equations_
    assert np.array_equal(loaded.simulate([1, 0], T), fitted_model.simulate([1, 0], T))
    assert np.allclose(loaded.predict(pd.DataFrame({"v": [2.0], "x": [0.0]})), [[2, -0.6]])
    assert loaded.choose(0, "v").expression_ == [fitted_model.expression_[0], fitted_model.front_[1][0]]


def test_report_and_phase_plot_show_the_simulation(fitted_model, tmp_path):
    X = solve_ode(compute_spring_derivatives, [1, 0])
    sampled, simulated = fitted_model.plot_phase(X, T, ax=Figure().add_subplot()).lines
    assert np.allclose(sampled.get_xydata(), simulated.get_xydata()[:-1:2], atol=1e-3)  # the line has midpoints too
    fitted_model.write_report(tmp_path / "report.html", X, T)
    assert "v against x" in (tmp_path / "report.html").read_text("utf-8")


def test_orbit_of_a_long_coarse_record_is_smooth():
    t = np.arange(1500.0)
    X = np.column_stack((np.sin(t), np.cos(t)))
    model = SymbolicDynamics(form={"x0": "x1", "x1": "-x0"}).fit(X[:60], t[:60])
    points = model.plot_phase(X, t, ax=Figure().add_subplot()).lines[1].get_xydata()[:-1]
    assert len(points) <= 6000
    assert np.linalg.norm((points[1:] + points[:-1]) / 2, axis=1).min() > 0.99  # the midpoints of the chords


@pytest.mark.parametrize(
    ("X", "t", "fit_arguments", "message"),
    [
        (np.ones((5, 2)), 0.1, {}, "needs 8 samples"),
        (np.ones((20, 2)), np.arange(19), {}, "each of 20 samples"),
        (np.ones((20, 2)), -1, {}, "must be positive"),
        (np.arange(20.0), np.arange(20) // 2, {}, "time 0 occurs twice"),
        (np.r_[np.ones(19), np.inf], 1, {}, "'x0' holds inf at row index 19"),
        ([np.ones((20, 2)), np.ones((20, 3))], 1, {}, "a column for each of x0, x1"),
        ([np.ones((20, 2))] * 2, [np.arange(20)] * 3, {}, "each of the 2 trajectories"),
        (np.ones((20, 2)), 1, {"u": np.ones(19)}, "u has 19 rows"),
        (np.ones((20, 2)), 1, {"derivatives": np.ones(20)}, "shape of X"),
        (np.ones((20, 2)), 1, {"names": ["a"]}, "1 names for 2"),
        (pd.DataFrame({"x": ["a"] * 20}), 1, {}, "Column 'x' must hold real numbers"),
    ],
)
def test_invalid_input_raises(X, t, fit_arguments, message):
    with pytest.raises(InputError, match=message):
        fit_model(X, t, **fit_arguments)


@pytest.mark.slow
@pytest.mark.parametrize(("noise_level", "tolerance"), [(0, 1e-6), (0.01, 0.01)])
def test_lorenz_system_is_recovered(noise_level, tolerance):
    t = np.arange(0, 10, 0.01)
    model = fit_model(
        add_noise(solve_ode(compute_lorenz_derivatives, [-8, 7, 27], t), noise_level), t, generations=None
    )
    assert_equations_match(model, compute_lorenz_derivatives, tolerance)
    assert model.predict([[0, 1, 0]])[0, 1] == pytest.approx(-1, abs=0.1)  # the smallest term


@pytest.mark.parametrize(("noise_level", "method", "tolerance"), [(0, "splines", 1e-7), (0.01, "weak form", 2e-3)])
def test_long_trajectory_is_fitted(noise_level, method, tolerance):
    t = 0.02 * np.arange(250_000)
    model = fit_model(add_noise(np.column_stack((np.cos(2 * t), -2 * np.sin(2 * t))), noise_level), t)
    assert model.model_.method == method
    assert_equations_match(model, lambda _, x: [x[1], -4 * x[0]], tolerance)


@pytest.mark.slow
@pytest.mark.parametrize(("sample_count", "step", "noise_level"), [(20_000, 0.1, 0.07), (5000, 0.3, 0.014)])
def test_long_single_orbit_adds_no_noise_cancelling_terms(sample_count, step, noise_level):
    t = step * np.arange(sample_count)
    model = fit_model(add_noise(np.column_stack((np.sin(t), np.cos(t))), noise_level), t, generations=None)
    assert list(map(str, model.expression_)) == ["x1", "-x0"]


@pytest.mark.parametrize(("sample_count", "seed"), [(16, 0), (20, 1), (24, 3)])
def test_few_noisy_samples_are_not_interpolated(sample_count, seed):
    t = np.linspace(0, 1800, sample_count)
    model = fit_model(21.5 + 68 * np.exp(-t / 420) + np.random.default_rng(seed).normal(0, 0.2, sample_count), t)
    assert_equations_match(model, lambda _, x: (21.5 - x) / 420, 0.05)


def test_short_free_fall_recovers_both_equations():
    t = np.linspace(0, 4, 30)
    X = add_noise(np.column_stack((100 - 4.905 * t**2, -9.81 * t)), 0.01)
    assert_equations_match(fit_model(X, t), lambda _, x: [x[1], -9.81], 0.03)
