"""Targets whose squares overflow or underflow."""

from itertools import accumulate
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import read_result

import vgp

X = np.random.default_rng(0).uniform(1, 3, (120, 2))
NOISY_LINE = 3.217 * X[:, 0] + 7.654 + np.random.default_rng(1).normal(0, 0.1, 120)


@pytest.mark.parametrize(
    ("formula", "inputs"),
    [("2.5e+156*x0/x1", X), ("3e-200*x0*x1", X), ("x0**4*x1**2", 10 ** (14 * (X - 1))), ("exp(x0*x1)", 7 * X)],
)
def test_exact_formula_is_recovered(formula, inputs):
    expected = vgp.Expression.parse(formula, ["x0", "x1"])
    model = vgp.SymbolicRegressor(generations=12, random_state=0).fit(inputs, expected(inputs))
    np.testing.assert_allclose(model.predict(inputs * 1.01), expected(inputs * 1.01), rtol=1e-9)
    assert model.expression_.size <= expected.size + 4


@pytest.mark.parametrize("options", [{"form": "a*x0 + b"}, {"generations": 1, "max_size": 7}], ids=["form", "terms"])
@pytest.mark.parametrize("scale", [1e-170, 1e200])
def test_fit_equals_that_at_unit_scale(options, scale):
    plain, scaled = (vgp.SymbolicRegressor(random_state=0, **options).fit(X, NOISY_LINE * s) for s in (1, scale))
    np.testing.assert_allclose(scaled.predict_interval(X), np.multiply(plain.predict_interval(X), scale), rtol=1e-3)
    assert scaled.noise_model_.constant_std / scale == pytest.approx(plain.noise_model_.constant_std, rel=0.01)
    errors = [np.sqrt(np.mean(np.square(formula(X) / scale - NOISY_LINE))) for formula in scaled.front_]
    np.testing.assert_allclose(scaled.losses_ / scale, errors)


def test_rows_beyond_the_range_of_squares_are_outliers_only_if_the_formula_misses_them():
    inputs = np.column_stack((np.geomspace(0.01, 600, len(X)), X[:, 1]))
    y = inputs[:, 1] * np.exp(inputs[:, 0])
    model = vgp.SymbolicRegressor(generations=12, random_state=0).fit(inputs, y)
    np.testing.assert_allclose(model.predict(inputs), y, rtol=1e-9)
    assert not len(model.outliers_) and model.score(inputs, y) == pytest.approx(1)

    y = NOISY_LINE.copy()
    y[[3, 50]] = 1e308, 100
    model = vgp.SymbolicRegressor(generations=12, random_state=0).fit(X, y)
    assert model.outliers_.tolist() == [3, 50]
    np.testing.assert_allclose(model.predict(X), NOISY_LINE, atol=0.5)


def test_command_line_scores_and_reports_a_huge_target(run_cli):
    pd.DataFrame({"x": X[:, 0], "y": 1e160 * NOISY_LINE}).to_csv("data.csv", index=False)
    run = run_cli("data=data.csv", "generations=1", "hydra.run.dir=run")
    result = read_result(Path("run"))
    assert result["validation_loss"] == pytest.approx(1e159, rel=0.3) and result["test"]["r2"] > 0.99
    assert "not written" not in run.stderr and "undefined" not in Path("run/report.html").read_text("utf-8")


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_nonlinear_recurrence_is_forecast(scale):
    y = np.array(list(accumulate(range(105), lambda value, _: 3.8 * value * (1 - value), initial=0.3)))
    model = vgp.SymbolicForecaster(1, generations=8, random_state=0).fit(scale * y[:100])
    np.testing.assert_allclose(model.predict(6), scale * y[100:], rtol=1e-6)


@pytest.mark.parametrize("task", ["forecast", "transform"])
def test_other_tasks_score_a_huge_target_as_at_unit_scale(run_cli, task):
    scores = []
    for scale in (1, 1e160):
        pd.DataFrame({"x": np.sort(X[:, 0]), "y": scale * np.sort(NOISY_LINE)}).to_csv("data.csv", index=False)
        run = run_cli(f"task={task}", "data=data.csv", "generations=0", f"hydra.run.dir=run{len(scores)}")
        assert not run.error and "not written" not in run.stderr
        scores.append(read_result(Path(f"run{len(scores)}"))["train"]["r2"])
    assert scores[1] == pytest.approx(scores[0], abs=0.005)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (np.append(NOISY_LINE[1:], 1e308), {"loss": "mse"}, "placeholder"),
        (1e156 * NOISY_LINE, {"loss": "huber(1)"}, "one of the losses"),
        (1e156 * NOISY_LINE, {"max_size": 2}, "max_size of at least 3"),
    ],
)
def test_unsupported_input_raises_input_error(y, options, message):
    with pytest.raises(vgp.InputError, match=message):
        vgp.SymbolicRegressor(**options).fit(X, y)
