"""The paths from the roots of trees to the nodes at given preorder positions."""

from typing import Any

import numpy as np

from vgp.arrays import Ints
from vgp.expressions.store import Store


def find_paths(store: Store, roots: Ints, positions: Ints) -> tuple[Ints, Ints]:
    """Return the node at each of `positions`, and the steps of the paths to them in order of depth.

    The rows of the steps are the tree's index, the parent, 1 if the path continues to the right, and the other child.
    """
    nodes, trees = roots.copy(), positions.nonzero()[0]
    # Paths are copied in the order of their roots, so trees of common descent stay adjacent in the store.
    trees = trees[roots[trees].argsort()]
    arrays = store.left, store.right, store.size
    if compiled_loop := store.compiled_loops.get(fill_steps):
        steps = np.empty((4, int(store.height[roots].sum())), np.intp)
        steps[0, : len(trees)] = trees
        return nodes, steps[:, : compiled_loop(len(trees), nodes, positions.astype(np.intp), *steps, *arrays)]
    levels, parents, positions = [(trees[:0],) * 4], roots[trees], positions[trees]
    while len(trees):
        children, positions, is_right, siblings = find_child(parents, positions, *arrays)
        levels.append((trees, parents, is_right, siblings))
        nodes[trees], active = children, positions.nonzero()[0]
        trees, parents, positions = trees[active], children[active], positions[active]
    return nodes, np.array([np.concatenate(row) for row in zip(*levels, strict=True)])


def find_child(parent: Any, position: Any, left: Ints, right: Ints, size: Ints) -> tuple[Any, Any, Any, Any]:
    """For one parent or an array: the child that holds `position`, the position in it, its side, and its sibling."""
    left_child, right_child = left[parent], right[parent]
    left_size = size[left_child]
    is_right = position > left_size
    swap = is_right * (right_child - left_child)  # np.where would mispredict its branches
    return left_child + swap, position - is_right * left_size - 1, is_right, right_child - swap


def fill_steps(
    step_count: int, nodes: Ints, positions: Ints, trees: Ints, parents: Ints, sides: Ints, siblings: Ints,
    left: Ints, right: Ints, size: Ints,
) -> int:  # fmt: skip
    """The loop of `find_paths` for Numba. `trees` is a queue that starts with `step_count` entries."""
    step = 0
    while step < step_count:
        tree = trees[step]
        parents[step] = parent = nodes[tree]
        nodes[tree], positions[tree], sides[step], siblings[step] = find_child(
            parent, positions[tree], left, right, size
        )
        if positions[tree]:
            trees[step_count] = tree
            step_count += 1
        step += 1
    return step_count
