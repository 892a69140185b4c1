import numpy as np
import pytest
from scipy.interpolate import make_lsq_spline

from vgp.tasks.dynamics.splines import NOISY_SPACING, compute_spline_derivatives, select_knot_spacing, smooth_samples


def test_smoothing_matches_scipy_least_squares_spline():
    rng = np.random.default_rng(0)
    t = rng.uniform(0.01, 0.1, 103).cumsum()
    x = np.sin(t) + rng.normal(0, 0.1, 103)
    knots = np.r_[[t[0]] * 6, t[11:101:10], [t[-1]] * 6]  # nine interior knots, uniform in the sample index
    expected = make_lsq_spline(t, x, knots, 5)
    np.testing.assert_allclose(smooth_samples(t, x, 10), [expected(t), expected(t, 1)], atol=1e-10)


def test_interpolated_derivative_is_accurate_and_its_error_is_not_underestimated():
    t = np.random.default_rng(0).uniform(0.1, 0.3, 60).cumsum()
    derivatives, errors = compute_spline_derivatives(t, np.sin(t))
    assert (np.abs(derivatives - np.cos(t)) < errors).all()
    assert errors.max() < 1e-5


@pytest.mark.parametrize("sample_count", [400, 6000, 40_000])
def test_selected_spacing_is_close_to_optimal_on_noisy_samples(sample_count):
    t = np.linspace(0, 20, sample_count)
    x = np.sin(t) + np.random.default_rng(0).normal(0, 0.05, sample_count)

    def compute_error(spacing):
        return np.std(smooth_samples(t, x, spacing)[0] - np.sin(t))

    selected = select_knot_spacing(t, x)
    assert selected > NOISY_SPACING
    assert compute_error(selected) < 2 * min(map(compute_error, np.geomspace(2, sample_count / 4, 12)))


def test_noise_free_samples_get_a_dense_spacing():
    t = np.linspace(0, 20, 400)
    assert select_knot_spacing(t, np.sin(t)) < NOISY_SPACING
