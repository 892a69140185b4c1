"""Rounding of constants to round numbers and to significant digits."""

import numpy as np
import pytest

from vgp import Expression, Population
from vgp.evaluation import Objective
from vgp.optimization.rounding import (
    find_round_number,
    is_round_number,
    is_simple_number,
    propose_roundings,
    rank_roundings,
    round_to_noise_level,
    round_to_tolerance,
)

X = np.linspace(1, 2, 100)[:, None]


def test_short_decimals_are_round_but_not_simple():
    values = np.array([0, -7, 1 / 3, 2 * np.pi, 9.81, 6.674e-11, 0.1234567, 1e6 + 0.5])
    assert is_simple_number(values).tolist() == [True] * 4 + [False] * 4
    assert is_round_number(values).tolist() == [True] * 6 + [False] * 2


@pytest.mark.parametrize(
    ("value", "error", "expected"), [(2.003, 0.01, 2), (-6.2829, 1e-3, -2 * np.pi), (9.81 + 1e-12, 1e-11, 9.81)]
)
def test_an_estimate_near_a_round_number_has_high_odds(value, error, expected):
    rounded, log_odds = find_round_number(value, error)
    assert rounded == expected
    assert log_odds > 1.5


@pytest.mark.parametrize(("value", "error"), [(2.06, 1e-3), (9.81, 1e-4), (37.2, 1.0), (1e-3, 1e-5)])
def test_other_estimates_are_not_rounded(value, error):
    assert rank_roundings(np.array([value]), np.array([error]), 1.4) == []


def test_zeros_rank_first_and_the_round_numbers_can_be_replaced():
    constants, errors = np.array([3.0001, 0.01, 0.7312]), np.array([1e-4, 0.01, 1e-5])
    assert [rounding[:2] for rounding in rank_roundings(constants, errors, 1.4)] == [(1, 0), (0, 3)]
    ranked = rank_roundings(constants, errors, 1.4, lambda value, _: (round(value, 2), 2 + value))
    assert [rounding[:2] for rounding in ranked] == [(1, 0), (0, 3), (2, 0.73)]


def test_unrounded_constants_move_to_their_conditional_least_squares_optimum():
    design = X ** np.arange(3)
    y = design @ [2.0, 0.0, 17.4567] + np.random.default_rng(0).normal(0, 1e-3, 100)
    greedy, *singles = propose_roundings(np.linalg.lstsq(design, y)[0], design.T @ design / 1e-6, 1.4)
    assert greedy.constants[greedy.is_rounded].tolist() == [2, 0]
    assert [single.is_rounded.sum() for single in singles] == [1, 1]
    for constants, is_rounded, _ in (greedy, *singles):
        expected = np.linalg.lstsq(design[:, ~is_rounded], y - design[:, is_rounded] @ constants[is_rounded])[0]
        np.testing.assert_allclose(constants[~is_rounded], expected, rtol=1e-8)


def test_nothing_is_proposed_without_finite_information():
    assert propose_roundings(np.array([2.0]), np.array([[np.nan]]), 1.4) == []


@pytest.mark.parametrize(("keep_simple", "offset"), [(False, 0.333333), (True, 1 / 3)])
def test_constants_get_the_fewest_digits_within_the_tolerance(keep_simple, offset):
    formula = Expression.parse(f"1.23456789*x + {1 / 3}")
    digit_counts, formulas = round_to_tolerance([formula, formula], X, np.array([5e-6, 0]), keep_simple)
    assert digit_counts[0] == 6
    assert formulas == [Expression.parse(f"1.23457*x + {offset}"), formula]


@pytest.mark.parametrize(("noise", "expected"), [(0, "1.23456789*x"), (1.0, "1.235*x")])
def test_the_digit_count_follows_the_noise(noise, expected):
    y = 1.23456789 * X[:, 0] + noise * np.random.default_rng(0).normal(size=100)
    rounded = round_to_noise_level(
        Population.parse(["1.23456789*x"], ["x"]), X, Objective.from_arrays("mse", y, None, 100)
    )
    assert str(rounded[0]) == expected
