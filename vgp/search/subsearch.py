"""The search of one algorithm on one problem, inside an algorithm that wraps it."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from vgp.expressions import Population
from vgp.search.algorithm import Algorithm, Problem, StepResult
from vgp.search.deadline import SearchCancelled
from vgp.search.description_length import DescriptionLength
from vgp.search.pareto import ParetoFront
from vgp.search.sampling import INITIAL_SAMPLE_ROWS, subsample_problem


class Subsearch(NamedTuple):
    """The wrapped algorithm's state, front and last result, after `step_count` steps since it was started."""

    state: Any
    front: ParetoFront
    solved: bool
    settled: bool
    step_count: int

    @classmethod
    def start(
        cls, algorithm: Algorithm[Any], rng: np.random.Generator, problem: Problem, seeds: Population | None = None
    ) -> Subsearch:
        """Initialize `algorithm`, from those of `seeds` that have a finite loss."""
        if seeds is None:
            result = algorithm.init(rng, problem)
        else:
            is_finite = np.isfinite(subsample_problem(problem, INITIAL_SAMPLE_ROWS).compute_losses(seeds))
            result = algorithm.init_from_formulas(rng, problem, seeds[is_finite])
        front = ParetoFront.from_candidates(result.formulas, result.losses, problem.checker)
        return cls(result.state, front, result.solved, result.settled, 0)

    def advance(self, algorithm: Algorithm[Any], rng: np.random.Generator, problem: Problem) -> Subsearch:
        """Return the subsearch after one more step."""
        result = algorithm.step(rng, problem, self.state)
        front = result.update_front(self.front, problem.checker)
        return Subsearch(result.state, front, result.solved, result.settled, self.step_count + 1)

    def share_progress(self, algorithm: Algorithm[Any], sibling: Subsearch) -> Subsearch:
        """Return the subsearch, set to skip work that `sibling` has done."""
        return self._replace(state=algorithm.share_progress(self.state, sibling.state))

    def finalize(self, algorithm: Algorithm[Any], problem: Problem) -> Population:
        """Return the final formulas, or the front if the deadline expires first."""
        with suppress(SearchCancelled):
            return algorithm.finalize(problem, self.state, self.front)
        return self.front.formulas

    def select_formulas(self, problem: Problem, max_count: int) -> Population:
        """Return the members of the front with the shortest descriptions, shortest first."""
        criterion = DescriptionLength.from_objective(subsample_problem(problem, INITIAL_SAMPLE_ROWS).objective)
        sizes = self.front.formulas.sizes
        # About every third node of a formula is a fitted constant.
        lengths = replace(criterion, small_sample_weight=2).compute_lengths(self.front.losses, sizes, sizes // 3)
        return self.front.formulas[np.argsort(lengths, kind="stable")[:max_count]]

    def build_result[State](self, state: State) -> StepResult[State]:
        """Return the front and the stopping flags as the result of a wrapper whose state is `state`."""
        return StepResult(state, self.front.formulas, self.front.losses, self.solved, self.settled, replaces_front=True)
