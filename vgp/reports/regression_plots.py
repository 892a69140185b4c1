"""The plots of a regression."""

import numpy as np

from vgp.errors import require
from vgp.formatting import format_count
from vgp.random_streams import sample_row_indices
from vgp.reports.axes import Axes, draw_plot
from vgp.reports.effects import build_effect_plots
from vgp.reports.fronts import (
    ERROR_LOG_RATIO,
    build_front_plot,
    compute_front_errors,
    convert_losses_to_errors,
    get_error_name,
)
from vgp.reports.number_format import format_number
from vgp.reports.plot import SPLIT_COLORS, Axis, Plot, Series
from vgp.reports.report import Report
from vgp.tasks.regression import RegressionModel

_MAX_DRAWN_ROWS = 1500  # of each split
_MAX_HISTORY_DOTS = 40


def plot_front(report: Report, ax: Axes | None = None) -> Axes:
    """Plot the size of each formula of the Pareto front against its error, and circle the chosen one.

    Parameters
    ----------
    report : Report
        The model and its data.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    return draw_plot(build_front_plot(report.model, compute_front_errors(report)), ax)


def plot_predictions(report: Report, ax: Axes | None = None) -> Axes:
    """Plot the predicted against the actual target values.

    Parameters
    ----------
    report : Report
        The model and its data.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    return draw_plot(build_fit_plots(report)[0], ax)


def plot_residuals(report: Report, ax: Axes | None = None) -> Axes:
    """Plot the residuals against the predicted values.

    Parameters
    ----------
    report : Report
        The model and its data.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    return draw_plot(build_fit_plots(report)[1], ax)


def plot_effect(report: Report, variable: str, ax: Axes | None = None) -> Axes:
    """Plot the prediction over the range of one variable, for individual training rows and their median.

    Parameters
    ----------
    report : Report
        The model and its data.
    variable : str
        The name of a variable that the chosen formula uses.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    plots = build_effect_plots(report.model.expression, report.train, report.target)
    require(variable in plots, f"The formula does not use {variable!r}. It uses: {', '.join(plots) or 'no variable'}")
    return draw_plot(plots[variable], ax)


def plot_convergence(report: Report, ax: Axes | None = None) -> Axes:
    """Plot the lowest training error against the search time.

    Parameters
    ----------
    report : Report
        The model and its data, with a `history`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    require(len(report.history), "report.history is empty. Pass Report(history=run.history) to plot convergence.")
    return draw_plot(build_convergence_plot(report), ax)


def build_convergence_plot(report: Report) -> Plot:
    """Return the plot of the lowest training error against the search time."""
    generations, seconds, losses = zip(*report.history, strict=True)
    end_time, final_loss = max(report.seconds or 0, seconds[-1]), report.model.losses[-1]
    # A loss below the front's was measured on a row sample, or belongs to a formula that was later simplified.
    *errors, final_error = convert_losses_to_errors(
        report.model.loss, [max(each, final_loss) for each in (*losses, final_loss)]
    )
    series = [Series([*seconds, end_time], [*errors, final_error], "steps")]
    series.append(Series([end_time], [final_error], "ring", "foreground", "best of the front"))
    if len(seconds) <= _MAX_HISTORY_DOTS:
        points = zip(generations, errors, strict=True)
        tooltips = [f"generation {generation}: {format_number(error)}" for generation, error in points]
        series.append(Series(seconds, errors, "dots", tooltips=tooltips))
    label = f"lowest training {get_error_name(report.model.loss)}"
    y_axis = Axis.from_values(label, errors, final_error, log_ratio=ERROR_LOG_RATIO)
    caption = "Errors during the search are estimates, drawn no lower than the final front." * (
        min(losses) < final_loss
    )
    return Plot("Convergence", Axis.from_values("seconds", [0, end_time]), y_axis, series, caption)


@np.errstate(all="ignore")
def build_fit_plots(report: Report) -> tuple[Plot, Plot]:
    """Return the plot of predicted against actual values, and that of residuals against predicted values."""
    fit_series, residual_series = [], []
    for split, rows in report.splits.items():
        indices = sample_row_indices(len(rows.y), _MAX_DRAWN_ROWS)
        y, predictions = rows.y[indices], report.predict_split(split, report.model, RegressionModel.predict)[indices]
        fit_series.append(Series(y, predictions, "points", SPLIT_COLORS[split], split))
        residual_series.append(Series(predictions, y - predictions, "points", SPLIT_COLORS[split], split))
    actual, predicted = np.concatenate([(series.x, series.y) for series in fit_series], axis=1)
    row_count = sum(len(rows.y) for rows in report.splits.values())
    caption = f"A random sample of {len(actual):,} of {row_count:,} rows. " if len(actual) < row_count else ""
    if undefined_count := np.count_nonzero(~np.isfinite(predicted)):
        caption += f"The formula is undefined on {format_count(int(undefined_count), 'row')}, not drawn."
    actual_axis = Axis.from_values(f"actual {report.target}", actual, predicted, log_ratio=1e3)
    predicted_axis = Axis.from_values(f"predicted {report.target}", actual, predicted, log_ratio=1e3)
    residual_axis = Axis.from_values("actual \N{MINUS SIGN} predicted", actual - predicted, predicted - actual)
    fit_series.append(Series(actual_axis.limits, predicted_axis.limits, "dashes", "foreground"))
    residual_series.append(Series(predicted_axis.limits, [0, 0], "dashes", "foreground"))
    return (
        Plot("Predicted against actual", actual_axis, predicted_axis, fit_series, caption),
        Plot("Residuals", predicted_axis, residual_axis, residual_series, caption),
    )
