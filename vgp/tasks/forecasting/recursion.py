"""Recursive multi-step forecasts from rolling origins. An origin is the index of the first step that is forecast."""

import numpy as np

from vgp.arrays import Floats, Ints
from vgp.expressions import Expression
from vgp.expressions.interpreter import CompiledExpression
from vgp.expressions.postfix import renumber_variables
from vgp.tasks.forecasting.lags import LagSet

_MAX_ORIGINS = 1000
_MAX_BATCH_CELLS = 1_000_000
_MIN_BATCH_SIZE = 64  # origins, which amortize the Python overhead of each step


def select_origins(start: int, step_count: int, horizon: int, max_count: int = _MAX_ORIGINS) -> Ints:
    """Return at most `max_count` evenly spaced origins from `start` to `step_count - horizon`, both included."""
    last = step_count - horizon
    return np.linspace(start, last, min(max_count, last - start + 1)).round().astype(np.intp)


def get_actual_values(series: Floats, origins: Ints, horizon: int) -> Floats:
    """Return the observed target from each origin on, with shape (origin_count, horizon)."""
    actual: Floats = series[origins[:, None] + np.arange(horizon), 0]
    return actual


@np.errstate(all="ignore")
def forecast_recursively(formula: Expression, lags: LagSet, series: Floats, origins: Ints, horizon: int) -> Floats:
    """Forecast from each origin, using each forecast as the lagged target of later steps.

    Parameters
    ----------
    formula : Expression
        The one-step model, over the variables `lags.names`.
    lags : LagSet
    series : ndarray of shape (step_count, column_count)
        The target is read only before each origin. The inputs wrap around at the end of the series.
    origins : ndarray of int
    horizon : int

    Returns
    -------
    ndarray of shape (origin_count, horizon)
        Each row is NaN from its first value that is not finite.
    """
    column_count, offsets = series.shape[1], np.arange(-lags.max_lag, horizon)[:, None]
    evaluate, target_index = _compile_for_window(formula, lags), lags.max_lag * column_count
    path_length = len(offsets) * column_count
    forecasts, batch_size = np.empty((len(origins), horizon)), max(_MIN_BATCH_SIZE, _MAX_BATCH_CELLS // path_length)
    for batch_start in range(0, len(origins), batch_size):
        batch = slice(batch_start, batch_start + batch_size)
        # One row for each origin, holding its steps in sequence.
        paths = series.take(origins[batch] + offsets, 0, mode="wrap").transpose(0, 2, 1).reshape(path_length, -1).T
        for window_start in range(0, horizon * column_count, column_count):
            paths[:, window_start + target_index] = evaluate(paths[:, window_start:])
        forecasts[batch] = paths[:, target_index::column_count]
    forecasts[np.logical_or.accumulate(~np.isfinite(forecasts), axis=1)] = np.nan
    return forecasts


def _compile_for_window(formula: Expression, lags: LagSet) -> CompiledExpression:
    """Reindex the variables to a flattened window that starts at `lags.max_lag`, which avoids a gather at each step."""
    columns, variable_lags = lags.column_lag_pairs
    indices = ((lags.max_lag - variable_lags) * len(lags.columns) + columns).tolist()
    return CompiledExpression(renumber_variables(formula.nodes, indices))
