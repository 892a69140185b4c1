"""The `vgp.operator` and `vgp.loss` decorators, which validate and register user definitions."""

from dataclasses import replace
from functools import wraps

import numpy as np

from vgp.arrays import Array, Floats, Namespace
from vgp.errors import InputError, require
from vgp.operators import builtin
from vgp.operators.derivatives import build_derivatives, get_supported_primitives
from vgp.operators.links import build_link, compute_grid_losses
from vgp.operators.losses import LOSSES, Loss, LossFunction
from vgp.operators.registry import OPERATORS_BY_NAME, Definition, Operator, get_arity, register_operator
from vgp.operators.tracing import trace_function

_BUILTIN_LOSS_NAMES = frozenset(LOSSES)
_PROBE_MAGNITUDES = np.append(np.geomspace(1e-6, 1e6, 25), np.linspace(0.05, 0.95, 10))
PROBE_VALUES = np.concatenate((_PROBE_MAGNITUDES, -_PROBE_MAGNITUDES))  # test arguments for a definition


def operator(function: Definition) -> Operator:
    """Register a custom operator under the name of its function.

    The function is traced once. Its values, derivatives, compiled kernels, interval bounds and exports all come from
    the trace. Registering a name again replaces the operator in new searches and formulas; existing formulas keep the
    definition that they were created with.

    Parameters
    ----------
    function : callable
        ``function(xp, a)`` or ``function(xp, a, b)``, written elementwise with Python's operators and the functions of
        the array API namespace ``xp``. A condition used as a number is 1 or 0, and a number used as a condition is true
        unless it is zero.

    Returns
    -------
    Operator
        The operator. Pass it, or its name, in the ``operators`` parameter of an estimator.

    Raises
    ------
    InputError
        If the name is built in, or if the function has another signature, cannot be traced, does not return one number
        that depends on its arguments, or is not finite for any test argument.

    Examples
    --------
    >>> import vgp
    >>> @vgp.operator
    ... def ramp(xp, a):
    ...     return a * (a > 0)
    >>> vgp.Expression.parse("ramp(x) + 1")([[-2.0], [3.0]])
    array([1., 4.])
    """
    name, arity = _get_function_name(function, "operator"), get_arity(function)
    require(arity in (1, 2), f"Operator {name!r} must take xp and one or two arguments.")
    require(not isinstance(vars(builtin).get(name), Operator), f"{name!r} is a built-in operator. Choose another name.")
    function = _compile_definition(function, f"Operator {name!r}")
    existing = OPERATORS_BY_NAME.get(name)
    if existing and repr(trace_function(existing.function, existing.arity)) == repr(trace_function(function, arity)):
        return existing  # an unchanged definition, as when a notebook cell runs again
    return register_operator(function, build_derivatives(function, arity))


def loss(function: LossFunction) -> Loss:
    """Register a custom loss under the name of its function.

    Parameters
    ----------
    function : callable
        ``function(xp, prediction, target)``, the loss of each row, written under the same rules as for `operator`. It
        may be negative. If it is not lowest where the prediction equals the target, the formula predicts the value at
        which it is: the logarithm of the mean for ``exp(prediction) - target*prediction``.

    Returns
    -------
    Loss
        The loss. Pass it, or its name, as the ``loss`` parameter of an estimator.

    Raises
    ------
    InputError
        If the function is invalid as for `operator`, has a constant derivative with respect to the prediction, or has
        no minimum.

    Examples
    --------
    >>> import vgp
    >>> @vgp.loss
    ... def quartic(xp, prediction, target):
    ...     return (prediction - target) ** 4
    >>> vgp.score(vgp.Population.parse(["x"], ["x"]), [[3.0]], [1.0], quartic)
    array([16.])
    """
    name = _get_function_name(function, "loss")
    require(get_arity(function) == 2, f"Loss {name!r} must take xp, prediction and target.")
    require(name not in _BUILTIN_LOSS_NAMES, f"{name!r} is a built-in loss. Choose another name.")
    function = _compile_definition(function, f"Loss {name!r}")
    partials = build_derivatives(function, 2)
    require(
        isinstance(trace_function(partials, 2).results[0], int),
        f"Loss {name!r} has a constant derivative with respect to the prediction, so constants cannot be fitted to it.",
    )

    def compute_derivative(xp: Namespace, prediction: Array, target: Array) -> Array:
        return partials(xp, prediction, target)[0]

    definition = Loss(name, function, compute_derivative)
    LOSSES[name] = definition if _is_minimal_at_target(function) else _add_link(definition)
    return LOSSES[name]


def _is_minimal_at_target(function: LossFunction) -> bool:
    losses = _evaluate_on_grid(function)  # shape (targets, predictions)
    exact_losses = np.diag(losses)[:, None]
    with np.errstate(invalid="ignore"):
        is_lower = (losses < exact_losses - 1e-9 * np.abs(exact_losses) - 1e-12).any(axis=1)
    return not is_lower[PROBE_VALUES > 0].any()  # a negative target may be outside the domain of the loss


def _add_link(definition: Loss) -> Loss:
    """Return `definition` with the link function and the curvature of a loss whose minimum is not at the target."""
    losses = compute_grid_losses(definition.function, PROBE_VALUES)
    lowest_losses = losses[:, 1:-1].min(axis=1)
    has_minimum = np.isfinite(lowest_losses) & (lowest_losses <= losses[:, [0, -1]].min(axis=1))
    message = f"Loss {definition.name!r} has no minimum. It must be lowest for the best prediction, and not highest."
    require(has_minimum.any(), message)
    partials = build_derivatives(definition.derivative, 2)

    def compute_curvature(xp: Namespace, prediction: Array, target: Array) -> Array:
        # Where the loss is almost linear, this bounds the Newton step to 10 times (1 + |prediction|).
        minimum = xp.abs(definition.derivative(xp, prediction, target)) / (10 + 10 * xp.abs(prediction))
        return xp.maximum(minimum, partials(xp, prediction, target)[0])

    return replace(definition, link=build_link(definition.function, definition.derivative), curvature=compute_curvature)


def _get_function_name(function: object, decorator_name: str) -> str:
    name = getattr(function, "__name__", "")
    require(callable(function) and name.isidentifier(), f"@vgp.{decorator_name} requires a function defined with def.")
    return name


def _compile_definition(definition: Definition, label: str) -> Definition:
    """Validate `definition`, and return a function with its name and signature that evaluates its trace.

    Calling `definition` itself would apply each array library's own rules for conditions: NumPy's True + True is True.
    """

    @wraps(definition)
    def evaluate_trace(xp: Namespace, *arguments: Array) -> Array:
        return program.evaluate(xp, *arguments)[0]

    try:
        program, supported = trace_function(definition, get_arity(definition)), get_supported_primitives()
        if unsupported := sorted({step.primitive for step in program.steps} - supported):
            raise TypeError(
                f"it calls xp.{unsupported[0]}, but only these are supported: {' '.join(sorted(supported))}"
            )
    except Exception as error:
        advice = "Write it elementwise, with arithmetic and the functions of xp instead of those of NumPy or math."
        raise InputError(f"{label} cannot be used: {error}. {advice}") from error
    returns_one_value = len(program.results) == 1 and isinstance(program.results[0], int)
    require(returns_one_value, f"{label} must return one value that depends on its arguments.")
    require(np.isfinite(_evaluate_on_grid(evaluate_trace)).any(), f"{label} is not finite for any test argument.")
    return evaluate_trace


@np.errstate(all="ignore")
def _evaluate_on_grid(function: Definition) -> Floats:
    return np.asarray(function(np, *np.meshgrid(*[PROBE_VALUES] * get_arity(function))))
