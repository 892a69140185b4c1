"""Typesetting of formulas in mathematical notation, as LaTeX or MathML."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

from vgp.expressions.exports.markup import LATEX, LETTER_NAME, Markup
from vgp.expressions.exports.source import COMPARISON
from vgp.expressions.postfix import Node, fold_tree
from vgp.expressions.syntax import ATOM, POWER, PRODUCT, SUM
from vgp.operators import Operator
from vgp.operators.tracing import trace_function

_MAX_REPEATED_SYMBOLS = 3  # a larger argument is abbreviated if an operator's definition repeats it
_MAX_LATEX_WIDTH = 400  # in characters; bounds the nesting depth, which TeX limits
_RELATIONS = {"equal": "=", "not_equal": "≠", "less": "<", "less_equal": "≤", "greater": ">", "greater_equal": "≥"}
_RELATIONS |= {"logical_and": "and", "logical_or": "or"}
_FUNCTION_NAMES = {"log": "ln", "minimum": "min", "maximum": "max", "sign": "sgn", "logical_not": "not"}
_FUNCTION_NAMES |= {"asin": "arcsin", "acos": "arccos", "atan": "arctan"}


@dataclass(frozen=True)
class _Box:
    """A typeset subexpression and the properties that determine how it combines with others."""

    terms: tuple[str, ...]  # the terms of a sum, each but the first with its sign; any other expression is one term
    precedence: int = ATOM
    is_negated: bool = False  # the minus sign is not in `terms`, so that an enclosing sum can use it as its operator
    starts_with_digit: bool = False
    has_word_factor: bool = False  # a multi-letter name requires an explicit multiplication dot
    constant: float | None = None
    primitive: str = ""
    arguments: tuple[_Box, ...] = ()
    symbol_count: int = 1
    width: float = 1  # approximate, in characters
    shows_last_argument_only: bool = False  # as when x² · x is typeset as x³


def typeset_formula(
    nodes: Sequence[Node], names: Sequence[str], markup: Markup, digits: int | None, max_width: int
) -> tuple[list[str], dict[str, list[str]]]:
    """Typeset a formula, abbreviating the subexpressions that are repeated or too wide.

    Parameters
    ----------
    nodes : sequence of Node
        The formula in postfix order.
    names : sequence of str
        The name of each column.
    markup : Markup
        The output language.
    digits : int or None
        The number of significant digits of the constants. None keeps them exact.
    max_width : int
        The approximate maximum width of one term, in characters.

    Returns
    -------
    terms : list of str
        The terms of the outermost sum. A line may break between them.
    abbreviations : dict of str to list of str
        The terms of each abbreviated subexpression, by its typeset name.
    """
    typesetter = _Typesetter(markup, names, digits, max_width)
    variables = typesetter.typeset_variables(names)
    box = fold_tree(nodes, variables.__getitem__, typesetter.typeset_number, typesetter.typeset_operation)
    return typesetter.render_terms(box), typesetter.abbreviations


def to_latex(nodes: Sequence[Node], names: Sequence[str], digits: int | None = None, markup: Markup = LATEX) -> str:
    """Return the formula for math mode, followed by its abbreviations. See `typeset_formula` for the parameters."""
    terms, abbreviations = typeset_formula(nodes, names, markup, digits, _MAX_LATEX_WIDTH)
    definitions = r",\quad ".join(f"{name} = {''.join(parts)}" for name, parts in abbreviations.items())
    return "".join(terms) + (definitions and rf" \quad\text{{where}}\quad {definitions}")


class _Typesetter:
    def __init__(self, markup: Markup, names: Sequence[str], digits: int | None, max_width: int) -> None:
        self.markup, self.render, self.digits, self.max_width = markup, markup.render_template, digits, max_width
        self.abbreviations: dict[str, list[str]] = {}
        self.abbreviation_names = (name for index in itertools.count(1) if (name := f"u{index}") not in names)
        self.rules: dict[str, Callable[..., _Box]] = {
            "add": self._typeset_sum,
            "subtract": lambda a, b: self._typeset_sum(a, _negate_box(b)),
            "multiply": self._typeset_product,
            "divide": self._typeset_fraction,
            "negative": _negate_box,
            "pow": self._typeset_power,
            "square": lambda a: self._typeset_power(a, self.typeset_number(2.0)),
            "sqrt": partial(self._typeset_enclosure, "sqrt"),
            "abs": partial(self._typeset_enclosure, "abs"),
            "copysign": self._typeset_copysign,
            "where": lambda test, a, b: _Box((self.render("cases", *map(self._render_box, (a, test, b))),), COMPARISON),
            **{primitive: partial(self._typeset_relation, symbol) for primitive, symbol in _RELATIONS.items()},
        }

    def typeset_variables(self, names: Sequence[str]) -> list[_Box]:
        """Return a box for each of `names`. Names with the same rendering are numbered from the second one on."""
        boxes, counts = [], Counter[str]()
        for box in map(self._typeset_name, names):
            counts[text := box.terms[0]] += 1
            numbered_text = self.render("duplicate", text, str(counts[text]))
            boxes.append(box if counts[text] == 1 else replace(box, terms=(numbered_text,)))
        return boxes

    def typeset_number(self, value: float) -> _Box:
        magnitude = abs(value)
        if magnitude in (math.pi, math.inf):
            symbol = "π" if magnitude == math.pi else "∞"
            return _Box((self.render("number", self.markup.symbols.get(symbol, symbol)),), is_negated=value < 0)
        rounded = magnitude if self.digits is None else float(f"{magnitude:.{self.digits}g}")
        use_general_format = self.digits is not None and rounded >= 1e6
        mantissa, _, exponent = (f"{rounded:.{self.digits}g}" if use_general_format else repr(rounded)).partition("e")
        box = _Box((self.render("number", mantissa.removesuffix(".0")),), starts_with_digit=True)
        if exponent:
            scale = self._typeset_power(self.typeset_number(10.0), self.typeset_number(float(exponent)))
            product = box.terms[0] + self.markup.render_symbol("times") + scale.terms[0]
            box = scale if mantissa == "1" else replace(box, terms=(product,), precedence=PRODUCT)
        return replace(box, is_negated=value < 0, constant=value, width=len(mantissa) + (7 if exponent else 0))

    def typeset_operation(self, operator: Operator, *operands: _Box) -> _Box:
        """Typeset the definition of `operator`, abbreviating `operands` that it repeats or that make it too wide."""
        program, arguments = trace_function(operator.function, operator.arity), list(operands)
        rules = {primitive: partial(self._typeset_step, primitive) for primitive, _ in program.steps}

        def typeset_definition(arguments: list[_Box]) -> _Box:
            return program.run(rules, self.typeset_number, arguments)[0]

        box = typeset_definition(arguments)
        if box.symbol_count > sum(a.symbol_count for a in arguments) + len(program.steps) + _MAX_REPEATED_SYMBOLS:
            arguments = [self._abbreviate_box(a) if a.symbol_count > _MAX_REPEATED_SYMBOLS else a for a in arguments]
            box = typeset_definition(arguments)
        if set(rules) <= {"add", "subtract"}:  # a sum can break between its terms, so only a nested sum is too wide
            if arguments[-1].precedence < PRODUCT and arguments[-1].width > self.max_width:
                return typeset_definition([*arguments[:-1], self._abbreviate_box(arguments[-1])])
            return box
        # Sums are abbreviated first: in their own definition they need no parentheses and can break.
        candidates = sorted(enumerate(arguments), key=lambda item: (item[1].precedence > SUM, -item[1].width))
        for index, argument in candidates:
            if box.width > self.max_width and argument.symbol_count > 1 and argument.width > self.max_width / 4:
                arguments[index] = self._abbreviate_box(argument)
                box = typeset_definition(arguments)
        return box

    def render_terms(self, box: _Box) -> list[str]:
        """Return the terms of `box`, including its minus sign."""
        return [self.render("negative", self._render_factor(box))] if box.is_negated else list(box.terms)

    def _render_box(self, box: _Box) -> str:
        return "".join(self.render_terms(box))

    def _render_factor(self, box: _Box) -> str:
        """Return `box` as a factor of a product, without its minus sign."""
        return box.terms[0] if box.precedence >= PRODUCT else self.render("parentheses", "".join(box.terms))

    def _abbreviate_box(self, box: _Box) -> _Box:
        name = self._typeset_name(next(self.abbreviation_names))
        self.abbreviations[name.terms[0]] = self.render_terms(box)
        return name

    def _typeset_name(self, name: str) -> _Box:
        is_word = not LETTER_NAME.fullmatch(name)
        return _Box((self.markup.render_name(name),), has_word_factor=is_word, width=len(name) if is_word else 2)

    def _typeset_step(self, primitive: str, *arguments: _Box) -> _Box:
        """Apply the rule of `primitive`, and record the size and the origin of the result."""
        box = self.rules.get(primitive, partial(self._typeset_call, primitive))(*arguments)
        visible_arguments = arguments[-1:] if box.shows_last_argument_only else arguments
        widths = [argument.width for argument in visible_arguments]
        if primitive in ("divide", "where"):  # their parts are stacked vertically
            width = max(widths) + (1 if primitive == "divide" else widths[0] + 4)
        elif primitive == "pow":
            width = widths[0] + 0.7 * widths[1] + 1
        else:
            width = sum(widths) + (2 if primitive in self.rules else 6)
        symbol_count = 1 + sum(argument.symbol_count for argument in visible_arguments)
        style = box.terms, box.precedence, box.is_negated, box.starts_with_digit, box.has_word_factor
        return _Box(*style, primitive=primitive, arguments=arguments, symbol_count=symbol_count, width=width)

    def _typeset_sum(self, a: _Box, b: _Box) -> _Box:
        leading_terms = self.render_terms(a) if a.is_negated or a.precedence >= SUM else [self._render_factor(a)]
        last_term = self.markup.render_symbol("-" if b.is_negated else "+") + self._render_factor(b)
        return _Box((*leading_terms, last_term), SUM)

    def _typeset_product(self, a: _Box, b: _Box) -> _Box:
        if a.primitive == "square" and a.arguments[0] is b:
            return replace(self._typeset_power(b, self.typeset_number(3.0)), shows_last_argument_only=True)
        left, right, is_negated = self._render_factor(a), self._render_factor(b), a.is_negated != b.is_negated
        # A factor in parentheses neither starts with a digit nor counts as a word.
        a, b = (box if box.precedence >= PRODUCT else _Box(()) for box in (a, b))
        has_word_factor = a.has_word_factor or b.has_word_factor
        needs_dot = b.starts_with_digit or (a.constant is None and has_word_factor)
        text = left + self.markup.render_symbol("·") + right if needs_dot else self.render("juxtaposition", left, right)
        return _Box((text,), PRODUCT, is_negated, a.starts_with_digit, has_word_factor)

    def _typeset_fraction(self, a: _Box, b: _Box) -> _Box:
        text = self.render("fraction", "".join(a.terms), "".join(b.terms))
        # Without a dot, 2 followed by 1/3 would read as a mixed number.
        return _Box((text,), POWER, a.is_negated != b.is_negated, starts_with_digit=a.starts_with_digit)

    def _typeset_power(self, a: _Box, b: _Box) -> _Box:
        is_atom = a.precedence == ATOM and not a.is_negated
        base = a.terms[0] if is_atom else self.render("parentheses", self._render_box(a))
        text = self.render("power", base, self._render_box(b))
        return _Box((text,), POWER, False, is_atom and a.starts_with_digit, is_atom and a.has_word_factor)

    def _typeset_enclosure(self, template_name: str, a: _Box) -> _Box:
        return _Box((self.render(template_name, self._render_box(a)),), ATOM if template_name == "abs" else POWER)

    def _typeset_copysign(self, a: _Box, b: _Box) -> _Box:
        if a.primitive == "pow" and a.arguments[1].constant == 1 / 3:  # recognizes the definition of cbrt
            base = a.arguments[0]
            if base.primitive == "abs" and base.arguments[0] is b:
                return replace(self._typeset_enclosure("cbrt", b), shows_last_argument_only=True)
        return self._typeset_call("copysign", a, b)

    def _typeset_relation(self, symbol: str, a: _Box, b: _Box) -> _Box:
        left, right = (self._render_box(box) if box.precedence >= SUM else self._render_factor(box) for box in (a, b))
        return _Box((left + self.markup.render_symbol(symbol) + right,), COMPARISON)

    def _typeset_call(self, primitive: str, *arguments: _Box) -> _Box:
        name = self.render("function", _FUNCTION_NAMES.get(primitive, primitive.replace("_", "")))
        argument_list = reduce(partial(self.render, "list"), map(self._render_box, arguments))
        return _Box((name + self.render("parentheses", argument_list),))


def _negate_box(box: _Box) -> _Box:
    return replace(box, is_negated=not box.is_negated)
