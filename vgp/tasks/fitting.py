"""The search that every task is built on: from a problem to a Pareto front and a selected formula."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from vgp.errors import InputError, require
from vgp.expressions import Expression, Population
from vgp.expressions.postfix import get_constants
from vgp.operators.losses import log_loss, mse
from vgp.search import Algorithm, Observer, Problem, SearchRun, get_algorithm, run_search
from vgp.search.deadline import Deadline
from vgp.search.driver import DiscardedState
from vgp.search.noise_search import NoiseSearch, NoiseSearchState
from vgp.search.sampling import INITIAL_SAMPLE_ROWS, oversample_rare_rows, subsample_problem
from vgp.search.verified_search import VerifiedSearch, VerifiedSearchState, focus_samples
from vgp.tasks.alternatives.ranking import add_alternatives
from vgp.tasks.contradictions import reject_contradictions
from vgp.tasks.final_scoring import build_regression_model
from vgp.tasks.regression import RegressionModel, check_choice, select_formula_clamped
from vgp.tasks.robust import adapt_problem_to_pilot, is_huber
from vgp.tasks.settings import Settings
from vgp.tasks.tail_risk import add_tail_penalties

type NoiseInference = Literal["all", "outliers", "none"]

_PILOT_GENERATIONS = 24
_PILOT_TIME_FRACTION = 0.3  # of the time limit


def fit_regression(
    settings: Settings,
    problem: Problem,
    observers: Sequence[Observer] = (),
    start: SearchRun | None = None,
    noise: NoiseInference = "all",
) -> tuple[RegressionModel, SearchRun]:
    """Search for formulas for one target.

    Parameters
    ----------
    settings : Settings
        The algorithm, the budget and the rule that selects a formula.
    problem : Problem
        The data, from `settings.problem`.
    observers : sequence of callable, default=()
        Each is called with the `SearchRun` after every generation.
    start : SearchRun, optional
        An earlier run on the same problem to continue.
    noise : {"all", "outliers", "none"}, default="all"
        The parts of the error model that `terms` and `form` infer if `settings.loss` is None. "outliers" keeps the
        variances that the weights state.

    Returns
    -------
    model : RegressionModel
        The Pareto front, scored on all rows, and the selected formula.
    run : SearchRun
        The final state of the search.

    Raises
    ------
    InputError
        If no formula has a finite loss and satisfies the operators, units and constraints, or if the data
        contradict a shape constraint.
    """
    choice = get_algorithm(settings.algorithm).default_choice if settings.choice is None else settings.choice
    check_choice(choice)
    algorithm, reported_objective = settings.build_algorithm(problem), problem.objective
    if settings.constraints and not start:
        reject_contradictions(settings.constraints, problem)
    if is_huber(reported_objective.loss):
        pilot = start.pilot if start and start.pilot else _fit_pilot_formula(settings, problem)
        start = replace(start or SearchRun.create_empty(problem), pilot=pilot)
        problem = adapt_problem_to_pilot(settings, problem, pilot)
        reported_objective = replace(reported_objective, loss=problem.objective.loss)
    search: Algorithm[Any] = algorithm
    state_type: type = object
    if settings.uses_terms or settings.form is not None:
        if len(problem.X) > INITIAL_SAMPLE_ROWS:
            search, state_type = VerifiedSearch(search), VerifiedSearchState
        if noise != "none" and settings.loss is None and problem.objective.loss.function is mse.function:
            search, state_type = NoiseSearch(search, allows_proportional=noise == "all"), NoiseSearchState
    # The log loss of a few rows is too small for `VerifiedSearch` to detect them.
    if not (settings.uses_terms or settings.form is not None) or problem.objective.loss is log_loss:
        problem = oversample_rare_rows(problem)
    if start and not isinstance(start.state, state_type | DiscardedState | None):  # saved without the wrapper
        start = replace(start, state=DiscardedState())
    run, formulas = run_search(search, problem, settings.max_generations, observers, start, settings.has_default_budget)
    if isinstance(search, NoiseSearch) and isinstance(run.state, NoiseSearchState):
        model = _build_weighted_model(settings, algorithm, search, problem, run.state, formulas)
    else:
        focused = focus_samples(problem, run.state)
        model = build_regression_model(settings, algorithm, focused, formulas, reported_objective)
        model = add_alternatives(model, settings, problem, reported_objective)
    require(model.front, explain_empty_front(settings, run))
    model = add_tail_penalties(model, problem) if settings.uses_terms else model
    return select_formula_clamped(model, choice), run


def _build_weighted_model(
    settings: Settings,
    algorithm: Algorithm[Any],
    search: NoiseSearch,
    problem: Problem,
    state: NoiseSearchState,
    formulas: Population,
) -> RegressionModel:
    """Round and score `formulas` under the error model that `search` has inferred."""
    evidence, subsearch = search.select_error_model(problem, state), state.plain
    if evidence and not evidence.fit.model.is_least_squares:
        problem, subsearch = evidence.weighting.build_problem(problem), state.weighted or subsearch
    focused = focus_samples(problem, subsearch.state)
    model = build_regression_model(settings, algorithm, focused, formulas, problem.objective)
    model = add_alternatives(model, settings, problem, problem.objective)
    if not (evidence and model.front):
        return model
    noise_model = evidence.fit.model
    if not noise_model.relative_std:  # the evidence predates the final fit, and has a lower bound on exact data
        best, row_count = model.select_formula("balanced"), len(problem.X)
        degrees_of_freedom = max(1, row_count - len(get_constants(best.expression.nodes)))
        noise_model = replace(
            noise_model, constant_std=math.sqrt(best.losses[best.chosen] * row_count / degrees_of_freedom)
        )
    if (precisions := problem.objective.precisions) is not None:  # make the losses estimate the unweighted ones
        factor = float(problem.objective.frequencies @ (1 / precisions))
        model = replace(model, losses=tuple(loss * factor for loss in model.losses))
    return replace(model, noise_model=noise_model, outliers=tuple(evidence.weighting.outliers.tolist()))


def _fit_pilot_formula(settings: Settings, problem: Problem) -> Expression:
    """Return the result of a short search that infers outliers, or the median if it has no time to find a formula."""
    sample = subsample_problem(problem, INITIAL_SAMPLE_ROWS)
    deadline, objective = Deadline(problem.deadline.limit * _PILOT_TIME_FRACTION), replace(sample.objective, loss=mse)
    sample = replace(sample, objective=objective, deadline=deadline, cache={})
    pilot_settings = replace(settings, loss=None, generations=_PILOT_GENERATIONS, choice="balanced")
    if not (settings.form or settings.uses_terms):
        pilot_settings = Settings(generations=_PILOT_GENERATIONS, seed=settings.seed)
        operators, max_size = pilot_settings.resolved_operators, pilot_settings.resolved_max_size
        sample = replace(sample, operators=operators, max_size=max_size, checker=None)
    with suppress(InputError):
        return fit_regression(pilot_settings, sample, noise="outliers")[0].expression
    return Expression((float(np.median(objective.target)),), problem.names)


def explain_empty_front(settings: Settings, run: SearchRun) -> str:
    """Return the error message for a search that ended without a valid formula."""
    if run.ended in ("time_limit", "interrupted"):
        return "The search was stopped before it found a valid formula."
    if settings.form is not None:
        return f"No constants were found with which {settings.form!r} has a finite loss on every row."
    return "No formula was found that has a finite loss and satisfies the operators, units and constraints."
