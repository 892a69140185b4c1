"""The constants of a batch of trees as one parameter vector."""

from typing import NamedTuple

import numpy as np

from vgp.arrays import Floats, Ints, Mask
from vgp.expressions import Store
from vgp.operators import CONSTANT


class Level(NamedTuple):
    """Indices into `ParameterLayout.nodes`: one depth's operations that depend on a constant, and their children."""

    parents: Ints
    left: slice
    right: slice


class ParameterLayout:
    """The trees expanded from their roots down to their constants, so that each occurrence of one is a parameter.

    Parameters are ordered by tree, and breadth-first within a tree. Subtrees without constants stay shared.
    """

    def __init__(self, store: Store, roots: Ints) -> None:
        self.store, self.roots = store, roots
        self.levels: list[Level] = []
        nodes, trees, start = [roots], [np.arange(len(roots))], 0
        while len(expanded := np.flatnonzero(store.has_constants[nodes[-1]] & (store.code[nodes[-1]] != CONSTANT))):
            parents, child_start = nodes[-1][expanded], start + len(nodes[-1])
            children = np.empty(2 * len(parents), np.intp)
            children[::2], children[1::2] = store.left[parents], store.right[parents]
            stop = child_start + len(children)
            self.levels.append(Level(start + expanded, slice(child_start, stop, 2), slice(child_start + 1, stop, 2)))
            nodes.append(children)
            trees.append(trees[-1][expanded].repeat(2))
            start = child_start
        self.nodes: Ints = np.concatenate(nodes)  # breadth-first over all trees, so the roots come first
        self.node_trees: Ints = np.concatenate(trees)
        parameters = np.flatnonzero(store.code[self.nodes] == CONSTANT)
        self.parameters: Ints = parameters[np.argsort(self.node_trees[parameters], kind="stable")]

    def build_roots(self, constants: Floats, is_trainable: Mask | bool = False) -> Ints:
        """Add the trees with these parameter values and trainable flags to the store, and return their roots."""
        store, nodes = self.store, self.nodes.copy()
        nodes[self.parameters] = store.intern_constants(constants, is_trainable)
        if levels := self.levels[::-1]:
            # Children are laid out in pairs, in the order of their parents.
            parents = np.concatenate([level.parents for level in levels])
            left = np.concatenate([np.arange(level.left.start, level.left.stop, 2) for level in levels])
            program = np.array((parents, store.code[nodes[parents]], left, left + 1))
            store.intern_program(nodes, program, (len(level.parents) for level in levels))
        return nodes[: len(self.roots)].copy()
