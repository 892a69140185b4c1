"""Trees as functions of their constants: fused losses for many constant vectors, and fused Levenberg-Marquardt."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from vgp.arrays import Array, Floats, Ints
from vgp.evaluation.array_api.batched_tape import BatchedTape, Scorer
from vgp.evaluation.cuda.programs import LENGTH_FIELD, CompiledTrees, compile_trees, launch
from vgp.evaluation.cuda.source import WARP_SIZE, ArrayFunction, generate_source, pack_struct
from vgp.evaluation.cuda.tiles import TileRunner
from vgp.evaluation.objective import Objective
from vgp.evaluation.parameters import ParameterLayout

_MAX_SOLVER_WARPS = 1 << 14


class CudaTape(BatchedTape):
    """`compute_values` and `compute_jacobian`, which return whole matrices, run as array API code."""

    def __init__(
        self, runner: TileRunner, layout: ParameterLayout, compute_fixed_values: Callable[[Ints], Array]
    ) -> None:
        super().__init__(runner.context, layout, runner.row_count, compute_fixed_values)
        self._runner = runner

    def fit_constants(
        self, objective: Objective, curvature: ArrayFunction, options: Sequence[float]
    ) -> tuple[Floats, Floats]:
        """Run Levenberg-Marquardt on each tree, and return the constants and the mean losses.

        `curvature` takes (xp, prediction, target, mean_absolute_error), and `options` are the fields of Options in
        levenberg_marquardt.cu.
        """
        backend, context, trees, loss = self._runner.backend, self.context, self._trees, objective.loss
        source = generate_source("levenberg_marquardt.cu", context.precision, loss.function, loss.derivative, curvature)
        max_length, max_count = backend.to_host(trees.programs[:, LENGTH_FIELD:].max(axis=0)).tolist()
        row_scratch_size = (2 * max_length + max_count) * source.step_rows
        matrix_scratch_size = 2 * max_count * (max_count + 2)
        warp_bytes = row_scratch_size * context.itemsize + 8 * matrix_scratch_size
        warp_count = max(1, min(trees.tree_count, _MAX_SOLVER_WARPS, backend.tile_bytes // max(1, warp_bytes)))
        constants = backend.asarray(self.constants[self._program_order])
        mean_losses = backend.empty((trees.tree_count,), np.float64)
        arguments = (
            *(trees.programs, trees.tree_count, trees.instructions, self._runner.get_dataset(objective)),
            *(source.literals, pack_struct(list(options), np.float64), warp_count),
            *(context.empty(warp_count, row_scratch_size), row_scratch_size),
            *(backend.empty((warp_count, matrix_scratch_size), np.float64), matrix_scratch_size),
            *(self._parameter_offsets, constants, mean_losses),
        )
        context.poll()
        launch(backend, source.text, "fit_constants", WARP_SIZE * warp_count, arguments)
        fitted = np.empty_like(self.constants)
        fitted[self._program_order] = backend.to_host(constants)
        means = backend.to_host(mean_losses)
        return fitted, np.where(np.isfinite(means), means, np.inf)

    def _build_scorer(self, objective: Objective, vector_count: int) -> Scorer:
        if not len(self.layout.roots):
            return lambda constants: np.empty((0, vector_count))
        runner, trees, order, offsets = self._runner, self._trees, self._program_order, self._parameter_offsets

        def score(constants: Floats) -> Floats:
            # An empty array may have a null address, which the kernel would take for absent parameters.
            parameters = runner.backend.asarray(
                constants[order] if len(order) else np.zeros((1, vector_count)), np.float64
            )
            return runner.compute_mean_losses(trees, objective.loss.function, objective, parameters, offsets)

        return score

    @cached_property
    def _trees(self) -> CompiledTrees:
        return compile_trees(self._runner.backend, self.context.precision, self.layout.store, self.layout.roots)

    @cached_property
    def _parameter_offsets(self) -> Array:
        counts = np.bincount(self.tree_indices, minlength=len(self.layout.roots))
        return self._runner.backend.asarray(counts.cumsum() - counts)

    @cached_property
    def _program_order(self) -> Ints:
        """The parameters in the order of their instructions: postorder, with the larger child first."""
        layout = self.layout
        sizes = layout.store.size[layout.nodes]
        starts = np.empty_like(sizes)
        starts[: len(layout.roots)] = sizes[: len(layout.roots)].cumsum() - sizes[: len(layout.roots)]
        for parents, left, right in layout.levels:
            is_right_first, parent_starts = sizes[right] > sizes[left], starts[parents]
            starts[left] = parent_starts + is_right_first * sizes[right]
            starts[right] = parent_starts + ~is_right_first * sizes[left]
        return np.argsort(starts[layout.parameters], kind="stable")
