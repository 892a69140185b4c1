"""One entry of the ranking of formulas."""

import textwrap
from dataclasses import dataclass

from vgp.expressions import Expression
from vgp.tasks.uncertainty import ConstantEstimate

MIN_NOTABLE_WEIGHT = 0.01
_MAX_FORMULA_WIDTH = 70


@dataclass(frozen=True)
class Alternative:
    """A formula that competes to explain the data: one from the search, a guess, or a standard model family.

    Parameters
    ----------
    expression : Expression
        The fitted formula.
    weight : float
        Its approximate probability among the alternatives. The weights sum to 1.
    score : float
        Its description length in nats, less that of the best alternative. `weight` is proportional to ``exp(-score)``.
        It is infinite for a guess that violates the constraints once it is fitted.
    name : str or None
        The name of its family in the catalogue, if it belongs to one.
    form : str or None
        The family or the guess with named constants, in the syntax of the `form` option.
    is_guess : bool
        Whether `form` is one of the user's guesses.
    constant_names : tuple of str
        The named constants of `form`.
    estimates : tuple of ConstantEstimate
        Their fitted values and standard errors.
    """

    expression: Expression
    weight: float = 1.0
    score: float = 0.0
    name: str | None = None
    form: str | None = None
    is_guess: bool = False
    constant_names: tuple[str, ...] = ()
    estimates: tuple[ConstantEstimate, ...] = ()

    @property
    def constants(self) -> dict[str, ConstantEstimate]:
        """The `value` and standard `error` of each named constant of `form`."""
        return dict(zip(self.constant_names, self.estimates, strict=False))

    @property
    def label(self) -> str:
        """Its name and whether it is a guess, or "search" for another formula of the front."""
        return ", ".join(filter(None, (self.name, "guess" * self.is_guess))) or "search"

    @property
    def is_notable(self) -> bool:
        """Whether it is a guess or has a weight of at least 1%, so that a summary shows it."""
        return self.is_guess or self.weight >= MIN_NOTABLE_WEIGHT

    def format_expression(self, digit_count: int) -> str:
        """Format `expression` for a table.

        Parameters
        ----------
        digit_count : int
            The number of significant digits of the constants.

        Returns
        -------
        str
            The formula, truncated if it is long.
        """
        return textwrap.shorten(f"{self.expression:.{digit_count}}", _MAX_FORMULA_WIDTH, placeholder=" ...")

    def format_constants(self) -> str:
        """Describe `form` and its constants.

        Returns
        -------
        str
            Text such as ``"a*x with a = 2.01 +- 0.03"``.
        """
        constants = (f"{name} = {value:.4g} +- {error:.2g}" for name, (value, error, _) in self.constants.items())
        return f"{(self.form or '').partition(';')[0]} with {', '.join(constants)}"
