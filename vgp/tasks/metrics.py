"""Regression metrics and scale estimates."""

from typing import NamedTuple

import numpy as np

from vgp.arrays import Floats
from vgp.optimization.noise_model import MAD_TO_STD


class RegressionMetrics(NamedTuple):
    """Prediction errors on a set of rows.

    Attributes
    ----------
    r2 : float
        Coefficient of determination; NaN if the target is constant.
    mae : float
        Mean absolute error.
    rmse : float
        Root mean squared error.
    """

    r2: float
    mae: float
    rmse: float


@np.errstate(all="ignore")
def compute_regression_metrics(y: Floats, predictions: Floats, weights: Floats | None = None) -> RegressionMetrics:
    """Compute R², MAE and RMSE.

    Parameters
    ----------
    y, predictions : ndarray of shape (row_count,)
        Target values and their predictions.
    weights : ndarray of shape (row_count,), optional
        Sample weights. Rows of zero weight are ignored, even if their predictions are not finite.

    Returns
    -------
    RegressionMetrics
    """
    if weights is not None:
        y, predictions, weights = y[weights > 0], predictions[weights > 0], weights[weights > 0]
    rmse = compute_rms(predictions - y, weights)
    target_std = compute_rms((y - y[0]) - np.average(y - y[0], weights=weights), weights)
    r2 = 1 - np.square(rmse / target_std) if target_std else np.nan
    return RegressionMetrics(float(r2), float(np.average(np.abs(predictions - y), weights=weights)), rmse)


def estimate_robust_std(residuals: Floats) -> float:
    """Estimate the standard deviation of zero-centered normal `residuals` from their median absolute value."""
    return MAD_TO_STD * float(np.median(np.abs(residuals)))


def compute_rms(values: Floats, weights: Floats | None = None) -> float:
    """Return the weighted root mean square of `values`."""
    scale = np.abs(values).max()  # prevents overflow and underflow of the squares
    if not 0 < scale < np.inf:
        return float(scale)
    return float(scale * np.sqrt(np.average(np.square(values / scale), weights=weights)))


def compute_column_scales(X: Floats) -> Floats:
    """Return the range of each column of `X`, or 1 for a constant column."""
    ranges = np.ptp(X, axis=0)
    return np.where(ranges > 0, ranges, 1)
