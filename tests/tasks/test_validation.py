"""Delivered models use every row, and test scores come from fits that did not see the tested rows."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import read_result
from scipy.optimize import curve_fit

from vgp import GP, InputError
from vgp.tasks.dataset import Dataset
from vgp.tasks.regression import RegressionModel
from vgp.tasks.runner import run_regression
from vgp.tasks.session import FitSession
from vgp.tasks.settings import Settings
from vgp.tasks.validation import fit_and_validate


def make_line(row_count):
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 3, row_count)
    return Dataset(x[:, None], 3.217 * x + 7.654 + rng.normal(0, 0.3, row_count), ("x",), ("y",))


def fit_line(dataset):
    return np.polynomial.Polynomial.fit(dataset.X[:, 0], dataset.y, 1)


@pytest.mark.parametrize(("row_count", "fold_count", "test_count"), [(12, 5, 12), (99, 5, 99), (100, 1, 20)])
def test_model_uses_every_row_and_folds_exclude_their_test_rows(row_count, fold_count, test_count):
    dataset = make_line(row_count)
    fit = run_regression(FitSession(), Settings(form="a*x + b", loss="mse", seed=0), dataset, 0.2)
    np.testing.assert_allclose(fit.model[0].predict(dataset.X), fit_line(dataset)(dataset.X[:, 0]), rtol=1e-9)
    folds = fit.validation.folds
    assert (len(folds), len(np.unique(fit.test.y))) == (fold_count, test_count)
    assert all(len(np.setdiff1d(dataset.y, fold.train.y)) == len(fold.test.y) for fold in folds)
    expected = np.concatenate([fit_line(fold.train)(fold.test.X[:, 0]) for fold in folds])
    np.testing.assert_allclose(fit.validation.predict(lambda models, X: models[0].predict(X)), expected, rtol=1e-9)


def test_searched_formula_is_refitted_to_every_row():
    dataset = make_line(120)
    fit = run_regression(FitSession(), Settings(generations=2, loss="mse", seed=0), dataset, 0.5)
    expected = fit_line(dataset)(dataset.X[:, 0])
    assert np.abs(fit.validation.folds[0].model[0].predict(dataset.X) - expected).max() > 0.02
    np.testing.assert_allclose(fit.model[0].predict(dataset.X), expected, atol=0.002)


def test_without_refit_the_model_excludes_the_test_rows():
    fit = run_regression(FitSession(), Settings(form="a*x + b", loss="mse", seed=0), make_line(12), 0.2, refit=False)
    assert (len(fit.train.y), len(fit.test.y)) == (10, 2)
    np.testing.assert_allclose(fit.model[0].predict(fit.test.X), fit_line(fit.train)(fit.test.X[:, 0]), rtol=1e-9)


def test_folds_keep_duplicates_together_and_train_on_every_class():
    X = np.random.default_rng(0).normal(size=(21, 2))[[*range(21), 0, 1]]
    y = np.array([*[0] * 12, *[1] * 8, 2, 0, 0], float)
    for train, test in Dataset(X, y, ("a", "b"), ("y",), classes=(0, 1, 2)).split_folds(4, seed=0):
        assert set(train.y) == {0, 1, 2} and np.count_nonzero(test.y == 1) == 2
        assert not np.isin(test.X[:, 0], train.X[:, 0]).any()


def test_failed_fold_keeps_the_delivered_model():
    def fit_all_rows_only(settings, train):
        if len(train.y) < 12:
            raise InputError("Too few rows.")
        return "model"

    fit = fit_and_validate(FitSession(), Settings(seed=0), make_line(12), fit_all_rows_only, 0.2, refit=True)
    assert (fit.model, fit.validation) == ("model", None)
    assert fit.notes == ("There are no test scores, because the fit of fold 1 failed: Too few rows.",)


def test_continued_cross_validation_equals_an_uninterrupted_one():
    def predict_folds(session, generations):
        settings = Settings(GP(population=20), generations=generations, seed=0)
        validation = run_regression(session, settings, make_line(15), 0.5).validation
        return validation.map_models(lambda models: models[0]).predict(RegressionModel.predict)

    predict_folds(first := FitSession(), 1)
    continued = FitSession(runs=first.runs, fingerprints=first.fingerprints)
    np.testing.assert_array_equal(predict_folds(continued, 3), predict_folds(FitSession(), 3))


def test_command_line_fits_a_form_to_every_row_of_a_small_table(run_cli):
    c = np.geomspace(0.03, 2, 12)
    v = 200 * c / (0.1 + c) + np.random.default_rng(0).normal(0, 8, 12)
    pd.DataFrame({"c": c, "v": v}).to_csv("rates.csv", index=False)
    run = run_cli("data=rates.csv", "form=V*c/(K + c)", "generations=0", "hydra.run.dir=run")
    result, expected = read_result(Path("run")), curve_fit(lambda c, V, K: V * c / (K + c), c, v, (200, 0.1))[0]
    np.testing.assert_allclose([constant["value"] for constant in result["constants"].values()], expected, rtol=1e-5)
    assert result["validation"] == {"method": "cross_validation", "folds": 5, "refit": True}
    assert result["test"]["rows"] == result["train"]["rows"] == 12 and result["test"]["rmse"] > result["train"]["rmse"]
    assert result["validation_loss"] == pytest.approx(result["test"]["rmse"] ** 2)
    assert "5-fold cross-validation" in run.stdout and "5-fold" in Path("run/report.html").read_text("utf-8")


@pytest.mark.parametrize("task", ["classification", "transform"])
def test_other_tabular_tasks_are_cross_validated(run_cli, task):
    x = np.random.default_rng(0).normal(size=24)
    pd.DataFrame({"x": x, "sign": np.where(x > 0, "plus", "minus")}).to_csv("signs.csv", index=False)
    run = run_cli(f"task={task}", "data=signs.csv", "test_size=0.5", "generations=0", "hydra.run.dir=run")
    result = read_result(Path("run"))
    assert result["test"]["rows"] == result["train"]["rows"] == 24 and "2-fold cross-validation" in run.stdout
    assert 0.4 < result["test"]["accuracy" if task == "classification" else "r2"] <= 1
    assert "2-fold" in Path("run/report.html").read_text("utf-8")


def test_forecaster_is_tested_before_it_is_refitted(run_cli):
    rng, values = np.random.default_rng(0), [0.0]
    for step in range(79):  # the level rises in the test period
        values.append(0.83 * values[-1] + (1.7 if step < 64 else 2.7) + rng.normal())
    pd.DataFrame({"y": values}).to_csv("series.csv", index=False)
    options = "task=forecast", "data=series.csv", "task.lags=1", "task.horizon=1", "generations=1", "choice=best"
    assert "refitted to all 80" in run_cli(*options, "max_size=5", "hydra.run.dir=refit").stdout
    assert not run_cli(*options, "max_size=5", "refit=false", "report=false", "hydra.run.dir=holdout").error
    refitted, holdout = read_result(Path("refit")), read_result(Path("holdout"))
    assert refitted["test"] == holdout["test"] and (refitted["train"]["rows"], holdout["train"]["rows"]) == (79, 63)
    expected = np.polynomial.Polynomial.fit(values[:-1], values[1:], 1)(values[-1])
    assert refitted["forecast"][0] == pytest.approx(expected, abs=0.005) != holdout["forecast"][0]
    assert "fitted on 80 steps" in Path("refit/report.html").read_text("utf-8")


def test_outliers_among_the_test_rows_are_excluded_from_the_refit_and_scored_apart(run_cli):
    dataset = make_line(100)
    y = np.where(np.arange(100) % 20, dataset.y, -999)
    pd.DataFrame({"x": dataset.X[:, 0], "y": y}).to_csv("data.csv", index=False)
    options = "missing=[]", "test_size=0.5", "generations=6", "report=false", "hydra.run.dir=run"
    assert not run_cli("data=data.csv", *options).error
    result = read_result(Path("run"))
    assert result["outlier_lines"] == [2, 22, 42, 62, 82] and result["validation"]["refit"]
    assert result["test"]["rmse"] > 100 and result["test_inliers"]["rmse"] == pytest.approx(0.3, rel=0.3)
