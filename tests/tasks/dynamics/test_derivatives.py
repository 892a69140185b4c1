import numpy as np
import pytest

from vgp.tasks.dynamics import Trajectory
from vgp.tasks.dynamics.derivatives import estimate_derivatives

STEP = 0.05


@pytest.mark.parametrize(("run_length", "method", "tolerance"), [(1, "stencils", 1e-3), (20, "splines", 1e-10)])
def test_estimates_do_not_cross_a_control_jump_or_the_end_of_a_trajectory(run_length, method, tolerance):
    rng, trajectories = np.random.default_rng(0), []
    for x0 in (1.0, -3.0):
        u, x = rng.uniform(-1, 1, 120).repeat(run_length)[:120], [x0]
        for control in u[:-1]:  # the exact solution of dx/dt = u - x
            x.append(control + (x[-1] - control) * np.exp(-STEP))
        trajectories.append(Trajectory(STEP * np.arange(120), np.column_stack((x, u))))
    (estimates,) = estimate_derivatives(trajectories, 1)
    assert estimates.method == method
    np.testing.assert_allclose(estimates.derivatives, estimates.X @ [-1, 1], rtol=0, atol=tolerance)


def test_short_pulse_of_a_control_is_among_the_rows():
    u = np.where((np.arange(100) >= 50) & (np.arange(100) < 53), 1.0, 0.0)
    (estimates,) = estimate_derivatives([Trajectory(np.arange(100.0), np.column_stack((u.cumsum() - u, u)))], 1)
    assert estimates.X[:, 1].sum() == 3
    np.testing.assert_array_equal(estimates.derivatives, estimates.X[:, 1])


def test_noisy_samples_are_smoothed():
    t = np.linspace(0, 10, 1000)
    X = np.column_stack((np.sin(t), np.cos(t))) + np.random.default_rng(0).normal(0, 0.02, (1000, 2))
    estimates, _ = estimate_derivatives([Trajectory(1.7e9 + t, X)], 2)
    assert estimates.method == "weak form"
    assert estimates.noise_std == pytest.approx(0.02, rel=0.2)
    np.testing.assert_allclose(estimates.derivatives, estimates.X[:, 1], atol=0.03)


def test_long_noisy_record_is_smoothed_in_windows_that_cover_it_and_a_short_pulse():
    t = 0.2 * np.arange(200_000)
    x, pulse = np.sin(t) + np.random.default_rng(0).normal(0, 0.01, len(t)), np.maximum(1 - ((t - 12_345) / 8) ** 2, 0)
    (estimates,) = estimate_derivatives([Trajectory(t, np.column_stack((x, t, pulse)))], 1)
    _, times, controls = estimates.X.T
    assert estimates.noise_std == pytest.approx(0.01, rel=0.2)
    np.testing.assert_allclose(estimates.derivatives, np.cos(times), atol=0.05)
    assert np.histogram(times, 10, (0, t[-1]))[0].min() > 40 and controls.max() > 0.9
