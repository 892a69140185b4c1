"""Convert a table to the samples of one or several trajectories."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vgp.arrays import Floats
from vgp.cli.config import Config
from vgp.cli.inputs.time_columns import find_time_column, read_numeric_columns, read_times
from vgp.errors import require
from vgp.formatting import format_names
from vgp.tables import Column, Table
from vgp.tables.column import normalize_name
from vgp.tables.encoding import describe_unusable_rows
from vgp.tables.preprocessing import is_identifier
from vgp.tasks.dataset import Dataset
from vgp.tasks.dynamics.model import format_derivative_name
from vgp.tasks.forecasting.calendar import Timestamps

_TRAJECTORY_NAMES = ("trajectory", "run", "trial", "experiment")


@dataclass(frozen=True)
class TrajectoryOptions:
    time: str | None = None  # the column of times
    step: float | None = None  # the time between rows, if there is no such column
    trajectory: str | None = None  # the column that identifies the trajectory of each row
    controls: list[str] | None = None
    derivatives: list[str] | None = None  # one column for each state, in the order of the states


class _ColumnRoles(NamedTuple):
    time: Column | None
    trajectory: Column | None
    states: list[Column]
    controls: list[Column]
    derivatives: list[Column]


def read_trajectories(config: Config, table: Table, options: TrajectoryOptions) -> Dataset:
    """A row that lacks only some of the states is kept. Any other with a missing value is dropped."""
    notes = list(table.notes)
    time, trajectory, states, controls, derivatives = _assign_roles(config, table, options, notes)
    columns = [*states, *controls, *derivatives]
    values, ids = read_numeric_columns(columns), _read_trajectory_ids(table, trajectory)
    times = read_times(time) if time else (options.step or 1.0) * _number_rows_within_groups(ids)
    is_usable = np.ones(len(table), bool)
    has_state = ~np.isnan(values[:, : len(states)]).all(axis=1) & (not derivatives)
    for index, (column, cells) in enumerate(zip([*columns, time, trajectory], [*values.T, times, ids], strict=True)):
        if column and (is_missing := np.isnan(cells) & is_usable & ~(has_state & (index < len(states)))).any():
            notes.append(f"Dropped {describe_unusable_rows(table, column, is_missing)}.")
            is_usable &= ~is_missing
    require(is_usable.any(), f"No row is complete. {' '.join(notes)}")
    if time:
        notes.append(f"Time is {time.name!r}{', in seconds' if time.kind == 'date' else ''}.")
    if trajectory:
        notes.append(f"Rows are grouped into trajectories by {trajectory.name!r}.")
    names = tuple(column.name for column in states + controls)
    return Dataset(
        values[:, : len(names)],
        values[:, len(names) :] if derivatives else None,
        names,
        tuple(format_derivative_name(state.name) for state in states),
        times=Timestamps("t", times, False),
        trajectory_ids=ids,
        line_numbers=table.lines,
        notes=tuple(notes),
    ).select_rows(np.flatnonzero(is_usable))


def _assign_roles(config: Config, table: Table, options: TrajectoryOptions, notes: list[str]) -> _ColumnRoles:
    """The states are `features`, or else every numeric column that has no other role and is not an identifier."""
    require(options.time is None or options.step is None, "Give task.time or task.step, not both.")
    require(options.step is None or 0 < options.step < np.inf, f"task.step must be positive, not {options.step}.")
    time = None if options.step else find_time_column(table, options.time)
    require(
        time or options.step or options.derivatives,
        "No column is called t or time. Name it with task.time=NAME, or give task.step=NUMBER.",
    )
    candidates = (column for column in table.columns if normalize_name(column.name) in _TRAJECTORY_NAMES)
    trajectory = next(candidates, None) if options.trajectory is None else table[options.trajectory]
    controls, derivatives, excluded, states = (
        [table[name] for name in names or ()]
        for names in (options.controls, options.derivatives, config.exclude, config.features)
    )
    assigned = [column.name for column in (time, trajectory, *controls, *derivatives, *states) if column]
    require(
        len(set(assigned)) == len(assigned), f"Column {max(assigned, key=assigned.count, default='')!r} has two roles."
    )
    states = states or _select_states(table, [*assigned, *(column.name for column in excluded)], trajectory, notes)
    require(states, "No numeric column remains for the states.")
    message = f"task.derivatives must name one column for each of {format_names(column.name for column in states)}."
    require(len(derivatives) in (0, len(states)), message)
    return _ColumnRoles(time, trajectory, states, controls, derivatives)


def _select_states(table: Table, assigned: Sequence[str], trajectory: Column | None, notes: list[str]) -> list[Column]:
    ids = _read_trajectory_ids(table, trajectory)
    states = []
    for column in table.columns:
        if column.name in assigned or column.kind != "number":
            continue
        values = column.numbers()[ids == np.nanmin(ids)]  # row numbers may restart with each trajectory
        if is_identifier(column, values, table.has_header):
            notes.append(
                f"Excluded column {column.name!r}: it appears to be an identifier (list it in features to use it)."
            )
        else:
            states.append(column)
    return states


def _read_trajectory_ids(table: Table, trajectory: Column | None) -> Floats:
    """Return a number for the trajectory of each row, or NaN where its cell is empty."""
    return trajectory.text.rank("dense").cast(float).to_numpy() if trajectory else np.zeros(len(table))


def _number_rows_within_groups(ids: Floats) -> Floats:
    """Return, for each row, the number of earlier rows with the same id."""
    order, positions = np.argsort(ids, kind="stable"), np.empty(len(ids))
    positions[order] = np.arange(len(ids)) - np.searchsorted(ids[order], ids[order])
    return positions
