"""Search with units: one algorithm runs alternately on the dimensionless groups and on the original columns."""

import math
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from vgp.arrays import Floats
from vgp.evaluation import Objective
from vgp.expressions import Expression, Population, Variable
from vgp.expressions.postfix import Tree
from vgp.expressions.simplification import simplify_tree
from vgp.operators import Loss, Operator
from vgp.operators.losses import mae, mse
from vgp.optimization.levenberg_marquardt import fit_trees
from vgp.optimization.rounding import mark_trainable
from vgp.search.algorithm import Algorithm, Problem, StepResult
from vgp.search.deadline import SearchCancelled
from vgp.search.description_length import DescriptionLength
from vgp.search.driver import SearchRun
from vgp.search.pareto import ParetoFront
from vgp.search.prior.dimensional_analysis import make_consistent
from vgp.search.prior.dimensionless_groups import Nondimensionalization, find_dimensionless_groups
from vgp.search.prior.units import UnitSpace
from vgp.search.sampling import subsample_problem
from vgp.search.terms import Terms

_MAX_GROUP_ROWS, _MAX_SCORING_ROWS, _MAX_REFIT_ROWS = 100_000, 16_000, 2000
_MAX_SIMPLIFIED_SIZE = 150
_MIN_STEP_COUNT = 6
_SCHEDULE_PERIOD = 4  # the subsearch with the longer description length gets one step in each period


class SubsearchState(NamedTuple):
    """The state of the search on the dimensionless groups, or of the search on the original columns.

    Attributes
    ----------
    state : object
        The state of the wrapped algorithm.
    front : ParetoFront
        The front in the subsearch's own variables.
    solved : bool
        Whether the subsearch has stopped.
    description_length : float
        The minimum description length of its dimensionally consistent formulas.
    is_exact : bool
        Whether one of those formulas has an unexplained variance below 1e-10.
    step_count : int
        The number of steps since initialization.
    """

    state: Any
    front: ParetoFront
    solved: bool
    description_length: float = math.inf
    is_exact: bool = False
    step_count: int = -1


class DimensionalSearchState(NamedTuple):
    """The state of `DimensionalSearch`.

    Attributes
    ----------
    subsearches : tuple of SubsearchState
        The search on the groups, if they reduce the number of variables, and then the search on the columns.
    step_count : int
        The total number of steps.
    """

    subsearches: tuple[SubsearchState, ...]
    step_count: int = 0


class _Subproblem(NamedTuple):
    problem: Problem
    transform: Nondimensionalization | None  # None for the original columns


@dataclass
class DimensionalSearch(Algorithm[DimensionalSearchState]):
    """The wrapper behind the ``units`` setting, which returns only dimensionally consistent formulas.

    Every formula in the dimensionless groups is consistent. The search on the original columns covers formulas that
    have dimensional constants or are shorter in those columns. Its results are repaired by inserting constants, or
    discarded.

    Parameters
    ----------
    algorithm : Algorithm
        The algorithm of both subsearches.
    space : UnitSpace
        The units of the columns and of the target.
    """

    algorithm: Algorithm[Any]
    space: UnitSpace

    @property
    def finalize_time_fraction(self) -> float:  # type: ignore[override]
        """Twice the fraction of `algorithm`, which is finalized once per subsearch."""
        return 2 * self.algorithm.finalize_time_fraction

    def init(self, rng: np.random.Generator, problem: Problem) -> StepResult[DimensionalSearchState]:
        """Initialize each subsearch."""
        subsearches, trees = [], []
        for subproblem in self._get_subproblems(problem):
            empty = SubsearchState(None, SearchRun.create_empty(subproblem.problem).front, False)
            result = self.algorithm.init(rng, subproblem.problem)
            subsearch, new_trees = self._update_subsearch(problem, subproblem, empty, result)
            subsearches.append(subsearch)
            trees += new_trees
        return _build_result(problem, DimensionalSearchState(tuple(subsearches)), trees)

    def step(
        self, rng: np.random.Generator, problem: Problem, state: DimensionalSearchState
    ) -> StepResult[DimensionalSearchState]:
        """Advance one subsearch: in three steps of four, the one with the shorter description length."""
        subsearches, step_count = list(state.subsearches), state.step_count + 1
        # The bias of 0.01 resolves near ties in favor of the groups.
        ranking = sorted((s.description_length + 0.01 * i, i) for i, s in enumerate(subsearches) if not s.solved)
        index = ranking[0 if step_count % _SCHEDULE_PERIOD else -1][1]
        subproblem = self._get_subproblems(problem)[index]
        result = self.algorithm.step(rng, subproblem.problem, subsearches[index].state)
        subsearches[index], trees = self._update_subsearch(problem, subproblem, subsearches[index], result)
        return _build_result(problem, DimensionalSearchState(tuple(subsearches), step_count), trees)

    def finalize(self, problem: Problem, state: DimensionalSearchState, front: ParetoFront) -> Population:
        """Return the members of `front` and the consistent final formulas of each subsearch."""
        trees = [formula.nodes for formula in front.formulas]
        for subproblem, subsearch in zip(self._get_subproblems(problem), state.subsearches, strict=True):
            with suppress(SearchCancelled):
                formulas = self.algorithm.finalize(subproblem.problem, subsearch.state, subsearch.front)
                new_trees = self._convert_to_columns(problem, subproblem, formulas)
                trees += new_trees
                used_surrogate_loss = subproblem.problem.objective.loss is not problem.objective.loss
                if used_surrogate_loss and isinstance(self.algorithm, Terms):
                    trees += self._repair_units(problem, _refit_constants(problem, new_trees))
        return problem.build_population(trees)

    def compute_penalties(self, problem: Problem, formulas: Population) -> Floats:
        """Return the penalties of `algorithm`."""
        return self.algorithm.compute_penalties(problem, formulas)

    def build_fallback_formulas(self, problem: Problem) -> Population:
        """Return the fallback formulas of both subsearches, since strict units may forbid a constant."""
        trees: list[Tree] = []
        for subproblem in self._get_subproblems(problem):
            formulas = self.algorithm.build_fallback_formulas(subproblem.problem)
            trees += self._convert_to_columns(problem, subproblem, formulas)
        return problem.build_population(trees)

    def _get_subproblems(self, problem: Problem) -> list[_Subproblem]:
        if "subproblems" not in problem.cache:
            # Cache a copy of `problem`: a reference cycle would delay the release of its arrays.
            subproblems = [_Subproblem(replace(problem, cache={}), None)]
            sample = subsample_problem(problem, _MAX_GROUP_ROWS)
            transform = find_dimensionless_groups(self.space, sample.X, problem.operators)
            is_reduction = transform and len(transform.groups) < len(problem.names)
            if transform and is_reduction and (reduced := _nondimensionalize_problem(sample, transform)):
                subproblems.insert(0, _Subproblem(reduced, transform))
            problem.cache["subproblems"] = subproblems
        return list(problem.cache["subproblems"])

    def _update_subsearch(
        self, problem: Problem, subproblem: _Subproblem, previous: SubsearchState, result: StepResult[Any]
    ) -> tuple[SubsearchState, list[Tree]]:
        """Return the state after `result`, and the new members of its front as consistent trees over the columns."""
        front = previous.front.merge(result.formulas, result.losses, subproblem.problem.checker)
        new_members = front.formulas[~np.isin(front.losses, previous.front.losses)]
        trees = self._convert_to_columns(problem, subproblem, new_members)
        formulas, sample = problem.build_population(trees), subsample_problem(problem, _MAX_SCORING_ROWS)
        objective, criterion = sample.objective, DescriptionLength.from_objective(sample.objective)
        means = sample.evaluator.compute_mean_losses(formulas.store, formulas.roots, objective.loss.function, objective)
        means = np.where(np.isfinite(means), means, np.inf)
        length = float(criterion.compute_lengths(means, formulas.sizes).min(initial=previous.description_length))
        is_exact = previous.is_exact or criterion.compute_unexplained_variance(means.min(initial=np.inf)) < 1e-10
        # With few variables the first exact formula is often not the shortest, so run some more steps.
        solved = result.solved and not 0 <= previous.step_count < _MIN_STEP_COUNT
        return SubsearchState(result.state, front, solved, length, is_exact, previous.step_count + 1), trees

    def _convert_to_columns(self, problem: Problem, subproblem: _Subproblem, formulas: Population) -> list[Tree]:
        trees = [formula.nodes for formula in formulas]
        if subproblem.transform:
            trees = [subproblem.transform.substitute_groups(tree) for tree in trees]
            trees += [simplify_tree(tree, problem.operators) for tree in trees if len(tree) <= _MAX_SIMPLIFIED_SIZE]
        return self._repair_units(problem, trees)

    def _repair_units(self, problem: Problem, trees: list[Tree]) -> list[Tree]:
        """Make `trees` consistent. Drop those where that fails or violates the problem's other restrictions."""
        repaired = filter(None, (make_consistent(self.space, tree) for tree in trees))
        trees = [tree for tree in repaired if len(tree) <= problem.max_size and _is_valid(tree, problem.operators)]
        if problem.checker is None:
            return trees
        formulas = problem.build_population(trees)
        return [trees[i] for i in np.flatnonzero(problem.checker.check_trees(formulas.store, formulas.roots))]


def _build_result(
    problem: Problem, state: DimensionalSearchState, trees: list[Tree]
) -> StepResult[DimensionalSearchState]:
    formulas, subsearches = problem.build_population(trees), state.subsearches
    solved = all(each.solved for each in subsearches) or any(each.solved and each.is_exact for each in subsearches)
    return StepResult(state, formulas, subsample_problem(problem, _MAX_SCORING_ROWS).compute_losses(formulas), solved)


def _refit_constants(problem: Problem, trees: list[Tree]) -> list[Tree]:
    formulas, sample = problem.build_population(trees), subsample_problem(problem, _MAX_REFIT_ROWS)
    roots = mark_trainable(formulas.store, formulas.roots)
    roots = fit_trees(sample.evaluator, sample.objective, formulas.store, roots, 20, trainable_only=True)[0]
    return [formula.nodes for formula in formulas.with_roots(roots)]


def _is_valid(tree: Tree, operators: tuple[Operator, ...]) -> bool:
    """Return whether `tree` has only finite constants and only the given `operators`."""
    return all(math.isfinite(n) if isinstance(n, float) else isinstance(n, Variable) or n in operators for n in tree)


def _nondimensionalize_problem(problem: Problem, transform: Nondimensionalization) -> Problem | None:
    """Return the problem of predicting target/factor from the groups, or None if no row is finite.

    The rows are reweighted so that the loss stays proportional to the original one.
    """
    factor, *groups = (Expression(tree, problem.names)(problem.X) for tree in (transform.factor, *transform.groups))
    X, target = np.column_stack(groups or [np.ones_like(factor)]), problem.objective.target / factor
    loss, degree = _select_homogeneous_loss(problem.objective.loss, target)
    weights = problem.objective.weights * (np.abs(factor) / np.abs(factor).max()) ** degree
    rows = np.flatnonzero(np.isfinite(X).all(axis=1) & np.isfinite(target) & (weights > 0))
    if not len(rows):
        return None
    precisions = None if problem.objective.precisions is None else weights / problem.objective.frequencies
    objective = Objective(loss, target, weights, precisions).select_rows(rows)
    names = tuple(f"group{i}" for i in range(X.shape[1]))
    importance = None if problem.row_importance is None else problem.row_importance[rows]
    if checker := copy(problem.checker):
        checker.shapes = None  # they refer to the columns, and are checked once a formula is converted to those
    problem = replace(problem, X=X[rows], names=names, objective=objective, checker=checker, guesses=())
    return replace(problem, row_importance=importance, cache={})


def _select_homogeneous_loss(loss: Loss, target: Floats) -> tuple[Loss, float]:
    """Return a homogeneous loss and its degree: `loss` if it is one and accepts `target`, otherwise a surrogate."""
    scales = 2.0 ** np.array([-100, 0, 1, 100])
    degrees = np.diff(np.log2(loss.function(np, 3 * scales, 2 * scales))) / np.diff(np.log2(scales))
    if loss.target_domain and not loss.target_domain[0](target[np.isfinite(target)]).all():
        return mse, 2.0
    return (loss, float(degrees[1])) if np.allclose(degrees, degrees[1]) else (mae, 1.0)
