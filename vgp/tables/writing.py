"""CSV output that is safe against formula injection in spreadsheets."""

from collections.abc import Mapping
from typing import Any, BinaryIO

import polars as pl


def write_csv(file: BinaryIO, columns: Mapping[str, Any], decimal_comma: bool = False) -> None:
    """Write `columns` as UTF-8 CSV, with NaN and None as empty cells. `decimal_comma` also selects semicolons."""
    series = [pl.Series(str(index), values, strict=False) for index, values in enumerate(columns.values())]
    series = [_escape_formulas(each) if each.dtype == pl.String else each for each in series]
    header = pl.DataFrame([_escape_formulas(pl.Series(list(columns), dtype=pl.String))]).transpose()
    # Excel needs a byte-order mark to detect UTF-8, but some programs reject one, so omit it for ASCII.
    is_ascii = all(s.str.len_bytes().equals(s.str.len_chars()) for s in [*header, *series] if s.dtype == pl.String)
    separator = ";" if decimal_comma else ","
    header.write_csv(file, include_header=False, separator=separator, include_bom=not is_ascii)
    rows = pl.DataFrame(series).fill_nan(None)
    rows.write_csv(file, include_header=False, separator=separator, decimal_comma=decimal_comma)


def _escape_formulas(text: pl.Series) -> pl.Series:
    """Prefix an apostrophe to each string that starts like a spreadsheet formula and is not a signed number."""
    indices = text.str.contains(r"^(\s*[-=+@]|[\t\r])").arg_true()
    indices = indices.filter(~text.gather(indices).str.contains(r"^[-+][0-9.,]*([eE][-+]?[0-9]+)?$"))
    return text.clone().scatter(indices, "'" + text.gather(indices)) if len(indices) else text
