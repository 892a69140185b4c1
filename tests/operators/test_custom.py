"""Registration of custom operators and losses."""

import math
import pickle

import numpy as np
import pytest
import sympy

import vgp
from vgp.operators import loss, operator
from vgp.operators.derivatives import get_supported_primitives
from vgp.operators.intervals import UNBOUNDED, compute_bounds
from vgp.operators.tracing import CONDITIONS

pytestmark = pytest.mark.usefixtures("restore_registries")

BINARY_PRIMITIVES = {
    "add",
    "subtract",
    "multiply",
    "divide",
    "pow",
    "minimum",
    "maximum",
    "atan2",
    "hypot",
    "logaddexp",
}
BINARY_PRIMITIVES |= {"copysign", "remainder"}
X = np.random.default_rng(0).uniform(0.2, 0.8, (50, 2))
STEP = 1e-6


def make_definition(primitive):
    def custom(xp, a, b):
        if primitive.startswith("logical"):
            return xp.where(getattr(xp, primitive)(*[a > 0.5, b > 0.5][: 2 - (primitive == "logical_not")]), a, 2.0)
        if primitive in CONDITIONS | {"where"}:
            return xp.where(getattr(xp, primitive.replace("where", "less"))(a, b), a * b, -b)
        return getattr(xp, primitive)(*([a, b] if primitive in BINARY_PRIMITIVES else [a * b + (primitive == "acosh")]))

    return custom


@pytest.mark.parametrize("primitive", sorted(get_supported_primitives()))
def test_every_primitive_has_derivatives_kernels_bounds_and_exports(primitive):
    custom, (a, b) = operator(make_definition(primitive)), X.T
    values = custom.function(np, a, b)
    for partial, (da, db) in zip(custom.partials(np, a, b, values), STEP * np.eye(2), strict=True):
        expected = (custom.function(np, a + da, b + db) - custom.function(np, a - da, b - db)) / (2 * STEP)
        np.testing.assert_allclose(np.broadcast_to(partial, len(X)), expected, rtol=1e-5, atol=1e-8)
    low, high = compute_bounds(custom, (0.2, 0.8), (0.2, 0.8))
    assert (low, high) != UNBOUNDED and low <= values.min() and values.max() <= high
    trees = vgp.Population.parse(["custom(a, b)"], ["a", "b"])
    for backend in ("numpy", "numba"):
        np.testing.assert_allclose(vgp.evaluate(trees, X, backend=backend)[0], values, rtol=1e-13)
    exported = trees[0].to_sympy().subs(dict(zip(sympy.symbols("a b"), X[0], strict=True)))
    assert float(exported) == pytest.approx(values[0])
    assert "predict_row" in trees[0].to_c() and "predict" in trees[0].to_python() and trees[0].to_latex()


def test_default_search_fits_constants_inside_custom_operator(backend):
    @operator
    def soft_step(xp, a):
        return xp.where(a > 0, 1 - 0.5 * 2.0**-a, 0.5 * xp.exp(xp.clip(a, min=-700.0) * math.log(2)))

    x = np.linspace(-3, 3, 100)
    y = 3.3 * soft_step.function(np, 1.7 * x)
    model = vgp.SymbolicRegressor(operators=["+", "*", soft_step], generations=6, backend=backend, random_state=0)
    np.testing.assert_allclose(model.fit(x[:, None], y).predict(x[:, None]), y, rtol=1e-6)


def test_redefinition_affects_only_new_formulas():
    def register_scaling(factor):
        def scale(xp, a):
            return factor * a

        return operator(scale)

    first, old = register_scaling(2), vgp.Expression.parse("scale(x)")
    assert register_scaling(2) is first
    register_scaling(3)
    assert (old([[1.0]]), vgp.Expression.parse("scale(x)")([[1.0]])) == (2, 3)
    with pytest.raises(vgp.InputError, match="redefined"):
        pickle.dumps(old)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda xp, a: np.sin(a), "functions of xp"),
        (lambda xp, a: math.sin(a), "functions of xp"),
        (lambda xp, a: a if a > 0 else -a, "xp.where"),
        (lambda xp, a: a - xp.mean(a), "calls xp.mean"),
        (lambda xp, a: xp.sin(a, a), "cannot be used"),
        (lambda xp, a: a > 0, "must return numbers"),
        (lambda xp, a: (a > 0) * (a < 1), "must return numbers"),
        (lambda xp, a: xp.where((a > 0) & a < 1, a, 0), "must be conditions"),
        (lambda xp, a: xp.where((a > 0) | 2, a, 0), "must be conditions"),
        (lambda xp, a: a * ~a, "must be conditions"),
        (lambda xp, a: a * xp.logical_and(a > 0, a < 2, a != 1), "takes 2 argument"),
        (lambda xp, a: (a, a), "one value"),
        (lambda xp, a: 3, "depends on its arguments"),
        (lambda xp, a: None, "cannot be used"),
        (lambda xp, a: xp.log(-xp.abs(a)), "not finite"),
    ],
)
def test_invalid_definition_is_rejected_at_registration(body, message):
    def invalid(xp, a):
        return body(xp, a)

    with pytest.raises(vgp.InputError, match=message):
        operator(invalid)
    with pytest.raises(vgp.InputError, match="Unknown operator"):
        vgp.Expression.parse("invalid(x)")


def test_invalid_names_signatures_and_losses_are_rejected():
    def sin(xp, a):
        return a

    def mse(xp, prediction, target):
        return prediction

    def zero_one(xp, prediction, target):
        return xp.where(prediction == target, 0.0, 1.0)

    def negative_error(xp, prediction, target):
        return -xp.abs(prediction - target)

    def ternary(xp, a, b, c):
        return a

    for register, function, message in [
        (operator, sin, "built-in"),
        (operator, lambda xp, a: a, "def"),
        (operator, ternary, "one or two arguments"),
        (loss, mse, "built-in"),
        (loss, ternary, "must take xp, prediction and target"),
        (loss, zero_one, "constant derivative"),
        (loss, negative_error, "lowest"),
    ]:
        with pytest.raises(vgp.InputError, match=message):
            register(function)
