"""The replacement of wrong values in a series.

A wrong value is both a target and a lagged input of later steps, and the forecast may start from it. It is therefore
replaced by an estimate, whereas a regression excludes its row.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from vgp.arrays import Floats, Ints, Mask
from vgp.expressions import Expression
from vgp.expressions.postfix import get_constants
from vgp.formatting import format_count, format_line_numbers, format_row_indices
from vgp.optimization.noise_model import MAX_OUTLIER_FRACTION, MIN_OUTLIER_STDS, NoiseModel, fit_noise_model
from vgp.search.extreme_rows import compute_fences
from vgp.tasks.forecasting.autoregression import fit_autoregression
from vgp.tasks.forecasting.calendar import Calendar
from vgp.tasks.forecasting.lags import LagSet
from vgp.tasks.forecasting.model import ForecastModel
from vgp.tasks.metrics import compute_rms

_MAX_GROUP_COUNT = 8
_GROUP_DISTANCE_RATIO = 4.0
_REPLACEMENT_NATS = 5.0  # for each replaced value
_AUTOREGRESSION_PASS_COUNT = 3  # each pass fits the autoregression to a series with fewer outliers


@np.errstate(all="ignore")
def replace_outliers(series: Floats, select_lags: Callable[[Floats], LagSet]) -> Floats:
    """Return `series` with the outliers replaced that a linear autoregression on `select_lags(series)` reveals."""
    series = _replace_extreme_values(series, select_lags)
    lags = select_lags(series)
    for _ in range(_AUTOREGRESSION_PASS_COUNT):
        previous, autoregression = series, fit_autoregression(*lags.build_training_data(series), lags.names)
        if (series := _replace_unexplained_values(series, lags, autoregression)) is previous:
            break
    return series


@np.errstate(all="ignore")
def _replace_unexplained_values(series: Floats, lags: LagSet, formula: Expression) -> Floats:
    """Replace by the prediction of `formula` each target that is an outlier of its one-step errors.

    A value is kept if the later steps are predicted much better from it, as after a shock or a level shift, or if the
    prediction of the step before it has failed too. `series` itself is returned if every value is kept.
    """
    X, y = lags.build_training_data(series)
    fit, cleaned = fit_noise_model(y, formula(X), None, len(get_constants(formula.nodes))), series.copy()
    for step in (np.flatnonzero(fit.is_outlier) + lags.max_lag).tolist():
        start = max(0, step - lags.max_lag - 1)
        window, row = cleaned[start : step + lags.max_lag + 1], step - start - lags.max_lag
        X, y = lags.build_training_data(window)
        predictions = formula(X)
        errors = np.nan_to_num(predictions - y, nan=np.inf, posinf=np.inf, neginf=np.inf)
        tolerances = MIN_OUTLIER_STDS * fit.model.compute_stds(np.nan_to_num(predictions))
        is_missed = np.abs(errors) > tolerances
        if is_missed[row] and not is_missed[:row].any() and np.isfinite(predictions[row]):
            y[row] = predictions[row]  # a view of `cleaned`
            later_errors = (formula(lags.build_training_data(window)[0]) - y)[row + 1 :]
            if not np.hypot.reduce(later_errors) <= np.hypot.reduce(errors[row + 1 :], initial=tolerances[row]):
                y[row] = series[step, 0]
    return cleaned if len(find_replaced_steps(series, cleaned)) else series


@np.errstate(all="ignore")
def revise_outliers(series: Floats, cleaned: Floats, lags: LagSet, formula: Expression) -> Floats:
    """Revise `cleaned`, the result of `replace_outliers` for `series`, under a searched `formula`.

    The revision starts from `series` if `formula` explains the values that the autoregression could not.
    """

    def compute_nats(values: Floats) -> float:
        X, y = lags.build_training_data(values)
        return fit_noise_model(y, formula(X)).nats

    is_explained = len(find_replaced_steps(series, cleaned)) and compute_nats(series) < compute_nats(cleaned)
    return _replace_unexplained_values(series if is_explained else cleaned, lags, formula)


def find_replaced_steps(series: Floats, cleaned: Floats) -> Ints:
    """Return the steps at which `cleaned` differs from `series`."""
    return np.flatnonzero((series != cleaned).any(axis=1))


def select_measured_rows(lags: LagSet, series: Floats, cleaned: Floats) -> Ints | slice:
    """Return the training rows without an estimate of `cleaned`, or all rows if under half of them have none.

    Even a small error in an estimate hides an exact formula.
    """
    row_count = len(series) - lags.max_lag
    if np.array_equal(series, cleaned):
        return slice(row_count)
    X, y = lags.build_training_data(series - cleaned)
    rows = np.flatnonzero(~(X.any(axis=1) | (y != 0)))
    return rows if len(rows) >= row_count / 2 else slice(row_count)


def continue_from_series(
    model: ForecastModel, series: Floats, calendar: Calendar | None
) -> tuple[ForecastModel, Floats]:
    """Return `model` with the history and the outliers of `series`, and `series` with those outliers replaced."""
    cleaned = clean_series(model, series)
    model = record_outliers(model, series, cleaned) if model.regression.noise_model else model
    return model.replace_history(cleaned, calendar), cleaned


def clean_series(model: ForecastModel, series: Floats) -> Floats:
    """Return `series` with the outliers under the fitted `model` replaced; unchanged if its fit inferred none."""
    if model.regression.noise_model is None or len(series) <= model.lags.max_lag:
        return series
    cleaned = replace_outliers(series, lambda _: model.lags)
    return revise_outliers(series, cleaned, model.lags, model.regression.expression)


def clean_history(model: ForecastModel, series: Floats) -> Floats:
    """Return `series` with those outliers replaced that are extreme in their column, among the steps of the lags.

    A smaller deviation is kept, since in the latest steps it cannot be distinguished from an innovation.
    """
    if len(series) <= model.lags.max_lag:
        return series
    is_extreme = _find_extreme_values(series)
    is_extreme[: -model.lags.max_lag] = False
    return np.where(is_extreme, clean_series(model, series), series) if is_extreme.any() else series


def record_outliers(model: ForecastModel, series: Floats, cleaned: Floats) -> ForecastModel:
    """Add the steps that `cleaned` replaces to the outliers of `model`, and estimate its one-step noise there."""
    regression, (X, y) = model.regression, model.lags.build_training_data(cleaned)
    steps = np.union1d(np.array(regression.outliers, np.intp), find_replaced_steps(series, cleaned))
    predictions = regression.predict(X)
    if not (noise_model := fit_noise_model(y, predictions).model).relative_std:
        noise_model = NoiseModel(compute_rms(predictions - y, None))  # including the shocks that were kept
    noise_model = replace(noise_model, outlier_fraction=len(steps) / len(series))
    return replace(model, regression=replace(regression, noise_model=noise_model, outliers=tuple(steps.tolist())))


def describe_outliers(
    steps: Ints, line_numbers: Ints | None = None, affected_outputs: str = "the fit, the scores and the forecast"
) -> tuple[str, ...]:
    """Return a sentence that names the replaced `steps` by index in time order, or by their `line_numbers`; or none."""
    if not len(steps):
        return ()
    rows = format_row_indices(steps) if line_numbers is None else format_line_numbers(np.sort(line_numbers[steps]))
    return (
        f"Replaced an outlier by an estimate in {format_count(len(steps), 'step')} ({rows}), "
        f"for {affected_outputs}. loss=mse keeps every value.",
    )


def _replace_extreme_values(series: Floats, select_lags: Callable[[Floats], LagSet]) -> Floats:
    """Interpolate over the values far outside the range of their column, unless an autoregression explains them.

    Such values would determine the lags and the coefficients, so all are replaced first. Each group of similar ones is
    then restored if that shortens the description of the series, or if its targets are then predicted, as are spikes
    that follow a season or an input.
    """
    if not (groups := _group_extreme_values(series)):
        return series

    def assess_replacement(is_replaced: Mask) -> tuple[float, Floats]:
        """Return the description length, and the one-step errors with NaN for the steps that have none."""
        cleaned = _interpolate_values(series, is_replaced)
        lags = select_lags(cleaned)
        X, y = lags.build_training_data(cleaned)
        is_kept = ~is_replaced[lags.max_lag :, 0]
        is_kept |= not is_kept.any()
        predictions = fit_autoregression(X[is_kept], y[is_kept], lags.names)(X)
        nats = fit_noise_model(target[lags.max_lag :], predictions, None, X.shape[1] + 1).nats + X.shape[1]
        # No prediction can support an extreme value before the first predicted step, so it is presumed to be wrong.
        net_count = np.count_nonzero(is_replaced[lags.max_lag :]) - np.count_nonzero(is_replaced[: lags.max_lag])
        errors = np.append(np.full(lags.max_lag, np.nan), np.abs(target[lags.max_lag :] - predictions))
        return nats * len(series) / len(y) + _REPLACEMENT_NATS * int(net_count), errors

    target, is_replaced = series[:, 0], np.logical_or.reduce(groups)
    best_nats, distances = assess_replacement(is_replaced)[0], np.abs(target - np.median(target))
    for group in [*groups, is_replaced] if groups[1:] else groups:
        if (group := group & is_replaced).any():
            nats, errors = assess_replacement(is_replaced & ~group)
            if not (steps := group[:, 0] & ~np.isnan(errors)).any():  # an initial transient is close to its next value
                steps, errors = group[:, 0], np.abs(np.diff(target, append=np.inf))
            if nats <= best_nats or (steps.any() and (errors < distances / 2)[steps].all()):
                is_replaced, best_nats = is_replaced & ~group, nats
    return _interpolate_values(series, is_replaced)


def _find_extreme_values(series: Floats) -> Mask:
    """Return the mask of the values outside the fences of their column, unless they are too many to be outliers."""
    lows, highs = compute_fences(series)
    is_extreme = (series < lows) | (series > highs)
    return np.asarray(is_extreme & (is_extreme.mean(axis=0) <= MAX_OUTLIER_FRACTION))


def _group_extreme_values(series: Floats) -> list[Mask]:
    """Return masks of the values outside the fences, by column, sign and order of magnitude of their distance."""
    steps, columns = np.nonzero(_find_extreme_values(series))
    distances = series[steps, columns] - np.median(series, axis=0)[columns]
    magnitudes = np.floor(np.log(np.abs(distances)) / np.log(_GROUP_DISTANCE_RATIO))
    keys = np.column_stack((-magnitudes, columns, np.sign(distances)))
    labels = np.full(series.shape, -1, np.int8)
    labels[steps, columns] = np.minimum(np.unique(keys, axis=0, return_inverse=True)[1], _MAX_GROUP_COUNT - 1)
    return [labels == label for label in range(labels.max() + 1)]


def _interpolate_values(series: Floats, is_replaced: Mask) -> Floats:
    cleaned = series.copy()
    for values, mask in zip(cleaned.T, is_replaced.T, strict=True):
        values[mask] = np.interp(np.flatnonzero(mask), np.flatnonzero(~mask), values[~mask])
    return cleaned
