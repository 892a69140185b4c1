"""Measure the catalogue and the weights of the alternatives. The method is in docs/benchmarks/alternatives.md."""

import argparse
import re
from collections import Counter
from itertools import pairwise
from time import process_time

import numpy as np
from benchmarking import print_header, print_row

import vgp

NOISE_LEVEL = 0.03
# For each family: its formula, the ranges of its constants a, b and c, and the range of x with its spacing.
LINEAR, LOG = np.linspace, np.geomspace
FAMILIES = {
    "linear": ("a*x + b", [(0.5, 3), (2, 10)], (0, 10, LINEAR)),
    "quadratic": ("a*(x - b)**2 + c", [(0.5, 2), (2, 7), (2, 10)], (0, 10, LINEAR)),
    "logarithmic": ("a*log(x) + b", [(1, 3), (1, 4)], (1, 100, LOG)),
    "power law": ("a*x**b", [(1, 5), (0.2, 2.8)], (0.5, 20, LOG)),
    "exponential growth": ("a*exp(b*x)", [(1, 5), (0.15, 0.4)], (0, 10, LINEAR)),
    "exponential decay": ("a*exp(-b*x)", [(5, 50), (0.2, 0.6)], (0, 10, LINEAR)),
    "exponential approach to a plateau": ("a*exp(-b*x) + c", [(30, 70), (0.3, 0.8), (15, 30)], (0, 10, LINEAR)),
    "exponential saturation": ("a*(1 - exp(-b*x))", [(5, 50), (0.3, 0.8)], (0.3, 10, LINEAR)),
    "biexponential decay": ("a*exp(-b*x) + 10*exp(-c*x)", [(10, 20), (1.5, 3), (0.08, 0.15)], (0.05, 25, LOG)),
    "logistic": ("a/(1 + exp(-b*(x - c)))", [(5, 50), (0.7, 1.5), (3, 6)], (0, 10, LINEAR)),
    "Gompertz": ("a*exp(-exp(-b*(x - c)))", [(5, 50), (0.5, 1), (2, 4)], (0, 10, LINEAR)),
    "Michaelis-Menten": ("a*x/(b + x)", [(50, 250), (0.5, 3)], (0.1, 20, LOG)),
    "substrate inhibition": ("a*x/(b + x + x**2/c)", [(50, 250), (0.5, 2), (5, 15)], (0.1, 50, LOG)),
    "Hill": ("a*x**c/(b**c + x**c)", [(50, 250), (1, 4), (1.5, 3.5)], (0.2, 20, LOG)),
    "four-parameter logistic": ("20 + a/(1 + (x/b)**c)", [(60, 100), (0.5, 3), (0.8, 2)], (0.01, 100, LOG)),
    "Gaussian peak": ("a*exp(-0.5*((x - b)/c)**2)", [(5, 50), (4, 6), (1, 2)], (0, 10, LINEAR)),
    "Lorentzian peak": ("a/(1 + ((x - b)/c)**2)", [(5, 50), (4, 6), (1, 2)], (0, 10, LINEAR)),
    "Bateman": ("a*(exp(-b*x) - exp(-c*x))", [(5, 50), (0.1, 0.2), (1, 2)], (0.2, 24, LOG)),
    "Arrhenius": ("a*exp(-b/x)", [(1e5, 1e7), (3000, 6000)], (280, 500, LINEAR)),
    "second-order decay": ("a/(1 + b*x)", [(5, 50), (0.4, 1.5)], (0, 10, LINEAR)),
}
# Formulas that belong to no family, several of which resemble one. x ranges from 0.5 to 10.
OTHER_FORMULAS = [
    "a*tanh(x/b)",
    "a*atan(x/b)",
    "a*x + b/x",
    "a*x*log(x) + b",
    "a*sqrt(x**2 + b**2)",
    "a*log(1 + x**2/b)",
    "a*x + b*sin(x)",
    "a*x**2*exp(-x/b)",
    "a*sqrt(x) - x/b",
    "a*log(x + b)/x",
]
WEIGHT_BINS = [0, 0.05, 0.2, 0.5, 0.8, 0.95, 1]


def draw_dataset(rng, text, ranges, spacing, is_proportional):
    """Return a formula with random constants, 10 to 30 rows, and their noisy target."""
    constants = {name: f"{rng.uniform(*ends):.6g}" for name, ends in zip("abc", ranges, strict=False)}
    tokens = (constants.get(token, token) for token in re.split(r"(\w+)", text))
    formula, (low, high, build_grid) = vgp.Expression.parse("".join(tokens), ["x"]), spacing
    X = build_grid(low, high, rng.integers(10, 31))[:, None]
    y = formula(X)
    return (
        formula,
        X,
        y + NOISE_LEVEL * (np.abs(y) if is_proportional else np.sqrt(np.mean(y**2))) * rng.normal(size=len(y)),
    )


def fit_model(X, y, seed, **options):
    """Return a fitted model and the CPU seconds of the fit."""
    start = process_time()
    return vgp.SymbolicRegressor(random_state=seed, **options).fit(X, y), process_time() - start


def run_families(arguments):
    ranks, outcomes, misses = {False: [], True: []}, [], Counter()
    for seed in range(arguments.first, arguments.first + arguments.count):
        for index, (name, family) in enumerate(FAMILIES.items()):
            is_proportional = bool((seed + index) % 2)
            _, X, y = draw_dataset(np.random.default_rng([seed, index]), *family, is_proportional)
            alternatives = fit_model(X, y, seed)[0].alternatives_
            names = [alternative.name for alternative in alternatives]
            ranks[is_proportional].append(names.index(name) if name in names else np.inf)
            outcomes += [(alternative.weight, alternative.name == name) for alternative in alternatives]
            misses.update([(name, alternatives[0].label)] * (names[0] != name))
    print_header("noise", "fits", "true family first", "among the first three")
    for label, values in ("constant", ranks[False]), ("proportional", ranks[True]), ("all", ranks[False] + ranks[True]):
        print_row(label, len(values), *(f"{np.mean(np.less(values, count)):.0%}" for count in (1, 3)))
    print_header("weight", "alternatives", "mean weight", "true family")
    weights, is_true = np.transpose(outcomes)
    for low, high in pairwise(WEIGHT_BINS):
        if (rows := (low < weights) & (weights <= high)).any():
            print_row(f"{low} to {high}", rows.sum(), f"{weights[rows].mean():.2f}", f"{is_true[rows].mean():.2f}")
    print_header("true family", "ranked first", "fits", label_column_count=2)
    for names, count in misses.most_common():
        print_row(*names, count)


def run_others(arguments):
    errors = []
    for seed in range(arguments.first, arguments.first + arguments.count):
        for index, text in enumerate(OTHER_FORMULAS):
            rng = np.random.default_rng([seed, index, 1])
            formula, X, y = draw_dataset(rng, text, [(1, 3), (1.5, 4)], (0.5, 10, LINEAR), (seed + index) % 2)
            fits = [fit_model(X, y, seed, catalogue=catalogue) for catalogue in (False, True)]
            grids = (np.linspace(*ends, 200)[:, None] for ends in ((0.5, 10), (10, 15)))
            errors.append(
                [
                    [np.sqrt(np.mean((model.expression_(grid) - formula(grid)) ** 2)) / y.std() for model, _ in fits]
                    for grid in grids
                ]
            )
    print_header("", "catalogue=False", "default")
    for label, values in zip(("within", "beyond"), np.swapaxes(errors, 0, 1), strict=True):
        print_row(
            f"geometric mean error {label} the data", *(f"{each:.2%}" for each in np.exp(np.log(values).mean(axis=0)))
        )


def run_exact(arguments):
    print_header("formula", "seconds, catalogue=False", "seconds, default", "name")
    for text in "2.5*x0/x1", "3*x0 + 2", "4*x0/(x0 + 1.5)", "5*exp(-0.7*x0)", "x0*x1 + sin(x0)", "x0**3 - 2*x0":
        X = np.random.default_rng(0).uniform(1, 3, (200, 1 + ("x1" in text)))
        y = vgp.Expression.parse(text, ["x0", "x1"][: X.shape[1]])(X)
        fits = [
            [fit_model(X, y, 0, catalogue=catalogue) for catalogue in (False, True)] for _ in range(arguments.count)
        ]
        seconds = np.min([[duration for _, duration in pair] for pair in fits], axis=0)
        print_row(f"`{text}`", *(f"{each:.3f}" for each in seconds), fits[0][1][0].alternatives_[0].name or "")


def main():
    parser, studies = (
        argparse.ArgumentParser(description=__doc__),
        {"families": run_families, "others": run_others, "exact": run_exact},
    )
    parser.add_argument("study", choices=studies)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=3, help="the number of seeds")
    arguments = parser.parse_args()
    studies[arguments.study](arguments)


if __name__ == "__main__":
    main()
