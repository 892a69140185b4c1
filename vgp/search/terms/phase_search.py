"""Sinusoids whose phase is a sum over several variables, such as ``sin(k*x - w*t)`` or ``cos(a*b - c)``.

Over many cycles such a sinusoid is uncorrelated with any function of one variable. Since ``exp(i*(u + v))`` is
``exp(i*u)*exp(i*v)``, one complex matrix product correlates the remainder with the sinusoids of all phase pairs.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vgp.arrays import Array, Floats, Ints, Mask
from vgp.expressions.population import TreeBuilder
from vgp.operators import builtin as op
from vgp.optimization.product_regression import ProductDictionary, ProductRegression, Products, SparseSum
from vgp.search.terms.decomposition import FINAL_SELECTION, Subproblem
from vgp.search.terms.factors import FactorSet, Level

_OUTER, _AMPLITUDE, _PHASE = range(3)  # the blocks
_BLOCK_COSTS = [2.0, 2.0, 0.0]
_SCAN_ROWS, _ROWS_PER_TREND_TERM = 80, 10
_EXACT_RATES = {1.0: 0.0, 2.0: 1.5, 0.5: 1.5, np.pi: 2.0, 2 * np.pi: 2.0}  # with their costs
_GRID_STEP, _GRID_SIZE = 0.6, 1000  # radians per standard deviation of the monomial; rates
_GRID_COST_PER_DOUBLING = 0.25
_MIN_SPREAD, _MAX_SPREAD = 0.2, 1e5  # of a phase, in radians
_MAX_SUMMANDS = 500  # the number of phases from which sums are formed
_SHORTLIST_CELLS = 16_000  # phases times rows
_SIGNIFICANCE_NATS = 3.0
_MAX_STEPS, _MAX_STAGNANT_STEPS = 12, 3
_SELECTION = FINAL_SELECTION._replace(max_terms=14)


class _Phases(NamedTuple):
    """Candidate phases ``rates @ products[indices]``, cheapest first. Each has two summands, which may be zero."""

    products: Products
    indices: Ints  # (phase_count, 2)
    rates: Floats
    costs: Floats

    def select(self, index: Ints | Mask | slice) -> _Phases:
        return _Phases(self.products, self.indices[index], self.rates[index], self.costs[index])

    def compute_values(self, row_count: int | None = None) -> Floats:
        values: Floats = (self.rates[:, None] @ self.products.values[:, :row_count][self.indices])[:, 0]
        return values

    def compute_sinusoids(self, row_count: int) -> Array:
        """Return ``exp(i*phase)`` in single precision."""
        turns = self.compute_values(row_count) / (2 * np.pi)
        angles = (2 * np.pi * (turns - np.rint(turns))).astype(np.float32)
        return np.cos(angles) + 1j * np.sin(angles)

    def build_sum(self, index: int) -> SparseSum:
        return SparseSum(self.products.select(self.indices[index]), self.rates[index])


def solve_sinusoid(subproblem: Subproblem, max_count: int = 3) -> Iterator[TreeBuilder]:
    """Yield ``A + B*cos(C)`` for sparse sums A, B and C if a phase is significant, then up to `max_count` sinusoids."""
    factors = subproblem.factors
    if not {op.sin, op.cos}.intersection(factors.context.analyzer.operators):
        return
    monomials, dictionary = map(subproblem.build_dictionary, (Level.POLYNOMIAL, Level.UNIVARIATE))
    subproblem = subproblem._replace(peeled=subproblem.fit_trend(monomials))
    remainder = subproblem.remainder - np.median(subproblem.remainder)
    # An amplitude that changes sign would cancel the correlation.
    envelope = factors.fit_power_law(remainder)
    for factor in (envelope, factors.one) if envelope.exponents.any() else (factors.one,):
        signal = np.nan_to_num(remainder / factor.values[0], posinf=0.0, neginf=0.0)
        scale = np.quantile(np.abs(signal), 0.8)
        signal = np.tanh(signal / scale)  # so that the remaining variation of the amplitude matters less
        trend = np.nan_to_num(subproblem.peeled.terms.values / factor.values, posinf=0.0, neginf=0.0)
        basis = np.linalg.qr(np.vstack((factors.one.values, trend[: len(signal) // _ROWS_PER_TREND_TERM])).T).Q
        if phase := find_phase(subproblem.rng, monomials, dictionary, signal - basis @ (signal @ basis), basis):
            break
    else:
        return
    phase = phase.add(SparseSum(factors.one, np.angle(signal @ np.exp(-1j * phase.values)[:, None])))
    amplitude = SparseSum(factor, np.array([scale]))
    unrefined = factors.build_tree(subproblem.peeled) + _build_sinusoid(factors, amplitude, phase)
    outer, amplitude, phase = _refine_sinusoid(subproblem, dictionary, amplitude, phase)
    sinusoid = _build_sinusoid(factors, amplitude, phase)
    yield factors.build_tree(outer) + sinusoid
    yield unrefined  # the local search can give it any other envelope
    if max_count > 1 and len(amplitude.coefficients):
        rest = subproblem._replace(target=subproblem.target - amplitude.values * np.cos(phase.values), peeled=outer)
        yield from (others + sinusoid for others in solve_sinusoid(rest, max_count - 1))


def find_phase(
    rng: np.random.Generator, monomials: ProductDictionary, dictionary: ProductDictionary, signal: Floats, basis: Floats
) -> SparseSum | None:
    """Return the sum of up to four terms whose sinusoid best matches `signal`, if it is significant.

    The terms are `monomials` with rates from a grid, or members of `dictionary` with rates such as 1 and π.
    `signal` is orthogonal to the columns of `basis`, which are fitted together with each sinusoid.
    """
    rates, rate_costs = np.transpose(list(_EXACT_RATES.items()))
    exact = _enumerate_multiples(dictionary, rates, rate_costs, 1500)
    steps = np.arange(1, _GRID_SIZE + 1)
    rates = _GRID_STEP * steps / _estimate_spreads(monomials)[:, None]
    gridded = _enumerate_multiples(monomials, rates, _GRID_COST_PER_DOUBLING * np.log2(steps), 3000)
    sums = _enumerate_sums(rng, exact, 2000)
    # The sizes give each matrix product a few million entries.
    pairs = [
        (sums, exact),
        (sums, sums),
        (gridded, gridded),
        (_enumerate_sums(rng, gridded, 16000), gridded.select(slice(300))),
    ]
    score, phase = max((_scan_pairs(left, right, signal, basis) for left, right in pairs), key=lambda result: result[0])
    return phase.select(phase.coefficients != 0) if score > _SIGNIFICANCE_NATS else None


def _scan_pairs(left: _Phases, right: _Phases, signal: Floats, basis: Floats) -> tuple[float, SparseSum]:
    """Return the best sum of a phase from each side, and the nats by which its sinusoid exceeds chance and its cost."""
    left = left.select(left.rates[:, 0] >= 0)  # a sinusoid is even
    unit_signal = signal[:_SCAN_ROWS] / np.linalg.norm(signal[:_SCAN_ROWS])
    weighted = left.compute_sinusoids(_SCAN_ROWS) * unit_signal.astype(np.float32)
    powers = np.abs(weighted @ right.compute_sinusoids(_SCAN_ROWS).T)
    powers *= powers  # about the log-likelihood ratio, in nats
    powers -= right.costs.astype(np.float32)
    shortlist = np.argsort(left.costs - powers.max(axis=1), kind="stable")[: _SHORTLIST_CELLS // len(signal)]
    left, right = left.select(shortlist), right.select(powers[shortlist].argmax(axis=1))
    relative_rss = _compute_relative_rss(left.compute_values() + right.compute_values(), signal, basis)
    # On noise, the best log-likelihood ratio is about the logarithm of the number of candidates.
    scores = -len(signal) / 2 * np.log(relative_rss + 1e-3) - np.log(powers.size) - left.costs - right.costs
    best = int(np.nan_to_num(scores).argmax())
    return scores[best], left.build_sum(best).add(right.build_sum(best))


def _estimate_spreads(dictionary: ProductDictionary) -> Floats:
    """Return a robust standard deviation of each product."""
    spreads: Floats = np.subtract(*np.quantile(dictionary.products.values, [0.9, 0.1], axis=1)) / 2.6
    return spreads


def _enumerate_multiples(dictionary: ProductDictionary, rates: Floats, rate_costs: Floats, count: int) -> _Phases:
    """Return zero and the `count` cheapest multiples of the products by ``±rates``, which may differ by product."""
    costs = dictionary.costs[:, None] + rate_costs
    spreads, rates = rates * _estimate_spreads(dictionary)[:, None], np.broadcast_to(rates, costs.shape)
    valid = np.flatnonzero((spreads > _MIN_SPREAD) & (spreads < _MAX_SPREAD))
    cheapest = np.repeat(valid[np.argsort(costs.flat[valid], kind="stable")[: count // 2]], 2)
    indices = np.append(0, cheapest // len(rate_costs))
    rates = np.append(0.0, rates.flat[cheapest] * np.resize([1, -1], len(cheapest)))
    return _Phases(
        dictionary.products, np.outer(indices, [1, 0]), np.outer(rates, [1, 0]), np.append(0.0, costs.flat[cheapest])
    )


def _enumerate_sums(rng: np.random.Generator, multiples: _Phases, count: int) -> _Phases:
    """Return the `count` cheapest sums of two `multiples` of different products, with random ties."""
    indices, rates, costs = multiples.indices[:_MAX_SUMMANDS, 0], multiples.rates[:, 0], multiples.costs
    pairs = np.argwhere((indices[:, None] > indices) | (indices[:, None] + indices == 0))
    pairs = pairs[np.argsort(costs[pairs].sum(axis=1) + 0.5 * rng.random(len(pairs)))[:count]]
    return _Phases(multiples.products, indices[pairs], rates[pairs], costs[pairs].sum(axis=1))


def _build_sinusoid(factors: FactorSet, amplitude: SparseSum, phase: SparseSum) -> TreeBuilder:
    angle, has_cosine = factors.build_tree(phase), op.cos in factors.context.analyzer.operators
    sinusoid = angle.apply_operator(op.cos) if has_cosine else (angle + np.pi / 2).apply_operator(op.sin)
    return factors.build_tree(amplitude) * sinusoid


def _compute_relative_rss(angles: Floats, signal: Floats, basis: Floats) -> Floats:
    """Return the fraction of `signal` that `basis` and the cosine and the sine of each row of `angles` leave."""
    columns = np.stack((np.cos(angles), np.sin(angles)), axis=2)
    columns -= basis @ (basis.T @ columns)
    explained = np.square(signal @ np.linalg.qr(np.nan_to_num(columns)).Q).sum(axis=1)
    fractions: Floats = np.maximum(1 - explained / (signal @ signal), 0.0)
    return fractions


def _refine_sinusoid(
    subproblem: Subproblem, dictionary: ProductDictionary, amplitude: SparseSum, phase: SparseSum
) -> tuple[SparseSum, SparseSum, SparseSum]:
    """Return A, B and C after Gauss-Newton steps, each of which selects the terms of all three sums again."""
    one, target = subproblem.factors.one, subproblem.target
    min_rss, stagnant_steps = np.inf, 0
    terms = subproblem.peeled.add(SparseSum(one, np.ones(1))).terms
    terms = terms.concatenate(amplitude.terms.move_to_block(_AMPLITUDE), phase.terms.move_to_block(_PHASE))
    for _ in range(_MAX_STEPS):
        slopes = -amplitude.values * np.sin(phase.values)
        cofactors = [np.ones_like(target), np.cos(phase.values), slopes]
        weights = subproblem.compute_weights(amplitude.values)
        problem = ProductRegression(target + slopes * phase.values, weights, cofactors, _BLOCK_COSTS)
        fit = problem.select_terms(subproblem.rng, dictionary, _SELECTION, 1, terms)
        terms = fit.total.terms
        outer, amplitude, phase = map(fit.total.select_block, (_OUTER, _AMPLITUDE, _PHASE))
        # The linearized fit can be exact before the sinusoid is, so progress is measured by the true residuals.
        rss = np.square((target - outer.values - amplitude.values * np.cos(phase.values)) * weights).sum()
        stagnant_steps, min_rss = stagnant_steps + (rss > 0.5 * min_rss), min(min_rss, rss)
        if stagnant_steps == _MAX_STAGNANT_STEPS or not len(amplitude.coefficients):
            break
    return outer, amplitude, phase
