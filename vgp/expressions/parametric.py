"""Formulas whose constants are parameters: variables that follow the columns, so that each row can have its values."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from vgp.arrays import Floats
from vgp.expressions.expression import Expression
from vgp.expressions.postfix import Node, Tree, Variable, get_constants, renumber_variables
from vgp.expressions.templates import FormulaTemplate
from vgp.operators import Operator, builtin


def name_parameters(tree: Tree, columns: tuple[str, ...]) -> tuple[Expression, list[int]]:
    """Return `tree` with its parameters named c1, c2, ... in printed order, and the former index of each of them."""
    first = len(columns)
    used = list(dict.fromkeys(node.column for node in tree if isinstance(node, Variable) and node.column >= first))
    prefix = next(text for text in ("c" + "_" * n for n in count()) if not _is_prefix_taken(text, columns))
    new_columns = dict(enumerate(range(first))) | {column: first + index for index, column in enumerate(used)}
    names = (*columns, *(f"{prefix}{index + 1}" for index in range(len(used))))
    return Expression(renumber_variables(tree, new_columns), names), [column - first for column in used]


def extract_parameters(tree: Tree, first_column: int, is_parameter: Callable[[float], object]) -> tuple[Tree, Floats]:
    """Replace the literals that satisfy `is_parameter` by variables from `first_column` on, and return their values."""
    indices = [index for index, node in enumerate(tree) if isinstance(node, float) and is_parameter(node)]
    variables = {index: Variable(column) for column, index in enumerate(indices, first_column)}
    nodes = tuple(variables.get(index, node) for index, node in enumerate(tree))
    return nodes, np.array([tree[index] for index in indices], np.float64)


def substitute_parameters(tree: Tree, first_column: int, values: Sequence[float | None] | Floats) -> Tree:
    """Replace each parameter by its value, unless that is None. A negated value becomes one literal."""
    nodes: list[Node] = []
    for node in tree:
        value = (
            values[node.column - first_column] if isinstance(node, Variable) and node.column >= first_column else None
        )
        if node is builtin.neg and isinstance(nodes[-1], float):
            nodes[-1] = -nodes[-1]
        else:
            nodes.append(node if value is None else float(value))
    return tuple(nodes)


def convert_template(template: FormulaTemplate, columns: tuple[str, ...]) -> Expression:
    """Return `template` with its named constants as parameters."""
    nodes, tie_rows = list[Node](), iter(template.tie_matrix)
    for node in template.nodes:
        if isinstance(node, float) and (ties := next(tie_rows)).any():
            nodes += [Variable(len(columns) + int(np.abs(ties).argmax())), *[builtin.neg] * int(ties.sum() < 0)]
        else:
            nodes.append(node)
    return Expression(tuple(nodes), (*columns, *template.constant_names))


def build_template(formula: Expression, first_column: int) -> FormulaTemplate:
    """Return `formula` with its parameters as named constants. This is the inverse of `convert_template`."""
    names = formula.names[first_column:]
    unit_values = np.eye(len(names) + 1, len(names), -1)  # all 0, and then each constant 1 in turn
    trees = [substitute_parameters(formula.nodes, first_column, values) for values in unit_values]
    literals = np.array(list(map(get_constants, trees)))
    return replace(FormulaTemplate.from_tree(trees[0]), constant_names=names, tie_matrix=(literals[1:] - literals[0]).T)


def find_subtree_starts(tree: Tree) -> list[int]:
    """Return, for each node, the index of the first node of its subtree."""
    starts: list[int] = []
    for index, node in enumerate(tree):
        start = index
        for _ in range(getattr(node, "arity", 0)):
            start = starts[start - 1]
        starts.append(start)
    return starts


def compute_node_values(tree: Tree, variables: Sequence[Any]) -> tuple[list[Any], list[list[int]]]:
    """Return the value and the child indices of each node, given an array or a number for each variable."""
    values, children, stack = list[Any](), list[list[int]](), list[int]()
    for index, node in enumerate(tree):
        if isinstance(node, Operator):
            children.append(stack[-node.arity :])
            stack[-node.arity :] = [index]
            values.append(node.function(np, *[values[child] for child in children[-1]]))
        else:
            children.append([])
            stack.append(index)
            values.append(variables[node.column] if isinstance(node, Variable) else np.float64(node))
    return values, children


def compute_adjoints(tree: Tree, values: list[Any], children: list[list[int]]) -> list[Any]:
    """Return the derivative of the root with respect to each node, from the results of `compute_node_values`."""
    adjoints: list[Any] = [1.0] * len(tree)
    for index in reversed(range(len(tree))):
        if isinstance(node := tree[index], Operator):
            partials = node.partials(np, *[values[child] for child in children[index]], values[index])
            for child, partial in zip(children[index], partials, strict=True):
                adjoints[child] = adjoints[index] * partial
    return adjoints


def compute_jacobian(tree: Tree, variables: Sequence[Any], first_column: int, shape: tuple[int, ...]) -> Floats:
    """Return the derivative of `tree` by each parameter and then its value, each of `shape`.

    An undefined derivative, as that of 0**b, is 0.
    """
    values, children = compute_node_values(tree, variables)
    result = np.zeros((len(variables) - first_column + 1, *shape))
    for node, adjoint in zip(tree, compute_adjoints(tree, values, children), strict=True):
        if isinstance(node, Variable) and node.column >= first_column:
            result[node.column - first_column] += adjoint
    result[~np.isfinite(result)] = 0
    result[-1] = values[-1]
    return result


def _is_prefix_taken(prefix: str, columns: Sequence[str]) -> bool:
    return any(name.startswith(prefix) and name.removeprefix(prefix).isdigit() for name in columns)
