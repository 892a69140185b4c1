"""Selection of a worksheet, and its conversion to string cells."""

import re
from datetime import date, datetime, time, timedelta
from io import BytesIO

import numpy as np
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from vgp.errors import require
from vgp.formatting import format_names
from vgp.tables.grid import Grid
from vgp.tables.options import check_size

_AMBIGUOUS_DECIMAL = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")  # the point could be read as a thousands separator


def read_sheet(content: bytes, requested_sheet: str | None) -> tuple[str, Grid]:
    """Return the name and the cells of `requested_sheet`, or else of the only visible sheet with rows of numbers."""
    workbook = CalamineWorkbook.from_filelike(BytesIO(content))
    if requested_sheet is not None:
        names_by_key = {str(position): name for position, name in enumerate(workbook.sheet_names, 1)}
        names_by_key |= {name.strip().casefold(): name for name in workbook.sheet_names}
        key, available = str(requested_sheet).strip().casefold(), format_names(workbook.sheet_names)
        require(key in names_by_key, f"There is no sheet {requested_sheet!r}. The sheets are {available}.")
        return names_by_key[key], _read_grid(workbook, names_by_key[key])
    visible = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
    grids = {s.name: _read_grid(workbook, s.name) for s in workbook.sheets_metadata if (s.typ, s.visible) == visible}
    require(nonempty := [name for name, grid in grids.items() if len(grid)], "The workbook is empty.")
    names = [name for name in nonempty if np.count_nonzero(grids[name].value_counts) > 2] or nonempty
    require(len(names) == 1, f"The sheets {format_names(names)} all contain data. Choose one with sheet=NAME.")
    return names[0], grids[names[0]]


def _read_grid(workbook: CalamineWorkbook, name: str) -> Grid:
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
    (_, first_column), (last_row, last_column) = sheet.start or (0, 0), sheet.end or (0, 0)
    check_size(last_row + 1, last_column + 1)
    cells = sheet.to_python(skip_empty_area=False)
    has_times = [any(isinstance(cell, time) for cell in column) for column in zip(*cells, strict=True)]
    rows = [list(map(_format_cell, row, has_times)) for row in cells]
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
        if left == right <= last_column:  # copy a vertically merged cell to each of its rows
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]
    return Grid.from_rows([row[first_column:] for row in rows], list(range(1, len(rows) + 1)), None)


def _format_cell(cell: object, has_times: bool) -> str:
    """Format `cell` without loss of precision, so that typed numbers and numbers stored as text share one parser."""
    if isinstance(cell, float):
        text = repr(cell).removesuffix(".0")
        return text + "0" if _AMBIGUOUS_DECIMAL.fullmatch(text) else text
    if has_times and isinstance(cell, date) and cell.year == 1900:  # a time of 24 hours or more is read as a date
        cell = datetime.fromisoformat(str(cell)) - datetime(1899, 12, 31)
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(abs(cell).total_seconds(), 60)
        return f"{'-' * (cell.days < 0)}{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    return str(cell)
