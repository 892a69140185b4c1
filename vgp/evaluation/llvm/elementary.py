"""Elementary functions in vector instructions: reduce the argument, then sum a Taylor series.

Numba has vector versions only through Intel's SVML, which its wheels lack and which is for x86 alone. Constants and
series lengths follow from the precision, so the same code serves float32 and float64.
"""

__lazy_modules__ = ["mpmath"]

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache
from itertools import count, takewhile
from typing import Any

import mpmath
import numpy as np

from vgp.evaluation.llvm.vector import SimdVector


def sin(x: SimdVector) -> SimdVector:
    return _flip_sign(_compute_shifted_sine(abs(x), 0.0), x.bitcast_to_int() >> (x.finfo.bits - 1))


def cos(x: SimdVector) -> SimdVector:
    return _compute_shifted_sine(abs(x), 0.5)


def exp(x: SimdVector, small_addend: SimdVector | None = None) -> SimdVector:
    limit = 1.5 * x.finfo.maxexp * math.log(2)  # the result overflows or underflows within this range
    power, reduced = _reduce_exponential((x > limit).where(limit, (x < -limit).where(-limit, x)), small_addend)
    half = power >> 1  # two factors, since one could leave the normal range
    return (reduced + 1) * _build_power_of_two(half, x) * _build_power_of_two(power - half, x)


def tanh(x: SimdVector) -> SimdVector:
    power, reduced = _reduce_exponential(2 * (abs(x) > 20).where(20, abs(x)))
    scale = _build_power_of_two(power, x)
    expm1 = reduced.fma(scale, scale - 1)  # exp(2|x|) - 1
    return (expm1 / (expm1 + 2)).call_intrinsic("copysign", x)


def log(x: SimdVector) -> SimdVector:
    power, mantissa = _split_mantissa(x)
    ratio = (mantissa - 1) / (mantissa + 1)
    high, low = _split_constant("ln2", x.finfo.dtype, 2)
    return _apply_log_special_cases(x, power.fma(high, ratio.fma(2, _add_log_tail(power * low, ratio))))


def power(base: SimdVector, exponent: SimdVector) -> SimdVector:
    """exp(exponent * log|base|), with the logarithm at twice the precision, and C's rules for signs."""
    magnitude = abs(base)
    high, low = _compute_double_word_log(magnitude)
    product = exponent * _apply_log_special_cases(magnitude, high)
    error = exponent.fma(low, exponent.fma(high, -product))
    result = exp(product, (abs(product) < 2 * base.finfo.maxexp).where(error, 0))
    is_integer = exponent.call_intrinsic("rint") == exponent
    is_odd = is_integer & ((exponent * 0.5).call_intrinsic("rint") * 2 != exponent)
    result = ((exponent == 0) | (magnitude == 1) & (exponent == exponent) | (base == 1)).where(1, result)
    result = is_odd.where(result.call_intrinsic("copysign", base), result)
    return ((base < 0) & (magnitude < math.inf) & ~is_integer).where(math.nan, result)


def atan(x: SimdVector) -> SimdVector:
    magnitude, limit = abs(x), math.tan(math.pi / 8)
    is_large, is_small = magnitude > 1 / limit, magnitude < limit
    numerator = is_small.where(magnitude, is_large.where(-1, magnitude - 1))
    reduced = numerator / is_small.where(1, is_large.where(magnitude, magnitude + 1))
    start = is_small.where(0, is_large.where(math.pi / 2, x.broadcast(math.pi / 4)))
    square = reduced * reduced
    angle = (reduced * square).fma(_evaluate_series(square, limit**2, lambda k: (-1) ** (k + 1) / (2 * k + 3)), reduced)
    return (start + angle).call_intrinsic("copysign", x)


def _compute_shifted_sine(magnitude: SimdVector, shift: float) -> SimdVector:
    """Return sin(magnitude + shift*pi) for a non-negative `magnitude`."""
    quotient = magnitude.fma(1 / math.pi, shift).call_intrinsic("rint")
    reduced, unshifted = magnitude, quotient - shift
    for part in _split_constant("pi", magnitude.finfo.dtype, 3):
        reduced = unshifted.fma(-part, reduced)
    is_huge = (magnitude > 2.0 ** (magnitude.finfo.nmant - 6)) & (magnitude < math.inf)
    quotient, reduced = is_huge.select_unlikely(lambda: _reduce_payne_hanek(magnitude, shift), (quotient, reduced))
    square = reduced * reduced
    tail = _evaluate_series(square, 2.6, lambda k: (-1) ** (k + 1) / math.factorial(2 * k + 3))
    return _flip_sign((reduced * square).fma(tail, reduced), _convert_to_integer(quotient))


def _reduce_payne_hanek(magnitude: SimdVector, shift: float) -> tuple[SimdVector, SimdVector]:
    """Payne-Hanek reduction: `magnitude` is an integer times 2**e, so only 2**e / pi modulo 2 matters."""
    finfo, bits = magnitude.finfo, magnitude.bitcast_to_int()
    exponent_bits = magnitude.broadcast(2.0**finfo.nmant).bitcast_to_int()
    integral = ((bits & (1 << finfo.nmant) - 1) | exponent_bits).bitcast_to_float()
    table = _build_reduction_table(finfo.dtype)
    first, *others = (magnitude == magnitude).gather_table_rows("reduction_table", table, bits >> finfo.nmant)
    product = integral * first
    product_modulo_two = (product * 0.5).call_intrinsic("rint").fma(-2, product)
    quotient = product_modulo_two + integral.fma(first, -product) + shift  # without rounding
    nearest = integral.fma(others[0], quotient).call_intrinsic("rint")
    reduced = quotient - nearest
    for part in others:
        reduced = integral.fma(part, reduced)
    high, low = _split_constant("pi", finfo.dtype, 2)
    return nearest, reduced.fma(high, reduced * low)


def _reduce_exponential(x: SimdVector, small_addend: SimdVector | None = None) -> tuple[SimdVector, SimdVector]:
    """The integer n and the small r for which exp(x) is 2**n * (1 + r)."""
    power = (x * (1 / math.log(2))).call_intrinsic("rint")
    high, low = _split_constant("ln2", x.finfo.dtype, 2)
    reduced = power.fma(-high, x)
    reduced = power.fma(-low, reduced) if small_addend is None else reduced + power.fma(-low, small_addend)
    tail = _evaluate_series(reduced, 0.35, lambda k: 1 / math.factorial(k + 2))
    return _convert_to_integer(power), (reduced * reduced).fma(tail, reduced)


def _split_mantissa(x: SimdVector) -> tuple[SimdVector, SimdVector]:
    """The n and the m between sqrt(1/2) and sqrt(2) for which x is 2**n * m."""
    digits, is_subnormal = x.finfo.nmant, x < x.finfo.smallest_normal
    bits = is_subnormal.where(x * 2.0**digits, x).bitcast_to_int()
    power = (bits - x.broadcast(math.sqrt(0.5)).bitcast_to_int()) >> digits
    return is_subnormal.where(power - digits, power).to_float(), (bits - (power << digits)).bitcast_to_float()


def _add_log_tail(addend: SimdVector, ratio: SimdVector) -> SimdVector:
    """addend + log((1 + ratio)/(1 - ratio)) - 2*ratio."""
    square = ratio * ratio
    return (ratio * square).fma(_evaluate_series(square, 0.03, lambda k: 2 / (2 * k + 3), guard_bits=8), addend)


def _compute_double_word_log(x: SimdVector) -> tuple[SimdVector, SimdVector]:
    """Return the logarithm and its rounding error."""
    power, mantissa = _split_mantissa(x)
    numerator, denominator = mantissa - 1, mantissa + 1
    ratio = numerator / denominator
    ratio_error = (ratio.fma(-denominator, numerator) - ratio * (mantissa - (denominator - 1))) / denominator
    ln2_high, ln2_low = _split_constant("ln2", x.finfo.dtype, 2)
    integral = power * ln2_high
    head = integral + 2 * ratio
    tail = (integral - head + 2 * ratio) + power.fma(ln2_low, power.fma(ln2_high, -integral))
    tail = _add_log_tail((2 * ratio_error).fma(ratio.fma(ratio, 1), tail), ratio)
    high = head + tail
    return high, head - high + tail


def _apply_log_special_cases(x: SimdVector, logarithm: SimdVector) -> SimdVector:
    return (x > 0).where((x < math.inf).where(logarithm, x), (x == 0).where(-math.inf, x.broadcast(math.nan)))


def _evaluate_series(
    x: SimdVector, max_argument: float, coefficient: Callable[[int], float], guard_bits: int = 2
) -> SimdVector:
    """Return the sum of coefficient(k) * x**k, truncated where terms are negligible for |x| <= `max_argument`."""
    negligible = float(x.finfo.eps) / 2**guard_bits
    *others, last = takewhile(lambda k: abs(coefficient(k)) * max_argument ** (k + 1) > negligible, count())
    total = x.broadcast(coefficient(last))
    for k in reversed(others):
        total = total.fma(x, coefficient(k))
    return total


def _convert_to_integer(x: SimdVector) -> SimdVector:
    """Convert an integral float to an integer: adding `magic_number` moves it into the low mantissa bits."""
    magic_number = x.broadcast(1.5 * 2.0**x.finfo.nmant)
    return (x + magic_number).bitcast_to_int() - magic_number.bitcast_to_int()


def _build_power_of_two(power: SimdVector, template: SimdVector) -> SimdVector:
    return ((power + int(template.finfo.maxexp - 1)) << int(template.finfo.nmant)).bitcast_to_float()


def _flip_sign(x: SimdVector, parity: SimdVector) -> SimdVector:
    return (x.bitcast_to_int() ^ parity << int(x.finfo.bits - 1)).bitcast_to_float()


def _compute_constant(name: str) -> Fraction:
    with mpmath.workprec(1400):  # the largest exponent, four mantissas, and guard bits
        return Fraction(int(mpmath.ldexp(getattr(mpmath, name), 1390)), 1 << 1390)


@cache
def _split_constant(name: str, dtype: np.dtype[Any], length: int) -> list[float]:
    """Return `length` floats whose sum is the mpmath constant `name`."""
    remainder, parts = _compute_constant(name), []
    for _ in range(length):
        parts.append(float(dtype.type(remainder)))
        remainder -= Fraction(parts[-1])
    return parts


@cache
def _build_reduction_table(dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    """For each exponent field, 2**e / pi modulo 2 in four parts, short enough that sums of their products are exact."""
    finfo = np.finfo(dtype)
    width, table = finfo.nmant - 1, np.zeros((2 * finfo.maxexp, 4), dtype)
    guard_bits = finfo.maxexp
    inverse = int(2 ** (4 * width + guard_bits) / _compute_constant("pi"))
    for field in range(finfo.maxexp, 2 * finfo.maxexp - 1):
        remainder = inverse >> guard_bits - (field - (finfo.maxexp - 1) - finfo.nmant)  # in units of the last part
        for part in reversed(range(4)):
            radix = 1 << width + (part == 0)
            digit = (remainder + radix // 2) % radix - radix // 2
            table[field, part], remainder = math.ldexp(digit, -width * (part + 1)), remainder - digit >> width
    return table
