"""Detection of the seasonal period of a series."""

import numpy as np
import scipy

from vgp.arrays import Floats, Ints, Mask

_MIN_CYCLES = 2.4  # three cycles, less a test split of 20%
_MAX_PERIOD = 400
_MAX_ROWS = 4000  # the most recent are used
_MIN_RESIDUAL_DOF = 4
_SIGNIFICANCE_LEVEL = 1e-3  # for all periods together, by the Bonferroni correction
_MAX_DIFFERENCE_VARIANCE = 0.5  # of the seasonal differences, relative to the variance; an autocorrelation of 0.75
_MIN_VARIANCE = 1e-20  # rounding error, relative to the squared range


@np.errstate(all="ignore")
def detect_season(values: Floats) -> int | None:
    """Return the seasonal period of `values`, or None if there is no strong seasonality.

    An F test decides whether seasonal dummies improve a regression on time and the previous value. Those regressors
    account for trends and random walks, whose autocorrelation is high at every lag. The significant period with the
    lowest BIC is returned, since its multiples are significant too.
    """
    y = (values[-_MAX_ROWS:] - values[-1]) / np.ptp(values[-_MAX_ROWS:])
    row_count = len(y) - 1
    periods = np.arange(2, min(_MAX_PERIOD, int(len(y) / _MIN_CYCLES), row_count - 2 - _MIN_RESIDUAL_DOF) + 1)
    if not len(periods) or not np.isfinite(y).all():
        return None
    variables = np.array([np.linspace(0, 1, row_count), y[:-1], y[1:]])
    variances = np.array([_compute_residual_variance(variables, period) for period in periods.tolist()])
    residual_dofs, null_variance = row_count - 2 - periods, _compute_residual_variance(variables, 1)
    f_statistics = (null_variance / variances * (row_count - 3) - residual_dofs) / (periods - 1)
    p_values = scipy.special.fdtrc(periods - 1, residual_dofs, f_statistics)
    is_seasonal = (p_values * len(periods) < _SIGNIFICANCE_LEVEL) & _has_high_autocorrelation(y, periods)
    # An AR(2) model predicts a sinusoid or a drifting cycle better than dummies do, without a long lag.
    is_seasonal &= variances <= _compute_residual_variance(np.vstack((y[:-2], variables[:, 1:])), 1)
    bics = row_count * np.log(variances) + np.log(row_count) * periods
    return int(periods[is_seasonal][bics[is_seasonal].argmin()]) if is_seasonal.any() else None


def _has_high_autocorrelation(y: Floats, periods: Ints) -> Mask:
    """Mark the `periods` at which the detrended or the differenced `y` has a high autocorrelation.

    The F test alone accepts weak seasonality in a long series, and a smooth nonlinear trend with little noise.
    """
    time = np.linspace(0, 1, len(y))
    transformed = y - np.polyfit(time, y, 1)[0] * time, np.diff(y)
    ratios = np.array([[np.var(x[lag:] - x[:-lag]) / x.var() for lag in periods] for x in transformed])
    return np.asarray((ratios < _MAX_DIFFERENCE_VARIANCE).any(axis=0))


def _compute_residual_variance(variables: Floats, period: int) -> float:
    """Regress the last row of `variables` on the other rows and `period` seasonal dummies."""
    phases = np.arange(variables.shape[1]) % period
    counts = np.bincount(phases)
    centered = np.array([row - (np.bincount(phases, row) / counts)[phases] for row in variables]).T
    X, y = centered[:, :-1], centered[:, -1]
    residuals = y - X @ np.linalg.lstsq(X, y)[0]
    return max(float(residuals @ residuals) / (len(y) - period - X.shape[1]), _MIN_VARIANCE)
