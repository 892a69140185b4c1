"""The data with the fitted curve and its prediction band, for a formula of one or two inputs."""

import numpy as np

from vgp.arrays import Floats
from vgp.expressions.postfix import find_used_columns
from vgp.formatting import format_count, truncate_text
from vgp.random_streams import sample_row_indices
from vgp.reports.number_format import format_number
from vgp.reports.page import Plots, Section
from vgp.reports.plot import Axis, Color, Mark, Plot, Series
from vgp.reports.report import Report, Rows
from vgp.reports.uncertainty import CONFIDENCE_LEVEL
from vgp.tasks.group_model import GroupedExpression

_GRID_SIZE = 300
_MAX_DRAWN_ROWS = 1500  # of each plot
_MAX_DRAWN_GROUP_ROWS = 150
_MAX_GROUP_PLOTS = 48
_MAX_OPAQUE_ROWS = 60
_SLICE_COLORS: tuple[Color, ...] = ("blue", "green", "orange", "purple")


def build_curve_sections(report: Report, outliers: Rows) -> list[Section]:
    """Return the section for `report`, whose training rows exclude `outliers`, or none for over two inputs."""
    formula, X = report.model.expression, report.train.X
    columns = find_used_columns(formula.nodes) or [*range(X.shape[1] - isinstance(formula, GroupedExpression))]
    if len(columns) > 2:
        return []
    columns = sorted(
        columns, key=lambda column: -len(np.unique(X[sample_row_indices(len(X), _MAX_DRAWN_ROWS), column]))
    )
    introduction = f"The band is the {CONFIDENCE_LEVEL:.0%} prediction interval. " * bool(report.model.uncertainty)
    if len(columns) == 2:
        introduction += "Each curve fixes the other input; points are moved there and keep their residuals. "
    if isinstance(formula, GroupedExpression):
        plots = _build_group_plots(report, formula, columns[0])
        introduction += "Grey is the population's curve."
        if len(plots) < len(formula.groups.labels):
            introduction += f" Shown are {len(plots)} of {len(formula.groups.labels):,} groups."
        return [Section("Curves", [Plots(plots, small=True)], introduction)]
    if len(columns) == 1:
        return [Section("Curve", [Plots([_build_single_plot(report, columns[0], outliers)])], introduction)]
    pairs = [columns, columns[::-1]][: 1 + (len(np.unique(X[:, columns[1]])) > len(_SLICE_COLORS))]
    return [Section("Curves", [Plots([_build_sliced_plot(report, *pair) for pair in pairs])], introduction)]


def _build_single_plot(report: Report, column: int, outliers: Rows) -> Plot:
    x_axis, y_axis = _build_axes(report, column)
    series = _build_slice(report, report.train.subsample(_MAX_DRAWN_ROWS), column, (x_axis, y_axis), "blue")
    if report.test and not report.is_refitted:
        test = report.test.subsample(_MAX_DRAWN_ROWS)
        series.append(Series(test.X[:, column], test.y, series[-2].mark, "orange", "test"))
    caption = ""
    if len(outliers.y):
        x, y, _ = outliers.subsample(_MAX_DRAWN_ROWS)
        series.append(
            Series(np.clip(x[:, column], *x_axis.limits), np.clip(y, *y_axis.limits), "dots", "red", "outlier")
        )
        caption = f"{format_count(len(outliers.y), 'outlier')}; any beyond the axes are drawn at their edge."
    return Plot(f"{report.target} against {x_axis.label}", x_axis, y_axis, series, caption)


def _build_sliced_plot(report: Report, column: int, other_column: int) -> Plot:
    """Return a curve for each value of `other_column`, or for each of its quantile ranges if it has many values."""
    axes, rows, series = _build_axes(report, column), report.train.subsample(_MAX_DRAWN_ROWS), []
    values, name = rows.X[:, other_column], report.model.expression.names[other_column]
    if len(edges := np.unique(values)) > len(_SLICE_COLORS):
        edges = np.unique(np.quantile(values, [1 / 3, 2 / 3, 1], method="lower"))
    for index, color in enumerate(_SLICE_COLORS[: len(edges)]):
        members = rows.select_rows(np.flatnonzero(edges.searchsorted(values) == index))
        label = format_number(_find_typical_row(members.X)[other_column], 3)
        series += _build_slice(report, members, column, axes, color, label)
    return Plot(f"{report.target} against {axes[0].label}, by {name}", *axes, series)


def _build_group_plots(report: Report, formula: GroupedExpression, column: int) -> list[Plot]:
    axes, indices, plots = _build_axes(report, column), report.train.X[:, -1].astype(np.intp), []
    groups = np.unique(indices[indices >= 0])
    for group in groups[sample_row_indices(len(groups), _MAX_GROUP_PLOTS)]:
        rows = report.train.select_rows(np.flatnonzero(indices == group)).subsample(_MAX_DRAWN_GROUP_ROWS)
        grid = _build_grid(report, rows, column, axes[0], _GRID_SIZE // 4)
        grid[:, -1] = -1
        series = [Series(grid[:, column], formula(grid), "hairline", "grey")]
        series += _build_slice(report, rows, column, axes, "blue", grid_size=_GRID_SIZE // 4)
        plots.append(
            Plot(truncate_text(f"{formula.groups.column or 'group'} {formula.groups.labels[group]}"), *axes, series)
        )
    return plots


def _build_slice(
    report: Report,
    rows: Rows,
    column: int,
    axes: tuple[Axis, Axis],
    color: Color,
    label: str = "",
    grid_size: int = _GRID_SIZE,
) -> list[Series]:
    """Return the band, the points and the curve along `column`, with the other columns at the medians of `rows`."""
    formula, uncertainty = report.model.expression, report.model.uncertainty
    grid = _build_grid(report, rows, column, axes[0], grid_size)
    moved = np.tile(grid[0], (len(rows.y), 1))
    moved[:, column] = x = rows.X[:, column]
    mark: Mark = "dots" if len(x) <= _MAX_OPAQUE_ROWS else "points"
    series = [
        Series(x, rows.y + (formula(moved) - formula(rows.X)), mark, color),
        Series(grid[:, column], formula(grid), "line", color, label),
    ]
    if not uncertainty:
        return series
    if isinstance(formula, GroupedExpression):
        bounds = formula.formula.compute_interval(
            uncertainty, grid[:, :-1], grid[:, -1].astype(np.intp), CONFIDENCE_LEVEL, None
        )
    else:
        bounds = uncertainty.compute_interval(formula, grid, CONFIDENCE_LEVEL)
    is_defined = ~np.isnan(bounds).any(axis=0)
    x, (low, high) = grid[is_defined, column], np.clip(bounds, *axes[1].limits)[:, is_defined]
    return [Series([*x, *x[::-1]], [*low, *high[::-1]], "band", color), *series]


def _build_axes(report: Report, column: int) -> tuple[Axis, Axis]:
    splits = [report.train] if report.is_refitted else list(report.splits.values())
    name = report.model.expression.names[column]
    x_axis = Axis.from_values(name, *(rows.X[:, column] for rows in splits), log_ratio=1e3)
    return x_axis, Axis.from_values(report.target, *(rows.y for rows in splits), log_ratio=1e3)


def _build_grid(report: Report, rows: Rows, column: int, axis: Axis, size: int) -> Floats:
    """Return copies of the typical row of `rows`, in which `column` spans its range in the training data."""
    values, grid = report.train.X[:, column], np.tile(_find_typical_row(rows.X), (size, 1))
    grid[:, column] = (np.geomspace if axis.log else np.linspace)(values.min(), values.max(), size)
    return grid


def _find_typical_row(X: Floats) -> Floats:
    return np.asarray(np.quantile(X, 0.5, axis=0, method="lower"), np.float64)
