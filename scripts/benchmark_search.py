"""Record the recovery, test R² and CPU time of the default search under generation budgets, and summarize recordings.

The results do not depend on the machine's load. The script uses only the public API, so two versions of vgp can be
compared on the same trials. The method is in docs/benchmarks/ablation.md.

    python scripts/benchmark_search.py exact noisy real --data DIRECTORY --output trials.jsonl --label before
    python scripts/benchmark_search.py --output trials.jsonl
"""

import argparse
import csv
import json
import re
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import vgp

TEXTBOOK_PATH = Path(__file__).parent / "data" / "textbook_laws.csv"
UCI_NAMES = ["airfoil", "concrete", "housing", "istanbul", "protein", "slump", "wine_red", "wine_white", "yacht"]
SUITES = ["exact", "noisy", "real", "small"]
NOISE = 0.03  # proportional to the target
NOISY_GENERATIONS = 60
TABLE_BUDGETS = {"real": (300, 60), "small": (30, 20)}  # the maximum number of training rows, and the generations


class Distribution(NamedTuple):
    low: float
    high: float
    kind: str = "uni"  # or "log" or "int"
    sign: str = "pos"  # or "both"

    def draw_samples(self, rng, row_count, extension):
        """Sample the range after raising its upper bound by `extension` times its width, in the range's own scale."""
        fractions = (1 + extension) * rng.random(row_count)
        if self.kind == "log":
            values = self.low * (self.high / self.low) ** fractions
        else:
            values = self.low + (self.high - self.low) * fractions
        values = np.round(values) if self.kind == "int" else values
        return values * rng.choice([-1, 1], row_count) if self.sign == "both" else values


class KnownFormula(NamedTuple):
    formula: vgp.Expression
    distributions: list[Distribution]
    row_count: int
    X: np.ndarray | None = None  # the training rows, if they are published

    def draw_rows(self, rng, row_count, extension=0.0):
        """Return rows on which the formula is finite."""
        X = np.empty((0, len(self.distributions)))
        while len(X) < row_count:
            drawn = np.column_stack([each.draw_samples(rng, 20 * row_count, extension) for each in self.distributions])
            X = np.vstack((X, drawn[np.isfinite(self.formula(drawn))]))
        return X[:row_count]


def read_formula_table(path, subset=None):
    """Return the problems of a CSV file by name; with `subset`, those that have it in the column `set`.

    The column `variables` holds `name:low:high[:distribution[:sign]]`, joined by `;`.
    """
    problems = {}
    for row in csv.DictReader(path.read_text().splitlines()):
        if subset in (None, row.get("set")):
            variables = [variable.split(":") for variable in row["variables"].split(";")]
            formula = vgp.Expression.parse(row["formula"], [name for name, *_ in variables])
            distributions = [Distribution(float(low), float(high), *options) for _, low, high, *options in variables]
            problems[row["name"]] = KnownFormula(formula, distributions, int(row.get("rows", 500)))
    return problems


def read_strogatz_problems(data_directory):
    """Read the published trajectories from `data_directory`, and their formulas from a table in its README.md."""
    problems, readme = {}, (data_directory / "README.md").read_text()
    for name, text in re.findall(r"^\| (\w+[12]) \| `(.+)` \|$", readme, re.MULTILINE):
        X = np.loadtxt(data_directory / "strogatz" / f"{name}.csv", delimiter=",", skiprows=1)[:, :2]
        distributions = [Distribution(column.min(), column.max()) for column in X.T]
        problems[name] = KnownFormula(vgp.Expression.parse(text, ["x", "y"]), distributions, len(X), X)
    return problems


def read_known_formulas(data_directory):
    """Return the problems of the textbook, Feynman, FastSRB, classic and Strogatz suites by name."""
    laws = data_directory / "laws"
    paths = TEXTBOOK_PATH, data_directory / "feynman.csv", laws / "fastsrb.csv", laws / "classic.csv"
    suites = {path.stem: read_formula_table(path) for path in paths} | {
        "strogatz": read_strogatz_problems(data_directory)
    }
    return {f"{suite}/{name}": problem for suite, each in suites.items() for name, problem in each.items()}


def run_recovery_trial(problem, noise, algorithm, seed):
    """A formula is recovered if it is within the tolerance on 90% of 1,000 new rows from ranges extended by 25%."""
    rng = np.random.default_rng(seed)
    X = problem.draw_rows(rng, problem.row_count) if problem.X is None else problem.X
    y = problem.formula(X) * (1 + noise * rng.normal(size=len(X)))
    model = vgp.SymbolicRegressor(
        algorithm, generations=NOISY_GENERATIONS if noise else None, catalogue=False, random_state=seed
    )
    formula, X_test = model.fit(X, y).expression_, problem.draw_rows(rng, 1000, extension=0.25)
    expected = problem.formula(X_test)
    tolerances = max(1e-4, 2 * noise) * (np.abs(expected) + 0.01 * np.median(np.abs(expected)))
    return {"recovered": bool(np.mean(np.abs(formula(X_test) - expected) < tolerances) >= 0.9), "size": formula.size}


def run_accuracy_trial(path, max_rows, generations, algorithm, seed):
    """Train on three quarters of the rows, at most `max_rows`, and test on the others."""
    table = np.random.default_rng(seed).permutation(np.loadtxt(path, delimiter=",", skiprows=1))
    train, test = np.split(table, [min(max_rows, len(table) * 3 // 4)])
    model = vgp.SymbolicRegressor(algorithm, generations=generations, catalogue=False, random_state=seed)
    formula = model.fit(train[:, :-1], train[:, -1]).expression_
    r2 = 1 - np.mean((formula(test[:, :-1]) - test[:, -1]) ** 2) / test[:, -1].var()
    return {"r2": float(np.nan_to_num(r2, nan=-np.inf)), "size": formula.size}


def list_trials(data_directory, suite, seed, stride):
    """Return the function of (algorithm, seed) for each problem of `suite`, by name.

    The exact suite has every `stride`th known formula from the index `seed`, and the noisy suite a quarter of those.
    """
    if suite in TABLE_BUDGETS:
        paths = [data_directory / "uci" / f"{name}.csv" for name in UCI_NAMES]
        paths += sorted((data_directory / "srbench").glob("[0-9]*.csv"))
        return {path.stem: partial(run_accuracy_trial, path, *TABLE_BUDGETS[suite]) for path in paths}
    noise, stride = (NOISE, 4 * stride) if suite == "noisy" else (0.0, stride)
    problems = list(read_known_formulas(data_directory).items())[seed % stride :: stride]
    return {name: partial(run_recovery_trial, problem, noise) for name, problem in problems}


def read_records(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def record_trials(arguments, label, build_algorithm, is_selected=lambda name, seed: True, get_details=dict):
    """Append a record to the output file for each selected trial that it lacks."""
    recorded = {(each["label"], each["suite"], each["name"], each["seed"]) for each in read_records(arguments.output)}
    for seed in arguments.seeds:
        for suite in arguments.suites:
            for name, run_trial in list_trials(arguments.data, suite, seed, arguments.stride).items():
                if (label, suite, name, seed) in recorded or not is_selected(name, seed):
                    continue
                start = time.process_time()
                with np.errstate(all="ignore"):
                    result = run_trial(build_algorithm(), seed)
                result |= {"seconds": round(time.process_time() - start, 3)} | get_details()
                with arguments.output.open("a") as file:
                    print(json.dumps({"label": label, "suite": suite, "name": name, "seed": seed} | result), file=file)


def print_summary(records):
    """Print a row for each suite and label, with the differences from the first label on the same trials."""
    groups = defaultdict(lambda: defaultdict(dict))
    for record in records:
        groups[record["suite"]][record["label"]][record["name"], record["seed"]] = record
    for suite, by_label in groups.items():
        reference = next(iter(by_label.values()))
        print(f"\n| {suite} | trials | result | mean size | CPU s | reference CPU s |\n|---|--:|---|--:|--:|--:|")
        for label, trials in by_label.items():
            pairs = [(trial, reference[key]) for key, trial in trials.items() if key in reference]
            size, seconds = (
                np.mean([a["size"] for a, _ in pairs]),
                np.sum([[a["seconds"], b["seconds"]] for a, b in pairs], 0),
            )
            result = format_accuracy(pairs) if suite in TABLE_BUDGETS else format_recovery(pairs)
            print(f"| {label} | {len(pairs)} | {result} | {size:.1f} | {seconds[0]:.0f} | {seconds[1]:.0f} |")


def format_recovery(pairs):
    recovered, reference = np.array([[a["recovered"], b["recovered"]] for a, b in pairs]).T
    return f"{recovered.sum()} recovered (+{np.sum(recovered > reference)}, -{np.sum(recovered < reference)})"


def format_accuracy(pairs):
    """R² is clipped at 0 in the mean, and the trials below 0 and below -1 are counted."""
    scores = np.array([[a["r2"], b["r2"]] for a, b in pairs]).T
    clipped, reference = np.maximum(scores, 0)
    change, error = np.mean(clipped - reference), np.std(clipped - reference) / np.sqrt(len(pairs))
    failures = f"{np.sum(scores[0] < 0)} below 0, {np.sum(scores[0] < -1)} below -1"
    return f"R² {clipped.mean():.3f} ({change:+.3f} ± {error:.3f}), {failures}"


def build_parser(description):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="*", choices=SUITES)
    parser.add_argument("--data", type=Path, help="directory with feynman.csv, laws/, strogatz/, uci/ and srbench/")
    parser.add_argument("--output", type=Path, required=True, help="JSON Lines file; recorded trials are not repeated")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--stride", type=int, default=4, help="each seed fits every Nth known formula")
    return parser


def main():
    parser = build_parser(__doc__)
    parser.add_argument("--label", default="default", help="name of this version of vgp in the records")
    arguments = parser.parse_args()
    record_trials(arguments, arguments.label, vgp.Terms)
    print_summary(read_records(arguments.output))


if __name__ == "__main__":
    main()
