"""Measure the inference of the error model. The method is in docs/benchmarks/noise.md.

It uses only the public API, so it also runs against an earlier release.
"""

import argparse
import csv
import re
import warnings
from pathlib import Path
from time import process_time

import numpy as np
from benchmarking import print_header, print_row
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import train_test_split

import vgp

ROW_COUNT = 200
NOISE_LEVEL = 0.02
# Each condition is (whether the noise is proportional, the fraction of rows with a gross error).
CONDITIONS = {
    "normal": (False, 0.0),
    "outliers_1": (False, 0.01),
    "outliers_5": (False, 0.05),
    "proportional": (True, 0.0),
    "both": (True, 0.05),
}
FACTORS = ["{}", "{}", "{}**2", "{}**3", "1/{}", "1/{}**2", "exp(-{})", "sin({})"]


def fit_model(X, y, seed, arguments, **options):
    """Return a fitted model and the CPU seconds of the fit."""
    start = process_time()
    options |= {"catalogue": False} if hasattr(vgp.SymbolicRegressor(), "catalogue") else {}  # 0.1.0 has none
    model = vgp.SymbolicRegressor(loss=arguments.loss, random_state=seed, **options).fit(X, y)
    return model, process_time() - start


def count_outliers(model):
    return len(getattr(model, "outliers_", ()))


def is_recovered(predictions, expected, tolerance):
    """Return whether nine in ten `predictions` are within `tolerance` of |y| plus 1% of the median |y|."""
    scales = np.abs(expected) + 0.01 * np.median(np.abs(expected))
    return bool(np.mean(np.abs(predictions - expected) <= tolerance * scales) >= 0.9)


def generate_formula(rng):
    """Return a random ``c1*f(a)*g(b) + c2*h(c)`` whose two terms have similar magnitudes."""
    names = ["a", "b", "c"]
    first, second, third = (f"({rng.choice(FACTORS).format(name)})" for name in names)
    terms = [f"{first}*{second}", third]
    X = rng.uniform(1, 4, (1000, 3))
    coefficients = [rng.uniform(1, 3) / np.abs(vgp.Expression.parse(term, names)(X)).mean() for term in terms]
    return vgp.Expression.parse(
        " + ".join(f"{c:.3g}*{term}" for c, term in zip(coefficients, terms, strict=True)), names
    )


def add_errors(rng, X, y, condition):
    """Add noise, and then replace one cell, of an input or of the target, in each of the contaminated rows."""
    is_proportional, outlier_fraction = CONDITIONS[condition]
    stds = NOISE_LEVEL * (np.abs(y) if is_proportional else np.sqrt(np.mean(y**2)))
    table = np.column_stack((X, y + stds * rng.normal(size=len(y))))
    for row in rng.choice(len(y), round(outlier_fraction * len(y)), replace=False):
        column = rng.integers(X.shape[1]) if rng.random() < 1 / 3 else -1
        table[row, column] = rng.choice([-999, 0, *table[row, column] * np.array([100, 10, 3, -1])])
    return table[:, :-1], table[:, -1]


def measure_contamination(arguments):
    results = {condition: [] for condition in arguments.conditions}
    for seed in range(arguments.first, arguments.first + arguments.count):
        true_formula = generate_formula(np.random.default_rng([0, seed]))
        for condition in results:
            rng = np.random.default_rng([1, seed])
            X, X_test = rng.uniform(1, 4, (ROW_COUNT, 3)), rng.uniform(1, 4.75, (1000, 3))
            model, seconds = fit_model(*add_errors(rng, X, true_formula(X), condition), seed, arguments)
            recovered = is_recovered(model.predict(X_test), true_formula(X_test), 2 * NOISE_LEVEL)
            results[condition].append((recovered, count_outliers(model) > 0, seconds))
            details = f"{count_outliers(model)} outliers {seconds:.1f} s  {model.expression_:.3}"
            outcome = "recovered" if recovered else f"MISSED {true_formula}"
            print(f"{seed} {condition:12} {outcome} {details}"[:220], flush=True)
    print_header("condition", "recovered", "fits with outliers", "CPU seconds")
    for condition, rows in results.items():
        recovered_count, outlier_count, seconds = np.sum(rows, axis=0)
        print_row(condition, f"{recovered_count:.0f} of {len(rows)}", f"{outlier_count:.0f}", f"{seconds:.1f}")


def draw_inputs(rng, variables, row_count, extension):
    """Draw the columns ``name:low:high:distribution:sign``, with each upper bound moved out by `extension` widths."""
    columns = []
    for _, low, high, distribution, sign in variables:
        forward, inverse = (np.log, np.exp) if distribution == "log" else (np.positive, np.positive)
        low, high = forward(float(low)), forward(float(high))
        values = inverse(rng.uniform(low, high + extension * (high - low), row_count))
        values = np.round(values) if distribution == "int" else values
        columns.append(values * rng.choice([-1, 1], row_count) if sign == "both" else values)
    return np.column_stack(columns)


def measure_suite(arguments):
    cases = list(csv.DictReader(arguments.data.read_text().splitlines()))[arguments.first :: arguments.step]
    results = []
    for case in cases:
        variables, rng = [variable.split(":") for variable in case["variables"].split(";")], np.random.default_rng(0)
        true_formula = vgp.Expression.parse(case["formula"], [name for name, *_ in variables])
        X, X_test = (draw_inputs(rng, variables, 20_000, extension) for extension in (0.0, 0.25))
        X = X[np.isfinite(true_formula(X))][: int(case["rows"])]
        X_test = X_test[np.isfinite(true_formula(X_test))][:1000]
        model, seconds = fit_model(X, true_formula(X) * (1 + arguments.noise * rng.normal(size=len(X))), 0, arguments)
        recovered = is_recovered(model.predict(X_test), true_formula(X_test), 2 * arguments.noise or 1e-4)
        results.append((recovered, seconds))
        details = f"{count_outliers(model)} outliers {seconds:.1f} s  {model.expression_:.3}"
        print(f"{case['name']:12} {'recovered' if recovered else 'MISSED'} {details}"[:200], flush=True)
    recovered_count, seconds = np.sum(results, axis=0)
    print(f"Recovered {recovered_count:.0f} of {len(cases)} in {seconds:.1f} CPU seconds")


def measure_real_data(arguments):
    results = {}
    for path in arguments.files:
        table, scores = np.loadtxt(path, delimiter=",", skiprows=1), results.setdefault(path.stem, [])
        train_size = min(arguments.rows, len(table) * 3 // 4)
        for seed in range(arguments.first, arguments.first + arguments.count):
            train, test = train_test_split(table, train_size=train_size, random_state=seed)
            model, seconds = fit_model(train[:, :-1], train[:, -1], seed, arguments)
            predictions = model.predict(test[:, :-1])
            score = r2_score(test[:, -1], predictions) if np.isfinite(predictions).all() else -np.inf
            linear = LinearRegression().fit(train[:, :-1], train[:, -1])
            scores.append((score, linear.score(test[:, :-1], test[:, -1])))
            noise_model = getattr(model, "noise_model_", None)
            print(f"{path.stem:22} {seed} R² {score:.4f} {seconds:.1f} s  {noise_model}", flush=True)
    print_header("data set", "median R²", "linear", "mean R²", "lowest R²")
    rows = {
        name: (*np.median(scores, axis=0), np.mean(scores, axis=0)[0], np.min(scores, axis=0)[0])
        for name, scores in results.items()
    }
    for name, row in (rows | {"mean": np.mean(list(rows.values()), axis=0)}).items():
        print_row(name, *(f"{value:.3f}" for value in row))
    scores = np.concatenate(list(results.values()))[:, 0]
    print(f"R² < 0 in {np.count_nonzero(scores < 0)} of {len(scores)} fits")


def measure_coverage(arguments):
    print_header("condition", "fits with outliers", "constants covered", "new values covered")
    for condition in arguments.conditions:
        results = []
        for seed in range(arguments.count):
            rng = np.random.default_rng([2, seed])
            X, X_test = rng.uniform(0, 5, (2, arguments.rows, 1))
            model = fit_model(
                *add_errors(rng, X, 8 * np.exp(-0.6 * X[:, 0]), condition), seed, arguments, form="a*exp(-b*x0)"
            )[0]
            expected = 8 * np.exp(-0.6 * X_test[:, 0])
            stds = NOISE_LEVEL * (expected if CONDITIONS[condition][0] else np.sqrt(np.mean(expected**2)))
            y_test, (low, high) = expected + stds * rng.normal(size=len(X_test)), model.predict_interval(X_test)
            constants, critical_value = model.constants_, model.model_.uncertainty.compute_critical_value(0.95)
            is_covered = [
                abs(constants[name].value - value) <= critical_value * constants[name].error
                for name, value in (("a", 8), ("b", 0.6))
            ]
            results.append(
                (count_outliers(model) > 0, np.mean(is_covered), np.mean((low <= y_test) & (y_test <= high)))
            )
        outlier_fraction, *coverages = np.mean(results, axis=0)
        print_row(
            condition, f"{outlier_fraction * len(results):.0f} of {len(results)}", *(f"{c:.1%}" for c in coverages)
        )


def measure_false_rounding(arguments):
    match_count = 0
    for seed in range(arguments.first, arguments.first + arguments.count):
        rng = np.random.default_rng([3, seed])
        X, constant = rng.uniform(1, 5, (ROW_COUNT, 1)), 10 ** rng.uniform(-1, 1)
        model = fit_model(*add_errors(rng, X, constant * X[:, 0] ** 2, "normal"), seed, arguments, generations=3)[0]
        match_count += bool(re.search(r"\d{11}", str(model.expression_)))  # other constants are cut to a few digits
    print(f"{match_count} of {arguments.count} random constants became a repeating fraction or a multiple of pi")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loss", help="a named loss, which turns the inference off")
    studies = parser.add_subparsers(required=True)

    def add_study(name, function, description, count=None):
        study = studies.add_parser(name, help=description)
        study.set_defaults(function=function)
        study.add_argument("--first", type=int, default=0, help="the first seed or problem")
        if count:
            study.add_argument("--count", type=int, default=count, help="the number of seeds")
        return study

    contamination = add_study("contamination", measure_contamination, "recovery of generated formulas", 20)
    coverage = add_study("coverage", measure_coverage, "coverage of the 95%% intervals of a form", 100)
    coverage.add_argument("--rows", type=int, default=100)
    for study in (contamination, coverage):
        study.add_argument("--conditions", nargs="+", choices=CONDITIONS, default=list(CONDITIONS))
    add_study("rounding", measure_false_rounding, "random constants that are mistaken for simple numbers", 180)
    suite = add_study("suite", measure_suite, "recovery of the formulas in a CSV file under proportional noise")
    suite.add_argument("data", type=Path, help="with the columns name, formula, variables and rows")
    suite.add_argument("--noise", type=float, default=0.01)
    suite.add_argument("--step", type=int, default=1, help="take every Nth problem")
    real = add_study("real", measure_real_data, "test R² on data files", 10)
    real.add_argument("files", type=Path, nargs="+", help="CSV files, target column last")
    real.add_argument("--rows", type=int, default=10**9, help="the maximum number of training rows")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # the test points extrapolate on purpose
    with np.errstate(all="ignore"):
        arguments.function(arguments)


if __name__ == "__main__":
    main()
