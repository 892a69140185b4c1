"""The report of a classification."""

from dataclasses import replace
from os import PathLike

import numpy as np

from vgp.arrays import Floats, Mask
from vgp.reports.effects import build_effects_section
from vgp.reports.fronts import build_equation, build_front_plot, build_split_error_table, compute_front_errors
from vgp.reports.noise import exclude_outliers
from vgp.reports.number_format import format_number
from vgp.reports.page import Notes, Plots, Section, Table, write_page
from vgp.reports.plot import Axis, Color, Plot, Series
from vgp.reports.report import Report, Rows
from vgp.reports.sections import build_closing_sections, build_data_section, build_score_metrics
from vgp.tasks.classification import ClassificationModel
from vgp.tasks.classification_metrics import ClassificationMetrics

_MAX_DETAILED_CLASSES, _MAX_MATRIX_CLASSES = 6, 12
_MAX_CURVE_POINTS, _CALIBRATION_BIN_COUNT = 400, 10
_CLASS_COLORS: tuple[Color, ...] = ("blue", "orange", "green", "purple", "red")
_SCORE_NAMES = {"accuracy": "Accuracy", "balanced_accuracy": "Balanced accuracy", "log_loss": "Log loss"}
_DIAGONAL, _PROBABILITY_LIMITS = Series([0, 1], [0, 1], "dashes", "foreground"), (-0.03, 1.03)


@np.errstate(all="ignore")
def write_classification_report(path: str | PathLike[str], model: ClassificationModel, report: Report) -> None:
    """Write the report of `model` to `path`. In the rows of `report`, y holds indices into ``model.classes``."""
    subtitle_items, (report, outlier_notes) = report.subtitle_items, exclude_outliers(report)
    metrics = compute_metrics_by_split(model, report)
    scores = {split: _format_scores(split_metrics) for split, split_metrics in metrics.items()}
    split, formulas = report.evaluation_split, model.formula_set.formulas
    equations = [build_equation(*pair, report.train) for pair in zip(model.formula_titles, model.fits, strict=True)]
    plots = Plots(_build_class_plots(model, metrics[split], split))
    notes = Notes([_explain_log_odds(model), _describe_majority_baseline(model, metrics, split), *outlier_notes])
    sections = [
        Section("Formula", [*equations, build_score_metrics(scores, formulas), notes]),
        Section("Fit", [plots, _build_confusion_table(model, metrics[split], split)]),
    ]
    for index in range(min(len(model.fits), _MAX_DETAILED_CLASSES)):
        sections += _build_formula_sections(model, index, report)
    sections.append(build_data_section(formulas, report.train, None, report.notes))
    sections += build_closing_sections({"": model}, report.settings, report.preprocessing)
    write_page(path, f"A classifier for {report.target}", subtitle_items, sections)


def compute_metrics_by_split(model: ClassificationModel, report: Report) -> dict[str, ClassificationMetrics]:
    """Return the metrics of each split of `report`."""
    return {
        split: ClassificationMetrics(
            report.predict_split(split, model, ClassificationModel.predict_log_odds), y, weights
        )
        for split, (_, y, weights) in report.splits.items()
    }


def compute_roc_curve(scores: Floats, is_positive: Mask, weights: Floats) -> tuple[Floats, Floats]:
    """Return the false and true positive rates at each distinct threshold of `scores`, from the highest down."""
    _, ranks = np.unique(-scores, return_inverse=True)
    false_positives, true_positives = (
        np.append(0, np.bincount(ranks, weights * (is_positive == label)).cumsum()) for label in (False, True)
    )
    return false_positives / false_positives[-1], true_positives / true_positives[-1]


def _compute_calibration_curve(probabilities: Floats, is_positive: Mask, weights: Floats) -> tuple[Floats, Floats]:
    """Return the mean predicted probability and the fraction of positives in each quantile bin."""
    edges = np.quantile(probabilities, np.arange(1, _CALIBRATION_BIN_COUNT) / _CALIBRATION_BIN_COUNT)
    bins = np.searchsorted(edges, probabilities)
    totals = np.bincount(bins, weights)
    return np.bincount(bins, weights * probabilities) / totals, np.bincount(bins, weights * is_positive) / totals


def _format_scores(metrics: ClassificationMetrics) -> dict[str, str]:
    scores = metrics.compute_scores()
    return {name: format_number(scores[key]) for key, name in _SCORE_NAMES.items()}


def _explain_log_odds(model: ClassificationModel) -> str:
    text = "Log odds z mean a probability of 1 / (1 + exp(\N{MINUS SIGN}z))."
    if len(model.fits) == 1:
        return f"{text} Above 0 the prediction is {model.classes[1]}, and otherwise {model.classes[0]}."
    text += " The classes' probabilities are normalized to sum to 1, and the highest is predicted."
    if len(model.fits) > _MAX_DETAILED_CLASSES:
        text += f" Effects and fronts are shown for the first {_MAX_DETAILED_CLASSES}."
    return text


def _describe_majority_baseline(
    model: ClassificationModel, metrics: dict[str, ClassificationMetrics], split: str
) -> str:
    index, totals = metrics["train"].confusion_matrix.sum(axis=1).argmax(), metrics[split].confusion_matrix.sum(axis=1)
    accuracy = format_number(totals[index] / totals.sum())
    return f"Always predicting the most frequent class, {model.classes[index]}, has a {split} accuracy of {accuracy}."


def _build_class_plots(model: ClassificationModel, metrics: ClassificationMetrics, split: str) -> list[Plot]:
    """Return the ROC and calibration plots of the most frequent classes in the split."""
    totals = metrics.confusion_matrix.sum(axis=1)
    indices = [index for index in model.modeled_class_indices if 0 < totals[index] < totals.sum()]
    roc_series, calibration_series = [_DIAGONAL], [_DIAGONAL]
    for index, color in zip(sorted(indices, key=lambda index: -totals[index]), _CLASS_COLORS, strict=False):
        label, is_positive = str(model.classes[index]), metrics.true_classes == index
        scores = metrics.log_probabilities[:, index]
        x, y = compute_roc_curve(scores, is_positive, metrics.weights)
        points = np.unique(np.linspace(0, len(x) - 1, _MAX_CURVE_POINTS).round().astype(int))
        roc_series.append(Series(x[points], y[points], "line", color, f"{label} ({np.trapezoid(y, x):.3f})"))
        x, y = _compute_calibration_curve(np.exp(scores), is_positive, metrics.weights)
        calibration_series += Series(x, y, "hairline", color), Series(x, y, "dots", color, label)
    caption = f"On the {split} rows"
    if len(indices) > len(_CLASS_COLORS):
        caption += f", for the {len(_CLASS_COLORS)} most frequent classes"
    return [
        Plot(
            "ROC",
            Axis("false positive rate", _PROBABILITY_LIMITS),
            Axis("true positive rate", _PROBABILITY_LIMITS),
            roc_series,
            f"{caption}. The legend gives the area under each curve.",
        ),
        Plot(
            "Calibration",
            Axis("predicted probability", _PROBABILITY_LIMITS),
            Axis("observed frequency", _PROBABILITY_LIMITS),
            calibration_series,
            f"{caption}. Each dot is a bin of {1 / _CALIBRATION_BIN_COUNT:.0%} of the rows.",
        ),
    ]


def _build_confusion_table(model: ClassificationModel, metrics: ClassificationMetrics, split: str) -> Table:
    column_labels = model.classes if len(model.classes) <= _MAX_MATRIX_CLASSES else ()
    headings = ["actual class", *(f"predicted {label}" for label in column_labels), "all", "recall", "precision"]
    (recalls, precisions), rows = metrics.compute_recall_and_precision(), []
    for index, counts in enumerate(metrics.confusion_matrix):
        cells = [str(model.classes[index]), *map(format_number, (*counts[: len(column_labels)], counts.sum()))]
        rows.append([*cells, format_number(recalls[index], 3), format_number(precisions[index], 3)])
    return Table(headings, rows, f"The {split} rows{', weighted' if (metrics.weights != 1).any() else ''}.")


def _build_formula_sections(model: ClassificationModel, index: int, report: Report) -> list[Section]:
    """Return the effects and the front of the one-versus-rest formula ``model.fits[index]``."""
    fit, title, class_index = model.fits[index], model.formula_titles[index], model.modeled_class_indices[index]
    splits = {split: Rows(X, 1.0 * (y == class_index), weights) for split, (X, y, weights) in report.splits.items()}
    validation = report.validation and report.validation.map_models(lambda fold_model: fold_model.fits[index])
    report = replace(
        report, model=fit, target=title, train=splits["train"], test=splits.get("test"), validation=validation
    )
    errors, suffix = compute_front_errors(report), f" for {model.classes[class_index]}" if len(model.fits) > 1 else ""
    return [
        build_effects_section(fit.expression, report.train, title, f"Effects{suffix}"),
        Section(
            f"Search{suffix}",
            [Plots([build_front_plot(fit, errors)]), build_split_error_table(report, errors)],
            "The best formula found at each size. Training losses include any class weights.",
        ),
    ]
