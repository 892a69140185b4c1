"""The search problem, and the interface that an algorithm implements."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from vgp.arrays import Floats, Ints, compute_column_ranges
from vgp.evaluation import Evaluator, Objective, build_evaluator
from vgp.evaluation.context import ExecutionContext
from vgp.expressions import Expression, Population, Store
from vgp.expressions.postfix import Tree
from vgp.expressions.templates import FormulaTemplate
from vgp.operators import Operator
from vgp.search.deadline import Deadline
from vgp.search.pareto import ParetoFront
from vgp.search.prior.constraints import ConstraintChecker
from vgp.search.workers import WorkerPool


@dataclass(eq=False)
class Problem:
    """The validated inputs of one search. `vgp.tasks.settings.Settings.problem` builds it.

    Parameters
    ----------
    X : ndarray of shape (row_count, column_count)
        The finite input values.
    names : tuple of str
        The name of each column of `X`.
    objective : Objective
        The loss, the target and the row weights.
    operators : tuple of Operator
        The operators that formulas may contain.
    max_size : int
        The maximum number of nodes in a formula.
    seed : int
        The seed from which each generation's random stream is derived.
    context : ExecutionContext
        The back end, precision and thread count.
    deadline : Deadline
        The time limit and the interrupt flag.
    checker : ConstraintChecker, optional
        The constraints, if there are any.
    guesses : tuple of FormulaTemplate
        Formulas to add to the initial population.
    row_importance : ndarray of shape (row_count,), optional
        The relative probability that a row sample includes each row. By default samples are uniform.
    workers : WorkerPool
        The processes that an algorithm may send work to during `run_search`. By default there are none.
    cache : dict
        Values that are derived from the other fields. It is not saved, so results must not depend on its contents.
    """

    X: Floats
    names: tuple[str, ...]
    objective: Objective
    operators: tuple[Operator, ...]
    max_size: int
    seed: int
    context: ExecutionContext
    deadline: Deadline
    checker: ConstraintChecker | None = None
    guesses: tuple[FormulaTemplate, ...] = ()
    row_importance: Floats | None = None
    workers: WorkerPool = field(default_factory=WorkerPool)
    cache: dict[Any, Any] = field(default_factory=dict)

    @cached_property
    def evaluator(self) -> Evaluator:
        """The evaluator for `X`, built on first access."""
        return build_evaluator(self.context, self.X)

    @cached_property
    def column_ranges(self) -> tuple[Floats, Floats]:
        """The minimum and the maximum of each column of `X`."""
        return compute_column_ranges(self.X)

    def compute_losses(self, trees: Population) -> Floats:
        """Return the loss of each of `trees` on all rows."""
        return self.evaluator.compute_losses(trees.store, trees.roots, self.objective)

    def screen_losses(self, store: Store, roots: Ints, losses: Floats) -> Floats:
        """Return `losses`, with infinity for each of `roots` that violates a shape constraint at a probe point."""
        shapes = self.checker and self.checker.shapes
        return np.where(shapes.screen_formulas(store, roots), losses, np.inf) if shapes else losses

    def build_population(self, trees: Iterable[Tree] = ()) -> Population:
        """Return the postfix `trees` as a population over `names`, in a new store."""
        return Population.from_expressions([Expression(tree, self.names) for tree in trees], self.names)


class StepResult[State](NamedTuple):
    """The result of `Algorithm.init` or `Algorithm.step`.

    Attributes
    ----------
    state : State
        The input of the next step.
    formulas : Population
        Candidates for the Pareto front.
    losses : ndarray
        The loss of each of `formulas`.
    solved : bool
        No better formula exists, so the search stops.
    settled : bool
        The search has converged, so it stops if it runs on the default budget.
    replaces_front : bool
        The losses of earlier generations may refer to other rows or weights, so `formulas` replace the front.
    """

    state: State
    formulas: Population
    losses: Floats
    solved: bool = False
    settled: bool = False
    replaces_front: bool = False

    def update_front(self, front: ParetoFront, checker: ConstraintChecker | None) -> ParetoFront:
        """Return the front after this step, given the `front` before it."""
        if self.replaces_front:
            return ParetoFront(self.formulas, self.losses)
        return front.merge(self.formulas, self.losses, checker)


class Algorithm[State](ABC):
    """The base class of search algorithms. A subclass is a dataclass of options that implements `init` and `step`.

    Attributes
    ----------
    name : str
        The value of the ``algorithm`` setting that selects this class.
    default_operators, default_loss, default_generations, default_max_size, default_choice
        The value of each setting that the user leaves unset.
    finalize_time_fraction : float
        The fraction of the time limit that is reserved for `finalize`, of a limit of at most 10 seconds.
    rounds_constants : bool
        Whether the constants of the returned formulas are rounded to their significant digits.

    Notes
    -----
    A state holds only dataclasses, tuples, numbers, strings, NumPy arrays and populations. `step` must not mutate its
    input state, and must depend neither on the budget nor on the order of node indices in a store. A search can then be
    cancelled within a step and resumed to the result of an uninterrupted one.
    """

    name: ClassVar[str]
    default_operators: ClassVar[tuple[str, ...]]
    default_loss: ClassVar[str]
    default_generations: ClassVar[int]
    default_max_size: ClassVar[int]
    default_choice: ClassVar[str] = "best"
    finalize_time_fraction: ClassVar[float] = 0.0
    rounds_constants: ClassVar[bool] = True

    @abstractmethod
    def init(self, rng: np.random.Generator, problem: Problem) -> StepResult[State]:
        """Create and score generation 0.

        Parameters
        ----------
        rng : numpy.random.Generator
            The random stream of this generation.
        problem : Problem
            The data and the settings.

        Returns
        -------
        StepResult
            The new state, and scored candidates for the Pareto front.
        """

    @abstractmethod
    def step(self, rng: np.random.Generator, problem: Problem, state: State) -> StepResult[State]:
        """Create and score the generation that follows `state`.

        Parameters
        ----------
        rng : numpy.random.Generator
            The random stream of this generation.
        problem : Problem
            The data and the settings.
        state : object
            The state after the last completed generation.

        Returns
        -------
        StepResult
            The new state, and scored candidates for the Pareto front.
        """

    def init_from_formulas(self, rng: np.random.Generator, problem: Problem, formulas: Population) -> StepResult[State]:
        """Initialize a search from `formulas`, when a resumed search cannot use its saved state.

        Parameters
        ----------
        rng : numpy.random.Generator
            The random stream of this generation.
        problem : Problem
            The data and the settings.
        formulas : Population
            Formulas over the columns of `problem`.

        Returns
        -------
        StepResult
            The new state, and scored candidates for the Pareto front.
        """
        guesses = tuple(FormulaTemplate.from_tree(formula.nodes) for formula in formulas)
        return self.init(rng, replace(problem, guesses=guesses + problem.guesses, cache={}))

    def share_progress(self, state: State, sibling: State) -> State:
        """Return `state`, set to skip work that a concurrent search of the same rows has done. The default skips none.

        Parameters
        ----------
        state : object
            The state that is advanced next.
        sibling : object
            The state of a search with other row weights.

        Returns
        -------
        object
            The state to pass to `step`.
        """
        return state

    def finalize(self, problem: Problem, state: State, front: ParetoFront) -> Population:
        """Return the search's final formulas. The default is the members of `front`.

        Parameters
        ----------
        problem : Problem
            The data and the settings.
        state : object
            The state after the last completed generation.
        front : ParetoFront
            The non-dominated formulas of all generations.

        Returns
        -------
        Population
            Candidates for the model's front, which the caller scores on all rows.
        """
        return front.formulas

    def estimate_finalize_seconds(self, problem: Problem) -> float:
        """Return the part of the time limit to reserve for `finalize`. The default uses `finalize_time_fraction`.

        Parameters
        ----------
        problem : Problem
            The data and the settings.

        Returns
        -------
        float
            The time in seconds.
        """
        return self.finalize_time_fraction * min(problem.deadline.limit, 10)

    def build_fallback_formulas(self, problem: Problem) -> Population:
        """Return formulas to add to the final ones, so that a search that stops at once still yields a model.

        The default is the constant with the lowest loss.

        Parameters
        ----------
        problem : Problem
            The data and the settings.

        Returns
        -------
        Population
            The formulas, possibly none.
        """
        return problem.build_population([(problem.objective.find_best_constant(),)])

    def count_tree_evaluations(self, row_count: int, generations: int) -> int:
        """Estimate the work that a search submits in large batches, by which ``backend="auto"`` selects a GPU.

        The default is 0, for an algorithm whose time goes to many small calls.

        Parameters
        ----------
        row_count : int
            The number of rows of the table.
        generations : int
            The number of generations after the initial one.

        Returns
        -------
        int
            The number of trees times the rows that each is evaluated on.
        """
        return 0

    def compute_penalties(self, problem: Problem, formulas: Population) -> Floats:
        """Return the penalty to add to the description length of each of `formulas`. The default is zero.

        Parameters
        ----------
        problem : Problem
            The data and the settings.
        formulas : Population
            Formulas over the columns of `problem`.

        Returns
        -------
        ndarray
            One penalty per formula.
        """
        return np.zeros(len(formulas))
