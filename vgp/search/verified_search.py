"""Verification on all rows of a search that runs on a row sample."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from vgp.arrays import Floats
from vgp.expressions import Expression, Population
from vgp.search.algorithm import Algorithm, Problem, StepResult
from vgp.search.description_length import DescriptionLength
from vgp.search.pareto import ParetoFront
from vgp.search.sampling import compute_row_importance, is_check_within_budget, is_sum_estimable
from vgp.search.subsearch import Subsearch

_CHECK_GENERATIONS = (2, 5, 9, 14, 22, 32, 48, 64)
_EXACT_UNEXPLAINED_VARIANCE = 1e-10
_MIN_LOSS_RATIO = 0.75
_MAX_PILOT_COUNT = 8
_SEED_COUNT = 4


class VerifiedSearchState(NamedTuple):
    """The state of `VerifiedSearch`."""

    subsearch: Subsearch
    pilots: tuple[Expression, ...] = ()  # the formulas whose losses define the importance of each row
    generation: int = 0


@dataclass
class VerifiedSearch(Algorithm[VerifiedSearchState]):
    """A wrapper that keeps a row sample from hiding rare rows.

    The best formula is evaluated on all rows at intervals, and whenever `algorithm` reports that it is solved. If the
    sample cannot estimate its loss, the search restarts from its front, on a sample that includes the worst rows.
    """

    algorithm: Algorithm[Any]

    def estimate_finalize_seconds(self, problem: Problem) -> float:
        return self.algorithm.estimate_finalize_seconds(problem)

    def init(self, rng: np.random.Generator, problem: Problem) -> StepResult[VerifiedSearchState]:
        return self._verify(rng, problem, VerifiedSearchState(Subsearch.start(self.algorithm, rng, problem)))

    def init_from_formulas(
        self, rng: np.random.Generator, problem: Problem, formulas: Population
    ) -> StepResult[VerifiedSearchState]:
        return self._verify(rng, problem, VerifiedSearchState(Subsearch.start(self.algorithm, rng, problem, formulas)))

    def step(
        self, rng: np.random.Generator, problem: Problem, state: VerifiedSearchState
    ) -> StepResult[VerifiedSearchState]:
        subsearch = state.subsearch.advance(self.algorithm, rng, _add_row_importance(problem, state.pilots))
        return self._verify(rng, problem, VerifiedSearchState(subsearch, state.pilots, state.generation + 1))

    def share_progress(self, state: VerifiedSearchState, sibling: VerifiedSearchState) -> VerifiedSearchState:
        return state._replace(subsearch=state.subsearch.share_progress(self.algorithm, sibling.subsearch))

    def finalize(self, problem: Problem, state: VerifiedSearchState, front: ParetoFront) -> Population:
        return state.subsearch.finalize(self.algorithm, _add_row_importance(problem, state.pilots))

    def _verify(
        self, rng: np.random.Generator, problem: Problem, state: VerifiedSearchState
    ) -> StepResult[VerifiedSearchState]:
        subsearch, sampled = state.subsearch, _add_row_importance(problem, state.pilots)
        is_due = state.generation in _CHECK_GENERATIONS and is_check_within_budget(problem, state.generation)
        if not ((is_due or subsearch.solved) and len(subsearch.front.losses)):
            return subsearch.build_result(state)
        best = subsearch.front.formulas[len(subsearch.front.losses) - 1]
        if best in state.pilots or _is_sample_representative(sampled, best, state.pilots):
            return subsearch.build_result(state)
        pilots, seeds = (*state.pilots[1 - _MAX_PILOT_COUNT :], best), subsearch.select_formulas(sampled, _SEED_COUNT)
        subsearch = Subsearch.start(self.algorithm, rng, _add_row_importance(problem, pilots), seeds)
        subsearch = subsearch._replace(solved=False)  # until it has been verified
        return subsearch.build_result(VerifiedSearchState(subsearch, pilots, state.generation))


def focus_samples(problem: Problem, state: object) -> Problem:
    """Return `problem` with the row samples that `state` was searched on, if that is a `VerifiedSearchState`."""
    return _add_row_importance(problem, state.pilots) if isinstance(state, VerifiedSearchState) else problem


def _add_row_importance(problem: Problem, pilots: tuple[Expression, ...]) -> Problem:
    """Return `problem` with samples that favor the rows where any of `pilots` has a large loss."""
    if not pilots:
        return problem
    if problem.cache.get("importance", (None,))[0] != pilots:
        importance = compute_row_importance(_compute_row_losses(problem, pilot) for pilot in pilots)
        problem.cache["importance"] = pilots, replace(problem, row_importance=importance, cache={})
    sampled: Problem = problem.cache["importance"][1]
    return sampled


def _is_sample_representative(problem: Problem, formula: Expression, pilots: tuple[Expression, ...]) -> bool:
    """Return whether `formula` is exact on all rows, or the initial sample estimates its loss precisely.

    A formula that is much better than the last pilot has other hard rows, which its successors need in the sample.
    """
    losses, criterion = _compute_row_losses(problem, formula), DescriptionLength.from_objective(problem.objective)
    if losses.sum() <= _EXACT_UNEXPLAINED_VARIANCE * criterion.compute_excess_loss(criterion.baseline_loss):
        return True
    if pilots and losses.sum() < _MIN_LOSS_RATIO * _compute_row_losses(problem, pilots[-1]).sum():
        return False
    return is_sum_estimable(losses, problem.row_importance)


@np.errstate(all="ignore")
def _compute_row_losses(problem: Problem, formula: Expression) -> Floats:
    """Return each row's weighted excess loss. If some are not finite, those rows have the loss 1 and the others 0."""
    loss, target = problem.objective.loss, problem.objective.target
    perfect_losses = np.nan_to_num(loss.function(np, loss.link(target), target), posinf=0.0, neginf=0.0)
    losses = np.abs(loss.function(np, formula(problem.X), target) - perfect_losses) * problem.objective.weights
    row_losses: Floats = losses if np.isfinite(losses).all() else (~np.isfinite(losses)).astype(float)
    return row_losses
