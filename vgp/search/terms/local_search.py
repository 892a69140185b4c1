"""Iterated local search over additive models, on islands that share their candidates and are fitted in one batch."""

from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from vgp.expressions import NULL_NODE, Population, Store
from vgp.search.terms.additive_model import EMPTY_MODEL, AdditiveModel, fit_models, split_into_terms
from vgp.search.terms.candidates import generate_candidates
from vgp.search.terms.context import SearchContext
from vgp.search.terms.move_scoring import CandidateMatrix
from vgp.search.terms.moves import Neighborhood, propose_models, remove_random_factor
from vgp.search.terms.periodogram import propose_sinusoids

_CONSTANT_ITERATIONS, _LINEAR_ITERATIONS = 20, 10  # Newton steps, for a non-quadratic loss
_DUPLICATE_SCORE_TOLERANCE = 1e-3


class Island(NamedTuple):
    """One trajectory of iterated local search.

    `size_penalty` decays after each rejected move, so the shortest terms enter first. After `max_rejections` at the
    minimum penalty, the search restarts from `best_model` with random terms removed.
    """

    best_model: AdditiveModel
    current_model: AdditiveModel
    max_size: int
    size_penalty: float  # log loss per node
    rejection_count: int = 0  # consecutive
    stagnation_count: int = 0  # moves since `best_model` last improved by a node

    @classmethod
    def from_model(cls, context: SearchContext, model: AdditiveModel, max_size: int) -> Island:
        """Start an island at the fitted `model`."""
        size_penalty = 0.0 if len(model.terms) else context.params.initial_size_penalty
        return cls(model, model, max_size, max(_get_min_size_penalty(context), size_penalty))

    def compute_cost(self, context: SearchContext, model: AdditiveModel, size_penalty: float | None = None) -> float:
        """Return the score of `model` plus its size times `size_penalty`, which defaults to the minimum."""
        size = model.compute_size(context.store)
        return (
            model.score + (size_penalty or _get_min_size_penalty(context)) * size if size <= self.max_size else np.inf
        )

    def perturb_model(self, rng: np.random.Generator, context: SearchContext) -> list[AdditiveModel]:
        """Return the unfitted model to restart from if the next move is rejected, or nothing if no restart is due."""
        params, min_penalty = context.params, _get_min_size_penalty(context)
        is_full = self.current_model.compute_size(context.store) > self.max_size - 4  # the smallest term has 4 nodes
        if self.rejection_count + 1 < params.max_rejections or not (is_full or self.size_penalty <= min_penalty):
            return []
        # A random tolerance lets the search drift between models of nearly equal cost.
        max_cost = self.compute_cost(context, self.best_model) + 2 * min_penalty * rng.exponential()
        model = self.current_model if self.compute_cost(context, self.current_model) < max_cost else self.best_model
        for _ in range(min(len(model.terms), rng.geometric(1 / 2))):
            index, remainder = int(rng.integers(len(model.terms))), NULL_NODE
            if rng.random() < params.factor_removal_probability:
                remainder = remove_random_factor(rng, context.store, model.terms.item(index))
            model = model.remove_term(index)
            if remainder and remainder not in model.terms:
                model = model.add_term(remainder, 0.0)
        return [model]

    def accept_best_neighbor(
        self, context: SearchContext, neighbors: Sequence[AdditiveModel], perturbed: Sequence[AdditiveModel]
    ) -> Island:
        """Move to the best of the fitted `neighbors`; if it gains too little, to the `perturbed` model, if any."""
        params, penalty, min_penalty = context.params, self.size_penalty, _get_min_size_penalty(context)
        current = min([self.current_model, *neighbors], key=lambda model: self.compute_cost(context, model, penalty))
        best = min([self.best_model, *neighbors], key=lambda model: self.compute_cost(context, model))
        has_improved = self.compute_cost(context, best) < self.compute_cost(context, self.best_model) - 2 * min_penalty
        island = Island(best, current, self.max_size, penalty, 0, 0 if has_improved else self.stagnation_count + 1)
        max_cost = self.compute_cost(context, self.current_model, penalty) - penalty / 2
        if self.compute_cost(context, current, penalty) < max_cost:
            return island
        if perturbed and np.isfinite(perturbed[0].loss):
            penalty = min(2 * penalty, max(min_penalty, params.initial_size_penalty))
            return island._replace(current_model=perturbed[0], size_penalty=penalty)
        penalty = max(min_penalty, penalty * params.size_penalty_decay)
        return island._replace(rejection_count=self.rejection_count + 1, size_penalty=penalty)


class LocalSearchState(NamedTuple):
    """The islands and what they share. Methods return a new state."""

    islands: tuple[Island, ...]
    elite: Population  # the candidates of the best-scored moves, which serve as operands; its store holds the terms
    constant_model: AdditiveModel

    @classmethod
    def create_initial(cls, context: SearchContext, names: tuple[str, ...], island_count: int) -> LocalSearchState:
        """Start the last island from a constant and the others from the linear fit.

        A model grown from a constant misses effects that appear only jointly.
        """
        offset = context.objective.find_best_constant()
        (constant,) = fit_models(context, [EMPTY_MODEL._replace(offset=offset)], _CONSTANT_ITERATIONS)
        max_size, start = context.analyzer.size_limit, constant
        linear = AdditiveModel.from_terms(context.variables)._replace(offset=constant.offset)
        if linear.compute_size(context.store) <= max_size:
            (linear,) = fit_models(context, [linear], _LINEAR_ITERATIONS)
            start = linear if np.isfinite(linear.score) else constant
        models = [start] * (island_count - 1) + [constant]
        islands = tuple(Island.from_model(context, model, max_size) for model in models)
        return cls(islands, Population(context.store, EMPTY_MODEL.terms, names), constant)

    def build_candidates(
        self, rng: np.random.Generator, context: SearchContext, unexplained_variance: float
    ) -> CandidateMatrix:
        """Generate and evaluate a batch of candidate terms for all islands."""
        params, is_noisy = context.params, unexplained_variance > context.params.noise_threshold
        current_terms = np.concatenate([island.current_model.terms for island in self.islands])
        best_terms = np.concatenate([island.best_model.terms for island in self.islands])
        sinusoids = propose_sinusoids(rng, context, self.islands[rng.integers(len(self.islands))].current_model)
        operands = np.append(sinusoids, self.elite.roots)
        roots = generate_candidates(rng, context, current_terms, best_terms, operands, is_noisy)
        dtype = context.xp.float64 if unexplained_variance < params.float64_threshold else context.xp.float32
        return CandidateMatrix(context, roots, dtype, is_noisy)

    def run_iteration(
        self, rng: np.random.Generator, context: SearchContext, candidates: CandidateMatrix, unexplained_variance: float
    ) -> tuple[LocalSearchState, list[AdditiveModel]]:
        """Make one move on every island. Return the new state and all models that were fitted."""
        params, is_noisy = context.params, unexplained_variance > context.params.noise_threshold
        neighborhoods = [Neighborhood(each.current_model, each.size_penalty, each.max_size) for each in self.islands]
        neighbors, elite = propose_models(rng, context, neighborhoods, candidates)
        perturbed = [island.perturb_model(rng, context) for island in self.islands]

        groups = list(zip(neighbors, perturbed, strict=True))
        batch = [model for group in groups for models in group for model in models]
        iterations = params.noisy_move_iterations if is_noisy else params.move_iterations
        fitted = fit_models(context, batch, iterations) if batch else []
        remaining = iter(fitted)
        islands = tuple(
            island.accept_best_neighbor(context, *(list(islice(remaining, len(models))) for models in group))
            for island, group in zip(self.islands, groups, strict=True)
        )
        elite = list(dict.fromkeys(elite + self.elite.roots.tolist()))[: params.max_elite_candidates]
        state = self._replace(islands=islands, elite=self.elite.with_roots(np.array(elite, np.intp)))
        return state._restart_stagnant_islands(rng, context, is_noisy), fitted

    def inject_formula(self, context: SearchContext, root: int) -> LocalSearchState:
        """Restart the island that gains most from the formula `root`, unless none gains or one already has it."""
        (model,) = fit_models(context, [split_into_terms(context, root)], 1)
        islands = list(self.islands)
        gains = [each.compute_cost(context, each.best_model) - each.compute_cost(context, model) for each in islands]
        is_duplicate = any(abs(model.score - each.best_model.score) < _DUPLICATE_SCORE_TOLERANCE for each in islands)
        if max(gains) > 0 and not is_duplicate:
            index = int(np.argmax(gains))
            islands[index] = Island.from_model(context, model, islands[index].max_size)
        return self._replace(islands=tuple(islands))

    def adopt_best_model(self, context: SearchContext, other: LocalSearchState) -> LocalSearchState:
        """Restart the first island from the best model of the group `other`, if that is better than this group's."""
        island = self.islands[0]._replace(max_size=context.analyzer.size_limit)
        compute_cost = partial(island.compute_cost, context)
        own, migrant = (min((each.best_model for each in group.islands), key=compute_cost) for group in (self, other))
        if not compute_cost(migrant) < compute_cost(own) - 2 * _get_min_size_penalty(context):
            return self
        return self._replace(islands=(Island.from_model(context, migrant, island.max_size), *self.islands[1:]))

    def collect_terms(self) -> Population:
        """Return the terms of all models. A checkpoint renumbers nodes and keeps only those of a `Population`."""
        return self.elite.with_roots(np.concatenate([model.terms for model in self._get_models()]))

    def move_to_store(self, store: Store, terms: Population) -> LocalSearchState:
        """Copy the state's trees to `store`. `terms` is the result of `collect_terms`, possibly from a checkpoint."""
        models = self._get_models()
        roots = store.copy_trees_from(terms.store, terms.roots)
        groups = np.split(roots, np.cumsum([len(model.terms) for model in models[:-1]]))
        models = [model._replace(terms=group) for model, group in zip(models, groups, strict=True)]
        return self._replace_models(models)._replace(elite=self.elite.move_to_store(store))

    def refit_models(self, context: SearchContext) -> LocalSearchState:
        """Refit all models on the rows of `context`. One that is not finite there is replaced by the constant."""
        *models, constant = fit_models(context, [*self._get_models(), self.constant_model], 2)
        models = [model if np.isfinite(model.loss) else constant for model in models]
        return self._replace_models(models)._replace(constant_model=constant)

    def _restart_stagnant_islands(
        self, rng: np.random.Generator, context: SearchContext, is_noisy: bool
    ) -> LocalSearchState:
        """Move each stagnant island to the best model of all islands or, without noise, restart it from a constant.

        Without noise every added node lowers the loss, so a long approximation dominates the short exact formula.
        The restart therefore has a random size limit, and only the first island continues without one.
        """
        params, max_size, islands = context.params, context.analyzer.size_limit, list(self.islands)
        for index, island in enumerate(islands):
            if index >= 1 and not is_noisy:
                is_oversized = island.best_model.compute_size(context.store) > params.restart_size
                if is_oversized or island.stagnation_count >= params.restart_stagnation:
                    size_limit = min(max_size, int(rng.integers(*params.restart_size_limits)))
                    islands[index] = Island.from_model(context, self.constant_model, size_limit)
            elif island.stagnation_count >= params.migration_stagnation:
                island = islands[index] = island._replace(max_size=max_size, stagnation_count=0)
                costs = [island.compute_cost(context, other.best_model) for other in self.islands]
                if min(costs) < costs[index]:
                    islands[index] = Island.from_model(context, self.islands[np.argmin(costs)].best_model, max_size)
        return self._replace(islands=tuple(islands))

    def _get_models(self) -> list[AdditiveModel]:
        return [model for island in self.islands for model in (island.best_model, island.current_model)]

    def _replace_models(self, models: list[AdditiveModel]) -> LocalSearchState:
        triples = zip(self.islands, models[::2], models[1::2], strict=True)
        islands = (island._replace(best_model=best, current_model=current) for island, best, current in triples)
        return self._replace(islands=tuple(islands))


def _get_min_size_penalty(context: SearchContext) -> float:
    return context.params.min_size_penalty * context.description_length.node_penalty
