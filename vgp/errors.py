"""The exception for invalid user input, the checks that raise it, and the warning about extrapolation."""

from numbers import Integral, Real


class InputError(ValueError):
    """Raised for invalid data, settings or formula text.

    The message names the cause. The command line prints it without a traceback.
    """


class ExtrapolationWarning(UserWarning):
    """Warns that an estimator predicts rows far outside the range of its training data.

    A value is far outside if it exceeds the range of its column by more than a quarter of that range. Only the columns
    that a formula uses count.
    """


def require(condition: object, message: str) -> None:
    """Raise `InputError` with `message` unless `condition` is true."""
    if not condition:
        raise InputError(message)


def require_range(options: object, low: float, high: float, *names: str, allow_none: bool = False) -> None:
    """Check that attributes of `options` lie in a closed interval.

    Parameters
    ----------
    options : object
        The object whose attributes are checked.
    low, high : int or float
        The inclusive bounds. If `low` is an int, the attributes must be integers.
    *names : str
        The attribute names.
    allow_none : bool, default=False
        Whether None is a valid value.

    Raises
    ------
    InputError
        If an attribute has the wrong type or is out of range.
    """
    number_type, type_name = (Integral, "an integer") if isinstance(low, int) else (Real, "a number")
    for name in names:
        value = getattr(options, name)
        is_valid = allow_none if value is None else isinstance(value, number_type) and low <= float(value) <= high
        require(is_valid, f"{name} must be {type_name} from {low:,} to {high:,}, not {value!r}.")
