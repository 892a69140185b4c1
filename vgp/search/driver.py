"""The generation loop that runs every algorithm: budgets, interrupts, observers and the Pareto front."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from vgp.evaluation.context import limit_blas_threads
from vgp.evaluation.final_losses import estimate_final_loss_seconds
from vgp.expressions import Expression, Population
from vgp.search.algorithm import Algorithm, Problem
from vgp.search.deadline import SearchCancelled
from vgp.search.pareto import ParetoFront

_MAX_RESTART_FORMULAS = 256
_MIN_SEARCH_FRACTION = 0.1  # of the time limit, which the search gets even if its final passes then exceed the limit


class DiscardedState(NamedTuple):
    """A placeholder for a saved algorithm state that cannot be decoded. The search restarts from the saved formulas.

    Attributes
    ----------
    populations : tuple of Population
        The populations that the state held.
    """

    populations: tuple[Population, ...] = ()


@dataclass(frozen=True, eq=False)
class SearchRun:
    """A snapshot of a search, from which it can be resumed.

    Attributes
    ----------
    front : ParetoFront
        The non-dominated formulas of all generations so far.
    state : object
        The algorithm's state, or None before generation 0 is complete.
    generation : int
        The last completed generation. The initial population is generation 0.
    history : tuple of (int, float, float)
        The generation, the elapsed seconds and the lowest loss, at each improvement.
    seconds : float
        The search time, including that before a resume.
    ended : {"generations", "time_limit", "solved", "settled", "interrupted"} or None
        The reason why the search stopped, or None while it runs.
    solved : bool
        The last step's `StepResult.solved`. `ended` differs if an interrupt arrives during finalization.
    pilot : Expression or None
        The formula from whose residuals the scale of a robust loss was estimated.
    settled : bool
        The last step's `StepResult.settled`.
    inherited_formulas : Population or None
        The front before a restart from a `DiscardedState`. It is added to the final formulas.
    """

    front: ParetoFront
    state: Any = None
    generation: int = -1
    history: tuple[tuple[int, float, float], ...] = ()
    seconds: float = 0.0
    ended: str | None = None
    solved: bool = False
    pilot: Expression | None = None
    settled: bool = False
    inherited_formulas: Population | None = None

    @classmethod
    def create_empty(cls, problem: Problem) -> SearchRun:
        """Return the snapshot of a search of `problem` that has not started."""
        return cls(ParetoFront(problem.build_population(), np.empty(0)))


type Observer = Callable[[SearchRun], None]
"""A callback that receives the snapshot after each generation."""


@np.errstate(all="ignore")
def run_search(
    algorithm: Algorithm[Any],
    problem: Problem,
    generations: int | None,
    observers: Sequence[Observer] = (),
    start: SearchRun | None = None,
    until_settled: bool = False,
) -> tuple[SearchRun, Population]:
    """Run `algorithm` until it solves `problem`, completes `generations`, or `problem.deadline` expires.

    Parameters
    ----------
    algorithm : Algorithm
        The algorithm with its options.
    problem : Problem
        The data and the settings.
    generations : int or None
        The number of the last generation to run, or None for no limit.
    observers : sequence of Observer
        Callbacks to invoke after each generation.
    start : SearchRun, optional
        A snapshot to resume from.
    until_settled : bool, default False
        Also stop when the algorithm reports convergence.

    Returns
    -------
    run : SearchRun
        The snapshot after the last completed generation, with `ended` set.
    formulas : Population
        The result of `Algorithm.finalize`, or the front if no time is left for that.
    """
    deadline, problem.context.interruptible = problem.deadline, True
    run = start or SearchRun.create_empty(problem)
    previous_seconds = run.seconds
    finalize_seconds, max_reserved_seconds = algorithm.estimate_finalize_seconds(problem), math.inf
    with limit_blas_threads(), problem.workers:
        try:
            if isinstance(run.state, DiscardedState):
                run = _restart_search(algorithm, problem, run)
            while not (stop_reason := _get_stop_reason(run, generations, until_settled)):
                if run.generation <= 0:  # the initial generation makes passes over all rows
                    max_reserved_seconds = max(0.0, (1 - _MIN_SEARCH_FRACTION) * deadline.limit - deadline.elapsed)
                reserved_seconds = _estimate_scoring_seconds(problem, run) + finalize_seconds
                deadline.reserved_seconds = min(reserved_seconds, max_reserved_seconds)
                deadline.raise_if_expired()
                _report_remaining_budget(problem, run, generations)
                run = _run_generation(algorithm, problem, run, previous_seconds)
                for observer in observers:
                    observer(run)
        except SearchCancelled:
            stop_reason = "time_limit"
        except KeyboardInterrupt:
            deadline.interrupt()
            stop_reason = "interrupted"
        formulas = _finalize_search(algorithm, problem, run)
    if run.inherited_formulas is not None:
        formulas = formulas.concatenate(run.inherited_formulas)
    problem.context.interruptible = False  # an expired deadline must not cancel the caller's evaluations
    return replace(run, ended="interrupted" if deadline.interrupted else stop_reason), formulas


def _get_stop_reason(run: SearchRun, generations: int | None, until_settled: bool) -> str | None:
    if run.solved:
        return "solved"
    if run.settled and until_settled:
        return "settled"
    return "generations" if generations is not None and run.generation >= generations else None


def _finalize_search(algorithm: Algorithm[Any], problem: Problem, run: SearchRun) -> Population:
    problem.deadline.reserved_seconds = _estimate_scoring_seconds(problem, run)
    with suppress(SearchCancelled):
        if run.state is not None and not isinstance(run.state, DiscardedState):
            return algorithm.finalize(problem, run.state, run.front)
    return run.front.formulas


def _run_generation(algorithm: Algorithm[Any], problem: Problem, run: SearchRun, previous_seconds: float) -> SearchRun:
    generation = run.generation + 1
    # With one stream per generation, a checkpoint needs no generator state and a cancelled step has no side effect.
    rng = np.random.default_rng([problem.seed, generation])
    result = algorithm.step(rng, problem, run.state) if generation else algorithm.init(rng, problem)
    if run.inherited_formulas is not None:  # a restarted algorithm has not seen all of the front
        result = result._replace(replaces_front=False)
    front = result.update_front(run.front, problem.checker)
    seconds, history = previous_seconds + problem.deadline.elapsed, run.history
    if len(front.losses) and (not history or front.losses[-1] < history[-1][2]):
        history = (*history, (generation, seconds, float(front.losses[-1])))
    run = replace(run, front=front, state=result.state, generation=generation, history=history, seconds=seconds)
    return replace(run, ended=None, solved=result.solved, settled=result.settled)


def _restart_search(algorithm: Algorithm[Any], problem: Problem, run: SearchRun) -> SearchRun:
    """Return `run` with a new state, built from its front and from the formulas of its discarded state."""
    formulas = inherited = run.front.formulas
    for population in run.state.populations:
        if population.names == problem.names:
            formulas = formulas.concatenate(population)
    first_indices = np.sort(np.unique(formulas.roots, return_index=True)[1])
    formulas = formulas[first_indices[formulas.sizes[first_indices] <= problem.max_size][:_MAX_RESTART_FORMULAS]]
    formulas = formulas[np.isfinite(problem.compute_losses(formulas))]
    result = algorithm.init_from_formulas(np.random.default_rng([problem.seed, run.generation]), problem, formulas)
    front = ParetoFront.from_candidates(inherited, problem.compute_losses(inherited), problem.checker)
    front = front.merge(result.formulas, result.losses, problem.checker)
    if run.inherited_formulas is not None:
        inherited = inherited.concatenate(run.inherited_formulas)
    return replace(run, front=front, state=result.state, inherited_formulas=inherited)


def _report_remaining_budget(problem: Problem, run: SearchRun, generations: int | None) -> None:
    """Pass the remaining work to the worker pool, estimated from the mean duration of a generation so far."""
    workers, deadline = problem.workers, problem.deadline
    workers.remaining_generations = math.inf if generations is None else generations - run.generation
    generation_seconds = run.seconds / max(1, run.generation + 1)
    workers.remaining_seconds = np.fmin(
        workers.remaining_generations * generation_seconds, deadline.limit - deadline.elapsed
    )


def _estimate_scoring_seconds(problem: Problem, run: SearchRun) -> float:
    """Estimate the time to compute the front's losses on all rows. The estimate is cached until the front changes."""
    front_key, seconds = problem.cache.get("scoring_seconds", (b"", 0.0))
    if math.isfinite(problem.deadline.limit) and front_key != run.front.losses.tobytes():
        seconds = estimate_final_loss_seconds(run.front.formulas, problem.X, problem.objective)
        problem.cache["scoring_seconds"] = run.front.losses.tobytes(), seconds
    return float(seconds)
