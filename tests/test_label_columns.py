"""Tasks without groups do not compute with the numbers that label subjects."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import vgp


def make_frame():
    frame = pd.DataFrame({"subject": np.repeat(np.arange(10), 6), "x": np.random.default_rng(0).normal(size=60)})
    return frame.assign(y=(frame.subject + frame.x > 5).astype(int))


@pytest.mark.parametrize("estimator_class", [vgp.SymbolicClassifier, vgp.SymbolicTransformer])
def test_estimator_excludes_numeric_labels(estimator_class):
    frame = make_frame()
    with pytest.warns(UserWarning) as warnings:
        model = estimator_class(generations=1, random_state=0).fit(frame[["subject", "x"]], frame.y)
    assert any("Excluded column 'subject'" in str(each.message) for each in warnings)
    assert list(model.feature_names_in_) == ["x"]
    assert len(model.predict(frame) if hasattr(model, "predict") else model.transform(frame)) == 60


@pytest.mark.parametrize("task", ["classification", "transform"])
def test_command_line_excludes_numeric_labels(task, run_cli):
    make_frame().to_csv("data.csv", index=False)
    run = run_cli("data=data.csv", f"task={task}", "generations=1", "test_size=0", "hydra.run.dir=run")
    assert "Excluded column 'subject'" in run.stdout
    assert list(vgp.load(Path("run")).feature_names_in_) == ["x"]
