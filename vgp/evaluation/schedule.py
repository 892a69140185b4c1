"""The two orders in which a population's distinct nodes are computed."""

from typing import Any, NamedTuple

import numpy as np

from vgp.arrays import Ints
from vgp.expressions import Store
from vgp.expressions.store import CompiledLoops
from vgp.operators.registry import CODE_COUNT


def build_batched_schedule(levels: Ints, codes: Ints) -> tuple[Ints, list[tuple[int, int, int]]]:
    """Return an order by level and operator, and the (code, start, stop) of each batch in that order."""
    keys = levels * CODE_COUNT + codes
    # NumPy sorts 16-bit keys by radix, several times faster.
    order = np.argsort(keys.astype(np.min_scalar_type(keys.max(initial=0))), kind="stable")
    keys = keys[order]
    starts = [0, *(np.flatnonzero(keys[1:] != keys[:-1]) + 1).tolist()] if len(keys) else []
    return order, list(zip((keys[starts] % CODE_COUNT).tolist(), starts, [*starts[1:], len(keys)], strict=False))


class SequentialSchedule(NamedTuple):
    """Nodes in depth-first order, each assigned a slot that is freed after the node's last use."""

    steps: Ints  # five rows: the node, its slot, its two children's slots, and the tree that it is the root of or -1
    slot_count: int
    representatives: Ints  # for each tree, the index of the equal tree that `steps` refers to


def build_sequential_schedule(
    store: Store, roots: Ints, position: Ints, compiled_loops: CompiledLoops
) -> SequentialSchedule:
    """A node never shares its slot with its children.

    `position` is scratch memory with a zero for each node of `store`, and is zero again on return.
    """
    table = np.empty((6, 1 + min(store.node_count, int(store.size[roots].sum()))), np.intp)
    buffers: tuple[Any, ...] = np.array(roots, np.intp), store.left, store.right, position, *table
    fill = compiled_loops.get(fill_schedule)
    # Python indexes a memoryview several times faster than an array.
    step_count = (
        fill(len(roots), *buffers) if fill else fill_schedule(len(roots), *(memoryview(buffer) for buffer in buffers))
    )
    steps, root_positions = table[:5, : step_count + 1], position[roots]
    position[steps[0, 1:]], steps[4] = 0, -1
    steps[4, root_positions] = np.arange(len(roots))
    return SequentialSchedule(steps[:, 1:].copy(), int(steps[1].max()) + 1, steps[4, root_positions])


def fill_schedule(
    tree_count: int, roots: Any, left: Any, right: Any, position: Any,
    nodes: Any, slot: Any, left_slot: Any, right_slot: Any, last_use: Any, stack: Any,
) -> int:  # fmt: skip
    """Fill the buffers and return the number of steps. Positions start at 1, and 0 stands for a missing child.

    This consists of plain loops over integer buffers, so that Numba can compile it.
    """
    step_count = 0
    for tree in range(tree_count):
        root = roots[tree]
        stack[0], top = root, 0 if root and not position[root] else -1
        while top >= 0:
            node = stack[top]
            a, b = left[node], right[node]
            if a and not position[a]:
                top += 1
                stack[top] = a
            elif b and not position[b]:
                top += 1
                stack[top] = b
            else:
                top, step_count = top - 1, step_count + 1
                position[node], nodes[step_count] = step_count, node
                left_slot[step_count] = a = position[a]  # positions, until the second loop replaces them by slots
                right_slot[step_count] = b = position[b]
                last_use[a] = last_use[b] = last_use[step_count] = step_count

    free_count = slot_count = slot[0] = last_use[0] = 0
    for index in range(1, step_count + 1):
        if free_count:  # the most recently freed slot is the most likely to be in cache
            free_count -= 1
            slot[index] = stack[free_count]
        else:
            slot[index], slot_count = slot_count, slot_count + 1
        a, b = left_slot[index], right_slot[index]
        left_slot[index], right_slot[index] = slot[a], slot[b]
        for operand in (a, b, index):
            if last_use[operand] == index:
                stack[free_count], free_count, last_use[operand] = slot[operand], free_count + 1, 0
    return step_count
