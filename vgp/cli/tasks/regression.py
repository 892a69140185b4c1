"""`task=regression`: a formula for one numeric column."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from operator import itemgetter
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from vgp.arrays import Floats
from vgp.cli.alternatives import build_alternative_records, format_alternatives
from vgp.cli.example import build_example_table
from vgp.cli.exports import build_export_writers
from vgp.cli.groups import (
    CONSTANTS_FILE,
    build_constants_writer,
    build_group_record,
    format_group_table,
    read_grouped_dataset,
    read_prediction_labels,
)
from vgp.cli.inputs.tabular import encode_features, report_unreliable_rows
from vgp.cli.job import Job
from vgp.cli.results import Columns, build_front_records
from vgp.cli.tasks.base import REPORT_FILE, FittingTask, TaskOutput
from vgp.cli.terminal import format_front_table, format_score_cell
from vgp.reports import write_report
from vgp.reports.builder import build_report
from vgp.storage import SavedModel
from vgp.tables import Table
from vgp.tasks.dataset import Dataset
from vgp.tasks.display_digits import count_display_digits
from vgp.tasks.export_inputs import Preprocessing
from vgp.tasks.group_validation import (
    append_group_indices,
    bind_formulas,
    bind_validation,
    describe_validation,
    predict_new_groups,
)
from vgp.tasks.inlier_validation import remove_test_outliers
from vgp.tasks.metrics import compute_regression_metrics
from vgp.tasks.regression import RegressionModel
from vgp.tasks.runner import FitResult, run_regression
from vgp.tasks.uncertainty import Uncertainty
from vgp.tasks.validation import Validation, compute_front_test_losses


@dataclass(frozen=True)
class RegressionTask(FittingTask):
    name: ClassVar[str] = "regression"

    def load_table(self, job: Job) -> Table:
        return build_example_table() if job.config.data is None else super().load_table(job)

    def fit(self, job: Job, table: Table) -> TaskOutput:
        config, dataset = job.config, read_grouped_dataset(job.config, table)
        bound = _bind_fit(run_regression(job.session, config.settings, dataset, config.test_size, config.refit))
        model, test_losses = bound.model, _compute_test_losses(bound.model, bound.validation)
        result = _build_result(bound, test_losses)
        summary = _format_summary(job, bound, result, test_losses)
        validation_loss = (test_losses or model.losses)[model.chosen]
        return TaskOutput(bound.fit, validation_loss, result, summary, _build_writers(job, bound))

    def predict(self, job: Job, saved: SavedModel, table: Table) -> Columns:
        models = saved.model if isinstance(saved.model, tuple) else (saved.model,)
        formulas = [model.expression for model in models]
        X = encode_features(saved, table, formulas)
        names = [f"prediction of {target}" for target in saved.targets] if len(models) > 1 else ["prediction"]
        columns, labels = {}, read_prediction_labels(job.config, models[0].groups, table)
        for name, model in zip(names, models, strict=True):
            columns[name] = model.predict(X, labels)
            if job.config.interval is not None:
                sigma = None if job.config.sigma is None else table[job.config.sigma].numbers()
                columns[f"{name} low"], columns[f"{name} high"] = model.predict_interval(
                    X, job.config.interval, sigma, labels
                )
        report_unreliable_rows(saved, table, formulas, X, np.column_stack([columns[name] for name in names]))
        is_unusable = np.isnan(X).any(axis=1)  # a protected operator would hide the missing value
        return {name: np.where(is_unusable, np.nan, values) for name, values in columns.items()}


class _BoundFit(NamedTuple):
    """A `fit` whose other fields read any group from a last column of `X`; see `bind_formulas`."""

    fit: FitResult[RegressionModel, Dataset]
    model: RegressionModel
    train: Dataset
    inliers: Dataset  # `train` without the outliers of `model`
    validation: Validation[RegressionModel] | None
    inlier_validation: Validation[RegressionModel] | None  # None unless it omits a test row


def _bind_fit(fit: FitResult[Any, Dataset]) -> _BoundFit:
    validation = fit.validation and bind_validation(fit.validation.map_models(itemgetter(0)))
    fit = replace(fit, model=fit.uncertainty_inputs[0].add_uncertainties(fit.model[0]))
    model, train = bind_formulas(fit.model), append_group_indices(fit.model, fit.train)
    if model.groups and validation:
        note = describe_validation(validation)
        fit = replace(fit, dataset=fit.dataset.add_notes(note), validation_notes=(*fit.validation_notes, note))
    outliers = list(model.outliers)
    inliers = train.select_rows(np.delete(np.arange(len(train.y)), outliers)) if outliers else train
    filtered = validation and remove_test_outliers(validation, train.X[outliers], train.y[outliers])
    return _BoundFit(fit, model, train, inliers, validation, None if filtered is validation else filtered)


def _build_result(bound: _BoundFit, test_losses: list[float] | None) -> dict[str, Any]:
    fit, model, train, inliers, validation, inlier_validation = bound
    return {
        "formula": str(model.expression),
        "size": model.expression.size,
        "constants": model.uncertainty
        and {name: constant._asdict() for name, constant in model.uncertainty.constants_by_name.items()},
        "target": train.target_names[0],
        "rows": len(fit.dataset.y),
        "train": _compute_scores(model.predict(train.X), train),
        "test": validation and _compute_test_scores(validation),
        "test_inliers": inlier_validation and _compute_test_scores(inlier_validation),
        "test_new_groups": model.groups and validation and _compute_scores(predict_new_groups(model, inliers), inliers),
        "groups": build_group_record(fit.model),
        "loss": model.loss,
        **_describe_noise(model, train, inliers),
        "alternatives": build_alternative_records(model),
        "chosen": model.chosen,
        "front": [
            record | {"test_loss": test_losses and test_losses[index]}
            for index, record in enumerate(build_front_records(model))
        ],
    }


def _format_summary(job: Job, bound: _BoundFit, result: dict[str, Any], test_losses: list[float] | None) -> str:
    model, inliers, settings = bound.model, bound.inliers, job.config.settings
    digit_counts = count_display_digits(model.front, inliers.X, inliers.y, model.loss)
    displayed_losses = _compute_test_losses(model, bound.inlier_validation) or test_losses
    front_lines = format_front_table(model, digit_counts, displayed_losses) if len(model.front) > 1 else []
    summary = "\n".join([*_format_scores(result), *front_lines]) + format_alternatives(model, inliers)
    if model.uncertainty and (settings.form or settings.units or job.config.sigma):
        summary += _format_constants(model.uncertainty, max(6, digit_counts[model.chosen]))
    if model.groups:
        summary += f"\n\n{format_group_table(model, digit_counts[model.chosen])}"
    if model.noise_model:
        summary += f"\n\n{model.describe_noise(bound.train.line_numbers)}"
    return summary


def _build_writers(job: Job, bound: _BoundFit) -> dict[str, Callable[[Path], object]]:
    fit, model, validation = bound.fit, bound.model, bound.validation
    report = build_report(
        model,
        replace(bound.train, notes=(*fit.dataset.notes, *job.session.warnings.values())),
        validation.test if validation else None,
        job.session.delivered_runs,
        job.displayed_settings,
        job.data_name,
        validation,
        Preprocessing(fit.dataset.encoding, fit.imputation),
    )
    writers = build_export_writers(model.expression, preprocessing=report.preprocessing)
    writers[REPORT_FILE] = lambda path: write_report(path, report)
    return writers | ({CONSTANTS_FILE: build_constants_writer(model)} if model.groups else {})


def _compute_scores(predictions: Floats, data: Dataset) -> dict[str, float]:
    return {"rows": len(data.y), **compute_regression_metrics(data.y, predictions, data.weights)._asdict()}


def _compute_test_scores(validation: Validation[RegressionModel]) -> dict[str, float]:
    return _compute_scores(validation.predict(RegressionModel.predict), validation.test)


def _compute_test_losses(model: RegressionModel, validation: Validation[RegressionModel] | None) -> list[float] | None:
    return None if validation is None else compute_front_test_losses(model, validation, validation.test.y)


def _format_scores(result: dict[str, Any]) -> list[str]:
    names = {"train": "train", "inliers": "inliers", "test": "test", "test_inliers": "inliers"}
    names |= {"test": "new rows", "test_new_groups": "new groups"} if result["groups"] else {}
    width = max(map(len, names.values()))
    lines = [
        f"\n{result['target']} = {result['formula']}\n",
        f"{'':{width}} {'rows':>8} {'R2':>12} {'MAE':>12} {'RMSE':>12}",
    ]
    for split, label in names.items():
        if scores := result[split]:
            cells = " ".join(format_score_cell(scores[name]) for name in ("r2", "mae", "rmse"))
            lines.append(f"{label:{width}} {scores['rows']:8,} {cells}")
    if len(result["front"]) == 1:
        return lines
    front = f"a front of {len(result['front'])}, the best of each size"
    return [*lines, f"\nSize {result['size']}, chosen (*) from {front}. choice=N selects another."]


def _describe_noise(model: RegressionModel, train: Dataset, inliers: Dataset) -> dict[str, Any]:
    """Return the entries of result.json on the error model. Outliers are given by their lines in the data file."""
    rows = list(model.outliers)
    return {
        "noise_model": model.noise_model and asdict(model.noise_model),
        "outlier_lines": rows if train.line_numbers is None else np.sort(train.line_numbers[rows]).tolist(),
        "inliers": _compute_scores(model.predict(inliers.X), inliers) if rows else None,
    }


def _format_constants(uncertainty: Uncertainty, digit_count: int) -> str:
    lines = [
        f"{name:>8} = {constant.value:.{digit_count}g} +- {constant.error:.2g} {constant.unit}".rstrip()
        for name, constant in uncertainty.constants_by_name.items()
    ]
    return "\n".join(["\n\nConstants with their standard errors, if the form is right:", *lines]) if lines else ""
