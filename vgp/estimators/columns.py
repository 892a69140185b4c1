"""Convert arrays, series and data frames to named columns."""

from collections.abc import Sequence
from typing import Any

import narwhals as nw
import numpy as np

from vgp.arrays import Floats
from vgp.errors import require
from vgp.evaluation.backend import to_host
from vgp.expressions.validation import get_frame_columns, to_real_array


def convert_foreign_input(values: Any) -> Any:
    """Return a PyArrow table or array as its Polars equivalent, and a masked array with NaN or None where masked."""
    if isinstance(values, np.ma.MaskedArray):
        is_numeric = values.dtype.kind in "biuf"
        return np.where(values.mask, np.nan if is_numeric else None, values.data) if values.mask.any() else values.data  # type: ignore[arg-type]
    if not type(values).__module__.startswith("pyarrow"):
        return values
    import polars as pl  # slow to import, and only this case needs it

    return pl.from_arrow(values)


def needs_encoding(X: Any) -> bool:
    """Return whether `X` is a data frame with named columns, of which one is neither numeric nor boolean."""
    names = get_column_names(X)
    if not (names and nw.dependencies.is_into_dataframe(X) and len(set(names)) == len(names)):
        return False
    return not all(dtype.is_numeric() or dtype == nw.Boolean for dtype in nw.from_native(X).schema.values())


def get_column_names(values: Any) -> list[str] | None:
    """Return the column names of a data frame or the name of a series, if all are non-empty strings."""
    names = list(get_frame_columns(values)) or [getattr(values, "name", None)]
    return names if all(isinstance(name, str) and name for name in names) else None


def make_column_names(values: Any, prefix: str, argument_name: str) -> list[str]:
    """Return the names of the columns of `values`, or `prefix` with each index if they have none."""
    if values is None:
        return []
    if names := get_column_names(values):
        return names
    column_count = to_columns(values, argument_name).shape[1]
    return [f"{prefix}{index}" for index in range(column_count)]


def to_columns(values: Any, argument_name: str, names: Sequence[str] | None = None) -> Floats:
    """Return `values` with shape (rows, columns). With `names`, a data frame is reduced to those columns."""
    values = convert_foreign_input(values)
    if hasattr(values, "columns") and (present_names := get_column_names(values)):
        for name in present_names if names is None else names:
            require(name in present_names, f"{argument_name} has no column named {name!r}.")
            to_real_array(values[name], f"Column {name!r}")  # raises an error that names the column
        values = values if names is None else values[list(names)]
    table = np.asarray(to_host(to_real_array(values, argument_name)), np.float64)
    table = table[:, None] if table.ndim == 1 else table
    require(table.ndim == 2 and table.shape[1], f"{argument_name} must have shape (rows, columns), not {table.shape}.")
    if names is not None:
        message = f"{argument_name} must have a column for each of {', '.join(names)}, not shape {table.shape}."
        require(table.shape[1] == len(names), message)
    return table


def to_input_columns(values: Any, argument_name: str, names: Sequence[str], row_count: int) -> Floats:
    """Return the optional inputs `values` with shape (row_count, len(names)). They are None if `names` is empty."""
    require(values is not None or not names, f"{argument_name} must give {', '.join(names)}.")
    require(values is None or names, f"The model was fitted without {argument_name}.")
    table = np.empty((row_count, 0)) if values is None else to_columns(values, argument_name, names)
    require(len(table) == row_count, f"{argument_name} has {len(table):,} rows where {row_count:,} are needed.")
    return table
