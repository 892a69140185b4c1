"""The regression model: a Pareto front of formulas for one target, and the selection of one of them."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from vgp.arrays import Floats, Ints
from vgp.errors import InputError, require
from vgp.expressions import Expression
from vgp.expressions.templates import MAX_CONSTANTS
from vgp.formatting import format_integers, format_line_numbers
from vgp.optimization.noise_model import NoiseModel
from vgp.tasks.alternative import Alternative
from vgp.tasks.group_labels import Label, find_label_indices
from vgp.tasks.group_model import GroupModel
from vgp.tasks.uncertainty import ConstantEstimate, Uncertainty

SELECTION_RULES = ("balanced", "best", "knee")


@dataclass(frozen=True)
class RegressionModel:
    """A fitted model of one target.

    Attributes
    ----------
    front : tuple of Expression
        The Pareto front, in order of increasing size and decreasing loss.
    loss : str
        The name of the loss function.
    losses : tuple of float
        The loss of each formula on all training rows, in float64.
    description_lengths : tuple of float
        The size-penalized log loss of each formula.
    chosen : int
        The index of the selected formula.
    weighted_sizes : tuple of int
        The size of each formula with operator costs applied; empty if these equal the node counts.
    uncertainties : tuple of Uncertainty or None
        The uncertainty of each formula; empty until `UncertaintyInputs.add_uncertainties` is called.
    noise_model : NoiseModel or None
        The error model that the search inferred, whose weights `losses` include; None if the loss was named.
    outliers : tuple of int
        The indices of the training rows that `noise_model` excludes from the fit and from `losses`.
    groups : GroupModel or None
        The constants of each group. `front` then has the population's, and `losses` are those with each group's.
    alternatives : tuple of Alternative
        The formulas that compete to explain the data, best first. It is empty if none were compared.
    """

    front: tuple[Expression, ...]
    loss: str
    losses: tuple[float, ...]
    description_lengths: tuple[float, ...]
    chosen: int
    weighted_sizes: tuple[int, ...] = ()
    uncertainties: tuple[Uncertainty | None, ...] = ()
    noise_model: NoiseModel | None = None
    outliers: tuple[int, ...] = ()
    groups: GroupModel | None = None
    alternatives: tuple[Alternative, ...] = ()

    @property
    def sizes(self) -> list[int]:
        """The sizes by which `front` is ordered."""
        return list(self.weighted_sizes) or [formula.size for formula in self.front]

    @property
    def expression(self) -> Expression:
        """The selected formula."""
        return self.front[self.chosen]

    @property
    def uncertainty(self) -> Uncertainty | None:
        """The uncertainty of the selected formula, if it has been estimated."""
        return self.uncertainties[self.chosen] if self.uncertainties else None

    def select_formula(self, choice: int | str) -> Self:
        """Return a copy with another selected formula.

        Parameters
        ----------
        choice : int or {"balanced", "best", "knee"}
            An index into `front`, or a rule. "balanced" minimizes the description length and "best" the loss. "knee"
            takes the point furthest below the line that joins the ends of the front, with losses on a log scale.

        Raises
        ------
        InputError
            If `choice` is an unknown rule or an index out of range.
        """
        check_choice(choice)
        sizes = self.sizes
        match choice:
            case "balanced":
                index = int(np.argmin(self.description_lengths))
            case "best":
                index = len(sizes) - 1
            case "knee":
                losses = np.log(np.maximum(self.losses, 1e-300)) if self.losses[-1] >= 0 else np.array(self.losses)
                with np.errstate(all="ignore"):
                    index = int(np.argmin(losses - np.interp(sizes, [sizes[0], sizes[-1]], losses[[0, -1]])))
            case _:
                index = int(choice)
        require(-len(sizes) <= index < len(sizes), f"choice={choice} is outside the front of {len(sizes)} formulas.")
        return replace(self, chosen=index % len(sizes))

    def predict(self, X: Any, labels: np.ndarray | None = None) -> Floats:
        """Evaluate the selected formula on each row of `X`, with the constants of its group in `labels`."""
        if self.groups and labels is not None:
            return self.groups.front[self.chosen].predict(X, find_label_indices(self.groups.labels, labels))
        return self.expression(X)

    def predict_interval(
        self, X: Floats, level: float, sigma: Any = None, labels: np.ndarray | None = None
    ) -> tuple[Floats, Floats]:
        """Return lower and upper prediction bounds for each row of `X`; see `Uncertainty.compute_interval`."""
        if self.groups and labels is not None:
            indices = find_label_indices(self.groups.labels, labels)
            return self.groups.front[self.chosen].compute_interval(self.require_uncertainty(), X, indices, level, sigma)
        return self.require_uncertainty().compute_interval(self.expression, X, level, sigma)

    def list_group_constants(self) -> dict[Label, dict[str, ConstantEstimate]]:
        """Return the constants of the selected formula by group and by name; empty without groups."""
        return self.groups.list_constants(self.chosen, self.require_uncertainty()) if self.groups else {}

    def describe_noise(self, line_numbers: Ints | None = None) -> str:
        """State the inferred error model, if any, and name the outliers by index or by their `line_numbers`."""
        if self.noise_model is None:
            return ""
        text = f"The noise is {self.noise_model}."
        if self.outliers:
            rows = (
                f"row indices {format_integers(self.outliers)}"
                if line_numbers is None
                else format_line_numbers(np.sort(line_numbers[list(self.outliers)]))
            )
            text += f" Excluded from the fit: {rows}."
        return text if self.noise_model.is_least_squares else f"{text} loss=mse fits every row with equal weight."

    def require_uncertainty(self) -> Uncertainty:
        """Return `uncertainty`, or raise `InputError` if it is None."""
        if self.uncertainty is None:
            raise InputError(
                f"This model has no standard errors. They are computed for formulas of up to {MAX_CONSTANTS} constants."
            )
        return self.uncertainty


def check_choice(choice: int | str) -> None:
    """Raise `InputError` unless `choice` is an integer or one of `SELECTION_RULES`."""
    is_valid = isinstance(choice, Integral) or choice in SELECTION_RULES
    require(is_valid, f"choice must be an index into the front or one of {', '.join(SELECTION_RULES)}, not {choice!r}.")


def select_formula_clamped(model: RegressionModel, choice: int | str | None) -> RegressionModel:
    """Apply `model.select_formula`, with "balanced" for None and an index clamped to the front.

    The length of the front is unknown before the search, so an index out of range must not discard its result.
    """
    if choice is None or isinstance(choice, str):
        return model.select_formula(choice or "balanced")
    return model.select_formula(max(-len(model.front), min(choice, len(model.front) - 1)))
