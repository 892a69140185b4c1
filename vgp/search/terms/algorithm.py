"""The `terms` algorithm: each generation is one iteration of the local search or one regression stage.

The state holds a queue of work units. They are planned and merged in an order that does not depend on `n_jobs`.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate, count
from typing import ClassVar

import numpy as np

from vgp.arrays import Floats, Ints
from vgp.errors import require, require_range
from vgp.expressions import Population, Store
from vgp.operators import builtin as op
from vgp.optimization.product_regression import EXACT_RELATIVE_RSS
from vgp.optimization.rounding import mark_trainable
from vgp.search.algorithm import Algorithm, Problem, StepResult
from vgp.search.deadline import SearchCancelled
from vgp.search.form_search import fit_guesses
from vgp.search.pareto import ParetoFront, find_nondominated
from vgp.search.sampling import MAX_REFIT_ROWS
from vgp.search.terms.additive_model import AdditiveModel, fit_models, split_into_terms
from vgp.search.terms.archive import Archive
from vgp.search.terms.context import SearchContext, get_search_context
from vgp.search.terms.hyperparameters import Hyperparameters
from vgp.search.terms.local_search import LocalSearchState
from vgp.search.terms.polishing import refit_constants, round_constants, simplify_formulas
from vgp.search.terms.residual_diagnostics import ResidualKind, classify_residuals, has_repeated_targets
from vgp.search.terms.schedule import FIRST_STAGES, STAGES, Stage
from vgp.search.terms.scoring import score_formulas
from vgp.search.terms.shape_repair import repair_formulas
from vgp.search.terms.unit_runner import get_unit_runner
from vgp.search.terms.work_units import LocalSearchUnit, PolishingUnit, StageUnit, UnitResult

_ALGEBRAIC = ("+", "-", "*", "/", "**", "neg", "abs", "square", "cube", "sqrt", "min", "max")
_SIMPLE_CURVE_SIZE = 6  # the node count of a*f(x) + b
_MAX_CURVE_VARIABLES = 100
_REFIT_SECONDS_PER_ROW = 3e-7


@dataclass(frozen=True, eq=False)
class TermsState:
    """The state of `Terms` between generations."""

    archive: Archive
    local_search: LocalSearchState  # the group of islands that was merged last
    terms: Population  # the result of `local_search.collect_terms()`
    row_count: int  # of the sample that the losses refer to
    generation: int = 0
    stage_index: int = 0  # of the next stage; it keeps counting when the schedule repeats
    stage_budget: float = 1.0  # the work that stages may still do, in generations of local search
    last_improvement_generation: int = 0  # when the best description last shortened by `min_improvement`
    last_gain_generation: int = 0  # when it last shortened by one node
    units: tuple[LocalSearchUnit | StageUnit, ...] = ()  # in the order of merging; each group of islands has one
    merged_generation_count: int = 0  # of the first unit
    migrants: Population | None = None  # the formulas of stages that the next `LocalSearchUnit` receives


@dataclass
class Terms(Algorithm[TermsState]):
    """The default search: iterated local search over sums of terms, interleaved with sparse regression.

    Parameters
    ----------
    islands : int, default=3
        The number of models that are searched in parallel, from 1 to 64.
    laws : bool, default=True
        Whether to run the regression stages, which find exact formulas.
    sample_rows : int, default=16000
        The maximum number of rows searched, from 100 to 32,768. The sample of a long table starts at 1,000 rows and
        grows to this.
    tolerance : float, default=0.0
        A mean loss up to this counts as an exact fit, which ends the search.
    """

    islands: int = 3
    laws: bool = True
    sample_rows: int = 16_000
    tolerance: float = 0.0

    name: ClassVar[str] = "terms"
    default_operators: ClassVar[tuple[str, ...]] = (*_ALGEBRAIC, "exp", "log", "sin", "cos", "tanh", "asin", "atan")
    default_loss: ClassVar[str] = "mse"
    default_generations: ClassVar[int] = 200
    default_max_size: ClassVar[int] = 75
    default_choice: ClassVar[str] = "balanced"
    finalize_time_fraction: ClassVar[float] = 0.1
    # Class variables and not options, so that they stay out of configs and saved files. A subclass can override them.
    params: ClassVar[Hyperparameters] = Hyperparameters()
    stages: ClassVar[tuple[Stage, ...]] = STAGES

    def __post_init__(self) -> None:
        require_range(self, 1, 64, "islands")
        require_range(self, 100, 32_768, "sample_rows")
        require_range(self, 0.0, np.inf, "tolerance")

    def init(self, rng: np.random.Generator, problem: Problem) -> StepResult[TermsState]:
        # Start from the constant, the linear fit, the variables and the guesses.
        require({op.add, op.mul} <= set(problem.operators), "algorithm=terms needs + and * among its operators.")
        row_count = self._get_scheduled_rows(problem, 0)
        context = get_search_context(problem, self.params, Store(len(problem.names)), row_count)
        local_search = LocalSearchState.create_initial(context, problem.names, self.islands)
        archive = Archive.from_formulas(context, local_search.elite)
        archive = archive.add_models(context, [island.best_model for island in reversed(local_search.islands)])
        archive = archive.add_formulas(context, context.variables, context.compute_mean_losses(context.variables))
        state = TermsState(archive, local_search, local_search.collect_terms(), row_count)
        is_mostly_noise = archive.compute_unexplained_variance(context) > self.params.mostly_noise_threshold
        if is_mostly_noise and has_repeated_targets(context):  # no stage is likely to find a formula
            state = replace(state, stage_budget=self.params.deferred_stage_budget)
        if problem.guesses:
            state = _inject_formulas(context, state, fit_guesses(rng, problem, context.store))
        return self._build_result(context, state)

    def step(self, rng: np.random.Generator, problem: Problem, state: TermsState) -> StepResult[TermsState]:
        # Merge the next result of the first unit in the queue. After its last one, plan units from the merged state.
        context = get_search_context(problem, self.params, state.archive.formulas.store, state.row_count)
        if not len(context.variables):  # a wrapper advances even a solved search, as on rows with constant inputs
            return self._build_result(context, state)
        runner, result = get_unit_runner(problem, type(self)), None
        while result is None:
            context, state = self._prepare_first_unit(rng, problem, state)
            unit, previous_length = state.units[0], state.archive.find_best(context)[1]
            result = runner.get_result(
                problem, context.store, _get_due_units(problem, state), state.merged_generation_count
            )
            if result is None:
                assert isinstance(unit, StageUnit)  # it is not applicable, and costs nothing
                stage_budget = state.stage_budget + self.stages[unit.stage_index].cost
                state = replace(state, units=state.units[1:], stage_budget=stage_budget)
                state = self._plan_stages(rng, problem, context, state)
        state = self._merge_result(context, replace(state, generation=state.generation + 1), result)
        if result.local_search:
            state = self._plan_local_search(rng, problem, context, self._plan_stages(rng, problem, context, state))
        runner.submit_units(problem, context.store, _get_due_units(problem, state))
        gain = previous_length - state.archive.find_best(context)[1]
        if gain > self.params.min_improvement:
            state = replace(state, last_improvement_generation=state.generation)
        if gain > context.description_length.node_penalty or self._needs_more_rows(problem, context, state):
            state = replace(state, last_gain_generation=state.generation)
        return self._build_result(context, state)

    def share_progress(self, state: TermsState, sibling: TermsState) -> TermsState:
        # The later stages choose their own row weights, so one run of each serves both searches. The sibling's queued
        # stages do not count, since a restart discards them. The queue of `state` loses those that it has completed.
        index = _count_completed_stages(sibling)
        if index <= len(FIRST_STAGES) or not state.stage_index:
            return state
        completed = range(len(FIRST_STAGES), index if index < len(self.stages) else 0)
        units = tuple(
            unit for unit in state.units if not (isinstance(unit, StageUnit) and unit.stage_index in completed)
        )
        return replace(state, stage_index=max(index, state.stage_index), units=units)

    def finalize(self, problem: Problem, state: TermsState, front: ParetoFront) -> Population:
        # Polish the archive on the largest sample, shortest description first, until the deadline.
        formulas, store = state.archive.formulas, state.archive.formulas.store
        context = self._get_uncancellable_context(problem, store)
        order = np.argsort(state.archive.compute_lengths(context), kind="stable")
        roots = simplify_formulas(context, formulas.roots[order])
        curves = _fit_simple_curves(context, state.archive) if len(problem.X) <= self.params.initial_rows else roots[:0]
        with suppress(SearchCancelled):
            runner, row_count = get_unit_runner(problem, type(self)), self._get_max_rows(problem)
            batches = np.cumsum(store.size[roots]) * row_count // self.params.polishing_batch_cells
            batches[0] = -1  # the likeliest choice is polished alone
            masks = [batches == batch for batch in np.unique(batches)]
            units = [PolishingUnit(row_count, formulas.with_roots(roots[mask])) for mask in masks]
            for position, mask in enumerate(masks):
                for index in count():
                    if (polished := runner.get_result(problem, store, units[position:], index)) is None:
                        break
                    roots[mask] = polished.roots
            if context.shapes:
                context = get_search_context(problem, self.params, store, row_count)
                roots = simplify_formulas(context, repair_formulas(context, roots))
        roots = np.append(roots, curves)  # unpolished, since rounding would remove a slope that is not significant
        formulas = formulas.with_roots(roots[store.size[roots] <= problem.max_size])
        # Under a tight depth limit, the archive may hold few formulas that satisfy it. Polishing can break a shape.
        needs_front = problem.checker and (problem.checker.max_depth < 3 or problem.checker.shapes)
        return formulas.concatenate(front.formulas) if needs_front else formulas

    def estimate_finalize_seconds(self, problem: Problem) -> float:
        # The caller's refit of the selected formula cannot be cancelled.
        refit_seconds = _REFIT_SECONDS_PER_ROW * min(len(problem.X), MAX_REFIT_ROWS)
        return super().estimate_finalize_seconds(problem) + refit_seconds

    def compute_penalties(self, problem: Problem, formulas: Population) -> Floats:
        # Return the score of each formula minus its log loss.
        context = self._get_uncancellable_context(problem, formulas.store)
        losses = context.compute_mean_losses(formulas.roots)
        log_losses = np.log(context.description_length.compute_excess_loss(losses))
        return np.nan_to_num(
            score_formulas(context, mark_trainable(formulas.store, formulas.roots), losses) - log_losses
        )

    def get_max_sample_rows(self, column_count: int) -> int:
        """Return the size of the largest row sample of a table.

        Parameters
        ----------
        column_count : int
            The number of input columns.

        Returns
        -------
        int
            `sample_rows`, or fewer for a wide table.
        """
        return min(self.sample_rows, max(self.params.initial_rows, self.params.max_sample_cells // column_count))

    def _get_uncancellable_context(self, problem: Problem, store: Store) -> SearchContext:
        return get_search_context(problem, self.params, store, self._get_scheduled_rows(problem, 0), cancellable=False)

    def _get_max_rows(self, problem: Problem) -> int:
        return min(len(problem.X), self.get_max_sample_rows(len(problem.names)))

    def _get_scheduled_rows(self, problem: Problem, generation: int) -> int:
        """Double the sample at generations 20, 60, 140, ..., as the remaining gains get smaller."""
        doubling_count = (generation // self.params.sample_growth_interval + 1).bit_length() - 1
        return min(self._get_max_rows(problem), self.params.initial_rows << doubling_count)

    def _prepare_first_unit(
        self, rng: np.random.Generator, problem: Problem, state: TermsState
    ) -> tuple[SearchContext, TermsState]:
        """Move the archive to the first unit's row sample, and to a new store if most nodes are unreachable."""
        formulas = state.archive.formulas if state.merged_generation_count else state.archive.formulas.collect_garbage()
        row_count = state.units[0].row_count if state.units else state.row_count
        context = get_search_context(problem, self.params, formulas.store, row_count)
        archive = state.archive._replace(formulas=formulas)
        archive = archive if row_count == state.row_count else Archive.from_formulas(context, formulas)
        state = replace(state, archive=archive, row_count=row_count)
        if state.units:
            return context, state
        return self._prepare_first_unit(rng, problem, self._plan_local_search(rng, problem, context, state))

    def _merge_result(self, context: SearchContext, state: TermsState, result: UnitResult) -> TermsState:
        """Merge the next `result` of the first unit, and remove the unit from the queue after its last one."""
        unit, merged_count = state.units[0], state.merged_generation_count + 1
        if result.entries:
            state = replace(state, archive=state.archive.add_entries(context, result.entries))
        if result.migrants:
            state = replace(
                state, migrants=result.migrants.concatenate(state.migrants) if state.migrants else result.migrants
            )
        if result.local_search and result.terms is not None:
            local_search = result.local_search.move_to_store(context.store, result.terms)
            if not unit.is_resampled:  # otherwise the previous group's scores may refer to other rows
                local_search = local_search.adopt_best_model(
                    context, state.local_search.move_to_store(context.store, state.terms)
                )
            stage_budget = state.stage_budget + merged_count * self._compute_budget_increment(context, state)
            state = replace(
                state, local_search=local_search, terms=local_search.collect_terms(), stage_budget=stage_budget
            )
        if merged_count < unit.generation_count:
            return replace(state, merged_generation_count=merged_count)
        return replace(state, units=state.units[1:], merged_generation_count=0)

    def _plan_stages(
        self, rng: np.random.Generator, problem: Problem, context: SearchContext, state: TermsState
    ) -> TermsState:
        """Append stages if their budget is positive. At its end the schedule repeats, with other random rows.

        The budget may become negative, so that long stages are adjacent in the queue and can run at the same time.
        """
        if not (self.laws and state.stage_budget > 0):
            return state
        has_groups = state.generation >= self.params.serial_generations
        lookahead = has_groups * self.params.stage_lookahead * self._compute_budget_increment(context, state)
        while state.stage_budget > -lookahead:
            index = state.stage_index % len(self.stages)
            units = *state.units, StageUnit(*self._draw_unit_inputs(rng, problem, context, state), index)
            stage_budget = state.stage_budget - self.stages[index].cost
            state = replace(state, units=units, stage_index=state.stage_index + 1, stage_budget=stage_budget)
        return state

    def _plan_local_search(
        self, rng: np.random.Generator, problem: Problem, context: SearchContext, state: TermsState
    ) -> TermsState:
        """Append the next unit of the group that was merged last, and one of a copy of it for each missing group."""
        params, batch_length = self.params, self.params.iterations_per_candidate_batch
        interval_count = state.generation // params.serial_generations
        group_count = max(2, math.isqrt(state.generation // params.group_growth_generations)) if interval_count else 1
        queued_count = sum(isinstance(unit, LocalSearchUnit) for unit in state.units)
        for _ in range(max(1, min(group_count, params.max_groups) - queued_count)):
            inputs = self._draw_unit_inputs(rng, problem, context, state)
            max_count = min(params.max_unit_iterations, max(batch_length, params.max_unit_rows // inputs[1]))
            generation_count = max(1, min(batch_length * interval_count, max_count))
            migrants = state.migrants or state.terms[:0]
            unit = LocalSearchUnit(*inputs, state.local_search, state.terms, migrants, generation_count)
            state = replace(state, units=(*state.units, unit), migrants=None)
        return state

    def _draw_unit_inputs(
        self, rng: np.random.Generator, problem: Problem, context: SearchContext, state: TermsState
    ) -> tuple[int, int, bool, Archive]:
        """Return the first four fields of the next unit: its seed, its row count, whether that is new, the archive."""
        params, generation = self.params, 1 + state.generation + sum(unit.generation_count for unit in state.units)
        row_count = max(
            state.units[-1].row_count if state.units else state.row_count, self._get_scheduled_rows(problem, generation)
        )
        # On mostly noise, a few moves exhaust the first sample.
        is_weak = state.archive.compute_unexplained_variance(context) > params.weak_signal_threshold
        if is_weak and generation >= params.weak_signal_generation:
            row_count = max(row_count, min(self._get_max_rows(problem), params.weak_signal_rows))
        return int(rng.integers(1 << 53)), row_count, row_count != state.row_count, state.archive

    def _compute_budget_increment(self, context: SearchContext, state: TermsState) -> float:
        """Give the stages most of the work while the fit is nearly exact, and otherwise a fraction that grows."""
        params, unexplained = self.params, state.archive.compute_unexplained_variance(context)
        size = state.archive.formulas.sizes[state.archive.find_best(context)[0]]
        if unexplained < EXACT_RELATIVE_RSS and size <= params.max_final_size and state.stage_index > 1:
            return 0.0
        ramp = next((generations for limit, generations in params.stage_ramps if unexplained < limit), np.inf)
        if len(context.variables) <= params.low_dimension:  # the local search soon exhausts its neighborhood
            ramp = min(ramp, params.low_dimension_ramp)
        if unexplained > params.noise_threshold and has_repeated_targets(context):
            ramp *= params.measured_ramp_factor
        increment = min(params.max_stage_budget_increment, state.generation / ramp)
        if self._expects_exact_formula(context, state):
            progress = max(state.generation, 3 * state.stage_index)  # a restarted search inherits only the latter
            increment = max(increment, min(params.structured_increment, progress / params.structured_ramp))
        return increment / (1 + params.repeat_slowdown * (state.stage_index // len(self.stages)))

    def _needs_more_rows(self, problem: Problem, context: SearchContext, state: TermsState) -> bool:
        """Return whether the sample can still grow, unless it is large enough to show that only noise is left."""
        return state.row_count < self._get_max_rows(problem) and (
            state.row_count < self.params.weak_signal_rows
            or classify_residuals(context, state.archive) is not ResidualKind.EXPLAINED
        )

    def _expects_exact_formula(self, context: SearchContext, state: TermsState) -> bool:
        """Return whether the residuals suggest an exact formula, which the first pass over the stages may find."""
        has_stages = self.laws and not self.tolerance and _count_completed_stages(state) < len(self.stages)
        return has_stages and classify_residuals(context, state.archive) is ResidualKind.STRUCTURED

    def _build_result(self, context: SearchContext, state: TermsState) -> StepResult[TermsState]:
        params, criterion, archive = self.params, context.description_length, state.archive
        best = archive.find_best(context)[0]
        size, excess_loss = archive.formulas.sizes[best], criterion.compute_excess_loss(archive.losses[best])
        # A long formula can be exact merely through its many constants, so the search goes on for a shorter one.
        delay = size * next(per_node for max_size, per_node in params.exact_fit_delays if size <= max_size)
        if excess_loss > max(params.exact_loss_factor * criterion.floor, self.tolerance):
            is_near_exact = archive.compute_unexplained_variance(context) < params.near_exact_threshold
            delay += params.near_exact_delay if is_near_exact else np.inf
        is_solved = not len(context.variables) or state.generation - state.last_improvement_generation >= delay
        max_stagnation = params.max_stagnant_generations + params.stagnant_generations_per_node * size
        stagnation = state.generation - state.last_gain_generation
        is_stagnant = stagnation >= max_stagnation * params.explained_stagnation_factor and (
            classify_residuals(context, archive) is ResidualKind.EXPLAINED
            or (stagnation >= max_stagnation and not self._expects_exact_formula(context, state))
        )
        is_allowed = archive.formulas.sizes <= context.analyzer.max_size
        losses = context.objective.loss.transform_mean(archive.losses[is_allowed])
        return StepResult(state, archive.formulas[is_allowed], losses, bool(is_solved), bool(is_stagnant))


def _count_completed_stages(state: TermsState) -> int:
    return state.stage_index - sum(isinstance(unit, StageUnit) for unit in state.units)


def _get_due_units(problem: Problem, state: TermsState) -> tuple[LocalSearchUnit | StageUnit, ...]:
    """Return the queue without the units that start after the last generation, which would only occupy workers."""
    ends = accumulate(unit.generation_count for unit in state.units)
    limit = state.merged_generation_count + problem.workers.remaining_generations
    return state.units[: 1 + sum(end < limit for end in ends)]


def _inject_formulas(context: SearchContext, state: TermsState, roots: Ints) -> TermsState:
    """Add `roots` and their polished forms to the archive, start islands from them, and make their terms elite."""
    roots = mark_trainable(context.store, roots)
    roots = np.concatenate((roots, round_constants(context, *refit_constants(context, roots))[0]))
    losses, local_search = context.compute_mean_losses(roots), state.local_search
    for root in roots[np.argsort(losses, kind="stable")][: 2 * len(local_search.islands)].tolist():
        local_search = local_search.inject_formula(context, root)
    terms = np.array([term for root in roots.tolist() for term in split_into_terms(context, root).terms], np.intp)
    local_search = local_search._replace(elite=local_search.elite.with_roots(terms))
    archive = state.archive.add_formulas(context, roots, losses)
    return replace(state, archive=archive, local_search=local_search, terms=local_search.collect_terms())


def _fit_simple_curves(context: SearchContext, archive: Archive) -> Ints:
    """Return the best fits ``a*f(x) + b`` by size, if the archive's best formula is inaccurate and smaller than those.

    On a few noisy rows every curve scores worse than a constant, yet the front must offer some to choose from.
    """
    params, best_size = context.params, archive.formulas.sizes[archive.find_best(context)[0]]
    is_accurate = archive.compute_unexplained_variance(context) < params.noise_threshold
    if is_accurate or best_size >= _SIMPLE_CURVE_SIZE or not len(context.variables):
        return np.empty(0, np.intp)
    variables = context.build_trees(context.variables[:_MAX_CURVE_VARIABLES])
    operators = [operator for operator in (op.sqrt, op.log, op.square) if operator in context.analyzer.operators]
    terms = np.concatenate([variables.roots, *(variables.apply_operator(operator).roots for operator in operators)])
    offset = context.objective.find_best_constant()
    models = [AdditiveModel.from_terms(term)._replace(offset=offset) for term in terms[:, None]]
    models = fit_models(context, models, params.refit_iterations, compute_scores=False)
    sizes = np.array([model.compute_size(context.store) for model in models])
    losses = np.where(sizes > best_size, [model.loss for model in models], np.inf)  # must not dominate the best
    roots = np.array(
        [models[index].build_formula(context.store) for index in find_nondominated(sizes, losses)], np.intp
    )
    return simplify_formulas(context, roots) if len(roots) else roots
