import numpy as np
import pytest

from vgp import Expression
from vgp.tasks.dynamics.admissibility import EquationWriter

ANGLES = np.linspace(0, 2 * np.pi, 100)
CIRCLE = np.column_stack((np.cos(ANGLES), np.sin(ANGLES)))


@pytest.mark.parametrize(
    ("text", "expected"),
    [("1/(x + 2)", False), ("1/(x**2 + y**2)", False), ("1/(x - 0.123)", True), ("1/(x - y)", True), ("log(y)", True)],
)
def test_pole_is_found_between_samples_but_not_off_the_path(text, expected):
    writer = EquationWriter(frozenset(), 50, None, [CIRCLE])
    assert writer.has_pole(Expression.parse(text, ["x", "y"]).nodes) == expected
