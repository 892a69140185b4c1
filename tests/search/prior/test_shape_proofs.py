"""Interval proofs of shape conditions, against dense sampling."""

import numpy as np
import pytest

import vgp
from vgp.expressions import Expression
from vgp.search.prior.shape_proofs import ShapeCondition, find_counterexample
from vgp.search.prior.shapes import FINITE

NAMES = "x", "z"
POSITIVE = ShapeCondition("positive", 1.0, 0.0)
INCREASING, DECREASING = (ShapeCondition("monotonic", sign, 0.0, 1) for sign in (1.0, -1.0))
CONVEX, CONCAVE = (ShapeCondition("curvature", sign, 0.0, 2) for sign in (1.0, -1.0))
DOMAIN = [(0.0, 10.0), (1.0, 3.0)]


def has_proof(text, condition):
    return find_counterexample(Expression.parse(text, NAMES).nodes, condition, DOMAIN) is None


@pytest.mark.parametrize(
    ("text", "condition"),
    [
        ("x*x - 2*x + 1.01", POSITIVE),
        ("1/(x*x - x + 1)", FINITE),
        ("1 - exp(-x*z)", POSITIVE),
        ("z", INCREASING),
        ("sqrt(x)", INCREASING),
        ("sqrt(x)", CONCAVE),
        ("x + 0.9*sin(x)", INCREASING),
        ("5*x*z/(0.001 + x)", INCREASING),
        ("5*x*z/(0.001*z + 2*x)", CONCAVE),
        ("x**4/(0.01 + x**4)", INCREASING),
        ("x**0.7/(2 + x**0.7)", INCREASING),
        ("abs(x - 4)", CONVEX),
        ("min(x, 4)", CONCAVE),
        ("pdiv(z, x + 1)", DECREASING),
    ],
)
def test_true_condition_is_proven(text, condition):
    assert has_proof(text, condition)


@pytest.mark.parametrize(
    ("text", "condition"),
    [
        ("1 - 2*exp(-1e8*(x - 3.14159)**2)", POSITIVE),
        ("x + 1e-9/(x - 3.14159)", FINITE),
        ("log(x)", FINITE),
        ("x + 1/0", FINITE),
        ("x - 0.001*tanh(1e5*(x - 3.14159))", INCREASING),
        ("x*(z - 1.001)", INCREASING),
        ("x/(x + z - 3.5)", INCREASING),
        ("abs(x - 4) - x**2", CONCAVE),  # only the kink is convex
        ("x**2 + min(x, 4)", CONVEX),
    ],
)
def test_violation_between_any_samples_has_no_proof(text, condition):
    assert not has_proof(text, condition)


@pytest.mark.usefixtures("restore_registries")
def test_jump_of_a_custom_operator_counts_as_a_slope():
    @vgp.operator
    def round_down(xp, a):
        return xp.floor(a)

    @vgp.operator
    def wrap_at_five(xp, a):
        return xp.where(a > 5, a - 5, a)

    assert has_proof("round_down(x)", INCREASING)
    assert not has_proof("x - round_down(x)", INCREASING)
    assert not has_proof("wrap_at_five(x)", INCREASING)
    assert has_proof("wrap_at_five(x + 6)", INCREASING)


def test_proofs_of_random_formulas_agree_with_a_dense_grid():
    rng, proof_count = np.random.default_rng(0), 0
    patterns = [
        "({} + {})",
        "({} - {})",
        "({}*{})",
        "({}/{})",
        "max({}, {})",
        "sin({})",
        "tanh({})",
        "sqrt({})",
        "({})**2",
    ]
    patterns += ["abs({})", "({0}/(2 + {0}))", "exp(-{})"]
    grid = np.stack(np.meshgrid(np.linspace(*DOMAIN[0], 201), np.linspace(*DOMAIN[1], 9)), axis=-1)

    def draw_formula(depth):
        if not depth:
            return rng.choice(["x", "x", "z", f"{rng.uniform(0.1, 4):.2f}"])
        return rng.choice(patterns).format(draw_formula(depth - 1), draw_formula(rng.integers(depth)))

    for _ in range(60):
        if not has_proof(text := draw_formula(3), FINITE):
            continue
        values = Expression.parse(text, NAMES)(grid.reshape(-1, 2)).reshape(grid.shape[:2])
        assert np.isfinite(values).all(), text
        for condition in POSITIVE, INCREASING, DECREASING, CONVEX, CONCAVE:
            if has_proof(text, condition):
                proof_count += 1
                assert (condition.sign * np.diff(values, condition.order)).min() >= -1e-12 * np.abs(values).max(), text
    assert proof_count > 60
