"""The test for shape constraints that the training rows contradict."""

import math
from dataclasses import replace

import numpy as np

from vgp.errors import InputError
from vgp.evaluation.final_losses import compute_final_losses
from vgp.expressions import Population
from vgp.search import Problem, SearchRun, Terms, run_search
from vgp.search.deadline import Deadline
from vgp.search.description_length import DescriptionLength
from vgp.search.driver import DiscardedState
from vgp.search.extreme_rows import get_extreme_rows
from vgp.search.groups.algorithm import GroupSearch, GroupSearchState
from vgp.search.groups.context import select_best
from vgp.search.groups.pooling import align_groups, build_pooled_problem
from vgp.search.prior.constraints import ConstraintChecker, Constraints
from vgp.search.prior.shapes import ShapeProbes
from vgp.search.sampling import INITIAL_SAMPLE_ROWS, subsample_problem
from vgp.tasks.settings import Settings

_GENERATIONS, _TIME_FRACTION = 6, 0.1  # of each search; the fraction is of the time limit
_MIN_VIOLATING_FRACTION = 0.75  # of the rows in the domain
_MIN_LOSS_RATIO, _MIN_NATS = 1.5, 15.0


@np.errstate(all="ignore")
def reject_contradictions(constraints: Constraints, problem: Problem) -> None:
    """Raise InputError if the rows of `problem` clearly contradict one of the shape `constraints`.

    That is so if a short search without constraints gives a formula that violates it on most rows, and a search that
    continues from there with the constraints ends at a much larger loss.
    """
    shapes = problem.checker and problem.checker.shapes
    if not shapes or problem.deadline.limit == 0:
        return
    sample = subsample_problem(problem, INITIAL_SAMPLE_ROWS)
    suspects = get_extreme_rows(sample).suspect
    inliers = np.delete(np.arange(len(sample.X)), suspects)  # one gross error can reverse a trend
    sample = replace(sample, X=sample.X[inliers], objective=sample.objective.select_rows(inliers), row_importance=None)
    criterion, (low, high) = DescriptionLength.from_objective(sample.objective), np.transpose(shapes.domain)
    rows = sample.X[(np.clip(sample.X, low, high) == sample.X).all(axis=1)]

    def run_pilot(checker: ConstraintChecker | None, start: SearchRun | None) -> tuple[Population, Population, float]:
        """Return the front, its member with the shortest description, and the log loss of that member."""
        pilot = _build_pilot_problem(sample, checker)
        front = run_search(Terms(laws=False), pilot, _GENERATIONS, start=start)[0].front.formulas
        losses = compute_final_losses(front, sample.X, sample.objective)
        best = np.argsort(criterion.compute_lengths(losses, front.sizes))[:1]
        return front, front[best], float(criterion.compute_lengths(losses[best], 0).min(initial=np.inf))

    front, best, free_length = run_pilot(None, None)
    if not (len(best) and len(rows)):
        return
    probes = ShapeProbes(dict.fromkeys(shapes.conditions, rows.astype(float)), shapes.domain)
    is_violated = probes.compute_differences(best.store, best.roots)[0] < probes.bounds
    fractions = is_violated.reshape(-1, len(rows)).mean(axis=1)
    if fractions.max() < _MIN_VIOLATING_FRACTION:
        return
    constraints = replace(constraints, costs=None, forbid_inside=None, arguments=None, max_depth=None)
    checker = ConstraintChecker(constraints, Settings().resolved_max_size, problem.X, problem.names)
    start = replace(SearchRun.create_empty(sample), state=DiscardedState((front,)), generation=0)
    gap = run_pilot(checker, start)[2] - free_length
    if max(math.log(_MIN_LOSS_RATIO), 2 * _MIN_NATS / criterion.row_count) < gap < math.inf:
        raise InputError(
            f"The data contradict constraints.{shapes.conditions[fractions.argmax()].description}. The formula "
            f"{best[0]:.3} violates it on {fractions.max():.0%} of the rows, and the loss with the constraints is "
            f"{np.exp(gap):.3g} times as large. Correct or remove the constraint."
        )


@np.errstate(all="ignore")
def reject_group_contradictions(constraints: Constraints, problem: Problem, search: GroupSearch) -> None:
    """Apply `reject_contradictions` to the rows, moved onto the population's curve of a short unconstrained search.

    The pooled rows can have another shape than every group, and the variation between groups hides a poor fit.
    """
    if not (problem.checker and problem.checker.shapes) or problem.deadline.limit == 0:
        return
    pilot = _build_pilot_problem(problem, None)
    search = replace(search, algorithm=Terms(laws=False), is_consistent=lambda tree: True)
    state = run_search(search, pilot, _GENERATIONS)[0].state
    if isinstance(state, GroupSearchState) and state.front:
        context = search.build_context(pilot, search.sample_rows(pilot)).replace_weights(state.weighting.weights)
        pooled = build_pooled_problem(context, align_groups(context.rows, select_best(state.front).fit, math.inf))
        reject_contradictions(constraints, replace(pooled, checker=problem.checker, deadline=problem.deadline))


def _build_pilot_problem(problem: Problem, checker: ConstraintChecker | None) -> Problem:
    """Return `problem` with a part of its time limit, and with `checker` in place of its limits on formulas."""
    defaults, deadline = Settings(), Deadline(problem.deadline.limit * _TIME_FRACTION)
    operators, max_size = defaults.resolved_operators, defaults.resolved_max_size
    return replace(
        problem, operators=operators, max_size=max_size, guesses=(), checker=checker, deadline=deadline, cache={}
    )
