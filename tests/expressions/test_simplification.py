"""Algebraic simplification."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from random_trees import BUILTIN_OPERATORS

from vgp import Expression
from vgp.expressions.simplification import simplify_tree
from vgp.operators import get_operator

NAMES = ["a", "b", "c"]
X = np.random.default_rng(0).uniform(0.5, 2, (20, 3))


def parse_and_simplify(text, operators=BUILTIN_OPERATORS):
    return Expression(simplify_tree(Expression.parse(text, NAMES).nodes, operators), tuple(NAMES))


@pytest.mark.parametrize(
    "text", ["sqrt(a*b)/a**2", "sqrt(a**2*b**2 + a**2*c)", "(a**3*b + c*a*b)**0.25", "(a**2)**0.25", "sqrt(a**6)"]
)
def test_a_root_is_not_distributed_over_signed_columns(text):
    formula, signed = Expression.parse(text, NAMES), X * [-1, -1, 1]
    simplified = Expression(simplify_tree(formula.nodes, BUILTIN_OPERATORS, signed_columns=[0, 1]), formula.names)
    np.testing.assert_allclose(simplified(signed), formula(signed), equal_nan=False)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2*a*(3*a)/b + 0*c", "6*a**2/b"),
        ("a + b - a", "b"),
        ("a*b + a*c", "a*(b + c)"),
        ("exp(2*log(a) - log(b))", "a**2/b"),
        ("exp(a)*exp(b)", "exp(a + b)"),
        ("log(exp(a)*(a + 2)/b)", "a + log((a + 2)/b)"),
        ("log(b/exp(a))", "log(b) - a"),
        ("((a - b)**2)**0.25", "sqrt(abs(a - b))"),
        ("sqrt(a**2)", "a"),
        ("0.5*(2*exp(a - 300))", "exp(a - 300)"),
        ("exp(1)*exp(a - 300)", "exp(a - 299)"),
        ("a**0.5*b**0.5", "sqrt(a*b)"),
        ("a**2 - 2*a*b + b**2 + c", "c + (a - b)**2"),
        ("1/(1 + 2/a)", "a/(a + 2)"),
        ("sin(a + pi/2)", "cos(a)"),
        ("b + sin(-a)", "b - sin(a)"),
    ],
)
def test_known_simplifications(text, expected):
    assert str(parse_and_simplify(text)) == expected


def test_powers_use_only_the_given_operators():
    assert str(parse_and_simplify("a**4/b**2", list(map(get_operator, "+*/")))).count("**") == 0


# Formulas that are positive for positive inputs, which is the domain where simplification preserves the value.
positive_formulas = st.recursive(
    st.sampled_from([*NAMES, "2", "0.3", "1"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from("+*/"), inner)
        | st.builds(
            str.format,
            st.sampled_from(
                ["sqrt({})", "({})**2", "({})**-1.5", "exp(-{})", "log(1 + {})", "(2 + sin(3 - {}))", "tanh({})"]
            ),
            inner,
        )
    ),
    max_leaves=10,
)


@given(positive_formulas, positive_formulas)
def test_simplification_preserves_the_value(first, second):
    text = f"{first} - {second}"
    np.testing.assert_allclose(parse_and_simplify(text)(X), Expression.parse(text, NAMES)(X), rtol=1e-8, atol=1e-9)
