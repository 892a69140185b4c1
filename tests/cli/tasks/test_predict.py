import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import FAST_OVERRIDES, write_table

from vgp import Expression, load
from vgp.storage import SavedModel, load_model, save_model
from vgp.tasks.regression import RegressionModel


def read_predictions(path="out.csv"):
    with Path(path).open(encoding="utf-8-sig") as file:
        return [float(row["prediction"] or "nan") for row in csv.DictReader(file)]


def save_with_formula(saved, text):
    model = RegressionModel((Expression.parse(text, saved.features),), "mse", (0.0,), (0.0,), 0)
    save_model(
        Path("model.json"), SavedModel(**vars(saved) | {"model": model, "settings": {"algorithm": {"name": "gp"}}})
    )


def test_columns_are_matched_by_name(run_cli):
    table = write_table("lab.csv")
    run_cli("data=lab.csv", "hydra.run.dir=run", *FAST_OVERRIDES)
    np.savetxt("new.csv", table[:, ::-1], delimiter=",", header="other,b,a", comments="")
    assert not run_cli("task=predict", "model=run/model.json", "data=new.csv", "hydra.run.dir=new").error
    assert read_predictions("new/predictions.csv") == pytest.approx(load_model(Path("run")).model.predict(table[:, :2]))


def test_encoding_is_applied_and_every_row_is_written(run_cli):
    Path("lab.csv").write_text("x,site,unused,y\n" + "".join(f"{i}.5,{'NSW'[i % 3]},{i * i},{i}\n" for i in range(30)))
    run_cli("data=lab.csv", "hydra.run.dir=run", *FAST_OVERRIDES)
    save_with_formula(load_model(Path("run")), "pdiv(x, x)*x + 10*`site=S`")
    Path("new.csv").write_text("site,x\nS,1\nN,2\nS,\nE,4\nW,5\n")
    run = run_cli("task=predict", "model=model.json", "data=new.csv", "output=out.csv")
    assert read_predictions() == pytest.approx([11, 2, np.nan, np.nan, 5], nan_ok=True)
    assert "'site' is 'E'" in run.stdout
    frame = pd.DataFrame({"unused": [0, 0], "site": ["S", "W"], "x": [1, 5]})
    assert load("model.json").predict(frame) == pytest.approx([11, 5])
    with pytest.warns(UserWarning, match="'site' is 'E'|no prediction for 1 row"):
        assert np.isnan(load("model.json").predict(frame.replace("W", "E"))).tolist() == list(frame["site"] == "W")
    Path("short.csv").write_text("site,z\nS,1\nN,2\n")
    assert "no column named 'x'" in run_cli("task=predict", "model=model.json", "data=short.csv").error
    assert "never overwrites" in run_cli("task=predict", "model=model.json", "data=new.csv", "output=new.csv").error


def test_model_without_column_names_matches_by_position(run_cli):
    save_with_formula(SavedModel("regression", ("x0", "x1"), ("y",), None, {}, named=False), "2*x1")
    Path("new.csv").write_text("p,q\n1,2\n3,4\n")
    assert not run_cli("task=predict", "model=model.json", "data=new.csv", "output=out.csv").error
    assert read_predictions() == [4, 8]
    write_table("wide.csv")
    assert "matched by position" in run_cli("task=predict", "model=model.json", "data=wide.csv").error


def test_loaded_run_requires_only_the_used_columns(run_cli):
    write_table("lab.csv")
    run_cli("data=lab.csv", "hydra.run.dir=run", *FAST_OVERRIDES)
    save_with_formula(load_model(Path("run")), "2*b")
    for frame in (pd.DataFrame({"b": [1, 2]}), pd.DataFrame({"a": [np.nan, 1], "b": [1, 2]})):
        assert load("model.json").predict(frame).tolist() == [2, 4]


def test_extrapolated_rows_are_reported(run_cli):
    write_table("lab.csv")
    run_cli("data=lab.csv", "hydra.run.dir=run", *FAST_OVERRIDES)
    save_with_formula(load_model(Path("run")), "2*b")
    load("model.json").save("again.json")
    Path("new.csv").write_text("a,b\n99,2\n2,3.1\n2,30\n")
    out = run_cli("task=predict", "model=again.json", "data=new.csv").stdout
    assert "In 1 row, 'b' is far outside" in out
    assert "(line 4)" in out
    assert "'a' is far" not in out


def test_predictions_keep_the_decimal_mark_of_their_table(run_cli):
    save_with_formula(SavedModel("regression", ("x",), ("y",), None, {}), "x/2")
    Path("new.csv").write_text("x;z\n1,5;2\n2,5;3\n")
    assert not run_cli("task=predict", "model=model.json", "data=new.csv", "output=out.csv").error
    assert Path("out.csv").read_text() == "x;z;prediction\n1,5;2;0,75\n2,5;3;1,25\n"
    assert "Try out.csv" in run_cli("task=predict", "model=model.json", "data=new.csv", "output=out.xlsx").error
