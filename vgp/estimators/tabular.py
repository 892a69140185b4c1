"""The base class of the estimators whose rows are independent samples, with scikit-learn's input validation."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
from sklearn.utils.validation import check_array, check_is_fitted, check_X_y, validate_data

from vgp.arrays import Floats
from vgp.errors import InputError, require
from vgp.estimators.base import SymbolicEstimator, warn_caller
from vgp.estimators.columns import convert_foreign_input, get_column_names, needs_encoding
from vgp.evaluation import Objective
from vgp.evaluation.backend import to_host
from vgp.expressions.postfix import find_used_columns
from vgp.expressions.validation import extract_frame_columns, has_named_columns, to_real_array, validate_names
from vgp.tasks.dataset import Dataset
from vgp.tasks.export_inputs import Preprocessing
from vgp.tasks.missing_codes import add_missing_codes, mask_missing_codes
from vgp.tasks.runner import FitResult
from vgp.tasks.sentinels import find_frequent_sentinels, select_missing_codes
from vgp.tasks.settings import require_finite

type ReportData = tuple[Any, ...]  # (X, y) or (X, y, sample_weight)

# `_require_no_infinity` replaces scikit-learn's check, because its message names the column.
_ARRAY_CHECKS = {"dtype": (np.float64, np.float32, np.longdouble), "ensure_all_finite": False}


class TabularEstimator[Model](SymbolicEstimator[Model]):
    def _build_dataset(self, X: Any, y: Any, sample_weight: Any, **checks: Any) -> Dataset:
        """Validate the arguments of `fit`, and record the columns of `X` unless the fit is a warm start."""
        X, y = convert_foreign_input(X), convert_foreign_input(y)
        y_names, y, notes = get_column_names(y), to_host(y), list[str]()
        if self._is_warm:
            X, names = self._convert_features(X), self._input_names
        elif needs_encoding(X):
            from vgp.estimators.frames import fit_encoding  # imports Polars, which is slow

            self._store_feature_names(X.columns)
            X, encoding, notes, self._input_warnings = fit_encoding(X)
            self._encoding, names = encoding.to_json(), validate_names(encoding.names)
        with _convert_validation_errors(X, y):
            if self._is_warm or self._encoding:
                X, y = check_X_y(X, y, **_ARRAY_CHECKS, **checks)
            else:
                X, y = validate_data(self, to_host(X), y, **_ARRAY_CHECKS, **checks)
                names = tuple(getattr(self, "feature_names_in_", [f"x{index}" for index in range(X.shape[1])]))
        _require_no_infinity(X, names)
        if self.loss is None and not self._is_warm:
            X = self._mask_sentinels(X, names)
        target_count = y.size // len(y)
        if self._is_warm and len(self.targets_) == target_count:
            y_names = list(self.targets_)
        elif y_names is None or len(set(y_names)) != target_count:
            y_names = ["y"] if target_count == 1 else [f"y{column}" for column in range(target_count)]
        weights = _convert_weights(sample_weight)
        return Dataset(X, y, names, tuple(y_names), weights, encoding=self._encoding, notes=tuple(notes))

    def _mask_sentinels(self, X: Floats, names: Sequence[str]) -> Floats:
        """Return `X` with NaN for its frequent sentinels, and add these to the encoding as codes for missing values."""
        if not (codes := select_missing_codes(chain.from_iterable(map(find_frequent_sentinels, X.T)), X)):
            return X
        from vgp.tables.encoding import Encoding, Feature  # imports Polars, which is slow

        self._encoding = add_missing_codes(self._encoding or Encoding(tuple(map(Feature, names))).to_json(), codes)
        text = " and ".join(f"{code:g}" for code in codes)
        self._input_warnings.append(f"Read {text} in X as missing. Name a loss if that is data.")
        return mask_missing_codes(X, self._encoding, names)

    def _store_result(self, result: FitResult[Any, Any]) -> None:
        super()._store_result(result)
        self.notes_, self.dropped_rows_ = list(result.dataset.notes), result.dropped_rows

    @property
    def _preprocessing(self) -> Preprocessing:
        check_is_fitted(self)
        return Preprocessing(self._encoding, self._imputation)

    def _build_report_dataset(self, data: ReportData, target_index: int = 0) -> Dataset:
        """Validate the `train` or `test` argument of a report, for one target."""
        message = "train and test must each be (X, y) or (X, y, sample_weight), as in write_report(path, (X, y))."
        require(isinstance(data, tuple | list) and len(data) in (2, 3), message)
        X, y, weights = (
            self._validate_features(data[0]),
            self._encode_target(convert_foreign_input(data[1])),
            _convert_weights(*data[2:]),
        )
        dataset = Dataset(X, y, self._feature_names, self.targets_, weights)
        if y.ndim == 1 or y.shape[1:] == (len(self.targets_),):
            dataset = replace(dataset.select_target(target_index), target_names=(self.targets_[target_index],))
        return replace(dataset, y=Objective.from_arrays("mse", dataset.y, weights, len(X)).target)

    def _compute_score(self, metric: Callable[..., float], X: Any, y: Any, predictions: Any, weights: Any) -> float:
        """Return `metric` on the rows that have a prediction. `predict` has warned about the others."""
        y, weights = convert_foreign_input(y), _convert_weights(weights)
        if predictions.dtype == object or (predictions.dtype.kind == "f" and np.isnan(predictions).any()):
            rows = ~self._get_training_ranges().find_incomplete_rows(self._validate_features(X, False))
            y, predictions = np.asarray(y)[rows], np.array(predictions[rows].tolist())
            weights = None if weights is None else weights[rows]
        return float(metric(y, predictions, sample_weight=weights))

    def _encode_target(self, y: Any) -> Floats:
        """Return `y` as the numbers that the fitted model is scored against."""
        return np.asarray(to_host(to_real_array(y, "y")))

    def _validate_features(self, X: Any, require_all_columns: bool = True) -> Floats:
        """Return the variables of the formulas, with NaN for a missing input that the model does not impute.

        A data frame is matched by name. Without `require_all_columns`, it needs only the columns that `_formulas` use.
        """
        table = self._convert_features(X, require_all_columns)
        return table if self._imputation is None else self._imputation.apply(table)

    def _convert_features(self, X: Any, require_all_columns: bool = True) -> Floats:
        if not hasattr(self, "model_"):  # `check_is_fitted` takes longer than a prediction on a few rows
            check_is_fitted(self)
        if type(X) is np.ndarray and X.dtype.char in "fd" and X.shape[1:] == (len(self._input_names),) and len(X):
            table = X  # on a few rows, `check_array` takes a hundred times as long as a formula
        elif has_named_columns(X := convert_foreign_input(X)) and hasattr(self, "feature_names_in_") and len(X):
            table = self._convert_frame(X, require_all_columns)
        else:
            table = self._convert_array_like(X)
        if np.count_nonzero(np.isinf(table)):  # on a few rows, `any` takes twice as long
            _require_no_infinity(table, self._input_names)
        return mask_missing_codes(table, self._encoding, self._input_names)

    def _convert_frame(self, frame: Any, require_all_columns: bool) -> Floats:
        columns: Sequence[int] = range(len(self._input_names))
        if not require_all_columns:
            columns = find_used_columns(*(formula.nodes for formula in self._formulas))
            if self._imputation:
                columns = self._imputation.find_input_indices(columns, len(self._feature_names))
        if self._encoding is None:
            return extract_frame_columns(frame, self._input_names, columns)
        from vgp.estimators.frames import apply_encoding  # imports Polars, which is slow

        table, warnings = apply_encoding(frame, self._encoding, columns)
        if warnings:
            warn_caller(" ".join(warnings), UserWarning)
        return table

    def _convert_array_like(self, X: Any) -> Floats:
        with _convert_validation_errors(X):
            table: Floats = check_array(to_host(X), **_ARRAY_CHECKS, estimator=self)
        count, expected_count = table.shape[1], len(self._input_names)
        message = f"X has {count} features, but {type(self).__name__} is expecting {expected_count} features as input."
        require(count == expected_count, message)  # scikit-learn's estimator checks match this wording
        return table

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def unwrap_single(values: Sequence[Any]) -> Any:
    """Return the only item of `values`, or a list of them if there are several."""
    return list(values) if len(values) > 1 else values[0]


def _convert_weights(sample_weight: Any = None) -> Floats | None:
    return (
        None if sample_weight is None else to_host(to_real_array(convert_foreign_input(sample_weight), "sample_weight"))
    )


def _require_no_infinity(table: Floats, names: Sequence[str]) -> None:
    if (is_infinite := np.isinf(table)).any():
        row, column = np.argwhere(is_infinite)[0]
        raise InputError(
            f"Column {names[column]!r} holds {table[row, column]} at row index {row}; values must not be infinite."
        )


@contextmanager
def _convert_validation_errors(X: Any, y: Any = None) -> Iterator[None]:
    """Turn scikit-learn's ValueError into an InputError that names the non-numeric column or the missing row of `y`."""
    try:
        yield
    except (ValueError, TypeError) as error:
        for name in getattr(X, "columns", ()):
            to_real_array(X[name], f"Column {name!r}")
        if "Input y contains" in str(error):
            targets = to_real_array(y, "y").reshape(len(y), -1)
            require_finite(targets, ["y"] * targets.shape[1])
        raise InputError(str(error)) if isinstance(error, ValueError) else error from None
