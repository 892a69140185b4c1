"""The fitted forecasting model."""

from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Self

import numpy as np

from vgp.arrays import Floats, Ints
from vgp.errors import InputError, require
from vgp.tasks.divergence import Diverged
from vgp.tasks.forecasting.calendar import Calendar
from vgp.tasks.forecasting.intervals import DEFAULT_LEVEL, ForecastSimulator
from vgp.tasks.forecasting.lags import LagSet
from vgp.tasks.forecasting.recursion import forecast_recursively
from vgp.tasks.forecasting.stability import StabilityBounds
from vgp.tasks.regression import RegressionModel
from vgp.tasks.settings import require_finite

MAX_HORIZON = 1_000_000


@dataclass(frozen=True, eq=False)
class ForecastModel:
    """A one-step model, with the history from which it forecasts.

    Attributes
    ----------
    lags : LagSet
    regression : RegressionModel
        The one-step formulas. Their losses are the expected losses of `RollingOriginValidator.compute_score`.
    horizon : int
        The horizon for which the formula was selected.
    season : int or None
        The seasonal period, given or detected.
    history : ndarray of shape (lags.max_lag, column_count)
        The last steps of the series.
    stability_bounds : StabilityBounds
        The bounds against which the formulas were tested.
    calendar : Calendar or None
        The sampling schedule, if the series had timestamps.
    calibration_series : ndarray of shape (step_count, column_count) or None
        The last steps of the fit, whose errors determine the intervals. A model from release 0.1.0 has none.
    """

    lags: LagSet
    regression: RegressionModel
    horizon: int
    season: int | None
    history: Floats
    stability_bounds: StabilityBounds
    calendar: Calendar | None = None
    calibration_series: Floats | None = None

    def __post_init__(self) -> None:
        series, lags = self.calibration_series, self.lags
        if series is not None and not (series.shape[1:] == (len(lags.columns),) and len(series) > lags.max_lag):
            raise TypeError("calibration_series must have the columns of the lags, and more steps than the largest lag")

    @cached_property
    def simulator(self) -> ForecastSimulator:
        """The selected formula with the distribution of its errors."""
        if self.calibration_series is None:
            raise InputError("This model was saved without the errors that intervals need. Fit it again.")
        return ForecastSimulator.from_series(self.regression.expression, self.lags, self.calibration_series)

    def replace_history(self, series: Floats, calendar: Calendar | None) -> Self:
        """Return a copy that forecasts from the end of the finite `series`, whose sampling schedule is `calendar`."""
        max_lag = self.lags.max_lag
        require(len(series) >= max_lag, f"The lags need {max_lag:,} earlier values, and there are {len(series):,}.")
        return replace(self, history=series[-max_lag:].copy(), calendar=calendar)

    def select_formula(self, choice: int | str) -> Self:
        """Return a copy with `RegressionModel.select_formula` applied."""
        return replace(self, regression=self.regression.select_formula(choice))

    def predict(self, inputs: Floats) -> Floats:
        """Forecast the steps that follow `history`.

        Parameters
        ----------
        inputs : ndarray of shape (horizon, input_count)
            The exogenous inputs at those steps. `input_count` may be 0.

        Returns
        -------
        ndarray of shape (horizon,)

        Raises
        ------
        Diverged
            If a forecast is not finite.
        """
        require_finite(inputs, [f"Column {name!r}" for name in self.lags.columns[1:]])
        forecast: Floats = self.backtest(self._extend_history(inputs), np.array([len(self.history)]), len(inputs))[0]
        if np.isnan(forecast).any():
            step = int(np.isnan(forecast).argmax()) + 1
            message = f"The forecast diverged at step {step:,}: the formula is undefined or overflows there."
            raise Diverged(message, step, np.arange(1.0, step), forecast[: step - 1])
        return forecast

    def predict_interval(self, inputs: Floats, level: float = DEFAULT_LEVEL) -> Floats:
        """Return the lower and upper bounds of the forecast `predict(inputs)`, with shape (2, horizon)."""
        origins = np.array([len(self.history)])
        return self.simulator.compute_bounds(self._extend_history(inputs), origins, len(inputs), level)[:, 0]

    def build_observed_variables(self, inputs: Floats) -> Floats:
        """Return the variables of each step that `predict(inputs)` forecasts, for a check against their ranges.

        A variable that is itself a forecast has the middle of the target's range.
        """
        middle = self.stability_bounds.low / 2 + self.stability_bounds.high / 2
        return self.lags.build_training_data(np.nan_to_num(self._extend_history(inputs), nan=middle))[0]

    def backtest(self, series: Floats, origins: Ints, horizon: int) -> Floats:
        """Forecast `series` from each of `origins` without refitting; see `forecast_recursively`."""
        return forecast_recursively(self.regression.expression, self.lags, series, origins, horizon)

    def _extend_history(self, inputs: Floats) -> Floats:
        return np.concatenate((self.history, np.column_stack((np.full(len(inputs), np.nan), inputs))))


def check_horizon(horizon: object) -> None:
    """Raise `InputError` unless `horizon` is an integer from 1 to `MAX_HORIZON`."""
    is_valid = isinstance(horizon, Integral) and 1 <= int(horizon) <= MAX_HORIZON
    require(is_valid, f"horizon must be an integer from 1 to {MAX_HORIZON:,}, not {horizon!r}.")
