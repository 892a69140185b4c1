"""The encoding of data frames with text, categorical or date columns, which is that of the command line."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from vgp.arrays import Floats
from vgp.errors import require
from vgp.formatting import format_row_indices
from vgp.tables import Encoding, Table
from vgp.tables.encoding import select_features
from vgp.tables.preprocessing import build_feature, describe_conversion, get_exclusion_reason
from vgp.tables.table import convert_frame


def fit_encoding(frame: Any) -> tuple[Floats, Encoding, list[str], list[str]]:
    """Return the variables of `frame`, their encoding, notes on it, and warnings on the columns that it excludes.

    Every numeric and date column is used, since the caller has selected them.
    """
    table = _convert_frame(frame)
    rows, features, warnings = np.ones(len(table), bool), [], [note for note in table.notes if "Skipped" in note]
    for column in table.columns:
        is_requested = column.kind in ("number", "date") or (
            column.kind == "text" and column.cells.dtype == pl.Categorical
        )
        if not is_requested and (reason := get_exclusion_reason(column, rows, True)):
            warnings.append(f"Excluded column {column.name!r}: {reason}. Make it categorical to use it.")
        else:
            features.append(build_feature(column, rows))
    require(features, f"X has no usable column. {' '.join(warnings)}")
    encoding = Encoding(tuple(features))
    notes = [note for feature in features if (note := describe_conversion(feature, table[feature.column]))]
    X = encoding.apply(table, None, warnings.append, range(len(encoding.names)))
    return X, encoding, [*(note for note in table.notes if note not in warnings), *notes], warnings


def apply_encoding(frame: Any, saved_encoding: Any, used_indices: Sequence[int]) -> tuple[Floats, list[str]]:
    """Return the variables of `frame`, with NaN for a missing cell or an unknown label, and warnings on the latter."""
    encoding, warnings = Encoding.from_json(saved_encoding), list[str]()
    features = select_features(encoding, used_indices).values()
    names = [feature.column for feature in features]
    has_exact_names = names and all(name in frame.columns for name in names)  # otherwise `Table` ignores case
    table = _convert_frame(frame, names if has_exact_names else None)
    for feature in features:
        kind = "number" if feature.origin is None else "date"
        if not feature.labels and (column := table.find_column(feature.column)):
            has_kind = column.kind in (kind, "empty") or (kind == "number" and column.cells.dtype.is_numeric())
            require(has_kind, f"Column {column.name!r} must hold {kind}s, as in the fit.")
    return encoding.apply(table, used_indices, warnings.append, range(len(encoding.names))), warnings


def _convert_frame(frame: Any, names: Sequence[str] | None = None) -> Table:
    return replace(convert_frame(frame, names), lines=np.arange(len(frame)), format_lines=format_row_indices)
