"""Hash-consed storage of many expression trees in flat arrays."""

from collections.abc import Callable, Iterable, Mapping
from itertools import accumulate, pairwise

import numpy as np

from vgp.arrays import Floats, Ints, Mask
from vgp.errors import require
from vgp.expressions.interning import MAX_NODES, KeyIndex, insert_node, run_program, write_operations
from vgp.expressions.postfix import Node, Tree, Variable, fold_tree
from vgp.operators import CONSTANT, OPERATORS, VARIABLE, Operator

NULL_NODE = 0  # the index of a missing child
_GROWTH_FACTOR = 3

type CompiledLoops = Mapping[Callable[..., int], Callable[..., int]]


class Store:
    """An append-only DAG of expression nodes, in which equal subtrees have the same node index.

    Node 0 is `NULL_NODE`, and node ``1 + i`` is the variable of column ``i``. Children have lower indices than their
    parents. Nodes are immutable and never removed; garbage is collected by copying the live trees to a new store.
    The arrays are indexed by node, and are reallocated when the store grows.

    Parameters
    ----------
    variable_count : int
        The number of input columns.
    expected_node_count : int, default=0
        A size hint for the arrays and the hash tables.

    Attributes
    ----------
    node_count : int
        The number of allocated nodes, including unreferenced ones.
    code : ndarray of int
        `VARIABLE`, `CONSTANT` or the code of an operator.
    left, right : ndarray of int
        The children, or `NULL_NODE`.
    size : ndarray of int
        The number of nodes of the subtree, counted as a tree.
    height : ndarray of int
        The depth of the subtree, which is 0 for a leaf.
    has_constants : ndarray of bool
        Whether the subtree contains a constant.
    is_trainable : ndarray of bool
        Whether the node is a constant that was interned as trainable.
    compiled_loops : mapping
        Compiled versions of scalar loops, by their Python function. They replace array calls for each level of a tree.
    """

    code: Ints
    left: Ints
    right: Ints
    size: Ints
    height: Ints
    has_constants: Mask
    is_trainable: Mask
    _key: Ints

    def __init__(self, variable_count: int, expected_node_count: int = 0) -> None:
        self.variable_count, self.expected_node_count = variable_count, expected_node_count
        self.node_count = 1 + variable_count
        self._allocate_arrays(self.node_count + max(1024, expected_node_count * 5 // 4))
        self.size[1 : self.node_count] = 1
        self.compiled_loops: CompiledLoops = {}
        self._operation_index = KeyIndex(expected_node_count)
        self._constant_indexes = {trainable: KeyIndex(expected_node_count // 4) for trainable in (False, True)}

    @property
    def value(self) -> Floats:
        """The value of each constant node. It is a view of the hash keys, so constants are compared bitwise."""
        return self._key.view(np.float64)

    def intern_operations(self, code: Ints | int, left: Ints, right: Ints | None = None) -> Ints:
        """Find or create operator nodes. Each duplicate leaves one unreferenced node in the arrays.

        Parameters
        ----------
        code : int or ndarray of int
            The operator code of all nodes, or of each.
        left : ndarray of int
            The first child of each node.
        right : ndarray of int, optional
            The second child of each node, or `NULL_NODE` for a unary operator. By default, all operators are unary.

        Returns
        -------
        ndarray of int
            The node indices.
        """
        new_nodes = self._allocate_nodes(len(left))
        right = np.zeros_like(left) if right is None else right
        write_operations(new_nodes, code, left, right, np.maximum, self._operation_arrays)
        return self._operation_index.intern(self._key, new_nodes)

    def intern_program(self, registers: Ints, program: Ints, level_sizes: Iterable[int]) -> None:
        """Find or create operator nodes whose children may be the results of earlier ones.

        Parameters
        ----------
        registers : ndarray of int
            Node indices. The program reads its children from this contiguous array, and writes its results to it.
        program : ndarray of int of shape (4, instruction_count)
            For each instruction: the register of the result, the operator code, and the registers of the children.
        level_sizes : iterable of int
            The lengths of consecutive runs of instructions, none of which reads a result of its own run.
        """
        if compiled_loop := self.compiled_loops.get(run_program):
            length, index = program.shape[1], self._operation_index
            index.reserve(self._key, length)
            first_node = self._allocate_nodes(length).start
            arguments = length, np.ascontiguousarray(program), registers, first_node, index.buckets, index.bits
            self.node_count = compiled_loop(*arguments, *self._operation_arrays)
            return
        for start, stop in pairwise(accumulate(level_sizes, initial=0)):
            outputs, codes, left, right = program[:, start:stop]
            registers[outputs] = self.intern_operations(codes, registers[left], registers[right])

    def intern_constants(self, values: Floats, trainable: Mask | bool = False) -> Ints:
        """Find or create constant nodes.

        Parameters
        ----------
        values : ndarray of float
            The value of each constant.
        trainable : bool or ndarray of bool, default=False
            The `is_trainable` flag of all constants, or of each. Constants that differ in it are different nodes.

        Returns
        -------
        ndarray of int
            The node indices.
        """
        if isinstance(trainable, np.ndarray):
            nodes = np.empty(len(values), np.intp)
            nodes[~trainable] = self.intern_constants(values[~trainable], False)
            nodes[trainable] = self.intern_constants(values[trainable], True)
            return nodes
        new_nodes = self._allocate_nodes(len(values))
        self._write_constants(new_nodes, values)
        self.is_trainable[new_nodes] = trainable
        return self._constant_indexes[trainable].intern(self._key, new_nodes)

    def intern_operation(self, operator: Operator, left: int, right: int = NULL_NODE) -> int:
        """Find or create one operator node, without the array overhead of `intern_operations`."""
        new_node = self._allocate_nodes(1).start
        write_operations(new_node, operator.code, int(left), int(right), max, self._operation_views)
        return self._intern_last_node(self._operation_index, new_node)

    def intern_constant(self, value: float, trainable: bool = False) -> int:
        """Find or create one constant node, without the array overhead of `intern_constants`."""
        new_node = self._allocate_nodes(1).start
        self._write_constants(new_node, value)
        node = self._intern_last_node(self._constant_indexes[trainable], new_node)
        self.is_trainable[node] = trainable
        return node

    def insert_tree(self, nodes: Iterable[Node]) -> int:
        """Intern the tree with the postfix sequence `nodes`, and return its root. Its constants are not trainable."""
        return fold_tree(nodes, lambda column: column + 1, self.intern_constant, self.intern_operation)

    def extract_tree(self, root: int) -> Tree:
        """Return the tree at `root` in postfix order."""
        get_code, get_left, get_right = self.code.item, self.left.item, self.right.item
        nodes: list[Node] = []
        stack = [int(root)]
        while stack:
            node = stack.pop()
            if (code := get_code(node)) == VARIABLE:
                nodes.append(Variable(node - 1))
            elif code == CONSTANT:
                nodes.append(self.value.item(node))
            else:
                nodes.append(operator := OPERATORS[code])
                stack += (get_left(node), get_right(node))[: operator.arity]
        return tuple(reversed(nodes))

    def find_reachable_nodes(self, roots: Ints, predicate: Callable[[Ints], Mask] | None = None) -> Ints:
        """Find the distinct nodes of several trees by breadth-first search.

        Parameters
        ----------
        roots : ndarray of int
            The roots of the trees.
        predicate : callable, optional
            Maps an array of nodes to a mask. A node for which it is false is neither returned nor expanded.

        Returns
        -------
        ndarray of int
            Each reached node once, without `NULL_NODE`.
        """
        unvisited = np.ones(self.node_count, bool)
        unvisited[NULL_NODE] = False
        last_position = np.empty(self.node_count, np.intp)
        levels, level = [roots[:0]], roots
        while len(level := level[unvisited[level] if predicate is None else unvisited[level] & predicate(level)]):
            last_position[level] = positions = np.arange(len(level))
            level = level[last_position[level] == positions]  # removes duplicates without sorting
            unvisited[level] = False
            levels.append(level)
            level = np.concatenate((self.left[level], self.right[level]))
        return np.concatenate(levels)

    def copy_trees_from(self, source: Store, roots: Ints) -> Ints:
        """Copy the trees at `roots` from `source`, which has the same variables, and return their new roots."""
        if source is self:
            return roots
        nodes = np.sort(source.find_reachable_nodes(roots))  # adjacent nodes stay adjacent
        copies = np.arange(source.node_count)  # maps a node of `source` to a node of this store
        constants = nodes[source.code[nodes] == CONSTANT]
        copies[constants] = self.intern_constants(source.value[constants], source.is_trainable[constants])
        heights = source.height[nodes]
        level_sizes = np.bincount(heights)[1:]
        # NumPy sorts 16-bit keys by radix, several times faster.
        order = np.argsort(heights.astype(np.min_scalar_type(len(level_sizes))), kind="stable")
        nodes = nodes[order[len(nodes) - level_sizes.sum() :]]
        program = np.array((nodes, source.code[nodes], source.left[nodes], source.right[nodes]))
        self.intern_program(copies, program, level_sizes.tolist())
        return copies[roots]

    def _write_constants(self, nodes: slice | int, values: Floats | float) -> None:
        self.code[nodes], self.size[nodes], self.has_constants[nodes], self.value[nodes] = CONSTANT, 1, True, values
        self.left[nodes] = self.right[nodes] = self.height[nodes] = 0

    def _intern_last_node(self, index: KeyIndex, last_node: int) -> int:
        """Return the canonical node for `last_node`, and deallocate `last_node` if it is a duplicate."""
        index.reserve(self._key, 1)
        node = insert_node(last_node, self._operation_views[0], index.buckets.data, index.bits)
        self.node_count -= node != last_node
        return node

    def _allocate_nodes(self, count: int) -> slice:
        nodes = slice(self.node_count, self.node_count + count)
        if nodes.stop > len(self._key):
            require(nodes.stop <= MAX_NODES, f"The trees have more than {MAX_NODES:,} distinct nodes.")
            previous = *self._operation_arrays, self.is_trainable
            self._allocate_arrays(min(_GROWTH_FACTOR * nodes.stop, MAX_NODES))
            for array, values in zip((*self._operation_arrays, self.is_trainable), previous, strict=True):
                array[: nodes.start] = values[: nodes.start]
        self.node_count = nodes.stop
        return nodes

    def _allocate_arrays(self, capacity: int) -> None:
        # NumPy asks for huge pages for a large allocation, so one block has fewer page faults than six arrays.
        integers, flags = np.zeros((6, capacity), np.intp), np.zeros((2, capacity), bool)
        self._key, self.code, self.left, self.right, self.size, self.height = integers
        self.has_constants, self.is_trainable = flags
        self._operation_arrays = *integers, self.has_constants
        # Python indexes a memoryview several times faster than an array.
        self._operation_views = tuple(array.data for array in self._operation_arrays)
