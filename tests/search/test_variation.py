"""Size and depth limits of generated and varied trees."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from random_trees import BUILTIN_OPERATORS, apply_crossover, make_population, make_tree_generator

from vgp.operators import ARITY

seeds = st.integers(0, 2**32)


@given(
    seeds, st.integers(0, 7), st.integers(1, 40), st.lists(st.sampled_from(BUILTIN_OPERATORS), min_size=1, unique=True)
)
def test_variation_keeps_trees_valid_and_within_limits(seed, max_depth, max_size, operators):
    generator = make_tree_generator(seed, operators, max_depth, max_size)
    trees, store = make_population(generator, 20, 6), generator.store
    for _ in range(2):
        paths = generator.select_subtrees(apply_crossover(generator, trees).roots)
        paths = generator.select_subtrees(generator.replace_subtrees(paths, generator.mutate_nodes(paths.nodes)))
        trees = trees.with_roots(
            generator.replace_subtrees(paths, generator.generate_trees(np.full(20, 4), np.arange(20) < 10))
        )
    assert trees.sizes.max() <= max_size
    assert trees.depths.max() <= max_depth
    nodes = store.find_reachable_nodes(trees.roots)
    assert set(store.code[nodes[store.height[nodes] > 0]]) <= {operator.code for operator in operators}
    np.testing.assert_array_equal(np.sign(store.left[nodes]) + np.sign(store.right[nodes]), ARITY[store.code[nodes]])


def test_full_and_ramped_trees_have_the_requested_depths():
    generator = make_tree_generator(0, BUILTIN_OPERATORS[:3], 15, 1000)
    roots = generator.generate_trees(np.arange(6), np.ones(6, bool))
    assert generator.store.size[roots].tolist() == [1, 3, 7, 15, 31, 63]
    assert set(make_population(generator, 200, 6).depths[::2]) == {2, 3, 4, 5, 6}
