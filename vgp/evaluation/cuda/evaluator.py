"""The CUDA implementation of `Evaluator`."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from vgp.arrays import Array, Floats, Ints
from vgp.evaluation.context import ExecutionContext
from vgp.evaluation.cuda.backend import CudaBackend
from vgp.evaluation.cuda.programs import CompiledTrees, compile_trees, plan_sharing
from vgp.evaluation.cuda.tape import CudaTape
from vgp.evaluation.cuda.tiles import TileRunner
from vgp.evaluation.evaluator import Evaluator
from vgp.evaluation.objective import Objective
from vgp.evaluation.parameters import ParameterLayout
from vgp.expressions import Store
from vgp.operators.losses import LossFunction

_MAX_BATCH_NODES = 1 << 23  # an instruction takes 16 bytes
_VARIABLE_COST = 10  # of loading a variable into a tile, in node evaluations


class CudaEvaluator(Evaluator):
    """Uploads only the roots and the new nodes, and downloads only the losses."""

    max_tape_nodes = 1 << 21  # the fused kernels of a tape hold no values

    def __init__(self, context: ExecutionContext, backend: CudaBackend, X: Array) -> None:
        self.context, self.X, self.row_count = context, X, X.shape[0]
        self._backend, self._runner = backend, TileRunner(context, backend, X)

    def compute_values(self, store: Store, roots: Ints) -> Array:
        values = self.context.empty(len(roots), self.row_count)
        for batch, trees in self._compile_batches(store, roots, self._benefits_from_sharing(store, roots)):
            self._runner.write_values(trees, values[batch])
        return values

    def compute_mean_losses(self, store: Store, roots: Ints, function: LossFunction, objective: Objective) -> Floats:
        inverse: Ints | slice = slice(None)
        if shares := self._benefits_from_sharing(store, roots):
            roots, inverse = np.unique(roots, return_inverse=True)
        means = np.empty(len(roots))
        for batch, trees in self._compile_batches(store, roots, shares):
            means[batch] = self._runner.compute_mean_losses(trees, function, objective)[:, 0]
        return means[inverse]

    def build_tape(self, store: Store, roots: Ints) -> CudaTape:
        self._check_variables(store)
        return CudaTape(self._runner, ParameterLayout(store, roots), partial(self.compute_values, store))

    def _benefits_from_sharing(self, store: Store, roots: Ints) -> bool:
        node_count = int(store.size[roots].sum()) + _VARIABLE_COST * store.variable_count
        return bool(node_count * self.row_count >= self._backend.min_sharing_work)

    def _compile_batches(self, store: Store, roots: Ints, shares: bool) -> Iterator[tuple[slice, CompiledTrees]]:
        self._check_variables(store)
        ends, start = store.size[roots].cumsum(), 0
        while start < len(roots):
            batch = slice(start, int(ends.searchsorted(ends[start] + _MAX_BATCH_NODES)))
            plan = plan_sharing(store, roots[batch]) if shares else None
            yield batch, compile_trees(self._backend, self.context.precision, store, roots[batch], plan)
            start = batch.stop

    def _check_variables(self, store: Store) -> None:
        if store.variable_count > self.X.shape[1]:  # the kernels would read out of bounds
            raise ValueError(f"The trees have {store.variable_count} variables, and the table has {self.X.shape[1]}.")
