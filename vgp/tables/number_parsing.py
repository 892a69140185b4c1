"""Recognition and parsing of locale-dependent numbers and missing-value markers."""

import polars as pl

MISSING_PATTERN = r"^(NA|NaN|nan|NaT|NULL|null|<NA>|\?|(?i:#?n/a|#[a-z/0]+[!?]|#nv|err:\d+)|#{3,})$"
# In a text column, "none" or "-" can be a label, so these markers apply only to a numeric one.
MISSING_NUMBER_PATTERN = MISSING_PATTERN + r"|^(?i:na|n\.a\.|n\.?d\.?|nan|null|none|missing|[-\u2013\u2014.*:]+)$"

# Full-width forms and typographic minus signs. NFKC normalization is unsuitable, since it maps 10² to 102.
_ASCII_REPLACEMENTS = {chr(ord(c) + 0xFEE0): c for c in "0123456789.,+-%"} | {"\u2212": "-", "\u2013": "-"}
_COMMON_GROUP_SEPARATORS = r"[ '\u2019\u00a0\u202f\u2009]"


def _build_number_pattern(decimal_mark: str, group_separator: str) -> str:
    thousands = rf"[1-9][0-9]{{0,2}}(([{group_separator}]|{_COMMON_GROUP_SEPARATORS})[0-9]{{3}})+"
    lakhs = rf"[1-9][0-9]?([{group_separator}][0-9]{{2}})+[{group_separator}][0-9]{{3}}"
    mantissa = rf"([0-9]+|{thousands}|{lakhs})([{decimal_mark}][0-9]*)?|[{decimal_mark}][0-9]+"
    return rf"^[+-]?({mantissa})([eE][+-]?[0-9]+)?%?$"


_PATTERN_BY_MARK = {".": _build_number_pattern(".", ","), ",": _build_number_pattern(",", ".")}


def _normalize_notation(cells: pl.Series) -> pl.Series:
    """Remove currency signs and status flags, rewrite (5) and 5- as -5, and Fortran's exponent D as e."""
    return (
        cells.str.replace_many(_ASCII_REPLACEMENTS)
        .str.replace(r"\s*\p{Sc}\s*", "")
        .str.replace(r"([0-9])[*#†]+$|([.,][0-9]+) [bep]{1,3}$", "${1}${2}")
        .str.replace(r"^\((.+)\)$|^(.+)-$", "-${1}${2}")
        .str.replace(r"\s+(%)$|^([+-])\s+", "${1}${2}")
        .str.replace(r"[dD]([+-][0-9]+)$", "e${1}")
    )


def is_number(cells: pl.Series) -> pl.Series:
    """Return whether each of `cells` is a number under either decimal mark, an infinity or a Boolean."""
    pattern = "|".join([*_PATTERN_BY_MARK.values(), "^[+-]?(?i:inf|infinity|true|false)$"])
    return _normalize_notation(cells).str.contains(pattern).fill_null(False)


def detect_decimal_marks(cells: pl.DataFrame) -> list[tuple[set[str], str | None]]:
    """Return for each column the marks that some cell requires, and its first cell that is valid under both."""
    max_count = max(20, min(1000, 100_000 // cells.width))
    matches = (pl.all().filter(pl.all().str.contains(mark, literal=True)).head(max_count).implode() for mark in ".,")
    sample = pl.concat(cells.select(each).unpivot() for each in matches).explode("value", empty_as_null=False)
    names, normalized = sample["variable"], _normalize_notation(sample["value"])
    fits_point, fits_comma = (normalized.str.contains(_PATTERN_BY_MARK[mark]) for mark in ".,")
    users = {".": set(names.filter(fits_point & ~fits_comma)), ",": set(names.filter(fits_comma & ~fits_point))}
    ambiguous_cells = dict(sample.filter(fits_point & fits_comma).reverse().iter_rows())
    return [({mark for mark in users if name in users[mark]}, ambiguous_cells.get(name)) for name in cells.columns]


def parse_numbers(cells: pl.Series, decimal_marks: set[str]) -> pl.Series:
    """Parse `cells` as floats, null where invalid. `decimal_marks` resolves cells that are valid under both marks."""
    # A cast is much faster than the regular expressions, so those handle only the cells that it rejects.
    castable = cells.str.replace_many({".": "?", ",": "."}) if decimal_marks == {","} else cells
    values = castable.cast(pl.Float64, strict=False)
    if values.null_count() == cells.null_count():
        return values
    rejected = (values.is_null() & cells.str.contains(r"^\P{L}*\d[^:]*$|^(?i:true|false)$")).arg_true()
    cell = pl.col("cell")
    candidates = [
        pl.when(cell.str.contains(_PATTERN_BY_MARK[mark])).then(
            cell.str.replace_all(rf"[^0-9eE%+{mark}-]", "").str.replace(mark, ".", literal=True)
        )
        for mark in (",." if "," in decimal_marks else ".,")
    ]
    boolean = cell.str.to_lowercase().replace_strict({"true": "1", "false": "0"}, default=None)
    literal = pl.coalesce(*candidates, boolean).str.replace("%", "e-2", literal=True)
    distinct = (strings := cells.gather(rejected)).unique()
    numbers = _normalize_notation(distinct).to_frame("cell").select(literal.cast(pl.Float64, strict=False)).to_series()
    return values.scatter(rejected, strings.replace_strict(distinct, numbers, return_dtype=pl.Float64))
