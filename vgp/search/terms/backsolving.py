"""Backsolving: invert the function around an unknown sum, so that finding the sum is a sparse linear regression.

For ``y = A + g(N/D)`` the relation is ``g⁻¹(y - A)*D = N``. It is linear in the terms of N and D, and Gauss-Newton
steps correct the peeled sum A.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from vgp.arrays import Floats
from vgp.expressions.population import TreeBuilder
from vgp.optimization.product_regression import (
    ProductDictionary,
    ProductFit,
    ProductRegression,
    Products,
    Selection,
    SparseSum,
    compute_product_costs,
)
from vgp.search.terms.decomposition import (
    FINAL_SELECTION,
    WIDE_SELECTION,
    Solver,
    Subproblem,
    is_exact,
    round_coefficients,
)
from vgp.search.terms.factors import Level
from vgp.search.terms.target_transforms import EXP, LOG, SQUARE, TargetTransform

# The blocks. A relation has a denominator or terms that are linear in the remainder, but not both.
_NUMERATOR, _DENOMINATOR, _LINEAR = 0, 1, 1
_LINEAR_COST = 4.0
_START_TERMS, _MAX_STEPS, _ROUNDS_PER_STEP = 24, 6, 3
_NEGLIGIBLE_FRACTION, _NESTED_INTEGER_TOLERANCE = 1e-8, 0.06
_MAX_SIGN_ERRORS = 0.03  # the fraction of rows on which noise may flip the sign of the remainder


@dataclass(frozen=True)
class Backsolver:
    """A solver for one function g, whose inverse is `transform`."""

    transform: TargetTransform
    level: Level
    has_denominator: bool = False
    selection: Selection = WIDE_SELECTION
    weight_quantile: float = 0.5
    has_multiplier: bool = False  # whether g has an unknown monomial factor, which a power would absorb
    has_outer_sum: bool = False  # whether a square root may have terms outside it even if none were peeled

    def __call__(self, subproblem: Subproblem) -> Iterator[TreeBuilder]:
        """Yield the formula that the best relation gives, if there is one."""
        transform, factors = self.transform, subproblem.factors
        if self.has_multiplier:
            product = factors.fit_power_law(subproblem.remainder)
            scale = np.std(subproblem.remainder / product.values) * np.sign(
                np.median(subproblem.remainder / product.values)
            )
            subproblem = subproblem._replace(multiplier=SparseSum(product, np.array([scale])))
        if not (transform.root_degree or transform.is_applicable(subproblem.remainder)):
            return
        dictionary = subproblem.build_dictionary(self.level)
        # With r = y - A, the terms that A lacks make r**2 a sum plus r times a sum, which is still linear.
        has_outer_sum = self.has_outer_sum or len(subproblem.peeled.coefficients) > 0
        is_quadratic = transform is SQUARE and has_outer_sum and not self.has_denominator
        subproblem, fit = self._fit_relation(subproblem, dictionary, self.selection, is_quadratic)
        if is_quadratic:
            subproblem = subproblem._replace(peeled=subproblem.peeled.add(fit.total.select_block(_LINEAR), 0.5))
            if not is_exact(fit):
                return
            subproblem, fit = self._fit_relation(subproblem, dictionary, self.selection, False)
        subproblem, numerator, denominator = self._reduce_relation(subproblem, dictionary, fit)
        outer = subproblem.multiplier
        if degree := transform.root_degree:
            if (found := _find_outer_factor(subproblem, dictionary, numerator, degree)) is None:
                return
            outer, numerator = found, numerator._replace(terms=numerator.terms.multiply(found.terms, -degree))
        elif transform is LOG:
            outer = outer._replace(coefficients=np.sign(subproblem.remainder.sum(keepdims=True)))
        argument = factors.build_tree(numerator)
        if self.has_denominator:
            argument = argument / factors.build_tree(denominator)
        # A peeled term that was part of the function has converged to zero.
        sizes = np.median(np.abs(subproblem.peeled.coefficients[:, None] * subproblem.peeled.terms.values), axis=1)
        peeled = subproblem.peeled.select(
            sizes > _NEGLIGIBLE_FRACTION * np.median(np.abs(subproblem.target - subproblem.peeled.values))
        )
        yield factors.build_tree(peeled) + factors.build_tree(outer) * transform.invert_formulas(argument)

    def _build_problem(
        self, subproblem: Subproblem, denominator: Floats, is_quadratic: bool, is_homogeneous: bool = True
    ) -> ProductRegression:
        """Linearize the relation. The nuisance coefficients correct those of the peeled sum and of the multiplier."""
        remainder = subproblem.remainder
        target, slopes = self.transform.forward(remainder), 1 / self.transform.inverse_derivative(remainder)
        is_finite = np.isfinite(target) & np.isfinite(slopes)
        target, slopes = np.where(is_finite, target, 0.0), np.where(is_finite, slopes, 0.0)
        weights = is_finite * subproblem.compute_weights(remainder * slopes, self.weight_quantile)
        changes = subproblem.peeled.terms.values / subproblem.multiplier.values
        nuisance = (np.vstack((changes, remainder)) if self.has_multiplier else changes) * slopes * denominator
        if is_quadratic:
            return ProductRegression(target, weights, [np.ones_like(target), remainder], [0, _LINEAR_COST], nuisance)
        if self.has_denominator:
            if self.transform is EXP and is_homogeneous:  # these columns are multiples of the target too
                unit_target = target * weights / np.linalg.norm(target * weights)
                nuisance -= np.outer((nuisance * weights) @ unit_target, target) / np.linalg.norm(target * weights)
            homogeneous_block = _DENOMINATOR if is_homogeneous else -1
            return ProductRegression(
                target, weights, [np.ones_like(target), target], [0, 0], nuisance, homogeneous_block
            )
        return ProductRegression(target, weights, [np.ones_like(target)], [0], nuisance)

    def _fit_relation(
        self, subproblem: Subproblem, dictionary: ProductDictionary, selection: Selection, is_quadratic: bool
    ) -> tuple[Subproblem, ProductFit]:
        """Alternate term selection with corrections of the peeled coefficients, while that halves the RSS."""
        factors, denominator, previous_rss = subproblem.factors, np.ones_like(subproblem.target), np.inf
        # A long common factor is not in the dictionary, and the terms that share it may be significant only jointly.
        start_count = min(_START_TERMS, len(denominator) // 4) if self.level <= Level.LAURENT else 1
        terms = dictionary.products.select(slice(start_count))
        terms = terms.multiply(factors.fit_power_law(self.transform.forward(subproblem.remainder)))
        for _ in range(_MAX_STEPS):
            problem = self._build_problem(subproblem, denominator, is_quadratic)
            fit = problem.select_terms(subproblem.rng, dictionary, selection, _ROUNDS_PER_STEP, terms)
            if not self.has_denominator or previous_rss < np.inf:  # the first step does not know the denominator
                subproblem = _correct_coefficients(subproblem, fit)
            if is_exact(fit) or fit.relative_rss > previous_rss / 2:
                break
            terms, previous_rss = fit.total.terms, fit.relative_rss
            if self.has_denominator:
                denominator = _extract_denominator(subproblem, fit).values
        return subproblem, fit

    def _reduce_relation(
        self, subproblem: Subproblem, dictionary: ProductDictionary, fit: ProductFit
    ) -> tuple[Subproblem, SparseSum, SparseSum]:
        """Remove the insignificant terms of `fit`, and return the corrected subproblem, N and D."""
        denominator, terms = _extract_denominator(subproblem, fit), fit.total.select_block(_NUMERATOR).terms
        # The largest term of D is certainly part of the relation, so its coefficient is fixed at 1.
        index = int(np.median(np.abs(denominator.coefficients[:, None] * denominator.terms.values), axis=1).argmax())
        leading, others = denominator.select(slice(index, index + 1)), np.arange(len(denominator.coefficients)) != index
        terms = terms.concatenate(denominator.terms.select(others).move_to_block(_DENOMINATOR))
        problem = self._build_problem(subproblem, denominator.values / leading.values, False, is_homogeneous=False)
        fit = problem.eliminate_terms(dictionary, FINAL_SELECTION, terms.multiply(leading.terms, -1))
        numerator, denominator = fit.total.select_block(_NUMERATOR), _extract_denominator(subproblem, fit)
        terms = numerator.terms.concatenate(denominator.terms)
        if self.has_denominator:
            minimum = subproblem.factors.build_products(terms.exponents.min(axis=0, keepdims=True))
            common = _select_cheapest_divisor(dictionary, terms, denominator.terms.concatenate(minimum))
            numerator, denominator = (
                total._replace(terms=total.terms.multiply(common, -1)) for total in (numerator, denominator)
            )
        return _correct_coefficients(subproblem, fit), numerator, denominator


@dataclass(frozen=True)
class NestedSolver:
    """A solver for ``A + P*g(h)``: it inverts g on the remainder, and applies `inner` to the result to find h.

    The peeled sum A is not corrected, so the result is exact only if its coefficients are integers or it is empty.
    """

    transform: TargetTransform
    inner: Solver

    def __call__(self, subproblem: Subproblem) -> Iterator[TreeBuilder]:
        """Yield a formula for each result of `inner`."""
        transform, factors = self.transform, subproblem.factors
        peeled = round_coefficients(subproblem.peeled, _NESTED_INTEGER_TOLERANCE)
        subproblem = subproblem._replace(peeled=peeled)
        multiplier = _find_signed_factor(subproblem) if transform is not EXP else subproblem.multiplier
        remainder = subproblem._replace(multiplier=multiplier).remainder
        if transform.is_applicable(remainder):
            nested = subproblem._replace(target=transform.forward(remainder), peeled=peeled.select(slice(0)))
            for tree in self.inner(nested):
                yield factors.build_tree(peeled) + factors.build_tree(multiplier) * transform.invert_formulas(tree)


def _find_signed_factor(subproblem: Subproblem) -> SparseSum:
    """Return the cheapest product whose sign is closest to that of the remainder."""
    products = subproblem.build_dictionary(Level.UNIVARIATE).products
    agreements = np.nan_to_num(np.sign(products.values * subproblem.remainder)).sum(axis=1)
    index = np.abs(agreements).argmax(keepdims=True)
    return SparseSum(products.select(index), np.where(agreements[index] < 0, -1.0, 1.0))


def _correct_coefficients(subproblem: Subproblem, fit: ProductFit) -> Subproblem:
    (terms, coefficients), (product, scale) = subproblem.peeled, subproblem.multiplier
    changes, relative_change = np.split(fit.nuisance_coefficients, [len(coefficients)])
    scale = scale / (1 - np.clip(relative_change.sum(), -1.0, 0.5))
    return subproblem._replace(peeled=SparseSum(terms, coefficients + changes), multiplier=SparseSum(product, scale))


def _extract_denominator(subproblem: Subproblem, fit: ProductFit) -> SparseSum:
    constant = SparseSum(subproblem.factors.one, np.array([fit.target_coefficient]))
    return constant.add(fit.total.select_block(_DENOMINATOR), -1.0)


def _select_cheapest_divisor(
    dictionary: ProductDictionary, terms: Products, divisors: Products, power: float = 1, cost_weight: float = 0
) -> Products:
    """Return the one of `divisors` whose `power` leaves `terms` cheapest, counting its own cost `cost_weight` times."""
    used = terms.exponents.any(axis=0) | divisors.exponents.any(axis=0)
    exponents, factor_costs = divisors.exponents[:, used], dictionary.factor_costs[used]
    costs = compute_product_costs(terms.exponents[:, used] - power * exponents[:, None], factor_costs).sum(axis=1)
    index = int((costs + cost_weight * compute_product_costs(exponents, factor_costs)).argmin())
    return divisors.select(slice(index, index + 1))


def _find_outer_factor(
    subproblem: Subproblem, dictionary: ProductDictionary, radicand: SparseSum, degree: int
) -> SparseSum | None:
    """Return a product with the sign of the remainder, to be taken out of the root; None if there is none."""
    if not len(radicand.coefficients):
        return None
    products, remainder = dictionary.products, subproblem.remainder
    exponents = np.trunc(np.median(radicand.terms.exponents, axis=0, keepdims=True) / degree)
    common = subproblem.factors.build_products(exponents).select(np.zeros_like(products.blocks))
    candidates = products.concatenate(common.multiply(products), common.multiply(products, -1))
    agreements = np.sign(candidates.values * remainder).sum(axis=1) / np.count_nonzero(remainder)
    candidates = candidates.select(np.abs(agreements) > 1 - 2 * _MAX_SIGN_ERRORS)
    if not len(candidates.blocks):
        return None
    factor = _select_cheapest_divisor(dictionary, radicand.terms, candidates, degree, cost_weight=1)
    return SparseSum(factor, np.sign(np.sign(factor.values * remainder).sum(axis=1)))
