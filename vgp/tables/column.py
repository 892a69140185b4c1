"""A column of a table, and its conversion to numbers, labels or times."""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

from vgp.arrays import Floats, Mask
from vgp.errors import require
from vgp.tables.date_parsing import SECONDS_PER_DAY, is_date, parse_dates
from vgp.tables.number_parsing import MISSING_NUMBER_PATTERN, MISSING_PATTERN, parse_numbers
from vgp.tables.options import ReadOptions

type Kind = Literal["number", "date", "text", "empty"]

MAX_LABELS = 20
_UNIX_EPOCH_SERIAL = 25_569  # the spreadsheet serial number of 1970-01-01


def normalize_name(text: str) -> str:
    """Return a comparison key that ignores case, spacing, compatibility forms, a leading # and a trailing period."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".").lstrip("#")


@dataclass
class Column:
    """A named column whose cells are converted on demand.

    Parameters
    ----------
    name : str
        A name that is unique within the table.
    cells : polars.Series
        Strings, numbers or categories.
    decimal_marks : set of str
        The decimal marks that the column uses: ".", ",", both, or none.
    ambiguity_error : str or None
        The message that `numbers` raises if the decimal mark is ambiguous.
    options : ReadOptions
        Its `dates`, `clock` and `missing` apply to the cells.
    has_name : bool
        False if `name` was generated from the column's position.
    is_time_of_day : bool
        Whether another column has dates, so that times in this one start again at midnight.
    read_text : callable, optional
        Returns the original strings of `cells`.
    sentinels : tuple of str
        Further codes for missing values, which were inferred for this column alone.
    """

    name: str
    cells: pl.Series
    decimal_marks: set[str] = field(default_factory=set)
    ambiguity_error: str | None = None
    options: ReadOptions = field(default_factory=ReadOptions)
    has_name: bool = True
    is_time_of_day: bool = False
    read_text: Callable[[], pl.Series] | None = None
    sentinels: tuple[str, ...] = ()

    @cached_property
    def text(self) -> pl.Series:
        """The cells as strings, null where empty."""
        if not self.cells.dtype.is_numeric():
            return self.cells.cast(pl.String)
        return self.read_text() if self.read_text else self.cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")

    @cached_property
    def values(self) -> Floats:
        """The cells as numbers, including the codes for missing values and infinities."""
        values = self.cells if self.cells.dtype.is_numeric() else parse_numbers(self.text, self.decimal_marks)
        return values.cast(pl.Float64).to_numpy()

    @cached_property
    def is_missing_code(self) -> Mask:
        """Whether each cell is one of `options.missing` or `sentinels`."""
        codes = pl.Series([*(self.options.missing or ()), *self.sentinels], dtype=pl.String)
        is_code = np.zeros(len(self.cells), bool)
        for code, number in zip(codes, codes.cast(float, strict=False), strict=True):
            is_code |= self.text.eq_missing(code).to_numpy() if number is None else self.values == number
        return is_code

    @cached_property
    def kind(self) -> Kind:
        """The type of the majority of the cells: "number", "date", "text" or "empty"."""
        if self.cells.dtype == pl.Categorical and self.cells.count():
            return "text"
        number_count = float(np.count_nonzero(self._is_finite))
        if number_count and self._numeric_dates is not None:
            return "date"
        if number_count > 0.9 * len(self.cells):
            return "number"
        strings = self.text.filter(np.isnan(self.values) & ~self.is_missing_code).drop_nulls()
        stride = 1 + len(strings) // 50_000  # the regular expressions are slow, so they see a sample of a long column
        strings, number_count = strings.gather_every(stride), number_count / stride
        strings = strings.filter(~strings.str.contains(MISSING_NUMBER_PATTERN))
        if not number_count and strings.is_empty():
            return "empty"
        if is_date(strings).sum() * 2 > number_count + len(strings):
            return "date"
        # In 2, 3, 4, "5+" the string is an ordinal category, whereas "<0.5" is a censored measurement.
        categories = strings.filter(~strings.str.contains(r"^[<>]"))
        has_frequent_categories = len(categories) > max(number_count / 9, 2 * categories.n_unique())
        are_integers = not (self.values[self._is_finite] % 1).any()
        is_ordinal = has_frequent_categories and are_integers and self.text.n_unique() <= MAX_LABELS / 2
        return "text" if len(strings) > number_count or is_ordinal else "number"

    def numbers(self) -> Floats:
        """Convert the cells to numbers. Raises `InputError` if the decimal mark is ambiguous.

        Returns
        -------
        ndarray
            NaN where a cell is not a finite number. The array may be shared, so it must not be modified.
        """
        require(self.ambiguity_error is None, str(self.ambiguity_error))
        return self.values if self._is_finite.all() else np.where(self._is_finite, self.values, np.nan)

    def seconds(self) -> Floats:
        """Convert the cells to times. Raises `InputError` if they need the option `dates` or `clock`.

        Returns
        -------
        ndarray
            Seconds since 1970 for a date, seconds since midnight for a time of day, and NaN for any other cell.
        """
        if self._numeric_dates is not None:
            return self._numeric_dates * SECONDS_PER_DAY
        return parse_dates(self.text.alias(self.name), self.options.dates, self.options.clock, self.is_time_of_day)

    def labels(self) -> pl.Series:
        """Convert the cells to category labels.

        Returns
        -------
        polars.Series
            Strings, null where missing. Variants such as "North" and "north." are replaced by the most frequent one.
        """
        return self._labels

    @cached_property
    def _labels(self) -> pl.Series:
        cells, counts = self.text.filter(~self.is_missing_code).alias("cell").drop_nulls().value_counts()
        text = cells.str.normalize("NFC").str.replace_all(r"\s+", " ").str.replace(r"^(-?\d+)[.,]00?$", "${1}")
        is_missing = text.str.contains(MISSING_PATTERN)
        totals = pl.DataFrame([text, counts]).filter(~is_missing).group_by("cell").sum()
        variants = totals.sort(["count", "cell"], descending=[True, False])["cell"]
        if len(variants) > 1 and variants.str.contains("^[A-Z]{2,5}$").all() and not {"YES", "TRUE"} & set(variants):
            is_missing &= text != "NA"  # a code like the others, as in EU, APAC and NA
        canonical: dict[str, str] = {}
        replacements = {variant: canonical.setdefault(normalize_name(variant), variant) for variant in variants}
        # Case is significant in genotypes and symbols, such as Aa, aa and mPa, but not in a pair such as Y, y, N, n.
        are_symbols = (variants.str.len_chars() <= 2).all() and len(canonical) != 2
        keeps_case = are_symbols or variants.str.contains(r"\p{Ll}\p{Lu}").any()
        labels = text.set(is_missing, None).replace({} if keeps_case else replacements)
        return self.text.replace_strict(cells, labels, default=None, return_dtype=pl.String)

    @cached_property
    def _is_finite(self) -> Mask:
        return np.isfinite(self.values) & ~self.is_missing_code

    @cached_property
    def _numeric_dates(self) -> Floats | None:
        """Days since 1970, if the column is named "date" and holds spreadsheet serial numbers or YYYYMMDD integers."""
        if normalize_name(self.name) not in ("date", "datum", "fecha") or not self._is_finite.any():
            return None
        values = np.where(self._is_finite, self.values, np.nan)
        if np.nanmin(values) > 10_000 and np.nanmax(values) < 80_000:
            return values - _UNIX_EPOCH_SERIAL
        dates = self.text.str.extract(r"^([12]\d{7})$").str.to_date("%Y%m%d", strict=False)
        return dates.cast(pl.Float64).to_numpy() if dates.count() == self._is_finite.sum() else None
