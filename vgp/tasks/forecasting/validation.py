"""Selection among one-step formulas by rolling-origin validation and a stability test."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from vgp.arrays import Floats, Ints
from vgp.evaluation import Objective
from vgp.expressions import Expression
from vgp.search.description_length import DescriptionLength, compute_node_penalty
from vgp.tasks.forecasting.lags import LagSet
from vgp.tasks.forecasting.recursion import forecast_recursively, select_origins
from vgp.tasks.forecasting.stability import StabilityBounds
from vgp.tasks.regression import RegressionModel

_MAX_SCORED_HORIZON = 48
_STABILITY_ORIGIN_COUNT, _MAX_STABILITY_HORIZON = 64, 200
_MAX_ONE_STEP_ROWS = 20_000  # the most recent are used
_VALIDATION_WEIGHT = 0.25  # low, because the error on a short validation segment has a high variance
_MAX_UNSTABLE_LOSS_RATIO = 1e-4  # an unstable formula's validation loss over that of the best stable formula
_AIC_NATS_PER_NODE = 0.25  # AIC, with four nodes for each coefficient
_SEARCH_NATS_PER_NODE = 4.0  # corrects the selection bias of the search
_MIN_SEARCH_NODE_PENALTY = 0.0012  # the part of that correction that does not decrease with the row count
_UNPENALIZED_SEARCH_SIZE = 9  # a formula of up to this size is too small to overfit by selection
_ROWS_PER_UNPENALIZED_NODE = 4  # lowers that size for a short series


class Candidate(NamedTuple):
    """One formula structure, with two sets of constants.

    Attributes
    ----------
    train_formula : Expression
        Fitted to the steps before the validation segment.
    final_formula : Expression
        Fitted to all steps.
    is_autoregression : bool
        Whether this is the linear baseline, which has no selection bias.
    """

    train_formula: Expression
    final_formula: Expression
    is_autoregression: bool = False


@dataclass(frozen=True, eq=False)
class RollingOriginValidator:
    """Scores formulas by their forecasts of the end of a series.

    Attributes
    ----------
    lags : LagSet
    series : ndarray of shape (step_count, column_count)
    start : int
        The first step of the validation segment.
    horizon : int
    objective : Objective
        The loss, and the target and weight of each step from `lags.max_lag` on.
    """

    lags: LagSet
    series: Floats
    start: int
    horizon: int
    objective: Objective

    @cached_property
    def stability_bounds(self) -> StabilityBounds:
        """The bounds that `is_stable` applies."""
        return StabilityBounds.from_series(self.series[:, 0])

    def build_front(self, candidates: Sequence[Candidate]) -> RegressionModel:
        """Return the Pareto front of size against `compute_score` among the admissible `candidates`.

        A candidate is admissible if it is stable, or if its validation loss is so far below that of every stable one
        that the series itself must be diverging. `candidates` must include a constant.
        """
        scores = {candidate: self.compute_score(candidate) for candidate in candidates}
        ordered = sorted(scores, key=lambda candidate: (candidate.final_formula.size, scores[candidate]))
        is_stable, compute_loss = cache(self.is_stable), cache(self.compute_validation_loss)

        def find_front(max_unstable_loss: float) -> list[Candidate]:
            front, best_score = [], np.inf
            for candidate in ordered:  # the tests are expensive, so they run only for an improvement
                if scores[candidate] < best_score and (
                    is_stable(candidate.final_formula) or compute_loss(candidate.train_formula) < max_unstable_loss
                ):
                    front.append(candidate)
                    best_score = scores[candidate]
            return front

        stable_loss = min(compute_loss(candidate.train_formula) for candidate in find_front(0.0))
        front = find_front(_MAX_UNSTABLE_LOSS_RATIO * stable_loss)
        formulas = tuple(candidate.final_formula for candidate in front)
        front_scores = tuple(scores[candidate] for candidate in front)
        objective, losses = self.objective, np.exp(front_scores) + self._criterion.perfect_loss
        if objective.precisions is not None:  # make the losses estimate the unweighted ones
            losses *= np.mean(1 / objective.precisions)
        losses = objective.loss.transform_mean(losses)
        return RegressionModel(formulas, objective.loss.name, tuple(losses.tolist()), front_scores, chosen=0)

    def compute_score(self, candidate: Candidate) -> float:
        """Estimate the log excess loss on new data, from the validation loss and the penalized one-step error."""
        (X, y), size = self._one_step_data, candidate.final_formula.size
        predictions, rows = candidate.final_formula(X), np.arange(len(self.objective.target))[-len(y) :]
        one_step_loss = self._compute_excess_loss(predictions, rows)
        unpenalized_size = min(_UNPENALIZED_SEARCH_SIZE, len(y) // _ROWS_PER_UNPENALIZED_NODE)
        searched_size = 0 if candidate.is_autoregression else max(0, size - unpenalized_size)
        aic = DescriptionLength(compute_node_penalty(len(y), _AIC_NATS_PER_NODE), len(y))
        search_node_penalty = compute_node_penalty(len(y), _SEARCH_NATS_PER_NODE) + _MIN_SEARCH_NODE_PENALTY
        one_step_score = aic.compute_lengths(one_step_loss, size) + search_node_penalty * searched_size
        validation_score = np.log(self.compute_validation_loss(candidate.train_formula))
        score = _VALIDATION_WEIGHT * validation_score + (1 - _VALIDATION_WEIGHT) * one_step_score
        # Autocorrelated residuals indicate a missing term, whose error grows when the distribution shifts.
        gradients = self.objective.loss.derivative(np, predictions, y) * np.sqrt(self.objective.weights[rows])
        gradients /= np.hypot.reduce(gradients) or 1.0
        autocorrelation = float(gradients[1:] @ gradients[:-1] * (1 - self._criterion.floor / one_step_loss))
        return float(np.nan_to_num(score - np.log1p(-min(autocorrelation**2, 0.9)), nan=np.inf, posinf=np.inf))

    def compute_validation_loss(self, formula: Expression) -> float:
        """Return the geometric mean over lead times of the excess loss, so that long leads do not dominate it."""
        horizon = min(self.horizon, _MAX_SCORED_HORIZON)
        origins = select_origins(self.start, len(self.series), horizon)
        forecasts = forecast_recursively(formula, self.lags, self.series, origins, horizon)
        rows = origins[:, None] + np.arange(horizon) - self.lags.max_lag
        return float(np.exp(np.log(self._compute_excess_loss(forecasts, rows)).mean()))

    def is_stable(self, formula: Expression) -> bool:
        """Return whether long forecasts from origins throughout the series stay within `stability_bounds`."""
        if formula.size == 1 and isinstance(formula.nodes[0], float):
            return True
        origins = select_origins(self.lags.max_lag, len(self.series), 0, _STABILITY_ORIGIN_COUNT)
        horizon = min(_MAX_STABILITY_HORIZON, max(len(self.series), self.horizon))
        return self.stability_bounds.contains(forecast_recursively(formula, self.lags, self.series, origins, horizon))

    @cached_property
    def _one_step_data(self) -> tuple[Floats, Floats]:
        return self.lags.build_training_data(self.series[-self.lags.max_lag - _MAX_ONE_STEP_ROWS :])

    @cached_property
    def _criterion(self) -> DescriptionLength:
        return DescriptionLength.from_objective(self.objective)

    def _compute_excess_loss(self, predictions: Floats, rows: Ints) -> Floats:
        """Return the weighted mean loss of each column above that of exact predictions, plus the rounding error."""
        loss, actual = self.objective.loss, self.objective.target[rows]
        losses = loss.function(np, predictions, actual) - np.nan_to_num(loss.function(np, actual, actual))
        excess: Floats = np.abs(np.average(losses, 0, self.objective.weights[rows])) + self._criterion.floor
        return excess
