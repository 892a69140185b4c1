"""The sampling schedule of a series: a fixed step, calendar months, or a daily or weekly pattern."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from vgp.arrays import Floats, Ints
from vgp.errors import InputError

_DAY, _MEAN_MONTH = 86_400.0, 2_629_746.0  # seconds
_STEP_TOLERANCE = 0.5  # in steps: a timestamp that deviates by less counts as the next step
_EXACT_TOLERANCE = 0.05  # in steps: if all timestamps deviate by less, future ones are predicted
_GAP_TOLERANCE = 4  # multiple of `max_gap` that is accepted before a forecast, to allow for holidays
_MIN_YEAR, _MAX_YEAR = 1000, 2200
_MIN_YEAR_AXIS_MONTHS = 36
_WEEKEND_DAYS = 2, 3  # days since the epoch modulo 7; 1 January 1970 was a Thursday


class Timestamps(NamedTuple):
    """The times of the steps of a series.

    Attributes
    ----------
    name : str
        The source of the times, for error messages.
    values : ndarray of shape (step_count,)
    are_dates : bool
        Whether `values` are seconds since 1970, as opposed to plain numbers.
    """

    name: str
    values: Floats
    are_dates: bool

    def select_rows(self, rows: Ints | slice) -> Self:
        """Return the timestamps at the indices `rows`."""
        return self._replace(values=self.values[rows])

    def format_values(self) -> Any:
        """Return dates as ISO 8601 strings of the coarsest exact unit, and other times as integers or floats."""
        if not self.are_dates:
            return self.values.astype(np.int64) if (self.values % 1 == 0).all() else self.values
        dates = np.round(self.values * 1e6).astype("M8[us]")
        unit: Any = next(unit for unit in ("D", "s", "ms", "us") if (dates == dates.astype(f"M8[{unit}]")).all())
        return np.datetime_as_string(dates, unit)

    def convert_to_axis(self) -> tuple[str, Floats]:
        """Return a label and numbers for a plot. Dates become fractional years, or the time since the first day."""
        if not self.are_dates:
            return self.name, self.values
        if (span := np.ptp(self.values)) > _MIN_YEAR_AXIS_MONTHS * _MEAN_MONTH:
            return "year", 1970 + self.values / (12 * _MEAN_MONTH)
        unit, seconds = ("days", _DAY) if span > 3 * _DAY else ("hours", _DAY / 24)
        origin = self.values.min(keepdims=True) // _DAY * _DAY
        return f"{unit} since {self._replace(values=origin).format_values()[0]}", (self.values - origin) / seconds


@dataclass(frozen=True)
class Calendar:
    """A rule that gives the time of the next step.

    Attributes
    ----------
    are_dates : bool
        Whether times are seconds since 1970.
    last_time : float
        The time of the last value of the series.
    step : float
        The median time step, or the unit of `cycle_offsets`.
    months_per_step : int
        The calendar months in a step; 0 unless steps follow the months.
    is_month_end : bool
        Whether monthly steps are aligned with the ends of the months.
    cycle_length : int
        The length of a repeating pattern, such as business days, in units of `step`.
    cycle_offsets : tuple of int
        The positions in a cycle that have a value, in units of `step` from `origin`.
    origin : float
        The start time of one cycle.
    is_exact : bool
        Whether the rule has predicted every timestamp seen.
    max_gap : float
        The largest time step seen if rows count as steps regardless of their times; otherwise 0.
    """

    are_dates: bool
    last_time: float
    step: float
    months_per_step: int = 0
    is_month_end: bool = False
    cycle_length: int = 1
    cycle_offsets: tuple[int, ...] = (0,)
    origin: float = 0.0
    is_exact: bool = False
    max_gap: float = 0.0

    @staticmethod
    def from_timestamps(times: Timestamps, known: Calendar | None, rows_are_steps: bool) -> Calendar:
        """Check that `times` skip no step, and return their calendar.

        Parameters
        ----------
        times : Timestamps
            Strictly increasing times.
        known : Calendar or None
            The calendar of the training series. It is inferred from `times` if this is None or of another type of time.
        rows_are_steps : bool
            Whether skipped steps are accepted.

        Raises
        ------
        InputError
            If a step is skipped and `rows_are_steps` is false.
        """
        calendar = known if known and known.are_dates == times.are_dates else _infer_calendar(times, rows_are_steps)
        is_irregular = calendar._compute_deviations(times.values) >= _STEP_TOLERANCE
        if is_irregular.any() and not rows_are_steps:
            previous, actual = times.values[is_irregular.argmax() :][:2]
            expected = calendar._advance_times(np.array([previous]), 1)[0]
            previous, expected, actual = times._replace(values=np.array([previous, expected, actual])).format_values()
            raise InputError(
                f"In {times.name}, {previous} is followed by {actual}, where {expected} is expected. A skipped step "
                "would shift every lag, so give the series a value at each step. Or fit with rows_are_steps=True "
                "(task.rows_are_steps=true on the command line) if each row is one step regardless of its time, as for "
                "trading days."
            )
        is_exact = calendar.is_exact and not is_irregular.any()
        return replace(calendar, last_time=float(times.values[-1]), is_exact=is_exact)

    def require_next_step(self, times: Timestamps) -> None:
        """Raise `InputError` unless `times`, those of a forecast's inputs, start one step after `last_time`."""
        if times.are_dates != self.are_dates:
            return  # dates and numbers are not comparable
        pair = np.array([self.last_time, times.values[0]])
        is_allowed_gap = 0 < pair[1] - pair[0] <= _GAP_TOLERANCE * self.max_gap
        if self._compute_deviations(pair)[0] >= _STEP_TOLERANCE and not is_allowed_gap:
            last, first = times._replace(values=pair).format_values()
            raise InputError(
                f"The series ends at {last}, and the inputs start at {first}, which is not the next step. "
                "Give the inputs from the next step on, or the values of the series up to where they start."
            )

    def predict_timestamps(self, step_count: int) -> Timestamps | None:
        """Return the times of the `step_count` steps after `last_time`, or None unless `is_exact`."""
        if not self.is_exact:
            return None
        values = self._advance_times(np.array([self.last_time]), np.arange(1, step_count + 1))
        if not self.are_dates and self.step % 1:
            values = values.round(6 - int(np.log10(self.step)))  # removes the rounding error of a step such as 0.1
        return Timestamps("the forecast", values, self.are_dates)

    def _compute_deviations(self, times: Floats) -> Floats:
        """Return the distance, in steps, of each of `times[1:]` from the time predicted from its predecessor."""
        deviations: Floats = np.abs(times[1:] - self._advance_times(times[:-1], 1)) / self.step
        return deviations

    def _advance_times(self, times: Floats, step_counts: Any) -> Floats:
        shifts: Floats
        if self.months_per_step:
            months = _get_month_indices(times + _DAY * self.is_month_end)
            shifts = _get_month_starts(months + step_counts * self.months_per_step) - _get_month_starts(months)
        elif self.cycle_length > 1:
            offsets = np.round((times - self.origin) / self.step) % self.cycle_length
            current_indices = np.searchsorted(self.cycle_offsets, offsets, "right") - 1
            cycle_counts, indices = np.divmod(current_indices + step_counts, len(self.cycle_offsets))
            shifts = (cycle_counts * self.cycle_length + np.take(self.cycle_offsets, indices) - offsets) * self.step
        else:
            shifts = step_counts * self.step
        return times + shifts


def are_years(values: Floats) -> bool:
    """Return whether `values` are integers from 1000 to 2200, with the same nonzero step between over 80% of them."""
    steps = np.diff(values)
    is_in_range = len(steps) and values.min() >= _MIN_YEAR and values.max() <= _MAX_YEAR and not (values % 1).any()
    return bool(is_in_range and np.median(steps) and np.mean(steps == np.median(steps)) > 0.8)


def _infer_calendar(times: Timestamps, rows_are_steps: bool) -> Calendar:
    """Return the candidate calendar from which `times` deviate least. Ties go to the simplest."""
    values, steps = times.values, np.diff(times.values)
    step = float(np.quantile(steps, 0.5, method="lower")) if len(steps) else 1.0
    uniform = Calendar(times.are_dates, float(values[-1]), step)

    def compute_mismatch(calendar: Calendar) -> tuple[int, float]:
        deviations = calendar._compute_deviations(values)
        is_irregular = deviations >= _STEP_TOLERANCE
        return int(is_irregular.sum()), round(float(deviations[~is_irregular].sum()), 3)

    best = min([uniform, *(_propose_date_calendars(uniform, values) if times.are_dates else ())], key=compute_mismatch)
    is_exact = bool((best._compute_deviations(values) < _EXACT_TOLERANCE).all())
    return replace(best, is_exact=is_exact, max_gap=float(steps.max(initial=step)) if rows_are_steps else 0)


def _propose_date_calendars(uniform: Calendar, times: Floats) -> list[Calendar]:
    """Return monthly variants of `uniform` if its step is 28 days or more, and otherwise daily and weekly patterns."""
    if uniform.step >= 28 * _DAY:
        month_count = round(uniform.step / _MEAN_MONTH)
        return [replace(uniform, months_per_step=month_count, is_month_end=is_end) for is_end in (False, True)]
    step, origin, calendars = min(uniform.step, _DAY), uniform.last_time, []
    positions = np.round((times - origin) / step).astype(np.int64)
    for period in (_DAY, 7 * _DAY):
        # Inferring a pattern needs two periods. With less, only weekends are tried.
        has_two_periods = times[-1] - times[0] >= 2 * period
        if period / step < len(times) * 100 and (has_two_periods or period > _DAY):
            length = round(period / step)
            offsets = np.unique(positions % length) if has_two_periods else _find_weekday_offsets(origin, step, length)
            if pattern := tuple(offsets.tolist()):
                calendars.append(replace(uniform, step=step, cycle_length=length, cycle_offsets=pattern, origin=origin))
    return calendars


def _find_weekday_offsets(origin: float, step: float, cycle_length: int) -> Ints:
    return np.flatnonzero(~np.isin((origin + step * np.arange(cycle_length)) // _DAY % 7, _WEEKEND_DAYS))


def _get_month_indices(seconds: Floats) -> Any:
    """Convert seconds since 1970 to months since January 1970."""
    return (seconds // _DAY).astype("M8[D]").astype("M8[M]").astype(np.int64)


def _get_month_starts(month_indices: Any) -> Floats:
    seconds: Floats = month_indices.astype("M8[M]").astype("M8[s]").astype(np.float64)
    return seconds
