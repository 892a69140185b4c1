"""Recognition and parsing of dates and times of day."""

import re

import numpy as np
import polars as pl

from vgp.arrays import Floats
from vgp.errors import require

SECONDS_PER_DAY = 86_400.0

_TIME = (
    r"(?<hour>(^-)?[0-9]{1,5}):(?<minute>[0-5][0-9])(:(?<second>[0-9]{2}))?(?<fraction>[.,][0-9]+)?"
    r"\s*(?<meridiem>[ap]m)?"
)
_ZONE = r"\s*(z|utc|gmt|(?<zone_sign>[+-])(?<zone_hour>[0-9]{2}):?(?<zone_minute>[0-9]{2})?)?"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(r?uary?|ch|il|[eity]|ust|t?ember|ober)?"
# The candidate formats of each date pattern. They apply after _NORMALIZATIONS.
_FORMATS_BY_PATTERN = {
    r"[0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2}": ["%Y-%m-%d"],
    r"[0-9]{1,2}[-/.][0-9]{1,2}[-/.][0-9]{4}": ["%d-%m-%Y", "%m-%d-%Y"],
    r"[0-9]{1,2}[-/.][0-9]{1,2}[-/.][0-9]{2}": ["%d-%m-%y", "%m-%d-%y", "%y-%m-%d"],
    rf"[0-9]{{4}}[-. ]{_MONTH}[-. ][0-9]{{1,2}}": ["%Y-%b-%d"],
    rf"[0-9]{{1,2}}[-. ]+{_MONTH}": ["%d-%b"],
    rf"[0-9]{{1,2}}[-. ]+{_MONTH}[-., ]+[0-9]{{4}}": ["%d-%b-%Y"],
    rf"[0-9]{{1,2}}[-. ]+{_MONTH}[-., ]+[0-9]{{2}}": ["%d-%b-%y"],
    rf"{_MONTH}[-. ]+[0-9]{{1,2}}[-, ]+[0-9]{{4}}": ["%b-%d-%Y"],
    r"[12][0-9]{3}[-/](0[1-9]|1[0-2])": ["%Y-%m"],
    r"(0?[1-9]|1[0-2])/[12][0-9]{3}": ["%m-%Y"],
    r"[12][0-9]{3}m(0?[1-9]|1[0-2])": ["%Y-%m"],
    rf"{_MONTH}[-./ ]+[0-9]{{4}}": ["%b-%Y"],
    rf"{_MONTH}[-./ ]+[0-9]{{1,2}}": ["%b-%y", "%b-%d"],
    rf"[12][0-9]{{3}}[-./ ]+{_MONTH}": ["%Y-%b"],
    r"[12][0-9]{3}[-/ ]?q[1-4]": ["%Y-%m"],
    r"q[1-4][-/ ]?[12][0-9]{3}": ["%m-%Y"],
    r"[12][0-9]{3}-?w[0-5][0-9]": ["%G-%V"],
}
# Replace a quarter by its first month, abbreviate month names, and use "-" as the only separator.
_NORMALIZATIONS = {
    **{f"(?i)q{quarter}": f"-{3 * quarter - 2}-" for quarter in range(1, 5)},
    r"(?i)([0-9]-?)[mw]([0-9])": "${1}-${2}",
    r"([a-zA-Z]{3})[a-zA-Z]+": "${1}",
    r"[-/., ]+": "-",
    r"^-|-$": "",
}
_TIMESTAMP = rf"(?i)^(?<date>{'|'.join(_FORMATS_BY_PATTERN)})?((^|t|,?\s+){_TIME}{_ZONE})?$"


def is_date(cells: pl.Series) -> pl.Series:
    """Return whether each of `cells` is a date, a time of day, or both."""
    return (cells.str.contains(_TIMESTAMP) & (cells != "")).fill_null(False)


def parse_dates(cells: pl.Series, order: str | None, clock: str | None, is_time_of_day: bool = False) -> Floats:
    """Return seconds since 1970 in UTC, or since midnight if no cell has a date, and NaN for any other cell.

    `order` and `clock` are the options `dates` and `clock`. Raise `InputError` if one of them is needed. Times that
    pass midnight continue beyond 24 hours, unless `is_time_of_day` states that another column has their dates.
    """
    groups = cells.str.extract_groups(_TIMESTAMP).struct.unnest()

    def parse_group(name: str) -> pl.Series:
        return groups[name].str.replace(",", ".").cast(pl.Float64).abs().fill_null(0)

    is_pm = groups["meridiem"].str.to_lowercase() == "pm"  # null on a 24-hour clock
    hours = (parse_group("hour") % 12 + 12 * is_pm.cast(pl.Float64)).fill_null(parse_group("hour"))
    signs = (1 - 2 * groups[key].str.count_matches("-").cast(int).fill_null(0) for key in ("hour", "zone_sign"))
    sign, zone_sign = signs
    zone_offset = zone_sign * (3600 * parse_group("zone_hour") + 60 * parse_group("zone_minute"))
    seconds = (3600 * hours + 60 * parse_group("minute") + parse_group("second")).set(groups["hour"].is_null(), None)
    if groups["date"].count():
        days = _parse_days(groups["date"].alias(cells.name), order)
        return (days * SECONDS_PER_DAY + seconds.fill_null(0) + parse_group("fraction") - zone_offset).to_numpy()
    is_short = groups["second"].is_null() & is_pm.is_null() & seconds.is_not_null()
    if groups["second"].count():  # a stopwatch adds the hours after 59:59, and a spreadsheet omits zero seconds
        clock = clock or ("ms" if (seconds.filter(is_short) >= SECONDS_PER_DAY).any() else "hm")
    elif is_short.any() and not clock:
        clock = "ms" if groups["fraction"].count() else "hm" if is_time_of_day else _infer_clock(cells, seconds)
    seconds = (seconds / 60).zip_with(is_short, seconds) if clock == "ms" else seconds
    values = (sign * (seconds + parse_group("fraction")) - zone_offset).to_numpy()
    return values if is_time_of_day else _unwrap_sequence(values, SECONDS_PER_DAY)


def _infer_clock(cells: pl.Series, seconds: pl.Series) -> str:
    """Return the unit that the name of `cells` states, or "hm" for times that start after 5:00 or span a whole day."""
    if match := re.search(r"(?i)\b(h+:m+|m+(in)?:s+(ec)?)\b", cells.name):
        return "hm" if match[0][0] in "hH" else "ms"
    hours = seconds.drop_nulls().to_numpy() / 3600
    is_time_of_day = hours.max() <= 24 and (hours[0] >= 5 or hours.max() >= 23)
    message = f"In {cells.name!r}, {cells.drop_nulls()[-1]!r} can be hours and minutes, or minutes and seconds."
    require(is_time_of_day, f"{message} Set clock=hm or clock=ms.")
    return "hm"


def _unwrap_sequence(values: Floats, period: float) -> Floats:
    """Add `period` wherever `values` wrap around, if they are then a sequence of short steps in one direction."""
    is_valid, result = ~np.isnan(values), values.copy()
    result[is_valid] = np.unwrap(values[is_valid], period=period)
    steps = np.diff(result[is_valid])
    is_sequence = len(steps) and max((steps >= 0).mean(), (steps <= 0).mean()) >= 0.9
    if not (is_sequence and np.abs(steps).max() <= period / 3 and np.ptp(values[is_valid]) < period):
        return values
    return result + period * float(np.nanmin(result) < np.nanmin(values))  # a descending sequence starts a period later


def _parse_days(cells: pl.Series, order: str | None) -> pl.Series:
    distinct = cells.drop_nulls().unique(maintain_order=True)
    days_by_cell: dict[str, float | None] = {}
    for pattern, formats in _FORMATS_BY_PATTERN.items():
        matches = normalized = distinct.filter(distinct.str.contains(f"(?i)^{pattern}$"))
        if matches.is_empty():
            continue
        for old, new in _NORMALIZATIONS.items():
            normalized = normalized.str.replace_all(old, new)
        orders = [re.sub("[%-]", "", each.lower().replace("b", "m")) for each in formats]
        readings = {key: _apply_format(normalized, each) for key, each in zip(orders, formats, strict=True)}
        days = readings[order if order in readings else _infer_order(matches, readings)]
        days_by_cell.update(zip(matches, days, strict=True))
    return cells.replace_strict(days_by_cell, default=None, return_dtype=pl.Float64)


def _infer_order(cells: pl.Series, readings: dict[str, pl.Series]) -> str:
    """Return the order under which the most `cells` are valid. `readings` holds their days under each order.

    An order that does not end in the year must also be the only sorted one. It is a possibility if it spans less time.
    """
    null_count = min(days.null_count() for days in readings.values())
    days = {order: each.drop_nulls().to_numpy() for order, each in readings.items() if each.null_count() == null_count}
    *usual, last = days
    if usual and last[-1] != "y" and null_count < len(cells):
        is_sorted = {order: (np.diff(each) > 0).all() or (np.diff(each) < 0).all() for order, each in days.items()}
        if is_sorted[last] and not any(map(is_sorted.get, usual)) and np.ptp(days[last]) < 2 * np.ptp(days[usual[0]]):
            return last
        margin = 0.5 if last == "md" or "-" not in cells[0] else 2  # only hyphens suggest that the year is first
        if np.ptp(days[last]) >= margin * min(np.ptp(days[order]) for order in usual) + (margin > 1):
            del days[last]
    first, *others = days
    for other in others:
        ambiguous = cells.filter(readings[first] != readings[other])
        advice = " or ".join(f"dates={order}" for order in days)
        require(ambiguous.is_empty(), f"In {cells.name!r}, {ambiguous.first()!r} has several readings. Set {advice}.")
    return first


def _apply_format(cells: pl.Series, date_format: str) -> pl.Series:
    """Return days since 1970. Two-digit years mean 1970 to 2069, unless the series contains both 69 and 70."""
    if not re.search("%[yYG]", date_format):  # dates without a year start in 2001, or in 2000 if one is a leap day
        is_leap = cells.str.contains("(?i)feb-29|29-feb").any()
        days = _apply_format(cells + f"-{2001 - is_leap}", f"{date_format}-%Y").to_numpy()
        return pl.Series(_unwrap_sequence(days, 365 + is_leap), nan_to_null=True)
    if "%d" not in date_format:  # use the first day of the month, or the Monday of the week
        cells, date_format = cells + "-1", date_format + ("-%u" if "%V" in date_format else "-%d")
    dates = cells.str.to_date(date_format, strict=False)
    years = dates.dt.year().drop_nulls().unique().sort()
    if "%y" in date_format and 1970 in years and 2069 in years:
        is_previous_century = dates.dt.year() >= years[years.diff().arg_max() or 0]
        dates = dates.dt.offset_by("-100y").zip_with(is_previous_century.fill_null(False), dates)
    return dates.cast(pl.Float64)
