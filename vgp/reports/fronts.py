"""A model's Pareto front as errors, equations, a table and a plot."""

from collections.abc import Sequence

import numpy as np

from vgp.arrays import Floats
from vgp.expressions import Expression
from vgp.formatting import format_count
from vgp.reports.number_format import format_number
from vgp.reports.page import Equation, FormulaRow, FormulaTable
from vgp.reports.plot import SPLIT_COLORS, Axis, Plot, Series
from vgp.reports.report import Report, Rows
from vgp.tasks.display_digits import count_display_digits
from vgp.tasks.group_model import GroupedExpression
from vgp.tasks.regression import RegressionModel
from vgp.tasks.validation import compute_front_test_losses, compute_prediction_loss

ERROR_LOG_RATIO = 30  # errors that span more than this ratio get a logarithmic axis
_MAX_TEST_ROWS = 20_000
_MAX_TABLE_ROWS = 40


def get_error_name(loss: str) -> str:
    """Return the display name of the errors that `convert_losses_to_errors` returns for `loss`."""
    return {"mse": "RMSE", "rmse": "RMSE", "mae": "MAE", "log_loss": "log loss"}.get(loss, f"{loss} loss")


def convert_losses_to_errors(loss: str, losses: Sequence[float]) -> Floats:
    """Return `losses` for display: a mean squared error becomes its root, which has the unit of the target."""
    return np.sqrt(losses) if loss == "mse" else np.array(losses)


@np.errstate(all="ignore")
def compute_front_errors(report: Report) -> dict[str, Floats]:
    """Return the error of each formula of the front, by split."""
    model = report.model
    errors = {"train": convert_losses_to_errors(model.loss, model.losses)}
    if report.test and report.validation:
        losses = compute_front_test_losses(model, report.validation, report.test.y)
        errors["test"] = convert_losses_to_errors(model.loss, losses)
    elif report.test:
        X, y, weights = report.test.subsample(_MAX_TEST_ROWS)
        losses = [compute_prediction_loss(model.loss, formula(X), y, weights) for formula in model.front]
        errors["test"] = convert_losses_to_errors(model.loss, losses)
    return errors


def select_displayed_indices(model: RegressionModel, count: int) -> list[int]:
    """Return `count` evenly spaced indices into the front of `model`, and the index of its chosen formula."""
    return sorted({model.chosen, *np.linspace(0, len(model.front) - 1, count).round().astype(int).tolist()})


def build_equation(name: str, model: RegressionModel, rows: Rows) -> Equation:
    """Return the chosen formula of `model` as an equation for `name`, with enough digits to predict `rows`."""
    return _build_equations(name, [model.expression], rows, model.loss)[0]


def build_front_table(
    name: str, model: RegressionModel, rows: Rows, caption: str, errors: dict[str, Floats] | None = None
) -> FormulaTable:
    """Return the front of `model` as a table, with a column for each item of `errors` or else for its own losses."""
    errors = errors or {get_error_name(model.loss): convert_losses_to_errors(model.loss, model.losses)}
    indices = select_displayed_indices(model, _MAX_TABLE_ROWS)
    equations, table_rows = _build_equations(name, [model.front[index] for index in indices], rows, model.loss), []
    for index, equation in zip(indices, equations, strict=True):
        cells = [str(index), str(model.sizes[index]), *(format_number(values[index]) for values in errors.values())]
        table_rows.append(FormulaRow(cells, equation, index == model.chosen))
    if len(indices) < len(model.front):
        caption += f" Listed: {len(indices)} of {len(model.front)} formulas."
    return FormulaTable(["choice", "size", *errors], table_rows, caption)


def build_split_error_table(report: Report, errors: dict[str, Floats]) -> FormulaTable:
    """Return the front as a table, with the `errors` of `compute_front_errors`."""
    caption = f"Errors are {get_error_name(report.model.loss)}."
    if report.is_refitted:
        caption += " Test errors are those of the corresponding formulas of the fits that did not see the test rows."
    elif report.test and not report.validation and len(report.test.y) > _MAX_TEST_ROWS:
        caption += f" Test errors are computed on a random sample of {_MAX_TEST_ROWS:,} rows."
    return build_front_table(report.target, report.model, report.train, caption, errors)


def build_front_plot(model: RegressionModel, errors: dict[str, Floats]) -> Plot:
    """Return the plot of size against the `errors` of `compute_front_errors`."""
    sizes, name, train_errors = model.sizes, get_error_name(model.loss), errors["train"]
    series = [Series([sizes[model.chosen]], [train_errors[model.chosen]], "ring", "foreground", "chosen")]
    series.append(Series(sizes, train_errors, "steps"))
    for split, values in errors.items():
        points = zip(sizes, values, strict=True)
        tooltips = [f"{format_count(size, 'node')}: {split} {name} {format_number(error)}" for size, error in points]
        series.append(Series(sizes, values, "dots", SPLIT_COLORS[split], split, tooltips))
    # The y axis excludes errors over 10 times the first training error, which would compress all the others.
    visible_errors = [values[values <= train_errors[0] + 9 * abs(train_errors[0])] for values in errors.values()]
    hidden_count = sum(len(sizes) - len(values) for values in visible_errors)
    caption = f"{format_count(hidden_count, 'error')} undefined or above the axis range." if hidden_count else ""
    x_axis = Axis.from_values("size in nodes", sizes, integer_ticks=True)
    y_axis = Axis.from_values(name, *visible_errors, log_ratio=ERROR_LOG_RATIO)
    return Plot("Size against error", x_axis, y_axis, series, caption)


def _build_equations(name: str, formulas: Sequence[Expression], rows: Rows, loss: str) -> list[Equation]:
    digit_counts = count_display_digits(formulas, rows.X, rows.y, loss)
    shown = [each.formula.expression if isinstance(each, GroupedExpression) else each for each in formulas]
    return [Equation(name, formula, digits) for formula, digits in zip(shown, digit_counts, strict=True)]
