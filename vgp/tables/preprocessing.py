"""Selection of a table's target, features and rows, with a note for each decision."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import polars as pl

from vgp.arrays import Floats, Ints, Mask
from vgp.errors import InputError, require
from vgp.expressions.validation import validate_names
from vgp.formatting import format_count, format_line_numbers, format_names
from vgp.tables.column import MAX_LABELS, Column
from vgp.tables.date_parsing import SECONDS_PER_DAY
from vgp.tables.encoding import Encoding, Feature, describe_unusable_rows
from vgp.tables.table import Table

_MAX_REQUESTED_LABELS = 200  # replaces MAX_LABELS for a column that is listed in `features`
_UNUSABLE_KINDS = {"empty": "it has no values", "date": "it contains dates or times (list it in features to use it)"}
_IDENTIFIER_NAME = re.compile(r"(?i:(.*[\W_])?(id|uuid))|.*[a-z](Id|ID)")
_COMMENT_NAME = re.compile(r"(?i)(note|comment|remark)s?")
_COUNTER_NAME = re.compile(
    r"(?i)#|no\.?|nr\.?|idx|index|unnamed: 0|__index_level_0__|"
    r"(row|record|sample|serial|obs|observation|case|subject|patient|specimen|run)[ _.]?(no\.?|nr\.?|number|#|names)?"
)


@dataclass
class PreparedData:
    """The arrays that `prepare` extracts from a table."""

    X: Floats  # the encoded features, with shape (row_count, len(names))
    y: Floats  # the target; with `classify`, indices into `classes`
    weights: Floats | None
    names: list[str]
    target: str
    notes: list[str]  # sentences that state how the file was read, and which rows and columns were used
    encoding: Encoding  # applies the same conversion to another table
    rows: Ints  # the index in the table of each row of `X`
    classes: tuple[str, ...] = ()  # the sorted labels of the target


def prepare(
    table: Table,
    target: str | None = None,
    features: Sequence[str] | None = None,
    exclude: Sequence[str] = (),
    weight: str | None = None,
    classify: bool = False,
    keep_incomplete: bool = False,
) -> PreparedData:
    """Select and encode the columns of a table, and drop the rows with missing values.

    Raises `InputError` if a column is absent, has two roles or is unsuitable, or if no feature or row remains.

    Parameters
    ----------
    table : Table
        The result of `read_table`.
    target : str, optional
        The target column. The default is the last column that has no other role and does not contain comments.
    features : sequence of str, optional
        The input columns, which are used whatever their type. The default is all remaining columns except identifiers,
        dates, free text, constant columns and columns that are mostly missing.
    exclude : sequence of str
        Columns to ignore.
    weight : str, optional
        A column of non-negative row weights.
    classify : bool, default False
        Treat the target as class labels.
    keep_incomplete : bool, default False
        Keep the rows that lack only features, with NaN in `X`, and the columns that are mostly missing.

    Returns
    -------
    PreparedData
        `X`, `y`, `weights`, the `names` of the variables, their `encoding`, the table's `rows` and `notes`.
    """
    notes = list(table.notes)
    roles = {"target": [target], "weight": [weight], "exclude": exclude, "features": features or ()}
    target_column, requested, unassigned = _assign_roles(table, roles, notes)
    target_feature = _build_target_feature(table, target_column, classify)
    y, weights = target_feature.encode_column(target_column), None
    missing_masks = {target_column.name: np.isnan(y)}
    if weight is not None:
        weights, name = table[weight].numbers(), table[weight].name
        require(table[name].kind == "number" and (weights > 0).any(), f"The weight {name!r} has no positive value.")
        lines, missing_masks[name] = table.lines[weights < 0], np.isnan(weights)
        require(not len(lines), f"The weight {name!r} is negative on {format_line_numbers(lines)}.")
    is_usable = ~np.logical_or.reduce(list(missing_masks.values()))
    require(is_usable.any(), f"No row has both {format_names(missing_masks)}.")

    candidates = requested if features is not None else _select_columns(table, unassigned, is_usable, notes)
    selected = [build_feature(column, is_usable) for column in candidates]
    if not keep_incomplete:
        masks = {each.column: np.isnan(each.encode_column(table[each.column])) & is_usable for each in selected}
        # Exclude the default columns with the most missing values until at least half of the rows are complete.
        while not features and len(masks) > 1 and np.any(list(masks.values()), axis=0).sum() > is_usable.sum() / 2:
            name, total = max(masks, key=lambda name: masks[name].sum()), format_count(int(is_usable.sum()), "row")
            notes.append(f"Excluded column {name!r}: it has no usable value in {masks.pop(name).sum():,} of {total}.")
        selected, missing_masks = [each for each in selected if each.column in masks], missing_masks | masks
    is_complete = np.ones(len(table), bool)
    for name, is_missing in missing_masks.items():
        if (is_dropped := is_missing & is_complete).any():
            notes.append(f"Dropped {describe_unusable_rows(table, table[name], is_dropped)}.")
            is_complete &= ~is_dropped
    require(selected, f"No feature column remains to predict {target_column.name!r}. {' '.join(notes)}")
    require(is_complete.any(), f"No row is complete. {' '.join(notes)}")

    width = len(table.columns)
    widths = (width, width - 1) if target_column is table.columns[-1] else (width,)
    options = {key: value for key in ("dates", "clock", "missing") if (value := getattr(target_column.options, key))}
    encoding = Encoding(tuple(selected), () if table.has_header else widths, options)
    names = list(validate_names(encoding.names))
    notes += filter(None, [describe_conversion(each, table[each.column]) for each in (*selected, target_feature)])
    inputs = format_names(encoding.columns) + ("" if weight is None else f", weighted by {weight!r}")
    row_counts = f"{is_complete.sum():,} of {format_count(len(table), 'row')}"
    notes.append(f"Used {row_counts} to predict {target_column.name!r} from {inputs}.")
    X = encoding.apply(table, None, notes.append if keep_incomplete else None, range(len(names)))
    rows = np.flatnonzero(is_complete)
    X, weights = X if is_complete.all() else X[rows], None if weights is None else weights[rows]
    return PreparedData(X, y[rows], weights, names, target_column.name, notes, encoding, rows, target_feature.labels)


def _assign_roles(table: Table, names_by_role: Any, notes: list[str]) -> tuple[Column, list[Column], list[Column]]:
    """Return the target, the features and the columns without a role, given the requested names of each role."""
    roles, (target,) = dict[str, str](), names_by_role["target"]
    for role, names in names_by_role.items():
        for name in (table[name].name for name in names if name is not None):
            require(roles.setdefault(name, role) == role, f"Column {name!r} is in both {roles[name]} and {role}.")
    unassigned = [column for column in table.columns if column.name not in roles]
    if excluded := [name for name, role in roles.items() if role == "exclude"]:
        notes.append(f"Excluded {format_names(excluded)}, as listed in exclude.")
    while target is None and len(unassigned) > 1 and _is_comment_column(unassigned[-1]):
        notes.append(f"Excluded column {unassigned.pop().name!r}: it contains comments, so it is not the target.")
    require(target is not None or unassigned, "No column remains for the target. Set target=NAME.")
    target_column = unassigned.pop() if target is None else table[target]
    return target_column, [table[name] for name, role in roles.items() if role == "features"], unassigned


def _is_comment_column(column: Column) -> bool:
    has_name = bool(_COMMENT_NAME.fullmatch(column.name))
    is_sparse = column.cells.count() < (0.9 if has_name else 0.1) * len(column.cells)
    return (column.kind == "text" and is_sparse) or (has_name and column.kind == "empty")


def _build_target_feature(table: Table, column: Column, classify: bool) -> Feature:
    advice = f"Choose another with target=NAME. The columns are {format_names(table.names)}."
    require(column.kind != "empty", f"The target {column.name!r} has no values. {advice}")
    if classify:
        return Feature(column.name, tuple(column.labels().drop_nulls().unique().sort()))
    if column.kind != "number":
        examples = format_names(column.text.drop_nulls()[:99].unique(maintain_order=True)[:3])
        text_advice = "If these are classes, add task=classification. " if column.kind == "text" else ""
        raise InputError(f"The target {column.name!r} is not numeric: {examples}. {text_advice}{advice}")
    return Feature(column.name)


def build_feature(column: Column, rows: Mask) -> Feature:
    require(column.kind != "empty", f"The feature {column.name!r} has no values.")
    if column.kind == "text":
        labels = tuple(column.labels().filter(rows).drop_nulls().unique().sort())
        message = f"The feature {column.name!r} is text with {len(labels):,} values"
        require(0 < len(labels) <= _MAX_REQUESTED_LABELS, f"{message}, and the limit is {_MAX_REQUESTED_LABELS}.")
        return Feature(column.name, labels)
    if column.kind == "date":
        seconds = column.seconds()
        require(not np.isnan(seconds).all(), f"The feature {column.name!r} has no valid date.")
        first, last = float(np.nanmin(seconds)), float(np.nanmax(seconds))
        unit = SECONDS_PER_DAY if last - first >= SECONDS_PER_DAY else 1.0
        is_clock_time = ":" in column.text.drop_nulls()[0][:3]
        return Feature(column.name, (), first, unit, is_clock_time and first < SECONDS_PER_DAY < last)
    return Feature(column.name)


def _select_columns(table: Table, columns: list[Column], rows: Mask, notes: list[str]) -> list[Column]:
    """Return the default features among `columns`, and append a note for each excluded column."""
    reasons = {column.name: get_exclusion_reason(column, rows, table.has_header) for column in columns}
    if all(reasons.values()):  # fall back to dates, identifiers and constants
        reasons |= {column.name: None for column in columns if column.kind in ("date", "number")}
    notes += [f"Excluded column {name!r}: {reason}." for name, reason in reasons.items() if reason]
    return [column for column in columns if not reasons[column.name]]


def get_exclusion_reason(column: Column, rows: Mask, has_header: bool) -> str | None:
    if column.kind in _UNUSABLE_KINDS:
        return _UNUSABLE_KINDS[column.kind]
    if column.kind == "text":
        has_high_cardinality = column.text[:100_000].n_unique() > 10 * MAX_LABELS  # `labels()` would be slow
        labels = (column.text if has_high_cardinality else column.labels()).filter(rows).drop_nulls()
        if (count := labels.n_unique()) > min(MAX_LABELS, len(labels) * 2 / 3):
            return f"it is text with {format_count(count, 'distinct value')}, such as {format_names(labels[:2])}"
        return "it is constant" if count < 2 else None
    values = column.numbers() if rows.all() else column.numbers()[rows]
    if not np.fmin.reduce(values) < np.fmax.reduce(values):
        return "it is constant"
    is_key = is_identifier(column, values, has_header)
    return "it appears to be an identifier (list it in features to use it)" if is_key else None


def is_identifier(column: Column, values: Floats, has_header: bool) -> bool:
    """Return whether `values` are integers, and `column` is named like an ID, or like a counter and is unique."""
    is_key = bool(_IDENTIFIER_NAME.fullmatch(column.name))
    if not is_key and (_COUNTER_NAME.fullmatch(column.name) or (has_header and not column.has_name)):
        is_key = len(np.unique(values, equal_nan=False)) == len(values)
    return is_key and not np.nansum(values % 1)


def describe_conversion(feature: Feature, column: Column) -> str | None:
    """Return a note on how `column` was converted, or None if it holds unformatted numbers."""
    if feature.labels:
        suffix = " Labels that differ only in case or spacing were merged." * (column.labels() != column.text).any()
        return f"Read {column.name!r} as the labels {format_names(feature.labels)}.{suffix}"
    if feature.origin is not None:
        start = str(datetime(1970, 1, 1) + timedelta(seconds=feature.origin)).removeprefix("1970-01-01 ")
        return f"Read {column.name!r} as {'days' if feature.unit == SECONDS_PER_DAY else 'seconds'} since {start}."
    if column.cells.dtype != pl.String:
        return None
    # Quote the first formatted number, such as 12%, $1,200, (5) or TRUE.
    text, values = column.cells[:1000], column.numbers()[:1000]
    is_formatted = np.abs(text.str.replace(",", ".").cast(float, strict=False).to_numpy()) != np.abs(values)
    if len(rows := np.flatnonzero(is_formatted & ~np.isnan(values))):
        return f"Read {column.name!r} as numbers: {text[int(rows[0])]!r} is {values[rows[0]]:.15g}."
    return None
