"""Generalized polynomials, whose bases are arbitrary trees with real exponents, and their conversion to trees."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import combinations

from vgp.expressions.postfix import Tree, Variable
from vgp.operators import Operator, builtin

type Monomial = tuple[tuple[Tree, float], ...]  # (base, exponent) pairs, in the canonical order of `make_monomial`
type Polynomial = dict[Monomial, float]  # coefficients; the constant term has the empty monomial
type _Factor = tuple[Tree, bool]  # a tree, and whether it is in the denominator

_POWER_OPERATORS = {2.0: builtin.square, 3.0: builtin.cube, 0.5: builtin.sqrt, 1 / 3: builtin.cbrt}
_MAX_EXPANDED_EXPONENT = 16  # the largest power that is written as repeated multiplication


def make_monomial(powers: Iterable[tuple[Tree, float]]) -> Monomial:
    """Return the canonical product of the (base, exponent) pairs `powers`: merged, sorted, without zero exponents."""
    exponents: dict[Tree, float] = {}
    for base, exponent in powers:
        exponents[base] = exponents.get(base, 0.0) + exponent
    return tuple(sorted(((base, exponent) for base, exponent in exponents.items() if exponent), key=_get_sort_key))


def _get_sort_key(power: tuple[Tree, float]) -> tuple[int, list[Variable]]:
    return len(power[0]), [node for node in power[0] if isinstance(node, Variable)]


def invert_monomial(monomial: Monomial) -> Monomial:
    """Return the reciprocal of `monomial`."""
    return tuple((base, -exponent) for base, exponent in monomial)


def find_common_coefficient(polynomial: Polynomial) -> float:
    """Return the most frequent absolute coefficient of the non-constant terms of `polynomial`, or 1 if that is 0."""
    magnitudes = Counter(abs(coefficient) for monomial, coefficient in polynomial.items() if monomial)
    return magnitudes.most_common(1)[0][0] or 1.0


def find_common_factor(monomials: Iterable[Monomial]) -> Monomial:
    """Return the product of the bases whose exponent has one sign in all `monomials`, each at its smallest power."""
    first, *others = map(dict, monomials)
    exponents = {base: [exponent, *(other.get(base, 0.0) for other in others)] for base, exponent in first.items()}
    return tuple((base, min(each, key=abs)) for base, each in exponents.items() if min(each) > 0 or max(each) < 0)


def find_lowest_powers(monomials: Iterable[Monomial]) -> Monomial:
    """Return each base at its minimum exponent. Dividing `monomials` by it clears denominators and common factors."""
    exponent_maps = list(map(dict, monomials))
    bases = dict.fromkeys(base for exponents in exponent_maps for base in exponents)
    return make_monomial((base, min(exponents.get(base, 0.0) for exponents in exponent_maps)) for base in bases)


def divide_polynomial(polynomial: Polynomial, divisor: Monomial, normalize_sign: bool) -> tuple[float, Polynomial]:
    """Factor a monomial and the most frequent coefficient out of a polynomial.

    Parameters
    ----------
    polynomial : Polynomial
        The dividend, with at least two terms.
    divisor : Monomial
        The monomial to divide each term by.
    normalize_sign : bool
        Whether to also factor out -1 if all coefficients are negative.

    Returns
    -------
    scale : float
        The factored coefficient.
    quotient : Polynomial
        The polynomial for which ``polynomial = scale * divisor * quotient``.
    """
    quotient = {make_monomial(monomial + invert_monomial(divisor)): value for monomial, value in polynomial.items()}
    scale = find_common_coefficient(quotient) * (-1 if normalize_sign and max(quotient.values()) < 0 else 1)
    return scale, {monomial: coefficient / scale for monomial, coefficient in quotient.items()}


class PolynomialWriter:
    """Converts polynomials to trees, choosing the one with the fewest nodes among several equivalent forms.

    Parameters
    ----------
    operators : collection of Operator
        The preferred operators. Others are used only for what these cannot express.
    factorize : bool
        Whether to try perfect squares and common factors.
    """

    def __init__(self, operators: Collection[Operator], factorize: bool) -> None:
        self.operators, self.factorize = operators, factorize

    def write_sum(self, polynomial: Polynomial) -> Tree:
        """Return a tree that computes `polynomial`."""
        candidates = [self._write_expanded_sum(polynomial)]
        if len(polynomial) < 2:
            return candidates[0]
        if (scale := find_common_coefficient(polynomial)) != 1:
            scaled = {monomial: coefficient / scale for monomial, coefficient in polynomial.items()}
            candidates.append((scale, *self._write_expanded_sum(scaled), builtin.mul))
        if self.factorize and (factored := self._factor_square(polynomial) or self._factor_common_base(polynomial)):
            candidates.append(self.write_sum(factored))
        return min(candidates, key=len)

    def write_product(self, coefficient: float, monomial: Monomial) -> Tree:
        """Return a tree that computes ``coefficient * monomial``."""
        if not monomial:
            return (coefficient,)
        candidates = [self._write_quotient(coefficient, [self._write_power(*power) for power in monomial])]
        if len(monomial) > 1 and any(abs(exponent) != 1 for _, exponent in monomial):
            candidates.append(self._write_quotient(coefficient, self._group_by_exponent(monomial)))
        return min(candidates, key=len)

    def _write_expanded_sum(self, polynomial: Polynomial) -> Tree:
        terms = sorted(polynomial.items(), key=lambda term: not term[0]) or [((), 0.0)]
        # A leading negative term would need an extra node for its sign.
        monomial, coefficient = terms.pop(next((index for index, term in enumerate(terms) if term[1] > 0), 0))
        tree = self.write_product(coefficient, monomial)
        for monomial, coefficient in terms:
            is_subtracted = coefficient < 0 and builtin.sub in self.operators
            term = self.write_product(-coefficient if is_subtracted else coefficient, monomial)
            tree += (*term, builtin.sub if is_subtracted else builtin.add)
        return tree

    def _factor_square(self, polynomial: Polynomial) -> Polynomial | None:
        """Return `polynomial` with one perfect square trinomial factored, or None if it has none."""
        squares = [monomial for monomial in polynomial if not any(exponent % 2 for _, exponent in monomial)]
        for first, second in combinations(squares, 2):
            a, b = (tuple((base, exponent / 2) for base, exponent in monomial) for monomial in (first, second))
            ratio = polynomial.get(cross_term := make_monomial(a + b), 0.0) / (2 * polynomial[first])
            if ratio and math.isclose(ratio * ratio * polynomial[first], polynomial[second], rel_tol=1e-10):
                rest = {key: value for key, value in polynomial.items() if key not in (first, second, cross_term)}
                square = ((self.write_sum({a: 1.0, b: ratio}), 2.0),)
                return None if square in rest else {**rest, square: polynomial[first]}
        return None

    def _factor_common_base(self, polynomial: Polynomial) -> Polynomial | None:
        """Return `polynomial` with the repeated base that saves the most nodes factored out, or None if it has none."""
        counts = Counter((base, exponent > 0) for monomial in polynomial for base, exponent in monomial)
        if not (repeated := [key for key, count in counts.items() if count > 1]):
            return None
        best = max(repeated, key=lambda key: (counts[key] - 1) * (len(key[0]) + 1))
        group = {
            monomial: coefficient
            for monomial, coefficient in polynomial.items()
            if any((base, exponent > 0) == best for base, exponent in monomial)
        }
        common_factor = find_common_factor(group)
        scale, quotient = divide_polynomial(group, common_factor, normalize_sign=True)
        rest = {monomial: coefficient for monomial, coefficient in polynomial.items() if monomial not in group}
        product = make_monomial((*common_factor, (self.write_sum(quotient), 1.0)))
        return None if product in rest else {product: scale, **rest}

    def _group_by_exponent(self, monomial: Monomial) -> list[_Factor]:
        """Return the factors with bases of equal absolute exponent under one power, as in ``sqrt(a*b/c)``."""
        groups: dict[float, list[tuple[Tree, float]]] = {}
        for base, exponent in monomial:
            groups.setdefault(abs(exponent), []).append((base, exponent))
        factors = []
        for magnitude, group in groups.items():
            if magnitude == 1:
                factors += [self._write_power(*power) for power in group]
            else:
                outer_exponent = max(exponent for _, exponent in group)
                product = self.write_product(1.0, tuple((base, exponent / outer_exponent) for base, exponent in group))
                factors.append(self._write_power(product, outer_exponent))
        return factors

    def _write_power(self, base: Tree, exponent: float) -> _Factor:
        magnitude, has_pow = abs(exponent), builtin.pow in self.operators
        in_denominator = exponent < 0 and (builtin.div in self.operators or not has_pow)
        if exponent > 0 or in_denominator:
            if magnitude == 1:
                return base, in_denominator
            if _POWER_OPERATORS.get(magnitude) in self.operators or (magnitude == 0.5 and not has_pow):
                return (*base, _POWER_OPERATORS[magnitude]), in_denominator
            if not has_pow and (magnitude * 2).is_integer() and magnitude <= _MAX_EXPANDED_EXPONENT:
                half = magnitude // 2 or 0.5
                factors = [self._write_power(base, part)[0] for part in (half, magnitude - half)]
                return _multiply_trees(factors), in_denominator
        return (*base, magnitude if in_denominator else exponent, builtin.pow), in_denominator

    def _write_quotient(self, coefficient: float, factors: list[_Factor]) -> Tree:
        numerators = [tree for tree, in_denominator in factors if not in_denominator]
        denominators = [tree for tree, in_denominator in factors if in_denominator]
        if coefficient == -1 and numerators and builtin.neg in self.operators:
            numerators[0] += (builtin.neg,)
        elif coefficient != 1 or not numerators:
            numerators.insert(0, (coefficient,))
        numerator = _multiply_trees(numerators)
        return (*numerator, *_multiply_trees(denominators), builtin.div) if denominators else numerator


def _multiply_trees(factors: list[Tree]) -> Tree:
    return sum(((*factor, builtin.mul) for factor in factors[1:]), factors[0])
