"""Estimate from leverages how much higher a fitted model's leave-one-out loss is than its training loss."""

import numpy as np

from vgp.arrays import Array, Floats, Mask
from vgp.evaluation import Objective
from vgp.optimization.least_squares import DeviceObjective

_RELATIVE_NOISE_PENALTY = 4  # the factor by which proportional noise must fit better than constant noise to be used
_MAX_RELATIVE_VARIANCE = 1e4  # larger errors are not proportional noise
_MIN_ERROR_FRACTION = 0.05  # of the mean, added to each row, so that a row that is interpolated exactly still counts
_MIN_LEVERAGE_COMPLEMENT = 1e-6  # low enough that a term which fits one outlier increases the estimated loss


def estimate_loo_ratio(objective: DeviceObjective, jacobian: Array, predictions: Array, has_offset: Mask) -> Floats:
    """Return each model's expected loss on a new inlier divided by its training loss."""
    ratios = _compute_press_ratios(objective, jacobian, predictions, has_offset)
    if objective.is_quadratic and objective.objective.precisions is None:
        relative_ratios = _RELATIVE_NOISE_PENALTY * _compute_relative_noise_ratios(objective, predictions)
        if (relative_ratios < ratios).any():
            press_ratios = _compute_press_ratios(_reweight_by_target(objective), jacobian, predictions, has_offset)
            ratios = np.fmin(ratios, relative_ratios * press_ratios)
    elif not objective.loss.curvature:
        ratios = ratios * _compute_inlier_fractions(objective, predictions)
    return np.nan_to_num(ratios, nan=1.0)


def _compute_press_ratios(objective: DeviceObjective, jacobian: Array, predictions: Array, has_offset: Mask) -> Floats:
    """Return the predicted residual sum of squares (PRESS) divided by the residual sum of squares."""
    context, xp = objective.context, objective.context.xp
    curvature_points = predictions if objective.loss.curvature else _floor_residuals(objective, predictions)
    equations = objective.build_normal_equations(jacobian, curvature_points, has_offset)
    hessian_weights = objective.compute_curvatures(curvature_points) * objective.weights
    centered = jacobian - context.to_device(equations.column_means[..., None])
    whitened = context.to_device(equations.compute_whitening_matrices()) @ centered
    offset_leverages = context.to_device(has_offset[:, None]) / xp.sum(hessian_weights, axis=-1, keepdims=True)
    leverages = (xp.sum(xp.square(whitened), axis=1) + offset_leverages) * hessian_weights
    errors = xp.square(objective.compute_standardized_gradients(predictions)) * objective.weights
    errors = errors + _MIN_ERROR_FRACTION * xp.mean(errors, axis=-1, keepdims=True) + 1e-300
    held_out_errors = errors / xp.square(xp.maximum(1 - leverages, _MIN_LEVERAGE_COMPLEMENT))
    return context.to_host(xp.sum(held_out_errors, axis=-1) / xp.sum(errors, axis=-1))


def _floor_residuals(objective: DeviceObjective, predictions: Array) -> Array:
    """Return `predictions` with each residual below the mean absolute residual replaced by that mean.

    The optimum of a loss such as the absolute error interpolates one row per parameter. Reweighted least squares gives
    those rows unbounded weights, and so a leverage of 1, although removing one of them barely changes the fit.
    """
    xp, errors = objective.context.xp, objective.context.xp.abs(predictions - objective.target)
    mean_errors = xp.mean(errors, axis=-1, keepdims=True)
    return xp.where(errors < mean_errors, objective.target + mean_errors, predictions)


def _reweight_by_target(device_objective: DeviceObjective) -> DeviceObjective:
    objective = device_objective.objective
    weights = objective.weights * np.square(np.abs(objective.target).min() / objective.target)
    reweighted = Objective(objective.loss, objective.target, weights / weights.sum())
    return DeviceObjective(device_objective.context, reweighted)


def _compute_relative_noise_ratios(objective: DeviceObjective, predictions: Array) -> Floats:
    """Return the squared error with the likelihood that proportional noise gives these errors, over the actual one."""
    xp, weights, target = objective.context.xp, objective.weights, objective.target
    errors, geometric_mean = xp.square(predictions - target), xp.exp(xp.log(xp.square(target)) @ weights)
    variances = xp.abs(predictions * target)  # with target**2, a prediction of 0 would have a relative error of only 1
    relative_variances = (errors / variances) @ weights
    # Over many orders of magnitude, even a constant would otherwise score as an exact fit.
    relative_variances = xp.where(relative_variances < _MAX_RELATIVE_VARIANCE, relative_variances, xp.inf)
    return objective.context.to_host(relative_variances * geometric_mean / (errors @ weights))


def _compute_inlier_fractions(objective: DeviceObjective, predictions: Array) -> Floats:
    """Return the fraction of a robust loss that is not due to gross outliers, which add the same to every model."""
    context, function, target = objective.context, objective.loss.function, objective.target
    losses = context.to_host(function(context.xp, predictions, target) - function(context.xp, target, target))
    limits, weights = 3 * np.quantile(losses, 0.9, axis=1, keepdims=True), context.to_host(objective.weights)
    fractions: Floats = np.maximum(np.minimum(losses, limits) @ weights / (losses @ weights), 1e-6)
    return fractions
