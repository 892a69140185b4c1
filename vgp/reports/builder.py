"""The `Report` of a tabular task, built in the same way for the command line and the estimators."""

import math
from collections.abc import Collection, Mapping
from typing import Any

from vgp.reports.report import Report, Rows
from vgp.search import SearchRun
from vgp.tasks.dataset import Dataset
from vgp.tasks.export_inputs import Preprocessing
from vgp.tasks.regression import RegressionModel
from vgp.tasks.target_scaling import find_magnitude_limit, find_target_scale
from vgp.tasks.validation import Validation


def build_report(
    model: RegressionModel,
    train: Dataset,
    test: Dataset | None,
    runs: Collection[SearchRun],
    settings: Mapping[str, Any],
    source: str = "",
    validation: Validation[Any] | None = None,
    preprocessing: Preprocessing | None = None,
) -> Report:
    """Return the report of `model` for the single target of `train`.

    `runs` holds one search for a regression, one for each formula of a classification, and none for a loaded model.
    """
    train_rows = Rows(train.X, train.y, train.weights)
    test_rows = None if test is None else Rows(test.X, test.y, test.weights)
    # The history is then in another unit, or of other rows.
    is_rescaled = bool(runs) and (find_magnitude_limit(train.y) < math.inf or find_target_scale(train.y) != 1)
    history = next(iter(runs)).history if len(runs) == 1 and not is_rescaled else ()
    seconds = sum(run.seconds for run in runs) if runs else None
    target = train.target_names[0]
    return Report(
        model,
        train_rows,
        test_rows,
        target,
        history,
        seconds,
        source,
        train.notes,
        settings,
        validation,
        train.line_numbers,
        preprocessing,
    )
