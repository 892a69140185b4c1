"""The replacement of missing inputs by constants. It is saved with a model and applied to new data."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vgp.arrays import Floats


class Imputation(NamedTuple):
    """NaN in column `indices[k]` becomes `values[k]`. Each of `indicator_indices` appends a column that marks NaN."""

    indices: Sequence[int]
    values: Sequence[float]
    indicator_indices: Sequence[int]

    def apply(self, X: Floats) -> Floats:
        """Return a copy of `X` with the indicator columns appended and the missing values replaced."""
        is_missing, replacements = np.isnan(X), np.full(X.shape[1], np.nan)
        replacements[list(self.indices)] = self.values
        result = np.column_stack([X, is_missing[:, list(self.indicator_indices)]])
        np.copyto(result[:, : X.shape[1]], replacements, where=is_missing)
        return result

    def find_input_indices(self, variable_indices: Sequence[int], variable_count: int) -> list[int]:
        """Return the columns of the argument of `apply` that determine the columns `variable_indices` of its result."""
        sources = [*range(variable_count - len(self.indicator_indices)), *self.indicator_indices]
        return sorted({sources[index] for index in variable_indices})
