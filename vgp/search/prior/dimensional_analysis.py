"""Dimensional analysis of a formula: its consistency, and the units of its constants."""

from functools import cache, partial
from typing import NamedTuple

import numpy as np

from vgp.arrays import Floats
from vgp.expressions.postfix import Tree, Variable, fold_tree
from vgp.operators import Operator, builtin
from vgp.operators.custom import PROBE_VALUES
from vgp.search.prior.units import UnitSpace


class _DimensionError(Exception):
    """A subtree has the wrong dimensions, and strict units forbid a constant that would convert them."""


class _UnitRule(NamedTuple):
    """How the unit of an operator's result depends on the units of its arguments."""

    degrees: tuple[float | None, ...]  # the exponent of each argument's unit; None if it must be dimensionless
    needs_equal_units: bool = False  # if so, `degrees` has one entry, for the common unit


class _TypedTree(NamedTuple):
    """A subtree annotated with its unit."""

    nodes: Tree
    unit: Floats  # assuming that constants are dimensionless wherever possible
    has_free_unit: bool  # whether a constant in it can absorb any change of `unit`
    value: float | None = None  # None if it contains a variable
    rule: _UnitRule = _UnitRule(())
    arguments: tuple[_TypedTree, ...] = ()


def make_consistent(space: UnitSpace, tree: Tree) -> Tree | None:
    """Make a formula dimensionally consistent by inserting a factor of 1 wherever a constant must carry a unit.

    Parameters
    ----------
    space : UnitSpace
        The units of the columns and of the target.
    tree : Tree
        The formula in postfix order.

    Returns
    -------
    Tree or None
        The consistent formula, or None if `space` is strict and the formula needs a dimensional constant.
    """
    try:
        return _annotate_tree(space, tree).nodes
    except _DimensionError:
        return None


def infer_constant_units(space: UnitSpace, tree: Tree) -> list[str]:
    """Return the unit of each constant in the consistent formula `tree`, from left to right; "" if dimensionless."""
    units, stack = [], [(_annotate_tree(space, tree), space.target)]
    while stack:
        subtree, required_unit = stack.pop()
        if isinstance(subtree.nodes[-1], float):
            units.append(space.format_unit(required_unit))
        argument_units = _infer_argument_units(space, subtree, required_unit)
        stack += reversed(list(zip(subtree.arguments, argument_units, strict=True)))
    return units


@np.errstate(all="ignore")
def _annotate_tree(space: UnitSpace, tree: Tree) -> _TypedTree:
    def annotate_variable(column: int) -> _TypedTree:
        return _TypedTree((Variable(column),), space.columns[column], False)

    root = fold_tree(tree, annotate_variable, partial(_annotate_constant, space), partial(_annotate_operation, space))
    return _convert_unit(space, root, space.target)


def _annotate_constant(space: UnitSpace, value: float) -> _TypedTree:
    return _TypedTree((value,), space.dimensionless, True, value)


def _convert_unit(space: UnitSpace, subtree: _TypedTree, unit: Floats) -> _TypedTree:
    """Give `subtree` the `unit`. Under strict units a constant may only convert within a dimension, as from km to m."""
    if space.strict and not space.is_dimensionless(subtree.unit - unit):
        raise _DimensionError
    if subtree.has_free_unit or space.is_one(subtree.unit - unit):
        return subtree
    return _annotate_operation(space, builtin.mul, _annotate_constant(space, 1.0), subtree)


def _annotate_operation(space: UnitSpace, operator: Operator, *arguments: _TypedTree) -> _TypedTree:
    exponent = arguments[-1].value if operator is builtin.pow else None
    rule = _infer_unit_rule(operator) if exponent is None else _UnitRule((exponent, None))
    if rule.needs_equal_units:
        reference = min(arguments, key=lambda argument: (argument.has_free_unit, argument.value is not None))
        arguments = tuple(_convert_unit(space, argument, reference.unit) for argument in arguments)
        unit, has_free_unit = reference.unit * (rule.degrees[0] or 0), reference.has_free_unit and bool(rule.degrees[0])
    else:
        pairs = list(zip(arguments, rule.degrees, strict=True))
        unit = sum((argument.unit * degree for argument, degree in pairs if degree), space.dimensionless)
        has_free_unit = any(argument.has_free_unit for argument, degree in pairs if degree)
        arguments = tuple(_convert_unit(space, a, space.dimensionless) if degree is None else a for a, degree in pairs)
    values = [argument.value for argument in arguments]
    value = None if None in values else float(operator.function(np, *map(np.float64, values)))
    nodes = sum((argument.nodes for argument in arguments), ())
    return _TypedTree((*nodes, operator), unit, has_free_unit, value, rule, arguments)


def _infer_argument_units(space: UnitSpace, subtree: _TypedTree, required_unit: Floats) -> list[Floats]:
    degrees, arguments = subtree.rule.degrees, subtree.arguments
    if subtree.rule.needs_equal_units:
        reference = min(arguments, key=lambda argument: argument.has_free_unit)
        return [required_unit / degrees[0] if degrees[0] and subtree.has_free_unit else reference.unit] * len(arguments)
    units = [space.dimensionless if degree is None else a.unit for a, degree in zip(arguments, degrees, strict=True)]
    if free_indices := [index for index, argument in enumerate(arguments) if argument.has_free_unit and degrees[index]]:
        index = min(free_indices, key=lambda index: len(arguments[index].nodes))  # prefer a lone coefficient
        units[index] = units[index] + (required_unit - subtree.unit) / (degrees[index] or 1)
    return units


@cache
def _infer_unit_rule(operator: Operator) -> _UnitRule:
    """Infer the rule numerically, so that a custom operator need not declare one."""
    degrees = tuple(_estimate_degree(operator, is_scaled) for is_scaled in np.eye(operator.arity))
    joint_degree = _estimate_degree(operator, np.ones(operator.arity))
    if None in degrees and joint_degree is not None:
        return _UnitRule((joint_degree,), needs_equal_units=True)
    return _UnitRule(degrees)


@np.errstate(all="ignore")
def _estimate_degree(operator: Operator, is_scaled: Floats) -> float | None:
    """Return the degree of homogeneity of `operator` in the arguments where `is_scaled` is 1, or None if none."""
    arguments = np.meshgrid(*[PROBE_VALUES * (1 + index / 7) for index in range(operator.arity)])
    original = operator.function(np, *arguments)
    scaled = operator.function(np, *(argument * 8**flag for argument, flag in zip(arguments, is_scaled, strict=True)))
    ratios = (scaled / original)[np.isfinite(original) & (original != 0)]
    degree = float(np.round(60 * np.log(np.median(ratios)) / np.log(8)) / 60) if len(ratios) else 0.0
    return degree if np.allclose(scaled, original * 8**degree, rtol=1e-9, atol=0, equal_nan=True) else None
