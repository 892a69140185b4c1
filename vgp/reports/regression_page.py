"""The report of a regression."""

from os import PathLike

import numpy as np

from vgp.expressions import Expression
from vgp.reports.alternatives import build_alternatives_section
from vgp.reports.curves import build_curve_sections
from vgp.reports.effects import build_effects_section
from vgp.reports.fronts import build_equation, build_front_plot, build_split_error_table, compute_front_errors
from vgp.reports.groups import build_groups_section
from vgp.reports.noise import build_noise_section, find_outlier_rows, remove_outliers
from vgp.reports.number_format import format_number
from vgp.reports.page import Plots, Section, write_page
from vgp.reports.regression_plots import build_convergence_plot, build_fit_plots
from vgp.reports.report import Report
from vgp.reports.sections import build_closing_sections, build_data_section, build_score_metrics
from vgp.reports.uncertainty import build_uncertainty_section
from vgp.tasks.group_model import GroupedExpression
from vgp.tasks.metrics import compute_regression_metrics
from vgp.tasks.regression import RegressionModel


@np.errstate(all="ignore")
def write_report(path: str | PathLike[str], report: Report) -> None:
    """Write the report of a regression as one HTML file that needs no script and no network.

    Parameters
    ----------
    path : path-like
        The output file, which is replaced atomically.
    report : Report
        The model and its data.

    Raises
    ------
    InputError
        If `path` cannot be written.
    """
    model, formula, outliers = report.model, report.model.expression, find_outlier_rows(report)
    noise_sections = [build_noise_section(report, model.noise_model, outliers)] if model.noise_model else []
    outlier_rows = report.train.select_rows(outliers)
    report = remove_outliers(report, outliers)
    scores = {split: _format_scores(report, split) for split in report.splits}
    exported, constant_sections = formula, []
    if isinstance(formula, GroupedExpression):  # the effects and the columns are those of the population's formula
        constant_sections = [build_groups_section(report, formula)]
        formula = Expression(formula.nodes, formula.names[:-1])
    elif model.uncertainty:
        constant_sections = [build_uncertainty_section(report, model.uncertainty)]
    curve_sections = build_curve_sections(report, outlier_rows)
    has_alternatives = len(model.alternatives) > 1 or any(each.form for each in model.alternatives)
    sections = [
        Section(
            "Formula", [build_equation(report.target, model, report.train), build_score_metrics(scores, [formula])]
        ),
        *curve_sections,
        *([build_alternatives_section(report)] if has_alternatives else []),
        Section("Fit", [Plots(build_fit_plots(report))]),
        *noise_sections,
        *constant_sections,
        *([] if curve_sections else [build_effects_section(formula, report.train, report.target)]),
        *([_build_search_section(report)] if len(model.front) > 1 else []),
        build_data_section([formula], report.train, report.target, report.notes),
        *build_closing_sections({"": exported}, report.settings, report.preprocessing),
    ]
    write_page(path, f"A formula for {report.target}", report.subtitle_items, sections)


def _build_search_section(report: Report) -> Section:
    errors = compute_front_errors(report)
    plots = [build_front_plot(report.model, errors), *([build_convergence_plot(report)] if report.history else [])]
    introduction = "The most accurate formula found at each size. Expand a row for its typeset and exact forms."
    return Section("Search", [Plots(plots), build_split_error_table(report, errors)], introduction)


def _format_scores(report: Report, split: str) -> dict[str, str]:
    rows, predictions = report.splits[split], report.predict_split(split, report.model, RegressionModel.predict)
    r2, mae, rmse = compute_regression_metrics(rows.y, predictions, rows.weights)
    digits = 6 if r2 > 0.9999 else 4 if r2 > 0.99 else 3  # so that an inexact fit is not rounded to 1
    r2_text = "0" if abs(r2) < 5e-4 else format_number(r2, digits)
    return {"R²": r2_text, "RMSE": format_number(rmse), "MAE": format_number(mae)}
