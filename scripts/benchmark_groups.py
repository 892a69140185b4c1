"""Fit one formula to grouped data: generated formulas, stellar streams, and the time against the number of groups.

The method is in docs/benchmarks/groups.md.
"""

import argparse
import warnings
from pathlib import Path
from statistics import median
from time import process_time
from typing import NamedTuple

import numpy as np
import pandas as pd
from benchmarking import print_header, print_row

import vgp

NOISE = 0.03
# The formula, the range of each input, and each constant: a number if it is shared, or a uniform range if it varies.
FORMULAS = [
    ("a*exp(-k*x)", {"x": (0, 5)}, {"a": (2, 10), "k": 0.55}),
    ("a*exp(-k*x)", {"x": (0, 8)}, {"a": (40, 120), "k": (0.15, 0.45)}),
    ("a*x/(k + x)", {"x": (0.1, 10)}, {"a": (100, 250), "k": 1.7}),
    ("a*x/(k + x)", {"x": (0.1, 10)}, {"a": 43.0, "k": (0.5, 3.5)}),
    ("a*x**b", {"x": (1, 50)}, {"a": (0.5, 3), "b": 0.72}),
    ("a*x**b", {"x": (1, 20)}, {"a": 2.3, "b": (1.2, 1.9)}),
    ("a + b*x", {"x": (0, 9)}, {"a": (200, 300), "b": (5, 30)}),
    ("a + b*log(x)", {"x": (1, 40)}, {"a": (2, 8), "b": 3.1}),
    ("a*(1 - exp(-k*x))", {"x": (0.2, 10)}, {"a": (20, 60), "k": 0.43}),
    ("b + a*exp(-k*x)", {"x": (0, 30)}, {"b": 21.0, "a": (40, 75), "k": (0.08, 0.2)}),
    ("a/(1 + exp(b - k*x))", {"x": (0, 12)}, {"a": (120, 220), "b": 2.9, "k": 0.65}),
    ("a*exp(-k*(x - m)**2)", {"x": (2, 8)}, {"a": (3, 9), "k": 0.21, "m": (4.3, 5.7)}),
    ("a*exp(-e/x)", {"x": (280, 420)}, {"a": (1e4, 5e4), "e": 2900.0}),
    ("a*x*exp(-k*x)", {"x": (0.2, 8)}, {"a": (3, 12), "k": (0.45, 0.8)}),
    ("a/(1 + k*x**2)", {"x": (0, 5)}, {"a": 7.3, "k": (0.2, 0.9)}),
    ("b + a*sin(w*x)", {"x": (0, 7)}, {"b": (8, 14), "a": 3.4, "w": 1.3}),
    ("a*x + b*x**2", {"x": (1, 30)}, {"a": (0.6, 1.8), "b": 0.057}),
    ("a*x/z**2", {"x": (1, 5), "z": (1, 4)}, {"a": (2, 9)}),
    ("a*x*exp(-k*z)", {"x": (1, 6), "z": (0, 4)}, {"a": 5.2, "k": (0.25, 0.7)}),
    ("a*sqrt(x) + b*z", {"x": (1, 20), "z": (0, 6)}, {"a": (1, 4), "b": 1.35}),
]


class Sample(NamedTuple):
    formula: vgp.Expression  # over the inputs, and then the constants
    constants: np.ndarray  # (groups, constants)
    box: np.ndarray  # (2, inputs)
    X: np.ndarray
    groups: np.ndarray
    y: np.ndarray

    def evaluate(self, X, groups):
        return self.formula(np.hstack((X, self.constants[groups])))


def generate_sample(rng, text, ranges, constants, group_count=None):
    """Draw 5 to 30 groups of 6 to 12 rows with uniform inputs, and multiply the target by 1 + N(0, NOISE)."""
    group_count = group_count or rng.integers(5, 31)
    groups = np.repeat(np.arange(group_count), rng.integers(6, 13, group_count))
    values = np.column_stack([rng.uniform(*np.broadcast_to(each, 2), group_count) for each in constants.values()])
    box = np.array(list(ranges.values()), float).T
    X = rng.uniform(*box, (len(groups), len(ranges)))
    sample = Sample(vgp.Expression.parse(text, [*ranges, *constants]), values, box, X, groups, None)
    return sample._replace(y=sample.evaluate(X, groups) * (1 + NOISE * rng.normal(size=len(groups))))


def fit_model(X, y, groups=None, seed=0, **options):
    """Return the fitted regressor and the CPU seconds."""
    start = process_time()
    model = vgp.SymbolicRegressor(random_state=seed, **options).fit(X, y, groups=groups)
    return model, process_time() - start


def draw_test_points(rng, sample, group_count):
    """Draw 1,000 points of the first groups, from the box with its upper bounds moved out by a quarter of its width."""
    low, high = sample.box
    return rng.uniform(low, high + (high - low) / 4, (1000, len(low))), rng.integers(group_count, size=1000)


def is_accurate(predictions, expected):
    """Return whether the error is under twice the noise on nine points in ten."""
    tolerances = 2 * NOISE * (np.abs(expected) + 0.01 * np.median(np.abs(expected)))
    return np.mean(np.abs(predictions - expected) < tolerances) >= 0.9


def has_true_form(model, sample):
    """Return whether as many constants vary as in truth, and a refit of the form to noise-free rows is exact."""
    form = model.model_.groups.front[model.model_.chosen].form
    text = "; ".join([str(form), *(f"{name}={constant.value}" for name, constant in model.constants_.items())])
    expected = sample.evaluate(sample.X, sample.groups)
    refit = fit_model(sample.X, expected, sample.groups, form=text, loss="mse", generations=1)[0]
    is_exact = np.allclose(refit.predict(sample.X, sample.groups), expected, rtol=1e-4, atol=0)
    return is_exact and len(model.group_stds_) == np.count_nonzero(np.ptp(sample.constants, axis=0))


def benchmark_formulas(seed, separate_count, indices):
    """Compare a grouped search with a separate one for each of the first `separate_count` groups."""
    headings = "formula", "varying", "found", "groups", "true form", "accurate", "CPU seconds"
    print_header(*headings, *["separate fits that are accurate"] * bool(separate_count), label_column_count=3)
    results, separate_results = [], []
    for index in indices:
        rng, (text, ranges, constants) = np.random.default_rng([seed, index]), FORMULAS[index]
        sample = generate_sample(rng, text, ranges, constants)
        model, seconds = fit_model(sample.X, sample.y, sample.groups, seed)
        X, groups = draw_test_points(rng, sample, len(sample.constants))
        accurate = is_accurate(model.model_.predict(X, groups.astype(object)), sample.evaluate(X, groups))
        results.append((has_true_form(model, sample), accurate, seconds))
        pairs = []
        for group in range(separate_count):
            rows, indices = sample.groups == group, np.full(len(X), group)
            separate = fit_model(sample.X[rows], sample.y[rows], seed=seed)[0].expression_(X)
            grouped = model.model_.predict(X, indices.astype(object))
            pairs.append([is_accurate(each, sample.evaluate(X, indices)) for each in (separate, grouped)])
        separate_results += pairs
        varying = ", ".join(name for name, value in constants.items() if isinstance(value, tuple))
        cells = [f"`{text}`", varying, f"`{model.group_expression_:.3}`", len(sample.constants)]
        cells += [*("yes" if flag else "no" for flag in results[-1][:2]), f"{seconds:.1f}"]
        print_row(*cells, *[f"{sum(pair[0] for pair in pairs)} of {separate_count}"] * bool(separate_count))
    true_forms, accurate, seconds = zip(*results, strict=True)
    print(
        f"\nTrue form: {sum(true_forms)} of {len(results)}. Accurate: {sum(accurate)}. Median: {median(seconds):.1f} s."
    )
    if separate_results:
        separate, grouped = np.sum(separate_results, axis=0)
        print(f"Of {len(separate_results)} groups, {separate} are accurate with separate fits and {grouped} grouped.")


def benchmark_stellar_streams(path, seed):
    table = pd.read_csv(path)
    model, seconds = fit_model(table[["x"]], table.y, table.group, seed)
    print(f"y = {model.group_expression_}, RMSE {np.sqrt(model.losses_[model.model_.chosen]):.2g}, {seconds:.1f} s")


def benchmark_scaling(seed):
    print_header("groups", "rows", "CPU seconds: search", "given form", "formula found", label_column_count=0)
    for group_count in (10, 100, 300, 1000, 3000):
        sample = generate_sample(np.random.default_rng(seed), *FORMULAS[1], group_count)
        model, seconds = fit_model(sample.X, sample.y, sample.groups, seed, generations=20)
        form_seconds = fit_model(sample.X, sample.y, sample.groups, seed, form="a*exp(-k*x0)", generations=3)[1]
        print_row(
            group_count, len(sample.y), f"{seconds:.1f}", f"{form_seconds:.2f}", f"`{model.group_expression_:.3}`"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=("formulas", "stellar", "scaling"))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--separate", type=int, default=1, help="the number of groups that are also fitted alone")
    parser.add_argument("--formulas", type=int, nargs="+", default=range(len(FORMULAS)), help="their indices")
    parser.add_argument("--data", type=Path, help="a CSV file with the columns group, x and y")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "With only")  # each separate fit has few rows
    match arguments.benchmark:
        case "formulas":
            benchmark_formulas(arguments.seed, arguments.separate, arguments.formulas)
        case "stellar":
            benchmark_stellar_streams(arguments.data, arguments.seed)
        case "scaling":
            benchmark_scaling(arguments.seed)


if __name__ == "__main__":
    main()
