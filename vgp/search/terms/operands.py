"""Random operands for candidate terms, with random constants on the scale of their values."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from vgp.arrays import Floats, Ints
from vgp.expressions.population import OperatorUnavailableError, TreeBuilder

_OFFSET_RANGE = 0.03, 3  # the distance of a shifted operand from zero, in standard deviations


class OperandPool(NamedTuple):
    """The trees that candidate terms are built from, with statistics of their values."""

    trees: TreeBuilder
    weights: Floats  # proportional to the probability of being drawn
    values: Floats  # (operand_count, sampled_row_count)
    spreads: Floats  # standard deviations
    lower_bounds: Floats
    upper_bounds: Floats

    def draw_operands(self, rng: np.random.Generator, count: int, positive: bool = False) -> OperandSample:
        """Draw `count` operands with replacement; if `positive`, only among those with a positive lower bound."""
        cumulative = np.cumsum(self.weights * (self.lower_bounds > 0) if positive else self.weights)
        if not cumulative[-1]:
            raise OperatorUnavailableError
        return OperandSample(rng, self, cumulative.searchsorted(rng.random(count) * cumulative[-1], "right"))


class OperandSample:
    """A batch of operands `x`. Each method draws one set of random constants per operand."""

    def __init__(self, rng: np.random.Generator, pool: OperandPool, indices: Ints) -> None:
        self.rng, self.pool, self.indices, self.count = rng, pool, indices, len(indices)
        self.x = pool.trees[indices]

    @cached_property
    def other(self) -> OperandSample:
        """An independent sample of the same size."""
        return self.pool.draw_operands(self.rng, self.count)

    @cached_property
    def positive(self) -> OperandSample:
        """An independent sample of positive operands."""
        return self.pool.draw_operands(self.rng, self.count, positive=True)

    def draw_values(self) -> Floats:
        """Return the value of each operand on a random row."""
        return self.pool.values[self.indices, self.rng.integers(self.pool.values.shape[1], size=self.count)]

    def draw_widths(self, low: float, high: float) -> Floats:
        """Return widths that are log-uniform between `low` and `high` standard deviations."""
        widths: Floats = self.pool.spreads[self.indices] * low * (high / low) ** self.rng.random(self.count)
        return widths

    def draw_signed_rates(self, low: float, high: float) -> Floats:
        """Return the reciprocals of `draw_widths`, with random signs."""
        return np.sign(self.rng.random(self.count) - 0.5) / self.draw_widths(low, high)

    def center_randomly(self) -> TreeBuilder:
        """Return ``x - c``, where ``c`` is a value of `x`."""
        return self.x - self.draw_values()

    def shift_positive(self) -> TreeBuilder:
        """Return ``x + c``, with a positive lower bound."""
        return self.x + (self.draw_widths(*_OFFSET_RANGE) - self.pool.lower_bounds[self.indices])

    def reflect_positive(self) -> TreeBuilder:
        """Return ``c - x``, with a positive lower bound."""
        offsets = self.draw_widths(*_OFFSET_RANGE) + self.pool.upper_bounds[self.indices]
        return self.x.broadcast_operand(offsets) - self.x

    def scale_randomly(self, low: float, high: float) -> TreeBuilder:
        """Return ``x / width``, with the width from `draw_widths`."""
        return 1 / self.draw_widths(low, high) * self.x

    def add_random_phase(self, low: float, high: float) -> TreeBuilder:
        """Return `scale_randomly` plus a phase between -π/2 and π/2."""
        return self.scale_randomly(low, high) + self.rng.uniform(-np.pi / 2, np.pi / 2, self.count)

    def combine_linearly(self) -> TreeBuilder:
        """Return ``x + c*other.x``, with both summands of similar spread."""
        signs = np.sign(self.rng.random(self.count) - 0.5)
        return self.x + signs * self.draw_widths(0.3, 3) / self.other.draw_widths(1, 1) * self.other.x
