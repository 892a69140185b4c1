"""Export to spreadsheet formulas, with the functions that Excel 2013 and LibreOffice have in common.

A spreadsheet has no NaN or infinity. An error value takes the role of both, and propagates in the same way as NaN.
"""

import math
import re
import sys
from collections.abc import Mapping, Sequence
from functools import partial, reduce
from itertools import accumulate, batched
from typing import Any, NamedTuple

from vgp.errors import require
from vgp.expressions.exports.model import ExportModel, GroupTable, VariableSource
from vgp.expressions.exports.source import COMPARISON, INFIX_RULES, CodeFragment, Rule, build_infix_rule, make_literal
from vgp.expressions.lowering import lower_tree
from vgp.expressions.postfix import Tree, find_used_columns
from vgp.expressions.syntax import ATOM, POWER

# Excel allows 8,192 characters, but only 16,384 bytes of tokens, of which one character can take three.
_MAX_FORMULA_LENGTH = 5000
_MAX_NESTING_DEPTH = 60  # Excel allows 64
_MAX_ARGUMENT_COUNT = 29  # for CHOOSE in LibreOffice
_MAX_STRING_LENGTH = 120  # Excel allows 255 UTF-16 code units
_MAX_COLUMN_COUNT = 16_384
_UNIX_EPOCH_DAY = 25_569  # the value of a cell that holds 1 January 1970
_MAX_DURATION_DAYS, _MAX_DURATION_ORIGIN = 10_000, 1e7  # the origin is in seconds

# A field in a template is parenthesized as needed. With the conversion !s it is a whole function argument.
_TEMPLATES = {
    **{name: f"{name.upper()}({{0!s}})" for name in "abs exp sign sqrt log10 sin cos tan asin acos atan".split()},  # noqa: SIM905
    **{name: f"{name.upper()}({{0!s}})" for name in ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh")},
    "log": "LN({0!s})",
    "log2": "LOG({0!s},2)",
    "log1p": "IF(ABS({0!s})<0.5,2*ATANH({0}/(2+{0})),LN(1+{0}))",
    "expm1": "(TANH({0}/2)*(EXP({0!s})+1))",
    "logaddexp": "(MAX({0!s},{1!s})+LN(1+EXP(-ABS({0}-{1}))))",
    "reciprocal": "(1/{0})",
    "floor": "INT({0!s})",
    "ceil": "(-INT(-{0}))",
    "remainder": "MOD({0!s},{1!s})",
    "hypot": "SQRT(SUMSQ({0!s},{1!s}))",
    "atan2": "IF(AND({0}=0,{1}=0),0,ATAN2({1!s},{0!s}))",
    "copysign": "(IF({1}<0,-1,1)*ABS({0!s}))",
    # MIN and MAX ignore a reference to a cell that holds TRUE or text, which a product converts or rejects.
    "minimum": "MIN(1*{0},1*{1})",
    "maximum": "MAX(1*{0},1*{1})",
    "where": "IF({0!s},{1!s},{2!s})",
    "logical_and": "AND({0!s},{1!s})",
    "logical_or": "OR({0!s},{1!s})",
    "logical_not": "NOT({0!s})",
}


class Sheet(NamedTuple):
    """A worksheet whose first row has the headings and whose second row has one row of inputs and its formulas.

    Attributes
    ----------
    input_names : list of str
        The headings of the inputs, from column A on.
    formulas : list of tuple of str
        The heading and the formula of each following column: first the outputs, then any intermediate values.
    """

    input_names: list[str]
    formulas: list[tuple[str, str]]


def _fill_template(template: str, *arguments: CodeFragment) -> CodeFragment:
    def format_field(match: re.Match[str]) -> str:
        return str(arguments[int(match[1])]) if match[2] else arguments[int(match[1])].parenthesize(ATOM)

    return CodeFragment((re.sub(r"\{(\d)(!s)?\}", format_field, template),))


def _format_power(base: CodeFragment, exponent: CodeFragment) -> CodeFragment:
    """Return the power. A spreadsheet takes odd roots of negative numbers, and Excel rejects ``0^0``."""
    if re.fullmatch(r"-?[1-9]\d*", str(exponent)):
        return CodeFragment((f"{base.parenthesize(ATOM)}^{exponent}",), POWER)
    if re.fullmatch(r"-?\d+\.\d+", str(exponent)):
        return _fill_template("IF({0}<0,NA(),{0}^{1})", base, exponent)
    return _fill_template("IF({1}=0,1,IF(AND({0}<0,{1}<>INT({1!s})),NA(),{0}^{1}))", base, exponent)


def _format_inequality(a: CodeFragment, b: CodeFragment) -> CodeFragment:
    """Return ``a != b``. For identical arguments this is the test for NaN, which an empty cell passes too."""
    return _fill_template("OR(ISBLANK({0!s}),ISERROR(1*{0}))" if a == b else "({0}<>{1})", a, b)


_RULES: dict[str, Rule] = {
    **INFIX_RULES,
    **{primitive: partial(_fill_template, template) for primitive, template in _TEMPLATES.items()},
    "negative": lambda a: make_literal(f"-{a.parenthesize(ATOM)}"),  # a sign binds more tightly than ^
    "pow": _format_power,
    "square": lambda a: _format_power(a, make_literal("2")),
    "equal": build_infix_rule("=", COMPARISON),
    "not_equal": _format_inequality,
}


def to_excel(model: ExportModel) -> str:
    """Return the formulas of `build_sheet`, separated by tabs."""
    return "\t".join(formula for _, formula in build_sheet(model).formulas)


def build_sheet(model: ExportModel) -> Sheet:
    """Return the worksheet that evaluates `model`."""
    input_names = [column.name for column in model.input_columns] or list(model.names)
    input_names += [model.groups.column or "group"] if model.groups else []
    headings, sources = _list_output_headings(model), model.find_sources()
    builder = _SheetBuilder(len(input_names) + len(headings))
    variables = {index: builder.read_variable(source) for index, source in sources.items()}
    if model.groups and find_used_columns(*model.formulas) != model.used_columns:
        constants = builder.look_up_group_constants(model.groups, _format_reference(len(input_names) - 1))
        variables |= dict(enumerate(constants, len(model.names)))
    required = {index for index, source in sources.items() if not source.column.is_encoded} - {*model.imputed_columns}
    outputs = [builder.translate_formula(nodes, variables, required) for nodes in model.formulas]
    if model.fallbacks:
        rule = partial(_fill_template, "IFERROR({0!s},{1!s})")
        outputs = list(map(partial(builder.apply_rule, rule), outputs, map(_format_literal, model.fallbacks)))
    if model.classes:
        first_column = len(input_names) + 1 + len(model.classes)
        scores = [_format_reference(first_column + index) for index in range(len(outputs))]
        outputs = [*builder.classify_scores(model.classes, scores), *outputs]
    cells = [*zip(headings, outputs, strict=True), *builder.cells]
    column_count = len(input_names) + len(cells)
    require(
        column_count <= _MAX_COLUMN_COUNT, f"The sheet needs {column_count} columns; Excel has {_MAX_COLUMN_COUNT}."
    )
    return Sheet(input_names, [(heading, f"={code}") for heading, code in cells])


def _list_output_headings(model: ExportModel) -> list[str]:
    if model.classes:
        log_odds = [f"log odds of {label}" for label in model.classes[-len(model.formulas) :]]
        return ["prediction", *(f"probability of {label}" for label in model.classes), *log_odds]
    return [f"f{number}" for number in range(1, len(model.fallbacks) + 1)] or ["prediction"]


class _SheetBuilder:
    """Combines code, and moves parts of it to cells from `first_column` on where it would exceed Excel's limits."""

    def __init__(self, first_column: int) -> None:
        self.first_column = first_column
        self.cells: list[tuple[str, CodeFragment]] = []
        self.references: dict[str, CodeFragment] = {}  # by the code of a cell

    def add_cell(self, code: CodeFragment, heading: str = "intermediate value") -> CodeFragment:
        """Return the reference to a cell that has `code`."""
        if str(code) not in self.references:
            self.references[str(code)] = _format_reference(self.first_column + len(self.cells))
            self.cells.append((heading, code))
        return self.references[str(code)]

    def apply_rule(self, rule: Rule, *arguments: CodeFragment) -> CodeFragment:
        """Return ``rule(*arguments)``, with as many of the longest arguments moved to cells as the limits require."""
        codes = [self.references.get(str(code), code) for code in arguments]
        for index in sorted(range(len(codes)), key=lambda index: -len(str(codes[index]))):
            if _is_within_limits(str(rule(*codes))):
                break
            codes[index] = self.add_cell(codes[index])
        return rule(*codes)

    def read_variable(self, source: VariableSource) -> CodeFragment:
        """Return the code of a variable. That of a category or a time is an error if the cell has no such value."""
        column, cell = source.column, _format_reference(source.position)
        if source.label is not None:
            match_count = self.add_terms([f"EXACT({cell},{_format_label(label)})" for label in column.labels])
            rule = partial(_fill_template, "IF({0}=0,NA(),1*EXACT({1},{2!s}))")
            return self.apply_rule(rule, match_count, cell, make_literal(_format_label(source.label)))
        if column.origin is None:
            return cell
        days = f"({cell}-{_UNIX_EPOCH_DAY})"
        if abs(column.origin) < _MAX_DURATION_ORIGIN:  # the origin alone does not distinguish a duration from a date
            days = f"IF({cell}<{_MAX_DURATION_DAYS},{cell},{days})"
        value = column.format_time_variable(f"ROUND({days}*86400,4)", "MOD({},{})")
        return make_literal(f"IF(ISNUMBER({cell}),{value},NA())")

    def translate_formula(self, nodes: Tree, variables: Mapping[int, CodeFragment], required: set[int]) -> CodeFragment:
        """Return the code of `nodes`. It is an error if a `required` variable is empty, which would be read as 0."""
        program, columns = lower_tree(nodes)
        rules = {primitive: partial(self.apply_rule, _RULES[primitive]) for primitive, _ in program.steps}
        code = program.run(rules, _format_literal, [variables[column] for column in columns])[0]
        inputs = [str(variables[column]) for column in columns if column in required]
        if not inputs:
            return code
        count = self.add_terms(
            [f"COUNTA({','.join(cells)})" for cells in batched(inputs, _MAX_ARGUMENT_COUNT, strict=False)]
        )
        return self.apply_rule(partial(_fill_template, f"IF({{0}}<{len(inputs)},NA(),{{1!s}})"), count, code)

    def add_terms(self, terms: Sequence[str]) -> CodeFragment:
        """Return the sum of `terms`."""
        return reduce(partial(self.apply_rule, _RULES["add"]), map(make_literal, terms))

    def select_value(self, number: CodeFragment, values: Sequence[CodeFragment]) -> CodeFragment:
        """Return the code that selects from `values` by `number`, which counts from 1."""
        code = None
        for start in range(0, len(values), _MAX_ARGUMENT_COUNT):
            options = ",".join(map(str, values[start : start + _MAX_ARGUMENT_COUNT]))
            choice = make_literal(f"CHOOSE({number}{f'-{start}' if start else ''},{options})")
            code = self.apply_rule(_RULES["where"], make_literal(f"{number}>{start}"), choice, code) if code else choice
        assert code is not None
        return code

    def look_up_group_constants(self, groups: GroupTable, label_cell: CodeFragment) -> list[CodeFragment]:
        """Return a reference for each constant of the group whose label is in `label_cell`."""
        # MATCH would ignore case, and read * and ? in a label as wildcards.
        matches = [f"{n}*EXACT({label_cell},{_format_label(label)})" for n, label in enumerate(groups.labels, 1)]
        number = self.add_cell(self.add_terms(["1", *matches]), "row of the group's constants")
        return [
            self.add_cell(self.select_value(number, list(map(_format_literal, values))), name)
            for name, values in zip(groups.names, groups.values.T.tolist(), strict=True)
        ]

    def classify_scores(self, classes: Sequence[Any], scores: Sequence[CodeFragment]) -> list[CodeFragment]:
        """Return the most probable class and the probabilities, given the adjacent cells with the log odds."""
        labels = [make_literal(_format_label(label)) for label in classes]
        if len(classes) == 2:
            probabilities = [make_literal(f"1/(1+EXP(MIN({sign}{scores[0]},700)))") for sign in ("", "-")]
            return [make_literal(f"IF({scores[0]}>0,{labels[1]},{labels[0]})"), *probabilities]
        cells = f"{scores[0]}:{scores[-1]}"
        weights = [  # the logistic function, scaled so that the largest weight cannot underflow
            self.add_cell(make_literal(f"EXP(MIN({score},0)-MIN(MAX({cells}),0))/(1+EXP(-ABS({score})))"))
            for score in scores
        ]
        best = self.add_cell(make_literal(f"MATCH(MAX({cells}),{cells},0)"))
        probabilities = [make_literal(f"{weight}/SUM({weights[0]}:{weights[-1]})") for weight in weights]
        return [self.select_value(best, labels), *probabilities]


def _is_within_limits(code: str) -> bool:
    if len(code) > _MAX_FORMULA_LENGTH:
        return False
    parentheses = re.findall("[()]", re.sub('"[^"]*"', "", code))
    return max(accumulate(1 if character == "(" else -1 for character in parentheses), default=0) <= _MAX_NESTING_DEPTH


def _format_reference(column: int) -> CodeFragment:
    """Return the reference to row 2 of the zero-based `column`."""
    letters = ""
    while column >= 0:
        column, letters = column // 26 - 1, chr(ord("A") + column % 26) + letters
    return make_literal(f"{letters}2")


def _format_literal(value: float) -> CodeFragment:
    if not math.isfinite(value):
        return make_literal("NA()")
    return make_literal(repr(value).upper().removesuffix(".0") if abs(value) >= sys.float_info.min else "0")


def _format_label(label: Any) -> str:
    if str(label) in ("True", "False"):  # a cell converts these to logical values
        return str(label).upper()
    if isinstance(label, int | float):
        return str(_format_literal(label))
    chunks = re.findall(f"[\0-\x1f]|[^\0-\x1f]{{1,{_MAX_STRING_LENGTH}}}", str(label)) or [""]
    return "&".join(
        f"CHAR({ord(chunk)})" if "" < chunk < " " else '"' + chunk.replace('"', '""') + '"' for chunk in chunks
    )
