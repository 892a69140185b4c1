"""A long product of factors times a short sum, such as ``3 + tan(a)*exp(-b)*(log(c) - d)``.

No dictionary holds such a product, and no part of it correlates with the target. Its logarithm is a sum, however, and
the zeros and poles of its factors stand out against the logarithm of the short sum.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vgp.arrays import Floats
from vgp.expressions.population import TreeBuilder
from vgp.optimization.product_regression import ProductRegression, Products, SparseSum
from vgp.search.terms.decomposition import BALANCED_SELECTION, FINAL_SELECTION, Subproblem
from vgp.search.terms.factors import FactorSet, Level
from vgp.search.terms.target_transforms import IDENTITY, INVERSE_SQUARE, LOG, RECIPROCAL, SQUARE, TargetTransform

_TRANSFORMS = SQUARE, RECIPROCAL, INVERSE_SQUARE, LOG
_MAX_UNEXPLAINED = 0.6  # of the variance of the logarithm
_MIN_RELATIVE_DEVIATION = 1e-4  # from the offset; a smaller one has lost too many digits for a relative error
_LOW_QUANTILE, _MAX_LOW_RATIO = 0.02, 0.1  # of the magnitude of a factor that varies widely, to its median
_MAX_ROUNDS = 5


class _CommonFactor(NamedTuple):
    unexplained_variance: float
    product: Products
    offset: float  # of the transformed target
    transform: TargetTransform


def solve_common_factor(subproblem: Subproblem) -> Iterator[TreeBuilder]:
    """Yield ``A + P*B`` for a product P and sparse sums A and B, and first a function of that if it fits better."""
    factors, target = subproblem.factors, subproblem.target
    plain = _find_common_factor(factors, target, [IDENTITY])
    transformed = _find_common_factor(factors, target, [each for each in _TRANSFORMS if each.is_applicable(target)])
    is_transformed_better = transformed.unexplained_variance < plain.unexplained_variance / 2
    # A second fit omits the factors that may only approximate the logarithm of B: those that vary little, and the
    # functions of two variables, of which there are enough for one to fit by chance.
    lows, medians = np.quantile(np.abs(factors.values), [_LOW_QUANTILE, 0.5], axis=1)
    is_reliable = (lows < _MAX_LOW_RATIO * medians) & (np.arange(len(lows)) < factors.univariate_count)
    for candidate in (transformed, plain) if is_transformed_better else (plain,):
        if candidate.unexplained_variance < _MAX_UNEXPLAINED:
            yield _fit_sums(subproblem, candidate)
            exponents = candidate.product.exponents * is_reliable
            if exponents.any() and (exponents != candidate.product.exponents).any():
                yield _fit_sums(subproblem, candidate._replace(product=factors.build_products(exponents)))


def _fit_sums(subproblem: Subproblem, candidate: _CommonFactor) -> TreeBuilder:
    """Return the formula for the sums A and B that fit the transformed target as ``A + candidate.product*B``."""
    factors, target, (_, product, offset, transform) = subproblem.factors, subproblem.target, candidate
    deviations = transform.forward(target) - offset
    envelope = product.values[0] * np.median(np.abs(deviations / product.values[0]))
    magnitudes = np.hypot(envelope, deviations)
    weights = 1 / np.hypot(magnitudes, max(np.median(magnitudes), _MIN_RELATIVE_DEVIATION * abs(offset)))
    problem = ProductRegression(deviations, weights, [np.ones_like(target), *product.values], [0, 0])
    dictionary = subproblem.build_dictionary(Level.UNIVARIATE)
    start = factors.one.concatenate(factors.one.move_to_block(1))
    fit = problem.select_terms(subproblem.rng, dictionary, BALANCED_SELECTION, _MAX_ROUNDS, start)
    total = problem.eliminate_terms(dictionary, FINAL_SELECTION, fit.total.terms).total
    outer = total.select_block(0).add(SparseSum(factors.one, np.array([offset])))
    inner = factors.build_tree(SparseSum(product, np.ones(1))) * factors.build_tree(total.select_block(1))
    sign = np.sign(np.median(target)) if transform.root_degree or transform is LOG else 1.0
    return float(sign) * transform.invert_formulas(factors.build_tree(outer) + inner)


def _find_common_factor(factors: FactorSet, target: Floats, transforms: list[TargetTransform]) -> _CommonFactor:
    """Return the product that best explains one of `transforms` of `target`, less an offset.

    A product that spans orders of magnitude is near zero on many rows, so the offset is near the median or an extreme.
    """
    candidates = []
    for transform in transforms:
        values = transform.forward(target)
        offsets = (0.0, *np.quantile(values, [0, 0.5, 1])) if transform is IDENTITY else np.quantile(values, [0, 1])
        candidates += [_CommonFactor(*factors.fit_product(values - each), each, transform) for each in offsets]
    return min(candidates, key=lambda each: each.unexplained_variance)
