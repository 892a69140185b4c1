"""Whole runs of the command line: output, files and error messages."""

import json
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from command_line import FAST_OVERRIDES, read_result, write_table

from vgp import Expression
from vgp.cli.tasks import regression

RUN_DIRECTORY = Path("run")
DIRECTORY_OVERRIDE = "hydra.run.dir=run"


@pytest.mark.parametrize("backend", ["backend=numpy", "+backend=numpy"])
def test_example_prints_its_formula_and_writes_a_new_directory(run_cli, backend):
    outcome = run_cli(backend, *FAST_OVERRIDES)
    (directory,) = Path("outputs").glob("*/*")
    result = read_result(directory)
    assert not outcome.error
    assert f"y = {result['formula']}\n" in outcome.stdout
    assert (result["rows"], result["train"]["rows"], result["test"]["rows"]) == (300, 300, 60)
    assert (result["backend"], result["seed"], result["features"]) == ("numpy", 0, ["a", "b", "c"])
    assert result["validation_loss"] == pytest.approx(result["test"]["mae"])
    assert "generation 0 of 4" in outcome.stderr


def test_reported_scores_match_the_printed_formula(run_cli):
    table = write_table("lab.csv")
    run_cli("data=lab.csv", "test_size=0", DIRECTORY_OVERRIDE, *FAST_OVERRIDES)
    result = read_result(RUN_DIRECTORY)
    errors = Expression.parse(result["formula"], result["features"])(table[:, :2]) - table[:, 2]
    assert result["test"] is None
    assert result["train"]["mae"] == pytest.approx(np.abs(errors).mean())
    assert result["train"]["r2"] == pytest.approx(1 - np.mean(errors**2) / table[:, 2].var())


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("sede=1", "Unknown key 'sede'. Did you mean 'seed'?"),
        ("+sede=1", "Unknown key 'sede'. Did you mean 'seed'?"),
        ("algorithm.populaton=9", "Did you mean 'algorithm.population'?"),
        ("+algorithm.populaton=9", "Did you mean 'algorithm.population'?"),
        ("algorithm.population=1", "population must be an integer from 2"),
        ("backend=gpu", "Unknown backend 'gpu'. Choose from: auto, cupy, numba, numpy"),
        ("task=none", "Unknown task 'none'"),
        ("seed=many", "seed: Value 'many'"),
        ("seed=1,2", "add -m"),
        ("seed=(", "Cannot parse the argument 'seed=('"),
        ("test_size=1", "test_size must be"),
        ("data=gone.csv", "gone.csv"),
        ("target=z", "no column named 'z'"),
        ("operators=sine", "Unknown operator 'sine'"),
        ("lab.csv", "such as data=lab.csv"),
        ("resume=nowhere", "has no checkpoint.npz"),
        ("task=predict", "needs model="),
    ],
)
def test_invalid_argument_gives_one_message_and_no_directory(run_cli, argument, message):
    outcome = run_cli(*FAST_OVERRIDES, argument)
    assert message in outcome.error
    assert "\n" not in outcome.error
    assert not outcome.stderr
    assert not list(Path().glob("outputs/*/*"))


def test_report_failure_does_not_affect_other_files(run_cli, monkeypatch):
    monkeypatch.setattr(regression, "write_report", lambda path, report: 1 / 0)
    monkeypatch.setattr(
        regression, "build_export_writers", lambda formula, **_: {"broken": lambda path: 1 / 0, "next": Path.touch}
    )
    outcome = run_cli(DIRECTORY_OVERRIDE, *FAST_OVERRIDES, "report=true")
    assert not outcome.error
    assert "report.html was not written: division by zero" in outcome.stderr
    assert json.loads((RUN_DIRECTORY / "model.json").read_bytes())["kind"] == "regression"
    assert (RUN_DIRECTORY / "next").exists()


def test_run_writes_report_and_exports(run_cli):
    table = write_table("lab.csv")
    assert "not written" not in run_cli("data=lab.csv", DIRECTORY_OVERRIDE, *FAST_OVERRIDES, "report=true").stderr
    formula = Expression.parse(read_result(RUN_DIRECTORY)["formula"], ["a", "b"])
    assert runpy.run_path("run/formula.py")["predict"](table[:, :2]) == pytest.approx(formula(table[:, :2]))
    assert "lab.csv" in (RUN_DIRECTORY / "report.html").read_text("utf-8")
    assert (RUN_DIRECTORY / "formula.c").read_text("utf-8") == formula.to_c()


@pytest.mark.parametrize(("task", "name"), [("transform", "features.csv"), ("forecast", "forecast.csv")])
def test_result_table_is_written_without_report_in_nonempty_directory(run_cli, task, name):
    write_table("lab.csv")
    assert not run_cli("data=lab.csv", f"task={task}", "hydra.run.dir=.", *FAST_OVERRIDES).error
    assert Path(name).read_text().count("\n") > 1


@pytest.mark.parametrize(
    ("refit", "test_row_count"), [("false", 18), ("true", 90)], ids=["holdout", "cross_validation"]
)
def test_duplicate_rows_do_not_leak_into_the_test_split(run_cli, tmp_path, refit, test_row_count):
    noise = np.tile(np.random.default_rng(0).normal(size=(30, 3)), (3, 1))
    np.savetxt("duplicated.csv", noise, delimiter=",", header="a,b,y", comments="")
    assert (
        run_cli(
            "data=duplicated.csv", f"refit={refit}", "generations=30", "report=false", "seed=0", "hydra.run.dir=run"
        ).error
        is None
    )
    result = read_result(tmp_path / "run")
    assert (result["size"], result["test"]["rows"]) == (1, test_row_count)


def test_version_and_help_flags(run_cli):
    assert re.fullmatch(r"vgp \d\S+\n", run_cli("--version").stdout)
    stdout = run_cli("--help").stdout
    assert "the column to predict" in stdout
    assert "null" not in stdout


def test_printed_front_lists_choice_indices_within_terminal_width(run_cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    write_table("lab.csv")
    stdout, result = run_cli("data=lab.csv", "hydra.run.dir=run", *FAST_OVERRIDES[:-1]).stdout, read_result(Path("run"))
    assert f"\ny = {result['formula']}\n" in stdout
    rows = list(re.finditer(r"^([* ]) {4,6}(\d+) +(\d+) .*", stdout, re.MULTILINE))
    assert [int(row[2]) for row in rows if row[1] == "*"] == [result["chosen"]]
    assert all(result["front"][int(row[2])]["size"] == int(row[3]) and len(row[0]) <= 60 for row in rows)
    assert str(Path("run", "report.html")) in stdout


@pytest.mark.parametrize("offset", [0, 30])
def test_outlier_is_excluded_and_named_by_its_line(run_cli, offset):
    x = np.linspace(1, 5, 60)
    y = 2 * x + np.random.default_rng(0).normal(0, 0.1, 60) + offset * (np.arange(60) == 7)
    np.savetxt("line.csv", np.column_stack((x, y)), delimiter=",", header="x,y", comments="")
    run = ("data=line.csv", "generations=10", "test_size=0", "seed=0")
    stdout = run_cli(*run, "hydra.run.dir=run").stdout
    assert "y = 2*x\n" in stdout and "The noise is constant" in stdout
    assert ("Excluded from the fit: line 9." in stdout) == bool(offset)
    assert read_result(Path("run"))["outlier_lines"] == ([9] if offset else [])
    assert ("exclude 1 outlier" in Path("run", "report.html").read_text()) == bool(offset)
    assert "y = 2*x\n" in run_cli(*run, "loss=huber").stdout


def test_overlong_path_is_reported_as_unreadable(run_cli):
    assert "Cannot read" in run_cli(f"data={'a' * 300}.csv").error
