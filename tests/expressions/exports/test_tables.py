"""The exports of fitted estimators and runs take the user's columns: categories, dates, groups and missing values."""

import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from export_runners import RUNNERS, Case, fill_rows, recalculate_workbook, run_autodiff_script, run_octave
from exported import load_python_module

import vgp
from vgp.expressions.exports.model import ExportModel, InputColumn
from vgp.tables.encoding import Encoding, Feature
from vgp.tasks.export_inputs import Preprocessing
from vgp.tasks.imputation import Imputation

pytestmark = pytest.mark.filterwarnings("ignore:.*(no prediction|Read as missing):UserWarning")
FORM = "a*`site=it's`*x + b*`site=south` + c*day"


def make_frame(row_count=60):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "=unused": rng.random(row_count),
            "site": rng.choice(["north", "south", "it's"], row_count),
            "day": pd.date_range("2024-01-01", periods=row_count, freq="25h"),
            "x": rng.random(row_count).round(6),
            "subject": np.arange(row_count) % 4 + 1,
        }
    )
    signal = 3 * (frame.site == "it's") * frame.x + frame.subject * (frame.site == "south") + 0.1 * frame.index
    return frame, signal + rng.normal(0, 0.01, row_count)


def make_new_frame():
    """Return rows with an unknown label, a missing date, a missing number and a new group among them."""
    frame = make_frame()[0][20:32].reset_index(drop=True)
    frame.loc[0, "site"], frame.loc[1, "day"], frame.loc[2, "x"], frame.loc[3, "subject"] = "west", pd.NaT, np.nan, 9
    return frame


@pytest.fixture(scope="module")
def regressor():
    model = vgp.SymbolicRegressor(form=FORM, random_state=0).fit(*make_frame(), groups="subject")
    assert list(model.group_stds_) == ["b"]
    return model


def test_python_export_takes_the_frame_of_the_estimator(regressor, tmp_path):
    frame, module = make_new_frame(), load_python_module(regressor.to_python(), tmp_path)
    expected = regressor.predict(frame)
    assert np.isnan(expected).tolist() == [True] * 3 + [False] * 9
    np.testing.assert_allclose(module["predict"](frame), expected, 1e-13)
    np.testing.assert_allclose(module["predict"](pl.DataFrame(frame[3:].to_dict("list"))), expected[3:], 1e-13)
    np.testing.assert_allclose(module["predict"](pa.table(frame.iloc[:, ::-1])), expected, 1e-13)
    encoded = pd.DataFrame(module["read_frame"](frame), columns=module["COLUMNS"])
    np.testing.assert_allclose(module["predict"](encoded, frame.subject), expected, 1e-13)


@pytest.mark.parametrize("estimator_class", [vgp.SymbolicClassifier, vgp.SymbolicTransformer])
def test_python_export_imputes_as_a_saved_estimator_does(estimator_class, tmp_path):
    frame = make_frame(200)[0]
    frame = frame[["site", "x"]].mask(np.random.default_rng(1).random((200, 2)) < 0.2)
    estimator_class(generations=3, random_state=0).fit(frame, frame.x.isna() | (frame.site == "south")).save(
        tmp_path / "m"
    )
    model, method = vgp.load(tmp_path / "m"), "transform" if hasattr(estimator_class, "transform") else "predict_proba"
    source = model.to_python()
    assert "x != x" in source
    np.testing.assert_allclose(
        load_python_module(source, tmp_path)[method](frame), getattr(model, method)(frame), 1e-12
    )


@pytest.mark.parametrize(
    "language", ["python", "c", *(pytest.param(name, marks=pytest.mark.slow) for name in list(RUNNERS)[2:])]
)
def test_imputation_is_inlined(language, tmp_path):
    formula = vgp.Expression.parse("a + 10*b + 100*`a is missing`", ["a", "b", "a is missing"])
    imputation, X = Imputation([0], [0.25], [0]), np.array([[1, 2], [np.nan, 2], [0, 0], [1, np.nan]])
    case = Case(Preprocessing(None, imputation).extend_export(formula.export_model), X)
    np.testing.assert_allclose(RUNNERS[language]([case], tmp_path)[0][:, 0], formula(imputation.apply(X)))


@pytest.mark.parametrize(
    "language", ["python", "c", *(pytest.param(name, marks=pytest.mark.slow) for name in list(RUNNERS)[2:])]
)
def test_codes_for_missing_values_are_inlined(language, tmp_path):
    formula = vgp.Expression.parse("a + 10*b + 100*`a is missing`", ["a", "b", "a is missing"])
    encoding = Encoding((Feature("a"), Feature("b")), options={"missing": ["-999", "M", "99.9"]}).to_json()
    X = np.array([[1, 2], [-999, 2], [99.9, 2], [np.nan, 2], [1, -999], [1, np.nan]])
    case = Case(Preprocessing(encoding, Imputation([0], [0.25], [0])).extend_export(formula.export_model), X)
    np.testing.assert_allclose(RUNNERS[language]([case], tmp_path)[0][:, 0], [21, *[120.25] * 3, np.nan, np.nan])


@pytest.mark.slow
@pytest.mark.parametrize("library", ["torch", "jax"])
def test_trainable_exports_take_frames(regressor, library, tmp_path):
    frame = make_new_frame()
    (tmp_path / "formula.py").write_text(getattr(regressor, f"to_{library}")(), "utf-8")
    np.savez(
        tmp_path / "frame.npz",
        **{name: np.array(frame[name].tolist() if name == "site" else frame[name]) for name in frame},
    )
    script = """
import json, formula, numpy as np
class Frame(dict):
    columns = property(list)
    def __len__(self): return len(self["x"])
print(json.dumps(formula.predict(Frame(np.load("frame.npz"))).tolist()))"""
    np.testing.assert_allclose(json.loads(run_autodiff_script(library, tmp_path, script)), regressor.predict(frame))


@pytest.mark.slow
def test_matlab_export_takes_a_struct(regressor, tmp_path):
    frame = make_new_frame()[2:]
    frame.loc[4, "site"] = "west"
    days = (frame.day - make_frame()[0].day[0]) / pd.Timedelta(days=1)  # Octave has no datetime
    (tmp_path / "formula.m").write_text(regressor.to_matlab(), "utf-8")
    (tmp_path / "data.json").write_text(json.dumps(frame.assign(day=days).to_dict("list")))
    script = "T = jsondecode(fileread('data.json')); printf('%.17g ', formula(T, T.subject));"
    np.testing.assert_allclose(np.array(run_octave(tmp_path, script).split(), float), regressor.predict(frame))


@pytest.mark.slow
def test_workbook_of_a_run_computes_its_predictions(run_cli):
    frame, y = make_frame()
    frame.assign(y=y).to_csv("lab.csv", index=False)
    features = "features=['=unused',site,day,x]"
    assert not run_cli("data=lab.csv", features, f'form="{FORM}"', "hydra.run.dir=run").error
    workbook, new_frame = openpyxl.load_workbook("run/formula.xlsx"), make_new_frame()
    headings, cells = workbook.active.iter_rows()
    assert [(cell.value, cell.data_type) for cell in headings[:6]] == [(name, "s") for name in [*frame, "prediction"]]
    fill_rows(workbook.active, new_frame.to_numpy().tolist(), [cell.value for cell in cells[5:]])
    workbook.save("filled.xlsx")
    cells = recalculate_workbook(Path("filled.xlsx").absolute()).active["F"][1:]
    expected = vgp.load("run").predict(new_frame)
    np.testing.assert_allclose([np.nan if cell.data_type == "e" else cell.value for cell in cells], expected)


@pytest.mark.parametrize("language", ["python", pytest.param("excel", marks=pytest.mark.slow)])
def test_time_of_day_passes_midnight(language, tmp_path):
    column = InputColumn("t", origin=22 * 3600.0, unit=3600.0, passes_midnight=True)
    model = ExportModel((vgp.Expression.parse("t").nodes,), ("t",), input_columns=(column,))
    hours = np.array([[22.0], [23.5], [1.0]])
    X = hours / 24 if language == "excel" else pd.DataFrame({"t": pd.to_timedelta(hours[:, 0], "h")})
    np.testing.assert_allclose(RUNNERS[language]([Case(model, X)], tmp_path)[0][:, 0], [0, 1.5, 3])
