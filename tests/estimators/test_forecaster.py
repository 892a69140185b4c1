from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from sklearn.base import clone

import vgp
from vgp import InputError, SymbolicForecaster
from vgp.tasks.regression import RegressionModel


def iterate_recurrence(compute_next, initial_values, step_count, noise_std=0.0):
    values, rng = list(initial_values), np.random.default_rng(0)
    while len(values) < step_count:
        values.append(compute_next(values) + noise_std * rng.normal())
    return np.array(values)


def make_forecaster(lags=None, generations=8, **options):
    return SymbolicForecaster(lags, generations=generations, random_state=0, **options)


def make_logistic_series(step_count):
    return iterate_recurrence(lambda y: 3.8 * y[-1] * (1 - y[-1]), [0.3], step_count)


@pytest.fixture(scope="module")
def exogenous_fit():
    X = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (130, 2)), columns=["price", "other"])
    y = pd.Series(
        iterate_recurrence(lambda y: 0.5 * y[-1] + 2 * X.price[len(y)] - X.price[len(y) - 1], [1.0], 130), name="sales"
    )
    return make_forecaster(2, input_lags=1).fit(y[:120], X[:120]), y, X


def test_nonlinear_recurrence_is_recovered_and_forecast(backend):
    y = make_logistic_series(158)
    model = make_forecaster(2, backend=backend).fit(y[:150])
    assert np.allclose(model.predict(8), y[150:], atol=1e-6)


def test_exogenous_inputs_are_matched_by_name_and_lagged(exogenous_fit):
    model, y, X = exogenous_fit
    assert model.expression_.names == ("sales_lag1", "sales_lag2", "price", "price_lag1", "other", "other_lag1")
    assert np.allclose(model.predict(10, X[120:][["other", "price"]]), y[120:])
    assert np.allclose(model.predict(5, X[50:55], past_y=y[:50], past_X=X[:50]), y[50:55])


def test_season_adds_lags_and_outperforms_seasonal_naive():
    y = iterate_recurrence(lambda y: 0.5 * y[-1] + 0.4 * y[-7] + 1, [10.0] * 7, 700, noise_std=1)
    model = make_forecaster(2, season=7).fit(y[:500])
    assert model.lags_ == (1, 2, 7, 8, 14)
    assert np.std(model.backtest(y, start=500)[:, 0] - y[500:]) < min(1.1, np.std(y[500:] - y[493:-7]))


def test_lags_are_selected_from_the_series():
    assert (
        5
        in make_forecaster(generations=0)
        .fit(iterate_recurrence(lambda y: 0.9 * y[-5], [0.0] * 5, 300, noise_std=1))
        .lags_
    )


def test_search_is_independent_of_the_validation_segment():
    y = iterate_recurrence(lambda y: np.sin(3 * y[-1]), [0.3], 101, noise_std=0.1)
    fronts = [make_forecaster(1).fit(series).runs_["y"].front for series in (y, np.r_[y[:81], -5 * y[81:]])]
    assert list(fronts[0].formulas) == list(fronts[1].formulas)


@given(st.integers(2, 120))
def test_backtest_does_not_read_the_target_after_its_origin(exogenous_fit, start):
    model, y, X = exogenous_fit
    corrupted = np.r_[y[:start], np.full(130 - start, 1e6)]
    first_forecast = model.backtest(corrupted, X, start=start, horizon=4)[0]
    assert np.allclose(
        first_forecast, model.predict(4, X[start : start + 4], past_y=y[:start], past_X=X[:start]), rtol=1e-14
    )


@pytest.mark.parametrize(("text", "step"), [("y_lag1**2 + 2", 11), ("log(y_lag1)", 2), ("1/(y_lag1 - y_lag1)", 1)])
def test_diverging_forecast_reports_the_step(text, step, tmp_path):
    y = np.append(make_logistic_series(99), 0.5)
    model = make_forecaster(1, generations=0).fit(y)
    formula = vgp.Expression.parse(text, ["y_lag1"])
    model.model_ = replace(model.model_, regression=RegressionModel((formula,), "mse", (1.0,), (0.0,), 0))
    with pytest.raises(vgp.Diverged, match=f"at step {step}:") as raised:
        model.predict(20)
    assert np.array_equal(raised.value.X, iterate_recurrence(lambda y: formula([y[-1:]])[0], [0.5], step)[1:])
    with pytest.warns(UserWarning, match="not finite on 31 rows"):
        assert np.isnan(model.backtest(y, start=50, horizon=20)[:, -1]).all()
    model.write_report(tmp_path / "report.html", y)
    assert f"at step {step}:" in (tmp_path / "report.html").read_text("utf-8")


def test_extrapolated_forecasts_are_not_clipped():
    x = np.random.default_rng(0).uniform(9, 11, 150)
    assert np.allclose(make_forecaster().fit(3 * x, x).predict(X=[12, 20, 0]), [36, 60, 0])


@pytest.mark.parametrize(
    ("full_series", "step_count"),
    [
        *((2.0 ** np.arange(50), step_count) for step_count in (10, 15, 30)),
        (iterate_recurrence(lambda y: y[-1] ** 2, [1.001], 15), 12),
    ],
)
def test_diverging_series_keeps_its_exact_formula(full_series, step_count):
    assert np.allclose(
        make_forecaster(1).fit(full_series[:step_count]).predict(len(full_series) - step_count),
        full_series[step_count:],
        rtol=1e-5,
    )


@pytest.mark.parametrize("step_count", [10, 15, 30])
def test_noisy_exponential_growth_is_extrapolated(step_count):
    y = 2.0 ** np.arange(step_count) * np.random.default_rng(0).normal(1, 0.02, step_count)
    assert make_forecaster(1).fit(y).predict(3)[-1] == pytest.approx(8 * y[-1], rel=0.3)


def test_skipped_date_raises_unless_rows_are_steps():
    y = pd.Series(np.sin(np.arange(60)), pd.bdate_range("2024-01-01", periods=60))
    with_holiday = y.drop(pd.Timestamp("2024-02-19"))
    with pytest.raises(InputError, match="where 2024-02-19 is expected"):
        make_forecaster(2).fit(with_holiday)
    with pytest.raises(InputError, match="where 2024-02-19 is expected"):
        make_forecaster(2).fit(y).predict(past_y=with_holiday)
    model = make_forecaster(2, rows_are_steps=True).fit(with_holiday)
    assert model.expression_ == make_forecaster(2).fit(with_holiday.to_numpy()).expression_


def test_inputs_are_aligned_by_date():
    X = pd.DataFrame({"p": np.random.default_rng(0).uniform(1, 2, 70)}, pd.date_range("2024", periods=70))
    model = make_forecaster(1).fit(3 * X.p[:60].rename("y"), X[::-1])
    assert np.allclose(model.predict(X=X[60:][::-1]), 3 * X.p[60:])
    with pytest.raises(InputError, match="ends at 2024-02-29, and the inputs start at 2024-03-03"):
        model.predict(X=X[62:])
    with pytest.raises(InputError, match="X has no row at 2024-01-01"):
        model.fit(X.p[:60].rename("y"), X[1:61])
    with pytest.raises(InputError, match="rows of y in another order"):
        model.fit(pd.Series(X.p.to_numpy()), X.reset_index(drop=True)[::-1])


def test_warm_start_equals_one_longer_fit():
    y = iterate_recurrence(lambda y: np.sin(3 * y[-1]), [0.3], 100, noise_std=0.1)
    model = make_forecaster(2, generations=10, warm_start=True).fit(y).set_params(generations=20).fit(y)
    assert model.runs_["y"].generation == 20
    assert model.front_ == make_forecaster(2, generations=20).fit(y).front_
    with pytest.raises(InputError, match="other data"):
        model.fit(2 * y)


def test_warm_start_resumes_a_converged_search():
    y = iterate_recurrence(lambda y: 0.8 * y[-1], [0.3], 100, noise_std=0.1)
    model = make_forecaster(1, generations=None, warm_start=True).fit(y)
    converged_run = model.runs_["y"]
    assert converged_run.ended == "settled"
    model.set_params(generations=10).fit(y)
    assert model.front_ == make_forecaster(1, generations=converged_run.generation + 10).fit(y).front_


@pytest.mark.parametrize("seed", range(4))
def test_long_forecasts_of_a_short_noisy_series_are_bounded(seed):
    y = np.random.default_rng(seed).normal(size=25).cumsum()
    assert np.abs(make_forecaster(4, generations=4).fit(y).predict(100) - y.mean()).max() < 16 * np.ptp(y)


@pytest.mark.parametrize(
    "full_series", [1.05 ** np.arange(130), 3.0 + 2 * np.arange(130), np.full(130, 0.1), 1e30 * np.sin(np.arange(130))]
)
def test_noise_free_series_are_extrapolated_exactly(full_series):
    assert np.allclose(make_forecaster(2).fit(full_series[:100]).predict(30), full_series[100:], rtol=1e-6)


def test_max_size_and_operators_apply_to_the_autoregression():
    y = iterate_recurrence(lambda y: 0.5 * y[-1] - 0.4 * y[-2] + 0.3 * y[-3], [0.0] * 3, 400, noise_std=1)
    assert make_forecaster(3, max_size=5).fit(y).front_[-1].size <= 5
    nodes = [node for formula in make_forecaster(3, operators=["+", "*"]).fit(y).front_ for node in formula.nodes]
    assert {node.name for node in nodes if hasattr(node, "name")} <= {"add", "mul"}


def test_loaded_model_has_the_same_parameters_and_forecasts(exogenous_fit, tmp_path):
    model, _, X = exogenous_fit
    model.save(tmp_path / "model.json")
    loaded = vgp.load(tmp_path / "model.json")
    assert loaded.get_params() == clone(model).get_params()
    assert np.array_equal(loaded.predict(10, X[120:]), model.predict(10, X[120:]))
    assert loaded.choose(0).expression_ == model.front_[0]


def test_report_and_plot_show_the_forecast(exogenous_fit, tmp_path):
    model, y, X = exogenous_fit
    ax = model.plot_forecast(y[:120], X[:120], X[120:], ax=Figure().add_subplot())
    assert np.allclose(ax.lines[1].get_ydata(), y[119:])
    model.write_report(tmp_path / "report.html", y, X, test_start=120)
    assert "tested on the 10 after them" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({"lags": 12}, np.arange(10.0), "10 values; a lag of 12 needs 16"),
        ({"season": 12}, np.arange(10.0), "a lag of 12"),
        ({"lags": [0, 1]}, np.arange(30.0), "integers of at least 1"),
        ({"lags": 10**9}, np.arange(30.0), "lags must be from 1 to 1,000"),
        ({"horizon": 0}, np.arange(30.0), "horizon must be"),
        ({}, [], "has 0 values"),
        ({}, np.r_[np.arange(30.0), np.nan], "nan at row index 30"),
        ({}, np.ones((30, 2)), "one series"),
        ({}, pd.Series(range(30), pd.date_range("2020", periods=15).repeat(2)), "repeat"),
        ({}, pd.Series(range(30), pd.period_range("2020", periods=31, freq="M").delete(3)), "2020-04-01 is expected"),
        ({}, pd.Series(np.r_[1:20, np.nan, 1:9]).dropna(), "where 19 is expected"),
    ],
)
def test_invalid_input_raises(options, y, message):
    with pytest.raises(InputError, match=message):
        make_forecaster(**options).fit(y)


def test_forecast_requires_inputs_and_history(exogenous_fit):
    model, y, X = exogenous_fit
    with pytest.raises(InputError, match="X must give price, other"):
        model.predict(3)
    with pytest.raises(InputError, match="X has 2 rows where 3"):
        model.predict(3, X[:2])
    with pytest.raises(InputError, match="need 2 earlier values"):
        model.predict(3, X[:3], past_y=y[:1], past_X=X[:1])


def test_default_lags_include_a_season_detected_from_three_cycles():
    weekly_pattern = np.array([90.0, 100, 110, 100, 120, 30, 20])
    y = np.tile(weekly_pattern, 3) + np.random.default_rng(0).normal(size=21)
    assert np.allclose(make_forecaster().fit(y).predict(7), weekly_pattern, atol=4)
    assert make_forecaster(2, generations=1).fit(y).lags_ == (1, 2)


@pytest.mark.parametrize(
    "index", [pd.date_range("2020", periods=30), range(1991, 2021), pd.date_range("2020", periods=30).astype(str)]
)
def test_descending_times_are_sorted(index):
    y = pd.Series(np.arange(30.0), index)[::-1]
    model = SymbolicForecaster(1, generations=1, random_state=0).fit(y)
    assert model.predict(2) == pytest.approx([30, 31])
    assert model.predict(1, past_y=y.iloc[10:]) == pytest.approx([20])
    assert model.backtest(y, start=28)[:, 0] == pytest.approx([28, 29])
