"""The mapping from a table's columns to a formula's variables. It is saved with a model and applied to new data."""

from bisect import bisect
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

import numpy as np
import polars as pl

from vgp.arrays import Floats, Mask
from vgp.errors import InputError, require
from vgp.formatting import format_count, format_names
from vgp.tables.column import Column, normalize_name
from vgp.tables.date_parsing import SECONDS_PER_DAY
from vgp.tables.number_parsing import MISSING_PATTERN
from vgp.tables.options import check_size
from vgp.tables.table import Table


@dataclass(frozen=True)
class Feature:
    """The encoding of one column: numbers unchanged, labels as indicator variables, or dates as elapsed time."""

    column: str
    labels: tuple[str, ...] = ()  # the categories of a text column
    origin: float | None = None  # for a date column, the time in seconds that is encoded as 0
    unit: float = 1.0  # the duration in seconds that is encoded as 1
    passes_midnight: bool = False  # whether a time of day before `origin` is on the following day

    @property
    def indicator_labels(self) -> tuple[str, ...]:
        """The labels that get an indicator variable. Of exactly two, the first is redundant."""
        return self.labels[1:] if len(self.labels) == 2 else self.labels

    @property
    def names(self) -> list[str]:
        """The names of the resulting variables."""
        return [f"{self.column}={label}" for label in self.indicator_labels] or [self.column]

    def encode_column(self, column: Column) -> Floats:
        """Return one number per row of `column`: for text, the index in `labels`. NaN marks an unusable cell."""
        if self.origin is not None:
            elapsed = column.seconds() - self.origin
            return (elapsed + SECONDS_PER_DAY * (self.passes_midnight & (elapsed < 0))) / self.unit
        if not self.labels:
            return column.numbers()
        keys, labels = [normalize_name(label) for label in self.labels], column.labels()
        if "NA" in self.labels:  # `column` may have too few other labels to show that it is one
            labels = labels.set(column.text.eq_missing("NA"), "NA")
        code_by_key = {key: index for index, key in enumerate(keys) if keys.count(key) == 1}
        codes = {label: code_by_key.get(normalize_name(label)) for label in labels.drop_nulls().unique()}
        codes |= {label: index for index, label in enumerate(self.labels)}
        return labels.replace_strict(codes, default=None, return_dtype=pl.Float64).to_numpy()

    def expand_indicators(self, values: Floats) -> list[Floats]:
        """Return one array for each of `names`, given the result of `encode_column`, whose NaN they keep."""
        return [(values == self.labels.index(label)) + 0 * values for label in self.indicator_labels] or [values]


@dataclass(frozen=True)
class Encoding:
    """The encoding of all input columns.

    Parameters
    ----------
    features : tuple of Feature
        One for each source column, in the order of the variables.
    widths : tuple of int
        If the training table had no header, the column counts for which matching by position is valid.
    options : dict
        The `dates`, `clock` and `missing` of the training table, which are the defaults for another.
    """

    features: tuple[Feature, ...]
    widths: tuple[int, ...] = ()
    options: dict[str, Any] = field(default_factory=dict, hash=False)

    @property
    def names(self) -> list[str]:
        """The names of the variables, which are the columns of X."""
        return [name for feature in self.features for name in feature.names]

    @property
    def columns(self) -> list[str]:
        """The names of the source columns."""
        return [feature.column for feature in self.features]

    def apply(
        self,
        table: Table,
        used_indices: Collection[int] | None = None,
        on_warning: Callable[[str], object] | None = None,
        optional_indices: Collection[int] = (),
    ) -> Floats:
        """Encode every row of a table. Raises `InputError` if a required column is missing.

        Parameters
        ----------
        table : Table
            The data. Its columns are matched by name.
        used_indices : collection of int, optional
            The variables that are needed. `table` may lack the source columns of the others, which are set to zero.
        on_warning : callable, optional
            Receives a message for each column that has unusable cells.
        optional_indices : collection of int
            The variables for which a missing cell is NaN without making its row unusable.

        Returns
        -------
        ndarray of shape (row_count, variable_count)
            A row with a missing cell or an unknown label is all NaN.
        """
        check_size(len(table), len(self.names))
        X, is_unusable = np.zeros((len(table), len(self.names)), order="F"), np.zeros(len(table), bool)
        message = f"Without a header, columns are matched by position. The data has {len(table.columns)}, and the model"
        has_width = not self.widths or len(table.columns) in self.widths or table.has_header
        require(has_width, f"{message} was fitted to {max(self.widths, default=0)}.")
        for start, feature in select_features(self, used_indices).items():
            column, is_optional = table[feature.column], start in optional_indices
            if self.options:
                options = {key: getattr(column.options, key) or value for key, value in self.options.items()}
                options["missing"] = [*self.options.get("missing", ()), *(column.options.missing or ())]
                column = replace(column, options=replace(column.options, **options))
            values = feature.encode_column(column)
            for index, variable in enumerate(feature.expand_indicators(values), start):
                X[:, index] = variable
            rows = np.isnan(values)
            is_unusable |= rows & (not is_optional)
            if is_optional and on_warning and rows.any():  # an optional cell is reported unless it is marked as missing
                is_marked = column.cells.filter(rows).cast(pl.String).str.contains(MISSING_PATTERN).fill_null(True)
                rows[rows] = ~column.is_missing_code[rows] & ~is_marked.to_numpy()
            if on_warning and rows.any():
                action = "Read as missing" if is_optional else "Cannot use"
                on_warning(f"{action} {describe_unusable_rows(table, column, rows)}.")
        X[np.flatnonzero(is_unusable)] = np.nan
        return X

    def to_json(self) -> dict[str, Any]:
        """Convert the encoding to JSON-compatible dictionaries and lists.

        Returns
        -------
        dict
            The value of the ``encoding`` key of a saved model, without the optional keys that are not set.
        """
        features = [{key: value for key, value in vars(each).items() if value is not False} for each in self.features]
        data = {"features": [each | {"labels": list(each["labels"])} for each in features], "widths": list(self.widths)}
        return data | {"options": self.options} if self.options else data

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Encoding:
        """Invert `to_json`. Raises `InputError` if `data` is malformed.

        Parameters
        ----------
        data : dict
            A result of `to_json`.

        Returns
        -------
        Encoding
            The decoded instance.
        """
        try:
            features = tuple(Feature(**item | {"labels": tuple(item["labels"])}) for item in data["features"])
            return cls(features, tuple(data["widths"]), data.get("options", {}))
        except (KeyError, TypeError) as error:
            raise InputError(f"The saved encoding of the columns is damaged: {error!r}.") from None


def select_features(encoding: Encoding, used_indices: Collection[int] | None) -> dict[int, Feature]:
    """Return the features that produce the variables `used_indices` (None for all), by first variable index."""
    starts = list(accumulate((len(feature.names) for feature in encoding.features), initial=0))
    indices = range(len(encoding.features)) if used_indices is None else {bisect(starts, i) - 1 for i in used_indices}
    return {starts[index]: encoding.features[index] for index in sorted(indices)}


def describe_unusable_rows(table: Table, column: Column, rows: Mask) -> str:
    """Return a phrase such as ``2 rows where 'x' is empty or 'n/a' (lines 3, 7)`` for the `rows` of `column`."""
    examples = format_names((cells := column.text.filter(rows)).drop_nulls().unique(maintain_order=True), 3)
    contents = " or ".join(filter(None, ["empty" if cells.has_nulls() else "", examples]))
    count, lines = format_count(len(cells), "row"), table.format_lines(table.lines[rows])
    return f"{count} where {column.name!r} is {contents} ({lines})"
