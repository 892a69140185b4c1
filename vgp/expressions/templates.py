"""Formulas with named free constants, such as ``a*exp(-b*t) + c``: the ``form`` and ``guesses`` options."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches

import numpy as np

from vgp.arrays import Array, Floats, Mask
from vgp.errors import InputError, require
from vgp.expressions.postfix import Node, Tree, Variable, find_used_columns, fold_tree, get_constants, replace_constants
from vgp.expressions.syntax import parse_formula, quote_name
from vgp.operators import Operator, builtin

MAX_CONSTANTS = 100
_NO_CLAUSE = math.nan, -math.inf, math.inf
_WORD = re.compile(r"[^\W_]+")
_UNIT_SUFFIX = re.compile(r"(?<=.)[(\[].*[)\]]$")


@dataclass(frozen=True, eq=False)
class FormulaTemplate:
    """A formula whose named constants are to be fitted. A name may occur several times.

    Attributes
    ----------
    nodes : Tree
        The formula, with the literal 0 at each occurrence of a named constant.
    constant_names : tuple of str
        The named constants in order of appearance.
    tie_matrix : ndarray of shape (n_literals, n_constants)
        Entry ``(i, j)`` is 1 or -1 if literal ``i`` of `nodes` is named constant ``j`` or its negation, and else 0.
    initial_values : ndarray of shape (n_constants,)
        The starting value of each named constant, or NaN if none is given.
    bounds : ndarray of shape (2, n_constants)
        The inclusive lower and upper bound of each named constant, which are infinite if none is given.
    """

    nodes: Tree
    constant_names: tuple[str, ...]
    tie_matrix: Floats
    initial_values: Floats
    bounds: Floats

    @classmethod
    def parse(cls, text: str, columns: Sequence[str]) -> FormulaTemplate:
        """Parse a template, in which every name that is not a column is a named constant.

        Parameters
        ----------
        text : str
            The formula, optionally followed by starting values and bounds, as in ``"a*x + b; b=2; 0 < a < 10"``.
        columns : sequence of str
            The column names.

        Returns
        -------
        FormulaTemplate
            The parsed template.

        Raises
        ------
        InputError
            If `text` is invalid, or if a constant without a starting value or bound is named like an unused column.
        """
        require(isinstance(text, str), f"A formula must be text, not {text!r}.")
        formula, clauses = _split_clauses(text)
        right_side = formula.rpartition("=")[2]
        require(right_side == formula or "`" in formula, f"Give only the right side, {right_side.strip()!r}.")
        nodes, names = parse_formula(formula, columns, allow_new_names=True)
        constant_names = names[len(columns) :]
        require(len(constant_names) <= MAX_CONSTANTS, f"A formula can have up to {MAX_CONSTANTS} named constants.")
        for name, (value, _, _) in clauses.items():
            kind = "bound" if math.isnan(value) else "starting value"
            require(name in constant_names, f"{name!r} has a {kind}, but is not a constant of {formula!r}.")
        used_columns = {columns[index] for index in find_used_columns(nodes) if index < len(columns)}
        unused_columns = [column for column in columns if column not in used_columns]
        for name in constant_names:
            if name not in clauses:
                _reject_misspelled_column(name, unused_columns)
        tree, tie_matrix = _build_tie_matrix(nodes, len(columns), len(constant_names))
        require(used_columns or len(tree) == 1, f"{formula!r} uses none of the columns {', '.join(columns[:20])}.")
        values = np.reshape([clauses.get(name, _NO_CLAUSE) for name in constant_names], (-1, 3)).T
        return cls(tree, constant_names, tie_matrix, values[0], values[1:])

    @classmethod
    def from_tree(cls, tree: Tree) -> FormulaTemplate:
        """Return a template for `tree` without named constants."""
        return cls(tree, (), np.empty((len(get_constants(tree)), 0)), np.empty(0), np.empty((2, 0)))

    @classmethod
    def from_literals(cls, tree: Tree, is_named: Mask) -> FormulaTemplate:
        """Return a template for `tree` in which each literal of the mask `is_named` is a separate named constant."""
        literals, ties = get_constants(tree), np.eye(len(is_named))[:, is_named]
        names, bounds = tuple(f"c{index + 1}" for index in np.flatnonzero(is_named)), [[-np.inf], [np.inf]]
        nodes = replace_constants(tree, np.where(is_named, 0.0, literals))
        return cls(nodes, names, ties, literals[is_named], np.repeat(bounds, len(names), axis=1))

    def build_tree(self, values: Floats) -> Tree:
        """Return the formula with `values` substituted for the named constants."""
        return replace_constants(self.nodes, get_constants(self.nodes) + self.tie_matrix @ values)

    def extract_values(self, tree: Tree) -> Floats:
        """Return the values of the named constants in `tree`. This is the inverse of `build_tree`."""
        first_indices = np.abs(self.tie_matrix).argmax(axis=0) if self.constant_names else np.empty(0, np.intp)
        signs: Floats = self.tie_matrix[first_indices, np.arange(len(first_indices))]
        return get_constants(tree)[first_indices] * signs

    @property
    def is_bounded(self) -> Mask:
        """Whether each named constant has a finite bound."""
        is_bounded: Mask = np.any(np.isfinite(self.bounds), axis=0)
        return is_bounded

    def check_bounds(self, values: Floats) -> Mask:
        """Return whether each entry of `values`, whose last axis is the named constants, is within its bounds."""
        is_within: Mask = (self.bounds[0] <= values) & (values <= self.bounds[1])
        return is_within

    @property
    def is_used(self) -> Mask:
        """Whether each named constant occurs in `nodes`, which it need not in the result of `extract_subtree`."""
        is_used: Mask = np.any(self.tie_matrix, axis=0)
        return is_used

    def extract_subtree(self, root_index: int) -> FormulaTemplate:
        """Return the template of the subtree whose root is ``nodes[root_index]``, with the same `constant_names`."""
        start, missing_count = root_index + 1, 1
        while missing_count:
            start -= 1
            missing_count += getattr(self.nodes[start], "arity", 0) - 1
        first_row, stop_row = (len(get_constants(self.nodes[:stop])) for stop in (start, root_index + 1))
        return replace(self, nodes=self.nodes[start : root_index + 1], tie_matrix=self.tie_matrix[first_row:stop_row])

    @np.errstate(all="ignore")
    def compute_values(self, values: Array, X: Floats) -> Array:
        """Evaluate the template on `X` for each row of `values`, which gives shape (len(values), len(X))."""
        tie_rows = iter(self.tie_matrix)

        def evaluate_literal(literal: float) -> Array:
            ties = next(tie_rows)
            return values[:, ties != 0] * ties.sum() if ties.any() else np.float64(literal)

        def apply_operator(operator: Operator, *arguments: Array) -> Array:
            return operator.function(np, *arguments)

        result = fold_tree(self.nodes, lambda column: X[:, column], evaluate_literal, apply_operator)
        return np.broadcast_to(result, (len(values), len(X)))


def _reject_misspelled_column(name: str, columns: Sequence[str]) -> None:
    """Raise if `name` looks like one of `columns` misspelled or without its unit, which would become a constant."""
    for column in columns:
        if _resembles_column(name, column):
            raise InputError(
                f"{name!r} is not a column. Did you mean {quote_name(column)}? "
                f"If it is a constant to fit, give it a starting value: end the formula with '; {name}=1'."
            )
    require(quote_name(name) == name, f"There is no column named {name!r}.")


def _resembles_column(name: str, column: str) -> bool:
    words = _WORD.findall(_UNIT_SUFFIX.sub("", column))
    if len(name) == 1:  # case-sensitive, because a constant k and a column K are commonly used together
        return words == [name]
    normalized = "".join(_WORD.findall(name)).casefold()
    spellings = [text.casefold() for text in ("".join(_WORD.findall(column)), "".join(words), *words[:1])]
    return normalized in spellings or (len(normalized) > 3 and bool(get_close_matches(normalized, spellings, 1, 0.75)))


def _split_clauses(text: str) -> tuple[str, dict[str, tuple[float, float, float]]]:
    """Return `text` without its trailing clauses, and the starting value and the two bounds that they give by name."""
    clauses: dict[str, tuple[float, float, float]] = {}
    while ";" in text and "`" not in text.rpartition(";")[2]:
        text, _, clause = text.rpartition(";")
        name, value, low, high = _parse_clause(clause.strip())
        old_value, old_low, old_high = clauses.get(name, _NO_CLAUSE)
        clauses[name] = old_value if math.isnan(value) else value, max(low, old_low), min(high, old_high)
    for name, (value, low, high) in clauses.items():
        require(low < high, f"The bounds of {name!r} are contradictory: {low:g} is not below {high:g}.")
        message = f"The starting value {name}={value:g} is outside its bounds, {low:g} to {high:g}."
        require(math.isnan(value) or low <= value <= high, message)
    return text, clauses


def _parse_clause(clause: str) -> tuple[str, float, float, float]:
    """Return the name, the starting value and the bounds in a clause such as ``K=2``, ``K > 0`` or ``0 < K < 9``."""
    if "<" not in clause and ">" not in clause:
        name, _, value = clause.partition("=")
        try:
            number = float(value)
        except ValueError:
            raise InputError(f"A starting value must be written as name=number, not {clause!r}.") from None
        require(math.isfinite(number), f"The starting value {clause!r} is not finite.")
        return name.strip(), number, -math.inf, math.inf
    parts = [part.strip() for part in re.split("<=?" if "<" in clause else ">=?", clause)][
        :: 1 if "<" in clause else -1
    ]
    for padded in parts, ["-inf", *parts], [*parts, "inf"]:
        with suppress(ValueError):
            low, name, high = padded
            if name.isidentifier() and name != "inf" and "nan" not in (low.lower(), high.lower()):
                return name, math.nan, float(low), float(high)
    raise InputError(f"A bound must be written like 'K > 0' or '0 < K < 10', not {clause!r}.")


def _build_tie_matrix(nodes: Tree, column_count: int, constant_count: int) -> tuple[Tree, Floats]:
    """Return the `nodes` and `tie_matrix` of a template, given named constants as variables after the columns."""
    tree: list[Node] = []
    rows: list[Floats] = []
    for node in nodes:
        if node is builtin.neg and isinstance(tree[-1], float):  # so that -b prints as a negative number
            rows[-1] = -rows[-1]
        elif isinstance(node, Variable) and node.column >= column_count:
            tree.append(0.0)
            rows.append(np.eye(constant_count)[node.column - column_count])
        else:
            tree.append(node)
            if isinstance(node, float):
                rows.append(np.zeros(constant_count))
    return tuple(tree), np.reshape(rows, (len(rows), constant_count))
