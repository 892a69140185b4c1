"""The trainable flag of constants through simplification, refitting and rounding."""

import numpy as np
import pytest
from terms_context import build_context, fit_terms, format_formulas, insert_formulas, make_inputs

from vgp import Population, Terms
from vgp.expressions import Store
from vgp.operators import CONSTANT
from vgp.optimization.rounding import mark_trainable
from vgp.search.terms.additive_model import EMPTY_MODEL
from vgp.search.terms.candidates import generate_candidates
from vgp.search.terms.context import get_search_context
from vgp.search.terms.polishing import refit_constants, round_constants, simplify_formulas
from vgp.storage.trees import deserialize_store, serialize_store
from vgp.tasks.settings import Settings

X = make_inputs(2)


def split_constants(store, roots):
    """Return the sorted values of the trainable and of the fixed constants in `roots`."""
    nodes = store.find_reachable_nodes(np.asarray(roots))
    nodes = nodes[store.code[nodes] == CONSTANT]
    return [sorted(store.value[nodes[store.is_trainable[nodes] == flag]].tolist()) for flag in (True, False)]


def insert_marked(context, text, trainable_values):
    return mark_trainable(
        context.store, insert_formulas(context, text), lambda values: ~np.isin(values, trainable_values)
    )


def test_refitting_follows_the_flag_and_not_the_value():
    context, fixed = build_context(X, "2.5*a + 0.7*b"), 0.123456789
    roots, _ = refit_constants(context, insert_marked(context, f"2*a + {fixed}*b", [2]))
    (expected,) = np.linalg.lstsq(X[:, :1], context.objective.target - fixed * X[:, 1])[0]
    assert split_constants(context.store, roots) == [[pytest.approx(expected)], [fixed]]


@pytest.mark.parametrize(
    ("text", "trainable", "expected"),
    [
        ("(a + 1.234567891)*b*3", [3], [[3], [1.234567891]]),
        ("1.5*a*a*a*a*0.0625", [1.5], [[0.09375], [4]]),
        ("1.5*a*0.0625", [], [[], [0.09375]]),
    ],
)
def test_simplification_carries_the_flags(text, trainable, expected):
    context = build_context(X, "a")
    assert (
        split_constants(context.store, simplify_formulas(context, insert_marked(context, text, trainable))) == expected
    )


def test_rounding_fixes_round_constants_and_refits_the_others():
    context = build_context(X, "3*a + 17.4567*b", noise=0.01)
    fitted = refit_constants(context, insert_marked(context, "2*a + 9*b + 0.3*sin(a)", [2, 9, 0.3]))
    (expected,) = np.linalg.lstsq(X[:, 1:], context.objective.target - 3 * X[:, 0])[0]
    assert split_constants(context.store, round_constants(context, *fitted)[0]) == [[pytest.approx(expected)], [3]]


def test_rounding_does_not_introduce_a_singularity():
    context = build_context(np.linspace(1e-3, 5, 200)[:, None], "log(a + 1e-3)", noise=0.3)
    roots = insert_marked(context, "log(a + 1e-3)", [1e-3])
    assert format_formulas(context, round_constants(context, *refit_constants(context, roots))[0]) != ["log(a)"]


def test_a_fit_of_all_constants_flags_those_that_it_moves():
    context = build_context(X, "exp(0.7*a)")
    model = fit_terms(context, "exp(0.5*a)", iterations=10)
    assert split_constants(context.store, model.terms) == [[pytest.approx(0.7, rel=1e-2)], []]


def test_the_random_constants_of_candidates_are_trainable():
    context, no_terms = build_context(X, "a"), EMPTY_MODEL.terms
    roots = generate_candidates(np.random.default_rng(0), context, no_terms, no_terms, no_terms, is_noisy=True)
    trainable, fixed = split_constants(context.store, roots)
    assert len(trainable) > 100
    assert set(fixed) <= {1}


def test_formulas_from_text_are_flagged_by_value_and_a_checkpoint_keeps_the_flags():
    formulas = Population.parse(["9.81*a + 0.123456789*a**2.5"], ["a"])
    store, (roots,) = deserialize_store(
        serialize_store(formulas.store, [mark_trainable(formulas.store, formulas.roots)])
    )
    assert split_constants(store, roots) == [[0.123456789], [2.5, 9.81]]


def test_rounding_keeps_a_linear_term_whose_gain_exceeds_its_discounted_penalty():
    basis = np.linalg.qr(np.column_stack((X, np.random.default_rng(0).normal(size=len(X)))))[0]
    y = 2.7 * X[:, 0] + 3 * basis[:, 1] + np.sqrt(len(X)) * basis[:, 2]  # b gains 4.5 nats, and four nodes cost 5.6
    context = get_search_context(Settings().problem(X, y), Terms.params, Store(2), len(X))
    roots, _ = round_constants(context, *refit_constants(context, insert_marked(context, "2*a + 3*b", [2, 3])))
    assert "b" in format_formulas(context, simplify_formulas(context, roots))[0]
