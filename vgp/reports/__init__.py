"""The report of a fit as one HTML page, and its plots on Matplotlib axes."""

from vgp.reports.regression_page import write_report
from vgp.reports.regression_plots import plot_convergence, plot_effect, plot_front, plot_predictions, plot_residuals
from vgp.reports.report import Report, Rows

__all__ = [
    "Report",
    "Rows",
    "plot_convergence",
    "plot_effect",
    "plot_front",
    "plot_predictions",
    "plot_residuals",
    "write_report",
]
