import numpy as np
import pytest

from vgp import Expression, Units
from vgp.operators import get_operator
from vgp.search.prior.dimensionless_groups import find_dimensionless_groups
from vgp.search.prior.units import UnitSpace

NAMES = ("density", "speed", "diameter", "viscosity")
INPUT_UNITS = ["kg/m^3", "m/s", "m", "Pa*s"]
OPERATORS = [get_operator(name) for name in ("*", "/", "**", "square", "sqrt")]
X = np.random.default_rng(0).uniform(1, 2, (20, 4))


def find_groups(X, target_unit="N", operators=OPERATORS):
    return find_dimensionless_groups(UnitSpace(Units(INPUT_UNITS, target_unit), NAMES), X, operators)


def test_drag_force_is_a_force_times_a_function_of_the_reynolds_number():
    transform = find_groups(X)
    factor, group = (Expression(tree, NAMES) for tree in (transform.factor, *transform.groups))
    reynolds_number = X[:, :3].prod(axis=1) / X[:, 3]
    assert np.allclose(group(X), reynolds_number) or np.allclose(group(X), 1 / reynolds_number)
    mass, length, time = 2, 3, 5
    converted = X * [mass / length**3, length / time, length, mass / length / time]
    np.testing.assert_allclose(factor(converted), factor(X) * mass * length / time**2)
    formula = Expression(transform.substitute_groups(Expression.parse("sin(g) + 1", ["g"]).nodes), NAMES)
    np.testing.assert_allclose(formula(X), factor(X) * (np.sin(group(X)) + 1))


@pytest.mark.parametrize("column", range(4))
def test_column_with_a_zero_is_not_a_divisor(column):
    inputs = X.copy()
    inputs[0, column] = 0
    transform = find_groups(inputs)
    assert np.isfinite([Expression(tree, NAMES)(inputs) for tree in (transform.factor, *transform.groups)]).all()


def test_unreachable_target_unit_or_missing_operator_gives_none():
    assert find_groups(X, target_unit="K") is None
    assert find_groups(X, operators=[get_operator("*")]) is None
