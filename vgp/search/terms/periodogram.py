"""Candidate sinusoids from the periodogram of a model's residuals.

Over many cycles, a random frequency is almost never close enough to the true one for the fit to converge.
"""

from contextlib import suppress
from itertools import combinations
from typing import NamedTuple

import numpy as np

from vgp.arrays import Floats, Ints
from vgp.expressions.population import OperatorUnavailableError, TreeBuilder
from vgp.operators import builtin as op
from vgp.search.terms.additive_model import AdditiveModel
from vgp.search.terms.context import SearchContext
from vgp.search.terms.hyperparameters import Hyperparameters

_OVERSAMPLING = 4  # bins in the fastest cycle, and frequencies per cycle over the range
_MIN_DISTINCT_VALUES = 10


class Sinusoid(NamedTuple):
    """The function ``cos(frequency*x + phase)``."""

    frequency: float
    phase: float


def propose_sinusoids(rng: np.random.Generator, context: SearchContext, model: AdditiveModel) -> Ints:
    """Return sinusoids that match the residuals of `model`, and products of sinusoids that match their squares."""
    if not {op.sin, op.cos}.intersection(context.analyzer.operators):
        return np.empty(0, np.intp)
    predictions = context.compute_values(np.array([model.build_formula(context.store)]))
    residuals = context.execution.to_host(context.device_objective.compute_gradients(predictions))[0]
    residuals = residuals / np.abs(residuals).max()
    arguments = _draw_arguments(rng, context)
    values = context.compute_host_values(arguments)
    # The square of a sinusoid has twice its frequency and phase.
    terms, factors = (
        [
            _build_sinusoid(context, argument, Sinusoid(peak.frequency / power, peak.phase / power))
            for argument, x in zip(arguments.tolist(), values, strict=True)
            if (peak := find_spectral_peak(context.params, x, residuals**power, context.objective.weights))
        ]
        for power in (1, 2)
    )
    products = [first * second for first, second in combinations(factors, 2)]
    return np.array([tree.roots[0] for tree in terms + factors + products], np.intp)


def find_spectral_peak(params: Hyperparameters, x: Floats, signal: Floats, weights: Floats) -> Sinusoid | None:
    """Return the dominant sinusoid of `signal` along `x`, or None if it is not significant. `weights` sum to 1."""
    low, span, signal = x.min(), np.ptp(x), signal - signal @ weights
    if not 1e-300 < span < np.inf:
        return None
    max_cycles = min(params.max_cycles, 1 << (len(x) // 2).bit_length())
    bins = np.rint((x - low) * (max_cycles * _OVERSAMPLING / span)).astype(np.intp)
    binned = np.bincount(bins, signal * weights)
    if (value_count := int(np.count_nonzero(binned))) < _MIN_DISTINCT_VALUES:
        return None
    min_power = max(params.min_peak_power, 1 - params.false_alarm_probability ** (2 / (value_count - 3)))
    spectrum = np.fft.rfft(binned, max_cycles * _OVERSAMPLING**2)[: max_cycles * _OVERSAMPLING]
    powers = 2 * (spectrum.real**2 + spectrum.imag**2) / (signal**2 @ weights)
    slowest = int(np.argmax(powers >= params.alias_tolerance * powers.max()))
    peak = slowest + int(powers[slowest : slowest + _OVERSAMPLING].argmax())
    if not (powers[peak] > min_power and peak >= params.min_cycles * _OVERSAMPLING):
        return None
    frequency = 2 * np.pi * peak / _OVERSAMPLING / span
    return Sinusoid(frequency, (np.angle(spectrum[peak]) - frequency * low + np.pi) % (2 * np.pi) - np.pi)


def _draw_arguments(rng: np.random.Generator, context: SearchContext) -> Ints:
    """Return a few random variables, and the product or quotient of two of them."""
    variables = rng.permutation(context.variables)[: context.params.periodogram_variables]
    first, last = context.build_trees(variables[:1]), context.build_trees(variables[-1:])
    can_divide = op.div in context.analyzer.operators and len(variables) > 1
    divides = can_divide and rng.random() < context.params.quotient_probability
    return np.append(variables, (first / last if divides else first * last).roots)


def _build_sinusoid(context: SearchContext, argument: int, sinusoid: Sinusoid) -> TreeBuilder:
    frequency, phase = np.full(1, sinusoid.frequency), np.full(1, sinusoid.phase)  # arrays become trainable constants
    angle: TreeBuilder = frequency * context.build_trees(np.array([argument]))
    with suppress(OperatorUnavailableError):
        return (angle + phase).apply_operator(op.cos)
    return (angle + np.full(1, sinusoid.phase + np.pi / 2)).apply_operator(op.sin)
