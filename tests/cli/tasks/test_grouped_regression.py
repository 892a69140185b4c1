from pathlib import Path

import numpy as np
import pandas as pd
from command_line import read_result

import vgp

ARGUMENTS = ("data=batches.csv", "form=a + b*x", "generations=1", "hydra.run.dir=run")


def write_batches(name="batch"):
    """Write 15 batches with an intercept each. The first row has no label."""
    rng, indices = np.random.default_rng(0), np.repeat(np.arange(15), 8)
    x = rng.uniform(0, 5, 120)
    y = rng.normal(10, 3, 15)[indices] + 2 * x + rng.normal(0, 0.1, 120)
    frame = pd.DataFrame({name: [None, *(f"{index:03}" for index in indices[1:])], "x": x, "y": y})
    frame.to_csv("batches.csv", index=False)
    return frame


def test_detected_groups_are_fitted_scored_and_predicted(run_cli):
    frame, run = write_batches(), run_cli(*ARGUMENTS)
    result = read_result(Path("run"))
    assert "Column 'batch' holds labels, so it defines groups" in run.stdout
    assert "Dropped 1 more row where 'batch' is empty (line 2)" in run.stdout
    assert "The test scores are for new rows of known groups" in run.stdout
    assert result["formula"].startswith("a + ")
    assert (result["features"], list(result["groups"]["stds"])) == (["x"], ["a"])
    assert result["test"]["rmse"] < 0.15 < 2 < result["test_new_groups"]["rmse"]
    table, model = pd.read_csv("run/group_constants.csv", dtype={"group": str}), vgp.load("run")
    assert table.group.tolist() == list(model.group_constants_) == [f"{index:03}" for index in range(15)]
    assert "<h3>batch 014</h3>" in Path("run/report.html").read_text()

    run = run_cli("task=predict", "model=run", "data=batches.csv", "interval=0.9", "output=out.csv")
    assert "population's constants for 1 row (line 2)" in run.stdout
    predicted = pd.read_csv("out.csv")
    np.testing.assert_allclose(predicted.prediction, model.predict(frame))
    np.testing.assert_allclose(predicted["prediction low"], model.predict_interval(frame, 0.9)[0])


def test_refit_keeps_the_tested_formula_despite_an_outlier(run_cli):
    rng, groups, x = np.random.default_rng(1), np.repeat(np.arange(12), 10), np.tile(np.geomspace(0.05, 25, 10), 12)
    y = rng.uniform(80, 250, 12)[groups] * x / (rng.uniform(0.6, 1.8, 12)[groups] + x) * rng.normal(1, 0.03, 120)
    y[17] *= 10
    pd.DataFrame({"run": groups, "x": x, "y": y}).to_csv("rates.csv", index=False)
    run_cli("data=rates.csv", "guesses=['v*x/(k + x)']", "generations=11", "report=false", "hydra.run.dir=run")
    result = read_result(Path("run"))
    assert result["validation"] == {"method": "holdout", "folds": 1, "refit": True}
    assert (result["size"], len(result["groups"]["stds"]), result["outlier_lines"]) == (7, 2, [19])


def test_named_group_column_survives_a_resume(run_cli):
    write_batches("oven")
    run_cli(*ARGUMENTS, "groups=oven", "report=false")
    first = read_result(Path("run"))
    assert not run_cli("resume=run", "generations=2", "hydra.run.dir=resumed").error
    assert read_result(Path("resumed"))["groups"]["stds"].keys() == first["groups"]["stds"].keys() == {"a"}
    assert "cannot have another role" in run_cli("data=batches.csv", "groups=oven", "target=oven").error
