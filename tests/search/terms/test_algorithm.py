"""The `terms` algorithm from end to end, through `fit_regression`."""

from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest
from scipy.optimize import least_squares
from terms_context import make_inputs

from vgp import Expression, InputError, Terms
from vgp.evaluation import get_backend
from vgp.operators import Operator
from vgp.operators.losses import Loss
from vgp.tasks.fitting import fit_regression
from vgp.tasks.settings import Settings


def fit_dataset(X, y, weights=None, names=None, **settings):
    settings = Settings(**{"generations": 25, "seed": 0, **settings})
    return fit_regression(settings, settings.problem(X, y, weights, names))


def make_noisy_dataset(row_count=200, seed=0):
    X = make_inputs(3, row_count, -2, 2, seed)
    return X, np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + np.random.default_rng(seed + 1).normal(0, 0.3, row_count)


@pytest.mark.parametrize(
    "expected",
    [
        "6.674e-11*a*b/c**2",
        "1e+23*a",
        "-10000*a - 0.01*b",
        "a/sqrt(1 - (b/c)**2/36)",
        "a**0.8*b**0.35",
        "a/(exp(0.7*b/c) - 1)",
        "(a + b)/(a*b + c)",
        "a*sin(b) + c",
        "5*exp(-1.3*a) + 2*exp(-0.12*a)",
        "4000 + 1e-05*a*b",
        "2*sin(61*a + 0.4) + 0.3*b",
        "cos(37*a)*sin(11*b)",
        "5*exp(-40*(a - 2.1)**2) + 3*exp(-9*(a - 3.7)**2)",
        "abs(a - 2.3) + a + 2*c",
        "3*cos(0.7*a*b) + c**2 + 2*a",
    ],
)
def test_an_exact_formula_is_recovered_at_its_size_and_ends_the_search(expected):
    expected, X, X_outside = (
        Expression.parse(expected, ["a", "b", "c"]),
        make_inputs(3),
        make_inputs(3, low=2, high=8, seed=1),
    )
    model, run = fit_dataset(X, expected(X), names=expected.names, generations=150)
    np.testing.assert_allclose(model.predict(X_outside), expected(X_outside), rtol=1e-9)
    assert model.expression.size <= expected.size + 1
    assert run.ended == "solved"


def test_constants_are_rounded_despite_noise():
    X = make_inputs(2, 500)
    y = 2 * np.pi * np.sqrt(X[:, 0] / X[:, 1]) + np.random.default_rng(1).normal(0, 0.01, 500)
    assert str(fit_dataset(X, y)[0].expression) == f"{2 * np.pi}*sqrt(x0/x1)"


@pytest.mark.parametrize("seed", range(8))
def test_a_linear_target_gives_a_linear_formula(seed):
    X = make_inputs(1, seed=seed)
    assert str(fit_dataset(X, 1 + 0.5 * X[:, 0], seed=seed)[0].expression) == "0.5*x0 + 1"


def test_a_singularity_outside_the_rows_is_recovered():
    X = make_inputs(2)
    X[:, 0] += X[:, 1] - 0.5
    assert str(fit_dataset(X, 1 / (X[:, 0] - X[:, 1]))[0].expression) == "1/(x0 - x1)"


def test_timestamp_inputs_lose_no_precision():
    X = 1.7e9 + make_inputs(1, low=0, high=3600)
    y = 0.002 * (X[:, 0] - 1.7e9) + 20
    np.testing.assert_allclose(fit_dataset(X, y)[0].predict(X), y, rtol=1e-8)


def test_rounded_target_adds_no_terms():
    X = np.exp(make_inputs(2, low=0, high=7))
    y = np.array([float(f"{value:.6g}") for value in 3.7 * X[:, 0] ** 2 / X[:, 1]])
    assert f"{fit_dataset(X, y, generations=60)[0].expression:.4}" == "3.7*x0**2/x1"


@pytest.mark.parametrize(("row_count", "seed"), [(12, 0), (12, 1), (40, 2), (300, 3), (300, 4)])
def test_pure_noise_gives_a_constant(row_count, seed):
    rng = np.random.default_rng(seed)
    assert (
        fit_dataset(rng.normal(size=(row_count, 4)), rng.normal(size=row_count), generations=40)[0].expression.size == 1
    )


def test_the_front_is_ordered_and_its_losses_are_those_of_its_formulas():
    X, y = make_noisy_dataset()
    model, _ = fit_dataset(X, 4000 + 1e-3 * y)
    assert (np.diff([formula.size for formula in model.front]) > 0).all()
    assert (np.diff(model.losses) < 0).all()
    np.testing.assert_allclose(model.losses, [np.mean((f(X) - 4000 - 1e-3 * y) ** 2) for f in model.front], rtol=1e-6)
    assert all(Expression.parse(str(formula), formula.names) == formula for formula in model.front)


def test_the_chosen_constants_are_already_optimal():
    X, y = make_noisy_dataset(400)
    formula = fit_dataset(X, y, generations=40)[0].expression

    def compute_errors(constants):
        values = iter(constants.tolist())
        return Expression(tuple(next(values) if type(n) is float else n for n in formula.nodes), formula.names)(X) - y

    start = np.array([node for node in formula.nodes if type(node) is float])
    assert 2 * least_squares(compute_errors, start).cost > 0.98 * np.sum(compute_errors(start) ** 2)
    assert np.std(compute_errors(start)) < 0.32


@pytest.mark.parametrize("max_size", [1, 3, 7, 15])
def test_max_size_counts_every_node(max_size):
    X, y = make_noisy_dataset()
    model, _ = fit_dataset(X, y, max_size=max_size, generations=12)
    assert max(formula.size for formula in model.front) <= max_size
    assert max_size < 3 or model.losses[-1] < 0.5 * y.var()


@pytest.mark.parametrize("operators", [["+", "*"], ["+", "-", "*", "/"], ["+", "*", "tan", "max", "plog", "aq"]])
def test_only_the_given_operators_appear(operators):
    X = make_inputs(2)
    model, _ = fit_dataset(X, np.sqrt(X[:, 0]) / X[:, 1], operators=operators)
    used = {node for formula in model.front for node in formula.nodes if isinstance(node, Operator)}
    assert {operator.symbol or operator.name for operator in used} <= set(operators)
    assert model.losses[-1] < 0.05 * model.losses[0]


def test_operators_without_addition_are_rejected():
    with pytest.raises(InputError, match=r"needs \+ and \*"):
        fit_dataset(*make_noisy_dataset(), operators=["sin", "*"])


@pytest.mark.parametrize("scale", [1e-170, 1e200])
def test_a_target_whose_square_overflows_or_underflows_is_rejected(scale):
    with pytest.raises(InputError, match="Rescale"):
        fit_dataset(make_inputs(1), scale * make_inputs(1)[:, 0])


def test_irrelevant_columns_are_not_selected():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 1000))
    assert fit_dataset(X, 2 * X[:, 20] + 3 * X[:, 700] + rng.normal(0, 0.5, 300))[0].expression.size <= 9


def test_a_constant_target_gives_that_constant():
    for value in (0.0, 0.1):
        assert [str(formula) for formula in fit_dataset(make_inputs(2), np.full(200, value))[0].front] == [f"{value:g}"]


def test_constant_and_repeated_columns_are_ignored():
    x = make_inputs(1)
    assert str(fit_dataset(np.hstack((np.ones_like(x), x, x)), 3 * x[:, 0] ** 2)[0].expression) == "3*x1**2"
    assert fit_dataset(np.ones((20, 2)), np.arange(20.0))[0].predict(np.ones((1, 2))) == pytest.approx(9.5)


@pytest.mark.parametrize("seed", range(20))
def test_front_is_finite_for_extreme_magnitudes(seed):
    rng = np.random.default_rng(seed)
    row_count = 12 if seed % 2 else 1 + seed // 2
    X = rng.normal(size=(row_count, 3)) * 10.0 ** rng.integers(-30, 30, 3)
    model, _ = fit_dataset(X, np.exp(rng.uniform(0, 100, row_count)), generations=8, seed=seed)
    assert all(np.isfinite(formula(X)).all() for formula in model.front)


def test_noisy_fits_stay_finite_just_outside_the_data():
    rng = np.random.default_rng(0)
    X = np.column_stack((rng.integers(1, 200, 300), rng.uniform(1, 5, 300)))
    model, _ = fit_dataset(X, np.log(X[:, 0]) + X[:, 1] + rng.normal(0, 0.8, 300))
    assert np.isfinite(model.predict([[0, 3], [240, 0.5]])).all()


def test_rows_with_negligible_weight_are_ignored():
    X = make_inputs(1)
    is_weighted = np.arange(200) % 2 == 0
    model, _ = fit_dataset(X, np.where(is_weighted, 2 * X[:, 0], 50), np.where(is_weighted, 1, 1e-9))
    np.testing.assert_allclose(model.predict(X), 2 * X[:, 0], rtol=1e-5)


def test_mae_is_robust_to_outliers():
    X = make_inputs(2)
    expected = 3 * X[:, 0] * X[:, 1] + 2
    model, _ = fit_dataset(X, np.where(np.arange(200) % 20 == 0, 500, expected), loss="mae")
    assert np.median(np.abs(model.predict(X) - expected)) < 0.01


def test_a_loss_may_be_negative():
    def compute_shifted_error(xp, prediction, target):
        return xp.square(prediction - target) - 100

    loss = Loss(
        "shifted", compute_shifted_error, lambda xp, prediction, target: 2 * (prediction - target), lambda *_: 2.0
    )
    model, _ = fit_dataset(*make_noisy_dataset(), loss=loss)
    assert model.losses[model.chosen] < -99.8


def test_a_sampled_search_is_scored_on_all_rows():
    X, y = make_noisy_dataset(3000)
    y[:3] += 1000
    model, _ = fit_dataset(X, y, algorithm=Terms(sample_rows=200), loss="mse", generations=10)
    np.testing.assert_allclose(model.losses, [np.mean((formula(X) - y) ** 2) for formula in model.front])


def test_garbage_collection_of_the_store_does_not_change_the_front(monkeypatch):
    X, y = make_noisy_dataset(1200)
    expected, expected_run = fit_dataset(X, y)
    monkeypatch.setattr("vgp.expressions.population._MIN_GC_NODE_COUNT", 100)
    model, run = fit_dataset(X, y)
    assert run.front.formulas.store.node_count < expected_run.front.formulas.store.node_count
    assert model.front == expected.front


def test_threads_do_not_change_the_front_or_its_losses(monkeypatch):
    pool_class = Mock(wraps=ThreadPoolExecutor)
    monkeypatch.setattr("vgp.evaluation.context.ThreadPoolExecutor", pool_class)
    X, y = make_noisy_dataset(5 * get_backend("numpy").tile_rows)  # threads share the tiles of the final losses
    models = []
    for n_jobs in 1, 3:
        models.append(fit_dataset(X, y, algorithm=Terms(sample_rows=200), generations=4, n_jobs=n_jobs)[0])
        assert pool_class.called == (n_jobs > 1)
    pool_class.assert_called_with(3)
    assert (models[0].front, models[0].losses) == (models[1].front, models[1].losses)


def test_every_backend_runs_the_local_search_and_the_regression_stages(backend):
    X = make_inputs(2, 60)
    expected = X[:, 0] / (X[:, 1] + 2.5)
    np.testing.assert_allclose(fit_dataset(X, expected, backend=backend, generations=20)[0].predict(X), expected)
    model, run = fit_dataset(X, expected + 1e-4 * np.cos(50 * X[:, 0] * X[:, 1]), backend=backend, generations=20)
    assert run.state.plain.state.stage_index > 5
    assert model.losses[model.chosen] < 1e-7


def test_a_power_law_is_recovered_from_four_rows():
    axes = np.array([[0.387], [0.723], [1.0], [1.524]])
    formula = fit_dataset(axes, np.array([0.2408, 0.6152, 1.0, 1.881]), generations=None)[0].expression
    assert formula([[30.07]]) == pytest.approx(164.8, rel=0.01)


@pytest.mark.parametrize("seed", range(4))
def test_an_outlier_is_not_fitted_by_a_spike(seed):
    X = make_inputs(1, 60, seed=seed)
    y = 2 * X[:, 0] + np.random.default_rng(seed).normal(0, 0.1, 60)
    y[7] += 30
    predictions = fit_dataset(X, y, generations=60, seed=seed)[0].predict(np.linspace(1, 5, 4000)[:, None])
    assert predictions.max() < 12  # the other rows reach 10


def test_only_the_default_budget_ends_on_stagnation():
    X = make_inputs(2)
    y = X[:, 0] * X[:, 1] + np.random.default_rng(1).normal(0, 0.5, 200)
    model, run = fit_dataset(X, y, generations=None)
    assert (str(model.expression), run.ended) == ("x0*x1", "settled")
    assert run.generation < Terms.default_generations
    assert fit_dataset(X, y, generations=run.generation + 5)[1].generation == run.generation + 5


def test_constants_keep_their_significant_digits():
    X = make_inputs(1, 300)
    expected = 17.654321987654 * X[:, 0] ** 2
    assert fit_dataset(X, expected)[0].predict(X) == pytest.approx(expected, rel=1e-12)
    y = expected + np.random.default_rng(1).normal(0, 0.1, 300)
    formula = fit_dataset(X, y)[0].expression
    assert Expression.parse(f"{formula:.7}", formula.names) == formula
    assert np.mean((formula(X) - y) ** 2) == pytest.approx(np.linalg.lstsq(X**2, y)[1][0] / 300, rel=1e-4)


def test_a_fit_within_the_tolerance_ends_the_search():
    X = make_inputs(2)
    y = X[:, 0] * X[:, 1] + np.random.default_rng(1).normal(0, 0.01, 200)
    ended = [fit_dataset(X, y, algorithm=Terms(tolerance=tolerance))[1].ended for tolerance in (2e-4, 5e-5)]
    assert ended == ["solved", "generations"]


@pytest.mark.parametrize("seed", range(3))
def test_a_sinusoid_on_evenly_spaced_rows_is_not_aliased(seed):
    t, X_dense = np.linspace(0, 0.06, 20)[:, None], np.linspace(0, 0.06, 999)[:, None]
    sinusoid = Expression.parse("325*sin(314.159*t + 0.6)")
    model, _ = fit_dataset(t, sinusoid(t) + np.random.default_rng(seed).normal(0, 5, 20))
    np.testing.assert_allclose(model.predict(X_dense), sinusoid(X_dense), atol=20)


@pytest.mark.parametrize("seed", range(3))
def test_growth_over_calendar_years_is_an_exponential(seed):
    years = np.arange(1971.0, 2021, 2)
    counts = 2300 * 2 ** ((years - 1971) / 2) * np.random.default_rng(seed).lognormal(0, 0.1, 25)
    formula = fit_dataset(years[:, None], counts, generations=None)[0].expression
    assert "exp" in str(formula)
    assert formula.size <= 7
    assert formula([[2019.0]]) / formula([[2017.0]]) == pytest.approx(2, rel=0.2)
