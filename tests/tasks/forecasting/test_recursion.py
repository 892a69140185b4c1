import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from vgp import Expression
from vgp.tasks.forecasting.lags import LagSet
from vgp.tasks.forecasting.recursion import forecast_recursively


@given(st.integers(1, 30), st.integers(0, 9))
def test_recursive_forecast_matches_a_scalar_loop(horizon, seed):
    lags, series = LagSet(("y", "a", "b"), (1, 4), (0, 2)), np.random.default_rng(seed).normal(size=(50, 3))
    formula, origins = Expression.parse("sin(y_lag1) - y_lag4/2 + a*b_lag2", lags.names), np.array([4, 20])
    for origin, forecast in zip(origins, forecast_recursively(formula, lags, series, origins, horizon), strict=True):
        y, a, b = series.T.copy()
        for step in range(origin, origin + horizon):
            y[step] = np.sin(y[step - 1]) - y[step - 4] / 2 + a[step] * b[step - 2]
        np.testing.assert_allclose(forecast, y[origin : origin + horizon])


def test_forecast_is_nan_from_its_first_value_that_is_not_finite():
    lags = LagSet(("y",), (1,), ())
    formula = Expression.parse("1/(y_lag1 - 1)", lags.names)  # 2, 1, inf, and then 0 if the recursion continued
    forecast = forecast_recursively(formula, lags, np.array([[2.0]]), np.array([1]), 3)
    np.testing.assert_array_equal(forecast, [[1, np.nan, np.nan]])
