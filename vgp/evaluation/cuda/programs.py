"""Compile trees on the device into programs for the accumulator machine."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from vgp.arrays import Array, Ints
from vgp.errors import require
from vgp.evaluation.cuda.backend import CudaBackend
from vgp.evaluation.cuda.source import MAX_STACK_DEPTH, WARP_SIZE, generate_source
from vgp.expressions import Store
from vgp.operators import CONSTANT

MAX_TREE_SIZE = 2 << MAX_STACK_DEPTH
BLOCK_THREADS = 128
NODE_DTYPE = np.dtype(
    {
        "names": ["code", "size", "left", "right", "value"],
        "formats": ["i4", "i4", "i4", "i4", "f8"],
        "offsets": [0, 4, 8, 12, 8],  # a constant's value takes the place of the children
    }
)
PROGRAM_BYTES = 16
LENGTH_FIELD = 2

_MAX_SHARED_SUBTREES = 1024
_MIN_SAVED_NODES = 4  # storing and loading a column costs about as much as evaluating this many nodes


class SharingPlan(NamedTuple):
    """The nodes that become columns of a tile, in the order of the columns."""

    variables: Ints
    subtrees: Ints  # sorted by height, so a subtree reads only columns of a lower height


def plan_sharing(store: Store, roots: Ints) -> SharingPlan:
    """Select the variables that `roots` use, and the repeated subtrees whose reuse saves the most work."""
    nodes = store.find_reachable_nodes(roots)
    references = np.concatenate((roots, store.left[nodes], store.right[nodes]))
    saved_nodes = (np.bincount(references, minlength=store.node_count)[nodes] - 1) * (store.size[nodes] - 1)
    selected = np.flatnonzero(saved_nodes >= _MIN_SAVED_NODES)
    subtrees = nodes[selected[np.argsort(-saved_nodes[selected], kind="stable")[:_MAX_SHARED_SUBTREES]]]
    return SharingPlan(np.sort(nodes[nodes <= store.variable_count]), subtrees[np.argsort(store.height[subtrees])])


@dataclass(frozen=True)
class CompiledTrees:
    """Device arrays. The programs of the shared subtrees come first, then those of the trees."""

    programs: Array  # (programs, 4): the fields of Program in common.cuh
    instructions: Array
    tree_count: int
    variable_count: int
    column_pairs: Array = None  # (node, column), sorted by node; None if the columns are all variables
    shared_levels: tuple[tuple[int, int], ...] = ()  # (start, stop) of the shared subtrees of each height

    @property
    def shared_count(self) -> int:
        return self.shared_levels[-1][1] if self.shared_levels else 0


def compile_trees(
    backend: CudaBackend, precision: str, store: Store, roots: Ints, plan: SharingPlan | None = None
) -> CompiledTrees:
    """Upload `roots`, which must not be empty, and the nodes that `store` has gained, and compile the trees."""
    tree_count, variable_count, column_pairs, column_count = len(roots), store.variable_count, None, 0
    levels: tuple[tuple[int, int], ...] = ()
    if plan is not None:
        column_nodes = np.concatenate(plan)
        order = np.argsort(column_nodes)
        column_pairs = backend.asarray(np.column_stack((column_nodes[order], order)).astype(np.int32))
        variable_count, column_count = len(plan.variables), len(column_nodes)
        roots = np.concatenate((plan.subtrees, roots))
        levels = tuple(pairwise(np.flatnonzero(np.diff(store.height[plan.subtrees], prepend=0, append=0)).tolist()))
    sizes = store.size[roots]
    ends = sizes.cumsum()
    if ends[-1] > MAX_TREE_SIZE:
        message = f"backend=cupy evaluates trees of up to {MAX_TREE_SIZE:,} nodes, but one has {sizes.max():,}."
        require(sizes.max() <= MAX_TREE_SIZE, message)
    fields = np.zeros((len(roots), 4), np.int32)
    fields[:, 0], fields[:, 1] = roots, ends - sizes
    programs, instructions = backend.asarray(fields), backend.empty((ends.item(-1), 4), np.int32)
    nodes, shared_count = _upload_new_nodes(backend, store), len(roots) - tree_count
    arguments = nodes, column_pairs, column_count, programs, len(roots), shared_count, instructions
    launch(
        backend, generate_source("prepare.cu", precision).text, "compile_programs", WARP_SIZE * len(roots), arguments
    )
    return CompiledTrees(programs, instructions, tree_count, variable_count, column_pairs, levels)


def launch(
    backend: CudaBackend, source: str, name: str, thread_count: int, arguments: tuple[Any, ...], grid_height: int = 1
) -> None:
    """Launch a kernel with at least `thread_count` threads in each of the `grid_height` rows of its grid."""
    backend.get_launcher(source, name)((-(-thread_count // BLOCK_THREADS), grid_height), (BLOCK_THREADS,), arguments)


def _upload_new_nodes(backend: CudaBackend, store: Store) -> Array:
    """Return the device's copy of `store`. Nodes never change, so only those added since the last call are sent."""
    table, start = backend.node_tables.get(store) or (None, 0)
    if start < (stop := store.node_count):
        if table is None or stop > len(table):
            grown = backend.empty((2 * stop, 4), np.int32)
            if table is not None:
                grown[:start] = table[:start]
            table = grown
        words = np.empty((stop - start, 4), np.int32)
        records = words.view(NODE_DTYPE)[:, 0]
        for name in ("code", "size", "left", "right"):
            records[name] = getattr(store, name)[start:stop]
        np.copyto(records["value"], store.value[start:stop], where=records["code"] == CONSTANT)
        table[start:stop] = backend.asarray(words)
        backend.node_tables[store] = table, stop
    return table
