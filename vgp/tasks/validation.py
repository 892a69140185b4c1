"""A model that is fitted to every row, with test predictions from fits that did not see the tested rows."""

import math
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from vgp.arrays import Floats
from vgp.errors import InputError
from vgp.formatting import format_count
from vgp.operators import get_loss
from vgp.operators.losses import rmse
from vgp.search import SearchRun
from vgp.tasks.dataset import Dataset
from vgp.tasks.metrics import compute_rms
from vgp.tasks.regression import RegressionModel
from vgp.tasks.session import FitSession
from vgp.tasks.settings import Settings

MIN_HOLDOUT_ROWS = 20  # a smaller test set is replaced by cross-validation
_MAX_FOLD_COUNT = 10
_CROSS_VALIDATION_TIME_FRACTION = 0.5  # of the time limit, for all folds together
_FOLD_GENERATION_FRACTION, _FOLD_GENERATION_MARGIN = 0.4, 1.5
_MATERIAL_LOSS_RATIO = 1.5
_REFIT_TIME_FRACTION, _MIN_REFIT_SECONDS, _MAX_REFIT_SECONDS = 0.15, 1.0, 20.0


class Fold[Model](NamedTuple):
    """A model that was fitted to `train`, and the rows `test` that it did not see."""

    model: Model
    train: Dataset
    test: Dataset


@dataclass(frozen=True, eq=False)
class Validation[Model]:
    """The fits from which test scores are computed: one for a hold-out, and several for cross-validation."""

    folds: tuple[Fold[Model], ...]
    is_refitted: bool  # whether the delivered model was fitted to every row; otherwise it is that of the only fold

    @property
    def method(self) -> str:
        return "holdout" if len(self.folds) == 1 else "cross_validation"

    @cached_property
    def test(self) -> Dataset:
        """The test rows of all folds, in the order of `predict`."""
        tests = [fold.test for fold in self.folds]
        X, y = np.concatenate([test.X for test in tests]), np.concatenate([test.y for test in tests])
        weights = None if tests[0].weights is None else np.concatenate([np.asarray(test.weights) for test in tests])
        return Dataset(X, y, tests[0].feature_names, tests[0].target_names, weights, classes=tests[0].classes)

    def predict(self, function: Callable[[Model, Floats], Floats]) -> Floats:
        """Return `function(model, X)` for the model and the test rows of each fold, concatenated."""
        return np.concatenate([function(fold.model, fold.test.X) for fold in self.folds])

    def map_models[Other](self, function: Callable[[Model], Other]) -> Validation[Other]:
        return Validation(tuple(Fold(function(model), *sets) for model, *sets in self.folds), self.is_refitted)

    def describe_method(self) -> str:
        """Return sentences on which rows the model was fitted to, and how its test scores were obtained."""
        _, train, test = self.folds[0]
        all_rows, test_rows = f"all {len(train.y) + len(test.y):,} rows", format_count(len(test.y), "held-out row")
        if len(self.folds) > 1:
            untested_count = len(train.y) + len(test.y) - len(self.test.y)
            omission = f" They omit {format_count(untested_count, 'row')} without weight or alone in its class."
            return (
                f"The model is fitted to {all_rows}. The test scores are from {len(self.folds)}-fold cross-validation, "
                f"with a separate fit for each fold.{omission if untested_count else ''}"
            )
        if self.is_refitted:
            return (
                f"The test scores are those of a fit to {len(train.y):,} rows, on {test_rows}. "
                f"The model was then refitted to {all_rows}."
            )
        return f"The model is fitted to {format_count(len(train.y), 'row')}, and the test scores are for {test_rows}."


class ValidatedFit[Model](NamedTuple):
    """The delivered model, the rows that it was fitted to, and notes on how it was validated."""

    model: Model
    train: Dataset
    validation: Validation[Model] | None = None
    notes: tuple[str, ...] = ()


def fit_and_validate[Model](
    session: FitSession,
    settings: Settings,
    dataset: Dataset,
    fit: Callable[[Settings, Dataset], Model],
    test_size: float,
    refit: bool,
) -> ValidatedFit[Model]:
    """Call `fit`, which runs its searches in `session`, for the delivered model and for each fold.

    The fraction `test_size` of the rows is held out. With `refit`, the formulas are then refitted to every row. If the
    hold-out has fewer than `MIN_HOLDOUT_ROWS` rows, `refit` selects a search on every row and cross-validation instead.
    """
    train, test = dataset.split_rows(test_size, settings.seed)
    if test is None:
        return ValidatedFit(fit(settings, dataset), dataset)
    if refit and len(test.y) < MIN_HOLDOUT_ROWS:
        return _cross_validate(session, settings, dataset, fit, min(max(2, round(1 / test_size)), _MAX_FOLD_COUNT))
    search_settings, refit_settings = split_refit_time(settings) if refit else (settings, settings)
    fold = Fold(fit(search_settings, train), train, test)
    model = session.run_refit(lambda: fit(refit_settings, dataset)) if refit else None
    validation = Validation((fold,), is_refitted=model is not None)
    if model is None:
        model, dataset = fold.model, train
    return ValidatedFit(model, dataset, validation, (validation.describe_method(),))


def split_refit_time(settings: Settings) -> tuple[Settings, Settings]:
    """Return the settings of a search on the training rows, and those of the refit that follows it."""
    if settings.time_limit is None:
        return settings, settings
    seconds = min(_REFIT_TIME_FRACTION * settings.time_limit, _MAX_REFIT_SECONDS)
    search_settings = replace(settings, time_limit=settings.time_limit - seconds)
    return search_settings, replace(settings, time_limit=max(seconds, _MIN_REFIT_SECONDS))


@np.errstate(all="ignore")
def compute_prediction_loss(loss_name: str, predictions: Floats, y: Floats, weights: Floats | None) -> float:
    """Return the loss of `predictions`, or infinity if it is not finite."""
    loss = get_loss(loss_name)
    if loss is rmse:  # a target near the float64 limits has this loss, and its squared errors overflow
        value = compute_rms(predictions - y, weights)
    else:
        value = loss.transform_mean(np.average(loss.function(np, predictions, y), weights=weights, keepdims=True))[0]
    return float(value) if np.isfinite(value) else np.inf


def compute_front_test_losses(
    model: RegressionModel, validation: Validation[RegressionModel], y: Floats
) -> list[float]:
    """Return a test loss on `y` for each formula on the front of `model`.

    For the selected formula it is that of the folds' selected formulas, and otherwise of their best up to its size.
    """

    def compute_loss(index: int) -> float:
        def predict(fold_model: RegressionModel, X: Floats) -> Floats:
            largest_index = max(0, bisect_right(fold_model.sizes, model.sizes[index]) - 1)
            return fold_model.front[fold_model.chosen if index == model.chosen else largest_index](X)

        return compute_prediction_loss(model.loss, validation.predict(predict), y, validation.test.weights)

    return list(map(compute_loss, range(len(model.front))))


def _count_fold_generations(run: SearchRun) -> int:
    """Return a budget that covers the material gains of `run`, whose other generations confirmed its convergence."""
    losses = np.array([loss for _, _, loss in run.history])
    converged = np.flatnonzero(losses <= losses[-1:] + (_MATERIAL_LOSS_RATIO - 1) * np.abs(losses[-1:]))
    needed = _FOLD_GENERATION_MARGIN * run.history[converged[0]][0] if len(converged) else 0
    return max(0, min(run.generation, math.ceil(max(needed, _FOLD_GENERATION_FRACTION * run.generation))))


def _cross_validate[Model](
    session: FitSession,
    settings: Settings,
    dataset: Dataset,
    fit: Callable[[Settings, Dataset], Model],
    fold_count: int,
) -> ValidatedFit[Model]:
    def scale_time_limit(fraction: float) -> Settings:
        return replace(settings, time_limit=settings.time_limit and fraction * settings.time_limit)

    model = fit(scale_time_limit(1 - _CROSS_VALIDATION_TIME_FRACTION), dataset)
    splits, folds = dataset.split_folds(fold_count, settings.seed), list[Fold[Model]]()
    fold_settings, failure = scale_time_limit(_CROSS_VALIDATION_TIME_FRACTION / len(splits)), None
    if settings.uses_terms and settings.has_default_budget and not any(run.solved for run in session.delivered_runs):
        generations = max(map(_count_fold_generations, session.delivered_runs), default=None)
        fold_settings = replace(fold_settings, generations=generations)
    try:
        while len(folds) < len(splits) and not session.is_interrupted:
            train, test = splits[len(folds)]
            with session.open_fold(len(folds) + 1):
                folds.append(Fold(fit(fold_settings, train), train, test))
    except InputError as error:  # the delivered model does not depend on the folds
        failure = f"the fit of fold {len(folds) + 1} failed: {error}"
    if failure or session.is_interrupted:
        note = f"There are no test scores, because {failure or 'the cross-validation was interrupted.'}"
        return ValidatedFit(model, dataset, None, (note,))
    validation = Validation(tuple(folds), is_refitted=True)
    return ValidatedFit(model, dataset, validation, (validation.describe_method(),))
