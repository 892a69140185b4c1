"""The Python, C and SymPy exports compute the same values as calling the formula."""

import ctypes
import itertools

import numpy as np
import pandas as pd
import pytest
import sympy
from exported import load_c_library
from random_trees import EDGE_VALUES, NAMES, SPECIAL_NAMES, make_population, make_tree_generator, parse_formula

from vgp import Expression
from vgp.expressions import Variable
from vgp.operators import OPERATORS, Operator, builtin
from vgp.operators.derivatives import get_supported_primitives
from vgp.operators.tracing import CONDITIONS

EDGE_GRID = np.array([(a, b, 1.5) for a, b in itertools.product([*EDGE_VALUES, -5.0, -0.3, 0.7, 5.0], repeat=2)])


def load_python_export(formula):
    module = {}
    exec(formula.to_python(), module)
    return module["predict"]


def load_sympy_export(formula):
    symbols = [sympy.Symbol(name) for name in formula.names]
    dummy_symbols = sympy.symbols(f"column:{len(symbols)}")
    with sympy.evaluate(False):
        exported = formula.to_sympy().xreplace(dict(zip(symbols, dummy_symbols, strict=True)))
    function = np.errstate(all="ignore")(sympy.lambdify(dummy_symbols, exported, "numpy"))
    return lambda X: np.broadcast_to(function(*X.T), len(X))


@pytest.fixture
def compile_c_exports(tmp_path):
    """Return a function that compiles many formulas in one compiler run, because startup dominates its time."""

    def compile_all(formulas):
        global_names = ["predict", "predict_row", "square", "minimum", "maximum", "sign", "modulo", "logaddexp"]
        source = "".join(
            "".join(f"#undef {name}\n#define {name} {name}_{index}\n" for name in global_names) + formula.to_c()
            for index, formula in enumerate(formulas)
        )
        library = load_c_library(source, tmp_path)

        def predict(X, function):
            X, out = np.ascontiguousarray(X), np.empty(len(X))
            function(X.ctypes.data_as(ctypes.c_void_p), ctypes.c_size_t(len(X)), out.ctypes.data_as(ctypes.c_void_p))
            return out

        return [lambda X, f=library[f"predict_{index}"]: predict(X, f) for index in range(len(formulas))]

    return compile_all


@pytest.fixture(params=["python", "sympy", "c"])
def assert_exports_match(request):
    """Return a function that asserts that one export format computes the same values as calling the formulas."""

    def assert_all_match(formulas, X):
        if request.param == "c":
            exports = request.getfixturevalue("compile_c_exports")(formulas)
        else:
            exports = map(load_python_export if request.param == "python" else load_sympy_export, formulas)
        tolerance = 0 if request.param == "python" else 1e-10
        for formula, export in zip(formulas, exports, strict=True):
            assert export(X).shape == (len(X),)
            np.testing.assert_allclose(export(X), formula(X), tolerance, tolerance * 1e-290, err_msg=str(formula))

    return assert_all_match


def make_custom_formula(function):
    return Expression((Variable(0), Variable(1), Operator("custom", 255, 2, function, None, None)), NAMES)


def test_every_operator_matches_inside_and_outside_its_domain(assert_exports_match):
    assert_exports_match(
        [parse_formula(f"{operator.name}({', '.join('ab'[: operator.arity])})") for operator in OPERATORS.values()],
        EDGE_GRID,
    )


def test_every_operator_matches_on_constant_arguments(assert_exports_match):
    arguments = {1: ["0", "-8", "2"], 2: ["1, 0", "-8, 0.5", "a, 0", "-2, a", "a, -1.5"]}
    texts = [f"{operator.name}({values})" for operator in OPERATORS.values() for values in arguments[operator.arity]]
    assert_exports_match(
        [parse_formula(text) for text in [*texts, "2.5", "-pi"]], np.linspace([-5, 0, 0], [5, 0, 0], 21)
    )


def test_random_formulas_match(assert_exports_match):
    assert_exports_match(
        list(make_population(make_tree_generator(1), 80, depth=3)), np.random.default_rng(0).uniform(-5, 5, (40, 3))
    )


def test_exports_do_not_simplify_or_round(assert_exports_match):
    texts = ["exp(log(a))", "sqrt(a)**2", "a/a", "a - (b - c)", "a/(b/c)", "a - -2*b", "-(a + b)*c", "(-a)**b", "--a"]
    texts += ["exp(a + 800.5 - 800)", "0.3*(a + 1.7e9 - 1.7e9)", "6.674e-11*a*b/c**2", "(a**b)**c", "1/(1/a)", "a/2/b"]
    assert_exports_match(
        [parse_formula(text) for text in texts], np.array([(a, b, 1.5) for a in (-2, 0, 0.7, 3) for b in (-1, 2, 0.3)])
    )


def test_custom_operators_match(assert_exports_match):
    definitions = [
        lambda xp, a, b: xp.where((a > 0) & ~(b <= 1), xp.log1p(a), xp.hypot(a, b)),
        lambda xp, a, b: xp.sign(a) * xp.clip(b, -1, 2) / xp.log(10.0),
        lambda xp, a, b: xp.logaddexp(a, b) + xp.remainder(a, b),
    ]
    assert_exports_match(list(map(make_custom_formula, definitions)), np.random.default_rng(0).uniform(-5, 5, (40, 3)))
    formula = make_custom_formula(lambda xp, a, b: xp.sinh(a) / b)
    assert formula.to_latex() == r"\frac{\operatorname{sinh}\left(a\right)}{b}"


@pytest.mark.parametrize("name", sorted(get_supported_primitives() - CONDITIONS - {"where"}))
def test_every_primitive_exports_to_sympy_and_c(name):
    formula = make_custom_formula(lambda xp, a, b: getattr(xp, name)(*(a, b)[: getattr(np, name).nin]))
    row = np.array([[1.5 if name == "acosh" else 0.5, 0.3, 0]])
    assert load_sympy_export(formula)(row) == pytest.approx(formula(row))
    assert "row[0]" in formula.to_c()


def test_python_export_does_not_return_a_view_of_its_input():
    X = np.ones((5, 3))
    assert not np.shares_memory(load_python_export(parse_formula("a"))(X), X)


def test_frame_may_omit_unused_columns():
    formula, frame = parse_formula("a - c"), pd.DataFrame({"c": [1.0], "text": ["x"], "a": [3.0]})
    assert formula(frame).tolist() == load_python_export(formula)(frame).tolist() == [2.0]


def test_special_names_remain_variables(assert_exports_match):
    terms = [
        (Variable(column), column + 0.5, builtin.mul, builtin.sin, builtin.add) for column in range(len(SPECIAL_NAMES))
    ]
    formula = Expression((Variable(0), builtin.cube, *itertools.chain(*terms)), tuple(SPECIAL_NAMES))
    assert {symbol.name for symbol in formula.to_sympy().free_symbols} == set(SPECIAL_NAMES)
    assert_exports_match([formula], np.random.default_rng(0).normal(size=(5, len(SPECIAL_NAMES))))


def test_deep_and_long_formulas_export_in_linear_size(compile_c_exports):
    formulas = [parse_formula(f"{name}(" * 200 + "a" + ")" * 200) for name in ("sin", "plog", "cbrt", "cube")]
    formulas.append(parse_formula(" + ".join(f"{n}*a" for n in range(1500))))
    X = np.array([[0.3, 0, 0], [-1.0, 0, 0]])
    for formula, compiled in zip(formulas, compile_c_exports(formulas), strict=True):
        np.testing.assert_array_equal(load_python_export(formula)(X), formula(X))
        np.testing.assert_allclose(compiled(X), formula(X))
        assert len(formula.to_latex()) < 150 * formula.size
    assert formulas[0].to_sympy().func == sympy.sin


def test_python_export_matches_frames_by_name_and_rejects_wrong_shapes():
    predict = load_python_export(parse_formula("a - b/c"))
    assert predict(pd.DataFrame({"c": [2], "other": ["text"], "b": [1], "a": [5]})).tolist() == [4.5]
    with pytest.raises(ValueError, match="shape"):
        predict(np.ones((3, 2)))


def test_code_uses_column_names_and_infix_notation():
    formula = Expression.parse("2.5*sin(`flow rate`) + -3*y**2")
    assert "return 2.5 * np.sin(flow_rate) - 3.0 * y**2\n" in formula.to_python()
    assert "return 2.5 * sin(flow_rate) - 3.0 * square(y);" in formula.to_c()


def test_sympy_differentiates_nested_protected_operators():
    derivative = parse_formula("pdiv(a, pdiv(b, a))").to_sympy().diff(sympy.Symbol("a"))
    assert float(derivative.subs({"a": 4.0, "b": 8.0})) == pytest.approx(1.0)
