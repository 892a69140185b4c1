"""The rows that the search omits because their residuals would not reveal them."""

import numpy as np
import pytest

import vgp
from vgp.search.extreme_rows import get_extreme_rows
from vgp.search.masked_outliers import find_masked_rows
from vgp.search.row_weighting import assess_formulas
from vgp.tasks.settings import Settings

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 4, (200, 2))
Y = 3 * X[:, 0] + 2 * X[:, 1] + 0.1 * RNG.normal(size=200)


def find_rows(formula, X, y):
    problem = Settings().problem(X, y)
    (evidence,) = assess_formulas(problem, [vgp.Expression.parse(formula, problem.names)], True)
    return find_masked_rows(problem, evidence).tolist()


def test_no_row_is_omitted_without_a_sign_of_outliers():
    inputs = X.copy()
    inputs[5, 1] = 6
    assert find_rows("3*x0 + 2*x1", inputs, Y + 2 * (inputs - X)[:, 1]) == []


def test_row_that_a_narrow_peak_fits_is_omitted_once_another_is_an_outlier():
    y = Y.copy()
    y[[3, 8]] += 5
    peak = f"5*exp(-1e9*(x0 - {X[8, 0]:.17g})**2)"
    assert find_rows(f"3*x0 + 2*x1 + {peak}", X, y) == [3, 8]


@pytest.mark.parametrize("distribution", ["uniform", "normal", "exponential", "lognormal"])
def test_few_rows_of_an_ordinary_distribution_are_remote(distribution):
    inputs = getattr(np.random.default_rng(0), distribution)(size=(1000, 1))
    assert len(get_extreme_rows(Settings().problem(inputs, np.arange(1000.0))).remote) <= 20


def test_wrong_input_just_beyond_the_range_is_not_explained_by_clipping():
    inputs, y = X.copy(), Y.copy()
    row = X[:, 1].argmax()
    inputs[row, 1], y[0] = 7, -999
    model = vgp.SymbolicRegressor(random_state=0).fit(inputs, y)
    assert model.outliers_.tolist() == [0, row]
    assert model.expression_.size == 7


@pytest.mark.parametrize(("column", "value"), [(1, 0.6), (0, -15.0), (0, 9999.0), (0, 150.0)])
def test_one_wrong_cell_among_twelve_rows_is_named(column, value):
    x = np.linspace(1, 20, 12)
    table = np.column_stack((x, (0.3 * x + 2) * (1 + 0.03 * np.random.default_rng(1).normal(size=12))))
    table[8, column] = value
    model = vgp.SymbolicRegressor(random_state=0).fit(table[:, :1], table[:, 1])
    assert model.outliers_.tolist() == [8]
    np.testing.assert_allclose(model.predict(x[:, None]), 0.3 * x + 2, rtol=0.06)


def test_highest_dose_of_a_geometric_series_is_not_extreme():
    doses = 3.0 ** np.arange(12)[:, None]
    assert not len(get_extreme_rows(Settings().problem(doses, np.arange(1.0, 13))).remote)
