"""The search for the reciprocal of a target that has poles."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vgp.operators import builtin
from vgp.search.algorithm import Algorithm, Problem, StepResult

_RECIPROCAL_NODE_COUNT = 2


@dataclass
class ReciprocalSearch(Algorithm[Any]):
    """A wrapper that returns ``1/f`` for each formula ``f`` that `algorithm` fits to the reciprocal of the target.

    A pole whose position is slightly wrong has a larger error than no pole, so a local search cannot approach it. In
    the reciprocal it is an ordinary zero. The losses are those of ``f``.
    """

    algorithm: Algorithm[Any]

    def init(self, rng: np.random.Generator, problem: Problem) -> StepResult[Any]:
        return _invert_formulas(problem, self.algorithm.init(rng, _get_reciprocal_problem(problem)))

    def step(self, rng: np.random.Generator, problem: Problem, state: Any) -> StepResult[Any]:
        return _invert_formulas(problem, self.algorithm.step(rng, _get_reciprocal_problem(problem), state))


def can_invert(problem: Problem) -> bool:
    """Return whether the operators and the size limit of `problem` allow a formula ``1/f``."""
    return builtin.div in problem.operators and problem.max_size > _RECIPROCAL_NODE_COUNT


def _get_reciprocal_problem(problem: Problem) -> Problem:
    if "reciprocal" not in problem.cache:
        objective = replace(problem.objective, target=1 / problem.objective.target)
        max_size = problem.max_size - _RECIPROCAL_NODE_COUNT
        problem.cache["reciprocal"] = replace(
            problem, objective=objective, max_size=max_size, checker=None, guesses=(), cache={}
        )
    reciprocal: Problem = problem.cache["reciprocal"]
    return reciprocal


def _invert_formulas(problem: Problem, result: StepResult[Any]) -> StepResult[Any]:
    formulas = problem.build_population((1.0, *formula.nodes, builtin.div) for formula in result.formulas)
    return result._replace(formulas=formulas)
