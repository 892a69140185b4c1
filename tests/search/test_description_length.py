"""The description length against the normal likelihood."""

import numpy as np
import pytest
from scipy.stats import norm

from vgp.evaluation import Objective
from vgp.search.description_length import NATS_PER_NODE, DescriptionLength

TARGET = np.random.default_rng(0).uniform(1, 3, 50)


def build_criterion(loss="mse", target=TARGET, weights=None):
    return DescriptionLength.from_objective(Objective.from_arrays(loss, target, weights, len(target)))


def test_differences_are_those_of_the_penalized_normal_likelihood():
    residuals, sizes = np.stack((TARGET - TARGET.mean(), 0.1 * np.sin(TARGET))), np.array([1, 9])
    losses = np.mean(residuals**2, axis=1)
    nats = NATS_PER_NODE * sizes - norm.logpdf(residuals, scale=np.sqrt(losses)[:, None]).sum(axis=1)
    np.testing.assert_allclose(np.diff(build_criterion().compute_lengths(losses, sizes)) * 50 / 2, np.diff(nats))


def test_the_small_sample_correction_is_finite():
    criterion = DescriptionLength(0.0, 10, small_sample_weight=2)
    lengths = criterion.compute_lengths(1.0, 1, np.array([0, 5, 10, 20]))
    np.testing.assert_allclose(lengths[:2], [0, 2 * 0.5**2 / 0.5])
    assert 1000 < lengths[2] == lengths[3] < np.inf


def test_unexplained_variance_is_one_minus_r_squared():
    assert build_criterion().compute_unexplained_variance(0.1) == pytest.approx(0.1 / TARGET.var())


def test_a_likelihood_is_measured_from_a_perfect_prediction():
    counts = np.arange(20.0)
    criterion = build_criterion("poisson", counts)
    assert criterion.compute_excess_loss(criterion.perfect_loss) == criterion.floor < 1e-10
    assert criterion.compute_unexplained_variance(criterion.baseline_loss) == 1


def test_weights_reduce_the_effective_row_count():
    assert build_criterion(weights=np.where(np.arange(50) < 10, 1, 1e-12)).row_count == pytest.approx(10)


def test_penalties_are_bounded_for_extreme_row_counts():
    assert build_criterion(target=np.arange(100_000.0)).node_penalty == 0.0012
    assert build_criterion(target=TARGET[:4]).nonconstant_penalty == 1
    assert build_criterion().nonconstant_penalty == pytest.approx(12 / 50)
