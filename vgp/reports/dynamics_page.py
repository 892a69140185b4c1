"""The report of a system of differential equations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations, islice
from os import PathLike

import numpy as np
import scipy

from vgp.arrays import Floats
from vgp.formatting import format_count
from vgp.reports.fronts import build_equation, build_front_table
from vgp.reports.number_format import format_number
from vgp.reports.page import Metric, Metrics, Notes, Plots, Section, Table, write_page
from vgp.reports.plot import Axis, Mark, Plot, Series
from vgp.reports.report import Rows
from vgp.reports.sections import build_closing_sections
from vgp.reports.uncertainty import CONFIDENCE_LEVEL, format_estimate
from vgp.tasks.dynamics import DynamicsModel, Trajectory
from vgp.tasks.dynamics.derivatives import DerivativeEstimates, estimate_derivatives
from vgp.tasks.dynamics.model import format_derivative_name
from vgp.tasks.dynamics.scoring import Simulation, compute_simulation_metrics, simulate_samples
from vgp.tasks.metrics import compute_column_scales

_MAX_STATES, _MAX_PHASE_PLOTS, _MAX_POINTS = 12, 4, 3000
_MAX_CHORD = 0.08  # between plotted points, relative to the extent of the curve
_SELECTION_NOTE = "The equations were fitted to the samples, and selected, by simulation."
_SIMULATION_ERROR_NOTE = "The error is that of all simulated states, weighted and scaled to the unit of this state."
_MAX_START_TIME = 1e4  # beyond it, as for dates in seconds, the time axis starts at 0
_METHOD_DESCRIPTIONS = {
    "given": "The derivatives were given.",
    "splines": "The samples are smooth, so the search used the derivatives of splines.",
    "stencils": "The search used finite differences of the samples.",
    "weak form": "The samples are noisy, so the search used smoothed derivatives.",
}


@dataclass(frozen=True, eq=False)
class DynamicsReport:
    """A fitted system of differential equations with its data.

    Parameters
    ----------
    model : DynamicsModel
        The model.
    trajectories : sequence of Trajectory
        The data.
    source, notes, settings
        As in `Report`.
    test_r2 : sequence of float
        The R² on held-out samples of each measured derivative, or else of each simulated state; empty without a test.
    training_estimates : sequence of DerivativeEstimates
        The derivatives to which `model` was fitted. If empty, they are estimated from `trajectories`.
    training_simulations : sequence of Simulation
        The result of `simulate_samples` for `model` and `trajectories`. If empty, it is computed.
    """

    model: DynamicsModel
    trajectories: Sequence[Trajectory]
    source: str = ""
    notes: Sequence[str] = ()
    settings: Mapping[str, object] = field(default_factory=dict)
    test_r2: Sequence[float] = ()
    training_estimates: Sequence[DerivativeEstimates] = ()
    training_simulations: Sequence[Simulation] = ()

    @cached_property
    def derivative_estimates(self) -> Sequence[DerivativeEstimates]:
        """The given or estimated derivative of each state."""
        return self.training_estimates or estimate_derivatives(self.trajectories, len(self.model.states))

    @cached_property
    def simulations(self) -> Sequence[Simulation]:
        """The simulation of each plotted trajectory from its fitted initial state."""
        return self.training_simulations or simulate_samples(self.model, self.trajectories)


@np.errstate(all="ignore")
def write_dynamics_report(path: str | PathLike[str], report: DynamicsReport) -> None:
    """Write `report` to `path` as an HTML page."""
    model, state_count = report.model, len(report.model.states)
    equations, front_tables, exports = [], [], {}
    error_description = _SIMULATION_ERROR_NOTE if model.uncertainty else "The error is that of the derivative."
    for index, (fit, estimates) in enumerate(zip(model.equations, report.derivative_estimates, strict=True)):
        name, rows = format_derivative_name(model.states[index]), Rows(estimates.X, estimates.derivatives)
        equations.append(build_equation(name, fit, rows))
        front_tables.append(build_front_table(name, fit, rows, f"For {name}. {error_description}"))
        exports[f"{name}: "] = fit.expression
    state_pairs = islice(combinations(range(state_count), 2), _MAX_PHASE_PLOTS) if state_count > 1 else [(0, 0)]
    messages = [simulation.error_message for simulation in report.simulations]
    divergence_notes = [f"Trajectory {number}: {message}" for number, message in enumerate(messages, 1) if message]
    time_plots = [_build_time_plot(report, index) for index in range(min(state_count, _MAX_STATES))]
    sections = [
        Section(
            "Equations", [*equations, Metrics(_build_metrics(report)[:_MAX_STATES]), *_build_constant_tables(model)]
        ),
        Section("Phase space", [Plots([build_phase_plot(report, *pair) for pair in state_pairs])]),
        Section(
            "Simulation",
            [Notes(divergence_notes), Plots(time_plots)],
            "The equations, integrated from a fitted initial state, over the start of a long trajectory or all of a "
            "short one. In a chaotic system even the true equations diverge from the data.",
        ),
        Section("Search", front_tables, "The most accurate formula found at each size."),
        Section(
            "Data",
            [Notes([*report.notes, _METHOD_DESCRIPTIONS[model.method], *[_SELECTION_NOTE] * bool(model.uncertainty)])],
        ),
        *build_closing_sections(exports, report.settings),
    ]
    count, samples = len(report.trajectories), format_count(sum(map(len, report.trajectories)), "sample")
    subtitle_items = [report.source, f"{samples} of {'one trajectory' if count == 1 else f'{count:,} trajectories'}"]
    write_page(path, f"Equations for {', '.join(model.states[:_MAX_STATES])}", subtitle_items, sections)


def _build_metrics(report: DynamicsReport) -> list[Metric]:
    """Return R² of each simulated state or, if the derivatives were measured, of each derivative."""
    model = report.model
    if model.method != "given":
        remarks = [f"; test R² {format_number(r2)}" for r2 in report.test_r2] or [""] * len(model.states)
        metrics = compute_simulation_metrics(report.simulations)
        return [
            Metric(
                f"R² of simulated {state}", format_number(scores.r2, 6), f"RMSE {format_number(scores.rmse, 3)}{remark}"
            )
            for state, scores, remark in zip(model.states, metrics, remarks, strict=True)
            if scores and np.isfinite(scores.rmse)
        ]
    pairs = zip(model.formulas, report.derivative_estimates, strict=True)
    values = report.test_r2 or [estimates.compute_metrics(formula).r2 for formula, estimates in pairs]
    return [
        Metric(
            f"R² of {format_derivative_name(state)}{', test' if report.test_r2 else ''}",
            format_number(r2, 6),
            format_count(formula.size, "node"),
        )
        for state, formula, r2 in zip(model.states, model.formulas, values, strict=True)
    ]


def _build_constant_tables(model: DynamicsModel) -> list[Table]:
    if not (model.uncertainty and model.uncertainty.names):
        return []
    critical_value = scipy.special.stdtrit(model.uncertainty.degrees_of_freedom, (1 + CONFIDENCE_LEVEL) / 2)
    rows = [
        [name, *format_estimate(constant, critical_value)]
        for name, constant in zip(model.uncertainty.names, model.uncertainty.constants, strict=True)
    ]
    caption = (
        "The errors assume that the equations have the correct form. A constant that is not fitted has the error 0."
    )
    if "c1" in model.uncertainty.names:
        caption += " The numbering follows the order in the text under Exports."
    return [Table(["constant", "value", "standard error", f"{CONFIDENCE_LEVEL:.0%} interval"], rows, caption)]


def build_phase_plot(report: DynamicsReport, x_index: int, y_index: int) -> Plot:
    """Return the phase portrait of two states by index, or for a single state the plot of its derivative."""
    x_name, y_name = report.model.states[x_index], report.model.states[y_index]
    if len(report.model.states) > 1:
        measured = [simulation.measured[:, [x_index, y_index]] for simulation in report.simulations]
        simulated = [simulation.curve[:, [x_index, y_index]] for simulation in report.simulations]
        return _build_comparison_plot(f"{y_name} against {x_name}", x_name, y_name, measured, simulated)
    estimates, y_name = report.derivative_estimates[0], format_derivative_name(x_name)
    X, derivatives, _ = Rows(estimates.X, estimates.derivatives).subsample(_MAX_POINTS)
    sorted_X = X[np.argsort(X[:, 0])]
    mark: Mark = "points" if report.model.controls else "line"
    series = [Series(X[:, 0], derivatives, "points", "grey", "data")]
    series.append(Series(sorted_X[:, 0], report.model.compute_derivatives(sorted_X)[:, 0], mark, "blue", "equation"))
    x_axis, y_axis = Axis.from_values(x_name, X[:, 0]), Axis.from_values(y_name, derivatives)
    return Plot(f"{y_name} against {x_name}", x_axis, y_axis, series)


def _build_time_plot(report: DynamicsReport, index: int) -> Plot:
    name, simulations = report.model.states[index], report.simulations
    label, start = "time", report.trajectories[0].t[0]
    has_common_start = all(trajectory.t[0] == start for trajectory in report.trajectories)
    if not has_common_start or abs(start) > _MAX_START_TIME:
        label, start = "time since the first sample", 0.0
    measured = [np.column_stack((start + each.t, each.measured[:, index])) for each in simulations]
    simulated = [np.column_stack((start + each.curve_times, each.curve[:, index])) for each in simulations]
    return _build_comparison_plot(name, label, name, measured, simulated)


def _build_comparison_plot(
    title: str, x_label: str, y_label: str, measured: Sequence[Floats], simulated: Sequence[Floats]
) -> Plot:
    """Each curve has shape (samples, 2). The axes cover only `measured`, so a diverging simulation is clipped."""
    separator = np.full((1, 2), np.nan)  # breaks the line between trajectories
    points = np.concatenate(measured)
    points = points[~np.isnan(points).any(axis=1)]
    x, y = points[:: 1 + len(points) // (2 * _MAX_POINTS)].T
    curves = [_thin_curve(curve, 2 * _MAX_POINTS // len(simulated)) for curve in simulated]
    line_x, line_y = np.concatenate([np.vstack((curve, separator)) for curve in curves]).T
    if not len(x):  # as for the velocity of a second-order system
        axes = Axis.from_values(x_label, line_x), Axis.from_values(y_label, line_y)
        return Plot(title, *axes, [Series(line_x, line_y, "line", "blue", "simulated")])
    series = [Series(x, y, "points", "grey", "data"), Series(line_x, line_y, "line", "blue", "simulated")]
    return Plot(title, Axis.from_values(x_label, x), Axis.from_values(y_label, y), series)


def _thin_curve(curve: Floats, max_count: int) -> Floats:
    """Return the first `max_count` points at an even spacing in arc length, which is at most `_MAX_CHORD`."""
    if len(curve := curve[~np.isnan(curve).any(axis=1)]) <= max_count:
        return curve
    lengths = np.linalg.norm(np.diff(curve, axis=0, prepend=curve[:1]) / compute_column_scales(curve), axis=1).cumsum()
    spacing = min(lengths[-1] / (max_count - 1), _MAX_CHORD) or 1.0
    return curve[np.unique(lengths // spacing, return_index=True)[1][:max_count]]
