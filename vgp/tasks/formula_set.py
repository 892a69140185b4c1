"""Several formulas over the same variables, with fallback values that keep every output finite."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from vgp.arrays import Floats
from vgp.expressions import Expression
from vgp.expressions.exports.model import ExportModel
from vgp.formatting import format_count


@dataclass(frozen=True)
class FormulaSet:
    """A vector-valued function with one formula for each output column.

    Attributes
    ----------
    formulas : tuple of Expression
        One or more formulas with the same variable names.
    fallbacks : tuple of float
        For each formula, the value that replaces a result that is not finite.
    """

    formulas: tuple[Expression, ...]
    fallbacks: tuple[float, ...]

    def __post_init__(self) -> None:
        are_formulas = all(isinstance(formula, Expression) for formula in self.formulas)
        if not (are_formulas and len(self.formulas) == len(self.fallbacks) > 0 and np.isfinite(self.fallbacks).all()):
            raise TypeError("formulas must hold one or more expressions, and fallbacks a finite value for each")

    @property
    def names(self) -> tuple[str, ...]:
        """The variable names."""
        return self.formulas[0].names

    @property
    def size(self) -> int:
        """The total node count."""
        return sum(formula.size for formula in self.formulas)

    def __call__(self, X: Floats, on_warning: Callable[[str], object] | None = None) -> Floats:
        """Evaluate every formula.

        Parameters
        ----------
        X : ndarray of shape (row_count, variable_count)
        on_warning : callable, optional
            Called once, with a message, if any fallback is used.

        Returns
        -------
        ndarray of shape (row_count, formula_count)
        """
        values = np.column_stack([formula(X) for formula in self.formulas])
        if (is_finite := np.isfinite(values)).all():
            return values
        if on_warning:
            invalid_counts = np.count_nonzero(~is_finite, axis=0).tolist()
            messages = (
                f"Formula {index + 1} is not finite on {format_count(count, 'row')}; "
                f"using its fallback value {self.fallbacks[index]:.6g}."
                for index, count in enumerate(invalid_counts)
                if count
            )
            on_warning(" ".join(messages))
        return np.where(is_finite, values, self.fallbacks)

    def build_export_model(self, classes: tuple[Any, ...] = ()) -> ExportModel:
        """Return the description for the code exports. With `classes`, the formulas are their log odds."""
        return ExportModel(tuple(formula.nodes for formula in self.formulas), self.names, self.fallbacks, classes)

    def to_latex(self, symbol: str) -> str:
        """Return an `aligned` environment that defines `symbol` with the subscripts 1, 2, ..."""
        lines = [f"{symbol}_{{{number}}} &= {formula.to_latex()}" for number, formula in enumerate(self.formulas, 1)]
        return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}"
