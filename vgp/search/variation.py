"""Random tree generation and subtree replacement, vectorized over a population."""

from collections.abc import Sequence

import numpy as np

from vgp.arrays import Ints, Mask
from vgp.errors import require_range
from vgp.expressions import NULL_NODE, Store
from vgp.expressions.population import SubtreePaths
from vgp.operators import ARITY, Operator
from vgp.random_streams import RandomStream
from vgp.search.prior.constraints import ConstraintChecker


def check_depths(options: object) -> None:
    """Raise `InputError` if `initial_depth`, `mutation_depth` or `max_depth` of `options` is out of range."""
    require_range(options, 0, 12, "initial_depth", "mutation_depth")  # a full tree's size is exponential in its depth
    require_range(options, 0, 100, "max_depth")


class TreeGenerator:
    """The primitives from which initialization, mutation and crossover are built.

    Parameters
    ----------
    rng : RandomStream
        The source of random numbers.
    store : Store
        The store that holds the trees. Arguments and results are node indices in it.
    operators : sequence of Operator
        The function set.
    constant_range : float or None
        If not None, the terminal set includes ephemeral random constants, uniform on
        ``[-constant_range, constant_range]``, in addition to the variables.
    max_depth, max_size : int
        The limits on a tree's depth and node count.
    checker : ConstraintChecker, optional
        Further constraints on a tree.
    """

    def __init__(
        self,
        rng: RandomStream,
        store: Store,
        operators: Sequence[Operator],
        constant_range: float | None,
        max_depth: int,
        max_size: int,
        checker: ConstraintChecker | None = None,
    ) -> None:
        self.rng, self.store, self.constant_range = rng, store, constant_range
        self.max_depth, self.max_size, self.checker = max_depth, max_size, checker
        self.codes = np.array([operator.code for operator in operators])
        # Primitives are indexed in this order: the variables, the random constant if any, the operators.
        self.terminal_count = store.variable_count + (constant_range is not None)
        self._arities = np.concatenate((np.zeros(self.terminal_count, np.intp), ARITY[self.codes]))

    def draw_leaves(self, count: int) -> Ints:
        """Return `count` terminals, drawn uniformly."""
        return self._build_leaves(self.rng.integers(self.terminal_count, size=count))

    def generate_trees(self, depths: Ints, is_full: Mask) -> Ints:
        """Return one tree for each of `depths`, by Koza's "full" method where `is_full` and by "grow" elsewhere."""
        # A node's state is twice its remaining depth, plus 1 in a full tree. At depth 0 it must be a terminal.
        states, levels, max_depth = 2 * depths + is_full, [], int(depths.max(initial=0))
        terminal_count, operator_count = self.terminal_count, len(self.codes)
        first_primitives = np.array([0, 0] + [0, terminal_count] * max_depth)
        choice_counts = np.array(
            [terminal_count] * 2 + [terminal_count + operator_count, operator_count] * max_depth, float
        )
        while len(states):  # a level holds the left children of the level above, then its right children
            offsets = self.rng.random(len(states)) * choice_counts[states]
            primitives = first_primitives[states] + offsets.astype(np.intp)
            arities = self._arities[primitives]
            internal, binary = arities.nonzero()[0], (arities == 2).nonzero()[0]
            levels.append((primitives, internal, binary))
            states = states[np.concatenate((internal, binary))] - 2
        return self._intern_levels(levels[::-1])[-len(depths) :] if levels else states

    def grow_trees(self, count: int, depth: int) -> Ints:
        """Return `count` trees of at most `depth`, by the "grow" method."""
        return self.generate_trees(np.full(count, depth), np.zeros(count, bool))

    def generate_ramped(self, count: int, depth: int) -> Ints:
        """Return `count` trees by ramped half-and-half, with depths from 2 to `depth`.

        A tree that violates a limit is replaced by its left subtree until it is valid.
        """
        depth = min(depth, self.max_depth)
        roots = self.generate_trees(self.rng.integers(min(2, depth), depth + 1, count), np.arange(count) % 2 == 0)
        while (is_invalid := ~self._check_trees(roots)).any():
            roots[is_invalid] = self.store.left[roots[is_invalid]]
        return roots

    def select_subtrees(self, roots: Ints) -> SubtreePaths:
        """Return the path to one uniformly drawn node in each of `roots`."""
        return SubtreePaths.sample_uniform(self.rng, self.store, roots)

    def mutate_nodes(self, nodes: Ints) -> Ints:
        """Apply point mutation: replace each of `nodes` by a random primitive of the same arity."""
        store, arities = self.store, ARITY[self.store.code[nodes]]
        mutants = self.draw_leaves(len(nodes))
        mutants[arities > 0] = nodes[arities > 0]  # kept if no operator has its arity
        for arity in np.intersect1d(arities, ARITY[self.codes]):
            originals = nodes[arities == arity]
            choices = self.codes[ARITY[self.codes] == arity]
            codes = choices[self.rng.integers(len(choices), size=len(originals))]
            mutants[arities == arity] = store.intern_operations(codes, store.left[originals], store.right[originals])
        return mutants

    def replace_subtrees(self, paths: SubtreePaths, subtrees: Ints) -> Ints:
        """Return the roots of `paths` with `subtrees` inserted. A tree that would violate a limit is unchanged."""
        size, height = self.store.size, self.store.height
        is_valid = paths.depths + height[subtrees] <= self.max_depth
        is_valid &= size[paths.roots] - size[paths.nodes] + size[subtrees] <= self.max_size
        roots = paths.replace_subtrees(np.where(is_valid, subtrees, paths.nodes))
        return np.where(self._check_trees(roots), roots, paths.roots) if self.checker else roots

    def vary_trees(self, parents: Ints, counts: Ints, mutation_depth: int) -> Ints:
        """Apply crossover, then subtree, point and hoist mutation, each to the next of `counts` parents.

        `parents` must be in random order. All four variations replace one subtree, in one batched call.
        """
        crossover_end, mutation_end, point_end, hoist_end = np.cumsum(counts[:4]).tolist()
        paths = self.select_subtrees(parents[:hoist_end])
        subtrees = paths.nodes.copy()
        subtrees[:crossover_end] = paths.nodes[:crossover_end][::-1]  # the i-th and the i-th last swap subtrees
        subtrees[crossover_end:mutation_end] = self.grow_trees(counts[1], mutation_depth)
        if counts[2]:
            subtrees[mutation_end:point_end] = self.mutate_nodes(paths.nodes[mutation_end:point_end])
        if counts[3]:
            subtrees[point_end:] = self.select_subtrees(paths.nodes[point_end:]).nodes
        return np.concatenate((self.replace_subtrees(paths, subtrees), parents[hoist_end:]))

    def _intern_levels(self, levels: list[tuple[Ints, Ints, Ints]]) -> Ints:
        """Return the node of each primitive. `levels` run upwards: (primitives, operator indices, binary indices)."""
        primitives = np.concatenate([level[0] for level in levels])
        registers = np.append(self._build_leaves(primitives), NULL_NODE)
        arities, level_sizes = self._arities[primitives], [len(level[1]) for level in levels]
        # Every register but those of the roots is a child, and the children are in the order of their parents.
        child_counts = [count for _, internal, binary in levels for count in (len(internal), len(binary))]
        is_right = np.repeat([False, True] * len(levels), child_counts)
        outputs = arities.nonzero()[0]
        right = np.full(len(outputs), len(primitives))
        right[arities[outputs] == 2] = is_right.nonzero()[0]
        codes = self.codes[primitives[outputs] - self.terminal_count]
        self.store.intern_program(registers, np.array((outputs, codes, (~is_right).nonzero()[0], right)), level_sizes)
        return registers[:-1]

    def _check_trees(self, roots: Ints) -> Mask:
        is_valid = self.store.size[roots] <= self.max_size
        return is_valid & self.checker.check_trees(self.store, roots) if self.checker else is_valid

    def _build_leaves(self, primitives: Ints) -> Ints:
        nodes = primitives + 1  # variable i is node i + 1 of every store
        if self.constant_range is not None:
            is_constant = primitives == self.store.variable_count
            values = self.rng.uniform(-self.constant_range, self.constant_range, int(is_constant.sum()))
            nodes[is_constant] = self.store.intern_constants(values)
        return nodes
