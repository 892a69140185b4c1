"""Matplotlib figures with several subplots, saved as PNG files."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vgp.reports.plot import PALETTE
from vgp.storage.files import open_atomic

COLORS = tuple(PALETTE.values())


def create_subplots(
    count: int, height: float = 3.0, width: float = 9.0, sharey: bool = False
) -> tuple[Figure, list[Axes]]:
    """Return a figure of `width` by `height` inches, and its row of `count` axes."""
    figure = Figure((width, height), layout="constrained")
    axes = list(figure.subplots(1, count, squeeze=False, sharey=sharey).flat)
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def save_figure(path: Path, figure: Figure) -> None:
    """Write `figure` to `path` atomically as a PNG image."""
    with open_atomic(path) as file:
        figure.savefig(file, format="png", dpi=100)
