"""Column names in the LaTeX export."""

import re
import shutil
import subprocess
import sys
import unicodedata

import pytest

from vgp import Expression
from vgp.expressions import Variable
from vgp.expressions.exports.markup import MATHML
from vgp.operators import builtin

# Every character of the alphabetic and symbol blocks, and a sample of the rest of Unicode.
CODE_POINTS = [*range(0x600), *range(0x1D00, 0x2300), *range(0x600, sys.maxunicode, 211)]
NAMES = ["".join(map(chr, CODE_POINTS[start : start + 8])) for start in range(0, len(CODE_POINTS), 8)]
NAMES += ["", " ", "x" + "\u0302" * 500, "%\u0301", "°\u0307²²", "\\end{document}"]
# The commands that the export may use for a name: all are defined by LaTeX or amsmath.
COMMANDS = """
mathrm text left right backslash sim wedge circ grave acute hat tilde bar breve dot ddot mathring check alpha beta gamma
delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi omega varsigma vartheta
varrho Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega partial nabla infty surd hbar ell prime pm times cdot
div leq geq neq approx rightarrow"""


def make_variable(name):
    return Expression((Variable(0),), (name,))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ΔT", r"{\Delta}T"),
        (unicodedata.lookup("OHM SIGN"), r"{\Omega}"),
        (unicodedata.lookup("MICRO SIGN") + "g m⁻³", r"{\mu}g\ m{}^{\text{-}}{}^{3}"),
        ("CO₂", "CO{}_{2}"),
        ("℃", r"{}^{\circ}C"),
        ("Größe", r"Gr\ddot{o}sse"),
        ("x\u0304", r"\bar{x}"),
        ("масса", "massa"),
        ("温度", "WenDu"),
        ("a\x00\u200bb", "ab"),
        ("", r"\_"),
    ],
)
def test_name_is_converted_to_commands_or_transliterated(name, expected):
    assert make_variable(name).to_latex() == rf"\mathrm{{{expected}}}"


def test_any_name_gives_printable_ascii_with_standard_commands():
    for name in NAMES:
        latex = make_variable(name).to_latex()
        assert latex.isascii() and latex.isprintable(), name
        assert set(re.findall(r"\\([A-Za-z]+|.)", latex)) <= {*COMMANDS.split(), *" #$%&_{}"}, name


def test_names_with_the_same_rendering_are_numbered():
    assert Expression.parse("theta + θ").to_latex() == r"\theta + {\theta}_{(2)}"
    assert Expression.parse("massa/масса").to_latex() == r"\frac{\mathrm{massa}}{{\mathrm{massa}}_{(2)}}"


def test_notebook_rendering_keeps_the_original_script():
    assert make_variable("温")._repr_latex_() == r"$\displaystyle \mathrm{\text{温}}$"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_any_name_compiles_with_pdflatex(tmp_path):
    formulas = [
        Expression((Variable(0), builtin.square, Variable(1), builtin.div), (name, f"{name} ")) for name in NAMES
    ]
    body = "\n\n".join(f"${formula.to_latex()}$" for formula in formulas)
    source = rf"\documentclass{{article}}\usepackage{{amsmath}}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "names.tex").write_text(source, "ascii")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "names.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout[-2000:]
    assert not re.search("Missing character|invalid in math mode", (tmp_path / "names.log").read_text("latin-1"))


def test_indicator_is_typeset_in_iverson_brackets():
    formula = Expression.parse("2*`region=EU`")
    assert formula.to_latex() == r"2 \, \left[\mathrm{region\text{=}EU}\right]"
    assert MATHML.render_name("region=EU") == '<mrow><mo>[</mo><mtext class="name">region=EU</mtext><mo>]</mo></mrow>'
