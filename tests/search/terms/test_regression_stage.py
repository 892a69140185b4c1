"""Each kind of regression stage, each transform and the dictionaries, without the local search."""

from itertools import product
from unittest.mock import Mock

import numpy as np
import pytest
from terms_context import build_context, format_formulas, insert_formulas, make_inputs, parse_formula

import vgp
from vgp import Terms
from vgp.expressions.population import TreeBuilder
from vgp.operators import OPERATORS
from vgp.search.terms import target_transforms
from vgp.search.terms.dictionary import DictionarySize, TermDictionary, enumerate_monomials, enumerate_products
from vgp.search.terms.polishing import refit_constants
from vgp.search.terms.regression_stage import RegressionStage
from vgp.search.terms.stage_sample import select_columns
from vgp.search.terms.variable_reduction import find_variable_reduction

STAGES = [stage for stage in Terms.stages if isinstance(stage, RegressionStage)]
# One formula for each (stage name, transform name, whether monomials have function factors) in the schedule.
FORMULAS = {
    ("power_law", "log_magnitude", False): "-2.7*a**1.3/b**0.4",
    ("product", "log_magnitude", False): "a**1.3*(exp(0.7*b/c) - 1)",
    ("product", "log_magnitude", True): "a**1.3*exp(0.7*b*sin(c))",
    ("sum", "identity", False): "1.7*a*b - 0.3*c**2/a + 2.1/b",
    ("rational", "identity", False): "a/(1 + 0.4*b*c)",
    ("rational", "log", False): "exp(1.3*a/(1 + 0.4*b))",
    ("implicit", "identity", False): "(a*b + 1.3*c + 0.7*a + 2)/(b*c + 0.4*a + 1.9*b + 1)",
    ("implicit", "square", False): "sqrt((a + 1.3*c + 2)/(0.4*a + 1.9*b + 1))",
    ("implicit", "log", False): "exp((a + 1.3*c)/(0.4*a + 1.9*b + 1))",
    ("nonlinear", "identity", False): "5*exp(-1.3*a) + 2*exp(-0.12*a)",
    ("quadratic_base", "identity", False): "3*cos(1.7*a/b) + c**2 + 2*a",
    ("localized", "identity", False): "5*exp(-40*(a - 2.1)**2) + 3*exp(-9*(a - 3.7)**2) + 0.2*a",
}


def get_stage_key(stage):
    return stage.name, stage.transform.name, stage.size.function_count > 0


def find_stage(*key):
    return next(stage for stage in STAGES if get_stage_key(stage) == key)


def compute_stage_error(stage, target, column_count=3, best="1", **settings):
    """Return the smallest unexplained variance among the refitted results of `stage`."""
    context = build_context(make_inputs(column_count), target, settings=settings)
    roots = stage.run(np.random.default_rng(0), context, parse_formula(best, column_count))
    return context.description_length.compute_unexplained_variance(
        refit_constants(context, roots)[1].min(initial=np.inf)
    )


def test_every_kind_of_stage_in_the_schedule_has_a_formula():
    assert set(map(get_stage_key, STAGES)) == set(FORMULAS)


@pytest.mark.parametrize(("key", "target"), FORMULAS.items())
def test_a_stage_recovers_a_formula_of_its_class(key, target):
    assert compute_stage_error(find_stage(*key), target) < 1e-20


@pytest.mark.parametrize("target", ["1/((a - 2.3)**2 + 0.01)", "tanh(9*(a - 3.1)) + 0.2*a", "abs(a - 2.3) + 0.2*a"])
def test_every_localized_basis_function_is_recovered(target):
    assert compute_stage_error(find_stage("localized", "identity", False), target, 1) < 1e-20


def test_a_stage_runs_on_the_reduced_variables():
    target, stage = "d*e/(1 + 0.3*(a*b/c)**2)", find_stage("rational", "identity", False)
    assert any(each.reduces_variables for each in STAGES)
    assert compute_stage_error(stage, target, 5, best=target) > 1e-6
    assert compute_stage_error(stage._replace(reduces_variables=True), target, 5, best=target) < 1e-20


@pytest.mark.parametrize("is_fully_relative", [True, False])
def test_targets_below_the_residuals_keep_their_weight_only_if_fully_relative(is_fully_relative):
    context, solve = build_context(make_inputs(1), "exp(-8*a)"), Mock(return_value=[])
    stage = next(each for each in STAGES if each.is_fully_relative == is_fully_relative)
    stage._replace(solve=solve).run(np.random.default_rng(0), context, parse_formula("1e-6", 1))
    weights = solve.call_args.args[0].objective.weights
    assert (weights.min() / weights.max() > 0.99) == is_fully_relative


@pytest.mark.usefixtures("restore_registries")
@pytest.mark.parametrize(
    ("name", "transform", "target"),
    [
        ("product", "log_magnitude", "a**1.3*softsign(0.7*b/c)"),
        ("quadratic_base", "identity", "3*softsign(0.2*a*b) + c**2"),
    ],
)
def test_a_custom_operator_joins_the_regression_stages(name, transform, target):
    @vgp.operator
    def softsign(xp, x):
        return x / (1 + xp.abs(x) ** 1.7)

    operators = ["+", "*", "/", "**", "softsign"]
    assert compute_stage_error(find_stage(name, transform, False), target, operators=operators) < 1e-20


@pytest.mark.parametrize(
    ("key", "target", "shape"),
    [
        (("implicit", "square", False), "a - 3", (3, 200)),
        (("localized", "identity", False), "a", (4, 200)),
        (("sum", "identity", False), "a", (1, 3)),
    ],
)
def test_a_stage_is_not_applicable_outside_its_domain(key, target, shape):
    context = build_context(make_inputs(*shape), target)
    assert find_stage(*key).run(np.random.default_rng(0), context, parse_formula("1", shape[0])) is None


@pytest.mark.parametrize(
    "name", ["IDENTITY", "LOG", "EXP", "RECIPROCAL", "SQUARE", "INVERSE_SQUARE", "FOURTH_POWER", "SINE", "TANGENT"]
)
def test_a_transform_is_inverted_and_weights_relative_errors(name):
    transform = getattr(target_transforms, name)
    y, weights = np.linspace(0.1, 0.9, 9), np.full(9, 1 / 9)
    context = build_context(transform.forward(y)[:, None], "a")
    inverse = transform.invert_formulas(TreeBuilder(context.store, OPERATORS.values(), context.variables))
    np.testing.assert_allclose(context.compute_host_values(inverse.roots)[0], y)
    np.testing.assert_allclose(
        1e-7 / (transform.forward(y + 1e-7) - transform.forward(y)), transform.inverse_derivative(y), rtol=1e-4
    )
    objective = transform.build_objective(y, weights, np.zeros(9))
    weighted_errors = objective.weights * (transform.forward(y * (1 + 1e-6)) - objective.target) ** 2
    np.testing.assert_allclose(weighted_errors, weighted_errors[0], rtol=1e-4)


@pytest.mark.parametrize(
    "target", ["x17*x31*x44", "x17/x31 + sin(2*x44)", "sqrt(x17**2 + x31**2)*x44", "x17**3*x31**2*abs(x44)**0.05"]
)
def test_the_relevant_columns_are_selected_among_fifty(target):
    context = build_context(make_inputs(50, 500, low=-3, high=3), target)
    columns = select_columns(context, parse_formula("0.1*x8", 50), -context.objective.target)
    assert {8, 17, 31, 44} < set(columns.tolist())
    assert len(columns) == 6


def test_products_are_the_cheapest_of_all_combinations():
    context, rng = build_context(make_inputs(3), "a"), np.random.default_rng(0)
    groups = [TermDictionary(insert_formulas(context, x, f"sin({x})", f"exp({x})"), rng.random(3)) for x in "abc"]
    options = [[(0, 1), *zip(group.costs, context.compute_host_values(group.roots), strict=True)] for group in groups]
    expected = sorted(
        ((a[0] + b[0] + c[0], a[1] * b[1] * c[1]) for a, b, c in product(*options)), key=lambda each: each[0]
    )
    products = enumerate_products(context, groups, 20)
    np.testing.assert_allclose(products.costs, [cost for cost, _ in expected[1:21]])
    np.testing.assert_allclose(context.compute_host_values(products.roots), [values for _, values in expected[1:21]])


def test_monomials_are_finite_on_the_rows():
    context = build_context(make_inputs(2, low=-1), "a")
    monomials = enumerate_monomials(context, DictionarySize(200, 1))
    assert len(monomials.roots) == 200
    assert np.isfinite(context.compute_host_values(monomials.roots)).all()
    assert "abs(a)" in format_formulas(context, monomials.roots)


def test_elasticities_identify_factors_and_groups():
    X, formula = make_inputs(5), parse_formula("a**2*(b/c**2 + 3)*exp(d)/sqrt(e)", 5)
    factor, groups = find_variable_reduction(formula, X, np.arange(5))
    values = [type(formula)(tree, formula.names)(X) for tree in (factor, *groups)]
    a, b, c, d, e = X.T
    np.testing.assert_allclose(values, [a**2 / np.sqrt(e), b / c**2, d])


def test_variables_that_enter_as_a_difference_are_grouped():
    X, formula = make_inputs(4), parse_formula("a*cos(0.3*d*(b - c))", 4)
    factor, groups = find_variable_reduction(formula, X, np.arange(4))
    values = [type(formula)(tree, formula.names)(X) for tree in (factor, *groups)]
    a, b, c, d = X.T
    np.testing.assert_allclose(values, [a, d * (b - c)])
