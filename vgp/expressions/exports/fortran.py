"""Export to a Fortran 2008 module."""

import math
import re

import numpy as np

from vgp.expressions.exports.model import ExportModel, GroupTable
from vgp.expressions.exports.source import (
    COMPARISON,
    INFIX_RULES,
    CodeFragment,
    Language,
    Rule,
    build_call_rule,
    build_infix_rule,
    build_logical_rules,
    find_primitives,
    make_literal,
    wrap_statement,
)
from vgp.expressions.postfix import Tree
from vgp.expressions.syntax import ATOM, POWER, PRODUCT

_MODULE_TEMPLATE = """\
! A formula exported by vgp. Do not compile with -ffast-math, which changes results.
{legend}module {name}
    use, intrinsic :: iso_c_binding, only: dp => c_double, int64 => c_int64_t
    implicit none
    private
    public :: {public_names}
{declarations}
contains
{procedures}
end module {name}
"""

_FUNCTION_TEMPLATE = """
    pure function {name}(row{parameters}) result(output)
        real(dp), intent(in) :: row({column_count})
        real(dp) :: output
{body}    end function {name}
"""

_PREDICT_TEMPLATE = """
    ! Return one value for each row of X.
    pure function predict(X{parameters}) result(output)
        real(dp), intent(in) :: X(:, :)
{declarations}        real(dp) :: output(size(X, 1))
        integer :: i
        do i = 1, size(X, 1)
            output(i) = predict_row(X(i, :))
{group_call}        end do
    end function predict
"""

_GROUP_LOOKUP = """\
        integer, intent(in), optional :: group
        real(dp) :: constants({constant_count})
        constants = group_constants(:, 0)
        if (present(group)) then
            if (group >= 1 .and. group <= {group_count}) constants = group_constants(:, group)
        end if
"""

_FORMULA_SET_TEMPLATE = """
    ! Return the value of each formula for one row. A non-finite value is replaced by its fallback.
    pure function {name}_row(row) result(output)
        real(dp), intent(in) :: row({column_count})
        real(dp) :: output({count})
{calls}    end function {name}_row
"""

_CLASSIFIER_TEMPLATE = """
    ! Return the probability of each class.
    pure function predict_proba_row(row) result(output)
        real(dp), intent(in) :: row({column_count})
        real(dp) :: output({count})
        output = {scores}
        output = min(output, 0.0_dp) - log(1 + exp(-abs(output)))
        output = exp(output - maxval(output))
        output = output / sum(output)
    end function predict_proba_row

    ! Return the number of the most probable class.
    pure integer function predict_row(row)
        real(dp), intent(in) :: row({column_count})
        predict_row = maxloc({scores}, 1)
    end function predict_row
"""

_LIBM_TEMPLATE = """
    interface
        pure real(dp) function c_{name}(a) bind(c, name="{name}")
            import :: dp
            real(dp), value :: a
        end function c_{name}
    end interface
"""

_HELPER_TEMPLATE = """
    pure real(dp) function {name}(a{parameters})
        real(dp), intent(in) :: a{parameters}
        {name} = {code}
    end function {name}
"""

_INTRINSICS = "abs acos acosh asin asinh atan atan2 atanh cos cosh exp hypot log log10 sin sinh sqrt tan tanh"
_LIBM_PRIMITIVES = ("ceil", "expm1", "floor", "log1p", "log2")  # Fortran lacks these, or returns integers
# Unlike min and max, minimum and maximum propagate NaN, as in NumPy.
_HELPERS = {
    "sign": "merge(sign(1.0_dp, a), a, abs(a) > 0)",
    "minimum": "merge(a, b, a < b .or. a /= a)",
    "maximum": "merge(a, b, a > b .or. a /= a)",
    "remainder": "modulo(a, b)",  # a literal 0 as the second argument of modulo itself does not compile
    "logaddexp": "merge(a + log(2.0_dp), merge(a, b, a > b) + c_log1p(exp(-abs(a - b))), a == b)",
}
_FUNCTIONS = {
    **{name: name for name in (*_INTRINSICS.split(), *_HELPERS)},
    **{name: f"c_{name}" for name in _LIBM_PRIMITIVES},
    "sign": "signum",
    "copysign": "sign",
}


def _format_power(base: CodeFragment, exponent: CodeFragment) -> CodeFragment:
    # The standard allows a negative base only with an integer exponent.
    text = re.sub(r"^(\(?-?\d{1,2})\.0_dp(\)?)$", r"\1\2", exponent.parenthesize(ATOM))
    return CodeFragment((f"{base.parenthesize(ATOM)} ** {text}",), POWER)


def _build_product_rule(symbol: str) -> Rule:
    # A sign cannot follow an operator.
    return lambda a, b: CodeFragment((f"{a.parenthesize(PRODUCT)} {symbol} {b.parenthesize(POWER)}",), PRODUCT)


def _format_literal(value: float) -> CodeFragment:
    if math.isfinite(value):
        return make_literal(f"{value!r}_dp")
    return make_literal(f"transfer({np.float64(value).view(np.int64)}_int64, 1.0_dp)")


_RULES: dict[str, Rule] = {
    **INFIX_RULES,
    **{primitive: build_call_rule(name) for primitive, name in _FUNCTIONS.items()},
    "multiply": _build_product_rule("*"),
    "divide": _build_product_rule("/"),
    "reciprocal": lambda a: CodeFragment((f"1 / {a.parenthesize(POWER)}",), PRODUCT),
    "pow": _format_power,
    "square": lambda a: _format_power(a, make_literal("2")),
    "where": lambda test, a, b: build_call_rule("merge")(a, b, test),
    "not_equal": build_infix_rule("/=", COMPARISON),
    **build_logical_rules(".and.", ".or.", ".not. "),
}
_RESERVED = [
    *_FUNCTIONS.values(),
    r"row|output|group|(group_)?constants|dp|int64|merge|transfer|present|t\d+|formula_\d+",
    "(predict|predict_proba|log_odds|transform)(_row)?|min|huge|size|sum|maxval|maxloc|iso_c_binding",
]
_FORTRAN = Language(_RULES, _format_literal, re.compile("|".join(_RESERVED), re.IGNORECASE))


def to_fortran(model: ExportModel, name: str = "formula") -> str:
    """Return the source of the Fortran module `name`, which evaluates `model`."""
    _FORTRAN.validate_name(name)
    public_names, procedures = _build_formula_set(model) if model.fallbacks else _build_predictor(model)
    primitives = find_primitives(model.formulas)
    primitives |= {"log1p"} if "logaddexp" in primitives else set()
    for primitive in sorted(primitives.intersection(_HELPERS)):
        parameters = "" if primitive == "sign" else ", b"
        procedures += _HELPER_TEMPLATE.format(
            name=_FUNCTIONS[primitive], parameters=parameters, code=_HELPERS[primitive]
        )
    interfaces = [_LIBM_TEMPLATE.format(name=function) for function in _LIBM_PRIMITIVES if function in primitives]
    return _MODULE_TEMPLATE.format(
        legend=model.format_legend("!", 1),
        name=name,
        public_names=public_names,
        declarations=(_declare_group_constants(model.groups) if model.groups else "") + "".join(interfaces),
        procedures=procedures,
    )


def _build_predictor(model: ExportModel) -> tuple[str, str]:
    """Return the public names and the procedures of a model with one formula."""
    parts = {
        "parameters": ", groups",
        "declarations": "        integer, intent(in), optional :: groups(:)\n",
        "group_call": "            if (present(groups)) output(i) = predict_row(X(i, :), groups(i))\n",
    }
    predict = _PREDICT_TEMPLATE.format_map(parts if model.groups else dict.fromkeys(parts, ""))
    return "predict, predict_row", _build_function("predict_row", model.formulas[0], model) + predict


def _build_formula_set(model: ExportModel) -> tuple[str, str]:
    """Return the public names and the procedures of a transformer or a classifier."""
    procedures, calls, column_count = "", "", len(model.names)
    for number, (nodes, fallback) in enumerate(zip(model.formulas, model.fallbacks, strict=True), 1):
        procedures += _build_function(f"formula_{number}", nodes, model)
        calls += f"        output({number}) = formula_{number}(row)\n"
        calls += f"        if (.not. abs(output({number})) <= huge(output)) output({number}) = {fallback!r}_dp\n"
    procedures += _FORMULA_SET_TEMPLATE.format(
        name=model.function_name, column_count=column_count, count=len(model.formulas), calls=calls
    )
    if not model.classes:
        return "transform_row", procedures
    scores = "[-log_odds_row(row), log_odds_row(row)]" if len(model.classes) == 2 else "log_odds_row(row)"
    procedures += _CLASSIFIER_TEMPLATE.format(column_count=column_count, count=len(model.classes), scores=scores)
    return "predict_row, predict_proba_row, log_odds_row", procedures


def _build_function(name: str, nodes: Tree, model: ExportModel) -> str:
    body, column_count = _FORTRAN.translate_formula(nodes, model.variable_names), len(model.names)
    values = {
        variable: make_literal(f"row({i + 1})" if i < column_count else f"constants({i + 1 - column_count})")
        for variable, i in body.variables.items()
    }
    values |= body.assignments
    source = "".join(
        f"        {'logical' if code.is_condition else 'real(dp)'} :: {variable}\n" for variable, code in values.items()
    )
    if model.groups:
        source += _GROUP_LOOKUP.format(constant_count=len(model.groups.names), group_count=len(model.groups.labels))
    for variable, code in (values | {"output": body.result}).items():
        source += wrap_statement(f"{variable} = {code}", "        ", "&")
    parameters = ", group" if model.groups else ""
    return _FUNCTION_TEMPLATE.format(name=name, parameters=parameters, column_count=column_count, body=source)


def _declare_group_constants(groups: GroupTable) -> str:
    """Return the table as one statement for each group, since a statement may have only 255 continuation lines."""
    source = f"\n    real(dp) :: group_constants({len(groups.names)}, 0:{len(groups.labels)})\n"
    for number, row in enumerate(groups.values.tolist()):
        values = ", ".join(str(_format_literal(value)) for value in row)
        source += wrap_statement(f"data group_constants(:, {number}) / {values} /", "    ", "&")
    return source
