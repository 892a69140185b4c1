"""The rows and the columns that a stage works on."""

import numpy as np

from vgp.arrays import Floats, Ints
from vgp.expressions import Expression
from vgp.expressions.postfix import Variable
from vgp.search.terms.context import SearchContext

_SCREENING_ROWS = 1000
_RELEVANCE_MARGIN = 14.0  # above twice the log of the column count, which chance reaches
_EXTRA_COLUMN_COUNT = 2


def compute_row_weights(context: SearchContext, residuals: Floats) -> Floats:
    """Return the frequency of each row. Under a robust loss, rows with outlying `residuals` are discounted."""
    weights = context.objective.frequencies
    if context.device_objective.is_quadratic or context.objective.loss.noise_power:
        return weights
    discounted: Floats = weights / (1 + (residuals / (3 * np.median(np.abs(residuals)) + 1e-300)) ** 4)
    return discounted


def draw_rows(rng: np.random.Generator, weights: Floats, count: int) -> Ints:
    """Draw `count` row indices without replacement, or all rows if there are fewer."""
    return np.argsort(rng.exponential(size=len(weights)) / weights)[:count]


def select_columns(context: SearchContext, best: Expression, residuals: Floats) -> Ints:
    """Return at most `max_stage_variables` column indices: those on which the target or `residuals` depend.

    If there is room, the columns that `best` uses and the most relevant others are added.
    """
    columns, max_count = context.variables - 1, context.params.max_stage_variables
    if len(columns) <= max_count:
        return columns
    rows = slice(None, None, 1 + (len(residuals) - 1) // _SCREENING_ROWS)
    X, target = context.evaluator.X[rows, columns], context.objective.target[rows]
    relevances = np.fmax(compute_relevances(X, target, residuals[rows]), _compute_exponent_statistics(X, target))
    is_relevant = relevances > 2 * np.log(len(columns)) + _RELEVANCE_MARGIN
    is_used = np.array([Variable(column) in best.nodes for column in columns.tolist()])
    count = min(np.count_nonzero(is_relevant | is_used) + _EXTRA_COLUMN_COUNT, max_count)
    return np.sort(columns[np.lexsort((-relevances, ~is_used, ~is_relevant))[:count]])


def compute_relevances(X: Floats, *signals: Floats) -> Floats:
    """Return for each column of `X` a chi-squared statistic of the dependence of any of `signals` on it.

    The ranks of each signal and of its magnitude are correlated with the first cosines of the column's ranks. The
    magnitude reveals a factor of a product whose mean is zero.
    """
    responses = _compute_fractional_ranks(
        np.column_stack([each for signal in signals for each in (signal, abs(signal))])
    )
    features = np.cos(np.pi * np.arange(1, 4)[:, None, None] * _compute_fractional_ranks(X))
    responses -= responses.mean(axis=0)
    responses /= np.linalg.norm(responses, axis=0)
    statistics = 2 * np.square(responses.T @ (features - features.mean(axis=1, keepdims=True))).sum(axis=0)
    relevances: Floats = np.nan_to_num(statistics).max(axis=0)
    return relevances


def _compute_exponent_statistics(X: Floats, target: Floats) -> Floats:
    """Return the squared t statistic of each exponent of a power law in all columns, or zeros if there are few rows.

    The joint fit reveals a weak factor that the variation of the other factors hides.
    """
    if len(X) < 3 * X.shape[1]:
        return np.zeros(X.shape[1])
    logarithms = np.nan_to_num(np.log(np.abs(np.column_stack((X, target)))), neginf=0.0)
    precisions = np.linalg.pinv(np.cov(logarithms.T) + 1e-10 * np.eye(logarithms.shape[1]), hermitian=True)
    squared_correlations = precisions[-1, :-1] ** 2 / (precisions[-1, -1] * np.diagonal(precisions)[:-1])
    statistics: Floats = (len(X) - X.shape[1] - 1) * squared_correlations / np.abs(1 - squared_correlations)
    return statistics


def _compute_fractional_ranks(X: Floats) -> Floats:
    """Return the ranks within each column, scaled to the unit interval. Ties share their mean rank."""
    ranks = [
        np.searchsorted(ordered, column, "left") + np.searchsorted(ordered, column, "right")
        for ordered, column in zip(np.sort(X.T), X.T, strict=True)
    ]
    fractions: Floats = np.transpose(ranks) / (2 * len(X))
    return fractions
