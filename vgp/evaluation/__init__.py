"""Compute the values, losses and Jacobians of a population on a back end."""

from vgp.evaluation.backend import Backend
from vgp.evaluation.backends import build_evaluator, get_backend
from vgp.evaluation.evaluator import Evaluator, Tape
from vgp.evaluation.functions import evaluate, score
from vgp.evaluation.objective import Objective

__all__ = ["Backend", "Evaluator", "Objective", "Tape", "build_evaluator", "evaluate", "get_backend", "score"]
