"""Trees as functions of their constants: bound once, then evaluated and differentiated for any values of them."""

from collections.abc import Callable
from functools import cache, cached_property

import numpy as np

from vgp.arrays import Array, Floats, Ints, Mask, Namespace
from vgp.evaluation.array_api.cache import run_batches
from vgp.evaluation.context import ExecutionContext
from vgp.evaluation.parameters import ParameterLayout
from vgp.evaluation.schedule import build_batched_schedule
from vgp.expressions import NULL_NODE
from vgp.operators import OPERATORS, Operator
from vgp.operators.tracing import trace_function

_ZERO_ROW, _ONE_ROW = 0, 1  # of the adjoints


class TapeSchedule:
    """The row of each node in a tape's matrices, and the batches of operations that depend on a parameter.

    The value matrix has a row of zeros, the subtrees without constants, the parameters, then the operations in batch
    order. The adjoint matrix has rows of zeros and ones, then what each operation passes to its left and right child.
    """

    def __init__(self, layout: ParameterLayout) -> None:
        store, nodes, parameters, root_count = layout.store, layout.nodes, layout.parameters, len(layout.roots)
        operations = np.concatenate([parameters[:0], *(level.parents for level in layout.levels)])
        heights = np.arange(len(layout.levels), 0, -1).repeat([len(level.parents) for level in layout.levels])
        order, self.batches = build_batched_schedule(heights, store.code[nodes[operations]])
        operations, children = operations[order], (root_count + 2 * order, root_count + 2 * order + 1)
        self.codes, self.operation_trees = store.code[nodes[operations]], layout.node_trees[operations]
        is_fixed = ~store.has_constants[nodes] & (nodes != NULL_NODE)
        self.fixed_nodes, fixed_indices = np.unique(nodes[is_fixed], return_inverse=True)

        self.parameter_rows = slice(1 + len(self.fixed_nodes), 1 + len(self.fixed_nodes) + len(parameters))
        self.operation_rows = slice(self.parameter_rows.stop, self.parameter_rows.stop + len(operations))
        rows = np.zeros(len(nodes), np.intp)
        rows[is_fixed] = 1 + fixed_indices
        rows[np.concatenate((parameters, operations))] = np.arange(self.parameter_rows.start, self.operation_rows.stop)
        self.child_rows, self.root_rows = [rows[child] for child in children], rows[:root_count]

        adjoint_rows = np.full(len(nodes), _ONE_ROW)
        adjoint_rows[np.concatenate(children)] = 2 + np.arange(2 * len(operations))
        self.operation_adjoint_rows = adjoint_rows[operations]
        self.parameter_adjoint_rows = np.append(adjoint_rows[parameters], _ZERO_ROW)


class ReverseModeTape:
    """Reverse-mode differentiation of a batch of trees by their constants.

    A NULL_NODE root has the value zero, which pads a batch. Values and Jacobians take nodes x rows of memory, so
    callers pass a sample of a large table. `compute_fixed_values(nodes)` evaluates the subtrees without constants.
    """

    def __init__(
        self,
        context: ExecutionContext,
        layout: ParameterLayout,
        row_count: int,
        compute_fixed_values: Callable[[Ints], Array],
    ) -> None:
        self.context, self.layout, self.row_count = context, layout, row_count
        self._compute_fixed_values = compute_fixed_values
        self.constants: Floats = layout.store.value[layout.nodes[layout.parameters]]  # as they are in the store
        self.is_trainable: Mask = layout.store.is_trainable[layout.nodes[layout.parameters]]
        self.tree_indices: Ints = layout.node_trees[layout.parameters]  # the tree of each constant

    @np.errstate(all="ignore")
    def compute_values(self, constants: Floats | Array) -> Array:
        """Return the values with shape (trees, rows) for these constants, which may have a column for each row."""
        columns = constants[:, None] if constants.ndim == 1 else constants
        self._values[self._schedule.parameter_rows, :] = self.context.to_device(columns)
        self._run_forward()
        return self.context.take_rows(self._values, self._schedule.root_rows)

    @np.errstate(all="ignore")
    def compute_jacobian(self, parameters: Ints) -> Array:
        """Return the derivative of each parameter's tree at the constants last evaluated. Index -1 gives zeros."""
        self._run_backward()
        return self.context.take_rows(self._adjoints, self._schedule.parameter_adjoint_rows[parameters])

    def build_roots(self, constants: Floats, is_trainable: Mask | bool = False) -> Ints:
        """Add the trees with these constants and trainable flags to the store, and return their roots."""
        return self.layout.build_roots(constants, is_trainable)

    @cached_property
    def _schedule(self) -> TapeSchedule:
        return TapeSchedule(self.layout)

    @cached_property
    def _values(self) -> Array:
        schedule = self._schedule
        values = self.context.empty(schedule.operation_rows.stop, self.row_count)
        values[0, :], values[1 : schedule.parameter_rows.start, :] = 0, self._compute_fixed_values(schedule.fixed_nodes)
        return values

    @cached_property
    def _adjoints(self) -> Array:
        adjoints = self.context.empty(2 + 2 * len(self._schedule.codes), self.row_count)
        adjoints[_ZERO_ROW, :], adjoints[_ONE_ROW, :] = 0, 1
        return adjoints

    def _run_forward(self) -> None:
        schedule, values = self._schedule, self._values
        left, right = schedule.child_rows
        run_batches(self.context, schedule.batches, values, left, right, values[schedule.operation_rows, :])

    def _run_backward(self) -> None:
        schedule, backend, dtype = self._schedule, self.context.backend, self.context.dtype
        results = self._values[schedule.operation_rows, :]
        first_parameter = schedule.parameter_rows.start
        varying_counts = [np.cumsum([0, *(rows >= first_parameter)]).tolist() for rows in schedule.child_rows]
        adjoint_rows, *child_rows = map(backend.asarray, (schedule.operation_adjoint_rows, *schedule.child_rows))
        for code, start, stop in reversed(schedule.batches):
            operator = OPERATORS[code]
            adjoint = backend.take(self._adjoints, adjoint_rows[start:stop])
            arguments = [
                backend.take(self._values, rows[start:stop]) if is_read else adjoint
                for rows, is_read in zip(child_rows, _find_arguments_read_by_partials(operator), strict=False)
            ]
            for side in range(operator.arity):
                if varying_counts[side][stop] > varying_counts[side][start]:
                    kernel = backend.build_kernel(build_chain_rule(operator, side), operator.arity + 2, dtype)
                    child_adjoints = self._adjoints[2 + side * len(schedule.codes) :, :]
                    kernel(adjoint, *arguments, results[start:stop, :], child_adjoints[start:stop, :])


@cache
def build_chain_rule(operator: Operator, side: int) -> Callable[..., Array]:
    """Return the function (xp, adjoint, *arguments, result) that gives the adjoint of argument number `side`."""

    def compute_child_adjoint(xp: Namespace, adjoint: Array, *arguments_and_result: Array) -> Array:
        return adjoint * operator.partials(xp, *arguments_and_result)[side]

    return compute_child_adjoint


@cache
def _find_arguments_read_by_partials(operator: Operator) -> list[bool]:
    read_counts = trace_function(operator.partials, operator.arity + 1).count_reads()
    return [side in read_counts for side in range(operator.arity)]
