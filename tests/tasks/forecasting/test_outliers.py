"""The replacement of wrong values in a series."""

import warnings
from pathlib import Path

import numpy as np
import pytest
from command_line import read_result
from scipy.signal import lfilter

import vgp
from vgp.tasks.forecasting.lags import LagSet
from vgp.tasks.forecasting.outliers import find_replaced_steps, replace_outliers

STEPS = np.arange(200)
NOISE, INPUTS = np.random.default_rng(0).normal(size=(2, 200))
IS_PROMOTED = np.isin(STEPS, [30, 71, 90, 144, 180]).astype(float)


def simulate_autoregression(innovations):
    return 10 + lfilter([1], [1, -0.8], innovations)


def simulate_logistic_map(step_count):
    values = [0.3]
    while len(values) < step_count:
        values.append(3.8 * values[-1] * (1 - values[-1]))
    return np.array(values)


def replace_values(values, steps, value):
    return np.where(np.isin(np.arange(len(values)), steps), value, values)


def find_outliers(*columns):
    series, lags = np.column_stack(columns), LagSet(("y", "x")[: len(columns)], (1, 2, 14), (0,))
    return find_replaced_steps(series, replace_outliers(series, lambda _: lags)).tolist()


AUTOREGRESSION = simulate_autoregression(NOISE)
SEASONAL_SPIKES = AUTOREGRESSION + 50 * (STEPS % 14 == 0)


@pytest.mark.parametrize("steps", [[1], [50], [199], [*range(60, 70)], [20, 45, 46, 120, 181]])
@pytest.mark.parametrize("y", [AUTOREGRESSION, SEASONAL_SPIKES], ids=["autoregression", "seasonal_spikes"])
def test_missing_value_codes_are_found(y, steps):
    assert find_outliers(replace_values(y, steps, -999)) == steps


def test_wrong_input_and_wrong_value_within_the_range_are_found():
    assert find_outliers(simulate_autoregression(3 * INPUTS + NOISE), replace_values(INPUTS, 80, -999)) == [80]
    assert find_outliers(replace_values(20 * STEPS + NOISE, 100, 500)) == [100]


@pytest.mark.parametrize(
    "columns",
    [
        pytest.param([AUTOREGRESSION + 30 * (STEPS > 120)], id="level_shift"),
        pytest.param([simulate_autoregression(NOISE + 40 * (STEPS == 100))], id="shock"),
        pytest.param([SEASONAL_SPIKES], id="seasonal_spikes"),
        pytest.param([AUTOREGRESSION + 50 * IS_PROMOTED, IS_PROMOTED], id="spikes_of_an_input"),
        pytest.param([100 * np.exp(-STEPS / 5) + 0.1 * NOISE], id="initial_transient"),
        pytest.param([np.exp(0.03 * STEPS) * (1 + 0.05 * NOISE)], id="growth"),
        pytest.param([np.random.default_rng(0).standard_t(3, 200).cumsum()], id="heavy_tails"),
    ],
)
def test_real_extremes_are_kept(columns):
    assert find_outliers(*columns) == []


def test_outliers_do_not_affect_a_nonlinear_recurrence(tmp_path):
    y = simulate_logistic_map(156)
    measured = replace_values(replace_values(y[:150], [40, 149], -999), 90, y[90] / 2)
    model = vgp.SymbolicForecaster(1, generations=24, random_state=0).fit(measured)
    model.save(tmp_path / "model.json")
    assert model.outliers_.tolist() == vgp.load(tmp_path / "model.json").outliers_.tolist() == [40, 90, 149]
    np.testing.assert_allclose(model.predict(6), y[150:], atol=1e-6)
    model.write_report(tmp_path / "report.html", measured)
    assert "indices 40, 90, 149" in (tmp_path / "report.html").read_text()


def test_spikes_that_only_a_nonlinear_formula_explains_are_kept():
    x = replace_values(1 + np.abs(INPUTS), [30, 71, 144], 0.004)
    y = lfilter([1], [1, -0.1], 1 / x**2) + 0.01 * NOISE
    assert find_outliers(y, x)
    assert not len(vgp.SymbolicForecaster(1, generations=10, random_state=0).fit(y, x).outliers_)


def test_named_loss_keeps_every_value():
    model = vgp.SymbolicForecaster(1, loss="mse", generations=1).fit(replace_values(AUTOREGRESSION, 199, -999))
    assert (model.noise_model_, len(model.outliers_), model.model_.history.item()) == (None, 0, -999)


def test_values_far_outside_the_fit_give_a_warning():
    y = simulate_autoregression(3 * INPUTS)
    model = vgp.SymbolicForecaster(1, generations=3, random_state=0).fit(y, INPUTS)
    with pytest.warns(vgp.ExtrapolationWarning, match=r"'x0' is far outside .*index 1"):
        model.predict(2, [0, 50])
    with pytest.warns(vgp.ExtrapolationWarning, match=r"'y_lag1' is far outside .*index 0"):
        model.predict(2, [0, 0], past_y=[-999], past_X=[0])
    with pytest.warns(vgp.ExtrapolationWarning, match=r"'y_lag1' is far outside .*index 1"):
        model.backtest(replace_values(y, 150, -999), INPUTS, start=150)


def test_command_line_names_the_lines_of_the_outliers(run_cli):
    rows = np.column_stack((STEPS, replace_values(AUTOREGRESSION, [50, 190], -999)))
    np.savetxt("series.csv", rows[::-1], delimiter=",", header="t,y", comments="")
    run = run_cli("task=forecast", "data=series.csv", "generations=3", "hydra.run.dir=run")
    result = read_result(Path("run"))
    assert result["outlier_lines"] == [11, 151] and "2 steps (lines 11, 151)" in run.stdout
    assert result["train"]["rmse"] < 2 and result["test"]["rmse"] < 2
    Path("newer.csv").write_text("t,y\n" + "".join(f"{step},-999\n" for step in range(200, 240)))
    assert "far outside" in run_cli("task=predict", "model=run", "data=newer.csv").stdout


def test_extreme_outlier_in_a_new_history_is_replaced_and_a_shock_is_kept(run_cli):
    model = vgp.SymbolicForecaster(1, generations=2, random_state=0).fit(AUTOREGRESSION[:150])
    expected = model.predict(2, past_y=replace_values(AUTOREGRESSION, 199, AUTOREGRESSION[198]))
    measured = replace_values(AUTOREGRESSION, 199, -999)
    with pytest.warns(UserWarning, match=r"Replaced an outlier .*index 199"):
        np.testing.assert_allclose(model.predict(2, past_y=measured), expected)
    shocked = AUTOREGRESSION + 8 * (STEPS == 199)
    with warnings.catch_warnings(action="ignore", category=vgp.ExtrapolationWarning):
        np.testing.assert_allclose(model.predict(1, past_y=shocked), model.expression_(shocked[-1:, None]))
    model.save("model.json")
    np.savetxt("newer.csv", measured, header="y", comments="")
    assert "line 201" in run_cli("task=predict", "model=model.json", "data=newer.csv", "output=forecast.csv").stdout
    np.testing.assert_allclose(np.genfromtxt("forecast.csv", delimiter=",", names=True)["forecast"][:2], expected)
