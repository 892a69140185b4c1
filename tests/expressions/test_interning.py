"""The hash table, and the vectorized and scalar ways to run an interning program."""

import numpy as np
import pytest
from random_trees import make_population, make_tree_generator

from vgp.evaluation import get_backend
from vgp.expressions import Store, interning


def test_equal_keys_get_one_node_across_rehashing(monkeypatch):
    monkeypatch.setattr(interning, "_MIN_BITS", 2)
    keys, index, expected = np.random.default_rng(0).integers(-3000, 3000, 5001), interning.KeyIndex(0), {}
    for start in range(1, len(keys), 250):
        index.reserve(keys, 1)
        first_node = interning.insert_node(start, keys.data, index.buckets.data, index.bits)
        nodes = [first_node, *index.intern(keys, slice(start + 1, start + 250))]
        for key, node in zip(keys[start : start + 250], nodes, strict=True):
            assert keys[node] == key
            assert expected.setdefault(key, node) == node
    assert np.count_nonzero(index.buckets) == len(expected) <= len(index.buckets) / 2


@pytest.mark.parametrize("hash_bits", [2, 19])
def test_compiled_and_vectorized_programs_share_one_table(hash_bits, monkeypatch):
    monkeypatch.setattr(interning, "_MIN_BITS", hash_bits)
    trees = make_population(make_tree_generator(0), 600)
    store, compiled_loops = Store(len(trees.names)), get_backend("numba").compiled_loops
    vectorized_roots = store.copy_trees_from(trees.store, trees.roots[:400])
    store.compiled_loops = compiled_loops
    compiled_roots = store.copy_trees_from(trees.store, trees.roots[200:])
    assert compiled_roots[:200].tolist() == vectorized_roots[200:].tolist()
    assert [store.extract_tree(root) for root in compiled_roots] == [tree.nodes for tree in trees[200:]]
    for name in ("size", "height", "has_constants"):
        assert getattr(store, name)[compiled_roots].tolist() == getattr(trees.store, name)[trees.roots[200:]].tolist()
    store.compiled_loops = {}
    assert store.copy_trees_from(trees.store, trees.roots[200:]).tolist() == compiled_roots.tolist()
