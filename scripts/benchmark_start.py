"""Measure the startup cost of each back end: a process that imports vgp and runs one generation on 100 rows."""

import os
import subprocess
import sys
from tempfile import TemporaryDirectory
from time import perf_counter

from benchmarking import print_header, print_row

PROGRAM = """
import sys, numpy as np
from vgp.tasks.fitting import fit_regression
from vgp.tasks.settings import Settings
X = np.random.default_rng(0).uniform(1, 2, (100, 3))
settings = Settings(algorithm=sys.argv[1], backend=sys.argv[2], generations=1, seed=0)
fit_regression(settings, settings.problem(X, np.sin(5 * X).sum(axis=1)))
"""


def time_process(algorithm, backend, cache_directory):
    start = perf_counter()
    subprocess.run(
        [sys.executable, "-c", PROGRAM, algorithm, backend],
        env={**os.environ, "NUMBA_CACHE_DIR": cache_directory},
        check=True,
    )
    return perf_counter() - start


if __name__ == "__main__":
    print_header("seconds", "numpy", "numba, empty cache", "numba, warm cache")
    for algorithm in ("gp", "terms"):
        with TemporaryDirectory() as cache_directory:
            cold_seconds = time_process(algorithm, "numba", cache_directory)
            numpy_seconds, warm_seconds = (
                min(time_process(algorithm, name, cache_directory) for _ in range(3)) for name in ("numpy", "numba")
            )
        print_row(algorithm, f"{numpy_seconds:.2f}", f"{cold_seconds:.2f}", f"{warm_seconds:.2f}")
