"""The papers' studies, end to end in their quick variants."""

import csv
import shutil
from pathlib import Path

import pytest
from omegaconf import OmegaConf

from vgp.cli.main import CONFIG_DIRECTORY
from vgp.cli.sweep.jobs import read_jobs
from vgp.cli.tasks import studies
from vgp.studies import STUDIES

DIRECTORY_OVERRIDE = "hydra.sweep.dir=study"
SINGLE_JOB_OVERRIDES = ("+experiment=es_improvements_quick", DIRECTORY_OVERRIDE)
FIGURE_COUNTS = {"es_strength": 3, "es_improvements": 1, "generators": 1, "variability": 0, "evaluators": 1}


def read_runs():
    return list(csv.DictReader(Path("study/runs.csv").read_text().splitlines()))


def test_every_study_has_an_experiment_and_a_quick_variant():
    assert {path.stem for path in (CONFIG_DIRECTORY / "experiment").iterdir()} == {
        *STUDIES,
        *(f"{s}_quick" for s in STUDIES),
    }
    assert all(OmegaConf.load(CONFIG_DIRECTORY / f"experiment/{study}.yaml").task.study == study for study in STUDIES)


@pytest.mark.slow
@pytest.mark.parametrize("study", STUDIES)
def test_study_writes_tables_and_figures(run_cli, study):
    outcome = run_cli(f"+experiment={study}_quick", DIRECTORY_OVERRIDE)
    assert not outcome.error
    tables = Path("study/tables.md").read_text()
    assert tables in outcome.stdout
    assert len(list(Path("study").glob("*.png"))) == FIGURE_COUNTS[study]
    assert len(read_runs()) == sum(len(job.result["runs"]) for job in read_jobs(Path("study"))) > 1
    if study == "variability":
        cells = [[cell.strip() for cell in line.split("|")] for line in tables.splitlines()[4:]]
        assert {(row[1], row[4]) for row in cells} == {("rand", "yes"), ("device", "no")}
    if study == "evaluators":
        assert "synthetic data" in tables
        assert {(run["seed"], run["generations"]) for run in read_runs() if run["evaluator"] == "standard"} == {
            ("0", "1"),
            ("1", "1"),
        }
        assert sum(float(run["peak_megabytes"] or 0) > 0 for run in read_runs()) == 8


def test_interrupted_job_resumes_at_the_unfinished_seed(run_cli, monkeypatch):
    def lorenz_run(settings, *arguments, original=studies.measure_lorenz_run):
        seeds.append(settings.seed)
        if seeds == [0, 1]:
            raise KeyboardInterrupt
        return original(settings, *arguments)

    seeds = []
    monkeypatch.setattr(studies, "measure_lorenz_run", lorenz_run)
    assert run_cli(*SINGLE_JOB_OVERRIDES).error == 130
    assert not run_cli(*SINGLE_JOB_OVERRIDES).error
    assert seeds == [0, 1, 1]
    assert [run["seed"] for run in read_runs()] == ["0", "1"]


def test_study_deduplicates_runs_and_rejects_mixed_settings(run_cli):
    assert not run_cli(*SINGLE_JOB_OVERRIDES, "seed=0,1").error
    assert [run["seed"] for run in read_runs()] == ["0", "1", "2"]
    assert "differ in generations" in run_cli(*SINGLE_JOB_OVERRIDES, "generations=1").error
    shutil.rmtree("study")
    assert "needs algorithm=gpa_es" in run_cli("task=lorenz", "task.study=generators").error
