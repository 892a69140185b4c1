import numpy as np
import pytest
from scipy.optimize import curve_fit, minimize

import vgp
from vgp.expressions.templates import FormulaTemplate
from vgp.tasks.all_rows_fit import refit_on_all_rows
from vgp.tasks.settings import Settings


def compute_decay(X, amplitude, rate):
    return amplitude * X[:, 0] * np.exp(-rate * X[:, 1])


def make_dataset(row_count, amplitude=2.53, noise=0.5):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 3, (row_count, 2))
    return X, compute_decay(X, amplitude, 0.73) + rng.normal(0, noise, row_count)


def fit_reference(X, y, **options):
    """Return the least-squares constants and their standard errors."""
    constants, covariance = curve_fit(compute_decay, X, y, [2.5, 0.7], **options)
    return constants, np.sqrt(np.diag(covariance))


def refit_form(problem, starts, is_round=False, form="a*x0*exp(-k*x1)"):
    return refit_on_all_rows(problem, FormulaTemplate.parse(form, problem.names), np.array(starts), np.array(is_round))


def test_tiles_give_the_weighted_least_squares_solution(backend):
    X, y = make_dataset(700)
    backend.tile_rows, backend.min_array_values = 256, 0
    weights = np.random.default_rng(1).uniform(0.5, 2, len(y))
    expected, errors = fit_reference(X, y, sigma=weights**-0.5)
    actual = refit_form(Settings(backend=backend).problem(X, y, weights), [2.2, 0.6])
    assert (np.abs(actual - expected) < 0.3 * errors).all()


def test_absolute_error_reaches_its_minimum():
    X, y = make_dataset(20_000)
    y += np.random.default_rng(1).exponential(0.3, len(y))

    def compute_loss(constants):
        return np.abs(compute_decay(X, *constants) - y).mean()

    minimum = minimize(compute_loss, [2.5, 0.7], method="Nelder-Mead", options={"xatol": 1e-6, "fatol": 1e-10}).fun
    actual = refit_form(Settings(loss="mae").problem(X, y), fit_reference(X, y)[0])
    assert len(y) * np.log(compute_loss(actual) / minimum) < 1


@pytest.mark.parametrize(("amplitude", "keeps_round_value"), [(2.5, True), (2.6, False)])
def test_a_round_constant_is_kept_unless_the_rows_reject_it(amplitude, keeps_round_value):
    X, y = make_dataset(20_000, amplitude)
    actual = refit_form(Settings().problem(X, y), [2.5, 0.71], [True, False])
    assert (actual[0] == 2.5) == keeps_round_value
    np.testing.assert_allclose(actual, [amplitude, 0.73], atol=0.015)


def test_bounds_are_respected():
    problem = Settings().problem(*make_dataset(2000))
    assert refit_form(problem, [2.3, 0.7], form="a*x0*exp(-k*x1); 0 < a < 2.4")[0] <= 2.4


def test_the_exponent_of_a_negative_base_stays_an_integer():
    rng = np.random.default_rng(0)
    x = rng.uniform(-0.2, 2, 2000)
    problem = Settings().problem(x[:, None], 3 * np.abs(x) ** 4.05 + rng.normal(0, 0.01, len(x)))
    expected = np.linalg.lstsq(x[:, None] ** 4, problem.objective.target)[0].item()
    np.testing.assert_allclose(refit_form(problem, [3.0, 4.0], [False, True], "a*x0**n"), [expected, 4], rtol=1e-6)


@pytest.mark.parametrize("options", [{}, {"loss": "mse"}, {"units": vgp.Units(["m", "1"], "m")}])
def test_the_selected_formula_of_a_long_table_has_the_precision_that_it_reports(options):
    X, y = make_dataset(50_000)
    model = vgp.SymbolicRegressor(vgp.Terms(sample_rows=1000), generations=12, random_state=0, **options).fit(X, y)
    expected, errors = fit_reference(X, y)
    values, reported_errors = np.abs([estimate[:2] for estimate in model.constants_.values()]).T
    assert (np.abs(values - expected) < 0.5 * errors).all()
    np.testing.assert_allclose(reported_errors, errors, rtol=0.05)


def test_a_family_of_the_catalogue_is_fitted_to_all_rows():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 5, 100_000)
    y = 213 * x / (0.63 + x) + rng.normal(0, 20, len(x))
    expected, covariance = curve_fit(lambda x, a, b: a * x / (b + x), x, y, [200, 1])
    model = vgp.SymbolicRegressor(generations=3, random_state=0).fit(x[:, None], y)
    (family,) = (each for each in model.alternatives_ if each.name == "Michaelis-Menten")
    values = [estimate.value for estimate in family.constants.values()]
    assert (np.abs(values - expected) < 0.5 * np.sqrt(np.diag(covariance))).all()


def test_another_formula_reports_the_precision_of_the_sample():
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 2, (50_000, 3))
    y = 3.3 * X[:, 0] + 0.7 * X[:, 1] * X[:, 2] + rng.normal(0, 0.3, len(X))
    model = vgp.SymbolicRegressor(vgp.Terms(sample_rows=1000), generations=3, random_state=0).fit(X, y).choose(0)
    (constant,) = model.constants_.values()
    assert constant.error == pytest.approx(y.std() / np.sqrt(1000), rel=0.05)


def test_beyond_the_limit_of_the_refit_the_errors_are_those_of_its_sample(monkeypatch):
    for module in ("all_rows_fit", "uncertainty"):
        monkeypatch.setattr(f"vgp.tasks.{module}.MAX_REFIT_ROWS", 10_000)
    X, y = make_dataset(40_000)
    model = vgp.SymbolicRegressor(vgp.Terms(sample_rows=1000), generations=12, random_state=0).fit(X, y)
    np.testing.assert_allclose(
        [each.error for each in model.constants_.values()], 2 * fit_reference(X, y)[1], rtol=0.05
    )


def test_the_search_runs_even_if_the_final_passes_need_the_whole_time_limit(monkeypatch):
    monkeypatch.setattr("vgp.search.terms.algorithm._REFIT_SECONDS_PER_ROW", 1000.0)
    model = vgp.SymbolicRegressor(generations=2, time_limit=1000, random_state=0).fit(*make_dataset(100))
    assert [run.generation for run in model.runs_.values()] == [2]
