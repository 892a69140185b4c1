"""Gauss-Newton normal equations for a batch of models under any loss. For squared error, one step is exact."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from vgp.arrays import Array, Floats, Mask, Namespace
from vgp.evaluation import Objective
from vgp.evaluation.context import ExecutionContext
from vgp.operators import Loss

RIDGE = 1e-14  # added to a unit diagonal, since one singular matrix would fail the whole batch


class NormalEquations(NamedTuple):
    """Each model's loss to second order in the coefficients of some columns, with the offset eliminated."""

    gram: Floats  # (models, columns, columns)
    negative_gradient: Floats  # (models, columns)
    column_means: Floats  # (models, columns): the decrease of the offset per unit of each coefficient
    offset_step: Floats  # (models,)

    def solve(self, damping: Floats | float = 0.0) -> tuple[Floats, Floats]:
        """Return the steps of the coefficients and of the offset. A zero or non-finite column gets a step of 0."""
        gram, scales = self._scale_to_unit_diagonal(damping)
        step = scales * np.linalg.solve(gram, np.where(scales, self.negative_gradient * scales, 0.0)[..., None])[..., 0]
        return step, self.offset_step - np.where(scales, step * self.column_means, 0.0).sum(axis=1)

    def compute_whitening_matrices(self) -> Floats:
        """Return the matrices that make each model's columns orthonormal."""
        gram, scales = self._scale_to_unit_diagonal(1e-10)
        return np.linalg.inv(np.linalg.cholesky(gram)) * scales[:, None, :]

    def _scale_to_unit_diagonal(self, damping: Floats | float) -> tuple[Floats, Floats]:
        """Return the scaled and damped Gram matrices, and the column scales, which are 0 for an unusable column."""
        squares = np.diagonal(self.gram, axis1=1, axis2=2)
        is_usable = (squares > 1e-290) & (squares < 1e290) & np.isfinite(self.negative_gradient)
        scales = np.where(is_usable, squares**-0.5, 0.0)
        scaled_gram = self.gram * scales[:, :, None] * scales[:, None, :]
        gram = np.where(is_usable[:, :, None] & is_usable[:, None, :], scaled_gram, 0.0)
        diagonal = np.arange(gram.shape[1])
        gram[:, diagonal, diagonal] = 1 + RIDGE + damping
        return gram, scales


@lru_cache
def build_curvature_function(loss: Loss, precision: str) -> Callable[..., Array]:
    """Return (xp, prediction, target, mean_absolute_error) -> the Gauss-Newton weight of each row.

    For a loss without a curvature, this is the weight of iteratively reweighted least squares.
    """
    smallest_normal = float(np.finfo(precision).smallest_normal)

    def compute_curvature(xp: Namespace, prediction: Array, target: Array, mean_absolute_error: Array) -> Array:
        if loss.curvature:
            return loss.curvature(xp, prediction, target)
        error = xp.maximum(xp.abs(prediction - target), 1e-4 * mean_absolute_error + smallest_normal)
        return xp.abs(loss.derivative(xp, prediction, target)) / error

    return compute_curvature


class DeviceObjective:
    """An objective whose target and weights are on the device. Predictions have shape (models, rows)."""

    def __init__(self, context: ExecutionContext, objective: Objective) -> None:
        self.context, self.objective, self.loss = context, objective, objective.loss
        self.target, self.weights = context.to_device(objective.target), context.to_device(objective.weights.copy())
        self._curvature = build_curvature_function(self.loss, context.precision)
        self.is_quadratic = isinstance(self.compute_curvatures(self.target), float)
        self._is_unweighted = self.is_quadratic and bool((objective.weights == objective.weights[0]).all())

    def compute_mean_losses(self, predictions: Array) -> Floats:
        """Return the weighted means before `Loss.transform_mean`; infinity where not finite."""
        means = self.context.to_host(self.loss.function(self.context.xp, predictions, self.target) @ self.weights)
        return np.where(np.isfinite(means), means, np.inf)

    def compute_gradients(self, predictions: Array) -> Array:
        return self.loss.derivative(self.context.xp, predictions, self.target)

    def compute_curvatures(self, predictions: Array) -> Array:
        xp, needs_mean = self.context.xp, self.loss.curvature is None
        mean_errors = xp.mean(xp.abs(predictions - self.target), axis=-1, keepdims=True) if needs_mean else None
        return self._curvature(xp, predictions, self.target, mean_errors)

    def compute_standardized_gradients(self, predictions: Array) -> Array:
        """Return the gradients, scaled to equal variances if the loss has a variance function."""
        gradients = self.compute_gradients(predictions)
        return (
            gradients / self.context.xp.sqrt(self.compute_curvatures(predictions))
            if self.loss.noise_power
            else gradients
        )

    def build_normal_equations(self, columns: Array, predictions: Array, has_offset: Mask) -> NormalEquations:
        """`columns` is (models, columns, rows). Centering them first avoids cancellation for inputs like timestamps."""
        context, xp = self.context, self.context.xp
        negative_gradients = -self.compute_gradients(predictions) * self.weights
        hessian_weights = self.compute_curvatures(predictions) * self.weights
        offset_scales = context.to_device(has_offset) / xp.sum(hessian_weights, axis=-1)
        means = (columns @ hessian_weights[..., None]) * offset_scales[:, None, None]
        centered = columns - means if has_offset.any() else columns
        if self._is_unweighted:
            gram = (centered @ centered.mT) * hessian_weights[0]
        else:
            gram = (centered * hessian_weights[..., None, :]) @ centered.mT
        right_sides = (centered @ negative_gradients[..., None])[..., 0]
        offset_steps = xp.sum(negative_gradients, axis=-1) * offset_scales
        return NormalEquations(*map(context.to_host, (gram, right_sides, means[..., 0], offset_steps)))

    def estimate_effective_row_counts(self, predictions: Array) -> Floats:
        """Return 6 times Kish's effective sample size of the squared gradients, which is low if few rows dominate."""
        xp, errors = self.context.xp, self.context.xp.abs(self.compute_standardized_gradients(predictions))
        errors = xp.square(errors / xp.max(errors, axis=-1, keepdims=True)) * self.weights
        sample_sizes = self.context.to_host(xp.sum(errors, axis=-1) ** 2 / xp.vecdot(errors, errors))
        return np.nan_to_num(6 * sample_sizes, nan=np.inf)
