import numpy as np

from vgp import Expression
from vgp.search.leverage import compute_leverages

RNG = np.random.default_rng(0)
X, PRECISIONS = RNG.uniform(1, 5, (12, 1)), RNG.uniform(0.5, 2, 12)


def test_leverages_are_the_diagonal_of_the_hat_matrix_despite_a_redundant_constant():
    columns = np.exp(-0.4 * X) * X ** [0, 1] * np.sqrt(PRECISIONS[:, None])
    leverages = compute_leverages(Expression.parse("2.5*exp(0.7 - 0.4*x)", ["x"]), X, PRECISIONS)
    np.testing.assert_allclose(leverages, np.diag(columns @ np.linalg.pinv(columns)))


def test_a_formula_without_constants_has_the_leverages_of_an_overall_factor():
    squares = PRECISIONS * np.sin(X[:, 0]) ** 2
    np.testing.assert_allclose(
        compute_leverages(Expression.parse("sin(x)", ["x"]), X, PRECISIONS), squares / squares.sum()
    )
