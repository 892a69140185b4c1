"""Selection from a searched front on estimated derivatives, whose autocorrelated errors the search overfits."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import combinations_with_replacement, compress

import numpy as np

from vgp.arrays import Floats, Ints
from vgp.expressions import Expression
from vgp.expressions.simplification import simplify_tree
from vgp.expressions.syntax import quote_name
from vgp.operators import Operator
from vgp.optimization.rounding import round_to_tolerance
from vgp.optimization.subset_selection import normalize_columns, search_stepwise
from vgp.search.pareto import find_nondominated
from vgp.tasks.dynamics.admissibility import EquationWriter
from vgp.tasks.dynamics.candidates import Equation, build_dictionary
from vgp.tasks.dynamics.derivatives import DerivativeEstimates
from vgp.tasks.dynamics.model import build_equation_model
from vgp.tasks.metrics import compute_rms
from vgp.tasks.regression import RegressionModel

_NODE_PENALTY = 0.25  # on the log of the squared error
_MAX_TERMS, _EXTRA_NODES_PER_TERM = 12, 3  # the nodes are a coefficient, a multiplication and an addition
_MAX_EXACT_ERROR, _ROUNDING_ERROR = 3e-5, 1e-12  # relative to the root mean square of the derivative
_MAX_POLYNOMIAL_TERMS = 21
_MIN_ERROR_RATIO = 1e4  # of an exact sum without any one of its terms, to the whole sum


@np.errstate(all="ignore")
def rescore_front(
    searched: RegressionModel,
    estimates: DerivativeEstimates,
    writer: EquationWriter,
    exact_sum: Expression | None = None,
) -> RegressionModel:
    """Keep the admissible formulas of `searched` and `exact_sum`, round the exact ones, and penalize nodes heavily.

    An error below `estimates.truncation_error` counts as no improvement.
    """
    floor = _compute_error_floor(estimates)

    def round_constants(formula: Expression) -> Expression:
        tolerance = np.hypot([estimates.compute_metrics(formula).rmse], floor)
        (rounded,) = round_to_tolerance([formula], estimates.X, tolerance, keep_simple=True)[1]
        rounded = replace(rounded, nodes=simplify_tree(rounded.nodes, writer.operators))
        return rounded if _is_exact_fit(rounded, estimates) and writer.is_admissible(rounded.nodes) else formula

    formulas = [*searched.front, *([exact_sum] if exact_sum else [])]
    if estimates.method == "splines":
        sums = _recombine_terms(searched.front, estimates, searched.expression.names, writer.operators)
        formulas += [formula for formula in sums if _is_exact_fit(formula, estimates)]
    formulas = [formula for formula in formulas if writer.is_admissible(formula.nodes)] or formulas[:1]
    formulas = [round_constants(formula) if _is_exact_fit(formula, estimates) else formula for formula in formulas]
    errors = np.array([estimates.compute_metrics(formula).rmse for formula in formulas])
    sizes = np.array([formula.size for formula in formulas])
    kept = find_nondominated(sizes, errors)
    lengths = 2 * np.log(np.hypot(errors[kept], floor)) + _NODE_PENALTY * sizes[kept]
    return build_equation_model([formulas[index] for index in kept], errors[kept], lengths)


@np.errstate(all="ignore")
def find_exact_sum(estimates: DerivativeEstimates, names: tuple[str, ...], writer: EquationWriter) -> Expression | None:
    """Return a sum of dictionary terms that fits `estimates` exactly and is no series approximation, or None.

    The error of an approximation falls gradually with each term, whereas an exact sum needs all of its terms.
    """
    # Forward selection alone is misled by correlated terms, so backward elimination starts from full polynomials.
    degrees = [degree for degree in (2, 3) if math.comb(len(names) + degree, degree) <= _MAX_POLYNOMIAL_TERMS]
    polynomials = [_build_polynomial(names, degree) for degree in degrees]
    for formula in _recombine_terms(polynomials, estimates, names, writer.operators):
        if _is_exact_fit(formula, estimates) and writer.is_admissible(formula.nodes):
            terms = Equation.from_tree(formula.nodes, writer.operators).terms
            columns = np.array([Expression(term.tree, names)(estimates.X) for term in terms])
            columns = normalize_columns(np, columns.reshape(-1, len(estimates.X)), np.float64)[0]
            subsets = (np.delete(columns, index, axis=0).T for index in range(len(terms)))
            y, min_error = estimates.derivatives, _MIN_ERROR_RATIO * estimates.compute_metrics(formula).rmse
            if all(compute_rms(subset @ np.linalg.lstsq(subset, y)[0] - y) > min_error for subset in subsets):
                return formula
    return None


def _build_polynomial(names: tuple[str, ...], degree: int) -> Expression:
    """Return the sum of all monomials in `names` up to `degree`."""
    monomials = combinations_with_replacement(("1", *map(quote_name, names)), degree)
    return Expression.parse(" + ".join(map("*".join, monomials)), names)


def _compute_error_floor(estimates: DerivativeEstimates) -> float:
    return estimates.truncation_error + _ROUNDING_ERROR * compute_rms(estimates.derivatives) + 1e-300


def _recombine_terms(
    front: Sequence[Expression], estimates: DerivativeEstimates, names: tuple[str, ...], operators: Collection[Operator]
) -> Iterator[Expression]:
    """Yield the optima of stepwise regression on the dictionary. The search stops at any exact formula."""
    floor, scale = _compute_error_floor(estimates), compute_rms(estimates.derivatives) or 1.0
    terms = build_dictionary(estimates.X, [formula.nodes for formula in front[::-1]], operators)
    columns = np.array([Expression(term.tree, names)(estimates.X) for term in terms])
    columns, factors = normalize_columns(np, columns, np.float64)
    terms, columns, factors = list(compress(terms, factors)), columns[factors > 0], factors[factors > 0]
    sizes = np.array([len(term.tree) + _EXTRA_NODES_PER_TERM for term in terms], np.intp)

    def compute_lengths(mean_squares: Floats, total_sizes: Ints, _: Ints) -> Floats:
        lengths: Floats = np.log(mean_squares + (floor / scale) ** 2) + _NODE_PENALTY * total_sizes
        return lengths

    equations = [Equation.from_tree(formula.nodes, operators) for formula in front]
    starts = [[], *([index for index, term in enumerate(terms) if term in each.terms] for each in equations)]
    target = estimates.derivatives / scale
    for indices, coefficients in search_stepwise(columns, target, sizes, compute_lengths, starts, _MAX_TERMS):
        values = (scale * factors[indices] * coefficients).tolist()
        tree = Equation(tuple(terms[index] for index in indices), tuple(values)).build_tree()[0]
        yield Expression(simplify_tree(tree, operators), names)


def is_conclusive(formula: Expression, estimates: DerivativeEstimates, operators: Collection[Operator]) -> bool:
    """Return whether `formula` is exact, and has no term so small that it may only fit errors of `estimates`."""
    if not _is_exact_fit(formula, estimates):
        return False
    equation = Equation.from_tree(formula.nodes, operators)
    contributions = (
        abs(coefficient) * compute_rms(Expression(term.tree, formula.names)(estimates.X))
        for term, coefficient in zip(equation.terms, equation.coefficients, strict=True)
    )
    return min(contributions, default=np.inf) >= _MAX_EXACT_ERROR * compute_rms(estimates.derivatives)


def _is_exact_fit(formula: Expression, estimates: DerivativeEstimates) -> bool:
    """Return whether `formula` reproduces the derivatives of noise-free samples to about five digits."""
    max_error = _MAX_EXACT_ERROR * compute_rms(estimates.derivatives)
    return estimates.method == "splines" and estimates.compute_metrics(formula).rmse <= max_error
