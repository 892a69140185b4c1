import numpy as np
import pytest
from scipy import stats

from vgp import Expression, InputError
from vgp.operators import get_loss
from vgp.tasks.uncertainty import Observations, estimate_uncertainty, validate_sigma

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 3, (40, 2))
SIGMA = RNG.uniform(0.05, 0.2, 40)
Y = 2 * X[:, 0] + 3 * X[:, 1] + 1 + RNG.normal(0, SIGMA)


def add_intercept(X):
    return np.column_stack((X, np.ones(len(X))))


def fit_plane(X, y, weights):
    """Return the weighted least-squares formula, its residuals and the inverse of the normal matrix."""
    design = add_intercept(X)
    inverse = np.linalg.inv(design.T * weights @ design)
    coefficients = inverse @ (design.T * weights) @ y
    formula = Expression.parse("{!r}*a + {!r}*b + {!r}".format(*coefficients.tolist()), ["a", "b"])
    return formula, y - design @ coefficients, inverse


def compute_uncertainty(formula, X, y, weights=None, loss="mse", has_known_sigma=False):
    observations = Observations.from_arrays(X, y, weights, has_known_sigma)
    return estimate_uncertainty(formula, get_loss(loss), observations, None, None)


def get_errors(uncertainty):
    return [constant.error for constant in uncertainty.constants]


@pytest.mark.parametrize("has_known_sigma", [False, True])
def test_standard_errors_match_weighted_least_squares(has_known_sigma):
    formula, residuals, inverse = fit_plane(X, Y, SIGMA**-2)
    reduced_chi_squared = np.square(residuals / SIGMA).sum() / (40 - 3)
    uncertainty = compute_uncertainty(formula, X, Y, SIGMA**-2, has_known_sigma=has_known_sigma)
    variances = inverse.diagonal() * (1 if has_known_sigma else reduced_chi_squared)
    np.testing.assert_allclose(get_errors(uncertainty), np.sqrt(variances))
    assert uncertainty.reduced_chi_squared == (pytest.approx(reduced_chi_squared) if has_known_sigma else None)


@pytest.mark.parametrize("sigma", [None, 0, 0.5])
def test_intervals_match_those_of_ordinary_least_squares(sigma):
    formula, residuals, inverse = fit_plane(X, Y, 1.0)
    variance, X_new = residuals @ residuals / (40 - 3), np.array([[2.0, 2.0], [10.0, -5.0]])
    leverages = np.vecdot(add_intercept(X_new) @ inverse, add_intercept(X_new))
    scales = np.sqrt(variance * leverages + (variance if sigma is None else sigma**2))
    interval = compute_uncertainty(formula, X, Y).compute_interval(formula, X_new, 0.9, sigma)
    np.testing.assert_allclose(interval, stats.t.interval(0.9, 40 - 3, formula(X_new), scales))


def test_sandwich_errors_of_a_quadratic_loss_match_hc1():
    formula, residuals, inverse = fit_plane(X, Y, 1.0)
    design = add_intercept(X)
    covariance = inverse @ (design.T * residuals**2 @ design) @ inverse * 40 / (40 - 3)
    uncertainty = compute_uncertainty(formula, X, Y, loss="huber(1000)")  # no residual reaches the threshold
    np.testing.assert_allclose(get_errors(uncertainty), np.sqrt(covariance.diagonal()))


def test_errors_from_a_subsample_are_scaled_to_the_full_row_count():
    rng = np.random.default_rng(1)
    X_large = rng.uniform(1, 3, (20_000, 2))
    y = X_large @ [2, 3] + 1 + rng.normal(size=20_000)
    formula, _, inverse = fit_plane(X_large, y, 1.0)
    sample = Observations.from_arrays(X_large, y, None, False).subsample(2000)
    uncertainty = estimate_uncertainty(formula, get_loss("mse"), sample, None, None)
    np.testing.assert_allclose(get_errors(uncertainty), np.sqrt(inverse.diagonal()), rtol=0.06)


@pytest.mark.parametrize(
    ("text", "expected"), [("2.1/(1 + 0.37*a)", "finite zero finite"), ("2.1*exp(a + 0.37) + 3.3*b", "inf inf finite")]
)
def test_redundant_simple_number_is_fixed_and_other_redundant_constants_are_unidentifiable(text, expected):
    formula = Expression.parse(text, ["a", "b"])
    errors = get_errors(compute_uncertainty(formula, X, formula(X) + SIGMA))
    assert [{0: "zero", np.inf: "inf"}.get(error, "finite") for error in errors] == expected.split()


def test_interpolating_formula_has_unbounded_intervals():
    formula = fit_plane(X[:3], Y[:3], 1.0)[0]
    lower, upper = compute_uncertainty(formula, X[:3], Y[:3]).compute_interval(formula, X[3:5], 0.95)
    assert np.isneginf(lower).all() and np.isposinf(upper).all()


@pytest.mark.parametrize(
    ("sigma", "allow_zero", "message"), [(0, False, "above zero"), (-1, True, "non-negative"), ([1, 2], False, "shape")]
)
def test_invalid_sigma_raises(sigma, allow_zero, message):
    with pytest.raises(InputError, match=message):
        validate_sigma(sigma, 3, allow_zero)
