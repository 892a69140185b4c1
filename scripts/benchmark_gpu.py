"""Check the CUDA back end against NumPy, then time it through the public calls.

Prints Markdown tables, and exits with 1 if a check fails or a target is missed. The targets are for an H100.
"""

import argparse
import sys
from functools import partial
from statistics import median
from time import perf_counter

import cupy
import numpy as np

import vgp
from vgp.tasks.fitting import fit_regression
from vgp.tasks.settings import Settings

SMOOTH_OPERATORS = ["+", "-", "*", "aq", "sin", "tanh"]


def make_dataset(row_count):
    X = np.random.default_rng(0).uniform(0.1, 3, (row_count, 8)).astype(np.float32)
    return X, 10 * np.sin(X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3] + 5 * X[:, 4]


def evolve_trees(generations, operators=None, **options):
    """Return the last population of a GP run on 600 rows, in a store of its own."""
    algorithm = vgp.GP(**options)
    settings = Settings(algorithm=algorithm, operators=operators, generations=generations, seed=0, dtype="float32")
    trees = fit_regression(settings, settings.problem(*make_dataset(600)))[1].state.trees
    return vgp.Population.from_expressions([], trees.names).concatenate(trees)


def measure_seconds(function, budget=0.5):
    """Return the median of at least five calls after a warm-up. Each call ends in a download, which synchronizes."""
    function()
    times = []
    while len(times) < 5 or sum(times) < budget:
        start = perf_counter()
        function()
        times.append(perf_counter() - start)
    return median(times)


def check_results():
    """Yield (check, passed). The trees are smooth, so that rounding errors stay small in all of them."""
    trees = evolve_trees(10, SMOOTH_OPERATORS, constant_range=2.0)
    X, y = make_dataset(300_007)
    weights = np.random.default_rng(1).uniform(0, 2, len(y))
    device_X, device_y, device_weights = map(cupy.asarray, (X, y, weights))
    expected = vgp.score(trees, X, y, "rmse", sample_weight=weights)
    for dtype, tolerance in (("float64", 1e-10), ("float32", 1e-4)):
        options = {"backend": "cupy", "dtype": dtype}
        score = partial(vgp.score, trees, device_X, device_y, "rmse", sample_weight=device_weights, **options)
        yield f"{dtype} losses equal NumPy's within {tolerance}", np.allclose(score(), expected, tolerance, 0)
        yield f"{dtype} losses are repeatable", all(np.array_equal(score(), score()) for _ in range(5))
        values = vgp.evaluate(trees, device_X[:1001], **options).get()
        yield f"{dtype} values equal NumPy's", np.allclose(values, vgp.evaluate(trees, X[:1001]), 0, 100 * tolerance)
    fit = partial(vgp.fit_constants, trees, X[:100], y[:100], iterations=2)
    yield "fitted losses equal NumPy's", np.allclose(fit(backend="cupy")[1], fit()[1], 1e-4, 0)


def time_scoring():
    """Yield (case, seconds, rate, unit, max_seconds)."""
    cases = [(evolve_trees(10), [1000, 10**5, 10**6]), (evolve_trees(50), [1000, 10**5, 10**6])]
    for trees, row_counts in [*cases, (evolve_trees(30, population=20_000), [1000, 10**5])]:
        node_count = int(trees.sizes.sum())
        for row_count in row_counts:
            X, y = map(cupy.asarray, make_dataset(row_count))
            targets = {1000: 2e-4, 10**6: node_count * row_count / 2e12} if len(trees) == 500 else {}
            for dtype in ("float32", "float64"):
                seconds = measure_seconds(partial(vgp.score, trees, X, y, backend="cupy", dtype=dtype))
                case = f"score {len(trees):,} trees ({node_count:,} nodes), {row_count:,} rows, {dtype}"
                max_seconds = targets.get(row_count) if dtype == "float32" else None
                yield case, seconds, node_count * row_count / seconds, "nodes x rows", max_seconds


def time_fitting():
    trees = evolve_trees(3, population=100_000, constant_range=10.0)
    trees = trees.with_roots(np.unique(trees.roots[trees.store.has_constants[trees.roots]]))
    X, y = make_dataset(100)
    for backend, dtype, count in (("cupy", "float32", None), ("cupy", "float64", None), ("numpy", "float32", 2000)):
        sample = trees[:count]
        copies = [
            vgp.Population.from_expressions([], sample.names).concatenate(sample) for _ in range(6)
        ]  # fitting adds to a store
        options = {"backend": backend, "dtype": dtype}
        seconds = measure_seconds(lambda: vgp.fit_constants(copies.pop(), X, y, **options), 0)  # noqa: B023
        case = f"fit {len(sample):,} trees of {sample.sizes.mean():.0f} nodes, 100 rows, {backend}, {dtype}"
        yield (
            case,
            seconds,
            len(sample) / seconds,
            "trees",
            len(sample) / 1e6 if dtype == "float32" and not count else None,
        )


def time_searches():
    cases = [
        ("gp, Table II", vgp.GP(), 10**5, {}, 0.2),
        ("gp, tuner=lm, 2,000 trees", vgp.GP(population=2000, tuner="lm"), 1000, {"generations": 10}, None),
        ("gp, tuner=es", vgp.GP(tuner="es"), 1000, {"generations": 10}, None),
        ("gpa_es", vgp.GPAES(), 1000, {"generations": 5}, None),
        ("terms", vgp.Terms(), 1000, {"generations": 10}, None),
        ("terms", vgp.Terms(), 10**6, {"generations": 10}, None),
    ]
    for name, algorithm, row_count, options, max_seconds in cases:
        X, y = make_dataset(row_count)
        y = y + np.random.default_rng(2).normal(size=row_count)
        for backend in ("cupy", "numpy"):

            def run_search(seed):
                settings = Settings(algorithm=algorithm, seed=seed, backend=backend, dtype="float32", **options)  # noqa: B023
                start = perf_counter()
                fit_regression(settings, settings.problem(X, y))  # noqa: B023
                return perf_counter() - start

            if backend == "cupy":
                run_search(0)  # compiles
            seconds = median(map(run_search, range(3)))
            yield (
                f"{name}, {row_count:,} rows, {backend}",
                seconds,
                1 / seconds,
                "runs",
                max_seconds if backend == "cupy" else None,
            )


def main():
    parts = {"scoring": time_scoring, "fitting": time_fitting, "searches": time_searches}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments, has_failed = parser.parse_args(), False
    print(cupy.cuda.runtime.getDeviceProperties(cupy.cuda.get_device_id())["name"].decode(), "CuPy", cupy.__version__)
    print("\n| check | result |\n|---|---|")
    for check, passed in check_results():
        print(f"| {check} | {'passed' if passed else 'FAILED'} |", flush=True)
        has_failed |= not passed
    print("\n| case | ms | per second | target |\n|---|--:|--:|---|")
    for part in arguments.parts:
        for case, seconds, rate, unit, max_seconds in parts[part]():
            is_missed = max_seconds is not None and seconds > max_seconds
            target = f"{1e3 * max_seconds:.3g} ms: {'MISSED' if is_missed else 'met'}" if max_seconds else ""
            print(f"| {case} | {1e3 * seconds:.4g} | {rate:.3g} {unit} | {target} |", flush=True)
            has_failed |= is_missed
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
