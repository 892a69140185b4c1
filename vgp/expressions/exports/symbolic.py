"""Export to an unevaluated SymPy expression."""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import partial
from typing import Any

import sympy

from vgp.expressions.lowering import lower_tree
from vgp.expressions.postfix import Node


def to_sympy(nodes: Sequence[Node], names: Sequence[str]) -> Any:
    """Return the formula `nodes` as a SymPy expression over symbols named by `names`."""
    program, columns = lower_tree(nodes, keep_symbolic=True)
    return program.run(_RULES, _build_number, [sympy.Symbol(names[column]) for column in columns])[0]


def _build_number(value: float) -> Any:
    if not math.isfinite(value):
        return sympy.Float(value)
    if abs(value) == math.pi:
        return sympy.pi if value > 0 else -sympy.pi
    if value.is_integer() and abs(value) < 1e9:
        return sympy.Integer(int(value))
    return sympy.Float(repr(value), 17)  # at the default of 15 digits, lambdify would round the value


def _disable_evaluation(function: Any) -> Any:
    """Wrap `function`, because SymPy would rewrite exp(log(x)) to x, and exp(x - 800.5) to a product that overflows."""
    return lambda *arguments: sympy.nan if sympy.nan in arguments else function(*arguments, evaluate=False)


_add, _mul, _pow, _abs, _log, _exp = map(
    _disable_evaluation, (sympy.Add, sympy.Mul, sympy.Pow, sympy.Abs, sympy.log, sympy.exp)
)


def _build_logical(function: Any, *conditions: Any) -> Any:
    """Apply `function`, evaluating it only on literals: SymPy's rewrite of ~(a > 0) to a <= 0 is wrong for NaN."""
    return function(*conditions, evaluate=any(condition.is_Atom for condition in conditions))


def _build_comparison(relation: Any, a: Any, b: Any) -> Any:
    """Return ``relation(a, b)`` without a Piecewise inside, which SymPy would expand incorrectly for NaN."""
    if a.has(sympy.Piecewise) or b.has(sympy.Piecewise):
        piecewise = next(node for node in sympy.preorder_traversal((a, b)) if isinstance(node, sympy.Piecewise))
        (if_true, condition), (if_false, _) = piecewise.args
        cases = []
        for guard, branch in ((condition, if_true), (_build_logical(sympy.Not, condition), if_false)):
            with sympy.evaluate(False):
                operands = [operand.xreplace({piecewise: branch}) for operand in (a, b)]
            cases.append(_build_logical(sympy.And, guard, _build_comparison(relation, *operands)))
        return _build_logical(sympy.Or, *cases)
    if is_constant := a.is_number and b.is_number:  # lambdify cannot combine scalar and array conditions
        a, b = a.doit(), b.doit()
    if sympy.nan in (a, b) or (is_constant and not (a.is_extended_real and b.is_extended_real)):
        return sympy.sympify(relation is sympy.Ne)
    return relation(a, b, evaluate=is_constant)


def _build_piecewise(condition: Any, if_true: Any, if_false: Any) -> Any:
    if condition.is_Atom:
        return if_true if condition else if_false
    return sympy.Piecewise((if_true, condition), (if_false, True), evaluate=False)


def _build_sum(a: Any, b: Any) -> Any:
    return _add(*sympy.Add.make_args(a), b)


def _build_product(a: Any, b: Any) -> Any:
    return _mul(*sympy.Mul.make_args(a), *sympy.Mul.make_args(b))


def _build_quotient(a: Any, b: Any) -> Any:
    return _pow(b, -1) if a is sympy.S.One else _build_product(a, _pow(b, -1))


def _build_negation(a: Any) -> Any:
    first, *others = sympy.Mul.make_args(a)
    return _mul(-first, *others) if first.is_Number and first != -1 else _build_product(sympy.S.NegativeOne, a)


def _build_power(base: Any, exponent: Any) -> Any:
    if exponent.is_Float and float(fraction := Fraction(float(exponent)).limit_denominator(12)) == float(exponent):
        exponent = sympy.Rational(fraction.numerator, fraction.denominator)
    return _pow(base, exponent)


def _build_copysign(a: Any, b: Any) -> Any:
    return _build_piecewise(_build_comparison(sympy.Lt, b, sympy.S.Zero), _build_negation(_abs(a)), _abs(a))


_SAME_NAMES = "acos acosh asin asinh atan atan2 atanh cos cosh exp floor log sign sin sinh tan tanh"
_FUNCTION_NAMES = {name: name for name in _SAME_NAMES.split()}
_FUNCTION_NAMES |= {"abs": "Abs", "ceil": "ceiling", "minimum": "Min", "maximum": "Max", "remainder": "Mod"}
_RULES: dict[str, Any] = {
    **{primitive: _disable_evaluation(getattr(sympy, name)) for primitive, name in _FUNCTION_NAMES.items()},
    "add": _build_sum,
    "subtract": lambda a, b: _build_sum(a, _build_negation(b)),
    "multiply": _build_product,
    "divide": _build_quotient,
    "negative": _build_negation,
    "reciprocal": lambda a: _pow(a, -1),
    "pow": _build_power,
    "square": lambda a: _pow(a, 2),
    "sqrt": lambda a: _pow(a, sympy.S.Half),
    "hypot": lambda a, b: _pow(_build_sum(_pow(a, 2), _pow(b, 2)), sympy.S.Half),
    "expm1": lambda a: _add(_exp(a), -1),
    "log1p": lambda a: _log(_add(1, a)),
    "log2": lambda a: _build_quotient(_log(a), sympy.log(2)),
    "log10": lambda a: _build_quotient(_log(a), sympy.log(10)),
    "logaddexp": lambda a, b: _log(_add(_exp(a), _exp(b))),
    "copysign": _build_copysign,
    "where": _build_piecewise,
    "equal": partial(_build_comparison, sympy.Eq),
    "not_equal": partial(_build_comparison, sympy.Ne),
    "less": partial(_build_comparison, sympy.Lt),
    "less_equal": partial(_build_comparison, sympy.Le),
    "greater": partial(_build_comparison, sympy.Gt),
    "greater_equal": partial(_build_comparison, sympy.Ge),
    "logical_and": partial(_build_logical, sympy.And),
    "logical_or": partial(_build_logical, sympy.Or),
    "logical_not": partial(_build_logical, sympy.Not),
}
