"""Dictionaries of enumerated terms for sparse regression: monomials, and basis functions of them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from vgp.arrays import Floats, Ints
from vgp.expressions import NULL_NODE
from vgp.expressions.population import OperatorUnavailableError, TreeBuilder
from vgp.operators import builtin as op
from vgp.search.terms.basis_functions import Argument, BasisFunction
from vgp.search.terms.context import SearchContext

_EXPONENT_COSTS = {1: 1, -1: 1, 2: 1.6, -2: 1.6, 3: 2.6, -3: 2.6, 0.5: 2.4, -0.5: 2.6, 4: 3.2, -4: 3.4}
_EXPONENT_COSTS |= {1.5: 3.8, -1.5: 3.8} | {sign * n: 2.5 + n / 3 for n in range(5, 13) for sign in (1, -1)}
_DEGREE_COSTS = {float(degree): float(degree) for degree in range(1, 9)}
_RATE_COST = 0.5  # of any rate but an exact 1
_EXACT_RATE_RANGE = 1e-3, 1e4  # a monomial with another median magnitude is not dimensionless
_PRODUCTS_PER_MONOMIAL, _MONOMIALS_PER_ARGUMENT = 20, 12  # in `build_product_dictionaries`


class TermDictionary(NamedTuple):
    """Terms to select from. The cost of a term is roughly the negative log of its prior probability."""

    roots: Ints
    costs: Floats
    base_terms: Ints = np.empty(0, np.intp)  # included in every subset

    @classmethod
    def concatenate(cls, parts: Iterable[TermDictionary]) -> TermDictionary:
        """Join the roots and costs of `parts`, without their base terms."""
        roots, costs, _ = zip(cls(np.empty(0, np.intp), np.empty(0)), *parts, strict=True)
        return cls(np.concatenate(roots), np.concatenate(costs))

    def select_terms(self, index: slice | Ints) -> TermDictionary:
        """Return the terms at `index`."""
        return self._replace(roots=self.roots[index], costs=self.costs[index])


class DictionarySize(NamedTuple):
    """The number of monomials, and the maximum number of basis functions among the factors of each."""

    monomial_count: int
    function_count: int = 0


type DictionaryBuilder = Callable[[SearchContext, DictionarySize], Iterator[TermDictionary]]


def build_monomial_dictionaries(context: SearchContext, size: DictionarySize) -> Iterator[TermDictionary]:
    """Yield the cheapest monomials."""
    yield enumerate_monomials(context, size)


def build_polynomial_dictionaries(context: SearchContext, size: DictionarySize) -> Iterator[TermDictionary]:
    """Yield the monomials with positive integer exponents, with the degree as the cost."""
    groups = [_enumerate_powers(context, variable, _DEGREE_COSTS) for variable in context.variables.tolist()]
    yield enumerate_products(context, groups, size.monomial_count)


def build_log_factor_dictionaries(context: SearchContext, size: DictionarySize) -> Iterator[TermDictionary]:
    """Yield monomials and the logarithms of basis functions of them, with the logarithms of the variables as the base.

    For a logarithmic target, those stand for exponential factors, other factors and a power law.
    """

    def build_logarithms(roots: Ints) -> Ints:
        return context.store.intern_operations(op.log.code, context.store.intern_operations(op.abs.code, roots))

    terms = enumerate_monomials(context, size)
    if len(terms.roots):
        rates = [(basis, basis.exact_rates, basis.factor_rates) for basis in context.basis_functions]
        scaled = _apply_basis_functions(context, terms, rates, max_cost=terms.costs.max() + 1)
        factors = TermDictionary.concatenate([scaled, _enumerate_functions(context)])
        terms = TermDictionary.concatenate([terms, factors._replace(roots=build_logarithms(factors.roots))])
    logarithms = build_logarithms(context.variables)
    yield terms._replace(base_terms=logarithms[np.isfinite(context.compute_host_values(logarithms)).all(axis=1)])


def build_product_dictionaries(context: SearchContext, size: DictionarySize) -> Iterator[TermDictionary]:
    """Yield the products of a monomial and a basis function, then dictionaries of one kind of term each.

    In the mixed dictionary, the terms of one kind rank too low to be fitted while their constants are inexact.
    """
    monomials = enumerate_monomials(context, size)
    rates = [(basis, (), basis.term_rates) for basis in context.basis_functions]
    arguments = monomials.select_terms(slice(max(2, len(monomials.roots) // _MONOMIALS_PER_ARGUMENT)))
    groups = [monomials, _apply_basis_functions(context, arguments, rates)]
    yield enumerate_products(context, groups, _PRODUCTS_PER_MONOMIAL * len(monomials.roots))
    yield monomials
    arguments = monomials.select_terms(np.flatnonzero(monomials.costs <= 1))
    yield from (_apply_basis_functions(context, arguments, [each]) for each in rates if each[0].has_own_dictionary)


def build_quadratic_base_dictionaries(context: SearchContext, size: DictionarySize) -> Iterator[TermDictionary]:
    """Yield monomials and basis functions of them, with the variables and their squares as the base."""
    monomials, variables = enumerate_monomials(context, size), context.build_trees(context.variables)
    rates = [(basis, (), basis.term_rates) for basis in context.basis_functions]
    terms = TermDictionary.concatenate([monomials, _apply_basis_functions(context, monomials, rates)])
    yield terms._replace(base_terms=np.append(variables.roots, variables.square().roots))


def build_localized_dictionaries(context: SearchContext, _: DictionarySize) -> Iterator[TermDictionary]:
    """Yield a grid of centers and widths for each localized basis function, with the variables as the base.

    The functions have separate dictionaries, because with inexact constants a mixture would outrank the true sum.
    """
    values = context.compute_host_values(context.variables)
    lows, spans = values.min(axis=1), np.ptp(values, axis=1)
    for basis in context.basis_functions:
        if basis.localize:
            widths = np.repeat(1 / np.array(basis.grid_sizes), basis.grid_sizes)
            centers = np.concatenate([np.arange(count) + 0.5 for count in basis.grid_sizes]) * widths
            variables = context.build_trees(np.repeat(context.variables, len(centers)))
            distances = variables - (lows[:, None] + np.outer(spans, centers)).ravel()
            with suppress(OperatorUnavailableError):
                roots = basis(basis.localize(distances, np.outer(spans, widths).ravel())).roots
                yield TermDictionary(roots, np.zeros(len(roots)), context.variables)


def enumerate_monomials(context: SearchContext, size: DictionarySize) -> TermDictionary:
    """Return the cheapest products of powers of the variables and of basis functions without constants."""
    groups = [_enumerate_powers(context, variable, _EXPONENT_COSTS) for variable in context.variables.tolist()]
    if size.function_count:
        groups += [_enumerate_functions(context)] * size.function_count
    return enumerate_products(context, groups, size.monomial_count)


def enumerate_products(context: SearchContext, groups: Sequence[TermDictionary], count: int) -> TermDictionary:
    """Return the `count` cheapest nonempty products of at most one term from each of `groups`, cheapest first."""
    roots, costs = np.array([NULL_NODE]), np.zeros(1)
    for group in groups:
        totals = costs[:, None] + np.append(0.0, group.costs)
        cheapest = np.argsort(totals, axis=None, kind="stable")[: count + 1]
        index = prefixes, members = np.unravel_index(cheapest, totals.shape)
        roots, factors, costs = roots[prefixes], np.append(NULL_NODE, group.roots)[members], totals[index]
        has_both = (roots != NULL_NODE) & (factors != NULL_NODE)
        roots[has_both] = context.store.intern_operations(op.mul.code, roots[has_both], factors[has_both])
        roots = np.where(roots, roots, factors)
    return TermDictionary(roots[1:], costs[1:])


def _enumerate_powers(context: SearchContext, variable: int, costs: Mapping[float, float]) -> TermDictionary:
    exponents = context.store.intern_constants(np.array(list(costs), float))
    roots = context.store.intern_operations(op.pow.code, np.full(len(costs), variable), exponents)
    return _select_finite_terms(context, TermDictionary(roots, np.array(list(costs.values()))))


def _enumerate_functions(context: SearchContext) -> TermDictionary:
    """Return the basis functions of the arguments that have no constants."""
    variables, values = context.build_trees(context.variables), context.compute_host_values(context.variables)
    angles = variables[np.abs(values).max(axis=1) < context.params.max_angle]
    first, second = (variables[index] for index in np.triu_indices(len(variables), 1))
    first_angle, second_angle = (angles[index] for index in np.triu_indices(len(angles), 1))
    builders: dict[Argument, Callable[[], TreeBuilder]] = {
        Argument.VARIABLE: lambda: variables,
        Argument.SIGNED_VARIABLE: lambda: variables[values.min(axis=1) < 0],
        Argument.RATIO: lambda: first / second,
        Argument.DIFFERENCE: lambda: first - second,
        Argument.ANGLE: lambda: angles,
        Argument.NEGATED_ANGLE: lambda: -1.0 * angles,
        Argument.ANGLE_DIFFERENCE: lambda: first_angle - second_angle,
        Argument.ANGLE_PRODUCT: lambda: first_angle * second_angle,
        Argument.ANGLE_SUM: lambda: first_angle + second_angle,
    }
    parts = []
    for basis in context.basis_functions:
        for argument, cost in basis.argument_costs.items():
            with suppress(OperatorUnavailableError):
                roots = basis(builders[argument]()).roots
                parts.append(TermDictionary(roots, np.full(len(roots), cost)))
    return _select_finite_terms(context, TermDictionary.concatenate(parts))


def _apply_basis_functions(
    context: SearchContext,
    arguments: TermDictionary,
    rates: Iterable[tuple[BasisFunction, tuple[float, ...], tuple[float, ...]]],
    max_cost: float = np.inf,
) -> TermDictionary:
    """Return ``basis(rate * argument)`` for each (basis, exact rates, trainable rates) in `rates`, up to `max_cost`."""
    magnitudes = np.median(np.abs(context.compute_host_values(arguments.roots)), axis=1)
    is_scalable = np.isfinite(magnitudes) & (magnitudes > 0)
    is_dimensionless = (magnitudes > _EXACT_RATE_RANGE[0]) & (magnitudes < _EXACT_RATE_RANGE[1])
    parts = []
    for basis, exact_rates, trainable_rates in rates:
        for index, rate in enumerate(exact_rates + trainable_rates):
            is_trainable = index >= len(exact_rates)
            costs = arguments.costs + basis.cost + _RATE_COST * (is_trainable or rate != 1)
            selected = (is_scalable if is_trainable else is_dimensionless) & (costs <= max_cost)
            scaled = (rate / magnitudes[selected] if is_trainable else rate) * context.build_trees(
                arguments.roots[selected]
            )
            with suppress(OperatorUnavailableError):
                parts.append(TermDictionary(basis(scaled).roots, costs[selected]))
    return TermDictionary.concatenate(parts)


def _select_finite_terms(context: SearchContext, terms: TermDictionary) -> TermDictionary:
    return terms.select_terms(np.flatnonzero(np.isfinite(context.compute_host_values(terms.roots)).all(axis=1)))
