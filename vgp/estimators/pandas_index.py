"""Read the index of a pandas series or data frame, which holds either the times of the rows or only their labels."""

from typing import Any

import numpy as np

from vgp.arrays import Floats
from vgp.errors import InputError, require
from vgp.tasks.forecasting.calendar import Calendar, Timestamps, are_years


def read_index_times(values: Any, argument_name: str) -> Timestamps | None:
    """Return the times in the index of `values`. Unnamed integers that are not years are row labels, and give None."""
    if (index := _get_index(values)) is None or index.nlevels > 1 or index.empty:
        return None
    name, index = f"the index of {argument_name}", index.to_timestamp() if hasattr(index, "to_timestamp") else index
    if index.dtype.kind in "mM":
        zero = np.zeros((), index.values.dtype)
        times = Timestamps(name, (index.values - zero) / np.timedelta64(1, "s"), index.dtype.kind == "M")
    elif index.dtype.kind in "iuf":
        times = Timestamps(name, index.to_numpy(np.float64), False)
        if not (index.name is not None or index.dtype.kind == "f" or are_years(times.values)):
            return None
    elif (seconds := _parse_date_labels(index, argument_name)) is not None:
        times = Timestamps(name, seconds, True)
    else:
        return None
    require(np.isfinite(times.values).all(), f"A time is missing in {name}.")
    return times


def require_no_dropped_rows(values: Any, argument_name: str, rows_are_steps: bool) -> None:
    """Reject increasing integer labels with a gap, which `dropna` leaves of a series with a missing value."""
    index = _get_index(values)
    if index is not None and index.dtype.kind in "iu" and len(index) and (np.diff(index.to_numpy(float)) > 0).all():
        labels = Timestamps(f"the index of {argument_name}", index.to_numpy(float), False)
        Calendar.from_timestamps(labels, None, rows_are_steps)


def align_rows(values: Any, argument_name: str, reference: Any, reference_name: str) -> Any:
    """Return the rows of `values` at the times of `reference`. Unless both have times, rows are paired by position."""
    index, reference_index = _get_index(values), _get_index(reference)
    if index is None or reference_index is None or index.equals(reference_index):
        return values
    times, reference_times = read_index_times(values, argument_name), read_index_times(reference, reference_name)
    if times is None or reference_times is None or times.are_dates != reference_times.are_dates:
        is_permutation = len(index) == len(reference_index) and index.is_unique and reference_index.isin(index).all()
        require(
            not is_permutation,
            f"{argument_name} has the rows of {reference_name} in another order. Use {argument_name}.loc"
            f"[{reference_name}.index] to pair them by label, or arrays to pair them by position.",
        )
        return values
    order = np.argsort(times.values)
    require(np.diff(times.values[order]).all(), f"The times of {argument_name} repeat.")
    rows = order[np.searchsorted(times.values, reference_times.values, sorter=order).clip(max=len(order) - 1)]
    if len(missing := np.flatnonzero(times.values[rows] != reference_times.values)):
        time = reference_times.select_rows(missing[:1]).format_values()[0]
        raise InputError(f"{argument_name} has no row at {time}, where {reference_name} has one.")
    return values.iloc[rows]


def _get_index(values: Any) -> Any:
    return values.index if hasattr(values, "iloc") else None


def _parse_date_labels(index: Any, argument_name: str) -> Floats | None:
    """Return the labels in seconds since 1970 if they are dates as text."""
    import polars as pl  # slow to import, and only this case needs it

    from vgp.tables import Column

    column = Column(argument_name, pl.Series(list(map(str, index))))
    try:
        return column.seconds() if column.kind == "date" else None
    except InputError:
        message = f"The dates of {argument_name} can be day or month first. Parse them with to_datetime."
        raise InputError(message) from None
