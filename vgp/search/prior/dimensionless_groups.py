"""Nondimensionalization by the Buckingham pi theorem."""

from collections.abc import Collection
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np

from vgp.arrays import Floats, Mask
from vgp.expressions.polynomials import PolynomialWriter, make_monomial
from vgp.expressions.postfix import Tree, Variable
from vgp.operators import Operator, builtin
from vgp.search.prior.units import UnitSpace

_MAX_BASIS_COUNT = 500  # sets of repeating variables to try
_ZERO_CROSSING_PENALTY = 10  # per repeating variable that reaches zero, in units of one exponent


class Nondimensionalization(NamedTuple):
    """The decomposition ``target = factor * f(*groups)``.

    Attributes
    ----------
    factor : Tree
        A monomial in the columns that has the target's dimensions.
    groups : list of Tree
        Independent dimensionless monomials.
    """

    factor: Tree
    groups: list[Tree]

    def substitute_groups(self, tree: Tree) -> Tree:
        """Return ``factor * tree(*groups)``, a formula in the original columns."""
        groups = self.groups or [(1.0,)]
        nodes = tuple(n for node in tree for n in (groups[node.column] if isinstance(node, Variable) else (node,)))
        return nodes if self.factor == (1.0,) else (*nodes, *self.factor, builtin.mul)


def spans_target_dimensions(space: UnitSpace) -> bool:
    """Return whether some product of powers of the columns has the target's dimensions."""
    dimensions = np.vstack((space.columns, space.target)) @ space.dimension_matrix
    return _compute_rank(dimensions) == _compute_rank(dimensions[:-1])


def find_dimensionless_groups(
    space: UnitSpace, X: Floats, operators: Collection[Operator]
) -> Nondimensionalization | None:
    """Find the nondimensionalization with the smallest exponents, by the method of repeating variables.

    Parameters
    ----------
    space : UnitSpace
        The units of the columns and of the target.
    X : ndarray of shape (row_count, column_count)
        The rows on which the factor and the groups must be finite.
    operators : collection of Operator
        The operators that the factor and the groups may contain.

    Returns
    -------
    Nondimensionalization or None
        None if no choice of repeating variables meets these conditions.
    """
    if not spans_target_dimensions(space):
        return None
    dimensions = np.vstack((space.columns, space.target)) @ space.dimension_matrix
    has_zero, has_negative = (X == 0).any(axis=0), (X < 0).any(axis=0)
    reaches_zero = has_zero | (has_negative & (X > 0).any(axis=0))
    columns = [column for column in np.argsort(reaches_zero, kind="stable").tolist() if dimensions[column].any()]
    # Of columns with equal dimensions, only the first is a candidate repeating variable.
    columns = sorted({dimensions[column].tobytes(): column for column in reversed(columns)}.values())
    candidates = []
    for basis in map(list, islice(combinations(columns, _compute_rank(dimensions)), _MAX_BASIS_COUNT)):
        if _compute_rank(dimensions[basis]) == len(basis):
            exponents = _compute_exponents(dimensions, basis, has_zero)
            is_fractional = exponents % 1 != 0
            if not ((exponents < 0) & has_zero).any() and not (is_fractional & has_negative).any():
                penalty = _ZERO_CROSSING_PENALTY * reaches_zero[basis].sum()
                candidates.append((np.abs(exponents).sum() + is_fractional.sum() + penalty, exponents))
    for _, exponents in sorted(candidates, key=lambda candidate: candidate[0]):
        factor, *groups = trees = [_build_monomial(row, operators) for row in exponents]
        if all(node in operators for tree in trees for node in tree if isinstance(node, Operator)):
            return Nondimensionalization(factor, groups)
    return None


def _compute_rank(matrix: Floats) -> int:
    return int(np.linalg.matrix_rank(matrix)) if matrix.size else 0


def _compute_exponents(dimensions: Floats, basis: list[int], has_zero: Mask) -> Floats:
    """Return the exponents of the columns: one row for the factor, then one group per column outside `basis`."""
    coordinates = np.zeros((len(dimensions), len(dimensions) - 1))
    coordinates[:, basis] = np.round(60 * dimensions @ np.linalg.pinv(dimensions[basis])) / 60
    groups = np.delete(np.eye(len(has_zero)) - coordinates[:-1], basis, axis=0)
    groups[(groups % 1 == 0.5).any(axis=1)] *= 2
    groups[((groups < 0) & has_zero).any(axis=1)] *= -1
    return np.vstack((coordinates[-1], groups))


def _build_monomial(exponents: Floats, operators: Collection[Operator]) -> Tree:
    monomial = make_monomial(((Variable(column),), exponent) for column, exponent in enumerate(exponents.tolist()))
    division = builtin.div if builtin.div in operators else builtin.pdiv
    nodes = PolynomialWriter(operators, False).write_product(1.0, monomial)
    return tuple(division if node is builtin.div else node for node in nodes)
