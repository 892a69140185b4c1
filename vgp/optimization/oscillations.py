"""The frequencies and phases of the periodic functions in a template, whatever constants express them."""

import math
from typing import NamedTuple

import numpy as np

from vgp.arrays import Floats
from vgp.expressions.postfix import find_used_columns
from vgp.expressions.templates import FormulaTemplate
from vgp.operators import builtin

_PERIODIC_OPERATORS = (builtin.sin, builtin.cos, builtin.tan)
_MIN_EXPONENT = 0.2  # a constant with a smaller elasticity does not control the frequency
_MAX_CYCLES = 1 << 14  # over the range of a column, in the periodogram
_OVERSAMPLING = 8


class Oscillation(NamedTuple):
    """The argument of a periodic function along one column. Methods take constants of shape (starts, constants).

    The span of the argument is its change over the range of the column, in radians.
    """

    argument: FormulaTemplate
    column: int
    end_rows: Floats  # the lowest and highest value of `column`, with every other column at its mean
    constant_index: int  # of the constant that controls the frequency
    exponent: float  # the span is proportional to this power of that constant: 1 for a rate, -1 for a period
    phase_index: int | None  # of a constant that shifts the argument equally on all rows

    def compute_spans(self, constants: Floats) -> Floats:
        spans: Floats = np.diff(self.argument.compute_values(constants, self.end_rows))[:, 0]
        return spans

    def replace_spans(self, constants: Floats, spans: Floats) -> Floats:
        """Return `constants` with the frequency constant rescaled to give the magnitudes of `spans`."""
        constants = constants.copy()
        constants[:, self.constant_index] *= np.abs(spans / self.compute_spans(constants)) ** (1 / self.exponent)
        return constants

    def shift_phases(self, constants: Floats, center: Floats, turn_fractions: Floats) -> Floats:
        """Add `turn_fractions` to the phase constant, and bring it within half a turn of its value in `center`."""
        constants, index = constants.copy(), self.phase_index
        if index is not None:
            periods = math.tau / _compute_slopes(self.argument, constants, self.end_rows, index)[:, 0]
            turns = (constants[:, index] - center[index]) / periods + turn_fractions
            constants[:, index] = center[index] + periods * (turns - np.round(turns))
        return constants

    def find_alias_spans(self, span: float, X: Floats) -> Floats:
        """Return the lowest spans that look like `span` at the typical spacing of the rows, for periods of 2π and π."""
        gaps = np.diff(np.unique(X[:, self.column]))
        spans = []
        for gap in (gaps.min(), np.quantile(gaps, 0.5, method="lower")):
            multiples = np.round(gaps / gap)  # averaging over all gaps cancels jitter and rounding in the column
            step_count = multiples.sum() * np.ptp(self.end_rows[:, self.column]) / gaps.sum()
            spans += [abs(math.remainder(span, period * step_count)) for period in (math.tau, math.pi)]
        return np.unique(spans)

    def find_peak_spans(self, X: Floats, signal: Floats, peak_count: int) -> Floats:
        """Return the spans of the highest peaks in the periodogram of `signal`, up to the Nyquist frequency."""
        x = X[:, self.column]
        positions = (x - x.min()) / np.ptp(x)
        # The lower decile of the gaps, because irregular rows resolve frequencies beyond their mean spacing.
        cycle_count = math.ceil(min(0.5 / np.quantile(np.diff(np.unique(positions)), 0.1), _MAX_CYCLES))
        bin_count = _OVERSAMPLING << cycle_count.bit_length()
        binned = np.bincount(np.rint(positions * bin_count).astype(np.intp), signal - signal.mean())
        powers = np.abs(np.fft.rfft(binned, _OVERSAMPLING * bin_count)[: _OVERSAMPLING * cycle_count + 2])
        is_peak = (powers[1:-1] >= powers[:-2]) & (powers[1:-1] >= powers[2:])
        peaks = 1 + np.argsort(-powers[1:-1] * is_peak, kind="stable")[:peak_count]
        return (
            math.tau
            * peaks.astype(np.float64)
            / _OVERSAMPLING
            * float(np.ptp(self.end_rows[:, self.column]) / np.ptp(x))
        )


@np.errstate(all="ignore")
def find_oscillations(template: FormulaTemplate, X: Floats) -> list[Oscillation]:
    """Return one oscillation for each constant that controls the frequency of a periodic function along a column."""
    oscillations: dict[int, Oscillation] = {}
    constant_count = len(template.constant_names)
    # Generic constants, and then each of them doubled.
    probes = np.linspace(1.1, 1.9, constant_count) * (1 + np.eye(constant_count + 1, constant_count, -1))
    for index in (index for index, node in enumerate(template.nodes) if node in _PERIODIC_OPERATORS):
        argument = template.extract_subtree(index - 1)
        for column in find_used_columns(argument.nodes) if argument.is_used.any() else ():
            end_rows = np.tile(X.mean(axis=0), (2, 1))
            end_rows[:, column] = X[:, column].min(), X[:, column].max()
            spans = np.diff(argument.compute_values(probes, end_rows))[:, 0]
            exponents = np.nan_to_num(np.log2(spans[1:] / spans[0]), posinf=0, neginf=0)
            rate_index = int(np.abs(exponents).argmax())
            if abs(exponents[rate_index]) > _MIN_EXPONENT and rate_index not in oscillations:
                phase_index = _find_phase_index(argument, probes[:1], end_rows, rate_index)
                fields = rate_index, exponents[rate_index], phase_index
                oscillations[rate_index] = Oscillation(argument, column, end_rows, *fields)
    return list(oscillations.values())


def _find_phase_index(argument: FormulaTemplate, constants: Floats, end_rows: Floats, rate_index: int) -> int | None:
    for index in np.flatnonzero(argument.is_used).tolist():
        ((first_slope, last_slope),) = _compute_slopes(argument, constants, end_rows, index)
        if index != rate_index and first_slope and math.isclose(first_slope, last_slope, rel_tol=1e-12):
            return int(index)
    return None


def _compute_slopes(argument: FormulaTemplate, constants: Floats, X: Floats, index: int) -> Floats:
    """Return the secant slopes of `argument` in the constant `index`, over a step that is not lost to rounding."""
    before = argument.compute_values(constants, X)
    steps = 1 + np.abs(before).max(axis=1, keepdims=True) + np.abs(constants[:, [index]])
    after = argument.compute_values(constants + steps * (np.arange(constants.shape[1]) == index), X)
    slopes: Floats = (after - before) / steps
    return slopes
