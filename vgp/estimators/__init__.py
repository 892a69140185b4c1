"""The scikit-learn estimators."""

from vgp.estimators.base import load
from vgp.estimators.classifier import SymbolicClassifier
from vgp.estimators.dynamics import SymbolicDynamics
from vgp.estimators.forecaster import SymbolicForecaster
from vgp.estimators.regressor import SymbolicRegressor
from vgp.estimators.transformer import SymbolicTransformer
from vgp.tasks.divergence import Diverged

__all__ = [
    "Diverged",
    "SymbolicClassifier",
    "SymbolicDynamics",
    "SymbolicForecaster",
    "SymbolicRegressor",
    "SymbolicTransformer",
    "load",
]
