from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import read_result


@pytest.fixture
def decay(run_cli):
    t = np.linspace(0, 8, 200)
    sigma = 0.02 + t / 100
    y = 3 * np.exp(-0.7 * t) + np.random.default_rng(0).normal(0, sigma)
    pd.DataFrame({"time since": t, "y": y, "error": sigma}).to_csv("decay.csv", index=False)
    return "data=decay.csv", "sigma=error", "units.inputs={time since: s}", "units.target=m/s^2", "hydra.run.dir=run"


def test_form_with_units_and_sigma_gives_prediction_intervals(run_cli, decay):
    run = run_cli(*decay, "form=a*exp(-b*`time since`); b=90")
    a, b = read_result(Path("run"))["constants"].values()
    assert (a["unit"], b["unit"]) == ("m/s^2", "1/s") and abs(b["value"] - 0.7) < 3 * b["error"] < 0.02
    assert "if the form is right" in run.stdout and "chi-squared" in Path("run/report.html").read_text("utf-8")
    assert not run_cli(
        "task=predict", "model=run", "data=decay.csv", "interval=0.9", "sigma=error", "output=out.csv"
    ).error
    out = pd.read_csv("out.csv")
    assert out.y.between(out["prediction low"], out["prediction high"]).mean() == pytest.approx(0.9, abs=0.05)


def test_constraints_and_guesses_persist_across_a_resume(run_cli, decay):
    constraints = "constraints.forbid_inside={exp: [exp]}", "constraints.arguments={pow: [null, constant]}"
    options = "constraints.max_depth=4", "guesses=[a*exp(b*`time since`), max(`time since`, 1)]", "report=false"
    assert not run_cli(*decay, *constraints, *options, "loss=huber", "generations=1").error
    assert not run_cli("resume=run", "generations=3", "hydra.run.dir=more").error
    first, second = (read_result(Path(directory)) for directory in ("run", "more"))
    assert "exp(-0." in second["formula"] and second["generations"] == 3 and second["loss"] == first["loss"]
    assert "with pow for **" in run_cli("constraints.costs={**: 2}").error


def test_run_states_how_each_unit_was_parsed(run_cli):
    pd.DataFrame({"T": np.arange(20.0), "y": 1.8 * np.arange(20) + 32}).to_csv("data.csv", index=False)
    run = run_cli("data=data.csv", "units.inputs={T: C}", "units.target=F", "form=a*T + b", "hydra.run.dir=run")
    sources = run.stdout, " ".join(read_result(Path("run"))["notes"]), Path("run/report.html").read_text("utf-8")
    for text in sources:
        assert "as coulomb (1 A*s)." in text and "of the target as farad" in text
