"""Derivatives of the built-in losses, and the default search under each loss."""

import pickle

import numpy as np
import pytest
from scipy.optimize import minimize

import vgp
from vgp.expressions.postfix import get_constants, replace_constants
from vgp.operators import get_loss
from vgp.operators.derivatives import build_derivatives
from vgp.optimization.rounding import is_round_number

X = np.random.default_rng(0).uniform(1, 3, (400, 2))
EXACT_TARGET = 2.37 * X[:, 0] / X[:, 1]


def fit_model(loss, y, generations=15, **options):
    return vgp.SymbolicRegressor(loss=loss, generations=generations, random_state=0, **options).fit(X, y)


def log_cosh(xp, prediction, target):
    return xp.logaddexp(prediction - target, target - prediction) - xp.log(2)


def poisson_nll(xp, prediction, target):
    return prediction - target * xp.log(prediction)


def quartic(xp, prediction, target):
    return xp.square(xp.square(prediction - target))


@pytest.mark.parametrize("name", ["mae", "mse", "rmse", "log_loss"])
def test_derivative_matches_finite_differences(name):
    loss, (prediction, target), step = get_loss(name), np.random.default_rng(0).normal(size=(2, 100)), 1e-6
    change = loss.function(np, prediction + step, target) - loss.function(np, prediction - step, target)
    np.testing.assert_allclose(loss.derivative(np, prediction, target), change / (2 * step), rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize("name", ["huber(0.2)", "quantile(0.9)", "relative", "poisson"])
def test_derivative_matches_automatic_differentiation(name):
    loss, (prediction, target) = get_loss(name), X.T
    expected = build_derivatives(loss.function, 2)(np, prediction, target)[0]
    np.testing.assert_allclose(loss.derivative(np, prediction, target), expected)


@pytest.mark.parametrize("name", ["mse", "huber", "huber(0.2)", "quantile(0.9)"])
def test_unpickling_returns_the_registered_loss(name):
    assert pickle.loads(pickle.dumps(get_loss(name))) is get_loss(name)


@pytest.mark.parametrize("loss", ["huber", "quantile(0.9)", "relative", "poisson", log_cosh, poisson_nll, quartic])
@np.errstate(all="ignore")
def test_search_minimizes_the_requested_loss(loss, restore_registries):
    rng, is_count = np.random.default_rng(1), loss in ("poisson", poisson_nll)
    expected_target = 3 * EXACT_TARGET * X[:, 0] ** 2 if is_count else EXACT_TARGET
    y = rng.poisson(expected_target).astype(float) if is_count else expected_target * rng.lognormal(0, 0.15, len(X))
    y[0] *= not is_count  # a count of zero
    model = fit_model(loss if isinstance(loss, str) else vgp.loss(loss), y)
    fitted_loss, nodes = get_loss(model.model_.loss), model.expression_.nodes
    is_free = ~is_round_number(constants := get_constants(nodes))

    def compute_mean_loss(factors):
        values = constants.copy()
        values[is_free] *= factors
        predictions = vgp.Expression(replace_constants(nodes, values), ("a", "b"))(X)
        return np.nan_to_num(fitted_loss.function(np, predictions, y).mean(), nan=np.inf)

    achieved_loss, ones = compute_mean_loss(1.0), np.ones(is_free.sum())
    assert fitted_loss.transform_mean(achieved_loss) == pytest.approx(model.losses_[model.model_.chosen])
    excess_loss = achieved_loss - fitted_loss.function(np, y + 1e-300, y).mean()
    assert achieved_loss < fitted_loss.function(np, expected_target, y).mean() + 0.05 * excess_loss
    assert (
        not is_free.any()
        or achieved_loss < minimize(compute_mean_loss, ones, method="Nelder-Mead").fun + 2e-3 * excess_loss
    )


def test_quantile_fit_has_the_requested_fraction_of_targets_below_it():
    y = EXACT_TARGET + np.random.default_rng(1).normal(0, 0.3, len(X))
    assert np.mean(y < fit_model("quantile(0.9)", y).predict(X)) == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize(("scale", "noise"), [(1e-20, 0.0), (1e20, 0.0), (1.0, 0.02)])
def test_huber_recovers_exact_formula_despite_outliers_at_any_scale(scale, noise):
    rng = np.random.default_rng(1)
    y = EXACT_TARGET + rng.normal(0, noise, len(X))
    y[:20] += 10 ** rng.uniform(1, 6, 20)
    model = fit_model("huber", scale * y)
    assert model.expression_.size == 5
    np.testing.assert_allclose(model.predict(X), scale * EXACT_TARGET, rtol=noise / 10 or 1e-8)
    if noise:
        assert float(model.model_.loss[6:-1]) == pytest.approx(1.345 * noise, rel=0.25)
        assert not np.allclose(fit_model("mse", y).predict(X), EXACT_TARGET, rtol=0.5)


def test_warm_start_keeps_the_huber_threshold():
    y = EXACT_TARGET + np.sin(5 * X[:, 0]) + np.random.default_rng(1).standard_t(2, len(X)) / 10
    resumed = fit_model("huber", y, 2, warm_start=True).set_params(generations=4).fit(X, y)
    assert resumed.model_ == fit_model("huber", y, 4).model_


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        ("poisson", "not negative"),
        ("relative", "not zero"),
        ("quantile(90)", "between 0 and 1"),
        ("huber(0)", "positive"),
    ],
)
def test_invalid_target_or_loss_parameter_is_rejected(loss, message):
    with pytest.raises(vgp.InputError, match=message):
        fit_model(loss, np.arange(len(X)) - 1.0)


@pytest.mark.parametrize("loss", ["huber(0.5)", "quantile(0.2)", "relative", "poisson"])
def test_loss_matches_numpy_on_every_backend(loss, backend):
    trees, y = vgp.Population.parse(["a*b", "a - 2"], ["a", "b"]), np.round(EXACT_TARGET - (loss == "poisson"))
    y = np.maximum(y, loss != "poisson")
    with np.errstate(all="ignore"):
        expected = get_loss(loss).transform_mean([get_loss(loss).function(np, tree(X), y).mean() for tree in trees])
    np.testing.assert_allclose(vgp.score(trees, X, y, loss, backend=backend), np.nan_to_num(expected, nan=np.inf))
