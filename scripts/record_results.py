"""Record seeded results of every algorithm and task, or compare them with an earlier recording.

A refactoring must leave these results bit-identical. Recordings are comparable only on one machine and with the same
versions of NumPy and SciPy.

    python scripts/record_results.py --output before.json
    python scripts/record_results.py --compare before.json
    python scripts/record_results.py --compare before.json 'terms_*' dynamics_noisy
"""

import argparse
import json
import sys
import time
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

import numpy as np

import vgp

PREDICTION_COUNT = 8


def make_dataset(function, row_count=200, column_count=3, noise=0.0):
    """Return `X`, uniform in [1, 3), and `function` of its columns plus normal noise of standard deviation `noise`."""
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 3, (row_count, column_count))
    return X, function(*X.T) + noise * rng.normal(size=row_count)


def format_formulas(formulas):
    """Return the full-precision text of a formula or of nested lists of formulas."""
    return str(formulas) if isinstance(formulas, vgp.Expression) else [format_formulas(item) for item in formulas]


def list_values(values):
    return np.asarray(values, dtype=float).tolist()


def record_regressor(dataset, fit_arguments=None, resumed_generations=None, **parameters):
    X, y = dataset
    model = vgp.SymbolicRegressor(random_state=0, **parameters).fit(X, y, **fit_arguments or {})
    if resumed_generations:
        model.set_params(warm_start=True, generations=resumed_generations).fit(X, y)
    result = {
        "expression": format_formulas(model.expression_),
        "front": format_formulas(model.front_),
        "losses": list_values(model.losses_ if y.ndim == 1 else np.concatenate(model.losses_)),
        "predictions": list_values(model.predict(X[:PREDICTION_COUNT])),
        "generations": [run.generation for run in model.runs_.values()],
    }
    if y.ndim == 1:
        result["standard_errors"] = list_values([constant.error for constant in model.constants_.values()])
        result["intervals"] = list_values(model.predict_interval(X[:PREDICTION_COUNT]))
    return result


def record_classifier(dataset, thresholds, **parameters):
    X, score = dataset
    model = vgp.SymbolicClassifier(random_state=0, **parameters).fit(X, np.digitize(score, thresholds))
    return {
        "expression": format_formulas(model.expression_),
        "front": format_formulas(model.front_),
        "probabilities": list_values(model.predict_proba(X[:PREDICTION_COUNT])),
    }


def record_transformer(dataset, **parameters):
    X, y = dataset
    model = vgp.SymbolicTransformer(random_state=0, **parameters).fit(X, y)
    return {
        "expressions": format_formulas(model.expressions_),
        "features": list_values(model.transform(X[:PREDICTION_COUNT])),
    }


def record_forecaster(y, X=None, **parameters):
    """Fit all but the last `PREDICTION_COUNT` steps of `y`, and forecast those."""
    past_X, future_X = (None, None) if X is None else np.split(X, [-PREDICTION_COUNT])
    model = vgp.SymbolicForecaster(random_state=0, **parameters).fit(y[:-PREDICTION_COUNT], past_X)
    return {
        "expression": format_formulas(model.expression_),
        "front": format_formulas(model.front_),
        "losses": list_values(model.losses_),
        "forecast": list_values(model.predict(PREDICTION_COUNT, future_X)),
    }


def record_dynamics(X, t, **parameters):
    model = vgp.SymbolicDynamics(random_state=0, **parameters).fit(X, t)
    return {
        "expression": format_formulas(model.expression_),
        "front": format_formulas(model.front_),
        "derivatives": list_values(model.predict(X[:PREDICTION_COUNT])),
        "simulation": list_values(model.simulate(X[0], t[:PREDICTION_COUNT])),
    }


def record_exports(text):
    expression = vgp.Expression.parse(text, names=["a", "b", "flow rate"])
    return {
        "expression": str(expression),
        "values": list_values(expression(np.random.default_rng(0).uniform(1, 3, (PREDICTION_COUNT, 3)))),
        "latex": expression.to_latex(),
        "sympy": str(expression.to_sympy()),
    }


def build_regression_cases():
    noisy = make_dataset(lambda a, b, c: 1.5 * a * b + np.sin(2 * c), noise=0.05)
    rational = make_dataset(lambda a, b, c: (a + b) / (1 + a * b / c**2))
    peak = make_dataset(lambda a: 2 * np.exp(-((a - 2.1) ** 2) / 0.02) + 0.3 * a, column_count=1, noise=0.02)
    sinusoid = make_dataset(lambda a, b: np.sin(23 * a + 0.4) + b**2, column_count=2, noise=0.05)
    nested = make_dataset(lambda a, b, c: np.log(a + b * np.sin(a * c) ** 2) * np.sqrt(b + c), row_count=100)
    wide = make_dataset(lambda a, b, c, *unused: a / b + c**2, row_count=1500, column_count=18, noise=0.5)
    decay = make_dataset(lambda a: 3 * np.exp(-0.7 * a) + 0.5, row_count=60, column_count=1, noise=0.01)
    distance = make_dataset(lambda v, t, a: v * t + 0.5 * a * t**2, noise=0.01)
    X, y = noisy
    outliers = X, np.where(np.arange(len(y)) % 25, y, y + 40)
    counts = X, np.random.default_rng(1).poisson(3 * X[:, 0] * X[:, 1]).astype(float)
    weights = np.linspace(0, 2, len(y))
    constraints = vgp.Constraints(costs={"sin": 3}, forbid_inside={"sin": ["sin", "cos"]}, max_depth=5)
    units = vgp.Units({"x0": "m/s", "x1": "s", "x2": "m/s^2"}, target="m")
    record = partial(partial, record_regressor)
    return {
        "terms_noisy": record(noisy, generations=25),
        "terms_rational": record(rational, generations=30),
        "terms_peak": record(peak, generations=25),
        "terms_sinusoid": record(sinusoid, generations=15),
        "terms_nested": record(nested, generations=70),
        "terms_wide": record(wide, generations=8),
        "terms_weighted": record(noisy, {"sample_weight": weights}, generations=5),
        "terms_duplicates": record((np.tile(X, (2, 1)), np.tile(y, 2)), generations=4),
        "terms_two_targets": record((X, np.column_stack([y, X[:, 0] / X[:, 1]])), generations=4),
        "terms_warm_start": record(noisy, generations=3, resumed_generations=6),
        "terms_numba": record(noisy, generations=5, backend="numba"),
        "loss_mae": record(outliers, generations=5, loss="mae"),
        "loss_huber": record(outliers, generations=5, loss="huber"),
        "loss_quantile": record(noisy, generations=4, loss="quantile(0.9)"),
        "loss_relative": record(noisy, generations=4, loss="relative"),
        "loss_poisson": record(counts, generations=4, loss="poisson"),
        "prior_constraints": record(noisy, generations=8, constraints=constraints, max_size=20),
        "prior_units": record(distance, generations=8, units=units),
        "prior_guesses": record(distance, generations=4, guesses=["x0*x1", "k*x2*x1**2"]),
        "prior_form": record(decay, {"sigma": np.full(60, 0.01)}, form="a*exp(-b*x0) + c", generations=3),
        "gp_default": record(noisy, generations=10, algorithm=vgp.GP(population=200)),
        "gp_float32": record(noisy, generations=5, algorithm=vgp.GP(population=100), dtype="float32"),
        "gp_numba": record(noisy, generations=5, algorithm=vgp.GP(population=100), backend="numba"),
        "gp_options": record(
            noisy,
            generations=8,
            algorithm=vgp.GP(
                population=100,
                point_mutation=0.1,
                hoist_mutation=0.1,
                constant_range=2.0,
                elitism=2,
                linear_scaling=True,
                parsimony=0.001,
            ),
        ),
        "gp_caching": record(noisy, generations=3, algorithm=vgp.GP(population=50, evaluator="caching")),
        "gp_tuner_es": record(noisy, generations=3, algorithm=vgp.GP(population=50, tuner="es")),
        "gp_tuner_lm": record(noisy, generations=3, algorithm=vgp.GP(population=50, tuner="lm")),
        "gp_prior": record(
            distance, generations=4, algorithm=vgp.GP(population=100), units=units, constraints=constraints
        ),
        "gpa_es_default": record(noisy, generations=6, algorithm="gpa_es"),
        "gpa_es_generators": record(
            noisy, generations=3, algorithm=vgp.GPAES(es_cycles=10, gp_generator="minstd", es_generator="mt19937")
        ),
    }


def build_cases():
    """Return a mapping from case name to a function without arguments that computes the case's results."""
    rng = np.random.default_rng(2)
    scores = make_dataset(lambda a, b, c: a * b - c, noise=0.3)
    X, y = make_dataset(lambda a, b, c: a * b + 6 * c / a, noise=0.3)
    logistic_map = [0.3]
    for _ in range(150):
        logistic_map.append(3.8 * logistic_map[-1] * (1 - logistic_map[-1]))
    inputs = rng.uniform(0, 1, (150, 1))
    seasonal = 10 + 3 * np.sin(np.arange(150) * np.pi / 6) + 2 * inputs[:, 0] + rng.normal(0, 0.2, 150)
    t = np.linspace(0, 10, 200)
    spiral = np.exp(-0.2 * t)[:, None] * np.column_stack([np.cos(2 * t), np.sin(2 * t)])
    noisy_spiral = spiral + rng.normal(0, 0.005, spiral.shape)
    return build_regression_cases() | {
        "classification_binary": partial(record_classifier, scores, [2.0], generations=6),
        "classification_multiclass": partial(
            record_classifier, scores, [1.0, 3.0], generations=3, class_weight="balanced"
        ),
        "features_regression": partial(record_transformer, (X, y), generations=6, n_components=4),
        "features_classification": partial(record_transformer, (X, y > 10), generations=4),
        "forecast_logistic_map": partial(record_forecaster, np.array(logistic_map), lags=3, generations=6),
        "forecast_seasonal": partial(record_forecaster, seasonal, inputs, generations=6),
        "dynamics_exact": partial(record_dynamics, spiral, t, generations=5),
        "dynamics_noisy": partial(record_dynamics, noisy_spiral, t, generations=5),
        "exports": partial(record_exports, "2.5*sin(a)**2 - pdiv(b, a - 1)/3 + sqrt(`flow rate`)*exp(-b**3)"),
    }


def find_differences(expected, actual):
    """Return the keys whose values differ. Values are compared as JSON text, so that NaN equals NaN."""
    return [key for key in expected | actual if json.dumps(expected.get(key)) != json.dumps(actual.get(key))]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"], help="glob patterns of case names; all cases by default")
    parser.add_argument("--output", type=Path, help="write the results to this JSON file")
    parser.add_argument("--compare", type=Path, help="exit with status 1 if a result differs from this recording")
    parser.add_argument("--list", action="store_true", help="print the case names and exit")
    arguments = parser.parse_args()
    cases = build_cases()
    for pattern in arguments.patterns:
        if not any(fnmatchcase(name, pattern) for name in cases):
            parser.error(f"no case matches {pattern!r}")
    names = [name for name in cases if any(fnmatchcase(name, pattern) for pattern in arguments.patterns)]
    if arguments.list:
        print(*names, sep="\n")
        return 0

    recording = json.loads(arguments.compare.read_text()) if arguments.compare else None
    results, changed_count = {}, 0
    for name in names:
        start = time.process_time()
        results[name] = actual = cases[name]()
        expected = actual if recording is None else recording.get(name, {})
        keys = find_differences(expected, actual)
        changed_count += bool(keys)
        status = f"differs in {', '.join(keys)}" if keys else "recorded" if recording is None else "identical"
        print(f"{name:26} {time.process_time() - start:5.1f} s  {status}", flush=True)
        if "expression" in keys:
            print(f"    expected {expected.get('expression')}\n    actual   {actual.get('expression')}")
    if arguments.output:
        arguments.output.write_text(json.dumps(results, indent=1) + "\n")
    if recording is not None:
        print(f"{changed_count} of {len(names)} cases differ from {arguments.compare}.")
    return int(changed_count > 0)


if __name__ == "__main__":
    sys.exit(main())
