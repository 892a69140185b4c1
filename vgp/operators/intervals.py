"""Interval arithmetic on traced operator definitions."""

import math
from collections.abc import Callable, Sequence
from functools import cache

from vgp.operators.registry import Operator
from vgp.operators.tracing import Program, trace_function

type Interval = tuple[float, float]
type _Rule = Callable[..., Interval]

UNBOUNDED: Interval = (-math.inf, math.inf)
_IMPULSE_HEIGHT = 1e100  # stands for infinity, and gives 0 when it is multiplied by 0


def compute_bounds(operator: Operator, *arguments: Interval) -> Interval:
    """Bound the result of an operator from bounds on its arguments.

    Parameters
    ----------
    operator : Operator
        A built-in or custom operator.
    *arguments : tuple of float
        The closed interval ``(low, high)`` of each argument.

    Returns
    -------
    tuple of float
        An interval that contains every result, up to rounding, or `UNBOUNDED` if a result may be infinite or undefined.
    """
    if UNBOUNDED in arguments:
        return UNBOUNDED
    try:
        low, high = _get_operator_rule(operator)(*arguments)
    except ArithmeticError, ValueError:
        return UNBOUNDED
    return (low, high) if math.isfinite(high - low) else UNBOUNDED


def compute_program_bounds(program: Program, box: Sequence[Interval]) -> list[Interval]:
    """Bound each result of `program` for inputs in `box`. All are `UNBOUNDED` if any step may be undefined."""
    try:
        results = program.run(_RULES, lambda value: (value, value), box)
    except ArithmeticError, ValueError:
        return [UNBOUNDED] * len(program.results)
    return [(low, high) if math.isfinite(high - low) else UNBOUNDED for low, high in results]


@cache
def _get_operator_rule(operator: Operator) -> _Rule:
    program = trace_function(operator.function, operator.arity)
    if primitive := program.single_primitive:
        return _RULES[primitive]
    return lambda *arguments: program.run(_RULES, _compute_hull, arguments)[0]


def _compute_hull(*values: float) -> Interval:
    return min(values), max(values)


def _bound_product(a: Interval, b: Interval) -> Interval:
    products = a[0] * b[0], a[0] * b[1], a[1] * b[0], a[1] * b[1]
    return min(products), max(products)


def _bound_quotient(a: Interval, b: Interval) -> Interval:
    if b[0] <= 0 <= b[1]:
        raise ZeroDivisionError
    return _bound_product(a, (1 / b[1], 1 / b[0]))


def _bound_abs(a: Interval) -> Interval:
    return max(0.0, a[0], -a[1]), max(-a[0], a[1])


def _bound_power(a: Interval, b: Interval) -> Interval:
    if a[0] < 0 and b[0] != b[1]:
        raise ValueError
    bases = (*a, 0.0) if a[0] < 0 < a[1] else a
    return _compute_hull(*(math.pow(base, exponent) for base in bases for exponent in b))


def _bound_less(a: Interval, b: Interval) -> Interval:
    return float(a[1] < b[0]), float(a[0] < b[1])


def _bound_not(a: Interval) -> Interval:
    return 1 - a[1], 1 - a[0]


def _bound_not_equal(a: Interval, b: Interval) -> Interval:
    return float(a[1] < b[0] or b[1] < a[0]), float(a[0] < b[1] or b[0] < a[1])


def _bound_maximum(a: Interval, b: Interval) -> Interval:
    return max(a[0], b[0]), max(a[1], b[1])


def _contains_phase(a: Interval, phase: float, period: float) -> bool:
    """Return whether `a` contains ``phase + k * period`` for some integer ``k``."""
    return math.ceil((a[0] - phase) / period) <= math.floor((a[1] - phase) / period)


def _build_monotone_rule(function: Callable[[float], float]) -> _Rule:
    return lambda a: _compute_hull(function(a[0]), function(a[1]))


def _build_sinusoid_rule(function: Callable[[float], float], peak_phase: float) -> _Rule:
    def bound_sinusoid(a: Interval) -> Interval:
        low, high = _compute_hull(*map(function, a))
        return (
            -1.0 if _contains_phase(a, peak_phase + math.pi, math.tau) else low,
            1.0 if _contains_phase(a, peak_phase, math.tau) else high,
        )

    return bound_sinusoid


_MONOTONE_PRIMITIVES = "sqrt exp expm1 log log1p log2 log10 sinh tanh asin acos atan asinh acosh atanh floor ceil"
_RULES: dict[str, _Rule] = {
    **{name: _build_monotone_rule(getattr(math, name)) for name in _MONOTONE_PRIMITIVES.split()},
    # A condition is (1, 1) if it is true on the whole box, (0, 0) if it is false, and otherwise (0, 1).
    "less": _bound_less,
    "greater": lambda a, b: _bound_less(b, a),
    "less_equal": lambda a, b: _bound_not(_bound_less(b, a)),
    "greater_equal": lambda a, b: _bound_not(_bound_less(a, b)),
    "equal": lambda a, b: _bound_not(_bound_not_equal(a, b)),
    "not_equal": _bound_not_equal,
    "logical_and": _bound_product,
    "logical_or": _bound_maximum,
    "logical_not": _bound_not,
    "impulse": lambda a: (0.0, 0.0 if a[0] == a[1] else _IMPULSE_HEIGHT),  # see `differentiate_program`
    "add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "subtract": lambda a, b: (a[0] - b[1], a[1] - b[0]),
    "multiply": _bound_product,
    "divide": _bound_quotient,
    "reciprocal": lambda a: _bound_quotient((1.0, 1.0), a),
    "pow": _bound_power,
    "negative": lambda a: (-a[1], -a[0]),
    "abs": _bound_abs,
    "square": lambda a: _bound_product(_bound_abs(a), _bound_abs(a)),
    "sign": _build_monotone_rule(lambda x: float((x > 0) - (x < 0))),
    "copysign": lambda a, b: _bound_product(_bound_abs(a), (1.0 if b[0] >= 0 else -1.0, -1.0 if b[1] < 0 else 1.0)),
    "hypot": lambda a, b: _compute_hull(*map(math.hypot, _bound_abs(a), _bound_abs(b))),
    "logaddexp": lambda a, b: (max(a[0], b[0]), max(a[1], b[1]) + math.log(2)),
    "atan2": lambda a, b: (-math.pi, math.pi),
    "remainder": lambda a, b: UNBOUNDED if b[0] <= 0 <= b[1] else _compute_hull(0.0, *b),
    "minimum": lambda a, b: (min(a[0], b[0]), min(a[1], b[1])),
    "maximum": _bound_maximum,
    "where": lambda condition, a, b: a if condition[0] else _compute_hull(*a, *b) if condition[1] else b,
    "sin": _build_sinusoid_rule(math.sin, math.pi / 2),
    "cos": _build_sinusoid_rule(math.cos, 0.0),
    "cosh": lambda a: _compute_hull(*map(math.cosh, _bound_abs(a))),
    "tan": lambda a: UNBOUNDED if _contains_phase(a, math.pi / 2, math.pi) else _compute_hull(*map(math.tan, a)),
}
