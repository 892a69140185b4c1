"""The command line and the estimators fit the same model to the same data, and reject the same input."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import read_result

from vgp import (
    InputError,
    SymbolicClassifier,
    SymbolicDynamics,
    SymbolicForecaster,
    SymbolicRegressor,
    SymbolicTransformer,
    load,
)

OPTIONS = {"generations": 2, "random_state": 0}
RNG = np.random.default_rng(0)
# Multiples of 1/1024, which a CSV file holds exactly.
A, B, NOISE = RNG.integers(1024, 4096, (3, 60)) / 1024
FEATURES = pd.DataFrame({"a": A, "flow rate": B})
Y = A * B + NOISE / 8
DATES = pd.date_range("2024-01-01", periods=60, name="day")
LABELS = {
    "text": np.where(A > B, "north", np.where(A > 2, "east", "west")),
    "integers": np.where(A > B, 10, 2),
    "booleans": A * B > 6,
}


@pytest.fixture
def fit_cli(run_cli):
    """Fit all rows of a data frame on the command line. Return the error message, or None."""

    def fit(frame, *overrides):
        frame.to_csv("data.csv", index=False)
        common = ("data=data.csv", "generations=2", "test_size=0", "report=false", "hydra.run.dir=run")
        return run_cli(*common, *overrides).error

    return fit


def assert_same_saved_model(estimator, directory="run"):
    """Compare every front, loss and standard error, and the names and ranges of the variables."""
    estimator.save("estimator.json")
    actual, expected = (json.loads(Path(path).read_bytes()) for path in ("estimator.json", f"{directory}/model.json"))
    for key in ("kind", "features", "targets", "ranges", "model"):
        assert actual[key] == expected[key], key


@pytest.mark.parametrize(("key", "argument"), [("exclude", None), ("weight", "sample_weight"), ("sigma", "sigma")])
def test_regression(fit_cli, key, argument):
    assert fit_cli(FEATURES.assign(extra=NOISE, y=Y), f"{key}=extra") is None
    arguments = {argument: NOISE} if argument else {}
    assert_same_saved_model(SymbolicRegressor(**OPTIONS).fit(FEATURES, Y, **arguments))


@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
def test_classification(fit_cli, labels):
    assert fit_cli(FEATURES.assign(y=labels), "task=classification", "task.class_weight=balanced") is None
    assert_same_saved_model(SymbolicClassifier(class_weight="balanced", **OPTIONS).fit(FEATURES, labels))


@pytest.mark.parametrize(
    ("y", "classify", "class_count"),
    [
        (Y, None, 0),
        (LABELS["text"], None, 3),
        (LABELS["booleans"], None, 2),
        (LABELS["booleans"], False, 0),
        (LABELS["integers"], None, 0),
        (LABELS["integers"], True, 2),
    ],
)
def test_transform(fit_cli, y, classify, class_count):
    assert fit_cli(FEATURES.assign(y=y), "task=transform", f"task.classify={json.dumps(classify)}") is None
    estimator = SymbolicTransformer(classify=classify, **OPTIONS).fit(FEATURES, y)
    assert len(estimator.model_.classes) == class_count
    assert_same_saved_model(estimator)


def test_transform_classifies_booleans_in_any_letter_case(fit_cli):
    assert fit_cli(FEATURES.assign(y=np.where(LABELS["booleans"], "TRUE", "FALSE")), "task=transform") is None
    assert load("run").expressions_ == SymbolicTransformer(**OPTIONS).fit(FEATURES, LABELS["booleans"]).expressions_


@pytest.mark.parametrize(
    "order", [np.arange(60), np.arange(60)[::-1], RNG.permutation(60)], ids=["ascending", "descending", "shuffled"]
)
def test_forecast_sorts_rows_by_time(fit_cli, order):
    frame = pd.DataFrame({"price": A, "y": 2 * A + np.arange(60) + NOISE / 8}, DATES)
    assert fit_cli(frame.iloc[order].reset_index(), "task=forecast", "features=price", "task.lags=2") is None
    for rows in (frame, frame.iloc[order]):
        assert_same_saved_model(SymbolicForecaster(2, **OPTIONS).fit(rows.y, rows[["price"]]))


def test_dynamics(fit_cli):
    t = np.arange(40) / 16
    runs = [
        pd.DataFrame({"run": index, "t": t, "x": np.round((x0 * np.exp(-2 * t) + u / 2) * 2**30) / 2**30, "u": u})[::-1]
        for index, (x0, u) in enumerate([(1.0, 1.0), (-3.0, 2.0)])
    ]
    assert fit_cli(pd.concat(runs).sort_values("t", ascending=False), "task=dynamics", "task.controls=u") is None
    X, times, u = ([run[columns] for run in runs] for columns in (["x"], "t", ["u"]))
    assert_same_saved_model(SymbolicDynamics(**OPTIONS).fit(X, times, u))


@pytest.mark.parametrize("task", ["classification", "transform"])
@pytest.mark.parametrize(("class_count", "is_valid"), [(20, True), (25, False)])
def test_class_count_has_one_limit(fit_cli, task, class_count, is_valid):
    X, labels = FEATURES[:40], [f"class {index % class_count}" for index in range(40)]
    estimator = {"classification": SymbolicClassifier, "transform": SymbolicTransformer}[task]("gp", generations=0)
    error = fit_cli(X.assign(y=labels), f"task={task}", "algorithm=gp", "generations=0")
    if is_valid:
        assert error is None
        assert load("run").model_.classes == estimator.fit(X, labels).model_.classes
    else:
        with pytest.raises(InputError, match="25 classes, and the limit is 20 for 40 rows") as caught:
            estimator.fit(X, labels)
        assert error == f"vgp: {caught.value}"


@pytest.mark.parametrize(
    ("dates", "message"),
    [(DATES.delete(5), "where 2024-01-06 is expected"), (DATES[:58].append(DATES[3:4]), "repeats an earlier time")],
)
def test_forecast_rejects_skipped_and_repeated_steps(fit_cli, dates, message):
    y = pd.Series(Y[:59], dates, name="y")
    assert message in fit_cli(y.reset_index(), "task=forecast")
    with pytest.raises(InputError, match=message):
        SymbolicForecaster(**OPTIONS).fit(y)


@pytest.mark.parametrize(("requested", "expected"), [(1, 3), (2, 4), (3, 3)])
def test_continuation_extends_only_a_spent_generation_budget(fit_cli, run_cli, requested, expected):
    assert fit_cli(FEATURES.assign(y=Y)) is None
    assert run_cli("resume=run", f"generations={requested}", "hydra.run.dir=resumed").error is None
    estimator = SymbolicRegressor(warm_start=True, **OPTIONS).fit(FEATURES, Y)
    estimator.set_params(generations=requested).fit(FEATURES, Y)
    result = read_result(Path("resumed"))
    assert estimator.runs_["y"].generation == result["generations"] == result["config"]["generations"] == expected
    assert_same_saved_model(estimator, "resumed")


def test_resume_without_a_requested_budget_does_not_search(fit_cli, run_cli):
    assert fit_cli(FEATURES.assign(y=Y)) is None
    assert run_cli("resume=run", "choice=0", "hydra.run.dir=resumed").error is None
    assert read_result(Path("resumed"))["generations"] == 2
    assert_same_saved_model(SymbolicRegressor(choice=0, **OPTIONS).fit(FEATURES, Y), "resumed")
