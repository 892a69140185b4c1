"""Transformations of the target under which a formula that is not a sum becomes one."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vgp.arrays import Floats
from vgp.evaluation import Objective
from vgp.expressions.population import TreeBuilder
from vgp.operators import builtin as op
from vgp.operators.losses import mse


class TargetTransform(NamedTuple):
    """An invertible function of the target `y`."""

    name: str
    forward: Callable[[Floats], Floats]
    inverse_derivative: Callable[[Floats], Floats]  # of y with respect to forward(y), as a function of y
    invert_formulas: Callable[[TreeBuilder], TreeBuilder]  # from formulas for forward(y) to formulas for ±y
    is_applicable: Callable[[Floats], bool]
    root_degree: int = 0  # 2 if y is a square root of forward(y), and so on; 0 if forward is not an even power

    def build_objective(self, target: Floats, weights: Floats, noise_levels: Floats) -> Objective:
        """Return weighted least squares on the transformed `target`.

        To first order it is the relative error of `target`, or the absolute error where ``abs(target)`` is below
        `noise_levels`. A row on which the transform is not finite gets zero weight.
        """
        transformed = self.forward(target)
        weights = weights * (self.inverse_derivative(target) / np.hypot(target, noise_levels)) ** 2
        is_finite = np.isfinite(transformed) & np.isfinite(weights)
        weights = np.where(is_finite, weights, 0.0)
        return Objective(mse, np.where(is_finite, transformed, 0.0), weights / weights.sum())


def _has_one_sign(target: Floats) -> bool:
    """Allow for noise on values near zero."""
    return bool(min(target.max(), -target.min()) < 0.1 * np.sqrt(np.mean(target**2)))


def _is_angle(target: Floats) -> bool:
    return bool(0.1 < np.abs(target).max() <= np.pi / 2)


def _is_logarithm(target: Floats) -> bool:
    return bool(np.ptp(target) > 0.1 and np.abs(target).max() < 100)


IDENTITY = TargetTransform("identity", lambda y: y, np.ones_like, lambda f: f, lambda _: True)
LOG = TargetTransform(
    "log", lambda y: np.log(np.abs(y)), lambda y: y, lambda f: f.apply_operator(op.exp), _has_one_sign
)
# For `solve_product`, which exponentiates its own results and whose factors may change sign.
LOG_MAGNITUDE = IDENTITY._replace(name="log_magnitude", forward=LOG.forward, inverse_derivative=LOG.inverse_derivative)
RECIPROCAL = TargetTransform("reciprocal", np.reciprocal, lambda y: -(y**2), lambda f: 1.0 / f, lambda _: True)
SQUARE = TargetTransform("square", np.square, lambda y: 0.5 / y, lambda f: f.apply_operator(op.sqrt), _has_one_sign, 2)
INVERSE_SQUARE = TargetTransform(
    "inverse_square",
    lambda y: y**-2.0,
    lambda y: -(y**3) / 2,
    lambda f: 1.0 / f.apply_operator(op.sqrt),
    _has_one_sign,
    -2,
)
FOURTH_POWER = TargetTransform(
    "fourth_power", lambda y: y**4, lambda y: y**-3.0 / 4, lambda f: f**0.25, _has_one_sign, 4
)
EXP = TargetTransform("exp", np.exp, lambda y: np.exp(-y), lambda f: f.apply_operator(op.log), _is_logarithm)
SINE = TargetTransform("sine", np.sin, lambda y: 1 / np.cos(y), lambda f: f.apply_operator(op.asin), _is_angle)
TANGENT = TargetTransform("tangent", np.tan, lambda y: np.cos(y) ** 2, lambda f: f.apply_operator(op.atan), _is_angle)
