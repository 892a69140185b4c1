"""The search for formulas that are clipped to an output range where they would leave it."""

from collections.abc import Collection
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vgp.arrays import Floats
from vgp.expressions import Population
from vgp.operators import CONSTANT, Operator
from vgp.search.algorithm import Algorithm, Problem, StepResult
from vgp.search.pareto import ParetoFront
from vgp.search.prior.shape_proofs import CLIP_OPERATORS, ShapeCondition
from vgp.search.prior.shapes import FINITE, ShapeChecker

_CLIP_SIZE = 2
_MIN_MAX_SIZE = 12  # under a smaller `max_size`, no nodes are reserved for clipping


@dataclass
class ClippedSearch(Algorithm[Any]):
    """A wrapper under which `algorithm` needs to satisfy the output range only near the training rows.

    The corners of a box of many columns are far from any row. Keeping a sum of terms within the range there costs much
    accuracy, whereas ``max(formula, low)`` costs two nodes. A final formula is clipped only if it has no proof without.

    Parameters
    ----------
    algorithm : Algorithm
        The algorithm that searches for the unclipped formulas. Its state is also the wrapper's.
    shapes : ShapeChecker
        The shape constraints of the problem.
    clips : dict of ShapeCondition to tuple
        The bound and the operator that enforce a condition, such as ``(0.0, max)``.
    """

    algorithm: Algorithm[Any]
    shapes: ShapeChecker
    clips: dict[ShapeCondition, tuple[float, Operator]]

    def __post_init__(self) -> None:
        self._relaxed_shapes = self.shapes.relax_conditions(self.clips)

    def init(self, rng: np.random.Generator, problem: Problem) -> StepResult[Any]:
        return self._clip_result(problem, self.algorithm.init(rng, self._get_subproblem(problem)))

    def init_from_formulas(self, rng: np.random.Generator, problem: Problem, formulas: Population) -> StepResult[Any]:
        result = self.algorithm.init_from_formulas(rng, self._get_subproblem(problem), self._remove_clips(formulas))
        return self._clip_result(problem, result)

    def step(self, rng: np.random.Generator, problem: Problem, state: Any) -> StepResult[Any]:
        return self._clip_result(problem, self.algorithm.step(rng, self._get_subproblem(problem), state))

    def finalize(self, problem: Problem, state: Any, front: ParetoFront) -> Population:
        front = replace(front, formulas=self._remove_clips(front.formulas))
        formulas = self.algorithm.finalize(self._get_subproblem(problem), state, front)
        trees = [formula.nodes for formula in formulas]
        for condition, clip in self.clips.items():
            trees = [tree + clip if self.shapes.find_counterexample(tree, [condition]) else tree for tree in trees]
        return problem.build_population(trees)

    def estimate_finalize_seconds(self, problem: Problem) -> float:
        return 2 * self.algorithm.estimate_finalize_seconds(problem)

    def compute_penalties(self, problem: Problem, formulas: Population) -> Floats:
        return self.algorithm.compute_penalties(self._get_subproblem(problem), self._remove_clips(formulas))

    def _get_subproblem(self, problem: Problem) -> Problem:
        if "unclipped" not in problem.cache:
            checker, max_size = copy(problem.checker), problem.max_size - _CLIP_SIZE * len(self.clips)
            assert checker is not None
            checker.shapes = self._relaxed_shapes
            problem.cache["unclipped"] = replace(problem, checker=checker, max_size=max_size, cache={})
        subproblem: Problem = problem.cache["unclipped"]
        return subproblem

    def _clip_result(self, problem: Problem, result: StepResult[Any]) -> StepResult[Any]:
        store, roots = result.formulas.store, result.formulas.roots
        for bound, operator in self.clips.values():
            roots = store.intern_operations(operator.code, roots, np.full(len(roots), store.intern_constant(bound)))
        return result._replace(formulas=result.formulas.with_roots(roots))

    def _remove_clips(self, formulas: Population) -> Population:
        store, roots = formulas.store, formulas.roots
        for _, operator in reversed(self.clips.values()):
            is_clipped = (store.code[roots] == operator.code) & (store.code[store.right[roots]] == CONSTANT)
            roots = np.where(is_clipped, store.left[roots], roots)
        return formulas.with_roots(roots)


def add_clipping(algorithm: Algorithm[Any], problem: Problem, operators: Collection[Operator] | None) -> Algorithm[Any]:
    """Wrap `algorithm` if the user's `operators` and the other constraints allow clipping to the output range."""
    checker = problem.checker
    if not (checker and checker.shapes) or problem.max_size < _MIN_MAX_SIZE or checker.max_depth < np.inf:
        return algorithm
    conditions = checker.shapes.conditions
    curvature_signs = {condition.sign for condition in conditions if condition.order == 2}  # max is not concave
    clips = {
        condition: (condition.sign * condition.bound, CLIP_OPERATORS[condition.sign])
        for condition in conditions
        if not condition.order and condition != FINITE and -condition.sign not in curvature_signs
        if operators is None or CLIP_OPERATORS[condition.sign] in operators
    }
    return ClippedSearch(algorithm, checker.shapes, clips) if clips else algorithm
