"""Convert a table to a time series and the future values of its inputs."""

from collections.abc import Sequence

import numpy as np

from vgp.cli.config import Config
from vgp.cli.inputs.time_columns import TimeAxis, find_time_axis, read_numeric_columns
from vgp.errors import InputError, require
from vgp.formatting import format_count, format_names
from vgp.tables import Table
from vgp.tables.encoding import describe_unusable_rows
from vgp.tasks.dataset import Dataset
from vgp.tasks.series import sort_by_time


def select_series_columns(config: Config, table: Table, time_name: str | None) -> tuple[list[str], TimeAxis | None]:
    """Return the names of the target and the inputs, and the time axis.

    Only the columns in `features` are inputs, since a forecast needs their future values.
    """
    input_names = [table[name].name for name in config.features or ()]
    assigned = {*input_names, *(table[name].name for name in config.exclude or ())}
    unassigned = [name for name in table.names if name not in assigned]
    requested = [] if config.target is None else [table[config.target].name]
    axis = find_time_axis(table, time_name, [*input_names, *(requested or unassigned[-1:])])
    time_names = [column.name for column in axis.columns] if axis else []
    candidates = requested or [name for name in unassigned if name not in time_names]
    require(candidates, "No column remains for the target. Set target=NAME.")
    target = candidates[-1]
    require(target not in input_names, f"Column {target!r} is in both target and features. Its past is always used.")
    return [target, *dict.fromkeys(input_names)], axis


def read_series(
    table: Table, names: Sequence[str], axis: TimeAxis | None, require_target: bool = True
) -> tuple[Dataset, Dataset]:
    """Return the rows from the first to the last value of the target, and the later rows, which hold only inputs.

    `names` are the target and then the inputs.
    """
    dataset = sort_by_time(_read_rows(table, names, axis, require_target))
    observed = np.flatnonzero(~np.isnan(dataset.y))
    message = f"The target {names[0]!r} has no values. Choose another with target=NAME."
    require(len(observed) or not require_target, message)
    start, stop = (int(observed[0]), int(observed[-1]) + 1) if len(observed) else (0, 0)
    assert dataset.line_numbers is not None
    for name, values in zip(names, [dataset.y[:stop], *dataset.X.T], strict=True):
        if len(missing := start + np.flatnonzero(np.isnan(values[start:]))):
            rows = describe_unusable_rows(table, table[name], np.isin(table.lines, dataset.line_numbers[missing]))
            raise InputError(f"A series cannot skip steps, but it has {rows}.")
    if start:
        dataset = dataset.add_notes(f"Dropped {format_count(start, 'row')} before the first value of {names[0]!r}.")
    return dataset.select_rows(slice(start, stop)), dataset.select_rows(slice(stop, None))


def _read_rows(table: Table, names: Sequence[str], axis: TimeAxis | None, require_target: bool) -> Dataset:
    """Return the rows in the order of the file. An absent target is all NaN."""
    if axis and (is_missing := np.isnan(axis.times.values)).any():
        rows = describe_unusable_rows(table, axis.columns[-1], is_missing)
        raise InputError(f"Every step needs a time, but the table has {rows}.")
    has_target = require_target or table.find_column(names[0]) is not None
    message = f"The data has no column named {names[0]!r}. Its columns are {format_names(table.names)}."
    require(has_target or names[1:], message)
    values = read_numeric_columns([table[name] for name in (names if has_target else names[1:])])
    X, y = (values[:, 1:], values[:, 0]) if has_target else (values, np.full(len(table), np.nan))
    dataset = Dataset(X, y, tuple(names[1:]), (names[0],), times=axis and axis.times, line_numbers=table.lines)
    return dataset if axis else dataset.add_notes("Assumed that the rows are consecutive steps, oldest first.")
