"""Merge the Pareto fronts of the regression jobs that used the same data."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from vgp.cli.config import Config
from vgp.cli.example import build_example_table
from vgp.cli.groups import read_grouped_dataset
from vgp.cli.inputs.source import load_table
from vgp.cli.results import save_rows
from vgp.cli.run_directory import MODEL_FILE
from vgp.cli.sweep.jobs import SweepJob
from vgp.errors import InputError, require
from vgp.search.pareto import find_nondominated
from vgp.storage import load_model
from vgp.tasks.dataset import Dataset
from vgp.tasks.group_validation import append_group_indices, bind_formulas
from vgp.tasks.regression import RegressionModel
from vgp.tasks.session import ALL_ROWS_LABEL, compute_fingerprint
from vgp.tasks.validation import compute_prediction_loss

_FINGERPRINT_KEY = f"fingerprints.{ALL_ROWS_LABEL}"


def write_merged_fronts(path: Path, jobs: Sequence[SweepJob]) -> None:
    """Write one merged front for each data set among `jobs` to the CSV file `path`."""
    jobs_by_dataset: dict[tuple[str | None, ...], list[SweepJob]] = {}
    for job in jobs:
        if (result := job.flat_result).get("task") == "regression":
            key = result[_FINGERPRINT_KEY], result["target"], *map(job.config.get, ("weight", "sigma", "groups"))
            jobs_by_dataset.setdefault(key, []).append(job)
    rows = []
    for group in jobs_by_dataset.values():
        try:
            rows += _merge_fronts(group)
        except InputError as error:
            print(f"vgp: {path.name} omits the jobs with data={group[0].config['data']}. {error}", file=sys.stderr)
    if rows:
        save_rows(path, rows)


def _merge_fronts(jobs: list[SweepJob]) -> list[dict[str, Any]]:
    """Rescore every formula on all complete rows, since jobs differ in rows and loss, and keep the nondominated."""
    dataset, loss_names = _load_dataset(jobs[0]), {job.flat_result["loss"] for job in jobs}
    loss = loss_names.pop() if len(loss_names) == 1 else "mse"
    dataset = dataset.drop_incomplete_rows()
    require(len(dataset.y), "No row has every input.")
    shared = {"data": jobs[0].config["data"], "target": dataset.target_names[0], "loss": loss}
    members = [shared | member for job in jobs for member in _score_front(job, dataset, loss)]
    sizes, losses = (np.array([member[key] for member in members]) for key in ("size", "loss on all rows"))
    return [members[index] for index in find_nondominated(sizes, losses).tolist()]


def _score_front(job: SweepJob, dataset: Dataset, loss: str) -> Iterator[dict[str, Any]]:
    saved = load_model(job.directory / MODEL_FILE)
    assert isinstance(saved.model, RegressionModel)
    inputs = replace(dataset, X=saved.imputation.apply(dataset.X)) if saved.imputation else dataset
    X = append_group_indices(saved.model, inputs).X
    for index, formula in enumerate(bind_formulas(saved.model).front):
        yield {
            "size": formula.size,
            "loss on all rows": compute_prediction_loss(loss, formula(X), dataset.y, dataset.weights),
            "formula": str(formula),
            "job": job.directory.name,
            "choice": index,
        }


def _load_dataset(job: SweepJob) -> Dataset:
    config = Config.from_mapping(job.config)
    dataset = read_grouped_dataset(config, load_table(config) if config.data else build_example_table())
    fingerprint = compute_fingerprint(dataset.feature_names, dataset.X, dataset.y)
    require(fingerprint == job.flat_result[_FINGERPRINT_KEY], "The file has changed since they ran.")
    return dataset
