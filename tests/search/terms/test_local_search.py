"""Acceptance, perturbation and restarts of the iterated local search, and the sources of its candidates."""

import numpy as np
import pytest
from terms_context import build_context, fit_terms, format_formulas, insert_formulas, make_inputs

from vgp import Terms
from vgp.expressions import Store
from vgp.search.terms.additive_model import EMPTY_MODEL
from vgp.search.terms.candidates import build_operand_pool, generate_candidates
from vgp.search.terms.local_search import Island, LocalSearchState
from vgp.search.terms.periodogram import find_spectral_peak, propose_sinusoids

X, NAMES, NO_TERMS = make_inputs(2), ("a", "b"), EMPTY_MODEL.terms


@pytest.fixture
def context():
    return build_context(X, "a*b + sin(a)", noise=0.1)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_an_island_accepts_a_better_neighbor_and_lowers_its_size_penalty_after_a_rejection(context):
    island, neighbor = Island.from_model(context, fit_terms(context), 75), fit_terms(context, "a*b")
    accepted = island.accept_best_neighbor(context, [fit_terms(context, "a"), neighbor], [])
    assert accepted.best_model is accepted.current_model is neighbor
    assert accepted[3:] == (0.02, 0, 0)
    rejected = accepted.accept_best_neighbor(context, [fit_terms(context, "b")], [])
    assert rejected.current_model is neighbor
    assert rejected[3:] == (0.02 * 0.6, 1, 1)


def test_an_island_is_perturbed_after_repeated_rejections_and_keeps_its_best_model(context, rng):
    island = Island.from_model(context, best := fit_terms(context, "a*b", "sin(a)"), 75)
    assert island.perturb_model(rng, context) == []
    island = island.accept_best_neighbor(context, [], [])
    (perturbed,) = island.perturb_model(rng, context)
    assert perturbed.compute_size(context.store) < best.compute_size(context.store)
    island = island.accept_best_neighbor(context, [], [restart := fit_terms(context, "a")])
    assert (island.best_model is best, island.current_model is restart) == (True, True)


@pytest.mark.parametrize("is_noisy", [True, False])
def test_a_stagnant_island_migrates_with_noise_and_restarts_without(context, rng, is_noisy):
    state = LocalSearchState.create_initial(context, NAMES, 2)
    best = Island.from_model(context, fit_terms(context, "a*b", "sin(a)"), 75)
    state = state._replace(islands=(best, state.islands[0]._replace(stagnation_count=8)))
    island = state._restart_stagnant_islands(rng, context, is_noisy).islands[1]
    assert island.best_model is (best.best_model if is_noisy else state.constant_model)
    assert (island.max_size == 75) == is_noisy


def test_an_injected_formula_replaces_the_worst_island_once(context):
    (root,) = insert_formulas(context, "a*b + sin(a)")
    state = (
        LocalSearchState.create_initial(context, NAMES, 3).inject_formula(context, root).inject_formula(context, root)
    )
    terms = [format_formulas(context, island.best_model.terms) for island in state.islands]
    assert terms == [["a", "b"], ["a", "b"], ["a*b", "sin(a)"]]


def test_iterations_reach_the_noise_level_and_the_state_moves_to_another_store(context, rng):
    state = LocalSearchState.create_initial(context, NAMES, 3)
    for _ in range(6):
        state, _ = state.run_iteration(rng, context, state.build_candidates(rng, context, 0.1), 0.1)
    assert min(island.best_model.loss for island in state.islands) < 0.011
    moved = state.move_to_store(store := Store(2), state.collect_terms())
    assert moved.elite.store is store
    assert (list(moved.collect_terms()), list(moved.elite)) == (list(state.collect_terms()), list(state.elite))


def test_candidates_are_distinct_and_use_only_allowed_operators(rng):
    context = build_context(X, "a", settings={"operators": ["+", "*", "tan", "max"]})
    roots = generate_candidates(rng, context, insert_formulas(context, "a*b"), NO_TERMS, NO_TERMS, is_noisy=True)
    assert len(set(roots.tolist())) == len(roots) > 100
    nodes = context.store.find_reachable_nodes(roots)
    codes = context.store.code[nodes[context.store.size[nodes] > 1]]
    assert set(codes.tolist()) == {operator.code for operator in context.analyzer.operators}


def test_shifted_operands_are_positive_beyond_noisy_data(context, rng):
    pool = build_operand_pool(rng, context, insert_formulas(context, "a - b", "1/(a - b)", "a - a"), np.ones(3), True)
    assert pool.weights.tolist() == [1, 0, 0]
    sample = pool.draw_operands(rng, 20)
    for trees in sample.shift_positive(), sample.reflect_positive():
        assert min(context.analyzer.get_bounds(root)[0] for root in trees.roots.tolist()) > 0


def test_the_spectral_peak_matches_a_sinusoid_and_ignores_noise(rng):
    x, weights = X[:, 0], np.full(200, 1 / 200)
    frequency, phase = find_spectral_peak(Terms.params, x, np.cos(61 * x + 0.4), weights)
    assert np.corrcoef(np.cos(frequency * x + phase), np.cos(61 * x + 0.4))[0, 1] > 0.95
    assert find_spectral_peak(Terms.params, x, rng.normal(size=200), weights) is None


def test_the_slowest_alias_is_chosen_on_evenly_spaced_rows():
    x = np.linspace(0, 1, 20)
    peak = find_spectral_peak(Terms.params, x, np.sin(6 * np.pi * x), np.full(20, 1 / 20))
    assert peak.frequency == pytest.approx(6 * np.pi, rel=0.05)


@pytest.mark.parametrize(("target", "operator"), [("sin(61*a)", "sin"), ("cos(37*a)*sin(11*b)", "cos")])
def test_a_proposed_sinusoid_correlates_with_the_residuals(rng, target, operator):
    context = build_context(X, target, settings={"operators": ["+", "*", operator]})
    values = context.compute_host_values(propose_sinusoids(rng, context, fit_terms(context)))
    assert np.abs(np.corrcoef(context.objective.target, values)[0, 1:]).max() > 0.9
