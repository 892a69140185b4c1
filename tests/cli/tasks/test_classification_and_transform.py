import numpy as np
import pandas as pd
import pytest
from command_line import read_result

from vgp import load

OVERRIDES = ("data=parts.csv", "generations=3", "progress=false", "hydra.run.dir=run")


@pytest.fixture
def parts(tmp_path):
    a, b = np.random.default_rng(0).uniform(1, 3, (2, 120))
    site = np.where(np.arange(120) % 2, "north", "south")
    grade = np.where(a * b > 6.5, "=rare", np.where(a + (site == "north") > 2.5, "good", "poor"))
    frame = pd.DataFrame({"a": a, "b": b, "site": site, "grade": grade})
    frame.to_csv(tmp_path / "parts.csv", index=False)
    frame.drop(columns="grade").assign(a=[np.nan, *a[1:]]).to_csv(tmp_path / "new.csv", index=False)
    return frame


def test_classification_predictions_match_the_estimator(run_cli, parts, tmp_path):
    run = run_cli("task=classification", "task.class_weight=balanced", *OVERRIDES)
    assert run.error is None and "log odds of good = " in run.stdout and "not features" not in run.stderr
    result, model = read_result(tmp_path / "run"), load(tmp_path / "run")
    assert result["classes"] == ["=rare", "good", "poor"] and model.class_weight == "balanced"
    assert (
        np.sum(result["test"]["confusion"], axis=1).tolist() == (parts.grade.value_counts().sort_index() // 5).tolist()
    )
    correct_count = result["train"]["accuracy"] * result["train"]["rows"]
    assert correct_count / 120 == pytest.approx(model.score(parts, parts.grade)) and correct_count > 100
    assert {"report.html", "formula.py", "formula.c", "formula.tex"} <= {p.name for p in (tmp_path / "run").iterdir()}

    assert run_cli("task=predict", "model=run", "data=new.csv", "output=out.csv").error is None
    out = pd.read_csv(tmp_path / "out.csv")
    assert out.iloc[0, 3:].isna().all()
    assert out.prediction[1:].tolist() == [label.replace("=", "'=") for label in model.predict(parts[1:])]
    np.testing.assert_allclose(out.iloc[1:, 4:], model.predict_proba(parts[1:]), atol=1e-12)


def test_integer_labels_are_preserved_across_a_resume(run_cli, parts, tmp_path):
    parts.assign(grade=np.where(parts.a > parts.b, 10, 2)).to_csv(tmp_path / "parts.csv", index=False)
    options = ("task=classification", "task.class_weight={10:2}", "report=false", "data=parts.csv")
    assert run_cli(*options, "generations=1", "hydra.run.dir=run").error is None
    assert run_cli("resume=run", "generations=3", "hydra.run.dir=resumed").error is None
    assert run_cli(*options, "generations=3", "hydra.run.dir=uninterrupted").error is None
    assert read_result(tmp_path / "resumed")["formula"] == read_result(tmp_path / "uninterrupted")["formula"]
    assert load(tmp_path / "resumed").classes_.tolist() == [2, 10]


@pytest.mark.parametrize(
    ("grade", "message"), [("good", "only one class, 'good'"), (np.arange(120) / 7, "task=regression")]
)
def test_constant_or_continuous_target_is_rejected(run_cli, parts, tmp_path, grade, message):
    parts.assign(grade=grade).to_csv(tmp_path / "parts.csv", index=False)
    assert message in run_cli("task=classification", *OVERRIDES).error


@pytest.mark.parametrize("target", ["grade", "b"])
def test_transform_writes_features_for_labels_and_for_numbers(run_cli, parts, tmp_path, target):
    run = run_cli("task=transform", f"target={target}", "task.n_components=3", *OVERRIDES)
    assert run.error is None and "not features" not in run.stderr
    model, features = load(tmp_path / "run"), pd.read_csv(tmp_path / "run" / "features.csv")
    assert bool(model.model_.classes) == (target == "grade")
    assert read_result(tmp_path / "run")["formulas"] == model.get_feature_names_out().tolist()
    assert features.shape == (120, 7)
    np.testing.assert_allclose(features.iloc[:, 4:], model.transform(parts))
    assert run_cli("task=predict", "model=run", "data=parts.csv", "output=out.csv").error is None
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out.csv"), features)
