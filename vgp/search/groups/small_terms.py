"""Exhaustive search for one small term without fitted constants.

The offsets and amplitudes of the groups absorb much of a formula's error, so a long approximation that is found first
can hide a short formula from a local search.
"""

from collections.abc import Iterator

import numpy as np

from vgp.arrays import Floats
from vgp.expressions.postfix import Tree, Variable
from vgp.operators import Operator, builtin
from vgp.random_streams import sample_row_indices
from vgp.search.algorithm import Problem

_OPERATORS = (
    *(builtin.add, builtin.sub, builtin.mul, builtin.div),
    *(builtin.neg, builtin.square, builtin.sqrt, builtin.exp, builtin.log),
)
_SAMPLE_ROWS, _MAX_SIZE = 64, 8
_MAX_TERMS_PER_SIZE = 20_000  # before duplicates are removed

type _Level = tuple[list[Tree], Floats]  # the trees of one size, and their values


def find_small_terms(problem: Problem) -> list[Tree]:
    """Return, for each size, the tree t in the columns and 1 with which ``a*t + b`` fits best. The best comes first."""
    rows = sample_row_indices(len(problem.X), _SAMPLE_ROWS)
    weights = problem.objective.weights[rows] / problem.objective.weights[rows].sum()
    target, scored = problem.objective.target[rows], []
    for trees, values in _enumerate_terms(problem.X[rows], [each for each in _OPERATORS if each in problem.operators]):
        problem.deadline.raise_if_expired()
        centered = values - (values @ weights)[:, None]
        variances = np.square(centered) @ weights
        explained = np.square(centered @ (weights * (target - target @ weights))) / variances
        explained = np.where(np.isfinite(explained) & (variances > 1e-12 * np.square(values) @ weights), explained, 0)
        scored += [(explained.max(), trees[explained.argmax()])] if explained.any() else []
    return [tree for _, tree in sorted(scored, key=lambda pair: -pair[0])]


def _enumerate_terms(X: Floats, operators: list[Operator]) -> Iterator[_Level]:
    """Yield the finite trees of each size whose values differ from those of all earlier trees."""
    levels: list[_Level] = [([], np.empty((0, len(X))))]
    projection, seen = np.random.default_rng(0).random(len(X)), set[float]()
    trees: list[Tree] = [(1.0,), *((Variable(column),) for column in range(X.shape[1]))]
    blocks = [np.ones((1, len(X))), X.T]
    while True:
        values, indices = np.vstack(blocks), []
        for index, key in enumerate((np.asinh(values) @ projection).round(10).tolist()):
            if abs(key) < np.inf and key not in seen:
                seen.add(key)
                indices.append(index)
        levels.append(([trees[index] for index in indices], values[indices]))
        yield levels[-1]
        pairs = list(zip(levels[1:-1], reversed(levels[1:-1]), strict=True))  # whose sizes sum to the last size
        counts = {1: len(indices), 2: sum(len(left[0]) * len(right[0]) for left, right in pairs)}
        if len(levels) > _MAX_SIZE or sum(counts[operator.arity] for operator in operators) > _MAX_TERMS_PER_SIZE:
            return
        trees, blocks = [], [values[:0]]
        for operator in operators:
            if operator.arity == 1:
                trees += [(*tree, operator) for tree in levels[-1][0]]
                blocks.append(operator.function(np, levels[-1][1]))
            for (left_trees, left), (right_trees, right) in pairs if operator.arity == 2 else ():
                trees += [(*a, *b, operator) for a in left_trees for b in right_trees]
                blocks.append(operator.function(np, left[:, None], right).reshape(-1, len(X)))
