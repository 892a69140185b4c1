"""Lowering of an expression tree to one program of array API primitives."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from vgp.expressions.postfix import Node, find_used_columns, fold_tree
from vgp.operators import Operator
from vgp.operators.tracing import Argument, Program, Step, trace_function


@np.errstate(all="ignore")
def lower_tree(nodes: Sequence[Node], keep_symbolic: bool = False) -> tuple[Program, list[int]]:
    """Inline the definitions of a tree's operators, with common subexpression elimination and constant folding.

    Constants are folded with NumPy's semantics, because other targets raise on ``1/0`` or make ``(-8)**0.5`` complex.

    Parameters
    ----------
    nodes : sequence of Node
        The tree in postfix order.
    keep_symbolic : bool, default=False
        Whether to keep constant steps that have a finite result, such as ``sqrt(2)``, instead of folding them.

    Returns
    -------
    program : Program
        The program, with one result.
    columns : list of int
        The column index of each input of `program`.
    """
    columns = find_used_columns(nodes)
    builder = _ProgramBuilder(len(columns), keep_symbolic)
    registers = {column: register for register, column in enumerate(columns)}
    result: Argument = fold_tree(nodes, registers.__getitem__, float, builder.inline_operator)
    return Program(len(columns), tuple(builder.steps), (result,)), columns


class _ProgramBuilder:
    def __init__(self, input_count: int, keep_symbolic: bool) -> None:
        self.input_count, self.keep_symbolic = input_count, keep_symbolic
        self.steps: list[Step] = []
        self.registers: dict[str, int] = {}  # by the text of a step, which distinguishes 1 from 1.0 and 0.0 from -0.0
        self.constant_values: dict[int, float] = {}  # by register, for the registers that depend on no input

    def inline_operator(self, operator: Operator, *arguments: Argument) -> Argument:
        definition = trace_function(operator.function, operator.arity)
        rules = {primitive: partial(self._fold_step, primitive) for primitive, _ in definition.steps}
        return definition.run(rules, float, arguments)[0]

    def _fold_step(self, primitive: str, *arguments: Argument) -> Argument:
        """Return the value of a step as a literal if it can be folded, and otherwise its register."""
        if primitive == "where" and isinstance(arguments[0], float):
            selected, discarded = arguments[1:] if arguments[0] else arguments[:0:-1]
            if isinstance(discarded, float):  # discarding a register would leave dead steps
                return selected
        values = [self.constant_values.get(value) if isinstance(value, int) else value for value in arguments]
        if None in values:
            return self._intern_step(primitive, arguments)
        result = _evaluate_primitive(primitive, *map(np.float64, values))
        if not (self.keep_symbolic and isinstance(result, float) and np.isfinite(result)):
            return float(result)
        self.constant_values[register := self._intern_step(primitive, arguments)] = result
        return register

    def _intern_step(self, primitive: str, arguments: tuple[Argument, ...]) -> int:
        next_register = self.input_count + len(self.steps)
        register = self.registers.setdefault(f"{primitive}{arguments}", next_register)
        if register == next_register:
            self.steps.append(Step(primitive, arguments))
        return register


def _evaluate_primitive(primitive: str, *values: Any) -> Any:
    # Definitions write a power as `**`, which on scalars can differ from the ufunc in the last bit.
    return values[0] ** values[1] if primitive == "pow" else getattr(np, primitive)(*values)
