"""The `groups` argument of `SymbolicRegressor`: labels, the name of a column of `X`, or the detection of one."""

from typing import Any, NamedTuple

import numpy as np

from vgp.errors import require
from vgp.estimators.columns import convert_foreign_input, get_column_names
from vgp.expressions.validation import get_frame_columns
from vgp.formatting import format_names
from vgp.tasks.group_columns import detect_group_columns
from vgp.tasks.group_labels import convert_labels, has_group_name, require_complete_labels
from vgp.tasks.group_model import GroupModel
from vgp.tasks.session import FitSession
from vgp.tasks.settings import Settings


class GroupedInputs(NamedTuple):
    """The result of `extract_groups`."""

    X: Any  # without the label columns
    labels: np.ndarray | None
    column: str | None = None  # of the original `X`, if `labels` were read from it
    notes: tuple[str, ...] = ()  # on the columns that were detected


def extract_groups(settings: Settings, X: Any, groups: Any, allows_groups: bool = True) -> GroupedInputs:
    """Separate the group labels from the `X` and `groups` of `fit`."""
    X = convert_foreign_input(X)
    if groups is False:
        return GroupedInputs(X, None)
    names, column = (hasattr(X, "columns") and get_column_names(X)) or [], groups if isinstance(groups, str) else None
    labels = None if groups is None else _read_labels(X, groups)
    removed = [column] if column else []
    if not column and (name := getattr(groups, "name", None)) in names:  # as in fit(frame, y, groups=frame["tree"])
        removed += [name] * np.array_equal(convert_labels(X[name]), labels)  # type: ignore[arg-type]
    candidates = {name: X[name] for name in names if has_group_name(name) and name not in removed}
    detected = detect_group_columns(settings, candidates, has_groups=labels is not None or not allows_groups)
    if detected.column:
        column, labels = detected.column, _read_labels(X, detected.column)
    if labels is not None:
        require_complete_labels(labels, "groups" if column is None else f"Column {column!r}")
    if removed := [*removed, *filter(None, [detected.column]), *detected.excluded]:
        kept = [name for name in names if name not in removed]
        hint = "groups=False uses them." if allows_groups else "Rename them to use them."
        require(kept, f"X has no column other than the labels in {format_names(removed)}. {hint}")
        X = X[kept]
    return GroupedInputs(X, labels, column, tuple(detected.notes))


def remove_label_columns(session: FitSession, settings: Settings, X: Any) -> Any:
    """Return `X` without its columns of numeric labels, for a task that has no groups."""
    X, _, _, notes = extract_groups(settings, X, None, allows_groups=False)
    if notes:
        session.warnings["(groups)"] = " ".join([*notes, "Rename a column to use it as a quantity."])
    return X


def read_prediction_labels(model: GroupModel | None, X: Any, groups: Any, row_count: int) -> np.ndarray | None:
    """Return the labels of the rows of `X`, or None if they take the population's constants."""
    if groups is None and model and model.column in get_frame_columns(X):
        groups = model.column
    if groups is None or groups is False:
        return None
    require(model, "groups is given, but the model was fitted without groups.")
    return _read_labels(X, groups, row_count)


def _read_labels(X: Any, groups: Any, row_count: int | None = None) -> np.ndarray:
    X, groups = convert_foreign_input(X), convert_foreign_input(groups)
    if not isinstance(groups, str):
        return convert_labels(groups, "groups", row_count)
    message = f"groups={groups!r} is not a column of X. Give a data frame with that column, or one label for each row."
    require(groups in getattr(X, "columns", ()), message)
    return convert_labels(X[groups])
