"""A plot as data, which is rendered either as SVG in a page or with Matplotlib."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from vgp.arrays import Floats

type Mark = Literal["points", "dots", "ring", "line", "hairline", "steps", "dashes", "band"]
type Color = Literal["blue", "orange", "green", "purple", "red", "grey", "foreground"]

PALETTE: dict[Color, str] = {
    "blue": "#2f6fde",
    "orange": "#ee7f2d",
    "green": "#1a9e77",
    "purple": "#8a5cd6",
    "red": "#d64560",
    "grey": "#8a94a3",
    "foreground": "#18212f",
}
SPLIT_COLORS: dict[str, Color] = {"train": "blue", "test": "orange"}


@dataclass(frozen=True, eq=False)
class Series:
    """Points that are drawn in one style.

    Parameters
    ----------
    x, y : array_like
        The coordinates. A point with a non-finite coordinate is omitted, and breaks a line.
    mark : str
        The style. ``"points"`` are translucent, for scatter plots; ``"dots"`` are opaque and can have tooltips.
        A ``"band"`` fills the polygon of its points.
    color : str
        A key of `PALETTE`.
    label : str
        The legend entry; empty for none.
    tooltips : sequence of str
        One text for each dot, shown on hover.
    """

    x: ArrayLike
    y: ArrayLike
    mark: Mark = "points"
    color: Color = "blue"
    label: str = ""
    tooltips: Sequence[str] = ()


@dataclass(frozen=True)
class Axis:
    """An axis of a plot.

    Parameters
    ----------
    label : str
        The axis title.
    limits : tuple of float
        The lower and upper limit.
    log : bool
        Whether the scale is logarithmic.
    integer_ticks : bool
        Whether ticks are restricted to integers.
    """

    label: str
    limits: tuple[float, float]
    log: bool = False
    integer_ticks: bool = False

    @classmethod
    def from_values(
        cls, label: str, *arrays: ArrayLike, log_ratio: float = np.inf, integer_ticks: bool = False
    ) -> Self:
        """Return an axis that covers the finite values of `arrays` with a margin.

        It is logarithmic if the values are positive and their maximum exceeds `log_ratio` times their minimum.
        """
        values: Floats = np.concatenate([np.ravel(array) for array in arrays], dtype=np.float64)
        values = np.clip(values[np.isfinite(values)], -1e300, 1e300)
        low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 1.0)
        if low > 0 and high > low * log_ratio:
            margin = min(high / low, 1e100) ** 0.05
            return cls(label, (max(low / margin, 5e-324), high * margin), log=True)
        margin = max(0.05 * (high - low), 1e-13 * abs(high)) if high > low else 0.1 * abs(high) or 1.0
        return cls(label, (low - margin, high + margin), integer_ticks=integer_ticks)


@dataclass(frozen=True, eq=False)
class Plot:
    """A two-dimensional plot.

    Parameters
    ----------
    title : str
        The text above the plot.
    x, y : Axis
        The horizontal and the vertical axis.
    series : sequence of Series
        The data, in drawing order.
    caption : str
        The text below the plot in a page.
    """

    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    caption: str = ""
