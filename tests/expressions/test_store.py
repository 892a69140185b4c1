"""The hash-consed node store."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from random_trees import BUILTIN_OPERATORS, NAMES, make_population, make_tree_generator

from vgp import Population
from vgp.expressions import NULL_NODE, Store, interning

seeds = st.integers(0, 2**32)


@pytest.mark.parametrize("hash_bits", [2, 19])
def test_roots_are_equal_exactly_when_trees_are_equal(hash_bits, monkeypatch):
    monkeypatch.setattr(interning, "_MIN_BITS", hash_bits)  # with four buckets, nearly every key collides
    trees = make_population(make_tree_generator(0, BUILTIN_OPERATORS[:2]), 2000, 2)
    texts = [str(tree) for tree in trees]
    assert len(set(texts)) == len(set(trees.roots)) == len(set(zip(texts, trees.roots, strict=True))) < len(trees)
    assert [trees.store.insert_tree(tree.nodes) for tree in trees] == trees.roots.tolist()


def test_constants_are_compared_bitwise():
    store, values = Store(1), np.array([0.0, -0.0, 1.0, np.nextafter(1, 2), np.inf, 1.0])
    nodes = store.intern_constants(values)
    assert len(set(nodes)) == 5
    assert store.value[nodes].tobytes() == values.tobytes()
    assert [store.intern_constant(value) for value in values] == nodes.tolist()


def test_trainable_flag_distinguishes_constants_and_is_copied():
    store, trainable = Store(1), np.array([True, False, True, False])
    nodes = store.intern_constants(np.array([2.0, 2.0, 2.0, 3.0]), trainable)
    assert nodes[0] == nodes[2] == store.intern_constant(2.0, trainable=True) != nodes[1] == store.intern_constant(2.0)
    assert store.intern_constant(2.0, trainable=True) == nodes[0]  # a duplicate, whose slot the next node reuses
    assert not store.is_trainable[store.intern_operation(BUILTIN_OPERATORS[0], nodes[0], nodes[1])]
    store.intern_constants(np.arange(5000.0))  # grows the arrays
    copy = Store(1)
    copied_nodes = copy.copy_trees_from(store, nodes)
    assert copy.is_trainable[copied_nodes].tolist() == store.is_trainable[nodes].tolist() == trainable.tolist()


@given(seeds)
def test_sizes_depths_and_copies_match_the_expressions(seed):
    trees = make_population(make_tree_generator(seed), 10)
    assert trees.sizes.tolist() == [tree.size for tree in trees]
    assert trees.depths.tolist() == [tree.depth for tree in trees]
    other = make_tree_generator(seed + 1).store
    assert list(Population(other, other.copy_trees_from(trees.store, trees.roots), NAMES)) == list(trees)
    assert list(pickle.loads(pickle.dumps(trees))) == list(trees)
    nodes = trees.store.find_reachable_nodes(trees.roots)
    assert sorted(nodes) == sorted({*trees.roots, *trees.store.left[nodes], *trees.store.right[nodes]} - {NULL_NODE})
