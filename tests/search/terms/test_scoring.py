"""Each penalty: its value, and a formula whose score it changes."""

import numpy as np
import pytest
from terms_context import build_context, fit_terms, format_formulas, insert_formulas, make_inputs, solve_least_squares

from vgp import Constraints
from vgp.search.terms.move_scoring import CandidateMatrix
from vgp.search.terms.scoring import compute_constraint_penalties, compute_singularity_penalties

X = make_inputs(2)


def compute_score_change(terms, X=X, noise=1.0, target="a", **disabled):
    """Return what the hyperparameters in `disabled` add to the score of the model of `terms`, and the node penalty."""
    contexts = build_context(X, target, noise), build_context(X, target, noise, **disabled)
    default, reduced = (fit_terms(context, *terms).score for context in contexts)
    return default - reduced, contexts[0].description_length.node_penalty


@pytest.mark.parametrize(
    ("term", "disabled", "expected_nodes"),
    [
        ("tanh(a)", {"function_penalty": 0}, 0.25),
        ("tanh(tanh(a))", {"nesting_penalty": 0}, 1),
        ("a**2.4", {"exponent_penalty": 0}, 0.6),
        ("a**2.5", {"exponent_penalty": 0}, 0),
        ("sin(200*a)", {"frequency_penalty": 0}, 1.5 * np.log2(101)),
        ("sin(200*a)", {"aliasing_penalty": 0}, 20),
        ("sin(100*a)", {"aliasing_penalty": 0}, 0),
        ("a*b*a*b*a", {"product_penalty": 0}, 0.5),
        ("a*b*a*b", {"product_penalty": 0}, 0),
        ("a", {"linear_discount": 0}, -2),
        ("tanh(0.5*a)", {"linear_discount": 0}, -2),
    ],
)
def test_complexity_penalties_have_their_documented_values(term, disabled, expected_nodes):
    change, node_penalty = compute_score_change([term], **disabled)
    assert change / node_penalty == pytest.approx(expected_nodes, abs=1e-9)


def test_without_noise_only_the_third_linear_term_is_discounted():
    change, node_penalty = compute_score_change("abc", make_inputs(3), 1e-3, linear_discount=0)
    assert change / node_penalty == pytest.approx(-2)


def test_a_variable_among_many_columns_costs_the_log_of_their_number():
    change, _ = compute_score_change(["a*b"], make_inputs(64), free_column_count=64)
    assert change * 200 / 2 == pytest.approx(2 * 2 * np.log(64 / 16))


def test_the_score_is_close_to_the_log_of_the_leave_one_out_loss():
    X, terms = make_inputs(2, 25), ["a", "b", "a*b", "a*a"]
    context = build_context(X, "a - 3", noise=1.0)
    columns, y = context.compute_host_values(insert_formulas(context, *terms)), context.objective.target
    design = np.vstack((np.ones(25), columns)).T
    errors = [design[i] @ np.linalg.lstsq(np.delete(design, i, 0), np.delete(y, i))[0] - y[i] for i in range(25)]
    expected = np.log(np.mean(np.square(errors)) / solve_least_squares(context, columns)[1])
    assert compute_score_change(terms, X, target="a - 3", uses_leave_one_out=False)[0] == pytest.approx(
        expected, rel=0.05
    )


@pytest.mark.parametrize(("row_count", "unexplained"), [(4, 1), (6, 0.02), (8, 0.02**3)])
def test_the_score_of_an_exact_fit_is_bounded_by_its_degrees_of_freedom(row_count, unexplained):
    context = build_context(make_inputs(2, row_count), "a*b")
    model = fit_terms(context, "a*a", "b*b", "a*b")
    assert model.loss < 1e-15
    assert model.score == pytest.approx(np.log(unexplained * context.objective.target.var()))


@pytest.mark.parametrize(
    ("term", "unexplained", "weight"),
    [("1/a", 0.5, 0), ("1/(a - 3)", 1e-9, 1), ("1/(a - 5.5)", 0.5, 1), ("1/(a - 5.5)", 1e-3, 0.01)],
)
def test_a_singularity_outside_the_data_is_penalized_only_with_noise(term, unexplained, weight):
    context = build_context(X, "a")
    terms, losses = insert_formulas(context, "b", term)[None], np.array([unexplained * X[:, 0].var()])
    assert compute_singularity_penalties(context, terms, losses) == pytest.approx(weight * np.log(1.5))


def test_the_singularity_penalty_enters_the_score():
    assert compute_score_change(["1/(a - 3)"], singularity_penalty=0)[0] == pytest.approx(np.log(1.5))


@pytest.mark.parametrize(("term", "expected"), [("a", 0), ("exp(3*a)", np.log(1.5))])
def test_growth_just_outside_the_data_is_penalized(term, expected):
    noise = 0.3 * build_context(X, term).objective.target.std()
    assert compute_score_change([term], X, noise, term, extrapolation_penalty=0)[0] == pytest.approx(expected)


def test_divergence_just_outside_the_data_costs_more_than_growth():
    assert compute_score_change(["a", "exp(30*a)"], divergence_threshold=np.inf)[0] > 2


@pytest.mark.parametrize(("is_noisy", "expected"), [(True, np.log(1.5)), (False, 0)])
def test_a_candidate_concentrated_on_few_rows_is_penalized_with_noise(is_noisy, expected):
    context = build_context(X, "a")
    candidates = CandidateMatrix(context, insert_formulas(context, "a", "exp(40*a)"), np.float64, is_noisy)
    assert candidates.penalties.tolist() == pytest.approx([0, expected])


def test_constraints_add_operator_costs_and_exclude_violations():
    context = build_context(X, "a", settings={"constraints": Constraints(costs={"sin": 4}, max_depth=3)})
    roots = insert_formulas(context, "a*b", "sin(a)", "exp(exp(exp(exp(a))))")
    assert (
        compute_constraint_penalties(context, roots) / context.description_length.node_penalty
    ).tolist() == pytest.approx([0, 3, np.inf])


def test_interval_bounds_contain_the_values_on_the_widened_range():
    context = build_context(X, "a")
    roots = insert_formulas(context, "a*b - exp(a)", "sin(a)/b", "log(a + b)**2")
    rows = np.random.default_rng(0).uniform(*np.transpose(context.analyzer.input_bounds), (1000, 2))
    assert rows.max() > 5.9
    for root, values in zip(
        roots.tolist(), build_context(rows, "a").evaluator.compute_values(context.store, roots), strict=True
    ):
        low, high = context.analyzer.get_bounds(root)
        assert -np.inf < low <= values.min() < values.max() <= high < np.inf


def test_abs_is_removed_where_its_argument_has_one_sign():
    context = build_context(X, "a")
    roots = insert_formulas(context, "abs(a - 0.5)", "abs(a - 7)", "abs(a - 3)")
    assert format_formulas(context, map(context.analyzer.simplify_formula, roots.tolist())) == [
        "a - 0.5",
        "7 - a",
        "abs(a - 3)",
    ]
