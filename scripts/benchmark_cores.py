"""Measure the speed of `terms` on one core at its accuracy, and its speedup on several cores.

`single` uses only the public API, so it also runs on earlier releases. The methods are in
docs/benchmarks/performance.md.

    python scripts/benchmark_cores.py single --data DIRECTORY
    python scripts/benchmark_cores.py parallel --n-jobs 2
"""

import argparse
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from benchmarking import print_header, print_row, time_call

import vgp

TABLES = ["uci/airfoil", "uci/concrete", "uci/housing", "uci/yacht", "uci/slump", "uci/wine_red"]
TABLES += ["srbench/229_pwLinear", "srbench/607_fri_c4_1000_50"]
MAX_TRAINING_ROWS, GENERATIONS = 750, 150
# The row count, the standard deviation of the noise, and the generations. Only "classes" is a classification.
WORKLOADS = {
    "short": (200, 0.5, 10),
    "small": (1000, 0.5, 250),
    "large": (100_000, 0.5, 120),
    "exact": (500, 0.0, 200),
    "classes": (4000, 2.0, 200),
    "long": (1000, 0.5, 700),
}


def measure_single_core(data_directory, seeds):
    print_header("table", "CPU seconds", "test R²", "size")
    results = []
    for name in TABLES:
        table, trials = np.loadtxt(data_directory / f"{name}.csv", delimiter=",", skiprows=1), []
        for seed in seeds:
            rows = table[np.random.default_rng(seed).permutation(len(table))]
            train, test = np.split(rows, [min(MAX_TRAINING_ROWS, len(table) * 3 // 4)])
            model, start = (
                vgp.SymbolicRegressor(generations=GENERATIONS, loss="mse", random_state=seed),
                time.process_time(),
            )
            size = model.fit(train[:, :-1], train[:, -1]).expression_.size
            trials.append((time.process_time() - start, model.score(test[:, :-1], test[:, -1]), size))
        results.append(np.mean(trials, axis=0))
        print_row(name, *(f"{value:.3g}" for value in results[-1]))
    print_row("mean", *(f"{value:.3g}" for value in np.mean(results, axis=0)))


def time_fit(name, n_jobs):
    """Return the wall-clock seconds of one fit, the CPU seconds of its own process, and its front."""
    (row_count, noise, generations), rng = WORKLOADS[name], np.random.default_rng(0)
    X = rng.uniform(1, 3, (row_count, 10))
    a, b, c, d, e, f = X.T[:6]
    y = 3 * np.sin(a * b) * np.tanh(c - d) + np.log(a * c + e**f) + np.exp(np.cos(b + d * e))
    y += noise * rng.normal(size=row_count)
    estimator_class, y = (vgp.SymbolicClassifier, y > np.median(y)) if name == "classes" else (vgp.SymbolicRegressor, y)
    model, start = estimator_class(generations=generations, random_state=0, n_jobs=n_jobs), time.process_time()
    return time_call(model.fit, X, y)[0], time.process_time() - start, str(model.front_)


def time_cold_fits(name, n_jobs, copy_count=1):
    """Run copies of `time_fit` at the same time, in new processes, so that each includes the start of its workers."""
    with ProcessPoolExecutor(copy_count, get_context("spawn")) as executor:
        return list(executor.map(time_fit, [name] * copy_count, [n_jobs] * copy_count))


def measure_parallel(names, n_jobs):
    headings = "rows", "generations", "seconds, 1 core", f"seconds, {n_jobs} cores", "speedup", "independent fits"
    headings += ("serial fraction",)
    print_header("workload", *headings, "bound, 16 cores", "bound, 64 cores")
    for name in names:
        ((serial_seconds, _, expected),) = time_cold_fits(name, 1)
        ((seconds, own_seconds, front),) = time_cold_fits(name, n_jobs)
        if front != expected:
            raise SystemExit(f"n_jobs={n_jobs} changed the front of the workload {name}.")
        ceiling = sum(serial_seconds / result[0] for result in time_cold_fits(name, 1, n_jobs))
        fraction = min(1.0, own_seconds / serial_seconds)
        bounds = (f"{1 / (fraction + (1 - fraction) / core_count):.1f}" for core_count in (16, 64))
        figures = (f"{value:.2f}" for value in (serial_seconds, seconds, serial_seconds / seconds, ceiling, fraction))
        print_row(name, f"{WORKLOADS[name][0]:,}", WORKLOADS[name][2], *figures, *bounds)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    single, parallel = commands.add_parser("single"), commands.add_parser("parallel")
    single.add_argument("--data", type=Path, required=True, help="the directory with uci/ and srbench/")
    single.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parallel.add_argument("--n-jobs", type=int, default=2)
    parallel.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # about extrapolation to the test rows
    if arguments.command == "single":
        measure_single_core(arguments.data, arguments.seeds)
    else:
        measure_parallel(arguments.workloads, arguments.n_jobs)


if __name__ == "__main__":
    main()
