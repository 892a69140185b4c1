"""The factors from which a decomposition stage builds products: variables, and functions of small arguments."""

from collections.abc import Iterable
from contextlib import suppress
from enum import IntEnum

import numpy as np

from vgp.arrays import Floats, Ints, Mask
from vgp.expressions.population import OperatorUnavailableError, TreeBuilder
from vgp.operators import OPERATORS, Operator
from vgp.operators import builtin as op
from vgp.optimization.product_regression import ProductDictionary, Products, SparseSum, compute_product_costs
from vgp.optimization.subset_selection import eliminate_backward, normalize_columns, select_forward
from vgp.search.terms.additive_model import build_weighted_sum
from vgp.search.terms.context import SearchContext
from vgp.search.terms.dictionary import TermDictionary

_EXPONENTS = np.array([1, -1, 2, -2, 3, 4, 0.5, -0.5], np.float32)
_POWER_OPERATORS = {op.neg, op.abs, op.square, op.cube, op.sqrt, op.add, op.sub, op.mul, op.div, op.pow}
_SIGMOIDS = {op.tanh, op.atan}  # they approximate much and are rarely exact, so only the largest level has them
_ABS_COST, _PAIR_COST, _SUBTREE_COST, _TANGENT_COST = 1.6, 2.3, 2.4, 2.8
_FUNCTION_POWER_COST = 0.6  # of an exponent other than 1 on a factor that is not a variable
_ARGUMENT_RANGE = 1e-2, 100.0  # of the median magnitude; outside it an argument is not dimensionless
_MAX_PRODUCT_EXPONENT = 6
_SMALL_VALUE_QUANTILE = 0.15  # below it, an inexact offset distorts the logarithm
_FACTOR_PENALTY, _FACTOR_COST_PENALTY = 4.0, 3.0  # in log RSS times the row count
_MAX_SUBTREES, _MAX_SUBTREE_SIZE, _MAX_TRUSTED_SIZE = 8, 16, 25


class Level(IntEnum):
    """Which products a dictionary has. A smaller one has fewer approximations that hide an exact relation."""

    POLYNOMIAL = 0  # positive integer powers of the variables
    LAURENT = 1  # integer powers
    UNIVARIATE = 2  # also roots, and functions of one variable
    BIVARIATE = 3  # also sums of two variables, and functions of two


class FactorSet:
    """The factors of `context.variables` that are finite and not constant on the rows of `context`.

    The variables come first. The function calls inside the tree `best_root` are factors too.
    """

    def __init__(self, context: SearchContext, best_root: int) -> None:
        self.context, self.variable_count = context, len(context.variables)
        univariate, bivariate = _enumerate_factors(context, best_root)
        factors = TermDictionary.concatenate([univariate, bivariate])
        values = context.compute_host_values(factors.roots)
        is_usable = np.isfinite(values).all(axis=1) & (np.ptp(values, axis=1) > 1e-6 * np.abs(values).max(axis=1))
        is_usable[np.setdiff1d(np.arange(len(values)), np.unique(factors.roots, return_index=True)[1])] = False
        is_usable[: self.variable_count] = True
        self.roots, self.costs, self.values = factors.roots[is_usable], factors.costs[is_usable], values[is_usable]
        self.univariate_count = np.count_nonzero(is_usable[: len(univariate.roots)])
        self.one = self.build_products(np.zeros((1, len(self.roots)), np.float32))

    def build_products(self, exponents: Floats) -> Products:
        """Evaluate the products with these `exponents`, in block 0."""
        values = np.ones((len(exponents), self.values.shape[1]))
        for index, factor in zip(*np.nonzero(exponents), strict=True):
            values[index] *= self.values[factor] ** exponents[index, factor]
        return Products(exponents, values, np.zeros(len(exponents), np.intp))

    def build_dictionary(self, rng: np.random.Generator, level: Level, size: int) -> ProductDictionary:
        """Return about `size` cheap powers of one factor or two, with random ties so that each call differs."""
        operators = self.context.analyzer.operators
        has_negative = level >= Level.LAURENT and (op.div in operators or op.pow in operators)
        has_roots = level >= Level.UNIVARIATE and (op.sqrt in operators or op.pow in operators)
        exponents = _EXPONENTS[((_EXPONENTS > 0) | has_negative) & ((_EXPONENTS % 1 == 0) | has_roots)]
        factor_count = (self.variable_count, self.variable_count, self.univariate_count, len(self.roots))[level]
        factors, powers = (grid.ravel() for grid in np.meshgrid(np.arange(factor_count), exponents))
        costs = self.costs[factors] + compute_product_costs(powers[:, None], np.zeros(1))
        costs += _FUNCTION_POWER_COST * ((factors >= self.variable_count) & (powers != 1))
        lows = self.values.min(axis=1)
        is_defined = np.where(powers < 0, self.values.all(axis=1)[factors], True)
        is_defined &= (powers % 1 == 0) | (lows[factors] >= 0)
        kept = np.argsort(np.where(is_defined, costs + 0.6 * rng.random(len(costs)), np.inf))
        kept = kept[: min(size // 2, np.count_nonzero(is_defined))]
        factors, powers, costs = factors[kept], powers[kept], costs[kept]
        singles = Products(
            powers[:, None] * (factors[:, None] == np.arange(len(self.roots))),
            self.values[factors] ** powers[:, None],
            np.zeros(len(kept), np.intp),
        )
        first, second = np.nonzero(factors[:, None] < factors)
        kept = np.argsort(costs[first] + costs[second] + 0.5 * rng.random(len(first)))[: size // 2]
        first, second = first[kept], second[kept]
        products = self.one.concatenate(singles, singles.select(first).multiply(singles.select(second)))
        costs = np.concatenate(([0], costs, costs[first] + costs[second]))
        order = np.argsort(costs, kind="stable")
        return ProductDictionary(products.select(order), costs[order], self.values, self.costs)

    def find_variables(self, terms: Products) -> Mask:
        """Return which variables each of `terms` depends on, with shape (term_count, variable_count)."""
        used, store = np.flatnonzero(terms.exponents.any(axis=0)), self.context.store
        occurrences = [
            np.isin(self.context.variables, store.find_reachable_nodes(self.roots[[index]])) for index in used
        ]
        mask: Mask = (terms.exponents[:, used] != 0) @ np.array(occurrences, bool).reshape(-1, self.variable_count)
        return mask

    def expand_sums(self, total: SparseSum) -> SparseSum:
        """Return `total` with the first powers of the sums and differences of two variables multiplied out."""
        store, variables = self.context.store, self.context.variables
        for factor in np.flatnonzero((total.terms.exponents == 1).any(axis=0)):
            root = self.roots[factor]
            operands = np.flatnonzero(variables == store.left[root]), np.flatnonzero(variables == store.right[root])
            if store.code[root] in (op.add.code, op.sub.code) and all(map(len, operands)):
                has_sum = total.terms.exponents[:, factor] == 1
                (terms, coefficients), total = total.select(has_sum), total.select(~has_sum)
                for index, sign in zip(operands, (1, 1 if store.code[root] == op.add.code else -1), strict=True):
                    exponents = terms.exponents.copy()
                    exponents[:, factor], exponents[:, index] = 0, exponents[:, index] + 1
                    total = total.add(SparseSum(self.build_products(exponents), coefficients), sign)
        return total

    def fit_power_law(self, values: Floats) -> Products:
        """Return the monomial with integer exponents whose logarithm is closest to that of ``abs(values)``."""
        logarithms = np.log(np.abs(np.vstack((self.values[: self.variable_count], values))))
        logarithms = np.where(np.isfinite(logarithms).all(axis=1, keepdims=True), logarithms, 0.0)
        logarithms -= logarithms.mean(axis=1, keepdims=True)
        exponents = np.zeros_like(self.one.exponents)
        exponents[0, : self.variable_count] = np.linalg.lstsq(logarithms[:-1].T, logarithms[-1])[0].round().clip(-8, 8)
        return self.build_products(exponents)

    def fit_product(self, values: Floats) -> tuple[float, Products]:
        """Fit ``log(abs(values))`` by the logarithms of a few factors, on the rows where `values` are not small.

        Return the unexplained fraction of its variance, and the product of those factors with rounded exponents.
        """
        magnitudes = np.nan_to_num(np.abs(values), posinf=0.0)
        rows = magnitudes > np.quantile(magnitudes[magnitudes > 0] if magnitudes.any() else 0, _SMALL_VALUE_QUANTILE)
        if (row_count := int(np.count_nonzero(rows))) < 3:
            return 1.0, self.one
        logarithms = np.log(np.vstack((np.abs(self.values[:, rows]), magnitudes[rows])))
        columns, scales = normalize_columns(np, logarithms - logarithms.mean(axis=1, keepdims=True), np.float64)
        columns, target = columns[:-1], columns[-1]
        penalties = (_FACTOR_PENALTY + _FACTOR_COST_PENALTY * self.costs) / row_count
        # Among many factors of equal weight none is significant alone, so those of one variable all start in the fit.
        count = min(self.univariate_count, row_count // 2)
        kept = eliminate_backward(columns[:count], target, penalties[:count])[0]
        order = np.append(kept, np.setdiff1d(np.arange(len(columns)), kept))
        kept = order[select_forward(columns[order], target[None], penalties[order], len(kept) + 3, len(kept))]
        steps = np.where((np.arange(len(columns)) < self.variable_count) & (self.values.min(axis=1) > 0), 0.5, 1.0)
        while True:  # a factor with an implausible exponent approximates something else, and distorts the others
            indices, coefficients, _ = eliminate_backward(columns[kept], target, penalties[kept])
            kept = kept[indices]
            estimates = coefficients * scales[kept] / scales[-1]
            powers = steps[kept] * np.round(estimates / steps[kept])
            is_implausible = (powers == 0) | (np.abs(powers) > _MAX_PRODUCT_EXPONENT)
            if not is_implausible.any():
                break
            kept = kept[~is_implausible]
        # The other factors can be correlated with a variable, whose exponent is therefore fitted again after rounding.
        is_variable = kept < self.variable_count
        rest = logarithms[-1] - powers[~is_variable] @ logarithms[kept[~is_variable]]
        estimates = np.linalg.lstsq(columns[kept[is_variable]].T, rest)[0] * scales[kept[is_variable]]
        powers[is_variable] = steps[kept[is_variable]] * np.round(estimates / steps[kept[is_variable]])
        exponents = np.zeros_like(self.one.exponents)
        exponents[0, kept] = powers
        residuals = logarithms[-1] - powers @ logarithms[kept]
        return float(np.fmin(residuals.var() / logarithms[-1].var(), 1.0)), self.build_products(exponents)

    def build_tree(self, total: SparseSum) -> TreeBuilder:
        """Return `total` as one tree with trainable coefficients. Simplification removes its powers where needed."""
        store, terms = self.context.store, []
        for exponents in total.terms.exponents:
            term = store.intern_constant(1.0)
            for factor in np.flatnonzero(exponents):
                power = store.intern_operation(op.pow, self.roots[factor], store.intern_constant(exponents[factor]))
                term = store.intern_operation(op.mul, term, power)
            terms.append(term)
        # The simplifier would merge a coefficient such as 1 + 1e-15 into a common factor before it is rounded.
        rounded = total.coefficients.round(3)
        coefficients = np.where(
            np.isclose(total.coefficients, rounded, rtol=1e-10, atol=0), rounded, total.coefficients
        )
        root = build_weighted_sum(store, np.array(terms, np.intp), coefficients) or store.intern_constant(0.0)
        return TreeBuilder(store, OPERATORS.values(), np.array([root]))


def select_functions(operators: Iterable[Operator]) -> list[Operator]:
    """Return those of `operators` that sums of products of powers cannot express."""
    return [operator for operator in operators if operator not in _POWER_OPERATORS]


def _enumerate_factors(context: SearchContext, best_root: int) -> tuple[TermDictionary, TermDictionary]:
    """Return the factors of `Level.UNIVARIATE`, and those that `Level.BIVARIATE` adds."""
    variables = context.build_trees(context.variables)
    first, second = (variables[index] for index in np.triu_indices(len(variables), 1))
    functions = select_functions(context.analyzer.operators)
    sums, pairs = [first + second, first - second], [variables.square(), first * second]
    with suppress(OperatorUnavailableError):
        pairs += first / second, second / first
    arguments = variables.with_roots(np.concatenate([trees.roots for trees in sums + pairs]))
    binary = [first.apply_operator(function, second) for function in functions if function.arity == 2]
    univariate = [
        _assign_cost(variables, 1.0),
        _assign_cost(_apply_abs(context, variables), _ABS_COST),
        *_apply_functions(context, [each for each in functions if each not in _SIGMOIDS], variables, 1.0),
    ]
    with suppress(OperatorUnavailableError):
        angles = _select_dimensionless(context, variables)
        univariate.append(_assign_cost(angles.apply_operator(op.sin) / angles.apply_operator(op.cos), _TANGENT_COST))
    bivariate = [
        *_apply_functions(context, [each for each in functions if each in _SIGMOIDS], variables, 1.0),
        *(_assign_cost(trees, _PAIR_COST + 0.3) for trees in sums + binary),
        *_apply_functions(context, functions, arguments, _PAIR_COST),
    ]
    # The calls of a long formula are mostly approximations, which would converge in both fits and be peeled.
    calls = _assign_cost(variables.with_roots(_find_function_calls(context, best_root)), _SUBTREE_COST)
    (univariate if context.store.size[best_root] <= _MAX_TRUSTED_SIZE else bivariate).append(calls)
    return TermDictionary.concatenate(univariate), TermDictionary.concatenate(bivariate)


def _assign_cost(trees: TreeBuilder, cost: float) -> TermDictionary:
    return TermDictionary(trees.roots, np.full(len(trees), cost))


def _apply_abs(context: SearchContext, trees: TreeBuilder) -> TreeBuilder:
    """Apply ``abs`` to those of `trees` that have negative values, if it is allowed."""
    if op.abs not in context.analyzer.operators:
        return trees
    is_signed = context.compute_host_values(trees.roots).min(axis=1) < 0
    return trees.with_roots(np.where(is_signed, trees.apply_operator(op.abs).roots, trees.roots))


def _select_dimensionless(context: SearchContext, trees: TreeBuilder) -> TreeBuilder:
    magnitudes = np.median(np.abs(context.compute_host_values(trees.roots)), axis=1)
    return trees[(magnitudes > _ARGUMENT_RANGE[0]) & (magnitudes < _ARGUMENT_RANGE[1])]


def _apply_functions(
    context: SearchContext, functions: list[Operator], arguments: TreeBuilder, argument_cost: float
) -> list[TermDictionary]:
    """Apply each unary one of `functions` to the dimensionless `arguments`, and ``log`` to the magnitudes of all."""
    dimensionless = _select_dimensionless(context, arguments)
    costs = {basis.function: max(1.0, basis.cost) for basis in context.basis_functions}
    return [
        _assign_cost(
            (_apply_abs(context, arguments) if function is op.log else dimensionless).apply_operator(function),
            argument_cost + costs[function],
        )
        for function in functions
        if function.arity == 1
    ]


def _find_function_calls(context: SearchContext, root: int) -> Ints:
    """Return the outermost small subtrees of `root` that are neither sums nor products, from left to right."""
    store, calls, stack = context.store, [], [root]
    while stack:
        node = stack.pop()
        is_arithmetic = OPERATORS.get(store.code.item(node)) in _POWER_OPERATORS - {op.sqrt, op.abs, op.pow}
        if is_arithmetic or store.size[node] > _MAX_SUBTREE_SIZE:
            stack += store.right.item(node), store.left.item(node)
        elif store.size[node] > 2:
            calls.append(node)
    return np.array(calls[:_MAX_SUBTREES], np.intp)
