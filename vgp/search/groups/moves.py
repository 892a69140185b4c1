"""The neighborhood of a mixed-effects fit. Each function returns starts for `fit_mixed_model`."""

import math
from collections.abc import Collection, Iterator
from itertools import product

import numpy as np

from vgp.arrays import Floats
from vgp.expressions import Expression
from vgp.expressions.parametric import (
    compute_adjoints,
    compute_jacobian,
    compute_node_values,
    extract_parameters,
    find_subtree_starts,
    name_parameters,
    substitute_parameters,
)
from vgp.expressions.postfix import Tree, Variable, find_used_columns
from vgp.expressions.simplification import simplify_tree
from vgp.operators import Operator, builtin
from vgp.optimization.mixed_effects import GroupedRows, MarginalGrams, MixedFit, estimate_covariance
from vgp.optimization.rounding import is_simple_number, rank_roundings
from vgp.search.description_length import NATS_PER_NODE

CONSTANT_NATS = 2.0  # the penalty for a fitted constant, in addition to that for its node
_MAX_SCREENED_CELLS = 100_000  # insertions times rows
_MAX_SCREENED_GROUP_CELLS = 20_000  # insertions times groups times sets of variances
_INSERTION_MARGIN_NATS = 2.0

# Each replaces a subtree u, and equals u at the given value of its new constant c. x is a column.
_INSERTIONS = [
    (Expression.parse(text, ("u", "x", "c")).nodes, neutral_value)
    for neutral_value, texts in (
        (1.0, ("c*u", "u**c")),
        (0.0, ("u + c", "u + c*x", "u + c*square(x)", "u + c/x", "u + c*log(x)", "u + c*sqrt(x)")),
        (0.0, ("u*exp(c*x)", "u*x**c", "u/(1 + c*x)", "u*(1 + c*x)")),
    )
    for text in texts
]


def build_start(tree: Tree, names: tuple[str, ...], values: Floats, variances: Floats) -> MixedFit:
    """Return a start for `tree`, whose parameters have `values` and `variances`.

    Each literal that is not a simple number becomes one more shared constant, and unused constants are dropped.
    """
    tree, literals = extract_parameters(tree, len(names) + len(variances), lambda x: not is_simple_number(np.array(x)))
    formula, indices = name_parameters(tree, names)
    values = np.hstack((values, np.tile(literals, (len(values), 1))))
    return MixedFit(formula, values[:, indices], np.append(variances, np.zeros(len(literals)))[indices])


def simplify_fit(rows: GroupedRows, fit: MixedFit, operators: Collection[Operator]) -> MixedFit:
    """Merge the shared constants, and absorb those that only scale or shift a varying one."""
    names = _get_column_names(fit)
    shared = [None if variance else value for value, variance in zip(fit.values[0], fit.variances, strict=True)]
    tree = substitute_parameters(fit.formula.nodes, len(names), shared)
    expected = [tile.predict(fit.formula, fit.values[groups]) for groups, tile in rows.tiles]
    tolerances = [1e-9 * (np.abs(values) + np.median(np.abs(values))) for values in expected]

    def is_equivalent(other: MixedFit) -> bool:
        variables = (tile.list_variables(other.values[groups]) for groups, tile in rows.tiles)
        predictions = (compute_node_values(other.formula.nodes, each)[0][-1] for each in variables)
        return all(
            (np.abs(a - b) <= limit).all() for a, b, limit in zip(predictions, expected, tolerances, strict=True)
        )

    simplified = fit._replace(formula=Expression(simplify_tree(tree, operators), fit.formula.names))
    new_operators = {node for node in simplified.formula.nodes if isinstance(node, Operator)} - {*operators, *tree}
    if new_operators or not is_equivalent(simplified):  # the simplifier assumes positive bases
        return fit
    while absorbed := next(filter(is_equivalent, _list_absorptions(simplified)), None):
        simplified = absorbed
    return build_start(simplified.formula.nodes, names, simplified.values, simplified.variances)._replace(nats=fit.nats)


def propose_insertions(
    rng: np.random.Generator, rows: GroupedRows, fit: MixedFit, operators: Collection[Operator]
) -> Iterator[MixedFit]:
    """Yield the insertions of one constant that shorten the description of the linearized model, best first.

    The constant is shared, or it varies beside or in place of those that vary. The latter reparameterizes the formula.
    """
    tree, names, count = fit.formula.nodes, _get_column_names(fit), len(fit.variances)
    dropped = [fit.variances * (np.arange(count) != index) for index in np.flatnonzero(fit.variances)]
    variance_sets = np.array([fit.variances, *dropped, *[np.zeros(count)] * (len(dropped) > 1)])
    points = [
        (insertion, index, column)
        for insertion in _INSERTIONS
        if all(node in operators for node in insertion[0] if isinstance(node, Operator))
        for index, column in product(range(len(tree)), range(len(names) if Variable(1) in insertion[0] else 1))
    ]
    max_count = min(
        _MAX_SCREENED_CELLS // len(rows.y), _MAX_SCREENED_GROUP_CELLS // (len(variance_sets) * len(fit.values))
    )
    points = [points[index] for index in np.sort(rng.permutation(len(points))[: max(max_count, 50)])]
    node_values, children = compute_node_values(tree, rows.list_variables(fit.values))
    adjoints = compute_adjoints(tree, node_values, children)
    derivatives = [
        adjoints[index] * compute_jacobian(nodes, (node_values[index], rows.X[:, column], value), 2, rows.y.shape)[0]
        for (nodes, value), index, column in points
    ]
    if not points:
        return
    columns = rows.linearize(fit.formula, fit.values)
    columns = np.vstack((columns, np.nan_to_num(derivatives, posinf=0, neginf=0) * np.sqrt(rows.weights)))
    grams, squares = rows.compute_grams(columns, columns[: count + 1]), np.add.reduceat(columns.T**2, rows.starts)
    marginal = MarginalGrams.from_grams(fit, grams, squares, variance_sets)
    variances, nats = marginal.optimize_variances(
        rows, marginal.squares[..., count + 1 :].mT, marginal.grams[:, :, count + 1 :, -1].mT
    )
    nats[np.count_nonzero(variance_sets, axis=1) >= rows.max_varying_count] = np.inf
    nats = np.vstack((nats, _compute_shared_nats(rows, marginal)))
    nats += [CONSTANT_NATS + NATS_PER_NODE * (len(nodes) - 1) for (nodes, _), _, _ in points]
    best_sets, nats, starts = nats.argmin(axis=0), nats.min(axis=0), find_subtree_starts(tree)
    variance_sets, variances = np.vstack((variance_sets, fit.variances)), np.vstack((variances, np.zeros(len(points))))
    # Insertions at the factors of one product, or at the terms of one sum, are equivalent and have equal lengths.
    keys = np.column_stack((nats.round(4), [_INSERTIONS.index(point[0]) for point in points]))
    for point in np.unique(keys, axis=0, return_index=True)[1]:
        if not nats[point] < fit.nats + _INSERTION_MARGIN_NATS:
            return
        (nodes, value), index, column = points[point]
        leaves = tree[starts[index] : index + 1], (Variable(column),), (Variable(len(names) + count),)
        subtree = tuple(new for old in nodes for new in (leaves[old.column] if isinstance(old, Variable) else (old,)))
        values, kept_variances = fit.values, variance_sets[best_sets[point]]
        values = np.column_stack((np.where(kept_variances > 0, values, fit.means), np.full(len(values), value)))
        new_variances = np.append(kept_variances, variances[best_sets[point], point])
        yield build_start((*tree[: starts[index]], *subtree, *tree[index + 1 :]), names, values, new_variances)


def propose_roundings(rows: GroupedRows, fit: MixedFit) -> Iterator[MixedFit]:
    """Yield the fit with one shared constant fixed: at 1 if it is redundant, or at a round number within its error."""
    names, covariance, means = _get_column_names(fit), estimate_covariance(rows, fit), fit.means
    errors = np.sqrt(np.diagonal(covariance.means))
    unidentified: list[int] = np.flatnonzero(~covariance.is_identifiable).tolist()
    redundant = [(index, math.copysign(1, means[index]), 0.0) for index in unidentified]
    for index, value, _ in redundant[::-1] + rank_roundings(means, errors, NATS_PER_NODE):
        if not fit.variances[index] and fit.formula.size > 1:
            values = [value if other == index else None for other in range(len(errors))]
            tree = substitute_parameters(fit.formula.nodes, len(names), values)
            yield build_start(tree, names, fit.values, fit.variances)


def propose_deletions(rows: GroupedRows, fit: MixedFit) -> Iterator[MixedFit]:
    """Yield the fit with an operation replaced by its mean or by an operand, those with the smallest error first."""
    tree, names, starts = fit.formula.nodes, _get_column_names(fit), find_subtree_starts(fit.formula.nodes)
    variables = rows.list_variables(fit.values)
    node_values, children = compute_node_values(tree, variables)
    trees = [
        (*tree[: starts[index]], *subtree, *tree[index + 1 :])
        for index in range(len(tree))
        if children[index]
        for subtree in (
            *(tree[starts[child] : child + 1] for child in children[index]),
            *[(float(np.mean(node_values[index])),)] * (index < len(tree) - 1),
        )
    ]
    trees = [each for each in trees if min(find_used_columns(each), default=len(names)) < len(names)]
    errors = [rows.weights @ np.square(compute_node_values(each, variables)[0][-1] - rows.y) for each in trees]
    for index in np.argsort(errors, kind="stable")[: np.count_nonzero(np.isfinite(errors))]:
        yield build_start(trees[index], names, fit.values, fit.variances)


def propose_sharing(fit: MixedFit) -> Iterator[MixedFit]:
    """Yield the fit with one varying constant shared and a shared one varying, which single changes cannot reach."""
    for old, new in product(np.flatnonzero(fit.variances), np.flatnonzero(fit.variances == 0)):
        variances = fit.variances.copy()
        variances[[old, new]] = 0, variances[old] * np.square(fit.means[new] / fit.means[old])
        if np.isfinite(variances).all():
            yield MixedFit(fit.formula, np.where(variances > 0, fit.values, fit.means), variances)


def _get_column_names(fit: MixedFit) -> tuple[str, ...]:
    return fit.formula.names[: len(fit.formula.names) - len(fit.variances)]


def _list_absorptions(fit: MixedFit) -> Iterator[MixedFit]:
    """Yield the fit without one literal operand, and with a varying constant scaled or shifted by it instead."""
    tree, starts = fit.formula.nodes, find_subtree_starts(fit.formula.nodes)
    for parent, operator in enumerate(tree):
        is_product = operator in (builtin.mul, builtin.div)
        for child in (
            (parent - 1, starts[parent - 1] - 1) if is_product or operator in (builtin.add, builtin.sub) else ()
        ):
            if isinstance(literal := tree[child], float):
                nodes = (*tree[:child], *tree[child + 1 : parent], *tree[parent + 1 :])
                changes = [(literal, 0), (np.reciprocal(literal), 0)] if is_product else [(1, literal), (1, -literal)]
                for index, (factor, shift) in product(np.flatnonzero(fit.variances), changes):
                    values, variances = fit.values.copy(), fit.variances.copy()
                    values[:, index], variances[index] = (
                        values[:, index] * factor + shift,
                        variances[index] * factor * factor,
                    )
                    yield MixedFit(Expression(nodes, fit.formula.names), values, variances)


def _compute_shared_nats(rows: GroupedRows, marginal: MarginalGrams) -> Floats:
    """Return `MixedFit.nats` with each further column as a shared constant, under the first set of variances."""
    count, totals, squares = (
        marginal.grams.shape[-1] - 1,
        marginal.grams[0].sum(axis=0),
        marginal.squares[0].sum(axis=0),
    )
    scales = np.sqrt(np.abs(squares[:count])) + 1e-150
    inverse = np.linalg.pinv(
        np.nan_to_num(totals[:count, :count] / scales / scales[:, None], posinf=0, neginf=0), 1e-12, hermitian=True
    )
    overlaps = totals[count:, :count] / scales  # of the residual, and then of each further column
    remainders = squares[count:] - np.vecdot(overlaps @ inverse, overlaps)
    products = totals[count + 1 :, count] - overlaps[1:] @ inverse @ overlaps[0]
    gains = np.where(remainders[1:] > 1e-10 * squares[count + 1 :], np.square(products) / remainders[1:], 0)
    nats: Floats = rows.convert_to_nats(remainders[0] - gains) + marginal.nats[0]
    return np.where(np.isnan(nats), np.inf, nats)
