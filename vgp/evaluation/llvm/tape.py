"""A tape whose sweeps are tables of kernel calls, built once and then run without Python."""

from functools import cached_property

import numpy as np

from vgp.arrays import Array, Floats, Ints
from vgp.evaluation.array_api.batched_tape import BatchedTape, Scorer
from vgp.evaluation.llvm import interpreters, kernels
from vgp.evaluation.objective import Objective
from vgp.operators import ARITY

_VALUES_PER_TASK = 1 << 24  # the work of a thread between polls


class LlvmTape(BatchedTape):
    def _run_forward(self) -> None:
        interpreters.run_calls(len(self._forward_calls), self._forward_calls, self.row_count)

    def _run_backward(self) -> None:
        interpreters.run_calls(len(self._backward_calls), self._backward_calls, self.row_count)

    @cached_property
    def _forward_calls(self) -> Ints:
        schedule = self._schedule
        calls = np.zeros((len(schedule.codes), 6), np.intp)
        calls[:, 0] = kernels.get_operator_kernels(schedule.codes, self.context.precision)
        rows = np.arange(schedule.operation_rows.start, schedule.operation_rows.stop), *schedule.child_rows
        calls[:, 1:4] = _get_row_addresses(self._values, np.array(rows)).T
        return calls

    @cached_property
    def _backward_calls(self) -> Ints:
        """From the roots down, one call for each child that depends on a parameter."""
        schedule = self._schedule
        operations, sides = np.nonzero(np.column_stack(schedule.child_rows) >= schedule.parameter_rows.start)
        operations, sides = operations[::-1], sides[::-1]
        codes, (result, left, right) = schedule.codes[operations], self._forward_calls[operations, 1:4].T
        chain_rules = np.empty(len(operations), np.intp)
        for side in (0, 1):
            is_side = sides == side
            chain_rules[is_side] = kernels.get_operator_kernels(codes[is_side], self.context.precision, side)
        rows = 2 + sides * len(schedule.codes) + operations, schedule.operation_adjoint_rows[operations]
        out, adjoint = _get_row_addresses(self._adjoints, np.array(rows))
        return np.column_stack((chain_rules, out, adjoint, left, np.where(ARITY[codes] == 2, right, result), result))

    def _build_scorer(self, objective: Objective, vector_count: int) -> Scorer:
        context, row_count, tree_count = self.context, self.row_count, len(self.layout.roots)
        parameters, means = np.empty((len(self.constants), vector_count)), np.empty((tree_count, vector_count))
        targets = np.array(context.get_targets(objective))
        reduction_kernel = kernels.get_reduction_kernel(objective.loss.function, context.precision)
        calls, offsets = self._build_scoring_calls(parameters, means, targets, reduction_kernel)
        trees_per_task = max(1, _VALUES_PER_TASK * tree_count // max(1, len(calls) * row_count * vector_count))

        def run_task(start: int, keep_alive: Array = targets) -> None:  # `calls` holds only addresses
            context.poll()
            bounds, tile_rows = offsets[start : start + trees_per_task + 1], context.backend.tile_rows
            interpreters.run_vectors(len(bounds) - 1, bounds, calls, vector_count, row_count, tile_rows)

        def score_constants(constants: Floats) -> Floats:
            parameters[...], means[...] = constants, 0
            list(context.map(run_task, range(0, tree_count, trees_per_task)))
            return means

        return score_constants

    def _build_scoring_calls(
        self, parameters: Floats, means: Floats, targets: Array, reduction_kernel: int
    ) -> tuple[Ints, Ints]:
        """Return the calls that load each tree's parameters, compute it and sum its loss, and each tree's offset."""
        schedule, itemsize = self._schedule, self.context.itemsize
        broadcast_kernel = kernels.get_load_kernel("float64", "repeated", self.context.precision)
        loads = _get_row_addresses(self._values[schedule.parameter_rows]), _get_row_addresses(parameters), 0, 0
        roots = _get_row_addresses(self._values, schedule.root_rows)
        reductions = _get_row_addresses(means), roots, *_get_row_addresses(targets)
        call_groups = (  # the tree, then the fields of a call in `run_vectors`
            (self.tree_indices, broadcast_kernel, *loads, itemsize, 0, 0, 0, 8),
            (schedule.operation_trees, *self._forward_calls.T[:5], itemsize, itemsize, itemsize, 0, 0),
            (np.arange(len(means)), reduction_kernel, *reductions, 0, itemsize, itemsize, 8, 0),
        )
        table = np.hstack([np.broadcast_arrays(*group) for group in call_groups])
        order = np.argsort(table[0], kind="stable")
        return table[1:].T.take(order, axis=0), np.searchsorted(table[0, order], np.arange(len(means) + 1))


def _get_row_addresses(matrix: Array, rows: Ints | None = None) -> Ints:
    addresses: Ints = matrix.ctypes.data + matrix.strides[0] * (np.arange(len(matrix)) if rows is None else rows)
    return addresses
