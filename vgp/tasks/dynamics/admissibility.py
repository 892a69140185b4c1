"""The conditions that a delivered equation meets: the user's limits, and no pole on the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vgp.arrays import Floats
from vgp.expressions import Store
from vgp.expressions.postfix import Tree, fold_tree
from vgp.expressions.simplification import Simplifier, simplify_tree
from vgp.operators import Operator
from vgp.operators.intervals import UNBOUNDED, compute_bounds
from vgp.search.prior.constraints import ConstraintChecker

_MAX_BOXES = 300  # that are examined for one tree; if they do not exclude a pole, there is taken to be one


@dataclass(frozen=True, eq=False)
class EquationWriter:
    """Simplifies equations, and rejects those that are not admissible.

    Attributes
    ----------
    operators : frozenset of Operator
    max_size : int
    checker : ConstraintChecker or None
    paths : sequence of ndarray of shape (sample_count, variable_count)
        The samples of each trajectory. An equation must be bounded between consecutive ones.
    """

    operators: frozenset[Operator]
    max_size: int
    checker: ConstraintChecker | None
    paths: Sequence[Floats]

    def write_tree(self, tree: Tree) -> Tree | None:
        """Return `tree` as an expanded sum or, if only that is within the limits, factorized; or None."""
        expanded = Simplifier(self.operators, factorize=False)(tree)
        written = expanded if self._is_within_limits(expanded) else simplify_tree(tree, self.operators)
        is_admissible = (written is expanded or self._is_within_limits(written)) and not self.has_pole(written)
        return written if is_admissible else None

    def is_admissible(self, tree: Tree) -> bool:
        """Return whether `tree`, as it is written, is within the limits and has no pole."""
        return self._is_within_limits(tree) and not self.has_pole(tree)

    def has_pole(self, tree: Tree) -> bool:
        """Return whether interval arithmetic fails to bound `tree` along `paths`, on bisecting them down to steps."""
        if _is_bounded(tree, self._bounding_box):
            return False
        pending = list(self.paths)
        for _ in range(_MAX_BOXES + len(pending)):
            if not pending:
                return False
            if not _is_bounded(tree, _compute_box(path := pending.pop())):
                if len(path) <= 2:
                    return True
                pending += [path[: len(path) // 2 + 1], path[len(path) // 2 :]]
        return bool(pending)

    @cached_property
    def _bounding_box(self) -> Floats:
        return _compute_box(np.concatenate(list(map(_compute_box, self.paths))))

    def _is_within_limits(self, tree: Tree) -> bool:
        if len(tree) > self.max_size or any(isinstance(node, Operator) and node not in self.operators for node in tree):
            return False
        if self.checker is None:
            return True
        store = Store(self._bounding_box.shape[1])
        return bool(self.checker.check_trees(store, np.array([store.insert_tree(tree)]))[0])


def _compute_box(X: Floats) -> Floats:
    # Reducing a narrow array along axis 0 is many times slower than reducing each column.
    return np.array([(column.min(), column.max()) for column in X.T]).T


def _is_bounded(tree: Tree, box: Floats) -> bool:
    intervals = list(map(tuple, box.T.tolist()))
    return fold_tree(tree, intervals.__getitem__, lambda value: (value, value), compute_bounds) != UNBOUNDED
