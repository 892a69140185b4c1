"""A `Dataset` as a time series: its rows in time order, its calendar, and the steps that follow it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vgp.arrays import Floats
from vgp.errors import InputError
from vgp.formatting import format_line_numbers
from vgp.tasks.dataset import Dataset
from vgp.tasks.divergence import Diverged
from vgp.tasks.forecasting import ForecastModel
from vgp.tasks.forecasting.calendar import Calendar
from vgp.tasks.forecasting.outliers import clean_history, describe_outliers, find_replaced_steps
from vgp.tasks.settings import require_finite


class Series(NamedTuple):
    values: Floats  # (steps, columns): the target, then the exogenous inputs
    calendar: Calendar | None  # None if the rows have no times
    notes: tuple[str, ...]


def sort_by_time(dataset: Dataset) -> Dataset:
    """Return `dataset` in ascending time order. Without times it is unchanged, and a repeated time is an error."""
    if dataset.times is None or (np.diff(dataset.times.values) > 0).all():
        return dataset
    name, times, _ = dataset.times
    order = np.argsort(times, kind="stable")
    if len(repeats := np.sort(order[1:][np.diff(times[order]) == 0])):
        lines = dataset.line_numbers
        location = f"at row index {repeats[0]}" if lines is None else f"on {format_line_numbers(lines[repeats])}"
        raise InputError(f"A series has one row for each step, but {name} repeats an earlier time {location}.")
    return dataset.select_rows(order).add_notes(f"Sorted the rows by {name}.")


def build_series(dataset: Dataset, calendar: Calendar | None, rows_are_steps: bool) -> Series:
    """Sort `dataset` by time, and check that it skips no step of `calendar`, which is inferred if it is None."""
    require_finite(dataset.y[:, None], [f"Column {dataset.target_names[0]!r}"])
    require_finite(dataset.X, [f"Column {name!r}" for name in dataset.feature_names])
    dataset = sort_by_time(dataset)
    calendar = dataset.times and Calendar.from_timestamps(dataset.times, calendar, rows_are_steps)
    return Series(np.column_stack((dataset.y, dataset.X)), calendar, dataset.notes)


def build_future_inputs(future: Dataset, calendar: Calendar | None, rows_are_steps: bool) -> Floats:
    """Return `future.X` in time order, after checking that its times are the next steps of `calendar`."""
    future = sort_by_time(future)
    if calendar and future.times and len(future.X):
        calendar.require_next_step(future.times)
        Calendar.from_timestamps(future.times, calendar, rows_are_steps)
    return future.X


def continue_from_history(
    model: ForecastModel, history: Dataset, rows_are_steps: bool, on_warning: Callable[[str], object] | None
) -> ForecastModel:
    """Return `model` with its forecasts starting after the end of `history`. `on_warning` gets the replaced steps."""
    values, calendar, _ = build_series(history, model.calendar, rows_are_steps)
    cleaned = clean_history(model, values)
    if on_warning and len(steps := find_replaced_steps(values, cleaned)):
        on_warning(*describe_outliers(steps, sort_by_time(history).line_numbers, "the forecast"))
    return model.replace_history(cleaned, calendar)


def forecast_until_divergence(model: ForecastModel, inputs: Floats) -> tuple[Floats, list[str]]:
    """Return the forecast for each row of `inputs`. If it diverges, return the steps before that and a warning."""
    try:
        return model.predict(inputs), []
    except Diverged as error:
        return error.X, [str(error)]
