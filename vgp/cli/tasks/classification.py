"""`task=classification`: formulas for the log odds of the labels in one column."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from vgp.cli.exports import build_export_writers
from vgp.cli.groups import remove_label_columns
from vgp.cli.inputs.tabular import apply_to_table, read_dataset
from vgp.cli.job import Job
from vgp.cli.results import Columns
from vgp.cli.tasks.base import REPORT_FILE, FittingTask, TaskOutput
from vgp.cli.tasks.formula_set import build_formula_set_report, build_formula_set_result
from vgp.reports.classification_page import compute_metrics_by_split, write_classification_report
from vgp.storage import SavedModel
from vgp.tables import Table
from vgp.tasks.classification import ClassificationModel, compute_log_probabilities
from vgp.tasks.classification_metrics import ClassificationMetrics
from vgp.tasks.runner import run_classification


@dataclass(frozen=True)
class ClassificationTask(FittingTask):
    name: ClassVar[str] = "classification"

    class_weight: Any = None  # "balanced" or a dictionary; the value of a key of type `str` would not be parsed

    def fit(self, job: Job, table: Table) -> TaskOutput:
        dataset = read_dataset(job.config, remove_label_columns(job.config, table)[1], classify=True)
        fit = run_classification(
            job.session, job.config.settings, dataset, self.class_weight, job.config.test_size, job.config.refit
        )
        report = build_formula_set_report(job, fit)
        scores = {
            split: _compute_scores(metrics) for split, metrics in compute_metrics_by_split(fit.model, report).items()
        }
        result = build_formula_set_result(fit, scores)
        writers = build_export_writers(fit.model, preprocessing=report.preprocessing)
        writers[REPORT_FILE] = lambda path: write_classification_report(path, fit.model, report)
        loss = scores["test" if fit.test else "train"]["log_loss"]
        return TaskOutput(fit, loss, result, _format_summary(result), writers)

    def predict(self, job: Job, saved: SavedModel, table: Table) -> Columns:
        model: ClassificationModel = saved.model
        predict_log_odds = partial(model.predict_log_odds, on_warning=print)
        log_odds = apply_to_table(saved, table, model.formula_set.formulas, predict_log_odds)
        labels = np.array([*map(str, model.classes), None], object)
        predictions = labels[np.where(np.isnan(log_odds[:, 0]), -1, log_odds.argmax(axis=1))].tolist()
        with np.errstate(invalid="ignore"):
            probabilities = zip(model.classes, np.exp(compute_log_probabilities(log_odds)).T, strict=True)
        return {"prediction": predictions} | {f"probability of {label}": values for label, values in probabilities}


def _compute_scores(metrics: ClassificationMetrics) -> dict[str, Any]:
    return {"rows": len(metrics.weights), **metrics.compute_scores(), "confusion": metrics.confusion_matrix}


def _format_summary(result: dict[str, Any]) -> str:
    lines = [f"\n{result['formula']}\n", f"{'':5} {'rows':>10} {'accuracy':>12} {'balanced':>12} {'log loss':>12}"]
    row_format = "{:5} {rows:10,} {accuracy:12.4f} {balanced_accuracy:12.4f} {log_loss:12.4g}"
    lines += [row_format.format(split, **result[split]) for split in ("train", "test") if result[split]]
    return "\n".join([*lines, f"\nSize {result['size']}, for {len(result['classes'])} classes of {result['target']}."])
