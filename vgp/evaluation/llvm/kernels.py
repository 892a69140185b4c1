"""Compile operators, chain rules, losses and loads to kernels, and return their addresses."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from vgp.arrays import Array, Ints
from vgp.evaluation.array_api.tape import build_chain_rule
from vgp.evaluation.llvm.jit import get_function_address
from vgp.evaluation.llvm.loops import KernelBuilder
from vgp.operators import CONSTANT, OPERATORS, VARIABLE
from vgp.operators.registry import CODE_COUNT
from vgp.operators.tracing import trace_function


@cache
def get_elementwise_kernel(function: Callable[..., Array], input_count: int, precision: str) -> int:
    return _compile_kernel(KernelBuilder.emit_elementwise, precision, trace_function(function, input_count))


@cache
def get_reduction_kernel(function: Callable[..., Array], precision: str) -> int:
    return _compile_kernel(KernelBuilder.emit_weighted_sum, precision, trace_function(function, 2))


def get_array_load_kernel(array: np.ndarray[Any, Any], precision: str) -> int:
    """Return the kernel that loads along the first axis of a float32 or float64 array."""
    layout = {0: "repeated", array.itemsize: "contiguous"}.get(array.strides[0], "strided")
    return get_load_kernel("float32" if array.itemsize == 4 else "float64", layout, precision)


@cache
def get_load_kernel(source: str, layout: str, precision: str) -> int:
    return _compile_kernel(KernelBuilder.emit_load, precision, source, layout)


def get_operator_kernels(codes: Ints, precision: str, side: int | None = None) -> Ints:
    """Return the kernel of each operator in `codes`, or of its chain rule for argument `side`. A leaf gets 0."""
    table = _get_address_table(precision, side)
    if (addresses := table[codes]).min(initial=0) >= 0:
        return addresses
    for code in np.unique(codes[addresses < 0]).tolist():
        operator = OPERATORS[code]
        if side is None:
            table[code] = get_elementwise_kernel(operator.function, operator.arity, precision)
        else:
            table[code] = get_elementwise_kernel(build_chain_rule(operator, side), operator.arity + 2, precision)
    return table[codes]


@cache
def _get_address_table(precision: str, side: int | None) -> Ints:
    """The address for each code, or -1 until its kernel is compiled."""
    return np.where(np.isin(np.arange(CODE_COUNT), (VARIABLE, CONSTANT)), 0, -1)


def _compile_kernel(emit_body: Callable[..., None], precision: str, *arguments: object) -> int:
    def generate_ir(vector_bytes: int) -> tuple[str, str]:
        emit_body(builder := KernelBuilder("kernel", precision, vector_bytes), *arguments)
        return builder.finalize(), "kernel"

    return get_function_address((emit_body.__name__, precision, arguments), generate_ir)
