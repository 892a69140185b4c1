"""A tape that scores many constant vectors for each tree at once, such as the members of an evolution strategy."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from vgp.arrays import Array, Floats
from vgp.evaluation.array_api.cache import run_batches
from vgp.evaluation.array_api.tape import ReverseModeTape
from vgp.evaluation.evaluator import Tape
from vgp.evaluation.objective import Objective
from vgp.operators import ARITY

type Scorer = Callable[[Floats], Floats]  # from (parameters, vectors) to mean losses of shape (trees, vectors)
# From (parameters, vectors, 1) to the indices of some trees, their predictions, and a buffer for their losses.
type _Predictor = Callable[[Array], Iterator[tuple[int | slice, Array, Array]]]


class BatchedTape(ReverseModeTape, Tape):
    _cached_scorer: tuple[tuple[Objective, int], Scorer] | None = None  # keyed by objective and vector count

    @np.errstate(all="ignore")
    def compute_losses(self, constants: Floats, objective: Objective) -> Floats:
        if len(constants) != len(self.constants) or len(objective.target) != self.row_count:
            raise ValueError(f"The tape has {len(self.constants)} parameters and {self.row_count} rows.")
        key = objective, constants.shape[1]
        if self._cached_scorer is None or self._cached_scorer[0] != key:
            self._cached_scorer = key, self._build_scorer(*key)
        return objective.convert_means_to_losses(self._cached_scorer[1](constants))

    def _build_scorer(self, objective: Objective, vector_count: int) -> Scorer:
        """The scorer must not refer to `self`, since that cycle would delay freeing the tape's buffers."""
        context, backend, tree_count = self.context, self.context.backend, len(self.layout.roots)
        row_bytes = self.row_count * context.itemsize
        if vector_count * row_bytes >= backend.long_row_bytes:
            build_predictor, batch_size = self._build_per_tree_predictor, max(1, backend.batch_bytes // row_bytes)
        else:
            build_predictor = self._build_all_trees_predictor
            batch_size = max(1, backend.cache_bytes // 4 // (row_bytes * self._values.shape[0]))
        batches = [slice(start, min(start + batch_size, vector_count)) for start in range(0, vector_count, batch_size)]
        predictors = {size: build_predictor(size) for size in {batch.stop - batch.start for batch in batches}}
        loss_kernel = backend.build_kernel(objective.loss.function, 2, context.dtype)
        target, weights = context.get_targets(objective)

        def score_constants(constants: Floats) -> Floats:
            parameters, means = context.to_device(constants[..., None]), context.empty(tree_count, vector_count)
            for batch in batches:
                for trees, predictions, losses in predictors[batch.stop - batch.start](parameters[:, batch, :]):
                    context.poll()
                    loss_kernel(predictions, target, losses)
                    means[trees, batch] = losses @ weights
            return context.to_host(means)

        return score_constants

    def _build_all_trees_predictor(self, vector_count: int) -> _Predictor:
        """For few vectors x rows: one array call for each batch of nodes, over all trees and vectors."""
        context, schedule, (left, right) = self.context, self._schedule, self._schedule.child_rows
        values = context.empty(self._values.shape[0], vector_count, self.row_count)
        values[: schedule.parameter_rows.start, ...] = self._values[: schedule.parameter_rows.start, None, :]
        parameter_values, operation_values = values[schedule.parameter_rows, ...], values[schedule.operation_rows, ...]
        root_rows = context.backend.asarray(schedule.root_rows)

        def predict_trees(parameters: Array) -> Iterator[tuple[int | slice, Array, Array]]:
            parameter_values[...] = parameters
            run_batches(context, schedule.batches, values, left, right, operation_values)
            predictions = context.backend.take(values, root_rows)
            yield slice(None), predictions, context.xp.empty_like(predictions)

        return predict_trees

    def _build_per_tree_predictor(self, vector_count: int) -> _Predictor:
        """For many vectors x rows: one array call for each node, which broadcasts constants and fixed subtrees."""
        context, schedule = self.context, self._schedule
        parameter_values = context.empty(len(self.constants), vector_count, 1)
        losses = context.empty(vector_count, self.row_count)
        values = [self._values[row : row + 1, :] for row in range(schedule.parameter_rows.start)]
        values += [parameter_values[row, ...] for row in range(len(self.constants))] + [None] * len(schedule.codes)
        free_buffers: dict[int, list[Array]] = {1: [], self.row_count: []}  # by width; the trees share them
        trees = []
        for root, steps in zip(schedule.root_rows.tolist(), self._group_steps_by_tree(), strict=True):
            calls = []
            for code, row, *children in steps:
                arguments = [values[child] for child in children]
                width = max(argument.shape[1] for argument in arguments)
                values[row] = free_buffers[width].pop() if free_buffers[width] else context.empty(vector_count, width)
                calls.append(partial(context.get_kernel(code), *arguments, values[row]))
                for dead_row in [*children, root] if row == root else children:
                    if dead_row >= schedule.operation_rows.start:
                        free_buffers[values[dead_row].shape[1]].append(values[dead_row])
            trees.append((calls, context.xp.broadcast_to(values[root], losses.shape)))

        def predict_trees(parameters: Array) -> Iterator[tuple[int | slice, Array, Array]]:
            parameter_values[...] = parameters
            for tree, (calls, predictions) in enumerate(trees):
                for call in calls:
                    call()
                yield tree, predictions, losses

        return predict_trees

    def _group_steps_by_tree(self) -> list[list[list[int]]]:
        """Return each tree's operations, children first, as (code, row, *child_rows)."""
        schedule = self._schedule
        steps: list[list[list[int]]] = [[] for _ in schedule.root_rows]
        rows = np.arange(schedule.operation_rows.start, schedule.operation_rows.stop)
        table = np.column_stack((schedule.operation_trees, schedule.codes, rows, *schedule.child_rows))
        for tree, *step in table.tolist():
            steps[tree].append(step[: 2 + ARITY[step[0]]])
        return steps
