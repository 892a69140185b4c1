"""Fit given forms without starting values: NIST's reference problems, and curves far from the origin of their column.

The method is in docs/benchmarks/accuracy.md.
"""

import argparse
import csv
from pathlib import Path
from statistics import median
from time import process_time

import numpy as np
import pandas as pd
from benchmarking import print_header, print_row
from scipy.optimize import curve_fit

import vgp

RELATIVE_TOLERANCE = 1e-6
# By form: the same family of curves in u = (t - first t) / range of t, and the constants that generate the data.
SHIFTED_CURVES = {
    "a + b*t": (lambda u, a, b: a + b * u, (2, 3)),
    "a + b*t + c*t**2": (lambda u, a, b, c: a + b * u + c * u**2, (2, 3, -4)),
    "a/(1 + exp(b - c*t))": (lambda u, a, b, c: a / (1 + np.exp(b - c * u)), (5, 6, 14)),
    "a/(1 + exp(-(t - m)/s))": (lambda u, a, m, s: a / (1 + np.exp(-(u - m) / s)), (5, 0.6, 0.05)),
    "c + exp(a - t/s)": (lambda u, c, a, s: c + np.exp(a - u / s), (1, 1.5, 0.2)),
    "(a + b*t)/(1 + c*t)": (lambda u, a, b, c: (a + b * u) / (1 + c * u), (1, 30, 6)),
    "a + b*log(t - c)": (lambda u, a, b, c: a + b * np.log(u - c), (1, 2, -0.1)),
    "c + a*exp(-(t - m)**2/(2*s**2))": (
        lambda u, c, a, m, s: c + a * np.exp(-((u - m) ** 2) / (2 * s**2)),
        (1, 3, 0.3, 0.04),
    ),
    "c + a*sin(w*t + p)": (lambda u, c, a, w, p: c + a * np.sin(w * u + p), (1, 2, 140, 1)),
    "c + b*t + a*cos(2*pi*t/P + p)": (lambda u, c, b, a, w, p: c + b * u + a * np.cos(w * u + p), (1, 9, 1, 60, 2)),
    "exp(a - b*t)*cos(w*(t - s))": (lambda u, a, b, w, s: np.exp(a - b * u) * np.cos(w * (u - s)), (1, 3, 50, 0.1)),
}
TIME_AXES = {"0 to 99": (0, 1), "years": (1925, 1), "Unix seconds": (1.7e9, 600)}


def fit_form(form, X, y, seed):
    """Return the residual sum of squares and the CPU seconds."""
    start = process_time()
    model = vgp.SymbolicRegressor(form=form, loss="mse", random_state=seed).fit(X, y)
    return np.sum(np.square(model.predict(X) - y)), process_time() - start


def benchmark_nist(directory, seeds):
    print_header("problem", "seeds at the certified sum", "largest ratio to it", "median CPU seconds")
    solved_count, problems = 0, list(csv.DictReader((directory / "index.csv").read_text().splitlines()))
    for problem in problems:
        table = pd.read_csv(directory / f"{problem['name']}.csv")
        X, y, certified = table.iloc[:, :-1], table.iloc[:, -1].to_numpy(), float(problem["certified_rss"])
        sums, seconds = np.transpose([fit_form(problem["form"], X, y, seed) for seed in seeds])
        # The second term is the float64 rounding of the residuals. It matters only where they are near 1e-13.
        limit = (np.sqrt(certified * (1 + RELATIVE_TOLERANCE)) + np.finfo(float).eps * np.linalg.norm(y)) ** 2
        solved_count += (sums <= limit).all()
        print_row(problem["name"], (sums <= limit).sum(), f"{sums.max() / certified:.8f}", f"{median(seconds):.2f}")
    print(f"\n{solved_count} of {len(problems)} problems reach the certified sum with all {len(seeds)} seeds.\n")


def benchmark_origins(seeds):
    print_header("form", *TIME_AXES, "median CPU seconds")
    u = np.linspace(0, 1, 100)
    for form, (function, constants) in SHIFTED_CURVES.items():
        counts, durations = dict.fromkeys(TIME_AXES, 0), []
        for seed in seeds:
            y = function(u, *constants) + np.random.default_rng(seed).normal(0, 0.1, len(u))
            optimum = np.sum(np.square(function(u, *curve_fit(function, u, y, constants)[0]) - y))
            for name, (origin, step) in TIME_AXES.items():
                total, seconds = fit_form(form, pd.DataFrame({"t": origin + step * np.arange(len(u))}), y, seed)
                counts[name] += total <= optimum * (1 + RELATIVE_TOLERANCE)
                durations.append(seconds)
        print_row(f"`{form}`", *counts.values(), f"{median(durations):.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="+", choices=("nist", "origins"))
    parser.add_argument(
        "--data", type=Path, help="the directory whose nist/ has index.csv and a table for each problem"
    )
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    if "nist" in arguments.suites:
        benchmark_nist(arguments.data / "nist", range(arguments.seeds))
    if "origins" in arguments.suites:
        benchmark_origins(range(arguments.seeds))
