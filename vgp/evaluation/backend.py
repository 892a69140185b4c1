"""The adapter between vgp and an array library."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vgp.arrays import Array, Namespace
from vgp.expressions.store import CompiledLoops

type Kernel = Callable[..., object]  # (*arguments, out); `out` shares no memory with the arguments


class Backend:
    """Allocates, transfers and transforms arrays. This base class serves any array API namespace `xp`."""

    precisions: tuple[str, ...] = ("float64", "float32")
    is_host = False  # whether its arrays are NumPy arrays
    caches_values = True  # whether reading a node's values from memory is faster than computing them again

    # The defaults suit the caches of a CPU.
    tile_rows = 32768  # rows evaluated at a time
    batch_bytes = 1 << 17  # values gathered for one array call
    long_row_bytes = 12_000  # the size of one node's values from which a call per node is faster than gathering
    cache_bytes = 1 << 27  # the limit for node values

    def __init__(self, name: str, xp: Namespace, device: Any = None) -> None:
        self.name, self.xp, self.device = name, xp, device
        self.compiled_loops: CompiledLoops = {}  # see `Store.compiled_loops`

    def get_dtype(self, name: str) -> Any:
        return getattr(self.xp, name)

    def asarray(self, values: Any, dtype: Any = None) -> Array:
        return self.xp.asarray(values, dtype=dtype, device=self.device)

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return self.xp.empty(shape, dtype=dtype, device=self.device)

    def to_host(self, array: Array) -> NDArray[Any]:
        return np.from_dlpack(array, device="cpu")

    def take(self, matrix: Array, indices: Array) -> Array:
        """Return the rows of `matrix` at `indices`, which are on the device."""
        return self.xp.take(matrix, indices, axis=0)

    def build_kernel(self, function: Callable[..., Array], input_count: int, dtype: Any) -> Kernel:
        """Return a kernel that writes `function(xp, *inputs)` to its last argument."""

        def write_result(*arrays: Array) -> None:
            arrays[-1][...] = function(self.xp, *arrays[:-1])

        return write_result

    def select_for_work(self, value_count: int) -> Backend:
        """Return the back end for array calls on `value_count` values, trees x rows. A GPU passes few to NumPy."""
        return self

    def __repr__(self) -> str:
        return self.name


def to_host(values: Any) -> Any:
    """Convert an array of another library to NumPy, and return anything else unchanged."""
    if isinstance(values, np.ndarray) or not hasattr(values, "__dlpack__"):
        return values
    return np.from_dlpack(values, device="cpu")
