"""Generational genetic programming, with the settings of Chu & Nguyen's Table II as its defaults."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from vgp.arrays import Floats, Ints
from vgp.errors import require, require_range
from vgp.evaluation.baselines import BASELINES
from vgp.expressions import Population, Store
from vgp.optimization.evolution_strategy import EvolutionStrategy
from vgp.optimization.levenberg_marquardt import LevenbergMarquardt
from vgp.optimization.linear_scaling import SCALING_NODES, apply_linear_scaling
from vgp.optimization.tuner import Tuner
from vgp.search.algorithm import Algorithm, Problem, StepResult
from vgp.search.form_search import fit_guesses
from vgp.search.sampling import subsample_problem
from vgp.search.tuning import MAX_CYCLES, MAX_ES_SIZE, tune_population
from vgp.search.variation import TreeGenerator, check_depths

MAX_POPULATION = 1_000_000

_EVALUATORS = ("shared", *BASELINES)


@dataclass(frozen=True, eq=False)
class GPState:
    trees: Population
    fitness: Floats


@dataclass
class GP(Algorithm[GPState]):
    population: int = 500
    tournament: int = 3
    # Each child comes from one of these four. What they leave of 1 is copied; above 1, they count as proportions.
    crossover: float = 0.9
    mutation: float = 0.1
    point_mutation: float = 0.0
    hoist_mutation: float = 0.0
    initial_depth: int = 6
    max_depth: int = 15
    mutation_depth: int = 5
    constant_range: float | None = None  # random constants between plus and minus this; None for none, unless tuned
    elitism: int = 0  # this many of the fittest go on unchanged
    linear_scaling: bool = False  # score and deliver factor*tree + offset
    parsimony: float = 0.0  # added to the loss for each node, in selection
    sample_rows: int | None = 100_000  # a longer table is searched on a sample of this size; None for every row
    tuner: str | None = None  # "lm" or "es" tunes the constants of every child
    tuner_iterations: int = 10  # steps of LM, or cycles of the ES
    es_size: int = 10
    evaluator: str = "shared"  # vgp's own, or Chu & Nguyen's "standard", "caching" or "vectorized"

    name: ClassVar[str] = "gp"
    default_operators: ClassVar[tuple[str, ...]] = ("+", "-", "*", "pdiv", "sin", "cos", "exp", "plog")
    default_loss: ClassVar[str] = "mae"
    default_generations: ClassVar[int] = 50
    default_max_size: ClassVar[int] = 1 << 16  # the depth limit binds first

    def __post_init__(self) -> None:
        require_range(self, 2, MAX_POPULATION, "population")
        require_range(self, 1, 1000, "tournament")
        require_range(self, 0, self.population - 1, "elitism")
        check_depths(self)
        require_range(self, 0.0, 1.0, "crossover", "mutation", "point_mutation", "hoist_mutation")
        require_range(self, 0.0, 1e300, "parsimony")
        require_range(self, 0.0, 1e300, "constant_range", allow_none=True)
        require_range(self, 1, 10**12, "sample_rows", allow_none=True)
        require_range(self, 0, MAX_CYCLES, "tuner_iterations")
        require_range(self, 2, MAX_ES_SIZE, "es_size")
        require(self.tuner in (None, "lm", "es"), f"Unknown tuner {self.tuner!r}. Choose from: lm, es")
        choices = ", ".join(_EVALUATORS)
        require(self.evaluator in _EVALUATORS, f"Unknown evaluator {self.evaluator!r}. Choose from: {choices}")
        fits = self.tuner or self.linear_scaling
        require(self.evaluator == "shared" or not fits, "tuner and linear_scaling need evaluator=shared.")

    def init(self, rng: np.random.Generator, problem: Problem) -> StepResult[GPState]:
        store = Store(len(problem.names))
        roots = self._breeder(rng, problem, store).generate_ramped(self.population, self.initial_depth)
        roots = np.concatenate((fit_guesses(rng, problem, store), roots))[: self.population]
        return self._scored(rng, problem, Population(store, roots, problem.names))

    def step(self, rng: np.random.Generator, problem: Problem, state: GPState) -> StepResult[GPState]:
        trees = state.trees.collect_garbage()
        entrants = rng.integers(len(trees), size=(self.population - self.elitism, self.tournament))
        winners = entrants[np.arange(len(entrants)), state.fitness[entrants].argmin(axis=1)]
        shares = np.array([self.crossover, self.mutation, self.point_mutation, self.hoist_mutation])
        counts = rng.multinomial(len(winners), [*shares / max(1, shares.sum()), 0])
        children = self._children(self._breeder(rng, problem, trees.store), trees.roots[winners], counts)
        parents = np.column_stack((winners, np.concatenate((winners[: counts[0]][::-1], winners[counts[0] :]))))
        if self.elitism:
            elite = np.argsort(state.fitness, kind="stable")[: self.elitism]
            children = np.concatenate((trees.roots[elite], children))
            parents = np.concatenate((np.column_stack((elite, elite)), parents))
        return self._scored(rng, problem, trees.with_roots(children), parents)

    @property
    def _constant_range(self) -> float | None:
        return EvolutionStrategy.constant_range if self.tuner and self.constant_range is None else self.constant_range

    def _breeder(self, rng: np.random.Generator, problem: Problem, store: Store) -> TreeGenerator:
        max_size = problem.max_size - SCALING_NODES * self.linear_scaling
        require(max_size > 0, f"linear_scaling adds {SCALING_NODES} nodes, so max_size must be more than that.")
        return TreeGenerator(
            rng, store, problem.operators, self._constant_range, self.max_depth, max_size, problem.checker
        )

    def _children(self, breeder: TreeGenerator, parents: Ints, counts: Ints) -> Ints:
        """Every kind of variation replaces one subtree, so one graft serves them all."""
        # Tournaments are independent, so consecutive parents are as good a sample as any.
        crossed, mutated, relabelled, hoisted = np.cumsum(counts[:4]).tolist()
        sites = breeder.select_subtrees(parents[:hoisted])
        subtrees = sites.nodes.copy()
        subtrees[:crossed] = sites.nodes[:crossed][::-1]  # pairs swap subtrees
        subtrees[crossed:mutated] = breeder.generate_trees(
            np.full(counts[1], self.mutation_depth), np.zeros(counts[1], bool)
        )
        if counts[2]:
            subtrees[mutated:relabelled] = breeder.mutate_nodes(sites.nodes[mutated:relabelled])
        if counts[3]:
            subtrees[relabelled:] = breeder.select_subtrees(sites.nodes[relabelled:]).nodes
        return np.concatenate((breeder.replace_subtrees(sites, subtrees), parents[hoisted:]))

    def _scored(
        self, rng: np.random.Generator, problem: Problem, trees: Population, parents: Ints | None = None
    ) -> StepResult[GPState]:
        """`parents` holds each tree's two parents, as positions in the last generation."""
        problem = subsample_problem(problem, self.sample_rows)
        if self.tuner:
            trees = trees.with_roots(
                tune_population(rng, problem, self._tuner(problem).tune, trees.store, trees.roots)[0]
            )
        formulas = trees
        if self.linear_scaling:
            formulas = trees.with_roots(
                apply_linear_scaling(problem.evaluator, problem.objective, trees.store, trees.roots)
            )
        losses = self._losses(problem, formulas, parents)
        if problem.checker and self.linear_scaling:  # the breeder has not seen the nodes that scaling adds
            losses = np.where(problem.checker.check_trees(formulas.store, formulas.roots), losses, np.inf)
        return StepResult(GPState(trees, losses + self.parsimony * trees.sizes), formulas, losses)

    def _tuner(self, problem: Problem) -> Tuner:
        if self.tuner == "es":
            return EvolutionStrategy(self.es_size, self.tuner_iterations, self._constant_range or 0.0)
        require(problem.context.precision != "longdouble", "tuner=lm does not work in longdouble; tuner=es does.")
        return LevenbergMarquardt(self.tuner_iterations)

    def _losses(self, problem: Problem, formulas: Population, parents: Ints | None) -> Floats:
        if self.evaluator == "shared":
            return problem.compute_losses(formulas)
        if (baseline := BASELINES[self.evaluator]) not in problem.cache:
            problem.cache[baseline] = baseline(problem.context, problem.X)
        losses: Floats = problem.cache[baseline].compute_losses(formulas, problem.objective, parents)
        return losses
