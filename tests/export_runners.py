"""Run exports in the programs that they are written for. Each runner evaluates a batch of cases in one process."""

import json
import os
import shutil
import subprocess
import sys
from typing import Any, NamedTuple

import numpy as np
import openpyxl
import pytest
from exported import call_on_rows, load_c_library, load_python_module

from vgp.expressions.exports.c import to_c
from vgp.expressions.exports.excel import to_excel
from vgp.expressions.exports.fortran import to_fortran
from vgp.expressions.exports.matlab import to_matlab
from vgp.expressions.exports.model import ExportModel
from vgp.expressions.exports.python import to_python
from vgp.expressions.exports.trainable import to_jax, to_torch
from vgp.tasks.group_labels import normalize_label

# An interpreter that has PyTorch and JAX. It does not need vgp.
AUTODIFF_PYTHON = os.environ.get("VGP_AUTODIFF_PYTHON", sys.executable)


class Case(NamedTuple):
    """A model and its inputs. A runner returns a matrix for it: for a classifier, the class index and probabilities."""

    model: ExportModel
    X: Any
    groups: list | None = None

    @property
    def output_count(self):
        return 1 + len(self.model.classes) if self.model.classes else len(self.model.formulas)

    @property
    def group_numbers(self):
        labels = self.model.groups.labels
        return [labels.index(label) + 1 if label in labels else -5 for label in map(normalize_label, self.groups)]


def run_program(directory, *command):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def write_inputs(cases, directory):
    for index, case in enumerate(cases):
        np.asarray(case.X, np.float64).T.tofile(directory / f"input_{index}")


def read_outputs(cases, directory):
    return [np.fromfile(directory / f"output_{i}").reshape(case.output_count, -1).T for i, case in enumerate(cases)]


def run_python(cases, directory):
    outputs = []
    for model, X, groups in cases:
        module = load_python_module(to_python(model), directory)
        if model.classes:
            columns = [list(map(model.classes.index, module["predict"](X))), module["predict_proba"](X)]
        else:
            columns = [module[model.function_name](X, *[groups] * bool(groups))]
        outputs.append(np.column_stack(columns))
    return outputs


def run_c(cases, directory):
    outputs = []
    for index, case in enumerate(cases):
        (case_directory := directory / str(index)).mkdir()
        library = load_c_library(to_c(case.model), case_directory)
        if case.groups:
            library.predict_group_row.restype = np.ctypeslib.as_ctypes_type(np.float64)
            pairs = zip(case.X, case.group_numbers, strict=True)
            columns = [[library.predict_group_row(row.copy().ctypes, number) for row, number in pairs]]
        elif case.model.classes:
            columns = call_on_rows(library.predict_row, case.X, len(case.model.classes))
        elif case.model.fallbacks:
            columns = call_on_rows(library.transform_row, case.X, case.output_count)[1:]
        else:
            columns = [np.empty(len(case.X))]
            library.predict(np.ascontiguousarray(case.X).ctypes, np.ctypeslib.c_intp(len(case.X)), columns[0].ctypes)
        outputs.append(np.column_stack(columns))
    return outputs


_FORTRAN_BLOCK = """
block
    use formula_m{index}
    double precision :: X({row_count}, {column_count}), Y({row_count}, {output_count})
    open(10, file="input_{index}", access="stream")
    read(10) X
    {statement}
    open(10, file="output_{index}", access="stream")
    write(10) Y
    close(10)
end block"""


def run_fortran(cases, directory):
    write_inputs(cases, directory)
    blocks = []
    for index, case in enumerate(cases):
        statement = "Y(:, 1) = predict(X)"
        if case.groups:
            statement = "Y(:, 1) = predict(X, [" + ", &\n".join(map(str, case.group_numbers)) + "])"
        elif case.model.fallbacks:
            row = "transform_row(X(i, :))"
            if case.model.classes:
                row = "[predict_row(X(i, :)) - 1d0, predict_proba_row(X(i, :))]"
            statement = f"do i = 1, size(X, 1)\nY(i, :) = {row}\nend do"
        shape = dict(zip(("row_count", "column_count"), case.X.shape, strict=True))
        blocks.append(_FORTRAN_BLOCK.format(index=index, output_count=case.output_count, statement=statement, **shape))
    modules = "".join(to_fortran(case.model, f"formula_m{index}") for index, case in enumerate(cases))
    (directory / "main.f90").write_text(f"{modules}program main{''.join(blocks)}\nend program\n", "utf-8")
    run_program(directory, "gfortran", "-std=f2008", "-pedantic", "-Werror", "-fcheck=bounds", "main.f90", "-o", "main")
    run_program(directory, directory / "main")
    return read_outputs(cases, directory)


def run_octave(directory, script):
    (directory / "main.m").write_text(script, "utf-8")
    result = run_program(directory, "octave-cli", "--no-init-file", "--no-history", "main.m")
    assert "warning" not in result.stderr
    return result.stdout


def run_matlab(cases, directory):
    write_inputs(cases, directory)
    # Syntax that only Octave accepts is an error while an export is parsed.
    script = "1;\nfunction load_strictly(name)\nwarning('error', 'Octave:language-extension', 'local');\n"
    script += "nargin(name);\nend\n"
    for index, case in enumerate(cases):
        (directory / f"f{index}.m").write_text(to_matlab(case.model, f"f{index}"), "utf-8")
        (directory / f"labels_{index}").write_text(json.dumps(case.groups or case.model.classes), "utf-8")
        labels = f"jsondecode(fileread('labels_{index}'))"
        statement = f"Y = f{index}(X, {labels})" if case.groups else f"Y = f{index}(X)"
        if case.model.classes:
            statement = f"[y, P] = f{index}(X); [~, number] = ismember(y, {labels}); Y = [number - 1, P]"
        script += f"load_strictly('f{index}'); file = fopen('input_{index}');\n"
        script += f"X = fread(file, {list(case.X.shape)}, 'double'); fclose(file); {statement}; assert(isreal(Y));\n"
        script += f"file = fopen('output_{index}', 'w'); fwrite(file, Y, 'double'); fclose(file);\n"
    run_octave(directory, script)
    return read_outputs(cases, directory)


def recalculate_workbook(path):
    """Return the workbook at `path` with the values that LibreOffice computes."""
    profile = f"-env:UserInstallation={(path.parent / 'profile').as_uri()}"
    run_program(
        path.parent, "soffice", profile, "--headless", "--convert-to", "xlsx", "--outdir", "computed", path.name
    )
    return openpyxl.load_workbook(path.parent / "computed" / path.name, data_only=True)


def fill_rows(sheet, rows, formulas):
    """Write `rows` from row 2 on, each followed by `formulas` as a spreadsheet copies them down."""
    translators = [openpyxl.formula.translate.Translator(formula, "A2") for formula in formulas]
    for offset, row in enumerate(rows):
        cells = [None if value != value else value for value in row]
        for column, value in enumerate(cells + [t.translate_formula(row_delta=offset) for t in translators], 1):
            cell = sheet.cell(offset + 2, column, value)
            if column <= len(cells) and isinstance(value, str):
                cell.data_type = "s"


def run_excel(cases, directory):
    workbook, input_counts = openpyxl.Workbook(), []
    for index, (model, X, groups) in enumerate(cases):
        rows = np.asarray(X, object).tolist()
        rows = [[*row, label] for row, label in zip(rows, groups, strict=True)] if groups else rows
        fill_rows(workbook.create_sheet(str(index)), rows, to_excel(model).split("\t"))
        input_counts.append(len(rows[0]))
    workbook.save(directory / "cases.xlsx")
    workbook, outputs = recalculate_workbook(directory / "cases.xlsx"), []
    for index, (case, first) in enumerate(zip(cases, input_counts, strict=True)):
        cells = workbook[str(index)].iter_rows(2, len(case.X) + 1, first + 1, first + case.output_count)
        rows = [[np.nan if cell.data_type == "e" else cell.value for cell in row] for row in cells]
        if case.model.classes:
            rows = [[case.model.classes.index(label), *values] for label, *values in rows]
        outputs.append(np.array(rows, np.float64))
    return outputs


def run_autodiff_script(library, directory, script):
    if subprocess.run([AUTODIFF_PYTHON, "-c", f"import importlib.metadata as m; m.version({library!r})"]).returncode:
        pytest.skip(f"{AUTODIFF_PYTHON} does not have {library}")
    return run_program(directory, AUTODIFF_PYTHON, "-W", "error", "-c", script).stdout


_AUTODIFF_SCRIPT = """
import importlib, json, numpy as np
for index, groups in enumerate(json.load(open("groups.json"))):
    module = importlib.import_module(f"f{index}")
    X, arguments = np.fromfile(f"input_{index}").reshape(len(module.COLUMNS), -1).T, [groups] * bool(groups)
    if hasattr(module, "CLASSES"):
        columns = [list(map(module.CLASSES.index, module.predict(X))), module.predict_proba(X)]
    elif hasattr(module, "Formula"):
        columns = [module.Formula()(X, *arguments).detach()]
    else:
        columns = [(getattr(module, "predict", None) or module.transform)(X, *arguments)]
    np.column_stack([np.asarray(column) for column in columns]).T.tofile(f"output_{index}")
"""


def _run_autodiff(library, generate, cases, directory):
    write_inputs(cases, directory)
    for index, case in enumerate(cases):
        (directory / f"f{index}.py").write_text(generate(case.model), "utf-8")
    (directory / "groups.json").write_text(json.dumps([case.groups for case in cases]))
    run_autodiff_script(library, directory, _AUTODIFF_SCRIPT)
    return read_outputs(cases, directory)


RUNNERS = {
    "python": run_python,
    "c": run_c,
    "fortran": run_fortran,
    "matlab": run_matlab,
    "excel": run_excel,
    "torch": lambda cases, directory: _run_autodiff("torch", to_torch, cases, directory),
    "jax": lambda cases, directory: _run_autodiff("jax", to_jax, cases, directory),
}
