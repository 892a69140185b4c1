"""The error model of grouped rows.

Under a wrong variance, varying constants absorb the larger errors of some groups and hide them from the residuals. The
variance is therefore selected by the marginal likelihood of fits that are repeated under each candidate.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vgp.arrays import Floats, Mask
from vgp.optimization.mixed_effects import GroupedRows, MixedFit, estimate_covariance, fit_mixed_model
from vgp.optimization.noise_model import MAD_TO_STD, MIN_OUTLIER_STDS, NoiseFit, fit_noise_model
from vgp.search.groups.context import GroupContext, ScoredFit, select_best

_PROPORTIONAL_NATS = 4.0  # the penalty for proportional noise; a constant part adds one nat
_CROSSOVER_QUANTILES = (0.1, 0.5)  # of the magnitudes of the predictions
# Of the median row. A smaller error is that of an approximation, and with a larger one predictions are no weights.
_MIN_RELATIVE_ERROR, _MAX_RELATIVE_ERROR = 3e-4, 0.25
_ROBUST_PASSES, _ROBUST_ITERATIONS = 4, 3
_EXTREME_MARGIN_STDS = 0.5
_MAX_SELECTION_ROWS = 100_000  # with more, the variance is the one that the search selected on its sample


class GroupWeighting(NamedTuple):
    """The weights of an error model."""

    weights: Floats  # 0 for an outlier
    crossover: float = math.inf  # as in `NoiseModel`


def build_initial_weighting(context: GroupContext, is_outlier: Mask) -> GroupWeighting:
    """Return the weights before any fit, with the target in place of the predictions."""
    y = context.rows.y
    return _compute_weighting(context, (y + y.mean()) / 2, math.inf, is_outlier)


@np.errstate(all="ignore")
def infer_weighting(
    context: GroupContext, current: GroupWeighting, fits: Sequence[ScoredFit], allows_proportional: bool
) -> GroupWeighting:
    """Return the error model with the shortest description of one of `fits`, which were fitted under `current`.

    `context` has the weights that the user gave. A loss that implies a variance only has its weights updated.
    """
    rows, fit = context.rows, select_best(fits).fit
    if context.problem.objective.loss.noise_power:
        return apply_error_model(context, fit, math.inf, False)
    selects_variance = allows_proportional and len(rows.y) <= _MAX_SELECTION_ROWS
    crossovers = [math.inf if selects_variance else current.crossover]
    trial_crossovers = [float(np.quantile(np.abs(rows.y), _CROSSOVER_QUANTILES[0]))] if selects_variance else []
    trials = [_fit_robustly(context, fit, each, allows_proportional) for each in crossovers + trial_crossovers]
    robust_fit, noise = min(trials, key=lambda trial: trial[1].nats)
    is_outlier = noise.is_outlier | ~np.isfinite(rows.predict(robust_fit.formula, robust_fit.values))
    if is_outlier.any() or not current.weights.all():  # a robust fit understates the noise, so test the rows again
        weights = apply_error_model(context, robust_fit, noise.model.crossover, is_outlier).weights
        fit = fit_mixed_model(rows.replace_weights(weights), robust_fit, poll=context.poll)
        is_outlier = is_outlier & _assess_residuals(rows, fit, weights, allows_proportional).is_outlier
    predictions = rows.predict(fit.formula, fit.values)
    is_outlier = is_outlier | ~np.isfinite(predictions)
    errors, predictions = np.abs(rows.y - predictions)[~is_outlier], predictions[~is_outlier]
    if selects_variance and np.median(errors / np.abs(predictions)) > _MIN_RELATIVE_ERROR:
        crossovers += np.quantile(np.abs(predictions), _CROSSOVER_QUANTILES).tolist()
        crossovers += [0.0] * bool(np.ptp(np.sign(predictions)) == 0)

    def compute_length(weighting: GroupWeighting) -> float:
        relative_error = float(np.median(errors / np.hypot(weighting.crossover, predictions)))
        if not (np.isfinite(weighting.weights).all() and relative_error < _MAX_RELATIVE_ERROR):
            return math.inf
        weighted = context.replace_weights(weighting.weights)
        length = min(weighted.fit_formula(each.fit).length for each in fits)
        # The less accurate the formula, the more its weighted fit can deviate from the conditional mean.
        penalty = _PROPORTIONAL_NATS + bool(weighting.crossover) + relative_error * len(errors)
        penalty *= weighting.crossover < math.inf
        return length + penalty - float(np.log(weighting.weights[~is_outlier]).sum()) / 2

    candidates = [apply_error_model(context, fit, crossover, is_outlier) for crossover in crossovers]
    return min(candidates, key=compute_length) if len(candidates) > 1 else candidates[0]


def apply_error_model(
    context: GroupContext, fit: MixedFit, crossover: float, is_outlier: Mask | bool
) -> GroupWeighting:
    """Return the weights of `context` divided by the variance at the predictions of `fit`, up to a factor."""
    return _compute_weighting(context, context.rows.predict(fit.formula, fit.values), crossover, is_outlier)


def _compute_weighting(
    context: GroupContext, predictions: Floats, crossover: float, is_outlier: Mask | bool
) -> GroupWeighting:
    weights, loss = np.where(is_outlier, 0, context.rows.weights), context.problem.objective.loss
    if loss.noise_power and loss.curvature:  # iteratively reweighted least squares
        weights *= loss.curvature(np, predictions, context.rows.y)
    elif crossover < math.inf:
        stds = np.where(is_outlier, np.inf, np.hypot(crossover, predictions))
        weights *= np.square(stds.min() / stds)
    return GroupWeighting(weights / weights.max() * context.rows.weights.max(), crossover)


def _fit_robustly(
    context: GroupContext, fit: MixedFit, crossover: float, allows_proportional: bool
) -> tuple[MixedFit, NoiseFit]:
    """Refit with Geman-McClure weights while a row is extreme, and return the error model of the residuals.

    A gross error otherwise moves its group's constants, or inflates the noise so that none appears to vary.
    """
    rows = context.rows
    # The largest of n normal errors is about sqrt(2 log n) standard deviations, so such an error is no outlier.
    extreme_ratio = max(1.0, (math.sqrt(2 * math.log(len(rows.y))) + _EXTREME_MARGIN_STDS) / MIN_OUTLIER_STDS)
    for _ in range(_ROBUST_PASSES):
        predictions = rows.predict(fit.formula, fit.values)
        weights = _compute_weighting(context, predictions, crossover, ~np.isfinite(predictions)).weights
        errors = np.where(weights > 0, np.abs(rows.y - predictions) * np.sqrt(weights), np.inf)
        threshold = MIN_OUTLIER_STDS * MAD_TO_STD * np.median(errors)
        if not 0 < extreme_ratio * threshold < errors.max():
            break
        weights = weights / np.square(1 + np.square(errors / threshold))
        fit = fit_mixed_model(rows.replace_weights(weights), fit, _ROBUST_ITERATIONS, poll=context.poll)
    return fit, _assess_residuals(rows, fit, weights, allows_proportional)


def _assess_residuals(rows: GroupedRows, fit: MixedFit, weights: Floats, allows_proportional: bool) -> NoiseFit:
    """Return the error model of `fit`, which was fitted to `rows` with other `weights`."""
    parameter_count = round(np.nan_to_num(estimate_covariance(rows.replace_weights(weights), fit).parameter_count))
    return fit_noise_model(
        rows.y, rows.predict(fit.formula, fit.values), rows.weights, parameter_count, allows_proportional
    )
