"""The built-in operators. Values, kernels, interval bounds and exports are all generated from these definitions."""

import math

from vgp.arrays import Array, Namespace
from vgp.operators.registry import register_builtin


@register_builtin(symbol="+", partials=lambda xp, a, b, out: (1.0, 1.0))
def add(xp: Namespace, a: Array, b: Array) -> Array:
    """Return ``a + b``."""
    return a + b


@register_builtin(symbol="-", partials=lambda xp, a, b, out: (1.0, -1.0))
def sub(xp: Namespace, a: Array, b: Array) -> Array:
    """Return ``a - b``."""
    return a - b


@register_builtin(symbol="*", partials=lambda xp, a, b, out: (b, a))
def mul(xp: Namespace, a: Array, b: Array) -> Array:
    """Return ``a * b``."""
    return a * b


@register_builtin(symbol="/", partials=lambda xp, a, b, out: (1 / b, -out / b))
def div(xp: Namespace, a: Array, b: Array) -> Array:
    """Return ``a / b``, which is not finite where `b` is 0."""
    return a / b


@register_builtin(symbol="**", partials=lambda xp, a, b, out: (b * a ** (b - 1), out * xp.log(a)))
def pow(xp: Namespace, a: Array, b: Array) -> Array:
    """Return ``a**b``, which is NaN for a negative base with a non-integer exponent."""
    return a**b


@register_builtin(partials=lambda xp, a, out: (-1.0,))
def neg(xp: Namespace, a: Array) -> Array:
    """Return ``-a``."""
    return -a


@register_builtin(partials=lambda xp, a, out: (xp.sign(a),))
def abs(xp: Namespace, a: Array) -> Array:
    """Return the absolute value."""
    return xp.abs(a)


@register_builtin(partials=lambda xp, a, out: (2 * a,))
def square(xp: Namespace, a: Array) -> Array:
    """Return ``a**2``."""
    return xp.square(a)


@register_builtin(partials=lambda xp, a, out: (3 * xp.square(a),))
def cube(xp: Namespace, a: Array) -> Array:
    """Return ``a**3``."""
    return xp.square(a) * a


@register_builtin(partials=lambda xp, a, out: (0.5 / out,))
def sqrt(xp: Namespace, a: Array) -> Array:
    """Return the square root, which is NaN for negative `a`."""
    return xp.sqrt(a)


@register_builtin(partials=lambda xp, a, out: (out / (3 * a),))
def cbrt(xp: Namespace, a: Array) -> Array:
    """Return the real cube root, which is defined for negative `a`."""
    return xp.copysign(xp.abs(a) ** (1 / 3), a)


@register_builtin(partials=lambda xp, a, out: (out,))
def exp(xp: Namespace, a: Array) -> Array:
    """Return the exponential."""
    return xp.exp(a)


@register_builtin(partials=lambda xp, a, out: (1 / a,))
def log(xp: Namespace, a: Array) -> Array:
    """Return the natural logarithm, which is NaN for negative `a`."""
    return xp.log(a)


@register_builtin(partials=lambda xp, a, out: (xp.cos(a),))
def sin(xp: Namespace, a: Array) -> Array:
    """Return the sine of `a` in radians."""
    return xp.sin(a)


@register_builtin(partials=lambda xp, a, out: (-xp.sin(a),))
def cos(xp: Namespace, a: Array) -> Array:
    """Return the cosine of `a` in radians."""
    return xp.cos(a)


@register_builtin(partials=lambda xp, a, out: (1 + xp.square(out),))
def tan(xp: Namespace, a: Array) -> Array:
    """Return the tangent of `a` in radians."""
    return xp.tan(a)


@register_builtin(partials=lambda xp, a, out: (1 - xp.square(out),))
def tanh(xp: Namespace, a: Array) -> Array:
    """Return the hyperbolic tangent."""
    return xp.tanh(a)


@register_builtin(partials=lambda xp, a, out: (1 / xp.sqrt(1 - xp.square(a)),))
def asin(xp: Namespace, a: Array) -> Array:
    """Return the inverse sine in radians."""
    return xp.asin(a)


@register_builtin(partials=lambda xp, a, out: (-1 / xp.sqrt(1 - xp.square(a)),))
def acos(xp: Namespace, a: Array) -> Array:
    """Return the inverse cosine in radians."""
    return xp.acos(a)


@register_builtin(partials=lambda xp, a, out: (1 / (1 + xp.square(a)),))
def atan(xp: Namespace, a: Array) -> Array:
    """Return the inverse tangent in radians."""
    return xp.atan(a)


@register_builtin(partials=lambda xp, a, b, out: ((1 + xp.sign(b - a)) / 2, (1 + xp.sign(a - b)) / 2))
def min(xp: Namespace, a: Array, b: Array) -> Array:
    """Return the minimum, which is NaN if either argument is NaN."""
    return xp.minimum(a, b)


@register_builtin(partials=lambda xp, a, b, out: ((1 + xp.sign(a - b)) / 2, (1 + xp.sign(b - a)) / 2))
def max(xp: Namespace, a: Array, b: Array) -> Array:
    """Return the maximum, which is NaN if either argument is NaN."""
    return xp.maximum(a, b)


@register_builtin(partials=lambda xp, a, b, out: (1 / xp.sqrt(1 + xp.square(b)), -out * b / (1 + xp.square(b))))
def aq(xp: Namespace, a: Array, b: Array) -> Array:
    """Return the analytic quotient ``a / sqrt(1 + b**2)``, which has no pole."""
    return a / xp.sqrt(1 + xp.square(b))


@register_builtin(partials=lambda xp, a, b, out: (xp.where(b == 0, 0.0, 1 / b), xp.where(b == 0, 0.0, -out / b)))
def pdiv(xp: Namespace, a: Array, b: Array) -> Array:
    """Return Koza's protected division: ``a / b``, or 1 where `b` is 0."""
    return xp.where(b == 0, 1.0, a / b)


@register_builtin(partials=lambda xp, a, out: (xp.where(a == 0, 0.0, 1 / a),))
def plog(xp: Namespace, a: Array) -> Array:
    """Return Koza's protected logarithm: ``log(abs(a))``, or 0 where `a` is 0."""
    return xp.where(a == 0, 0.0, xp.log(xp.abs(a)))


@register_builtin(partials=lambda xp, a, out: (1 / (a * math.log(10)),))
def log10(xp: Namespace, a: Array) -> Array:
    """Return the base-10 logarithm, which is NaN for negative `a`."""
    return xp.log10(a)
