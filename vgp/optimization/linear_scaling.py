"""Keijzer's linear scaling: the least-squares offset and factor of each tree."""

import numpy as np

from vgp.arrays import Array, Ints, Namespace
from vgp.evaluation import Evaluator, Objective
from vgp.expressions import Store
from vgp.operators import builtin

SCALING_NODES = 4


def apply_linear_scaling(evaluator: Evaluator, objective: Objective, store: Store, roots: Ints) -> Ints:
    """Return the roots of `factor*tree + offset`."""
    target_mean = objective.weights @ objective.target
    centered_objective = Objective(objective.loss, objective.target - target_mean, objective.weights)
    means = evaluator.compute_mean_losses(store, roots, _get_prediction, objective)
    # Centering before squaring avoids cancellation for a tree with a large mean and a small variance.
    centered = store.intern_operations(builtin.sub.code, roots, store.intern_constants(means))
    variances = evaluator.compute_mean_losses(store, centered, _square_prediction, objective)
    factors = evaluator.compute_mean_losses(store, centered, builtin.mul.function, centered_objective) / variances
    offsets = target_mean - factors * means
    resolution = 100 * np.finfo(evaluator.context.precision).eps * np.abs(means)
    is_usable = np.isfinite(offsets) & (np.sqrt(variances) > resolution)
    factor_nodes = store.intern_constants(np.where(is_usable, factors, 0.0))
    products = store.intern_operations(builtin.mul.code, factor_nodes, roots)
    offset_nodes = store.intern_constants(np.where(is_usable, offsets, target_mean))
    return store.intern_operations(builtin.add.code, products, offset_nodes)


def _get_prediction(xp: Namespace, prediction: Array, target: Array) -> Array:
    return prediction


def _square_prediction(xp: Namespace, prediction: Array, target: Array) -> Array:
    return xp.square(prediction)
