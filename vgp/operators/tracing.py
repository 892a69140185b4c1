"""Tracing of operator and loss definitions into straight-line programs of array API primitives.

Derivatives, compiled kernels, interval bounds and exports are all generated from these programs.

Programs are typed. A register holds a condition if its primitive is in `CONDITIONS`, and a number otherwise.
Conditions occur only as the first argument of ``where`` and as the arguments of ``logical_*``, and nothing else occurs
there. The tracer inserts the conversions, with Python's semantics: a condition used as a number is 1 or 0, and a number
used as a condition is true unless it is zero.
"""

import math
import operator
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from vgp.arrays import Array, Namespace

type Argument = int | float  # an int is a register index, a float is a literal

_LOGICAL_PRIMITIVES = frozenset(("logical_and", "logical_or", "logical_not"))
CONDITIONS = _LOGICAL_PRIMITIVES | {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}

# Unlike the namespace's functions, Python's operators accept a Python scalar on either side in every library.
_PYTHON_OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "pow": operator.pow,
}


class Step(NamedTuple):
    """One instruction of a `Program`.

    Attributes
    ----------
    primitive : str
        The name of an array API function.
    arguments : tuple of int or float
        An int is a register index, and a float is a literal.
    """

    primitive: str
    arguments: tuple[Argument, ...]


@dataclass(frozen=True, eq=False)  # tuple equality would confuse register 1 with the literal 1.0
class Program:
    """Straight-line code in static single assignment form.

    Attributes
    ----------
    input_count : int
        The number of inputs, which occupy the first registers.
    steps : tuple of Step
        The instructions. Step ``i`` writes register ``input_count + i``.
    results : tuple of int or float
        The returned registers or literals.
    """

    input_count: int
    steps: tuple[Step, ...]
    results: tuple[Argument, ...]

    @property
    def single_primitive(self) -> str | None:
        """The primitive's name if the program is one step applied to the inputs in order, else None."""
        is_direct = len(self.steps) == 1 and repr(self.steps[0].arguments) == repr(tuple(range(self.input_count)))
        return self.steps[0].primitive if is_direct else None

    def count_reads(self) -> Counter[int]:
        """Return how often each register occurs as an argument of a step or as a result."""
        arguments = (*self.results, *(argument for step in self.steps for argument in step.arguments))
        return Counter(argument for argument in arguments if isinstance(argument, int))

    def run[T](
        self, rules: Mapping[str, Callable[..., T]], literal: Callable[[float], T], inputs: Sequence[T]
    ) -> list[T]:
        """Interpret the program over any value type, such as arrays, intervals or source code.

        Parameters
        ----------
        rules : mapping of str to callable
            The implementation of each primitive.
        literal : callable
            Converts a float literal to the value type.
        inputs : sequence
            The values of the input registers.

        Returns
        -------
        list
            One value for each of `results`.
        """
        registers = list(inputs)

        def read_argument(argument: Argument) -> T:
            return registers[argument] if isinstance(argument, int) else literal(argument)

        for primitive, arguments in self.steps:
            registers.append(rules[primitive](*map(read_argument, arguments)))
        return list(map(read_argument, self.results))

    def evaluate(self, xp: Namespace, *inputs: Array) -> list[Array]:
        """Return the results for the arrays `inputs`, computed with the array API namespace `xp`."""

        def select_values(condition: Array, if_true: Array, if_false: Array) -> Array:
            if isinstance(if_true, float) and isinstance(if_false, float):
                # The standard requires an array in one branch. Subtraction preserves the sign of a literal -0.0.
                if_true = if_true - xp.zeros_like(inputs[0])
            return xp.where(condition, if_true, if_false)

        rules = {name: _PYTHON_OPERATORS.get(name) or getattr(xp, name) for name, _ in self.steps}
        return self.run(rules | {"where": select_values}, float, inputs)


@cache
def trace_function(function: Callable[..., Any], input_count: int) -> Program:
    """Record the primitives that a function calls, with constant folding and dead code elimination.

    Parameters
    ----------
    function : callable
        ``function(xp, *inputs)``, which returns a number or a tuple of numbers.
    input_count : int
        The number of arguments after ``xp``.

    Returns
    -------
    Program
        The trace, cached by `function` and `input_count`.

    Raises
    ------
    TypeError
        If `function` branches on an input, returns a condition or passes invalid arguments to a primitive.
    """
    tracer = _Tracer(input_count)
    results = function(tracer, *(_Register(tracer, index) for index in range(input_count)))
    results = results if isinstance(results, tuple) else (results,)
    if any(map(_is_condition, results)):
        raise TypeError("it must return numbers, not a condition; convert the condition with xp.where")
    return _eliminate_dead_steps(Program(input_count, tuple(tracer.steps), tuple(map(_to_argument, results))))


def _eliminate_dead_steps(program: Program) -> Program:
    steps = dict(enumerate(program.steps, program.input_count))
    live = {*range(program.input_count), *(result for result in program.results if isinstance(result, int))}
    for register, step in reversed(steps.items()):
        if register in live:
            live.update(argument for argument in step.arguments if isinstance(argument, int))
    new_registers = {register: index for index, register in enumerate(sorted(live))}

    def renumber_arguments(arguments: tuple[Argument, ...]) -> tuple[Argument, ...]:
        return tuple(new_registers[argument] if isinstance(argument, int) else argument for argument in arguments)

    live_steps = (Step(name, renumber_arguments(arguments)) for key, (name, arguments) in steps.items() if key in live)
    return Program(program.input_count, tuple(live_steps), renumber_arguments(program.results))


class _Tracer:
    """The namespace that is passed as ``xp`` during tracing. Its functions take registers and Python numbers."""

    pi, e, inf, nan = math.pi, math.e, math.inf, math.nan

    def __init__(self, input_count: int) -> None:
        self.input_count = input_count
        self.steps: list[Step] = []

    def __getattr__(self, primitive: str) -> Callable[..., Any]:
        return partial(self.record_call, primitive)

    def clip(self, x: Any, min: Any = None, max: Any = None) -> Any:
        x = x if min is None else self.record_call("maximum", x, min)
        return x if max is None else self.record_call("minimum", x, max)

    def zeros_like(self, x: Any) -> float:
        return 0.0

    def where(self, condition: Any, if_true: Any, if_false: Any) -> Any:
        condition = self._to_condition(condition)
        if not isinstance(condition, _Register):
            return if_true if condition else if_false
        if _is_condition(if_true) and _is_condition(if_false):
            return (condition & if_true) | (~condition & if_false)
        return self._append_step("where", condition, self._to_number(if_true), self._to_number(if_false))

    def record_call(self, primitive: str, *arguments: Any) -> Any:
        # NumPy would interpret an extra argument as `out`, and silently ignore its value.
        if len(arguments) != (expected_count := getattr(getattr(np, primitive, None), "nin", len(arguments))):
            raise TypeError(f"xp.{primitive} takes {expected_count} argument(s), not {len(arguments)}")
        if not any(isinstance(argument, _Register) for argument in arguments):
            with np.errstate(all="ignore"):
                return float(getattr(np, primitive)(*map(float, arguments)))
        if primitive in _LOGICAL_PRIMITIVES:
            return self._record_logical(primitive, *map(self._to_condition, arguments))
        if primitive == "multiply" and all(map(_is_condition, arguments)):
            return self._record_logical("logical_and", *arguments)
        return self._append_step(primitive, *map(self._to_number, arguments))

    def _record_logical(self, primitive: str, *conditions: Any) -> Any:
        """Append a ``logical_*`` step, or fold it if one of the two `conditions` is a literal."""
        for condition, other in zip(conditions, reversed(conditions), strict=True):
            if not isinstance(condition, _Register):
                return other if condition == (primitive == "logical_and") else condition
        return self._append_step(primitive, *conditions)

    def _to_condition(self, value: Any) -> Any:
        return value if _is_condition(value) else self.record_call("not_equal", value, 0.0)

    def _to_number(self, value: Any) -> Any:
        return self._append_step("where", value, 1.0, 0.0) if _is_condition(value) else value

    def _append_step(self, primitive: str, *arguments: Any) -> _Register:
        self.steps.append(Step(primitive, tuple(map(_to_argument, arguments))))
        return _Register(self, self.input_count + len(self.steps) - 1, primitive in CONDITIONS)


def _is_condition(value: Any) -> bool:
    return isinstance(value, _Register) and value.is_condition


def _to_argument(value: Any) -> Argument:
    return value.index if isinstance(value, _Register) else float(value)


def _build_method(primitive: str) -> Any:
    return lambda self, *others: self.tracer.record_call(primitive, self, *others)


def _build_method_pair(primitive: str) -> tuple[Any, Any]:
    """Return the method of a binary operator and its reflected method."""
    return _build_method(primitive), lambda self, other: self.tracer.record_call(primitive, other, self)


def _build_logical_method(primitive: str) -> Any:
    """Return the method for ``&``, ``|`` or ``~``. It rejects numbers, on which these are bitwise in Python."""

    def record_logical(*operands: Any) -> Any:
        if not all(value.is_condition if isinstance(value, _Register) else value in (0, 1) for value in operands):
            raise TypeError("the operands of &, | and ~ must be conditions in parentheses, as in (a > 0) & (b > 0)")
        return operands[0].tracer.record_call(primitive, *operands)

    return record_logical


@dataclass(eq=False)
class _Register:
    """A symbolic array, whose Python operators append steps to `tracer`."""

    tracer: _Tracer
    index: int
    is_condition: bool = False

    def __bool__(self) -> bool:
        raise TypeError("a definition cannot branch on its arguments; use xp.where")

    __add__, __radd__ = _build_method_pair("add")
    __sub__, __rsub__ = _build_method_pair("subtract")
    __mul__, __rmul__ = _build_method_pair("multiply")
    __truediv__, __rtruediv__ = _build_method_pair("divide")
    __pow__, __rpow__ = _build_method_pair("pow")
    __mod__, __rmod__ = _build_method_pair("remainder")
    __neg__, __abs__ = _build_method("negative"), _build_method("abs")
    __eq__, __ne__ = _build_method("equal"), _build_method("not_equal")
    __lt__, __le__ = _build_method("less"), _build_method("less_equal")
    __gt__, __ge__ = _build_method("greater"), _build_method("greater_equal")
    __and__ = __rand__ = _build_logical_method("logical_and")
    __or__ = __ror__ = _build_logical_method("logical_or")
    __invert__ = _build_logical_method("logical_not")
