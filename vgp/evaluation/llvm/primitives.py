"""The implementation of each array API function on SIMD vectors."""

import math
import operator
from collections.abc import Callable
from functools import partial

from vgp.evaluation.llvm import elementary
from vgp.evaluation.llvm.vector import SimdVector


def _call_intrinsic(name: str, first: SimdVector, *others: SimdVector) -> SimdVector:
    return first.call_intrinsic(name, *others)


def _call_libm(name: str, first: SimdVector, *others: SimdVector) -> SimdVector:
    return first.call_libm(name, *others)


def _sqrt(x: SimdVector) -> SimdVector:
    return x.call_intrinsic("sqrt")


def _maximum(a: SimdVector, b: SimdVector) -> SimdVector:
    return ((a > b) | (a != a)).where(a, b)


def _minimum(a: SimdVector, b: SimdVector) -> SimdVector:
    return ((a < b) | (a != a)).where(a, b)


def _log1p(x: SimdVector) -> SimdVector:
    total = 1 + x
    rounding_error = ((total > 0) & (total < math.inf)).where((x - (total - 1)) / total, 0)
    return elementary.log(total) + rounding_error


def _logaddexp(a: SimdVector, b: SimdVector) -> SimdVector:
    return _maximum(a, b) + _log1p(elementary.exp((a == b).where(0, -abs(a - b))))


def _remainder(a: SimdVector, b: SimdVector) -> SimdVector:
    truncated = a.call_libm("fmod", b)
    return ((truncated != 0) & ((truncated < 0) ^ (b < 0))).where(truncated + b, truncated)


_LIBM_FUNCTIONS = ("acosh", "asinh", "atan2", "atanh", "cosh", "expm1", "hypot", "log10", "log2", "sinh")

PRIMITIVES: dict[str, Callable[..., SimdVector]] = {
    **{name: partial(_call_libm, name) for name in _LIBM_FUNCTIONS},
    **{name: partial(_call_intrinsic, name) for name in ("ceil", "copysign", "floor", "sqrt")},
    **{name: getattr(elementary, name) for name in ("atan", "cos", "exp", "log", "sin", "tanh")},
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "remainder": _remainder,
    "pow": elementary.power,
    "negative": operator.neg,
    "abs": abs,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "sign": lambda x: (x > 0).where(1, (x < 0).where(-1, abs(x))),
    "maximum": _maximum,
    "minimum": _minimum,
    "log1p": _log1p,
    "logaddexp": _logaddexp,
    "tan": lambda x: elementary.sin(x) / elementary.cos(x),
    "asin": lambda x: elementary.atan(x / _sqrt((1 - x) * (1 + x))),
    "acos": lambda x: 2 * elementary.atan(_sqrt((1 - x) / (1 + x))),
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_not": operator.invert,
    "where": SimdVector.where,
}
