"""Number formatting for pages."""

import math


def format_number(value: float, digits: int = 4) -> str:
    """Return `value` with `digits` significant digits, or with all its integer digits if it is below 1e10."""
    if not math.isfinite(value):
        return "undefined"
    return typeset_number(f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e10 else f"{value:.{digits}g}")


def typeset_number(text: str) -> str:
    """Return the formatted number `text` with Unicode minus signs and without padding in its exponent."""
    mantissa, _, exponent = text.partition("e")
    return (f"{mantissa}e{int(exponent)}" if exponent else mantissa).replace("-", "\N{MINUS SIGN}")
