"""Subset selection against exhaustive search with `lstsq`."""

from itertools import combinations

import numpy as np
import pytest

from vgp.evaluation.context import ExecutionContext
from vgp.optimization.subset_selection import (
    Projection,
    eliminate_backward,
    normalize_columns,
    search_beam,
    search_stepwise,
    select_forward,
)

SUPPORT, COEFFICIENTS = [1, 4, 7], [2.0, -1.0, 0.5]


def make_problem(seed, noise=0.01, column_count=9):
    """Return correlated columns of unit norm, and a target that is a combination of those in `SUPPORT`."""
    rng = np.random.default_rng(seed)
    columns = rng.normal(size=(column_count, 40)) + rng.normal(size=40)
    columns /= np.linalg.norm(columns, axis=1, keepdims=True)
    return columns, COEFFICIENTS @ columns[SUPPORT] + noise * rng.normal(size=40)


def compute_rss(columns, targets, subset):
    matrix = columns[list(subset)].T
    return np.square(matrix @ np.linalg.lstsq(matrix, targets.T)[0] - targets.T).sum()


def test_projection_gives_the_rss_after_each_addition():
    columns, target = make_problem(0)
    targets = np.stack((target, target**2))
    projection = Projection(columns, targets).add_columns([2]).add_columns([0, 5])
    expected = [np.inf if index in (0, 2, 5) else compute_rss(columns, targets, [0, 2, 5, index]) for index in range(9)]
    assert projection.rss == pytest.approx(compute_rss(columns, targets, [0, 2, 5]))
    np.testing.assert_allclose(projection.compute_rss_after_addition(1e-20), expected)


def test_projection_resolves_a_nearly_exact_fit():
    columns, target = make_problem(0, noise=1e-12)
    rss = Projection(columns, target[None]).add_columns(SUPPORT[:2]).compute_rss_after_addition(1e-20)
    assert rss[SUPPORT[2]] == pytest.approx(compute_rss(columns, target, SUPPORT), rel=1e-2, abs=0)


@pytest.mark.parametrize("required_count", [0, 2])
def test_forward_selection_matches_greedy_lstsq(required_count):
    columns, target = make_problem(1, noise=0.2)
    targets, penalties = np.stack((target, target**2)), np.linspace(0.3, 0, 9)
    expected = list(range(required_count))
    while len(expected) < 5:
        remaining = set(range(9)) - set(expected)
        expected.append(
            min(remaining, key=lambda i: np.log(compute_rss(columns, targets, [*expected, i])) + penalties[i])
        )
    assert select_forward(columns, targets, penalties, 5, required_count) == expected


def test_forward_selection_skips_dependent_and_correlated_columns():
    x, y, z = np.eye(3)
    columns, targets = np.array([x, x, 0.96 * x + 0.28 * y, z, 0 * z]), np.array([0.8 * x + 0.6 * z])
    assert select_forward(columns, targets, np.zeros(5), 5) == [0, 3, 2]
    assert select_forward(columns, targets, np.zeros(5), 5, max_correlation=0.9) == [0, 3]


def compute_lengths(losses, sizes, counts):
    return np.log(losses) + 0.1 * sizes + 0.01 * counts**2


@pytest.mark.parametrize("max_count", [2, 9])
@pytest.mark.parametrize("start", [[], [0, 3], [0, 2, 3, 5, 6]])
def test_stepwise_search_reaches_the_exhaustive_optimum_once(start, max_count):
    (columns, target), sizes = make_problem(2), np.arange(9) % 3 + 2
    columns = columns * 10.0 ** np.arange(-4, 5)[:, None]
    subsets = [list(subset) for count in range(1, max_count + 1) for subset in combinations(range(9), count)]
    expected = min(subsets, key=lambda s: compute_lengths(compute_rss(columns, target, s) / 40, sizes[s].sum(), len(s)))
    ((indices, coefficients),) = search_stepwise(columns, target, sizes, compute_lengths, [start, [], start], max_count)
    assert indices == expected
    np.testing.assert_allclose(coefficients, np.linalg.lstsq(columns[expected].T, target)[0])


@pytest.mark.parametrize("column_count", [9, 30])
def test_backward_elimination_keeps_the_support(column_count):
    columns, target = make_problem(3, noise=1e-3, column_count=column_count)
    columns[0], columns[2], columns[8] = 0, np.nan, columns[1]
    indices, coefficients, length = eliminate_backward(100 * columns, target, np.full(column_count, 1.0))
    assert indices.tolist() == SUPPORT
    np.testing.assert_allclose(100 * coefficients, np.linalg.lstsq(columns[SUPPORT].T, target)[0])
    assert length == pytest.approx(np.log(compute_rss(columns, target, SUPPORT)) + 3)


def test_backward_elimination_to_a_maximum_count_matches_refitting_after_each_removal():
    columns, target = make_problem(3, noise=0.3)
    expected = list(range(len(columns)))
    while len(expected) > 4:
        subsets = [[index for index in expected if index != removed] for removed in expected]
        expected = min(subsets, key=lambda subset: compute_rss(columns, target, subset))
    assert eliminate_backward(columns, target, np.zeros(len(columns)), max_count=4)[0].tolist() == expected


def test_backward_elimination_can_drop_every_column():
    columns, target = make_problem(3)
    indices, _, length = eliminate_backward(columns, target, np.full(9, 50.0))
    assert (len(indices), length) == (0, pytest.approx(np.log(target @ target)))


def test_beam_search_finds_the_best_subset_of_each_size(backend):
    (columns, target), context = make_problem(4, noise=0.1), ExecutionContext(backend)
    levels = list(search_beam(context, context.to_device(columns), context.to_device(target), np.zeros(9), 40, 3))
    assert [subsets.shape[1] for subsets, _ in levels] == [1, 2, 3]
    for subsets, relative_rss in levels:
        best = min(combinations(range(9), subsets.shape[1]), key=lambda subset: compute_rss(columns, target, subset))
        assert sorted(subsets[0]) == list(best)
        assert len(set(map(frozenset, subsets.tolist()))) == len(subsets)
        np.testing.assert_allclose(relative_rss * (target @ target), [compute_rss(columns, target, s) for s in subsets])


def test_beam_search_prefers_the_cheaper_of_equal_columns(backend):
    (columns, target), context = make_problem(4), ExecutionContext(backend)
    columns, target = context.to_device(columns[[1, 1, 1]]), context.to_device(target)
    assert next(search_beam(context, columns, target, np.array([2.0, 1.0, 3.0]), 4, 1))[0].ravel().tolist() == [1, 0, 2]


@np.errstate(all="ignore")
def test_invalid_columns_are_normalized_to_zero():
    columns, scales = normalize_columns(np, np.array([[3, 4], [0, 0], [np.inf, 1], [np.nan, 1]]), np.float64)
    np.testing.assert_allclose(columns, [[0.6, 0.8], [0, 0], [0, 0], [0, 0]])
    np.testing.assert_allclose(scales, [0.2, 0, 0, 0])
