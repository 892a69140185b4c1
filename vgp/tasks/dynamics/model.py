"""A fitted system of ordinary differential equations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from vgp.arrays import Floats, Ints
from vgp.errors import InputError
from vgp.expressions import Expression
from vgp.tasks.dynamics.derivatives import DerivativeMethod
from vgp.tasks.dynamics.uncertainty import SystemUncertainty
from vgp.tasks.regression import RegressionModel
from vgp.tasks.settings import MAX_TARGET_MAGNITUDE, MIN_TARGET_MAGNITUDE


@dataclass(frozen=True)
class DynamicsModel:
    """The system dx/dt = f(x, u). The variables of its formulas are the states, then the controls.

    Attributes
    ----------
    equations : tuple of RegressionModel
        A model of the derivative of each state.
    method : {"given", "splines", "stencils", "weak form"}
        The source of the derivatives in the fit.
    held_control_indices : tuple of int
        The indices, among the controls, of those with a zero-order hold in the fit.
    uncertainty : SystemUncertainty or None
        The covariance of the constants of `formulas`, if they were fitted to the samples.
    """

    equations: tuple[RegressionModel, ...]
    method: DerivativeMethod
    held_control_indices: tuple[int, ...] = ()
    uncertainty: SystemUncertainty | None = None

    @property
    def formulas(self) -> list[Expression]:
        """The selected right-hand side for each state."""
        return [equation.expression for equation in self.equations]

    @property
    def states(self) -> tuple[str, ...]:
        """The names of the states."""
        return self.formulas[0].names[: len(self.equations)]

    @property
    def controls(self) -> tuple[str, ...]:
        """The names of the controls."""
        return self.formulas[0].names[len(self.equations) :]

    def require_uncertainty(self) -> SystemUncertainty:
        """Return `uncertainty`, or raise `InputError` if it is None."""
        if self.uncertainty is None:
            raise InputError(
                "This model has no standard errors. They exist only for the equations that a fit selects by "
                "simulation: not for measured derivatives or an exact fit, nor after choosing another formula."
            )
        return self.uncertainty

    def compute_derivatives(self, X: Floats) -> Floats:
        """Evaluate the right-hand sides on each row of `X`, giving shape (row_count, state_count)."""
        return np.column_stack([formula(X) for formula in self.formulas])

    def select_formula(self, choice: int | str, state_index: int | None = None) -> Self:
        """Return a copy with `RegressionModel.select_formula` applied for one state, or for all if that is None."""
        equations = tuple(
            equation.select_formula(choice) if state_index in (None, index) else equation
            for index, equation in enumerate(self.equations)
        )
        return self.replace_equations(equations)

    def replace_equations(self, equations: Sequence[RegressionModel]) -> Self:
        """Return a copy with `equations`. It keeps `uncertainty` only if they select the same formulas."""
        is_unchanged = [equation.expression for equation in equations] == self.formulas
        return replace(self, equations=tuple(equations), uncertainty=self.uncertainty if is_unchanged else None)

    def replace_outliers(self, outliers: Sequence[Ints]) -> Self:
        """Return a copy in which the equation of each state lists the rows of that state's `outliers`."""
        pairs = zip(self.equations, outliers, strict=True)
        return self.replace_equations([replace(equation, outliers=tuple(rows.tolist())) for equation, rows in pairs])

    def replace_formulas(self, formulas: Sequence[Expression]) -> Self:
        """Return a copy in which each of `formulas` is the only one for its state."""
        return self.replace_equations([RegressionModel((formula,), "mse", (0.0,), (0.0,), 0) for formula in formulas])


def build_equation_model(front: Sequence[Expression], errors: Floats, lengths: Floats) -> RegressionModel:
    """Select the shortest of `lengths`. The losses are the squares of the RMS `errors`, if those are representable."""
    is_representable = MIN_TARGET_MAGNITUDE <= (errors.max() or 1) <= MAX_TARGET_MAGNITUDE
    loss, losses = ("mse", np.square(errors)) if is_representable else ("rmse", errors)
    return RegressionModel(tuple(front), loss, tuple(losses.tolist()), tuple(lengths.tolist()), int(lengths.argmin()))


def format_derivative_name(state: str) -> str:
    """Return the name of the time derivative of `state`, such as "dx/dt"."""
    return f"d{state}/dt" if state.isidentifier() else f"d({state})/dt"
