"""Find the columns that give the time of each row, for forecasting and dynamics."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from vgp.arrays import Floats
from vgp.errors import require
from vgp.tables import Column, Table
from vgp.tables.column import normalize_name
from vgp.tables.date_parsing import SECONDS_PER_DAY
from vgp.tasks.forecasting.calendar import Timestamps, are_years

_YEAR_NAMES = ("year", "yr", "jahr", "año", "année", "anno", "ano")
_STEP_NAMES = ("date", "timestamp", "step", "period", "quarter", "month", "week", "day", "hour", "minute")


class TimeAxis(NamedTuple):
    times: Timestamps  # NaN where a cell is not a time
    columns: list[Column]  # that the times are read from


def find_time_column(table: Table, name: str | None) -> Column | None:
    """Return the column `name`, or else the first that holds dates, or else the first that is called t or time."""
    if name is not None:
        return table[name]
    date_columns = (column for column in table.columns if column.kind == "date")
    named_columns = (column for column in table.columns if column.name == "t" or _get_first_word(column) == "time")
    return next((column for column in (*date_columns, *named_columns) if column.kind in ("date", "number")), None)


def read_times(column: Column) -> Floats:
    """Return the values of `column`, with dates in seconds."""
    require(column.kind in ("date", "number"), f"The time column {column.name!r} contains neither numbers nor dates.")
    return column.seconds() if column.kind == "date" else column.numbers()


def read_numeric_columns(columns: Sequence[Column]) -> Floats:
    for column in columns:
        require(column.kind in ("number", "empty"), f"Column {column.name!r} is not numeric.")
    return np.column_stack([column.numbers() for column in columns])


def find_time_axis(table: Table, name: str | None, value_names: Collection[str]) -> TimeAxis | None:
    """Return the times of a series, which may also be years or step numbers.

    `value_names` are the target and the inputs, which are never taken for step numbers.
    """
    numeric_columns = [column for column in table.columns if column.kind == "number"]
    year = next((column for column in numeric_columns if normalize_name(column.name) in _YEAR_NAMES), None)
    time = find_time_column(table, name)
    if time is None or (name is None and time.kind == "number" and time.name in value_names):
        counters = (column for column in numeric_columns if column.name not in value_names and _is_step_counter(column))
        time = year or next(counters, time)
    if time is None:
        return None
    if time is year:
        return _combine_date_parts(table, year)
    values, columns = read_times(time), [time]
    other_dates = [column for column in table.columns if column is not time and time.kind == column.kind == "date"]
    has_whole_days = other_dates and not np.nansum(values % SECONDS_PER_DAY)
    if has_whole_days and np.nanmax(time_of_day := other_dates[0].seconds()) < SECONDS_PER_DAY:
        values, columns = values + time_of_day, [time, other_dates[0]]
    return TimeAxis(Timestamps(repr(time.name), values, time.kind == "date"), columns)


def _combine_date_parts(table: Table, year: Column) -> TimeAxis | None:
    """Combine `year` with the columns for the quarter, or for the month and the day, if the table has them."""
    quarter, month, day = map(table.find_column, ("quarter", "month", "day"))
    columns, parts = [year], list[pl.Series | pl.Expr]()
    if month:
        day = day if day and day.kind == "number" else None  # text would be the day of the week
        columns = [year, month, day] if day else [year, month]
        parts = [year.text, month.text, day.text if day else pl.lit("1")]
        parts = parts[::-1] if month.kind == "text" else parts  # as in 1-Jan-2024
    elif quarter:
        columns, parts = [year, quarter], [year.text, "Q" + quarter.text.str.strip_prefix("Q")]
    values = year.numbers()
    if parts:
        values = Column(year.name, pl.select(pl.concat_str(parts, separator="-")).to_series()).seconds()
    if (np.diff(values) >= 0).all() and not np.diff(values).all():  # sorted, with finer steps that no column gives
        return None
    name = " and ".join(repr(column.name) for column in columns)
    return TimeAxis(Timestamps(name, values, len(columns) > 1), columns)


def _is_step_counter(column: Column) -> bool:
    """It must be strictly monotonic, since months or hours that wrap around do not order the rows."""
    if column.ambiguity_error:
        return False
    steps = np.diff(column.numbers())
    is_monotonic = (steps > 0).all() or (steps < 0).all()
    return bool(is_monotonic and (_get_first_word(column) in _STEP_NAMES or are_years(column.numbers())))


def _get_first_word(column: Column) -> str:
    return normalize_name(column.name).split(" ")[0]
