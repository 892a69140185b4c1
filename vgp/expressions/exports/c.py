"""Export to C99 that depends only on the standard math library."""

import math
import re
import textwrap

from vgp.expressions.exports.model import ExportModel
from vgp.expressions.exports.source import (
    COMPARISON,
    INFIX_RULES,
    CodeFragment,
    Language,
    Rule,
    build_call_rule,
    build_logical_rules,
    find_primitives,
    make_literal,
)
from vgp.expressions.postfix import Tree

_PREAMBLE = """\
// A formula exported by vgp. Link with -lm. Do not compile with -ffast-math, which changes results.
{legend}#include <math.h>
#include <stddef.h>
"""

_PREDICT_TEMPLATE = """
// Return the value for one row of {column_count} columns.
double predict_row(const double *row)
{{
{body}
}}

// Write one value to out for each row of the row-major matrix X.
void predict(const double *X, size_t rows, double *out)
{{
    for (size_t i = 0; i < rows; i++)
        out[i] = predict_row(X + i * {column_count});
}}
"""

_GROUP_TEMPLATE = """
static const double group_constants[][{constant_count}] = {{
{table}
}};

// Return the value for one row of the group with the number `group`.
double predict_group_row(const double *row, int group)
{{
    const double *constants = group_constants[group > 0 && group <= {group_count} ? group : 0];
{body}
}}
"""

_FORMULA_SET_TEMPLATE = """
// Write {count} values for one row of {column_count} columns. A non-finite value is replaced by its fallback.
void {function_name}_row(const double *row, double *values)
{{
    const double fallbacks[] = {{{fallbacks}}};
{calls}
    for (int i = 0; i < {count}; i++)
        if (!isfinite(values[i]))
            values[i] = fallbacks[i];
}}
"""

_CLASSIFIER_TEMPLATE = """
// Write the probability of each class to `probabilities`, and return the index of the most probable.
int predict_row(const double *row, double *probabilities)
{{
    double scores[{count}], total = 0;
    int best = 0;
    {scores}
    for (int i = 0; i < {count}; i++) {{
        best = scores[i] > scores[best] ? i : best;
        probabilities[i] = fmin(scores[i], 0) - log1p(exp(-fabs(scores[i])));
    }}
    const double maximum = probabilities[best];
    for (int i = 0; i < {count}; i++)
        total += probabilities[i] = exp(probabilities[i] - maximum);
    for (int i = 0; i < {count}; i++)
        probabilities[i] /= total;
    return best;
}}
"""

_LIBM_FUNCTIONS = """acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh exp expm1 floor hypot
log log10 log1p log2 pow sin sinh sqrt tan tanh"""

# The primitives that math.h lacks. Unlike fmin and fmax, minimum and maximum propagate NaN, as in NumPy.
C_HELPERS = {
    "square": "(double a) { return a * a; }",
    "reciprocal": "(double a) { return 1 / a; }",
    "sign": "(double a) { return a > 0 ? 1 : a < 0 ? -1 : a; }",
    "minimum": "(double a, double b) { return a < b || isnan(a) ? a : b; }",
    "maximum": "(double a, double b) { return a > b || isnan(a) ? a : b; }",
    "remainder": "(double a, double b) { double r = fmod(a, b); return r != 0 && (r < 0) != (b < 0) ? r + b : r; }",
    "logaddexp": "(double a, double b) { return a == b ? a + log(2.0) : fmax(a, b) + log1p(exp(-fabs(a - b))); }",
}
# The C function name of each primitive that is translated to a call.
C_FUNCTIONS = {name: name for name in (*_LIBM_FUNCTIONS.split(), *C_HELPERS)} | {"abs": "fabs", "remainder": "modulo"}
C_RULES: dict[str, Rule] = {
    **INFIX_RULES,
    **{primitive: build_call_rule(name) for primitive, name in C_FUNCTIONS.items()},
    "where": lambda test, a, b: CodeFragment((f"{test.parenthesize(COMPARISON)} ? {a} : {b}",), COMPARISON - 1),
    **build_logical_rules("&&", "||", "!"),
}

_KEYWORDS = """alignas alignof asm auto bool break case char const constexpr continue default do double else enum extern
false float for goto if inline int long nullptr register restrict return short signed sizeof static static_assert struct
switch thread_local true typedef typeof typeof_unqual union unsigned void volatile while"""
_MACROS = r"NAN|NULL|INFINITY|MAXFLOAT|DOMAIN|SING|(OVER|UNDER)FLOW|[TP]LOSS|(M|FP|HUGE|MATH)_\w+|math_errhandling"
_RESERVED = [*_KEYWORDS.split(), *C_FUNCTIONS.values(), _MACROS, "row|group|constants|linux|unix|i386|errno"]


def _format_literal(value: float) -> CodeFragment:
    return make_literal(repr(value) if math.isfinite(value) else repr(value).upper().replace("INF", "INFINITY"))


_C = Language(C_RULES, _format_literal, re.compile("|".join(_RESERVED)))


def to_c(model: ExportModel) -> str:
    """Return C99 source that evaluates `model`."""
    primitives = find_primitives(model.formulas)
    helpers = "".join(
        f"static inline double {C_FUNCTIONS[name]}{code}\n" for name, code in C_HELPERS.items() if name in primitives
    )
    source = _PREAMBLE.format(legend=model.format_legend("//", 0)) + (helpers and f"\n{helpers}")
    bodies = [_build_function_body(nodes, model) for nodes in model.formulas]
    if model.fallbacks:
        return source + _build_formula_set_functions(model, bodies)
    if groups := model.groups:
        source += _GROUP_TEMPLATE.format(
            constant_count=len(groups.names),
            table="\n".join(f"    {{{', '.join(map(repr, row))}}}," for row in groups.values.tolist()),
            group_count=len(groups.labels),
            body=bodies[0],
        )
    body = "    return predict_group_row(row, 0);" if groups else bodies[0]
    return source + _PREDICT_TEMPLATE.format(column_count=len(model.names), body=body)


def _build_formula_set_functions(model: ExportModel, bodies: list[str]) -> str:
    source = "".join(
        f"\nstatic double formula_{number}(const double *row)\n{{\n{body}\n}}\n"
        for number, body in enumerate(bodies, 1)
    )
    source += _FORMULA_SET_TEMPLATE.format(
        function_name=model.function_name,
        count=len(bodies),
        column_count=len(model.names),
        fallbacks=", ".join(map(repr, model.fallbacks)),
        calls="\n".join(f"    values[{index}] = formula_{index + 1}(row);" for index in range(len(bodies))),
    )
    scores = "log_odds_row(row, scores);"
    if len(model.classes) == 2:
        scores = "log_odds_row(row, scores + 1);\n    scores[0] = -scores[1];"
    return source + (_CLASSIFIER_TEMPLATE.format(count=len(model.classes), scores=scores) if model.classes else "")


def _build_function_body(nodes: Tree, model: ExportModel) -> str:
    """Return the body of a function in which ``row`` and, for a model with groups, ``constants`` are defined."""
    body, column_count = _C.translate_formula(nodes, model.variable_names), len(model.names)
    lines = [
        f"const double {name} = {f'row[{column}]' if column < column_count else f'constants[{column - column_count}]'};"
        for name, column in body.variables.items()
    ]
    # Compilers warn about unused variables.
    if all(column >= column_count for column in body.variables.values()):
        lines.append("(void)row;")
    if model.groups and all(column < column_count for column in body.variables.values()):
        lines.append("(void)constants;")
    lines += [f"const double {name} = {_wrap_code(code)};" for name, code in body.assignments.items()]
    lines.append(f"return {_wrap_code(body.result)};")
    return textwrap.indent("\n".join(lines), "    ")


def _wrap_code(code: CodeFragment) -> str:
    return "\n    ".join(code.split_lines())
