"""Duplicate rows, such as a join or a file concatenated with itself produces. They are not independent samples."""

from typing import Any

import numpy as np

from vgp.arrays import Floats, Ints
from vgp.evaluation.backend import to_host
from vgp.expressions.validation import to_real_array

_MAX_ROWS, _MAX_CELLS = 20_000, 200_000  # sorting a larger table would take a noticeable part of a short time limit
_MAX_COLLISION_PROBABILITY = 0.15  # that a new row equals an existing one by chance; above it, the data is discrete
_MAX_COUNT_DISPERSION = 3  # the mean square of the rows' counts over their squared mean; above it, likewise


def merge_duplicate_rows(X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
    """Return the distinct rows in sorted order, each with the total weight of its duplicates.

    A search depends on the last bit of every sum, so only identical arrays give identical formulas. Invalid input is
    returned unchanged, and `Settings.problem` reports it.
    """
    if (groups := _group_duplicates(X, y)) is None:
        return X, y, sample_weight
    weights = np.ones(len(X)) if sample_weight is None else to_real_array(to_host(sample_weight), "sample_weight")
    if weights.shape != (len(X),) or not (weights >= 0).all():
        return X, y, sample_weight
    first_rows, total_weights = groups[0], np.bincount(groups[1], weights)
    if total_weights.any():
        first_rows, total_weights = first_rows[total_weights > 0], total_weights[total_weights > 0]
    is_uniform = total_weights.min() == total_weights.max() and 0 < total_weights[0] < np.inf
    return X[first_rows], y[first_rows], None if is_uniform else total_weights


def find_first_occurrences(X: Floats, y: Floats) -> Ints:
    """Return, for each row, the index of the first row that it duplicates, or its own index."""
    groups = _group_duplicates(X, y)
    return np.arange(len(X)) if groups is None else groups[0][groups[1]]


def find_equal_rows(X: Floats, y: Floats, selected_X: Floats, selected_y: Floats) -> tuple[int, ...]:
    """Return the indices of the rows of `X` and `y` that equal a row of `selected_X` and `selected_y`."""
    if not len(selected_y):
        return ()
    selected, targets = set(map(tuple, np.column_stack((selected_X, selected_y)).tolist())), np.unique(selected_y)
    rows = np.flatnonzero(targets.take(targets.searchsorted(y), mode="clip") == y)  # `np.isin` would sort `y`
    candidates = map(tuple, np.column_stack((X[rows], y[rows])).tolist())
    return tuple(row for row, values in zip(rows.tolist(), candidates, strict=True) if values in selected)


def _group_duplicates(X: Any, y: Any) -> tuple[Ints, Ints] | None:
    """Return the first row of each group of equal rows, and each row's group.

    Return None if the table is too large, not finite, or so discrete that equal rows are separate observations.
    """
    if not 0 < len(X) <= _MAX_ROWS or X.size > _MAX_CELLS or not np.isfinite(table := np.column_stack((X, y))).all():
        return None
    distinct_rows, first_rows, group_indices, counts = np.unique(
        table, axis=0, return_index=True, return_inverse=True, return_counts=True
    )
    has_duplicates = len(distinct_rows) < len(table)
    return None if has_duplicates and _is_discrete(distinct_rows, counts) else (first_rows, group_indices)


def _is_discrete(distinct_rows: Floats, counts: Ints) -> bool:
    """Return whether the columns have so few values that rows collide by chance, or a few rows dominate `counts`."""
    frequencies = (np.unique_counts(column).counts / len(column) for column in distinct_rows.T)
    collision_probability = len(distinct_rows) * np.prod([np.sum(np.square(values)) for values in frequencies])
    is_overdispersed = np.mean(np.square(counts)) > _MAX_COUNT_DISPERSION * counts.mean() ** 2
    return bool(collision_probability > _MAX_COLLISION_PROBABILITY or is_overdispersed)
