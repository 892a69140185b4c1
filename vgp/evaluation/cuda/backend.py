"""CuPy as an array library, and as the compiler and launcher of the kernels."""

from collections.abc import Callable
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from vgp.arrays import Array
from vgp.errors import InputError
from vgp.evaluation.backend import Backend
from vgp.evaluation.code_cache import load_or_compile
from vgp.evaluation.cuda.source import COMPILER_OPTIONS
from vgp.evaluation.numpy_backend import NumpyBackend
from vgp.expressions import Store

type Launcher = Callable[[tuple[int, ...], tuple[int, ...], tuple[Any, ...]], object]  # (grid, block, arguments)


class CudaBackend(Backend):
    # For the array API code: a launch costs as much as moving some megabytes, so nodes are gathered into batches.
    long_row_bytes = 1 << 22
    min_array_values = 4_000_000  # trees x rows from which the arithmetic takes longer than launches and transfers

    tile_rows = 1 << 20
    tile_bytes = 1 << 30  # the limit for the columns of a tile, and for the scratch memory of a solver
    min_sharing_work = 10**9  # nodes x rows from which finding shared subtrees takes less time than it saves

    def __init__(self) -> None:
        try:
            import cupy
            from array_api_compat import cupy as xp

            self._device_id = cupy.cuda.get_device_id()
            free_bytes, self.node_tables = _initialize_device(self._device_id)
        except (ImportError, OSError, RuntimeError) as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise InputError(
                "backend=cupy needs an NVIDIA GPU, its driver, and CuPy: run pip install '.[cuda12]' in vgp's source "
                f"directory, or '.[cuda13]' if nvidia-smi shows that version of CUDA. ({cause})"
            ) from None
        super().__init__("cupy", xp)
        self._cupy = cupy
        self.cache_bytes = free_bytes // 4
        self.batch_bytes = min(1 << 28, free_bytes // 32)
        self.tile_bytes = min(self.tile_bytes, free_bytes // 4)

    def asarray(self, values: Any, dtype: Any = None) -> Array:
        return self._cupy.asarray(values, dtype)

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return self._cupy.ndarray(shape, dtype)

    def to_host(self, array: Array) -> NDArray[Any]:
        host: NDArray[Any] = array.get()
        return host

    def select_for_work(self, value_count: int) -> Backend:
        return self if value_count >= self.min_array_values else NumpyBackend()

    def get_address(self, array: Array) -> int:
        return int(array.data.ptr)

    def get_launcher(self, source: str, kernel_name: str) -> Launcher:
        """Return the kernel's launcher, which passes a Python int as a 64-bit integer and None as a null pointer."""
        return _load_kernel(self._device_id, source, kernel_name)

    def as_float_array(self, values: Array) -> Array:
        """Return `values` on the device as float32 or float64. Such a device array is not copied."""
        if isinstance(values, np.ndarray) and values.dtype not in (np.float32, np.float64):
            values = values.astype(np.float64)
        array = self.asarray(values)
        if array.dtype.kind not in "fiub":
            raise InputError(f"Expected an array of real numbers, not one of dtype {array.dtype}.")
        return array if array.dtype.char in "fd" else array.astype(np.float64)


@cache
def _initialize_device(device_id: int) -> tuple[int, WeakKeyDictionary[Store, Any]]:
    """Return the free bytes of the device, and an empty map from each store to its copy on the device."""
    import cupy

    float(cupy.ones(2) @ cupy.ones(2))  # CuPy imports without a driver, a GPU or a compiler, and fails at first use
    return cupy.cuda.Device(device_id).mem_info[0] + cupy.get_default_memory_pool().free_bytes(), WeakKeyDictionary()


@cache
def _load_kernel(device_id: int, source: str, kernel_name: str) -> Launcher:
    from cupy import cuda

    # RawKernel would append -ftz=true, which flushes subnormal float32 values to zero, unlike the other back ends.
    key = source, COMPILER_OPTIONS, cuda.Device(device_id).compute_capability, cuda.nvrtc.getVersion()
    module = cuda.Module()
    module.load(load_or_compile(key, lambda: cuda.compiler.compile_using_nvrtc(source, COMPILER_OPTIONS)[0]))
    launcher: Launcher = module.get_function(kernel_name)
    return launcher
