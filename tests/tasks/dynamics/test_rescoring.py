import numpy as np
import pytest

from vgp import Expression
from vgp.tasks.dynamics.admissibility import EquationWriter
from vgp.tasks.dynamics.derivatives import DerivativeEstimates
from vgp.tasks.dynamics.model import build_equation_model
from vgp.tasks.dynamics.rescoring import find_exact_sum, is_conclusive, rescore_front
from vgp.tasks.settings import Settings

X = np.random.default_rng(0).uniform(1, 4, (300, 2))


def rescore_formulas(texts, derivatives, truncation_error=0.0):
    front = [Expression.parse(text, ["x", "y"]) for text in texts]
    searched, settings = build_equation_model(front, np.ones(len(front)), np.zeros(len(front))), Settings()
    writer = EquationWriter(frozenset(settings.resolved_operators), settings.resolved_max_size, None, [X])
    return rescore_front(searched, DerivativeEstimates("splines", X, derivatives, truncation_error), writer)


def test_term_below_the_truncation_error_is_dropped_and_constants_are_rounded():
    derivatives = np.exp(-0.5 * X.prod(axis=1)) + 1e-8 * X[:, 1]
    model = rescore_formulas(["1.00000003*exp(-0.49999998*x*y)", "exp(-0.5*x*y) + 1e-8*y"], derivatives, 1e-7)
    assert str(model.expression) == "exp(-0.5*x*y)"


def test_terms_are_recombined_into_a_shorter_exact_formula():
    model = rescore_formulas(["0.3*y**3 - 1.1*cos(x*y)"], 2.3456 * X[:, 0] - 1.2345 * np.cos(X.prod(axis=1)), 1e-9)
    assert str(model.expression) == "2.3456*x - 1.2345*cos(x*y)"


@pytest.mark.parametrize(("text", "expected"), [("2*x", True), ("2*x + 1e-7/y", False), ("2.001*x", False)])
def test_only_an_exact_formula_without_negligible_terms_is_conclusive(text, expected):
    formula, estimates = Expression.parse(text, ["x", "y"]), DerivativeEstimates("splines", X, 2 * X[:, 0])
    assert is_conclusive(formula, estimates, Settings().resolved_operators) == expected


def test_formula_with_a_pole_is_dropped():
    model = rescore_formulas(["x", "1/(x - 2.5)"], 1 / (X[:, 0] - 2.5))
    assert not any("2.5" in str(formula) for formula in model.front)


def test_losses_are_the_mean_squared_errors_of_the_returned_formulas():
    target = 1e50 * (3 * X[:, 0] + np.random.default_rng(1).normal(0, 0.1, 300))
    model = rescore_formulas(["7.654321987e50", "2.987654321e50*x"], target)
    assert model.losses == pytest.approx([np.mean(np.square(formula(X) - target)) for formula in model.front])


@pytest.mark.parametrize(
    ("compute_derivative", "is_exact"),
    [(lambda x: 3 * x - x**2, True), (lambda x: 3 * x - x**2 - 0.7 * x / (x + 37), False)],
)
def test_exact_sum_is_distinguished_from_a_series_approximation(compute_derivative, is_exact):
    x = np.linspace(1, 2, 200)
    estimates = DerivativeEstimates("splines", x[:, None], compute_derivative(x) + 1e-9 * np.sin(40 * x), 1e-9)
    writer = EquationWriter(frozenset(Settings().resolved_operators), 75, None, [estimates.X])
    assert (find_exact_sum(estimates, ("x",), writer) is not None) == is_exact
