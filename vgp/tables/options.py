"""The options that override format detection, and the limits on the size of a table."""

from dataclasses import dataclass, field

import numpy as np

from vgp.errors import require

MAX_BYTES, MAX_CELLS, MAX_COLUMNS = 2 * 10**9, 10**8, 10_000
SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|", "space": " "}
DECIMAL_MARKS = {"point": ".", "comma": ",", ".": ".", ",": ","}
_DATE_ORDERS = ("dmy", "mdy", "ymd", "md", "my")


@dataclass(unsafe_hash=True)  # not frozen, since the command line's config subclasses it
class ReadOptions:
    """Options for `read_table`, each detected from the file if it is None. An invalid value raises `InputError`."""

    sheet: str | None = None  # the name or the 1-based position of a worksheet
    separator: str | None = None  # a key of `SEPARATORS`, or one ASCII character
    decimal: str | None = None  # "point" or "comma"
    header: int | None = None  # the 1-based line number of the column names, or 0 if there are none
    dates: str | None = None  # the order of day, month and year, such as "dmy"
    encoding: str | None = None  # of the text, if it is not UTF-8, UTF-16 or Windows-1252
    clock: str | None = None  # whether 6:35 is hours and minutes ("hm"), or minutes and seconds ("ms")
    missing: list[str] | None = field(default=None, hash=False)  # codes for a missing value; numbers are converted

    def __post_init__(self) -> None:
        symbol = self.separator_symbol or ","
        message = f"separator must be {', '.join(SEPARATORS)} or one ASCII character, not {self.separator!r}."
        require(len(symbol.encode()) == 1 and symbol not in '"\r\n', message)
        require(self.decimal in (None, *DECIMAL_MARKS), f"decimal must be point or comma, not {self.decimal!r}.")
        require(self.dates in (None, *_DATE_ORDERS), f"dates must be {', '.join(_DATE_ORDERS)}, not {self.dates!r}.")
        require(self.clock in (None, "hm", "ms"), f"clock must be hm or ms, not {self.clock!r}.")
        if self.missing is not None:
            self.missing = list(map(str, np.ravel(np.array(self.missing, object))))
        require((self.header or 0) >= 0, f"header must be a line number, or 0 for none, not {self.header}.")

    @property
    def separator_symbol(self) -> str | None:
        """The character that `separator` denotes."""
        return self.separator and {**SEPARATORS, "\\t": "\t"}.get(self.separator, self.separator)


def check_size(row_count: int, column_count: int) -> None:
    """Raise `InputError` if a table of this shape exceeds `MAX_COLUMNS` or `MAX_CELLS`."""
    require(column_count <= MAX_COLUMNS, f"The table has {column_count:,} columns, and the limit is {MAX_COLUMNS:,}.")
    message = f"{row_count:,} rows of {column_count:,} columns exceed the limit of {MAX_CELLS:,} cells."
    require(row_count * column_count <= MAX_CELLS, message)
