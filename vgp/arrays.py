"""Type aliases for the arrays that pass between layers, and fast operations on long tables."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Namespace = Any  # an array API namespace, or the tracer that records calls to one
type Array = Any  # an array of such a namespace, possibly on a device

# NumPy arrays on the host
type Ints = NDArray[np.intp]
type Floats = NDArray[np.float64]
type Mask = NDArray[np.bool_]

_BLOCK_CELLS = 1 << 16


def take_rows[T: np.generic](array: NDArray[T], rows: Ints | slice) -> NDArray[T]:
    """Return ``array[rows]`` in the memory order of `array`. On a long table, indexing is several times slower."""
    if isinstance(rows, slice) or not array.flags.forc:  # `take` would first copy all of a strided array
        return array[rows]
    return array.take(rows, axis=0) if array.flags.c_contiguous else array.T.take(rows, axis=-1).T


def compute_column_ranges(table: Floats) -> tuple[Floats, Floats]:
    """Return the minimum and maximum of each column. In C order, `min(axis=0)` is slow if the table is narrow."""
    block_rows = max(1, _BLOCK_CELLS // max(1, table.shape[1]))
    blocks = (np.asfortranarray(table[start : start + block_rows]) for start in range(0, len(table), block_rows))
    lows, highs = zip(*((block.min(axis=0), block.max(axis=0)) for block in blocks), strict=True)
    return np.min(lows, axis=0), np.max(highs, axis=0)
