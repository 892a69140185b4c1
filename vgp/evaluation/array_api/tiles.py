"""Evaluate a long table by running a whole schedule on one tile of rows at a time, which keeps values in cache."""

import math
from collections.abc import Callable, Iterator
from threading import local

import numpy as np

from vgp.arrays import Array, Floats
from vgp.evaluation.context import ExecutionContext, limit_blas_threads
from vgp.evaluation.objective import Objective
from vgp.evaluation.schedule import SequentialSchedule
from vgp.expressions import Store
from vgp.operators import ARITY, CONSTANT, VARIABLE
from vgp.operators.losses import LossFunction

type TileResults = Iterator[tuple[int, Array]]  # each tree's index and its values, which are valid until the next one


class TileExecutor:
    """Runs sequential schedules on one table. Of equal trees, only the schedule's representative gets a result."""

    def __init__(self, context: ExecutionContext, X: Array) -> None:
        self.context, self.X = context, X
        # Tiles have equal length, so that threads finish together, and consist of whole cache lines.
        row_count, max_rows = max(1, X.shape[0]), self._get_max_tile_rows()
        self.tile_rows: int = min(max_rows, 32 * math.ceil(row_count / math.ceil(row_count / max_rows) / 32))

    def _get_max_tile_rows(self) -> int:
        return self.context.backend.tile_rows

    def write_values(self, store: Store, schedule: SequentialSchedule, output: Array) -> None:
        def write_tile(tile: slice, results: TileResults) -> None:
            for tree, values in results:
                output[tree, tile] = values

        list(self._map_tiles(store, schedule, write_tile))

    def compute_mean_losses(
        self, store: Store, schedule: SequentialSchedule, function: LossFunction, objective: Objective
    ) -> Floats:
        context, backend, xp = self.context, self.context.backend, self.context.xp
        kernel = backend.build_kernel(function, 2, context.dtype)
        sum_dtype = backend.get_dtype(context.host_dtype.type.__name__)

        def sum_tile_losses(tile: slice, results: TileResults) -> Array:
            target, weights = context.get_targets(objective, tile)
            losses = context.empty(target.shape[0])
            sums = xp.zeros(len(schedule.representatives), dtype=sum_dtype, device=backend.device)
            for tree, values in results:
                kernel(values, target, losses)
                sums[tree] = xp.vecdot(losses, weights)
            return sums

        return context.to_host(sum(self._map_tiles(store, schedule, sum_tile_losses)))

    def _map_tiles[T](
        self, store: Store, schedule: SequentialSchedule, consume: Callable[[slice, TileResults], T]
    ) -> Iterator[T]:
        context, X, nodes = self.context, self.X, schedule.steps[0]
        codes, is_constant = store.code[nodes], store.code[nodes] == CONSTANT
        constants = context.to_device(store.value[nodes[is_constant]])
        leaf_indices = np.where(is_constant, np.cumsum(is_constant), nodes) - 1  # into the constants or the columns
        steps = np.vstack((codes, ARITY[codes], leaf_indices, schedule.steps[1:])).T.tolist()
        kernels = {code: context.get_kernel(code) for code in set(codes.tolist()) - {VARIABLE, CONSTANT}}
        thread_state = local()

        def run_schedule(tile: slice) -> TileResults:
            if not hasattr(thread_state, "matrix"):
                thread_state.matrix = context.empty(schedule.slot_count, self.tile_rows)
            slots = [thread_state.matrix[slot, : tile.stop - tile.start] for slot in range(schedule.slot_count)]
            for code, arity, leaf_index, slot, left, right, tree in steps:
                if arity == 2:
                    kernels[code](slots[left], slots[right], slots[slot])
                elif arity == 1:
                    kernels[code](slots[left], slots[slot])
                else:
                    slots[slot][...] = X[tile, leaf_index] if code == VARIABLE else constants[leaf_index]
                if tree >= 0:
                    context.poll()
                    yield tree, slots[slot]

        def run_tile(start: int) -> T:
            tile = slice(start, min(start + self.tile_rows, X.shape[0]))
            with np.errstate(all="ignore"):  # the error state is per thread
                return consume(tile, run_schedule(tile))

        with limit_blas_threads():
            yield from context.map(run_tile, range(0, X.shape[0], self.tile_rows))
