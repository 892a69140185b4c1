"""Data and options that once gave a wrong result in regression, in each of the other tasks."""

import signal
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lsim
from sklearn.exceptions import ConvergenceWarning

import vgp
from vgp import SymbolicClassifier, SymbolicDynamics, SymbolicForecaster, SymbolicRegressor, SymbolicTransformer
from vgp.search.gp import GP

OPTIONS = {"generations": 8, "random_state": 0, "backend": "numpy"}
NOISE = np.random.default_rng(0).normal(size=6000)
X = np.random.default_rng(1).uniform(0, 12, (200, 2))
T = np.arange(200) * 0.1
# The arguments of `fit` for one noisy series.
ARGUMENTS = {
    SymbolicClassifier: lambda y: (np.arange(len(y))[:, None], y > np.median(y)),
    SymbolicTransformer: lambda y: (np.arange(len(y))[:, None], y),
    SymbolicForecaster: lambda y: (y,),
    SymbolicDynamics: lambda y: (y, 1.0),
}


def make_decay(step_count):
    return 10 * np.exp(-2 * np.arange(step_count) / step_count) + 0.5 * NOISE[:step_count]


def simulate_tank(t, pulses):
    """Return the solution of dx/dt = 4*pulses + sin(t) - x/2, where `pulses` has a zero-order hold."""
    return (
        lsim(([[-0.5]], [[4.0]], [[1.0]], [[0.0]]), pulses, t, 2.0, interp=False)[1]
        + (np.sin(t) / 2 - np.cos(t)) / 1.25
    )


def fit_static_forecaster(X, y):
    formula = SymbolicForecaster(1, **OPTIONS | {"generations": 24}).fit(y, X).expression_
    return lambda X: formula(np.column_stack((np.zeros(len(X)), X)))


def fit_measured_derivatives(X, y):
    model = SymbolicDynamics(**OPTIONS | {"generations": 24}).fit(X[:, 0], 1.0, X[:, 1:], derivatives=y)
    return model.expression_[0]


def fit_form(X, y):
    return SymbolicRegressor(form="a*x0**n + b*x1", **OPTIONS).fit(X, y).expression_


@pytest.mark.parametrize("fit_formula", [fit_static_forecaster, fit_measured_derivatives, fit_form])
def test_proportional_noise_does_not_hide_a_small_term(fit_formula):
    y = 0.173 * X[:, 0] ** 4 + 1.37 * X[:, 1]
    formula, rows = fit_formula(X, y * (1 + 0.05 * NOISE[:200])), X[:, 0] < 1
    np.testing.assert_allclose(formula(X[rows]), y[rows], rtol=0.05, atol=0.05)


@pytest.mark.parametrize("column", [0, 1])
def test_wrong_state_or_measured_derivative_is_named(column, run_cli):
    table = np.column_stack((X[:, 0], 3 - 2 * X[:, 0] + 0.1 * NOISE[:200], T[::-1]))
    table[9, column] = -870
    model = SymbolicDynamics(**OPTIONS).fit(table[:, 0], table[:, 2], derivatives=table[:, 1])
    assert model.outliers_["x0"].tolist() == [9]
    np.testing.assert_allclose(model.predict(X[:, :1])[:, 0], 3 - 2 * X[:, 0], atol=0.05)
    model.write_report("report.html", table[:, 0], table[:, 2], derivatives=table[:, 1])
    assert "199 samples" in Path("report.html").read_text(encoding="utf-8")
    pd.DataFrame(table, columns=["x", "v", "t"]).to_csv("data.csv", index=False)
    run = run_cli(
        "task=dynamics", "data=data.csv", "task.derivatives=[v]", "generations=8", "report=false", "test_size=0"
    )
    assert "Excluded 1 outlier of 'dx/dt': line 11." in run.stdout


def test_wrong_control_is_named_and_does_not_affect_the_equation():
    u = np.sin(T)
    u[70] = -999
    model = SymbolicDynamics(**OPTIONS).fit(simulate_tank(T, 0 * T) + 0.02 * NOISE[:200], T, u[:, None])
    assert model.outliers_["x0"].tolist() == [70]
    np.testing.assert_allclose(model.expression_[0](np.eye(2)), [-0.5, 1], rtol=0.03)


@pytest.mark.parametrize("std", [0, 0.02])
def test_rare_pulse_of_a_control_gets_its_term(std):
    t, pulses = np.arange(6000) * 0.05, np.isin(np.arange(6000), [1501, 1502, 4200, 4201]) * 10.0
    x = simulate_tank(t, pulses) + std * NOISE
    model = SymbolicDynamics(**OPTIONS).fit(x, t, np.column_stack((pulses, np.sin(t))))
    np.testing.assert_allclose(model.expression_[0](np.eye(3)), [-0.5, 4, 1], rtol=0.03)


def test_rare_flag_changes_the_predicted_class():
    inputs = np.column_stack((NOISE, np.arange(6000) % 700 == 1))
    labels = (2 * NOISE + np.random.default_rng(2).logistic(size=6000) > 4) | (inputs[:, 1] == 1)
    assert SymbolicClassifier(**OPTIONS).fit(inputs, labels).predict([[0, 0], [0, 1]]).tolist() == [False, True]


def test_input_that_varies_only_in_the_validation_period_gets_its_term():
    events, y = np.isin(np.arange(300), [255, 270, 290]) * 1.0, [0.0]
    for step in range(1, 300):
        y.append(2 * np.cos(y[-1]) + 20 * events[step] + 0.1 * NOISE[step])
    formula = SymbolicForecaster(1, **OPTIONS).fit(y, events[:, None]).expression_
    np.testing.assert_allclose(formula(np.array([[0.0, 0], [2, 1]])), [2, 20 + 2 * np.cos(2)], atol=0.15)


@pytest.mark.parametrize("estimator_class", ARGUMENTS)
def test_few_rows_give_a_warning(estimator_class):
    with pytest.warns(UserWarning, match="can hardly decide"):
        estimator_class(**OPTIONS).fit(*ARGUMENTS[estimator_class](make_decay(8)))


def test_forecast_of_a_short_series_does_not_interpolate():
    assert SymbolicForecaster(random_state=0).fit([8.3, 10.3, 19, 16, 15.6, 19.8, 23]).expression_.size <= 5


@pytest.mark.parametrize(("loss", "level"), [("mae", 0.5), ("quantile(0.9)", 0.9)])
@pytest.mark.parametrize("algorithm", ["terms", "gp"])
def test_forecast_minimizes_the_named_loss(loss, level, algorithm):
    y = 1000 + np.exp(NOISE[:400])
    model = SymbolicForecaster(2, loss=loss, algorithm=algorithm, generations=1, random_state=0).fit(y)
    assert np.mean(y[2:] < model.backtest(y, start=2)[:, 0]) == pytest.approx(level, abs=0.03)


@pytest.mark.parametrize("estimator_class", [SymbolicForecaster, SymbolicDynamics])
def test_loss_of_a_transformed_prediction_is_rejected(estimator_class, restore_registries):
    @vgp.loss
    def log_rate(xp, prediction, target):
        return xp.exp(prediction) - target * prediction

    with pytest.raises(vgp.InputError, match="minimal where prediction equals target"):
        estimator_class(loss="log_rate").fit(*ARGUMENTS[estimator_class](make_decay(30)))


@dataclass
class InterruptingGP(GP):
    def step(self, rng, problem, state):
        signal.raise_signal(signal.SIGINT)
        return super().step(rng, problem, state)


@pytest.mark.parametrize("estimator_class", ARGUMENTS)
def test_sigint_gives_a_model_and_a_warning(estimator_class):
    estimator = estimator_class(algorithm=InterruptingGP(population=20), **OPTIONS)
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.warns(ConvergenceWarning, match="interrupted after"):
            estimator.fit(*ARGUMENTS[estimator_class](make_decay(30)))
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert [run.ended for run in estimator.runs_.values()] == ["interrupted"]


@pytest.mark.filterwarnings("error")
def test_simulation_from_far_outside_the_fit_gives_a_warning():
    model = SymbolicDynamics(**OPTIONS).fit(simulate_tank(T, 0 * T) + 0.02 * NOISE[:200], T, np.sin(T)[:, None])
    model.simulate([1.0], T, np.sin(T))
    for x0, u, name in (([500.0], np.sin, "x0"), ([1.0], 50 * np.sin(T), "u0")):
        for simulate in (model.simulate, model.simulate_interval):
            with pytest.warns(vgp.ExtrapolationWarning, match=f"'{name}' is far outside"):
                simulate(x0, T, u)


def test_excluded_input_does_not_widen_the_fitted_range():
    inputs = X.copy()
    inputs[4, 0] = -999
    model = SymbolicRegressor(form="a*x0 + b*x1", **OPTIONS).fit(inputs, X @ [3, 2] + 0.1 * NOISE[:200])
    with pytest.warns(vgp.ExtrapolationWarning):
        model.predict([[-500, 1]])
