"""NumPy interpreter for a single formula, with low overhead on one row and cache-sized tiles on many."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from vgp.arrays import Floats
from vgp.expressions.lowering import lower_tree
from vgp.expressions.postfix import Node
from vgp.operators.tracing import Argument

_TILE_ROW_COUNT = 16_384  # keeps intermediate values in cache
_MAX_STRIDED_ROW_COUNT = 500  # with more rows, a column that is read repeatedly is copied to contiguous memory

# On scalars these are bit-identical to the ufuncs and ten times faster.
_SCALAR_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "abs": operator.abs,
    "square": lambda a: a * a,
}

# (function, output slot, first input slot, other input slots as None, an int or a list)
type _Instruction = tuple[Callable[..., Any], int, int, Any]


class CompiledExpression:
    """A formula lowered to a list of NumPy calls on value slots.

    A slot is reused after the last read of its value, which releases that array.

    Parameters
    ----------
    nodes : sequence of Node
        The formula in postfix order.
    """

    def __init__(self, nodes: Sequence[Node]) -> None:
        program, columns = lower_tree(nodes)
        remaining_reads = program.count_reads()
        self._columns = [(column, remaining_reads[slot] > 1) for slot, column in enumerate(columns)]
        self._scalar_slots: list[Any] = [None] * program.input_count  # initial contents: a constant or None
        self._array_instructions: list[_Instruction] = []
        self._scalar_instructions: list[_Instruction] = []
        register_slots, free_slots = list(range(program.input_count)), list[int]()

        def allocate_slot(value: Any = None) -> int:
            self._scalar_slots.append(value)
            return len(self._scalar_slots) - 1

        def consume_argument(argument: Argument) -> int:
            if isinstance(argument, float):
                return allocate_slot(np.float64(argument))
            remaining_reads[argument] -= 1
            if remaining_reads[argument] == 0:
                free_slots.append(register_slots[argument])
            return register_slots[argument]

        for primitive, arguments in program.steps:
            first, *others = map(consume_argument, arguments)
            register_slots.append(free_slots.pop() if free_slots else allocate_slot())
            operands = register_slots[-1], first, others[0] if len(others) == 1 else others or None
            self._array_instructions.append((getattr(np, primitive), *operands))
            self._scalar_instructions.append((_SCALAR_FUNCTIONS.get(primitive) or getattr(np, primitive), *operands))
        self._result_slot = consume_argument(program.results[0])
        # False if the result is a column or a constant, which must be copied or broadcast.
        self._allocates_result = any(slot == self._result_slot for _, slot, _, _ in self._array_instructions)
        # Ufuncs would otherwise convert each constant to an array on each call.
        self._array_slots = [None if value is None else np.array(value) for value in self._scalar_slots]

    @np.errstate(all="ignore")
    def __call__(self, X: Floats) -> Floats:
        """Return a new float64 array with the value of each row of the two-dimensional array `X`."""
        if len(X) == 1:
            slots = self._scalar_slots.copy()
            for slot, (column, _) in enumerate(self._columns):
                slots[slot] = np.float64(X.item(column))
            return np.array([self._run_instructions(self._scalar_instructions, slots)], np.float64)
        if len(X) <= _TILE_ROW_COUNT and self._allocates_result:
            return np.asarray(self._evaluate_tile(X), np.float64)
        values = np.empty(len(X))
        for start in range(0, len(X), _TILE_ROW_COUNT):
            values[start : start + _TILE_ROW_COUNT] = self._evaluate_tile(X[start : start + _TILE_ROW_COUNT])
        return values

    def _evaluate_tile(self, tile: Floats) -> Any:
        slots, is_large = self._array_slots.copy(), len(tile) > _MAX_STRIDED_ROW_COUNT
        for slot, (column, is_reread) in enumerate(self._columns):
            slots[slot] = np.asarray(tile[:, column], np.float64, "C" if is_reread and is_large else "K")
        return self._run_instructions(self._array_instructions, slots)

    def _run_instructions(self, instructions: list[_Instruction], slots: list[Any]) -> Any:
        for function, output, first, others in instructions:
            if others is None:
                slots[output] = function(slots[first])
            elif type(others) is int:
                slots[output] = function(slots[first], slots[others])
            else:
                slots[output] = function(slots[first], *[slots[other] for other in others])
        return slots[self._result_slot]
