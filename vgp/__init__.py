"""Symbolic regression by vectorized genetic programming."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vgp.errors import ExtrapolationWarning, InputError
    from vgp.estimators import (
        Diverged,
        SymbolicClassifier,
        SymbolicDynamics,
        SymbolicForecaster,
        SymbolicRegressor,
        SymbolicTransformer,
        load,
    )
    from vgp.evaluation import evaluate, score
    from vgp.expressions import Expression, Population
    from vgp.operators import loss, operator
    from vgp.optimization.functions import Scorer, fit_constants
    from vgp.search import GP, GPAES, Constraints, Terms, Units, Variation

__all__ = [
    "GP",
    "GPAES",
    "Constraints",
    "Diverged",
    "Expression",
    "ExtrapolationWarning",
    "InputError",
    "Population",
    "Scorer",
    "SymbolicClassifier",
    "SymbolicDynamics",
    "SymbolicForecaster",
    "SymbolicRegressor",
    "SymbolicTransformer",
    "Terms",
    "Units",
    "Variation",
    "evaluate",
    "fit_constants",
    "load",
    "loss",
    "operator",
    "score",
]

# Lowest layer first, so that a name imports no layer above its own. Importing scikit-learn takes about a second.
_LAYERS = ("errors", "operators", "expressions", "evaluation", "optimization.functions", "search", "estimators")


def __getattr__(name: str) -> Any:
    for layer in _LAYERS if name in __all__ else ():
        if hasattr(module := import_module(f"vgp.{layer}"), name):
            return globals().setdefault(name, getattr(module, name))
    raise AttributeError(f"module 'vgp' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
