"""Data without groups, derived from grouped rows, for the algorithms that fit one curve."""

import math
from dataclasses import replace

import numpy as np

from vgp.arrays import Floats
from vgp.evaluation import Objective
from vgp.operators.losses import mse
from vgp.optimization.mixed_effects import GroupedRows, MixedFit
from vgp.search.algorithm import Problem
from vgp.search.groups.context import GroupContext


def align_groups(rows: GroupedRows, fit: MixedFit, crossover: float) -> Floats:
    """Return a target and weights without groups: the population's curve plus the residual of each row."""
    predictions = rows.predict(fit.formula, fit.values)
    population = rows.predict(fit.formula, np.broadcast_to(fit.means, fit.values.shape))
    scales = np.hypot(crossover, population) / np.hypot(crossover, predictions) if crossover < math.inf else 1.0
    aligned = np.array([population + scales * (rows.y - predictions), rows.weights / np.square(scales)])
    return aligned if np.isfinite(aligned).all() else np.array([rows.y, rows.weights])


def build_pooled_problem(context: GroupContext, pooled_data: Floats) -> Problem:
    """Return the problem of the subsearch. It is cached, because it holds the subsearch's evaluators."""
    problem, (target, weights) = context.problem, pooled_data
    if problem.cache.get("pooled_problem", (None,))[0] is not pooled_data:
        rows = np.flatnonzero(weights)
        objective = Objective.from_arrays(mse, target[rows], np.ones(len(rows)), len(rows))
        objective = objective.apply_precisions(weights[rows]) if np.ptp(weights[rows]) else objective
        pooled = replace(problem, X=context.rows.X[rows], objective=objective, cache={})
        problem.cache["pooled_problem"] = pooled_data, pooled
    pooled_problem: Problem = problem.cache["pooled_problem"][1]
    return pooled_problem
