"""Time each feature through each interface, with baselines. The method is in docs/benchmarks/performance.md."""

import argparse
import io
import math
import shlex
import subprocess
import sys
import warnings
from collections import defaultdict
from contextlib import chdir, redirect_stdout
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from benchmarking import measure_min_seconds, print_header, print_row
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, LogisticRegression

import vgp
from vgp.cli.sweep.summary import summarize_sweep
from vgp.tables import prepare, read_table

GENERATIONS = 20  # a fixed search budget isolates the overhead of each feature
STEP = 0.1  # sampling interval of the oscillation
FORM, SYSTEM = "V*c/(K + c)", "du/dt = a*v; dv/dt = b*u"
SHAPE = vgp.Constraints(monotonic={"x2": "increasing"}, output_range=(-2, None))
SHAPE_KEYS = "'constraints.monotonic={x2: increasing}' 'constraints.output_range=[-2, null]'"
FEATURES = {  # the table, the estimator and the equivalent command-line keys
    "regression": ("plain", vgp.SymbolicRegressor(), ""),
    "outliers": ("contaminated", vgp.SymbolicRegressor(), ""),
    "missing": ("incomplete", vgp.SymbolicRegressor(), ""),
    "shapes": ("plain", vgp.SymbolicRegressor(constraints=SHAPE), SHAPE_KEYS),
    "alternatives": ("curve", vgp.SymbolicRegressor(), ""),
    "form": ("curve", vgp.SymbolicRegressor(form=FORM), f"'form={FORM}'"),
    "groups": ("grouped", vgp.SymbolicRegressor(), ""),
    "classification": ("labeled", vgp.SymbolicClassifier(), "task=classification"),
    "transform": ("plain", vgp.SymbolicTransformer(), "task=transform"),
    "forecast": ("oscillation", vgp.SymbolicForecaster(lags=4), "task=forecast task.lags=4"),
    "dynamics": ("oscillation", vgp.SymbolicDynamics(), "task=dynamics"),
    "dynamics_form": ("oscillation", vgp.SymbolicDynamics(form=SYSTEM), f"task=dynamics 'form={SYSTEM}'"),
}

measure_seconds = partial(measure_min_seconds, min_total_seconds=0.3)


def make_tables(row_count):
    """Return the data frames by name. The last column of each is the target."""
    rng = np.random.default_rng(0)
    X, noise = rng.uniform(1, 3, (row_count, 10)), rng.normal(size=row_count)
    exact = X[:, 0] * np.tanh(X[:, 1] - 2) + X[:, 2] ** 1.3 / (X[:, 3] + X[:, 4])
    inputs, y = {f"x{index}": column for index, column in enumerate(X.T)}, exact + 0.2 * noise
    contaminated = (exact + 3) * (1 + 0.05 * noise) * np.where(np.arange(row_count) % 50 == 7, 10, 1)
    site = rng.choice(["north", "south", "east"], row_count)
    incomplete = {name: np.where(rng.random(row_count) < 0.02, np.nan, column) for name, column in inputs.items()}
    c, t = rng.uniform(0, 5, row_count), STEP * np.arange(row_count)
    subject = np.arange(row_count) % math.isqrt(row_count)
    amplitudes = rng.uniform(4, 12, row_count)[subject]
    tables = {
        "plain": inputs | {"y": y},
        "contaminated": inputs | {"y": contaminated},
        "incomplete": incomplete | {"site": site, "y": y + (site == "north")},
        "curve": {"c": c, "y": 210 * c / (0.6 + c) + 5 * noise},
        "grouped": {"subject": subject, "c": c, "y": amplitudes * np.exp(-0.3 * c) + 0.1 * noise},
        "labeled": inputs | {"y": y > np.median(y)},
        "oscillation": {"time": t, "u": np.sin(t) + 0.01 * noise, "v": np.cos(t) + 0.01 * rng.permutation(noise)},
    }
    return {name: pl.DataFrame(columns, nan_to_null=True) for name, columns in tables.items()}


def time_library(feature, table):
    """Yield the label and the seconds of each call. A label that starts with a space is a baseline."""
    model = clone(FEATURES[feature][1]).set_params(generations=GENERATIONS, random_state=0)
    X, y = table[:, :-1], table[:, -1].to_numpy()
    is_series, data = FEATURES[feature][0] == "oscillation", (X, y)
    if is_series:
        data = (y,) if feature == "forecast" else (table["u", "v"], STEP)
    yield "fit", measure_seconds(model.fit, *data)
    yield "report", measure_seconds(model.write_report, "report.html", *(data if is_series else [data]))
    match feature:
        case "regression":
            yield from time_regressor_methods(model, X.to_numpy(order="c"), y)
        case "missing" | "groups":
            yield "predict", measure_seconds(model.predict, X)
        case "classification":
            yield " logistic regression", measure_seconds(LogisticRegression().fit, X, y)
        case "forecast":
            yield "intervals of 100 steps", measure_seconds(model.predict_interval, 100)
        case "dynamics_form":
            yield "band of 100 steps", measure_seconds(model.simulate_interval, [0, 1], STEP * np.arange(100))


def time_regressor_methods(model, X, y):
    yield " linear regression", measure_seconds(LinearRegression().fit, X, y)
    yield "fit with the default budget", measure_seconds(vgp.SymbolicRegressor(random_state=0).fit, X, y)
    exec(model.to_python(), module := {})
    for label, inputs in (("one row", X[:1]), ("all rows", X)):
        yield f"predict {label}", measure_seconds(model.predict, inputs)
        yield f" exported NumPy code, {label}", measure_seconds(module["predict"], inputs)
    languages = ("python", "c", "latex", "sympy", "excel", "matlab", "fortran", "torch", "jax")
    exports = [getattr(model.expression_, f"to_{language}") for language in languages]
    model.expression_.to_sympy()  # imports SymPy
    yield "nine exports", measure_seconds(lambda: [export() for export in exports])
    yield "save", measure_seconds(model.save, "model.json")
    yield "load", measure_seconds(vgp.load, "model.json")
    variation, scorer = vgp.Variation(model.feature_names_in_.tolist(), random_state=0), vgp.Scorer(X, y, "mse")
    trees = variation.generate(100, initial_depth=3)
    yield "vary and score 100 trees", measure_seconds(lambda: scorer.score(variation.vary(trees, crossover=0.9)))
    yield "fit the constants of 10 trees", measure_seconds(scorer.fit_constants, trees[:10])


def time_python(*arguments):
    return measure_seconds(partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True))


def time_vgp(keys):
    return time_python("-m", "vgp", *shlex.split(keys))


def time_command(feature, _):
    yield "command", time_vgp(f"data=data.csv generations={GENERATIONS} hydra.run.dir=run {FEATURES[feature][2]}")
    if feature == "regression":
        yield "command to resume for one generation", time_vgp(f"resume=run generations={GENERATIONS + 1}")
        yield "command to predict", time_vgp("data=data.csv task=predict model=run")
        yield "read the CSV file", measure_seconds(lambda: prepare(read_table("data.csv")))
        yield " Polars", measure_seconds(pl.read_csv, "data.csv")


def time_multirun(feature, _):
    keys = f"-m data=data.csv generations={GENERATIONS} {FEATURES[feature][2]}"
    yield "multirun of one job", time_vgp(keys)
    if feature == "regression":
        yield "multirun of four seeds", time_vgp(f"{keys} seed=range(4) hydra.sweep.dir=sweep")
        with redirect_stdout(io.StringIO()):
            seconds = measure_seconds(summarize_sweep, Path("sweep"))
        yield "summary of those four", seconds


def print_startup_times():
    imports = ("import numpy", "import vgp", "from vgp import Expression", "from vgp import SymbolicRegressor")
    print_header("process", "seconds")
    for arguments in [("-c", code) for code in (*imports, "import sklearn.base")] + [("-m", "vgp")]:
        print_row(shlex.join(arguments), f"{np.median([time_python(*arguments) for _ in range(3)]):.2f}")


def main():
    interfaces = {"library": time_library, "command": time_command, "multirun": time_multirun}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help=f"wildcards for: startup, {', '.join(FEATURES)}")
    parser.add_argument("--interfaces", nargs="+", choices=interfaces, default=list(interfaces))
    parser.add_argument("--rows", type=int, nargs="+", default=[100, 10_000, 1_000_000])
    arguments = parser.parse_args()
    selected = [name for name in ("startup", *FEATURES) if any(map(partial(fnmatch, name), arguments.patterns))]
    warnings.simplefilter("ignore")  # such as those about the group column and the rows with a missing input
    if "startup" in selected:
        selected.remove("startup")
        with TemporaryDirectory() as directory, chdir(directory):
            print_startup_times()
    tables = [make_tables(row_count) for row_count in arguments.rows]
    print_header("feature", "ms", *(f"{row_count:,} rows" for row_count in arguments.rows), label_column_count=2)
    for feature in selected:
        cells = defaultdict(list)
        for table in (tables_by_name[FEATURES[feature][0]] for tables_by_name in tables):
            with TemporaryDirectory() as directory, chdir(directory):
                table.write_csv("data.csv", float_precision=6)
                for interface in arguments.interfaces:
                    for label, seconds in interfaces[interface](feature, table):
                        cells[label].append(f"{1000 * seconds:,.0f}" if seconds >= 0.01 else f"{1000 * seconds:.2g}")
        for label, times in cells.items():
            print_row(feature, f"*{label.strip()}*" if label.startswith(" ") else label, *times)


if __name__ == "__main__":
    main()
