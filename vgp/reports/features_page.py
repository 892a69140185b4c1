"""The report of feature construction."""

from os import PathLike

import numpy as np

from vgp.arrays import Floats
from vgp.reports.noise import exclude_outliers
from vgp.reports.number_format import format_number, typeset_number
from vgp.reports.page import Equation, Metric, Metrics, Notes, Plots, Section, Table, write_page
from vgp.reports.plot import SPLIT_COLORS, Axis, Plot, Series
from vgp.reports.report import Report
from vgp.reports.sections import build_closing_sections, build_data_section, build_size_metric
from vgp.tasks.feature_selection import FeatureSample, compute_cumulative_errors, compute_cumulative_r2
from vgp.tasks.features import FeatureModel
from vgp.tasks.target_scaling import find_target_scale
from vgp.tasks.validation import Validation

_MAX_FEATURES, _MAX_DRAWN_ROWS = 12, 500


@np.errstate(all="ignore")
def write_features_report(path: str | PathLike[str], model: FeatureModel, report: Report) -> None:
    """Write the report of `model` to `path`. If it has classes, y in the rows of `report` holds class indices."""
    formulas, r2, subtitle_items = model.formula_set.formulas, compute_r2_by_split(model, report), report.subtitle_items
    report, outlier_notes = exclude_outliers(report)
    equations = [Equation(f"f{number}", formula, 17) for number, formula in enumerate(formulas, 1)]
    metrics = [Metric("Features", str(len(formulas)), "the most useful first"), build_size_metric(formulas)]
    metrics += [Metric(f"R², {split}", format_number(r2[split][-1]), "of a linear fit") for split in r2]
    limit_note = f" Only the first {_MAX_FEATURES} features are shown." if len(formulas) > _MAX_FEATURES else ""
    scatter_plots = Plots(_build_scatter_plots(model, report), small=True)
    sections = [
        Section("Formula", [*equations, Metrics(metrics), Notes(outlier_notes)]),
        Section("Fit", [Plots([_build_r2_plot(model, r2)]), _build_correlation_table(model, report, limit_note)]),
        Section("Features", [scatter_plots], f"The target against each feature.{limit_note}"),
        build_data_section(formulas, report.train, None if model.classes else report.target, report.notes),
        *build_closing_sections({"": model}, report.settings, report.preprocessing),
    ]
    write_page(path, f"Features for {report.target}", subtitle_items, sections)


def compute_r2_by_split(model: FeatureModel, report: Report) -> dict[str, Floats]:
    """Return, for each split, the R² of least squares on the first 1, 2, ... features, without the outliers."""
    report = exclude_outliers(report)[0]
    scale, class_count = find_target_scale(report.train.y), len(model.classes)
    samples = {
        split: FeatureSample(X, y / scale, weights, class_count) for split, (X, y, weights) in report.splits.items()
    }
    r2 = {split: compute_cumulative_r2(model.formula_set, samples["train"], samples[split]) for split in samples}
    if report.validation and report.is_refitted:
        errors = _compute_pooled_errors(report.validation, len(r2["train"]), scale)
        r2["test"] = 1 - errors / (samples["test"].compute_target_variance() or np.nan)
    return r2


def _compute_pooled_errors(validation: Validation[FeatureModel], feature_count: int, scale: float) -> Floats:
    """Average the folds' test errors with their first 1, 2, ... features. The last entry uses all of a fold's."""
    errors, fold_weights = [], []
    for model, fold_train, fold_test in validation.folds:
        sets = fold_train.select_rows(np.delete(np.arange(len(fold_train.y)), list(model.fits[0].outliers))), fold_test
        train, test = (FeatureSample(rows.X, rows.y / scale, rows.weights, len(model.classes)) for rows in sets)
        fold_errors = compute_cumulative_errors(model.formula_set, train, test)
        errors.append(fold_errors.take([*range(feature_count - 1), len(fold_errors)], mode="clip"))
        fold_weights.append(len(sets[1].y) if sets[1].weights is None else sets[1].weights.sum())
    pooled_errors: Floats = np.average(errors, axis=0, weights=fold_weights)
    return pooled_errors


def _build_r2_plot(model: FeatureModel, r2: dict[str, Floats]) -> Plot:
    counts, series = np.arange(1, len(model.formula_set.formulas) + 1), list[Series]()
    for split, values in r2.items():
        color = SPLIT_COLORS[split]
        series += Series(counts, values, "line", color), Series(counts, values, "dots", color, split)
    caption = f"Least squares on the first features{', with one-hot targets' if model.classes else ''}."
    x_axis = Axis.from_values("features", counts, integer_ticks=True)
    y_axis = Axis.from_values("R²", *(values.clip(-1) for values in r2.values()))
    return Plot("Cumulative R²", x_axis, y_axis, series, caption)


def _build_correlation_table(model: FeatureModel, report: Report, limit_note: str) -> Table:
    standardized = FeatureSample(*report.train).compute_standardized_values(model.formula_set.formulas[:_MAX_FEATURES])
    names = [f"f{number}" for number in range(1, len(standardized) + 1)]
    rows = [
        [name, *(typeset_number(f"{value:.2f}") for value in correlations)]
        for name, correlations in zip(names, standardized @ standardized.T, strict=True)
    ]
    return Table(["", *names], rows, f"Correlations on the training rows.{limit_note}")


def _build_scatter_plots(model: FeatureModel, report: Report) -> list[Plot]:
    X, y, _ = report.train.subsample(_MAX_DRAWN_ROWS)
    y_label = "class index" if model.classes else report.target
    y_axis = Axis.from_values(y_label, y, integer_ticks=bool(model.classes))
    return [
        Plot(f"f{number}", Axis.from_values(f"f{number}", values), y_axis, [Series(values, y)])
        for number, values in enumerate(model.formula_set(X).T[:_MAX_FEATURES], 1)
    ]
