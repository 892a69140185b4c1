"""The section on standard errors and prediction intervals."""

import math

import numpy as np

from vgp.formatting import format_count
from vgp.reports.number_format import format_number
from vgp.reports.page import Block, Notes, Plots, Section, Table
from vgp.reports.plot import Axis, Plot, Series
from vgp.reports.report import Report
from vgp.tasks.uncertainty import ConstantEstimate, Uncertainty

CONFIDENCE_LEVEL = 0.95
_MAX_DRAWN_ROWS = 1000


def build_uncertainty_section(report: Report, uncertainty: Uncertainty) -> Section:
    """Return the section with the standard errors of the constants and the coverage of the prediction intervals."""
    introduction = (
        "These estimates assume that the formula has the correct form. They do not account for model selection, "
        "or for other forms that fit equally well."
    )
    blocks: list[Block] = [_build_constant_table(uncertainty)] if uncertainty.constants else []
    if uncertainty.reduced_chi_squared is not None:
        note = (
            f"The reduced chi-squared is {format_number(uncertainty.reduced_chi_squared, 3)}. "
            "If that is far above 1, the form is wrong or sigma is too small, and these intervals are too narrow."
        )
        blocks.append(Notes([note]))
    return Section("Uncertainty", [*blocks, Plots([_build_interval_plot(report, uncertainty)])], introduction)


def _build_constant_table(uncertainty: Uncertainty) -> Table:
    critical_value = uncertainty.compute_critical_value(CONFIDENCE_LEVEL)
    column_count = 5 if any(constant.unit for constant in uncertainty.constants) else 4
    headings = ["constant", "value", "standard error", f"{CONFIDENCE_LEVEL:.0%} interval", "unit"]
    rows = [
        [name, *format_estimate(constant, critical_value), constant.unit][:column_count]
        for name, constant in uncertainty.constants_by_name.items()
    ]
    caption = "Numbered in their order in the text under Exports." if uncertainty.names[0] == "c1" else ""
    return Table(headings[:column_count], rows, caption)


def format_estimate(constant: ConstantEstimate, critical_value: float) -> list[str]:
    """Return the value, the standard error and the confidence interval."""
    value, error = constant.value, constant.error
    if not 0 < error < math.inf:
        return [format_number(value, 6), "not determined" if error else "0", ""]
    digits = int(np.clip(2 + math.log10(abs(value) / error + 1), 3, 15))
    low, high = (format_number(value + sign * critical_value * error, digits) for sign in (-1, 1))
    return [format_number(value, digits), format_number(error, 2), f"{low} to {high}"]


def _build_interval_plot(report: Report, uncertainty: Uncertainty) -> Plot:
    split, formula, sigma = "train" if report.is_refitted else report.evaluation_split, report.model.expression, None
    X, y, weights = report.splits[split].subsample(_MAX_DRAWN_ROWS)
    if weights is not None and not uncertainty.noise_power and np.isfinite(uncertainty.noise_std):
        X, y, variances = X[weights > 0], y[weights > 0], 1 / weights[weights > 0]
        sigma = uncertainty.noise_std * np.sqrt(variances / variances.mean())
    predictions, (low, high) = formula(X), uncertainty.compute_interval(formula, X, CONFIDENCE_LEVEL, sigma)
    residuals, order, is_covered = y - predictions, np.argsort(predictions), (low <= y) & (y <= high)
    bounds = [(bound - predictions)[order] for bound in (low, high)]
    series = [
        *(Series(predictions[order], bound, "hairline", "grey") for bound in bounds),
        Series(predictions[is_covered], residuals[is_covered], "points", "blue", "inside"),
        Series(predictions[~is_covered], residuals[~is_covered], "points", "red", "outside"),
    ]
    x_axis = Axis.from_values(f"predicted {report.target}", predictions, log_ratio=1e3)
    y_axis = Axis.from_values("actual \N{MINUS SIGN} predicted", residuals, *bounds)
    caption = f"The intervals cover {is_covered.mean():.1%} of these {format_count(len(y), f'{split} row')}."
    return Plot(f"{CONFIDENCE_LEVEL:.0%} prediction intervals", x_axis, y_axis, series, caption)
