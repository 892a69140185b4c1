"""Wrong inputs in classification and feature construction."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import read_result

import vgp
from vgp.tasks.extreme_inputs import find_extreme_rows

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 5, (200, 2))
LABELS = X @ [3, 2] + RNG.normal(size=200) > 15
POSITIVE_ROWS, NEGATIVE_ROWS = np.flatnonzero(LABELS), np.flatnonzero(~LABELS)


def replace_inputs(rows, value):
    changed = X.copy()
    changed[rows, 0] = value
    return changed


@pytest.mark.parametrize("estimator_class", [vgp.SymbolicClassifier, vgp.SymbolicTransformer])
def test_wrong_input_is_named_and_does_not_affect_the_model(estimator_class):
    row = POSITIVE_ROWS[3]
    model = estimator_class(generations=4, random_state=0).fit(replace_inputs(row, -999), LABELS)
    expected = estimator_class(generations=4, random_state=0).fit(np.delete(X, row, 0), np.delete(LABELS, row))
    assert model.outliers_.tolist() == [row] and not len(expected.outliers_)
    np.testing.assert_allclose(model.model_.formula_set(X), expected.model_.formula_set(X), atol=0.05)


@pytest.mark.parametrize(("value", "is_outlier"), [(16, False), (999, True)])
def test_extreme_input_that_agrees_with_the_model_is_named_only_beyond_a_gap(value, is_outlier):
    inputs = replace_inputs(POSITIVE_ROWS[0], value)
    assert find_extreme_rows(inputs, LABELS.astype(np.intp), np.ones(200)).tolist() == [POSITIVE_ROWS[0]]
    assert len(vgp.SymbolicClassifier(generations=1, random_state=0).fit(inputs, LABELS).outliers_) == is_outlier


@pytest.mark.parametrize(("value", "expected_rows"), [(-999, [0]), (200, [0]), (16, [])])
def test_short_table_excludes_only_an_input_beyond_a_gap(value, expected_rows):
    rows = [*POSITIVE_ROWS[:8], *NEGATIVE_ROWS[:8]]
    inputs = replace_inputs(rows[0], value)[rows]
    assert find_extreme_rows(inputs, LABELS[rows].astype(np.intp), np.ones(16)).tolist() == expected_rows


def test_named_loss_keeps_every_row():
    model = vgp.SymbolicClassifier(loss="log_loss", generations=0).fit(replace_inputs(0, -999), LABELS)
    assert not len(model.outliers_)


@pytest.mark.parametrize(
    ("rows", "labels", "is_excluded"),
    [
        pytest.param([*POSITIVE_ROWS[:5], *NEGATIVE_ROWS[:5]], LABELS, True, id="mixed_classes"),
        pytest.param(NEGATIVE_ROWS[:10], LABELS, False, id="one_class"),
        pytest.param([0, 1, 100], np.arange(200) < 5, False, id="rare_class"),
    ],
)
def test_extreme_inputs_that_indicate_a_class_are_kept(rows, labels, is_excluded):
    excluded_rows = find_extreme_rows(replace_inputs(rows, 999), labels.astype(np.intp), np.ones(200))
    assert excluded_rows.tolist() == (sorted(rows) if is_excluded else [])


@pytest.mark.parametrize(("task", "y"), [("classification", LABELS), ("transform", X @ [3, 2])])
def test_command_line_names_the_excluded_line(run_cli, task, y):
    pd.DataFrame(replace_inputs(POSITIVE_ROWS[0], -999), columns=["a", "b"]).assign(y=y).to_csv("data.csv", index=False)
    run = run_cli(f"task={task}", "data=data.csv", "missing=[]", "generations=4", "hydra.run.dir=run")
    assert f"Excluded 1 outlier from the fit (line {POSITIVE_ROWS[0] + 2})" in run.stdout
    page = Path("run/report.html").read_text(encoding="utf-8")
    assert "the plots exclude 1 outlier" in page and "\N{MINUS SIGN}999" not in page
    if task == "transform":
        assert min(read_result(Path("run"))[split]["r2"] for split in ("train", "test")) > 0.999
