"""Sentinel values in arrays, which have no `missing` option, and the codes that a model stores for them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from exported import load_python_module

import vgp

pytestmark = pytest.mark.filterwarnings("ignore:.*(no prediction|Read .* as missing):UserWarning")
X = np.random.default_rng(0).uniform(1, 5, (100, 2))
Y = 3 * X[:, 0] + 2 * X[:, 1]
IS_CODED = np.arange(100) < 30


def insert_code(values, code=-999, rows=IS_CODED):
    """Return `values` with `code` in the `rows` of the first column."""
    coded = values.copy()
    coded.reshape(len(values), -1)[rows, 0] = code
    return coded


@pytest.mark.parametrize(
    "inputs",
    [
        insert_code(X),
        insert_code(X.astype(np.float32), -99.9),
        pd.DataFrame(insert_code(X, 9999), columns=["a", "b"]),
        pd.DataFrame(insert_code(X), columns=["a", "b"]).assign(site=["north", "south"] * 50, date=40_000 + X[:, 1]),
        pd.DataFrame(insert_code(X), columns=["a", "b"]).assign(b=40_000 + X[:, 1]).rename(columns={"b": "date"}),
    ],
    ids=["array", "float32", "frame", "encoded_frame", "numbers_named_date"],
)
def test_frequent_sentinel_in_an_input_is_missing_in_the_fit_and_in_new_rows(inputs, tmp_path):
    with pytest.warns(UserWarning, match="in X as missing"):
        model = vgp.SymbolicRegressor(generations=2, random_state=0).fit(inputs, Y)
    assert model.dropped_rows_.tolist() == list(range(30))
    model.save(tmp_path / "model.json")
    for fitted in model, vgp.load(tmp_path / "model.json"):
        np.testing.assert_allclose(fitted.predict(inputs), np.where(IS_CODED, np.nan, Y), 1e-4)
        assert np.isnan(fitted.predict(inputs[:1]))


def test_classifier_and_its_export_impute_a_sentinel_like_nan(tmp_path):
    labels, parameters = Y > 15, {"generations": 2, "random_state": 0}
    model = vgp.SymbolicClassifier(**parameters).fit(coded := insert_code(X), labels)
    reference = vgp.SymbolicClassifier(**parameters).fit(incomplete := insert_code(X, np.nan), labels)
    expected = reference.predict_proba(incomplete)
    np.testing.assert_array_equal(model.predict_proba(coded), expected)
    np.testing.assert_allclose(load_python_module(model.to_python(), tmp_path)["predict_proba"](coded), expected, 1e-12)
    assert coded[0, 0] == -999


def test_warm_start_keeps_the_codes():
    model = vgp.SymbolicRegressor(generations=1, random_state=0, warm_start=True).fit(insert_code(X), Y)
    with pytest.warns(UserWarning, match="Dropped 30 of 100 rows"):
        model.fit(insert_code(X), Y)


@pytest.mark.parametrize(
    ("inputs", "loss"), [(insert_code(X), "mse"), (insert_code(X) * [1, -300], None)], ids=["named_loss", "in_range"]
)
def test_sentinel_is_data_under_a_named_loss_or_within_the_range_of_another_column(inputs, loss):
    with pytest.warns(UserWarning, match="Column 'x0' is -999 on 30 of 100 rows, which were fitted as data"):
        model = vgp.SymbolicRegressor(loss=loss, generations=1, random_state=0).fit(inputs, Y)
    assert not len(model.dropped_rows_)


@pytest.mark.parametrize("estimator_class", [vgp.SymbolicRegressor, vgp.SymbolicTransformer])
@pytest.mark.parametrize(
    "y",
    [insert_code(Y), insert_code(Y[:7], rows=0), insert_code(np.maximum(Y - 18, 0), rows=0)],
    ids=["frequent", "short_table", "zero_inflated"],
)
def test_sentinel_in_a_target_is_an_error_where_it_would_not_be_an_outlier(estimator_class, y):
    with pytest.raises(vgp.InputError, match=r"Column 'y' is -999 on .* Drop those rows"):
        estimator_class(generations=0).fit(X[: len(y)], y)


def test_frequent_sentinel_in_a_series_is_an_error_unless_a_loss_is_named():
    with pytest.raises(vgp.InputError, match=r"Column 'y' is -999 on 30 of 100 rows.* Fill in those steps"):
        vgp.SymbolicForecaster(1, generations=0).fit(insert_code(Y))
    with pytest.warns(UserWarning, match="fitted as data"):
        vgp.SymbolicForecaster(1, loss="mse", generations=0).fit(insert_code(Y))


@pytest.mark.filterwarnings("ignore:Dropped")
@pytest.mark.parametrize("front_end", ["library", "command_line"])
def test_stored_sentinel_is_missing_in_a_new_file_of_one_row(front_end, run_cli):
    if front_end == "library":
        vgp.SymbolicRegressor(generations=1, random_state=0).fit(insert_code(X), Y).save(path := "model.json")
    else:
        pd.DataFrame(insert_code(X), columns=["a", "b"]).assign(y=Y).to_csv("data.csv", index=False)
        assert not run_cli("data=data.csv", "generations=1", "report=false", f"hydra.run.dir={(path := 'run')}").error
    Path("new.csv").write_text("a,b\n-999,2\n")
    assert not run_cli("task=predict", f"model={path}", "data=new.csv", "output=predictions.csv").error
    assert pd.read_csv("predictions.csv")["prediction"].isna().all()
