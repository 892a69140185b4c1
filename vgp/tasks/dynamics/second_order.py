"""Second-order equations, written as a first-order system whose velocities are states without samples."""

from dataclasses import replace

import numpy as np

from vgp.errors import require
from vgp.tasks.dataset import Dataset
from vgp.tasks.dynamics.model import format_derivative_name


def add_velocities(dataset: Dataset) -> Dataset:
    """Insert a column of NaN named ``x_dot`` after the states of `dataset`, for each state ``x``."""
    count, names = len(dataset.target_names), dataset.feature_names
    velocities = tuple(f"{name}_dot" for name in names[:count])
    require(dataset.y is None, "order=2 takes no measured derivatives. Pass the velocities as states, with order=1.")
    for name in velocities:
        require(name not in names, f"order=2 names a velocity {name!r}, which is already the name of a column.")
    return replace(
        dataset,
        X=np.column_stack((dataset.X[:, :count], np.full((len(dataset.X), count), np.nan), dataset.X[:, count:])),
        feature_names=(*names[:count], *velocities, *names[count:]),
        target_names=(*dataset.target_names, *map(format_derivative_name, velocities)),
    )
