"""Evaluate a short table with one array call per height and operator, and cache node values across populations."""

import math
from collections.abc import Iterable

import numpy as np

from vgp.arrays import Array, Floats, Ints
from vgp.evaluation.context import ExecutionContext
from vgp.evaluation.objective import Objective
from vgp.evaluation.schedule import build_batched_schedule
from vgp.expressions import Store
from vgp.operators import ARITY, CONSTANT, VARIABLE
from vgp.operators.losses import LossFunction

_CAPACITY_FACTOR = 4  # the capacity is this many times the largest number of nodes computed at once


class NodeValueCache:
    """A ring buffer with one row of `matrix` per node.

    New nodes get consecutive rows in schedule order, so results are written as slices: the array API has no scatter.
    """

    def __init__(self, context: ExecutionContext, X: Array, reused: bool) -> None:
        self.context, self.X, self.reused = context, X, reused
        self.max_capacity = context.backend.cache_bytes // max(1, X.shape[0] * context.itemsize)
        self.matrix = context.empty(0, X.shape[0])
        self._store: Store | None = None
        self._write_offset = 0  # offsets only grow; the row of an offset is that modulo the capacity
        self._node_offsets: Ints = np.empty(0, np.intp)
        self._last_miss_count = 0

    def compute_rows(self, store: Store, roots: Ints) -> Ints | None:
        """Return the rows of `matrix` that hold these trees until the next call, or None if they cannot fit."""
        self._attach_store(store)
        capacity = self.matrix.shape[0]
        # Rows that the new nodes are expected to overwrite count as evicted. If they would overwrite more, reset.
        min_offset = max(0, self._write_offset + 2 * self._last_miss_count - capacity)
        misses = store.find_reachable_nodes(roots, lambda nodes: self._node_offsets[nodes] < min_offset)
        fits_before_end = self._write_offset % max(capacity, 1) + len(misses) <= capacity
        start = self._write_offset if fits_before_end else self._get_wraparound_offset()
        if len(misses) > capacity or start + len(misses) - capacity > min_offset:
            misses = store.find_reachable_nodes(roots) if self._write_offset else misses
            if len(misses) > self.max_capacity:
                return None
            self._reset_cache(len(misses))
            capacity, start = self.matrix.shape[0], 0
        self._last_miss_count = min(len(misses), capacity // _CAPACITY_FACTOR)
        self._compute_nodes(store, misses, start)
        return self._node_offsets[roots] % max(capacity, 1)

    def compute_mean_losses(self, rows: Ints, function: LossFunction, objective: Objective) -> Floats:
        """Return the weighted mean of `function(xp, values, target)` for each of these `rows` of `matrix`."""
        context, backend, xp = self.context, self.context.backend, self.context.xp
        kernel, (target, weights) = backend.build_kernel(function, 2, context.dtype), context.get_targets(objective)
        batch_size = max(1, backend.batch_bytes // (target.shape[0] * context.itemsize))
        indices, losses, means = backend.asarray(rows), context.empty(min(batch_size, len(rows)), target.shape[0]), []
        for start in range(0, len(rows), batch_size):
            stop = min(start + batch_size, len(rows))
            kernel(backend.take(self.matrix, indices[start:stop]), target, batch := losses[: stop - start, :])
            means.append(xp.vecdot(batch, weights))
        return context.to_host(xp.concat(means))

    def _get_wraparound_offset(self) -> int:
        capacity: int = max(self.matrix.shape[0], 1)
        return -(-self._write_offset // capacity) * capacity

    def _attach_store(self, store: Store) -> None:
        if store is not self._store:
            self._store, self._node_offsets = store, self._node_offsets[:0]
        if len(self._node_offsets) < store.node_count:
            padding = np.full(2 * store.node_count - len(self._node_offsets), -1)
            self._node_offsets = np.concatenate((self._node_offsets, padding))

    def _reset_cache(self, node_count: int) -> None:
        self._node_offsets[:] = -1
        self._write_offset = 0
        capacity = min(self.max_capacity, node_count * _CAPACITY_FACTOR if self.reused else node_count)
        if capacity > self.matrix.shape[0]:
            self.matrix = None  # freed first, to stay within `cache_bytes`
            self.matrix = self.context.empty(capacity, self.X.shape[0])

    def _compute_nodes(self, store: Store, nodes: Ints, start: int) -> None:
        order, batches = build_batched_schedule(store.height[nodes], store.code[nodes])
        context, nodes, capacity = self.context, nodes[order], max(self.matrix.shape[0], 1)
        self._write_offset = start + len(nodes)
        self._node_offsets[nodes] = np.arange(start, self._write_offset)
        out = self.matrix[start % capacity : start % capacity + len(nodes), :]
        self._store = None  # an interrupt from here on invalidates the cache
        for code, first, stop in batches[:2]:
            if code == VARIABLE:
                out[first:stop, :] = context.xp.take(self.X, context.backend.asarray(nodes[first:stop] - 1), axis=1).T
            elif code == CONSTANT:
                out[first:stop, :] = context.to_device(store.value[nodes[first:stop], None])
        left, right = (self._node_offsets[children[nodes]] % capacity for children in (store.left, store.right))
        run_batches(context, [batch for batch in batches if batch[0] > CONSTANT], self.matrix, left, right, out)
        self._store = store


def run_batches(
    context: ExecutionContext,
    batches: Iterable[tuple[int, int, int]],
    values: Array,
    left: Ints,
    right: Ints,
    out: Array,
) -> None:
    """For each (code, start, stop), apply the operator to the rows `left` and `right` of `values`, writing to `out`."""
    backend, take = context.backend, context.backend.take
    row_bytes = max(1, math.prod(values.shape[1:]) * context.itemsize)
    max_gathered_rows, has_long_rows = max(1, backend.batch_bytes // row_bytes), row_bytes >= backend.long_row_bytes
    device_left, device_right = backend.asarray(left), backend.asarray(right)
    for code, first, stop in batches:
        kernel, is_binary = context.get_kernel(code), ARITY[code] == 2
        if has_long_rows or stop - first == 1:
            for row in range(first, stop):
                if is_binary:
                    kernel(values[left.item(row), ...], values[right.item(row), ...], out[row, ...])
                else:
                    kernel(values[left.item(row), ...], out[row, ...])
            continue
        for start in range(first, stop, max_gathered_rows):
            rows = slice(start, min(start + max_gathered_rows, stop))
            if is_binary:
                kernel(take(values, device_left[rows]), take(values, device_right[rows]), out[rows, ...])
            else:
                kernel(take(values, device_left[rows]), out[rows, ...])
