"""The array API implementation of `Evaluator`. It computes each distinct subtree once."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from vgp.arrays import Array, Floats, Ints
from vgp.evaluation.array_api.batched_tape import BatchedTape
from vgp.evaluation.array_api.cache import NodeValueCache
from vgp.evaluation.array_api.tiles import TileExecutor
from vgp.evaluation.backend import to_host
from vgp.evaluation.context import ExecutionContext
from vgp.evaluation.evaluator import Evaluator
from vgp.evaluation.objective import Objective
from vgp.evaluation.parameters import ParameterLayout
from vgp.evaluation.schedule import SequentialSchedule, build_sequential_schedule
from vgp.expressions import Store
from vgp.operators.losses import LossFunction

_MAX_TAPE_NODES, _MAX_TAPE_VALUES = 4096, 1 << 22
_MAX_SCHEDULE_TREES = 4096  # bounds the size of a schedule and the time between polls


class ArrayEvaluator(Evaluator):
    """Uses a `NodeValueCache` if the table fits one tile, and a `TileExecutor` otherwise."""

    executor_type: type[TileExecutor] = TileExecutor
    tape_type: type[BatchedTape] = BatchedTape

    @np.errstate(all="ignore")
    def __init__(self, context: ExecutionContext, X: Array, reused: bool = True) -> None:
        """`reused` says that related populations will follow, so that values are cached on long rows too."""
        backend = context.backend
        self.context, self.X, self.row_count = context, X, X.shape[0]
        self.max_tape_nodes = max(1, min(_MAX_TAPE_NODES, _MAX_TAPE_VALUES // max(1, self.row_count)))
        table = to_host(X) if backend.is_host else context.to_device(X)
        self._has_long_rows = self.row_count * context.itemsize >= backend.long_row_bytes
        caches = backend.caches_values and self.row_count <= backend.tile_rows and (reused or not self._has_long_rows)
        self._cache = NodeValueCache(context, table, reused) if caches else None
        self._executor = self.executor_type(context, table)

    @np.errstate(all="ignore")
    def compute_values(self, store: Store, roots: Ints) -> Array:
        if self._cache and (rows := self._cache.compute_rows(store, roots)) is not None:
            return self.context.take_rows(self._cache.matrix, rows)
        values = self.context.empty(len(roots), self.row_count)
        for batch, schedule in self._build_schedules(store, roots):
            self._executor.write_values(store, schedule, output := values[batch, :])
            representatives = schedule.representatives
            for duplicate in np.flatnonzero(representatives != np.arange(len(representatives))).tolist():
                output[duplicate, :] = output[representatives.item(duplicate), :]
        return values

    @np.errstate(all="ignore")
    def compute_mean_losses(self, store: Store, roots: Ints, function: LossFunction, objective: Objective) -> Floats:
        self.context.poll()
        if self._cache and len(roots):
            distinct, inverse = np.unique(roots, return_inverse=True)
            if (rows := self._cache.compute_rows(store, distinct)) is not None:
                return self._cache.compute_mean_losses(rows, function, objective)[inverse]
            if not self._has_long_rows and len(distinct) > 1:
                halves = np.array_split(distinct, 2)
                parts = [self.compute_mean_losses(store, half, function, objective) for half in halves]
                return np.concatenate(parts)[inverse]
        means = np.empty(len(roots), self.context.host_dtype)
        order = np.argsort(roots)  # trees that are adjacent in the store share the most subtrees
        for batch, schedule in self._build_schedules(store, roots[order]):
            batch_means = self._executor.compute_mean_losses(store, schedule, function, objective)
            means[order[batch]] = batch_means[schedule.representatives]
        return means

    def build_tape(self, store: Store, roots: Ints) -> BatchedTape:
        layout = ParameterLayout(store, roots)
        return self.tape_type(self.context, layout, self.row_count, partial(self.compute_values, store))

    def _build_schedules(self, store: Store, roots: Ints) -> Iterator[tuple[slice, SequentialSchedule]]:
        """Split `roots` into batches whose live values take at most a quarter of `cache_bytes`."""
        max_slots = self.context.backend.cache_bytes // 4 // (self._executor.tile_rows * self.context.itemsize)
        start, batch_size, scratch = 0, _MAX_SCHEDULE_TREES, np.zeros(store.node_count, np.intp)
        while start < len(roots):
            batch = slice(start, min(start + batch_size, len(roots)))
            schedule = build_sequential_schedule(store, roots[batch], scratch, self.context.backend.compiled_loops)
            if schedule.slot_count <= max_slots or batch.stop - start == 1:
                yield batch, schedule
                start = batch.stop
            else:
                batch_size = (batch.stop - start + 1) // 2
