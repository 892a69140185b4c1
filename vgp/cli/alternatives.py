"""The alternatives to the selected formula, in result.json and in the terminal."""

from typing import Any

from vgp.tasks.dataset import Dataset
from vgp.tasks.display_digits import count_display_digits
from vgp.tasks.regression import RegressionModel


def build_alternative_records(model: RegressionModel) -> list[dict[str, Any]]:
    """Return the entry ``alternatives`` of result.json."""
    return [
        {"formula": str(each.expression)}
        | {key: getattr(each, key) for key in ("weight", "score", "name", "form", "is_guess")}
        | {"constants": {name: constant._asdict() for name, constant in each.constants.items()}}
        for each in model.alternatives
    ]


def format_alternatives(model: RegressionModel, train: Dataset) -> str:
    """Return a table of the likely alternatives and of every guess, or nothing if it would only repeat the front."""
    printed = [each for each in model.alternatives if each.is_notable]
    if not any(each.form for each in printed):
        return ""
    digit_counts = count_display_digits([each.expression for each in printed], train.X, train.y, model.loss)
    width = max(len(each.label) for each in printed)
    lines = [
        "\n\nAlternatives, weighted by description length:",
        f"{'weight':>7} {'score':>7}  {'source':{width}}  formula",
    ]
    for each, digit_count in zip(printed, digit_counts, strict=True):
        lines.append(
            f"{each.weight:7.1%} {each.score:7.1f}  {each.label:{width}}  {each.format_expression(digit_count)}"
        )
    if printed[0].estimates:
        lines.append(f"The first is {printed[0].format_constants()}.")
    return "\n".join(lines)
