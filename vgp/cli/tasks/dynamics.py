"""`task=dynamics`: a differential equation for each state."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from vgp.cli.exports import build_export_writers
from vgp.cli.inputs.tabular import apply_to_table
from vgp.cli.inputs.trajectories import TrajectoryOptions, read_trajectories
from vgp.cli.job import Job
from vgp.cli.results import Columns, build_front_records
from vgp.cli.tasks.base import REPORT_FILE, FittingTask, TaskOutput
from vgp.errors import require
from vgp.expressions.exports.source import make_identifiers
from vgp.reports.dynamics_page import DynamicsReport, write_dynamics_report
from vgp.storage import SavedModel
from vgp.tables import Table
from vgp.tasks.dynamics import DynamicsModel, Trajectory
from vgp.tasks.dynamics.derivatives import DerivativeEstimates, estimate_derivatives
from vgp.tasks.dynamics.scoring import Simulation, compute_simulation_metrics, simulate_samples
from vgp.tasks.dynamics.trajectories import MIN_SEGMENT_SAMPLES
from vgp.tasks.runner import FitResult, run_dynamics


@dataclass(frozen=True)
class DynamicsTask(FittingTask, TrajectoryOptions):
    name: ClassVar[str] = "dynamics"

    order: int = 1  # 2 finds the accelerations of the states

    def fit(self, job: Job, table: Table) -> TaskOutput:
        config = job.config
        require(config.target is None, "task=dynamics has no target. Name the states with features=[x,y].")
        require(config.weight is None, "task=dynamics takes no weight.")
        dataset = read_trajectories(config, table, self)
        fit = run_dynamics(job.session, config.settings, dataset, self.order, config.test_size, config.refit)
        model, dataset = fit.model, fit.dataset
        train_scores = _compute_scores(model, fit.derivative_estimates)
        test_scores = _compute_test_scores(fit.tested_model or model, fit.test or [])
        simulations = _simulate_splits(fit)
        simulation_scores = {
            split: [metrics and metrics._asdict() for metrics in compute_simulation_metrics(results)]
            for split, results in simulations.items()
        }
        equations: dict[str, Any] = {
            name: {
                "formula": str(equation.expression),
                "size": equation.expression.size,
                "train": train_scores[index],
                "test": test_scores[index] if test_scores else None,
                "simulation": {split: scores[index] for split, scores in simulation_scores.items()},
                "chosen": equation.chosen,
                "front": build_front_records(equation),
            }
            for index, (name, equation) in enumerate(zip(dataset.target_names, model.equations, strict=True))
        }
        result = {
            "formula": "; ".join(f"{name} = {equation['formula']}" for name, equation in equations.items()),
            "size": sum(formula.size for formula in model.formulas),
            "equations": equations,
            "rows": sum(map(len, fit.data)),
            "method": model.method,
        }
        if model.uncertainty:
            estimates = zip(model.uncertainty.names, model.uncertainty.constants, strict=True)
            result["constants"] = {name: {"value": value, "error": error} for name, (value, error, _) in estimates}
        reported_scores = test_scores if model.method == "given" else simulation_scores.get("test", [])
        test_r2 = [scores["r2"] if scores else np.nan for scores in reported_scores]
        full_simulations = simulations.get("train", []) if fit.tested_model or not fit.test else []  # of all samples
        report = DynamicsReport(
            model,
            fit.data,
            job.data_name,
            dataset.notes,
            job.displayed_settings,
            test_r2,
            fit.derivative_estimates,
            full_simulations,
        )
        writers = _build_equation_writers(model) | {REPORT_FILE: lambda path: write_dynamics_report(path, report)}
        loss = float(np.mean([np.square(scores["rmse"]) for scores in test_scores or train_scores]))
        return TaskOutput(fit, loss, result, _format_summary(equations, model), writers)

    def predict(self, job: Job, saved: SavedModel, table: Table) -> Columns:
        model: DynamicsModel = saved.model
        derivatives = apply_to_table(saved, table, model.formulas, model.compute_derivatives)
        return dict(zip(saved.targets, derivatives.T.copy(), strict=True))


def _compute_scores(model: DynamicsModel, state_estimates: Sequence[DerivativeEstimates]) -> list[dict[str, float]]:
    pairs = zip(model.formulas, state_estimates, strict=True)
    return [estimates.compute_metrics(formula)._asdict() for formula, estimates in pairs]


def _compute_test_scores(model: DynamicsModel, trajectories: Sequence[Trajectory]) -> list[dict[str, float]]:
    """Score each equation against the measured or estimated derivatives. Return no scores if there are none."""
    if not any(each.derivatives is not None or each.split_at_gaps(MIN_SEGMENT_SAMPLES) for each in trajectories):
        return []
    return _compute_scores(model, estimate_derivatives(trajectories, len(model.states)))


def _simulate_splits(fit: FitResult[DynamicsModel, list[Trajectory]]) -> dict[str, list[Simulation]]:
    """Simulate the training samples, and forecast the test samples from their end."""
    if fit.model.method == "given":  # the rows need not form trajectories
        return {}
    simulations = {"train": simulate_samples(fit.model, fit.data if fit.tested_model else fit.train)}
    if fit.test:
        histories = [train for train, whole in zip(fit.train, fit.data, strict=True) if len(train) < len(whole)]
        simulations["test"] = simulate_samples(fit.tested_model or fit.model, fit.test, histories)
    return simulations


def _build_equation_writers(model: DynamicsModel) -> dict[str, Any]:
    """The files are numbered, since a case-insensitive file system would confuse the states x and X."""
    identifiers = make_identifiers(model.states, lambda _: False)
    return {
        name: write_file
        for number, (identifier, formula) in enumerate(zip(identifiers, model.formulas, strict=True), 1)
        for name, write_file in build_export_writers(formula, f"formula_{number}_{identifier}").items()
    }


def _format_summary(equations: dict[str, Any], model: DynamicsModel) -> str:
    """List the equations, their scores, and the constants with their standard errors."""
    lines = ["", *(f"{name} = {equation['formula']}" for name, equation in equations.items()), ""]
    if model.method == "given":
        title, scores = "derivative", equations
    else:
        pairs = zip(model.states, equations.values(), strict=True)
        title, scores = "simulated", {state: equation["simulation"] for state, equation in pairs}
    scores = {name: by_split for name, by_split in scores.items() if by_split["train"]}
    splits = [split for split in ("train", "test") if any(by_split.get(split) for by_split in scores.values())]
    columns = [(split, key, f"{label}, {split}") for split in splits for key, label in (("rmse", "RMSE"), ("r2", "R2"))]
    width = max(map(len, (title, *scores)))
    lines.append(f"{title:{width}}" + "".join(f" {heading:>12}" for _, _, heading in columns))
    for name, by_split in scores.items():
        values = (by_split[split][key] if by_split[split] else np.nan for split, key, _ in columns)
        lines.append(f"{name:{width}}" + "".join(f" {value:12.6g}" for value in values))
    if model.uncertainty and (names := model.uncertainty.names):
        lines += ["", f"{'constant':{(width := max(map(len, ('constant', *names))))}} {'value':>12} {'std. error':>12}"]
        estimates = zip(names, model.uncertainty.constants, strict=True)
        lines += [f"{name:{width}} {value:12.6g} {error:12.2g}" for name, (value, error, _) in estimates]
    return "\n".join(lines)
