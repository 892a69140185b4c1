"""The fit of a grouped search's front, which was found on a sample, to all rows and groups."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vgp.arrays import Ints
from vgp.operators.losses import poisson
from vgp.optimization.mixed_effects import MixedFit, fit_mixed_model, restart_groups
from vgp.search.algorithm import Problem
from vgp.search.deadline import SearchCancelled
from vgp.search.groups.algorithm import GroupSearch, GroupSearchState
from vgp.search.groups.context import GroupContext, ScoredFit, select_best, select_front
from vgp.search.groups.noise import GroupWeighting, apply_error_model, build_initial_weighting, infer_weighting

_REWEIGHTING_PASSES = 4


class FinalFits(NamedTuple):
    """The result of `fit_all_rows`."""

    context: GroupContext  # with the weights that the user gave
    weighting: GroupWeighting
    front: tuple[ScoredFit, ...]


@np.errstate(all="ignore")
def fit_all_rows(
    search: GroupSearch, problem: Problem, state: GroupSearchState | None, has_same_rows: bool
) -> FinalFits:
    """Fit a constant and the front of `state`, if there is one, and infer the error model again.

    The best formula is fitted even after the deadline. The rest is skipped once it expires. Without
    `has_same_rows`, `state` is that of another problem, and every group starts from the population's constants.
    """
    given = replace(search.build_context(problem, np.arange(len(search.groups))), verifies_all_groups=True)
    order, is_outlier = np.argsort(search.groups, kind="stable"), search.find_suspect_rows(problem)
    starts = [] if search.form else [given.build_constant_start()]
    weighting = build_initial_weighting(given, is_outlier[order])
    if state and state.front:
        sample = search.sample_rows(problem) if has_same_rows else np.empty(0, np.intp)
        groups, front = np.unique(search.groups[sample]), sorted(state.front, key=lambda each: each.length)
        starts[:0] = [_extend_groups(each.fit, groups, len(given.rows.starts)) for each in front]
        is_outlier[sample] = state.weighting.weights[: len(sample)] == 0
        extended = apply_error_model(given, starts[0], state.weighting.crossover, is_outlier[order])
        weighting = extended if (extended.weights >= 0).all() else weighting
    context, fits = given.replace_weights(weighting.weights), list[ScoredFit]()
    while starts and not fits:
        fits += select_front([context.fit_formula(starts.pop(0), is_cancellable=False)])
    if not fits:
        return FinalFits(given, weighting, ())
    with suppress(SearchCancelled):
        restart = restart_groups(np.random.default_rng(problem.seed), context.rows, fits[0].fit, context.poll)
        fits = [select_best([*fits, context.fit_formula(restart)])]
        if search.infers_noise or problem.objective.loss.noise_power:
            inferred = infer_weighting(given, weighting, fits, search.allows_proportional)
            weighted = given.replace_weights(inferred.weights)
            if refits := select_front([weighted.fit_formula(fits[0].fit)]):
                context, weighting, fits = weighted, inferred, list(refits)
        for start in starts:
            fits.append(context.fit_formula(start))
        if problem.objective.loss is poisson:
            fits = [_refit_under_own_weights(given, each) for each in select_front(fits)]
    return FinalFits(given, weighting, select_front(fits))


def _refit_under_own_weights(given: GroupContext, scored: ScoredFit) -> ScoredFit:
    """Iterate the weights that depend on the predictions. The length stays that under the best formula's weights."""
    for _ in range(_REWEIGHTING_PASSES):
        context = given.replace_weights(apply_error_model(given, scored.fit, math.inf, False).weights)
        refit = context.score_fit(fit_mixed_model(context.rows, scored.fit, poll=context.poll))
        if refit.length == math.inf:
            break
        scored = scored._replace(fit=refit.fit)
    return scored


def _extend_groups(fit: MixedFit, sampled_groups: Ints, group_count: int) -> MixedFit:
    """Return `fit` with the population's constants for the groups that were not sampled."""
    values = np.tile(fit.means, (group_count, 1))
    values[sampled_groups] = fit.values[: len(sampled_groups)]
    return fit._replace(values=values)
