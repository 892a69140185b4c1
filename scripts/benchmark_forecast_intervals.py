"""Measure the coverage of forecast intervals by rolling origin, on steps after those of the fit.

Prints a Markdown table. The method is in docs/benchmarks/tasks.md.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from benchmark_forecasting import simulate_mackey_glass
from benchmarking import print_header, print_row

import vgp

LEVELS, HORIZON, TRAIN_LENGTHS, TEST_LENGTH, BURN_IN = (0.8, 0.95), 12, (60, 240), 72, 50
MAX_TEST_LENGTH = 300  # of a recorded series

# The next value as a function of the earlier values, the standard normal shocks up to this step, and a generator.
PROCESSES = {
    "AR(2)": lambda y, e, rng: 1.2 * y[-1] - 0.5 * y[-2] + e[-1],
    "ARMA(1,1)": lambda y, e, rng: 0.7 * y[-1] + e[-1] + 0.6 * e[-2],
    "AR(1), Student's t(3) errors": lambda y, e, rng: 0.7 * y[-1] + rng.standard_t(3),
    "random walk with drift": lambda y, e, rng: y[-1] + 0.2 + e[-1],
    "trend and season": lambda y, e, rng: 0.05 * len(y) + 5 * np.sin(np.pi * len(y) / 6) + e[-1],
    "growth, 3% noise": lambda y, e, rng: y[-1] * (1.01 + 0.03 * e[-1]),
    "threshold AR": lambda y, e, rng: (0.9 * y[-1] if y[-1] < 1 else -0.5 * y[-1]) + 0.3 + 0.5 * e[-1],
    "chaotic Ricker map": lambda y, e, rng: y[-1] * np.exp(2.8 * (1 - y[-1]) + 0.03 * e[-1]),
    "Poisson counts": lambda y, e, rng: rng.poisson(2 + 0.7 * y[-1]),
}


def simulate_process(step, length, rng):
    y, shocks = [0.5, 0.5], rng.normal(size=BURN_IN + length + 2)
    while len(y) < len(shocks):
        y.append(step(y, shocks[: len(y) + 1], rng))
    return np.array(y[-length:], np.float64)


def generate_cases(data_directory, draws):
    """Yield the name of each series, its values, and the number of steps to fit."""
    for index, (name, step) in enumerate(PROCESSES.items()):
        for draw in draws:
            for length in TRAIN_LENGTHS:
                rng = np.random.default_rng([index, draw, length])
                yield name, simulate_process(step, length + TEST_LENGTH, rng), length
    files = sorted(data_directory.glob("*.csv")) if data_directory else []
    series = {path.stem: np.loadtxt(path, delimiter=",", skiprows=1, ndmin=2)[:, -1] for path in files}
    for name, y in ({"Mackey-Glass": simulate_mackey_glass()} | series).items():
        for fraction in (0.6, 0.75):
            yield name, y, int(fraction * len(y))


def compute_coverage(model, y, start):
    """Return the fraction of the values inside their intervals, with shape (level_count, HORIZON)."""
    y = y[: start + MAX_TEST_LENGTH]
    actual = np.lib.stride_tricks.sliding_window_view(y[start:], HORIZON)
    bounds = np.array([model.backtest_interval(y, start=start, horizon=HORIZON, level=level) for level in LEVELS])
    return ((bounds[:, 0] <= actual) & (actual <= bounds[:, 1])).mean(axis=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, nargs="?", help="CSV files of series, value column last")
    parser.add_argument("--draws", type=int, nargs="+", default=[10, 11, 12])
    parser.add_argument("--generations", type=int)
    arguments, coverages = parser.parse_args(), {}
    warnings.simplefilter("ignore", UserWarning)
    for name, y, length in generate_cases(arguments.data_directory, arguments.draws):
        model = vgp.SymbolicForecaster(generations=arguments.generations, random_state=0).fit(y[:length])
        coverages.setdefault(name, []).append(compute_coverage(model, y, length))
    coverages["all"] = [coverage for group in coverages.values() for coverage in group]
    leads = {"1 step": slice(1), f"{HORIZON} steps": slice(-1, None), f"1 to {HORIZON}": slice(None)}
    print_header("series", "fits", *(f"{level:.0%}, {lead}" for level in LEVELS for lead in leads))
    for name, group in coverages.items():
        cells = [f"{100 * means[steps].mean():.0f}" for means in np.mean(group, axis=0) for steps in leads.values()]
        print_row(name, len(group), *cells)


if __name__ == "__main__":
    main()
