"""Missing inputs, through the estimators and the command line."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import read_result

from vgp import InputError, SymbolicClassifier, SymbolicRegressor, SymbolicTransformer, load

OPTIONS = {"generations": 8, "random_state": 0}


def make_frame(row_count=120, **missing_rows):
    """Return columns a to d with NaN in `missing_rows`, and the same columns without NaN."""
    complete = pd.DataFrame(np.random.default_rng(0).uniform(1, 5, (row_count, 4)), columns=list("abcd"))
    frame = complete.copy()
    for name, rows in missing_rows.items():
        frame.loc[frame.index[rows], name] = np.nan
    return frame, complete


@pytest.mark.parametrize(
    "unused_rows",
    [{"c": slice(10, 20)}, {"c": slice(0, None, 2), "d": slice(1, None, 2)}],
    ids=["most rows complete", "no row complete"],
)
def test_row_is_dropped_only_if_the_formula_uses_its_missing_input(unused_rows):
    frame, complete = make_frame(a=[3, 50], **unused_rows)
    y = 3 * complete.a * complete.b
    with pytest.warns(UserWarning, match=r"Dropped 2 of 120 rows.*'a' \(indices 3, 50\)"):
        model = SymbolicRegressor(**OPTIONS).fit(frame, y)
    assert (str(model.expression_), model.dropped_rows_.tolist()) == ("3*a*b", [3, 50])
    with pytest.warns(UserWarning, match="no prediction for 2 rows"):
        np.testing.assert_allclose(model.predict(frame), y.where(frame.a.notna()))
    with pytest.warns(UserWarning, match="no prediction for 2 rows"):
        assert model.score(frame, y) == pytest.approx(1)


def test_constants_are_fitted_to_every_row_that_has_the_inputs():
    frame, complete = make_frame(c=slice(0, 20))
    y = 2 * complete.a + np.random.default_rng(1).normal(0, 0.3, 120)
    model = SymbolicRegressor(form="k*a", loss="mse", **OPTIONS).fit(frame, y)
    assert model.constants_["k"].value == pytest.approx(complete.a @ y / (complete.a @ complete.a))


def test_warm_start_extends_the_search_after_a_pilot():
    frame, complete = make_frame(c=slice(0, None, 2))
    y = complete.a + np.random.default_rng(1).normal(0, 0.1, 120)
    model = SymbolicRegressor(generations=4, random_state=0, warm_start=True).fit(frame, y).fit(frame, y)
    assert [run.generation for run in model.runs_.values()] == [8]


def test_outliers_are_indices_into_the_input(tmp_path):
    frame, complete = make_frame(a=[3, 50])
    y = 3 * complete.a + np.random.default_rng(1).normal(0, 0.1, 120)
    y[70] = 900
    with pytest.warns(UserWarning, match="Dropped 2"):
        model = SymbolicRegressor(form="k*a", **OPTIONS).fit(frame, y)
    assert model.outliers_.tolist() == [70]
    model.write_report(tmp_path / "report.html", (frame, y))
    assert "900" in (tmp_path / "report.html").read_text("utf-8")


def test_informative_absence_becomes_a_variable(tmp_path):
    frame, complete = make_frame(c=slice(0, None, 5))
    y = 2 * complete.a + 4 * frame.c.isna()
    model = SymbolicRegressor(**OPTIONS).fit(frame.to_numpy(), y)
    assert "`x2 is missing`" in str(model.expression_)
    model.save(tmp_path / "model.json")
    np.testing.assert_allclose(load(tmp_path / "model.json").predict(frame.to_numpy()), y)
    document = json.loads((tmp_path / "model.json").read_bytes())
    document["imputation"]["indices"] = [7]
    (tmp_path / "model.json").write_text(json.dumps(document))
    with pytest.raises(InputError, match="imputation"):
        load(tmp_path / "model.json")


def test_inputs_are_imputed_if_few_rows_have_them_all():
    frame, complete = make_frame(a=slice(0, None, 2), b=slice(1, None, 2))
    model = SymbolicRegressor(**OPTIONS).fit(frame, complete.a + complete.b)
    assert np.isfinite(model.predict(frame)).all()
    assert any(note.startswith("In the formula, 'a' is its median") for note in model.notes_)
    with pytest.raises(InputError, match="No row has all of 'a', 'b'"):
        SymbolicRegressor(form="k*a*b", **OPTIONS).fit(frame, complete.a)


def test_classifier_and_transformer_keep_every_row():
    frame, complete = make_frame(c=slice(0, None, 5))
    labels = (complete.a > 4) | frame.c.isna()
    model = SymbolicClassifier(**OPTIONS).fit(frame, labels)
    assert model.score(frame, labels) > 0.95
    assert np.isfinite(SymbolicTransformer(**OPTIONS).fit_transform(frame, complete.a * complete.c)).all()
    with pytest.warns(UserWarning, match="^There is no prediction for 1 row"):
        assert model.predict(frame[:2].assign(a=[np.nan, 5])).tolist() == [None, True]


@pytest.mark.parametrize("refit", [True, False])
def test_command_line_reports_dropped_lines_and_predicts_every_row(run_cli, refit):
    frame, complete = make_frame(a=[3], b=slice(20, 25), c=slice(0, None, 5))
    y = (2 * complete.a + 4 * frame.c.isna()).mask(frame.index == 9)
    frame.assign(y=y).to_csv("data.csv", index=False, na_rep="-999")
    fit_arguments = "data=data.csv", "missing=[-999]", "generations=8", "report=false", f"refit={refit}"
    assert run_cli(*fit_arguments, "hydra.run.dir=run").error is None
    result = read_result(Path("run"))
    assert (result["dropped_lines"], result["rows"]) == ([5, 11], 118)
    assert refit == (result["train"]["rows"] == 118)
    Path("new.csv").write_text("a,c\n2,1\n\n2,-999\n-999,1\n")
    assert run_cli("task=predict", "model=run", "data=new.csv", "output=predictions.csv").error is None
    np.testing.assert_allclose(pd.read_csv("predictions.csv")["prediction"], [4, np.nan, 8, np.nan])
