import numpy as np
import pytest
from sklearn.metrics import mean_absolute_error, r2_score, root_mean_squared_error

from vgp.tasks.metrics import compute_regression_metrics, estimate_robust_std


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_regression_metrics_match_scikit_learn_at_any_scale(is_weighted, scale):
    rng = np.random.default_rng(0)
    y, noise = rng.normal(5, 2, 50), rng.normal(size=50)
    weights = rng.random(50) if is_weighted else None
    r2, mae, rmse = compute_regression_metrics(scale * y, scale * (y + noise), weights)
    references = r2_score, mean_absolute_error, root_mean_squared_error
    assert [r2, mae / scale, rmse / scale] == pytest.approx(
        [reference(y, y + noise, sample_weight=weights) for reference in references]
    )


def test_rows_of_zero_weight_are_ignored_even_if_not_finite():
    metrics = compute_regression_metrics(np.array([9.0, 1, 3]), np.array([np.nan, 1, 2]), np.array([0.0, 1, 1]))
    assert metrics == pytest.approx((0.5, 0.5, 0.5**0.5))


def test_r2_of_a_constant_target_is_nan():
    assert np.isnan(compute_regression_metrics(np.full(7, 0.1), np.zeros(7)).r2)


def test_robust_std_is_consistent_for_normal_noise_and_ignores_outliers():
    residuals = np.random.default_rng(0).normal(0, 3, 20_000)
    residuals[:100] = 1e9
    assert estimate_robust_std(residuals) == pytest.approx(3, rel=0.03)
