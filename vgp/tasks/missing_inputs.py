"""Fits to a table with missing inputs. Every search gets a complete table, in which rows are dropped or imputed."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from vgp.arrays import Floats, Ints, Mask
from vgp.errors import require
from vgp.expressions.postfix import find_used_columns
from vgp.formatting import format_count, format_line_numbers, format_names, format_row_indices
from vgp.tasks.dataset import Dataset
from vgp.tasks.imputation import Imputation
from vgp.tasks.session import FitSession
from vgp.tasks.settings import Settings
from vgp.tasks.validation import ValidatedFit, fit_and_validate, split_refit_time

_MIN_INDICATOR_ROWS = 5  # with the input, and without it
_MIN_Z_SCORE = 3.3  # two-sided, 0.1% of the inputs that are missing at random exceed it
_MAX_TESTED_ROWS = 50_000
_MIN_COMPLETE_FRACTION = 0.8  # with fewer complete rows, a pilot search selects the inputs
_MIN_KEPT_FRACTION, _MIN_KEPT_ROWS = 0.25, 20  # below these, imputation replaces the dropping of rows
_PILOT_BUDGET_FRACTION = 0.25
_MAX_REFIT_COUNT = 3

type Fit[Model] = Callable[[Settings, Dataset], Model]


class IncompleteFit[Model](NamedTuple):
    """The rows that were used have their line numbers in `dataset.line_numbers`, or else their indices."""

    fit: ValidatedFit[Model]
    dataset: Dataset
    imputation: Imputation | None
    dropped_rows: Ints  # indices into the input


def fit_incomplete_table[Model](
    session: FitSession,
    settings: Settings,
    dataset: Dataset,
    fit: Fit[Model],
    test_size: float,
    refit: bool,
    can_drop_rows: bool,
) -> IncompleteFit[Model]:
    """Do the work of `fit_and_validate` for a `dataset` whose `X` can have NaN.

    With `can_drop_rows`, `fit` returns a tuple of regression models. An imputed value would hide an exact formula, so a
    row that lacks an input of these is dropped, unless its absence predicts the target. Other inputs are imputed.
    """
    if not np.isnan(dataset.X.min(initial=0)):
        return IncompleteFit(
            fit_and_validate(session, settings, dataset, fit, test_size, refit), dataset, None, np.arange(0)
        )
    table = _IncompleteTable(dataset, settings, can_drop_rows)
    required = table.droppable_indices
    if required and table.find_complete_rows(required).mean() < _MIN_COMPLETE_FRACTION:
        time_limit, generations = settings.time_limit, settings.max_generations
        pilot_settings = replace(
            settings,
            time_limit=time_limit and _PILOT_BUDGET_FRACTION * time_limit,
            generations=generations and max(1, int(_PILOT_BUDGET_FRACTION * generations)),
        )
        with session.open_auxiliary_fit("pilot"):
            required = table.select_required_indices(fit(pilot_settings, table.build_dataset(())))
        for label in [label for label in session.runs if label.endswith(" (pilot)")]:
            del session.runs[label]  # its smaller budget would prevent the extension of a continued fit
        settings = replace(settings, time_limit=time_limit and (1 - _PILOT_BUDGET_FRACTION) * time_limit)
    dataset = table.build_dataset(required)
    result = fit_and_validate(session, settings, dataset, fit, test_size, refit)
    validation = result.validation
    held_out_ids = validation.folds[0].test.line_numbers if validation and not validation.is_refitted else ()
    for _ in range(_MAX_REFIT_COUNT if can_drop_rows else 0):  # until the rows are those that the formula can use
        indices = table.select_required_indices(result.model)
        if np.array_equal(table.find_complete_rows(indices), table.find_complete_rows(required)):
            required = indices
            break
        candidate = table.build_dataset(indices)
        train = candidate.select_rows(
            np.flatnonzero(~np.isin(np.asarray(candidate.line_numbers), np.asarray(held_out_ids)))
        )
        if (model := session.run_refit(partial(fit, split_refit_time(settings)[1], train))) is None:
            break
        note = f"A final refit used {format_count(len(train.y), 'row')}: those with the inputs of the formula."
        notes = (*result.notes, note) if validation and note not in result.notes else result.notes
        result, dataset, required = ValidatedFit(model, train, validation, notes), candidate, indices
    imputation, dropped_rows = table.build_imputation(required), np.flatnonzero(~table.find_complete_rows(required))
    if len(dropped_rows):
        session.warnings["(missing inputs)"] = table.describe_dropped_rows(dropped_rows, required)
    notes = (*result.notes, *table.describe_imputation(imputation, _find_used_indices(result.model)))
    return IncompleteFit(result._replace(notes=notes), dataset, imputation, dropped_rows)


def _find_used_indices(model: Any) -> Sequence[int]:
    formulas = [target.expression for target in model] if isinstance(model, tuple) else model.formula_set.formulas
    return find_used_columns(*(formula.nodes for formula in formulas))


class _IncompleteTable:
    """Builds complete datasets. The argument `required` holds the columns for which a row is dropped, not imputed."""

    def __init__(self, dataset: Dataset, settings: Settings, can_drop_rows: bool) -> None:
        self._is_missing, self._has_form = np.isnan(dataset.X), settings.form is not None
        self._format_rows: Callable[[Ints], str] = format_line_numbers
        if dataset.line_numbers is None:
            dataset, self._format_rows = replace(dataset, line_numbers=np.arange(len(dataset.X))), format_row_indices
        self._dataset, counts = dataset, self._is_missing.sum(axis=0)
        self._medians = {int(index): _compute_median(dataset.X[:, index]) for index in np.flatnonzero(counts)}
        # A form cannot use a further variable, and units would have to be given for it.
        can_indicate = np.minimum(counts, len(dataset.X) - counts) >= _MIN_INDICATOR_ROWS
        can_indicate &= not (self._has_form or settings.units)
        if can_drop_rows and can_indicate.any():
            rows = np.random.default_rng(0).permutation(len(dataset.X))[:_MAX_TESTED_ROWS]
            can_indicate &= _find_informative_columns(self._impute(rows), self._is_missing[rows], dataset.y[rows])
        # The variables of one text column are missing on the same rows, and share an indicator.
        first_indices = {self._is_missing[:, i].tobytes(): int(i) for i in np.flatnonzero(can_indicate)[::-1]}
        self._indicator_indices = sorted(first_indices.values())
        self.droppable_indices = [index for index in self._medians if can_drop_rows and not can_indicate[index]]

    def find_complete_rows(self, required: Collection[int]) -> Mask:
        return np.asarray(~self._is_missing[:, list(required)].any(axis=1))

    def select_required_indices(self, models: Any) -> list[int]:
        """Return the incomplete inputs of `models`, or none if too few rows have them all."""
        indices = sorted(set(self.droppable_indices) & set(_find_used_indices(models)))
        is_kept = self.find_complete_rows(indices)
        is_sparse = is_kept.mean() < _MIN_KEPT_FRACTION and (len(indices) > 1 or is_kept.sum() < _MIN_KEPT_ROWS)
        require(is_kept.any() or not self._has_form, f"No row has all of {self._format_columns(indices)}.")
        return [] if is_sparse and not self._has_form else indices

    def build_imputation(self, required: Collection[int]) -> Imputation | None:
        is_imputed = self._is_missing[self.find_complete_rows(required)].any(axis=0)
        medians = {i: median for i, median in self._medians.items() if is_imputed[i] or i not in self.droppable_indices}
        return Imputation(list(medians), list(medians.values()), self._indicator_indices) if medians else None

    def build_dataset(self, required: Collection[int]) -> Dataset:
        names = self._dataset.feature_names
        indicator_names = [f"{_get_column_name(names, index)} is missing" for index in self._indicator_indices]
        X = self._impute(slice(None), self._indicator_indices)
        dataset = replace(self._dataset, X=X, feature_names=(*names, *indicator_names))
        return dataset.select_rows(np.flatnonzero(self.find_complete_rows(required)))

    def describe_imputation(self, imputation: Imputation | None, used_indices: Collection[int]) -> list[str]:
        """Return a sentence for each imputed variable among `used_indices`."""
        return [
            f"In the formula, {self._dataset.feature_names[index]!r} is its median, {median:.15g}, where it is missing "
            f"({format_count(int(self._is_missing[:, index].sum()), 'row')})."
            for index, median in self._medians.items()
            if imputation and index in imputation.indices and index in used_indices
        ]

    def describe_dropped_rows(self, rows: Ints, required: Collection[int]) -> str:
        return (
            f"Dropped {len(rows):,} of {len(self._is_missing):,} rows, which lack an input of the formula: "
            f"{self._format_columns(required)} ({self._format_rows(np.asarray(self._dataset.line_numbers)[rows])})."
        )

    def _impute(self, rows: Ints | slice, indicator_indices: Sequence[int] = ()) -> Floats:
        imputation = Imputation(list(self._medians), list(self._medians.values()), indicator_indices)
        return imputation.apply(self._dataset.X[rows])

    def _format_columns(self, indices: Iterable[int]) -> str:
        return format_names(dict.fromkeys(_get_column_name(self._dataset.feature_names, index) for index in indices))


def _get_column_name(names: Sequence[str], index: int) -> str:
    """Return "site" for the indicator variable "site=north", unless that is the name of another variable."""
    name = names[index].partition("=")[0]
    return names[index] if name in names else name


def _compute_median(values: Floats) -> float:
    """Return the lower median, which is a value that occurs; 0 if there is none."""
    present = values[~np.isnan(values)]
    return float(np.quantile(present, 0.5, method="lower")) if len(present) else 0.0


@np.errstate(all="ignore")
def _find_informative_columns(X: Floats, is_missing: Mask, y: Floats) -> Mask:
    """Return for each column whether the residuals of a linear fit have another mean in the rows that lack it."""
    y = y.reshape(len(y), -1).astype(np.float64)
    X, y = (np.nan_to_num((values - values.mean(axis=0)) / np.ptp(values, axis=0)) for values in (X, y))
    residuals = y - X @ np.linalg.lstsq(X, y)[0] if len(X) > 5 * X.shape[1] else y
    is_informative = np.zeros(X.shape[1], bool)
    for index in np.flatnonzero(is_missing.any(axis=0) & ~is_missing.all(axis=0)):
        absent, present = residuals[is_missing[:, index]], residuals[~is_missing[:, index]]
        # A few rows can have a small variance by chance, and rounding errors are no evidence.
        variance = np.maximum(np.maximum(absent.var(axis=0), present.var(axis=0)), 1e-12)
        z_scores = (absent.mean(axis=0) - present.mean(axis=0)) / np.sqrt(
            variance / len(absent) + variance / len(present)
        )
        is_informative[index] = (np.abs(z_scores) > _MIN_Z_SCORE).any()
    return is_informative
