"""`task=predict`: apply a saved model to a table."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from vgp.cli.inputs.source import load_table
from vgp.cli.job import Job
from vgp.cli.results import append_result_columns, save_table
from vgp.cli.task import Task, get_task_classes
from vgp.cli.tasks.base import FittingTask
from vgp.errors import InputError, require
from vgp.formatting import format_count
from vgp.storage import load_model
from vgp.tables import Table


@dataclass(frozen=True)
class PredictTask(Task):
    name: ClassVar[str] = "predict"

    horizon: int | None = None  # the number of steps, for a forecast model

    def run(self, job: Job) -> None:
        config = job.config
        require(config.model, "task=predict needs model=RUN/model.json.")
        saved = load_model(Path(str(config.model)).expanduser())
        task_class = get_task_classes().get(saved.kind)
        if task_class is None or not issubclass(task_class, FittingTask):
            raise InputError(f"{config.model} contains a {saved.kind} model, which the command line cannot apply.")
        output = Path(config.output or job.directory / "predictions.csv").expanduser()
        message = f"Predictions are written as CSV, so output cannot be {output.name}. Try {output.stem}.csv."
        require(output.suffix.lower() in ("", ".csv", ".txt"), message)
        has_intervals = saved.kind in ("regression", "forecast")
        require(config.interval is None or has_intervals, f"A {saved.kind} model has no intervals.")
        require(not output.exists(), f"{output} exists, and vgp never overwrites a result. Choose another output.")
        if config.choice is not None:
            saved = replace(saved, model=_select_formulas(saved.model, config.choice))
        table = Table([], np.empty(0, np.intp), [])
        if config.data or task_class.predicts_rows:
            table = load_table(config, keep_blank_rows=task_class.predicts_rows, is_series=not task_class.predicts_rows)
        for note in table.notes:
            print(note)
        predictions = task_class().predict(job, saved, table)
        output.parent.mkdir(parents=True, exist_ok=True)
        columns = append_result_columns(table, predictions) if task_class.predicts_rows else predictions
        save_table(output, columns, table)
        print(f"Wrote {format_count(len(next(iter(predictions.values()))), 'row')} to {output}")


def _select_formulas(model: Any, choice: int | str) -> Any:
    """Apply `choice` to `model`, or to the model of each of several targets."""
    if isinstance(model, tuple):
        return tuple(target_model.select_formula(choice) for target_model in model)
    require(hasattr(model, "select_formula"), "choice does not apply to features that are already fitted.")
    return model.select_formula(choice)
