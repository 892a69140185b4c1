"""The inference of the error model, through the estimator."""

import pickle

import numpy as np
import pytest
from scipy.optimize import curve_fit

import vgp
from vgp.search.noise_search import NoiseSearch, NoiseSearchState
from vgp.search.pareto import ParetoFront
from vgp.search.row_weighting import RowWeighting
from vgp.search.subsearch import Subsearch
from vgp.tasks.settings import Settings

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 5, (200, 2))
EXACT = 3 * X[:, 0] + 2 * X[:, 1]
NOISE = RNG.normal(size=200)
Y = EXACT + 0.2 * NOISE


def fit_model(X, y, generations=9, fit_options=None, **options):
    return vgp.SymbolicRegressor(generations=generations, random_state=0, **options).fit(X, y, **(fit_options or {}))


def replace_cells(array, index, value):
    changed = array.copy()
    changed[index] = value
    return changed


CONTAMINATED = {
    "missing_value_code": (X, replace_cells(Y, 7, -999), [7]),
    "wrong_unit": (X, replace_cells(Y, 7, 100 * Y[7]), [7]),
    "wrong_input": (replace_cells(X, (7, 0), -999), Y, [7]),
    "within_the_range": (X, replace_cells(Y, slice(10), np.where(Y[:10] > 15, Y[:10] - 6, Y[:10] + 6)), [*range(10)]),
    "exact": (X, replace_cells(EXACT, 7, 0), [7]),
}


@pytest.mark.parametrize("form", [None, "p*x0 + q*x1"])
@pytest.mark.parametrize("case", CONTAMINATED)
def test_outliers_are_named_and_do_not_affect_the_formula(case, form):
    inputs, y, expected_rows = CONTAMINATED[case]
    model = fit_model(inputs, y, form=form)
    assert model.outliers_.tolist() == expected_rows
    assert model.expression_.size == 7
    np.testing.assert_allclose(model.predict(X), EXACT, atol=0.1)
    assert model.noise_model_.constant_std == pytest.approx(0 if case == "exact" else 0.2, abs=0.02)


def test_row_of_high_leverage_does_not_mask_itself():
    t = X[:, :1] - 1
    y = replace_cells(8 * np.exp(-0.6 * t[:, 0]) * (1 + 0.02 * NOISE), 1, -999)
    model = fit_model(replace_cells(t, (0, 0), -4), y, generations=None, form="a*exp(-b*x0)")
    assert model.outliers_.tolist() == [0, 1]
    assert model.constants_["b"].value == pytest.approx(0.6, rel=0.01)


def test_row_of_high_leverage_is_omitted_while_relative_errors_are_explored():
    t = 1.25 * (X[:100, :1] - 1)
    y = 8 * np.exp(-0.6 * t[:, 0]) * (1 + 0.02 * NOISE[:100])
    t[:4, 0], y[:4] = [-2.5, 4.2, 4.3, 4.4], [1.7, 6.5, 60, 55]
    assert fit_model(t, y, generations=16, form="a*exp(-b*x0)").outliers_.tolist() == [0, 1, 2, 3]


def test_zero_in_a_positive_input_does_not_rule_out_a_quotient():
    y = X[:, 0] / X[:, 1] ** 2
    model = fit_model(replace_cells(X, (5, 1), 0), y + 0.01 * NOISE, generations=16)
    assert model.outliers_.tolist() == [5]
    np.testing.assert_allclose(model.predict(X), y, rtol=0.01)


def test_row_outside_the_domain_of_a_form_is_an_outlier():
    model = fit_model(replace_cells(X, (3, 0), -999), 2 * np.log(X[:, 0]) + 0.01 * NOISE, form="p*log(x0)")
    assert (model.outliers_.tolist(), model.constants_["p"].value) == ([3], pytest.approx(2, abs=0.01))


def test_constructed_features_ignore_an_outlier():
    y = replace_cells(X[:, 0] ** 2 / X[:, 1] + 0.05 * NOISE, 7, -999)
    features = vgp.SymbolicTransformer(generations=12, random_state=0).fit_transform(X, y)
    np.testing.assert_allclose(features, X[:, :1] ** 2 / X[:, 1:])


def test_clean_data_gives_the_least_squares_result():
    inferred, named = fit_model(X, Y), fit_model(X, Y, loss="mse")
    assert inferred.noise_model_.is_least_squares and not len(inferred.outliers_)
    assert (inferred.front_, inferred.model_.losses) == (named.front_, named.model_.losses)


def test_named_loss_is_used_as_named():
    y = CONTAMINATED["missing_value_code"][1]
    model = fit_model(X, y, form="p*x0 + q*x1", loss="mse")
    assert model.noise_model_ is None and not len(model.outliers_)
    np.testing.assert_allclose([each.value for each in model.constants_.values()], np.linalg.lstsq(X, y)[0])


def test_proportional_noise_does_not_hide_a_small_term():
    inputs = np.column_stack((3 * (X[:, 0] - 1), 2 * X[:, 1]))
    exact = inputs[:, 0] ** 4 / 5 + inputs[:, 1]
    model = fit_model(inputs, exact * (1 + 0.05 * NOISE), generations=24)
    np.testing.assert_allclose(model.predict(inputs), exact, rtol=0.03)
    assert model.noise_model_.relative_std == pytest.approx(0.05, rel=0.15)


def test_errors_and_intervals_use_the_inferred_variance():
    t = X[:, :1]
    exact = 80 * np.exp(-1.5 * t[:, 0])
    y = exact * (1 + 0.03 * NOISE)
    model = fit_model(t, replace_cells(y, 0, 500), form="a*exp(-b*x0)")
    values, covariance = curve_fit(lambda t, a, b: a * np.exp(-b * t), t[1:, 0], y[1:], [80, 1.5], exact[1:])
    assert model.outliers_.tolist() == [0]
    np.testing.assert_allclose([each.value for each in model.constants_.values()], values, rtol=1e-3)
    np.testing.assert_allclose(
        [each.error for each in model.constants_.values()], np.diag(covariance) ** 0.5, rtol=0.05
    )
    low, high = model.predict_interval(t)
    np.testing.assert_allclose((high - low) / exact, 2 * 1.96 * 0.03, rtol=0.15)


@pytest.mark.parametrize(
    "options",
    [
        {"units": vgp.Units({"x0": "kg", "x1": "m/s"}, "J")},
        {"constraints": vgp.Constraints(max_depth=4)},
        {"dtype": "float32", "guesses": ["k*x0*x1"]},
    ],
    ids=["units", "constraints", "guesses"],
)
def test_inference_combines_with_prior_knowledge(options):
    inputs = X**3
    exact = 0.5 * inputs[:, 0] * inputs[:, 1] ** 2
    y = replace_cells(exact * (1 + 0.02 * NOISE), 4, -999)
    model = fit_model(replace_cells(inputs, (9, 0), -999), y, generations=12, **options)
    assert model.outliers_.tolist() == [4, 9]
    np.testing.assert_allclose(model.predict(inputs), exact, rtol=0.01)


def test_sigma_is_kept_while_outliers_are_inferred():
    t = X[:, :1]
    exact = 80 * np.exp(-1.5 * t[:, 0])
    y = replace_cells(exact * (1 + 0.03 * NOISE), 0, 500)
    model = fit_model(t, y, form="a*exp(-b*x0)", fit_options={"sigma": 0.03 * exact})
    assert (model.outliers_.tolist(), model.noise_model_.relative_std) == ([0], 0)
    assert model.constants_["b"].error < 0.01
    assert model.model_.uncertainty.reduced_chi_squared == pytest.approx(1, abs=0.2)


def test_rows_that_a_short_term_explains_are_not_outliers():
    inputs = np.column_stack((X, np.arange(200) < 3))
    model = fit_model(inputs, X[:, 0] ** 2 / X[:, 1] + 500 * inputs[:, 2] + 0.05 * NOISE, generations=20)
    assert not len(model.outliers_)
    np.testing.assert_allclose(model.predict(inputs), X[:, 0] ** 2 / X[:, 1] + 500 * inputs[:, 2], atol=0.1)


def test_zero_inflated_target_has_its_outlier_excluded():
    y = np.maximum(3 * X[:, 0] - 11 + 0.2 * NOISE, 0)
    assert np.mean(y == 0) > 0.5
    model = fit_model(X, replace_cells(y, 3, 450), generations=30, catalogue=False)
    assert model.outliers_.tolist() == [3]
    assert model.score(X, y) > 0.97


@pytest.mark.parametrize(
    ("compute_target", "seed", "row", "value"),
    [
        (lambda x: 5 * np.exp(-0.3 * x), 3, 8, 0.0),
        (lambda x: 5 * np.exp(-0.3 * x), 6, 4, 11.0),
        (lambda x: 0.3 * x**2 + 1, 5, 10, 0.5),
    ],
)
def test_wrong_input_at_the_edge_of_a_short_table_is_an_outlier(compute_target, seed, row, value):
    x = np.linspace(1, 10, 14)
    y = compute_target(x) * np.random.default_rng(seed).normal(1, 0.02, len(x))
    model = fit_model(replace_cells(x, row, value)[:, None], y, generations=30)
    assert model.outliers_.tolist() == [row]
    np.testing.assert_allclose(model.predict(x[:, None]), compute_target(x), rtol=0.06)


def test_omitting_the_only_row_in_which_the_input_varies_leaves_a_constant():
    inputs, y = (np.arange(20.0) == 0)[:, None], 3 + NOISE[:20] + 50 * (np.arange(20) == 0)
    assert fit_model(inputs, y, generations=30).predict(inputs)[1] == pytest.approx(y[1:].mean(), rel=0.01)


def test_skewed_noise_keeps_the_conditional_mean():
    y = EXACT * np.random.default_rng(1).lognormal(-0.5, 1, 200)
    model = fit_model(X, y)
    assert model.noise_model_.is_least_squares
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.05)


def test_outlier_indices_refer_to_the_rows_as_given():
    rows = np.r_[199:-1:-1, 7]  # reversed, with a duplicate of the outlier
    weights = (rows != 150).astype(float)
    y = CONTAMINATED["missing_value_code"][1]
    model = fit_model(X[rows], y[rows], form="p*x0 + q*x1", fit_options={"sample_weight": weights})
    assert model.outliers_.tolist() == [192, 200]


def test_warm_start_and_threads_do_not_change_the_result(tmp_path):
    y = replace_cells(np.exp(X[:, 0] * 2) / X[:, 1] * (1 + 0.02 * NOISE), [3, 90], -999)
    expected = fit_model(X, y, generations=18)
    resumed = pickle.loads(pickle.dumps(fit_model(X, y, generations=9, warm_start=True, n_jobs=2)))
    assert resumed.set_params(generations=18).fit(X, y).model_ == expected.model_
    expected.save(tmp_path / "model.json")
    loaded = vgp.load(tmp_path / "model.json")
    assert (loaded.noise_model_, loaded.outliers_.tolist()) == (expected.noise_model_, [3, 90])
    np.testing.assert_array_equal(loaded.predict_interval(X), expected.predict_interval(X))


@pytest.mark.parametrize("seed", range(3))
def test_relative_loss_selects_the_accurate_formula_over_seven_decades(seed):
    temperatures = np.arange(0.0, 361, 20)[:, None]
    exact = np.exp(17.82 - 6932 / (temperatures[:, 0] + 262.8))
    model = vgp.SymbolicRegressor(generations=40, loss="relative", random_state=seed)
    model.fit(temperatures, exact * (1 + 0.03 * NOISE[:19]))
    assert model.losses_[model.model_.chosen] < 0.06


@pytest.mark.parametrize("formula", ["x0/(x1 - 2)", "x0/cos(x0*x1)"])
def test_exact_formula_with_poles_has_no_outliers(formula):
    y = vgp.Expression.parse(formula, ["x0", "x1"])(X)
    model = fit_model(X, y, generations=20)
    np.testing.assert_allclose(model.predict(X), y, rtol=1e-6)
    assert not len(model.outliers_)


def test_typical_row_is_fitted_when_only_the_reciprocal_is_smooth():
    inputs = np.random.default_rng(0).uniform(1, 3, (200, 4))
    y = vgp.Expression.parse("a/(b*cos(c*d)**2 + cos(c*d))", list("abcd"))(inputs)
    model = fit_model(inputs, y, generations=56)
    assert np.median(np.abs(model.predict(inputs) / y - 1)) < 0.15


def test_proportional_weights_span_the_permitted_range_of_the_target():
    t = np.append(X[:-1, 0], 290)[:, None]
    model = fit_model(t, np.exp(t[:, 0]) * (1 + 0.02 * NOISE), form="a*exp(b*x0); a=1; b=1")
    assert not len(model.outliers_)
    assert model.constants_["a"].value == pytest.approx(1, abs=0.01)


def test_formula_of_the_weighted_subsearch_is_delivered_if_it_needs_no_weights():
    problem = Settings(seed=0).problem(X, EXACT)

    def start_subsearch(text):
        formulas = vgp.Population.parse([text], problem.names)
        return Subsearch(None, ParetoFront(formulas, problem.compute_losses(formulas)), False, False, 0)

    weighting = RowWeighting(np.array([0]))
    state = NoiseSearchState(start_subsearch("5*x0"), start_subsearch("3*x0 + 2*x1"), weighting)
    formulas = NoiseSearch(vgp.GP()).finalize(problem, state, state.plain.front)
    assert problem.compute_losses(formulas).min() == 0


def test_rounding_error_of_the_largest_rows_does_not_hide_a_small_term():
    inputs = np.column_stack((np.geomspace(0.05, 40, 200), X[:, 1]))
    y = 2e-3 * inputs[:, 1] * np.expm1(inputs[:, 0])
    np.testing.assert_allclose(fit_model(inputs, y, generations=None).predict(inputs), y, rtol=1e-9)
