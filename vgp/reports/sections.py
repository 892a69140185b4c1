"""The sections and blocks that the pages of several tasks share."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Protocol

import numpy as np

from vgp.arrays import Floats
from vgp.errors import InputError
from vgp.expressions import Expression
from vgp.expressions.exports.excel import to_excel
from vgp.expressions.exports.methods import list_source_files
from vgp.expressions.exports.model import ExportModel
from vgp.expressions.postfix import find_used_columns
from vgp.formatting import format_count
from vgp.random_streams import sample_row_indices
from vgp.reports.number_format import format_number
from vgp.reports.page import Histogram, Listing, Metric, Metrics, Notes, Properties, Section, Table
from vgp.reports.report import Rows
from vgp.tasks.export_inputs import Preprocessing

_MAX_COLUMNS, _MAX_NOTES, _MAX_LIST_ITEMS = 24, 50, 24
_MAX_HISTOGRAM_ROWS = 20_000


class Exportable(Protocol):
    """A formula, or a model of several formulas, that converts to source code and with `str` to text."""

    @property
    def export_model(self) -> ExportModel: ...
    def to_latex(self) -> str: ...


def build_score_metrics(scores: Mapping[str, Mapping[str, str]], formulas: Sequence[Expression]) -> Metrics:
    """Return the formatted `scores`, which are given by split and then by name, and the size of `formulas`."""
    split = "test" if "test" in scores else "train"
    metrics = [
        Metric(f"{name}, {split}", value, f"train {scores['train'][name]}" if split == "test" else "")
        for name, value in scores[split].items()
    ]
    return Metrics([*metrics, build_size_metric(formulas)])


def build_size_metric(formulas: Sequence[Expression]) -> Metric:
    """Return the total size of `formulas`, and the number of variables that they use."""
    used_count = len(find_used_columns(*(formula.nodes for formula in formulas)))
    remark = f"{used_count} of {format_count(len(formulas[0].names), 'variable')}"
    return Metric("Size", format_count(sum(formula.size for formula in formulas), "node"), remark)


def build_data_section(formulas: Sequence[Expression], rows: Rows, target: str | None, notes: Sequence[str]) -> Section:
    """Return the section with `notes` and a summary of each column. The target is omitted if `target` is None."""
    names, used_columns = formulas[0].names, find_used_columns(*(formula.nodes for formula in formulas))
    columns = list(dict.fromkeys([*used_columns, *range(len(names))]))[:_MAX_COLUMNS]
    table_rows = [] if target is None else [_summarize_column(target, "target", rows.y)]
    for column in columns:
        role = "in the formula" if column in used_columns else "unused"
        table_rows.append(_summarize_column(names[column], role, rows.X[:, column]))
    row_count = format_count(len(rows.y), "training row")
    caption = f"Statistics of the {row_count}. Outside these ranges the formula extrapolates."
    if len(columns) < len(names):
        caption += f" Not shown: {format_count(len(names) - len(columns), 'more column')}."
    if len(notes) > _MAX_NOTES:
        notes = [*notes[:_MAX_NOTES], f"And {format_count(len(notes) - _MAX_NOTES, 'more note')}."]
    headings = ["column", "role", "minimum", "mean", "maximum", "distribution"]
    return Section("Data", [Notes(notes), Table(headings, table_rows, caption)])


def build_closing_sections(
    models: Mapping[str, Exportable], settings: Mapping[str, object], preprocessing: Preprocessing | None = None
) -> list[Section]:
    """Return the exports section and any settings section. A key of `models` prefixes the titles of its exports."""
    listings = []
    for prefix, model in models.items():
        export_model = preprocessing.extend_export(model.export_model) if preprocessing else model.export_model
        listings += [
            Listing(f"{prefix}Text", str(model), is_expanded=True),
            *(
                _build_listing(prefix + language, partial(generate, export_model), file_name)
                for language, file_name, generate in (*list_source_files(), ("Excel", "", to_excel))
            ),
            _build_listing(f"{prefix}LaTeX", model.to_latex, "formula.tex"),
        ]
    sections = [Section("Exports", listings, "The model with its constants at full precision. Click to select.")]
    if settings:
        sections.append(Section("Settings", [Properties({key: _format_setting(settings[key]) for key in settings})]))
    return sections


def _summarize_column(name: str, role: str, values: Floats) -> list[str | Histogram]:
    values = np.ascontiguousarray(values, np.float64)
    histogram = Histogram(values[sample_row_indices(len(values), _MAX_HISTOGRAM_ROWS)])
    low, high = values.min(), values.max()
    # Enough digits to distinguish the minimum from the maximum, as in 4000.01 and 4000.09.
    digits = int(np.clip(np.nan_to_num(3 + np.log10(max(-low, high) / (high - low or np.inf))), 4, 15))
    return [name, role, *(format_number(value, digits) for value in (low, values.mean(), high)), histogram]


def _build_listing(title: str, export: Callable[[], str], file_name: str) -> Listing:
    try:
        return Listing(title, export(), file_name)
    except InputError as error:  # a custom operator may use a function that the target language lacks
        return Listing(title, str(error))


def _format_setting(value: object) -> str:
    if isinstance(value, list | tuple):
        ellipsis = ", \N{HORIZONTAL ELLIPSIS}" if len(value) > _MAX_LIST_ITEMS else ""
        return ", ".join(map(str, value[:_MAX_LIST_ITEMS])) + ellipsis or "none"
    return "default" if value is None else str(value)
