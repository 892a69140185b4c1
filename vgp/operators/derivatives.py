"""Forward-mode automatic differentiation of traced definitions."""

import math
from collections.abc import Sequence
from functools import cache

from vgp.arrays import Array, Namespace
from vgp.operators import builtin
from vgp.operators.registry import Definition, Operator, Partials
from vgp.operators.tracing import CONDITIONS, Program, trace_function

type _Tangents = dict[int, Array]

_STEP_FUNCTIONS = {"sign", "floor", "ceil"}  # they jump only upward
_PIECEWISE_CONSTANT_PRIMITIVES = CONDITIONS | _STEP_FUNCTIONS
# For each other discontinuous primitive, a function of its arguments that is constant between its jumps.
_JUMP_INDICATORS: dict[str, Definition] = {
    "where": lambda xp, condition, a, b: condition,
    "copysign": lambda xp, a, b: xp.sign(b),
    "atan2": lambda xp, a, b: xp.sign(a),
    "remainder": lambda xp, a, b: xp.floor(a / b),
    "impulse": lambda xp, a: a,
}
# Partial derivatives of the primitives that no built-in operator calls directly.
_EXTRA_PARTIALS: dict[str, Partials] = {
    "reciprocal": lambda xp, a, out: (-xp.square(out),),
    "expm1": lambda xp, a, out: (out + 1,),
    "log1p": lambda xp, a, out: (1 / (1 + a),),
    "log2": lambda xp, a, out: (1 / (a * math.log(2)),),
    "sinh": lambda xp, a, out: (xp.cosh(a),),
    "cosh": lambda xp, a, out: (xp.sinh(a),),
    "asinh": lambda xp, a, out: (1 / xp.sqrt(xp.square(a) + 1),),
    "acosh": lambda xp, a, out: (1 / xp.sqrt(xp.square(a) - 1),),
    "atanh": lambda xp, a, out: (1 / (1 - xp.square(a)),),
    "atan2": lambda xp, a, b, out: (b / (a * a + b * b), -a / (a * a + b * b)),
    "hypot": lambda xp, a, b, out: (a / out, b / out),
    "logaddexp": lambda xp, a, b, out: (xp.exp(a - out), xp.exp(b - out)),
    "copysign": lambda xp, a, b, out: (xp.sign(a) * xp.sign(out), 0.0),
    "remainder": lambda xp, a, b, out: (1.0, -xp.floor(a / b)),
}


@cache
def _get_partials_by_primitive() -> dict[str, Partials]:
    operators = (value for value in vars(builtin).values() if isinstance(value, Operator))
    return _EXTRA_PARTIALS | {
        primitive: operator.partials
        for operator in operators
        if (primitive := trace_function(operator.function, operator.arity).single_primitive)
    }


def get_supported_primitives() -> set[str]:
    """Return the names of the primitives that a traced definition may contain."""
    return {*_get_partials_by_primitive(), *_PIECEWISE_CONSTANT_PRIMITIVES, "where"}


def build_derivatives(function: Definition, input_count: int) -> Partials:
    """Differentiate a definition with respect to each of its inputs.

    Forward mode keeps a NaN in the unselected branch of ``where`` out of the result; reverse mode would not.

    Parameters
    ----------
    function : callable
        ``function(xp, *inputs)``, which calls only supported primitives.
    input_count : int
        The number of arguments after ``xp``.

    Returns
    -------
    callable
        ``partials(xp, *inputs)``, which returns one derivative per input and ignores any further arguments.
    """
    gradient_program = differentiate_program(trace_function(function, input_count), range(input_count))
    return lambda xp, *values: tuple(gradient_program.evaluate(xp, *values[:input_count]))


def differentiate_program(program: Program, input_indices: Sequence[int], has_impulses: bool = False) -> Program:
    """Return the program of the derivatives of the first result of `program` with respect to `input_indices`.

    With `has_impulses`, the derivative of a jump is not 0 but a multiple of the primitive ``impulse(step)``, a Dirac
    delta where `step` changes. Only interval arithmetic implements it.
    """

    def compute_gradient(xp: Namespace, *inputs: Array) -> tuple[Array, ...]:
        # The tangents of each register by input index. A missing tangent is zero.
        values, tangents = list(inputs), {index: {index: 1.0} for index in input_indices}
        for register, step in enumerate(program.steps, program.input_count):
            arguments = [values[argument] if isinstance(argument, int) else argument for argument in step.arguments]
            incoming = [tangents.get(argument, {}) if isinstance(argument, int) else {} for argument in step.arguments]
            values.append(getattr(xp, step.primitive)(*arguments))
            if any(incoming):
                tangents[register] = _propagate_tangents(xp, step.primitive, arguments, values[-1], incoming)
                if has_impulses:
                    _add_impulses(xp, step.primitive, arguments, values[-1], incoming, tangents[register])
        result = tangents.get(program.results[0], {}) if isinstance(program.results[0], int) else {}
        return tuple(result.get(index, 0.0) for index in input_indices)

    # Tracing the derivative code folds its constants and removes the steps that no derivative needs.
    return trace_function.__wrapped__(compute_gradient, program.input_count)  # a closure is never found in the cache


def _propagate_tangents(
    xp: Namespace, primitive: str, arguments: list[Array], result: Array, incoming: list[_Tangents]
) -> _Tangents:
    """Return the tangents of the `result` of one step, from the `incoming` ones of its `arguments`."""
    if primitive in _PIECEWISE_CONSTANT_PRIMITIVES or primitive == "impulse":
        return {}
    if primitive == "where":
        branches = incoming[1:]
        return {i: xp.where(arguments[0], *(each.get(i, 0.0) for each in branches)) for i in incoming[1] | incoming[2]}
    outgoing: _Tangents = {}
    for tangents, partial in zip(
        incoming, _get_partials_by_primitive()[primitive](xp, *arguments, result), strict=True
    ):
        for index, tangent in tangents.items():
            product = _multiply_factors(tangent, partial)
            outgoing[index] = outgoing[index] + product if index in outgoing else product
    return outgoing


def _add_impulses(
    xp: Namespace, primitive: str, arguments: list[Array], result: Array, incoming: list[_Tangents], outgoing: _Tangents
) -> None:
    """Add the impulses at the jumps of one step to its `outgoing` tangents."""
    if primitive in _STEP_FUNCTIONS:
        outgoing |= {index: xp.impulse(result) * tangent for index, tangent in incoming[0].items()}
    elif primitive in CONDITIONS:  # only the keys matter
        outgoing |= {index: 0.0 for tangents in incoming for index in tangents}
    elif primitive in _JUMP_INDICATORS:
        impulse = xp.impulse(_JUMP_INDICATORS[primitive](xp, *arguments))
        for index in {index: None for tangents in incoming[: 1 if primitive == "where" else 2] for index in tangents}:
            outgoing[index] = outgoing.get(index, 0.0) + (impulse - impulse)  # as an interval, it has both signs


def _multiply_factors(a: Array, b: Array) -> Array:
    """Return ``a * b``, without a multiplication if either factor is the literal 1."""
    return b if isinstance(a, float) and a == 1 else a if isinstance(b, float) and b == 1 else a * b
