"""Export to a function file for MATLAB and GNU Octave."""

import math
import re
from collections.abc import Iterable
from typing import Any

from vgp.expressions.exports.model import ExportModel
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

_FUNCTION_TEMPLATE = """\
function {outputs} = {name}(X{parameters})
% A formula exported by vgp. Save it as {name}.m. It evaluates each row of the matrix X.
{legend}{table_conversion}    X = double(X);
    if ~ismatrix(X){column_count_check}
        error('X must have {column_count} columns, not %d.', size(X, 2));
    end
{body}end
"""

_GROUP_LOOKUP = """\
    group_labels = {{
{labels}    }};
    group_constants = [
{table}    ];
    group_numbers = zeros(size(X, 1), 1);
    if nargin > 1
        [~, group_numbers] = ismember(to_texts(groups), group_labels);
    end
    X = [X, group_constants(group_numbers + 1, :)];
"""

_TABLE_CONVERSION = """\
    if isa(X, 'table') || isstruct(X)
        X = read_table(X);
    end
"""

_TABLE_TEMPLATE = """
function X = read_table(columns)
% Return the matrix X for a table, or for a struct with a vector in each field.
    X = zeros(numel(columns.({first_column})), {column_count});
{assignments}end

function y = indicate(values, label, labels)
    texts = to_texts(values);
    y = double(strcmp(texts, label));
    y(~ismember(texts, labels)) = NaN;
end

function y = convert_times(values, convert_seconds)
% Numbers count as converted already.
    y = values;
    if isa(values, 'datetime')
        y = convert_seconds(posixtime(values));
    elseif isa(values, 'duration')
        y = convert_seconds(seconds(values));
    end
end
"""

_TEXT_CONVERSION = """
function texts = to_texts(labels)
    if isnumeric(labels)
        labels = strtrim(cellstr(num2str(labels(:), 15)));
    end
    texts = cellstr(labels);
end
"""

_CLASSIFIER_BODY = """\
    classes = {{
{classes}    }};
    scores = {scores};
    [~, best] = max(scores, [], 2);
    labels = {labels};
    log_scores = min(scores, 0) - log1p(exp(-abs(scores)));
    probabilities = exp(log_scores - max(log_scores, [], 2));
    probabilities = probabilities ./ sum(probabilities, 2);
"""

# The arguments for which these functions would return complex numbers.
_INVALID_ARGUMENTS = {
    **dict.fromkeys(("sqrt", "log", "log2", "log10"), "a < 0"),
    **dict.fromkeys(("asin", "acos", "atanh"), "abs(a) > 1"),
    "log1p": "a < -1",
    "acosh": "a < 1",
}
# The name, the parameters and the statements of each function that replaces or adds to MATLAB's.
_HELPERS = {
    **{
        name: (f"real_{name}", "a", [f"a({condition}) = NaN", f"y = {name}(a)"])
        for name, condition in _INVALID_ARGUMENTS.items()
    },
    "pow": (
        "real_power",
        "a, b",
        [
            "y = abs(a).^b .* (1 - 2 * ((a < 0 | 1 ./ a < 0) & mod(b, 2) == 1))",
            "y(a < 0 & a > -Inf & b ~= floor(b)) = NaN",
        ],
    ),
    "minimum": ("minimum", "a, b", ["y = min(a, b)", "y(isnan(a) | isnan(b)) = NaN"]),
    "maximum": ("maximum", "a, b", ["y = max(a, b)", "y(isnan(a) | isnan(b)) = NaN"]),
    "copysign": ("copysign", "a, b", ["y = abs(a) .* (1 - 2 * (b < 0 | 1 ./ b < 0))"]),
    "remainder": ("remainder", "a, b", ["y = mod(a, b)", "y(b == 0 & y == y) = NaN"]),
    "logaddexp": ("logaddexp", "a, b", ["d = abs(a - b)", "d(a == b) = 0", "y = max(a, b) + log1p(exp(-d))"]),
    "where": (
        "where",
        "condition, a, b",
        [
            "unit = ones(size(condition + a + b))",
            "condition = condition & unit",
            "a = a .* unit",
            "y = b .* unit",
            "y(condition) = a(condition)",
        ],
    ),
}
_BUILTINS = "abs asinh atan atan2 ceil cos cosh exp expm1 floor hypot sign sin sinh tan tanh"
_FUNCTIONS = {name: name for name in _BUILTINS.split()} | {name: helper[0] for name, helper in _HELPERS.items()}

_RULES: dict[str, Rule] = {
    **INFIX_RULES,
    **{primitive: build_call_rule(name) for primitive, name in _FUNCTIONS.items()},
    "multiply": build_infix_rule(".*", PRODUCT),
    "divide": build_infix_rule("./", PRODUCT),
    "reciprocal": lambda a: CodeFragment((f"1 ./ {a.parenthesize(POWER)}",), PRODUCT),
    "square": lambda a: CodeFragment((f"{a.parenthesize(ATOM)}.^2",), POWER),
    "not_equal": build_infix_rule("~=", COMPARISON),
    **build_logical_rules("&", "|", "~"),
}
_KEYWORDS = """break case catch classdef continue do else elseif for function global if otherwise parfor persistent
return spmd switch try until unwind_protect unwind_protect_cleanup while arguments enumeration events methods properties
end end(_try_catch|_unwind_protect|arguments|classdef|enumeration|events|for|function|if|methods|parfor|properties)
end(spmd|switch|while)"""
_TEMPLATES = (
    _FUNCTION_TEMPLATE + _GROUP_LOOKUP + _TABLE_CONVERSION + _TABLE_TEMPLATE + _TEXT_CONVERSION + _CLASSIFIER_BODY
)
_RESERVED = [
    *_KEYWORDS.split(),
    *_FUNCTIONS.values(),
    r"X|NaN|Inf|output|groups|group_(labels|constants|numbers)|formula_\d+|nargin|nargout|varargin|varargout",
    # A variable or the exported function itself would shadow a function that the code calls.
    "char|isfinite|repmat|cell2mat",
    *re.findall(r"(\w{2,})\(", f"{_TEMPLATES}{_HELPERS}"),
]


def _format_literal(value: float) -> CodeFragment:
    return make_literal(repr(value) if math.isfinite(value) else repr(value).title().replace("Nan", "NaN"))


_MATLAB = Language(_RULES, _format_literal, re.compile("|".join(_RESERVED)))


def to_matlab(model: ExportModel, name: str = "formula") -> str:
    """Return the source of the function `name`, which evaluates `model`."""
    _MATLAB.validate_name(name)
    bodies = [_build_function_body(nodes, model) for nodes in model.formulas]
    body, outputs, functions = bodies[0], "output", ""
    if model.fallbacks:
        body, outputs = "", "log_odds" if model.classes else "features"
        for number, (code, fallback) in enumerate(zip(bodies, model.fallbacks, strict=True), 1):
            body += f"    {outputs}(:, {number}) = formula_{number}(X);\n"
            functions += f"\nfunction output = formula_{number}(X)\n{code}"
            functions += f"    output(~isfinite(output)) = {fallback!r};\nend\n"
    if model.classes:
        outputs = "[labels, probabilities, log_odds]"
        body += _CLASSIFIER_BODY.format(
            classes=_format_labels(model.classes),
            scores="[-log_odds, log_odds]" if len(model.classes) == 2 else "log_odds",
            labels="cell2mat(classes(best))" if _are_numbers(model.classes) else "classes(best)",
        )
    if groups := model.groups:
        table = "".join(f"        {', '.join(map(repr, row))}\n" for row in groups.values.tolist())
        body = _GROUP_LOOKUP.format(labels=_format_labels(groups.labels), table=table) + body
    for primitive in sorted(find_primitives(model.formulas).intersection(_HELPERS)):
        helper_name, parameters, statements = _HELPERS[primitive]
        functions += f"\nfunction y = {helper_name}({parameters})\n"
        functions += "".join(f"    {statement};\n" for statement in statements) + "end\n"
    functions += _build_table_reader(model) if model.input_columns else ""
    functions += _TEXT_CONVERSION if groups or model.input_columns else ""
    main_function = _FUNCTION_TEMPLATE.format(
        outputs=outputs,
        name=name,
        parameters=", groups" if groups else "",
        legend=model.format_legend("%", 1, list_groups=False),
        table_conversion=_TABLE_CONVERSION if model.input_columns else "",
        column_count_check=f" || size(X, 2) ~= {len(model.names)}" if model.names else "",
        column_count=len(model.names),
        body=body,
    )
    return main_function + functions


def _build_function_body(nodes: Tree, model: ExportModel) -> str:
    """Return the statements that assign ``output`` from ``X``, whose last columns are any group constants."""
    body = _MATLAB.translate_formula(nodes, model.variable_names)
    values: dict[str, object] = {name: f"X(:, {column + 1})" for name, column in body.variables.items()}
    values |= body.assignments | {"output": body.result if body.variables else f"repmat({body.result}, size(X, 1), 1)"}
    return "".join(wrap_statement(f"{name} = {code};", "    ", "...") for name, code in values.items())


def _build_table_reader(model: ExportModel) -> str:
    sources, assignments = model.find_sources(), ""
    for index, (column, _, label) in sources.items():
        code = f"columns.({_format_string(column.name)})"
        if label is not None:
            code = f"indicate({code}, {_format_string(label)}, {{{', '.join(map(_format_string, column.labels))}}})"
        elif column.is_encoded:
            code = f"convert_times({code}, @(t) {column.format_time_variable('t', 'mod({}, {})')})"
        assignments += f"    X(:, {index + 1}) = {code};\n"
    first_column = next((source.column for source in sources.values()), model.input_columns[0])
    return _TABLE_TEMPLATE.format(
        first_column=_format_string(first_column.name), column_count=len(model.names), assignments=assignments
    )


def _are_numbers(labels: Iterable[Any]) -> bool:
    return all(isinstance(label, int | float) for label in labels)


def _format_labels(labels: tuple[Any, ...]) -> str:
    """Return the rows of a cell array: all numbers, or otherwise all strings."""
    items = (repr(float(label)) for label in labels) if _are_numbers(labels) else map(_format_string, map(str, labels))
    return "".join(f"        {item}\n" for item in items)


def _format_string(text: str) -> str:
    quoted = "'" + text.replace("'", "''") + "'"
    escaped = re.sub("[\0-\x1f]", lambda match: f"', char({ord(match[0])}), '", quoted)
    return quoted if escaped == quoted else f"[{escaped}]"
