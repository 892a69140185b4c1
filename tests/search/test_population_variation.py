"""`vgp.Variation` and `vgp.Scorer`, as an algorithm that a user writes calls them."""

import numpy as np
import pandas as pd
import pytest

import vgp

NAMES = ["a", "b", "c"]


def test_generated_trees_obey_the_limits_and_the_function_set():
    trees = vgp.Variation(NAMES, ["+", "sin"], max_depth=4, max_size=12, random_state=0).generate(300)
    assert len(trees) == 300
    assert trees.depths.max() == 4
    assert trees.sizes.max() == 12
    assert set("".join(map(str, trees))) == set("abc + sin()")


@pytest.mark.parametrize("kind", ["crossover", "mutation", "point_mutation", "hoist_mutation"])
def test_variation_is_independent_of_the_order_of_the_parents(kind):
    variation = vgp.Variation(NAMES, max_size=40, random_state=0)
    parents = variation.generate(2000)
    children = variation.vary(parents, **{kind: 0.4})
    is_changed = children.roots != parents.roots
    assert 0.1 < is_changed.mean() < 0.43  # a variation can reproduce its parent, as hoisting from a leaf does
    assert is_changed[:1000].mean() == pytest.approx(is_changed[1000:].mean(), abs=0.08)
    assert children.sizes.max() <= 40


def test_back_ends_give_the_same_children():
    def evolve_trees(backend):
        variation = vgp.Variation(NAMES, constant_range=1.0, random_state=1, backend=backend)
        return list(variation.vary(variation.generate(100), crossover=0.5, mutation=0.3, point_mutation=0.2))

    assert evolve_trees("numpy") == evolve_trees("numba")


def test_cross_inserts_a_subtree_of_each_donor():
    recipients, donors = (vgp.Population.parse([text] * 200, NAMES) for text in ("a + b", "sin(c)"))
    children = vgp.Variation(NAMES, random_state=0).cross(recipients, donors)
    assert set(map(str, children)) == {"c", "sin(c)", "c + b", "sin(c) + b", "a + c", "a + sin(c)"}


def test_point_mutation_keeps_an_operator_whose_arity_the_function_set_lacks():
    parents = vgp.Population.parse(["sin(a)"] * 50, NAMES)
    children = vgp.Variation(NAMES, ["+"], random_state=0).vary(parents, point_mutation=1)
    assert set(map(str, children)) == {"sin(a)", "sin(b)", "sin(c)"}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda variation: variation.generate(-1), "count must be an integer"),
        (lambda variation: variation.vary(variation.generate(3), mutation=2), "mutation must be a number"),
        (lambda variation: variation.vary(["a"]), "Expected a vgp.Population"),
        (lambda variation: variation.vary(vgp.Population.parse(["x"], ["x"])), "have the variables"),
        (lambda variation: variation.cross(variation.generate(3), variation.generate(2)), "2 donors for 3"),
        (lambda variation: vgp.Variation(NAMES, []), "must not be empty"),
        (lambda variation: vgp.Scorer(np.ones((2, 3)), [1, 2]).score(["a"]), "must be a vgp.Population"),
    ],
)
def test_invalid_arguments_are_named(call, message):
    with pytest.raises(vgp.InputError, match=message):
        call(vgp.Variation(NAMES))


def test_scorer_equals_score_across_generations_and_stores(backend):
    X = np.random.default_rng(0).uniform(1, 2, (50, 3))
    variation, y = vgp.Variation(NAMES, ["+", "*", "sin"], random_state=0), X.sum(axis=1)
    scorer = vgp.Scorer(pd.DataFrame(X, columns=NAMES)[NAMES[::-1]], y, backend=backend)
    for _ in range(2):
        trees = variation.generate(20, 3)
        for _ in range(2):
            trees = variation.vary(trees, crossover=0.5, mutation=0.5)
            np.testing.assert_allclose(scorer.score(trees), vgp.score(trees, X, y), 1e-9)
