import numpy as np
import pytest
from scipy.optimize import minimize

from vgp import Expression
from vgp.optimization import mixed_effects
from vgp.optimization.mixed_effects import (
    VARYING_NATS,
    GroupedRows,
    MixedFit,
    estimate_covariance,
    fit_mixed_model,
    restart_groups,
)


def make_rows(text, constants, sizes, noise, seed=0):
    """Return rows of the formula `text` in x, and a start at the mean of `constants`, a column for each name."""
    rng, groups = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    formula, X = Expression.parse(text, ["x", *constants]), rng.uniform(0, 5, (len(groups), 1))
    values = np.column_stack([np.broadcast_to(column, len(sizes)) for column in constants.values()])
    weights = rng.uniform(0.5, 1, len(groups))
    y = formula(np.hstack((X, values[groups]))) + noise * rng.normal(size=len(groups)) / np.sqrt(weights)
    start = MixedFit(formula, np.tile(values.mean(axis=0), (len(sizes), 1)), np.zeros(len(constants)))
    return GroupedRows(X, y, groups, weights), start, values


def test_linear_model_equals_dense_maximum_likelihood():
    rng = np.random.default_rng(1)
    constants = {"a": rng.normal(3, 1, 9), "b": rng.normal(2, 0.4, 9), "c": 0.3}
    rows, start, _ = make_rows("a + b*x + c*x**2", constants, [1, 2, 3, 5, 8, 8, 9, 12, 20], 0.2)
    fit, row_count = fit_mixed_model(rows, start, 100, 1e-9), len(rows.y)
    design, is_same_group = rows.X ** np.arange(3), rows.groups[:, None] == rows.groups

    def solve_dense(variances):
        inverse = np.linalg.inv(np.diag(1 / rows.weights) + is_same_group * ((design * variances) @ design.T))
        covariance = np.linalg.inv(design.T @ inverse @ design)
        residuals = rows.y - design @ (means := covariance @ design.T @ inverse @ rows.y)
        log_determinant = np.log(rows.weights).sum() - np.linalg.slogdet(inverse)[1]
        nats = (row_count * np.log(residuals @ inverse @ residuals) + log_determinant) / 2
        return nats, means, covariance, inverse @ residuals

    nats, means, covariance, dual = solve_dense(fit.variances)
    assert (fit.variances > 0).tolist() == [True, True, False]
    assert fit.nats == pytest.approx(nats + 2 * VARYING_NATS)
    assert nats < minimize(lambda logs: solve_dense([*np.exp(logs), 0])[0], [0, 0]).fun + 0.1
    best_predictors = means + fit.variances * np.add.reduceat(design * dual[:, None], rows.starts)
    np.testing.assert_allclose(fit.values, best_predictors, rtol=1e-5)
    estimate = estimate_covariance(rows, fit)
    np.testing.assert_allclose(estimate.means, estimate.noise_variance * covariance, rtol=1e-6)


def test_fit_is_the_same_with_matrix_products_on_tiles_that_split_groups(monkeypatch):
    rng = np.random.default_rng(3)
    constants = {"a": rng.normal(5, 1, 6), "k": rng.normal(0.5, 0.1, 6), "c": 1.0}
    arguments = "a*exp(-k*x) + c", constants, [16, 1, 50, 3, 9, 18], 0.05
    rows, start, _ = make_rows(*arguments)
    expected = fit_mixed_model(rows, start)
    monkeypatch.setattr(mixed_effects, "_TILE_ROW_COUNT", 16)
    monkeypatch.setattr(mixed_effects, "_MIN_MATMUL_PRODUCTS", 0)
    tiled_rows = make_rows(*arguments)[0]
    fit = fit_mixed_model(tiled_rows, start)
    assert (len(rows.tiles), len(tiled_rows.tiles), np.count_nonzero(fit.variances)) == (1, 7, 2)
    np.testing.assert_allclose(fit.values, expected.values, rtol=1e-8)
    predictions = fit.formula(np.hstack((rows.X, fit.values[rows.groups])))
    np.testing.assert_allclose(tiled_rows.predict(fit.formula, fit.values), predictions)


def test_default_tolerance_converges_to_a_fraction_of_a_standard_error_on_a_long_table():
    constants = {"a": np.random.default_rng(4).normal(5, 1, 40), "k": 0.5, "c": 1.0}
    rows, start, _ = make_rows("a*exp(-k*x) + c", constants, [3000] * 40, 0.3)
    fit = fit_mixed_model(rows, start._replace(values=1.3 * start.values))
    converged = fit_mixed_model(rows, fit, 100, 1e-7)
    errors = np.sqrt(np.diagonal(estimate_covariance(rows, converged).groups, axis1=1, axis2=2))
    assert (np.abs(fit.values - converged.values) < 0.05 * errors).all()


def test_group_standard_errors_are_calibrated():
    rng = np.random.default_rng(2)
    constants = {"a": rng.normal(5, 1, 400), "k": rng.normal(0.5, 0.08, 400)}
    rows, start, values = make_rows("a*exp(-k*x)", constants, rng.integers(1, 9, 400), 0.1)
    fit = fit_mixed_model(rows, start)
    estimate = estimate_covariance(rows, fit)
    scores = (fit.values - values) / np.sqrt(np.diagonal(estimate.groups, axis1=1, axis2=2))
    np.testing.assert_allclose(scores.std(axis=0), 1, atol=0.12)
    np.testing.assert_allclose(np.sqrt(np.diagonal(estimate.spread)), [1, 0.08], rtol=0.15)


def test_exponent_is_unbiased_although_it_scales_the_varying_amplitude():
    rng = np.random.default_rng(3)
    rows, start, _ = make_rows("a*(x + 10)**b", {"a": rng.uniform(1e-6, 3e-6, 200), "b": 6.0}, [4] * 200, 0.3)
    fit = fit_mixed_model(rows, start._replace(values=np.tile([1.0, 4.0], (200, 1))))
    assert (fit.variances > 0).tolist() == [True, False]
    assert abs(fit.means[1] - 6) < 2.5 * np.sqrt(estimate_covariance(rows, fit).means[1, 1]) < 0.1


@pytest.mark.parametrize("sizes", [[30] * 6, [30] + [6000] * 5], ids=["all_rows", "sampled_rows"])
def test_restarts_find_the_frequency_of_each_group(sizes):
    rows, start, values = make_rows("a*sin(w*x)", {"a": 2.0, "w": np.linspace(2.4, 4.4, 6)}, sizes, 0.05)
    fit = fit_mixed_model(rows, start)
    for seed in range(3):
        fit = fit_mixed_model(rows, restart_groups(np.random.default_rng(seed), rows, fit, lambda: None))
    assert (fit.variances > 0).tolist() == [False, True]
    np.testing.assert_allclose(fit.values, values, rtol=0.02)


def test_undefined_formula_has_infinite_length():
    rows, start, _ = make_rows("log(x + a)", {"a": 1.0}, [5, 5], 0.1)
    assert fit_mixed_model(rows, start._replace(values=start.values - 9)).nats == np.inf
