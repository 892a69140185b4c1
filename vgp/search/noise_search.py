"""The joint search for a formula and its error model."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from vgp.expressions import Expression, Population
from vgp.optimization.noise_model import MAD_TO_STD, compute_typical_error, exceeds_precision, find_exact_rows
from vgp.search.algorithm import Algorithm, Problem, StepResult
from vgp.search.deadline import SearchCancelled
from vgp.search.extreme_rows import MAX_SHORT_TABLE_ROWS, get_extreme_rows
from vgp.search.masked_outliers import find_masked_rows
from vgp.search.pareto import ParetoFront
from vgp.search.reciprocal_search import ReciprocalSearch, can_invert
from vgp.search.row_weighting import (
    NoiseEvidence,
    RowWeighting,
    assess_formulas,
    reject_biased_variance,
    select_robust_candidates,
)
from vgp.search.sampling import INITIAL_SAMPLE_ROWS, is_check_within_budget, subsample_problem
from vgp.search.subsearch import Subsearch
from vgp.search.terms import Terms
from vgp.search.verified_search import VerifiedSearch

_REVIEW_INTERVAL, _LATE_REVIEW_INTERVAL, _LATE_GENERATION = 8, 16, 32
_TRIAL_STEP_COUNT = 8  # a subsearch that is started runs at least this many steps, at the full rate
_TRAILING_PERIOD = 3  # after that, the subsearch with the longer description gets one step in this many generations
_DEFERRED_TRIAL_GENERATION = 24  # for extreme rows that no formula so far treats as outliers
_SEED_COUNT = 3
_ASSESSMENT_SECONDS_PER_ROW = 1e-7  # for the final error model, which is fitted to all rows and cannot be cancelled
_MIN_DYNAMIC_RANGE = 3.0  # the target's root mean square over its geometric mean, for relative errors to be explored
_MIN_DECILE_RATIO = 4.5  # or its upper decile over its median, which is 2.4 for a normal and 6.3 near poles
_MAX_TYPICAL_ERROR = 0.3  # the median relative error above which a formula says nothing about the noise
_RECIPROCAL_GENERATION = 16  # from which the reciprocal of the target is explored, if relative errors have failed
_POLE_RATIO = 20.0  # the largest magnitude over the median; above it for a target with poles, below for its reciprocal
# New weights restart the weighted subsearch only if they differ by more than one of these.
_MAX_OUTLIER_LOSS_FRACTION, _MAX_READMITTED_FRACTION, _MAX_LOG_PRECISION_STD = 0.3, 0.03, 1.0
_MAX_TRIMMING_GENERATION = 48
_MATERIAL_NATS_PER_ROW = 0.3  # the difference between formulas that justifies a restart, or a return to an earlier one


class NoiseSearchState(NamedTuple):
    """The state of `NoiseSearch`."""

    plain: Subsearch  # least squares on all rows
    weighted: Subsearch | None = None
    weighting: RowWeighting | None = None  # of `weighted`
    is_weighted_active: bool = False  # whether `weighted` runs beyond its trial
    is_weighted_leading: bool = False
    seed_nats: float = math.inf  # the description length of the last formula that `plain` was restarted from
    generation: int = 0
    best_formula: Expression | None = None  # of the last review; a restart under other weights can lose it


@dataclass
class NoiseSearch(Algorithm[NoiseSearchState]):
    """A wrapper that infers the error model while `algorithm` minimizes squared error.

    The plain subsearch always exists, and on clean data it is the only one. Periodic reviews fit an error model to the
    best formulas. If it is not constant noise, a second subsearch runs with its weights and without its outliers. The
    plain subsearch is then restarted from the best formula, so that it can explain those rows with a further term.
    """

    algorithm: Algorithm[Any]
    allows_proportional: bool = True

    def estimate_finalize_seconds(self, problem: Problem) -> float:
        assessment_seconds = min(_ASSESSMENT_SECONDS_PER_ROW * len(problem.X), problem.deadline.limit / 3)
        return self.algorithm.estimate_finalize_seconds(problem) + assessment_seconds

    def init(self, rng: np.random.Generator, problem: Problem) -> StepResult[NoiseSearchState]:
        return self._start(rng, problem, None)

    def init_from_formulas(
        self, rng: np.random.Generator, problem: Problem, formulas: Population
    ) -> StepResult[NoiseSearchState]:
        return self._start(rng, problem, formulas)

    def step(self, rng: np.random.Generator, problem: Problem, state: NoiseSearchState) -> StepResult[NoiseSearchState]:
        generation, plain, weighted = state.generation + 1, state.plain, state.weighted
        if weighted and state.weighting and not state.weighting.is_reciprocal:
            plain, weighted = (
                plain.share_progress(self.algorithm, weighted),
                weighted.share_progress(self.algorithm, plain),
            )
        is_trailing_turn = not generation % _TRAILING_PERIOD
        if not plain.solved and (not state.is_weighted_leading or is_trailing_turn or _is_on_trial(plain)):
            plain = plain.advance(self.algorithm, rng, problem)
        is_weighted_turn = state.is_weighted_leading or (
            state.is_weighted_active and (is_trailing_turn or plain.solved or plain.settled)
        )
        if weighted and _is_on_trial(weighted):  # without evidence it waits, also while an exact formula is shortened
            is_trial_due = generation > _DEFERRED_TRIAL_GENERATION and not _is_exact_on_sample(problem, plain)
            is_weighted_turn = state.is_weighted_active or plain.solved or plain.settled or is_trial_due
        if weighted and state.weighting and is_weighted_turn and not weighted.solved:
            algorithm = self._build_weighted_algorithm(state.weighting)
            weighted = weighted.advance(algorithm, rng.spawn(1)[0], state.weighting.build_problem(problem))
        pairs = [(state.plain, plain), *([(state.weighted, weighted)] if state.weighted and weighted else [])]
        has_stopped = any(new.solved > old.solved or new.settled > old.settled for old, new in pairs)
        state = state._replace(plain=plain, weighted=weighted, generation=generation)
        interval = _REVIEW_INTERVAL if generation <= _LATE_GENERATION else _LATE_REVIEW_INTERVAL
        is_due = not generation % interval and is_check_within_budget(problem, generation)
        return _build_result(self._review(rng, problem, state) if is_due or has_stopped else state)

    def finalize(self, problem: Problem, state: NoiseSearchState, front: ParetoFront) -> Population:
        if (evidence := self.select_error_model(problem, state)) is None or evidence.fit.model.is_least_squares:
            formulas = state.plain.finalize(self.algorithm, problem)
            if evidence is None or evidence.formula in state.plain.front.formulas:
                return formulas
            return formulas.concatenate(problem.build_population([evidence.formula.nodes]))
        weighted_problem, subsearch = evidence.weighting.build_problem(problem), state.weighted
        seeds = problem.build_population([evidence.formula.nodes]).concatenate(_collect_formulas(state))
        is_reusable = (
            state.weighting
            and not state.weighting.is_reciprocal
            and np.array_equal(state.weighting.outliers, evidence.weighting.outliers)
        )
        with suppress(SearchCancelled):
            if not (subsearch and is_reusable and evidence.formula in subsearch.front.formulas):
                rng = np.random.default_rng([problem.seed, state.generation, 1])
                subsearch = Subsearch.start(self.algorithm, rng, weighted_problem, seeds)
            return subsearch.finalize(self.algorithm, weighted_problem).concatenate(seeds[:1])
        return seeds

    @np.errstate(all="ignore")
    def select_error_model(self, problem: Problem, state: NoiseSearchState) -> NoiseEvidence | None:
        """Return the error model that the final formulas are fitted under; None without a formula."""
        if problem.cache.get("error_model", (None,))[0] is not state:
            assessments = self._assess(problem, state)
            problem.cache["error_model"] = state, assessments and reject_biased_variance(problem, *assessments)
        evidence: NoiseEvidence | None = problem.cache["error_model"][1]
        return evidence

    def _start(
        self, rng: np.random.Generator, problem: Problem, seeds: Population | None
    ) -> StepResult[NoiseSearchState]:
        state = NoiseSearchState(Subsearch.start(self.algorithm, rng, problem, seeds))
        extremes = get_extreme_rows(problem)
        is_short = len(problem.X) <= MAX_SHORT_TABLE_ROWS
        suspects = extremes.remote if is_short and not len(extremes.suspect) else extremes.suspect
        weighting = RowWeighting(suspects) if len(suspects) else None
        if seeds is not None:  # they may have been fitted under an error model, which the plain subsearch discards
            assessments = assess_formulas(problem, select_robust_candidates(problem, seeds), self.allows_proportional)
            best = min(assessments, key=lambda each: each.nats, default=None)
            weighting = best.weighting if best and not best.fit.model.is_least_squares else weighting
        if weighting:
            state = self._restart_weighted(rng, problem, state, weighting, seeds)
            state = state._replace(is_weighted_active=self._has_initial_evidence(problem, state, weighting))
        has_solution = state.plain.solved or (state.weighted and state.weighted.solved)
        return _build_result(self._review(rng, problem, state) if has_solution or seeds is not None else state)

    def _has_initial_evidence(self, problem: Problem, state: NoiseSearchState, weighting: RowWeighting) -> bool:
        """Return whether the omitted rows rule out 1/x or log(x), or the initial formulas depart from least squares."""
        is_positive = weighting.build_problem(problem).column_ranges[0] > 0
        return bool((problem.X[weighting.outliers][:, is_positive] <= 0).any()) or not all(
            each.fit.model.is_least_squares for each in self._assess(problem, state) or ()
        )

    def _assess(self, problem: Problem, state: NoiseSearchState) -> tuple[NoiseEvidence, NoiseEvidence] | None:
        """Return the evidence with the shortest description, and that of the best least-squares formula."""
        formulas = list(state.plain.select_formulas(problem, 1))
        assessments = assess_formulas(problem, formulas, self.allows_proportional)
        if state.weighted or not all(each.fit.model.is_least_squares for each in assessments):
            candidates = select_robust_candidates(problem, _collect_formulas(state))
            if state.weighted and state.weighting:
                candidates += state.weighted.select_formulas(state.weighting.build_problem(problem), 1)
            candidates = [formula for formula in dict.fromkeys(candidates) if formula not in formulas]
            assessments += assess_formulas(problem, candidates, self.allows_proportional)
        if not assessments:
            return None
        best = min(assessments, key=lambda each: each.nats)
        if state.weighted and state.best_formula and state.best_formula != best.formula:
            (previous,) = assess_formulas(problem, [state.best_formula], self.allows_proportional)
            best = previous if previous.nats < best.nats - _MATERIAL_NATS_PER_ROW * len(problem.X) else best
        return best, assessments[0]

    def _review(self, rng: np.random.Generator, problem: Problem, state: NoiseSearchState) -> NoiseSearchState:
        """Decide which subsearch leads, and restart the subsearches as the best formula's residuals require."""
        if (assessments := self._assess(problem, state)) is None:
            return state
        best, is_leading = assessments[0], not reject_biased_variance(problem, *assessments).fit.model.is_least_squares
        exploration = self._propose_exploration(problem, state, best)
        weighting = exploration or _propose_weighting(problem, best, state.generation)
        state = state._replace(
            is_weighted_active=weighting is not None, is_weighted_leading=is_leading, best_formula=best.formula
        )
        seeds, is_new = problem.build_population([best.formula.nodes]), best is not assessments[1]
        is_exact = find_exact_rows(problem.objective.target, best.predictions).all()
        if weighting is None and state.plain.solved and not is_new and is_exact:
            return state._replace(weighted=None, weighting=None)
        if weighting and (state.weighting is None or _differs_materially(problem, state.weighting, weighting, best)):
            current = state.weighted or state.plain
            current_problem = state.weighting.build_problem(problem) if state.weighting else problem
            seeds = seeds.concatenate(current.select_formulas(current_problem, _SEED_COUNT))
            return self._restart_weighted(rng, problem, state, weighting, seeds)
        # The plain subsearch may explain the outliers, and must adopt a formula that is better by its own criterion.
        min_gain = _MATERIAL_NATS_PER_ROW * len(problem.X)
        is_better_fit = best.fit.model.is_least_squares and best.nats < assessments[1].nats - min_gain
        if is_new and best.nats < state.seed_nats - min_gain and (best.fit.is_outlier.any() or is_better_fit):
            seeds = seeds.concatenate(state.plain.select_formulas(problem, 1))
            plain = Subsearch.start(self.algorithm, rng.spawn(1)[0], problem, seeds)
            return state._replace(plain=plain._replace(solved=False), seed_nats=best.nats)
        return state

    def _propose_exploration(
        self, problem: Problem, state: NoiseSearchState, best: NoiseEvidence
    ) -> RowWeighting | None:
        """Propose relative errors if the target has a wide range and no formula fits its typical row yet.

        If those have failed and the reciprocal of the target has a narrow range, as with poles, propose that instead.
        """
        target, suspects = problem.objective.target, get_extreme_rows(problem).suspect
        if state.weighting and state.weighting.is_reciprocal:  # it approaches an exact formula slowly
            return None if find_exact_rows(target, best.predictions).all() else state.weighting
        errors, magnitudes = np.abs(best.predictions - target), np.abs(target)
        has_normal_tails = errors.max() < 5 * MAD_TO_STD * np.median(errors)
        fits_typical_row = compute_typical_error(target, best.predictions) < _MAX_TYPICAL_ERROR
        is_exact = find_exact_rows(target, best.predictions)
        lacks_small_term = is_exact[magnitudes.argmax()] and not is_exact[~best.fit.is_outlier].all()
        is_adequate = (has_normal_tails or fits_typical_row) and not (lacks_small_term and exceeds_precision(target))
        if not self.allows_proportional or is_adequate:
            return None
        crossover = float(np.quantile(magnitudes, 0.5 if target.min() <= 0 <= target.max() else 0.1))
        stds = np.hypot(crossover, np.delete(magnitudes, suspects))
        dynamic_range = np.sqrt(np.mean(np.square(stds))) / np.exp(np.log(stds).mean())
        median, upper_decile = np.quantile(magnitudes, [0.5, 0.9])
        is_wide = dynamic_range > _MIN_DYNAMIC_RANGE or upper_decile > _MIN_DECILE_RATIO * median
        if not (crossover and is_wide):
            return None
        searcher = self.algorithm.algorithm if isinstance(self.algorithm, VerifiedSearch) else self.algorithm
        is_invertible = isinstance(searcher, Terms) and can_invert(problem)  # a form or units fix the target
        has_poles = median / magnitudes.min() < _POLE_RATIO < magnitudes.max() / median
        if is_invertible and has_poles and state.generation >= _RECIPROCAL_GENERATION:
            return RowWeighting(suspects[:0], is_reciprocal=True)
        if best.fit.is_outlier.any():  # a row of high leverage may be what keeps the formula from the typical row
            suspects = get_extreme_rows(problem).remote
        return RowWeighting(suspects, crossover)

    def _build_weighted_algorithm(self, weighting: RowWeighting) -> Algorithm[Any]:
        return ReciprocalSearch(self.algorithm) if weighting.is_reciprocal else self.algorithm

    def _restart_weighted(
        self,
        rng: np.random.Generator,
        problem: Problem,
        state: NoiseSearchState,
        weighting: RowWeighting,
        seeds: Population | None,
    ) -> NoiseSearchState:
        algorithm, seeds = self._build_weighted_algorithm(weighting), None if weighting.is_reciprocal else seeds
        subsearch = Subsearch.start(algorithm, rng.spawn(1)[0], weighting.build_problem(problem), seeds)
        # It counts as solved only after a step, which is followed by a review of the new residuals.
        return state._replace(weighted=subsearch._replace(solved=False), weighting=weighting)


def _propose_weighting(problem: Problem, best: NoiseEvidence, generation: int) -> RowWeighting | None:
    """Return the weighting of `best`, or None for least squares. Early in the search it also omits masked outliers."""
    if generation <= _MAX_TRIMMING_GENERATION and len(rows := find_masked_rows(problem, best)):
        return best.weighting._replace(outliers=rows)
    return None if best.fit.model.is_least_squares else best.weighting


def _is_exact_on_sample(problem: Problem, subsearch: Subsearch) -> bool:
    """Return whether the most accurate formula of `subsearch` is exact on every row of the initial sample."""
    sample, formulas = subsample_problem(problem, INITIAL_SAMPLE_ROWS), subsearch.front.formulas
    return len(formulas) > 0 and bool(find_exact_rows(sample.objective.target, formulas[-1](sample.X)).all())


def _is_on_trial(subsearch: Subsearch) -> bool:
    return not subsearch.solved and subsearch.step_count < _TRIAL_STEP_COUNT


def _build_result(state: NoiseSearchState) -> StepResult[NoiseSearchState]:
    if state.weighted is None:
        return state.plain.build_result(state)
    result = (state.weighted if state.is_weighted_leading else state.plain).build_result(state)
    is_pending = _is_on_trial(state.plain) or _is_on_trial(state.weighted)
    is_solved = result.solved and not is_pending and (state.weighted.solved or not state.is_weighted_active)
    is_weighted_running = state.is_weighted_active and not (state.weighted.settled or state.weighted.solved)
    is_settled = (result.settled or result.solved) and not (is_pending or is_weighted_running)
    return result._replace(solved=is_solved, settled=is_settled)


def _collect_formulas(state: NoiseSearchState) -> Population:
    formulas = state.plain.front.formulas
    return state.weighted.front.formulas.concatenate(formulas) if state.weighted else formulas


def _differs_materially(problem: Problem, old: RowWeighting, new: RowWeighting, best: NoiseEvidence) -> bool:
    """Return whether a search under `old` is likely to miss a formula that one under `new` would find."""
    old_precisions, new_precisions = old.compute_precisions(problem), new.compute_precisions(problem)
    was_inlier, is_inlier = old_precisions > 0, new_precisions > 0
    losses = old_precisions * problem.objective.weights * np.square(best.predictions - problem.objective.target)
    log_ratios = np.log(new_precisions / old_precisions)[was_inlier & is_inlier]
    kept_loss_fraction = losses[was_inlier & is_inlier].sum() / np.nan_to_num(losses[was_inlier].sum(), nan=np.inf)
    return bool(
        old.is_reciprocal != new.is_reciprocal
        or kept_loss_fraction < 1 - _MAX_OUTLIER_LOSS_FRACTION
        or np.mean(is_inlier & ~was_inlier) > _MAX_READMITTED_FRACTION
        or (was_inlier & ~is_inlier)[get_extreme_rows(problem).remote].any()
        or log_ratios.std() > _MAX_LOG_PRECISION_STD
    )
