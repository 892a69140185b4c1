"""The text syntax of formulas: a shunting-yard parser, and a printer whose output parses back to the same nodes."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from vgp.errors import InputError
from vgp.expressions.postfix import Node, Tree, Variable, compute_depth, fold_tree
from vgp.formatting import truncate_text
from vgp.operators import Operator, builtin, get_operator

MAX_DEPTH = 2000

SUM, PRODUCT, SIGN, POWER, ATOM = range(5)  # precedence levels, from lowest to highest
_PRECEDENCE = {builtin.add: SUM, builtin.sub: SUM, builtin.mul: PRODUCT, builtin.div: PRODUCT, builtin.pow: POWER}
_UNARY_POWERS = {2.0: builtin.square, 3.0: builtin.cube}  # x**2 and x**3 parse to unary operators
_UNARY_EXPONENTS = {operator: exponent for exponent, operator in _UNARY_POWERS.items()}

_IDENTIFIER = r"[^\W\d]\w*"
_TOKEN = re.compile(
    rf"""(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)
       | (?P<exponential>e)\s*(?:\^|\*\*)(?!\s*\d)
       | (?P<call>{_IDENTIFIER})\s*\(
       | (?P<name>{_IDENTIFIER})
       | `(?P<quoted_name>(?:[^`]|``)*)`
       | (?P<symbol>\*\*|\S)""",
    re.VERBOSE,
)


def quote_name(name: str) -> str:
    """Return `name` unchanged if it is an identifier, and otherwise in backticks with its own backticks doubled."""
    return name if re.fullmatch(_IDENTIFIER, name) else f"`{name.replace('`', '``')}`"


def parse_formula(
    text: str, names: Sequence[str] | None, allow_new_names: bool = False
) -> tuple[Tree, tuple[str, ...]]:
    """Parse the text of a formula.

    Parameters
    ----------
    text : str
        The formula.
    names : sequence of str or None
        The known variables. If None, every name in `text` is a variable.
    allow_new_names : bool, default=False
        Whether a name that is not in `names` is a new variable instead of an error.

    Returns
    -------
    nodes : Tree
        The formula in postfix order.
    names : tuple of str
        The known variables, followed by the new ones in order of appearance.

    Raises
    ------
    InputError
        If `text` is invalid. The message gives the character position.
    """
    parser = _Parser(names or (), allow_new_names or names is None)
    is_e_variable = names is None or "e" in names
    position = 0
    try:
        for token in _TOKEN.finditer(text):
            position, kind = token.start(), str(token.lastgroup)
            if kind == "exponential" and is_e_variable:
                parser.consume_token("name", "e")
                parser.consume_token("symbol", "**")
            else:
                parser.consume_token(kind, token[kind])
        position = len(text)
        parser.consume_end()
    except InputError as error:
        cause = _suggest_backticks(text, position, names or ()) or error
        message = f"Cannot read the formula {truncate_text(text)!r} at character {position + 1}: {cause}"
        raise InputError(message) from None
    return tuple(parser.nodes), tuple(parser.columns)


def _suggest_backticks(text: str, position: int, names: Sequence[str]) -> str | None:
    """Return a hint if `position` is inside an unquoted occurrence of one of `names` that requires backticks."""
    for name in sorted(names, key=len, reverse=True):
        start = text.find(name, max(0, position - len(name) + 1), position + len(name))
        if start >= 0 and quote_name(name) != name and text[start - 1 : start] != "`":
            return f"write the column {name!r} in backticks, as {quote_name(name)} (in a shell, within single quotes)."
    return None


@dataclass
class _OpenParenthesis:
    function: Operator | None
    argument_count: int = 1


class _Parser:
    def __init__(self, names: Sequence[str], allow_new_names: bool) -> None:
        self.allow_new_names = allow_new_names
        self.columns = {name: column for column, name in enumerate(names)}
        self.nodes: list[Node] = []
        self.operator_stack: list[Operator | _OpenParenthesis] = []
        self.expects_operand = True

    def consume_token(self, kind: str, text: str) -> None:
        if not self.expects_operand:
            self._consume_infix(text if kind == "symbol" else None)
        elif kind == "call":
            self.operator_stack.append(_OpenParenthesis(get_operator(text)))
        elif kind == "exponential":  # e^ has the precedence of unary minus
            self.operator_stack.append(builtin.exp)
        elif kind != "symbol":
            self.nodes.append(self._parse_leaf(kind, text))
            self.expects_operand = False
        elif text in "(-":
            self.operator_stack.append(_OpenParenthesis(None) if text == "(" else builtin.neg)
        elif text != "+":
            raise InputError(f"expected a number, a name or '(', not {text!r}")

    def consume_end(self) -> None:
        if self.expects_operand:
            raise InputError("expected an operand before the end")
        self._pop_operators(SUM)
        if self.operator_stack:
            raise InputError("a parenthesis is not closed")
        if len(self.nodes) > MAX_DEPTH and compute_depth(self.nodes) > MAX_DEPTH:
            raise InputError(f"it is nested more than {MAX_DEPTH} levels deep")

    def _parse_leaf(self, kind: str, text: str) -> Node:
        if kind == "number":
            if math.isinf(float(text)):
                raise InputError(f"{text} overflows float64")
            return float(text)
        name = text.replace("``", "`")
        if name not in self.columns:
            if kind == "name" and name == "pi":
                return math.pi
            if not self.allow_new_names:
                raise InputError(f"{name!r} is not one of the variables {', '.join(self.columns)}")
            self.columns[name] = len(self.columns)
        return Variable(self.columns[name])

    def _consume_infix(self, symbol: str | None) -> None:
        if symbol in (",", ")"):
            self._end_argument(is_last=symbol == ")")
        elif symbol in ("+", "-", "*", "/", "**", "^"):
            operator = get_operator(symbol)
            if _PRECEDENCE[operator] != POWER:  # powers are right-associative
                self._pop_operators(_PRECEDENCE[operator])
            self.operator_stack.append(operator)
        else:
            raise InputError("expected an operator")
        self.expects_operand = symbol != ")"

    def _end_argument(self, is_last: bool) -> None:
        self._pop_operators(SUM)
        parenthesis = self.operator_stack.pop() if self.operator_stack else None
        if not isinstance(parenthesis, _OpenParenthesis):
            raise InputError("no parenthesis is open")
        function, argument_count = parenthesis.function, parenthesis.argument_count
        if not is_last:
            self.operator_stack.append(_OpenParenthesis(function, argument_count + 1))
        elif argument_count != (arity := function.arity if function else 1):
            raise InputError(f"{function or 'a parenthesis'} takes {arity} argument(s), not {argument_count}")
        elif function:
            self.nodes.append(function)

    def _pop_operators(self, min_precedence: int) -> None:
        """Move the operators with at least `min_precedence` from the top of the stack to the output."""
        while self.operator_stack and isinstance(operator := self.operator_stack[-1], Operator):
            if _PRECEDENCE.get(operator, SIGN) < min_precedence:
                return
            self.operator_stack.pop()
            last = self.nodes[-1]
            if operator is builtin.neg and isinstance(last, float):
                self.nodes[-1] = -last
            elif operator is builtin.pow and isinstance(last, float) and last in _UNARY_POWERS:
                self.nodes[-1] = _UNARY_POWERS[last]
            else:
                self.nodes.append(operator)


class _TextFragment(NamedTuple):
    text: str
    precedence: int
    constant: float | None = None

    def parenthesize(self, min_precedence: int) -> str:
        return self.text if self.precedence >= min_precedence else f"({self.text})"


def format_formula(nodes: Sequence[Node], names: Sequence[str], digits: int | None = None) -> str:
    """Print a formula.

    Parameters
    ----------
    nodes : sequence of Node
        The formula in postfix order.
    names : sequence of str
        The name of each column.
    digits : int, optional
        The number of significant digits of the constants. By default they are exact.

    Returns
    -------
    str
        The text. With exact constants, `parse_formula` converts it back to `nodes`.
    """

    def format_variable(column: int) -> _TextFragment:
        return _TextFragment(quote_name(names[column]), ATOM)

    def format_constant(value: float) -> _TextFragment:
        text = repr(value).removesuffix(".0") if digits is None else f"{value:.{digits}g}"
        return _TextFragment(text, SIGN if text.startswith("-") else ATOM, value)

    return fold_tree(nodes, format_variable, format_constant, _format_operation).text


def _format_operation(operator: Operator, *arguments: _TextFragment) -> _TextFragment:
    first, last = arguments[0], arguments[-1]
    if operator in _UNARY_EXPONENTS:
        return _TextFragment(f"{first.parenthesize(ATOM)}**{_UNARY_EXPONENTS[operator]:g}", POWER)
    # -2 and x**2 parse to other nodes than neg(2) and pow(x, 2), so those two are printed as calls.
    if operator is builtin.neg and first.constant is None:
        return _TextFragment(f"-{first.parenthesize(POWER)}", SIGN)
    if operator is builtin.pow:
        if last.constant not in _UNARY_POWERS:
            return _TextFragment(f"{first.parenthesize(ATOM)}**{last.parenthesize(POWER)}", POWER)
    elif operator in _PRECEDENCE:
        precedence = _PRECEDENCE[operator]
        symbol = f" {operator.symbol} " if precedence == SUM else operator.symbol
        right = f"({last.text})" if last.text.startswith("-") else last.parenthesize(precedence + 1)
        return _TextFragment(f"{first.parenthesize(precedence)}{symbol}{right}", precedence)
    return _TextFragment(f"{operator.name}({', '.join(argument.text for argument in arguments)})", ATOM)
