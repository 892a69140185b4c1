"""Numerical link functions: the prediction that minimizes a loss, where that is not the target itself."""

from collections.abc import Callable

import numpy as np

from vgp.arrays import Floats
from vgp.operators.losses import LossFunction

_MAGNITUDES = np.geomspace(1e-12, 1e12, 49)
PREDICTION_GRID = np.concatenate((-_MAGNITUDES[::-1], [0.0], _MAGNITUDES))
_MAX_BISECTIONS = 120


def find_sign_change(compute_slopes: Callable[[Floats], Floats], low: Floats, high: Floats) -> Floats:
    """Bisect each interval from `low` to `high` for the lowest point at which the slope is not negative."""
    for _ in range(_MAX_BISECTIONS):
        middle = low / 2 + high / 2
        if not ((low < middle) & (middle < high)).any():
            break
        is_descending = ~(compute_slopes(middle) >= 0)
        low, high = np.where(is_descending, middle, low), np.where(is_descending, high, middle)
    return high


@np.errstate(all="ignore")
def compute_grid_losses(function: LossFunction, targets: Floats) -> Floats:
    """Return the loss of each of `PREDICTION_GRID` for each of `targets`, with infinity for NaN."""
    losses = function(np, *np.meshgrid(PREDICTION_GRID, targets))
    return np.where(np.isnan(losses), np.inf, losses)


def build_link(function: LossFunction, derivative: LossFunction) -> Callable[[Floats], Floats]:
    """Return the function from targets to the predictions that minimize the loss `function`."""

    @np.errstate(all="ignore")
    def compute_link(targets: Floats) -> Floats:
        distinct, inverse = np.unique(targets, return_inverse=True)
        indices = compute_grid_losses(function, distinct).argmin(axis=1)
        low, high = (PREDICTION_GRID.take(indices + step, mode="clip") for step in (-1, 1))
        predictions: Floats = find_sign_change(lambda values: derivative(np, values, distinct), low, high)[inverse]
        return predictions

    return compute_link
