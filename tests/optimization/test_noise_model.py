import numpy as np
import pytest
from scipy import stats

from vgp.optimization.noise_model import NoiseModel, fit_noise_model

PREDICTIONS = np.geomspace(1, 1000, 300)


def draw_noise(seed, row_count=300):
    return np.random.default_rng(seed).normal(size=row_count)


@pytest.mark.parametrize("row_count", [8, 15, 50, 5000])
def test_normal_noise_selects_least_squares(row_count):
    predictions = np.geomspace(1, 1000, row_count)
    fits = [fit_noise_model(predictions + draw_noise(seed, row_count), predictions) for seed in range(100)]
    assert sum(not fit.model.is_least_squares for fit in fits) <= 1


def test_least_squares_length_is_the_normal_negative_log_likelihood():
    noise = 0.3 * draw_noise(0)
    fit, std = fit_noise_model(PREDICTIONS + noise, PREDICTIONS), np.sqrt(np.mean(noise**2))
    assert fit.model.constant_std == pytest.approx(std)
    assert fit.nats == pytest.approx(-stats.norm.logpdf(noise, scale=std).sum())


@pytest.mark.parametrize("scale", [1e-100, 1, 1e100])
@pytest.mark.parametrize("outlier_rows", [[], [7], list(range(3, 300, 20))])
@pytest.mark.parametrize("expected", [NoiseModel(0.5), NoiseModel(0, 0.02), NoiseModel(0.5, 0.02)])
def test_variance_and_outliers_are_recovered(expected, outlier_rows, scale):
    stds = expected.compute_stds(PREDICTIONS)
    target = PREDICTIONS + stds * draw_noise(1)
    target[outlier_rows] += 30 * stds[outlier_rows]
    fit = fit_noise_model(scale * target, scale * PREDICTIONS)
    assert np.flatnonzero(fit.is_outlier).tolist() == outlier_rows
    assert fit.model.outlier_fraction == len(outlier_rows) / 300
    assert bool(fit.model.relative_std) == bool(expected.relative_std)
    assert fit.model.compute_stds(scale * PREDICTIONS) / scale == pytest.approx(stds, rel=0.4)


@pytest.mark.parametrize("prediction", [np.nan, np.inf, -1e300])
def test_row_with_a_wrong_input_is_an_outlier(prediction):
    predictions = np.where(np.arange(300) == 5, prediction, PREDICTIONS)
    assert np.flatnonzero(fit_noise_model(PREDICTIONS + draw_noise(2), predictions).is_outlier).tolist() == [5]


@pytest.mark.parametrize(
    "draw_target",
    [
        lambda rng: PREDICTIONS + rng.standard_t(4, 300),
        lambda rng: PREDICTIONS + rng.exponential(size=300) - 1,
        lambda rng: PREDICTIONS * rng.lognormal(-0.5, 1, 300),
        lambda rng: 10 ** rng.uniform(4, 9, 300),
        lambda rng: PREDICTIONS * (rng.random(300) < 0.1) * 10,
    ],
    ids=["student", "exponential", "lognormal", "log_uniform", "zero_inflated"],
)
def test_skewed_and_heavy_tailed_noise_selects_least_squares(draw_target):
    fits = [fit_noise_model(draw_target(np.random.default_rng(seed)), PREDICTIONS) for seed in range(40)]
    assert sum(not fit.model.is_least_squares for fit in fits) <= 2


def test_rounding_errors_are_not_proportional_noise():
    assert fit_noise_model(
        np.array([float(f"{value:.6g}") for value in PREDICTIONS]), PREDICTIONS
    ).model.is_least_squares


@pytest.mark.parametrize("are_precisions", [False, True])
def test_weights_cause_no_outliers(are_precisions):
    weights = np.random.default_rng(3).lognormal(0, 3, 300)
    target = PREDICTIONS + draw_noise(4) * (weights**-0.5 if are_precisions else 1)
    assert fit_noise_model(target, PREDICTIONS, weights).model.is_least_squares


def test_known_variance_is_not_replaced():
    target = PREDICTIONS * (1 + 0.02 * draw_noise(5))
    assert fit_noise_model(target, PREDICTIONS).model.relative_std == pytest.approx(0.02, rel=0.15)
    assert not fit_noise_model(target, PREDICTIONS, allows_proportional=False).model.relative_std


@pytest.mark.parametrize(("relative_std", "expected"), [(0.03, 0.03), (0.25, 0)])
def test_small_change_of_the_variance_is_inferred_only_for_an_accurate_formula(relative_std, expected):
    rng = np.random.default_rng(0)
    predictions = rng.uniform(1, 2.5, 2000)
    model = fit_noise_model(predictions * (1 + relative_std * rng.normal(size=2000)), predictions).model
    assert model.relative_std == pytest.approx(expected, rel=0.15)
