"""The weighted least-squares problem of an error model, and the selection of that model together with a formula."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from vgp.arrays import Floats, Ints, Mask, take_rows
from vgp.expressions import Expression, Population
from vgp.expressions.postfix import find_used_columns, get_constants
from vgp.operators import builtin
from vgp.optimization.noise_model import (
    ACCURATE_TYPICAL_ERROR,
    OUTLIER_MAGNITUDE_NATS,
    PENALTY_NATS,
    NoiseFit,
    NoiseModel,
    compute_typical_error,
    fit_noise_model,
)
from vgp.random_streams import sample_row_indices
from vgp.search.algorithm import Problem
from vgp.search.description_length import NATS_PER_NODE
from vgp.search.extreme_rows import MAX_SHORT_TABLE_ROWS, get_extreme_rows
from vgp.search.leverage import compute_leverages
from vgp.search.sampling import INITIAL_SAMPLE_ROWS

_MIN_PRECISION = 1e-300  # relative to the largest
_SPIKE_WIDTH, _MAX_SPIKE_ROWS = 0.25, 20  # a spike loses most of its height within this fraction of the row spacing
_ROBUST_CANDIDATE_COUNT = 2
INTERPOLATION_LEVERAGE = 0.9
_USELESS_TYPICAL_ERROR = 0.5  # a median relative error


class RowWeighting(NamedTuple):
    """The rows that a fit excludes, and the variance ``crossover**2 + formula**2`` of the others, up to a factor."""

    outliers: Ints
    crossover: float = math.inf  # infinity for constant noise
    formula: Expression | None = None  # None takes the target for the prediction
    is_reciprocal: bool = False  # whether the search fits the reciprocal of the target

    def compute_precisions(self, problem: Problem) -> Floats:
        """Return the relative precision of each row, which is 0 for an outlier."""
        precisions = np.ones(len(problem.X))
        if self.crossover < math.inf:
            magnitudes = np.abs(problem.objective.target)
            if self.formula is not None:  # the lower bound keeps a prediction near 0 from dominating the fit
                magnitudes = np.fmax(np.abs(self.formula(problem.X)), magnitudes / 3)
            stds = np.hypot(self.crossover, magnitudes)
            stds[self.outliers] = np.inf
            precisions = np.maximum(np.square(stds.min() / stds), _MIN_PRECISION)
        precisions[self.outliers] = 0
        return precisions

    def build_problem(self, problem: Problem) -> Problem:
        """Return `problem` without the outliers and with the precisions as weights. The last result is cached."""
        if problem.cache.get("weighted", (None,))[0] is not self:
            precisions = self.compute_precisions(problem)
            rows = np.flatnonzero(precisions)
            objective = problem.objective.select_rows(rows)
            objective = objective.apply_precisions(precisions[rows]) if self.crossover < math.inf else objective
            X = take_rows(problem.X, rows) if len(self.outliers) else problem.X
            problem.cache["weighted"] = self, replace(problem, X=X, objective=objective, cache={})
        weighted: Problem = problem.cache["weighted"][1]
        return weighted


@dataclass(frozen=True, eq=False)
class NoiseEvidence:
    """A formula, its predictions on all rows, and the error model of its residuals."""

    formula: Expression
    predictions: Floats
    fit: NoiseFit
    nats: float  # the description length of the formula and of the residuals

    @cached_property
    def weighting(self) -> RowWeighting:
        return RowWeighting(np.flatnonzero(self.fit.is_outlier), self.fit.model.crossover, self.formula)


def assess_formulas(problem: Problem, formulas: Iterable[Expression], allows_proportional: bool) -> list[NoiseEvidence]:
    """Fit an error model to the residuals of each of `formulas` on all rows."""
    objective, assessments = problem.objective, []
    weights = objective.weights if np.ptp(objective.weights) else None
    for formula in formulas:
        predictions, parameter_count = formula(problem.X), len(get_constants(formula.nodes))
        fit = fit_noise_model(objective.target, predictions, weights, parameter_count, allows_proportional)
        nats = fit.nats + NATS_PER_NODE * formula.size  # the larger penalty of a long table would favor outliers
        nats += parameter_count**2 / max(1, len(predictions) - parameter_count - 1)  # as in AICc
        nats += _compute_spike_nats(problem, formula, predictions, fit.is_outlier) - _compute_implied_nats(problem, fit)
        nats += _compute_interpolation_nats(problem, formula, fit.is_outlier)
        assessments.append(NoiseEvidence(formula, predictions, fit, nats))
    return assessments


def _compute_implied_nats(problem: Problem, fit: NoiseFit) -> float:
    """Return the part of `fit.nats` that the table implies.

    That is the index of each suspect row. An implausible input also implies that its row may have any error, and if
    every outlier has one, that there are outliers.
    """
    if not fit.is_outlier.any():
        return 0.0
    implausible_count, suspect_count, _ = (int(fit.is_outlier[rows].sum()) for rows in get_extreme_rows(problem))
    nats = suspect_count * (1 - math.log(fit.model.outlier_fraction)) + implausible_count * OUTLIER_MAGNITUDE_NATS
    return nats + PENALTY_NATS * (implausible_count == int(fit.is_outlier.sum()))


def _compute_interpolation_nats(problem: Problem, formula: Expression, is_outlier: Mask) -> float:
    """Return the cost of the rows of a short table that `formula` interpolates, and so could not predict."""
    if len(problem.X) > MAX_SHORT_TABLE_ROWS:
        return 0.0
    leverages = compute_leverages(formula, problem.X[~is_outlier], problem.objective.weights[~is_outlier])
    return float(-np.log(np.clip((1 - leverages) / (1 - INTERPOLATION_LEVERAGE), 1e-3, 1)).sum())


def _compute_spike_nats(problem: Problem, formula: Expression, predictions: Floats, is_outlier: Mask) -> float:
    """Return the cost of the suspect rows that `formula` fits with a spike much narrower than the spacing of the rows.

    The constants of such a spike encode the row's index and target, so they cost as much as an outlier does. So does
    an `abs` that hides the wrong sign of an input.
    """
    X, target, suspects = problem.X, problem.objective.target, get_extreme_rows(problem).suspect
    if not len(rows := suspects[~is_outlier[suspects]][:_MAX_SPIKE_ROWS]):
        return 0.0
    sample = np.setdiff1d(sample_row_indices(len(X), INITIAL_SAMPLE_ROWS), rows)
    columns, center = find_used_columns(formula.nodes), np.median(target[sample])
    table = X[sample][:, columns]
    scales = np.where(np.ptp(table, axis=0) > 0, np.ptp(table, axis=0), 1.0)
    neighbors = [sample[np.abs((table - X[row, columns]) / scales).sum(axis=1).argmin()] for row in rows]
    heights = np.abs(target[rows] - center)
    steps = _SPIKE_WIDTH * (X[neighbors] - X[rows])  # taken both ways, since steep growth also falls on one side
    is_spike = np.maximum(*(np.abs(formula(X[rows] + step) - center) for step in (steps, -steps))) < heights / 4
    is_spike |= (builtin.abs in formula.nodes) & ((X[rows][:, columns] < 0) & (table > 0).all(axis=0)).any(axis=1)
    typical_error = np.median(np.abs(predictions - target)[sample]) + 1e-12 * heights
    return float(np.nansum(np.log(len(X) * np.fmax(heights / typical_error, 1))[is_spike]))


def select_robust_candidates(problem: Problem, formulas: Population) -> list[Expression]:
    """Return the best of `formulas` by the mean log of their errors, which assumes no error model."""
    rows = sample_row_indices(len(problem.X), INITIAL_SAMPLE_ROWS)
    candidates = list(formulas[formulas.sizes <= len(rows)])  # a longer formula can interpolate most rows
    X, target, lengths = problem.X[rows], problem.objective.target[rows], []
    for formula in candidates:
        errors = np.nan_to_num(np.abs(formula(X) - target), nan=np.inf) + 1e-12 * np.abs(target) + 1e-300
        lengths.append(np.log(np.clip(errors, *np.quantile(errors, [0.1, 0.9]))).sum() + NATS_PER_NODE * formula.size)
    return [candidates[index] for index in np.argsort(lengths, kind="stable")[:_ROBUST_CANDIDATE_COUNT]]


def reject_biased_variance(problem: Problem, best: NoiseEvidence, least_squares: NoiseEvidence) -> NoiseEvidence:
    """Return `best`, but with constant noise if weighting the rows has cost squared error.

    If the formula can express the conditional mean, the weighted and unweighted fits differ only by the noise that the
    latter absorbs from the noisiest rows. A larger difference means that the weights trade accuracy on large targets
    for accuracy on small ones. This is the idea of Hausman's specification test. It is not applied if only `best`
    fits the typical row, since a few rows near poles then decide the squared error.
    """
    model, is_inlier = best.fit.model, ~best.fit.is_outlier
    if not model.relative_std:
        return best
    target, weights = problem.objective.target, problem.objective.weights
    typical_error, reference_error = (compute_typical_error(target, each.predictions) for each in (best, least_squares))
    if typical_error < ACCURATE_TYPICAL_ERROR and reference_error > _USELESS_TYPICAL_ERROR:
        return best
    errors, reference_errors = (weights * np.square(each.predictions - target) for each in (best, least_squares))
    variances = np.sort((weights * np.square(model.compute_stds(best.predictions)))[is_inlier])
    parameter_count = len(get_constants(least_squares.formula.nodes)) + 1
    tolerance = 3 * variances[-parameter_count:].sum() + 10 * variances[-1]
    if not errors[is_inlier].sum() - reference_errors[is_inlier].sum() > tolerance:
        return best
    is_outlier = best.fit.is_outlier & ~(errors.sum() < 2 * errors[is_inlier].sum())
    std = math.sqrt(errors[~is_outlier].sum() / weights[~is_outlier].sum())
    return replace(best, fit=NoiseFit(NoiseModel(std, 0.0, float(is_outlier.mean())), is_outlier, best.fit.nats))
