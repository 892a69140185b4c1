"""One function for each task, from a `Dataset` to a fitted model. The command line and the estimators both call it.

`test_size` is the fraction of the data that is held out for testing. With `refit`, the model is fitted to all of it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

import numpy as np

from vgp.arrays import Floats, Ints
from vgp.errors import require
from vgp.expressions.validation import to_real_array
from vgp.formatting import format_count, format_line_numbers, format_names, format_row_indices
from vgp.tasks.alternatives.catalogue import load_catalogue
from vgp.tasks.classification import ClassificationModel, ClassWeight, fit_classification
from vgp.tasks.dataset import Dataset, compute_feature_ranges, count_test_rows
from vgp.tasks.dynamics import DynamicsModel, Trajectory, fit_dynamics
from vgp.tasks.dynamics.derivatives import DerivativeEstimates
from vgp.tasks.dynamics.outliers import describe_outliers, locate_fitted_outliers, mask_outliers
from vgp.tasks.dynamics.second_order import add_velocities
from vgp.tasks.dynamics.smoothing import compute_state_means
from vgp.tasks.dynamics.trajectories import MIN_SEGMENT_SAMPLES
from vgp.tasks.features import FeatureModel, FeatureOptions, fit_features
from vgp.tasks.fitting import NoiseInference
from vgp.tasks.forecasting import ForecastModel, ForecastOptions, fit_forecast
from vgp.tasks.forecasting.outliers import continue_from_series
from vgp.tasks.group_labels import find_distinct_labels, find_label_indices
from vgp.tasks.imputation import Imputation
from vgp.tasks.missing_inputs import fit_incomplete_table
from vgp.tasks.regression import RegressionModel
from vgp.tasks.sentinels import describe_sentinels, require_no_sentinels
from vgp.tasks.series import build_future_inputs, build_series
from vgp.tasks.session import ALL_ROWS_LABEL, FitSession
from vgp.tasks.settings import Settings
from vgp.tasks.target_scaling import (
    find_magnitude_limit,
    find_target_scale,
    restore_excluded_rows,
    scale_settings,
    unscale_model,
)
from vgp.tasks.uncertainty_inputs import UncertaintyInputs
from vgp.tasks.validation import Validation, split_refit_time

_MIN_DECISIVE_ROWS = 12  # with fewer, a fit warns that its selection is uncertain


@dataclass(frozen=True, eq=False)
class FitResult[Model, Data]:
    """A fitted model with its data. `Data` is a `Dataset`, the array of a series, or a list of trajectories."""

    model: Model
    dataset: Dataset  # the input, with its labels encoded and with every note of the fit
    data: Data  # all of it, as the task reads it
    train: Data  # the part that `model`, or else `tested_model`, was fitted to
    test: Data | None
    uncertainty_inputs: Sequence[UncertaintyInputs] = ()  # for each target of a regression
    derivative_estimates: Sequence[DerivativeEstimates] = ()  # from `train`, for each state of a dynamical system
    validation: Validation[Model] | None = None  # the fits that predict `test`, in a tabular task
    tested_model: Model | None = (
        None  # the forecaster or system that was fitted to `train`, if `model` was refitted to `data`
    )
    validation_notes: tuple[str, ...] = ()  # on how the test scores were obtained; also in `dataset.notes`
    imputation: Imputation | None = None  # that has been applied to `dataset`, and that new data needs
    dropped_rows: Ints = field(default_factory=lambda: np.arange(0))  # the input's rows that lack a formula's input

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The variables of the formulas."""
        return self.model.lags.names if isinstance(self.model, ForecastModel) else self.dataset.feature_names

    @property
    def feature_ranges(self) -> Sequence[Sequence[float]]:
        """The minimum and maximum of each variable, without the rows that are outliers for every formula."""
        if isinstance(self.model, ForecastModel):
            ranges = compute_feature_ranges(np.asarray(self.data))
            return [ranges[column] for column in self.model.lags.column_lag_pairs[0]]
        fits = self.model if isinstance(self.model, tuple) else getattr(self.model, "fits", ())
        outliers = list(set.intersection(*(set(fit.outliers) for fit in fits))) if fits else []
        X = np.delete(cast("Dataset", self.train).X, outliers, axis=0) if outliers else self.dataset.X
        ranges = compute_feature_ranges(X)
        return compute_feature_ranges(self.derivative_estimates[0].X) if np.isnan(ranges).any() else ranges


def run_regression(
    session: FitSession, settings: Settings, dataset: Dataset, test_size: float = 0.0, refit: bool = True
) -> FitResult[tuple[RegressionModel, ...], Dataset]:
    """Fit one model for each target, each with an equal part of the time limit.

    Standard errors are left to the caller, who adds them with `uncertainty_inputs` when they are needed.
    """
    target_count = len(dataset.target_names)
    settings = replace(settings, catalogue=True) if settings.catalogue is None else settings  # None ranks nothing
    load_catalogue(settings.catalogue)  # an invalid file must fail before the search
    require(settings.units is None or target_count == 1, "With units, fit one target at a time.")
    dataset = dataset.add_notes(*settings.describe_units(dataset.feature_names))

    can_exclude_rows = settings.loss is None and dataset.groups is None  # a named loss keeps every row
    ys = [dataset.select_target(index).y for index in range(target_count)]
    limits = [find_magnitude_limit(y) if can_exclude_rows else np.inf for y in ys]
    scales = [find_target_scale(y[np.abs(y) <= limit]) for y, limit in zip(ys, limits, strict=True)]
    noise: NoiseInference = "all" if dataset.sigma is None else "outliers"

    def fit_target(settings: Settings, target: Dataset, scale: float, limit: float) -> RegressionModel:
        label, names = target.target_names[0], target.feature_names
        if target.groups is not None:
            model = session.run_search(label, settings, target.X, target.y, target.weights, names, noise, target.groups)
            return replace(model, groups=model.groups and replace(model.groups, column=target.group_column))
        if (rows := np.flatnonzero(np.abs(target.y) > limit)).size:
            others = target.select_rows(np.delete(np.arange(len(target.y)), rows))
            return restore_excluded_rows(fit_target(settings, others, scale, limit), target.X, target.y, rows)
        if scale == 1:
            return session.run_search(label, settings, target.X, target.y, target.weights, names, noise)
        scaled_settings = scale_settings(settings, scale)
        model = session.run_search(label, scaled_settings, target.X, target.y / scale, target.weights, names, noise)
        return unscale_model(model, settings, scale, target.X)

    def fit_targets(settings: Settings, train: Dataset) -> tuple[RegressionModel, ...]:
        settings = replace(settings, time_limit=settings.time_limit and settings.time_limit / target_count)
        return tuple(map(partial(fit_target, settings), map(train.select_target, range(target_count)), scales, limits))

    result = _run_tabular_task(session, settings, dataset, fit_targets, test_size, refit, can_drop_rows=True)
    if settings.form is None and len((train := result.train).y) < _MIN_DECISIVE_ROWS:
        predictions = np.column_stack([model.predict(train.X, train.groups) for model in result.model])
        _warn_about_small_sample(session, train.y, predictions, accepts_form=True)
    uncertainty_inputs = [
        UncertaintyInputs.from_training_data(
            settings, target.X, target.y, target.weights, target.sigma is not None, model
        )
        for target, model in zip(map(result.train.select_target, range(target_count)), result.model, strict=True)
    ]
    return replace(result, uncertainty_inputs=uncertainty_inputs)


def run_classification(
    session: FitSession,
    settings: Settings,
    dataset: Dataset,
    class_weight: ClassWeight,
    test_size: float = 0.0,
    refit: bool = True,
) -> FitResult[ClassificationModel, Dataset]:
    """Fit formulas for the log odds of the labels in `dataset.y`."""

    def fit_classes(settings: Settings, train: Dataset) -> ClassificationModel:
        return fit_classification(
            session, settings, train.X, train.y, train.weights, train.feature_names, train.classes, class_weight
        )

    result = _run_tabular_task(session, settings, dataset.encode_labels(), fit_classes, test_size, refit)
    _warn_about_small_sample(session, result.train.y)
    return _add_outlier_note(result)


def run_transform(
    session: FitSession,
    settings: Settings,
    dataset: Dataset,
    options: FeatureOptions,
    test_size: float = 0.0,
    refit: bool = True,
) -> FitResult[FeatureModel, Dataset]:
    """Construct features for the target, by classification if it holds labels and otherwise by regression."""
    classify = dataset.has_labels if options.classify is None else options.classify
    dataset = dataset.encode_labels() if classify else replace(dataset, y=to_real_array(dataset.y, "y"))
    scale = 1.0 if classify else find_target_scale(dataset.y)  # the features do not depend on the unit of the target

    def fit_terms(settings: Settings, train: Dataset) -> FeatureModel:
        return fit_features(
            session, settings, train.X, train.y / scale, train.weights, train.feature_names, train.classes, options
        )

    result = _run_tabular_task(session, settings, dataset, fit_terms, test_size, refit)
    predictions = None if classify else scale * result.model.fits[0].predict(result.train.X[:_MIN_DECISIVE_ROWS])
    _warn_about_small_sample(session, result.train.y, predictions)
    return _add_outlier_note(result)


def run_forecast(
    session: FitSession,
    settings: Settings,
    dataset: Dataset,
    options: ForecastOptions,
    test_size: float = 0.0,
    future: Dataset | None = None,
    refit: bool = True,
) -> FitResult[ForecastModel, Floats]:
    """Fit a forecaster, with the end of the series as the test set. Its forecasts start after the whole series.

    `future` holds the steps that the caller will forecast, whose times are checked before the search.
    """
    _require_identity_link(settings)
    series, calendar, notes = build_series(dataset, None, options.rows_are_steps)
    if future:
        build_future_inputs(future, calendar, options.rows_are_steps)
    target, input_names = dataset.target_names[0], dataset.feature_names
    inputs = f" and from {format_names(input_names)}" if input_names else ""
    notes += (f"Used {format_count(len(series), 'step')} to forecast {target!r} from its past{inputs}.",)
    train, test = np.split(series, [len(series) - count_test_rows(len(series), test_size)])
    if len(test):
        notes += (f"Held out the last {format_count(len(test), 'step')} for testing (test_size).",)
    if settings.loss is None:
        require_no_sentinels((target, *input_names), series.T, is_series=True)
    session.start_fit(notes, (target, *input_names), [series])
    session.warnings |= describe_sentinels(dataset)
    refit = refit and len(test) > 0
    search_settings, refit_settings = split_refit_time(settings) if refit else (settings, settings)
    scale = find_target_scale(series[:, 0])
    model = fit_forecast(session, search_settings, train, (target, *input_names), options, scale)

    def build_result(model: ForecastModel) -> FitResult[ForecastModel, Floats]:
        model, cleaned = continue_from_series(model, series, calendar)
        X, y = model.lags.build_training_data(cleaned[: model.lags.max_lag + _MIN_DECISIVE_ROWS])
        _warn_about_small_sample(session, y, model.regression.predict(X))
        cleaned_test = cleaned[len(train) :] if len(test) else None
        return FitResult(model, replace(dataset, notes=notes), cleaned, cleaned[: len(train)], cleaned_test)

    # The refit keeps the lags, since they are the variables of the formulas that it starts from.
    options = replace(options, lags=model.lags.target_lags, season=None, horizon=model.horizon)
    fit_all_steps = partial(fit_forecast, session, refit_settings, series, (target, *input_names), options, scale)
    if not (refit and (refitted := session.run_refit(fit_all_steps))):
        return build_result(model)
    note = (
        f"The test scores are those of a fit to {len(train):,} steps, which was then refitted to all {len(series):,}."
    )
    result = build_result(replace(refitted, season=model.season))
    return replace(result, dataset=result.dataset.add_notes(note), tested_model=model, validation_notes=(note,))


def run_dynamics(
    session: FitSession,
    settings: Settings,
    dataset: Dataset,
    order: int = 1,
    test_size: float = 0.0,
    refit: bool = False,
) -> FitResult[DynamicsModel, list[Trajectory]]:
    """Fit a differential equation for each state, with the end of each trajectory as the test set.

    With `refit`, the constants of a system that is selected by simulation are then fitted to all samples.
    """
    require(order in (1, 2), f"order must be 1 or 2, not {order!r}.")
    _require_identity_link(settings)
    has_shapes = getattr(settings.constraints, "has_shapes", False)
    require(not has_shapes, "Only regression and classification take monotonic, curvature, output_range and domain.")
    measured_states = dataset.feature_names[: len(dataset.target_names)]
    dataset = add_velocities(dataset) if order == 2 else dataset
    names, state_count = dataset.feature_names, len(dataset.target_names)
    trajectories = build_trajectories(dataset)
    train, test = _split_trajectories(trajectories, test_size)
    for name, mean in zip(measured_states, compute_state_means(train, state_count), strict=False):
        require(not np.isnan(mean), f"The state {name!r} is missing in every training sample.")
    usage = f"Used {format_count(sum(map(len, trajectories)), 'sample')} of the states {format_names(measured_states)}"
    usage += f" and the controls {format_names(names[state_count:])}" if names[state_count:] else ""
    dataset = dataset.add_notes(f"{usage}, in {len(trajectories):,} trajectories." if trajectories[1:] else f"{usage}.")
    if test:
        dataset = dataset.add_notes(f"Held out {sum(map(len, test)):,} samples, at the end, for testing (test_size).")
    arrays = [array for trajectory in trajectories for array in (trajectory.t, trajectory.X)]
    derivatives = [trajectory.derivatives for trajectory in trajectories if trajectory.derivatives is not None]
    dataset, outliers = mask_outliers(dataset)
    if any(map(len, outliers)):
        train, test = _split_trajectories(trajectories := build_trajectories(dataset), test_size)
    session.start_fit(dataset.notes, names, arrays, derivatives)
    fit = fit_dynamics(session, settings, train, names, state_count, order, trajectories if refit and test else ())
    (model, estimates, tested_model, _), fitted_outliers = fit, locate_fitted_outliers(dataset, fit)
    outlier_names = dataset.target_names if model.method == "given" else model.states
    notes = tuple(describe_outliers(dataset, outlier_names, fitted_outliers))
    estimates = [each.remove_rows(equation.outliers) for each, equation in zip(estimates, model.equations, strict=True)]
    if settings.form is None and model.uncertainty:  # an exact fit has none
        _warn_about_small_sample(session, dataset.X, accepts_form=True)
    notes += ("The constants were refitted to all samples after the test (refit).",) if tested_model else ()
    return FitResult(
        model.replace_outliers(list(map(np.union1d, outliers, fitted_outliers))),
        dataset.add_notes(*notes),
        trajectories,
        train,
        test or None,
        derivative_estimates=estimates,
        tested_model=tested_model,
        validation_notes=notes,
    )


def build_trajectories(dataset: Dataset) -> list[Trajectory]:
    """Group the rows of `dataset` by `trajectory_ids`, and sort each group by time."""
    assert dataset.times is not None and dataset.trajectory_ids is not None
    require(len(dataset.X), "X has no samples.")
    order = np.argsort(dataset.trajectory_ids, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(dataset.trajectory_ids[order])) + 1)
    t, X, y, names = dataset.times.values, dataset.X, dataset.y, dataset.feature_names
    return [
        Trajectory.from_arrays(t[rows], X[rows], None if y is None else y[rows], names, len(dataset.target_names))
        for rows in groups
    ]


def _run_tabular_task[Model](
    session: FitSession,
    settings: Settings,
    dataset: Dataset,
    fit: Callable[[Settings, Dataset], Model],
    test_size: float,
    refit: bool,
    can_drop_rows: bool = False,
) -> FitResult[Model, Dataset]:
    """Register `dataset` with `session`, and fit and validate a model as `fit_incomplete_table` does."""
    weighting = dataset.weights if dataset.sigma is None else dataset.sigma
    auxiliary = [] if weighting is None else [np.atleast_1d(weighting)]
    if dataset.groups is not None:
        auxiliary.append(find_label_indices(find_distinct_labels(dataset.groups), dataset.groups).astype(np.float64))
    is_from_file = dataset.line_numbers is not None  # it then has sentinels only if `missing` declares them data
    if settings.loss is None and not (dataset.classes or is_from_file):
        require_no_sentinels(dataset.target_names, np.atleast_2d(dataset.y.T))
    session.warnings |= describe_sentinels(dataset)
    is_sigma = dataset.sigma is not None
    session.start_fit(dataset.notes, dataset.feature_names, [dataset.X, dataset.y], auxiliary, is_sigma)
    (model, train, validation, notes), dataset, imputation, dropped_rows = fit_incomplete_table(
        session, settings, dataset, fit, test_size, refit, can_drop_rows
    )
    test = None if validation is None else validation.test
    if validation and (row_count := int(validation.predict(_find_nonfinite_rows).sum())):
        notes += (f"The tested formula is not finite on {format_count(row_count, 'test row')}.",)
    return FitResult(
        model,
        dataset.add_notes(*notes),
        dataset,
        train,
        test,
        validation=validation,
        validation_notes=notes,
        imputation=imputation,
        dropped_rows=dropped_rows,
    )


def _add_outlier_note[Model: (ClassificationModel, FeatureModel)](
    result: FitResult[Model, Dataset],
) -> FitResult[Model, Dataset]:
    """Name the training rows that the fit excluded. A regression states them with its error model instead."""
    if not len(rows := np.array(result.model.fits[0].outliers, np.intp)):
        return result
    lines = result.train.line_numbers
    location = format_row_indices(rows) if lines is None else format_line_numbers(np.sort(lines[rows]))
    note = f"Excluded {format_count(len(rows), 'outlier')} from the fit ({location}). A named loss keeps every row."
    return replace(result, dataset=result.dataset.add_notes(note), validation_notes=(*result.validation_notes, note))


def _warn_about_small_sample(
    session: FitSession, y: Floats, predictions: Floats | None = None, accepts_form: bool = False
) -> None:
    """Add a warning to `session` if `y` has too few rows to select a formula, unless `predictions` are exact."""
    if len(y) >= _MIN_DECISIVE_ROWS:
        return
    if predictions is None or not np.allclose(predictions.reshape(y.shape), y, rtol=1e-5, atol=1e-9 * np.abs(y).max()):
        alternative = ", or fit a known formula with form" if accepts_form else ""
        session.warnings[ALL_ROWS_LABEL] = (
            f"With only {format_count(len(y), 'row')}, the data can hardly decide between formulas, and the "
            f"selection favors the simplest. Compare the others on the front{alternative}."
        )


def _require_identity_link(settings: Settings) -> None:
    """Reject a loss whose formulas predict a function of the target, since a recursion or a solver needs the target."""
    loss = settings.resolved_loss
    message = f"Forecasting and dynamics need a loss that is minimal where prediction equals target, unlike {loss}."
    require(loss.link is np.positive, message)


def _find_nonfinite_rows(model: Any, X: Floats) -> Floats:
    """Return 1 for each row of `X` on which a formula of the tabular `model` is not finite, and 0 for the others."""
    formulas = [target.expression for target in model] if isinstance(model, tuple) else model.formula_set.formulas
    return np.where(np.isfinite([formula(X) for formula in formulas]).all(axis=0), 0.0, 1.0)


def _split_trajectories(
    trajectories: Sequence[Trajectory], test_size: float
) -> tuple[list[Trajectory], list[Trajectory]]:
    """Hold out the end of each trajectory, if both parts then have enough samples to estimate derivatives."""
    train, test = [], []
    for trajectory in trajectories:
        test_count = count_test_rows(len(trajectory), test_size)
        if min(test_count, len(trajectory) - test_count) >= MIN_SEGMENT_SAMPLES:
            train.append(trajectory[:-test_count])
            test.append(trajectory[-test_count:])
        else:
            train.append(trajectory)
    return train, test
