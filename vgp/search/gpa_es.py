"""GPA-ES: genetic programming of tree structures, with an evolution strategy (ES) for their constants."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from vgp.arrays import Floats, Ints
from vgp.errors import require, require_range
from vgp.expressions import NULL_NODE, Population, Store
from vgp.operators import ARITY
from vgp.operators.losses import mse
from vgp.optimization.evolution_strategy import EvolutionResult, EvolutionStrategy
from vgp.random_streams import RandomStream, check_generator, create_streams, draw_mate_ranks
from vgp.search.algorithm import Algorithm, Problem, StepResult
from vgp.search.form_search import fit_guesses
from vgp.search.tuning import MAX_CYCLES, MAX_ES_SIZE, tune_population
from vgp.search.variation import TreeGenerator, check_depths

_VARIATIONS = ("mutation", "symmetric_crossover", "one_point_crossover", "regeneration")


@dataclass(frozen=True, eq=False)
class GPAESState:
    """The state of `GPAES` after a cycle.

    Attributes
    ----------
    trees : Population
        The individuals, in order of increasing loss.
    losses : ndarray
        The loss of each individual.
    cycles : int
        The number of completed GP cycles; 0 for the initial population.
    evaluations : int
        The number of fitness evaluations so far: one for each tree and vector of constants.
    improvements : ndarray of int
        How often a child replaced a member in each ES run of the last cycle, indexed by the rank of the GP parent.
    total_improvements : ndarray of int
        The sum of `improvements` over all cycles.
    sse : float
        The best individual's sum of squared errors.
    """

    trees: Population
    losses: Floats
    cycles: int
    evaluations: int
    improvements: Ints
    total_improvements: Ints
    sse: float = np.inf


@dataclass
class GPAES(Algorithm[GPAESState]):
    """Algorithm 1 of Brandejsky (2019).

    In each cycle, every individual undergoes one variation, an evolution strategy (ES) optimizes the child's constants,
    and the child replaces its parent if its loss is lower.

    Parameters
    ----------
    population : int, default 64
        The number of GP individuals.
    es_size : int, default 10
        The population size of each ES.
    es_cycles : int, default 40
        The number of cycles of each ES. 0 disables constant optimization.
    inherit_constants : bool, default True
        Initialize each ES from the child's constants as well as from random values.
    constant_range : float, default 10.0
        Random constants are uniform on ``[-constant_range, constant_range]``.
    mutation, symmetric_crossover, one_point_crossover, regeneration : float, default 0.25
        The relative probability of each variation. Regeneration replaces the individual by a new random tree.
    initial_depth : int, default 3
        The maximum depth of initial and regenerated trees.
    mutation_depth : int, default 1
        The maximum depth of a subtree that mutation generates.
    max_depth : int, default 10
        The maximum depth of any tree.
    tolerance : float, default 1e-8
        The search stops when the sum of squared errors is below this value, which is multiplied by the target's
        variance if that is below 1.
    gp_generator, es_generator : str, default "pcg64"
        The random number generator of the GP and of the ES: one of `vgp.random_streams.GENERATORS`.

    Raises
    ------
    InputError
        If an option is out of range.
    """

    population: int = 64
    es_size: int = 10
    es_cycles: int = 40
    inherit_constants: bool = True
    constant_range: float = 10.0
    mutation: float = 0.25
    symmetric_crossover: float = 0.25
    one_point_crossover: float = 0.25
    regeneration: float = 0.25
    initial_depth: int = 3
    mutation_depth: int = 1
    max_depth: int = 10
    tolerance: float = 1e-8
    gp_generator: str = "pcg64"
    es_generator: str = "pcg64"

    name: ClassVar[str] = "gpa_es"
    default_operators: ClassVar[tuple[str, ...]] = ("+", "-", "*", "/")
    default_loss: ClassVar[str] = "mse"
    default_generations: ClassVar[int] = 10_000
    default_max_size: ClassVar[int] = 25

    def __post_init__(self) -> None:
        require_range(self, 2, 100_000, "population")
        require_range(self, 2, MAX_ES_SIZE, "es_size")
        require_range(self, 0, MAX_CYCLES, "es_cycles")
        check_depths(self)
        require_range(self, 0.0, 1e300, "constant_range", "tolerance")
        require_range(self, 0.0, 1.0, *_VARIATIONS)
        require(self._variation_rates.any(), f"One of {', '.join(_VARIATIONS)} must be greater than 0.")
        check_generator(self.gp_generator)
        check_generator(self.es_generator)

    def init(self, rng: np.random.Generator, problem: Problem) -> StepResult[GPAESState]:
        """Optimize the constants of the problem's guesses and of random trees.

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
        store, (stream,) = Store(len(problem.names)), create_streams(self.gp_generator, rng, 1)
        roots = self._build_generator(stream, problem, store).generate_ramped(self.population, self.initial_depth)
        roots = np.concatenate((fit_guesses(rng, problem, store), roots))[: self.population]
        initial = self._evolve_constants(rng, problem, store, roots)
        trees = Population(store, initial.roots, problem.names)
        improvements = initial.improvements[initial.losses.argsort(kind="stable")]  # no parents: use the trees' ranks
        state = GPAESState(trees, initial.losses, 0, int(initial.evaluations.sum()), improvements, improvements)
        return self._build_result(problem, state, trees, initial.losses)

    def step(self, rng: np.random.Generator, problem: Problem, state: GPAESState) -> StepResult[GPAESState]:
        """Run one GP cycle.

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
        parents = state.trees.collect_garbage()
        children = self._evolve_constants(rng, problem, parents.store, self._vary_parents(rng, problem, parents))
        is_better = children.losses < state.losses
        state = GPAESState(
            trees=parents.with_roots(np.where(is_better, children.roots, parents.roots)),
            losses=np.where(is_better, children.losses, state.losses),
            cycles=state.cycles + 1,
            evaluations=state.evaluations + int(children.evaluations.sum()),
            improvements=children.improvements,
            total_improvements=state.total_improvements + children.improvements,
        )
        return self._build_result(problem, state, parents.with_roots(children.roots), children.losses)

    @property
    def _variation_rates(self) -> Floats:
        return np.array([getattr(self, variation) for variation in _VARIATIONS])

    def _build_generator(self, rng: RandomStream, problem: Problem, store: Store) -> TreeGenerator:
        limits = self.max_depth, problem.max_size, problem.checker
        store.compiled_loops = problem.context.backend.compiled_loops
        return TreeGenerator(rng, store, problem.operators, self.constant_range, *limits)

    def _vary_parents(self, rng: np.random.Generator, problem: Problem, parents: Population) -> Ints:
        control, *streams = create_streams(self.gp_generator, rng, 4)
        mutation, crossover, regeneration = (self._build_generator(each, problem, parents.store) for each in streams)
        thresholds = self._variation_rates.cumsum()
        variations = np.searchsorted(thresholds, thresholds[-1] * control.random(len(parents)), side="right")
        mutated, symmetric, one_point, regenerated = (np.flatnonzero(variations == i) for i in range(len(thresholds)))
        roots, children = parents.roots, parents.roots.copy()
        children[mutated] = mutate_subtrees(mutation, roots[mutated], self.mutation_depth)
        children[symmetric] = apply_symmetric_crossover(crossover, roots[symmetric])
        children[one_point] = apply_one_point_crossover(crossover, roots[one_point], roots)
        children[regenerated] = regeneration.generate_ramped(len(regenerated), self.initial_depth)
        return children

    def _evolve_constants(
        self, rng: np.random.Generator, problem: Problem, store: Store, roots: Ints
    ) -> EvolutionResult:
        strategy = EvolutionStrategy(
            self.es_size, self.es_cycles, self.constant_range, self.inherit_constants, self.es_generator
        )
        result = EvolutionResult(*tune_population(rng, problem, strategy.evolve, store, roots))
        return result._replace(losses=problem.screen_losses(store, result.roots, result.losses))

    def _build_result(
        self, problem: Problem, state: GPAESState, formulas: Population, losses: Floats
    ) -> StepResult[GPAESState]:
        """Sort `state` by loss, and test its best individual against `tolerance`."""
        order, objective = state.losses.argsort(kind="stable"), problem.objective
        trees, mse_objective = state.trees[order], replace(objective, loss=mse)
        sse = len(problem.X) * float(problem.evaluator.compute_losses(trees.store, trees.roots[:1], mse_objective)[0])
        # Without scaling by the variance, the formula 0 would meet the tolerance on a target of magnitude 1e-9.
        deviations = objective.target - objective.target[0]
        variance = objective.weights @ np.square(deviations - objective.weights @ deviations)
        solved = bool(sse < self.tolerance * min(1.0, variance or 1.0))
        return StepResult(replace(state, trees=trees, losses=state.losses[order], sse=sse), formulas, losses, solved)


# The paper names the following three operators without defining them.


def mutate_subtrees(generator: TreeGenerator, parents: Ints, depth: int) -> Ints:
    """Replace a random subtree of each of `parents` by a new tree of at most `depth`.

    With probability 1/2, the replacement is instead a random operator applied to the old subtree and, if that operator
    is binary, to the new tree.
    """
    rng, count = generator.rng, len(parents)
    paths, new_trees = generator.select_subtrees(parents), generator.grow_trees(count, depth)
    codes = generator.codes[rng.integers(len(generator.codes), size=count)]
    inserts_operator, swaps_operands = rng.random((2, count)) < 0.5
    is_binary = ARITY[codes] == 2
    operands = [paths.nodes, np.where(is_binary, new_trees, NULL_NODE)]
    left, right = np.where(swaps_operands & is_binary, [new_trees, paths.nodes], operands)
    subtrees = np.where(inserts_operator, generator.store.intern_operations(codes, left, right), new_trees)
    return generator.replace_subtrees(paths, subtrees)


def apply_symmetric_crossover(generator: TreeGenerator, parents: Ints) -> Ints:
    """Pair `parents` at random, and swap one random subtree within each pair. An unpaired parent is unchanged."""
    paths, order = generator.select_subtrees(parents), generator.rng.random(len(parents)).argsort(kind="stable")
    subtrees = np.empty_like(parents)
    subtrees[order] = paths.nodes[order[::-1]]
    return generator.replace_subtrees(paths, subtrees)


def apply_one_point_crossover(generator: TreeGenerator, parents: Ints, ranked_mates: Ints) -> Ints:
    """Replace a random subtree of each of `parents` by the subtree at the same path in a mate.

    The mate is drawn from `ranked_mates`, best first. If the path leaves the mate, its last valid node is used.
    """
    store, paths = generator.store, generator.select_subtrees(parents)
    subtrees = ranked_mates[draw_mate_ranks(generator.rng, len(ranked_mates), len(parents))]
    is_on_path = np.ones(len(parents), bool)
    for trees, _, is_right, _ in np.split(paths.steps, np.cumsum([*paths.iter_level_sizes()][::-1], dtype=int), axis=1):
        children = np.where(is_right, store.right[subtrees[trees]], store.left[subtrees[trees]])
        is_on_path[trees] &= children != NULL_NODE
        subtrees[trees] = np.where(is_on_path[trees], children, subtrees[trees])
    return generator.replace_subtrees(paths, subtrees)
