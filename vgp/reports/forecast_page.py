"""The report of a forecast."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike

import numpy as np

from vgp.arrays import Floats
from vgp.errors import require
from vgp.formatting import format_count
from vgp.reports.effects import build_effects_section
from vgp.reports.fronts import build_equation, build_front_table
from vgp.reports.number_format import format_number
from vgp.reports.page import Metric, Metrics, Notes, Plots, Section, Table, write_page
from vgp.reports.plot import SPLIT_COLORS, Axis, Color, Plot, Series
from vgp.reports.report import Rows
from vgp.reports.sections import build_closing_sections, build_data_section
from vgp.tasks.forecasting import ForecastModel
from vgp.tasks.forecasting.baselines import FORMULA_METHOD, backtest_with_baselines, compute_coverage
from vgp.tasks.forecasting.calendar import Timestamps
from vgp.tasks.forecasting.intervals import DEFAULT_LEVEL
from vgp.tasks.metrics import compute_regression_metrics

_MAX_DRAWN_STEPS, _MAX_TABLE_ROWS = 2000, 60
_METHOD_COLORS: tuple[Color, ...] = ("blue", "orange", "grey")


@dataclass(frozen=True, eq=False)
class ForecastReport:
    """A fitted forecast model with its data.

    Parameters
    ----------
    model : ForecastModel
        The model.
    series : ndarray of shape (steps, columns)
        The target, followed by the exogenous inputs.
    future : ndarray
        The forecast for the steps after `series`.
    test_start : int, optional
        The index of the first step that was held out.
    source, notes, settings
        As in `Report`.
    tested_model : ForecastModel, optional
        The model that predicts the steps from `test_start` on, if `model` was refitted to them.
    bounds : ndarray of shape (2, len(future)), optional
        The ends of the prediction intervals of `future`.
    level : float
        The level of those intervals.
    times : Timestamps, optional
        The time of each step of `series`. Without it, the plots count steps.
    """

    model: ForecastModel
    series: Floats
    future: Floats
    test_start: int | None = None
    source: str = ""
    notes: Sequence[str] = ()
    settings: Mapping[str, object] = field(default_factory=dict)
    tested_model: ForecastModel | None = None
    bounds: Floats | None = None
    level: float = DEFAULT_LEVEL
    times: Timestamps | None = None

    def __post_init__(self) -> None:
        min_length, length = self.model.lags.max_lag + 1, len(self.series)
        require(length >= min_length, f"A report needs at least {min_length:,} values of the series.")
        is_valid = self.test_start is None or self.test_start in range(min_length, length)
        require(is_valid, f"test_start must be from {min_length:,} to {length - 1:,}, not {self.test_start!r}.")

    @cached_property
    def future_times(self) -> Timestamps | None:
        """The time of each step of `future`, if the calendar predicts it."""
        if not (self.times and self.model.calendar):
            return None
        return replace(self.model.calendar, last_time=self.times.values[-1]).predict_timestamps(len(self.future))

    @cached_property
    def time_axis(self) -> tuple[str, Floats]:
        """The label of the horizontal axis, and the position of each step of `series` and then of `future`."""
        if not self.times:
            return "step", np.arange(len(self.series) + len(self.future), dtype=np.float64)
        past = self.times.values
        extrapolated = past[-1] + np.diff(past).mean() * np.arange(1, len(self.future) + 1)
        future = self.future_times.values if self.future_times else extrapolated
        return self.times._replace(values=np.append(past, future)).convert_to_axis()


@np.errstate(all="ignore")
def write_forecast_report(path: str | PathLike[str], report: ForecastReport) -> None:
    """Write `report` to `path` as an HTML page."""
    model, series, test_start = report.model, report.series, report.test_start
    target, formula, train_length = model.lags.columns[0], model.regression.expression, test_start or len(series)
    tested_model, fitted_length = report.tested_model or model, len(series) if report.tested_model else train_length
    rows, split = Rows(*model.lags.build_training_data(series[:fitted_length])), "test" if test_start else "train"
    actual, forecasts = backtest_with_baselines(tested_model, series, test_start or model.lags.max_lag, train_length)
    metrics = [
        Metric(f"RMSE, {split}", format_number(_compute_rmse(actual, values)), method)
        for method, values in forecasts.items()
    ]
    if tested_model.calibration_series is not None:
        coverage = compute_coverage(tested_model, series, test_start or model.lags.max_lag, report.level)
        metrics.append(Metric(f"Coverage, {split}", f"{coverage:.0%}", f"of the {100 * report.level:g}% intervals"))
    metrics.append(Metric("Size", format_count(formula.size, "node"), f"{target}_lag1 is the value one step earlier"))
    horizon, origins = format_count(actual.shape[1], "step"), format_count(len(actual), "origin")
    front_caption = "The error is an estimate for new data, and includes a size penalty."
    sections = [
        Section(
            "Formula",
            [build_equation(target, model.regression, rows), Metrics(metrics), Notes(_describe_tested_formula(report))],
        ),
        *([_build_forecast_section(report)] if len(report.future) else []),
        Section(
            "Accuracy",
            [Plots([_build_one_step_plot(report), _build_horizon_plot(actual, forecasts)])],
            f"Forecasts up to {horizon} ahead from each of {origins} in the {split} period.",
        ),
        build_effects_section(formula, rows, target),
        Section(
            "Search",
            [build_front_table(target, model.regression, rows, front_caption)],
            "The formulas that score better than every smaller one, and do not diverge unless the series does.",
        ),
        build_data_section([formula], rows, target, report.notes),
        *build_closing_sections({"": formula}, report.settings),
    ]
    test_length = len(series) - train_length
    test_note = f"tested on the {test_length:,} after them" if test_start else "no steps held out for a test"
    test_note = f"after a test on the last {test_length:,}" if report.tested_model else test_note
    subtitle_items = [report.source, f"fitted on {format_count(fitted_length, 'step')}", test_note]
    write_page(path, f"A forecast of {target}", subtitle_items, sections)


def build_forecast_plot(report: ForecastReport) -> Plot:
    """Return the plot of the end of the series and the forecast that follows it."""
    values, future = report.series[:, 0], report.future[:_MAX_DRAWN_STEPS]
    (axis_label, times), steps = report.time_axis, slice(-min(_MAX_DRAWN_STEPS, max(60, 5 * len(future))), None)
    past_times, future_times = times[: len(values)][steps], times[len(values) - 1 :][: len(future) + 1]
    series = [Series(past_times, values[steps], "line", "grey", "data")]
    series.append(Series(future_times, np.append(values[-1], future), "line", "blue", "forecast"))
    if report.bounds is not None:
        low, high = np.insert(report.bounds[:, : len(future)], 0, values[-1], axis=1)
        band_times, label = [*future_times, *future_times[::-1]], f"{100 * report.level:g}% interval"
        series.append(Series(band_times, [*low, *high[::-1]], "band", "blue", label))
    x_axis = Axis.from_values(axis_label, past_times, future_times, integer_ticks=not report.times)
    y_axis = Axis.from_values(report.model.lags.columns[0], *(item.y for item in series))
    return Plot("Forecast", x_axis, y_axis, series)


def _describe_tested_formula(report: ForecastReport) -> list[str]:
    """Return a sentence on the formula that the test scores refer to, if a refit has replaced it."""
    if not report.tested_model:
        return []
    formula = report.tested_model.regression.expression
    return [f"The test scores are those of the formula that was selected without the test period: {formula}"]


def _build_forecast_section(report: ForecastReport) -> Section:
    headings, columns = ["steps ahead", report.model.lags.columns[0]], [report.future]
    if report.bounds is not None:
        headings += [f"{end} of the {100 * report.level:g}% interval" for end in ("low end", "high end")]
        columns += list(report.bounds)
    steps = enumerate(np.transpose(columns)[:_MAX_TABLE_ROWS].tolist(), 1)
    rows = [[str(step), *(format_number(value, 6) for value in values)] for step, values in steps]
    if times := report.future_times:
        headings.insert(1, "date" if times.are_dates else "time")
        for row, time in zip(rows, times.format_values(), strict=False):
            row.insert(1, str(time))
    return Section("Forecast", [Plots([build_forecast_plot(report)]), Table(headings, rows)])


def _build_one_step_plot(report: ForecastReport) -> Plot:
    model, values = report.tested_model or report.model, report.series[:, 0]
    steps = np.arange(model.lags.max_lag, len(values))[-_MAX_DRAWN_STEPS:]
    predictions, is_test = model.backtest(report.series, steps, 1)[:, 0], steps >= (report.test_start or len(values))
    label, times = report.time_axis[0], report.time_axis[1][steps]
    series = [Series(times, values[steps], "points", "grey", "data")]
    for split, mask in (("train", ~is_test), ("test", is_test)):
        if mask.any():
            series.append(Series(times[mask], predictions[mask], "line", SPLIT_COLORS[split], split))
    y_axis = Axis.from_values(model.lags.columns[0], values[steps], predictions)
    return Plot("One step ahead", Axis.from_values(label, times, integer_ticks=not report.times), y_axis, series)


def _build_horizon_plot(actual: Floats, forecasts: Mapping[str, Floats]) -> Plot:
    steps, series = np.arange(0, actual.shape[1], 1 + actual.shape[1] // 200), []
    for (method, values), color in zip(forecasts.items(), _METHOD_COLORS, strict=True):
        errors = [_compute_rmse(actual[:, step], values[:, step]) for step in steps]
        series.append(Series(steps + 1, errors, "line" if len(steps) > 1 else "dots", color, method))
    series.sort(key=lambda item: item.label == FORMULA_METHOD)  # the last series is drawn on top
    x_axis = Axis.from_values("steps ahead", steps + 1, integer_ticks=True)
    return Plot("Error by horizon", x_axis, Axis.from_values("RMSE", [0], *(item.y for item in series)), series)


def _compute_rmse(actual: Floats, forecasts: Floats) -> float:
    return compute_regression_metrics(actual.ravel(), forecasts.ravel()).rmse
