"""Typed parsing of a large text file whose rows all have the layout of its first and last rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from vgp.tables.data_block import SUMMARY_LABEL_PATTERN, count_sums
from vgp.tables.grid import MISSING, Grid
from vgp.tables.options import ReadOptions
from vgp.tables.table import Table
from vgp.tables.text import read_text

_IRREGULAR_CELL_PATTERN = rf'["\n\r\x00\x1a\u200b\ufeff]|^(#|//|%)|{SUMMARY_LABEL_PATTERN}'


def parse_all_rows(content: bytes, size: int, options: ReadOptions, parse: Callable[[Grid], Table]) -> Table | None:
    """Extend the table in the first `size` bytes and the last lines. Return None if a row between is irregular."""
    stop, start = content.find(b"\n", size) + 1, content.rfind(b"\n", 0, -size // 10) + 1
    grid, head_count = read_text(content[:stop] + content[start:], options), content.count(b"\n", 0, stop)
    omitted_count = np.count_nonzero(np.frombuffer(content, np.uint8)[stop:start] == ord("\n"))
    lines, blank_lines = (each + omitted_count * (each > head_count) for each in (grid.lines, grid.blank_lines))
    sample = parse(grid := replace(grid, lines=lines, blank_lines=blank_lines))
    start, columns = int(sample.lines[0]) - 1, {column.cells.name: column for column in sample.columns}
    has_digits = {key for key, column in columns.items() if column.text.str.contains("[0-9]").any()}  # unlike Booleans
    numeric = {key: column for key, column in columns.items() if column.kind == "number" and key in has_digits}
    marks = set().union(*(column.decimal_marks for column in numeric.values()))
    is_regular = np.count_nonzero(np.diff(sample.lines) > 1) == 1 and len(marks) < 2  # the one gap is the omitted lines
    if not (numeric and is_regular) or any(column.ambiguity_error for column in numeric.values()):
        return None
    stop = len(content) - content.endswith(b"\n")
    for _ in range(max(grid.lines[-1], grid.blank_lines.max(initial=0)) - sample.lines[-1]):  # remove any footer
        stop = content.rfind(b"\n", 0, stop)
    content = content[: stop + 1]
    if marks != {"."} and b"." in content and content.count(b"\n", 0, content.rfind(b".")) >= start:
        return None  # Polars would read a thousands point as a decimal mark
    schema = dict.fromkeys(grid.cells.columns[: grid.widths[grid.lines.searchsorted(sample.lines[-1])]], pl.String)
    markers = {key: str(grid.cells[key].filter(grid.kinds[:, int(key)] == MISSING).last() or "NA") for key in numeric}
    scan = partial(pl.scan_csv, content, separator=str(grid.separator), has_header=False, skip_lines=start)
    strip = pl.col(pl.String).str.strip_chars().replace("", None)
    typed = scan(schema=schema | dict.fromkeys(numeric, pl.Float64), null_values=markers, decimal_comma="," in marks)
    frame = typed.with_columns(strip).collect().rechunk()
    is_empty = pl.any_horizontal if grid.separator == " " else pl.all_horizontal  # between spaces, no cell is empty
    if (
        len(frame) != sample.lines[-1] - start
        or frame.select(is_empty(pl.col(list(numeric)).is_null()).any()).item()
        or any(cells.str.contains(_IRREGULAR_CELL_PATTERN).any() for cells in frame.drop(numeric))
        or any(cells.count() for cells in frame.drop(columns))
        or not all(np.array_equal(frame[key][:9], column.values[:9], True) for key, column in numeric.items())
        or count_sums(frame[key].to_numpy() for key in numeric)
    ):
        return None

    def read_strings(key: str) -> pl.Series:
        return scan(schema=schema).select(key).select(strip).collect().to_series()

    extended = [replace(each, cells=frame[key], read_text=partial(read_strings, key)) for key, each in columns.items()]
    return Table(extended, np.arange(len(frame)) + start + 1, sample.notes)
