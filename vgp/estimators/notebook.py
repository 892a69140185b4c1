"""The HTML that a notebook shows for formulas and Pareto fronts."""

from collections.abc import Sequence
from html import escape

from vgp.expressions import Expression
from vgp.tasks.group_validation import bind_formulas
from vgp.tasks.regression import RegressionModel

_ALIGN_LEFT = 'style="text-align: left"'


class FrontList(list[Expression]):
    """The formulas of a Pareto front, which a notebook shows as a table with their sizes and losses."""

    def __init__(self, model: RegressionModel) -> None:
        super().__init__(model.front)
        self._model = bind_formulas(model)

    def _repr_html_(self) -> str:
        model = self._model
        rows = [f"<tr><th></th><th>size</th><th>{escape(model.loss)}</th><th {_ALIGN_LEFT}>formula</th></tr>"]
        for index, (formula, loss) in enumerate(zip(model.front, model.losses, strict=True)):
            marker, font_weight = ("chosen: ", "bold") if index == model.chosen else ("", "normal")
            cells = f"<td>{marker}{index}</td><td>{formula.size}</td><td>{loss:.6g}</td>"
            cells += f"<td {_ALIGN_LEFT}>{_render_code(str(formula))}</td>"
            rows.append(f'<tr style="font-weight: {font_weight}">{cells}</tr>')
        return f"<table>{''.join(rows)}</table>"


def render_models(target_names: Sequence[str], models: Sequence[RegressionModel]) -> str:
    """Return, for each target, its selected formula and a collapsed table of its front."""
    return "".join(
        f"<p>{_render_code(f'{name} = {bind_formulas(model).expression}')}</p>{_render_group_note(model)}"
        f"<p>{escape(model.describe_noise())}</p>"
        f"<details><summary>The front</summary>{FrontList(model)._repr_html_()}</details>"
        for name, model in zip(target_names, models, strict=True)
    )


def render_formula_list(formulas: Sequence[Expression]) -> str:
    return f"<ol>{''.join(f'<li>{_render_code(str(formula))}</li>' for formula in formulas)}</ol>"


def _render_group_note(model: RegressionModel) -> str:
    names = model.groups and ", ".join(model.groups.front[model.chosen].varying_stds)
    return f"<p>{_render_code('group_constants_')} has the {escape(names)} of each group.</p>" if names else ""


def _render_code(text: str) -> str:
    return f"<code>{escape(text)}</code>"
