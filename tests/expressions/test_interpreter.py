"""Evaluation of a single Expression."""

import pickle

import numpy as np
import pytest
from random_trees import (
    make_inputs,
    make_population,
    make_tree_generator,
    parse_formula,
)

from vgp.expressions.postfix import fold_tree


def evaluate_definitions(formula, X):
    with np.errstate(all="ignore"):
        columns = np.ascontiguousarray(X.T, np.float64)
        values = fold_tree(
            formula.nodes, columns.__getitem__, np.float64, lambda node, *arguments: node.function(np, *arguments)
        )
    return np.broadcast_to(values, len(X))


@pytest.mark.parametrize("row_count", [0, 1, 2, 300, 8193, 16_385])
def test_call_is_bit_identical_to_the_operator_definitions(row_count):
    X = make_inputs(row_count, row_count)
    for formula in make_population(make_tree_generator(row_count), 150):
        np.testing.assert_array_equal(formula(X), evaluate_definitions(formula, X), str(formula), strict=True)


def test_single_row_is_bit_identical_to_a_batch():
    X = make_inputs(0, 30, edge_fraction=0)
    for formula in make_population(make_tree_generator(0), 150):
        np.testing.assert_array_equal([formula(row[None])[0] for row in X], formula(X), str(formula))


@pytest.mark.parametrize("row_count", [1, 5])
def test_call_returns_a_new_float64_array(row_count):
    X = make_inputs(0, row_count, edge_fraction=0).astype(np.float32)
    np.testing.assert_array_equal(parse_formula("a/b")(X), X[:, 0].astype(float) / X[:, 1], strict=True)
    X = X.astype(float)
    assert not np.shares_memory(parse_formula("a")(X), X)


def test_expression_pickles_after_a_call():
    formula = parse_formula("a**2 + b")
    formula(make_inputs(0, 5))
    assert pickle.loads(pickle.dumps(formula)) == formula
