"""The lagged variables of a forecast.

In this package a series is an array of shape (step_count, column_count): the target, then the exogenous inputs.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vgp.arrays import Floats, Ints
from vgp.expressions.validation import validate_names


@dataclass(frozen=True)
class LagSet:
    """The lagged values that are a formula's variables.

    Attributes
    ----------
    columns : tuple of str
        The names of the target and of the exogenous inputs.
    target_lags : tuple of int
        The lags of the target, each at least 1.
    input_lags : tuple of int
        The lags of every exogenous input, each at least 0.
    """

    columns: tuple[str, ...]
    target_lags: tuple[int, ...]
    input_lags: tuple[int, ...]

    @cached_property
    def column_lag_pairs(self) -> Ints:
        """The column index and the lag of each variable, with shape (2, variable_count)."""
        input_pairs = [(column, lag) for column in range(1, len(self.columns)) for lag in self.input_lags]
        return np.array([(0, lag) for lag in self.target_lags] + input_pairs, np.intp).T

    @property
    def names(self) -> tuple[str, ...]:
        """The variable names, such as `y_lag1`."""
        pairs = self.column_lag_pairs.T.tolist()
        return validate_names([self.columns[column] + (f"_lag{lag}" if lag else "") for column, lag in pairs])

    @property
    def max_lag(self) -> int:
        """The number of past steps that a forecast needs."""
        return int(self.column_lag_pairs[1].max())

    def build_training_data(self, series: Floats) -> tuple[Floats, Floats]:
        """Return the lagged variables `X` and the target `y` for each step of `series` from `max_lag` on."""
        pairs = self.column_lag_pairs.T.tolist()
        lagged = [series[self.max_lag - lag : len(series) - lag, column] for column, lag in pairs]
        return np.array(lagged).T, series[self.max_lag :, 0]
