"""The output that `task=classification` and `task=transform` share, since both models are sets of formulas."""

from dataclasses import asdict, replace
from typing import Any

from vgp.cli.job import Job
from vgp.cli.results import build_front_records
from vgp.reports import Report
from vgp.reports.builder import build_report
from vgp.tasks.classification import ClassificationModel
from vgp.tasks.dataset import Dataset
from vgp.tasks.export_inputs import Preprocessing
from vgp.tasks.features import FeatureModel
from vgp.tasks.runner import FitResult

type FormulaSetFit = FitResult[ClassificationModel, Dataset] | FitResult[FeatureModel, Dataset]


def build_formula_set_result(fit: FormulaSetFit, scores: dict[str, Any]) -> dict[str, Any]:
    """Return the task's part of result.json. `scores` has the key "train", and "test" if there is a test set."""
    model, dataset = fit.model, fit.dataset
    return {
        "formula": str(model),
        "formulas": list(map(str, model.formula_set.formulas)),
        "size": model.formula_set.size,
        "target": dataset.target_names[0],
        "classes": dataset.classes,
        "rows": len(dataset.y),
        "front": [
            {"search": index} | record
            for index, search in enumerate(model.fits)
            for record in build_front_records(search)
        ],
        "test": None,
    } | scores


def build_formula_set_report(job: Job, fit: FormulaSetFit) -> Report:
    task_options = {f"task.{key}": value for key, value in asdict(job.config.task).items() if value}
    settings, runs = job.displayed_settings | task_options, job.session.delivered_runs
    train = replace(fit.train, notes=(*fit.dataset.notes, *job.session.warnings.values()))
    preprocessing = Preprocessing(fit.dataset.encoding, fit.imputation)
    return build_report(
        fit.model.fits[0], train, fit.test, runs, settings, job.data_name, fit.validation, preprocessing
    )
