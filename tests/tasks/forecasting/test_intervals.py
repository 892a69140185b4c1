"""The prediction intervals of forecasts."""

import numpy as np
import pandas as pd
import pytest
from command_line import read_result
from scipy.signal import lfilter
from storage_samples import SAMPLES

import vgp
from vgp.tasks.forecasting.intervals import ForecastSimulator
from vgp.tasks.forecasting.lags import LagSet

LAGS = LagSet(("y",), (1,), (0,))


def compute_bounds(text, y, horizon, level=0.95):
    """Return the bounds after the end of `y`."""
    simulator = ForecastSimulator.from_series(vgp.Expression.parse(text, LAGS.names), LAGS, y[:, None])
    return simulator.compute_bounds(y[:, None], np.array([len(y)]), horizon, level)[:, 0]


def simulate_arx(length):
    x, noise = np.random.default_rng(0).normal(size=(2, length))
    return lfilter([1], [1, -0.6], 3 * x + noise), x[:, None]


@pytest.mark.parametrize("coefficient", [0.0, 0.8, 1.0])
@pytest.mark.parametrize(("level", "quantile"), [(0.95, 1.96), (0.5, 0.6745)])
def test_width_matches_that_of_a_known_autoregression(coefficient, level, quantile):
    y = lfilter([1], [1, -coefficient], np.random.default_rng(0).normal(0, 2, 5000))
    low, high = compute_bounds(f"{coefficient}*y_lag1", y, 10, level)
    stds = 2 * np.sqrt(np.cumsum(coefficient ** (2 * np.arange(10))))
    np.testing.assert_allclose((high - low) / 2, quantile * stds, 0.08)


def test_width_follows_proportional_noise_and_skew():
    rng = np.random.default_rng(0)
    y = np.cumprod(1.01 + rng.normal(0, 0.02, 500))
    low, high = compute_bounds("1.01*y_lag1", y, 1)[:, 0]
    assert (high - low) / 2 == pytest.approx(1.96 * 0.02 * y[-1], 0.12)
    low, high = compute_bounds("1", rng.exponential(size=2000), 1)[:, 0]
    assert high - 1 > 2 * (1 - low)


def test_paths_outside_the_domain_leave_finite_bounds():
    y = np.abs(np.random.default_rng(0).normal(size=100))
    assert np.isfinite(compute_bounds("sqrt(y_lag1)", y, 20)).all()


def test_bounds_are_nan_after_divergence_and_after_the_horizon_limit(monkeypatch):
    assert np.isnan(compute_bounds("log(y_lag1)", np.array([5.0, 4, 3, 2]), 4)).tolist() == [[0, 0, 1, 1]] * 2
    monkeypatch.setattr("vgp.tasks.forecasting.intervals.MAX_INTERVAL_HORIZON", 2)
    assert np.isnan(compute_bounds("y_lag1", np.arange(9.0), 3)).tolist() == [[0, 0, 1]] * 2


@pytest.mark.parametrize("scale", [1, 1e160])
def test_estimator_covers_new_values_and_survives_saving(scale, tmp_path):
    y, X = simulate_arx(400)
    y *= scale
    model = vgp.SymbolicForecaster(1, generations=3, random_state=0).fit(y[:200], X[:200])
    low, high = model.backtest_interval(y, X, start=200, horizon=3, level=0.9)
    actual = np.lib.stride_tricks.sliding_window_view(y[200:], 3)
    assert np.mean((low <= actual) & (actual <= high)) == pytest.approx(0.9, abs=0.05)
    model.save(tmp_path / "model.json")
    bounds = vgp.load(tmp_path / "model.json").predict_interval(3, X[250:253], 0.9, past_y=y[:250], past_X=X[:250])
    np.testing.assert_allclose(bounds, [low[50], high[50]], 1e-9)
    assert np.ptp(model.choose(0).predict_interval(1, X[200:201])) > 2 * (high - low)[0, 0]


@pytest.mark.parametrize("y", [np.full(20, 3.0), np.zeros(20), 3.0 + 2 * np.arange(20)])
def test_exact_series_has_narrow_intervals(y):
    model = vgp.SymbolicForecaster(1, generations=3, random_state=0).fit(y[:15])
    low, high = model.predict_interval(5)
    assert ((low <= y[15:]) & (y[15:] <= high) & (high - low < 1e-8)).all()
    with pytest.raises(vgp.InputError, match="level"):
        model.predict_interval(level=95)


def test_model_of_an_earlier_release_has_no_intervals(tmp_path):
    model = vgp.load(SAMPLES / "version2/library_forecaster/model.json")
    with pytest.raises(vgp.InputError, match="Fit it again"):
        model.predict_interval()
    model.write_report(tmp_path / "report.html", np.linspace(1, 2, 30))
    assert "95% interval" not in (tmp_path / "report.html").read_text("utf-8")


def test_command_line_writes_intervals_and_their_coverage(run_cli, tmp_path):
    pd.DataFrame({"y": simulate_arx(400)[0]}).to_csv("series.csv", index=False)
    run = run_cli(
        "task=forecast", "data=series.csv", "task.lags=1", "generations=2", "interval=0.9", "hydra.run.dir=run"
    )
    coverage, model = read_result(tmp_path / "run")["test"]["coverage"], vgp.load("run/model.json")
    assert coverage == pytest.approx(0.9, abs=0.07)
    assert f"intervals contained {coverage:.0%}" in run.stdout
    assert "low end of the 90% interval" in (tmp_path / "run/report.html").read_text("utf-8")
    run_cli("task=predict", "model=run", "interval=0.5", "output=half.csv")
    for path, level in (("run/forecast.csv", 0.9), ("half.csv", 0.5)):
        bounds = pd.read_csv(path)[["forecast low", "forecast high"]].T
        np.testing.assert_allclose(bounds, model.predict_interval(level=level))
