"""The leave-one-out estimate under losses without a curvature, whose optimum interpolates some rows."""

import numpy as np
import pytest
from scipy.optimize import linprog

from vgp import SymbolicRegressor
from vgp.evaluation.context import ExecutionContext
from vgp.evaluation.numpy_backend import NumpyBackend
from vgp.evaluation.objective import Objective
from vgp.optimization.least_squares import DeviceObjective
from vgp.optimization.leave_one_out import estimate_loo_ratio


def fit_least_absolute_deviations(design, y):
    """Return the coefficients, which are the multipliers of the dual linear program."""
    return -linprog(-y, A_eq=design.T, b_eq=np.zeros(design.shape[1]), bounds=(-1, 1)).eqlin.marginals


@pytest.mark.parametrize("seed", range(3))
def test_ratio_under_mae_matches_explicit_refits(seed):
    rng, row_count = np.random.default_rng(seed), 60
    design = np.column_stack((np.ones(row_count), rng.uniform(1, 4, (row_count, 3))))
    y = design @ [1, 2, -1, 0.5] + rng.normal(0, 0.1, row_count)
    # An iterative solver approaches the interpolated rows, but does not reach them exactly.
    predictions = design @ fit_least_absolute_deviations(design, y) + 1e-9
    refits = [fit_least_absolute_deviations(np.delete(design, row, 0), np.delete(y, row)) for row in range(row_count)]
    expected = np.abs(np.vecdot(design, refits) - y).mean() / np.abs(predictions - y).mean()
    objective = DeviceObjective(ExecutionContext(NumpyBackend()), Objective.from_arrays("mae", y, None, row_count))
    (ratio,) = estimate_loo_ratio(objective, design.T[None, 1:], predictions[None], np.array([True]))
    assert ratio == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize("loss", ["mae", "quantile(0.7)"])
@pytest.mark.parametrize("seed", range(2))
def test_an_accurate_formula_is_selected(loss, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(1, 4, (100, 3))
    y = 2.3 * X[:, 0] / X[:, 1] + 0.7 * X[:, 2]
    model = SymbolicRegressor(loss=loss, generations=8, random_state=seed).fit(X, y + rng.normal(0, 0.05, 100))
    assert np.abs(model.predict(X) - y).mean() < 0.05
