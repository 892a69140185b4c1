"""Linear autoregression: the baseline model, and the default number of lags."""

from collections.abc import Sequence

import numpy as np

from vgp.arrays import Floats
from vgp.expressions import Expression, Node, Variable
from vgp.operators import builtin
from vgp.tasks.forecasting.lags import LagSet

_MAX_ORDER = 26
_MAX_ROWS = 50_000  # the most recent are used


def fit_autoregression(X: Floats, y: Floats, names: Sequence[str], weights: Floats | None = None) -> Expression:
    """Fit `y` to an intercept and the lagged variables `X` by least squares, as a formula over `names`."""
    X, y = X[-_MAX_ROWS:], y[-_MAX_ROWS:]
    weights = np.ones(len(y)) if weights is None else weights[-_MAX_ROWS:]
    means, target_mean, row_scales = np.average(X, 0, weights), np.average(y, 0, weights), np.sqrt(weights)
    ranges = np.where(np.ptp(X, axis=0) > 0, np.ptp(X, axis=0), np.inf)
    design = (X - means) / ranges * row_scales[:, None]
    coefficients = np.linalg.lstsq(design, (y - target_mean) * row_scales)[0] / ranges
    nodes: list[Node] = [float(target_mean - means @ coefficients)]
    for column, coefficient in enumerate(coefficients.tolist()):
        if coefficient:
            nodes += abs(coefficient), Variable(column), builtin.mul, builtin.add if coefficient > 0 else builtin.sub
    return Expression(tuple(nodes), tuple(names))


@np.errstate(all="ignore")
def select_autoregression_order(values: Floats) -> int:
    """Return the order, up to 26, with the lowest AIC. It is at least 2 if there are 12 or more `values`."""
    max_order = max(1, min(_MAX_ORDER, len(values) // 6))
    scaled = (values[-_MAX_ROWS:, None] - values[-1]) / (np.ptp(values) or 1.0)
    X, y = LagSet(("y",), tuple(range(1, max_order + 1)), ()).build_training_data(scaled)
    # The last column of R holds the sequential sum of squares of each lag, and then the residual sum of squares.
    sequential_squares = np.linalg.qr(np.column_stack((np.ones(len(y)), X, y))).R[2:, -1] ** 2
    residual_squares = np.cumsum(sequential_squares[::-1])[::-1] + 1e-24 * len(y)
    aics = len(y) * np.log(residual_squares) + 2 * np.arange(len(residual_squares))
    return min(max_order, max(2, int(aics.argmin()) + 1 if len(aics) else 1))
