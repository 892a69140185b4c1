"""Generate the CUDA source of a kernel file for one precision, the registered operators and one loss."""

import math
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vgp.arrays import Array
from vgp.expressions.exports.c import C_FUNCTIONS, C_HELPERS, C_RULES
from vgp.expressions.exports.source import CodeFragment, build_statements
from vgp.operators import CONSTANT, OPERATORS, VARIABLE
from vgp.operators.tracing import Program, trace_function

WARP_SIZE = 32
MAX_STACK_DEPTH = 20
TARGET_COLUMN, WEIGHT_COLUMN, FIRST_NODE_COLUMN = range(3)  # the layout of a tile
# Without fused multiply-add, arithmetic operators round as they do in NumPy.
COMPILER_OPTIONS = ("--std=c++17", "--fmad=false")

_KERNEL_DIRECTORY = Path(__file__).parent / "kernels"
_C_TYPES = {"float32": "float", "float64": "double"}
_ROWS_PER_THREAD = {"float32": 8, "float64": 4}
_SOLVER_ROWS_PER_THREAD = 4
# The name and the parameters of each function of a loss, in the order that `generate_source` takes them.
_LOSS_SIGNATURES = (
    ("compute_loss", ("prediction", "target")),
    ("compute_gradient", ("prediction", "target")),
    ("compute_curvature", ("prediction", "target", "mean_absolute_error")),
)

type ArrayFunction = Callable[..., Array]


class KernelSource(NamedTuple):
    text: str
    literals: NDArray[Any]  # the kernel argument of type Literals
    step_rows: int  # rows that a warp evaluates at a time


def generate_source(filename: str, precision: str, *loss_functions: ArrayFunction) -> KernelSource:
    """Return the source of `kernels/<filename>`, with the loss, its gradient and its curvature as far as given.

    The literals of a loss are a kernel argument, so a new Huber threshold or quantile level needs no compilation.
    """
    return _generate_source(filename, precision, loss_functions, tuple(OPERATORS))


@lru_cache(maxsize=256)
def _generate_source(
    filename: str, precision: str, loss_functions: tuple[ArrayFunction, ...], codes: tuple[int, ...]
) -> KernelSource:
    rows_per_thread = _SOLVER_ROWS_PER_THREAD if len(loss_functions) > 1 else _ROWS_PER_THREAD[precision]
    constants = {
        "VARIABLE": VARIABLE,
        "CONSTANT": CONSTANT,
        "TARGET_COLUMN": TARGET_COLUMN,
        "WEIGHT_COLUMN": WEIGHT_COLUMN,
        "FIRST_NODE_COLUMN": FIRST_NODE_COLUMN,
        "MAX_STACK_DEPTH": MAX_STACK_DEPTH,
        "ROWS_PER_THREAD": rows_per_thread,
    }
    parts = [f"typedef {_C_TYPES[precision]} T;", *(f"constexpr int {name} = {constants[name]};" for name in constants)]
    parts.append(_read_kernel_file("common.cuh"))
    losses, literals = _define_loss_functions(loss_functions)
    if filename != "prepare.cu":
        parts += [_define_operators(codes), losses, _read_kernel_file("interpreter.cuh")]
    text = "\n".join([*parts, _read_kernel_file(filename)])
    return KernelSource(text, pack_struct(literals, precision), WARP_SIZE * rows_per_thread)


def pack_struct(values: list[Any], dtype: Any) -> NDArray[Any]:
    """Return a struct whose fields all have `dtype`, as the one-element array that CuPy passes by value."""
    with np.errstate(over="ignore"):
        return np.array(values, dtype).view(f"V{len(values) * np.dtype(dtype).itemsize}")


@cache
def _read_kernel_file(filename: str) -> str:
    return (_KERNEL_DIRECTORY / filename).read_text(encoding="utf-8")


def _define_operators(codes: tuple[int, ...]) -> str:
    lines = [
        f"__device__ inline T {C_FUNCTIONS[name]}{text.replace('double', 'T')}" for name, text in C_HELPERS.items()
    ]
    cases = []
    for code in codes:
        operator = OPERATORS[code]
        arguments = ("a", "b")[: operator.arity]
        program, partials = (
            trace_function(operator.function, operator.arity),
            trace_function(operator.partials, operator.arity + 1),
        )
        lines.append(_define_function(f"operator_{code}(T a, T b)", program, arguments, _format_literal))
        for side, result in enumerate((*partials.results, 0.0)[:2]):
            program = Program(partials.input_count, partials.steps, (result,))
            signature = f"partial_{code}_{side}(T a, T b, T result)"
            lines.append(_define_function(signature, program, (*arguments, "result"), _format_literal))
        cases.append(f"{'BINARY_CASES' if operator.arity == 2 else 'UNARY_CASE'}({code})")
    return "\n".join([*lines, f"#define OPERATOR_CASES {' '.join(cases)}"])


def _define_loss_functions(functions: tuple[ArrayFunction, ...]) -> tuple[str, list[float]]:
    """Return their definitions, and the values of the literals that those read."""
    literals = [0.0]  # a struct cannot be empty

    def add_literal(value: float) -> CodeFragment:
        literals.append(value)
        return CodeFragment((f"literals.at[{len(literals) - 1}]",))

    definitions = []
    for function, (name, parameters) in zip(functions, _LOSS_SIGNATURES, strict=False):
        signature = f"{name}(const Literals& literals, T {', T '.join(parameters)})"
        definitions.append(
            _define_function(signature, trace_function(function, len(parameters)), parameters, add_literal)
        )
    return "\n".join([f"struct Literals {{ T at[{len(literals)}]; }};", *definitions]), literals


def _define_function(
    signature: str, program: Program, parameters: tuple[str, ...], format_literal: Callable[[float], CodeFragment]
) -> str:
    temporaries, result = build_statements(program, parameters, C_RULES, format_literal)
    body = "".join(f"const auto {name} = {code}; " for name, code in temporaries.items())
    return f"__device__ inline T {signature} {{ {body}return {result}; }}"


def _format_literal(value: float) -> CodeFragment:
    if math.isfinite(value):
        return CodeFragment((f"T({value!r})",))
    return CodeFragment(
        (f"T(__longlong_as_double({np.float64(value).view(np.int64)}LL))",)
    )  # NVRTC has no INFINITY or NAN
