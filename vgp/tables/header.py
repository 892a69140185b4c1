"""Header detection: distinguishing the row of column names from titles, group labels, units and data."""

import re
from collections import Counter
from itertools import pairwise

import numpy as np
import polars as pl

from vgp.errors import require
from vgp.formatting import format_names
from vgp.tables.grid import EMPTY, TEXT, VALUE, Grid
from vgp.tables.layout import Layout

_COMMENT_MARKER = re.compile(r"^(#+\s*(?=[^\W\d])|(#+|%|//)\s+)")
_METADATA_LINE = re.compile(r"^@| [=:] ")  # between spaces, the words of such a line can number the columns
_UNIT_PATTERN = re.compile(
    r"[(\[].*[)\]]|.*[/°%²³^].*|[-1]|(?i:units?|deg\w*|sec\w*|min|hours?|hr|days?|years?|yr|pcs|ppm|rpm|bar|psi|rad|volts?|"
    r"usd|eur|db)|[nµμumckMGh]?(m|g|s|h|l|L|N|J|W|V|A|K|C|Pa|Hz|mol|Ω)[23]?"
)


class HeaderDetector:
    """Searches upward from `first_regular_row`, the first row of `grid` that is certain to be data."""

    def __init__(self, grid: Grid, layout: Layout, first_regular_row: int) -> None:
        self.grid, self.layout, self.is_space_separated = grid, layout, grid.separator == " "
        has_width = grid.widths == layout.width if self.is_space_separated else grid.widths >= layout.width - 1
        self.is_text = (layout.text_counts > layout.value_counts) | (grid.is_comment & (layout.text_counts > 0))
        is_data = has_width & ~self.is_text & (grid.value_counts > 0) & (layout.is_dense | (layout.text_counts == 0))
        self.first_value_row = int(np.flatnonzero(~is_data[:first_regular_row]).max(initial=-1)) + 1
        has_key = (grid.kinds[:, 0] != VALUE) & layout.is_numeric[0] & (grid.widths == layout.width)
        # The rows directly above the data that can describe each column, as "Decimals,4,2" does.
        self.key_rows = range(np.flatnonzero(~has_key[:first_regular_row]).max(initial=-1) + 1, first_regular_row)

    def find_header_row(self) -> int | None:
        """Return the row of the names, or None. Raise `InputError` if the first row can be either names or data."""
        grid, layout, stop = self.grid, self.layout, self.first_value_row
        if not layout.is_numeric.any():
            return int(layout.is_dense.argmax())
        text_rows = (row for row in self.key_rows[:100] if (grid.kinds[row, 1 : layout.width] == TEXT).all())
        top_row = next((row for row in text_rows if grid.value_counts[row : self.key_rows.stop].any()), None)
        if top_row is not None and grid.kinds[top_row, 0] == EMPTY:
            return top_row
        # Text above exactly half of the numeric columns is a title, unless the separators could be decimal commas.
        may_split_decimals = grid.separator == "," and not any("." in cell for cell in grid.get_row(stop))
        has_names = layout.is_dense | (layout.text_counts * 2 + may_split_decimals > layout.is_numeric.sum())
        rows: list[int] = []
        for row in reversed(range(max(0, stop - 100), stop)):
            names = self._extract_names(row)
            is_remark = rows and grid.is_comment[row] and not grid.is_comment[rows[0]]
            if is_remark or (self.is_space_separated and _METADATA_LINE.search(" ".join(names))):
                break
            if self.is_text[row] and has_names[row] and (len(names) == layout.width or not self.is_space_separated):
                rows.insert(0, row)
                if grid.follows_gap[row] or len(rows) == 6:
                    break
            elif rows or (grid.value_counts[row] and layout.text_counts[row] and not self._is_unit_row(row)):
                break  # a header is not separated from its data by metadata
        if not rows:
            return stop if self._has_numeric_names(stop) else top_row if layout.width > 2 else None
        scores = {row: self._score_names(row) for row in rows}
        for above, row in reversed(list(pairwise(rows))):  # the names are above any row of units
            if self._is_unit_row(row) and scores[above] >= max(2, scores[row] - 1):
                rows = rows[: rows.index(row)]
        # A space-separated title, or a "key,value" line above two columns, can tie with the names below it.
        prefers_last = self.is_space_separated or layout.width == 1 or layout.width == layout.is_numeric.sum() == 2
        return max(rows[::-1] if prefers_last else rows, key=scores.__getitem__)

    def find_data_row(self, header_row: int) -> int:
        """Return the first row below `header_row` that does not describe the columns, as a row of units does."""
        layout, has_no_values = self.layout, self.layout.value_counts == 0
        is_label = self.is_text & ((layout.text_counts > 1) | ~layout.is_dense)  # one text may be a missing value
        is_label = (is_label | (has_no_values & (self.grid.widths < layout.width))) & ~layout.is_regular
        rows = range(header_row + 1, len(self.grid))
        is_label[[row for row in self.key_rows if row < self.first_value_row or row > rows.start]] = True
        return next((i for i in rows if not (is_label[i] or (has_no_values[i] and self._is_unit_row(i)))), rows.stop)

    def build_names(self, header_row: int, data_row: int) -> list[str]:
        """Return the names. A blank or duplicate one is qualified by the group label above it, or by the unit below."""
        names = self._extract_names(header_row)
        for row in (header_row - 1, header_row + 1):
            cells, is_above = self._extract_names(row) if 0 <= row < data_row else [], row < header_row
            if self.is_space_separated:
                if is_above and "" in names and list(map(bool, cells)) == list(map(bool, names)):  # on two lines
                    names = [f"{upper} {lower}".strip() for upper, lower in zip(cells, names, strict=True)]
            elif sum(map(bool, cells)) > 1 and len(cells) >= len(names) - 1:
                counts, qualifier = Counter(names), ""
                for index, (name, cell) in enumerate(zip(names, [*cells, ""], strict=False)):
                    qualifier = cell or (qualifier if name and is_above else "")  # a merged cell has its text first
                    if counts[name] > 1 or not name:
                        names[index] = (f"{qualifier} {name}" if is_above else f"{name} {qualifier}").strip()
        return names

    def _is_unit_row(self, row: int) -> bool:
        is_unit = [bool(_UNIT_PATTERN.fullmatch(cell)) for cell in self._extract_names(row) if cell]
        return sum(is_unit) * 2 > len(is_unit) and TEXT in self.grid.kinds[row]

    def _score_names(self, row: int) -> float:
        """Count the names above the data, a duplicate as half, less the cells beyond the width of the data."""
        names = self._extract_names(row)
        start = names[0].endswith(":") and not names[-1].endswith(":")  # a key is not a name
        inside = list(filter(None, names[start : self.layout.width]))
        return (len(inside) + len(set(inside))) / 2 - sum(map(bool, names[self.layout.width :]))

    def _has_numeric_names(self, row: int) -> bool:
        """Detect names such as "400, 410, 420, yield", and years above other values. "0, 1, 2" is ambiguous."""
        cells, kinds = self.grid[row : row + 1].cells.transpose().to_series(), self.grid.kinds[row]
        numbers = cells.filter(kinds == VALUE).cast(pl.Float64, strict=False).to_numpy()
        strings, steps = cells.filter((kinds == TEXT) & self.layout.is_numeric), np.diff(numbers)
        if len(strings):
            return not strings.str.contains(r"(^|\W)\d").any() and bool((steps > 0).all() or (steps < 0).all())
        if len(steps) and (steps > 0).all() and (numbers % 1 == 0).all() and len(self.grid) > row + 1:
            body, line = self.grid.cells[row + 1 : row + 1000, kinds == VALUE], self.grid.lines[row]
            are_years = 1900 <= numbers[0] < numbers[-1] <= 2100
            body_has_decimals = all(column.str.contains("[.,]").any() for column in body)
            is_arithmetic = len(set(steps)) == 1 and (len(steps) > 1 or numbers.tolist() == [0, 1])
            is_ambiguous = not body_has_decimals if are_years else is_arithmetic and body_has_decimals
            message = f"Line {line} ({format_names(cells.drop_nulls(), 4)}) can be column names or data."
            require(not is_ambiguous, f"{message} Set header={line} for names, or header=0 for data.")
            return bool(are_years)
        return False

    def _extract_names(self, row: int) -> list[str]:
        """Return the cells of `row` without a comment marker, and with a name for R's unnamed row labels."""
        names, width = self.grid.get_row(row) or [""], self.layout.width
        names[0] = _COMMENT_MARKER.sub("", names[0] + " " * self.is_space_separated).strip()
        body = self.grid.cells[max(row + 1, self.first_value_row) :][:1000]
        if 1 < len(names) == width - 1 and body[:, width - 1].count():
            first_column = body.to_series()
            is_index = any(first_column.to_list() == [str(i + base) for i in range(len(body))] for base in (0, 1))
            if is_index or (first_column.is_unique().all() and not self.layout.is_numeric[0]):
                names.insert(0, "")
        return names
