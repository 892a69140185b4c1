"""`task=lorenz` and `task=uci`: one cell of a paper's study, run with several seeds. See conf/experiment."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

from vgp.arrays import Floats
from vgp.cli.job import Job
from vgp.cli.run_directory import RESULT_FILE
from vgp.cli.task import Task
from vgp.errors import require, require_range
from vgp.storage.files import write_json
from vgp.studies import STUDIES, uci
from vgp.studies.lorenz import lorenz
from vgp.studies.measurement import RunRecord, measure_gp_run, measure_lorenz_run, measure_peak_megabytes, warm_up
from vgp.tasks.settings import Settings

_PARTIAL_RUNS_FILE = "runs.json"


@dataclass(frozen=True)
class StudyTask(Task):
    study: str = ""  # the study whose tables and figures the sweep writes
    runs: int = 10  # the number of runs, with consecutive seeds from `seed`

    algorithm: ClassVar[str]

    def get_seeds(self, job: Job) -> range:
        require_range(self, 1, 1_000_000, "runs")
        require(self.study in STUDIES, f"task={self.name} is part of the experiments {', '.join(STUDIES)}.")
        require(job.config.algorithm.name == self.algorithm, f"task={self.name} needs algorithm={self.algorithm}.")
        return range(job.config.seed, job.config.seed + self.runs)


@dataclass(frozen=True)
class LorenzTask(StudyTask):
    equation: str = "x"
    repeat: int = 0  # unused by the task; a sweep over it repeats identical runs

    name: ClassVar[str] = "lorenz"
    algorithm: ClassVar[str] = "gpa_es"

    def run(self, job: Job) -> None:
        seeds, settings = self.get_seeds(job), job.config.settings
        warm_up(settings, *lorenz(self.equation))
        equation, record_improvements = self.equation, self.study == "es_improvements"
        runs = _measure_runs(job, settings, seeds, lambda each: measure_lorenz_run(each, equation, record_improvements))
        _save_result(job, {"runs": runs})


@dataclass(frozen=True)
class UCITask(StudyTask):
    problem: str = ""
    # The row-by-row evaluator is slow, so it runs only the seeds below `standard_runs`, for `standard_generations`.
    standard_runs: int = 6
    standard_generations: int | None = None
    repository: str = uci.REPOSITORY  # the URL to download the problem from, unless data=DIRECTORY is given
    stand_in: bool = False  # whether to generate synthetic data, unless data=DIRECTORY is given

    name: ClassVar[str] = "uci"
    algorithm: ClassVar[str] = "gp"

    def run(self, job: Job) -> None:
        seeds, settings = list(self.get_seeds(job)), job.config.settings
        X, y = self._load_problem(job.config.data)
        if vars(settings.algorithm)["evaluator"] == "standard":
            seeds = [seed for seed in seeds if seed < self.standard_runs]
            settings = replace(settings, generations=self.standard_generations or settings.generations)
        warm_up(settings, X, y)
        runs = _measure_runs(job, settings, seeds, lambda run_settings: measure_gp_run(run_settings, X, y))
        if runs:
            largest = max(runs, key=lambda run: run["most_nodes"])
            largest["peak_megabytes"] = measure_peak_megabytes(replace(settings, seed=largest["seed"]), X, y)
        _save_result(job, {"runs": runs})

    def _load_problem(self, directory: str | None) -> tuple[Floats, Floats]:
        if directory:
            return uci.read_problem(self.problem, Path(directory))
        if self.stand_in:
            return uci.generate_synthetic_problem(self.problem)
        return uci.download_problem(self.problem, self.repository)


def _measure_runs(
    job: Job, settings: Settings, seeds: Iterable[int], measure: Callable[[Settings], RunRecord]
) -> list[RunRecord]:
    """Each run is saved when it ends, so an interrupted job resumes with the next seed."""
    path = job.directory / _PARTIAL_RUNS_FILE
    runs: list[RunRecord] = json.loads(path.read_bytes()) if path.exists() else []
    for seed in list(seeds)[len(runs) :]:
        runs.append({"seed": seed, **measure(replace(settings, seed=seed))})
        write_json(path, runs)
    return runs


def _save_result(job: Job, result: RunRecord) -> None:
    write_json(job.directory / RESULT_FILE, result | {"ended": "runs", "validation_loss": None})
    (job.directory / _PARTIAL_RUNS_FILE).unlink(missing_ok=True)
