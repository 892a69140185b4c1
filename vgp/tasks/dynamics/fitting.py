"""Fitting a system of differential equations: a search on estimated derivatives, then selection by simulation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

from vgp.arrays import Floats, Mask
from vgp.errors import require
from vgp.evaluation import Backend, get_backend
from vgp.evaluation.context import limit_blas_threads
from vgp.expressions import Expression
from vgp.expressions.postfix import Tree
from vgp.expressions.syntax import quote_name
from vgp.expressions.templates import FormulaTemplate
from vgp.operators import Operator
from vgp.operators.losses import mse
from vgp.search import Terms, get_algorithm
from vgp.search.deadline import Deadline
from vgp.search.prior.constraints import ConstraintChecker
from vgp.tasks.divergence import Diverged
from vgp.tasks.dynamics.admissibility import EquationWriter
from vgp.tasks.dynamics.candidates import Equation, build_dictionary
from vgp.tasks.dynamics.controls import detect_held_controls, split_at_jumps
from vgp.tasks.dynamics.derivatives import DerivativeEstimates, estimate_derivatives
from vgp.tasks.dynamics.mesh import Mesh, build_mesh
from vgp.tasks.dynamics.model import DynamicsModel, build_equation_model, format_derivative_name
from vgp.tasks.dynamics.polishing import (
    build_front,
    fit_on_mesh,
    parameterize_literals,
    round_to_significant_digits,
    round_to_simple_numbers,
    tighten_fit,
)
from vgp.tasks.dynamics.priors import KnownEquations, split_equations
from vgp.tasks.dynamics.rescoring import find_exact_sum, is_conclusive, rescore_front
from vgp.tasks.dynamics.selection import Candidate, SystemSelector
from vgp.tasks.dynamics.shooting import Linearization
from vgp.tasks.dynamics.simulation import simulate_trajectory
from vgp.tasks.dynamics.smoothing import fill_missing_states
from vgp.tasks.dynamics.trajectories import Trajectory, select_evenly_spaced
from vgp.tasks.dynamics.uncertainty import SystemUncertainty
from vgp.tasks.fitting import NoiseInference, fit_regression
from vgp.tasks.metrics import compute_column_scales, compute_rms
from vgp.tasks.regression import RegressionModel, select_formula_clamped
from vgp.tasks.session import FitSession
from vgp.tasks.settings import Settings
from vgp.tasks.target_scaling import find_target_scale, scale_settings, unscale_model

_SEARCH_TIME_FRACTION = 0.6  # of the time limit; the rest is for the selection
# The default budget of `terms` is this divided by the relative noise, since on noisy derivatives it soon only overfits.
_GENERATIONS_TIMES_NOISE, _MIN_GENERATIONS, _MAX_GENERATIONS = 0.25, 8, 50
# The default budget if the dictionary has an exact sum. A longer search would only fit the error of a numerical solver.
_EXACT_SUM_GENERATIONS = 16
_SECANT_NOISE = 0.015  # stands for the unknown error of the slopes between consecutive samples
_SELECTION_SAMPLES, _FINAL_SAMPLES = 1000, 20_000
_MAX_CHECKED_SYSTEMS, _MAX_CHECKED_TRAJECTORIES, _MAX_CHECKED_SAMPLES = 10, 6, 300


class DynamicsFit(NamedTuple):
    """The result of `fit_dynamics`.

    Attributes
    ----------
    model : DynamicsModel
    derivative_estimates : list of DerivativeEstimates
        The data on which each state was searched.
    tested_model : DynamicsModel or None
        The system as fitted to `trajectories`, if the constants of `model` were refitted to `refit_trajectories`.
    mesh : Mesh or None
        The samples of the final fit with its outliers, if `model` was selected by simulation.
    """

    model: DynamicsModel
    derivative_estimates: list[DerivativeEstimates]
    tested_model: DynamicsModel | None = None
    mesh: Mesh | None = None


def fit_dynamics(
    session: FitSession,
    settings: Settings,
    trajectories: Sequence[Trajectory],
    names: Sequence[str],
    state_count: int,
    order: int = 1,
    refit_trajectories: Sequence[Trajectory] = (),
) -> DynamicsFit:
    """Search for terms on the estimated derivative of each state, then select and fit the system on the samples.

    If the derivatives were measured, or the searches fit noise-free estimates exactly, their formulas are kept.

    Parameters
    ----------
    session : FitSession
        Runs each labeled search.
    settings : Settings
        `time_limit` is for all states together. `form` and each of `guesses` are in the syntax of `split_equations`.
    trajectories : sequence of Trajectory
    names : sequence of str
        The names of the states, then of the controls.
    state_count : int
    order : int, default 1
        If 2, the second half of the states are the velocities of the first half.
    refit_trajectories : sequence of Trajectory, optional
        `trajectories` with their held-out samples. A system that is selected by simulation is refitted to them.

    Returns
    -------
    DynamicsFit
    """
    deadline, earlier_warnings = Deadline(settings.time_limit), dict(session.warnings)
    fit = _SystemFit(settings, trajectories, refit_trajectories, tuple(names), state_count, order, deadline)
    with limit_blas_threads():
        equations = tuple(fit.search_equation(session, state) for state in range(state_count))
        searched = DynamicsModel(equations, fit.estimates[0].method, tuple(np.flatnonzero(fit.is_held).tolist()))
        with np.errstate(all="ignore"):
            if searched.method == "given":
                return DynamicsFit(fit.fit_shared_constants(searched), fit.estimates)
            result = fit.select_by_simulation(searched)
    if result.model is not searched:  # the warnings concern formulas that have been replaced
        session.warnings = earlier_warnings
    return result


@dataclass(frozen=True, eq=False)
class _SystemFit:
    settings: Settings
    trajectories: Sequence[Trajectory]
    refit_trajectories: Sequence[Trajectory]
    names: tuple[str, ...]
    state_count: int
    order: int
    deadline: Deadline

    @cached_property
    def complete_trajectories(self) -> list[Trajectory]:
        return fill_missing_states(self.trajectories, self.state_count)

    @cached_property
    def estimates(self) -> list[DerivativeEstimates]:
        return estimate_derivatives(self.complete_trajectories, self.state_count)

    @cached_property
    def is_held(self) -> Mask:
        return detect_held_controls(self.trajectories, self.state_count)

    @cached_property
    def backend(self) -> Backend:
        return get_backend(self.settings.backend, sum(map(len, self.trajectories)))

    @cached_property
    def noisy_generations(self) -> int:
        """The default budget of a search on noisy samples, from the state whose relative noise is largest."""
        spreads = [compute_rms(x - x.mean()) or 1.0 for x in self.estimates[0].X.T[: self.state_count]]
        noise = np.max(np.divide([each.noise_std for each in self.estimates], spreads)) or _SECANT_NOISE
        return int(np.clip(_GENERATIONS_TIMES_NOISE / noise, _MIN_GENERATIONS, _MAX_GENERATIONS))

    @cached_property
    def forms(self) -> dict[int, str]:
        form = self.settings.form
        forms = {} if form is None else split_equations(form, self.names, self.state_count, "form")
        for state in range(self.state_count // 2 if self.order == 2 else 0):
            velocity = self.names[state + self.state_count // 2]
            message = f"With order=2, form gives {format_derivative_name(velocity)}, not the equation of a position."
            require(state not in forms, message)
            forms[state] = quote_name(velocity)
        return forms

    @cached_property
    def guesses(self) -> list[dict[int, str]]:
        return [
            split_equations(guess, self.names, self.state_count, "A guess") for guess in self.settings.guesses or ()
        ]

    @cached_property
    def known(self) -> KnownEquations:
        return KnownEquations.parse(self.forms, self.names, self.state_count)

    @cached_property
    def writer(self) -> EquationWriter:
        settings, covered = self.settings, self.refit_trajectories or self.complete_trajectories
        paths = [np.asfortranarray(each.X) for each in fill_missing_states(covered, self.state_count)]
        trees = (FormulaTemplate.parse(text, self.names).nodes for guess in self.guesses for text in guess.values())
        guessed_operators = (node for tree in trees for node in tree if isinstance(node, Operator))
        max_size = settings.resolved_max_size
        checker = None if settings.constraints is None else ConstraintChecker(settings.constraints, max_size)
        return EquationWriter(frozenset((*settings.resolved_operators, *guessed_operators)), max_size, checker, paths)

    def search_equation(self, session: FitSession, state: int) -> RegressionModel:
        """Search on the derivative of `state`. The time that one search leaves is shared among the later ones."""
        estimates, is_known = self.estimates[state], state in self.known.templates
        guesses = [] if is_known else [guess[state] for guess in self.guesses if state in guess]
        constraints = None if is_known else self.settings.constraints
        settings = replace(self.settings, form=self.forms.get(state), guesses=guesses or None, constraints=constraints)
        scale, is_estimated = find_target_scale(estimates.derivatives), estimates.method != "given"
        target, exact_sum = estimates.derivatives / scale, None
        if is_estimated and isinstance(algorithm := get_algorithm(settings.algorithm), Terms) and not is_known:
            if settings.resolved_loss is mse:  # below this tolerance, the search would fit only truncation errors
                tolerance = max(algorithm.tolerance, (estimates.truncation_error / scale) ** 2)
                settings = replace(settings, algorithm=replace(algorithm, tolerance=tolerance))
            if settings.has_default_budget and estimates.method != "splines":
                settings = replace(settings, generations=self.noisy_generations)
            elif settings.has_default_budget and (exact_sum := find_exact_sum(estimates, self.names, self.writer)):
                settings = replace(settings, generations=_EXACT_SUM_GENERATIONS)
        if settings.time_limit is not None:
            seconds = self.deadline.limit * (_SEARCH_TIME_FRACTION if is_estimated else 1) - self.deadline.elapsed
            settings = replace(settings, time_limit=max(0.0, seconds) / (self.state_count - state))
        label = format_derivative_name(self.names[state])
        scaled_settings = settings if scale == 1 else scale_settings(settings, scale)
        noise: NoiseInference = "none" if is_estimated else "all"
        equation = session.run_search(label, scaled_settings, estimates.X, target, None, self.names, noise)
        equation = equation if scale == 1 else unscale_model(equation, settings, scale, estimates.X)
        if is_known or not is_estimated:
            return equation
        return select_formula_clamped(rescore_front(equation, estimates, self.writer, exact_sum), settings.choice)

    def fit_shared_constants(self, searched: DynamicsModel) -> DynamicsModel:
        """Fit the known equations jointly to the measured derivatives, if a constant occurs in several of them."""
        states, templates = list(self.known.templates), self.known.templates.values()
        if sum(len(template.constant_names) for template in templates) == len(self.known.constant_names):
            return searched
        system = self.known.build_system([formula.nodes for formula in searched.formulas])[0]
        outliers = [row for state in states for row in searched.equations[state].outliers]
        estimates = [self.estimates[state].remove_rows(outliers) for state in states]
        X, targets = estimates[0].X, np.column_stack([each.derivatives for each in estimates])
        scales = compute_column_scales(targets)

        def compute_errors(parameters: Floats) -> Floats:
            trees = replace(system, parameters=parameters).build_trees()
            return np.column_stack([Expression(trees[state], self.names)(X) for state in states]) - targets

        require(np.isfinite(compute_errors(system.parameters)).all(), "form is undefined at its shared constants.")
        solution = scipy.optimize.least_squares(
            lambda parameters: (compute_errors(parameters) / scales).ravel(),
            system.parameters,
            bounds=system.bounds,
            x_scale="jac",
        )
        trees, equations = replace(system, parameters=solution.x).build_trees(), list(searched.equations)
        for state, errors in zip(states, compute_errors(solution.x).T, strict=True):
            formula = Expression(trees[state], self.names)
            equation = build_equation_model([formula], np.array([compute_rms(errors)]), np.zeros(1))
            equations[state] = replace(equation, outliers=equations[state].outliers)
        return searched.replace_equations(equations)

    def select_by_simulation(self, searched: DynamicsModel) -> DynamicsFit:
        """Return the system that best describes the samples, or `searched` if that is exact or no system is found."""
        trees = [formula.nodes for formula in searched.formulas]
        operators, pairs = self.writer.operators, zip(searched.formulas, self.estimates, strict=True)
        if not self.known.constant_names and all(is_conclusive(*pair, operators) for pair in pairs):
            return DynamicsFit(searched, self.estimates)
        mesh, states = self._build_mesh(self.trajectories, _SELECTION_SAMPLES)
        X = np.column_stack((states[:-1], mesh.controls[0]))
        guessed = [self._fit_guess(guess) for guess in self.guesses if not self.deadline.expired]
        starts = [
            tuple(
                None if state in self.forms else Equation.from_tree(start.get(state, tree), operators)
                for state, tree in enumerate(trees)
            )
            for start in ({}, *guessed)
        ]
        dictionaries = [
            build_dictionary(X, (*(guess[state] for guess in guessed if state in guess), *front), operators)
            for state, front in enumerate([formula.nodes for formula in fit.front] for fit in searched.equations)
        ]
        known, constant_starts = self.known.build_system(trees)
        is_noise_free = all(each.method == "splines" for each in self.estimates)
        selector = SystemSelector(known, dictionaries, self._is_admissible, self.deadline, self.backend, is_noise_free)
        if not (ranked := selector.select_systems(mesh, states, starts, constant_starts)[:_MAX_CHECKED_SYSTEMS]):
            require(not self.known.constant_names, "No constants were found with which form can be simulated.")
            return DynamicsFit(searched, self.estimates)
        selected = next((candidate for candidate in ranked if self._can_simulate(searched, candidate)), ranked[0])
        is_long = sum(map(len, self.trajectories)) > _SELECTION_SAMPLES and not self.deadline.expired
        fit = self._polish_system(searched, selector, selected, self.trajectories if is_long else ())
        if not self.refit_trajectories or self.deadline.interrupted:
            return fit
        refitted = self._polish_system(searched, selector, selected, self.refit_trajectories)
        return refitted._replace(tested_model=fit.model)

    def _build_mesh(self, trajectories: Sequence[Trajectory], max_samples: int) -> tuple[Mesh, Floats]:
        """Split at rare jumps of the controls, if an error of one step in their timing can exceed the noise."""
        step = max(float(np.median(np.diff(trajectory.t))) for trajectory in trajectories if len(trajectory) > 1)
        is_timing_visible = any(step * np.abs(each.derivatives).max() > each.noise_std for each in self.estimates)
        if is_timing_visible and self.estimates[0].method != "stencils":
            trajectories = split_at_jumps(trajectories, self.is_held)
        return build_mesh(trajectories, self.state_count, self.is_held, max_samples)

    def _fit_guess(self, guess: dict[int, str]) -> dict[int, Tree]:
        """Fit the constants of each formula of `guess` to the estimated derivatives."""
        trees = {}
        for state, text in guess.items():
            settings, estimates = Settings(form=text, generations=1, seed=self.settings.seed), self.estimates[state]
            problem = settings.problem(estimates.X, estimates.derivatives, None, self.names)
            trees[state] = fit_regression(settings, problem)[0].expression.nodes
        return trees

    def _is_admissible(self, equation: Equation) -> bool:
        return self.writer.write_tree(equation.build_tree()[0]) is not None

    def _can_simulate(self, searched: DynamicsModel, candidate: Candidate) -> bool:
        """Return whether the solution from the first sample of each trajectory stays finite."""
        if self.deadline.expired:
            return True
        model = searched.replace_formulas(
            [Expression(tree, self.names) for tree in candidate.point.system.build_trees()]
        )
        indices = select_evenly_spaced(len(self.trajectories), _MAX_CHECKED_TRAJECTORIES)
        length = _MAX_CHECKED_SAMPLES // len(indices) if model.controls else _MAX_CHECKED_SAMPLES
        for trajectory in (self.complete_trajectories[index] for index in indices):
            states, controls = np.hsplit(trajectory.X[:length], [self.state_count])
            try:
                simulate_trajectory(
                    model, states[0], trajectory.t[:length], controls if model.controls else None, rtol=1e-4
                )
            except Diverged:
                return False
        return True

    def _polish_system(
        self, searched: DynamicsModel, selector: SystemSelector, selected: Candidate, trajectories: Sequence[Trajectory]
    ) -> DynamicsFit:
        """Refit `selected` to any `trajectories`, round its constants, and add alternatives and standard errors."""
        point, shared_count = selected.point, len(self.known.constant_names)
        if trajectories:
            mesh, states = self._build_mesh(trajectories, _FINAL_SAMPLES)
            refitted = fit_on_mesh(point.system, mesh, states, self.backend)
            point = refitted if np.isfinite(refitted.objective) else point
        if not self.deadline.expired:
            point = round_to_simple_numbers(tighten_fit(point), shared_count)
        # The last changes of the constants can move a pole onto the data.
        if not (simplified := self._simplify_system(point) or self._simplify_system(selected.point)):
            return DynamicsFit(searched, self.estimates)
        system = round_to_significant_digits(simplified, shared_count)
        trees = system.build_trees()
        fronts = [
            build_front(selector, selected, trees, state, self.names, self.writer.write_tree)
            for state in range(self.state_count)
        ]
        uncertainty = SystemUncertainty.from_fit(simplified, system, self.known.constant_names, list(self.forms))
        model = replace(searched, equations=tuple(fronts), uncertainty=uncertainty)
        model = model.replace_equations([select_formula_clamped(front, self.settings.choice) for front in fronts])
        return DynamicsFit(model, self.estimates, mesh=simplified.problem.mesh)

    def _simplify_system(self, point: Linearization) -> Linearization | None:
        """Return `point` with each equation that is not known in its printed form, or None if one is not admissible."""
        trees = enumerate(point.system.build_trees())
        written = {state: self.writer.write_tree(tree) or () for state, tree in trees if state not in self.forms}
        if not all(written.values()):
            return None
        system = parameterize_literals(point.system, written, len(self.known.constant_names))
        simplified = point.problem.linearize_system(system, point.states)
        return simplified if np.isfinite(simplified.objective) else None
