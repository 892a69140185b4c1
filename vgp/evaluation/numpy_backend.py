"""NumPy, with each definition lowered to ufunc calls that write in place."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.introspect import opt_func_info
from numpy.typing import NDArray

from vgp.arrays import Array
from vgp.evaluation.backend import Backend, Kernel
from vgp.operators.tracing import Program, trace_function

CACHE_LINE = 64


class NumpyBackend(Backend):
    precisions = (*Backend.precisions, "longdouble")
    is_host = True

    def __init__(self, exact: bool = False) -> None:
        """`exact` disables the half-angle sine and cosine, so that values equal an Expression's bit for bit."""
        super().__init__("numpy", np)
        self.exact = exact

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return allocate_aligned(shape, dtype) if math.prod(shape) >= 4096 else np.empty(shape, dtype)

    def to_host(self, array: Array) -> NDArray[Any]:
        return np.asarray(array)

    def take(self, matrix: Array, indices: Array) -> Array:
        return matrix.take(indices, 0)

    def build_kernel(self, function: Callable[..., Array], input_count: int, dtype: Any) -> Kernel:
        uses_tangent = not self.exact and dtype == np.float64 and _is_tangent_vectorized()
        kernel = _lower_program(trace_function(function, input_count), uses_tangent)
        return kernel or super().build_kernel(function, input_count, dtype)


def allocate_aligned(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """Return an uninitialized array aligned to a cache line, so that no vector access spans two lines."""
    memory = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % CACHE_LINE)


@cache
def _lower_program(program: Program, uses_tangent: bool) -> Kernel | None:
    """Return a kernel that computes the last steps of `program` in place in `out`, or None if no ufunc ends it."""
    replacements = _POSITIONAL_OUT_KERNELS | (_HALF_ANGLE_KERNELS if uses_tangent else {})
    functions: list[Kernel] = [replacements.get(name) or getattr(np, name) for name, _ in program.steps]
    if program.single_primitive:
        return functions[0]
    in_place = _find_in_place_steps(program)
    if not in_place:
        return None
    # Literals get registers too, at the end, so that running a step is one lookup per argument.
    literals = [argument for step in program.steps for argument in step.arguments if isinstance(argument, float)]
    literal_registers = iter(range(-len(literals), 0))
    steps = []
    for index, (function, step) in enumerate(zip(functions, program.steps, strict=True)):
        operands = [next(literal_registers) if isinstance(argument, float) else argument for argument in step.arguments]
        if index in in_place and function is np.where:
            function = _overwrite_where
        elif index in in_place:
            operands.append(-len(literals) - 1)  # the register of `out`
        steps.append((program.input_count + index, function, operands))
    results = [None] * len(steps)

    def run_kernel(*arrays: Array) -> None:
        registers = [*arrays[:-1], *results, arrays[-1], *literals]
        for register, function, operands in steps:
            registers[register] = function(*[registers[operand] for operand in operands])

    return run_kernel


def _find_in_place_steps(program: Program) -> set[int]:
    """Return the chain of steps, back from the result, whose float values are each read only by the next step."""
    operands = [argument for step in program.steps for argument in step.arguments if isinstance(argument, int)]

    def is_arithmetic(register: int | float) -> bool:
        if isinstance(register, float) or register < program.input_count or operands.count(register) > 1:
            return False
        primitive, arguments = program.steps[register - program.input_count]
        if primitive == "where":
            return is_arithmetic(arguments[2])
        return any(signature.endswith("d->d") for signature in getattr(getattr(np, primitive), "types", ()))

    chain: set[int] = set()
    candidates = program.results
    while (register := next(filter(is_arithmetic, candidates), None)) is not None:
        chain.add(index := int(register) - program.input_count)
        primitive, arguments = program.steps[index]
        candidates = arguments[2:] if primitive == "where" else arguments
    return chain


# These two ufuncs take `out` by keyword only.
_POSITIONAL_OUT_KERNELS: dict[str, Kernel] = {
    "minimum": lambda a, b, out=None: np.minimum(a, b, out=out),
    "maximum": lambda a, b, out=None: np.maximum(a, b, out=out),
}


def _overwrite_where(condition: Array, replacement: Array, out: Array) -> Array:
    # Several times faster than `where` when the condition is rare, as a protected operator's is.
    np.copyto(out, replacement, where=condition)
    return out


# NumPy's float64 sine and cosine are scalar code. Where its tangent is vector code, the half-angle formulas are five
# times faster, and within 4e-16 for any argument.


@cache
def _is_tangent_vectorized() -> bool:
    return not opt_func_info("^tan$", "float64")["tan"]["dd"]["current"].startswith("baseline")


def _sin(angle: Array, out: Array = None) -> Array:
    tangent = np.tan(out := np.multiply(angle, 0.5, out), out)
    denominator = np.square(tangent)
    denominator += 1
    tangent += tangent
    return np.divide(tangent, denominator, out)


def _cos(angle: Array, out: Array = None) -> Array:
    squared = np.square(np.tan(out := np.multiply(angle, 0.5, out), out), out)
    denominator = squared + 1
    return np.divide(np.subtract(1, squared, out), denominator, out)


_HALF_ANGLE_KERNELS: dict[str, Kernel] = {"sin": _sin, "cos": _cos}
