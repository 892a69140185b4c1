"""Infix source code generation shared by the exports to programming languages."""

import itertools
import re
import textwrap
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from vgp.errors import require
from vgp.expressions.lowering import lower_tree
from vgp.expressions.postfix import Tree
from vgp.expressions.syntax import ATOM, POWER, PRODUCT, SIGN, SUM
from vgp.operators.tracing import Argument, Program

COMPARISON = SUM - 1  # precedence level

# Longer code is assigned to a temporary or split into lines, which also bounds the nesting depth for compilers.
_MAX_WIDTH = 80
_MAX_TERM_COUNT = 50
_MAX_LINE_WIDTH = 110  # with indentation and a continuation marker, within Fortran's limit of 132
_MAX_IDENTIFIER_LENGTH = 40


class CodeFragment(NamedTuple):
    """The source code of one expression.

    Attributes
    ----------
    terms : tuple of str
        The terms of a sum, each but the first with its sign. Any other expression is one term.
    precedence : int
        The precedence level of the outermost operator.
    """

    terms: tuple[str, ...]
    precedence: int = ATOM

    def __str__(self) -> str:
        return " ".join(self.terms)

    def parenthesize(self, min_precedence: int) -> str:
        """Return the code, in parentheses if its precedence is below `min_precedence`."""
        return str(self) if self.precedence >= min_precedence else f"({self})"

    @property
    def is_condition(self) -> bool:
        """Whether the outermost operator is a comparison or a logical operator."""
        return self.precedence == COMPARISON

    def split_lines(self) -> tuple[str, ...]:
        """Return the code as one line if it fits, and otherwise as one line per term."""
        return self.terms if len(str(self)) > _MAX_WIDTH else (str(self),)


type Rule = Callable[..., CodeFragment]  # maps the arguments of a primitive to its code


def make_literal(text: str) -> CodeFragment:
    """Return the fragment for the numeric literal `text`."""
    return CodeFragment((text,), SIGN if text.startswith("-") else ATOM)


def build_call_rule(function_name: str) -> Rule:
    """Return the rule that calls `function_name`."""
    return lambda *arguments: CodeFragment((f"{function_name}({', '.join(map(str, arguments))})",))


def build_infix_rule(symbol: str, precedence: int) -> Rule:
    """Return the rule for a binary operator. It keeps the grouping, as floating-point arithmetic is not associative."""
    left_precedence = max(precedence, SUM)  # comparisons do not chain
    return lambda a, b: CodeFragment(
        (f"{a.parenthesize(left_precedence)} {symbol} {b.parenthesize(precedence + 1)}",), precedence
    )


def build_logical_rules(and_symbol: str, or_symbol: str, not_prefix: str) -> dict[str, Rule]:
    """Return the rules for the logical operators."""
    return {
        "logical_and": build_infix_rule(and_symbol, COMPARISON),
        "logical_or": build_infix_rule(or_symbol, COMPARISON),
        "logical_not": lambda a: CodeFragment((not_prefix + a.parenthesize(ATOM),), COMPARISON),
    }


def _build_sum_rule(sign: str, opposite_sign: str) -> Rule:
    def append_term(a: CodeFragment, b: CodeFragment) -> CodeFragment:
        term = b.parenthesize(PRODUCT)
        term = f"{opposite_sign} {term[1:]}" if term.startswith("-") else f"{sign} {term}"
        return CodeFragment((*(a.terms if a.precedence == SUM else [a.parenthesize(SUM)]), term), SUM)

    return append_term


INFIX_RULES: dict[str, Rule] = {
    "add": _build_sum_rule("+", "-"),
    "subtract": _build_sum_rule("-", "+"),
    "multiply": build_infix_rule("*", PRODUCT),
    "divide": build_infix_rule("/", PRODUCT),
    "negative": lambda a: CodeFragment((f"-{a.parenthesize(POWER)}",), SIGN),
    "equal": build_infix_rule("==", COMPARISON),
    "not_equal": build_infix_rule("!=", COMPARISON),
    "less": build_infix_rule("<", COMPARISON),
    "less_equal": build_infix_rule("<=", COMPARISON),
    "greater": build_infix_rule(">", COMPARISON),
    "greater_equal": build_infix_rule(">=", COMPARISON),
}


class FunctionBody(NamedTuple):
    """One formula as statements.

    Attributes
    ----------
    variables : dict of str to int
        The column index of each identifier that the statements read.
    assignments : dict of str to CodeFragment
        The code of each temporary, in evaluation order.
    result : CodeFragment
        The code of the result.
    """

    variables: dict[str, int]
    assignments: dict[str, CodeFragment]
    result: CodeFragment


class Language(NamedTuple):
    """The expression syntax of a target language.

    Attributes
    ----------
    rules : mapping of str to callable
        The translation of each primitive.
    format_literal : callable
        The translation of a float literal.
    reserved : re.Pattern
        Matches the identifiers that a variable cannot have. With `re.IGNORECASE`, the language ignores case.
    """

    rules: Mapping[str, Rule]
    format_literal: Callable[[float], CodeFragment]
    reserved: re.Pattern[str]

    def translate_formula(self, nodes: Tree, names: Sequence[str]) -> FunctionBody:
        """Return the statements that evaluate `nodes`, whose variables have the arbitrary `names`."""
        program, columns = lower_tree(nodes)
        ignore_case = bool(self.reserved.flags & re.IGNORECASE)
        variables = make_identifiers([names[column] for column in columns], self.reserved.fullmatch, ignore_case)
        statements = build_statements(program, variables, self.rules, self.format_literal)
        return FunctionBody(dict(zip(variables, columns, strict=True)), *statements)

    def validate_name(self, name: str) -> None:
        """Raise an InputError unless `name` can name an exported function or module."""
        is_identifier = isinstance(name, str) and re.fullmatch(r"[A-Za-z]\w{0,62}", name, re.ASCII)
        require(is_identifier, f"name must be a letter and up to 62 letters, digits or underscores, not {name!r}.")
        require(not self.reserved.fullmatch(name), f"name={name!r} is reserved in the exported code.")


def find_primitives(formulas: Iterable[Tree]) -> set[str]:
    """Return the primitives that the code of `formulas` calls."""
    return {step.primitive for nodes in formulas for step in lower_tree(nodes)[0].steps}


def wrap_statement(statement: str, indent: str, continuation_marker: str) -> str:
    """Return `statement` broken at spaces into lines, of which all but the last end in `continuation_marker`."""
    lines = textwrap.wrap(statement, _MAX_LINE_WIDTH, break_long_words=False, break_on_hyphens=False)
    return indent + f" {continuation_marker}\n{indent}    ".join(lines) + "\n"


def make_identifiers(
    names: Sequence[str], is_reserved: Callable[[str], object], ignore_case: bool = False
) -> list[str]:
    """Convert arbitrary names to distinct ASCII identifiers that resemble them.

    Parameters
    ----------
    names : sequence of str
        The names.
    is_reserved : callable
        Returns true for an identifier that the target language reserves.
    ignore_case : bool, default=False
        Whether identifiers must differ by more than case.

    Returns
    -------
    list of str
        One identifier for each name.
    """
    identifiers, to_key = dict[str, str](), str.lower if ignore_case else str
    for name in names:
        unaccented = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
        stem = "_".join(re.findall("[A-Za-z0-9]+", unaccented))[:_MAX_IDENTIFIER_LENGTH]
        stem = stem if stem[:1].isalpha() else f"v{stem}"
        stem = f"{stem}_" if is_reserved(stem) else stem
        candidates = itertools.chain([stem], (f"{stem}v{number}" for number in itertools.count(2)))
        identifier = next(candidate for candidate in candidates if to_key(candidate) not in identifiers)
        identifiers[to_key(identifier)] = identifier
    return list(identifiers.values())


def build_statements(
    program: Program,
    variables: Sequence[str],
    rules: Mapping[str, Rule],
    format_literal: Callable[[float], CodeFragment],
) -> tuple[dict[str, CodeFragment], CodeFragment]:
    """Translate a program to infix code, with a temporary for each value that is long or read repeatedly.

    Parameters
    ----------
    program : Program
        A program with one result.
    variables : sequence of str
        The identifier of each input.
    rules : mapping of str to callable
        The translation of each primitive.
    format_literal : callable
        The translation of a float literal.

    Returns
    -------
    assignments : dict of str to CodeFragment
        The code of each temporary, in evaluation order.
    result : CodeFragment
        The code of the result.
    """
    read_counts, assignments = program.count_reads(), dict[str, CodeFragment]()
    registers = [CodeFragment((variable,)) for variable in variables]
    temporary_names = (name for index in itertools.count(1) if (name := f"t{index}") not in variables)

    def read_argument(argument: Argument, extends_sum: bool = False) -> CodeFragment:
        if isinstance(argument, float):
            return format_literal(argument)
        code = registers[argument]
        is_open_sum = extends_sum and code.precedence == SUM
        is_long = len(code.terms) >= _MAX_TERM_COUNT if is_open_sum else len(str(code)) > _MAX_WIDTH
        if (is_long or read_counts[argument] > 1) and not str(code).isidentifier():
            assignments[name := next(temporary_names)] = code
            registers[argument] = CodeFragment((name,))
        return registers[argument]

    for primitive, (first, *others) in program.steps:
        codes = [read_argument(first, extends_sum=primitive in ("add", "subtract")), *map(read_argument, others)]
        condition_count = len(codes) if primitive.startswith("logical_") else primitive == "where"
        for index, argument in enumerate((first, *others)[:condition_count]):
            if isinstance(argument, float):  # constant folding reduces a condition to 1.0 or 0.0
                codes[index] = rules["not_equal"](codes[index], format_literal(0.0))
        registers.append(rules[primitive](*codes))
    result = program.results[0]
    return assignments, registers[result] if isinstance(result, int) else format_literal(result)
