"""Export to PyTorch and JAX, with the constants as trainable parameters.

Automatic differentiation multiplies a zero gradient by the partial derivatives of values that do not reach the result,
such as the unselected branch of ``where`` or an ``exp`` that overflows in a denominator. One that is infinite would
make the gradient of a constant NaN, so each nonlinear primitive is wrapped to replace those by zero.
"""

import re

from vgp.expressions.exports.model import FILL_MISSING, MASK_CODE, ExportModel
from vgp.expressions.exports.python import (
    RESERVED_NAMES,
    ArrayLibrary,
    build_module,
    format_assignments,
    format_body,
    format_float,
)
from vgp.expressions.exports.source import (
    INFIX_RULES,
    Language,
    Rule,
    build_call_rule,
    build_logical_rules,
    find_primitives,
    make_literal,
)
from vgp.expressions.postfix import Node, Tree, Variable
from vgp.operators import builtin
from vgp.operators.derivatives import get_supported_primitives
from vgp.operators.tracing import CONDITIONS

_TORCH_HEADER = '''\
"""A formula exported by vgp. Formula is a torch.nn.Module whose parameters are the constants."""

import numpy as np
import torch


class _FiniteGradient(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(values):
        return values.view_as(values)

    @staticmethod
    def setup_context(context, inputs, output):
        pass

    @staticmethod
    def backward(context, gradient):
        return torch.where(gradient.isfinite(), gradient, 0.0)

    @staticmethod
    def jvp(context, tangent):
        return tangent.view_as(tangent)


def _guard_gradient(function):
    """Return function with each non-finite element of its gradients replaced by zero."""
    return lambda *arguments: function(*map(_FiniteGradient.apply, torch.broadcast_tensors(*arguments)))


def _to_tensor(values, like):
    return (values if torch.is_tensor(values) else torch.from_numpy(np.array(values, dtype=np.float64))).to(like)

'''

_TORCH_MODULE_TEMPLATE = '''

class Formula(torch.nn.Module):
    """The function {function_name}, with trainable constants. It computes in their dtype, which starts as float64."""

    def __init__(self):
        super().__init__()
{parameters}
    def forward(self, X{group_parameters}):
        return {function_name}(X, {arguments})
'''

_JAX_HEADER = '''\
"""A formula exported by vgp. Differentiate its functions with respect to their parameter constants."""

import jax
import jax.numpy as jnp
import numpy as np

jax.config.update("jax_enable_x64", True)


def _guard_gradient(function):
    """Return function with each non-finite partial derivative replaced by zero."""
    guarded = jax.custom_jvp(function)

    @guarded.defjvp
    def compute_tangent(arguments, tangents):
        value, pullback = jax.vjp(function, *arguments)
        partials = [jnp.where(jnp.isfinite(partial), partial, 0.0) for partial in pullback(jnp.ones_like(value))]
        return guarded(*arguments), sum(partial * tangent for partial, tangent in zip(partials, tangents))

    return lambda *arguments: guarded(*jnp.broadcast_arrays(*arguments))

'''

_TORCH = ArrayLibrary(
    "torch",
    _TORCH_HEADER,
    "torch.tensor({}, dtype=torch.float64)",
    "_to_tensor({}, constants)",
    "return torch.softmax(torch.nn.functional.logsigmoid(scores), 1)",
)
_JAX = ArrayLibrary(
    "jnp",
    _JAX_HEADER,
    "jnp.array({}, dtype=float)",
    "jnp.asarray({}, dtype=constants.dtype)",
    "return jax.nn.softmax(jax.nn.log_sigmoid(scores), 1)",
)

_GUARDED_PRIMITIVES = sorted(get_supported_primitives() - CONDITIONS - {"add", "subtract", "negative", "where"})
_RULES: dict[str, Rule] = {
    **INFIX_RULES,
    **{name: build_call_rule(name) for name in _GUARDED_PRIMITIVES},
    **build_logical_rules("&", "|", "~"),
}
_RESERVED = re.compile("|".join([*RESERVED_NAMES, *_GUARDED_PRIMITIVES, "torch|jnp|constants|group_constants"]))
_TORCH_LANGUAGE = Language(
    _RULES | {"where": build_call_rule("torch.where")},
    lambda value: make_literal(f"X.new_tensor({format_float(value)})"),  # a Python float would be read as float32
    _RESERVED,
)
_JAX_LANGUAGE = Language(_RULES | {"where": build_call_rule("jnp.where")}, format_float, _RESERVED)


def to_torch(model: ExportModel) -> str:
    """Return a module that evaluates `model` with PyTorch, and defines it as the `torch.nn.Module` ``Formula``."""
    functions = {"sign": "lambda a: torch.where(a.isnan(), a, a.sign())"}  # torch.sign maps NaN to 0
    names = ["constants", "group_constants"] if model.groups else ["constants"]
    arguments = [f"{name}=self.{name}" for name in names]
    return _build_trainable_module(model, _TORCH, _TORCH_LANGUAGE, functions) + _TORCH_MODULE_TEMPLATE.format(
        function_name=model.function_name,
        parameters="".join(f"        self.{name} = torch.nn.Parameter({name.upper()}.clone())\n" for name in names),
        group_parameters=", groups=None, group_numbers=None" if model.groups else "",
        arguments=", ".join(["groups", *arguments, "group_numbers=group_numbers"] if model.groups else arguments),
    )


def to_jax(model: ExportModel) -> str:
    """Return a module that evaluates `model` with JAX, as functions of the inputs and the constants."""
    return _build_trainable_module(model, _JAX, _JAX_LANGUAGE, {})


def _build_trainable_module(
    model: ExportModel, library: ArrayLibrary, language: Language, functions: dict[str, str]
) -> str:
    """Return the module. `functions` has the code of each primitive that differs from its namesake in `library`."""
    first_column = len(model.variable_names)
    formulas, constants = _extract_constants(model.formulas, first_column)
    names = [*model.variable_names, *(f"c{index}" for index in range(len(constants)))]
    bodies = []
    for nodes in formulas:
        body = language.translate_formula(nodes, names)
        columns = body.variables.values()
        if all(column >= first_column for column in columns):
            body = body._replace(result=make_literal(f"{library.namespace}.tile({body.result}, (len(X),))"))
        inputs = [f"X[:, {i}]" if i < first_column else f"constants[{i - first_column}]" for i in columns]
        bodies.append(format_body(body, inputs))
    guards = {
        name: f"_guard_gradient({functions.get(name, f'{library.namespace}.{name}')})"
        for name in sorted(find_primitives(formulas).intersection(_GUARDED_PRIMITIVES))
    }
    library = library._replace(header=library.header + (f"\n{format_assignments(guards)}" if guards else ""))
    return build_module(model, library, bodies, constants)


def _extract_constants(formulas: tuple[Tree, ...], first_column: int) -> tuple[list[Tree], list[float]]:
    """Replace the trainable constants by variables from `first_column` on, and return their values in printed order.

    An integer exponent is not trainable, since any change makes the power of a negative base NaN. Nor is the value
    that marks or replaces a missing input.
    """
    constants: list[float] = []

    def replace_node(node: Node, next_node: Node | None) -> Node:
        is_fixed = next_node is FILL_MISSING or next_node is MASK_CODE
        if not isinstance(node, float) or is_fixed or (next_node is builtin.pow and node.is_integer()):
            return node
        constants.append(node)
        return Variable(first_column + len(constants) - 1)

    return [tuple(map(replace_node, nodes, (*nodes[1:], None))) for nodes in formulas], constants
