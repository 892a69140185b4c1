"""Selection and fitting of differential equations on the samples themselves."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

import vgp
from vgp import InputError, SymbolicDynamics

T = np.linspace(0, 12, 80)
PREDATION_FORM = {"x": "a*x - b*x*y", "y": "d*x*y - c*y"}
PREDATION_CONSTANTS = {"a": 1.13, "b": 0.42, "d": 0.27, "c": 0.86}


def solve_ode(compute_derivatives, x0, t=T, **options):
    return solve_ivp(
        lambda _, x: compute_derivatives(*x), t[[0, -1]], x0, t_eval=t, rtol=1e-10, atol=1e-12, **options
    ).y.T


def solve_predation(a, b, d, c, x0=4.0, y0=1.5):
    return solve_ode(lambda x, y: [a * x - b * x * y, d * x * y - c * y], [x0, y0], method="DOP853")


PREDATION = solve_predation(**PREDATION_CONSTANTS)


def add_noise(X, std, seed=0):
    return X + std * np.random.default_rng(seed).normal(size=np.shape(X))


def fit_model(X, t=T, **parameters):
    names = list("xyz"[: np.shape(X[0] if isinstance(X, list) else X)[1]])
    return SymbolicDynamics(random_state=0, **{"generations": 2} | parameters).fit(X, t, names=names)


def assert_matches(model, texts, tolerance):
    """Compare far outside the data, where a wrong term dominates."""
    states = model.model_.states
    points = np.random.default_rng(0).uniform(-40, 40, (50, len(states)))
    for formula, text in zip(model.expression_, texts, strict=True):
        expected = vgp.Expression.parse(text, states)(points)
        assert np.abs(formula(points) - expected).max() <= tolerance * np.abs(expected).max(), str(formula)


def assert_is_predation(model, tolerance=0.06):
    assert_matches(model, ["1.13*x - 0.42*x*y", "0.27*x*y - 0.86*y"], tolerance)


@pytest.mark.parametrize("seed", range(3))
def test_logistic_growth_is_found_under_proportional_noise(seed):
    t = np.linspace(0, 10, 150)
    X = solve_ode(lambda x: [1.7 * x - 0.35 * x**2], [0.1], t)
    assert_matches(fit_model(add_noise(X, 0.05 * X, seed), t, generations=None), ["1.7*x - 0.35*x**2"], 0.05)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "t",
    [np.linspace(0.25, 2.75, 11), np.array([0.25, 0.5, 0.75, 1, 1.25, 2, 3, 4, 5, 6, 8]), np.array([0, 0.5, 1, 2])],
    ids=["even", "uneven", "four samples"],
)
def test_decay_is_found_in_short_runs(t, seed):
    X = np.linspace(1, 4, 6)[:, None, None] * np.exp(-1.6 * t)[:, None]
    assert_matches(fit_model(list(add_noise(X, 0.05 * X, seed)), t, generations=None), ["-1.6*x"], 0.03)


@pytest.mark.parametrize("rtol", [1e-4, 1e-6, 1e-8, 1e-10])
def test_errors_of_the_solver_add_no_term(rtol):
    t = np.linspace(0, 10, 150)
    X = solve_ivp(lambda _, x: 0.23 * x, (0, 10), [4.78], "LSODA", t, rtol=rtol, atol=rtol).y.T
    model = fit_model(X, t, generations=20)
    assert model.expression_[0].size == 3
    assert_matches(model, ["0.23*x"], 1e-3)


def test_coarsely_sampled_chaos_is_found():
    t = np.linspace(0, 12, 200)
    X = solve_ode(lambda x, y, z: [9 * (y - x), x * (31 - z) - y, x * y - 2.4 * z], [-5, 3, 20], t, method="DOP853")
    assert_matches(fit_model(add_noise(X, 0.3), t), ["9*(y - x)", "x*(31 - z) - y", "x*y - 2.4*z"], 0.03)


def test_stiff_form_is_fitted_on_a_logarithmic_schedule():
    t = np.append(0, np.geomspace(1e-4, 10, 60))
    X = solve_ode(lambda x, y: [-0.37 * x, 1400 * (x - y)], [2, 0], t, method="Radau")
    model = fit_model(add_noise(X, 0.01), t, form={"x": "-a*x", "y": "k*(x - y)"})
    assert [model.constants_[name].value for name in "ak"] == pytest.approx([0.37, 1400], rel=0.03)


@pytest.mark.parametrize("seed", [1, 3])
def test_robertson_rates_are_fitted_without_starting_values(seed):
    def compute_derivatives(x, y, z):
        return [1e4 * y * z - 0.04 * x, 0.04 * x - 1e4 * y * z - 3e7 * y**2, 3e7 * y**2]

    t = np.append(0, np.geomspace(1e-4, 100, 80))
    X = solve_ode(compute_derivatives, [1, 0, 0], t, method="LSODA")
    form = {"x": "b*y*z - a*x", "y": "a*x - b*y*z - c*y**2", "z": "c*y**2"}
    model = fit_model(add_noise(X, 0.01 * X, seed), t, form=form)
    assert [model.constants_[name].value for name in "abc"] == pytest.approx([0.04, 1e4, 3e7], rel=0.02)


def test_control_that_jumps_between_samples_adds_no_term():
    def compute_control(time):
        return np.array([0.3, 1.8, 0.7, 2.3, 1.1])[np.int_(time / 6.13)]

    t = np.linspace(0, 30, 300)
    X = solve_ivp(lambda time, x: compute_control(time) - 0.7 * x, (0, 30), [2], t_eval=t, max_step=0.02).y.T
    model = SymbolicDynamics(generations=2, random_state=0).fit(add_noise(X, 0.02), t, compute_control(t))
    np.testing.assert_allclose(model.predict([[40], [0]], u=[0, 40]), [[-28], [40]], rtol=0.02)


def test_selection_runs_on_every_back_end(backend, monkeypatch):
    monkeypatch.setattr(backend, "min_array_values", 0, raising=False)  # a GPU would leave these few rows to NumPy
    X = add_noise(np.exp(-0.3 * T)[:, None], 0.01)
    actual, expected = (fit_model(X, generations=0, backend=each).constants_["c1"] for each in (backend, "numpy"))
    assert actual[:2] == pytest.approx(expected[:2], rel=1e-3)


@pytest.mark.parametrize("scale", [1e-200, 1e156])
def test_states_whose_squares_are_not_representable_are_fitted(scale):
    model = fit_model(scale * add_noise(3 - 2 * np.exp(-0.37 * T)[:, None], 0.005))
    np.testing.assert_allclose(model.predict([[0], [40 * scale]]) / scale, [[1.11], [-13.69]], rtol=0.02)
    assert model.simulate([scale], T)[-1] / scale == pytest.approx(2.976, rel=0.01)


def test_states_measured_at_alternate_times_are_fitted(tmp_path):
    X = add_noise(PREDATION, 0.05)
    X[::2, 0] = X[1::2, 1] = np.nan
    model = fit_model(X)
    assert_is_predation(model)
    model.write_report(tmp_path / "report.html", X, T)
    assert "R² of simulated y" in (tmp_path / "report.html").read_text("utf-8")
    with pytest.raises(InputError, match="'y' is missing in every"):
        fit_model(PREDATION * [1, np.nan])


def test_isolated_outliers_do_not_change_the_equations():
    X = add_noise(PREDATION, 0.05)
    X[[17, 52], [0, 1]] += 4
    assert_is_predation(model := fit_model(X))
    assert {state: rows.tolist() for state, rows in model.outliers_.items()} == {"x": [17], "y": [52]}


@pytest.mark.parametrize("std", [0, 0.05])
def test_gross_errors_are_excluded_and_named(std, tmp_path):
    X = add_noise(PREDATION, std)
    X[[0, 31], [0, 1]] = -999, 100 * X[31, 1]
    fit_model(X).save(tmp_path / "model.json")
    model = vgp.load(tmp_path / "model.json")
    assert_is_predation(model)
    assert {state: rows.tolist() for state, rows in model.outliers_.items()} == {"x": [0], "y": [31]}


def test_form_agrees_with_least_squares_around_a_solver():
    X = add_noise(PREDATION, 0.15)
    model = fit_model(X, form=PREDATION_FORM)
    solution = least_squares(lambda p: (solve_predation(*p) - X).ravel(), [*PREDATION_CONSTANTS.values(), 4, 1.5])
    errors = np.sqrt(np.diag(np.linalg.inv(solution.jac.T @ solution.jac)) * 2 * solution.cost / (X.size - 6))[:4]
    assert list(model.constants_) == list(PREDATION_CONSTANTS)
    values, model_errors, _ = zip(*model.constants_.values(), strict=True)
    assert (np.abs(values - solution.x[:4]) < 0.2 * errors).all()  # each state has its own noise level in the model
    np.testing.assert_allclose(model_errors, errors, rtol=0.15)


def test_band_matches_sampling_of_the_constants_and_is_saved(tmp_path):
    model = fit_model(add_noise(np.exp(-0.3 * T)[:, None], 0.02), form="dx/dt = -k*x; k=1")
    model.save(tmp_path / "model.json")
    low, high = vgp.load(tmp_path / "model.json").simulate_interval({"x": 2}, T, level=0.9)
    value, error, _ = model.constants_["k"]
    rates = np.random.default_rng(0).normal(value, error, (20_000, 1))
    expected_low, expected_high = np.quantile(2 * np.exp(-rates * T), [0.05, 0.95], axis=0)
    np.testing.assert_allclose((high - low)[:, 0], expected_high - expected_low, rtol=0.05)
    np.testing.assert_allclose((high + low) / 2, model.simulate([2], T))


@pytest.mark.parametrize("has_derivatives", [False, True])
def test_constant_is_shared_between_equations(has_derivatives):
    X = solve_ode(lambda x, y: [-0.43 * x, 0.43 * x - 0.21 * y], [5, 0])
    derivatives = add_noise(X @ [[-0.43, 0.43], [0, -0.21]], 0.03) if has_derivatives else None
    model = SymbolicDynamics(form="dx/dt = -k*x; dy/dt = k*x - m*y", random_state=0)
    model.fit(X if has_derivatives else add_noise(X, 0.03), T, derivatives=derivatives, names=["x", "y"])
    assert model.predict([[1, 0]]).sum() == 0
    assert_matches(model, ["-0.43*x", "0.43*x - 0.21*y"], 0.02)


@pytest.mark.parametrize("has_derivatives", [False, True])
def test_shared_constant_stays_within_its_bounds(has_derivatives):
    X = solve_ode(lambda x, y: [-0.43 * x, 0.43 * x - 0.21 * y], [5, 0])
    X, derivatives = (X, X @ [[-0.43, 0.43], [0, -0.21]]) if has_derivatives else (add_noise(X, 0.03), None)
    bounded, fixed = (
        SymbolicDynamics(form=f"dx/dt = -{k}*x; dy/dt = {k}*x - m*y{bounds}", random_state=0)
        .fit(X, T, derivatives=derivatives, names=["x", "y"])
        .predict(np.eye(2))
        for k, bounds in (("k", "; 0 < k < 0.42"), ("0.42", ""))
    )
    assert bounded[0, 0] >= -0.42
    np.testing.assert_allclose(bounded, fixed, rtol=2e-3)


def test_unidentifiable_constants_have_infinite_errors():
    model = fit_model(add_noise(1 + np.exp(-0.3 * T)[:, None], 0.02), form={"x": "c - a*b*x"})
    assert [np.isinf(model.constants_[name].error) for name in "abc"] == [True, True, False]


def test_partial_form_leaves_the_other_equation_to_the_search():
    model = fit_model(add_noise(PREDATION, 0.05), form={"x": PREDATION_FORM["x"]})
    assert_is_predation(model)
    assert list(model.constants_) == ["a", "b", "c1", "c2"]
    assert abs(model.constants_["c1"].value - 0.27) < 3 * model.constants_["c1"].error < 0.02
    with pytest.raises(InputError, match="no standard errors"):
        model.choose(0, "y").simulate_interval([4, 1.5], T)


def test_guess_supplies_a_term_that_the_dictionary_lacks():
    t = np.linspace(0, 40, 150)
    X = solve_ode(lambda x: [0.25 + 0.2 * np.sin(x**2)], [0], t)[:70]
    model = fit_model(add_noise(X, 0.01), t[:70], generations=0, guesses=[{"x": "a + b*sin(x**2)"}])
    assert_matches(model, ["0.25 + 0.2*sin(x**2)"], 0.03)


def test_constraints_apply_to_every_formula():
    X = add_noise(solve_ode(lambda x, y: [y, -2.3 * np.sin(x)], [2.5, 0]), 0.02)
    assert "sin" in str(fit_model(X).expression_[1])
    model = fit_model(X, max_size=20, constraints=vgp.Constraints(costs={"sin": 50}))
    assert not any("sin" in str(formula) for front in model.front_ for formula in front)


@pytest.mark.parametrize(("std", "tolerance"), [(0, 1e-4), (0.02, 0.05)])
def test_second_order_equation_is_found_from_positions(std, tolerance, tmp_path):
    t = np.linspace(0, 12, 150)
    X = add_noise(solve_ode(lambda x, v: [v, -3.3 * np.sin(x) - 0.24 * v], [2.6, 0], t)[:, :1], std)
    fit_model(X, t, order=2).save(tmp_path / "model.json")
    model = vgp.load(tmp_path / "model.json")
    assert list(model.equations_) == ["dx/dt", "dx_dot/dt"]
    assert_matches(model, ["x_dot", "-3.3*sin(x) - 0.24*x_dot"], tolerance)
    model.write_report(tmp_path / "report.html", X, t)
    assert "x_dot against x" in (tmp_path / "report.html").read_text("utf-8")


def test_second_order_form_fits_a_constant_acceleration():
    t = np.linspace(0, 3, 30)
    model = fit_model(add_noise(50 - 4.905 * t[:, None] ** 2, 0.1), t, order=2, form={"x_dot": "-g"})
    assert abs(model.constants_["g"].value - 9.81) < 3 * model.constants_["g"].error < 0.3


def test_front_is_ordered_and_balanced_selects_the_fitted_system():
    model = fit_model(add_noise(PREDATION, 0.05))
    for equation in model.model_.equations:
        assert len(equation.front) > 1
        assert (np.diff(equation.sizes) > 0).all()
        assert (np.diff(equation.losses) < 0).all()
        assert equation.select_formula("balanced").chosen == equation.chosen
        assert equation.losses[equation.chosen] == pytest.approx(0.05**2, rel=0.4)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"form": {"z": "a*x"}}, "gives dz/dt, but the states are"),
        ({"form": "a*x"}, "such as 'dx/dt = FORMULA'"),
        ({"form": "dx/dt = a*x; dx/dt = b"}, "dx/dt twice"),
        ({"form": "dx/dt = a*x; q=2"}, "'q=2' in form"),
        ({"form": {"x": 3}}, "must be text"),
        ({"guesses": ["a*x"]}, "A guess must map states"),
        ({"order": 3}, "order must be 1 or 2"),
        ({"order": 2, "form": {"x": "a*x"}}, "form gives dx_dot/dt"),
    ],
)
def test_invalid_prior_knowledge_raises(parameters, message):
    with pytest.raises(InputError, match=message):
        fit_model(PREDATION, **parameters)


def test_expired_time_limit_still_fits_the_integral_form():
    X = add_noise(np.column_stack((np.sin(T), np.cos(T))), 0.02)
    assert_matches(fit_model(X, generations=None, time_limit=0), ["y", "-x"], 0.02)


def test_system_without_constants_has_a_band_of_zero_width():
    model = fit_model(add_noise(np.column_stack((np.sin(T), np.cos(T))), 0.02))
    assert model.constants_ == {}
    np.testing.assert_array_equal(*model.simulate_interval([0, 1], T))


def test_imprecise_rate_is_not_rounded_to_one():
    t = np.linspace(0, 2, 40)
    model = fit_model(add_noise(np.exp(-1.05 * t)[:, None], 0.12, seed=1), t)
    ((value, error, _),) = model.constants_.values()
    assert error > 0.05
    assert abs(abs(value) - 1) < 2 * error
