"""Losses whose minimum is not at the target, and the best constant under any loss."""

import numpy as np
import pytest
from scipy.optimize import minimize

import vgp
from vgp.evaluation import Objective
from vgp.operators.losses import LOSSES

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 3, (201, 2))
LOG_MEANS = 1.2 * X[:, 0] - 0.7 * X[:, 1]


def log_link_poisson(xp, prediction, target):
    return xp.exp(prediction) - target * prediction


def log_link_gamma(xp, prediction, target):
    return target * xp.exp(-prediction) + prediction


def squared_root_error(xp, prediction, target):
    return xp.abs(prediction - xp.sqrt(target))


@pytest.fixture
def register_loss(monkeypatch):
    def register(function):
        monkeypatch.setitem(LOSSES, function.__name__, None)  # removes the loss after the test
        return vgp.loss(function)

    return register


@pytest.mark.parametrize(
    ("function", "link"), [(log_link_poisson, np.log), (log_link_gamma, np.log), (squared_root_error, np.sqrt)]
)
def test_link_is_the_minimizer(register_loss, function, link):
    targets = np.array([1e-5, 0.3, 2, 2, 5e7])
    np.testing.assert_allclose(register_loss(function).link(targets), link(targets), rtol=1e-12)


@pytest.mark.parametrize("options", [{"generations": 5}, {"form": "a*x0 + b*x1 + c"}], ids=["terms", "form"])
@pytest.mark.parametrize("function", [log_link_poisson, log_link_gamma])
def test_fit_reaches_the_generalized_linear_model(register_loss, function, options):
    rng, means = np.random.default_rng(1), np.exp(LOG_MEANS + 2)
    y = rng.poisson(means) if function is log_link_poisson else rng.gamma(20, means / 20)
    solution = minimize(lambda c: function(np, X @ c[:2] + c[2], y).mean(), [1, -1, 2]).x
    model = vgp.SymbolicRegressor(loss=register_loss(function), random_state=0, **options).fit(X, y)
    np.testing.assert_allclose(model.predict(X), X @ solution[:2] + solution[2], atol=0.05)


def test_loss_without_a_minimum_is_rejected(register_loss):
    def cubic_error(xp, prediction, target):
        return (prediction - target) ** 3

    with pytest.raises(vgp.InputError, match="has no minimum"):
        register_loss(cubic_error)


def test_best_constant_matches_closed_forms(register_loss):
    y = np.exp(LOG_MEANS)
    expected = {
        "mse": y.mean(),
        "poisson": y.mean(),
        "mae": np.median(y),
        "quantile(0.9)": np.quantile(y, 0.9, method="inverted_cdf"),
        "relative": np.sum(1 / y) / np.sum(1 / y**2),
        register_loss(log_link_poisson): np.log(y.mean()),
    }
    actual = {loss: Objective.from_arrays(loss, y, None, len(y)).find_best_constant() for loss in expected}
    assert actual == pytest.approx(expected, rel=1e-12)


def test_fallback_is_the_best_constant_and_is_marked():
    y = 1000 + np.exp(LOG_MEANS)
    with pytest.warns(UserWarning, match="returned as a fallback"):
        model = vgp.SymbolicRegressor(vgp.GP(population=50), generations=3, random_state=0).fit(X, y)
    np.testing.assert_allclose(model.predict(X), np.median(y), atol=0.01)
