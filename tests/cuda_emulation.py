"""The CUDA back end without a GPU: g++ compiles the generated kernels, and NumPy arrays stand for device memory."""

import ctypes
import subprocess
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from weakref import WeakKeyDictionary

import numpy as np

from vgp.evaluation import Backend
from vgp.evaluation.cuda.backend import CudaBackend

HEADER = Path(__file__).with_suffix(".hpp")
ENTRY_POINT = """
extern "C" void launch_{name}(int grid_width, int grid_height, int thread_count, void** arguments) {{
    emulation::launch<{name}>(grid_width, grid_height, thread_count, arguments);
}}
"""


class EmulatedCudaBackend(CudaBackend):
    def __init__(self):
        Backend.__init__(self, "cupy", np)
        self.node_tables = WeakKeyDictionary()

    def asarray(self, values, dtype=None):
        return np.asarray(values, dtype)

    def empty(self, shape, dtype):
        """Filled with a sentinel that corrupts any result that reads it."""
        return np.full(shape, np.nan if np.dtype(dtype).kind == "f" else -(1 << 30), dtype)

    def to_host(self, array):
        return np.array(array)

    def get_address(self, array):
        return array.ctypes.data

    def get_launcher(self, source, kernel_name):
        entry_point = compile_kernel(source, kernel_name)

        def launch(grid, block, arguments):
            packed = list(map(pack_argument, arguments))
            entry_point(*grid, *block, (ctypes.c_void_p * len(packed))(*(each.ctypes.data for each in packed)))

        return launch


def pack_argument(argument):
    """An array with the bytes that CuPy would pass: a struct by value, an array by address, an int in 64 bits."""
    if isinstance(argument, np.ndarray):
        return argument if argument.dtype.kind == "V" else np.array(argument.ctypes.data)
    assert argument is None or type(argument) is int
    return np.array(argument or 0)


@cache
def compile_kernel(source, name):
    with TemporaryDirectory() as directory:
        library = Path(directory, "kernel.so")
        options = ["-std=c++17", "-ffp-contract=off", "-shared", "-fPIC", "-include", HEADER, "-o", library]
        text = source + ENTRY_POINT.format(name=name)
        subprocess.run(["g++", *options, "-x", "c++", "-"], input=text, text=True, check=True)
        return ctypes.CDLL(library)[f"launch_{name}"]
