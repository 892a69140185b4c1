"""Work units: the parts of a search that depend only on their own fields, so that any process can run them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from vgp.arrays import Ints
from vgp.expressions import Population
from vgp.search.terms.archive import Archive
from vgp.search.terms.context import SearchContext
from vgp.search.terms.local_search import LocalSearchState
from vgp.search.terms.polishing import polish_formulas, refit_constants, round_constants
from vgp.search.terms.schedule import Stage


class UnitResult(NamedTuple):
    """The result of one generation of a unit."""

    entries: Archive | None  # the formulas that improve on the unit's archive, or None
    migrants: Population | None = None  # formulas that islands may restart from
    local_search: LocalSearchState | None = None  # after the last generation of a `LocalSearchUnit`
    terms: Population | None = None  # the result of `local_search.collect_terms()`


class LocalSearchUnit(NamedTuple):
    """Consecutive iterations of one group of islands, each of which is a generation."""

    seed: int
    row_count: int
    is_resampled: bool  # whether the losses in the other fields refer to a smaller sample
    archive: Archive
    local_search: LocalSearchState
    terms: Population  # the result of `local_search.collect_terms()`
    migrants: Population  # the best formulas of recent stages
    generation_count: int

    def run(self, context: SearchContext, stages: Sequence[Stage]) -> Iterator[UnitResult]:
        """Yield the result of each generation."""
        rng, archive = np.random.default_rng(self.seed), _load_archive(context, self)
        local_search = self.local_search.move_to_store(context.store, self.terms)
        if self.is_resampled:
            local_search = local_search.refit_models(context)
        for root in self.migrants.move_to_store(context.store).roots.tolist():
            local_search = local_search.inject_formula(context, root)
        for index in range(self.generation_count):
            unexplained_variance, previous = archive.compute_unexplained_variance(context), archive
            if not index % context.params.iterations_per_candidate_batch:
                candidates = local_search.build_candidates(rng, context, unexplained_variance)
            local_search, models = local_search.run_iteration(rng, context, candidates, unexplained_variance)
            archive = archive.add_models(context, models)
            result = UnitResult(archive.select_new_entries(previous))
            if index + 1 == self.generation_count:
                result = result._replace(local_search=local_search, terms=local_search.collect_terms())
            yield result


class StageUnit(NamedTuple):
    """One regression stage, which is a generation unless it is not applicable."""

    seed: int
    row_count: int
    is_resampled: bool  # whether the losses in `archive` refer to a smaller sample
    archive: Archive
    stage_index: int

    @property
    def generation_count(self) -> int:
        """The maximum number of results."""
        return 1

    def run(self, context: SearchContext, stages: Sequence[Stage]) -> Iterator[UnitResult]:
        """Yield the result of the stage, or nothing if it is not applicable."""
        rng, archive = np.random.default_rng(self.seed), _load_archive(context, self)
        best = archive.formulas[archive.find_best(context)[0]]
        if (roots := stages[self.stage_index].run(rng, context, best)) is not None:
            yield _refine_stage_results(context, archive, roots) if len(roots) else UnitResult(None)


class PolishingUnit(NamedTuple):
    """A batch of final formulas to polish."""

    row_count: int
    formulas: Population

    def run(self, context: SearchContext, stages: Sequence[Stage]) -> Iterator[Population]:
        """Yield the formulas after each step of `polish_formulas`."""
        formulas = self.formulas.move_to_store(context.store)
        return map(formulas.with_roots, polish_formulas(context, formulas.roots))


def _load_archive(context: SearchContext, unit: LocalSearchUnit | StageUnit) -> Archive:
    formulas = unit.archive.formulas.move_to_store(context.store)
    return Archive.from_formulas(context, formulas) if unit.is_resampled else unit.archive._replace(formulas=formulas)


def _refine_stage_results(context: SearchContext, archive: Archive, roots: Ints) -> UnitResult:
    """Refit `roots`, round the best, score all, and pass the very best to the islands as a migrant."""
    params, criterion, store = context.params, context.description_length, context.store
    max_length = archive.find_best(context)[1] + params.rounding_margin * criterion.node_penalty
    roots, losses = refit_constants(context, roots, tolerance=1e-4)
    lengths = criterion.compute_lengths(losses, store.size[roots])
    best = np.argsort(lengths, kind="stable")[: min(params.rounded_results, np.count_nonzero(lengths < max_length))]
    roots[best], losses[best] = round_constants(context, roots[best], losses[best])
    is_allowed = np.array([context.analyzer.is_allowed(store.extract_tree(root)) for root in roots.tolist()])
    entries = archive.add_formulas(context, roots[is_allowed], losses[is_allowed]).select_new_entries(archive)
    if not (len(best) and is_allowed[best[0]]):
        return UnitResult(entries)
    # On noisy data a long product is a poor start for the local search, whose moves cannot split it.
    is_accurate = criterion.compute_unexplained_variance(losses[best[0]]) < params.noise_threshold
    if is_accurate or lengths[best[0]] < archive.find_best(context)[1] - params.min_migration_gain:
        return UnitResult(entries, archive.formulas.with_roots(roots[best[:1]]))
    return UnitResult(entries)
