"""Rendering of a `Plot` with Matplotlib."""

from typing import TYPE_CHECKING, Any

from vgp.reports.plot import PALETTE, Mark, Plot

if TYPE_CHECKING:
    import matplotlib.axes

# `inspect.signature` evaluates annotations but not the value of an alias, so Matplotlib need not be imported.
type Axes = matplotlib.axes.Axes

_STYLES: dict[Mark, dict[str, Any]] = {
    "points": {"linestyle": "", "marker": "o", "markersize": 3.5, "markeredgewidth": 0, "alpha": 0.5},
    "dots": {"linestyle": "", "marker": "o", "markersize": 4.5},
    "ring": {"linestyle": "", "marker": "o", "markersize": 12, "fillstyle": "none", "markeredgewidth": 1.5},
    "line": {"linewidth": 2},
    "hairline": {"linewidth": 0.7, "alpha": 0.4},
    "steps": {"linewidth": 1.5, "drawstyle": "steps-post"},
    "dashes": {"linewidth": 1, "linestyle": "--"},
    "band": {"linewidth": 0, "alpha": 0.15},
}
_LITERAL_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}  # a column name may contain dollar signs


def draw_plot(plot: Plot, ax: Axes | None = None) -> Axes:
    """Draw a plot with Matplotlib.

    Parameters
    ----------
    plot : Plot
        The plot.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    if ax is None:
        from matplotlib import pyplot  # slow to import, and __lazy_modules__ has no effect on Python 3.14

        ax = pyplot.figure(layout="constrained").add_subplot()
    ax.set(xscale="log" if plot.x.log else "linear", yscale="log" if plot.y.log else "linear")
    ax.set(xlim=plot.x.limits, ylim=plot.y.limits)
    for series in plot.series:
        draw = ax.fill if series.mark == "band" else ax.plot
        draw(series.x, series.y, color=PALETTE[series.color], label=series.label, **_STYLES[series.mark])
    ax.set_title(plot.title, **_LITERAL_TEXT)
    ax.set_xlabel(plot.x.label, **_LITERAL_TEXT)
    ax.set_ylabel(plot.y.label, **_LITERAL_TEXT)
    if plot.x.integer_ticks:
        ax.locator_params("x", integer=True)
    if plot.y.integer_ticks:
        ax.locator_params("y", integer=True)
    if any(series.label for series in plot.series):
        for label in ax.legend(frameon=False).get_texts():
            label.set(**_LITERAL_TEXT)
    return ax
