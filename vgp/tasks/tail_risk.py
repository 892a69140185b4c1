"""The expected loss of a formula on the rare new rows that lie far out in a heavy-tailed column."""

from dataclasses import replace

import numpy as np

from vgp.arrays import Floats
from vgp.expressions.postfix import find_used_columns
from vgp.search import Problem
from vgp.search.description_length import DescriptionLength
from vgp.tasks.regression import RegressionModel

_MIN_UNEXPLAINED_VARIANCE = 0.3  # a more accurate formula is credible outside the range of the target
_TAIL_FRACTION, _TAIL_LENGTHS = 0.03, 2.0  # a tail is extended by twice the range of its outermost 3% of the rows
_EXCEEDANCE_FRACTION = 0.2  # the fraction of the new values beyond a column's range that are assumed to lie that far
_MAX_PENALTY = 0.4  # in log loss
_MAX_ROWS = 100_000  # with more, a new row beyond the range is too rare to matter


@np.errstate(all="ignore")
def add_tail_penalties(model: RegressionModel, problem: Problem) -> RegressionModel:
    """Lengthen the descriptions of the formulas that leave the range of a noisy target just beyond a column's tail.

    A slightly better fit in the bulk of the data, such as that of a parabola, can otherwise cost all of its R² on one
    new row. A model that was not fitted by ordinary least squares is returned unchanged.
    """
    target, is_reweighted = problem.objective.target, model.noise_model and not model.noise_model.is_least_squares
    if model.loss != "mse" or is_reweighted or len(target) > _MAX_ROWS:
        return model
    criterion = DescriptionLength.from_objective(problem.objective)
    if criterion.compute_unexplained_variance(model.losses[-1]) < _MIN_UNEXPLAINED_VARIANCE:
        return model
    penalties, column_sets = [], [find_used_columns(formula.nodes) for formula in model.front]
    tail_rows = {column: _build_tail_rows(problem.X, column) for column in set().union(*column_sets)}
    for formula, loss, columns in zip(model.front, model.losses, column_sets, strict=True):
        predictions = formula(np.vstack([problem.X[:0], *map(tail_rows.__getitem__, columns)]))
        violations = predictions - predictions.clip(target.min(), target.max())
        added_loss = _EXCEEDANCE_FRACTION * np.square(violations).sum() / len(target)
        penalties.append(np.fmin(np.log1p(added_loss / loss), _MAX_PENALTY))
    return replace(model, description_lengths=tuple(np.add(model.description_lengths, penalties).tolist()))


def _build_tail_rows(X: Floats, column: int) -> Floats:
    """Return the two rows with the extremes of `column`, with that value moved outward, but not across 0."""
    values = X[:, column]
    rows = X[[values.argmin(), values.argmax()]].astype(np.float64)
    extremes, quantiles = rows[:, column], np.quantile(values, [_TAIL_FRACTION, 1 - _TAIL_FRACTION])
    moved = extremes + _TAIL_LENGTHS * (extremes - quantiles)
    is_toward_zero = np.abs(extremes) < np.abs(quantiles)
    rows[:, column] = np.where(is_toward_zero, extremes * np.abs(extremes / quantiles) ** _TAIL_LENGTHS, moved)
    return rows
