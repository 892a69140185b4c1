"""Measure the time and peak memory of large jobs on memory-mapped tables, one process per job. Requires Linux."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
from benchmarking import print_header, print_row

import vgp
from vgp.search import run_search
from vgp.tasks.fitting import fit_regression
from vgp.tasks.settings import Settings


def write_table(path, row_count, column_count):
    """Write a random table to `path` as .npy, with the target in an additional last column."""
    table, rng = (
        np.lib.format.open_memmap(path, "w+", np.float64, (row_count, column_count + 1)),
        np.random.default_rng(0),
    )
    for block in np.array_split(table, 100):
        rng.random(out=block)
        block[:, -1] = 3 * block[:, 0] * block[:, 1] + np.sin(2 * block[:, 2]) + block[:, 3] + 0.1 * block[:, -1]
    table.flush()


def run_scoring(X, y, backend):
    settings = Settings(algorithm=vgp.GP(population=50), seed=0)
    run, _ = run_search(settings.algorithm, settings.problem(X[:100], y[:100]), 0)
    vgp.score(run.state.trees, X, y, backend=backend)
    return ""


def run_fit(X, y, backend, algorithm, **budget):
    settings = Settings(algorithm=algorithm, backend=backend, seed=0, **budget)
    model, run = fit_regression(settings, settings.problem(X, y))
    error = np.mean(np.square(model.predict(X[:10_000]) - y[:10_000]))
    return f"R² {1 - error / np.var(y[:10_000]):.2f}, generation {run.generation}"


def warm_up(X, y, backend, algorithm="gp", **_):
    run_fit(X[:200], y[:200], backend, getattr(algorithm, "name", algorithm), generations=1)


JOBS = {
    "score": [("score 50 trees", row_count, 10, run_scoring, {}) for row_count in (10**6, 10**7)],
    "time_limit": [
        (f"{algorithm}, time_limit=5", row_count, 10, run_fit, {"algorithm": algorithm, "time_limit": 5})
        for row_count in (10**6, 10**7)
        for algorithm in ("gp", "terms")
    ],
    "long": [("gp, time_limit=20", 10**7, 10, run_fit, {"algorithm": "gp", "time_limit": 20})],
    "population": [
        (f"gp, population={size:,}, 50 generations", 500, 10, run_fit, {"algorithm": vgp.GP(size)})
        for size in (10_000, 100_000)
    ],
    "default": [
        ("terms, default budget", row_count, 10, run_fit, {"algorithm": "terms"}) for row_count in (1000, 100_000)
    ],
    "columns": [
        ("gp, 50 generations", 1000, column_count, run_fit, {"algorithm": "gp"}) for column_count in (100, 1000)
    ],
}


def get_peak_bytes():
    # Not ru_maxrss, which a process inherits from its parent.
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def measure_job(path, backend, job, options):
    """Return the seconds, the increase in peak memory after warm-up, and the summary text of `job`."""
    table = np.load(path, mmap_mode="r")
    X, y = table[:, :-1], table[:, -1]
    table.max()
    warm_up(X, y, backend, **options)
    initial_peak, start = get_peak_bytes(), perf_counter()
    outcome = job(X, y, backend, **options)
    return perf_counter() - start, get_peak_bytes() - initial_peak, outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backends", nargs="+", default=["numpy", "numba"])
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    arguments = parser.parse_args()
    print_header("job", "rows x columns", *arguments.backends, label_column_count=2)
    with TemporaryDirectory() as directory, ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for name, row_count, column_count, job, options in (
            definition for group in arguments.jobs for definition in JOBS[group]
        ):
            if not (path := Path(directory, f"{row_count}x{column_count}.npy")).exists():
                write_table(path, row_count, column_count)
            results = [pool.submit(measure_job, path, backend, job, options).result() for backend in arguments.backends]
            cells = [
                f"{seconds:.2f} s, {peak / 1e6:.0f} MB, {outcome}".rstrip(", ") for seconds, peak, outcome in results
            ]
            print_row(name, f"{row_count:,} x {column_count:,}", *cells)


if __name__ == "__main__":
    main()
