"""Reduction of the number of variables, from the elasticities of an approximate formula.

If y = x**a * f(other variables), the elasticity d log y / d log x is the constant a. If x and z enter only as
x * z**b, their elasticities lie on a line of slope b. If they enter only as x + z or x - z, their partial derivatives
are equal or opposite, and that sum takes the place of both.
"""

from typing import NamedTuple

import numpy as np

from vgp.arrays import Floats, Ints
from vgp.expressions import Expression
from vgp.expressions.postfix import Tree, Variable
from vgp.operators import builtin as op

_SAMPLE_ROWS = 300
_RELATIVE_STEP = 1e-4
_SLOPES = np.array([1, -1, 2, -2, 0.5, -0.5, 3, -3])
_LINE_TOLERANCE = 0.25  # the median distance from a line, over the elasticity's median absolute deviation
_SUM_TOLERANCE = 0.05  # the median relative difference between two partial derivatives
_CONSTANT_TOLERANCE = 0.08  # the median distance from a constant of magnitude 1 or more


class VariableReduction(NamedTuple):
    """The hypothesis that the target is `factor` times a function of the `groups`."""

    factor: Tree
    groups: list[Tree]


def find_variable_reduction(formula: Expression, X: Floats, columns: Ints) -> VariableReduction:
    """Split `columns` into a factor and groups, which are monomials of columns and sums, by `formula` on `X`."""
    factor: Tree = (1.0,)
    groups: list[tuple[Floats, Tree]] = []  # each with the elasticities of its first variable
    for variable, elasticities in _estimate_elasticities(formula, X, columns):
        exponent = float(np.round(2 * np.median(elasticities)) / 2)
        if not np.median(np.abs(elasticities - exponent)) < _CONSTANT_TOLERANCE * min(1.0, abs(exponent) + 0.1):
            for index, (reference, group) in enumerate(groups):
                if line := _fit_round_line(reference, elasticities):
                    slope, exponent = line
                    groups[index] = reference, _multiply_by_power(group, variable, slope)
                    break
            else:
                exponent = 0.0
                groups.append((elasticities, variable))
        factor = _multiply_by_power(factor, variable, exponent)
    return VariableReduction(factor, [group for _, group in groups])


def _estimate_elasticities(formula: Expression, X: Floats, columns: Ints) -> list[tuple[Tree, Floats]]:
    """Return each column or sum of columns with its elasticities, where `formula` is largest and so most accurate."""
    X = X[:: max(1, len(X) // _SAMPLE_ROWS)]
    X = X[np.argsort(-np.abs(formula(X)), kind="stable")[: len(X) * 2 // 3]]
    perturbed = np.repeat(X[None], len(columns), axis=0)
    perturbed[np.arange(len(columns)), :, columns] *= 1 + _RELATIVE_STEP
    ratios = formula(perturbed.reshape(-1, X.shape[1])).reshape(len(columns), -1) / formula(X)
    gradients = np.nan_to_num((ratios - 1) / _RELATIVE_STEP / X[:, columns].T, posinf=0.0, neginf=0.0)
    sums: list[tuple[Tree, Floats]] = []  # each with the derivatives of log(formula) by its first column
    for column, derivatives in zip(columns.tolist(), gradients, strict=True):
        for index, (tree, reference) in enumerate(sums):
            sign = np.sign(np.median(derivatives / reference))
            if np.median(np.abs(derivatives / reference - sign)) < _SUM_TOLERANCE and sign:
                sums[index] = (*tree, Variable(column), op.add if sign > 0 else op.sub), reference
                break
        else:
            sums.append(((Variable(column),), derivatives))
    return [(tree, Expression(tree, formula.names)(X) * derivatives) for tree, derivatives in sums]


def _fit_round_line(x: Floats, y: Floats) -> tuple[float, float] | None:
    """Return a slope from `_SLOPES` and a half-integer intercept that fit `y` against `x`, or None."""
    offsets = y - _SLOPES[:, None] * x
    intercepts = np.round(2 * np.median(offsets, axis=1)) / 2
    errors = np.median(np.abs(offsets - intercepts[:, None]), axis=1)
    best, max_error = errors.argmin(), _LINE_TOLERANCE * np.median(np.abs(y - np.median(y)))
    return (float(_SLOPES[best]), float(intercepts[best])) if errors[best] < max_error else None


def _multiply_by_power(tree: Tree, base: Tree, exponent: float) -> Tree:
    return (*tree, *base, exponent, op.pow, op.mul) if exponent else tree
