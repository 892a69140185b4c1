"""`GroupSearch`: a local search over mixed-effects fits, to which an ordinary search proposes formulas."""

import math
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from vgp.arrays import Floats, Ints, Mask
from vgp.expressions.parametric import convert_template
from vgp.expressions.postfix import Tree
from vgp.expressions.templates import FormulaTemplate
from vgp.operators import builtin
from vgp.operators.intervals import UNBOUNDED
from vgp.optimization.mixed_effects import GroupedRows, MixedFit, restart_groups
from vgp.search.algorithm import Algorithm, Problem, StepResult
from vgp.search.extreme_rows import get_extreme_rows
from vgp.search.form_search import fit_guesses
from vgp.search.groups.context import GroupContext, ScoredFit, select_best, select_front
from vgp.search.groups.moves import (
    build_start,
    propose_deletions,
    propose_insertions,
    propose_roundings,
    propose_sharing,
)
from vgp.search.groups.noise import GroupWeighting, build_initial_weighting, infer_weighting
from vgp.search.groups.pooling import align_groups, build_pooled_problem
from vgp.search.groups.small_terms import find_small_terms
from vgp.search.subsearch import Subsearch

_SAMPLE_ROWS, _MIN_SAMPLE_ROWS_PER_GROUP = 1000, 12
_MAX_CONSTANTS = 30
_MAX_SUSPECT_GROUP_FRACTION, _MAX_SUSPECT_ROW_FRACTION = 0.5, 0.35
_FIRST_EPOCH_STEPS, _EPOCH_STEP_INCREMENT = 8, 3
_MIN_SINGLE_GROUP_ROWS = 25  # a given form needs only more rows than constants
# The limit on varying constants, by epoch. Without one, a few local coefficients fit each group's short arc so well
# that the search never learns the curve on which the arcs lie.
_MAX_VARYING_COUNTS = (2, 1, math.inf)
_MIN_SEED_SIZE = 20  # a new subsearch finds a smaller formula again, and is more diverse without it
_PROPOSAL_COUNT, _INSERTION_COUNT, _ROUNDING_COUNT, _DELETION_COUNT, _SHARING_COUNT = 4, 3, 2, 3, 1
_SMALL_TERM_COUNT = 3
_SQUARED_CONSTANTS_PER_GENERATION = 40
_QUEUE_LENGTH, _REFITTED_QUEUE_LENGTH = 12, 6
_MIN_GAIN_NATS = 0.5
_MAX_STAGNANT_GENERATIONS, _MAX_STAGNANT_EXACT_GENERATIONS, _MAX_STAGNANT_FORM_GENERATIONS = 50, 15, 6
_NOISE_FIT_COUNT = 3  # the best fit and the next smaller ones, which may be better under another error model


class GroupSearchState(NamedTuple):
    """The state of `GroupSearch`. Its arrays refer to the sampled rows and groups."""

    front: tuple[ScoredFit, ...]
    queue: tuple[ScoredFit, ...]  # the fits whose neighbors are yet to be tried, shortest description first
    visited: tuple[int, ...]  # the structure hash of each formula that was fitted in this epoch
    weighting: GroupWeighting
    pooled_data: Floats  # (2, rows): the target and the weights of `subsearch`
    subsearch: Subsearch | None = None
    epoch: int = 0
    stagnation_count: int = 0
    max_varying_count: float = math.inf  # in this epoch


@dataclass
class GroupSearch(Algorithm[GroupSearchState]):
    """A wrapper that searches for one formula, each constant of which is shared or varies by group.

    In each epoch, `algorithm` searches data without groups: at first the pooled rows, later one group or the rows moved
    onto the population's curve. Each generation advances it by one step, fits its new formulas as mixed-effects models,
    and tries the neighbors of the best queued fit.
    """

    algorithm: Algorithm[Any]
    groups: Ints  # of each row of the problem
    form: FormulaTemplate | None
    is_consistent: Callable[[Tree], bool]
    infers_noise: bool
    allows_proportional: bool

    finalize_time_fraction: ClassVar[float] = 0.15

    def init(self, rng: np.random.Generator, problem: Problem) -> StepResult[GroupSearchState]:
        context = self.build_context(problem, sample := self.sample_rows(problem))
        weighting = build_initial_weighting(context, self.find_suspect_rows(problem)[sample])
        context = context.replace_weights(weighting.weights)
        state = GroupSearchState((), (), (), weighting, np.array([context.rows.y, weighting.weights]))
        if not (self.form or problem.guesses):
            state = state._replace(max_varying_count=_MAX_VARYING_COUNTS[0])
        context, guesses = context.limit_varying(state.max_varying_count), problem.build_population()
        guesses = guesses.with_roots(fit_guesses(rng, build_pooled_problem(context, state.pooled_data), guesses.store))
        starts = [self._build_start(context, guess.nodes) for guess in guesses]
        state = self._add_fits(context, state, starts if self.form else [context.build_constant_start(), *starts])
        return self._build_result(context, self._advance_subsearch(rng, context, state))

    def step(self, rng: np.random.Generator, problem: Problem, state: GroupSearchState) -> StepResult[GroupSearchState]:
        context = self.build_context(problem, self.sample_rows(problem))
        if state.front and (self.form or _is_epoch_over(state)):
            state = self._start_epoch(rng, context, state)
        context = context.replace_weights(state.weighting.weights).limit_varying(state.max_varying_count)
        previous_length = select_best(state.front).length if state.front else math.inf
        state = self._advance_subsearch(rng, context, state)
        if state.queue and _is_due(state, state.queue[0].fit):
            state = self._try_neighbors(rng, context, state)
        has_gain = state.front and select_best(state.front).length < previous_length - _MIN_GAIN_NATS
        return self._build_result(
            context, state._replace(stagnation_count=0 if has_gain else state.stagnation_count + 1)
        )

    def sample_rows(self, problem: Problem) -> Ints:
        """Return the rows that are searched, sorted by group: a sample of the groups, and of the rows of each."""
        if "group_sample" not in problem.cache:
            rng, sizes = np.random.default_rng(problem.seed), np.bincount(self.groups)
            limits = np.arange(_MIN_SAMPLE_ROWS_PER_GROUP, _SAMPLE_ROWS + 1)
            totals = np.minimum.outer(limits, sizes[:_SAMPLE_ROWS]).sum(axis=1)
            limit = limits[max(0, int(np.searchsorted(totals, _SAMPLE_ROWS, "right")) - 1)]
            group_ranks, rows = rng.permutation(len(sizes)), rng.permutation(len(self.groups))
            rows = rows[np.argsort(group_ranks[self.groups[rows]], kind="stable")]
            ranks = group_ranks[self.groups[rows]]
            rows = rows[np.arange(len(rows)) - np.searchsorted(ranks, ranks) < limit]
            rows = np.sort(rows[:_SAMPLE_ROWS])
            problem.cache["group_sample"] = rows[np.argsort(self.groups[rows], kind="stable")]
        sample: Ints = problem.cache["group_sample"]
        return sample

    def find_suspect_rows(self, problem: Problem) -> Mask:
        """Return the rows with an extreme value, which start as outliers so that no formula interpolates them.

        Extreme values are data if many groups have them, or if they are a large part of one group.
        """
        is_suspect, sizes = np.zeros(len(self.groups), bool), np.bincount(self.groups)
        is_suspect[get_extreme_rows(problem).suspect] = self.infers_noise
        counts = np.bincount(self.groups, is_suspect)
        is_rare = np.count_nonzero(counts) <= max(1, _MAX_SUSPECT_GROUP_FRACTION * len(sizes))
        return is_suspect & is_rare & (counts <= _MAX_SUSPECT_ROW_FRACTION * sizes)[self.groups]

    def build_context(self, problem: Problem, rows: Ints) -> GroupContext:
        """Return the context of `rows`, sorted by group and with their groups numbered consecutively."""
        rows = rows[np.argsort(self.groups[rows], kind="stable")]
        X, weights = np.asarray(problem.X[rows], np.float64, "F"), problem.objective.weights[rows]
        groups = np.unique_inverse(self.groups[rows]).inverse_indices
        y = problem.objective.target[rows]
        weights = weights / weights.max() / (np.abs(y).max() or 1) ** 2  # so that squared inner products stay finite
        grouped_rows = GroupedRows(X, y, groups, weights, self.form.bounds if self.form else UNBOUNDED)
        return GroupContext(problem, grouped_rows, weights, self.form is not None, self.is_consistent)

    def _build_start(self, context: GroupContext, tree: Tree) -> MixedFit:
        """Return a start in which every group has the constants of `tree`."""
        names, group_count = context.problem.names, len(context.rows.starts)
        if self.form is None:
            return build_start(tree, names, np.empty((group_count, 0)), np.empty(0))
        values = np.tile(self.form.extract_values(tree), (group_count, 1))
        return MixedFit(convert_template(self.form, names), values, np.zeros(values.shape[1]))

    def _add_fits(
        self, context: GroupContext, state: GroupSearchState, starts: Iterable[MixedFit], max_length: float = math.inf
    ) -> GroupSearchState:
        """Fit `starts` and update the front. Queue every result, or the best if it is below a finite `max_length`."""
        starts = list(starts)
        fits = [context.fit_formula(start, max_length) for start in starts]
        queued = _build_queue(each for each in fits if each.length < max_length - _MIN_GAIN_NATS)
        return state._replace(
            front=select_front((*state.front, *fits)),
            queue=_build_queue((*state.queue, *(queued[:1] if max_length < math.inf else queued))),
            visited=(*state.visited, *map(_hash_structure, starts)),
        )

    def _advance_subsearch(
        self, rng: np.random.Generator, context: GroupContext, state: GroupSearchState
    ) -> GroupSearchState:
        """Start or advance the subsearch, and fit the best of its formulas that have not been fitted."""
        problem = build_pooled_problem(context, state.pooled_data)
        if state.subsearch:
            subsearch = state.subsearch.advance(self.algorithm, rng, problem)
        else:
            best = state.queue[0] if state.queue and state.epoch else None
            trees = [context.build_tree(best.fit)] if best and best.size >= _MIN_SEED_SIZE and not self.form else []
            subsearch = Subsearch.start(
                self.algorithm, rng, problem, problem.build_population(trees) if trees else None
            )
            if state.epoch and not self.form and {builtin.add, builtin.mul} <= set(problem.operators):
                linear_starts = map(context.build_linear_start, find_small_terms(problem))
                state = self._add_fits(
                    context.limit_varying(math.inf), state, _select_new_starts(state, linear_starts, _SMALL_TERM_COUNT)
                )
        formulas, state = (
            subsearch.select_formulas(problem, len(subsearch.front.losses)),
            state._replace(subsearch=subsearch),
        )
        starts = _select_new_starts(
            state, (self._build_start(context, each.nodes) for each in formulas), _PROPOSAL_COUNT
        )
        starts = [
            each for rank, each in enumerate(starts) if _is_due(state, each) or (_is_epoch_over(state) and not rank)
        ]
        return self._add_fits(context, state, starts)

    def _try_neighbors(
        self, rng: np.random.Generator, context: GroupContext, state: GroupSearchState
    ) -> GroupSearchState:
        (fit, length, _), rows, poll = state.queue[0], context.rows, context.poll
        swaps = list(propose_sharing(fit))
        starts = [swaps[index] for index in rng.permutation(len(swaps))[:_SHARING_COUNT]]
        if self.form:
            starts = [*swaps[:_MAX_CONSTANTS], restart_groups(rng, rows, fit, poll)]
        else:
            starts += _select_new_starts(
                state, propose_insertions(rng, rows, fit, context.problem.operators), _INSERTION_COUNT
            )
            starts += _select_new_starts(state, propose_roundings(rows, fit), _ROUNDING_COUNT)
            starts += _select_new_starts(state, propose_deletions(rows, fit), _DELETION_COUNT)
        return self._add_fits(context, state._replace(queue=state.queue[1:]), starts, length)

    def _start_epoch(self, rng: np.random.Generator, given: GroupContext, state: GroupSearchState) -> GroupSearchState:
        """Update the error model from the best fit, and derive the data of the next subsearch from that fit."""
        weighting, queue, epoch = state.weighting, state.queue, state.epoch + 1
        context = given.replace_weights(weighting.weights)
        restart = restart_groups(rng, context.rows, select_best(state.front).fit, context.poll)
        front = select_front((*state.front, context.fit_formula(restart)))
        if self.infers_noise or given.problem.objective.loss.noise_power:
            fits = [each for each in front if each.size <= select_best(front).size][-_NOISE_FIT_COUNT:]
            inferred = infer_weighting(given, weighting, fits, self.allows_proportional)
            weighted = given.replace_weights(inferred.weights)
            has_changed = not np.array_equal(inferred.weights, weighting.weights)
            if has_changed and (refits := select_front(weighted.fit_formula(each.fit) for each in front)):
                context, weighting, front = weighted, inferred, refits
                queue = tuple(context.fit_formula(each.fit) for each in queue[:_REFITTED_QUEUE_LENGTH])
        best, rows, phase = select_best(front), context.rows, epoch % len(_MAX_VARYING_COUNTS)
        max_varying_count = math.inf
        if not self.form and np.count_nonzero(best.fit.variances) > _MAX_VARYING_COUNTS[phase]:
            limited = context.limit_varying(_MAX_VARYING_COUNTS[phase])
            starts = (self._build_start(context, context.build_tree(each.fit)) for each in front)
            if limited_fits := _build_queue(map(limited.fit_formula, starts)):
                best, queue, max_varying_count = limited_fits[0], limited_fits, _MAX_VARYING_COUNTS[phase]
        min_rows = len(self.form.constant_names) + 1 if self.form else _MIN_SINGLE_GROUP_ROWS
        large_groups = np.flatnonzero(np.bincount(rows.groups, rows.weights > 0) >= min_rows)
        if _MAX_VARYING_COUNTS[phase] == math.inf and len(large_groups):
            pooled_data = np.array([rows.y, rows.weights * (rows.groups == rng.choice(large_groups))])
        else:
            pooled_data = align_groups(rows, best.fit, weighting.crossover)
        queue = _build_queue((best, *queue))
        return GroupSearchState(
            front, queue, (), weighting, pooled_data, None, epoch, state.stagnation_count, max_varying_count
        )

    def _build_result(self, context: GroupContext, state: GroupSearchState) -> StepResult[GroupSearchState]:
        problem, fits = context.problem, [each.fit for each in state.front]
        losses, is_exact = np.array(list(map(context.compute_loss, fits))), any(map(context.is_exact, fits[-1:]))
        limit = (
            _MAX_STAGNANT_FORM_GENERATIONS if self.form else _MAX_STAGNANT_EXACT_GENERATIONS if is_exact else math.inf
        )
        formulas = problem.build_population(map(context.build_tree, fits))
        is_settled = state.stagnation_count >= _MAX_STAGNANT_GENERATIONS
        return StepResult(state, formulas, losses, state.stagnation_count >= limit, is_settled, replaces_front=True)


def _is_epoch_over(state: GroupSearchState) -> bool:
    max_steps = _FIRST_EPOCH_STEPS + _EPOCH_STEP_INCREMENT * state.epoch
    return state.subsearch is not None and (state.subsearch.solved or state.subsearch.step_count >= max_steps)


def _is_due(state: GroupSearchState, fit: MixedFit) -> bool:
    """Return whether this generation works on `fit`. A formula with many constants is slow, and so has fewer turns."""
    period = 1 + len(fit.variances) ** 2 // _SQUARED_CONSTANTS_PER_GENERATION
    return state.subsearch is None or not state.subsearch.step_count % period


def _build_queue(fits: Iterable[ScoredFit]) -> tuple[ScoredFit, ...]:
    by_length = {round(each.length, 1): each for each in fits if each.length < math.inf}  # equal means equivalent
    return tuple(by_length[length] for length in sorted(by_length)[:_QUEUE_LENGTH])


def _select_new_starts(state: GroupSearchState, starts: Iterator[MixedFit], max_count: int) -> list[MixedFit]:
    visited, selected = set(state.visited), list[MixedFit]()
    for start in starts:
        if len(start.variances) <= _MAX_CONSTANTS and (key := _hash_structure(start)) not in visited:
            visited.add(key)
            selected.append(start)
            if len(selected) == max_count:
                break
    return selected


def _hash_structure(start: MixedFit) -> int:
    """Return a hash of the formula and of which constants vary, which is the same in every process."""
    return zlib.crc32(f"{start.formula.nodes}{(start.variances > 0).tolist()}".encode())
