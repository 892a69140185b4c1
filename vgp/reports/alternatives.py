"""The section on the alternatives to the selected formula, and on where they diverge beyond the data."""

from collections.abc import Sequence

import numpy as np

from vgp.arrays import Floats
from vgp.expressions.postfix import find_used_columns
from vgp.reports.number_format import format_number
from vgp.reports.page import Block, Notes, Plots, Section, Table
from vgp.reports.plot import Axis, Color, Plot, Series
from vgp.reports.report import Report
from vgp.tasks.alternative import MIN_NOTABLE_WEIGHT, Alternative
from vgp.tasks.display_digits import count_display_digits
from vgp.tasks.metrics import compute_rms

_COLORS: tuple[Color, ...] = "blue", "orange", "green", "purple", "red"
_MIN_DRAWN_COUNT = 2
_MAX_PLOTS, _MAX_POINTS, _GRID_SIZE = 4, 500, 100
_DIVERGENCE_ERRORS = 3  # the spread of the predictions, in units of the best one's RMSE, that a measurement can resolve


def build_alternatives_section(report: Report) -> Section:
    """Return the section that lists `report.model.alternatives`, and plots the leading ones beyond the data."""
    alternatives, (X, y, weights) = report.model.alternatives, report.train
    formulas = [alternative.expression for alternative in alternatives]
    errors = [compute_rms(formula(X) - y, weights) for formula in formulas]
    digit_counts = count_display_digits(formulas, X, y, report.model.loss)
    rows = [
        [
            each.format_expression(digit_count),
            each.label,
            f"{each.weight:.1%}",
            f"{each.score:.1f}",
            format_number(error),
        ]
        for each, error, digit_count in zip(alternatives, errors, digit_counts, strict=True)
    ]
    blocks: list[Block] = [Table(["formula", "source", "weight", "score", "RMSE"], rows)]
    notes = [f"{each.label}: {each.format_constants()}." for each in alternatives if each.estimates and each.is_notable]
    count = max(_MIN_DRAWN_COUNT, sum(each.weight >= MIN_NOTABLE_WEIGHT for each in alternatives))
    if len(drawn := [each for each in alternatives[:count] if np.isfinite(each.score)][: len(_COLORS)]) > 1:
        columns = find_used_columns(*(each.expression.nodes for each in drawn))
        ranked = sorted(
            (_build_plot(report, drawn, column, errors[0]) for column in columns), key=lambda pair: -pair[1]
        )
        blocks.append(Plots([plot for plot, _ in ranked[:_MAX_PLOTS]]))
    introduction = (
        "Formulas that explain the data about equally well, and every guess. The score is the description length in "
        "nats beyond the shortest, and the weight is the probability that follows from it."
    )
    return Section("Alternatives", [*blocks, *([Notes(notes)] if notes else [])], introduction)


def _build_plot(report: Report, alternatives: Sequence[Alternative], column: int, error: float) -> tuple[Plot, float]:
    """Return the predictions along `column`, with the others at their medians, and their largest spread."""
    rows, name = report.train.subsample(_MAX_POINTS), report.model.expression.names[column]
    low, high = float(report.train.X[:, column].min()), float(report.train.X[:, column].max())
    # The range is extended by its own width on each side, without a change of sign.
    start, stop = 2 * low - high, 2 * high - low
    start, stop = max(start, low / 4) if low >= 0 else start, min(stop, high / 4) if high <= 0 else stop
    is_log = Axis.from_values(name, [low, high], log_ratio=1e3).log
    ranges = (start, low), (low, high), (high, 10 * high if is_log else stop)
    grid = np.concatenate([(np.geomspace if is_log else np.linspace)(*ends, _GRID_SIZE) for ends in ranges])
    X = np.tile(np.median(rows.X, axis=0), (len(grid), 1))
    X[:, column] = grid
    curves: Floats = np.array([alternative.expression(X) for alternative in alternatives])
    spreads = np.nan_to_num(np.ptp(curves, axis=0), nan=np.inf)
    divergent = grid[spreads > _DIVERGENCE_ERRORS * error]
    below, above = divergent[divergent < low], divergent[divergent > high]
    regions = [
        f"{side} {name} = {format_number(values[index], 3)}"
        for side, values, index in (("below", below, -1), ("above", above, 0))
        if len(values)
    ]
    caption = f"The data span {format_number(low, 3)} to {format_number(high, 3)}, between the dashed lines. " + (
        f"The formulas differ by over {_DIVERGENCE_ERRORS} times the RMSE {' and '.join(regions)}: "
        "a measurement there would distinguish them."
        if regions
        else f"Beyond that, the formulas stay within {_DIVERGENCE_ERRORS} times the RMSE of each other."
    )
    y_axis = Axis.from_values(
        report.target, rows.y, np.clip(curves, rows.y.min() - np.ptp(rows.y), rows.y.max() + np.ptp(rows.y))
    )
    series = [Series([end, end], y_axis.limits, "dashes", "grey") for end in (low, high)]
    series += [Series(rows.X[:, column], rows.y, "points", "foreground")] * (rows.X.shape[1] == 1)
    series += [
        Series(grid, curve, "line", color, f"{each.label}, {each.weight:.0%}")
        for each, curve, color in zip(alternatives, curves, _COLORS, strict=False)
    ]
    x_axis = Axis.from_values(name, grid, log_ratio=1 if is_log else np.inf)
    return Plot(f"Beyond the data in {name}", x_axis, y_axis, series, caption), float(spreads.max())
