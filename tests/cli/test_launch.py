"""Starting and resuming runs, and the protection of their output directories."""

import shutil
from pathlib import Path

import pytest
from command_line import FAST_OVERRIDES, read_result, write_table
from filelock import FileLock

from vgp.search import ALGORITHMS

RUN_DIRECTORY = Path("run")
DIRECTORY_OVERRIDE = "hydra.run.dir=run"


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_resumed_run_matches_uninterrupted_run(run_cli, algorithm):
    write_table("lab.csv")
    overrides = (f"algorithm={algorithm}", "data=lab.csv", "report=false")
    assert not run_cli(*overrides, "generations=2", "hydra.run.dir=uninterrupted").error
    assert not run_cli(*overrides, "generations=1", "hydra.run.dir=half").error
    assert not run_cli("resume=half", "generations=2", "hydra.run.dir=resumed").error
    assert read_result(Path("resumed"))["front"] == read_result(Path("uninterrupted"))["front"]


def test_finished_run_is_never_overwritten(run_cli):
    run_cli(DIRECTORY_OVERRIDE, *FAST_OVERRIDES)
    before = {path: path.read_bytes() for path in RUN_DIRECTORY.iterdir()}
    assert "contains a finished run" in run_cli(DIRECTORY_OVERRIDE, "seed=1", *FAST_OVERRIDES).error
    assert not run_cli("resume=run", "generations=6").error
    assert {path: path.read_bytes() for path in RUN_DIRECTORY.iterdir()} == before
    assert [read_result(directory)["generations"] for directory in Path("outputs").glob("*/*")] == [6]


def test_locked_directory_is_rejected(run_cli):
    RUN_DIRECTORY.mkdir()
    with FileLock(RUN_DIRECTORY / ".lock"):
        assert "Another run is using" in run_cli(DIRECTORY_OVERRIDE, *FAST_OVERRIDES).error


def test_resume_rejects_changed_data_or_settings(run_cli):
    write_table("lab.csv")
    run_cli("data=lab.csv", DIRECTORY_OVERRIDE, *FAST_OVERRIDES)
    assert "cannot change seed" in run_cli("resume=run", "seed=3").error
    shutil.copy("lab.csv", "moved.csv")
    write_table("lab.csv", seed=1)
    assert "has changed since the run began" in run_cli("resume=run").error
    assert not run_cli("resume=run", "data=moved.csv").error


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("report.html", ["hydra.run.dir=mine"]),
        ("formula.py", ["hydra.run.dir=mine"]),
        ("features.csv", ["hydra.run.dir=mine", "task=transform"]),
        ("forecast.csv", ["hydra.run.dir=mine", "task=forecast"]),
        ("summary.csv", ["hydra.sweep.dir=mine", "-m", "seed=0,1"]),
    ],
)
def test_existing_user_file_is_never_overwritten(run_cli, name, arguments):
    Path("mine").mkdir()
    write_table(path := Path("mine", name))
    before = path.read_bytes()
    assert f"contains {name!r}" in run_cli(f"data={path}", *arguments, *FAST_OVERRIDES).error
    assert path.read_bytes() == before
