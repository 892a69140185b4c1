"""Operators and losses, each defined once against the array API."""

from vgp.operators import builtin
from vgp.operators.custom import loss, operator
from vgp.operators.losses import LOSSES, Loss, get_loss
from vgp.operators.registry import ARITY, CONSTANT, OPERATORS, VARIABLE, Operator, get_operator

__all__ = [
    "ARITY",
    "CONSTANT",
    "LOSSES",
    "OPERATORS",
    "VARIABLE",
    "Loss",
    "Operator",
    "builtin",
    "get_loss",
    "get_operator",
    "loss",
    "operator",
]
