"""Time-series forecasting as an estimator."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from os import PathLike
from typing import Any, Self

import numpy as np

from vgp.arrays import Floats, Ints
from vgp.errors import require
from vgp.estimators.base import SymbolicEstimator, warn_caller
from vgp.estimators.columns import get_column_names, make_column_names, to_columns, to_input_columns
from vgp.estimators.notebook import FrontList, render_models
from vgp.estimators.pandas_index import align_rows, read_index_times, require_no_dropped_rows
from vgp.expressions import Expression
from vgp.optimization.noise_model import NoiseModel
from vgp.reports.axes import Axes, draw_plot
from vgp.reports.forecast_page import ForecastReport, build_forecast_plot, write_forecast_report
from vgp.search import Algorithm
from vgp.tasks.dataset import Dataset
from vgp.tasks.forecasting import ForecastModel, ForecastOptions
from vgp.tasks.forecasting.intervals import DEFAULT_LEVEL
from vgp.tasks.forecasting.model import check_horizon
from vgp.tasks.forecasting.outliers import clean_series, describe_outliers, find_replaced_steps
from vgp.tasks.runner import run_forecast
from vgp.tasks.series import (
    build_future_inputs,
    build_series,
    continue_from_history,
    forecast_until_divergence,
    sort_by_time,
)
from vgp.tasks.settings import SearchOptions


@dataclass(eq=False, repr=False)
class SymbolicForecaster(SymbolicEstimator[ForecastModel]):
    """Find a formula for the next value of a series, in its past values and in exogenous inputs.

    Later steps are forecast recursively. The formula is selected by its forecasts of the end of the series, which the
    search does not see. If the index of a pandas series holds times, the rows are sorted by them, and inputs are
    matched to the series by time.

    Parameters
    ----------
    lags : int or sequence of int, optional
        The lags of the series: n for 1 to n, or a list. By default the order of the linear autoregression with the
        best AIC.
    algorithm : str or Algorithm, default="terms"
        "terms", "gp" or "gpa_es", or an object with options such as ``vgp.GP(population=1000)``.
    operators : sequence of str or Operator, optional
        The operators that a formula may use, by name or symbol. By default the algorithm's own set.
    loss : str or Loss, optional
        "mse", "mae", "huber", "quantile(0.9)", "relative", "poisson", or a loss from `vgp.loss`. By default,
        "terms" replaces the outliers of the series by estimates, and the other algorithms use their own loss.
    max_size : int, optional
        The maximum number of nodes in a formula, with every coefficient and sign counted.
    generations : int, optional
        The number of generations of each search. With this budget alone, one seed always gives one result.
    time_limit : float, optional
        The time for one call of `fit`, in seconds. Given alone, it replaces the default number of generations.
    choice : int or {"balanced", "best", "knee"}, optional
        The formula to select from the front, by index or by rule. By default the algorithm's own rule.
    backend : {"numpy", "numba", "cupy", "auto"}, default="numpy"
        The back end that evaluates formulas during the search.
    dtype : {"float64", "float32"}, default="float64"
        The precision of the search. The front is always scored in float64.
    n_jobs : int, default=1
        The number of cores, or -1 for all. Under a budget of generations, it does not change the result.
    random_state : int, numpy.random.Generator or numpy.random.RandomState, optional
        The seed of the search, or a generator to draw it from.
    warm_start : bool, default=False
        Whether `fit` continues the previous search on the same data, up to a total of `generations`. If that total is
        already reached, it runs that many more.
    verbose : bool, default=False
        Whether to print notes on the data, and progress, to standard error.
    season : int, optional
        A period, which adds the lags `season`, `season + 1` and `2 * season`. By default it is detected, unless `lags`
        is given.
    input_lags : int or sequence of int, default=0
        The lags of each exogenous input: n for 0 to n, or a list.
    horizon : int, optional
        The number of steps ahead that the formula is selected for; by default a given `season`, or else 12.
    validation_size : float, default=0.2
        The fraction of the series, at its end, on which the formula is selected.
    rows_are_steps : bool, default=False
        Whether each row is one step whatever its time, as for trading days. Otherwise a skipped step is an error.

    Attributes
    ----------
    expression_ : Expression
        The next value, in variables such as `y_lag1`.
    front_ : list of Expression
        The Pareto front, smallest first. Each formula is expected to forecast better than the one before.
    losses_ : ndarray of shape (n_formulas,)
        The expected squared error of each formula of `front_` on new data.
    lags_ : tuple of int
        The lags of the series that a formula may use.
    noise_model_ : NoiseModel or None
        The standard deviation of the one-step errors; None if `loss` was given or the algorithm is not "terms".
    outliers_ : ndarray of int
        The indices, in time order, of the steps in which the fit replaced a value of the series or of an input.
    targets_ : tuple of str
        The name of the quantity that each formula computes.
    runs_ : dict of str to SearchRun
        The state of each search, by label.
    n_features_in_ : int
        The number of variables that a formula may use.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of those variables.

    Examples
    --------
    >>> import numpy as np
    >>> import vgp
    >>> model = vgp.SymbolicForecaster(lags=1, generations=3, random_state=0).fit(3.0 + 2 * np.arange(30))
    >>> model.predict(3).round(6)
    array([63., 65., 67.])
    """

    kind = "forecast"

    lags: int | Sequence[int] | None = ForecastOptions.lags
    _: KW_ONLY
    season: int | None = ForecastOptions.season
    input_lags: int | Sequence[int] = ForecastOptions.input_lags
    horizon: int | None = ForecastOptions.horizon
    validation_size: float = ForecastOptions.validation_size
    rows_are_steps: bool = ForecastOptions.rows_are_steps
    # Keyword-only here, so that `lags` is the first parameter.
    algorithm: str | Algorithm[Any] = SearchOptions.algorithm

    def fit(self, y: Any, X: Any = None) -> Self:
        """Search for formulas. Ctrl-C ends the search and keeps the best formulas so far.

        Parameters
        ----------
        y : array-like or series of shape (n_steps,)
            The series, with one value for each step. Without times in a pandas index, the oldest value is first.
        X : array-like or data frame of shape (n_steps, n_inputs), optional
            The exogenous inputs at those steps.

        Returns
        -------
        self
            This estimator.

        Raises
        ------
        InputError
            If a parameter is invalid, or the series is too short for its lags or has a missing or repeated step.
        """
        with self._open_session() as (session, settings):
            columns = [*(get_column_names(y) or ["y"])[:1], *make_column_names(X, "x", "X")]
            options, dataset = self._build_options(ForecastOptions), self._build_dataset(y, X, columns)
            result = run_forecast(session, settings, dataset, options)
            self._store_result(result)
            self._store_feature_names(result.feature_names)
            if session.on_note:
                for note in describe_outliers(self.outliers_):
                    session.on_note(note)
        return self

    def predict(self, horizon: int | None = None, X: Any = None, *, past_y: Any = None, past_X: Any = None) -> Floats:
        """Forecast the steps after the series of the fit, or after `past_y`.

        Parameters
        ----------
        horizon : int, optional
            The number of steps; by default the number of rows of `X`, or else the horizon of the fit.
        X : array-like or data frame of shape (horizon, n_inputs), optional
            The exogenous inputs at those steps. It is required if the model has inputs.
        past_y : array-like of shape (n_steps,), optional
            A newer history to continue from, without refitting. An extreme outlier in it is replaced, with a warning.
        past_X : array-like or data frame of shape (n_steps, n_inputs), optional
            The exogenous inputs at the steps of `past_y`.

        Returns
        -------
        ndarray of shape (horizon,)
            The forecast.

        Raises
        ------
        Diverged
            If the formula becomes undefined or overflows. The exception holds the values before that step.
        """
        model, inputs = self._prepare_forecast(horizon, X, past_y, past_X)
        return self._check_predictions(model.build_observed_variables(inputs), model.predict(inputs))

    def predict_interval(
        self,
        horizon: int | None = None,
        X: Any = None,
        level: float = DEFAULT_LEVEL,
        *,
        past_y: Any = None,
        past_X: Any = None,
    ) -> tuple[Floats, Floats]:
        """Compute a prediction interval for each step of the forecast, from simulated paths.

        Parameters
        ----------
        horizon : int, optional
            The number of steps, as for `predict`.
        X : array-like or data frame of shape (horizon, n_inputs), optional
            The exogenous inputs at those steps, which count as known.
        level : float, default=0.95
            The probability that the value of a step falls within its interval.
        past_y, past_X : array-like, optional
            A newer history to continue from, as for `predict`.

        Returns
        -------
        low, high : ndarray of shape (horizon,)
            The ends of the intervals. They are NaN after 10,000 steps.

        Raises
        ------
        Diverged
            If the forecast itself becomes undefined or overflows.
        """
        model, inputs = self._prepare_forecast(horizon, X, past_y, past_X)
        self._check_predictions(model.build_observed_variables(inputs), model.predict(inputs))
        low, high = model.predict_interval(inputs, level)
        return low, high

    def backtest(self, y: Any, X: Any = None, *, start: int, horizon: int = 1) -> Floats:
        """Forecast from a rolling origin, without refitting.

        Parameters
        ----------
        y : array-like or series of shape (n_steps,)
            The series, with one value for each step. Without times in a pandas index, the oldest value is first.
        X : array-like or data frame of shape (n_steps, n_inputs), optional
            The exogenous inputs at those steps.
        start : int
            The position, in time order, of the first value to forecast.
        horizon : int, default=1
            The number of steps to forecast from each origin.

        Returns
        -------
        ndarray of shape (n_steps - start - horizon + 1, horizon)
            Row i forecasts ``y[start + i :][:horizon]`` from the values before them. It is NaN from the step at which
            it diverges.
        """
        series, origins = self._prepare_backtest(y, X, start, horizon)
        X = self.model_.lags.build_training_data(series[start - self.model_.lags.max_lag : origins[-1] + 1])[0]
        return self._check_predictions(X, self.model_.backtest(series, origins, horizon))

    def backtest_interval(
        self, y: Any, X: Any = None, *, start: int, horizon: int = 1, level: float = DEFAULT_LEVEL
    ) -> tuple[Floats, Floats]:
        """Compute the prediction intervals of `backtest`, to check their coverage.

        Parameters
        ----------
        y, X : array-like
            The series and its exogenous inputs, as for `backtest`.
        start : int
            The position, in time order, of the first value to forecast.
        horizon : int, default=1
            The number of steps to forecast from each origin.
        level : float, default=0.95
            The probability that a value falls within its interval.

        Returns
        -------
        low, high : ndarray of shape (n_steps - start - horizon + 1, horizon)
            The ends of the intervals. They are NaN where the forecast is.
        """
        series, origins = self._prepare_backtest(y, X, start, horizon)
        low, high = self.model_.simulator.compute_bounds(series, origins, horizon, level)
        return low, high

    def choose(self, choice: int | str) -> Self:
        """Select another formula from the front, without searching again.

        Parameters
        ----------
        choice : int or {"balanced", "best", "knee"}
            An index into the front, or a rule: the shortest description length, the lowest loss, or the knee of the
            curve of loss against size.

        Returns
        -------
        self
            This estimator.
        """
        self.model_ = self.model_.select_formula(choice)
        return self

    def plot_forecast(self, y: Any, X: Any = None, future_X: Any = None, *, ax: Axes | None = None) -> Axes:
        """Plot the end of a series and the forecast that follows it, with its 95% prediction intervals.

        Parameters
        ----------
        y : array-like or series of shape (n_steps,)
            The series, with one value for each step. Without times in a pandas index, the oldest value is first.
        X : array-like or data frame of shape (n_steps, n_inputs), optional
            The exogenous inputs at those steps.
        future_X : array-like or data frame of shape (horizon, n_inputs), optional
            The exogenous inputs at the steps to forecast.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on; by default new ones.

        Returns
        -------
        matplotlib.axes.Axes
            The axes with the plot.
        """
        return draw_plot(build_forecast_plot(self._build_report(y, X, future_X)), ax)

    def write_report(
        self, path: str | PathLike[str], y: Any, X: Any = None, future_X: Any = None, *, test_start: int | None = None
    ) -> None:
        """Write a self-contained HTML page with the formula, its forecast, and its errors beside those of baselines.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        y : array-like or series of shape (n_steps,)
            The series, with one value for each step. Without times in a pandas index, the oldest value is first.
        X : array-like or data frame of shape (n_steps, n_inputs), optional
            The exogenous inputs at those steps.
        future_X : array-like or data frame of shape (horizon, n_inputs), optional
            The exogenous inputs at the steps to forecast.
        test_start : int, optional
            The length of the series of the fit, if `y` extends beyond it. The later steps are then the test set.
        """
        report = self._build_report(y, X, future_X, test_start)
        times = sort_by_time(self._build_dataset(y, X, self.model_.lags.columns)).times
        write_forecast_report(path, replace(report, times=times))

    @property
    def expression_(self) -> Expression:
        """The selected formula for the next value, in variables such as `y_lag1`."""
        return self.model_.regression.expression

    @property
    def front_(self) -> list[Expression]:
        """The Pareto front, smallest first. Each formula is expected to forecast better than the one before."""
        return FrontList(self.model_.regression)

    @property
    def losses_(self) -> Floats:
        """The expected squared error of each formula of `front_` on new data."""
        return np.array(self.model_.regression.losses)

    @property
    def lags_(self) -> tuple[int, ...]:
        """The lags of the series that a formula may use."""
        return self.model_.lags.target_lags

    @property
    def noise_model_(self) -> NoiseModel | None:
        """The standard deviation of the one-step errors; None if `loss` was given or the algorithm is not "terms"."""
        return self.model_.regression.noise_model

    @property
    def outliers_(self) -> Ints:
        """The indices, in time order, of the steps in which the fit replaced a value of the series or of an input."""
        return np.array(self.model_.regression.outliers, np.intp)

    @property
    def _formulas(self) -> list[Expression]:
        return [self.expression_]

    def _build_dataset(self, y: Any, X: Any, columns: Sequence[str], prefix: str = "") -> Dataset:
        """`columns` names the target and then the inputs. `prefix` precedes "y" and "X" in error messages."""
        y_name, X_name = f"{prefix}y", f"{prefix}X"
        values = to_columns(y, y_name)
        require(values.shape[1] == 1, f"{y_name} must be one series, not shape {values.shape}.")
        inputs = to_input_columns(align_rows(X, X_name, y, y_name), X_name, columns[1:], len(values))
        if (times := read_index_times(y, y_name)) is None:
            require_no_dropped_rows(y, y_name, self.rows_are_steps)
        return Dataset(inputs, values[:, 0], tuple(columns[1:]), (columns[0],), times=times)

    def _build_series(self, y: Any, X: Any) -> Floats:
        dataset = self._build_dataset(y, X, self.model_.lags.columns)
        return build_series(dataset, self.model_.calendar, self.rows_are_steps).values

    def _prepare_backtest(self, y: Any, X: Any, start: int, horizon: int) -> tuple[Floats, Ints]:
        """Return the series and the origins."""
        series = self._build_series(y, X)
        check_horizon(horizon)
        first, last = self.model_.lags.max_lag, len(series) - horizon
        require(start in range(first, last + 1), f"start must be from {first:,} to {last:,}, not {start!r}.")
        return series, np.arange(start, last + 1)

    def _prepare_forecast(
        self, horizon: int | None, X: Any, past_y: Any, past_X: Any, warns: bool = True
    ) -> tuple[ForecastModel, Floats]:
        """Return the model with the history to continue from, and the inputs at each step to forecast."""
        model, columns = self.model_, self.model_.lags.columns
        horizon = horizon if horizon is not None else model.horizon if X is None else len(X)
        check_horizon(horizon)
        require(past_X is None or past_y is not None, "past_X requires past_y.")
        if past_y is not None:
            history = self._build_dataset(past_y, past_X, columns, "past_")
            on_warning = partial(warn_caller, category=UserWarning) if warns else None
            model = continue_from_history(model, history, self.rows_are_steps, on_warning)
        inputs = to_input_columns(X, "X", columns[1:], horizon)
        future = Dataset(inputs, None, columns[1:], columns[:1], times=read_index_times(X, "X"))
        return model, build_future_inputs(future, model.calendar, self.rows_are_steps)

    def _build_report(self, y: Any, X: Any, future_X: Any, test_start: int | None = None) -> ForecastReport:
        measured_series, forecast, notes = self._build_series(y, X), np.empty(0), list[str]()
        series = clean_series(self.model_, measured_series)
        bounds = None
        if X is None or future_X is not None:
            model, inputs = self._prepare_forecast(None, future_X, y, X, warns=False)
            model = model.replace_history(series, model.calendar)
            forecast, notes = forecast_until_divergence(model, inputs)
            bounds = None if model.calibration_series is None else model.predict_interval(inputs[: len(forecast)])
        notes += describe_outliers(find_replaced_steps(measured_series, series))
        return ForecastReport(
            self.model_, series, forecast, test_start, notes=notes, settings=self._displayed_settings, bounds=bounds
        )

    def _render_formulas(self) -> str:
        return render_models(self.targets_, [self.model_.regression])
