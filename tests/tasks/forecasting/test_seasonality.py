import numpy as np
import pytest

from vgp.tasks.forecasting.seasonality import detect_season

NON_SEASONAL_SERIES = {
    "noise": lambda noise, time: noise,
    "random walk": lambda noise, time: noise.cumsum(),
    "linear trend": lambda noise, time: 10 * time + noise,
    "exponential trend": lambda noise, time: np.exp(3 * time) * (1 + 0.05 * noise),
    "sigmoid": lambda noise, time: np.tanh(8 * time - 4) + 1e-4 * noise,
    "step": lambda noise, time: 5 * (time > 0.4) + noise,
    "sinusoid": lambda noise, time: np.sin(np.arange(len(time)) / 2),
    "noise-free linear trend": lambda noise, time: time,
    "constant": lambda noise, time: 0 * time,
}


@pytest.mark.parametrize("period", [4, 7, 12, 52])
@pytest.mark.parametrize("cycle_count", [3, 10])
@pytest.mark.parametrize("noise_std", [0, 0.05])
def test_fundamental_period_is_detected_on_a_trend(period, cycle_count, noise_std):
    rng, steps = np.random.default_rng(0), np.arange(period * cycle_count)
    pattern = rng.permutation(np.linspace(-2, 2, period))
    y = pattern[steps % period] + 0.1 * steps + rng.normal(0, noise_std, len(steps))
    assert detect_season(y) == detect_season(1e200 * y) == period


@pytest.mark.parametrize("kind", NON_SEASONAL_SERIES)
@pytest.mark.parametrize("length", [5, 20, 50, 120])
def test_no_period_is_detected_in_non_seasonal_series(kind, length):
    noise_samples, time = np.random.default_rng(0).normal(size=(10, length)), np.linspace(0, 1, length)
    assert {detect_season(NON_SEASONAL_SERIES[kind](noise, time)) for noise in noise_samples} == {None}
