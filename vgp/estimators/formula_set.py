"""The base class of the classifier and the transformer, whose models are sets of formulas."""

from collections.abc import Callable
from typing import Any

import numpy as np

from vgp.arrays import Floats, Ints
from vgp.errors import require
from vgp.estimators.tabular import ReportData, TabularEstimator
from vgp.expressions import Expression
from vgp.expressions.exports.methods import CodeExports
from vgp.expressions.exports.model import ExportModel
from vgp.reports import Report
from vgp.reports.builder import build_report
from vgp.tasks.classification import ClassificationModel
from vgp.tasks.features import FeatureModel


class FormulaSetEstimator[Model: (ClassificationModel, FeatureModel)](CodeExports[str], TabularEstimator[Model]):
    def to_latex(self) -> str:
        """Export the formulas as LaTeX.

        Returns
        -------
        str
            An `aligned` environment for math mode, with the formulas numbered in order.
        """
        return self.model_.to_latex()

    @property
    def outliers_(self) -> Ints:
        """The indices of the training rows that the fit excluded; empty if `loss` was given."""
        return np.array(self.model_.fits[0].outliers, np.intp)

    @property
    def _formulas(self) -> tuple[Expression, ...]:
        return self.model_.formula_set.formulas

    def _generate_code(self, generate: Callable[[ExportModel], str]) -> str:
        return generate(self._preprocessing.extend_export(self.model_.export_model))

    def _evaluate_formulas(self, X: Any, evaluate: Callable[[Floats, Callable[[str], object]], Floats]) -> Floats:
        """Validate `X` and return `evaluate(X, on_warning)`, with its messages merged into one warning."""
        table, messages = self._validate_features(X, require_all_columns=False), list[str]()
        values = evaluate(table, messages.append)
        if messages:  # a missing input is not a failure of a formula
            messages.clear()
            evaluate(table[~self._get_training_ranges().find_incomplete_rows(table)], messages.append)
        return self._check_predictions(table, values, messages)

    def _build_report(self, train: ReportData, test: ReportData | None) -> Report:
        train_set = self._build_report_dataset(train).drop_incomplete_rows()
        test_set = None if test is None else self._build_report_dataset(test).drop_incomplete_rows()
        runs, settings = self.runs_.values(), self._displayed_settings
        return build_report(self.model_.fits[0], train_set, test_set, runs, settings, preprocessing=self._preprocessing)

    def _encode_target(self, y: Any) -> Floats:
        if not (class_indices := {label: index for index, label in enumerate(self.model_.classes)}):
            return super()._encode_target(y)
        labels = np.ravel(y).tolist()
        for label in dict.fromkeys(labels):
            require(label in class_indices, f"y holds {label!r}, which is not among the classes {list(class_indices)}.")
        return np.array([class_indices[label] for label in labels], np.float64)
