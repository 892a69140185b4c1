import numpy as np
import pytest
from scipy.signal import lfilter
from sklearn.linear_model import LinearRegression

from vgp.tasks.forecasting.autoregression import fit_autoregression, select_autoregression_order


def test_autoregression_matches_scikit_learn_and_omits_constant_columns():
    rng = np.random.default_rng(0)
    X, y = np.column_stack((rng.normal(size=(50, 3)), np.full(50, 7.0))), rng.normal(size=50)
    formula = fit_autoregression(X, y, list("abcd"))
    np.testing.assert_allclose(formula(X), LinearRegression().fit(X, y).predict(X))
    assert "d" not in str(formula)


@pytest.mark.parametrize("true_order", [3, 6, 11])
def test_selected_order_minimizes_aic(true_order):
    noise = np.random.default_rng(true_order).normal(size=120)
    values = lfilter([1], np.r_[1, np.zeros(true_order - 1), -0.7], noise)
    windows = np.lib.stride_tricks.sliding_window_view(values, 120 // 6 + 1)[:, ::-1]

    def compute_aic(order):
        X, y = windows[:, 1 : order + 1], windows[:, 0]
        return len(y) * np.log(np.square(y - LinearRegression().fit(X, y).predict(X)).sum()) + 2 * order

    assert select_autoregression_order(values) == min(range(1, 21), key=compute_aic) >= true_order
