"""Formulas with named constants."""

import numpy as np
import pytest

from vgp import Expression, InputError
from vgp.expressions.templates import FormulaTemplate

COLUMNS = ("t", "dose (mg)", "K")


def test_repeated_and_negated_constants_are_tied():
    template = FormulaTemplate.parse("a*exp(-k*t) + 2*a; k=0.5", COLUMNS)
    assert template.constant_names == ("a", "k")
    np.testing.assert_array_equal(template.initial_values, [np.nan, 0.5])
    tree = template.build_tree(np.array([3.0, 0.25]))
    assert str(Expression(tree, COLUMNS)) == "3*exp(-0.25*t) + 2*3"
    assert template.extract_values(tree).tolist() == [3.0, 0.25]


def test_template_from_tree_has_no_named_constants():
    tree = Expression.parse("2*t + 1", COLUMNS).nodes
    template = FormulaTemplate.from_tree(tree)
    assert template.build_tree(template.extract_values(tree)) == tree


def test_starting_value_makes_a_column_like_name_a_constant():
    assert FormulaTemplate.parse("dose*t; dose=1", COLUMNS).constant_names == ("dose",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a*dose + t", r"Did you mean `dose \(mg\)`"),
        ("a*`other name` + t", "no column named 'other name'"),
        ("y = a*t", "only the right side"),
        ("a*t; b=1", "not a constant"),
        ("a*t; a", "name=number"),
        ("a*t; a=inf", "not finite"),
        ("a*b", "none of the columns"),
    ],
)
def test_invalid_template_is_rejected(text, message):
    with pytest.raises(InputError, match=message):
        FormulaTemplate.parse(text, COLUMNS)


def test_subtree_values_match_numpy():
    template = FormulaTemplate.parse("2*a*sin(-b*t + 3*a) + c", ["t"])
    sine_index = [getattr(node, "name", "") for node in template.nodes].index("sin")
    argument, t = template.extract_subtree(sine_index - 1), np.linspace(1, 2, 5)
    assert argument.is_used.tolist() == [True, True, False]
    values = argument.compute_values(np.array([[1.0, 2, 3], [4, 5, 6]]), t[:, None])
    np.testing.assert_allclose(values, [3 - 2 * t, 12 - 5 * t])


def test_negated_constant_needs_no_column():
    assert FormulaTemplate.parse("-g", COLUMNS).build_tree(np.array([9.81])) == (-9.81,)
