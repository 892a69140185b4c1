"""The base class of the tasks that fit a model: it runs the fit, and writes the model, the result and the report."""

import signal
import sys
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import isfinite
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from vgp.cli.exports import EXPORT_FILE
from vgp.cli.groups import CONSTANTS_FILE
from vgp.cli.inputs.source import load_table
from vgp.cli.job import Job
from vgp.cli.results import Columns, save_table
from vgp.cli.run_directory import MODEL_FILE, RESULT_FILE
from vgp.cli.task import Task
from vgp.search.deadline import handle_stop_signals
from vgp.storage import SavedModel, save_model
from vgp.storage.files import write_json
from vgp.storage.options import serialize_options
from vgp.tables import Table
from vgp.tasks.runner import FitResult

REPORT_FILE = "report.html"


@dataclass(frozen=True)
class TaskOutput:
    fit: FitResult[Any, Any]
    validation_loss: float
    result: dict[str, Any]  # for result.json, to which the keys of every task are added
    summary: str  # for standard output
    # The functions that write the report and the exports, by file name. They run after the model is saved.
    writers: Mapping[str, Callable[[Path], object]] = field(default_factory=dict)
    columns: Columns | None = None  # of the task's `result_table`, which is written even with report=false


@dataclass(frozen=True)
class FittingTask(Task):
    """A task that produces a model, whose `kind` is the task's name."""

    predicts_rows: ClassVar[bool] = True  # whether there is one prediction for each row of the table
    result_table: ClassVar[str | None] = None  # the name of the file for `TaskOutput.columns`

    def load_table(self, job: Job) -> Table:
        return load_table(job.config, is_series=not self.predicts_rows)

    @abstractmethod
    def fit(self, job: Job, table: Table) -> TaskOutput:
        """Convert `table` to a `Dataset`, run the task's function on it with `job.session`, and format the result."""

    @abstractmethod
    def predict(self, job: Job, saved: SavedModel, table: Table) -> Columns:
        """Return the columns that `task=predict` writes."""

    def run(self, job: Job) -> float:
        table = self.load_table(job)
        with handle_stop_signals(signal.SIGINT, signal.SIGTERM) as caught_signals:
            output = self.fit(job, table)
            try:
                self._save_output(job, output, table)
            finally:  # even if the disk is full
                print(
                    output.summary, *output.fit.validation_notes, *job.session.warnings.values(), sep="\n\n", flush=True
                )
            for signal_number in caught_signals:
                print(f"Stopped early, with the best model so far saved. Continue with resume={job.directory}")
                sys.exit(128 + signal_number)
        for name, write_file in output.writers.items() if job.config.report else ():
            try:
                write_file(job.directory / name)
            except Exception as error:  # the other files are still written, and a sweep still gets its result
                print(f"vgp: {name} was not written: {error}", file=sys.stderr)
        print(f"\nSaved in {job.directory}")
        if (report_path := job.directory / REPORT_FILE).exists():
            print(f"The report is {report_path}")
        return output.validation_loss

    def is_output_file(self, name: str) -> bool:
        return name in (self.result_table, REPORT_FILE, CONSTANTS_FILE) or bool(EXPORT_FILE.fullmatch(name))

    def build_saved_model(self, job: Job, fit: FitResult[Any, Any]) -> SavedModel:
        settings = serialize_options(job.config.settings) | serialize_options(self)
        targets, encoding = fit.dataset.target_names, fit.dataset.encoding
        return SavedModel(
            self.name,
            fit.feature_names,
            targets,
            fit.model,
            settings,
            encoding,
            ranges=fit.feature_ranges,
            imputation=fit.imputation,
        )

    def _save_output(self, job: Job, output: TaskOutput, table: Table) -> None:
        """result.json is written last, since it marks the run as finished."""
        save_model(job.directory / MODEL_FILE, self.build_saved_model(job, output.fit))
        job.save_checkpoint()
        if self.result_table and output.columns:
            save_table(job.directory / self.result_table, output.columns, table)
        result, used_lines = _build_result(job, output), output.fit.dataset.line_numbers
        if self.predicts_rows and used_lines is not None:
            result["dropped_lines"] = table.lines[np.isin(table.lines, used_lines, invert=True)].tolist()
        write_json(job.directory / RESULT_FILE, result)


def _build_result(job: Job, output: TaskOutput) -> Any:
    runs, validation = job.session.delivered_runs, output.fit.validation
    common = {
        "features": output.fit.feature_names,
        "notes": [*output.fit.dataset.notes, *job.session.warnings.values()],
        "validation": validation
        and {"method": validation.method, "folds": len(validation.folds), "refit": validation.is_refitted},
        "validation_loss": output.validation_loss,
        "task": job.config.task.name,
        "algorithm": job.config.algorithm.name,
        "backend": job.session.backend,
        "seed": job.config.seed,
        "seconds": job.session.seconds,
        "generations": max(run.generation for run in runs),
        "history": runs[0].history if len(runs) == 1 else None,
        "ended": "interrupted" if job.session.is_interrupted else runs[-1].ended,
        "fingerprints": job.session.fingerprints,
        "overrides": job.overrides,
        "config": job.checkpoint.config,
    }
    return _replace_nonfinite(serialize_options(output.result | common))


def _replace_nonfinite(value: Any) -> Any:
    """Replace NaN and infinity, which JSON lacks, by None."""
    if isinstance(value, dict):
        return {key: _replace_nonfinite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_replace_nonfinite(item) for item in value]
    return None if isinstance(value, float) and not isfinite(value) else value
