"""Grouped models for the code that scores and reports formulas, and their predictions for new groups."""

from dataclasses import replace

import numpy as np

from vgp.arrays import Floats, Ints
from vgp.formatting import format_count
from vgp.optimization.mixed_effects import GroupedRows, MixedFit, fit_mixed_model
from vgp.tasks.dataset import Dataset
from vgp.tasks.group_labels import find_label_indices
from vgp.tasks.group_model import GroupedExpression
from vgp.tasks.regression import RegressionModel
from vgp.tasks.validation import Fold, Validation

_INDEX_COLUMN = "(group index)"
_MAX_FOLD_COUNT = 10


def bind_formulas(model: RegressionModel) -> RegressionModel:
    """Return `model` with formulas that read the group from the column that `append_group_indices` adds."""
    if (groups := model.groups) is None:
        return model
    pairs = zip(model.front, groups.front, strict=True)
    front = (GroupedExpression(each.nodes, (*each.names, _INDEX_COLUMN), groups, formula) for each, formula in pairs)
    return replace(model, front=tuple(front))


def append_group_indices(model: RegressionModel, dataset: Dataset) -> Dataset:
    """Return `dataset` with the index of each row's group in `model`, if that has groups, as a last column of `X`."""
    if model.groups is None:
        return dataset
    labels = np.full(len(dataset.y), None) if dataset.groups is None else dataset.groups
    return replace(dataset, X=np.column_stack((dataset.X, find_label_indices(model.groups.labels, labels))))


def bind_validation(validation: Validation[RegressionModel]) -> Validation[RegressionModel]:
    """Apply `bind_formulas` and `append_group_indices` to each fold."""
    folds = (
        Fold(bind_formulas(model), append_group_indices(model, train), append_group_indices(model, test))
        for model, train, test in validation.folds
    )
    return replace(validation, folds=tuple(folds))


def describe_test_groups(indices: Ints | Floats) -> str:
    """State whether the test rows, which have these group `indices`, are new rows of known groups or of new ones."""
    new_count = int(np.count_nonzero(indices < 0))
    if 0 < new_count < len(indices):
        return (
            f"The test scores are for {format_count(len(indices) - new_count, 'new row')} of known groups, and "
            f"{format_count(new_count, 'row')} of new groups, which have the population's constants."
        )
    if new_count:
        return "The test scores are for new groups, which have the population's constants."
    return "The test scores are for new rows of known groups, which have their own constants."


def describe_validation(validation: Validation[RegressionModel]) -> str:
    """Explain the test scores of the result of `bind_validation`, and those of `predict_new_groups`."""
    return (
        f"{describe_test_groups(validation.test.X[:, -1])} The scores for new groups are from cross-validation over "
        "the groups, which refits the constants of the selected formula and predicts with the population's."
    )


@np.errstate(all="ignore")
def predict_new_groups(model: RegressionModel, train: Dataset) -> Floats:
    """Predict each row of `train` by cross-validation over the groups, which refits the constants of the formula.

    `train` has the result of `append_group_indices`, and no outliers.
    """
    assert model.groups is not None
    formula, X, indices = model.groups.front[model.chosen], train.X[:, :-1], train.X[:, -1].astype(np.intp)
    predictions, weights = formula.predict(X, indices), np.ones(len(X)) if train.weights is None else train.weights
    uncertainty = model.require_uncertainty()
    weights = weights / np.hypot(uncertainty.noise_crossover, predictions) ** (2 * uncertainty.noise_power)
    noise_variance = np.mean(weights * np.square(predictions - train.y)) + 1e-13 * np.mean(weights * np.var(train.y))
    folds, order = indices % _MAX_FOLD_COUNT, np.argsort(indices, kind="stable")
    for fold in np.unique(folds):
        rows = order[(folds[order] != fold) & (weights[order] > 0)]
        if not len(rows):
            return np.full(len(X), np.nan)
        groups, row_groups = np.unique_inverse(indices[rows])
        start = MixedFit(formula.form, formula.values[groups], np.square(formula.stds) / noise_variance)
        fit = fit_mixed_model(GroupedRows(X[rows], train.y[rows], row_groups, weights[rows]), start)
        is_tested = folds == fold
        predictions[is_tested] = formula.form(np.hstack((X[is_tested], np.tile(fit.means, (is_tested.sum(), 1)))))
    return predictions
