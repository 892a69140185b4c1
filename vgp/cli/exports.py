"""The files that contain a run's formulas in other languages."""

__lazy_modules__ = ["xlsxwriter"]

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import xlsxwriter

from vgp.expressions.exports.excel import build_sheet
from vgp.expressions.exports.methods import list_source_files
from vgp.expressions.exports.model import ExportModel
from vgp.reports.sections import Exportable
from vgp.storage.files import open_atomic, write_text
from vgp.tasks.export_inputs import Preprocessing

EXPORT_FILE = re.compile(r"formula(_\d+_.+|_torch|_jax)?\.(py|c|f90|m|xlsx|tex)")


def build_export_writers(
    model: Exportable, stem: str = "formula", preprocessing: Preprocessing | None = None
) -> dict[str, Callable[[Path], object]]:
    """Return, by file name, a function that writes that export of `model` to a path. Each name starts with `stem`."""
    export_model = preprocessing.extend_export(model.export_model) if preprocessing else model.export_model

    def write_source(generate: Callable[[ExportModel], str], path: Path) -> None:
        write_text(path, generate(export_model))

    return {
        **{file.name: partial(write_source, file.generate) for file in list_source_files(stem)},
        f"{stem}.xlsx": partial(_write_workbook, export_model),
        f"{stem}.tex": lambda path: write_text(path, model.to_latex() + "\n"),
    }


def _write_workbook(model: ExportModel, path: Path) -> None:
    """Unlike the text of a formula, a workbook does not depend on the language and the separators of Excel."""
    input_names, formulas = build_sheet(model)
    with open_atomic(path) as file, xlsxwriter.Workbook(file, {"in_memory": True}) as workbook:
        sheet, bold = workbook.add_worksheet("formula"), workbook.add_format({"bold": True})
        for column, heading in enumerate([*input_names, *(heading for heading, _ in formulas)]):
            sheet.write_string(0, column, heading, bold)
        for column, (_, formula) in enumerate(formulas, len(input_names)):
            sheet.write_formula(1, column, formula, value="")  # LibreOffice recalculates only cells without a value
        sheet.autofit()
