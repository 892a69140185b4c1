"""Shape constraints and bounds on constants, from the estimators and the command line."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy
from command_line import read_result

import vgp
from vgp import Constraints, InputError
from vgp.expressions.templates import FormulaTemplate
from vgp.search.terms.shape_fitting import _solve_least_distance

SATURATING = Constraints(
    monotonic={"x0": "increasing"}, curvature={"x0": "concave"}, output_range=(0, None), domain={"x0": (0, 30)}
)


def make_dataset(row_count=40):
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 5, (row_count, 2))
    return X, X[:, 1] * X[:, 0] / (1 + X[:, 0]) + rng.normal(0, 0.1, row_count)


def evaluate_on_grid(formula, X, low=0, high=30):
    """Return the values with x0 along the last axis."""
    grid = np.meshgrid(np.linspace(low, high, 301), np.linspace(X[:, 1].min(), X[:, 1].max(), 11))
    return formula(np.stack(grid, axis=-1).reshape(-1, 2)).reshape(11, -1)


def is_saturating(formula, X):
    values = evaluate_on_grid(formula, X)
    return values.min() >= 0 and np.diff(values).min() >= -1e-12 and np.diff(values, 2).max() <= 1e-12


@pytest.mark.parametrize(
    "options",
    [
        {"generations": 8},
        {"generations": 3, "loss": "mae"},
        {"generations": 4, "units": vgp.Units({"x0": "s", "x1": "m"}, "m")},
        {"generations": 5, "algorithm": vgp.GP(population=100, linear_scaling=True)},
        {"generations": 2, "algorithm": "gpa_es"},
    ],
    ids=["terms", "mae", "units", "gp", "gpa_es"],
)
def test_every_member_of_the_front_has_the_shape(options):
    X, y = make_dataset()
    model = vgp.SymbolicRegressor(constraints=SATURATING, random_state=0, **options).fit(X, y)
    assert all(is_saturating(formula, X) for formula in model.front_)
    assert model.score(X, y) > 0.6


def test_front_without_constraints_lacks_the_shape():
    X, y = make_dataset()
    model = vgp.SymbolicRegressor(generations=8, random_state=0).fit(X, y)
    assert not all(is_saturating(formula, X) for formula in model.front_)


def test_shapes_hold_on_every_backend(backend):
    X, y = make_dataset()
    model = vgp.SymbolicRegressor(constraints=SATURATING, generations=1, backend=backend, random_state=0).fit(X, y)
    assert len(model.front_) > 1
    assert all(is_saturating(formula, X) for formula in model.front_)


@pytest.mark.parametrize("operators", [None, ["+", "*"]])
@pytest.mark.parametrize("scale", [1.0, 1e200])
def test_formula_is_clipped_only_with_an_allowed_operator(operators, scale):
    X = np.random.default_rng(0).uniform(0, 1, (60, 2))
    X[:, 1] = X[:, 0] + 0.1 * X[:, 1]
    y, constraints = scale * (2 + 9 * (X[:, 1] - X[:, 0])), Constraints(output_range=(scale, None))
    model = vgp.SymbolicRegressor(constraints=constraints, operators=operators, generations=2, random_state=0).fit(X, y)
    assert ("max" in str(model.expression_)) == (operators is None)
    assert np.allclose(model.predict(X), y) == (operators is None)
    assert all(
        evaluate_on_grid(each, X, X[:, 0].min(), X[:, 0].max()).min() >= scale * (1 - 1e-15) for each in model.front_
    )


def test_exact_formula_within_the_range_is_recovered_unclipped():
    X, _ = make_dataset()
    constraints = Constraints(monotonic={"x1": "decreasing"}, output_range=(0, 100))
    model = vgp.SymbolicRegressor(constraints=constraints, random_state=0).fit(X, 2.5 * X[:, 0] / X[:, 1])
    assert str(model.expression_) == "2.5*x0/x1"


def test_warm_start_equals_one_fit_and_the_model_survives_saving(tmp_path):
    X, y = make_dataset()
    constraints = Constraints(monotonic={"x0": "increasing"}, output_range=(0, np.inf), domain={"x0": (0, None)})
    expected = vgp.SymbolicRegressor(constraints=constraints, generations=4, random_state=0).fit(X, y)
    model = vgp.SymbolicRegressor(constraints=constraints, generations=2, warm_start=True, random_state=0).fit(X, y)
    model.set_params(generations=4).fit(X, y).save(tmp_path / "model.json")
    loaded = vgp.load(tmp_path / "model.json")
    assert list(loaded.front_) == list(expected.front_)
    assert list(loaded.set_params(warm_start=False, random_state=0).fit(X, y).front_) == list(expected.front_)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"monotonic": {"age": "increasing"}}, "names 'age', but the columns are"),
        ({"monotonic": {"x0": "up"}}, "'increasing' or 'decreasing', not 'up'"),
        ({"curvature": ["x0"]}, "must map column names"),
        ({"output_range": (2, 1)}, "output_range is contradictory"),
        ({"output_range": 0}, "must be a pair"),
        ({"domain": {"x0": (9, None)}}, r"domain\['x0'\] is contradictory"),
        ({"domain": {"x0": (0, np.inf)}}, "must be finite"),
        ({"monotonic": {"x0": "increasing", "x1": "decreasing"}}, r"data contradict constraints.monotonic\['x1'\]"),
        ({"output_range": (None, 0.5)}, r"data contradict constraints.output_range\[1\]"),
    ],
)
def test_invalid_or_contradictory_constraints_are_rejected(fields, message):
    with pytest.raises(InputError, match=message):
        vgp.SymbolicRegressor(constraints=Constraints(**fields), generations=1, random_state=0).fit(*make_dataset())


def test_gross_error_is_no_contradiction():
    X, y = make_dataset()
    y[X[:, 0].argmin()] = 9999
    constraints = Constraints(monotonic={"x0": "increasing"})
    model = vgp.SymbolicRegressor(constraints=constraints, generations=1, random_state=0).fit(X, y)
    assert model.outliers_.tolist() == [y.argmax()]


def test_dynamics_rejects_shapes():
    t = np.linspace(0, 3, 40)
    with pytest.raises(InputError, match="Only regression and classification"):
        vgp.SymbolicDynamics(constraints=Constraints(output_range=(0, 1))).fit(np.exp(-t)[:, None], t)


def test_classifier_takes_constraints_and_guesses(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 5, (300, 2))
    y = rng.random(300) < scipy.special.expit(2 * X[:, 0] + 3 * np.sin(2 * X[:, 0]) - 6)
    constraints = Constraints(monotonic={"x0": "increasing"}, output_range=(0.01, 0.95))
    model = vgp.SymbolicClassifier(constraints=constraints, guesses=["a*x0**3 + b"], generations=4, random_state=0)
    model.fit(X, y).save(tmp_path / "model.json")
    assert model.score(X, y) > 0.8
    assert vgp.load(tmp_path / "model.json").constraints.monotonic == constraints.monotonic
    for formula in model.front_:
        probabilities = scipy.special.expit(evaluate_on_grid(formula, X, X[:, 0].min(), X[:, 0].max()))
        assert np.diff(probabilities).min() >= 0
        assert 0.01 - 1e-12 <= probabilities.min() <= probabilities.max() <= 0.95 + 1e-12
    with pytest.raises(InputError, match="need two classes"):
        model.fit(X, np.arange(300) % 3)
    guessed = vgp.SymbolicClassifier(guesses=["a*x0 + b*sin(2*x0) + c"], generations=0, random_state=0).fit(X, y)
    assert "sin(2*x0)" in str(guessed.expression_)


def test_command_line_constrains_the_refitted_model(run_cli, tmp_path):
    X, y = make_dataset(120)
    pd.DataFrame({"dose [mg]": X[:, 0], "no": X[:, 1], "y": y}).to_csv(tmp_path / "data.csv", index=False)
    run = run_cli(
        *("data=data.csv", "generations=4", "report=false", "hydra.run.dir=run", "constraints.output_range=[0,null]"),
        *("constraints.monotonic={dose [mg]: increasing, no: increasing}", "constraints.curvature={dose [mg]:concave}"),
        "constraints.domain={dose [mg]: [0, 3e1]}",
    )
    assert not run.error
    assert read_result(tmp_path / "run")["test"]["r2"] > 0.9
    assert all(is_saturating(formula, X) for formula in vgp.load(tmp_path / "run/model.json").front_)
    assert json.loads((tmp_path / "run/model.json").read_bytes())["settings"]["constraints"]["output_range"] == [
        0,
        None,
    ]


def test_least_distance_solution_matches_slsqp():
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(30, 4))
    bounds = matrix @ rng.normal(size=4) - rng.random(30)
    inequalities = scipy.optimize.LinearConstraint(matrix, bounds)
    expected = scipy.optimize.minimize(lambda x: x @ x, np.zeros(4), constraints=inequalities, tol=1e-12).x
    np.testing.assert_allclose(_solve_least_distance(matrix, bounds), expected, atol=1e-6)
    assert np.isnan(_solve_least_distance(np.array([[1.0], [-1.0]]), np.ones(2))).all()


@pytest.mark.parametrize(
    ("clauses", "low", "high"),
    [
        ("K=0.1; 0 < K < 10", [-np.inf, 0, -np.inf], [np.inf, 10, np.inf]),
        ("K >= 2", [-np.inf, 2, -np.inf], [np.inf] * 3),
        ("V < 150; b > 0", [-np.inf, -np.inf, 0], [150, np.inf, np.inf]),
        ("0.5 > K; 220 < V < 230; -1 < b < 1", [220, -np.inf, -1], [230, 0.5, 1]),
    ],
)
def test_bounded_form_matches_scipy(clauses, low, high):
    x = np.linspace(0.1, 5, 30)
    y = 200 * x / (0.8 + x) - 5 + np.random.default_rng(0).normal(0, 1, 30)
    start = np.clip([200, 0.8, -5], low, high)
    expected = scipy.optimize.curve_fit(lambda x, V, K, b: V * x / (K + x) + b, x, y, start, bounds=(low, high))[0]
    model = vgp.SymbolicRegressor(form=f"V*x0/(K + x0) + b; {clauses}", loss="mse", random_state=0).fit(x[:, None], y)
    values = np.array([constant.value for constant in model.constants_.values()])
    np.testing.assert_allclose(values, expected, rtol=1e-4, atol=1e-4)
    assert ((low <= values) & (values <= high)).all()


@pytest.mark.parametrize(
    ("clauses", "message"),
    [
        ("a > 2; a < 1", "bounds of 'a' are contradictory"),
        ("a=5; 0 < a < 1", "outside its bounds"),
        ("a < b", "A bound must be written like"),
        ("0 < a > 1", "A bound must be written like"),
        ("a < nan", "A bound must be written like"),
        ("x > 0", "'x' has a bound, but is not a constant"),
    ],
)
def test_invalid_bounds_are_rejected(clauses, message):
    with pytest.raises(InputError, match=message):
        FormulaTemplate.parse(f"a*x + b; {clauses}", ["x"])
