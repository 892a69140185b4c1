"""Move scoring against a least-squares fit of every neighbor, and the construction of neighbors."""

from itertools import product

import numpy as np
import pytest
from terms_context import (
    build_context,
    fit_terms,
    format_formulas,
    insert_formulas,
    make_inputs,
    predict_model,
    solve_least_squares,
)

from vgp.expressions import NULL_NODE
from vgp.search.terms.move_scoring import CandidateMatrix, ModelProjection, build_scorers
from vgp.search.terms.moves import (
    MoveKind,
    Neighborhood,
    compute_cofactors,
    propose_models,
    remove_random_factor,
    sample_moves,
)

X = make_inputs(3, 80)
CANDIDATES = "c", "sin(b)", "a*c", "log(b)"


@pytest.fixture
def context():
    return build_context(X, "a*b*sin(b) + c*c + a", noise=0.3, weights=X[:, 1])


def build_scorer(context):
    model = fit_terms(context, "a*b", "a", "exp(c)")
    cofactors = np.stack((np.ones(80), X[:, 0] * X[:, 1]))
    candidates = CandidateMatrix(context, insert_formulas(context, *CANDIDATES), np.float64, is_noisy=False)
    models = [fit_terms(context, "b")] * 5 + [model]  # the last one is in the second matrix product, at an offset
    inputs = [(ModelProjection(context, each, context.compute_values(each.terms)), cofactors) for each in models]
    return list(build_scorers(candidates, inputs))[-1], cofactors


def test_removal_losses_match_lstsq(context):
    projection = build_scorer(context)[0].projection
    terms = context.compute_host_values(projection.model.terms)
    expected = [solve_least_squares(context, np.delete(terms, index, 0))[1] for index in range(3)]
    np.testing.assert_allclose(projection.estimate_removal_losses() * projection.model.loss, expected)


def test_ranked_moves_and_their_coefficients_match_lstsq(context):
    scorer, cofactors = build_scorer(context)
    model, candidates = scorer.projection.model, context.compute_host_values(scorer.candidates.roots)
    moves = scorer.rank_moves(np.zeros((2, 4)), np.zeros((2, 4)), 0.0, 100)
    assert sorted(move[1:3] for move in moves) == list(product(range(2), range(-1, 3)))
    assert moves == sorted(moves)
    for move in moves:
        is_kept = np.arange(3) != move.dropped_index
        terms = context.compute_host_values(model.terms[is_kept])
        fits = [solve_least_squares(context, [*terms, cofactors[move.cofactor_index] * each]) for each in candidates]
        assert move.candidate_index == np.argmin([loss for _, loss in fits])
        expected, loss = fits[move.candidate_index]
        coefficient, updated = scorer.solve_coefficients(move)
        assert move.relative_loss * model.loss == pytest.approx(loss)
        np.testing.assert_allclose([updated.offset, *updated.coefficients[is_kept], coefficient], expected, rtol=1e-6)


def test_size_penalties_and_the_size_limit_apply_to_moves(context):
    scorer, nodes = build_scorer(context)[0], np.full((2, 4), 3.0)
    free, penalized = (scorer.rank_moves(nodes, 0 * nodes + penalty, penalty, 4) for penalty in (0.0, 0.1))
    assert {move.candidate_index for move in free} == {0}
    np.testing.assert_allclose([move[0] for move in penalized], [move[0] * np.exp(0.1 * 4 + 0.1) for move in free])
    assert scorer.rank_moves(nodes, nodes, 0.0, 3) == []


def test_every_kind_of_move_adds_its_cofactor_times_the_candidate_to_first_order(context):
    model, (candidate,) = fit_terms(context, "a*sin(b)/c", "exp(0.3*a)"), insert_formulas(context, "log(c)")
    moves = [move for moves in sample_moves(np.random.default_rng(0), context, [model] * 4) for move in moves]
    assert {move.kind for move in moves} == set(MoveKind)
    trees = context.compute_values(np.array([move.tree or 1 for move in moves]))
    cofactors = compute_cofactors(context, moves, trees, context.compute_values(model.terms))
    for move, cofactor in zip(moves, cofactors, strict=True):
        coefficient = 1e-5 / np.abs(cofactor).max()
        neighbor = move.insert_candidate(context.store, model, candidate, coefficient)
        change = predict_model(context, neighbor) - predict_model(context, model)
        np.testing.assert_allclose(change, coefficient * cofactor * np.log(X[:, 2]), atol=1e-9)


def test_proposals_add_the_missing_term_and_drop_the_redundant_one():
    context = build_context(X, "a*b + sin(b)", noise=0.01)
    candidates = CandidateMatrix(context, insert_formulas(context, *CANDIDATES), np.float64, is_noisy=False)
    neighborhoods = [Neighborhood(fit_terms(context, *terms), 0.05, 75) for terms in (["a*b"], ["a*b", "c", "sin(b)"])]
    proposals, elite = propose_models(np.random.default_rng(0), context, neighborhoods, candidates)
    assert [format_formulas(context, models[0].terms) for models in proposals] == [["a*b", "sin(b)"]] * 2
    assert format_formulas(context, elite[:1]) == ["sin(b)"]


def test_any_factor_of_a_product_can_be_removed(context):
    (root, single), rng = insert_formulas(context, "a*sin(b)/c", "a + b").tolist(), np.random.default_rng(0)
    remainders = {remove_random_factor(rng, context.store, root) for _ in range(30)}
    assert set(format_formulas(context, remainders)) == {"sin(b)/c", "a/c", "a*sin(b)"}
    assert remove_random_factor(rng, context.store, single) == NULL_NODE
