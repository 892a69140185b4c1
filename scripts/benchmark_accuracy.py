"""Measure the test R² of the default search on real data, against Operon and LightGBM, and on small samples.

The method is in docs/benchmarks/accuracy.md.
"""

import argparse
import warnings
from pathlib import Path
from time import process_time

import numpy as np
from benchmarking import print_header, print_row
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import vgp

DATASET_NAMES = ["airfoil", "concrete", "housing", "istanbul", "protein", "slump", "wine_red", "wine_white", "yacht"]
TIE_TOLERANCE = 0.002
DEFAULT_FORMATS = ".3f", ".0f", ".1f", ".3f"


def load_dataset(data_directory, name):
    table = np.loadtxt(data_directory / f"{name}.csv", delimiter=",", skiprows=1)
    return table[:, :-1], table[:, -1]


def compute_r2(model, X, y):
    """Return the R² of `model` on `X` and `y`, or -inf if a prediction is not finite."""
    with np.errstate(all="ignore"):
        return np.nan_to_num(1 - np.mean((model.predict(X) - y) ** 2) / y.var(), nan=-np.inf, neginf=-np.inf)


def fit_vgp(X, y, seconds, seed):
    model = vgp.SymbolicRegressor(time_limit=seconds, random_state=seed).fit(X, y)
    return model, model.expression_.size


def fit_operon(X, y, seconds, seed):
    """Return the model and its size, which counts a weighted variable as three nodes and excludes the scalers."""
    from pyoperon.sklearn import SymbolicRegressor  # optional: `safety` runs without it

    regressor = SymbolicRegressor(
        allowed_symbols="add,sub,mul,div,sin,cos,exp,log,sqrt,square,tanh,constant,variable",
        optimizer_iterations=3,
        local_search_probability=0.3,
        population_size=500,
        objectives=["r2", "length"],
        model_selection_criterion="bayesian_information_criterion",
        generations=10**6,
        max_evaluations=10**10,
        max_time=seconds,
        n_threads=1,
        random_state=seed,
    )
    scaled = TransformedTargetRegressor(regressor, transformer=StandardScaler(), check_inverse=False)
    model = make_pipeline(StandardScaler(), scaled).fit(X, y)
    return model, model[-1].regressor_.stats_["model_complexity"]


def compare_accuracy(arguments):
    configurations = {
        "vgp 1 s": (fit_vgp, 1),
        "Operon 1 s": (fit_operon, 1),
        f"Operon {arguments.long} s": (fit_operon, arguments.long),
    }
    print_header("data set", *configurations)
    medians = []
    for name in arguments.sets:
        results = []
        for seed in range(arguments.splits):
            X, X_test, y, y_test = train_test_split(
                *load_dataset(arguments.data, name), test_size=0.25, random_state=seed
            )
            fits = [fit(X, y, seconds, seed) for fit, seconds in configurations.values()]
            results.append([(compute_r2(model, X_test, y_test), size) for model, size in fits])
        medians.append(np.median(results, axis=0))
        print_row(name, *(f"{score:.3f} ({size:.0f})" for score, size in medians[-1]))
    print_row("mean", *(f"{score:.3f} ({size:.0f})" for score, size in np.mean(medians, axis=0)))
    scores = np.array(medians)[..., 0]
    for column, peer in enumerate(list(configurations)[1:], 1):
        differences = scores[:, 0] - scores[:, column]
        win_count, tie_or_win_count = sum(differences > 0), sum(differences >= -TIE_TOLERANCE)
        print(f"Against {peer}: tied or better on {tie_or_win_count}, better on {win_count} of {len(differences)}")


def compare_default(arguments):
    from lightgbm import LGBMRegressor  # optional: the other studies run without it

    print_header("data set", "vgp", "size", "CPU seconds", "LightGBM")
    medians = []
    for name in arguments.sets:
        results = []
        for seed in range(arguments.splits):
            X, X_test, y, y_test = train_test_split(
                *load_dataset(arguments.data, name), test_size=0.25, random_state=seed
            )
            start = process_time()
            (model, size), seconds = fit_vgp(X, y, None, seed), process_time() - start
            trees = LGBMRegressor(n_jobs=1, verbose=-1, random_state=seed).fit(X, y)
            results.append((compute_r2(model, X_test, y_test), size, seconds, compute_r2(trees, X_test, y_test)))
        medians.append(np.median(results, axis=0))
        print_row(name, *map(format, medians[-1], DEFAULT_FORMATS, strict=True))
    print_row("mean", *map(format, np.mean(medians, axis=0), DEFAULT_FORMATS, strict=True))


def check_small_samples(arguments):
    failure_count, min_r2 = 0, np.inf
    for seed in range(arguments.count):
        X, y = load_dataset(arguments.data, name := arguments.sets[seed % len(arguments.sets)])
        X, X_test, y, y_test = train_test_split(X, y, train_size=min(300, len(y) * 3 // 4), random_state=seed)
        vgp_r2, linear_r2 = (
            compute_r2(model, X_test, y_test) for model in (fit_vgp(X, y, 1, seed)[0], LinearRegression().fit(X, y))
        )
        if vgp_r2 < 0:
            print(f"{name}, seed {seed}: R² {vgp_r2:.3f}, linear {linear_r2:.3f}", flush=True)
        failure_count, min_r2 = failure_count + (vgp_r2 < 0 <= linear_r2), min(min_r2, vgp_r2)
    print(f"R² < 0 where a linear model has R² >= 0: {failure_count} of {arguments.count}. Lowest R²: {min_r2:.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["accuracy", "default", "safety"])
    parser.add_argument("--data", type=Path, required=True, help="directory of CSV files, target column last")
    parser.add_argument("--sets", nargs="+", default=DATASET_NAMES)
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--count", type=int, default=200, help="number of fits of the safety study")
    parser.add_argument("--long", type=int, default=30, help="time limit of Operon's long run, in seconds")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", vgp.ExtrapolationWarning)  # a random split has test rows outside the training range
    with threadpool_limits(1):
        {"accuracy": compare_accuracy, "default": compare_default, "safety": check_small_samples}[arguments.study](
            arguments
        )


if __name__ == "__main__":
    main()
