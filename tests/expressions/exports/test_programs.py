"""The code exports compute the same values as the model when their own programs run them."""

import itertools
import json
from dataclasses import replace

import numpy as np
import pytest
from export_runners import RUNNERS, Case, run_autodiff_script
from random_trees import (
    BUILTIN_OPERATORS,
    EDGE_VALUES,
    NAMES,
    SPECIAL_NAMES,
    make_population,
    make_tree_generator,
    parse_formula,
)
from scipy.special import log_expit, softmax

from vgp import Expression, InputError
from vgp.expressions import Variable
from vgp.expressions.exports.model import ExportModel, GroupTable
from vgp.expressions.lowering import lower_tree
from vgp.expressions.postfix import get_constants, replace_constants
from vgp.operators import Operator, builtin
from vgp.operators.derivatives import get_supported_primitives
from vgp.tasks.group_labels import normalize_label

COLUMN_B = Variable(1)
LANGUAGES = ["fortran", "matlab", "excel", "torch", "jax"]  # test_code.py covers the formulas of Python and C
ORDINARY_VALUES = [0.0, 1.0, -1.0, 2.0, -3.0, 0.5, -0.3, 1 / 3, 0.2, 1e-9, 7.0, -8.0]
UNSAFE_NAMES = [
    *SPECIAL_NAMES,
    *["end", "if", "real", "function", "output", "Output", "x", "T1", "dp", "merge", "size", "where", "nargin", "NaN"],
    *["constants", "group", "groups", "torch", "multiply", "c0", "formula_1", "predict", "i", "Gamma", "GAMMA"],
    *["=1+1", "it's", 'say "a"', "%{", "a & b ! c", "x" * 200, "x" * 200 + "y"],
]
UNSAFE_LABELS = ("a", "A", "=1+1", "it's", 'say "a"', "a*", "line\nbreak", "温度", "x" * 300, "(" * 70, "*/ \\")


def make_grid(values):
    return np.array([(a, b, 1.5) for a, b in itertools.product(values, repeat=2)])


def make_custom_formula(function, second=COLUMN_B):
    return Expression((Variable(0), second, Operator("custom", 255, 2, function, None, None)), NAMES)


def make_operator_formulas():
    """Return a formula for every built-in operator and primitive, except remainder, whose jumps depend on rounding."""
    formulas = [parse_formula(f"{op.name}({', '.join('ab'[: op.arity])})") for op in BUILTIN_OPERATORS]
    for name in sorted(get_supported_primitives() - {"where", "remainder"} - {op.name for op in BUILTIN_OPERATORS}):

        def apply_primitive(xp, a, b, name=name):
            return 1.0 * getattr(xp, name)(*(a, b)[: getattr(np, name).nin])

        formulas.append(make_custom_formula(apply_primitive))
    return formulas


@np.errstate(all="ignore")
def find_finite_rows(formula, X):
    """Return whether every intermediate value of each row is finite, and in a range where sin is well-conditioned."""
    program, columns = lower_tree(formula.nodes)
    registers = range(program.input_count + len(program.steps))
    values = replace(program, results=tuple(registers)).evaluate(np, *X[:, columns].T)
    arguments = [step.arguments for step in program.steps]
    literals = [value for value in itertools.chain(program.results, *arguments) if isinstance(value, float)]
    return np.all([np.abs(np.broadcast_to(value, len(X))) < 1e15 for value in (*values, *literals, 0)], axis=0)


def assert_formulas_match(language, directory, formulas_and_inputs, tolerance=1e-10):
    cases = [Case(formula.export_model, X) for formula, X in formulas_and_inputs]
    for (formula, X), output in zip(formulas_and_inputs, RUNNERS[language](cases, directory), strict=True):
        actual, expected = output[:, 0], formula(X)
        assert actual.shape == expected.shape
        if language == "excel":  # an error value stands for NaN and infinity, and then propagates
            expected = np.where(np.isnan(actual) & ~find_finite_rows(formula, X), np.nan, expected)
        message = f"{str(formula)[:200]} with {lower_tree(formula.nodes)[0].steps[:3]}"
        np.testing.assert_allclose(actual, expected, tolerance, 1e-13, err_msg=message)


@pytest.mark.slow
@pytest.mark.parametrize("language", LANGUAGES)
def test_formulas_match_inside_and_outside_their_domains(language, tmp_path):
    grid = make_grid(ORDINARY_VALUES)
    # XLA flushes subnormal numbers to zero, and a spreadsheet has no special values.
    edge_grid = grid if language == "excel" else np.vstack([grid, make_grid([v for v in EDGE_VALUES if v != 1e-310])])
    texts = ["2.5", "-pi", "a", "1/0", "sqrt(-1) + a", "a/0", "pdiv(a, 0)", "pdiv(a, 2)", "plog(0)*a", "min(a, 0)"]
    texts += ["-a**2", "(-a)**2", "(-a)**b", "(a**b)**c", "a**b**c", "a**-3", "a**4", "a**0.2", "a**0", "(-2)**a"]
    texts += ["a - (b - c)", "a/(b/c)", "a - -2*b", "a*-b", "a/-2", "-(a + b)*c", "--a", "6.674e-11*a*b/c**2", "2**-a"]
    formulas = [*map(parse_formula, texts), *make_population(make_tree_generator(1), 30, depth=3)]
    formulas += [make_custom_formula(lambda xp, a, b: a % b, second) for second in (COLUMN_B, 0.0)]
    for second in (COLUMN_B, 3.0):  # a constant argument folds a condition to a literal
        formulas += [
            make_custom_formula(lambda xp, a, b: xp.where((a > 0) & ~(b <= 1), xp.log1p(a), a * b), second),
            make_custom_formula(
                lambda xp, a, b: xp.where(c := (a < 0) | (b > 1), 0.1, 0.7) + xp.where(c, a, b), second
            ),
        ]
    pairs = [(formula, edge_grid) for formula in make_operator_formulas()]
    rng = np.random.default_rng(0)
    pairs += [
        (formula, grid if index < len(texts) else rng.uniform(-4, 4, grid.shape).round(9))
        for index, formula in enumerate(formulas)
    ]
    assert_formulas_match(language, tmp_path, pairs, 1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("language", LANGUAGES)
def test_unsafe_names_and_long_formulas_match(language, tmp_path):
    rng = np.random.default_rng(0)
    names = (*UNSAFE_NAMES, *(f"column {number}" for number in range(200)))
    terms = [(Variable(column), column + 0.5, builtin.mul, builtin.sin, builtin.add) for column in range(len(names))]
    pairs = [(Expression((Variable(0), builtin.cube, *itertools.chain(*terms)), names), rng.random((3, len(names))))]
    texts = [f"{name}(" * 200 + "a" + ")" * 200 for name in ("sin", "cbrt", "neg")] + ["plog(" * 20 + "a" + ")" * 20]
    texts.append(" + ".join(f"{value!r}*a" for value in rng.random(400).tolist()))
    pairs += [(parse_formula(text), np.array([[0.3, 0, 0], [-1.7, 0, 0], [0, 0, 0]])) for text in texts]
    assert_formulas_match(language, tmp_path, pairs)


@pytest.mark.parametrize("name", ["isfinite", "max", "mod", "log"])
def test_matlab_export_does_not_shadow_the_functions_that_it_calls(name):
    formula = Expression((Variable(0),), (name,))
    assert f"{name}_ = X(:, 1);" in formula.to_matlab()
    with pytest.raises(InputError, match="is reserved"):
        formula.to_matlab(name)


def test_long_formulas_stay_within_the_limits_of_excel_and_fortran():
    for text in ["plog(" * 200 + "a" + ")" * 200, "sin(" * 200 + "a" + ")" * 200, " + ".join(["1.2345678*a"] * 1500)]:
        formula = parse_formula(text)
        for cell in formula.to_excel().split("\t"):
            assert cell.startswith("=") and len(cell) <= 8192
            assert np.cumsum([(character == "(") - (character == ")") for character in cell]).max() <= 64
        assert formula.to_excel().count("\t") < formula.size
        assert max(map(len, formula.to_fortran().splitlines())) <= 132


def test_code_is_readable():
    formula = Expression.parse("2.5*sin(`flow rate`) + -3*y**2")
    assert formula.to_excel() == "=IF(COUNTA(A2,B2)<2,NA(),2.5 * SIN(A2) - 3 * B2^2)"
    assert "output = 2.5 .* sin(flow_rate) - 3.0 .* y.^2;" in formula.to_matlab()
    assert "output = 2.5_dp * sin(flow_rate) - 3.0_dp * y ** 2\n" in formula.to_fortran()
    assert "return multiply(c0, sin(flow_rate)) + multiply(c1, square(y))\n" in formula.to_torch()


@pytest.mark.parametrize("name", ["", "2nd", "my formula", "x" * 64, "sin", None])
@pytest.mark.parametrize("method", ["to_fortran", "to_matlab"])
def test_invalid_function_name_is_rejected(method, name):
    with pytest.raises(InputError, match="name"):
        getattr(parse_formula("a"), method)(name)


def make_group_case(labels, rng):
    """Return a case with unknown labels among its groups, and its expected values."""
    formula = Expression.parse("c1*exp(-c2*t) + 0.5", ["t", "c1", "c2"])
    table = GroupTable(tuple(map(normalize_label, labels)), ("c1", "c2"), rng.random((1 + len(labels), 2)))
    numbers = [0, *np.unique(np.linspace(1, len(labels), 40).astype(int)).tolist()]
    groups = [("a?" if isinstance(labels[0], str) else -1, *labels)[number] for number in numbers]
    X = rng.random((len(numbers), 1))
    case = Case(ExportModel((formula.nodes,), ("t",), groups=table), X, groups)
    return case, formula(np.hstack([X, table.values[numbers]]))[:, None]


def make_formula_set_case(texts, classes):
    formulas, X = list(map(parse_formula, texts)), make_grid([0.3, -2.0, 5.0, -900.0, np.nan])
    fallbacks = tuple(np.linspace(-0.5, 0.4, len(texts)).tolist())
    values = np.column_stack([formula(X) for formula in formulas])
    values = np.where(np.isfinite(values), values, fallbacks)
    if classes:
        scores = values * [-1, 1] if len(classes) == 2 else values
        values = np.column_stack([scores.argmax(axis=1), softmax(log_expit(scores), axis=1)])
    return Case(ExportModel(tuple(formula.nodes for formula in formulas), NAMES, fallbacks, classes), X), values


@pytest.mark.parametrize("language", ["python", "c", *(pytest.param(n, marks=pytest.mark.slow) for n in LANGUAGES)])
def test_groups_classifiers_and_transformers_match(language, tmp_path):
    rng, labels = np.random.default_rng(0), tuple(label for label in UNSAFE_LABELS if "\n" not in label)
    cases, expected_outputs = zip(
        make_group_case(UNSAFE_LABELS, rng),
        make_group_case(tuple(np.arange(0, 500, 0.5).tolist()), rng),
        make_formula_set_case(["sqrt(a) + b", "2.5", "a*b"], ()),
        make_formula_set_case(["sqrt(a) + b"], ("no", "yes")),
        make_formula_set_case(["a - 1", "b - 2", "a + b"], (3, 5, 8)),
        make_formula_set_case([f"sin({number}*a) + log(b)" for number in range(len(labels))], labels),
        strict=True,
    )
    for actual, expected in zip(RUNNERS[language](cases, tmp_path), expected_outputs, strict=True):
        np.testing.assert_allclose(actual, expected, 1e-10, 1e-200)


# Each script defines get_gradients(module, X), which differentiates the sum of the finite values with respect to the
# constants and to X, and train(module, X, y), which returns the fitted constants.
GRADIENT_SCRIPTS = {
    "torch": """
import torch
def get_gradients(module, X):
    model, X = module.Formula(), torch.tensor(X, requires_grad=True)
    values = model(X)
    gradients = torch.autograd.grad(values[values.isfinite()].sum(), [model.constants, X], materialize_grads=True)
    assert model.float()(X.float()).dtype == torch.float32
    return gradients
def train(module, X, y):
    model, y = module.Formula(), torch.tensor(y)
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=100, line_search_fn="strong_wolfe")
    def compute_loss():
        optimizer.zero_grad()
        (loss := (model(X) - y).square().sum()).backward()
        return loss.detach()
    optimizer.step(compute_loss)
    return model.constants
""",
    "jax": """
import jax, jax.numpy as jnp
def get_gradients(module, X):
    def sum_values(constants, X):
        values = module.predict(X, constants)
        return jnp.where(jnp.isfinite(values), values, 0).sum()
    return jax.jit(jax.grad(sum_values, (0, 1)))(module.CONSTANTS, X)
def train(module, X, y):
    constants, get_jacobian = module.CONSTANTS, jax.jit(jax.jacfwd(module.predict, 1))
    for _ in range(20):
        constants += np.linalg.lstsq(get_jacobian(X, constants), y - module.predict(X, constants))[0]
    return constants
""",
}
GRADIENT_DRIVER = """
import importlib, json, numpy as np
X = np.load("X.npy")
modules = [importlib.import_module(f"f{index}") for index in range(COUNT)]
gradients = [[gradient.tolist() for gradient in get_gradients(module, X)] for module in modules]
print(json.dumps([gradients, train(modules[0], X, 2 * X[:, 0] ** 4 + np.sin(1.2 * X[:, 1])).tolist()]))
"""


@pytest.mark.slow
@pytest.mark.parametrize("library", ["torch", "jax"])
def test_constants_are_trainable_and_gradients_are_finite(library, tmp_path):
    smooth_texts = ["1.5*a**4 + sin(1.1*b)", "pdiv(1.5*a, 2.5*b)", "plog(1.5*a)", "1.5/(1.5 + exp(-900.5*a))", "2.5"]
    smooth = list(map(parse_formula, smooth_texts))
    smooth.append(make_custom_formula(lambda xp, a, b: xp.where(a > 0.1, b * a * xp.sqrt(a), a * b), 1.5))
    singular = ["sqrt(1.5*a)", "cbrt(1.5*a)", "a**1.5", "(1.5*a)**b", "asin(0.5*a)", "exp(-1.5/a)", "atan(1.5*a/b)"]
    formulas, X = [*smooth, *map(parse_formula, singular)], make_grid([0.0, -1.0, 2.0, 0.6])
    for index, formula in enumerate(formulas):
        (tmp_path / f"f{index}.py").write_text(getattr(formula, f"to_{library}")())
    np.save(tmp_path / "X.npy", X)
    script = GRADIENT_SCRIPTS[library] + GRADIENT_DRIVER.replace("COUNT", str(len(formulas)))
    gradients, trained_constants = json.loads(run_autodiff_script(library, tmp_path, script))
    np.testing.assert_allclose(trained_constants, [2, 1.2], 1e-4)
    for formula, (constant_gradient, input_gradient) in zip(formulas, gradients, strict=True):
        assert np.isfinite(constant_gradient).all() and np.isfinite(input_gradient).all(), formula
        constants = get_constants(formula.nodes)
        steps = 1e-6 * np.eye(len(constants))[constants != 4]  # an integer exponent is fixed
        rows = X[np.isfinite(formula(X))]
        sums = [
            [Expression(replace_constants(formula.nodes, constants + step), NAMES)(rows).sum() for step in sign * steps]
            for sign in (1, -1)
        ]
        if "asin" not in str(formula):  # its partial derivative at a = 2 is infinite
            np.testing.assert_allclose(constant_gradient, np.subtract(*sums) / 2e-6, 1e-5, 1e-7, err_msg=str(formula))
    input_gradient = np.array(gradients[len(smooth) - 1][1])[:, 0]
    np.testing.assert_allclose(input_gradient, np.where(X[:, 0] > 0.1, 2.25 * np.sqrt(np.abs(X[:, 0])), 1.5))
