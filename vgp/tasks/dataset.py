"""The input of every task, to which the command line converts a table and the estimators convert their arguments."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from vgp.arrays import Floats, Ints, Mask, take_rows
from vgp.errors import InputError, require
from vgp.expressions.validation import to_real_array
from vgp.operators import Loss
from vgp.tasks.duplicates import find_first_occurrences
from vgp.tasks.forecasting.calendar import Timestamps
from vgp.tasks.group_labels import find_distinct_labels, find_label_indices
from vgp.tasks.uncertainty import convert_sigma_to_weights, validate_sigma

MAX_CLASSES = 200
_ALWAYS_ALLOWED_CLASSES = 10  # more classes than this need two rows each on average
_ROW_FIELDS = ("X", "y", "weights", "sigma", "trajectory_ids", "groups", "line_numbers")


@dataclass(frozen=True, eq=False)
class Dataset:
    """Named columns with one entry for each row. The task determines what `X` and `y` hold.

    ====================== ========================== ===========================================
    task                   `X`                        `y`
    ====================== ========================== ===========================================
    regression             features                   numbers, (rows,) or (rows, targets)
    classification         features                   labels, or indices into `classes`
    transform              features                   numbers, labels, or indices into `classes`
    forecast               exogenous inputs           the series
    dynamics               states, then controls      derivatives, (rows, states), or None
    ====================== ========================== ===========================================
    """

    X: Floats
    y: Any
    feature_names: tuple[str, ...]
    target_names: tuple[str, ...]
    weights: Floats | None = None
    sigma: Floats | None = None  # the measurement error of `y`; `weights` is then 1/sigma², and both have its shape
    classes: tuple[Any, ...] = ()
    times: Timestamps | None = None
    trajectory_ids: Floats | Ints | None = None
    line_numbers: Ints | None = None  # in the source file, for error messages
    encoding: Any = None  # as JSON, how the columns of the source table became `X`
    notes: tuple[str, ...] = ()  # sentences on which data was used and which was dropped
    groups: np.ndarray | None = None  # the group label of each row of a regression, from `convert_labels`
    group_column: str | None = None  # the column from which `groups` were read

    @property
    def has_labels(self) -> bool:
        """Whether the target is categorical by its type: text and booleans are, and numbers are not."""
        return bool(self.classes) or isinstance(self.y[0], str | bool | np.bool_)

    def add_notes(self, *notes: str) -> Self:
        return replace(self, notes=(*self.notes, *notes))

    def drop_incomplete_rows(self) -> Self:
        """Return the rows that have every input."""
        return self.select_rows(np.flatnonzero(~np.isnan(self.X).any(axis=1)))

    def select_rows(self, rows: Ints | slice) -> Self:
        arrays = {name: getattr(self, name) for name in _ROW_FIELDS}
        selected: dict[str, Any] = {name: take_rows(each, rows) for name, each in arrays.items() if each is not None}
        return replace(self, times=self.times and self.times.select_rows(rows), **selected)

    def select_target(self, index: int) -> Self:
        """Return the dataset with only column `index` of a two-dimensional `y`."""
        if self.y.ndim == 1:
            return self
        per_target = ("y",) if self.sigma is None else ("y", "sigma", "weights")
        columns = {name: getattr(self, name)[:, index] for name in per_target}
        return replace(self, target_names=(self.target_names[index],), **columns)

    def weight_by_sigma(self, sigma: Any, loss: Loss) -> Self:
        """Return the dataset weighted by 1/sigma², where `sigma` is the standard deviation of the error in `y`."""
        target_sigmas = split_sigma_by_target(sigma, len(self.target_names))
        columns = [validate_sigma(values, len(self.X)) for values in target_sigmas]
        weights = [convert_sigma_to_weights(values, len(self.X), loss) for values in columns]
        sigma_array, weight_array = (np.array(rows).T.reshape(self.y.shape) for rows in (columns, weights))
        return replace(self, sigma=sigma_array, weights=weight_array)

    def encode_labels(self) -> Self:
        """Return the dataset with its distinct labels, sorted, as `classes`, and each row's class index as `y`."""
        name, row_count = self.target_names[0], len(self.y)
        try:
            labels, indices = np.unique(self.y, return_inverse=True)
        except TypeError:
            raise InputError(f"The labels in {name!r} must be all text or all numbers, with none missing.") from None
        if self.classes:  # these may be unsorted, and some may not occur
            labels, ranks = np.unique([self.classes[int(index)] for index in labels], return_inverse=True)
            indices = ranks[indices]
        classes, advice = tuple(labels.tolist()), "For a continuous target, use SymbolicRegressor or task=regression."
        fraction = next((label for label in classes if isinstance(label, float) and label % 1), None)
        message = f"The target {name!r} holds {fraction}, but numeric labels must be integers. {advice}"
        require(fraction is None, message)
        limit = min(MAX_CLASSES, max(_ALWAYS_ALLOWED_CLASSES, row_count // 2))
        require(
            len(classes) <= limit,
            f"The target {name!r} has {len(classes):,} classes, and the limit is {limit} for {row_count:,} rows. "
            + advice,
        )
        return replace(self, y=indices.astype(np.float64), classes=classes)

    def split_rows(self, test_size: float, seed: int) -> tuple[Self, Self | None]:
        """Return random training and test sets, stratified by class or group. An empty test set is None.

        Duplicates of a row stay in the same set, so that no training row is tested. Rows of zero weight are training
        rows.
        """
        if not test_size:
            return self, None
        rng, is_test = np.random.default_rng(seed), np.zeros(len(self.y), bool)
        first_occurrences, strata = self._group_rows()
        if self.groups is None:
            for stratum in strata:
                is_test[rng.choice(stratum, count_test_rows(len(stratum), test_size), replace=False)] = True
        else:  # systematic sampling, since rounding down in each of many small groups would leave no test row
            rows = _shuffle_strata(rng, strata)
            is_test[rows] = np.diff(np.floor(np.arange(len(rows) + 1) * test_size + 1e-9)) > 0
        return self._split_by_mask(is_test[first_occurrences]) if is_test.any() else (self, None)

    def split_folds(self, fold_count: int, seed: int) -> list[tuple[Self, Self]]:
        """Return the training and test sets of up to `fold_count` random folds, under the rules of `split_rows`.

        A class or group with one distinct row is never tested, so that every training set has all of them.
        """
        rng, fold_indices = np.random.default_rng(seed), np.full(len(self.y), -1)
        first_occurrences, strata = self._group_rows()
        rows = _shuffle_strata(rng, strata)
        fold_indices[rows] = np.arange(len(rows)) % fold_count
        row_folds = fold_indices[first_occurrences]
        return [self._split_by_mask(row_folds == index) for index in range(min(fold_count, len(rows)))]

    @property
    def _has_weight(self) -> Mask:
        return np.ones(len(self.y), bool) if self.weights is None else self.weights > 0

    def _group_rows(self) -> tuple[Ints, list[Ints]]:
        """Return the first occurrence of each row, and by class or group the first occurrences that can be tested."""
        first_occurrences = find_first_occurrences(self.X, self.y)
        candidates = np.flatnonzero(np.bincount(first_occurrences, self._has_weight))
        if self.groups is not None:
            indices = find_label_indices(find_distinct_labels(self.groups), self.groups[candidates])
            order = np.argsort(indices, kind="stable")
            return first_occurrences, np.split(candidates[order], np.flatnonzero(np.diff(indices[order])) + 1)
        strata = [candidates[self.y[candidates] == index] for index in range(len(self.classes))]
        return first_occurrences, strata or [candidates]

    def _split_by_mask(self, is_test: Mask) -> tuple[Self, Self]:
        is_test = is_test & self._has_weight
        return self.select_rows(np.flatnonzero(~is_test)), self.select_rows(np.flatnonzero(is_test))


def _shuffle_strata(rng: np.random.Generator, strata: Sequence[Ints]) -> Ints:
    """Concatenate a permutation of each stratum that has more than one row."""
    return np.concatenate([np.empty(0, np.intp), *(rng.permutation(rows) for rows in strata if len(rows) > 1)])


def count_test_rows(row_count: int, test_size: float) -> int:
    return int(row_count * test_size + 1e-9)  # 0.29 * 100 is slightly less than 29


def compute_feature_ranges(X: Floats) -> Sequence[Sequence[float]]:
    """Return the minimum and maximum of each column of `X`, ignoring NaN."""
    return [[float(low), float(high)] for low, high in zip(np.fmin.reduce(X), np.fmax.reduce(X), strict=True)]


def split_sigma_by_target(sigma: Any, target_count: int) -> list[Any]:
    """Return the `sigma` of each target: one column each if it is two-dimensional, and otherwise all of it."""
    if np.ndim(sigma) < 2:
        return [sigma] * target_count
    shape = np.shape(sigma)
    require(shape[1:] == (target_count,), f"sigma has shape {shape}, but y has {target_count} column(s).")
    return list(to_real_array(sigma, "sigma").T)
