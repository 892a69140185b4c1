"""Sweeps with the basic launcher: failures, repetition and the summary files."""

import csv
import re
from pathlib import Path

import numpy as np
import pytest
from command_line import FAST_OVERRIDES, write_table

from vgp import Expression
from vgp.cli.sweep.jobs import read_jobs
from vgp.cli.tasks.regression import RegressionTask

SWEEP_DIRECTORY = Path("sweep")
SWEEP_OVERRIDES = ("-m", "hydra.sweep.dir=sweep", "progress=false", *FAST_OVERRIDES)


def read_csv_rows(name):
    return list(csv.DictReader((SWEEP_DIRECTORY / name).read_text("utf-8-sig").splitlines()))


def get_result_mtimes():
    return {path: path.stat().st_mtime_ns for path in SWEEP_DIRECTORY.glob("*/result.json")}


def raise_for_seed(monkeypatch, seed, error):
    def fit(self, job, table, fit=RegressionTask.fit):
        if job.config.seed == seed:
            raise error
        return fit(self, job, table)

    monkeypatch.setattr(RegressionTask, "fit", fit)


def test_sweep_continues_after_failure_and_reruns_only_missing_jobs(run_cli):
    write_table("good.csv")
    outcome = run_cli(*SWEEP_OVERRIDES, "+backend=numpy", "data=late.csv,good.csv", "seed=range(2)")
    assert "2 jobs failed" in outcome.error
    assert len(re.findall(r"^Failed: .*data='late.csv' seed=[01]$", outcome.stdout, re.MULTILINE)) == 2
    assert [(row["status"], "late.csv" in row["error"]) for row in read_csv_rows("summary.csv")] == [
        *[("finished", False)] * 2,
        *[("failed", True)] * 2,
    ]
    mtimes = get_result_mtimes()
    write_table("late.csv", seed=1)
    assert not run_cli(
        *SWEEP_OVERRIDES, "+backend=numpy", "data=late.csv,good.csv", "seed=range(3)", "progress=true"
    ).error
    assert len(mtimes) == 2
    assert mtimes.items() < get_result_mtimes().items()
    assert [row["status"] for row in read_csv_rows("summary.csv")] == ["finished"] * 6
    assert {Path(row["data"]).name for row in read_csv_rows("front.csv")} == {"good.csv", "late.csv"}


def test_summary_files_match_job_results(run_cli):
    table = write_table("lab.csv")
    assert not run_cli(*SWEEP_OVERRIDES, "data=lab.csv", "loss=mae,mse", "seed=range(3)").error
    results = [job.result for job in read_jobs(SWEEP_DIRECTORY)]
    assert [row["formula"].lstrip("'") for row in read_csv_rows("summary.csv")] == [
        result["formula"] for result in results
    ]
    assert sorted(row["loss"] for row in read_csv_rows("medians.csv")) == ["mae", "mse"]
    for row in read_csv_rows("medians.csv"):
        scores = sorted(result["test"]["r2"] for result in results if result["loss"] == row["loss"])
        assert [float(row[f"test.r2{end}"]) for end in (" low", "", " high")] == scores

    def compute_size_and_loss(text):
        formula = Expression.parse(text.lstrip("'"), ["a", "b"])
        return formula.size, np.mean((formula(table[:, :2]) - table[:, 2]) ** 2)

    merged = [(int(row["size"]), float(row["loss on all rows"])) for row in read_csv_rows("front.csv")]
    np.testing.assert_allclose(merged, [compute_size_and_loss(row["formula"]) for row in read_csv_rows("front.csv")])
    assert (np.sign(np.diff(merged, axis=0)) == [1, -1]).all()
    for size, loss in (compute_size_and_loss(member["formula"]) for result in results for member in result["front"]):
        assert any(best_size <= size and best <= loss * (1 + 1e-9) for best_size, best in merged)
    assert (SWEEP_DIRECTORY / "summary.png").read_bytes().startswith(b"\x89PNG")


def test_exception_in_one_batch_does_not_cancel_the_next(run_cli, monkeypatch):
    raise_for_seed(monkeypatch, 0, ZeroDivisionError("oops"))
    assert "ZeroDivisionError: oops" in run_cli(*SWEEP_OVERRIDES, "seed=0,1", "hydra.sweeper.max_batch_size=1").error
    assert [job.status for job in read_jobs(SWEEP_DIRECTORY)] == ["failed", "finished"]
    assert "Traceback" in read_jobs(SWEEP_DIRECTORY)[0].failure
    assert not run_cli(*SWEEP_OVERRIDES, "seed=1").error  # the failed job is not part of this sweep
    assert len(read_csv_rows("summary.csv")) == 1


def test_interrupted_sweep_writes_summary(run_cli, monkeypatch):
    raise_for_seed(monkeypatch, 1, KeyboardInterrupt())
    assert run_cli(*SWEEP_OVERRIDES, "seed=range(3)").error == 130
    assert [row["status"] for row in read_csv_rows("summary.csv")] == ["finished", "unfinished"]


def test_changed_data_neither_reuses_nor_deletes_a_result(run_cli):
    write_table("lab.csv")
    run_cli(*SWEEP_OVERRIDES, "data=lab.csv")
    mtimes = get_result_mtimes()
    write_table("lab.csv", seed=1)
    assert "has changed" in run_cli(*SWEEP_OVERRIDES, "data=lab.csv").error
    write_table("lab.csv")
    assert not run_cli(*SWEEP_OVERRIDES, "data=lab.csv").error
    assert get_result_mtimes() == mtimes


def test_numbered_directory_rejects_a_different_job(run_cli):
    subdirectory_override = "hydra.sweep.subdir=${hydra.job.num}"
    assert not run_cli(*SWEEP_OVERRIDES, subdirectory_override, "seed=0").error
    assert "other settings" in run_cli(*SWEEP_OVERRIDES, subdirectory_override, "seed=1").error


def test_special_characters_are_escaped_in_paths_and_csv(run_cli):
    write_table("lab.csv", names=("../$\\oops$", "=温度", "y"))
    assert not run_cli(*SWEEP_OVERRIDES, "data=lab.csv", "target=../$\\oops$,=温度").error
    assert len(get_result_mtimes()) == 2
    assert {row["target"] for row in read_csv_rows("summary.csv")} == {"../$\\oops$", "'=温度"}


@pytest.mark.parametrize("task", ["classification", "forecast", "dynamics", "transform"])
def test_every_fitting_task_has_medians(run_cli, task):
    steps = np.arange(60)
    table = np.column_stack((np.sin(steps / 5), np.cos(steps / 5), steps % 2))[:, : 2 + (task == "classification")]
    np.savetxt("lab.csv", table, delimiter=",", header=",".join("aby"[: table.shape[1]]), comments="")
    options = ["task.step=0.2"] if task == "dynamics" else []
    assert not run_cli(*SWEEP_OVERRIDES, f"task={task}", *options, "data=lab.csv", "seed=0,1").error
    assert [row["finished"] for row in read_csv_rows("medians.csv")] == ["2"]


def test_predict_task_can_be_swept(run_cli):
    write_table("lab.csv")
    run_cli("data=lab.csv", "hydra.run.dir=run", *FAST_OVERRIDES)
    for _ in range(2):
        assert not run_cli(
            "-m", "hydra.sweep.dir=sweep", "task=predict", "model=run", "data=lab.csv", "choice=0,1"
        ).error
    assert len(list(SWEEP_DIRECTORY.glob("*/predictions.csv"))) == 2


def test_single_test_row_is_ranked_by_rmse(run_cli):
    write_table("lab.csv", row_count=8)
    stdout = run_cli("-m", "data=lab.csv", "form=k*a*b", "seed=0,1", "refit=false", "report=false").stdout
    assert not re.search(r"\b(nan|inf)\b", stdout)
    assert "test.rmse" in stdout
    assert re.search(r"2 of 2  [\d.]+\*a\*b", stdout)


def test_sweep_with_sigma_writes_merged_front(run_cli):
    a = np.linspace(1, 3, 40)
    np.savetxt("lab.csv", np.column_stack((a, a / 10, a**2)), delimiter=",", header="a,error,y", comments="")
    assert not run_cli("-m", "data=lab.csv", "sigma=error", "seed=0,1", "hydra.sweep.dir=sweep", *FAST_OVERRIDES).error
    assert Path("sweep/front.csv").exists()


def test_exception_in_summary_gives_a_traceback_and_an_error_status(run_cli, monkeypatch):
    monkeypatch.setattr("vgp.cli.sweep.summary.write_medians", lambda directory, jobs: 1 / 0)
    assert "ZeroDivisionError" in run_cli(*SWEEP_OVERRIDES).error


def test_interrupt_status_takes_precedence_over_failed_jobs(run_cli, monkeypatch):
    raise_for_seed(monkeypatch, 0, ZeroDivisionError())
    raise_for_seed(monkeypatch, 1, KeyboardInterrupt())
    assert run_cli(*SWEEP_OVERRIDES, "seed=0,1").error == 130
    assert [job.status for job in read_jobs(SWEEP_DIRECTORY)] == ["failed", "unfinished"]


def test_summary_has_paired_tests_and_convergence_curves(run_cli):
    write_table("one.csv")
    write_table("two.csv", seed=1)
    outcome = run_cli(*SWEEP_OVERRIDES, "data=one.csv,two.csv", "max_size=1,9", "loss=mse", "seed=range(2)")
    assert "Wilcoxon" in outcome.stdout
    jobs = {
        (Path(j.config["data"]).name, j.config["max_size"], j.config["seed"]): j for j in read_jobs(SWEEP_DIRECTORY)
    }
    tests = {row["data"]: row for row in read_csv_rows("tests.csv") if row["metric"] == "test.r2"}
    assert tests.keys() == {"all, paired by data", "data=one.csv", "data=two.csv"}
    scores = np.array([[jobs["two.csv", size, seed].result["test"]["r2"] for seed in range(2)] for size in (9, 1)])
    row = tests["data=two.csv"]
    assert (row["first"], row["second"], row["wins"], row["p"]) == ("max_size=9", "max_size=1", "2", "0.5")
    assert float(row["median difference"]) == pytest.approx(np.median(scores[0] - scores[1]))
    curve = [r for r in read_csv_rows("convergence.csv") if (r["data"], r["setting"]) == ("data=one.csv", "max_size=9")]
    final_losses = [jobs["one.csv", 9, seed].result["history"][-1][2] for seed in range(2)]
    assert float(curve[-1]["median"]) == pytest.approx(np.median(final_losses))
    assert (SWEEP_DIRECTORY / "convergence.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("variant", ["groups", "missing inputs"])
def test_sweep_merges_the_fronts_of_models_with_further_variables(variant, run_cli):
    rng, subjects = np.random.default_rng(0), np.arange(80) % 5
    x, is_missing = rng.uniform(1, 3, 80), subjects == 0
    if variant == "groups":
        lines = [
            "subject,x,y",
            *(f"{s},{a},{(1 + s) * a + rng.normal(0, 0.01)}" for s, a in zip(subjects, x, strict=True)),
        ]
    else:
        rows = zip(is_missing, x, rng.uniform(1, 3, 80), strict=True)
        lines = ["x,z,y", *(f"{'' if missing else a},{b},{b + (50 if missing else 2 * a)}" for missing, a, b in rows)]
    Path("table.csv").write_text("\n".join(lines))
    run = run_cli("-m", "data=table.csv", "generations=2", "test_size=0", "seed=0,1", "hydra.sweep.dir=sweep")
    assert not run.error
    assert " of 2  " in run.stdout.partition("Medians")[2].split("\n\n", 2)[2]
    assert float(read_csv_rows("front.csv")[-1]["loss on all rows"]) < 1e-3
