"""Forward selection among formulas, by their contribution to a linear model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from vgp.arrays import Floats
from vgp.evaluation import Objective
from vgp.expressions import Expression
from vgp.optimization.subset_selection import select_forward
from vgp.search.description_length import compute_node_penalty
from vgp.search.sampling import compute_rarity_importance, draw_rows
from vgp.tasks.formula_set import FormulaSet
from vgp.tasks.metrics import compute_column_scales

_MAX_ROWS, _MAX_CELLS = 10_000, 10_000_000


class FeatureSample:
    """A sample of at most 10,000 rows of positive weight, on which formulas are compared.

    It includes the rows with a rare input, target or class, and its weights compensate for that.

    Parameters
    ----------
    X : ndarray of shape (row_count, variable_count)
    y : array-like of shape (row_count,)
        The target, or class indices if `class_count` is positive.
    weights : array-like of shape (row_count,) or None
    class_count : int, default 0

    Attributes
    ----------
    X : ndarray of shape (sample_size, variable_count)
    weights : ndarray of shape (sample_size,)
        Normalized to sum to 1.
    targets : ndarray of shape (target_count, sample_size)
        `y`, or its one-hot encoding.
    """

    def __init__(self, X: Floats, y: Any, weights: Any, class_count: int = 0) -> None:
        objective = Objective.from_arrays("mse", y, weights, len(X))

        def encode_targets(target: Floats) -> list[Floats]:
            return [target == index for index in range(class_count)] or [target]

        rows, sample_size = np.flatnonzero(objective.weights), min(_MAX_ROWS, _MAX_CELLS // X.shape[1])
        columns = (column[rows] for column in (*encode_targets(objective.target), *X.T))
        importance = compute_rarity_importance(columns) if len(rows) > sample_size else None
        indices, probabilities = draw_rows(len(rows), sample_size, importance)
        objective = objective.select_rows(rows[indices], probabilities)
        self.X, self.weights = np.asfortranarray(X[rows[indices]], np.float64), objective.weights
        self.targets = np.array(encode_targets(objective.target), np.float64)

    def compute_target_variance(self) -> float:
        """Return the weighted variance of `targets`, summed over the classes."""
        return float((self.weights @ np.square(self.targets.T - self.targets @ self.weights)).sum())

    def compute_standardized_values(self, formulas: Sequence[Expression]) -> Floats:
        """Evaluate `formulas` on the sample, and `standardize` the result of shape (formula_count, sample_size)."""
        return self.standardize(np.reshape([formula(self.X) for formula in formulas], (-1, len(self.X))))

    @np.errstate(all="ignore")
    def standardize(self, values: Floats) -> Floats:
        """Center and scale the rows of `values` so that their dot products are weighted correlations.

        A row that is constant or not finite becomes zero.
        """
        values = values / np.abs(values).max(axis=1, keepdims=True)  # prevents overflow and underflow of the squares
        centered = (values - (values @ self.weights)[:, None]) * np.sqrt(self.weights)
        norms = np.linalg.norm(centered, axis=1, keepdims=True)
        return np.where(norms > 1e-13, centered / norms, 0.0)


def select_features(
    sample: FeatureSample,
    candidates: Sequence[Expression],
    required: Sequence[Expression],
    max_count: int,
    max_correlation: float,
) -> list[Expression]:
    """Select formulas greedily by the description length of a linear model of `sample.targets`.

    Parameters
    ----------
    sample : FeatureSample
    candidates : sequence of Expression
    required : sequence of Expression
        Formulas that are selected first.
    max_count : int
        The maximum number of formulas, including `required`.
    max_correlation : float
        The maximum absolute correlation between a candidate and any formula selected before it.

    Returns
    -------
    list of Expression
        In order of selection.
    """
    pool = list(dict.fromkeys([*required, *candidates]))
    columns, targets = sample.compute_standardized_values(pool), sample.standardize(sample.targets)
    effective_row_count = 1 / float(sample.weights @ sample.weights)
    penalties = compute_node_penalty(effective_row_count) * np.array([formula.size for formula in pool])
    selected = select_forward(columns, targets, penalties, max_count, len(required), max_correlation)
    return [pool[index] for index in selected]


@np.errstate(all="ignore")
def compute_cumulative_r2(features: FormulaSet, train: FeatureSample, test: FeatureSample) -> Floats:
    """Return the R² on `test` of least squares fitted on `train` to the first 1, 2, ... of `features`.

    With one-hot targets, the squared errors and the variances are summed over the classes.
    """
    return 1 - compute_cumulative_errors(features, train, test) / (test.compute_target_variance() or np.nan)


@np.errstate(all="ignore")
def compute_cumulative_errors(features: FormulaSet, train: FeatureSample, test: FeatureSample) -> Floats:
    """Return the mean squared errors from which `compute_cumulative_r2` is computed."""
    values = features(train.X)
    center, scale = train.weights @ values, compute_column_scales(values)
    sqrt_weights, target_means = np.sqrt(train.weights)[:, None], train.targets @ train.weights
    # The first k columns of Q span the first k features, so one factorization serves every k.
    Q, R = np.linalg.qr((values - center) / scale * sqrt_weights)
    test_basis = (features(test.X) - center) / scale @ np.linalg.pinv(R)
    coefficients = Q.T @ ((train.targets.T - target_means) * sqrt_weights)
    residuals, squared_errors = test.targets.T - target_means, []
    for basis_vector, target_coefficients in zip(test_basis.T, coefficients, strict=True):
        residuals = residuals - np.outer(basis_vector, target_coefficients)
        squared_errors.append((test.weights @ np.square(residuals)).sum())
    return np.array(squared_errors, np.float64)
