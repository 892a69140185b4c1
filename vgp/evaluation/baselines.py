"""Chu & Nguyen's three evaluators, as baselines for benchmarks. Each evaluates one tree at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from vgp.arrays import Array, Floats, Ints
from vgp.errors import require
from vgp.evaluation.context import ExecutionContext
from vgp.evaluation.objective import Objective
from vgp.expressions import Population, Store
from vgp.expressions.postfix import fold_tree
from vgp.operators import ARITY, CONSTANT, VARIABLE, Operator

_MAX_CACHE_BYTES = 1 << 31  # for one generation; the values of further trees are not cached


class BaselineEvaluator(ABC):
    def __init__(self, context: ExecutionContext, X: Floats) -> None:
        require(context.backend.name == "numpy", "The baseline evaluators need backend=numpy.")
        self.context, self.columns = context, np.ascontiguousarray(X.T, context.dtype)

    @np.errstate(all="ignore")
    def compute_losses(self, trees: Population, objective: Objective, parents: Ints | None = None) -> Floats:
        """`parents` has shape (trees, 2): the indices of each tree's parents in the population of the last call."""
        context, means = self.context, np.empty(len(trees), self.context.host_dtype)
        loss_kernel = context.backend.build_kernel(objective.loss.function, 2, context.dtype)
        target, weights = context.to_device(objective.target), context.to_device(objective.weights.copy())
        losses = np.empty_like(target)
        for tree, values in enumerate(self.compute_values(trees, parents)):
            context.poll()
            loss_kernel(values, target, losses)
            means[tree] = np.vecdot(losses, weights)
        return objective.convert_means_to_losses(means)

    @abstractmethod
    def compute_values(self, trees: Population, parents: Ints | None) -> Iterator[Array]: ...


class StandardEvaluator(BaselineEvaluator):
    """Their Algorithms 1 and 2: for each row, a recursive walk of the tree on scalars."""

    def compute_values(self, trees: Population, parents: Ints | None) -> Iterator[Array]:
        scalar, rows = self.context.dtype, [tuple(row) for row in self.columns.T]
        # NumPy's scalars overflow and divide by zero as its arrays do. Its `where` would take longer than a whole node.
        xp = SimpleNamespace(**vars(np) | {"where": lambda condition, a, b: scalar(a if condition else b)})

        def evaluate_node(node: Any, row: tuple[Any, ...]) -> Any:
            if (kind := type(node)) is not tuple:
                return row[node] if kind is int else node
            if len(node) == 2:
                return node[0](xp, evaluate_node(node[1], row))
            return node[0](xp, evaluate_node(node[1], row), evaluate_node(node[2], row))

        for tree in trees:
            root = fold_tree(tree.nodes, int, scalar, lambda operator, *children: (operator.function, *children))
            yield np.array([evaluate_node(root, row) for row in rows], scalar)


class VectorizedEvaluator(BaselineEvaluator):
    """Their Algorithms 3 and 4: one array call for each node of each tree."""

    def compute_values(self, trees: Population, parents: Ints | None) -> Iterator[Array]:
        row_count, dtype, kernel = self.columns.shape[1], self.context.dtype, self.context.get_kernel
        make_constant = partial(np.full, row_count, dtype=dtype)

        def apply_operator(operator: Operator, *arguments: Array) -> Array:
            kernel(operator.code)(*arguments, result := np.empty(row_count, dtype))
            return result

        for tree in trees:
            yield fold_tree(tree.nodes, self.columns.__getitem__, make_constant, apply_operator)


class _Individual(NamedTuple):
    nodes: list[int]  # in postfix order, so that a subtree is a slice
    values: Array  # a row for each


class CachingEvaluator(BaselineEvaluator):
    """Each individual keeps every subtree's values. A child copies its parents', and computes only what is new."""

    _store: Store | None = None
    _generation: tuple[_Individual, ...] = ()

    def compute_values(self, trees: Population, parents: Ints | None) -> Iterator[Array]:
        previous = self._generation if trees.store is self._store else ()  # another store has other node indices
        generation, free_bytes = [], _MAX_CACHE_BYTES
        for tree, root in enumerate(trees.roots.tolist()):
            parent_indices = [] if parents is None else parents[tree].tolist()
            sources = [previous[index] for index in parent_indices if index < len(previous)]
            individual = _Individual([], self.context.empty(trees.store.size.item(root), self.columns.shape[1]))
            yield self._append_subtree(individual, trees.store, root, sources)
            if (free_bytes := free_bytes - individual.values.nbytes) >= 0:
                generation.append(individual)
        self._store, self._generation = trees.store, tuple(generation)

    def _append_subtree(self, child: _Individual, store: Store, node: int, parents: list[_Individual]) -> Array:
        """Append the subtree at `node` to `child`, and return its values."""
        nodes, values = child
        for parent in parents:
            if node in parent.nodes:
                stop, size = parent.nodes.index(node) + 1, store.size.item(node)
                values[len(nodes) : len(nodes) + size] = parent.values[stop - size : stop]
                nodes += parent.nodes[stop - size : stop]
                return values[len(nodes) - 1]
        if (code := store.code.item(node)) in (VARIABLE, CONSTANT):
            values[len(nodes)] = self.columns[node - 1] if code == VARIABLE else store.value[node]
        else:
            children = (store.left.item(node), store.right.item(node))[: ARITY.item(code)]
            arguments = [self._append_subtree(child, store, operand, parents) for operand in children]
            self.context.get_kernel(code)(*arguments, values[len(nodes)])
        nodes.append(node)
        return values[len(nodes) - 1]


BASELINES: dict[str, type[BaselineEvaluator]] = {
    "standard": StandardEvaluator,
    "caching": CachingEvaluator,
    "vectorized": VectorizedEvaluator,
}
