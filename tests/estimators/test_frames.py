"""Data frames with text, categorical, boolean and date columns, from pandas, Polars and PyArrow."""

import datetime as dt
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from vgp import Expression, InputError, SymbolicClassifier, SymbolicRegressor, SymbolicTransformer, load

RNG = np.random.default_rng(0)
DAYS = RNG.permutation(60)
COLUMNS = {
    "a": RNG.uniform(1, 3, 60).tolist(),
    "site": ["north", "south", "east"] * 20,
    "is_open": (RNG.random(60) < 0.5).tolist(),
    "day": [dt.datetime(2024, 1, 1, tzinfo=dt.UTC) + dt.timedelta(int(days)) for days in DAYS],
}
Y = 2 * np.array(COLUMNS["a"]) + 5 * (np.arange(60) % 3 == 1) + 3 * np.array(COLUMNS["is_open"]) + 0.5 * DAYS
FORM = "p*a + q*`site=south` + r*is_open + s*day"
FRAME_TYPES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "pyarrow": pa.table}
OPTIONS = {"generations": 2, "random_state": 0}


@pytest.fixture(params=FRAME_TYPES)
def build_frame(request):
    return FRAME_TYPES[request.param]


def test_encoding_is_stored_and_applies_to_every_frame_type(build_frame, tmp_path):
    model = SymbolicRegressor(form=FORM, **OPTIONS).fit(build_frame(COLUMNS), Y)
    assert model.expression_.names == ("a", "site=east", "site=north", "site=south", "is_open", "day")
    assert "Read 'day' as days since 2024-01-01 00:00:00." in model.notes_
    model.save(tmp_path / "model.json")
    for restored in (load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert (list(restored.feature_names_in_), restored.n_features_in_) == (list(COLUMNS), 4)
        for build_other in FRAME_TYPES.values():
            reordered = build_other({name: cells[7:9] for name, cells in reversed(COLUMNS.items())})
            np.testing.assert_allclose(restored.predict(reordered), Y[7:9])


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"grade": pd.Categorical([1, 2, 3] * 4), "wait": pd.to_timedelta(range(12), "min")}),
        pl.DataFrame(
            {
                "grade": pl.Series(list("123" * 4), dtype=pl.Enum(list("123"))),
                "wait": np.arange(12).astype("m8[m]").astype("m8[us]"),
            }
        ),
        pa.table(
            {
                "grade": pa.array(list("123" * 4)).dictionary_encode(),
                "wait": np.arange(12).astype("m8[m]").astype("m8[s]"),
            }
        ),
    ],
    ids=FRAME_TYPES,
)
def test_categorical_numbers_are_labels_and_durations_are_seconds(frame):
    model = SymbolicRegressor(form="k*wait", **OPTIONS).fit(frame, np.arange(12) * 120)
    assert model.expression_.names == ("grade=1", "grade=2", "grade=3", "wait")
    assert model.constants_["k"].value == pytest.approx(2)


def test_free_text_is_excluded_with_a_warning(build_frame):
    frame = build_frame({"name": [f"sample {index}" for index in range(60)], "a": COLUMNS["a"]})
    with pytest.warns(UserWarning, match="Excluded column 'name': it is text with 60 distinct values"):
        assert SymbolicRegressor(**OPTIONS).fit(frame, COLUMNS["a"]).expression_.names == ("a",)
    with pytest.raises(InputError, match="no usable column"):
        SymbolicRegressor().fit(build_frame({"name": ["same"] * 60}), Y)


def test_unknown_label_gives_no_prediction(build_frame):
    model = SymbolicRegressor(form=FORM, **OPTIONS).fit(build_frame(COLUMNS), Y)
    frame = build_frame({name: cells[:3] for name, cells in COLUMNS.items()} | {"site": ["NORTH", "west", None]})
    with pytest.warns(UserWarning, match="'site' is 'west'|no prediction for 2 rows") as caught:
        np.testing.assert_allclose(model.predict(frame), [Y[0], np.nan, np.nan])
    assert len(caught) == 2


def test_warm_start_and_report_use_the_encoding(tmp_path):
    frame = pd.DataFrame(COLUMNS)
    model = SymbolicTransformer(warm_start=True, **OPTIONS).fit(frame, Y).fit(frame[list(COLUMNS)[::-1]], Y)
    assert model.get_feature_names_out(list(COLUMNS)).tolist() == list(map(str, model.expressions_))
    model.write_report(tmp_path / "report.html", (frame, Y))
    assert "site=south" in (tmp_path / "report.html").read_text("utf-8")


def test_arrow_input_is_matched_by_name():
    table = pa.table({"a": COLUMNS["a"], "b": DAYS})
    labels = np.where(np.array(COLUMNS["a"]) > 2, "high", "low")
    model = SymbolicClassifier(**OPTIONS).fit(table, pa.chunked_array([labels]))
    assert model.score(table.select(["b", "a"]), pa.array(labels)) == 1
    np.testing.assert_array_equal(Expression.parse("a - b", ["a", "b"])(table.select([1, 0])), COLUMNS["a"] - DAYS)


def test_masked_and_nullable_values_are_missing():
    frame = pd.DataFrame({"a": pd.array([1, 2, None], "Int64"), "b": pd.array([True, None, False], "boolean")})
    model = SymbolicRegressor(form="k*(a + b)", **OPTIONS).fit(pd.DataFrame({"a": [1, 2], "b": [True, True]}), [4, 6])
    for X in (frame, np.ma.array([[1, 1], [2, 9], [9, 0]], mask=[[0, 0], [0, 1], [1, 0]])):
        with pytest.warns(UserWarning, match=r"no prediction for 2 rows with a missing input \(indices 1, 2\)"):
            np.testing.assert_allclose(model.predict(X), [4, np.nan, np.nan])
