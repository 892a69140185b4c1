import numpy as np
import pytest

from vgp import Expression
from vgp.tasks.formula_set import FormulaSet

FORMULAS = tuple(Expression.parse(text, ["x"]) for text in ("x + 1", "1/x"))


def test_fallback_replaces_only_values_that_are_not_finite_and_is_reported():
    formula_set, messages = FormulaSet(FORMULAS, (7.0, 0.25)), []
    assert formula_set(np.array([[2.0]]), messages.append).tolist() == [[3, 0.5]]
    assert not messages
    assert formula_set(np.array([[2.0], [0.0]]), messages.append).tolist() == [[3, 0.5], [1, 0.25]]
    assert messages == ["Formula 2 is not finite on 1 row; using its fallback value 0.25."]


@pytest.mark.parametrize(("formulas", "fallbacks"), [((), ()), (FORMULAS, (1.0,)), (FORMULAS, (1.0, np.nan))])
def test_each_formula_needs_a_finite_fallback(formulas, fallbacks):
    with pytest.raises(TypeError, match="finite value for each"):
        FormulaSet(formulas, fallbacks)
