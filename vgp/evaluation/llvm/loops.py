"""Emit kernels as LLVM IR. Each is `kernel(row_count, out, a, b, c, d)` on raw addresses."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from vgp.errors import require
from vgp.evaluation.llvm.primitives import PRIMITIVES
from vgp.evaluation.llvm.vector import FLOATS, INDEX, POINTER, SimdVector
from vgp.operators.tracing import Program


class KernelBuilder:
    """Builds the IR of one kernel."""

    def __init__(self, name: str, precision: str, vector_bytes: int) -> None:
        self.module, self.precision = ir.Module(), precision
        function = ir.Function(self.module, ir.FunctionType(ir.VoidType(), [INDEX] * 6), name)
        function.attributes.add("nounwind")
        self.row_count, self.out, *self.arguments = function.args
        self.builder = ir.IRBuilder(function.append_basic_block())
        lane_count = vector_bytes // _get_itemsize(precision)
        self.zeros = SimdVector(self.builder, ir.VectorType(FLOATS[precision], lane_count)(None))
        self.lane_indices = self.zeros.wrap(ir.VectorType(INDEX, lane_count)(list(range(lane_count))))

    def emit_elementwise(self, program: Program) -> None:
        """out = program(a, b, ...)"""
        self._emit_loop(lambda row, mask: self._store_vector(row, mask, self._emit_program(program, row, mask)))

    def emit_weighted_sum(self, program: Program) -> None:
        """Add the sum of program(a, b) * c to the float64 at `out`."""
        builder, double = self.builder, FLOATS["float64"]
        total = builder.alloca(self.zeros.value.type)
        builder.store(self.zeros.value, total)

        def accumulate_losses(row: Any, mask: SimdVector) -> None:
            previous, weights = mask.wrap(builder.load(total)), self._load_vector(self.arguments[2], row, mask)
            losses = self._emit_program(program, row, mask)
            builder.store(mask.where(losses.fma(weights, previous), previous).value, total)

        self._emit_loop(accumulate_losses)
        out = builder.inttoptr(self.out, POINTER)
        tile_sum = builder.fpext(self.zeros.wrap(builder.load(total)).sum(), double)
        builder.store(builder.fadd(builder.load(out, typ=double), tile_sum), out)

    def emit_load(self, source: str, layout: str) -> None:
        """out = the numbers of type `source` that start at `a` and lie `b` bytes apart."""
        builder, (start, stride), element = self.builder, self.arguments[:2], FLOATS[source]
        if layout == "repeated":
            first = self.zeros.splat(builder.load(builder.inttoptr(start, POINTER), typ=element, align=1))

        def copy_vector(row: Any, mask: SimdVector) -> None:
            if layout == "repeated":
                values = first
            elif layout == "contiguous":
                values = mask.load(self._compute_address(start, row, source), element)
            else:
                offsets = (self.lane_indices + mask.splat(row)) * mask.splat(stride)
                values = mask.gather(offsets + mask.splat(start), element)
            self._store_vector(
                row, mask, values.cast("fpext" if source == "float32" else "fptrunc", FLOATS[self.precision])
            )

        self._emit_loop(copy_vector)

    def finalize(self) -> str:
        self.builder.ret_void()
        return str(self.module)

    def _emit_loop(self, body: Callable[[Any, SimdVector], None]) -> None:
        """Emit `body` for each full vector, then for the remaining rows under a mask."""
        builder, lane_count = self.builder, self.zeros.lane_count
        full_vector_rows = builder.and_(self.row_count, INDEX(-lane_count))
        previous, header = builder.block, builder.append_basic_block()
        builder.branch(header)
        builder.position_at_end(header)
        row = builder.phi(INDEX)
        row.add_incoming(INDEX(0), previous)
        with builder.if_then(builder.icmp_signed("<", row, full_vector_rows)):
            body(row, self.zeros.wrap(ir.VectorType(ir.IntType(1), lane_count)([1] * lane_count)))
            row.add_incoming(builder.add(row, INDEX(lane_count)), builder.block)
            builder.branch(header)
        with builder.if_then(builder.icmp_signed("<", full_vector_rows, self.row_count)):
            body(full_vector_rows, self.lane_indices < self.zeros.splat(builder.sub(self.row_count, full_vector_rows)))

    def _emit_program(self, program: Program, row: Any, mask: SimdVector) -> SimdVector:
        for primitive, _ in program.steps:
            require(primitive in PRIMITIVES, f"backend=numba cannot compile xp.{primitive}; backend=numpy can run it.")
        inputs = [self._load_vector(start, row, mask) for start in self.arguments[: program.input_count]]
        return program.run(PRIMITIVES, self.zeros.broadcast, inputs)[0]

    def _load_vector(self, start: Any, row: Any, mask: SimdVector) -> SimdVector:
        return mask.load(self._compute_address(start, row, self.precision), FLOATS[self.precision])

    def _store_vector(self, row: Any, mask: SimdVector, values: SimdVector) -> None:
        mask.store(self._compute_address(self.out, row, self.precision), values)

    def _compute_address(self, start: Any, row: Any, precision: str) -> Any:
        return self.builder.add(start, self.builder.mul(row, INDEX(_get_itemsize(precision))))


def _get_itemsize(precision: str) -> int:
    return np.dtype(precision).itemsize
