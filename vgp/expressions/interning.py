"""The hash table from node keys to node indices, and the loops that write and intern nodes.

The functions use only integer arithmetic and indexing, so that they run on memoryviews and Numba can compile them.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from vgp.arrays import Ints, Mask

MAX_NODES = 1 << 27  # so that two child indices and an operator code fit in one 64-bit key

_MIN_BITS = 13
_GROWTH_FACTOR = 3
_MULTIPLIER = 0x61C8864680B583EB  # Fibonacci hashing: the high bits of the product depend on every bit of the key
_MAX_SCALAR_PROBES = 8  # colliding keys up to which a Python loop is faster than another round of array calls


class KeyIndex:
    """A hash table with linear probing, which is at most half full.

    Buckets hold only node indices, or 0 if empty. Each method takes `node_keys`, the store's array of every node's key.
    """

    bits: int
    buckets: NDArray[np.int32]
    _max_key_count: int  # counts duplicates too, until the next rehash

    def __init__(self, expected_key_count: int) -> None:
        self._allocate_buckets(expected_key_count)

    def reserve(self, node_keys: Ints, count: int) -> None:
        """Rehash if the table may be more than half full after `count` insertions."""
        self._max_key_count += count
        if 2 * self._max_key_count > len(self.buckets):
            existing = self.buckets[self.buckets > 0].astype(np.intp)
            self._allocate_buckets(_GROWTH_FACTOR * (len(existing) + count))
            self._max_key_count = len(existing) + count
            self._insert_keys(node_keys, node_keys[existing], existing)

    def intern(self, node_keys: Ints, new_nodes: slice) -> Ints:
        """Insert the keys of `new_nodes`, and return the canonical node of each."""
        self.reserve(node_keys, new_nodes.stop - new_nodes.start)
        return self._insert_keys(node_keys, node_keys[new_nodes], np.arange(new_nodes.start, new_nodes.stop))

    def _allocate_buckets(self, key_count: int) -> None:
        self.bits, self._max_key_count = max(_MIN_BITS, (2 * key_count).bit_length()), 0
        self.buckets = np.zeros(1 << self.bits, np.int32)  # the system maps its pages only when they are written

    def _insert_keys(self, node_keys: Ints, keys: Ints, nodes: Ints) -> Ints:
        def claim_buckets(buckets: Ints, candidates: Ints) -> NDArray[np.int32]:
            occupants = self.buckets[buckets]
            self.buckets[buckets] = np.where(occupants, occupants, candidates)
            return self.buckets[buckets]

        buckets = (keys * _MULTIPLIER) >> (64 - self.bits)  # a negative index counts from the end
        canonical = claim_buckets(buckets, nodes).astype(np.intp)
        colliding, distance = (node_keys[canonical] != keys).nonzero()[0], 0
        while len(colliding) > _MAX_SCALAR_PROBES:  # equal keys probe in lockstep, so they find the same occupant
            distance += 1
            occupants = claim_buckets((buckets[colliding] + distance) % len(self.buckets), nodes[colliding])
            canonical[colliding] = occupants
            colliding = colliding[node_keys[occupants] != keys[colliding]]
        for index in colliding.tolist():
            canonical[index] = insert_node(nodes.item(index), node_keys.data, self.buckets.data, self.bits)
        return canonical


def insert_node(new_node: int, keys: Any, buckets: Any, bits: int) -> int:
    """Return the node in `buckets` that has the key of `new_node`, after inserting `new_node` if there is none."""
    key, mask = keys[new_node], (1 << bits) - 1
    bucket = (key * _MULTIPLIER >> (64 - bits)) & mask
    while buckets[bucket] and keys[buckets[bucket]] != key:
        bucket = (bucket + 1) & mask
    if not buckets[bucket]:
        buckets[bucket] = new_node
    return int(buckets[bucket])


def write_operations(nodes: Any, code: Any, a: Any, b: Any, maximum: Any, arrays: Any) -> None:
    """Write the operations `code(a, b)` to one node or to a slice of nodes. `maximum` suits the type of `a`."""
    keys, codes, left, right, size, height, has_constants = arrays
    codes[nodes], left[nodes], right[nodes] = code, a, b
    size[nodes] = size[a] + size[b] + 1
    height[nodes] = maximum(height[a], height[b]) + 1
    has_constants[nodes] = has_constants[a] | has_constants[b]
    keys[nodes] = (code * MAX_NODES + b) * MAX_NODES + a


def run_program(
    length: int, program: Ints, registers: Ints, node_count: int, buckets: NDArray[np.int32], bits: int,
    keys: Ints, codes: Ints, left: Ints, right: Ints, size: Ints, height: Ints, has_constants: Mask,
) -> int:  # fmt: skip
    """Run the flattened `program` of `Store.intern_program` one instruction at a time. Return the new node count."""
    arrays = keys, codes, left, right, size, height, has_constants
    for step in range(length):
        a, b = registers[program[2 * length + step]], registers[program[3 * length + step]]
        write_operations(node_count, program[length + step], a, b, max, arrays)
        registers[program[step]] = node = insert_node(node_count, keys, buckets, bits)
        node_count += node == node_count
    return node_count
