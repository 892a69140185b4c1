"""Coordinates for the named constants of a template, in which a fit does not depend on the origins of the columns.

In ``sin(w*t + p)`` with ``t`` near 1e9, a change of ``w`` is almost a change of ``p``. In an orthonormal basis of the
subexpression ``w*t + p`` on the data, the coordinates are its mean and its slope, wherever the origin of ``t`` lies.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from vgp.arrays import Floats, Ints, Mask
from vgp.expressions.postfix import find_used_columns, fold_tree, replace_constants
from vgp.expressions.templates import FormulaTemplate
from vgp.operators import Operator, builtin

_MIN_INDEPENDENT_FRACTION = 1e-14  # of a basis function that is orthogonal to the others


class AffineGroup(NamedTuple):
    """The nonlinear constants of a subexpression that is affine in them, such as ``w*t + p`` or ``1 + b*x``."""

    indices: Ints
    whitening: Floats  # maps orthonormal coordinates to the constants
    # The same for the constants and then the coefficient of the part without constants, if that is independent of them.
    homogeneous_whitening: Floats | None


@dataclass(frozen=True, eq=False)
class TemplateCoordinates:
    """The structure of a template's constants on the rows of a table."""

    template: FormulaTemplate  # multiplies by each constant of `is_reciprocal` where the original divides by it
    is_reciprocal: Mask
    is_linear: Mask  # `template` is jointly linear in these
    groups: tuple[AffineGroup, ...]

    @classmethod
    def from_template(cls, template: FormulaTemplate, X: Floats) -> TemplateCoordinates:
        template, is_reciprocal = _replace_divisors(template)
        is_linear = find_linear_constants(template)
        groups, is_assigned = [], is_linear.copy()
        for root_index in reversed(range(len(template.nodes))):  # a subtree precedes its own subtrees
            if is_assigned.all() or not isinstance(template.nodes[root_index], Operator):
                continue
            subtree = template.extract_subtree(root_index)
            is_used = subtree.is_used
            is_candidate = is_used.any() and not is_assigned[is_used].any() and find_used_columns(subtree.nodes)
            if is_candidate and _compute_degree(subtree, is_used) <= 1 and (group := _build_group(subtree, X)):
                groups.append(group)
                is_assigned |= is_used
        return cls(template, is_reciprocal, is_linear, tuple(groups))

    @np.errstate(all="ignore")
    def invert_divisors(self, values: Floats) -> Floats:
        """Convert constants of the original template to those of `template`, or back."""
        return np.where(self.is_reciprocal, np.nan_to_num(1 / values), values)

    def separate_bounded(self) -> TemplateCoordinates:
        """Return coordinates in which each bounded constant is nonlinear and has an axis of its own."""
        is_bounded = self.template.is_bounded
        groups = tuple(group for group in self.groups if not is_bounded[group.indices].any())
        return replace(self, is_linear=self.is_linear & ~is_bounded, groups=groups)

    def build_whitening_matrix(self) -> Floats:
        """Return the matrix that maps a step in orthonormal coordinates to a step of all constants."""
        matrix = np.eye(len(self.is_linear))
        for indices, whitening, _ in self.groups:
            matrix[np.ix_(indices, indices)] = whitening
        return matrix


def find_linear_constants(template: FormulaTemplate) -> Mask:
    """Return a mask of constants in which `template` is jointly linear."""
    is_linear = np.zeros(len(template.constant_names), bool)
    for index in range(len(is_linear)):
        is_linear[index] = True
        is_linear[index] = _compute_degree(template, is_linear) <= 1
    return is_linear


def _compute_degree(template: FormulaTemplate, is_selected: Mask) -> float:
    """Return the degree of `template` as a polynomial in the selected constants, or infinity if it is none."""

    def combine_degrees(operator: Operator, *degrees: float) -> float:
        if operator is builtin.mul:
            return sum(degrees)
        is_additive = operator in (builtin.add, builtin.sub, builtin.neg)
        preserves_degree = is_additive or (operator is builtin.div and not degrees[1])
        return max(degrees) if preserves_degree or not any(degrees) else math.inf

    degrees = replace_constants(template.nodes, np.abs(template.tie_matrix) @ is_selected)
    return fold_tree(degrees, lambda _: 0.0, float, combine_degrees)


def _replace_divisors(template: FormulaTemplate) -> tuple[FormulaTemplate, Mask]:
    """Rewrite ``x/c`` as ``x*c`` for each unbounded constant that occurs only as a divisor; also return their mask."""
    nodes, has_tie = list(template.nodes), template.tie_matrix != 0
    parent_indices = [index + 1 for index, node in enumerate(nodes) if isinstance(node, float)]
    is_divisor = np.array([nodes[index : index + 1] == [builtin.div] for index in parent_indices], bool)
    is_reciprocal = ~has_tie[~is_divisor].any(axis=0) & ~template.is_bounded
    for row in np.flatnonzero(has_tie[:, is_reciprocal].any(axis=1)):
        nodes[parent_indices[row]] = builtin.mul
    return replace(template, nodes=tuple(nodes)), is_reciprocal


def _build_group(subtree: FormulaTemplate, X: Floats) -> AffineGroup | None:
    indices = np.flatnonzero(subtree.is_used)
    # Imaginary constants separate each basis function from the part without constants, with no cancellation.
    values = subtree.compute_values(1j * np.eye(len(subtree.constant_names))[indices], X)
    if (whitening := _compute_whitening(values.imag)) is None:
        return None
    return AffineGroup(indices, whitening, _compute_whitening(np.vstack((values.imag, values.real[0]))))


@np.errstate(all="ignore")
def _compute_whitening(functions: Floats) -> Floats | None:
    """Return W such that the rows of ``W.T @ functions`` are orthogonal with a mean square of 1, if there is one.

    The flattest function comes first, so powers of a column become its orthogonal polynomials in ascending degree.
    """
    scales = np.abs(functions).max(axis=1)
    normalized = functions / scales[:, None]
    if len(functions) > functions.shape[1] or not np.isfinite(normalized).all():
        return None
    order = np.argsort(normalized.std(axis=1), kind="stable")
    factor = np.linalg.qr(normalized[order].T, mode="r") / math.sqrt(functions.shape[1])
    if np.abs(np.diagonal(factor)).min() < _MIN_INDEPENDENT_FRACTION:
        return None
    whitening: Floats = np.linalg.inv(factor)[np.argsort(order)] / scales[:, None]
    return whitening
