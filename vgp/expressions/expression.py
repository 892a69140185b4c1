"""The `Expression` class."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from vgp.arrays import Floats
from vgp.expressions.exports.markup import NOTEBOOK_LATEX
from vgp.expressions.exports.methods import ExportableModel
from vgp.expressions.exports.model import ExportModel
from vgp.expressions.exports.typesetting import to_latex
from vgp.expressions.interpreter import CompiledExpression
from vgp.expressions.postfix import Tree, compute_depth, find_used_columns
from vgp.expressions.syntax import format_formula, parse_formula
from vgp.expressions.validation import to_feature_matrix, validate_names


@dataclass(frozen=True)
class Expression(ExportableModel):
    """An immutable formula over named variables.

    ``str(expression)`` keeps every digit and parses back to an equal expression. A format specification such as
    ``f"{expression:.4}"`` rounds the constants for display.

    Parameters
    ----------
    nodes : tuple of Node
        The operators, variables and constants in postfix order.
    names : tuple of str
        The name of each column of ``X``.

    Examples
    --------
    >>> from vgp import Expression
    >>> expression = Expression.parse("2.718*x + y")
    >>> expression([[0.0, 1.0], [1.0, 0.0]])
    array([1.   , 2.718])
    >>> f"{expression:.2}"
    '2.7*x + y'
    """

    nodes: Tree
    names: tuple[str, ...]

    @classmethod
    def parse(cls, text: str, names: Sequence[str] | None = None) -> Expression:
        """Parse a formula.

        Parameters
        ----------
        text : str
            The formula, with Python's operator precedence. Names that are not identifiers are enclosed in backticks.
        names : sequence of str, optional
            The column names. By default, the variables of `text` in order of appearance.

        Returns
        -------
        Expression
            The parsed formula.

        Raises
        ------
        InputError
            If `text` has a syntax error or an unknown name, or if `names` has duplicates.
        """
        return cls(*parse_formula(text, None if names is None else validate_names(names)))

    @property
    def size(self) -> int:
        """The number of nodes: operators, variables and constants."""
        return len(self.nodes)

    @property
    def depth(self) -> int:
        """The number of edges on the longest path from the root to a leaf."""
        return compute_depth(self.nodes)

    def __call__(self, X: Any) -> Floats:
        """Evaluate the formula in float64, without floating-point warnings.

        Parameters
        ----------
        X : array-like or data frame of shape (n_rows, n_columns)
            The inputs, in the order of `names`. A data frame is matched by name, and may omit unused columns.

        Returns
        -------
        ndarray of shape (n_rows,)
            The value of each row, which is NaN where the formula is undefined.

        Raises
        ------
        InputError
            If `X` has the wrong shape, lacks a used column or is not numeric.
        """
        is_valid = type(X) is np.ndarray and X.dtype.kind == "f" and X.shape[1:] == (len(self.names),)
        return self._compiled(X if is_valid else to_feature_matrix(X, self.names, find_used_columns(self.nodes)))

    @cached_property
    def _compiled(self) -> CompiledExpression:
        return CompiledExpression(self.nodes)

    def to_sympy(self) -> Any:
        """Export the formula to SymPy.

        Returns
        -------
        sympy.Expr
            The unsimplified formula, over symbols that have the column names and no assumptions.
        """
        # SymPy is slow to import, and __lazy_modules__ would not defer it on Python 3.14.
        from vgp.expressions.exports.symbolic import to_sympy

        return to_sympy(self.nodes, self.names)

    def to_latex(self, digits: int | None = None) -> str:
        """Export the formula to LaTeX.

        Parameters
        ----------
        digits : int, optional
            The number of significant digits of the constants. By default they are exact.

        Returns
        -------
        str
            ASCII source for math mode, which compiles with pdfLaTeX and ``amsmath``.
        """
        return to_latex(self.nodes, self.names, digits)

    @property
    def export_model(self) -> ExportModel:
        """The description from which the code exports are generated."""
        return ExportModel((self.nodes,), self.names)

    def _repr_latex_(self) -> str:
        return rf"$\displaystyle {to_latex(self.nodes, self.names, None, NOTEBOOK_LATEX)}$"

    def __reduce__(self) -> tuple[Any, ...]:
        return Expression, (self.nodes, self.names)  # omits the cached `_compiled`

    def __str__(self) -> str:
        return format_formula(self.nodes, self.names)

    def __format__(self, spec: str) -> str:
        if spec.startswith("."):
            return format_formula(self.nodes, self.names, int(spec[1:].removesuffix("g")))
        return format(str(self), spec)

    def __repr__(self) -> str:
        return f"Expression({str(self)!r})"
