"""The raw cells of a text file or a worksheet, before header detection and type inference."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest

import numpy as np
import polars as pl

from vgp.arrays import Ints, Mask
from vgp.tables.date_parsing import is_date
from vgp.tables.number_parsing import MISSING_NUMBER_PATTERN, MISSING_PATTERN, is_number
from vgp.tables.options import check_size

# The cell kinds: no content, a missing-value marker or censored value, any other text, and a number or date.
EMPTY, MISSING, TEXT, VALUE = range(4)


@dataclass(frozen=True)
class Grid:
    """A rectangular array of string cells, without blank rows and horizontal rules. Indexing selects rows."""

    cells: pl.DataFrame  # without surrounding whitespace, null where empty
    kinds: Ints  # of each cell
    lines: Ints  # the 1-based line number at which each row starts
    widths: Ints  # the number of cells that each row has in the file, including empty ones
    blank_lines: Ints  # the line numbers of the rows without content
    separator: str | None  # " " for any whitespace, and None for a worksheet

    @classmethod
    def from_frame(cls, cells: pl.DataFrame, lines: Ints, widths: Ints, separator: str | None) -> Grid:
        cells = cells.select(pl.all().str.strip_chars().replace("", None))
        kinds = classify_cells(pl.concat(cells.get_columns())).reshape(cells.width, len(cells)).T
        grid = cls(cells, kinds, lines, widths, lines[(kinds == EMPTY).all(axis=1)], separator)
        rows = np.flatnonzero((kinds != VALUE).all(axis=1))
        pattern = "^[-=_:+ ]{3,}$" if cells.width > 1 else "^[-=_]{4,}$"  # alone, "---" is a missing value
        is_rule = cells[rows].select(pl.all_horizontal(pl.all().str.contains(pattern).fill_null(True)))
        return grid.drop_rows(rows[is_rule.to_series().to_numpy()])

    @classmethod
    def from_rows(cls, rows: list[list[str]], lines: list[int], separator: str | None) -> Grid:
        widths = np.fromiter(map(len, rows), np.int64)
        check_size(len(rows), int(widths.max(initial=0)))
        columns = list(zip_longest(*rows)) or [(None,) * len(rows)]
        cells = pl.DataFrame([pl.Series(str(index), column, pl.String) for index, column in enumerate(columns)])
        return cls.from_frame(cells, np.array(lines), widths, separator)

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: slice | Ints) -> Grid:
        cells, kinds = self.cells[rows], self.kinds[rows]
        return replace(self, cells=cells, kinds=kinds, lines=self.lines[rows], widths=self.widths[rows])

    def drop_rows(self, rows: Ints) -> Grid:
        return self[np.delete(np.arange(len(self)), rows)] if len(rows) else self

    def get_row(self, row: int) -> list[str]:
        """Return the cells that `row` has in the file, with "" for an empty cell."""
        return [cell or "" for cell in self.cells.row(int(row))[: self.widths[row]]]

    @cached_property
    def is_comment(self) -> Mask:
        """Whether each row starts with a comment marker. In a column of text, "#12" is a label."""
        first, kinds = self.cells.to_series(), self.kinds[-200:, 0]
        has_labels = np.count_nonzero(kinds == TEXT) > 4 * np.count_nonzero(kinds == VALUE)
        is_marked = first.str.contains(r"^(#+|//|%|(?i:source|note)s?:)(\s|$)" if has_labels else "^(#|//|% )")
        return (is_marked & ~first.str.contains(MISSING_PATTERN)).fill_null(False).to_numpy()

    @cached_property
    def value_counts(self) -> Ints:
        """The number of `VALUE` cells in each row; 0 in a comment."""
        return np.where(self.is_comment, 0, (self.kinds == VALUE).sum(axis=1))

    @cached_property
    def follows_gap(self) -> Mask:
        """Whether each row follows a blank line or a horizontal rule."""
        return np.diff(self.lines, prepend=self.lines[:1]) > 1


def classify_cells(cells: pl.Series) -> Ints:
    """Return `EMPTY`, `MISSING`, `TEXT` or `VALUE` for each of `cells`."""
    kinds = np.where(cells.is_null().to_numpy(), np.int8(EMPTY), np.int8(VALUE))
    indices = (~cells.str.contains(r"^-?[0-9]+([.,][0-9]+)?([eE][-+]?[0-9]+)?$")).arg_true()  # a fast prefilter
    others = cells.gather(indices)
    masks = [is_number(others) | is_date(others), others.str.contains(rf"{MISSING_NUMBER_PATTERN}|^[<>] ?[0-9]")]
    kinds[indices.to_numpy()] = np.select([mask.to_numpy() for mask in masks], [VALUE, MISSING], TEXT)
    return kinds
