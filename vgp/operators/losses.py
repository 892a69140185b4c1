"""Built-in losses and the loss registry. A formula's loss is the weighted mean of an elementwise function."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from vgp.arrays import Array, Floats, Mask, Namespace
from vgp.errors import InputError, require

type LossFunction = Callable[[Namespace, Array, Array], Array]  # (xp, prediction, target)


@dataclass(frozen=True, eq=False)
class Loss:
    """An elementwise loss and the properties that fitting needs.

    Losses compare by identity and are pickled by name.

    Attributes
    ----------
    name : str
        The name that `get_loss` accepts.
    function : callable
        ``function(xp, prediction, target)``, the loss of each row.
    derivative : callable
        The derivative of `function` with respect to the prediction, with the same signature.
    curvature : callable or None
        The second derivative or a positive approximation of it. If None, fitting uses ``derivative / residual``, which
        is iteratively reweighted least squares.
    transform_mean : callable
        An increasing function from the weighted mean to the reported loss, such as the square root for RMSE.
    link : callable
        The link function, from the mean of the target to the optimal prediction.
    ratio_offset : float
        Added to losses before a search compares them by ratio. Ratios suit noise of unknown variance; for a likelihood
        without a free variance, the offset keeps a relative gain on an already small loss from being overrated.
    target_domain : tuple of (callable, str) or None
        A predicate for valid targets, and its description for error messages. None accepts any finite target.
    noise_power : float or None
        If the loss is weighted least squares, the exponent ``p`` of its noise model, in which the standard deviation is
        proportional to ``prediction**p``.
    """

    name: str
    function: LossFunction
    derivative: LossFunction
    curvature: LossFunction | None = None
    transform_mean: Callable[[Floats], Floats] = np.positive
    link: Callable[[Floats], Floats] = np.positive
    ratio_offset: float = 0.0
    target_domain: tuple[Callable[[Floats], Mask], str] | None = None
    noise_power: float | None = None

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return get_loss, (self.name,)


LOSSES: dict[str, Loss] = {}


def get_loss(name: str | Loss) -> Loss:
    """Look up a registered loss, or build a parameterized one.

    Parameters
    ----------
    name : str or Loss
        A registered name, ``"huber(THRESHOLD)"`` or ``"quantile(LEVEL)"``. A `Loss` is returned unchanged.

    Returns
    -------
    Loss
        The loss with that name.

    Raises
    ------
    InputError
        If `name` is unknown or its parameter is out of range.
    """
    if isinstance(name, Loss):
        return name
    if isinstance(name, str) and name in LOSSES:
        return LOSSES[name]
    if match := re.fullmatch(r"(huber|quantile)\(\s*((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*\)", str(name)):
        return (build_huber_loss if match[1] == "huber" else build_quantile_loss)(float(match[2]))
    choices = ", ".join([*LOSSES, "huber(THRESHOLD)", "quantile(LEVEL)"])
    raise InputError(f"Unknown loss {name!r}. Register it first with @vgp.loss, or choose from: {choices}")


def _register_loss(**fields: Any) -> Callable[[LossFunction], Loss]:
    return lambda function: LOSSES.setdefault(function.__name__, Loss(function.__name__, function, **fields))


@_register_loss(derivative=lambda xp, prediction, target: xp.sign(prediction - target))
def mae(xp: Namespace, prediction: Array, target: Array) -> Array:
    """Return the absolute error."""
    return xp.abs(prediction - target)


@_register_loss(
    derivative=lambda xp, prediction, target: 2 * (prediction - target),
    curvature=lambda xp, prediction, target: 2.0,
    noise_power=0.0,
)
def mse(xp: Namespace, prediction: Array, target: Array) -> Array:
    """Return the squared error."""
    return xp.square(prediction - target)


rmse = LOSSES["rmse"] = replace(mse, name="rmse", transform_mean=np.sqrt)


@_register_loss(
    derivative=lambda xp, prediction, target: 2 * (prediction / target - 1) / target,
    curvature=lambda xp, prediction, target: 2 / xp.square(target),
    transform_mean=np.sqrt,
    target_domain=(lambda target: target != 0, "not zero"),
    noise_power=1.0,
)
def relative(xp: Namespace, prediction: Array, target: Array) -> Array:
    """Return the squared relative error."""
    return xp.square((prediction - target) / target)


@_register_loss(
    derivative=lambda xp, prediction, target: 2 - 2 * target / prediction,
    # The Fisher information, which unlike the observed information is positive at a count of 0.
    curvature=lambda xp, prediction, target: 2 / prediction,
    target_domain=(lambda target: target >= 0, "not negative"),
    noise_power=0.5,
)
def poisson(xp: Namespace, prediction: Array, target: Array) -> Array:
    """Return the Poisson deviance. `prediction` is the expected count, not its logarithm."""
    error = (prediction - target) / target
    # square(sqrt(prediction)) makes a negative prediction NaN.
    return 2 * xp.where(target == 0, xp.square(xp.sqrt(prediction)), target * (error - xp.log1p(error)))


@cache
def build_huber_loss(threshold: float) -> Loss:
    """Return the Huber loss: half the squared error up to an absolute error of `threshold`, and linear beyond it."""
    require(0 < threshold < math.inf, f"The Huber threshold must be positive and finite, not {threshold}.")

    def compute_loss(xp: Namespace, prediction: Array, target: Array) -> Array:
        error = xp.abs(prediction - target)
        clipped_error = xp.minimum(error, threshold)
        return clipped_error * (error - 0.5 * clipped_error)

    return Loss(
        f"huber({threshold!r})",
        compute_loss,
        derivative=lambda xp, prediction, target: xp.minimum(xp.maximum(prediction - target, -threshold), threshold),
        curvature=lambda xp, prediction, target: threshold / xp.maximum(xp.abs(prediction - target), threshold),
    )


@cache
def build_quantile_loss(level: float) -> Loss:
    """Return the pinball loss, which is minimal when the fraction `level` of the targets is below the prediction."""
    require(0 < level < 1, f"The quantile level must be between 0 and 1, not {level}.")
    return Loss(
        f"quantile({level!r})",
        lambda xp, prediction, target: xp.maximum(level * (target - prediction), (1 - level) * (prediction - target)),
        derivative=lambda xp, prediction, target: xp.sign(prediction - target) / 2 + (0.5 - level),
    )


LOSSES["huber"] = replace(build_huber_loss(1.0), name="huber")  # a fit estimates the threshold from the residuals
LOSSES["quantile"] = replace(build_quantile_loss(0.5), name="quantile")


def _compute_log_loss_curvature(xp: Namespace, log_odds: Array, target: Array) -> Array:
    """Return the second derivative plus up to 1e-4, which bounds the Newton step of a misclassified row.

    A row with a smaller gradient adds less, since the many easy rows of a large class would damp every step.
    """
    half_tanh = 0.5 * xp.tanh(0.5 * log_odds)
    return (0.25 - xp.square(half_tanh)) + xp.minimum(xp.abs(half_tanh + (0.5 - target)) + 1e-12, 1e-4)


@_register_loss(
    derivative=lambda xp, log_odds, target: 0.5 * xp.tanh(0.5 * log_odds) + (0.5 - target),
    curvature=_compute_log_loss_curvature,
    link=lambda probability: np.log(probability / (1 - probability)),
    ratio_offset=0.1,
)
def log_loss(xp: Namespace, log_odds: Array, target: Array) -> Array:
    """Return the binary cross-entropy. `target` is 1 for the class, 0 for other classes, or a probability."""
    magnitude = xp.abs(log_odds)  # logaddexp is equivalent, but several times slower in NumPy
    return xp.log1p(xp.exp(-magnitude)) + (0.5 * (magnitude + log_odds) - target * log_odds)
