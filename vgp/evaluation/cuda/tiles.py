"""Run compiled trees over a table, one tile of rows at a time."""

from collections.abc import Iterator
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from vgp.arrays import Array, Floats
from vgp.evaluation.context import ExecutionContext
from vgp.evaluation.cuda.backend import CudaBackend
from vgp.evaluation.cuda.programs import PROGRAM_BYTES, CompiledTrees, launch
from vgp.evaluation.cuda.source import FIRST_NODE_COLUMN, WARP_SIZE, generate_source, pack_struct
from vgp.evaluation.objective import Objective
from vgp.operators.losses import LossFunction

_TARGET_CHUNK_COUNT = 512
_MAX_CHUNK_STEPS = 8
_MAX_PARTIAL_SUMS = 1 << 25


class _Tile(NamedTuple):
    columns: Array
    stride: int
    first_row: int
    row_count: int


class TileRunner:
    """Reads the table where it is on the device. A tile holds a bounded range of its rows, transposed and converted."""

    def __init__(self, context: ExecutionContext, backend: CudaBackend, X: Array) -> None:
        self.context, self.backend, self.row_count = context, backend, int(X.shape[0])
        self._table = backend.as_float_array(X)
        self._datasets: WeakKeyDictionary[Objective, tuple[NDArray[Any], list[Array]]] = WeakKeyDictionary()
        self._prepare = generate_source("prepare.cu", context.precision)
        # A warp sums the losses of one chunk. Its length depends on the row count alone, so the loss of a tree does
        # not depend on the trees beside it.
        step_count = -(-self.row_count // self._prepare.step_rows)
        chunk_steps = min(max(1, -(-step_count // _TARGET_CHUNK_COUNT)), _MAX_CHUNK_STEPS)
        self._chunk_rows = chunk_steps * self._prepare.step_rows

    def get_dataset(self, objective: Objective | None) -> NDArray[Any]:
        """Return the kernel argument of type Dataset. The arrays of an objective are uploaded once."""
        if objective is None:
            return self._pack_dataset(None, None)
        if objective not in self._datasets:
            if len(objective.target) != self.row_count:  # the kernels would read out of bounds
                raise ValueError(f"The objective has {len(objective.target)} rows, and the table has {self.row_count}.")
            weights = None if objective.is_uniform else self.backend.as_float_array(objective.weights)
            arrays = [self.backend.as_float_array(objective.target), weights]
            self._datasets[objective] = self._pack_dataset(*arrays), arrays
        return self._datasets[objective][0]

    def write_values(self, trees: CompiledTrees, output: Array) -> None:
        """Fill `output`, which is C-contiguous with shape (trees, rows)."""
        for tile in self._load_tiles(trees, None, self.backend.tile_rows):
            address = self.backend.get_address(output) + tile.first_row * self.context.itemsize
            self._launch_values(trees, trees.shared_count, trees.tree_count, tile, address, self.row_count)

    def compute_mean_losses(
        self,
        trees: CompiledTrees,
        function: LossFunction,
        objective: Objective,
        parameters: Array = None,
        parameter_offsets: Array = None,
    ) -> Floats:
        """Return shape (trees, vectors), for the columns of `parameters` or else for the trees' own constants."""
        backend, source = self.backend, generate_source("losses.cu", self.context.precision, function)
        vector_count = 1 if parameters is None else parameters.shape[1]
        sum_count = trees.tree_count * vector_count
        totals = backend.empty((trees.tree_count, vector_count), np.float64)
        programs = backend.get_address(trees.programs) + trees.shared_count * PROGRAM_BYTES
        for tile in self._load_tiles(trees, objective, _MAX_PARTIAL_SUMS // sum_count * self._chunk_rows):
            chunk_count = -(-tile.row_count // self._chunk_rows)
            partial_sums = backend.empty((chunk_count, sum_count), np.float64)
            arguments: tuple[Any, ...] = (
                *(programs, trees.tree_count, trees.instructions, tile.columns, tile.stride, tile.row_count),
                *(self._chunk_rows, parameters, parameter_offsets, vector_count, source.literals, partial_sums),
            )
            launch(backend, source.text, "sum_losses", WARP_SIZE * sum_count, arguments, chunk_count)
            arguments = partial_sums, chunk_count, int(tile.first_row == 0), totals, sum_count
            launch(backend, self._prepare.text, "add_partial_sums", sum_count, arguments)
        return backend.to_host(totals)

    def _load_tiles(self, trees: CompiledTrees, objective: Objective | None, max_rows: int) -> Iterator[_Tile]:
        """Yield each tile with its variables loaded and its shared subtrees computed."""
        backend, dataset, itemsize = self.backend, self.get_dataset(objective), self.context.itemsize
        first_shared_column = FIRST_NODE_COLUMN + trees.variable_count
        column_count = first_shared_column + trees.shared_count
        max_rows = min(max_rows, backend.tile_rows, backend.tile_bytes // (column_count * itemsize))
        stride = self._chunk_rows * max(1, min(max_rows // self._chunk_rows, -(-self.row_count // self._chunk_rows)))
        columns = backend.empty((column_count, stride), self.context.dtype)
        for first_row in range(0, self.row_count, stride):
            self.context.poll()
            tile = _Tile(columns, stride, first_row, min(stride, self.row_count - first_row))
            arguments = dataset, first_row, trees.column_pairs, trees.variable_count, columns, stride
            launch(backend, self._prepare.text, "load_tile", stride, arguments)
            for start, stop in trees.shared_levels:
                address = backend.get_address(columns) + (first_shared_column + start) * stride * itemsize
                self._launch_values(trees, start, stop - start, tile, address, stride)
            yield tile

    def _launch_values(
        self, trees: CompiledTrees, first_program: int, count: int, tile: _Tile, output_address: int, output_stride: int
    ) -> None:
        source = generate_source("values.cu", self.context.precision)
        programs = self.backend.get_address(trees.programs) + first_program * PROGRAM_BYTES
        inputs = programs, count, trees.instructions, tile.columns, tile.stride
        arguments, step_count = (
            (*inputs, output_address, output_stride, tile.row_count),
            -(-tile.row_count // source.step_rows),
        )
        launch(self.backend, source.text, "compute_values", WARP_SIZE * count, arguments, step_count)

    def _pack_dataset(self, target: Array, weights: Array) -> NDArray[Any]:
        fields: list[int] = []
        for array in (self._table, target, weights):
            if array is None:
                fields += 0, 0, 0, 0
            else:
                fields += self.backend.get_address(array), array.itemsize, array.strides[0], array.strides[-1]
        return pack_struct([*fields, self.row_count], np.int64)
