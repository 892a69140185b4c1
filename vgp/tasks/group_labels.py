"""Group labels: their detection by column name, their validation, and their matching."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from vgp.arrays import Ints
from vgp.errors import InputError, require
from vgp.evaluation.backend import to_host
from vgp.formatting import format_count, format_row_indices

type Label = str | int | float | bool

_GROUP_NAME = re.compile(
    r"(?i)id|(subject|subj|participant|patient|individual|animal|mouse|specimen|sample|batch|lot|run|group|cohort|"
    r"plate|experiment|replicate|device)[ _.-]?(id|no\.?|nr\.?|num|number|#|code|name|label)?"
)
_INTEGRAL_FLOAT = re.compile(r"^(-?\d+)\.0$")
_MIN_ROWS_PER_GROUP = 2  # on average


def has_group_name(name: str) -> bool:
    return bool(_GROUP_NAME.fullmatch(name))


def is_group_column(name: str, values: Any) -> bool:
    """Return whether a column has a name such as subject, batch or run, and holds repeated integers or text."""
    if not has_group_name(name):
        return False
    labels = [label for label in convert_labels(values, name) if label is not None]
    distinct = set(labels)
    return 2 <= len(distinct) <= len(labels) / _MIN_ROWS_PER_GROUP and not any(isinstance(x, float) for x in distinct)


def convert_labels(values: Any, name: str = "groups", row_count: int | None = None) -> np.ndarray:
    """Return an object array of `Label`, with integral floats as integers and None for a missing label.

    Raises
    ------
    InputError
        If `values` is not one-dimensional, or does not have `row_count` items.
    """
    values = values.to_list() if hasattr(values, "to_list") else values
    array = np.asarray(values if isinstance(values, list | tuple) else to_host(values), object)
    array = array[:, 0] if array.shape[1:] == (1,) else array
    expected = "one dimension" if row_count is None else f"shape ({row_count},)"
    is_valid = array.ndim == 1 and row_count in (None, len(array))
    require(is_valid, f"{name} must have {expected}, with one label for each row, not shape {array.shape}.")
    values = array.tolist()
    try:
        labels = {value: _convert_label(value) for value in dict.fromkeys(values)}
    except TypeError:
        raise InputError(
            f"{name} must hold one number or string for each row, not lists or other containers."
        ) from None
    return np.fromiter(map(labels.__getitem__, values), object, len(values))


def require_complete_labels(labels: np.ndarray, name: str) -> None:
    rows = np.flatnonzero([label is None for label in labels])
    require(not len(rows), f"{name} has no label on {format_count(len(rows), 'row')} ({format_row_indices(rows)}).")


def find_distinct_labels(labels: np.ndarray) -> tuple[Label, ...]:
    """Return the labels that differ under `normalize_label`: the numbers in order, and then the text."""
    distinct = {normalize_label(label): label for label in dict.fromkeys(labels)}
    return tuple(sorted(distinct.values(), key=lambda label: (isinstance(label, str), label)))


def find_label_indices(known_labels: Sequence[Label], labels: np.ndarray) -> Ints:
    """Return the index in `known_labels` of each of `labels`, or -1 if it is missing or unknown."""
    index_by_text = {normalize_label(label): index for index, label in enumerate(known_labels)}
    index_by_label = {label: index_by_text.get(normalize_label(label), -1) for label in set(labels)} | {None: -1}
    return np.fromiter(map(index_by_label.__getitem__, labels), np.intp, len(labels))


def normalize_label(label: Label) -> str:
    """Return the text by which labels are matched, so that 3, 3.0 and the "3" of a file are equal."""
    return _INTEGRAL_FLOAT.sub(r"\1", str(label))


def _convert_label(value: Any) -> Label | None:
    value = value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value
    if isinstance(value, float):
        return None if np.isnan(value) else int(value) if value.is_integer() else value
    if isinstance(value, str | int):
        return value
    return None if value is None or str(value) in ("<NA>", "NaT") else str(value)
