"""`task=transform`: features made of the terms of a formula for one column."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from vgp.cli.exports import build_export_writers
from vgp.cli.groups import remove_label_columns
from vgp.cli.inputs.tabular import apply_to_table, read_dataset
from vgp.cli.job import Job
from vgp.cli.results import Columns, append_result_columns
from vgp.cli.tasks.base import REPORT_FILE, FittingTask, TaskOutput
from vgp.cli.tasks.formula_set import build_formula_set_report, build_formula_set_result
from vgp.formatting import format_count
from vgp.reports.features_page import compute_r2_by_split, write_features_report
from vgp.storage import SavedModel
from vgp.tables import Table
from vgp.tasks.features import FeatureModel, FeatureOptions
from vgp.tasks.runner import run_transform


@dataclass(frozen=True)
class TransformTask(FeatureOptions, FittingTask):
    name: ClassVar[str] = "transform"
    result_table: ClassVar[str] = "features.csv"

    def fit(self, job: Job, table: Table) -> TaskOutput:
        dataset = read_dataset(job.config, remove_label_columns(job.config, table)[1], self.classify)
        fit = run_transform(job.session, job.config.settings, dataset, self, job.config.test_size, job.config.refit)
        saved, report = self.build_saved_model(job, fit), build_formula_set_report(job, fit)
        r2 = {split: float(values[-1]) for split, values in compute_r2_by_split(fit.model, report).items()}
        scores = {split: {"rows": len(rows.y), "r2": r2[split]} for split, rows in report.splits.items()}
        writers = build_export_writers(fit.model, preprocessing=report.preprocessing)
        writers[REPORT_FILE] = lambda path: write_features_report(path, fit.model, report)
        row_counts = {split: format_count(len(rows.y), f"{split} row") for split, rows in report.splits.items()}
        parts = [f"{r2[split]:.4g} on {row_counts[split]}" for split in r2]
        exclusion = ", without the outliers" if fit.model.fits[0].outliers else ""
        summary = f"\n{fit.model}\n\nR2 of least squares on these features{exclusion}: {', '.join(parts)}."
        columns = append_result_columns(table, self.predict(job, saved, table))
        loss = 1 - r2.get("test", r2["train"])
        return TaskOutput(fit, loss, build_formula_set_result(fit, scores), summary, writers, columns)

    def predict(self, job: Job, saved: SavedModel, table: Table) -> Columns:
        model: FeatureModel = saved.model
        values = apply_to_table(saved, table, model.formula_set.formulas, partial(model.formula_set, on_warning=print))
        return dict(zip(model.names, values.T, strict=True))
