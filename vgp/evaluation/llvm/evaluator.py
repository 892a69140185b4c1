"""The LLVM implementation of `Evaluator`. Its tile interpreter reads the table in place, in any layout."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vgp.arrays import Array, Floats
from vgp.evaluation.array_api.evaluator import ArrayEvaluator
from vgp.evaluation.array_api.tiles import TileExecutor
from vgp.evaluation.context import ExecutionContext
from vgp.evaluation.llvm import interpreters, kernels
from vgp.evaluation.llvm.interpreters import StridedOperand
from vgp.evaluation.llvm.tape import LlvmTape
from vgp.evaluation.numpy_backend import CACHE_LINE, allocate_aligned
from vgp.evaluation.objective import Objective
from vgp.evaluation.schedule import SequentialSchedule
from vgp.expressions import Store
from vgp.operators.losses import LossFunction

_TILES_PER_TASK = 8
_NO_OPERAND = (0, 0, 0)


class LlvmTileExecutor(TileExecutor):
    def __init__(self, context: ExecutionContext, X: Array) -> None:
        super().__init__(context, _to_native_floats(X))
        self._table = self._build_operand(self.X)
        self._broadcast_kernel = kernels.get_load_kernel("float64", "repeated", context.precision)
        self._task_starts = range(0, len(self.X), _TILES_PER_TASK * context.backend.tile_rows)

    def _get_max_tile_rows(self) -> int:
        return self.context.backend.tile_rows * 8 // self.context.itemsize  # the same bytes in either precision

    def write_values(self, store: Store, schedule: SequentialSchedule, output: Array) -> None:
        precision, run_task = self.context.precision, self._bind_task(store, schedule, _NO_OPERAND, _NO_OPERAND)
        out = kernels.get_load_kernel(precision, "contiguous", precision), output.ctypes.data, output.itemsize
        list(self.context.map(lambda start: run_task(start, out, output.strides[0]), self._task_starts))

    def compute_mean_losses(
        self, store: Store, schedule: SequentialSchedule, function: LossFunction, objective: Objective
    ) -> Floats:
        target, weights = _to_native_floats(objective.target), _to_native_floats(objective.weights)
        if not len(target) == len(weights) == len(self.X):  # the kernels would read out of bounds
            raise ValueError(f"The objective has {len(target)} rows, and the table has {len(self.X)}.")
        reduction_kernel = kernels.get_reduction_kernel(function, self.context.precision)
        run_task = self._bind_task(store, schedule, self._build_operand(target), self._build_operand(weights))

        def sum_task_losses(start: int) -> Floats:
            sums = np.zeros(len(schedule.representatives))
            run_task(start, (reduction_kernel, sums.ctypes.data, 0), sums.itemsize)
            return sums

        return sum(self.context.map(sum_task_losses, self._task_starts), np.zeros(len(schedule.representatives)))

    def _build_operand(self, array: NDArray[Any]) -> StridedOperand:
        return kernels.get_array_load_kernel(array, self.context.precision), array.ctypes.data, array.strides[0]

    def _bind_task(
        self, store: Store, schedule: SequentialSchedule, target: StridedOperand, weights: StridedOperand
    ) -> Callable[[int, StridedOperand, int], None]:
        if store.variable_count > self.X.shape[1]:
            raise ValueError(f"The trees have {store.variable_count} variables, and the table has {self.X.shape[1]}.")
        context, codes, task_rows = self.context, store.code[schedule.steps[0]], self._task_starts.step
        program = len(codes), schedule.steps, codes, kernels.get_operator_kernels(codes, context.precision)
        inputs = (self._broadcast_kernel, store.value.ctypes.data), self._table, self.X.strides[1], target, weights
        # An odd number of cache lines, so that the slots do not map to the same cache sets.
        slot_bytes = (-(-self.tile_rows * context.itemsize // CACHE_LINE) | 1) * CACHE_LINE

        def run_task(start: int, out: StridedOperand, tree_stride: int) -> None:
            context.poll()
            memory = allocate_aligned((schedule.slot_count + 2, slot_bytes), np.uint8)
            slots = memory.ctypes.data + 2 * slot_bytes, slot_bytes
            rows = start, min(start + task_rows, len(self.X)), self.tile_rows
            interpreters.run_tiles(*program, *inputs, out, tree_stride, *slots, *rows)

        return run_task


class LlvmEvaluator(ArrayEvaluator):
    executor_type, tape_type = LlvmTileExecutor, LlvmTape


def _to_native_floats(array: Array) -> NDArray[Any]:
    return np.asarray(array, None if array.dtype in (np.float32, np.float64) else np.float64)
