"""Algebraic simplification, which reduces the size of a formula and merges redundant constants."""

import math
from collections.abc import Collection

import numpy as np

from vgp.expressions.polynomials import (
    Monomial,
    Polynomial,
    PolynomialWriter,
    divide_polynomial,
    find_common_factor,
    find_lowest_powers,
    make_monomial,
)
from vgp.expressions.postfix import Tree, Variable, fold_tree
from vgp.operators import Operator, builtin

_EXPONENTS = {builtin.square: 2.0, builtin.cube: 3.0, builtin.sqrt: 0.5}
_PARITY = {builtin.cos: 1.0, builtin.abs: 1.0} | dict.fromkeys(  # 1 for even functions, -1 for odd ones
    (builtin.sin, builtin.tan, builtin.tanh, builtin.asin, builtin.atan, builtin.cbrt), -1.0
)
_MAX_LOG_COEFFICIENT = 100  # a larger constant stays inside exp, because as a coefficient it could overflow


def simplify_tree(tree: Tree, operators: Collection[Operator], signed_columns: Collection[int] = ()) -> Tree:
    """Simplify a tree with and without clearing denominators, as in ``x/(x + 2)`` and ``1/(1 + 2/x)``.

    Parameters
    ----------
    tree : Tree
        The formula in postfix order.
    operators : collection of Operator
        The preferred operators of the result.
    signed_columns : collection of int, default=()
        The columns that have negative values.

    Returns
    -------
    Tree
        The smaller result. See `Simplifier` for the domain on which it equals `tree`.
    """
    return min((Simplifier(operators, True, clear, signed_columns)(tree) for clear in (True, False)), key=len)


class Simplifier:
    """Simplifies a tree by converting it to a generalized polynomial and back.

    The result equals the input, up to rounding, wherever the bases of fractional powers and the arguments of
    logarithms are positive. Elsewhere it may be undefined, and it may use an operator outside `operators`, so a search
    must evaluate it again.

    Parameters
    ----------
    operators : collection of Operator
        The preferred operators of the result.
    factorize : bool, default=True
        Whether to try perfect squares and common factors.
    clear_denominators : bool, default=False
        Whether to multiply the denominators out of a sum that is a factor of a product.
    signed_columns : collection of int, default=()
        The columns that have negative values. A fractional power is not distributed over a product with one of them.

    Attributes
    ----------
    writer : PolynomialWriter
        Converts polynomials back to trees.
    """

    def __init__(
        self,
        operators: Collection[Operator],
        factorize: bool = True,
        clear_denominators: bool = False,
        signed_columns: Collection[int] = (),
    ) -> None:
        self._signed_bases = {(Variable(column),) for column in signed_columns}
        self.clear_denominators = clear_denominators
        self.operators, self.writer = operators, PolynomialWriter(operators, factorize)
        self._sums: dict[Tree, Polynomial] = {}  # the polynomial of each sum that is used as a base
        self._arguments: dict[Tree, Polynomial] = {}  # the first argument of each function call that is used as a base

    def __call__(self, tree: Tree) -> Tree:
        """Return the simplified `tree`."""
        terms = (self._absorb_coefficient(value, monomial) for monomial, value in self.to_polynomial(tree).items())
        return self.writer.write_sum(_add_polynomials(*terms))

    def split_coefficient(self, tree: Tree) -> tuple[float, Tree]:
        """Return a coefficient and a simplified tree whose product equals `tree`."""
        coefficient, monomial = self._to_term(self.to_polynomial(tree))
        return coefficient, self.writer.write_product(1.0, monomial)

    def to_polynomial(self, tree: Tree) -> Polynomial:
        """Return `tree` as a polynomial whose bases are variables, function calls and unexpanded sums."""
        return fold_tree(tree, lambda column: _make_base((Variable(column),)), _make_constant, self._apply_operator)

    def _apply_operator(self, operator: Operator, *arguments: Polynomial) -> Polynomial:
        a, b = arguments[0], arguments[-1]
        if all(map(_is_constant, arguments)):
            with np.errstate(all="ignore"):
                return _make_constant(float(operator.function(np, *(np.float64(x.get((), 0.0)) for x in arguments))))
        match operator:
            case builtin.add:
                return _add_polynomials(a, b)
            case builtin.sub:
                return _add_polynomials(a, _scale_polynomial(b, -1.0))
            case builtin.neg:
                return _scale_polynomial(a, -1.0)
            case builtin.mul:
                return self._apply_mul(a, b)
            case builtin.div if b:
                return self._apply_mul(a, self._apply_pow(b, -1.0))
            case builtin.square | builtin.cube | builtin.sqrt:
                return self._apply_pow(a, _EXPONENTS[operator])
            case builtin.pow if _is_constant(b):
                return self._apply_pow(a, b.get((), 0.0))
            case builtin.exp:
                return self._apply_exp(a)
            case builtin.log:
                return self._apply_log(a)
            case builtin.sin | builtin.cos if () in a:
                return self._reduce_phase(operator, a)
        return self._make_call(operator, *arguments)

    def _make_call(self, operator: Operator, *arguments: Polynomial) -> Polynomial:
        """Return the call as a new base, with a negated argument normalized by the parity of `operator`."""
        sign = 1.0
        if operator in _PARITY and all(value < 0 for monomial, value in arguments[0].items() if monomial):
            sign, arguments = _PARITY[operator], (_scale_polynomial(arguments[0], -1.0),)
        tree = (*(node for argument in arguments for node in self.writer.write_sum(argument)), operator)
        self._arguments[tree] = arguments[0]
        return _scale_polynomial(_make_base(tree), sign)

    def _to_term(self, polynomial: Polynomial, normalize_sign: bool = True) -> tuple[float, Monomial]:
        """Return `polynomial` as a coefficient and a monomial. A sum becomes a base, after removing common factors."""
        if len(polynomial) < 2:
            return next(((coefficient, monomial) for monomial, coefficient in polynomial.items()), (0.0, ()))
        divisor = find_lowest_powers(polynomial) if self.clear_denominators else find_common_factor(polynomial)
        scale, quotient = divide_polynomial(polynomial, divisor, normalize_sign)
        self._sums[base := self.writer.write_sum(quotient)] = quotient
        return scale, make_monomial((*divisor, (base, 1.0)))

    def _normalize_term(self, coefficient: float, monomial: Monomial) -> Polynomial:
        """Return the term with its exponentials merged, and expanded if its only factor is a sum."""
        exponentials = [(base, exponent) for base, exponent in monomial if base[-1] is builtin.exp]
        if len(exponentials) > 1 or any(abs(exponent) != 1 for _, exponent in exponentials):
            arguments = (_scale_polynomial(self._arguments[base], exponent) for base, exponent in exponentials)
            others = tuple(power for power in monomial if power not in exponentials)
            return self._apply_mul({others: coefficient}, self._apply_exp(_add_polynomials(*arguments)))
        if len(monomial) == 1 and monomial[0][1] == 1 and monomial[0][0] in self._sums:
            return _scale_polynomial(self._sums[monomial[0][0]], coefficient)
        return {monomial: coefficient} if coefficient else {}

    def _absorb_coefficient(self, coefficient: float, monomial: Monomial) -> Polynomial:
        """Return the term with `coefficient` moved into an exponential factor that already has a constant term."""
        for base, exponent in monomial if 0 < abs(coefficient) < math.inf else ():
            if base[-1] is builtin.exp and exponent == 1 and () in self._arguments[base]:
                argument = _add_polynomials(self._arguments[base], _make_constant(math.log(abs(coefficient))))
                others = tuple(power for power in monomial if power[0] != base)
                return self._apply_mul({others: math.copysign(1.0, coefficient)}, self._apply_exp(argument))
        return {monomial: coefficient}

    def _apply_mul(self, a: Polynomial, b: Polynomial) -> Polynomial:
        if _is_constant(a):
            return _scale_polynomial(b, a.get((), 0.0))
        if _is_constant(b):
            return _scale_polynomial(a, b.get((), 0.0))
        (a_coefficient, a_monomial), (b_coefficient, b_monomial) = self._to_term(a), self._to_term(b)
        return self._normalize_term(a_coefficient * b_coefficient, make_monomial(a_monomial + b_monomial))

    def _apply_pow(self, polynomial: Polynomial, exponent: float) -> Polynomial:
        coefficient, monomial = self._to_term(polynomial, normalize_sign=exponent.is_integer())
        try:
            coefficient = math.pow(coefficient, exponent)
        except ValueError, OverflowError:
            coefficient = 0.0
        if len(monomial) == 1 and monomial[0][1] % 2 == 0 and monomial[0][1] * exponent % 2:
            monomial = ((self._discard_sign(monomial[0][0]), monomial[0][1]),)  # as in sqrt(u**2) = abs(u)
        is_signed = not exponent.is_integer() and any(base in self._signed_bases for base, _ in monomial)
        if is_signed or not coefficient:  # the power of a factor is complex, or outside the range of float64
            return {make_monomial([(self.writer.write_sum(polynomial), exponent)]): 1.0}
        return self._normalize_term(coefficient, make_monomial((base, power * exponent) for base, power in monomial))

    def _discard_sign(self, base: Tree) -> Tree:
        """Return ``abs(base)`` if that operator is allowed, unless `base` is a column without negative values."""
        may_be_negative = base[-1] is not builtin.abs and (len(base) > 1 or base in self._signed_bases)
        return (*base, builtin.abs) if may_be_negative and builtin.abs in self.operators else base

    def _apply_exp(self, argument: Polynomial) -> Polynomial:
        product, rest = _make_constant(1.0), {}
        for monomial, coefficient in argument.items():
            if not monomial and abs(coefficient) < _MAX_LOG_COEFFICIENT:
                product = _scale_polynomial(product, math.exp(coefficient))
            elif len(monomial) == 1 and monomial[0][1] == 1 and monomial[0][0][-1] is builtin.log:
                product = self._apply_mul(product, self._apply_pow(self._arguments[monomial[0][0]], coefficient))
            else:
                rest[monomial] = coefficient
        apply = self._apply_operator if _is_constant(rest) else self._make_call
        return self._apply_mul(product, apply(builtin.exp, rest))

    def _apply_log(self, argument: Polynomial) -> Polynomial:
        coefficient, monomial = self._to_term(argument, normalize_sign=False)
        if not coefficient > 0:
            return self._make_call(builtin.log, argument)
        (base, exponent), *others = monomial
        if exponential := next((power for power in monomial if power[0][-1] is builtin.exp), None):
            cofactor = self._normalize_term(1.0, tuple(power for power in monomial if power is not exponential))
            linear_part = _scale_polynomial(self._arguments[exponential[0]], exponential[1])
            rest = _add_polynomials(linear_part, self._apply_operator(builtin.log, cofactor))
        elif not others and exponent % 2:
            rest = _scale_polynomial(self._make_call(builtin.log, self._normalize_term(1.0, ((base, 1.0),))), exponent)
        else:
            rest = self._make_call(builtin.log, {monomial: 1.0})
        return _add_polynomials(rest, _make_constant(math.log(coefficient)))

    def _reduce_phase(self, operator: Operator, argument: Polynomial) -> Polynomial:
        """Return the sine or cosine with its phase reduced to [-pi/4, pi/4], if both operators are allowed."""
        if not math.isfinite(argument[()]) or not {builtin.sin, builtin.cos} <= set(self.operators):
            return self._make_call(operator, argument)
        quadrant = round(argument[()] / (math.pi / 2))
        phase = argument[()] - quadrant * (math.pi / 2)
        quadrant += operator is builtin.cos
        variable_part = {monomial: coefficient for monomial, coefficient in argument.items() if monomial}
        reduced_argument = _add_polynomials(variable_part, _make_constant(phase))
        call = self._make_call((builtin.sin, builtin.cos)[quadrant % 2], reduced_argument)
        return _scale_polynomial(call, 1.0 if quadrant % 4 < 2 else -1.0)


def _is_constant(polynomial: Polynomial) -> bool:
    return not any(polynomial)


def _make_base(tree: Tree) -> Polynomial:
    return {((tree, 1.0),): 1.0}


def _make_constant(value: float) -> Polynomial:
    return {(): value} if value else {}


def _scale_polynomial(polynomial: Polynomial, factor: float) -> Polynomial:
    return {monomial: coefficient * factor for monomial, coefficient in polynomial.items() if coefficient * factor}


def _add_polynomials(*polynomials: Polynomial) -> Polynomial:
    total: Polynomial = {}
    for polynomial in polynomials:
        for monomial, coefficient in polynomial.items():
            total[monomial] = total.get(monomial, 0.0) + coefficient
    return {monomial: coefficient for monomial, coefficient in total.items() if coefficient}
