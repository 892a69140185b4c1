"""Prediction intervals of recursive forecasts, as quantiles of simulated paths.

Each path draws its own constants and noise level, and then adds a resampled one-step error at every step. Errors thus
propagate through the formula as they do in the series, whether it damps or amplifies them.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from vgp.arrays import Floats, Ints
from vgp.expressions import Expression
from vgp.expressions.parametric import compute_jacobian, extract_parameters
from vgp.expressions.postfix import Tree
from vgp.tasks.forecasting.lags import LagSet
from vgp.tasks.forecasting.recursion import forecast_recursively
from vgp.tasks.metrics import compute_rms
from vgp.tasks.uncertainty import check_level

DEFAULT_LEVEL = 0.95
MAX_INTERVAL_HORIZON = 10_000
PATH_COUNT = 4000
_ROUNDING_ERROR = 1e-13  # relative to the magnitude of the series
_SINGULAR_VALUE_CUTOFF = 1e-7  # relative to the largest
_MAX_LEVERAGE = 0.9
_CROSSOVER_QUANTILES = (0.05, 0.5, 0.95)  # of the magnitudes of the predictions
_PROPORTIONAL_PENALTY_NATS = 2.0
_MAX_DEVIATION = 10  # of a path from the forecast, in multiples of the range of the series plus the forecast's change
# The standard errors of the constants are multiplied by this, for the selection of the formula and the small-sample
# bias of autoregressions. Simulated series of 60 and 240 steps gave the value.
_CONSTANT_ERROR_INFLATION = 1.5
_MIN_ERROR_ROWS, _ERROR_ROWS_PER_VARIABLE = 1000, 10  # the most recent steps are used
_MAX_BATCH_PATHS = 40_000


@dataclass(frozen=True, eq=False)
class ForecastSimulator:
    """A one-step formula with the distribution of its errors.

    Attributes
    ----------
    formula : Expression
    lags : LagSet
    tree : Tree
        The formula with its constants as variables that follow the lags.
    constants : ndarray of shape (constant_count,)
    covariance_factor : ndarray of shape (constant_count + 1, rank)
        Maps standard normal values to errors of the constants and, in the last row, of an intercept.
    crossover : float
        The variance of the noise is proportional to ``1 + (prediction / crossover)**2``.
    errors : ndarray of shape (row_count,)
        The leave-one-out errors, divided by the square root of that factor.
    target_range : float
    """

    formula: Expression
    lags: LagSet
    tree: Tree
    constants: Floats
    covariance_factor: Floats
    crossover: float
    errors: Floats
    target_range: float

    @classmethod
    @np.errstate(all="ignore")
    def from_series(cls, formula: Expression, lags: LagSet, series: Floats) -> Self:
        """Estimate the distribution from the steps of `series`, to which `formula` was fitted."""
        X, y = lags.build_training_data(series)
        tree, constants = extract_parameters(formula.nodes, X.shape[1], lambda _: True)
        jacobian = compute_jacobian(tree, [*X.T, *constants], X.shape[1], y.shape).T
        predictions = np.where(np.isfinite(jacobian[:, -1]), jacobian[:, -1], np.median(y))
        jacobian[:, -1] = 1
        crossover = _select_crossover(y - predictions, predictions)
        noise_factors = np.hypot(1, predictions / crossover)
        jacobian /= noise_factors[:, None]
        column_scales = np.abs(jacobian).max(axis=0).clip(np.finfo(float).tiny)
        left, singular_values, right = np.linalg.svd(jacobian / column_scales, full_matrices=False)
        is_kept = singular_values > _SINGULAR_VALUE_CUTOFF * singular_values[0]
        leverages = np.minimum(np.square(left[:, is_kept]).sum(axis=1), _MAX_LEVERAGE)
        errors = (y - predictions) / noise_factors / (1 - leverages)
        errors = np.copysign(np.maximum(np.abs(errors), _ROUNDING_ERROR * np.abs(y).max()), errors)
        factor = right[is_kept].T / singular_values[is_kept] / column_scales[:, None]
        factor *= _CONSTANT_ERROR_INFLATION * compute_rms(errors, None)
        return cls(formula, lags, tree, constants, factor, crossover, errors, float(np.ptp(series[:, 0])))

    @np.errstate(all="ignore")
    def compute_bounds(
        self, series: Floats, origins: Ints, horizon: int, level: float, path_count: int = PATH_COUNT
    ) -> Floats:
        """Return the ends of the intervals for the arguments of `forecast_recursively`, deterministically.

        The result has shape (2, origin_count, horizon). It is NaN where the forecast is, and after
        `MAX_INTERVAL_HORIZON` steps.
        """
        check_level(level)
        bounds, batch_size = np.full((2, len(origins), horizon), np.nan), _MAX_BATCH_PATHS // path_count
        horizon = min(horizon, MAX_INTERVAL_HORIZON)
        for start in range(0, len(origins), batch_size):
            batch = slice(start, start + batch_size)
            forecasts = forecast_recursively(self.formula, self.lags, series, origins[batch], horizon)
            for step, values in enumerate(self._simulate_paths(series, origins[batch], forecasts, path_count)):
                low, high = np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=1)
                bounds[:, batch, step] = np.minimum(low, forecasts[:, step]), np.maximum(high, forecasts[:, step])
        return bounds

    def _simulate_paths(self, series: Floats, origins: Ints, forecasts: Floats, path_count: int) -> Iterator[Floats]:
        """Yield the values of each step with shape (origin_count, path_count). All origins share the random numbers."""
        rng, lags, shape = np.random.default_rng(0), self.lags, (len(origins), path_count)
        rank, error_count = self.covariance_factor.shape[1], len(self.errors)
        degrees_of_freedom = max(1, error_count - rank)
        noise_levels = np.sqrt(degrees_of_freedom / rng.chisquare(degrees_of_freedom, path_count))
        constant_errors = self.covariance_factor @ rng.normal(size=(rank, path_count)) * noise_levels
        # Silverman's bandwidth lets errors exceed the largest one of a short series.
        bandwidth, error_rms = min(1, 1.06 * error_count**-0.2), compute_rms(self.errors, None)
        paths = deque(series[origins + np.arange(-lags.max_lag, 0)[:, None], :1], lags.max_lag)
        for step, forecast in enumerate(forecasts.T[:, :, None]):
            variables = [
                series[origins + step - lag, column, None] if column else paths[-lag]
                for column, lag in lags.column_lag_pairs.T.tolist()
            ]
            jacobian = compute_jacobian(self.tree, [*variables, *self.constants], len(variables), shape)
            values = jacobian[-1] + np.einsum("kop,kp->op", jacobian[:-1], constant_errors[:-1]) + constant_errors[-1]
            noise = np.sqrt(1 - bandwidth**2) * rng.choice(self.errors, path_count)
            noise += bandwidth * error_rms * rng.normal(size=path_count)
            values = np.where(np.isnan(values), forecast, values)  # the noise took a path out of the formula's domain
            values += np.hypot(1, values / self.crossover) * noise_levels * noise
            limit = _MAX_DEVIATION * (self.target_range + error_rms + np.abs(forecast - series[origins - 1, :1]))
            paths.append(np.fmin(np.fmax(values, forecast - limit), forecast + limit))
            yield paths[-1]


def select_calibration_steps(series: Floats, lags: LagSet) -> Floats:
    """Return a copy of the end of `series` that is enough for `ForecastSimulator.from_series`."""
    return series[-lags.max_lag - max(_MIN_ERROR_ROWS, _ERROR_ROWS_PER_VARIABLE * len(lags.names)) :].copy()


def _select_crossover(residuals: Floats, predictions: Floats) -> float:
    """Return the crossover that maximizes the penalized normal likelihood; infinity for constant noise."""

    def compute_nats(crossover: float) -> float:
        factors = np.hypot(1, predictions / crossover)
        nats = len(factors) * np.log(compute_rms(residuals / factors, None)) + np.log(factors).sum()
        return float(nats + _PROPORTIONAL_PENALTY_NATS * (crossover < np.inf))

    crossovers = np.quantile(np.abs(predictions), _CROSSOVER_QUANTILES).tolist()
    return min([np.inf, *filter(None, [crossovers[0] / 10, *crossovers])], key=compute_nats)
