"""`groups=COLUMN`: the labels of a table's rows, and the output on each group's constants."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from vgp.cli.config import Config
from vgp.cli.inputs.tabular import read_dataset
from vgp.cli.results import save_rows
from vgp.errors import require
from vgp.formatting import format_count, format_line_numbers, truncate_text
from vgp.tables import Table
from vgp.tables.column import Column
from vgp.tasks.dataset import Dataset
from vgp.tasks.group_columns import detect_group_columns
from vgp.tasks.group_labels import convert_labels, find_label_indices, has_group_name
from vgp.tasks.group_model import GroupModel
from vgp.tasks.regression import RegressionModel

CONSTANTS_FILE = "group_constants.csv"
_MAX_PRINTED_GROUPS = 12


def remove_label_columns(config: Config, table: Table, allows_groups: bool = False) -> tuple[str | None, Table]:
    """Return the name of the group column, and `table` without it and without other columns of numeric labels."""
    roles = [config.target, config.weight, config.sigma, *(config.features or ()), *(config.exclude or ())]
    assigned = [table[name].name for name in roles if name is not None]
    name = None if config.groups is None else table[config.groups].name
    require(name not in assigned, f"Column {name!r} is in groups, so it cannot have another role.")
    unassigned = [column for column in table.columns if column.name not in (*assigned, name)]
    candidates = {
        column.name: _read_labels(column)
        for column in (unassigned if config.target else unassigned[:-1])  # the last column is the default target
        if config.detect_groups and has_group_name(column.name)
    }
    detected = detect_group_columns(config.settings, candidates, has_groups=name is not None or not allows_groups)
    name, notes = name or detected.column, [*table.notes, *detected.notes]
    columns = [column for column in table.columns if column.name not in (name, *detected.excluded)]
    return name, replace(table, columns=columns, notes=notes) if len(columns) < len(table.columns) else table


def read_grouped_dataset(config: Config, table: Table) -> Dataset:
    """Return `read_dataset` of `table` without its label columns, with the labels of `groups` or of a detected one."""
    name, quantities = remove_label_columns(config, table, allows_groups=True)
    dataset = read_dataset(config, quantities)
    if name is None:
        return dataset
    assert dataset.line_numbers is not None
    order = np.argsort(table.lines)
    labels = _read_labels(table[name])[order[np.searchsorted(table.lines, dataset.line_numbers, sorter=order)]]
    is_missing = np.array([label is None for label in labels])
    require(not is_missing.all(), f"Column {name!r} has no group label on the rows that are used.")
    if len(lines := dataset.line_numbers[is_missing]):
        note = f"Dropped {format_count(len(lines), 'more row')} where {name!r} is empty ({format_line_numbers(lines)})."
        dataset = dataset.add_notes(note)
    return replace(dataset, groups=labels, group_column=name).select_rows(np.flatnonzero(~is_missing))


def read_prediction_labels(config: Config, model: GroupModel | None, table: Table) -> np.ndarray | None:
    """Return the labels of the rows of `table`, and print which rows take the population's constants."""
    require(model or config.groups is None, "groups is given, but the model was fitted without groups.")
    if model is None:
        return None
    column = table[config.groups] if config.groups else table.find_column(model.column) if model.column else None
    if column is None:
        print("Every row has the population's constants, because the data has no group column. Set groups=COLUMN.")
        return None
    labels = _read_labels(column)
    if len(lines := table.lines[find_label_indices(model.labels, labels) < 0]):
        rows = f"{format_count(len(lines), 'row')} ({format_line_numbers(lines)})"
        print(f"Used the population's constants for {rows}, where {column.name!r} is empty or a new group.")
    return labels


def build_group_record(model: RegressionModel) -> dict[str, Any] | None:
    """Return the `groups` of result.json."""
    if model.groups is None:
        return None
    constants = model.list_group_constants()
    return {
        "column": model.groups.column,
        "population_formula": str(model.expression),
        "stds": model.groups.front[model.chosen].varying_stds,
        "constants": {
            str(label): {name: each._asdict() for name, each in row.items()} for label, row in constants.items()
        },
    }


def format_group_table(model: RegressionModel, digit_count: int) -> str:
    """Return the table of the constants that vary, for the population and the first groups."""
    assert model.groups is not None
    stds, groups = model.groups.front[model.chosen].varying_stds, list(model.list_group_constants().items())
    if not stds:
        return f"No constant varies between the {format_count(len(groups), 'group')}."
    rows = [[str(model.groups.column), *stds]]
    for label, constants in [
        *groups[:_MAX_PRINTED_GROUPS],
        ("population", model.require_uncertainty().constants_by_name),
    ]:
        cells = (f"{constants[name].value:.{digit_count}g} +- {constants[name].error:.2g}" for name in stds)
        rows.append([truncate_text(str(label)), *cells])
    rows.append(["std between groups", *(f"{std:.3g}" for std in stds.values())])
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.rjust, row, widths)) for row in rows]
    if len(groups) > _MAX_PRINTED_GROUPS:
        lines.insert(-2, f"{'...':>{widths[0]}}  {CONSTANTS_FILE} has all {len(groups):,} groups")
    return "\n".join(["The constants that vary by group, with their standard errors:", *lines])


def build_constants_writer(model: RegressionModel) -> Callable[[Path], None]:
    """Return a function that writes each group's constants and their standard errors as CSV."""
    rows = [
        {"group": str(label)}
        | {key: x for name, each in row.items() for key, x in ((name, each.value), (f"{name} error", each.error))}
        for label, row in model.list_group_constants().items()
    ]
    return lambda path: save_rows(path, rows)


def _read_labels(column: Column) -> np.ndarray:
    """Return integers if they print as the cells do, so that 007 and 1.10 keep their text."""
    cells = column.labels()
    labels = cells.drop_nulls().unique().to_list()
    indices = cells.replace_strict(labels, range(len(labels)), default=-1, return_dtype=pl.Int64).to_numpy()
    with suppress(ValueError):
        if all(label in (repr(float(label)), f"{float(label):.0f}") for label in labels):
            labels = list(map(float, labels))
    return convert_labels([*labels, None]).take(indices)
