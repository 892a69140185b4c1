"""A function of one monomial times another, plus a sum, such as ``a*tanh(b*c/d) + 0.3*d``.

The pairs of monomials are too many to enumerate. With continuous exponents they form one smooth family, in which a
local optimizer finds the exponents from a few random starts.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy

from vgp.arrays import Floats
from vgp.expressions.population import TreeBuilder
from vgp.operators import Operator
from vgp.operators import builtin as op
from vgp.optimization.product_regression import ProductDictionary, ProductRegression, Products, SparseSum
from vgp.optimization.subset_selection import normalize_columns
from vgp.search.terms.decomposition import BALANCED_SELECTION, FINAL_SELECTION, Subproblem, is_exact
from vgp.search.terms.factors import Level, select_functions

_SHIFTS = {op.log: 1.0, op.sqrt: 1.0}  # added to the argument; without it these give another power law or a sum
_START_RATE = 0.8  # the argument at the geometric mean of the variables
_START_SPREAD = 0.4  # the standard deviation of its logarithm
_MAX_EVALUATIONS, _ROWS_PER_TREND_TERM, _MAX_TREND_TERMS = 25, 6, 36
_REFINED_COUNT, _MAX_STEPS, _MAX_EXPONENT, _MAX_RATE_CHANGE = 2, 8, 6, 0.5


class _PowerLawFit(NamedTuple):
    """``c*power_law*function(shift + rate*power_law)``, whose power laws are 1 at the geometric mean."""

    rss: float
    function: Operator
    rate: float
    exponents: Floats  # of the argument and of the multiplier


def solve_power_law_argument(subproblem: Subproblem) -> Iterator[TreeBuilder]:
    """Yield ``A + B*f(c*M)`` for sparse sums A and B, a monomial M of positive variables and a unary operator f."""
    factors, target = subproblem.factors, subproblem.target
    variables = np.flatnonzero(factors.values[: factors.variable_count].min(axis=1) > 0)
    operators = factors.context.analyzer.operators
    functions = [each for each in select_functions(operators) if each.arity == 1] + [op.sqrt] * (op.sqrt in operators)
    if not (functions and 2 <= len(variables) < len(target) // _ROWS_PER_TREND_TERM):
        return
    logarithms = np.log(factors.values[variables])
    centers = logarithms.mean(axis=1)
    dictionary, weights = subproblem.build_dictionary(Level.LAURENT), subproblem.compute_weights(target)
    trend = dictionary.products.values[: min(_MAX_TREND_TERMS, len(target) // _ROWS_PER_TREND_TERM)]
    trend = normalize_columns(np, np.vstack((trend, subproblem.peeled.terms.values)) * weights, np.float64)[0]
    basis = scipy.linalg.orth(trend.T)
    fit_exponents = partial(_fit_exponents, subproblem, logarithms - centers[:, None], weights, basis)
    spreads = _START_SPREAD / np.sqrt(len(variables)) / logarithms.std(axis=1)
    fits = [fit_exponents(function, np.outer([1, 0], subproblem.rng.normal(0, spreads))) for function in functions]
    # A wrong function still finds the direction of the exponents, but not their sign and scale.
    direction, multiplier_exponents = min(fits, key=lambda fit: fit.rss).exponents
    multiplier_exponents = multiplier_exponents - direction * (direction @ multiplier_exponents) / (
        direction @ direction
    )
    direction = direction / np.abs(direction).max()
    starts = [np.array([sign * direction, multiplier_exponents]) for sign in (1, -1)]
    fits += [fit_exponents(function, start) for function in functions for start in starts]
    for _, function, rate, estimates in sorted(fits, key=lambda fit: fit.rss)[:_REFINED_COUNT]:
        exponents = np.repeat(factors.one.exponents, 2, axis=0)
        exponents[:, variables] = np.nan_to_num(np.round(2 * estimates) / 2).clip(-_MAX_EXPONENT, _MAX_EXPONENT)
        monomials = factors.build_products(exponents)
        argument = SparseSum(monomials.select(slice(1)), rate * np.exp(-exponents[:1, variables] @ centers))
        yield _fit_sums(subproblem, dictionary, function, argument, monomials.select(slice(1, 2)))


def _fit_sums(
    subproblem: Subproblem, dictionary: ProductDictionary, function: Operator, argument: SparseSum, multiplier: Products
) -> TreeBuilder:
    """Return ``A + B*function(argument)``. Gauss-Newton steps select A and B, and correct the scale of `argument`."""
    factors, target = subproblem.factors, subproblem.target
    terms, amplitudes, weights = multiplier.move_to_block(1), multiplier.values[0], subproblem.compute_weights(target)
    for step in range(_MAX_STEPS):
        values, slopes = _evaluate_function(function, argument.values)
        nuisance = (amplitudes * slopes * argument.values)[None]
        problem = ProductRegression(target, weights, [np.ones_like(target), values], [0, 0], nuisance)
        selection = BALANCED_SELECTION if step < _MAX_STEPS // 2 else FINAL_SELECTION
        fit = problem.select_terms(subproblem.rng, dictionary, selection, 1, terms)
        terms, amplitudes = fit.total.terms, fit.total.select_block(1).values
        if step:  # before that the scale of the amplitudes is unknown
            relative_change = fit.nuisance_coefficients.clip(-_MAX_RATE_CHANGE, _MAX_RATE_CHANGE)
            argument = argument._replace(coefficients=argument.coefficients * (1 + relative_change))
            if is_exact(fit):
                break
    total = problem.eliminate_terms(dictionary, FINAL_SELECTION, terms).total
    outer, amplitude = (factors.build_tree(total.select_block(block)) for block in range(2))
    return outer + amplitude * (factors.build_tree(argument) + _SHIFTS.get(function, 0.0)).apply_operator(function)


def _evaluate_function(function: Operator, arguments: Floats) -> tuple[Floats, Floats]:
    """Return the values and the derivatives of `function` at the shifted `arguments`."""
    arguments = arguments + _SHIFTS.get(function, 0.0)
    values = function.function(np, arguments)
    return values, function.partials(np, arguments, values)[0]


def _fit_exponents(
    subproblem: Subproblem, logarithms: Floats, weights: Floats, basis: Floats, function: Operator, start: Floats
) -> _PowerLawFit:
    """Fit the target outside the span of `basis`, from the exponents `start` of the centered `logarithms`."""
    subproblem.factors.context.execution.poll()
    count, target = len(logarithms), subproblem.target * weights
    target = target - basis @ (target @ basis)
    target /= np.linalg.norm(target)

    def compute_columns(parameters: Floats, has_jacobian: bool) -> Floats:
        """Return the residuals and their derivatives, with the coefficient eliminated."""
        argument, multiplier = np.exp(parameters[1:].reshape(2, count) @ logarithms)
        values, slopes = _evaluate_function(function, parameters[0] * argument)
        columns: Floats = (values * multiplier * weights)[None]
        if has_jacobian:
            by_rate = slopes * argument * multiplier * weights
            columns = np.vstack((columns, by_rate, parameters[0] * by_rate * logarithms, columns * logarithms))
        columns = columns - columns @ basis @ basis.T
        columns /= np.linalg.norm(columns[0])
        coefficient = columns[0] @ target
        columns[1:] = coefficient * (columns[1:] - np.outer(columns[1:] @ columns[0], columns[0]))
        columns[0] = coefficient * columns[0] - target
        return columns if np.isfinite(columns).all() else np.ones_like(columns)

    parameters, _, info, *_ = scipy.optimize.leastsq(
        lambda parameters: compute_columns(parameters, False)[0],
        np.append(-_START_RATE if function is op.exp else _START_RATE, start),
        Dfun=lambda parameters: compute_columns(parameters, True)[1:],
        col_deriv=True,
        full_output=True,
        ftol=1e-3,
        maxfev=_MAX_EVALUATIONS,
    )
    return _PowerLawFit(info["fvec"] @ info["fvec"], function, parameters[0], parameters[1:].reshape(2, count))
