"""Tracing, in particular of definitions that use conditions as numbers or numbers as conditions."""

import itertools
import math
import operator
from types import SimpleNamespace

import numpy as np
import pytest
import sympy
from exported import load_c_library, load_python_module

import vgp
from vgp.operators.intervals import compute_bounds
from vgp.operators.tracing import CONDITIONS, trace_function

pytestmark = pytest.mark.usefixtures("restore_registries")

X = np.array(list(itertools.product([-3.0, -0.5, 0.0, 0.25, 3.0], repeat=2)))
X_WITH_NAN = np.vstack((X, [[np.nan, 1.0], [-1.0, np.nan], [np.nan, np.nan]]))
DEFINITIONS = {
    "factor": lambda xp, a, b: a * (a > 0) + b,
    "sum": lambda xp, a, b: a * ((a > 0) + (b > 0)),
    "difference": lambda xp, a, b: b * ((a > 0) - (a < 0)),
    "function_argument": lambda xp, a, b: xp.exp(a > 0) * b - 2 ** (b > 0) + abs(-(a < b)),
    "branch": lambda xp, a, b: xp.where(a > 0, b > 0, a),
    "literal_branches": lambda xp, a, b: xp.where(a > b, 1, -2.5),
    "compared": lambda xp, a, b: xp.where((a > 0) < (b > 0), a, b) + ((a > 0) == (b > 0)),
    "nested_comparison": lambda xp, a, b: 1.0 * ((b <= 1) <= a) + xp.logical_not(b > 0),
    "product_as_condition": lambda xp, a, b: xp.where((a > 0) * (b > 0) | (a < -1), a, b),
    "sum_as_condition": lambda xp, a, b: xp.where((a > 0) + (b > 0), a, 2 * b),
    "selected_condition": lambda xp, a, b: xp.where(xp.where(a > 0, b > 0, b < -1) | (a < -1), a, 2 * b),
    "number_as_condition": lambda xp, a, b: xp.where(a, b, 2.0),
    "logical_on_numbers": lambda xp, a, b: a + xp.logical_and(a, b) + 2 * xp.logical_not(b),
    "literal_conditions": lambda xp, a, b: xp.where((a > 0) & True, a, b) + xp.where(xp.logical_or(a > 0, 2), b, a),
}
SCALAR_NAMESPACE = SimpleNamespace(
    exp=math.exp,
    where=lambda condition, if_true, if_false: if_true if condition else if_false,
    logical_and=lambda a, b: bool(a and b),
    logical_or=lambda a, b: bool(a or b),
    logical_not=operator.not_,
)


@pytest.fixture(params=DEFINITIONS)
def definition(request):
    def mixed(xp, a, b):
        return DEFINITIONS[request.param](xp, a, b)

    return mixed


def compute_reference(definition, rows):
    """Evaluate `definition` on Python floats and bools, one row at a time."""
    return np.array([definition(SCALAR_NAMESPACE, *row) for row in rows.tolist()], float)


def test_trace_folds_constants_and_eliminates_dead_steps():
    def scale(xp, a, b):
        xp.sin(b)
        return xp.sqrt(4) * xp.exp(a)

    program = trace_function(scale, 2)
    assert repr([tuple(step) for step in program.steps]) == "[('exp', (0,)), ('multiply', (2.0, 2))]"
    assert program.count_reads() == {0: 1, 2: 1, 3: 1}


def test_backends_match_python_semantics(definition, backend):
    vgp.operator(definition)
    trees = vgp.Population.parse(["mixed(a, b)"], ["a", "b"])
    values = backend.to_host(vgp.evaluate(trees, X_WITH_NAN, backend=backend))[0]
    np.testing.assert_allclose(values, compute_reference(definition, X_WITH_NAN), rtol=1e-14)


@pytest.mark.parametrize("operands", [("a", "b"), ("3", "b"), ("a", "0")], ids=",".join)
def test_calls_and_exports_match_python_semantics(definition, operands, tmp_path):
    vgp.operator(definition)
    X = X_WITH_NAN
    arguments = np.column_stack([vgp.Expression.parse(operand, ["a", "b"])(X) for operand in operands])
    formula, c_values = vgp.Expression.parse(f"mixed({', '.join(operands)})", ["a", "b"]), np.empty(len(X))
    load_c_library(formula.to_c(), tmp_path).predict(X.ctypes, np.ctypeslib.c_intp(len(X)), c_values.ctypes)
    results = {
        "array call": formula(X),
        "row call": [formula(row[None])[0] for row in X],
        "python": load_python_module(formula.to_python(), tmp_path)["predict"](X),
        "c": c_values,
        "sympy": sympy.lambdify(sympy.symbols("a b"), formula.to_sympy(), "numpy")(*X.T),
    }
    for name, values in results.items():
        np.testing.assert_allclose(values, compute_reference(definition, arguments), rtol=1e-14, err_msg=name)


def test_derivatives_and_bounds_match_python_semantics(definition):
    custom, rows = vgp.operator(definition), X + np.array([0.1, 0.05])
    values = compute_reference(definition, rows)
    for partial, step in zip(custom.partials(np, *rows.T, values), 1e-6 * np.eye(2), strict=True):
        expected = (compute_reference(definition, rows + step) - compute_reference(definition, rows - step)) / 2e-6
        np.testing.assert_allclose(partial, expected, atol=1e-8)
    low, high = compute_bounds(custom, (-3.0, 3.1), (-3.0, 3.1))
    assert -math.inf < low <= values.min() <= values.max() <= high < math.inf


def test_traced_conditions_occur_only_where_a_condition_is_required(definition):
    custom = vgp.operator(definition)
    for program in (trace_function(custom.function, 2), trace_function(custom.partials, 3)):
        steps = enumerate(program.steps, program.input_count)
        conditions = {register for register, step in steps if step.primitive in CONDITIONS}
        for primitive, arguments in (*program.steps, ("return", program.results)):
            for index, argument in enumerate(arguments):
                requires_condition = primitive.startswith("logical") or (primitive, index) == ("where", 0)
                assert (isinstance(argument, int) and argument in conditions) == requires_condition


def test_loss_with_conditions_as_weights_is_scored_and_fitted(backend):
    @vgp.loss
    def asymmetric(xp, prediction, target):
        return (1 + ((prediction > target) + (target > 0))) * xp.square(prediction - target)

    a, y = X.T
    trees = vgp.Population.parse(["a"], ["a", "b"])
    expected = np.mean((1.0 + (a > y) + (y > 0)) * (a - y) ** 2)
    assert vgp.score(trees, X, y, asymmetric, backend=backend)[0] == pytest.approx(expected)
    model = vgp.SymbolicRegressor(loss=asymmetric, generations=2, backend=backend, random_state=0).fit(X, 1.7 * a)
    np.testing.assert_allclose(model.predict(X), 1.7 * a, atol=1e-6)
