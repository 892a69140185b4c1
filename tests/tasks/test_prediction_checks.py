"""Every interface gives one warning for predictions that are not finite or far outside the training data."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import vgp

X = pd.DataFrame({"x": np.linspace(1, 5, 40), "unused": np.zeros(40)})
NEW_ROWS = pd.DataFrame({"x": [3, 0.5, 5.9, 50], "unused": 1e6})
EXTRAPOLATION = "In 1 row, 'x' is far outside the fitted range of 1 to 5"


@pytest.fixture(scope="module")
def regressor():
    return vgp.SymbolicRegressor(form="a*sqrt(x - 0.9)").fit(X, 2 * np.sqrt(X.x - 0.9))


def record_warnings(method, *arguments):
    with warnings.catch_warnings(record=True, action="always") as records:
        method(*arguments)
    assert all(record.filename == __file__ for record in records)
    return [(record.category, str(record.message)) for record in records]


@pytest.mark.parametrize("method_name", ["predict", "predict_interval"])
def test_regressor_warns_once(regressor, method_name):
    method, advice = getattr(regressor, method_name), "The formula may not hold there."
    assert record_warnings(method, NEW_ROWS[::2]) == []
    assert record_warnings(method, NEW_ROWS[2:]) == [(vgp.ExtrapolationWarning, f"{EXTRAPOLATION} (index 1). {advice}")]
    expected = f"The formula is not finite on 1 row (index 1). {EXTRAPOLATION} (index 3). {advice}"
    assert record_warnings(method, NEW_ROWS) == [(UserWarning, expected)]


def test_last_row_of_a_long_table_is_checked(regressor):
    table = np.tile([3.0, 0.0], (40_000, 1))
    assert record_warnings(regressor.predict, table) == []
    table[-1, 0] = 50
    assert "(index 39999)" in record_warnings(regressor.predict, table)[0][1]


def test_other_estimators_warn_about_extrapolation():
    options = {"generations": 0, "random_state": 0}
    methods = [
        vgp.SymbolicClassifier(**options).fit(X[["x"]], X.x > 3).predict,
        vgp.SymbolicTransformer(**options).fit(X[["x"]], 2 * X.x).transform,
        vgp.SymbolicDynamics(**options).fit(X[["x"]], 0.1, derivatives=2 * X[["x"]]).predict,
    ]
    for method in methods:
        ((category, message),) = record_warnings(method, NEW_ROWS[["x"]][2:])
        assert category is vgp.ExtrapolationWarning and message.startswith(EXTRAPOLATION)


def test_predict_task_lists_nonfinite_lines_but_not_missing_ones(run_cli, regressor):
    regressor.save("model.json")
    Path("new.csv").write_text("x,unused\n3,0\n0.5,0\n,0\n50,0\n")
    run = run_cli("task=predict", "model=model.json", "data=new.csv")
    assert f"The formula is not finite on 1 row (line 3). {EXTRAPOLATION} (line 5)." in run.stdout


def test_run_reports_nonfinite_test_rows(run_cli):
    x = np.append(0.5, np.linspace(1.1, 5, 11))  # without the first row, the fitted threshold is above it
    pd.DataFrame({"x": x, "y": np.sqrt(np.maximum(x - 1, 0))}).to_csv("data.csv", index=False)
    run = run_cli("data=data.csv", "form=sqrt(x - c); c=0", "loss=mse", "generations=0", "report=false")
    assert "The tested formula is not finite on 1 test row." in run.stdout
