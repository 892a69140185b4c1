"""`task=forecast`: a formula for the next value of one column."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from vgp.arrays import Floats
from vgp.cli.exports import build_export_writers
from vgp.cli.inputs.series import read_series, select_series_columns
from vgp.cli.inputs.time_columns import find_time_axis
from vgp.cli.job import Job
from vgp.cli.results import Columns, build_front_records
from vgp.cli.tasks.base import REPORT_FILE, FittingTask, TaskOutput
from vgp.errors import require
from vgp.formatting import format_count, format_integers, format_names
from vgp.reports.forecast_page import ForecastReport, write_forecast_report
from vgp.storage import SavedModel
from vgp.tables import Table
from vgp.tasks.dataset import Dataset
from vgp.tasks.forecasting import ForecastModel, ForecastOptions
from vgp.tasks.forecasting.baselines import FORMULA_METHOD, backtest_with_baselines, compute_coverage
from vgp.tasks.forecasting.intervals import DEFAULT_LEVEL
from vgp.tasks.forecasting.model import check_horizon
from vgp.tasks.forecasting.outliers import describe_outliers
from vgp.tasks.metrics import compute_regression_metrics
from vgp.tasks.prediction_checks import TrainingRanges
from vgp.tasks.runner import run_forecast
from vgp.tasks.series import build_future_inputs, continue_from_history, forecast_until_divergence, sort_by_time
from vgp.tasks.target_scaling import find_target_scale
from vgp.tasks.uncertainty import check_level

_MAX_PRINTED_STEPS = 12
_MAX_BASELINE_RATIO = 1.5  # of the formula's test RMSE to the best baseline's; above it, the run warns
_ROUNDING_TOLERANCE = 1e-9  # relative to the magnitude of the series


@dataclass(frozen=True)
class ForecastTask(FittingTask, ForecastOptions):
    name: ClassVar[str] = "forecast"
    predicts_rows: ClassVar[bool] = False
    result_table: ClassVar[str] = "forecast.csv"

    time: str | None = None  # the column that orders the rows

    def fit(self, job: Job, table: Table) -> TaskOutput:
        config = job.config
        require(config.weight is None, "task=forecast takes no weight.")
        check_level(level := DEFAULT_LEVEL if config.interval is None else config.interval)
        history, future = read_series(table, *select_series_columns(config, table, self.time))
        history = replace(history, notes=(*table.notes, *history.notes))
        fit = run_forecast(job.session, config.settings, history, self, config.test_size, future, config.refit)
        model, series, test_start = fit.model, fit.data, None if fit.test is None else len(fit.train)
        inputs = future.X if len(future.X) or future.feature_names else np.empty((model.horizon, 0))
        forecast, divergence_warnings = forecast_until_divergence(model, inputs)
        bounds = model.predict_interval(inputs[: len(forecast)], level)
        result = _build_result(model, fit.tested_model, series, test_start, level)
        outliers = np.array(model.regression.outliers, np.intp)
        result["outlier_lines"] = np.sort(np.asarray(history.line_numbers)[outliers]).tolist()
        warnings = [
            *describe_outliers(outliers, history.line_numbers),
            *_format_baseline_warnings(result["test"], series),
            *_describe_extrapolation(model, inputs, fit.feature_ranges),
            *divergence_warnings,
        ]
        result["forecast"], fit = forecast, replace(fit, dataset=fit.dataset.add_notes(*warnings))
        result["interval"] = {"level": level, "low": bounds[0], "high": bounds[1]}
        settings = job.displayed_settings | {"lags": model.lags.target_lags}
        report = ForecastReport(
            model,
            series,
            forecast,
            test_start,
            job.data_name,
            fit.dataset.notes,
            settings,
            fit.tested_model,
            bounds,
            level,
            sort_by_time(history).times,
        )
        writers = build_export_writers(model.regression.expression)
        writers[REPORT_FILE] = lambda path: write_forecast_report(path, report)
        loss = model.regression.losses[model.regression.chosen]
        if test_start:  # the squared error, unless it overflows
            loss = result["test"]["rmse"] ** (2 if find_target_scale(series[:, 0]) == 1 else 1)
        summary = _format_summary(result, warnings, has_diverged=bool(divergence_warnings))
        columns = _build_forecast_columns(model, future, forecast, bounds if config.interval else None)
        return TaskOutput(
            fit,
            float(loss) if np.isfinite(loss) else np.inf,
            result,
            summary,
            writers,
            columns if len(forecast) else None,
        )

    def predict(self, job: Job, saved: SavedModel, table: Table) -> Columns:
        """Continue from the values of the target in `table`, or from the series of the fit if it has none."""
        model: ForecastModel = saved.model
        names, input_names = model.lags.columns, model.lags.columns[1:]
        rows_are_steps = saved.settings.get("rows_are_steps", False)
        if table.columns:
            time = saved.settings.get("time")
            axis = find_time_axis(table, time if time and table.find_column(time) else None, names)
            history, future = read_series(table, names, axis, require_target=False)
            for note in history.notes:
                print(note)
            model = continue_from_history(model, history, rows_are_steps, print) if len(history.y) else model
        else:
            message = f"This forecast needs data=FILE, with the future values of {format_names(input_names)}."
            require(not input_names, message)
            future = Dataset(np.empty((0, 0)), None, (), names)
        inputs = build_future_inputs(future, model.calendar, rows_are_steps)
        horizon = getattr(job.config.task, "horizon", None)
        check_horizon(horizon := horizon if horizon is not None else len(inputs) or model.horizon)
        message = f"To forecast {format_count(horizon, 'step')}, end the table with as many rows that have only inputs."
        require(not input_names or len(inputs) >= horizon, message)
        inputs = inputs[:horizon] if input_names else np.empty((horizon, 0))
        for warning in _describe_extrapolation(model, inputs, saved.ranges):
            print(warning)
        forecast = model.predict(inputs)
        bounds = None if job.config.interval is None else model.predict_interval(inputs, job.config.interval)
        return _build_forecast_columns(model, future, forecast, bounds)


def _build_result(
    model: ForecastModel, tested_model: ForecastModel | None, series: Floats, test_start: int | None, level: float
) -> dict[str, Any]:
    regression, train_length = model.regression, test_start or len(series)
    fitted_length = len(series) if tested_model else train_length
    return {
        "formula": str(regression.expression),
        "size": regression.expression.size,
        "target": model.lags.columns[0],
        "rows": len(series),
        "train": _compute_scores(model, series[:fitted_length], model.lags.max_lag, fitted_length, level),
        "test": _compute_scores(tested_model or model, series, train_length, train_length, level)
        if test_start
        else None,
        "chosen": regression.chosen,
        "front": build_front_records(regression),
    }


def _compute_scores(
    model: ForecastModel, series: Floats, start: int, train_length: int, level: float
) -> dict[str, Any]:
    """Score rolling-origin forecasts from step `start` on, beside baselines fitted to `train_length` steps."""
    actual, forecasts = backtest_with_baselines(model, series, start, train_length)
    scores = {name: compute_regression_metrics(actual.ravel(), forecasts[name].ravel())._asdict() for name in forecasts}
    formula_scores = scores.pop(FORMULA_METHOD) | {"coverage": compute_coverage(model, series, start, level)}
    return {"rows": len(series) - start, "horizon": actual.shape[1], **formula_scores, "baselines": scores}


def _format_baseline_warnings(test_scores: dict[str, Any] | None, series: Floats) -> list[str]:
    """Return one warning if the formula's test RMSE exceeds `_MAX_BASELINE_RATIO` times that of a baseline."""
    if not test_scores:
        return []
    rmse = test_scores["rmse"]
    errors = {name: scores["rmse"] for name, scores in test_scores["baselines"].items() if np.isfinite(scores["rmse"])}
    best = min(errors, key=errors.__getitem__, default=None)
    if best is None or rmse <= _MAX_BASELINE_RATIO * errors[best] + _ROUNDING_TOLERANCE * np.abs(series[:, 0]).max():
        return []
    rmse_text = f"{rmse:.3g}" if np.isfinite(rmse) else "not finite"
    comparison = f"its test RMSE is {rmse_text}, and the {best} baseline's is {errors[best]:.3g}"
    return [f"Do not rely on this formula: {comparison}."]


def _describe_extrapolation(model: ForecastModel, inputs: Floats, ranges: Sequence[Sequence[float]]) -> list[str]:
    """Return one warning if the history or `inputs` are far outside the `ranges` of the fit."""
    sentences = TrainingRanges([model.regression.expression], ranges).describe_extrapolation(
        model.build_observed_variables(inputs), lambda rows: f"forecast step {format_integers(rows + 1)}"
    )
    return [" ".join(sentences)] if sentences else []


def _build_forecast_columns(model: ForecastModel, future: Dataset, forecast: Floats, bounds: Floats | None) -> Columns:
    """The times are those of `future` if it covers every step, and otherwise those that the calendar predicts."""
    step_count, times = len(forecast), future.times
    if not times or len(times.values) < step_count:
        times = model.calendar.predict_timestamps(step_count) if model.calendar else None
    columns: dict[str, Any] = {"step": np.arange(1, step_count + 1)}
    if times:
        columns["date" if times.are_dates else "time"] = times.select_rows(slice(step_count)).format_values()
    columns["forecast"] = forecast
    return columns if bounds is None else columns | {"forecast low": bounds[0], "forecast high": bounds[1]}


def _format_summary(result: dict[str, Any], warnings: list[str], has_diverged: bool) -> str:
    split = "test" if result["test"] else "train"
    scores, forecast = result[split], result["forecast"]
    heading = f"{split}, up to {format_count(scores['horizon'], 'step')} ahead"
    lines = [f"\n{result['target']} = {result['formula']}\n", f"{heading:32} {'MAE':>12} {'RMSE':>12}"]
    for method, metrics in {FORMULA_METHOD: scores, **scores["baselines"]}.items():
        lines.append(f"{method:32} {metrics['mae']:12.6g} {metrics['rmse']:12.6g}")
    interval = result["interval"]
    lines.append(
        f"\nThe {100 * interval['level']:g}% intervals contained {scores['coverage']:.0%} of those {split} values."
    )
    if len(forecast):
        lines.append("")
        rows = {"Forecast": forecast, "Low": interval["low"], "High": interval["high"]}
        for name, values in rows.items():
            text = " ".join(f"{value:.6g}" for value in values[:_MAX_PRINTED_STEPS])
            lines.append(f"{name + ':':9} {text}{' ...' if len(values) > _MAX_PRINTED_STEPS else ''}")
    elif not has_diverged:
        lines.append("\nFor a forecast, end the table with rows that have only inputs.")
    return "\n".join(lines + warnings)
