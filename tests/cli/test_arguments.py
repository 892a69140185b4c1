"""Translation of command-line arguments into Hydra overrides."""

from pathlib import Path

import pytest
from command_line import FAST_OVERRIDES, read_result, write_table

RUN_DIRECTORY = Path("run")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--data", "lab.csv"], "no dashes: data=lab.csv"),
        (["--time-limit=5"], "no dashes: time_limit=5"),
        (["data", "=", "lab.csv"], "equals sign: data=lab.csv"),
        (["data=", "lab.csv"], "equals sign: data=lab.csv"),
        (["horizon=24"], "Did you mean 'task.horizon'?"),
        (["algorithm=gp", "population=24"], "Did you mean 'algorithm.population'?"),
        (["model=run"], "Only task=predict takes model"),
        (["output=out.csv", "interval=0.9"], "Only task=predict takes output, interval"),
    ],
)
def test_syntax_errors_report_the_correct_form(run_cli, arguments, expected):
    assert expected in run_cli(*arguments).error


def test_units_accept_names_with_brackets(run_cli):
    write_table("lab.csv", names=("[S] (mM)", "E: total, free", "y"))
    units = "units.inputs={[S] (mM): mM, 'E: total, free': 1/s}"
    assert not run_cli("data=lab.csv", units, "units.target=mM/s", "hydra.run.dir=run", *FAST_OVERRIDES).error


@pytest.mark.parametrize("name", ["Temp (°C)", "1.50", "${oc.env:HOME}", "strength(MPa, dry)", "it's a=b", r"a\${b\\"])
def test_names_and_paths_need_no_hydra_quoting(run_cli, name):
    write_table("data (1).csv", names=(name, "flow [l/s]", "y"))
    assert not run_cli(
        "data=data (1).csv", f"target={name}", "features=[flow [l/s], y]", "hydra.run.dir=a (1)", *FAST_OVERRIDES
    ).error
    assert (read_result(Path("a (1)"))["target"], read_result(Path("a (1)"))["features"]) == (name, ["flow [l/s]", "y"])
    assert not run_cli("-m", "data=data (1).csv", f"features=[{name}]", "hydra.sweep.dir=sweep", *FAST_OVERRIDES).error
    assert read_result(next(Path("sweep").glob("*/")))["features"] == [name]


def test_paths_expand_the_home_directory(run_cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_table("lab.csv")
    assert not run_cli("data=~/lab.csv", "hydra.run.dir=~/run", "operators=[+,*,**]", *FAST_OVERRIDES).error
    assert read_result(RUN_DIRECTORY)["config"]["operators"] == ["+", "*", "**"]


@pytest.mark.parametrize("group", ["launcher=joblib", "sweeper=optuna", "+experiment=variability_quick"])
@pytest.mark.parametrize(("mode", "expected"), [([], "MULTIRUN"), (["-m"], "MULTIRUN"), (["hydra.mode=RUN"], "RUN")])
def test_sweep_groups_imply_multirun_unless_mode_is_given(run_cli, group, mode, expected):
    assert f"  mode: {expected}\n" in run_cli(group, "--cfg", "hydra", *mode).stdout
