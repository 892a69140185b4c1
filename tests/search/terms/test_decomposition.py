"""Each solver of the decomposition stages, without the local search."""

from functools import partial

import numpy as np
import pytest
from terms_context import build_context, format_formulas, make_inputs, parse_formula

import vgp
from vgp.optimization.product_regression import SparseSum
from vgp.search.terms import target_transforms as transforms
from vgp.search.terms.backsolving import Backsolver, NestedSolver
from vgp.search.terms.common_factor import solve_common_factor
from vgp.search.terms.decomposition import BALANCED_SELECTION, DecompositionStage
from vgp.search.terms.factors import FactorSet, Level
from vgp.search.terms.phase_search import solve_sinusoid
from vgp.search.terms.piecewise import solve_piecewise, solve_three_pieces
from vgp.search.terms.polishing import refit_constants, round_constants
from vgp.search.terms.power_law_argument import solve_power_law_argument

POSITIVE, SIGNED = make_inputs(4, 300), make_inputs(4, 300, low=-5)
ROOT_SOLVER = Backsolver(transforms.SQUARE, Level.LAURENT, has_outer_sum=True)
solve_polynomial_pieces = partial(solve_piecewise, level=Level.POLYNOMIAL)


def run_solver(solver, target, X, peels, best="0", **options):
    """Return the context and the roots of a stage that has only `solver`."""
    context = build_context(X, target, **options)
    stage = DecompositionStage("test", (solver,), 1, peels)
    return context, stage.run(np.random.default_rng(0), context, parse_formula(best, X.shape[1]))


def assert_recovered(solver, target, X, peels, **options):
    """Check that the best result is exact on other rows and has at most half as many nodes again as `target`."""
    context, roots = run_solver(solver, target, X, peels, **options)
    roots, losses = round_constants(context, *refit_constants(context, roots))
    found, expected = (parse_formula(text, 4) for text in (*format_formulas(context, roots[[losses.argmin()]]), target))
    X_test = np.random.default_rng(2).uniform(X.min(), X.max(), (100, 4))
    np.testing.assert_allclose(found(X_test), expected(X_test), rtol=1e-6, atol=1e-8)
    assert found.size <= 1.5 * expected.size
    return found


@pytest.mark.parametrize(
    ("transform", "has_denominator", "target"),
    [
        (transforms.IDENTITY, False, "1.7*a*sin(b)**2/cos(0.5) + 0.6*log(c)*exp(d/b)/a"),
        (transforms.IDENTITY, True, "a*sin(b)/(1 + 0.15*c*cos(b))"),
        (transforms.RECIPROCAL, False, "1/(0.3*a*b + 0.2*sin(c))"),
        (transforms.SQUARE, False, "-sqrt(a**2 + 1.3*a*b + 0.7*b*cos(c - d))"),
        (transforms.INVERSE_SQUARE, False, "d/sqrt(a*b + 0.7*b*cos(c))"),
        (transforms.LOG, False, "-2*exp(0.3*a*log(b) - 0.4*c/d)"),
        (transforms.EXP, False, "log(2*a*b + c**2*d)"),
        (transforms.SINE, False, "asin(0.1*a*sin(b) + 0.4*cos(c))"),
        (transforms.TANGENT, False, "atan(0.3*a*b - 1.2/c)"),
    ],
)
def test_the_whole_target_is_backsolved(transform, has_denominator, target):
    assert_recovered(Backsolver(transform, Level.BIVARIATE, has_denominator), target, POSITIVE, peels=False)


@pytest.mark.parametrize(
    ("solver", "target"),
    [
        (Backsolver(transforms.SQUARE, Level.LAURENT), "1.37*d**2 + 0.61*a*d - b*sqrt(a**2 + 2.3*c**2 + 0.4)"),
        (Backsolver(transforms.IDENTITY, Level.LAURENT, True), "2.19*d**2 + (a - 0.3*d)/(b*c + 1.7*a)"),
        (Backsolver(transforms.EXP, Level.UNIVARIATE), "3.71*d + log(a**2*b**2 + 0.8*c**2 + 0.3)"),
        (Backsolver(transforms.EXP, Level.POLYNOMIAL, has_multiplier=True), "d**2 - 0.6*c*log(a**2 + 3*b**2 + 1)"),
        (Backsolver(transforms.FOURTH_POWER, Level.UNIVARIATE), "2.63*d + (a**2*b**2 + 0.8*c**2)**0.25"),
    ],
)
def test_the_remainder_after_peeling_is_backsolved(solver, target):
    assert_recovered(solver, target, SIGNED, peels=True)


@pytest.mark.parametrize(
    "target", ["1.4*sin(9.7*a - 6.2*b + 0.3)", "d*cos(2.9*a + 1.8*b - 3.4*c)", "0.7*d**2 + 2.2*sin(a*b + c - d + 0.4)"]
)
def test_a_sinusoid_in_several_variables_is_found(target):
    assert_recovered(solve_sinusoid, target, SIGNED, peels=True)


def test_a_sum_of_sinusoids_is_found():
    assert_recovered(solve_sinusoid, "1.3*cos(4.7*a - 3.2*b + 0.3) + 0.6*cos(2.1*a + 5.3*c - 1.1)", SIGNED, peels=True)


def test_a_sinusoid_is_found_on_few_rows():
    assert_recovered(solve_sinusoid, "cos(a*b + a - b + 0.4)", SIGNED[:25], peels=False)


@pytest.mark.parametrize(
    ("solver", "target", "peels"),
    [
        (ROOT_SOLVER, "0.4*a + c - sqrt(a**2 + 1.7*b*c + 3*c**2)", False),
        (NestedSolver(transforms.RECIPROCAL, ROOT_SOLVER), "cos(d)/(b + sqrt(a**2 + 0.7*b*c))", False),
        (NestedSolver(transforms.SQUARE, ROOT_SOLVER), "-sqrt(c + sqrt(a**2 + 0.7*b*c))", False),
        (NestedSolver(transforms.EXP, ROOT_SOLVER), "2*d + log(a + sqrt(a**2 + 0.7*b))", True),
    ],
)
def test_a_root_in_a_sum_is_found_inside_another_function(solver, target, peels):
    assert_recovered(solver, target, POSITIVE, peels)


@pytest.mark.parametrize(
    "target",
    [
        "7 + 1.9*sin(a)*cos(b)*log(c)**2*(c + 0.3*b)*sin(d)/cos(d)",
        "-sqrt(2 + 0.7*a**3*b**2*sqrt(c)/d**4)",
    ],
)
def test_a_long_product_is_found_from_its_logarithm(target):
    assert_recovered(solve_common_factor, target, POSITIVE, peels=False)


@pytest.mark.parametrize("target", ["a*b*atan(1.7*c/d**2) + c*a", "b/a + a*sqrt(1 + 0.4*b*c**2/d)/c"])
def test_the_exponents_of_an_argument_are_fitted(target):
    assert_recovered(solve_power_law_argument, target, POSITIVE, peels=True)


def test_sums_of_two_variables_are_multiplied_out():
    context = build_context(POSITIVE, "a")
    factors = FactorSet(context, 1)
    variables, exponents = context.build_trees(context.variables), np.zeros((2, len(factors.roots)), np.float32)
    exponents[0, factors.roots == (variables[:1] - variables[1:2]).roots] = exponents[:, 0] = 1
    total = SparseSum(factors.build_products(exponents), np.array([2.0, 3.0]))  # 2*a*(a - b) + 3*a
    expanded = factors.expand_sums(total)
    assert sorted(expanded.coefficients) == [-2, 2, 3] and not expanded.terms.exponents[:, 2:].any()
    np.testing.assert_allclose(expanded.values, total.values)


@pytest.mark.parametrize("target", ["min(max(1.1*a + 0.4*b - c, -2), 2.5)", "max(max(0.7*a, 1 - b), 0.3*c**2)"])
def test_three_pieces_are_found(target):
    assert_recovered(partial(solve_three_pieces, level=Level.POLYNOMIAL), target, SIGNED, peels=False)


def test_noise_has_no_sinusoid():
    assert not len(run_solver(solve_sinusoid, "0*a", SIGNED, peels=False, noise=1.0)[1])


@pytest.mark.parametrize("target", ["max(1.9*a - 0.6*b + 0.8, 0)", "d**2 + min(0.4*a*b, 1.1*c + 2)"])
def test_a_breakpoint_is_found(target):
    assert_recovered(solve_polynomial_pieces, target, SIGNED, peels=False)


def test_a_breakpoint_is_written_with_abs_if_max_is_not_allowed():
    settings = {"operators": ["+", "-", "*", "abs"]}
    found = assert_recovered(solve_polynomial_pieces, "c + abs(a - 0.7*b + 1)", SIGNED, peels=False, settings=settings)
    assert "abs" in str(found)


def test_a_noisy_quotient_is_fitted_to_the_noise_level():
    solver = Backsolver(transforms.IDENTITY, Level.BIVARIATE, has_denominator=True, selection=BALANCED_SELECTION)
    context, roots = run_solver(solver, "a/(1.4 + cos(b - c))", POSITIVE, peels=False, noise=0.01)
    roots, losses = refit_constants(context, roots)
    assert losses.min() < 1.2 * 0.01**2
    assert context.store.size[roots].min() <= 20


def test_a_function_call_of_the_best_formula_is_a_factor():
    solver, target = Backsolver(transforms.IDENTITY, Level.UNIVARIATE), "(a - 0.3*b*d)*log(cos(0.3*c))"
    assert_recovered(solver, target, POSITIVE, peels=False, best="a*log(cos(0.3*c))")


@pytest.mark.usefixtures("restore_registries")
def test_a_custom_operator_is_a_factor():
    @vgp.operator
    def softsign(xp, x):
        return x / (1 + xp.abs(x) ** 1.7)

    solver, settings = Backsolver(transforms.IDENTITY, Level.BIVARIATE), {"operators": ["+", "*", "softsign"]}
    assert_recovered(solver, "c*softsign(a*b) + 0.3*d", SIGNED, peels=False, settings=settings)


@pytest.mark.parametrize("target", ["0*a", "1e130*a**9", "max(a, 4.9)", "1e-140*a/(b + 9)"])
@pytest.mark.parametrize("shape", [(1, 10), (2, 40)])
def test_every_stage_accepts_degenerate_data(shape, target):
    X = make_inputs(*shape, low=-5).round()
    context = build_context(X, target.replace("b", "ab"[shape[0] - 1]))
    for stage in [stage for stage in vgp.Terms.stages if isinstance(stage, DecompositionStage)][:15]:
        roots = stage.run(np.random.default_rng(0), context, parse_formula("1", shape[0]))
        assert np.isfinite(context.compute_mean_losses(roots)).all()
