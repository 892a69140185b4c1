"""The paired tests and the convergence curves of a sweep."""

import itertools
import math

import numpy as np
import pytest
from scipy.stats import rankdata

from vgp.cli.sweep.convergence import compute_curve
from vgp.cli.sweep.paired_tests import adjust_p_values, compare_samples


@pytest.mark.parametrize("seed", range(4))
def test_p_value_matches_enumeration_of_signs(seed):
    first, second = np.random.default_rng(seed).normal([[0.5], [0]], 1, (2, 9))
    ranks = rankdata(np.abs(first - second))
    sums = np.abs(np.array(list(itertools.product((-1, 1), repeat=9))) @ ranks)
    expected = np.mean(sums >= abs(np.sign(first - second) @ ranks))
    assert compare_samples(first.tolist(), second.tolist(), False)["p"] == pytest.approx(expected)


def test_rounding_is_a_tie_and_a_non_finite_score_is_a_loss():
    first, second = [1.0, -math.inf, -math.inf, 0.9, 0.8], [1 - 1e-15, -math.inf, 0.1, 0.5, 0.7]
    assert compare_samples(first, second, False) == {"wins": 2, "ties": 2, "losses": 1, "median difference": 0, "p": 1}
    assert compare_samples(first, second, True)["wins"] == 1
    assert compare_samples(first, first, False)["p"] == 1


def test_holm_adjustment_is_monotonic_and_at_most_one():
    assert adjust_p_values([0.04, 0.01, 0.6, 0.011, 0.7]) == pytest.approx([0.12, 0.05, 1, 0.05, 1])


def test_curve_is_the_median_of_step_functions():
    histories = [[(0, 0.1, 9.0), (2, 0.3, 1.0)], [(0, 0.2, 8.0), (3, 1.0, 5.0)], [(0, 0.4, None), (1, 0.5, 7.0)]]
    results = [{"history": history, "generations": history[-1][0], "seconds": 2.0} for history in histories]
    np.testing.assert_array_equal(
        compute_curve(results, "generations"), [[0, 1, 2, 3], [9, 8, 7, 5], [8, 7, 1, 1], [np.inf, 9, 8, 7]]
    )
    curve = compute_curve(results, "seconds")
    assert (curve.budgets[[0, -1]].tolist(), curve.median[[0, -1]].tolist()) == ([0.1, 2], [np.inf, 5])
