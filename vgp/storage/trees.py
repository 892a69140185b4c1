"""The reachable nodes of a store, as arrays that do not depend on the operator codes of a process."""

from typing import NamedTuple

import numpy as np

from vgp.arrays import Floats, Ints, Mask
from vgp.expressions import Store
from vgp.operators import OPERATORS, get_operator


class SerializedStore(NamedTuple):
    """Nodes are numbered in this order: the null node, variables, constants, then operations by increasing height."""

    variable_count: int
    constants: Floats
    operators: tuple[str, ...]
    levels: tuple[Ints, ...]  # for each height, shape (3, nodes): index into `operators`, left child, right child
    roots: tuple[Ints, ...]  # one array for each population
    trainable: Mask | None = None  # the flag of each constant


def serialize_store(store: Store, root_arrays: list[Ints]) -> SerializedStore:
    """Return the nodes of `store` that are reachable from `root_arrays`, renumbered."""
    nodes = store.find_reachable_nodes(np.concatenate([roots.ravel() for roots in root_arrays]))
    nodes = nodes[nodes > store.variable_count]
    nodes = nodes[np.argsort(store.height[nodes], kind="stable")]
    new_ids = np.arange(store.node_count)
    new_ids[nodes] = 1 + store.variable_count + np.arange(len(nodes))
    constants, *levels = np.split(nodes, np.cumsum(np.bincount(store.height[nodes], minlength=1))[:-1])
    codes = np.unique(store.code[nodes[len(constants) :]])
    return SerializedStore(
        store.variable_count,
        store.value[constants],
        tuple(OPERATORS[code].name for code in codes),
        tuple(
            np.stack((codes.searchsorted(store.code[level]), new_ids[store.left[level]], new_ids[store.right[level]]))
            for level in levels
        ),
        tuple(new_ids[roots] for roots in root_arrays),
        store.is_trainable[constants],
    )


def deserialize_store(serialized: SerializedStore) -> tuple[Store, list[Ints]]:
    """Return a new store, and the root arrays in its numbering."""
    store = Store(serialized.variable_count)
    codes = np.array([get_operator(name).code for name in serialized.operators], np.intp)
    constants = store.intern_constants(
        serialized.constants, False if serialized.trainable is None else serialized.trainable
    )
    nodes = np.concatenate((np.arange(1 + serialized.variable_count), constants))
    for operator_indices, left, right in serialized.levels:
        nodes = np.concatenate((nodes, store.intern_operations(codes[operator_indices], nodes[left], nodes[right])))
    return store, [nodes[roots] for roots in serialized.roots]
