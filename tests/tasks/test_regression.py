import numpy as np
import pytest

from vgp import Expression, InputError, SymbolicRegressor
from vgp.tasks.regression import RegressionModel, select_formula_clamped

FRONT = tuple(Expression.parse(text, ["x"]) for text in ("1", "2*x", "2*x + 1", "2*x + 3*sin(x)"))
MODEL = RegressionModel(FRONT, "mse", (100.0, 1.0, 0.7, 0.6), (4.6, 0.3, 0.1, 0.3), 0)


@pytest.mark.parametrize(("choice", "expected"), [("knee", 1), ("balanced", 2), ("best", 3), (1, 1), (-1, 3)])
def test_selection_by_rule_and_by_index(choice, expected):
    assert MODEL.select_formula(choice).chosen == expected


def test_knee_of_negative_losses_uses_a_linear_scale():
    model = RegressionModel(FRONT, "poisson", (-1.0, -2.0, -9.0, -9.5), MODEL.description_lengths, 0)
    assert model.select_formula("knee").chosen == 2


@pytest.mark.parametrize(("choice", "message"), [(4, "outside the front"), (-5, "outside the front"), ("x", "one of")])
def test_invalid_choice_raises(choice, message):
    with pytest.raises(InputError, match=message):
        MODEL.select_formula(choice)


@pytest.mark.parametrize(("choice", "expected"), [(99, 3), (-99, 0), (None, 2)])
def test_clamped_selection_accepts_any_index(choice, expected):
    assert select_formula_clamped(MODEL, choice).chosen == expected


@pytest.mark.parametrize("y", [[8.3, 10.3, 19, 16, 15.6, 19.8], [9.1, 4.2, 6.8, 3.3, 5.9, 2.4]])
def test_front_of_six_noisy_rows_has_curves_and_a_warning(y):
    t = np.array([1.0, 2, 3, 4, 5, 7])
    with pytest.warns(UserWarning, match="With only 6 rows"):
        model = SymbolicRegressor(generations=5, random_state=0).fit(t[:, None], y)
    line_loss = np.mean(np.square(np.polynomial.Polynomial.fit(t, y, 1)(t) - y))
    assert (
        min(loss for formula, loss in zip(model.front_, model.losses_, strict=True) if formula.size <= 6)
        < 1.001 * line_loss
    )
