"""The lowest training loss of each configuration in a sweep against time and generations, over its seeds."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from vgp.arrays import Floats
from vgp.cli.results import save_rows
from vgp.cli.sweep.medians import (
    MAX_DISPLAYED_GROUPS,
    JobGroup,
    compute_median_interval,
    format_plot_label,
    split_by_problem,
)
from vgp.reports.axes import draw_plot
from vgp.reports.figures import save_figure
from vgp.reports.plot import PALETTE, Axis, Plot, Series

_AXES = ("generations", "seconds")  # in the order of a record of `history`
_POINT_COUNT = 100
_MAX_PANEL_ROWS = 8
_LOG_RATIO = 20  # an axis whose values span a larger ratio is logarithmic


class Curve(NamedTuple):
    """The median over the seeds of the lowest loss at each of `budgets`, with its confidence interval."""

    budgets: Floats
    median: Floats
    low: Floats
    high: Floats


def compute_curve(results: Sequence[dict[str, Any]], axis: str) -> Curve:
    """Return the curve of `results`. A loss is infinite before its first record, and constant after its last."""
    histories = [np.array(result["history"], np.float64) for result in results]
    times = [history[:, _AXES.index(axis)] for history in histories]
    start, end = min(time[0] for time in times), max(result[axis] for result in results)
    if axis == "seconds":
        budgets = np.geomspace(max(start, 1e-6), max(end, start, 1e-6), _POINT_COUNT)
    else:
        budgets = np.unique(np.geomspace(start + 1, end + 1, _POINT_COUNT).round()) - 1
    losses = [
        np.append(np.inf, np.nan_to_num(history[:, 2], nan=np.inf))[np.searchsorted(time, budgets, "right")]
        for time, history in zip(times, histories, strict=True)
    ]
    medians, lows, highs, _ = np.array([compute_median_interval(values) for values in np.transpose(losses).tolist()]).T
    return Curve(budgets, medians, lows, highs)


def write_convergence(directory: Path, groups: Sequence[JobGroup]) -> None:
    """Write convergence.csv and convergence.png, with a row of plots for each problem and loss among `groups`."""
    panels: dict[tuple[str, str], dict[str, list[Curve]]] = {}  # by problem and loss, and then by configuration
    for problem, members in split_by_problem(groups).items():
        for group in members[:MAX_DISPLAYED_GROUPS]:
            if results := [job.result for job in group.jobs if job.result and job.result.get("history")]:
                panel = panels.setdefault((problem, results[0].get("loss", "loss")), {})
                panel[group.method_label] = [compute_curve(results, axis) for axis in _AXES]
    rows = [
        {"data": problem, "loss": loss, "setting": label, "axis": axis}
        | dict(zip(("budget", "median", "low", "high"), point, strict=True))
        for (problem, loss), panel in panels.items()
        for label, curves in panel.items()
        for axis, curve in zip(_AXES, curves, strict=True)
        for point in np.transpose(curve).tolist()
    ]
    if not rows:
        return
    save_rows(directory / "convergence.csv", rows)
    shown = list(panels.items())[:_MAX_PANEL_ROWS]
    figure = Figure((11, 0.4 + 3.4 * len(shown)), layout="constrained")
    for axes, ((problem, loss), panel) in zip(figure.subplots(len(shown), 2, squeeze=False), shown, strict=True):
        for index, ax in enumerate(axes):
            curves = {label: pair[index] for label, pair in list(panel.items())[: len(PALETTE)]}
            draw_plot(_build_plot(problem, _AXES[index], f"lowest training {loss}", curves), ax)
    figure.suptitle("The median over the seeds, with its interval")
    save_figure(directory / "convergence.png", figure)


def _build_plot(title: str, x_label: str, y_label: str, curves: dict[str, Curve]) -> Plot:
    x_axis = Axis.from_values(x_label, *(curve.budgets for curve in curves.values()), log_ratio=_LOG_RATIO)
    losses = np.concatenate([np.ravel(curve[1:]) for curve in curves.values()])
    # An exact fit has a loss of 0, which a logarithmic axis shows at its lower limit.
    y_axis = Axis.from_values(y_label, losses[losses != 0], log_ratio=_LOG_RATIO)
    series = []
    for (label, curve), color in zip(curves.items(), PALETTE, strict=False):
        low, high = np.clip([curve.low, curve.high], *y_axis.limits)
        series.append(Series([*curve.budgets, *curve.budgets[::-1]], [*low, *high[::-1]], "band", color))
        series.append(
            Series(curve.budgets, np.maximum(curve.median, y_axis.limits[0]), "line", color, format_plot_label(label))
        )
    return Plot(format_plot_label(title), x_axis, y_axis, series)
