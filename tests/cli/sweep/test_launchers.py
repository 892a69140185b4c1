"""One sweep through each of Hydra's launchers and through Optuna, and the launchers' CPU settings."""

import json
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest
from command_line import FAST_OVERRIDES, write_table
from namespaces import REQUIRES_RAY, get_ray_prefix
from omegaconf import OmegaConf

from vgp.cli.sweep import resources
from vgp.cli.sweep.jobs import read_jobs

SWEEP_OVERRIDES = ("-m", "data=late.csv,lab.csv", "seed=0,1", *FAST_OVERRIDES)


def read_outcomes(directory):
    return {job.directory.name: (job.status, job.flat_result.get("front")) for job in read_jobs(Path(directory))}


def run_subprocess(*arguments, prefix=()):
    command = [*prefix, sys.executable, "-m", "vgp", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["joblib", "submitit_local", pytest.param("ray", marks=REQUIRES_RAY)])
def test_launcher_results_match_the_basic_launcher(run_cli, launcher):
    prefix = get_ray_prefix() if launcher == "ray" else ()
    write_table("lab.csv")
    run_cli(*SWEEP_OVERRIDES, "hydra.sweep.dir=plain")
    outcome = run_subprocess(*SWEEP_OVERRIDES, f"launcher={launcher}", "hydra.sweep.dir=launched", prefix=prefix)
    assert (outcome.returncode, "vgp: 2 jobs failed" in outcome.stderr) == (1, True), outcome.stdout + outcome.stderr
    assert sorted(status for status, _ in read_outcomes("launched").values()) == ["failed"] * 2 + ["finished"] * 2
    assert read_outcomes("launched") == read_outcomes("plain")
    assert Path("launched/front.csv").read_bytes() == Path("plain/front.csv").read_bytes()


@pytest.mark.slow
def test_optuna_minimizes_validation_loss_despite_failed_jobs(run_cli):
    write_table("lab.csv")
    search_space = ("data=lab.csv,absent.csv", "algorithm.crossover=interval(0.1,0.9)", "hydra.sweeper.n_trials=8")
    outcome = run_subprocess("sweeper=optuna", *search_space, *FAST_OVERRIDES, "hydra.sweep.dir=tuned")
    jobs = read_jobs(Path("tuned"))
    assert (len(jobs), {job.status for job in jobs}) == (8, {"finished", "failed"}), outcome.stderr
    losses = [job.result["validation_loss"] for job in jobs if job.result]
    assert OmegaConf.load("tuned/optimization_results.yaml").best_value == min(losses) < max(losses)


@pytest.mark.parametrize(
    ("arguments", "key", "expected"),
    [
        (["launcher=joblib"], "launcher.n_jobs", 8),
        (["hydra/launcher=joblib", "n_jobs=1,3"], "launcher.n_jobs", 2),
        (["launcher=joblib", "n_jobs=-1"], "launcher.n_jobs", 1),
        (["launcher=joblib", "n_jobs=4", "hydra.launcher.n_jobs=5"], "launcher.n_jobs", 5),
        pytest.param(["launcher=ray", "n_jobs=4"], "launcher.ray.remote.num_cpus", 4, marks=REQUIRES_RAY),
        (["launcher=slurm", "n_jobs=4"], "launcher.cpus_per_task", 4),
        (["launcher=submitit_local", "n_jobs=2"], "sweeper.max_batch_size", 4),
    ],
)
def test_launcher_cpu_settings_follow_n_jobs(run_cli, monkeypatch, arguments, key, expected):
    def exit_with_value(self, config, **_):  # before a launcher is instantiated
        sys.exit(json.dumps(OmegaConf.select(config.hydra, key)))

    monkeypatch.setattr("hydra.core.plugins.Plugins.instantiate_sweeper", exit_with_value)
    monkeypatch.setattr(resources, "cpu_count", lambda: 8)
    with patch.dict(os.environ):
        assert run_cli("-m", *arguments).error == str(expected)


def test_cluster_launcher_rejects_negative_n_jobs(run_cli, monkeypatch):
    monkeypatch.delattr("hydra.core.plugins.Plugins.instantiate_sweeper")  # so that nothing can be submitted
    assert "number of cores" in run_cli("launcher=slurm", "n_jobs=-1").error


@pytest.mark.skipif(sys.version_info < (3, 15), reason="Ray is installed on Python 3.14")
@pytest.mark.parametrize("arguments", [["launcher=ray"], ["-m", "hydra/launcher=ray"]])
def test_ray_launcher_reports_missing_build_on_python_315(run_cli, arguments):
    assert run_cli(*arguments).error.startswith("vgp: Ray has no build for Python 3.15.")
