"""A table of uniquely named columns, with the source line of each row."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from vgp.arrays import Ints
from vgp.errors import InputError, require
from vgp.formatting import format_line_numbers, format_names
from vgp.tables.column import Column, normalize_name
from vgp.tables.date_parsing import is_date
from vgp.tables.options import ReadOptions


@dataclass
class Table:
    """The result of `read_table`. ``table[name]`` returns a `Column`, and ``len(table)`` is the row count.

    Parameters
    ----------
    columns : list of Column
        The columns in file order.
    lines : ndarray of int
        The 1-based line of the file, or row of the worksheet, from which each row comes.
    notes : list of str
        Sentences that state how the file was interpreted.
    format_lines : callable
        Names some of `lines` in a message.
    """

    columns: list[Column]
    lines: Ints
    notes: list[str]
    format_lines: Callable[[Ints], str] = field(default_factory=lambda: format_line_numbers)

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def names(self) -> list[str]:
        """The column names."""
        return [column.name for column in self.columns]

    @property
    def has_header(self) -> bool:
        """Whether the source names at least one column."""
        return any(column.has_name for column in self.columns)

    def find_column(self, name: str) -> Column | None:
        """Return the column called `name`, or else the only one that matches it up to case and spacing, or None.

        Parameters
        ----------
        name : str
            The name to look up.

        Returns
        -------
        Column or None
            None if no column matches, or several match equally.
        """
        if name in self._columns_by_name:
            return self._columns_by_name[name]
        matches = [column for column in self.columns if normalize_name(column.name) == normalize_name(name)]
        return matches[0] if len(matches) == 1 else None

    def __getitem__(self, name: str) -> Column:
        if (column := self.find_column(name)) is None:
            raise InputError(f"There is no column named {name!r}. The columns are {format_names(self.names)}.")
        return column

    @cached_property
    def _columns_by_name(self) -> dict[str, Column]:
        return {column.name: column for column in self.columns}


def convert_frame(frame: Any, names: Iterable[Any] | None = None, options: ReadOptions | None = None) -> Table:
    """Convert the columns `names` (by default all) of a pandas, Polars or PyArrow frame. Rows are numbered from 1."""
    try:
        frame, columns, notes = nw.from_native(frame, eager_only=True), {}, []
    except nw.exceptions.DuplicateError:
        raise InputError("Two columns of the data frame have the same name.") from None
    for name in frame.columns if names is None else names:
        series = frame.get_column(name)
        if series.dtype.is_nested() or series.dtype == nw.Binary:
            notes.append(f"Skipped column {name!r}, whose type is {series.dtype}.")
            continue
        if series.dtype == nw.Duration:
            notes.append(f"Read the durations in {name!r} as seconds.")
        columns[str(name)] = _convert_series(series)
    return build_table([*columns], [*columns.values()], np.arange(len(frame)) + 1, notes, options or ReadOptions())


def build_table(
    names: list[str], series: list[pl.Series], lines: Ints, notes: list[str], options: ReadOptions
) -> Table:
    """A duplicate name gets a numeric suffix. An unnamed column is named by its position, or skipped if sparse."""
    require(len(lines), "The table has no rows of data.")
    headers = [unicodedata.normalize("NFC", " ".join(name.split())) for name in names]
    used_names, occurrences, columns, has_header = set(headers), Counter[str](), [], any(headers)
    first_cells = pl.Series([str(cells[0]) for cells in series], dtype=pl.String)
    has_dates = (is_date(first_cells) & ~first_cells.str.contains("^-?[0-9]+:")).any()
    for position, (header, cells) in enumerate(zip(headers, series, strict=True), 1):
        if not header and cells.count() < (len(cells) / 2 if has_header else 1):
            if cells.count():
                notes.append(f"Skipped column {position}, which has no name and is mostly empty.")
            continue
        name = stem = header or f"x{position}"
        occurrences[stem] += 1
        while name in used_names and (name != header or occurrences[stem] > 1):
            name = f"{name}_{max(2, occurrences[stem])}"
        if header and name != header:
            notes.append(f"Column {position} repeats the name {header!r} and was renamed to {name!r}.")
        used_names.add(name)
        columns.append(Column(name, cells, options=options, has_name=bool(header), is_time_of_day=has_dates))
    require(columns, "The table has no columns of data.")
    return Table(columns, lines, notes)


def _convert_series(series: nw.Series[Any]) -> pl.Series:
    """Convert through NumPy or a list, since a direct conversion from pandas requires PyArrow."""
    if series.implementation.is_polars() and series.dtype != nw.Object:
        cells = series.to_polars()
    elif series.dtype.is_numeric() or series.dtype in (nw.Boolean, nw.Duration):
        cells = pl.Series((series if series.dtype == nw.Duration else series.cast(nw.Float64)).to_numpy())
    else:
        pairs = zip(series.to_list(), series.is_null().to_list(), strict=True)
        cells = pl.Series([None if is_null else str(cell) for cell, is_null in pairs], dtype=pl.String)
    if cells.dtype.is_numeric() or cells.dtype == pl.Duration:
        return cells if cells.dtype.is_numeric() else cells.dt.total_microseconds() / 1e6
    text = cells.cast(pl.String).str.strip_chars().replace("", None)
    return text.cast(pl.Categorical) if series.dtype in (nw.Categorical, nw.Enum) else text
