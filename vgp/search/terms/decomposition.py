"""Decomposition stages, which search for a sparse sum plus a function of another sparse sum.

A stage first peels off the terms whose coefficients have converged. Its solvers then explain the remainder.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import product
from typing import NamedTuple

import numpy as np

from vgp.arrays import Floats, Ints
from vgp.expressions import Expression
from vgp.expressions.population import TreeBuilder
from vgp.optimization.product_regression import (
    EXACT_RELATIVE_RSS,
    ProductDictionary,
    ProductFit,
    ProductRegression,
    Selection,
    SparseSum,
)
from vgp.optimization.rounding import mark_trainable
from vgp.search.terms.context import SearchContext
from vgp.search.terms.factors import FactorSet, Level
from vgp.search.terms.polishing import simplify_formulas
from vgp.search.terms.stage_sample import compute_relevances, compute_row_weights, draw_rows, select_columns

BALANCED_SELECTION = Selection(added_terms=10, max_terms=30, term_penalty=10, cost_penalty=4)
# Among many terms of similar size none is significant alone, so this keeps terms that may prove useless.
WIDE_SELECTION = Selection(added_terms=20, max_terms=50, term_penalty=2, cost_penalty=1)
FINAL_SELECTION = Selection(added_terms=4, max_terms=24, term_penalty=20, cost_penalty=6)
_MIN_ROWS, _MAX_ROWS = 10, 250
_DICTIONARY_SIZES = 300, 400, 400, 700  # by level
_PEEL_TOLERANCE = 0.06  # the relative difference between two estimates of a converged coefficient
_INTEGER_TOLERANCE = 0.01
_MAX_SEPARABLE_RELEVANCE = 14.0
_FINAL_SIZE = 30  # a larger exact formula may be the expansion of a short one
_REFIT_GAIN, _ROUNDING_GAIN = 4.0, 1.3  # the factors by which polishing may reduce the loss and the size of a result


class Subproblem(NamedTuple):
    """A row sample on which `target` is ``peeled + multiplier*remainder``, with approximate coefficients."""

    rng: np.random.Generator
    factors: FactorSet
    target: Floats
    peeled: SparseSum
    multiplier: SparseSum  # one term

    @property
    def remainder(self) -> Floats:
        """The part of the target that is still to be explained."""
        return (self.target - self.peeled.values) / self.multiplier.values

    def build_dictionary(self, level: Level) -> ProductDictionary:
        """Return a new random dictionary, and let the deadline cancel the stage."""
        self.factors.context.execution.poll()
        return self.factors.build_dictionary(self.rng, level, _DICTIONARY_SIZES[level])

    def fit_trend(self, monomials: ProductDictionary) -> SparseSum:
        """Return a fit of the peeled terms and a few clearly significant products of `monomials`."""
        problem = ProductRegression(
            self.target, self.compute_weights(self.target, 0.8), [np.ones_like(self.target)], [0]
        )
        return problem.select_terms(self.rng, monomials, FINAL_SELECTION, 1, self.peeled.terms).total

    def compute_weights(self, values: Floats, quantile: float = 0.5) -> Floats:
        """Return weights that make errors relative where ``abs(values)`` exceeds its `quantile`.

        Where terms cancel, the error is relative to the power law that `values` follow on average. Rows on which a
        variable is near zero get less weight, because the negative powers would otherwise fit only those.
        """
        power_law = np.abs(self.factors.fit_power_law(values).values[0])
        values = np.hypot(values, np.nan_to_num(np.median(np.abs(values) / power_law) * power_law))
        magnitudes = np.abs(self.factors.values[: self.factors.variable_count])
        proximities = np.fmin(magnitudes / np.quantile(magnitudes, 0.1, axis=1, keepdims=True), 1.0).min(axis=0)
        floor = np.quantile(values, quantile) or values.mean()
        weights: Floats = np.where(proximities > 0, proximities, 1.0) ** 2 / np.hypot(values, floor)
        return weights


type Solver = Callable[[Subproblem], Iterator[TreeBuilder]]


class DecompositionStage(NamedTuple):
    """A sequence of solvers on one row sample, which ends at the first short and exact formula."""

    name: str
    solvers: tuple[Solver, ...]
    cost: float  # the work of the stage, in generations of local search
    peels: bool = True

    def run(self, rng: np.random.Generator, context: SearchContext, best: Expression) -> Ints | None:
        """Return the roots of the formulas that may improve on `best`; None if there are too few rows."""
        X, objective, criterion = context.evaluator.X, context.objective, context.description_length
        if len(X) < _MIN_ROWS:
            return None
        residuals = best(X) - objective.target
        rows = draw_rows(rng, compute_row_weights(context, residuals), _MAX_ROWS)
        variables = select_columns(context, best, residuals) + 1
        best_root = mark_trainable(context.store, np.array([context.store.insert_tree(best.nodes)])).item()
        factors = FactorSet(
            context.select_rows(rows, objective.select_rows(rows), context.analyzer, variables), best_root
        )
        one = SparseSum(factors.one, np.ones(1))
        subproblem = Subproblem(rng, factors, objective.target[rows], one.select(slice(0)), one)
        best_length, roots = (
            criterion.compute_lengths(context.compute_mean_losses(np.array([best_root])), best.size),
            [],
        )
        with suppress(FloatingPointError):
            for tree in self._generate_formulas(subproblem):
                loss = context.compute_mean_losses(tree.roots).item()
                if criterion.compute_lengths(loss / _REFIT_GAIN, 0) > best_length:
                    continue
                root = simplify_formulas(context, tree.roots).item()
                size = context.store.size.item(root)
                is_short = size <= _ROUNDING_GAIN * context.analyzer.size_limit
                if is_short and criterion.compute_lengths(loss / _REFIT_GAIN, size) < best_length:
                    roots.append(root)
                    if criterion.compute_unexplained_variance(loss) < EXACT_RELATIVE_RSS and size <= _FINAL_SIZE:
                        break
        return np.array(roots, np.intp)

    def _generate_formulas(self, subproblem: Subproblem) -> Iterator[TreeBuilder]:
        subproblems = [subproblem]
        if self.peels:
            fits = [_fit_sum(subproblem, level) for level in (Level.UNIVARIATE, Level.BIVARIATE)]
            yield from (subproblem.factors.build_tree(fit.total) for fit in fits if is_exact(fit))
        if self.peels and not all(map(is_exact, fits)):
            converged = select_converged_terms(fits[0].total, subproblem.factors.expand_sums(fits[1].total))
            separable = select_separable_terms(subproblem.factors, converged, subproblem.target - fits[0].total.values)
            subproblems = [subproblem._replace(peeled=separable)]
            if len(separable.coefficients) < len(converged.coefficients):
                subproblems.append(subproblem._replace(peeled=converged))
        for solve, each in product(self.solvers, subproblems):
            with suppress(FloatingPointError, np.linalg.LinAlgError):  # as after an overflow
                yield from solve(each)


def is_exact(fit: ProductFit) -> bool:
    """Return whether the residuals of `fit` are rounding errors."""
    return fit.relative_rss < EXACT_RELATIVE_RSS


def select_converged_terms(first: SparseSum, second: SparseSum) -> SparseSum:
    """Return the terms of `first` that have nearly the same coefficient in `second`, an independent fit.

    A term of the true formula does, whereas two dictionaries approximate the rest with different terms.
    """
    is_same_term = first.terms.compute_keys()[:, None] == second.terms.compute_keys()
    ratios = second.coefficients / first.coefficients[:, None]
    converged = first.select((is_same_term & (np.abs(ratios - 1) < _PEEL_TOLERANCE)).any(axis=1))
    # Integers are common, and a remainder that is much smaller than these terms is visible only if they are exact.
    return round_coefficients(converged, _INTEGER_TOLERANCE)


def round_coefficients(total: SparseSum, tolerance: float) -> SparseSum:
    """Return `total` with the coefficients rounded that are within the relative `tolerance` of an integer."""
    terms, coefficients = total
    is_integer = np.isclose(coefficients, coefficients.round(), rtol=tolerance, atol=0)
    return SparseSum(terms, np.where(is_integer, coefficients.round(), coefficients))


def select_separable_terms(factors: FactorSet, total: SparseSum, residuals: Floats) -> SparseSum:
    """Return the terms of `total` that have a variable on which `residuals` do not depend.

    The other terms may have converged as the start of a series for the function that is still missing.
    """
    relevances = compute_relevances(factors.values[: factors.variable_count].T, residuals)
    return total.select(factors.find_variables(total.terms) @ (relevances < _MAX_SEPARABLE_RELEVANCE))


def _fit_sum(subproblem: Subproblem, level: Level) -> ProductFit:
    """Approximate the target by a sum: first with relative errors, then with less weight on the largest residuals."""
    target, dictionary, fit = subproblem.target, subproblem.build_dictionary(level), None
    weights = subproblem.compute_weights(target)
    for max_rounds in (3, 4):
        problem = ProductRegression(target, weights, [np.ones_like(target)], [0])
        fit = problem.select_terms(subproblem.rng, dictionary, BALANCED_SELECTION, max_rounds, fit and fit.total.terms)
        if is_exact(fit):
            return problem.eliminate_terms(dictionary, FINAL_SELECTION, fit.total.terms)
        weights = subproblem.compute_weights(target - fit.total.values, 0.8)
    assert fit
    return fit
