import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vgp import InputError
from vgp.tables import Column
from vgp.tasks.forecasting.calendar import Calendar, Timestamps

FREQUENCIES = ["D", "B", "W", "4W", "h", "15min", "500ms", "MS", "ME", "QS", "QE", "YS", "YE", "bh"]
START_DATES = st.dates(pd.Timestamp("1900").date(), pd.Timestamp("2050").date())


def to_seconds(dates):
    return ((dates - pd.Timestamp("1970")) / pd.Timedelta("1s")).to_numpy()


def infer_calendar(values, are_dates=True):
    return Calendar.from_timestamps(Timestamps("t", values, are_dates), None, False)


@given(st.sampled_from(FREQUENCIES), START_DATES)
def test_predicted_timestamps_match_pandas(frequency, start):
    times = to_seconds(pd.date_range(start, periods=130, freq=frequency))
    assert np.array_equal(infer_calendar(times[:100]).predict_timestamps(30).values, times[100:])


@given(st.sampled_from(FREQUENCIES), START_DATES, st.integers(1, 128))
def test_skipped_step_is_reported(frequency, start, skipped_index):
    dates = pd.date_range(start, periods=130, freq=frequency)
    with pytest.raises(InputError, match=f"where {dates[skipped_index].date()}.* is expected"):
        infer_calendar(to_seconds(dates.delete(skipped_index)))


@given(START_DATES)
def test_short_business_day_series_may_span_a_weekend(start):
    times = to_seconds(pd.bdate_range(start, periods=12))
    assert np.array_equal(infer_calendar(times[:7]).predict_timestamps(5).values, times[7:])


@pytest.mark.parametrize("frequency", ["BME", "SMS"])
def test_approximately_uniform_times_are_accepted_but_not_predicted(frequency):
    assert infer_calendar(to_seconds(pd.date_range("2020", periods=50, freq=frequency))).predict_timestamps(1) is None


def test_decimal_steps_are_predicted_without_rounding_error():
    assert infer_calendar(np.arange(30) / 10, are_dates=False).predict_timestamps(2).format_values().tolist() == [
        3.0,
        3.1,
    ]


@pytest.mark.parametrize(
    "text", ["Apr-24", "apr 24", "2024-Apr", "04/2024", "2024M04", "2024Q2", "2024-Q2", "Q2 2024", "2024-W14"]
)
def test_month_quarter_and_week_formats_are_parsed(text):
    column = Column("when", pl.Series([text]))
    assert column.kind == "date"
    assert column.seconds() == to_seconds(pd.DatetimeIndex(["2024-04-01"]))
