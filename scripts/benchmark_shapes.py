"""Measure shape constraints. The method is in docs/benchmarks/shapes.md."""

import argparse
import warnings
from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd
from benchmarking import print_header, print_row
from sklearn.model_selection import train_test_split

import vgp

# Increasing and concave functions of x > 0. Each has one random constant.
CURVES = ["x/(x + {})", "log(1 + {}*x)", "1 - exp(-x/{})", "sqrt(x + {})", "atan(x/{})", "tanh(x/{})"]
TRAIN_RANGE, TEST_RANGE, ROW_COUNT, NOISE_LEVEL = (0.5, 5.0), (5.0, 15.0), 40, 0.05


def fit_model(X, y, constraints, seed):
    """Return a fitted model and the CPU seconds of the fit."""
    start = process_time()
    return vgp.SymbolicRegressor(constraints=constraints, catalogue=False, random_state=seed).fit(
        X, y
    ), process_time() - start


def run_concrete(arguments):
    table, ages = pd.read_csv(arguments.data), np.arange(1, 366)
    X, y = table.iloc[:, :-1], table.iloc[:, -1]
    constraints = vgp.Constraints(monotonic={"age": "increasing"}, output_range=(0, None), domain={"age": (1, 365)})
    print_header(
        "split", "constraints", "test R²", "seconds", "mixes at or below 0", "mixes that fall", label_column_count=2
    )
    for seed in range(arguments.count):
        X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=seed)
        mixes = X_train.assign(age=0).drop_duplicates()
        grid = mixes.loc[mixes.index.repeat(len(ages))].assign(age=np.tile(ages, len(mixes)))
        for option in None, constraints:
            model, seconds = fit_model(X_train, y_train, option, seed)
            curves = model.predict(grid).reshape(-1, len(ages))
            fractions = (curves <= 0).any(axis=1).mean(), (np.diff(curves) < -1e-9).any(axis=1).mean()
            cells = f"{model.score(X_test, y_test):.3f}", f"{seconds:.1f}", *(f"{each:.1%}" for each in fractions)
            print_row(seed, "yes" if option else "no", *cells)


def run_extrapolation(arguments):
    directions = {"x": "increasing", "z": "increasing"}
    constraints = vgp.Constraints(
        monotonic=directions, curvature={"x": "concave"}, output_range=(0, None), domain={"x": (0, TEST_RANGE[1])}
    )
    print_header("formula", "error, free", "error, constrained")
    errors = []
    for seed in range(arguments.count):
        rng = np.random.default_rng([seed, 1])
        first, second = (curve.format(f"{rng.uniform(1, 4):.2f}") for curve in rng.choice(CURVES, 2, replace=False))
        formula = vgp.Expression.parse(f"z*({first}) + {rng.uniform(0.5, 2):.2f}*({second})", ["x", "z"])
        X, X_test = (
            pd.DataFrame({"x": rng.uniform(*x_range, count), "z": rng.uniform(1, 3, count)})
            for x_range, count in ((TRAIN_RANGE, ROW_COUNT), (TEST_RANGE, 1000))
        )
        y, y_test = formula(X.to_numpy()), formula(X_test.to_numpy())
        y = y + rng.normal(0, NOISE_LEVEL * y.mean(), ROW_COUNT)
        models = [fit_model(X, y, option, seed)[0] for option in (None, constraints)]
        errors.append([np.sqrt(np.mean((model.predict(X_test) / y_test - 1) ** 2)) for model in models])
        print_row(f"`{formula}`", *(f"{error:.1%}" for error in errors[-1]))
    for statistic in np.median, np.mean, np.max:
        print_row(statistic.__name__, *(f"{error:.1%}" for error in statistic(errors, axis=0)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    studies = parser.add_subparsers(required=True)
    concrete, extrapolation = studies.add_parser("concrete"), studies.add_parser("extrapolation")
    concrete.add_argument("data", type=Path, help="the UCI concrete table, with a column named age and the target last")
    for study, function, count in (concrete, run_concrete, 5), (extrapolation, run_extrapolation, 16):
        study.add_argument("--count", type=int, default=count, help="the number of seeds")
        study.set_defaults(function=function)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", vgp.ExtrapolationWarning)
    arguments.function(arguments)


if __name__ == "__main__":
    main()
