"""Parsing and printing."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from random_trees import BUILTIN_OPERATORS

import vgp
from vgp import Expression, InputError, Population
from vgp.expressions import Variable

SPECIAL_NAMES = [
    "N",
    "E",
    "I",
    "pi",
    "gamma",
    "lambda",
    "sin",
    "flow rate",
    "Temp (°C)",
    "a`b",
    "`",
    "2",
    "1e5",
    "x²",
    "-",
    "inf",
]
names = st.lists(st.sampled_from(SPECIAL_NAMES) | st.text(min_size=1, max_size=4), min_size=2, max_size=2, unique=True)
numbers = st.floats(allow_nan=False, allow_infinity=False) | st.sampled_from([2.0, 3.0, -2.0, -0.0, 6.674e-11])
leaves = (numbers | st.builds(Variable, st.integers(0, 1))).map(lambda leaf: (leaf,))


def build_operation_strategy(subtrees):
    def join_operands(operator, first, second):
        return (*first, *(second if operator.arity == 2 else ()), operator)

    infix_operators = [
        operator for operator in BUILTIN_OPERATORS if operator.symbol or operator.name in ("neg", "square", "cube")
    ]
    return st.builds(
        join_operands, st.sampled_from(infix_operators) | st.sampled_from(BUILTIN_OPERATORS), subtrees, subtrees
    )


@given(st.lists(st.recursive(leaves, build_operation_strategy, max_leaves=8), min_size=2, max_size=2), names)
def test_printed_text_parses_back_to_the_same_nodes(trees, names):
    for nodes in trees:
        text = str(Expression(nodes, tuple(names)))
        assert repr(Expression.parse(text, names).nodes) == repr(nodes), text


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("-x**2", -9),
        ("2**-x", 1 / 8),
        ("2^x^2", 512),
        ("1 - x - 1", -3),
        ("12/x/2", 2),
        ("-2**2", -4),
        ("2*-x + +1", -5),
    ],
)
def test_precedence_matches_python(text, value):
    assert Expression.parse(text, ["x"])([[3], [3]]).tolist() == [value, value]


@pytest.mark.parametrize(
    "text", ["", "x +", "(x", "x)", "sin(x, x)", "min(x)", "x x", "y", "f(x)", "1e999", "x; x", "`x"]
)
def test_invalid_text_is_rejected(text):
    with pytest.raises(InputError, match="Cannot read the formula"):
        Expression.parse(text, ["x"])


def test_error_suggests_backticks_in_valid_syntax():
    with pytest.raises(InputError, match="in backticks, as `a``b c`"):
        Expression.parse("2*a`b c", ["a`b c"])


def test_depth_200_parses_prints_and_evaluates(backend):
    text, X = "sin(" * 200 + "x" + ")" * 200, np.array([[0.5], [2.0]])
    expected = X[:, 0]
    for _ in range(200):
        expected = np.sin(expected)
    trees = Population.parse([text], ["x"])
    assert str(trees[0]) == text
    np.testing.assert_allclose([trees[0](X), *backend.to_host(vgp.evaluate(trees, X, backend=backend))], [expected] * 2)


def test_nesting_beyond_max_depth_is_rejected():
    with pytest.raises(InputError, match="levels deep"):
        Expression.parse("sin(" * 20_000 + "x" + ")" * 20_000)
