"""Format results for the terminal."""

from collections.abc import Sequence
from math import isnan
from shutil import get_terminal_size

from vgp.reports.fronts import convert_losses_to_errors, get_error_name, select_displayed_indices
from vgp.tasks.regression import RegressionModel

_FRONT_ROW_COUNT = 6  # in addition to the selected formula


def truncate_to_terminal_width(line: str) -> str:
    """Return `line`, truncated with an ellipsis if it is wider than the terminal."""
    width = get_terminal_size((120, 24)).columns
    return line if len(line) <= width else f"{line[: width - 3]}..."


def format_score_cell(value: float) -> str:
    """Return a 12-character table cell, with a dash for an undefined score such as the R2 of one row."""
    return f"{'-':>12}" if isnan(value) else f"{value:12.6g}"


def format_front_table(
    model: RegressionModel, digit_counts: Sequence[int], test_losses: Sequence[float] | None
) -> list[str]:
    """Return the lines of a table of evenly spaced members of the Pareto front, with the selected one marked.

    Parameters
    ----------
    model : RegressionModel
        The fitted model.
    digit_counts : sequence of int
        The significant digits to show for each member.
    test_losses : sequence of float or None
        The loss of each member on the test rows, or None if no rows were held out.
    """
    errors = {"train": convert_losses_to_errors(model.loss, model.losses)}
    if test_losses:
        errors["test"] = convert_losses_to_errors(model.loss, test_losses)
    headings = "".join(f"{split:>11}" for split in errors)
    lines = [f"  choice  size{headings}  formula, rounded (errors are {get_error_name(model.loss)})"]
    for index in select_displayed_indices(model, _FRONT_ROW_COUNT):
        marker = "*" if index == model.chosen else " "
        cells = "".join(f"{column[index]:11.4g}" for column in errors.values())
        line = f"{marker}{index:7}{model.sizes[index]:6}{cells}  {model.front[index]:.{digit_counts[index]}}"
        lines.append(truncate_to_terminal_width(line))
    return lines
