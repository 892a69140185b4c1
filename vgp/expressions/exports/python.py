"""Export to a Python module for an array library, and the library NumPy."""

import keyword
import math
import re
import textwrap
from collections.abc import Mapping, Sequence
from itertools import batched
from typing import Any, NamedTuple

import numpy as np

from vgp.expressions.exports.model import ExportModel, VariableSource
from vgp.expressions.exports.source import (
    INFIX_RULES,
    CodeFragment,
    FunctionBody,
    Language,
    Rule,
    build_call_rule,
    make_literal,
)
from vgp.expressions.syntax import ATOM, POWER
from vgp.operators.derivatives import get_supported_primitives

_FUNCTION_TEMPLATE = '''

{decorator}def {function_name}(X{parameters}):
    """Evaluate each row of X, which is an array with COLUMNS in order or a data frame, which is matched by name."""
    if any(isinstance(column, str) for column in _get_column_names(X)):
{group_column_lookup}        X = read_frame(X)
    X = {matrix}
    if X.ndim != 2{column_count_check}:
        raise ValueError(f"X must have shape (rows, {column_count}), not {{X.shape}}")

{body}


def _get_column_names(X):
    return X.column_names if hasattr(type(X), "column_names") else getattr(X, "columns", ())


def read_frame(frame):
    """Return the array X for a data frame."""
    X = np.zeros((len(frame), len(COLUMNS)), order="F")
    for column in USED:
        X[:, COLUMNS.index(column)] = {column_values}
    return X
'''

_FORMULA_SET_BODY = """\
values = {xp}.column_stack([{calls}])
# A non-finite value is replaced by the fallback of its formula.
return {xp}.where({xp}.isfinite(values), values, {fallbacks})"""

_ENCODING_TEMPLATE = '''

def _encode_indicator(values, label, labels):
    """Return 1 where values has label, 0 where it has another of labels, and otherwise NaN."""
    numbers = {{each: float(each == label) for each in labels}}
    texts = map(str, np.asarray(values, dtype=object).tolist())
    return [numbers.get(text, numbers.get(text.removesuffix(".0"), np.nan)) for text in texts]


def _convert_times(values, convert_seconds):
    """Return convert_seconds of dates or durations. Numbers count as converted already."""
    kind = np.asarray(values).dtype.kind
    if kind in "fiu":
        return values
    durations = np.asarray(values) if kind == "m" else np.asarray(values, "datetime64[us]") - np.datetime64(0, "us")
    return convert_seconds(durations / np.timedelta64(1, "s"))


def _read_variable(frame, name):
{cases}    return frame[name]
'''

_GROUP_TEMPLATE = '''

def get_group_numbers(groups):
    """Return the row of GROUP_CONSTANTS for each label in groups. Row 0, the population's, is for any unknown label."""
    numbers = {label: number for number, label in enumerate(GROUPS, 1)}
    labels = np.asarray(groups, dtype=object).tolist()
    return np.array([numbers.get(str(label), numbers.get(str(label).removesuffix(".0"), 0)) for label in labels], int)
'''

_GROUP_COLUMN_LOOKUP = """\
        if groups is None and {column!r} in _get_column_names(X):
            groups = X[{column!r}]
"""

_GROUP_LOOKUP = """\
if group_numbers is None:
    group_numbers = np.zeros(len(X), int) if groups is None else get_group_numbers(groups)
X = {xp}.column_stack([X, {table}[group_numbers]])
"""

_CLASSIFIER_TEMPLATE = '''

def _compute_scores(X{parameters}):
    scores = log_odds(X{arguments})
    return {scores}


def predict_proba(X{parameters}):
    """Return the probabilities, with one column for each of CLASSES."""
    scores = _compute_scores(X{arguments})
{probabilities}


def predict(X{parameters}):
    """Return the most probable of CLASSES for each row."""
    return np.array(CLASSES)[_compute_scores(X{arguments}).argmax(1).tolist()]
'''

_NUMPY_PROBABILITIES = """\
log_scores = -np.logaddexp(0, -scores)
unnormalized = np.exp(log_scores - log_scores.max(axis=1, keepdims=True))
return unnormalized / unnormalized.sum(axis=1, keepdims=True)"""

RESERVED_NAMES = [
    *keyword.kwlist,
    "X|np|COLUMNS|USED|GROUP_CONSTANTS|any|isinstance|str|len|int|ValueError|read_frame|get_group_numbers",
    "groups|group_numbers",
]


class ArrayLibrary(NamedTuple):
    """The code in which the modules for NumPy, PyTorch and JAX differ.

    Attributes
    ----------
    namespace : str
        The name of the library's namespace.
    header : str
        The docstring and the imports.
    array_template : str
        Converts the list ``{}`` to a float64 array at module level.
    conversion_template : str
        Converts ``{}`` to an array for the computation.
    probabilities : str
        The statements that return class probabilities for the log odds ``scores``.
    decorator : str
        The line above the main function.
    """

    namespace: str
    header: str
    array_template: str
    conversion_template: str
    probabilities: str
    decorator: str = ""


_NUMPY = ArrayLibrary(
    "np",
    '"""A formula exported by vgp."""\n\nimport numpy as np\n',
    "np.array({})",
    "np.asarray({}, dtype=np.float64)",
    _NUMPY_PROBABILITIES,
    '@np.errstate(all="ignore")\n',
)


def format_float(value: float) -> CodeFragment:
    """Return `value` as an exact Python literal, or as ``np.nan`` or ``np.inf``."""
    text = repr(value)
    return make_literal(text if math.isfinite(value) else text.replace("nan", "np.nan").replace("inf", "np.inf"))


_RULES: dict[str, Rule] = {
    # A ufunc's __name__, such as arcsin for asin, also exists in NumPy 1.
    **{name: build_call_rule(f"np.{getattr(np, name).__name__}") for name in get_supported_primitives()},
    **INFIX_RULES,
    "abs": build_call_rule("np.abs"),
    "square": lambda a: CodeFragment((f"{a.parenthesize(ATOM)}**2",), POWER),
    "pow": lambda a, b: CodeFragment((f"{a.parenthesize(ATOM)}**{b.parenthesize(POWER)}",), POWER),
}
_PYTHON = Language(_RULES, format_float, re.compile("|".join(RESERVED_NAMES)))


def to_python(model: ExportModel) -> str:
    """Return a module that evaluates `model` and depends only on NumPy."""
    bodies = []
    for nodes in model.formulas:
        body = _PYTHON.translate_formula(nodes, model.variable_names)
        if not body.variables:
            body = body._replace(result=make_literal(f"np.full(len(X), {body.result})"))
        elif str(body.result) in body.variables:
            body = body._replace(result=make_literal(f"{body.result}.copy()"))
        bodies.append(format_body(body, [f"X[:, {column}]" for column in body.variables.values()]))
    return build_module(model, _NUMPY, bodies)


def build_module(
    model: ExportModel, library: ArrayLibrary, bodies: Sequence[str], constants: Sequence[float] | None = None
) -> str:
    """Return a module with the entry points of `model`.

    Parameters
    ----------
    model : ExportModel
        The model.
    library : ArrayLibrary
        The array library.
    bodies : sequence of str
        The statements of each formula. They read the matrix ``X``, whose last columns are any group constants.
    constants : sequence of float, optional
        The default of the parameter ``constants``, which `bodies` also read. With it, the group constants are a
        parameter too.

    Returns
    -------
    str
        The source of the module.
    """
    xp, arguments = library.namespace, "" if constants is None else ", constants"
    parameters = arguments and ", constants=CONSTANTS"
    values = {"COLUMNS": _format_list(model.names)}
    values["USED"] = _format_list([model.names[column] for column in model.used_columns])
    if constants is not None:
        values["CONSTANTS"] = library.array_template.format(_format_list(constants))
    body, functions, group_column = bodies[0], "", model.groups and model.groups.column
    if model.fallbacks:
        calls = [f"_formula_{number}(X{arguments})" for number in range(1, len(bodies) + 1)]
        fallbacks = library.conversion_template.format(list(model.fallbacks))
        body = _FORMULA_SET_BODY.format(xp=xp, calls=", ".join(calls), fallbacks=fallbacks)
        functions += "".join(f"\n\ndef {call}:\n{_indent(code)}\n" for call, code in zip(calls, bodies, strict=True))
    if model.classes:
        values["CLASSES"] = _format_list(model.classes)
        functions += _CLASSIFIER_TEMPLATE.format(
            parameters=parameters,
            arguments=arguments,
            scores=f"{xp}.column_stack([-scores, scores])" if len(model.classes) == 2 else "scores",
            probabilities=_indent(library.probabilities),
        )
    if model.groups:
        values["GROUPS"] = _format_list(model.groups.labels)
        values["GROUP_CONSTANTS"] = library.array_template.format(_format_list(model.groups.values.tolist()))
        parameters = f", groups=None{parameters and f'{parameters}, group_constants=GROUP_CONSTANTS'}"
        parameters += ", group_numbers=None"
        body = _GROUP_LOOKUP.format(xp=xp, table="group_constants" if arguments else "GROUP_CONSTANTS") + body
        functions += _GROUP_TEMPLATE
    if cases := "".join(_format_variable_case(model.names[i], source) for i, source in model.find_sources().items()):
        functions += _ENCODING_TEMPLATE.format(cases=cases)
    main_function = _FUNCTION_TEMPLATE.format(
        decorator=library.decorator,
        function_name=model.function_name,
        parameters=parameters,
        group_column_lookup=_GROUP_COLUMN_LOOKUP.format(column=group_column) if group_column else "",
        column_values="_read_variable(frame, column)" if cases else "frame[column]",
        matrix=library.conversion_template.format("X"),
        column_count_check=f" or X.shape[1] != {len(model.names)}" if model.names else "",
        column_count=len(model.names),
        body=_indent(body),
    )
    return f"{library.header}\n{format_assignments(values)}{main_function}{functions}"


def format_body(body: FunctionBody, inputs: Sequence[str]) -> str:
    """Return the statements of `body`, given the code that reads each of its variables."""
    values = dict(zip(body.variables, inputs, strict=True))
    values |= {name: _wrap_code(code) for name, code in body.assignments.items()}
    return f"{format_assignments(values)}return {_wrap_code(body.result)}"


def format_assignments(values: Mapping[str, str]) -> str:
    """Return one line for each name in `values` that assigns its code to it."""
    return "".join(f"{name} = {code}\n" for name, code in values.items())


def _format_variable_case(name: str, source: VariableSource) -> str:
    """Return the statement of ``_read_variable`` that derives the variable `name`; empty if it needs none."""
    column, values = source.column, f"frame[{source.column.name!r}]"
    if column.labels:
        code = f"_encode_indicator({values}, {source.label!r}, {list(column.labels)!r})"
        return f"    if name == {name!r} and name not in _get_column_names(frame):\n        return {code}\n"
    code = f"_convert_times({values}, lambda seconds: {column.format_time_variable('seconds', '{} % {}')})"
    return f"    if name == {name!r}:\n        return {code}\n" if column.is_encoded else ""


def _format_list(values: Sequence[Any]) -> str:
    items = [str(format_float(value)) if isinstance(value, float) else repr(value) for value in values]
    lines = list(map(", ".join, batched(items, max(1, 100 // (2 + max(map(len, items), default=0))), strict=False)))
    return f"[{''.join(lines)}]" if len(lines) <= 1 else "[\n" + "".join(f"    {line},\n" for line in lines) + "]"


def _indent(code: str) -> str:
    return textwrap.indent(code, "    ")


def _wrap_code(code: CodeFragment) -> str:
    lines = code.split_lines()
    return lines[0] if len(lines) == 1 else "(\n" + "".join(f"    {line}\n" for line in lines) + ")"
