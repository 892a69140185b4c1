"""Expression trees as tuples of nodes in postfix order, which can be traversed without recursion."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from vgp.arrays import Floats
from vgp.operators import Operator


class Variable(NamedTuple):
    """A leaf that reads one input column.

    Attributes
    ----------
    column : int
        The zero-based column index.
    """

    column: int


type Node = Operator | Variable | float
type Tree = tuple[Node, ...]


def fold_tree[T](
    nodes: Iterable[Node], on_variable: Callable[[int], T], on_constant: Callable[[float], T], apply: Callable[..., T]
) -> T:
    """Reduce a tree bottom-up.

    Parameters
    ----------
    nodes : iterable of Node
        The tree in postfix order.
    on_variable : callable
        Maps a column index to a value.
    on_constant : callable
        Maps a constant to a value.
    apply : callable
        ``apply(operator, *values)`` maps an operator and the values of its children to a value.

    Returns
    -------
    object
        The value of the root.
    """
    stack: list[T] = []
    for node in nodes:
        if isinstance(node, Operator):
            stack[-node.arity :] = [apply(node, *stack[-node.arity :])]
        else:
            stack.append(on_variable(node.column) if isinstance(node, Variable) else on_constant(node))
    return stack[0]


def compute_depth(nodes: Iterable[Node]) -> int:
    """Return the number of edges on the longest path from the root to a leaf."""
    return fold_tree(nodes, lambda _: 0, lambda _: 0, lambda _, *child_depths: 1 + max(child_depths))


def find_used_columns(*trees: Iterable[Node]) -> list[int]:
    """Return the sorted indices of the columns that occur in any of `trees`."""
    return sorted({node.column for nodes in trees for node in nodes if isinstance(node, Variable)})


def renumber_variables(tree: Tree, new_columns: Sequence[int] | Mapping[int, int]) -> Tree:
    """Return `tree` with the variable of each column ``i`` replaced by that of ``new_columns[i]``."""
    return tuple(Variable(new_columns[node.column]) if isinstance(node, Variable) else node for node in tree)


def get_constants(tree: Tree) -> Floats:
    """Return the constants of `tree` from left to right, which is their order in the printed formula."""
    return np.array([node for node in tree if isinstance(node, float)])


def replace_constants(tree: Tree, values: Floats) -> Tree:
    """Return `tree` with its constants replaced by `values`, from left to right."""
    remaining = iter(values.tolist())
    return tuple(next(remaining) if isinstance(node, float) else node for node in tree)


def enumerate_constants(tree: Tree) -> Tree:
    """Return `tree` with each constant replaced by its index, which identifies it after insertion into a `Store`."""
    return replace_constants(tree, np.arange(len(get_constants(tree)), dtype=float))


def round_to_digits(values: Floats, digits: int) -> Floats:
    """Return `values` rounded to `digits` significant decimal digits."""
    return np.array([float(f"{value:.{digits}g}") for value in values.tolist()])
