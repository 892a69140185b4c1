"""Layout of the LaTeX export."""

import pytest
from matplotlib.mathtext import MathTextParser
from random_trees import SPECIAL_NAMES, parse_formula

from vgp import Expression
from vgp.expressions import Variable
from vgp.operators import OPERATORS, builtin


@pytest.mark.parametrize(
    ("text", "latex"),
    [
        ("2.5*x1 + -3/y", r"2.5 \, x_{1} - \frac{3}{y}"),
        ("a - (b - c)", r"a - \left(b - c\right)"),
        ("-(a + b)*c", r"-\left(a + b\right) \, c"),
        ("a*-2", r"-a \cdot 2"),
        ("(-a)**2 - a**3", r"{\left(-a\right)}^{2} - {a}^{3}"),
        ("6.674e-11*cbrt(theta)", r"6.674 \times {10}^{-11} \, \sqrt[3]{\theta}"),
        ("(2e20)**x", r"{\left(2 \times {10}^{20}\right)}^{x}"),
        ("pi*`pi`*`a_b %`", r"\pi \cdot \mathrm{pi} \cdot \mathrm{a\_b\ \%}"),
        ("pdiv(a, b)", r"\begin{cases} 1 & \text{if } b = 0 \\ \frac{a}{b} & \text{otherwise} \end{cases}"),
    ],
)
def test_latex_matches_expected_source(text, latex):
    assert Expression.parse(text).to_latex() == latex


def test_latex_rounds_only_if_digits_is_given():
    formula = parse_formula("0.123456789012*a")
    assert formula.to_latex() == r"0.123456789012 \, a"
    assert formula.to_latex(digits=3) == r"0.123 \, a"
    assert formula._repr_latex_() == r"$\displaystyle 0.123456789012 \, a$"


def test_latex_of_every_operator_and_name_parses():
    formulas = [
        parse_formula(f"{operator.name}({', '.join(['a + 1', '-b'][: operator.arity])})")
        for operator in OPERATORS.values()
    ]
    formulas += [
        Expression((Variable(0), builtin.square), (name,)) for name in SPECIAL_NAMES if name.isascii() and name
    ]
    escaped = Expression((Variable(0),), ("50% {x} $y$ #1 & ^~",)).to_latex()
    assert escaped == r"\mathrm{50\%\ \{x\}\ \$y\$\ \#1\ \&\ {\wedge}{\sim}}"
    for latex in map(Expression.to_latex, formulas):
        assert r"\end{document}" not in latex
        if not {"&", "#"} & set(latex):  # Matplotlib's parser supports neither these escapes nor the cases environment
            MathTextParser("path").parse(f"${latex}$")
