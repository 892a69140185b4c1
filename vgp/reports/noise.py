"""The section on the inferred error model and its outliers."""

from dataclasses import replace

import numpy as np

from vgp.arrays import Ints
from vgp.formatting import format_count, format_line_numbers, format_row_indices
from vgp.optimization.noise_model import NoiseModel
from vgp.reports.number_format import format_number
from vgp.reports.page import Block, Notes, Section, Table
from vgp.reports.report import Report, Rows
from vgp.search.extreme_rows import compute_fences
from vgp.tasks.inlier_validation import remove_test_outliers
from vgp.tasks.metrics import compute_regression_metrics
from vgp.tasks.regression import RegressionModel

_MAX_LISTED_OUTLIERS = 30


def find_outlier_rows(report: Report) -> Ints:
    """Return `model.outliers`, unless `report.train` is evidently not the table that they index."""
    model, (X, y, _) = report.model, report.train
    rows = np.array(model.outliers, np.intp)
    if not (len(rows) and rows.max() < len(y)):
        return rows[:0]
    if not model.noise_model:  # a classifier, which excludes extreme inputs
        lows, highs = compute_fences(X)
        return rows if ((X[rows] < lows) | (X[rows] > highs)).any() else rows[:0]
    predictions = model.predict(X[rows])
    is_explained = np.abs(y[rows] - predictions) < 2 * model.noise_model.compute_stds(predictions)
    return rows[:0] if is_explained.mean() > 0.5 else rows


def remove_outliers(report: Report, rows: Ints) -> Report:
    """Return `report` without the training `rows` and their copies in a validation, which would dominate every axis."""
    if not len(rows):
        return report
    outliers, kept = report.train.select_rows(rows), np.delete(np.arange(len(report.train.y)), rows)
    if report.validation:
        validation = remove_test_outliers(report.validation, outliers.X, outliers.y)
        test = validation.test
        report = replace(report, validation=validation, test=Rows(test.X, test.y, test.weights))
    return replace(report, train=report.train.select_rows(kept), line_numbers=None)


def exclude_outliers(report: Report) -> tuple[Report, list[str]]:
    """Return `report` without the outliers of its model, and a sentence that names them if there are any."""
    if not len(rows := find_outlier_rows(report)):
        return report, []
    lines = report.line_numbers
    location = format_row_indices(rows) if lines is None else format_line_numbers(np.sort(lines[rows]))
    note = f"The fit, the scores and the plots exclude {format_count(len(rows), 'outlier')} ({location})."
    return remove_outliers(report, rows), [note]


def build_noise_section(report: Report, noise_model: NoiseModel, rows: Ints) -> Section:
    """Return the section that states `noise_model` and lists the outlying training `rows`."""
    notes = [f"The noise is {noise_model}."]
    if noise_model.relative_std:
        notes.append("The training errors of the front are weighted by the reciprocal of that variance.")
    if len(rows):
        notes.append(f"The fit, the scores and the plots exclude {format_count(len(rows), 'outlier')}.")
    if len(rows) and report.test:
        predictions = report.predict_split("test", report.model, RegressionModel.predict)
        r2, _, rmse = compute_regression_metrics(report.test.y, predictions, report.test.weights)
        notes.append(f"On every test row, R² is {format_number(r2, 3)} and the RMSE is {format_number(rmse)}.")
    blocks: list[Block] = [Notes(notes), *([_build_outlier_table(report, rows)] if len(rows) else [])]
    return Section("Noise", blocks, "The error model was inferred together with the formula.")


def _build_outlier_table(report: Report, rows: Ints) -> Table:
    listed, formula = rows[:_MAX_LISTED_OUTLIERS], report.model.expression
    X, y = report.train.X[listed], report.train.y[listed]
    labels = listed if report.line_numbers is None else report.line_numbers[listed]
    cells = [
        [str(label), format_number(actual), format_number(predicted)]
        for label, actual, predicted in zip(labels, y, formula(X), strict=True)
    ]
    headings = ["row index" if report.line_numbers is None else "line", f"actual {report.target}", "predicted"]
    return Table(headings, cells, f"The first {len(listed)} of {len(rows):,}." if len(listed) < len(rows) else "")
