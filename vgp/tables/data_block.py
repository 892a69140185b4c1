"""Extraction of the data rows from a grid that may also hold a preamble, comments, totals or other tables."""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl

from vgp.arrays import Floats, Ints, Mask
from vgp.errors import InputError, require
from vgp.formatting import format_line_numbers, format_names
from vgp.tables.grid import EMPTY, TEXT, VALUE, Grid
from vgp.tables.header import HeaderDetector
from vgp.tables.layout import Layout, select_table
from vgp.tables.number_parsing import detect_decimal_marks, parse_numbers

_TOTAL = r"(sub|grand )?-?totals?|sum|summe|(ins)?gesamt|totaal|totale|合計|合计"
_STATISTIC = rf"{_TOTAL}|mean|average|avg|mittelwert|median|std?\.? ?dev|std|standard deviation"
_AMBIGUOUS_STATISTIC = r"min(imum)?|max(imum)?|count|sd|n"  # these also occur as proper names in data
SUMMARY_LABEL_PATTERN = rf"(?i)\b({_STATISTIC})\b"
_MISSING_KEYWORD = re.compile(r"(?i)miss|null|no.?data|bad|fill|invalid|undefined|unavailable|not avail|absent|fehl")
_SIGNED_NUMBER = re.compile(r"(?<![\w.-])-?\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?(?!\w|[-/.:]\d)")


def find_data_block(source: Grid, header: int | None, notes: list[str]) -> tuple[list[str], Grid, list[str]]:
    """Return the names ("" for none), the data rows and the declared missing-value codes of one table.

    `header` is the line number of its names, 0 if there are none, or None to detect it.
    """
    require(len(source), "The file has no rows of data.")
    require(not header or header in source.lines, f"header={header} names a line that is blank or beyond the end.")
    grid = source[int(np.searchsorted(source.lines, header or 0)) :]
    start, stop = select_table(grid, header, notes)
    grid = grid[:stop]
    layout = Layout(grid, start)
    detector = HeaderDetector(grid, layout, start + int(layout.is_regular[start:].argmax()))
    header_row = detector.find_header_row() if header is None else 0 if header else None
    data_row = detector.first_value_row if header_row is None else detector.find_data_row(header_row)
    require(data_row < len(grid), "The file has no rows of data.")
    preamble = source[: int(np.searchsorted(source.lines, grid.lines[data_row]))]
    line = 0 if header_row is None else grid.lines[header_row]
    names = [""] * layout.width if header_row is None else detector.build_names(header_row, data_row)
    notes.append(f"Read the column names from line {line}." if line else "No header: columns are x1, x2, ...")
    if len(skipped_lines := preamble.lines[preamble.lines != line]):
        notes.append(f"Skipped {format_line_numbers(skipped_lines)} above the data.")

    is_data = np.arange(len(grid)) >= data_row
    is_remark, is_repeated = _find_remarks(grid, layout), (grid.value_counts == 0) & (grid.kinds == TEXT).any(axis=1)
    is_repeated[is_repeated] = grid.cells.filter(is_repeated).to_struct().is_in(preamble.cells.to_struct().implode())
    for reason, is_skipped in {
        "footer of totals or comments": np.arange(len(grid)) >= _find_footer(grid, layout, is_remark & is_data),
        "repeated header": is_repeated,
        "comments": grid.is_comment | is_remark,
    }.items():
        if len(lines := grid.lines[is_skipped & is_data]):
            notes.append(f"Skipped {format_line_numbers(lines)}: {reason}.")
        is_data &= ~is_skipped
    require(is_data.any(), "The file has no rows of data.")
    body = grid[np.flatnonzero(is_data)]
    if len(rows := _find_sum_rows(body)):
        notes.append(f"Skipped {format_line_numbers(body.lines[rows])}: totals of the preceding rows.")
        body = body.drop_rows(rows)
    first_line = line + 1 if line and line == preamble.lines[-1] else body.lines[0]
    blank_lines = grid.blank_lines[(first_line <= grid.blank_lines) & (grid.blank_lines < body.lines[-1])]
    codes = _find_missing_codes(source[np.flatnonzero(~np.isin(source.lines, body.lines))[:2000]])
    return names, replace(_align_columns(body, len(names), notes), blank_lines=blank_lines), codes


def _find_missing_codes(grid: Grid) -> list[str]:
    """Return each negative or repeated-nines number on a line that mentions missing values."""
    texts = filter(_MISSING_KEYWORD.search, (" ".join(filter(None, cells)) for cells in grid.cells.rows()))
    numbers = dict.fromkeys(number.replace(",", ".") for text in texts for number in _SIGNED_NUMBER.findall(text))
    return [number for number in numbers if re.fullmatch(r"-0*[1-9].*|99.*|.*[eE]\+?[23]\d", number)]


def _find_remarks(grid: Grid, layout: Layout) -> Mask:
    """Return the rows of prose, which have text in place of values and are detached from the rows of data."""
    is_text, has_other_width = grid.kinds == TEXT, grid.widths != layout.width
    has_one_cell = ((grid.kinds != EMPTY).sum(axis=1) == 1) & (layout.text_counts > 0) & (layout.width > 1)
    has_no_values = is_text.any(axis=1) & (grid.value_counts == 0) & layout.is_numeric.any()
    is_last_block = np.arange(len(grid)) > np.flatnonzero(layout.is_regular)[-1]
    is_sentence = is_text[:, 0] & layout.is_numeric[0] & (has_other_width | (is_last_block & grid.follows_gap))
    is_detached = has_other_width | has_one_cell | grid.follows_gap | (layout.text_counts > 1)
    is_fragment = (grid.widths < layout.width) & (grid.separator == " ")
    return np.asarray(is_sentence | (is_last_block & ((has_no_values & is_detached) | is_fragment)))


def _find_footer(grid: Grid, layout: Layout, is_remark: Mask) -> int:
    """Return the first remark after the last regular row, or else the first of the statistics that end the table."""
    last_row = int(np.flatnonzero(layout.is_regular)[-1])
    stop = last_row + int(np.append(is_remark[last_row:], True).argmax())
    tail = grid[(start := max(0, stop - 30)) : stop]
    labels = [_extract_row_labels(tail, rf"^({pattern})\s*:?$") for pattern in (_STATISTIC, _AMBIGUOUS_STATISTIC)]
    is_summary, may_be_summary = (each.is_not_null().to_numpy() for each in labels)
    end = np.flatnonzero(~(is_summary | may_be_summary | is_remark[start:stop])).max(initial=0) + 1
    if is_summary[:end].any() or labels[0].drop_nulls().is_duplicated().any():
        is_summary[:] = False  # a word such as "average" is a category in this table
    is_detached = (layout.text_counts[start:stop] > 0) | tail.follows_gap
    return start + int(end) if (is_summary | (may_be_summary & is_detached))[end:].any() else stop


def _extract_row_labels(grid: Grid, pattern: str) -> pl.Series:
    """Return the match of `pattern` in the first non-empty cell of each row, or null."""
    return grid.cells.select(pl.coalesce(pl.all())).to_series().str.extract(f"(?i){pattern}", 0)


def _find_sum_rows(body: Grid) -> Ints:
    """Return the rows whose label mentions a total and which hold one, and the last row if it holds several."""
    marks = set().union(*(marks for marks, _ in detect_decimal_marks(body.cells[:100])))
    columns = parse_numbers(pl.concat(body.cells.get_columns()), marks).to_numpy().reshape(-1, len(body))
    labeled = _extract_row_labels(body, rf"\b({_TOTAL})\b").is_not_null().arg_true()[:1000]
    rows = [row for previous, row in pairwise([-1, *labeled]) if count_sums(columns[:, previous + 1 : row + 1])]
    # In a short table a row can equal the sums by chance. An empty first cell is further evidence.
    first_kind, sum_count = body.kinds[-1, 0], count_sums(columns)
    has_sums = sum_count >= (1 if first_kind == EMPTY else 2) and sum_count * 2 > body.value_counts[-1]
    if has_sums and len(body) >= (4 if first_kind == EMPTY else 11):
        rows.append(len(body) - 1)
    return np.unique(np.array(rows, np.int64))


@np.errstate(over="ignore", invalid="ignore")
def count_sums(columns: Iterable[Floats]) -> int:
    """Count the `columns` whose last value is the sum of several others, except those whose values keep doubling."""
    return sum(
        len(values) > 2
        and abs(np.nansum(values[:-1]) - values[-1]) <= 1e-3 * abs(values[-1])
        and abs(values[-1]) > np.nanmax(np.abs(values[:-1]), initial=0)
        and not (len(values) > 4 and np.allclose(values[-3:], 2 * values[-4:-1], rtol=0.1, atol=0))
        for values in columns
    )


def _align_columns(body: Grid, width: int, notes: list[str]) -> Grid:
    """Cut `body` to `width`. Reject rows with extra cells, and blank out short space-separated rows."""
    if len(rows := np.flatnonzero((body.kinds[:, width:] != EMPTY).any(axis=1))):
        # An unquoted separator would shift text into a numeric column, or values beyond the last column.
        is_shifted = (body.kinds[rows, width - 1] != VALUE) | (body.kinds[rows, width:] == VALUE).any(axis=1)
        if is_shifted.any() or len(rows) * 2 > len(body):
            cells = body.get_row(row := rows[is_shifted.argmax()])
            raise InputError(
                f"Line {body.lines[row]} has {len(cells)} cells where the table has {width}: {format_names(cells, 9)}. "
                "Quote any cell that contains the separator, or set separator=, or header=0 if there are no names."
            )
        notes.append(f"Ignored the text after the last column on {format_line_numbers(body.lines[rows])}.")
    frame = body.cells[:, :width]
    if body.separator == " " and (is_short := body.widths < width).any():
        message = f"The header has {width} names, which do not align with the columns. Set header=0 to ignore them."
        require(not is_short.all(), message)
        line_numbers = format_line_numbers(body.lines[is_short])
        notes.append(f"Treated all cells as missing on {line_numbers}: the row has fewer cells than the header.")
        frame = frame.select(pl.when(pl.Series(~is_short)).then(pl.all()).name.keep())
    return replace(body, cells=frame)
