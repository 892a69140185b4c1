"""Constraints, units and guesses."""

import numpy as np
import pint
import pytest
from random_trees import make_population, make_tree_generator

import vgp
from vgp.expressions.postfix import fold_tree, get_constants, replace_constants
from vgp.search.prior.constraints import ConstraintChecker

X = np.random.default_rng(0).uniform(1, 3, (150, 3))
A, B, C = X.T
ALGORITHMS = {"terms": "terms", "gp": vgp.GP(population=400), "gpa_es": vgp.GPAES(population=24, es_cycles=10)}
CONSTRAINTS = vgp.Constraints(
    costs={"sin": 3, "/": 2},
    forbid_inside={"sin": ["sin", "cos"], "exp": ["*"]},
    arguments={"cos": 3, "**": (None, "constant")},
    max_depth=5,
)


def fit_model(algorithm, y, generations=6, X=X, **options):
    model = vgp.SymbolicRegressor(ALGORITHMS[algorithm], generations=generations, random_state=0, **options)
    return model.fit(X, y)


def compute_complexity(formula):
    return sum({"sin": 3, "div": 2}.get(getattr(node, "name", ""), 1) for node in formula.nodes)


def satisfies_constraints(formula, max_size):
    """Check CONSTRAINTS with a reference implementation on lists of node names."""
    violations = []

    def check_operation(operator, *arguments):
        descendants = {name for argument in arguments for name in argument}
        violations.append(descendants & {"sin": {"sin", "cos"}, "exp": {"mul"}}.get(operator.name, set()))
        violations.append(operator.name == "cos" and len(arguments[0]) > 3)
        violations.append(operator.name == "pow" and arguments[1] != ["constant"])
        return [*(name for argument in arguments for name in argument), operator.name]

    fold_tree(formula.nodes, lambda _: ["variable"], lambda _: ["constant"], check_operation)
    return not any(violations) and formula.depth <= 5 and compute_complexity(formula) <= max_size


def test_checker_matches_reference_as_store_grows():
    checker, generator, expected = ConstraintChecker(CONSTRAINTS, 14), make_tree_generator(0), []
    for _ in range(3):
        trees = make_population(generator, 300)
        expected += [satisfies_constraints(tree, 14) for tree in trees]
        assert checker.check_trees(trees.store, trees.roots).tolist() == expected[-300:]
    assert 0.1 < np.mean(expected) < 0.9


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_front_satisfies_constraints(algorithm):
    y, operators = np.sin(2 * np.sin(A)) + B**C + np.exp(A * B / 4), ["+", "*", "/", "**", "sin", "cos", "exp"]
    model = fit_model(algorithm, y, 12, operators=operators, max_size=25, constraints=CONSTRAINTS)
    assert len(model.front_) > 2 and all(satisfies_constraints(formula, 25) for formula in model.front_)
    assert (np.diff([compute_complexity(formula) for formula in model.front_]) > 0).all() and (
        np.diff(model.losses_) < 0
    ).all()
    assert not all(
        satisfies_constraints(formula, 25)
        for formula in fit_model(algorithm, y, 30, operators=operators, max_size=25).front_
    )


@pytest.mark.parametrize(("depth", "y"), [(0, A), (1, A * B), (2, 2.5 * A * B), (2, 2 * A + 1)])
def test_formula_at_max_depth_is_recovered(depth, y):
    model = fit_model("terms", y, constraints=vgp.Constraints(max_depth=depth))
    assert max(formula.depth for formula in model.front_) <= depth
    np.testing.assert_allclose(model.predict(X), y)


def test_high_cost_operator_is_avoided():
    model = fit_model(
        "terms", A**2 * B, operators=["+", "*", "square"], constraints=vgp.Constraints(costs={"square": 9})
    )
    assert "**" not in str(model.expression_)
    np.testing.assert_allclose(model.predict(X), A**2 * B)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_front_is_invariant_under_unit_conversion(algorithm, strict):
    """Rescale the meter and the second, and convert each constant by its reported unit."""
    units, registry = vgp.Units(["m/s", "s", "m/s^2"], "m", strict), pint.UnitRegistry()
    y = A * B * np.tanh(B * C / A) + np.sin(A) + np.random.default_rng(0).normal(0, 0.01, len(X))
    model = fit_model(algorithm, y, units=units)

    def get_conversion_factor(unit):
        powers = dict(registry.Quantity(1, unit).unit_items())
        return 4.0 ** powers.get("meter", 0) * 0.5 ** powers.get("second", 0)

    assert len(model.front_) > 1
    for index, formula in enumerate(model.front_):
        constant_units = [constant.unit for constant in model.choose(index).constants_.values()]
        assert not (strict and any(constant_units))
        converted = replace_constants(
            formula.nodes, get_constants(formula.nodes) * [*map(get_conversion_factor, constant_units)]
        )
        values = vgp.Expression(converted, formula.names)(X * [*map(get_conversion_factor, units.inputs)])
        np.testing.assert_allclose(values, 4 * formula(X), rtol=0.01, atol=0.01)  # reported exponents are rounded


def test_six_variable_formula_is_recovered_in_four_generations(backend):
    inputs = np.random.default_rng(0).uniform(1, 2, (100, 6))
    force, length, area, modulus, speed, density = inputs.T
    y = force * length / (area * modulus) * np.exp(-density * speed**2 / modulus)
    units = vgp.Units(["N", "m", "m^2", "Pa", "m/s", "kg/m^3"], "m", strict=True)
    assert fit_model("terms", y, 4, inputs, units=units, backend=backend).losses_[-1] < 1e-20


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_guess_is_fitted_and_retained(algorithm):
    y = 1.7 * np.sin(2.2 * np.sin(A * B)) / C
    model = fit_model(algorithm, y, 1, guesses=["x0 + 1", "a*sin(b*sin(x0*x1))/x2"])
    np.testing.assert_allclose(model.predict(X), y, atol=1e-6)


def test_search_extends_a_guess():
    y = 1.7 * np.sin(5.2 * np.sin(A * B)) + 0.3 * C**2
    assert (
        fit_model("terms", y, guesses=["sin(5*sin(x0*x1))"]).losses_[-1]
        < 1e-12
        < 1e-4
        < fit_model("terms", y).losses_[-1]
    )


def test_prior_knowledge_survives_saving_and_warm_start(tmp_path):
    options = {"units": vgp.Units(["m", "m", "s"], "m/s"), "constraints": CONSTRAINTS, "guesses": ["k*x0/x2"]}
    y = A / C + np.sin(B)
    model = fit_model("terms", y, 3, warm_start=True, **options).set_params(generations=6).fit(X, y)
    assert model.model_ == fit_model("terms", y, **options).model_
    model.save(tmp_path / "model.json")
    loaded = vgp.load(tmp_path / "model.json")
    assert loaded.constants_ == model.constants_ and loaded.units == model.units
    assert loaded.fit(X, y).front_ == model.front_


def test_exact_formula_in_groups_has_no_removable_singularity():
    inputs = np.random.default_rng(0).uniform(1, 3, (200, 3))
    v, t, a = inputs.T
    model = fit_model(
        "terms", v * t + 0.5 * a * t**2, 30, inputs, units=vgp.Units(["m/s", "s", "m/s^2"], "m", strict=True)
    )
    np.testing.assert_allclose(model.predict([[9.0, 1.0, 0.0]]), 9)


def test_zero_time_limit_returns_consistent_formula():
    model = fit_model("terms", A * B, time_limit=0, units=vgp.Units(["m/s", "s", "1"], "m", strict=True))
    np.testing.assert_allclose(model.predict(X), A * B)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"constraints": {"max_depth": 3}}, "must be a vgp.Constraints"),
        ({"constraints": vgp.Constraints(costs={"sine": 2})}, "Unknown operator 'sine'"),
        ({"constraints": vgp.Constraints(costs={"sin": 0})}, "cost of sin"),
        ({"constraints": vgp.Constraints(arguments={"sin": (1, 2)})}, "takes 1 argument"),
        ({"units": vgp.Units({"x0": "m"}, "m")}, "no unit for x1, x2"),
        ({"units": vgp.Units(["m", "m", "meeter"], "m")}, "Cannot parse the unit 'meeter'"),
        ({"units": vgp.Units(["m", "m", "m"])}, "units.target is required"),
        ({"units": vgp.Units(["m", "m", "m"], "s", strict=True)}, "Set strict=False"),
        ({"units": vgp.Units(["m", "m", "degC"], "m", strict=True)}, "has an offset"),
        ({"units": vgp.Units(["m", "m", "s"], "m"), "form": "x0 + a*sin(x2)"}, "is inconsistent with the units"),
        ({"guesses": "x0"}, "must be a list"),
        ({"guesses": ["sin(sin(x0))"], "constraints": CONSTRAINTS}, "violates the constraints"),
        ({"guesses": ["sin(x0)"], "operators": ["+", "*"]}, "sin"),
        ({"guesses": ["log(-x0)"]}, "finite loss"),
    ],
)
def test_invalid_input_raises_input_error(options, message):
    with pytest.raises(vgp.InputError, match=message):
        fit_model("terms", A, **options)
