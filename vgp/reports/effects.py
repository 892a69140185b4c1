"""Individual conditional expectation (ICE) plots of a formula, ranked by permutation importance."""

import numpy as np

from vgp.arrays import Floats
from vgp.expressions import Expression
from vgp.expressions.postfix import find_used_columns, renumber_variables
from vgp.reports.page import Plots, Section
from vgp.reports.plot import Axis, Plot, Series
from vgp.reports.report import Rows

_MAX_PLOTS = 12
_MAX_PERMUTED_ROWS = 2000
_MAX_CURVES, _MAX_DRAWN_CURVES = 200, 16
_GRID_SIZE = 100


def build_effects_section(formula: Expression, rows: Rows, target: str, title: str = "Effects") -> Section:
    """Return the section with the effect plots of the most important variables of `formula`."""
    plots = build_effect_plots(formula, rows, target, _MAX_PLOTS)
    if not plots:
        return Section(title, [], "The formula is a constant: no variable has an effect.")
    introduction = (
        "The prediction over the range of one variable, with the others fixed: grey for individual rows, blue for "
        "their median. The percentage is the variable's normalized permutation importance."
    )
    if len(plots) < (variable_count := len(find_used_columns(formula.nodes))):
        introduction += f" Shown are the {len(plots)} most important of {variable_count} variables."
    return Section(title, [Plots(list(plots.values()), small=True)], introduction)


@np.errstate(all="ignore")
def build_effect_plots(formula: Expression, rows: Rows, target: str, max_count: int | None = None) -> dict[str, Plot]:
    """Return plots with a shared y axis, by variable name in order of decreasing importance."""
    columns, rows = find_used_columns(formula.nodes), rows.subsample(_MAX_PERMUTED_ROWS)
    # X is copied for each variable, so drop the unused columns, of which there may be thousands.
    nodes = renumber_variables(formula.nodes, {column: index for index, column in enumerate(columns)})
    formula = Expression(nodes, tuple(formula.names[column] for column in columns))
    rows = Rows(rows.X[:, columns], rows.y)
    y_axis = Axis.from_values(target, rows.y, formula(rows.X), log_ratio=1e3)
    importances = _compute_importances(formula, rows.X, y_axis.limits)
    return {
        formula.names[column]: _build_effect_plot(formula, rows, column, y_axis, importances[column])
        for column in np.argsort(-importances, kind="stable")[:max_count]
    }


def _compute_importances(formula: Expression, X: Floats, limits: tuple[float, float]) -> Floats:
    """Return the total absolute change of the predictions when each column is permuted, normalized to sum to 1."""
    rng, predictions, changes = np.random.default_rng(0), formula(X), np.zeros(X.shape[1])
    for column in range(X.shape[1]):
        permuted = X.copy()
        permuted[:, column] = rng.permutation(X[:, column])
        # A permuted row can be near a pole, and would dominate the sum without clipping.
        changes[column] = np.nansum(np.abs(np.clip(formula(permuted), *limits) - predictions))
    return changes / (changes.sum() or 1)


def _build_effect_plot(formula: Expression, rows: Rows, column: int, y_axis: Axis, importance: float) -> Plot:
    name, values = formula.names[column], np.unique(rows.X[:, column])
    x_axis = Axis.from_values(name, values, log_ratio=1e3, integer_ticks=bool((values == values.round()).all()))
    is_binary = len(values) <= 2
    grid = values if is_binary else (np.geomspace if x_axis.log else np.linspace)(values[0], values[-1], _GRID_SIZE)
    X = rows.subsample(_MAX_CURVES).X.repeat(len(grid), axis=0)
    X[:, column] = np.resize(grid, len(X))
    curves = formula(X).reshape(-1, len(grid))
    # NaN sorts last, so this is the median of the curves that are defined at each grid point.
    median = np.sort(curves, axis=0)[np.count_nonzero(~np.isnan(curves), axis=0) // 2, np.arange(len(grid))]
    series = [Series(grid, curve, "hairline", "grey") for curve in curves[:: -(-len(curves) // _MAX_DRAWN_CURVES)]]
    series.append(Series(grid, median, "line"))
    if is_binary:
        series.append(Series(grid, median, "dots"))
    return Plot(f"{name} \N{MIDDLE DOT} {importance:.0%}", x_axis, y_axis, series)
