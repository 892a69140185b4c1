"""Python loops compiled by Numba into plain C functions.

The compiled code does not depend on Numba, so a process with a warm cache skips its import, which takes a second.
"""

import ctypes
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vgp.arrays import Mask
from vgp.evaluation.llvm.jit import get_function_address

_BUFFER_START = ctypes.c_char * 0
_ELEMENT_DTYPES: dict[object, np.dtype[Any] | None] = {
    int: None,
    Mask: np.dtype(np.bool_),
    NDArray[np.int32]: np.dtype(np.int32),
}


class NativeFunction:
    """A function that returns an int. Its parameters are ints or pointers, with no bounds checks.

    A pointer is given as a contiguous array or as a tuple. Its elements are 64-bit integers, unless it is annotated as
    `Mask` or as an array of int32. `function` may call `helpers`, from its own module. The call releases the GIL.
    """

    def __init__(self, function: Callable[..., int], *helpers: Callable[..., Any]) -> None:
        self.function, self._helpers = function, helpers
        annotations = [annotation for name, annotation in function.__annotations__.items() if name != "return"]
        self._dtypes = [_ELEMENT_DTYPES.get(annotation, np.dtype(np.int64)) for annotation in annotations]

    def __call__(self, *arguments: Any) -> int:
        return int(self._c_function(*map(_to_c_argument, arguments, self._dtypes)))

    def load(self) -> Any:
        """Return the C function, which is compiled unless it is cached."""
        return self._c_function

    @cached_property
    def _c_function(self) -> Any:
        types = (ctypes.c_int64 if dtype is None else ctypes.c_void_p for dtype in self._dtypes)
        source = Path(self.function.__code__.co_filename).read_bytes()
        address = get_function_address((self.function.__name__, source), self._generate_ir)
        return ctypes.CFUNCTYPE(ctypes.c_int64, *types)(address)

    def _generate_ir(self, vector_bytes: int) -> tuple[str, str]:
        numba = _import_numba()
        for helper in self._helpers:
            numba.extending.register_jitable(error_model="numpy", forceinline=True)(helper)
        types = (
            numba.int64 if dtype is None else numba.types.CPointer(numba.from_dtype(dtype)) for dtype in self._dtypes
        )
        compiled = numba.cfunc(numba.int64(*types), error_model="numpy")(self.function)
        return compiled.inspect_llvm(), compiled.native_name


def call_kernel(kernel: int, row_count: int, out: int, a: int, b: int, c: int, d: int) -> None:
    """Call the kernel at this address. In a NativeFunction, this compiles to one instruction."""
    ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 6)(kernel)(row_count, out, a, b, c, d)


def _to_c_argument(argument: Any, dtype: np.dtype[Any] | None) -> Any:
    if isinstance(argument, np.ndarray):
        assert argument.dtype == dtype
        return _BUFFER_START.from_buffer(argument)  # checks contiguity, and is faster than `argument.ctypes`
    return (ctypes.c_int64 * len(argument))(*argument) if isinstance(argument, tuple) else argument


@cache
def _import_numba() -> Any:
    import numba.extending
    from llvmlite import ir

    def emit_call(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        function = ir.FunctionType(ir.VoidType(), [ir.IntType(64)] * 6)
        builder.call(builder.inttoptr(arguments[0], function.as_pointer()), arguments[1:], attrs=("nounwind",))

    extending: Any = numba.extending
    extending.type_callable(call_kernel)(lambda context: lambda kernel, row_count, out, a, b, c, d: numba.void)
    extending.lower_builtin(call_kernel, *[numba.types.Integer] * 7)(emit_call)
    return numba
