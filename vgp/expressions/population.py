"""Batches of trees in a `Store`: the `Population` sequence, subtree replacement and vectorized tree construction."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

from vgp.arrays import Floats, Ints, Mask
from vgp.errors import require
from vgp.expressions.descent import find_paths
from vgp.expressions.expression import Expression
from vgp.expressions.store import Store
from vgp.expressions.validation import validate_names
from vgp.operators import Operator, builtin
from vgp.random_streams import RandomStream

_MIN_GC_NODE_COUNT = 200_000
_GC_GROWTH_FACTOR = 4

type Operand = TreeBuilder | Floats | float


@dataclass(frozen=True, eq=False)
class Population:
    """An immutable sequence of formulas that share equal subtrees.

    Indexing with an integer gives an `Expression`. Indexing with a slice, an index array or a mask gives a
    `Population` on the same store. Use `parse` or `from_expressions` to create one.

    Parameters
    ----------
    store : Store
        The nodes.
    roots : ndarray of int
        The root node of each formula.
    names : tuple of str
        The name of each column.

    Examples
    --------
    >>> from vgp import Population
    >>> population = Population.parse(["sin(a)*b", "a + 1"], names=["a", "b"])
    >>> population[1]
    Expression('a + 1')
    >>> population.sizes
    array([4, 3])
    """

    store: Store
    roots: Ints
    names: tuple[str, ...]

    @classmethod
    def parse(cls, texts: Iterable[str], names: Sequence[str]) -> Population:
        """Parse several formulas over the same columns.

        Parameters
        ----------
        texts : iterable of str
            The formulas, in the syntax of `Expression.parse`.
        names : sequence of str
            The column names.

        Returns
        -------
        Population
            The formulas in a new store.

        Raises
        ------
        InputError
            If `texts` is a single string, or if a formula is invalid.
        """
        require(not isinstance(texts, str), "Population.parse takes a list of formulas; Expression.parse takes one.")
        return cls.from_expressions([Expression.parse(text, names) for text in texts], names)

    @classmethod
    def from_expressions(cls, expressions: Sequence[Expression], names: Sequence[str]) -> Population:
        """Insert expressions into a new store.

        Parameters
        ----------
        expressions : sequence of Expression
            The formulas.
        names : sequence of str
            The column names, which must equal those of every expression.

        Returns
        -------
        Population
            The formulas in a new store.
        """
        names = validate_names(names)
        require(all(item.names == names for item in expressions), "The formulas must all have the same variables.")
        store = Store(len(names))
        return cls(store, np.array([store.insert_tree(item.nodes) for item in expressions], np.intp), names)

    @property
    def sizes(self) -> Ints:
        """The number of nodes of each formula."""
        sizes: Ints = self.store.size[self.roots]
        return sizes

    @property
    def depths(self) -> Ints:
        """The depth of each formula, which is 0 for a single leaf."""
        depths: Ints = self.store.height[self.roots]
        return depths

    def with_roots(self, roots: Ints) -> Population:
        """Select other trees of the same store.

        Parameters
        ----------
        roots : ndarray of int
            The root node of each tree.

        Returns
        -------
        Population
            The trees, which share the store and the names of this population.
        """
        return Population(self.store, roots, self.names)

    def concatenate(self, other: Population) -> Population:
        """Append the formulas of another population.

        Parameters
        ----------
        other : Population
            Formulas over the same columns. They are copied into the store of this population.

        Returns
        -------
        Population
            The formulas of this population, followed by those of `other`.
        """
        return self.with_roots(np.concatenate((self.roots, self.store.copy_trees_from(other.store, other.roots))))

    def move_to_store(self, store: Store) -> Population:
        """Copy the formulas to another store.

        Parameters
        ----------
        store : Store
            A store with the same variables. If it is that of this population, nothing is copied.

        Returns
        -------
        Population
            The same formulas in `store`.
        """
        return Population(store, store.copy_trees_from(self.store, self.roots), self.names)

    def collect_garbage(self) -> Population:
        """Remove unreachable nodes if the store has 200,000 nodes and four times as many as survived last time.

        Returns
        -------
        Population
            The same formulas in a new store, or this population if the store is below those limits.
        """
        if self.store.node_count < max(_MIN_GC_NODE_COUNT, self.store.expected_node_count):
            return self
        store = Store(len(self.names), _GC_GROWTH_FACTOR * len(self.store.find_reachable_nodes(self.roots)))
        store.compiled_loops = self.store.compiled_loops
        return self.move_to_store(store)

    def __reduce__(self) -> tuple[Any, ...]:
        # Expressions pickle operators by name; the operator codes in a store are valid in this process only.
        return Population.from_expressions, (list(self), self.names)

    def __len__(self) -> int:
        return len(self.roots)

    def __iter__(self) -> Iterator[Expression]:
        return (self[index] for index in range(len(self)))

    @overload
    def __getitem__(self, index: int) -> Expression: ...
    @overload
    def __getitem__(self, index: slice | Ints | Mask) -> Population: ...
    def __getitem__(self, index: int | slice | Ints | Mask) -> Expression | Population:
        roots = self.roots[index]
        return self.with_roots(roots) if np.ndim(roots) else Expression(self.store.extract_tree(int(roots)), self.names)

    def __repr__(self) -> str:
        return f"<Population of {len(self)} trees over {', '.join(self.names)}>"


@dataclass(frozen=True)
class SubtreePaths:
    """One selected subtree in each of several trees, with the path to it from the root.

    Attributes
    ----------
    store : Store
        The nodes.
    roots : ndarray of int
        The root of each tree.
    nodes : ndarray of int
        The root of each selected subtree.
    depths : ndarray of int
        The distance from each of `roots` to its selected subtree.
    steps : ndarray of int of shape (4, step_count)
        The steps of all paths in order of depth, as `find_paths` returns them.
    """

    store: Store
    roots: Ints
    nodes: Ints
    depths: Ints
    steps: Ints

    @classmethod
    def from_positions(cls, store: Store, roots: Ints, positions: Ints) -> SubtreePaths:
        """Select the subtrees at the preorder indices `positions` of the trees at `roots`. Index 0 is the root."""
        nodes, steps = find_paths(store, roots, positions)
        return cls(store, roots, nodes, np.bincount(steps[0], minlength=len(roots)), steps)

    @classmethod
    def sample_uniform(cls, rng: RandomStream, store: Store, roots: Ints) -> SubtreePaths:
        """Select one subtree of each tree at `roots`, uniformly over its nodes."""
        return cls.from_positions(store, roots, (rng.random(len(roots)) * store.size[roots]).astype(np.intp))

    def iter_level_sizes(self) -> Iterator[int]:
        """Yield the number of steps at each depth, from the deepest to the roots."""
        yield from np.bincount(self.depths)[:0:-1].cumsum().tolist()

    def replace_subtrees(self, subtrees: Ints) -> Ints:
        """Return the roots of the trees with each selected subtree replaced by one of `subtrees`, by path copying."""
        trees, parents, is_right, siblings = self.steps[:, ::-1]
        registers = np.concatenate((subtrees, siblings))  # register i holds the copied part of tree i
        sibling_registers = np.arange(len(subtrees), len(registers))
        swap = is_right * (sibling_registers - trees)
        program = np.array((trees, self.store.code[parents], trees + swap, sibling_registers - swap))
        self.store.intern_program(registers, program, self.iter_level_sizes())
        return registers[: len(subtrees)].copy()


class OperatorUnavailableError(Exception):
    """Raised when a `TreeBuilder` operation requires an operator outside its allowed set."""


@dataclass(frozen=True, eq=False)
class TreeBuilder:
    """A batch of trees whose arithmetic operators build new trees elementwise, as in ``rates * trees + 1``.

    The other operand is another batch of the same length, an array with one constant per tree, or a scalar constant.

    Attributes
    ----------
    store : Store
        The store that holds the trees and receives the new nodes.
    operators : collection of Operator
        The allowed operators. Using another one raises `OperatorUnavailableError`.
    roots : ndarray of int
        The root of each tree.
    """

    store: Store
    operators: Collection[Operator]
    roots: Ints

    __array_ufunc__ = None  # makes NumPy defer `array * trees` to __rmul__

    def apply_operator(self, operator: Operator, other: Operand | None = None) -> TreeBuilder:
        """Return the trees ``operator(self)``, or ``operator(self, other)`` for a binary operator."""
        if operator not in self.operators:
            raise OperatorUnavailableError(operator.name)
        right = None if other is None else self.broadcast_operand(other).roots
        return self.with_roots(self.store.intern_operations(operator.code, self.roots, right))

    def with_roots(self, roots: Ints) -> TreeBuilder:
        """Return a batch of the trees at `roots`, with the same store and operators."""
        return TreeBuilder(self.store, self.operators, roots)

    def broadcast_operand(self, operand: Operand) -> TreeBuilder:
        """Return `operand` as a batch of trees. A scalar is repeated to the length of this batch."""
        if isinstance(operand, TreeBuilder):
            return operand
        if isinstance(operand, np.ndarray):
            return self.with_roots(self.store.intern_constants(operand))
        return self.with_roots(np.full(len(self), self.store.intern_constant(operand)))

    def square(self) -> TreeBuilder:
        """Return the squared trees, built with ``square`` if it is allowed and otherwise with ``*``."""
        return self.apply_operator(builtin.square) if builtin.square in self.operators else self * self

    def __len__(self) -> int:
        return len(self.roots)

    def __getitem__(self, index: Ints | Mask | slice) -> TreeBuilder:
        return self.with_roots(self.roots[index])

    def __add__(self, other: Operand) -> TreeBuilder:
        return self.apply_operator(builtin.add, other)

    def __sub__(self, other: Operand) -> TreeBuilder:
        if not isinstance(other, TreeBuilder):
            return self + -other
        return self.apply_operator(builtin.sub, other) if builtin.sub in self.operators else self + -1.0 * other

    def __mul__(self, other: Operand) -> TreeBuilder:
        return self.apply_operator(builtin.mul, other)

    def __rmul__(self, other: Operand) -> TreeBuilder:
        return self.broadcast_operand(other) * self

    def __truediv__(self, other: Operand) -> TreeBuilder:
        return self.apply_operator(builtin.div, other)

    def __rtruediv__(self, other: Operand) -> TreeBuilder:
        return self.broadcast_operand(other) / self

    def __pow__(self, exponent: Floats | float) -> TreeBuilder:
        return self.apply_operator(builtin.pow, exponent)
