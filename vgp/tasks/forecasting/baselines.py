"""Rolling-origin backtests of a model and of the baseline forecasts."""

import numpy as np

from vgp.arrays import Floats
from vgp.tasks.forecasting.autoregression import fit_autoregression
from vgp.tasks.forecasting.model import ForecastModel
from vgp.tasks.forecasting.recursion import forecast_recursively, get_actual_values, select_origins

FORMULA_METHOD = "formula"
_COVERAGE_ORIGIN_COUNT, _COVERAGE_PATH_COUNT, _MAX_COVERAGE_HORIZON = 40, 500, 48


@np.errstate(all="ignore")
def backtest_with_baselines(
    model: ForecastModel, series: Floats, start: int, train_length: int
) -> tuple[Floats, dict[str, Floats]]:
    """Forecast from rolling origins with `model`, a linear autoregression and the naive method.

    Parameters
    ----------
    model : ForecastModel
    series : ndarray of shape (step_count, column_count)
    start : int
        The first origin. The horizon is that of `model`, but at most half of the remaining steps.
    train_length : int
        The number of initial steps to which the autoregression is fitted.

    Returns
    -------
    actual : ndarray of shape (origin_count, horizon)
    forecasts : dict of str to ndarray of shape (origin_count, horizon)
        By the name of the method. That of `model` is `FORMULA_METHOD`.
    """
    horizon = _limit_horizon(model, series, start)
    origins, lags, period = select_origins(start, len(series), horizon), model.lags, model.season or 1
    autoregression = fit_autoregression(*lags.build_training_data(series[:train_length]), lags.names)
    naive_method = "seasonal naive" if model.season else "last value"
    return get_actual_values(series, origins, horizon), {
        FORMULA_METHOD: model.backtest(series, origins, horizon),
        "linear autoregression": forecast_recursively(autoregression, lags, series, origins, horizon),
        naive_method: series[origins[:, None] - period + np.arange(horizon) % period, 0],
    }


def compute_coverage(model: ForecastModel, series: Floats, start: int, level: float) -> float:
    """Return the fraction of the values from `start` on that are within their intervals, by rolling origin."""
    horizon = min(_limit_horizon(model, series, start), _MAX_COVERAGE_HORIZON)
    origins = select_origins(start, len(series), horizon, _COVERAGE_ORIGIN_COUNT)
    low, high = model.simulator.compute_bounds(series, origins, horizon, level, _COVERAGE_PATH_COUNT)
    actual = get_actual_values(series, origins, horizon)
    return float(np.mean((low <= actual) & (actual <= high)))


def _limit_horizon(model: ForecastModel, series: Floats, start: int) -> int:
    return min(model.horizon, (len(series) - start + 1) // 2)
