"""The right-hand sides of a system as functions of its variables and parameters."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from vgp.arrays import Floats
from vgp.expressions.postfix import Tree, Variable
from vgp.operators import builtin


@dataclass(frozen=True, eq=False)
class ParametricSystem:
    """One tree for each state. The leaf ``Variable(variable_count + j)`` is parameter ``j``, in any of the trees.

    Attributes
    ----------
    trees : tuple of Tree
    variable_count : int
        The number of states and controls.
    parameters : ndarray of shape (parameter_count,)
    leading_bounds : tuple of (float, float)
        The lower and upper bound of each of the first parameters. The others are unbounded.
    """

    trees: tuple[Tree, ...]
    variable_count: int
    parameters: Floats
    leading_bounds: tuple[tuple[float, float], ...] = ()

    @property
    def bounds(self) -> Floats:
        """The lower and the upper bounds of all parameters, of shape (2, parameter_count)."""
        padding = [(-np.inf, np.inf)] * (len(self.parameters) - len(self.leading_bounds))
        return np.reshape([*self.leading_bounds, *padding], (-1, 2)).T

    @classmethod
    def from_trees(
        cls, trees: Iterable[tuple[Tree, Iterable[int]]], variable_count: int, shared: Iterable[float] = ()
    ) -> Self:
        """Build a system from pairs of a tree and the node indices of the constants that become parameters.

        These follow the parameters that the trees already refer to, whose values are `shared`.
        """
        parametric_trees, parameters = [], list[Any](shared)
        for tree, indices in trees:
            nodes = list(tree)
            for index in indices:
                nodes[index] = Variable(variable_count + len(parameters))
                parameters.append(tree[index])
            parametric_trees.append(tuple(nodes))
        return cls(tuple(parametric_trees), variable_count, np.array(parameters, np.float64))

    def build_trees(self) -> list[Tree]:
        """Return the trees with the value of each parameter as a constant."""
        trees = []
        for tree in self.fix_parameters(dict(enumerate(self.parameters.tolist()))).trees:
            nodes = list[Any]()
            for node in tree:
                is_sign = node is builtin.neg and isinstance(nodes[-1], float)
                nodes.append(-nodes.pop() if is_sign else node)
            trees.append(tuple(nodes))
        return trees

    def fix_parameters(self, values: Mapping[int, float]) -> Self:
        """Return the system in which the parameters with the indices in `values` are those constants."""
        free = [index for index in range(len(self.parameters)) if index not in values]
        leaves: dict[Any, Any] = {Variable(self.variable_count + index): value for index, value in values.items()}
        for new_index, index in enumerate(free):
            leaves[Variable(self.variable_count + index)] = Variable(self.variable_count + new_index)
        trees = tuple(tuple(leaves.get(node, node) for node in tree) for tree in self.trees)
        return replace(self, trees=trees, parameters=self.parameters[free])
