"""A loss with its target and row weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from vgp.arrays import Array, Floats, Ints
from vgp.errors import InputError, require
from vgp.evaluation.backend import to_host
from vgp.expressions.validation import to_real_array
from vgp.operators import Loss, get_loss
from vgp.operators.links import find_sign_change
from vgp.operators.losses import log_loss
from vgp.random_streams import sample_row_indices

_BLOCK_ROWS = 8192
_MAX_BISECTION_ROWS = 100_000


@dataclass(frozen=True, eq=False)
class Objective:
    loss: Loss
    target: Floats
    weights: Floats  # they sum to 1, so a weighted sum is the mean and overflows only if the mean does
    precisions: Floats | None = None  # the factor of `weights` that is due to unequal noise variances

    @classmethod
    def from_arrays(
        cls,
        loss: str | Loss,
        y: Any,
        sample_weight: Any,
        row_count: int,
        dtype: Any = np.float64,
        convert: Callable[[Array], Array] | None = None,
    ) -> Objective:
        """Validate `y` and `sample_weight`, and convert them by `convert` or else to contiguous host arrays."""
        require(row_count > 0, "X has no rows.")

        def validate_vector(values: Any, name: str) -> Array:
            array = to_real_array(values, name)
            array = convert(array) if convert else np.asarray(to_host(array), dtype, order="C")
            if array.shape != (row_count,):
                raise InputError(f"{name} must have shape ({row_count},), one number per row of X, not {array.shape}.")
            return array

        target = validate_vector(y, "y")
        if sample_weight is None:
            return cls(get_loss(loss), target, np.broadcast_to(np.ones((), dtype) / row_count, row_count))
        weights = validate_vector(sample_weight, "sample_weight")
        require(np.isfinite(weights).all() and weights.min() >= 0, "sample_weight must be finite and not negative.")
        require(weights.any(), "Every sample weight is zero.")
        return cls(get_loss(loss), target, weights / weights.sum())

    @property
    def is_uniform(self) -> bool:
        """Whether `weights` is one value with a stride of 0."""
        return self.weights.strides == (0,)

    @property
    def frequencies(self) -> Floats:
        """The fraction of the observations that each row represents: `weights` without `precisions`."""
        return self.weights if self.precisions is None else self.weights / self.precisions

    def apply_precisions(self, precisions: Floats) -> Objective:
        """Return the objective with `weights` multiplied by these positive reciprocal variances."""
        precisions = precisions / (self.weights @ precisions)
        return Objective(self.loss, self.target, self.weights * precisions, precisions)

    def compute_mean(self, function: Callable[[Floats], Floats]) -> float:
        """Return the weighted mean of `function(target)`, in blocks whose temporaries fit the CPU cache."""
        blocks = (slice(start, start + _BLOCK_ROWS) for start in range(0, len(self.target), _BLOCK_ROWS))
        return sum(float(function(self.target[block]) @ self.weights[block].copy()) for block in blocks)

    @np.errstate(all="ignore")
    def find_best_constant(self) -> float:
        """Return the constant prediction with the lowest loss, such as the weighted median under absolute error.

        Unless it follows from the mean of the target, it is found by bisection on at most 100,000 rows.
        """
        if self.loss.noise_power in (0, 0.5) or self.loss is log_loss:
            shift = self.target[0]  # avoids rounding error if the mean is large relative to the spread
            return float(self.loss.link(shift + self.compute_mean(lambda target: target - shift)))
        sample = self.select_rows(sample_row_indices(len(self.target), _MAX_BISECTION_ROWS))

        def compute_slope(constant: Floats) -> Floats:
            return np.array([sample.compute_mean(lambda target: self.loss.derivative(np, constant, target))])

        ends = self.loss.link(np.array([sample.target.min(), sample.target.max()]))
        return float(find_sign_change(compute_slope, ends.min(keepdims=True), ends.max(keepdims=True))[0])

    def convert_means_to_losses(self, means: Floats) -> Floats:
        """Apply `Loss.transform_mean`, and replace what is not finite by infinity."""
        losses = self.loss.transform_mean(means)
        return np.where(np.isfinite(losses), losses, np.inf)

    def select_rows(self, rows: Ints, probabilities: Floats | float = 1.0) -> Objective:
        """Restrict the objective to `rows`. Their inclusion `probabilities` keep the mean loss unbiased."""
        frequencies = self.frequencies[rows] / probabilities
        selected = Objective(self.loss, self.target[rows], frequencies / frequencies.sum())
        return selected if self.precisions is None else selected.apply_precisions(self.precisions[rows])
