"""The `Operator` record and the process-wide operator registry."""

from collections.abc import Callable
from dataclasses import dataclass
from inspect import signature
from typing import Any

import numpy as np

from vgp.arrays import Array
from vgp.errors import InputError, require

type Definition = Callable[..., Array]  # (xp, *arguments)
type Partials = Callable[..., tuple[Array, ...]]  # (xp, *arguments, result) -> one derivative per argument

# A node's code identifies its leaf type or operator. Codes are valid in one process only; saved files use names.
VARIABLE, CONSTANT = 0, 1
CODE_COUNT = 256


@dataclass(frozen=True, eq=False)
class Operator:
    """A unary or binary elementwise function that formulas can use.

    Operators compare by identity and are pickled by name.

    Attributes
    ----------
    name : str
        The name in formulas and saved files.
    code : int
        The node code in a `Store`.
    arity : int
        The number of arguments, 1 or 2.
    function : callable
        ``function(xp, *arguments)`` computes the result with the array API namespace ``xp``.
    partials : callable
        ``partials(xp, *arguments, result)`` returns the partial derivative with respect to each argument.
    symbol : str or None
        The infix symbol, if there is one.
    """

    name: str
    code: int
    arity: int
    function: Definition
    partials: Partials
    symbol: str | None

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        self.require_current()
        return get_operator, (self.name,)

    def require_current(self) -> None:
        """Raise `InputError` if `name` was registered again, because loading would then use the new definition."""
        message = f"Operator {self.name!r} has been redefined since this formula was created, so it cannot be saved."
        require(OPERATORS_BY_NAME.get(self.name) is self, message)


OPERATORS: dict[int, Operator] = {}  # by code, including operators whose name was registered again
OPERATORS_BY_NAME: dict[str, Operator] = {}  # by name and by symbol
ARITY = np.zeros(CODE_COUNT, np.intp)  # by code
_ALIASES = {"^": "**", "ln": "log", "arcsin": "asin", "arccos": "acos", "arctan": "atan"}


def get_arity(function: Definition) -> int:
    """Return the number of parameters of `function` after ``xp``."""
    return len(signature(function).parameters) - 1


def register_operator(function: Definition, partials: Partials, symbol: str | None = None) -> Operator:
    """Register an operator under ``function.__name__``, without validating its definition.

    Parameters
    ----------
    function, partials, symbol
        The attributes of the `Operator`.

    Returns
    -------
    Operator
        The new operator, with the next unused code.
    """
    code = CONSTANT + 1 + int(np.count_nonzero(ARITY))
    require(code < CODE_COUNT, f"No more than {len(OPERATORS)} operators can be registered.")
    operator = OPERATORS[code] = Operator(function.__name__, code, get_arity(function), function, partials, symbol)
    OPERATORS_BY_NAME[operator.name] = OPERATORS_BY_NAME[symbol or operator.name] = operator
    ARITY[code] = operator.arity
    return operator


def register_builtin(*, partials: Partials, symbol: str | None = None) -> Callable[[Definition], Operator]:
    """Return `register_operator` as a decorator. Explicit `partials` reuse the result; derived ones recompute it."""
    return lambda function: register_operator(function, partials, symbol)


def get_operator(name: str | Operator) -> Operator:
    """Look up a registered operator.

    Parameters
    ----------
    name : str or Operator
        A name, a symbol or an alias such as ``"ln"``. An `Operator` is returned unchanged.

    Returns
    -------
    Operator
        The most recently registered operator with that name.

    Raises
    ------
    InputError
        If no operator matches.
    """
    if isinstance(name, Operator):
        return name
    for key in (name, _ALIASES.get(name)) if isinstance(name, str) else ():
        if key in OPERATORS_BY_NAME:
            return OPERATORS_BY_NAME[key]
    choices = " ".join(dict.fromkeys(operator.symbol or operator.name for operator in OPERATORS_BY_NAME.values()))
    raise InputError(f"Unknown operator {name!r}. Choose from: {choices}. In Python, @vgp.operator adds others.")
