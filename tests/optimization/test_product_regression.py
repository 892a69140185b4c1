"""Sparse regression on products, on a dictionary that has only the factors and their squares."""

import numpy as np
import pytest

from vgp.optimization.product_regression import ProductDictionary, ProductRegression, Products, Selection, SparseSum

FACTORS = np.random.default_rng(0).uniform(-2, 2, (4, 120))
ONES, SELECTION = np.ones(120), Selection(added_terms=10, max_terms=30, term_penalty=10, cost_penalty=4)


def build_products(exponents):
    exponents = np.array(exponents, float)
    return Products(exponents, np.prod(FACTORS ** exponents[..., None], axis=1), np.zeros(len(exponents), np.intp))


POWERS = np.vstack((np.eye(5, 4, -1), 2 * np.eye(4)))
DICTIONARY = ProductDictionary(build_products(POWERS), POWERS.sum(axis=1), FACTORS, np.ones(4))


def select_terms(problem):
    fit = problem.select_terms(np.random.default_rng(0), DICTIONARY, SELECTION, 10)
    assert fit.relative_rss < 1e-22
    return fit


def get_coefficients(total):
    return dict(zip(map(tuple, total.terms.exponents.tolist()), total.coefficients, strict=True))


def test_terms_outside_the_dictionary_are_reached():
    a, b, c, d = FACTORS
    fit = select_terms(ProductRegression(1.5 * a * b**2 * c - 0.2 * c * d + 3, 1 + a**2, [ONES], [0]))
    assert get_coefficients(fit.total) == pytest.approx({(1, 2, 1, 0): 1.5, (0, 0, 1, 1): -0.2, (0, 0, 0, 0): 3})


def test_cofactors_and_nuisance_columns_get_their_coefficients():
    a, b, c, d = FACTORS
    problem = ProductRegression(
        2 * a + 0.7 * b * np.sin(c) - 4 * np.exp(d), ONES, [ONES, np.sin(c)], [0, 0], np.exp([d])
    )
    fit = select_terms(problem)
    assert get_coefficients(fit.total.select_block(0)) == pytest.approx({(1, 0, 0, 0): 2})
    assert get_coefficients(fit.total.select_block(1)) == pytest.approx({(0, 1, 0, 0): 0.7})
    assert fit.nuisance_coefficients == pytest.approx([-4])


def test_a_homogeneous_block_gives_a_denominator_without_a_constant():
    a, b, c, _ = FACTORS
    target = a / (b + 0.5 * c)
    fit = select_terms(ProductRegression(target, 1 / np.hypot(target, 1), [ONES, target], [0, 0], homogeneous_block=1))
    numerator, denominator = fit.total.select_block(0).values, fit.target_coefficient - fit.total.select_block(1).values
    np.testing.assert_allclose(numerator / denominator, target)


def test_a_target_that_is_not_finite_is_refused():
    with pytest.raises(FloatingPointError, match="not finite"):
        ProductRegression(np.full(120, np.nan), ONES, [ONES], [0])


def test_addition_combines_like_terms():
    first = SparseSum(build_products([[1, 0, 0, 0], [0, 2, 0, 0]]), np.array([1.0, 2.0]))
    second = SparseSum(build_products([[0, 2, 0, 0], [2, 0, 0, 0]]), np.array([3.0, 4.0]))
    assert get_coefficients(first.add(second, -0.5)) == {(1, 0, 0, 0): 1, (0, 2, 0, 0): 0.5, (2, 0, 0, 0): -2}
