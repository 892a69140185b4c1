"""The SVG geometry of a plot. Positions are relative to the plot area, so that it scales while its text does not.

Pages do not use Matplotlib, whose import takes longer than writing a report.
"""

import math
from collections.abc import Iterator
from itertools import batched

import numpy as np
from numpy.typing import ArrayLike

from vgp.arrays import Floats
from vgp.reports.number_format import typeset_number
from vgp.reports.plot import Axis, Plot, Series

VIEW_BOX_SIZE = 2000  # the width and height of the plot area, in path coordinates
_POINTS_PER_PATH = 25  # opacity accumulates between paths, but not within one


def compute_ticks(axis: Axis, max_characters: float = math.inf) -> list[tuple[float, str]]:
    """Return each tick's position in percent and its label, with labels of at most `max_characters` in total."""
    for max_count in (6, 5, 4, 3, 2):
        values, labels = (_compute_log_ticks if axis.log else _compute_linear_ticks)(axis, max_count)
        if sum(len(label) + 2 for label in labels) <= max_characters:
            break
    return list(zip((100 * _normalize_values(axis, values)).round(2).tolist(), labels, strict=True))


def generate_paths(plot: Plot, series: Series) -> Iterator[tuple[str, str]]:
    """Yield the path data and tooltip of each SVG path of `series`. A point is a zero-length line with round caps."""
    x = VIEW_BOX_SIZE * _normalize_values(plot.x, series.x)
    y = VIEW_BOX_SIZE * (1 - _normalize_values(plot.y, series.y))
    if series.mark == "steps":
        x, y = x.repeat(2)[1:], y.repeat(2)[:-1]
    indices = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    coordinates = np.clip([x[indices], y[indices]], -99 * VIEW_BOX_SIZE, 99 * VIEW_BOX_SIZE).round().astype(int)
    points = [f"{x} {y}" for x, y in coordinates.T.tolist()]
    if series.mark == "points":
        for batch in batched(points, _POINTS_PER_PATH, strict=False):
            yield "".join(f"M{point}h0" for point in batch), ""
    elif series.mark in ("dots", "ring"):
        for index, point in zip(indices.tolist(), points, strict=True):
            yield f"M{point}h0", series.tooltips[index] if series.tooltips else ""
    else:
        commands = np.where(np.diff(indices, prepend=-2) == 1, "L", "M").tolist()
        yield "".join(command + point for command, point in zip(commands, points, strict=True)), ""


def _normalize_values(axis: Axis, values: ArrayLike) -> Floats:
    """Map the limits of `axis` to 0 and 1."""
    scale = np.log10 if axis.log else np.positive
    low, high = scale(axis.limits)
    fractions: Floats = (scale(np.asarray(values, np.float64)) - low) / (high - low)
    return fractions


def _find_round_values(low: float, high: float, max_count: int, min_step: float) -> tuple[list[float], float]:
    """Return the multiples in [low, high] of the smallest 1-2-5 step that has at most `max_count`, and that step."""
    decade = 10.0 ** math.floor(math.log10(max((high - low) / max_count, min_step)))
    for step in (factor * decade for factor in (1, 2, 5, 10, 20)):
        multiples = range(math.ceil(low / step), math.floor(high / step) + 1)
        if len(multiples) <= max_count:
            break
    return [multiple * step for multiple in multiples], step


def _compute_linear_ticks(axis: Axis, max_count: int) -> tuple[list[float], list[str]]:
    values, step = _find_round_values(*axis.limits, max_count, 1 if axis.integer_ticks else 1e-300)
    step_exponent = math.floor(math.log10(step) + 1e-9)
    max_exponent = math.floor(math.log10(max([step, *map(abs, values)])) + 1e-9)
    if max_exponent < -3 or step_exponent > 4:
        decimals = max_exponent - step_exponent
        return values, [typeset_number(f"{value:.{decimals}e}") if value else "0" for value in values]
    separator = "," if max_exponent > 3 else ""  # so that a year has none
    return values, [typeset_number(f"{value:{separator}.{max(0, -step_exponent)}f}") for value in values]


def _compute_log_ticks(axis: Axis, max_count: int) -> tuple[list[float], list[str]]:
    low, high = axis.limits
    exponents, _ = _find_round_values(math.log10(low), math.log10(high), max_count, 1)
    values = [10.0**exponent for exponent in exponents]
    if 0 < len(values) <= max_count // 2 and high < low * 1e3:
        factors = (1, 2, 5) if high < low * 100 else (1, 3)
        candidates = [decade * factor for decade in (values[0] / 10, *values) for factor in factors]
        values = [value for value in candidates if low <= value <= high]
    return values, [typeset_number(f"{value:g}") for value in values]
