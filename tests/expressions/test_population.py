"""Population, SubtreePaths and TreeBuilder."""

import numpy as np
import pytest
from random_trees import NAMES, make_population, make_tree_generator

from vgp import Population
from vgp.expressions.population import OperatorUnavailableError, SubtreePaths, TreeBuilder
from vgp.operators import builtin


def test_garbage_collection_removes_only_unreachable_nodes():
    generator = make_tree_generator(0)
    trees = make_population(generator, 50_000)[:20]
    collected = trees.collect_garbage()
    assert collected.store.node_count < 1000 < trees.store.node_count
    assert list(collected) == list(trees)
    large = make_population(generator, 100_000).collect_garbage()
    assert large.store.node_count > 200_000
    assert large.collect_garbage() is large


def test_subtree_positions_are_in_preorder():
    trees = Population.parse(["sin(a)*(b + 2)"] * 6 + ["c"], NAMES)
    paths = SubtreePaths.from_positions(trees.store, trees.roots[:6], np.arange(6))
    assert paths.depths.tolist() == [0, 1, 2, 1, 2, 2]
    replaced = trees.with_roots(paths.replace_subtrees(trees.roots[[6] * 6]))
    assert list(map(str, replaced)) == [
        "c",
        "c*(b + 2)",
        "sin(c)*(b + 2)",
        "sin(a)*c",
        "sin(a)*(c + 2)",
        "sin(a)*(b + c)",
    ]


def test_concatenation_copies_trees_from_another_store():
    trees = Population.parse(["a + 1", "b"], NAMES).concatenate(Population.parse(["sin(c)", "a + 1"], NAMES))
    assert list(map(str, trees)) == ["a + 1", "b", "sin(c)", "a + 1"]
    assert trees.roots[0] == trees.roots[3]


def test_tree_builder_broadcasts_operands_and_uses_only_allowed_operators():
    trees = Population.parse(["a", "sin(b)"], NAMES)
    builder = TreeBuilder(trees.store, [builtin.add, builtin.mul], trees.roots)
    result = np.array([2.0, 3.0]) * builder.square() - builder[::-1] - 1.0
    assert list(map(str, trees.with_roots(result.roots))) == [
        "2*(a*a) + (-1*sin(b)) + (-1)",
        "3*(sin(b)*sin(b)) + (-1*a) + (-1)",
    ]
    with pytest.raises(OperatorUnavailableError, match="div"):
        1.0 / builder
