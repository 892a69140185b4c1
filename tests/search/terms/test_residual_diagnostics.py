"""The classification of residuals, and the budget that follows from it."""

from dataclasses import replace

import numpy as np
import pytest
from terms_context import insert_formulas, make_inputs

from vgp import Population, SymbolicRegressor, Terms
from vgp.expressions import Store
from vgp.search.terms.archive import Archive
from vgp.search.terms.context import get_search_context
from vgp.search.terms.residual_diagnostics import ResidualKind, classify_residuals
from vgp.search.terms.schedule import FIRST_STAGES
from vgp.search.terms.work_units import StageUnit
from vgp.tasks.settings import Settings

X, RNG = make_inputs(3, 500), np.random.default_rng(0)


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        (X[:, 0] + 0.1 * RNG.normal(size=500), ResidualKind.EXPLAINED),
        (X[:, 0] + 0.1 * RNG.laplace(size=500), ResidualKind.UNKNOWN),
        (X[:, 0] + 0.1 * np.sin(9 * X[:, 1] * X[:, 2]), ResidualKind.STRUCTURED),
        (X[:, 0] + 0.01 / (X[:, 1] - X[:, 2]), ResidualKind.STRUCTURED),
        ((X[:, 0] + 0.1 * np.sin(9 * X[:, 1] * X[:, 2])).round(2), ResidualKind.MEASURED),
        (1.0 * (X[:, 0] > 3), ResidualKind.MEASURED),
    ],
)
def test_the_residuals_of_a_variable_are_classified(y, expected):
    context = get_search_context(Settings().problem(X, y), Terms.params, Store(3), len(X))
    formulas = Population(context.store, insert_formulas(context, "a"), ("a", "b", "c"))
    assert classify_residuals(context, Archive.from_formulas(context, formulas)) is expected


@pytest.mark.parametrize(
    ("own", "sibling", "expected"), [(0, 20, 0), (2, 20, 20), (30, 20, 30), (2, len(FIRST_STAGES), 2)]
)
def test_a_search_skips_to_the_stage_of_a_sibling_that_is_past_the_first_stages(own, sibling, expected):
    state = Terms().init(RNG, Settings().problem(X, X[:, 0] ** 2)).state
    shared = Terms().share_progress(replace(state, stage_index=own), replace(state, stage_index=sibling))
    assert shared.stage_index == expected


def test_a_search_drops_the_queued_later_stages_that_a_sibling_has_completed():
    state = Terms().init(RNG, Settings().problem(X, X[:, 0] ** 2)).state
    units = tuple(StageUnit(0, len(X), False, state.archive, index) for index in (1, 19, 20))
    shared = Terms().share_progress(replace(state, stage_index=21, units=units), replace(state, stage_index=20))
    assert [unit.stage_index for unit in shared.units] == [1, 20]


def test_normal_residuals_end_the_default_search_before_the_sample_is_full():
    X = make_inputs(3, 9000)
    y = X[:, 0] + np.random.default_rng(1).normal(0, 2, len(X))
    (run,) = SymbolicRegressor(random_state=0).fit(X, y).runs_.values()
    assert run.ended == "settled"
    assert run.generation < Terms.params.max_stagnant_generations + 10
