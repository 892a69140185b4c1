"""Validation of the column names and input arrays that formulas are evaluated on."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from vgp.arrays import Array, Floats
from vgp.errors import InputError, require
from vgp.formatting import format_names


def validate_names(names: Sequence[str]) -> tuple[str, ...]:
    """Return `names` as a tuple of strings. Raise `InputError` if it is a single string or has duplicates."""
    require(not isinstance(names, str), f"names must be a list, not the single string {names!r}.")
    counts = Counter(map(str, names))
    if duplicates := [name for name, count in counts.items() if count > 1]:
        raise InputError(f"Two variables are named {duplicates[0]!r}.")
    return tuple(counts)


def to_real_array(values: Any, argument_name: str) -> Array:
    """Convert array-like input to an array of real numbers.

    Parameters
    ----------
    values : array-like
        The input. A floating-point NumPy array or an array of another array API library is returned without a copy.
        A masked value becomes NaN.
    argument_name : str
        The name of `values` in the error message.

    Returns
    -------
    array
        The values, on their original device.

    Raises
    ------
    InputError
        If `values` holds complex numbers, dates, durations or non-numeric text.
    """
    if hasattr(values, "device") and not isinstance(values, np.ndarray):
        return values
    try:
        array = values.astype(np.float64).filled(np.nan) if hasattr(values, "filled") else np.asarray(values)
        require(array.dtype.kind not in "cmM", f"its type is {array.dtype}")
        return array if array.dtype.kind == "f" else array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{argument_name} must hold real numbers: {error}") from None


def get_frame_columns(X: Any) -> Any:
    """Return the column labels of a pandas, Polars or PyArrow table, and an empty tuple for anything else."""
    return X.column_names if hasattr(type(X), "column_names") else getattr(X, "columns", ())


def has_named_columns(X: Any) -> bool:
    """Return whether `X` is a data frame with at least one string column label."""
    return any(isinstance(column, str) for column in get_frame_columns(X))


def extract_frame_columns(frame: Any, names: Sequence[str], used_indices: Sequence[int]) -> Floats:
    """Copy columns of a data frame to a matrix, matching them by name.

    Parameters
    ----------
    frame : data frame
        A pandas, Polars or PyArrow table.
    names : sequence of str
        The name of each column of the result.
    used_indices : sequence of int
        The indices into `names` of the columns to copy. The other columns are zero, and `frame` may omit them.

    Returns
    -------
    ndarray of shape (n_rows, len(names))
        The matrix, in column-major order.

    Raises
    ------
    InputError
        If a used column is missing, duplicated or not numeric.
    """
    frame_names, matrix = get_frame_columns(frame), np.zeros((len(frame), len(names)), order="F")
    if missing := [names[index] for index in used_indices if names[index] not in frame_names]:
        raise InputError(f"X has no column named {format_names(missing)}.")
    for index in used_indices:
        series = frame[names[index]]
        is_nullable = getattr(getattr(series, "dtype", None), "name", None) == "boolean"  # its NA is not a number
        values = series.to_numpy(float, na_value=np.nan) if is_nullable else series.to_numpy()
        values = to_real_array(values, f"Column {names[index]!r}")
        require(values.ndim == 1, f"Two columns of X are named {names[index]!r}.")
        matrix[:, index] = values
    return matrix


def to_feature_matrix(X: Any, names: Sequence[str], used_indices: Sequence[int] | None = None) -> Array:
    """Convert an array or a data frame to a matrix whose columns are in the order of `names`.

    Parameters
    ----------
    X : array-like or data frame
        The input. An array is matched by position, and a data frame by name.
    names : sequence of str
        The column names.
    used_indices : sequence of int, optional
        The indices into `names` of the columns that a data frame must have. By default, all.

    Returns
    -------
    array of shape (n_rows, len(names))
        The matrix, on the device of `X`.

    Raises
    ------
    InputError
        If `X` has the wrong shape, lacks a used column or is not numeric.
    """
    if has_named_columns(X):
        return extract_frame_columns(X, names, range(len(names)) if used_indices is None else used_indices)
    matrix = to_real_array(X, "X")
    if matrix.ndim != 2 or (names and matrix.shape[1] != len(names)):
        raise InputError(f"X must have shape (rows, {len(names)}), one column per variable, not {matrix.shape}.")
    return matrix
