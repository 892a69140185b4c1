"""Starting values for the named constants of a form. Each function returns shape (start_count, constant_count)."""

import numpy as np

from vgp.arrays import Floats
from vgp.expressions.postfix import find_used_columns
from vgp.expressions.templates import FormulaTemplate
from vgp.optimization.oscillations import Oscillation
from vgp.optimization.template_coordinates import AffineGroup, TemplateCoordinates

_NODES_PER_ROUND, _MIN_START_COUNT = 8000, 64
_PEAK_COUNT = 4  # of each periodogram


def draw_starts(
    rng: np.random.Generator,
    form: FormulaTemplate,
    coordinates: TemplateCoordinates,
    X: Floats,
    y: Floats,
    best: Floats,
) -> Floats:
    """Draw random starts on the scales of the data, some of which share constants with the optimum `best`."""
    shape = max(_MIN_START_COUNT, _NODES_PER_ROUND // len(form.nodes)), len(best)
    starts = coordinates.invert_divisors(_draw_by_role(rng, X[:, find_used_columns(form.nodes)], y, shape))
    # A third of the starts inherit some constants from `best`, which may fit one of several components.
    is_inherited = rng.random(shape) < 0.6
    for group in coordinates.groups:
        rows = np.flatnonzero(rng.random(len(starts)) < 0.5)
        starts[np.ix_(rows, group.indices)] = _draw_group(rng, group, len(rows))
        is_inherited[:, group.indices] = is_inherited[:, group.indices[:1]]
    starts = np.where(is_inherited & (rng.random((len(starts), 1)) < 1 / 3), best, coordinates.invert_divisors(starts))
    return move_within_bounds(rng, form, starts) if form.is_bounded.any() else starts


def draw_frequencies(
    rng: np.random.Generator,
    form: FormulaTemplate,
    oscillations: list[Oscillation],
    X: Floats,
    y: Floats,
    best: Floats,
    starts: Floats,
) -> Floats:
    """Move half of the frequencies in `starts` to peaks in the periodograms of `y` and of the residuals of `best`.

    Over many cycles, a random frequency is almost never close enough to the true one for the fit to converge.
    """
    residuals = np.nan_to_num(y - form.compute_values(best[None], X)[0], posinf=0, neginf=0)
    for oscillation in oscillations:
        if np.ptp(X[:, oscillation.column]) > 0:
            peaks = np.concatenate([oscillation.find_peak_spans(X, signal, _PEAK_COUNT) for signal in (y, residuals)])
            spans = peaks[rng.integers(len(peaks), size=len(starts))] * rng.choice(
                [1.0, 1.0, 0.5], len(starts)
            )  # a square doubles it
            starts = np.where(rng.random((len(starts), 1)) < 0.5, oscillation.replace_spans(starts, spans), starts)
    return starts


def list_equivalent_starts(
    form: FormulaTemplate, coordinates: TemplateCoordinates, oscillations: list[Oscillation], X: Floats, optimum: Floats
) -> Floats:
    """List starts that may fit like `optimum`: with another sign, with another phase, or at a lower alias frequency."""
    initial = np.nan_to_num(form.initial_values)
    has_other_sign = ((optimum < 0) != (initial < 0)) & ~coordinates.is_linear
    starts = [np.where(np.diag(has_other_sign)[has_other_sign], -optimum, optimum)]
    for oscillation in oscillations:
        if np.isfinite(span := oscillation.compute_spans(optimum[None])[0]):
            spans = np.repeat(np.union1d(oscillation.find_alias_spans(span, X), [abs(span)]), 4)
            aliases = oscillation.replace_spans(np.tile(optimum, (len(spans), 1)), spans)
            aliases[:, oscillation.constant_index] *= -1 if has_other_sign[oscillation.constant_index] else 1
            starts += [aliases[::4], oscillation.shift_phases(aliases, initial, np.arange(len(spans)) / 4)]
    return np.vstack(starts)


def move_within_bounds(rng: np.random.Generator, form: FormulaTemplate, starts: Floats) -> Floats:
    """Reflect each value of `starts` at a bound that it exceeds. If it then exceeds the other, draw it uniformly."""
    low, high = form.bounds
    reflected = 2 * np.clip(starts, low, high) - starts
    return np.where(form.check_bounds(reflected), reflected, low + rng.random(starts.shape) * (high - low))


def _draw_by_role(rng: np.random.Generator, X: Floats, y: Floats, shape: tuple[int, int]) -> Floats:
    """Draw each constant as a location in a column of `X` or in `y`, as a power of its scale, or as a pure number."""
    data, column_count = np.column_stack((X, y)), X.shape[1]
    sources = rng.choice(column_count + 1, shape, p=np.append(np.full(column_count, 4), 1) / (4 * column_count + 1))
    locations, deviations = data[rng.integers(len(data), size=shape), sources], data.std(axis=0)[sources]
    roles, factors = rng.integers(8, size=shape), 10 ** rng.normal(0, 0.8, shape)
    scales = np.where(rng.random(shape) < 0.7, deviations, np.abs(locations)) * factors
    dimensionless = rng.choice([1, 1, 1, 10], shape) * factors**0.5
    squared = scales ** rng.choice([-2, 2], shape)
    choices = [locations, locations, scales, 1 / scales, 1 / scales, squared, dimensionless, dimensionless]
    starts = np.choose(roles, choices)
    return np.where(np.isfinite(starts), starts, 1.0) * np.where(rng.random(shape) < 0.2, -1, 1)


def _draw_group(rng: np.random.Generator, group: AffineGroup, start_count: int) -> Floats:
    """Draw constants with which the group's subexpression has a level and a variation of order 1 on the data.

    If a part without constants fixes its scale, as in ``t - t0``, only the ratio of level to variation is drawn.
    """
    whitening = group.whitening if group.homogeneous_whitening is None else group.homogeneous_whitening
    shape = start_count, len(whitening)
    values = (rng.normal(size=shape) * 10 ** rng.normal(0, 0.5, shape)) @ whitening.T
    return values if group.homogeneous_whitening is None else values[:, :-1] / values[:, -1:]
