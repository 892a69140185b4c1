"""The minimum or maximum of two or three sparse sums, by alternating regression.

``max(U, V)`` is ``(U + V)/2 + abs(U - V)/2``. Given the side of the breakpoint that each row is on, that is linear in
the terms of both sums, and the fitted ``U - V`` gives the next sides.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np

from vgp.arrays import Floats, Ints, Mask
from vgp.expressions.population import TreeBuilder
from vgp.operators import Operator
from vgp.operators import builtin as op
from vgp.optimization.product_regression import ProductDictionary, ProductRegression, Products, SparseSum
from vgp.search.terms.decomposition import BALANCED_SELECTION, FINAL_SELECTION, Subproblem, is_exact
from vgp.search.terms.factors import Level

_MONOMIAL_COUNT, _QUANTILES = 24, np.linspace(0.1, 0.9, 9)
_START_COUNT, _DENSE_STEPS, _MAX_SPARSE_STEPS = 2, 5, 6
_PARTITION_COUNT, _PARTITION_STEPS, _ROWS_PER_TERM = 10, 16, 10  # for the random starts of three pieces
_LOG_RSS_PER_DEGREE = 0.5
_UFUNCS = {op.min: np.minimum, op.max: np.maximum}
_SELECTION = BALANCED_SELECTION._replace(added_terms=3, max_terms=12)


def solve_piecewise(subproblem: Subproblem, level: Level) -> Iterator[TreeBuilder]:
    """Yield ``A + max(U, V)`` or ``A + min(U, V)``, with terms of `level`, from the most promising breakpoints."""
    factors, target = subproblem.factors, subproblem.target
    if not {op.min, op.max, op.abs}.intersection(factors.context.analyzer.operators):
        return
    monomials = subproblem.build_dictionary(Level.POLYNOMIAL)
    dictionary, weights = subproblem.build_dictionary(level), np.ones_like(target)
    # A trend with terms of higher degree reveals a small kink, but absorbs a large one.
    linear = monomials.products.select(monomials.products.exponents.sum(axis=1) <= 1)
    trends = linear, subproblem.fit_trend(monomials).add(SparseSum(linear, np.zeros(len(linear.blocks)))).terms
    for start, is_first in (each for trend in trends for each in _propose_breakpoints(target, monomials, trend)):
        terms = start.concatenate(start.move_to_block(1))
        for step in range(_DENSE_STEPS + _MAX_SPARSE_STEPS):
            signs = np.where(is_first, 1.0, -1.0)
            problem = ProductRegression(target, weights, [np.ones_like(target), signs], [0, 0])
            # Until the sides have settled, further terms would only approximate the rows that are on the wrong one.
            if step < _DENSE_STEPS:
                fit = problem.eliminate_terms(dictionary, _SELECTION, terms)
            else:
                fit = problem.select_terms(subproblem.rng, dictionary, _SELECTION, 1, terms)
                terms = fit.total.terms
            is_positive = fit.total.select_block(1).values > 0
            operator = op.max if np.mean(is_positive == is_first) > 0.5 else op.min
            is_first = is_positive == (operator is op.max)
            if is_first.all() or not is_first.any() or is_exact(fit):
                break
        if is_first.any() and not is_first.all():
            yield _build_formula(subproblem, dictionary, problem, fit.total.terms, operator)


def solve_three_pieces(subproblem: Subproblem, level: Level) -> Iterator[TreeBuilder]:
    """Yield minima and maxima of up to three sums with terms of `level`, such as ``min(max(U, V), W)``."""
    factors, target, rng = subproblem.factors, subproblem.target, subproblem.rng
    nestings = list(
        product([each for each in (op.min, op.max) if each in factors.context.analyzer.operators], repeat=2)
    )
    if not nestings:
        return
    monomials, dictionary = map(subproblem.build_dictionary, (Level.POLYNOMIAL, level))
    ones = np.ones_like(target)
    degrees, starts = monomials.products.exponents.sum(axis=1), []
    for max_degree in (1, 2):
        terms = monomials.products.select(np.flatnonzero(degrees <= max_degree)[: len(target) // _ROWS_PER_TERM])
        basis = np.linalg.qr(terms.values.T).Q
        points = np.column_stack(
            (basis[:, : 1 + factors.variable_count], target / np.linalg.norm(target - target.mean()))
        )
        for _ in range(_PARTITION_COUNT):
            scaled = points * rng.exponential(size=points.shape[1]) ** 2
            labels = np.square(scaled - rng.choice(scaled, (3, 1), replace=False)).sum(axis=2).argmin(axis=0)
            for _ in range(_PARTITION_STEPS):
                rows = [labels == piece for piece in range(3)]
                pieces = np.array([basis @ np.linalg.lstsq(basis[each], target[each])[0] for each in rows])
                previous, (rss, labels, *_) = labels, _select_nesting(pieces, target, nestings)
                if (labels == previous).all():
                    break
            starts.append((np.log(rss + 1e-20 * target @ target) + _LOG_RSS_PER_DEGREE * max_degree, labels, terms))
    _, labels, terms = min(starts, key=lambda start: start[0])
    terms = terms.concatenate(terms.move_to_block(1), terms.move_to_block(2))
    selection = _SELECTION._replace(max_terms=2 * _SELECTION.max_terms)
    for _ in range(_MAX_SPARSE_STEPS):
        problem = ProductRegression(target, ones, [ones * (labels == piece) for piece in range(3)], [0, 0, 0])
        fit = problem.select_terms(rng, dictionary, selection, 1, terms)
        terms, sums = fit.total.terms, list(map(fit.total.select_block, range(3)))
        _, labels, order, (inner, outer) = _select_nesting(np.array([each.values for each in sums]), target, nestings)
        if is_exact(fit):
            break
    first, second, third = (factors.build_tree(sums[piece]) for piece in order)
    pair = first.apply_operator(inner, second)
    yield from (pair, first.apply_operator(outer, third), second.apply_operator(outer, third))  # one may be redundant
    yield pair.apply_operator(outer, third)


def _select_nesting(
    pieces: Floats, target: Floats, nestings: list[tuple[Operator, ...]]
) -> tuple[float, Ints, Ints, tuple[Operator, ...]]:
    """Return the best ``outer(inner(U, V), W)`` of the three rows of `pieces`.

    The result is its RSS, the active piece on each row, the indices of U, V and W, and (inner, outer).
    """
    orders = (np.arange(3) + np.arange(3)[:, None]) % 3
    first, second, third = pieces[orders.T]
    values = np.array([_UFUNCS[outer](_UFUNCS[inner](first, second), third) for inner, outer in nestings])
    rss = np.square(values - target).sum(axis=2)
    nesting, order = np.unravel_index(rss.argmin(), rss.shape)
    return rss[nesting, order], (pieces == values[nesting, order]).argmax(axis=0), orders[order], nestings[nesting]


def _propose_breakpoints(
    target: Floats, dictionary: ProductDictionary, trend: Products
) -> Iterator[tuple[Products, Mask]]:
    """Yield starting terms and sides, for the kinks that best explain what a fit of `trend` does not.

    A kink is where a monomial of `dictionary` equals a quantile, or two are equal or opposite after standardization.
    """
    monomials = dictionary.products.select(slice(min(_MONOMIAL_COUNT, len(target) // 4)))
    count, values = len(monomials.blocks), monomials.values
    scores = np.nan_to_num((values - values.mean(axis=1, keepdims=True)) / values.std(axis=1, keepdims=True))
    first, second = np.triu_indices(count, 1)  # with the constant as the first, a kink is at the mean
    shifted = scores - np.quantile(scores, _QUANTILES, axis=1, keepdims=True)
    differences = np.vstack((*shifted, scores[first] - scores[second], scores[first] + scores[second]))
    members = np.vstack((np.tile(np.arange(count), (2, len(_QUANTILES))).T, *[np.column_stack((first, second))] * 2))
    basis = np.linalg.qr(trend.values.T).Q
    kinks, lines, residuals = (each - each @ basis @ basis.T for each in (abs(differences), differences, target))
    lines /= np.linalg.norm(lines, axis=1, keepdims=True) + 1e-8 * np.sqrt(len(residuals))
    kinks -= np.vecdot(kinks, lines)[:, None] * lines
    gains = (lines @ residuals) ** 2 + (kinks @ residuals) ** 2 / (np.vecdot(kinks, kinks) + 1e-8)
    for index in np.argsort(-gains, kind="stable")[:_START_COUNT]:
        yield trend.concatenate(monomials.select(members[index])), differences[index] > 0


def _build_formula(
    subproblem: Subproblem,
    dictionary: ProductDictionary,
    problem: ProductRegression,
    terms: Products,
    operator: Operator,
) -> TreeBuilder:
    """Return the fit of `terms` as ``A + operator(U, V)``, or with ``abs`` if `operator` is not allowed."""
    factors, total = subproblem.factors, problem.eliminate_terms(dictionary, FINAL_SELECTION, terms).total
    mean, half_difference = total.select_block(0), total.select_block(1)
    if operator not in factors.context.analyzer.operators:
        magnitude = factors.build_tree(half_difference).apply_operator(op.abs)
        return factors.build_tree(mean) + (1.0 if operator is op.max else -1.0) * magnitude
    is_common = ~np.isin(mean.terms.compute_keys(), half_difference.terms.compute_keys())
    ones, signs = problem.cofactors
    problem = ProductRegression(
        problem.target, problem.weights, [ones, (ones + signs) / 2, (ones - signs) / 2], [0, 0, 0]
    )
    terms = mean.terms.select(is_common).concatenate(*map(half_difference.terms.move_to_block, (1, 2)))
    total = problem.eliminate_terms(dictionary, FINAL_SELECTION, terms).total
    common, first, second = (factors.build_tree(total.select_block(block)) for block in range(3))
    return common + first.apply_operator(operator, second)
