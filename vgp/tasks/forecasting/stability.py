"""The bounds within which the forecasts of a stable formula stay."""

from typing import NamedTuple, Self

import numpy as np

from vgp.arrays import Floats

_MARGIN = 3  # in multiples of the range of the series
_MIN_EXPONENTIAL_GROWTH = 1.5  # per quarter; the range of a linear trend grows by less in the last quarter
_GROWTH_SAFETY_FACTOR = 1.25  # on the growth rate, whose estimate from a few noisy values is imprecise


class StabilityBounds(NamedTuple):
    """The range of a series, with a margin that widens with the horizon.

    The margin is three times the range, plus three times for each `length` steps ahead. For a series that grows
    exponentially, it grows exponentially too.

    Attributes
    ----------
    low, high : float
        The minimum and the maximum of the series.
    length : int
        The number of steps in the series.
    growth : float
        The factor by which the range grows in each quarter of an exponential series; otherwise 1.
    """

    low: float
    high: float
    length: int
    growth: float

    @classmethod
    def from_series(cls, values: Floats) -> Self:
        """Compute the bounds from the target `values`."""
        prefix_lengths = np.ceil(len(values) * np.array([0.5, 0.75, 1])).astype(np.intp)
        ranges = np.array([np.ptp(values[:length]) for length in prefix_lengths])
        growths = (ranges[1:] / ranges[:-1]) ** (len(values) / 4 / np.diff(prefix_lengths)) if ranges[0] else np.ones(2)
        growth = float(np.sqrt(growths.prod())) if growths.min() > _MIN_EXPONENTIAL_GROWTH else 1.0
        return cls(float(values.min()), float(values.max()), len(values), growth)

    def contains(self, forecasts: Floats) -> bool:
        """Return whether all `forecasts`, of shape (origin_count, horizon), are within the bounds. NaN is not."""
        relative_steps = np.arange(1, forecasts.shape[1] + 1) / self.length
        growths = self.growth ** (4 * _GROWTH_SAFETY_FACTOR * relative_steps)
        margins = _MARGIN * (self.high - self.low) * (1 + relative_steps) * growths
        return bool(((forecasts >= self.low - margins) & (forecasts <= self.high + margins)).all())
