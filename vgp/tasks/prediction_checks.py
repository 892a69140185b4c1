"""The messages about predictions that are not finite, or that extrapolate far beyond the training rows."""

from collections.abc import Callable, Sequence

import numpy as np

from vgp.arrays import Floats, Ints, Mask
from vgp.expressions import Expression
from vgp.expressions.postfix import find_used_columns
from vgp.formatting import format_count

_EXTRAPOLATION_MARGIN = 0.25  # the fraction of a feature's range by which a value may exceed that range
_MAX_LISTED_COLUMNS = 3
_MAX_SCALAR_ROWS = 8  # up to this, Python comparisons are faster than NumPy calls
_BLOCK_ROWS = 16_384  # so that a block stays in the CPU cache for all of its columns

type RowFormatter = Callable[[Ints], str]  # names the rows that have these indices


class TrainingRanges:
    """The range of each feature that `formulas` use. `ranges` is empty if the model does not store them."""

    def __init__(self, formulas: Sequence[Expression], ranges: Sequence[Sequence[float]]) -> None:
        self._names, self._ranges = formulas[0].names, ranges
        self._bounds = []
        for column in find_used_columns(*(formula.nodes for formula in formulas)):
            low, high = ranges[column] if ranges else (-np.inf, np.inf)
            margin = _EXTRAPOLATION_MARGIN * (high - low)
            self._bounds.append((column, low - margin, high + margin))

    def describe_extrapolation(self, X: Floats, format_rows: RowFormatter) -> list[str]:
        """Return sentences on the rows of `X` that are far outside the ranges, or an empty list."""
        if self.contains_rows(X):
            return []
        masks = {column: (X[:, column] < low) | (X[:, column] > high) for column, low, high in self._bounds}
        columns, sentences = [column for column, mask in masks.items() if mask.any()], []
        for column in columns[:_MAX_LISTED_COLUMNS]:
            rows, (low, high) = np.flatnonzero(masks[column]), self._ranges[column]
            sentences.append(
                f"In {format_count(len(rows), 'row')}, {self._names[column]!r} is far outside the fitted range of "
                f"{low:.10g} to {high:.10g} ({format_rows(rows)})."
            )
        if omitted_count := len(columns[_MAX_LISTED_COLUMNS:]):
            sentences.append(f"The same applies to {format_count(omitted_count, 'more column')}.")
        return [*sentences, "The formula may not hold there."] if sentences else []

    def find_incomplete_rows(self, X: Floats) -> Mask:
        """Return whether each row of `X` has NaN in a feature that the formulas use."""
        return np.asarray(np.isnan(X[:, [column for column, _, _ in self._bounds]]).any(axis=1))

    def contains_rows(self, X: Floats) -> bool:
        """Return whether every value is within its bounds, which NaN is not. Every prediction calls this."""
        if len(X) <= _MAX_SCALAR_ROWS:
            for row in range(len(X)):
                for column, low, high in self._bounds:
                    if not low <= X.item(row, column) <= high:
                        return False
            return True
        for start in range(0, len(X), _BLOCK_ROWS):
            for column, low, high in self._bounds:
                values = np.ascontiguousarray(X[start : start + _BLOCK_ROWS, column])  # only then is argmin vectorized
                if not (low <= values[values.argmin()] and values[values.argmax()] <= high):
                    return False
        return True


def describe_nonfinite_rows(predictions: Floats, format_rows: RowFormatter, is_usable: Mask | bool = True) -> list[str]:
    """Return a sentence on the rows of `is_usable` in which a prediction is NaN or infinite, or an empty list."""
    is_finite = np.isfinite(predictions)
    if np.count_nonzero(is_finite) == is_finite.size:
        return []
    rows = np.flatnonzero(~is_finite.reshape(len(predictions), -1).all(axis=1) & is_usable)
    return (
        [f"The formula is not finite on {format_count(len(rows), 'row')} ({format_rows(rows)})."] if len(rows) else []
    )
