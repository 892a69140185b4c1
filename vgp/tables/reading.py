"""Format detection, and the conversion of each supported format to a `Table`."""

import gzip
import zlib
from contextlib import suppress
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import numpy as np
import polars as pl
from python_calamine import CalamineError

from vgp.errors import InputError, require
from vgp.formatting import format_count, format_names
from vgp.tables.bulk_parsing import parse_all_rows
from vgp.tables.column import Column
from vgp.tables.data_block import find_data_block
from vgp.tables.grid import Grid
from vgp.tables.number_parsing import detect_decimal_marks
from vgp.tables.options import DECIMAL_MARKS, MAX_BYTES, SEPARATORS, ReadOptions, check_size
from vgp.tables.table import Table, build_table, convert_frame
from vgp.tables.text import read_text
from vgp.tables.workbook import read_sheet
from vgp.tasks.sentinels import find_sentinels

_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # ZIP and OLE2 containers
_SAMPLE_BYTES = 50_000  # from which the layout of a regular text file is detected


def read_table(
    path: str | Path, options: ReadOptions | None = None, keep_blank_rows: bool = False, keep_sentinels: bool = False
) -> Table:
    """Read delimited or aligned text, a workbook, a Parquet file or an npy file.

    Raises `InputError` if the file is unreadable, malformed, too large, or ambiguous without an option that it names.

    Parameters
    ----------
    path : str or Path
        The file. Its format is detected from the content. A name that ends in ``.gz`` is decompressed first.
    options : ReadOptions, optional
        Overrides for the detection of the format, and codes for missing values.
    keep_blank_rows : bool, default False
        Read a blank line between rows as a row of missing values. In a table of one column it always is.
    keep_sentinels : bool, default False
        Read an undeclared value such as -9999 as data, however far it is from the rest of its column.

    Returns
    -------
    Table
        The columns, with `Table.notes` on how the file was interpreted.
    """
    keep_sentinels |= (options := options or ReadOptions()).missing == []
    try:
        table = _parse_content(_read_bytes(Path(path).expanduser()), options, keep_blank_rows)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except (InputError, EOFError, zlib.error, CalamineError, pl.exceptions.PolarsError) as error:
        raise InputError(f"Cannot read {path}. {error}") from None
    for index, column in enumerate(table.columns):
        if not (keep_sentinels or column.ambiguity_error) and (sentinels := _infer_sentinels(column)):
            table.columns[index] = column = replace(column, sentinels=sentinels)
        if count := int(column.is_missing_code.sum()):
            codes = format_names(column.text.filter(column.is_missing_code).unique(maintain_order=True), 3)
            advice = " Set missing=[] if that is data." * bool(column.sentinels)
            table.notes.append(f"Read {codes} as missing in {format_count(count, 'row')} of {column.name!r}.{advice}")
    return table


def _infer_sentinels(column: Column) -> tuple[str, ...]:
    """Text labels count as 0, so that -999 among them is a sentinel, and the label 99 is not."""
    if column.kind not in ("number", "text"):
        return ()
    values = column.numbers() if column.kind == "number" else np.append(column.numbers(), 0)
    return tuple(map(str, find_sentinels(values)))


def _read_bytes(path: Path) -> bytes:
    message = f"The file is larger than the limit of {MAX_BYTES / 1e9:g} GB."
    require(path.stat().st_size <= MAX_BYTES, message)
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        content: bytes = file.read(MAX_BYTES + 1)
    require(len(content) <= MAX_BYTES, message)
    return content


def _parse_content(content: bytes, options: ReadOptions, keep_blank_rows: bool) -> Table:
    if content.startswith(_WORKBOOK_SIGNATURES):
        sheet_name, grid = read_sheet(content, options.sheet)
        return _parse_grid(grid, options, keep_blank_rows, sheet_name)
    require(options.sheet is None, f"sheet={options.sheet} is set, but the file is not a workbook.")
    if content.startswith(b"PAR1") and b"\0" in content[:1000]:
        scan = pl.scan_parquet(content)
        check_size(scan.select(pl.len()).collect().item(), len(scan.collect_schema()))
        return convert_frame(scan.collect(), options=options)
    if content.startswith(b"\x93NUMPY"):
        return _parse_npy(content, options)
    if content.find(b"\n", 2 * _SAMPLE_BYTES) > 0 and not options.encoding:
        with suppress(InputError, pl.exceptions.PolarsError):
            if table := parse_all_rows(content, _SAMPLE_BYTES, options, lambda grid: _parse_grid(grid, options)):
                return table
    return _parse_grid(read_text(content, options), options, keep_blank_rows)


def _parse_grid(grid: Grid, options: ReadOptions, keep_blank_rows: bool = False, sheet: str | None = None) -> Table:
    separator = next((name for name, symbol in SEPARATORS.items() if symbol == grid.separator), grid.separator)
    source = f"as {separator}-separated text" if grid.cells.width > 1 else "as text"
    notes = [f"Read {source}." if sheet is None else f"Read sheet {sheet!r}."]
    names, body, missing_codes = find_data_block(grid, options.header, notes)
    cells, lines, is_double_spaced = body.cells, body.lines, len(body) > 2 and body.follows_gap[1:].all()
    if (keep_blank_rows or len(names) == 1) and len(body.blank_lines) and not is_double_spaced:
        lines = np.concatenate([lines, body.blank_lines])
        cells, lines = pl.concat([cells, cells.clear(len(body.blank_lines))])[lines.argsort()], np.sort(lines)
    options = options if options.missing == [] else replace(options, missing=[*(options.missing or ()), *missing_codes])
    table = build_table(names[: cells.width], cells.get_columns(), lines, notes, options)
    _assign_decimal_marks(table, DECIMAL_MARKS.get(options.decimal or ""), grid.separator)
    return table


def _assign_decimal_marks(table: Table, requested_mark: str | None, separator: str | None) -> None:
    """Set each column's marks from `requested_mark`, or else from its own cells, or else from the other columns."""
    evidence = detect_decimal_marks(pl.DataFrame([column.cells for column in table.columns]))
    table_marks = set().union(*(marks for marks, _ in evidence))
    for column, (marks, ambiguous_cell) in zip(table.columns, evidence, strict=True):
        column.decimal_marks = {requested_mark} if requested_mark else marks or table_marks
        if ambiguous_cell and not (requested_mark or marks or len(table_marks) == 1):
            column.decimal_marks = {"."}
            # A program that writes decimal points between tabs or spaces does not mix 1.200 with 850.
            is_mixed = separator != "," and column.cells.str.contains("^[0-9]+$").any()
            if "," in ambiguous_cell or separator == ";" or is_mixed:
                message = f"In column {column.name!r}, the separator in {ambiguous_cell} can mark decimals or thousands"
                column.ambiguity_error = f"{message}. Set decimal=point or decimal=comma."
    if names := [column.name for column in table.columns if "," in column.decimal_marks]:
        scope = "" if len(names) == len(table.columns) else f" in {format_names(names)}"
        table.notes.append(f"Read commas as decimal marks{scope}.")


def _parse_npy(content: bytes, options: ReadOptions) -> Table:
    try:
        array = np.load(BytesIO(content), allow_pickle=False)
    except (ValueError, MemoryError) as error:
        raise InputError(f"The file is not a complete numeric array: {error}") from None
    fields = array.dtype.names
    require(1 <= array.ndim <= (1 if fields else 2), f"The array has shape {array.shape}, not (rows, columns).")
    require(array.size, "The file has no rows of data.")
    check_size(len(array), len(fields) if fields else array[0].size)
    columns = [array[name] for name in fields] if fields else list(array.reshape(len(array), -1).T)
    is_supported = all(column.ndim == 1 and column.dtype.kind in "biufU" for column in columns)
    require(is_supported, f"The array has dtype {array.dtype}; only real numbers and strings are supported.")
    cells = [pl.Series(column if column.dtype.kind == "U" else column.astype(np.float64)) for column in columns]
    return build_table(list(fields or [""] * len(cells)), cells, np.arange(len(array)) + 1, [], options)
