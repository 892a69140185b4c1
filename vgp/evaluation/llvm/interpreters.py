"""Loops over schedules. They only compute addresses and call kernels, so they serve any precision and operators."""

from vgp.arrays import Ints
from vgp.evaluation import schedule
from vgp.evaluation.llvm.native import NativeFunction, call_kernel
from vgp.expressions import descent, interning
from vgp.operators import CONSTANT, VARIABLE

type StridedOperand = tuple[int, int, int]  # a load kernel, an address, and the row stride in bytes

fill_schedule = NativeFunction(schedule.fill_schedule)
fill_path_steps = NativeFunction(descent.fill_steps, descent.find_child)
run_interning_program = NativeFunction(interning.run_program, interning.write_operations, interning.insert_node)


@NativeFunction
def run_tiles(
    count: int,
    steps: Ints,  # of a SequentialSchedule
    codes: Ints,
    kernels: Ints,
    constants: tuple[int, int],  # the broadcast kernel, and the address of `Store.value`
    table: StridedOperand,
    column_stride: int,
    target: StridedOperand,
    weights: StridedOperand,
    out: StridedOperand,  # its kernel gets a tree's values, the target and the weights
    tree_stride: int,
    slots: int,  # the address of slot 0; the two slots before it hold the target and the weights
    slot_bytes: int,
    start: int,
    stop: int,
    tile_rows: int,
) -> int:
    tile_target, tile_weights = slots - slot_bytes, slots - 2 * slot_bytes
    while start < stop:
        row_count = min(tile_rows, stop - start)
        if target[0]:
            call_kernel(target[0], row_count, tile_target, target[1] + start * target[2], target[2], 0, 0)
            call_kernel(weights[0], row_count, tile_weights, weights[1] + start * weights[2], weights[2], 0, 0)
        for step in range(count):
            node, slot, tree = steps[step], slots + steps[count + step] * slot_bytes, steps[4 * count + step]
            if codes[step] == VARIABLE:
                column = table[1] + start * table[2] + (node - 1) * column_stride
                call_kernel(table[0], row_count, slot, column, table[2], 0, 0)
            elif codes[step] == CONSTANT:
                call_kernel(constants[0], row_count, slot, constants[1] + 8 * node, 0, 0, 0)
            else:
                left, right = steps[2 * count + step] * slot_bytes, steps[3 * count + step] * slot_bytes
                call_kernel(kernels[step], row_count, slot, slots + left, slots + right, 0, 0)
            if tree >= 0:
                destination = out[1] + tree * tree_stride + start * out[2]
                call_kernel(out[0], row_count, destination, slot, tile_target, tile_weights, 0)
        start += row_count
    return 0


@NativeFunction
def run_calls(count: int, calls: Ints, row_count: int) -> int:
    """A row of `calls` is a kernel and its five addresses."""
    for i in range(0, 6 * count, 6):
        call_kernel(calls[i], row_count, calls[i + 1], calls[i + 2], calls[i + 3], calls[i + 4], calls[i + 5])
    return 0


@NativeFunction
def run_vectors(tree_count: int, offsets: Ints, calls: Ints, vector_count: int, row_count: int, tile_rows: int) -> int:
    """Run each tree's range of `calls` for every tile and constant vector.

    A row of `calls` is a kernel, the addresses `out`, `a`, `b` and `c`, the row strides of `out`, of `a`, and of `b`
    and `c`, and the vector strides of `out` and `a`.
    """
    for tree in range(tree_count):
        start = 0
        while start < row_count:
            length = min(tile_rows, row_count - start)
            for vector in range(vector_count):
                for i in range(10 * offsets[tree], 10 * offsets[tree + 1], 10):
                    out = calls[i + 1] + start * calls[i + 5] + vector * calls[i + 8]
                    a = calls[i + 2] + start * calls[i + 6] + vector * calls[i + 9]
                    row_offset = start * calls[i + 7]
                    call_kernel(calls[i], length, out, a, calls[i + 3] + row_offset, calls[i + 4] + row_offset, 0)
            start += length
    return 0
