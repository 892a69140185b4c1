"""Compare SymbolicClassifier and SymbolicTransformer with gplearn and linear models on several 75/25 splits.

Prints a Markdown table, and exits with status 1 if a target is missed. The method is in docs/benchmarks/tasks.md.
"""

import argparse
import sys
from pathlib import Path

import gplearn.genetic
import numpy as np
from benchmarking import print_header, print_row, time_call
from joblib import Memory, Parallel, delayed
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import vgp

MAX_REGRESSION_ROWS = 4000
TIME_LIMIT = 5
MIN_MAGIC_ACCURACY, MAX_MAGIC_NODES = 0.85, 70


def make_ridge_pipeline(*steps):
    return make_pipeline(*steps, StandardScaler(), RidgeCV(np.logspace(-4, 3, 8)))


MODEL_FACTORIES = {
    "classes": {
        "vgp": lambda seed: vgp.SymbolicClassifier(time_limit=TIME_LIMIT, random_state=seed),
        "gplearn": lambda seed: gplearn.genetic.SymbolicClassifier(random_state=seed),
        "linear": lambda seed: make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
    },
    "features": {
        "vgp": lambda seed: make_ridge_pipeline(vgp.SymbolicTransformer(random_state=seed)),
        "gplearn": lambda seed: make_ridge_pipeline(gplearn.genetic.SymbolicTransformer(random_state=seed)),
        "linear": lambda seed: make_ridge_pipeline(),
    },
}


def run_trial(part, tool, path, seed):
    """Return the test score, the fit time in seconds and, for vgp, the total node count of the formulas."""
    table = np.loadtxt(path, delimiter=",", skiprows=1)
    if part == "features":
        table = np.random.default_rng(0).permutation(table)[:MAX_REGRESSION_ROWS]
    elif tool == "gplearn" and len(np.unique(table[:, -1])) > 2:  # gplearn supports binary classification only
        return np.nan, np.nan, np.nan
    X, y = table[:, :-1], table[:, -1]
    X, test_X, y, test_y = train_test_split(X, y, random_state=seed, stratify=y if part == "classes" else None)
    model = MODEL_FACTORIES[part][tool](seed)
    with threadpool_limits(1):
        seconds, _ = time_call(model.fit, X, y)
    symbolic = model[0] if part == "features" else model
    node_count = sum(formula.size for formula in symbolic.model_.formula_set.formulas) if tool == "vgp" else np.nan
    return model.score(test_X, test_y), seconds, node_count


def run_trials(arguments):
    """Return for each tool an array of shape (data sets, splits, 3) with the results of `run_trial`."""
    run_cached_trial = Memory(arguments.cache, verbose=0).cache(run_trial)
    cases = [
        (tool, path, seed)
        for tool in MODEL_FACTORIES[arguments.part]
        for path in arguments.paths
        for seed in arguments.seeds
    ]
    results = Parallel(arguments.jobs)(
        delayed(run_trial if tool == "vgp" else run_cached_trial)(arguments.part, tool, path, seed)
        for tool, path, seed in cases
    )
    by_tool = np.reshape(
        results, (len(MODEL_FACTORIES[arguments.part]), len(arguments.paths), len(arguments.seeds), -1)
    )
    return dict(zip(MODEL_FACTORIES[arguments.part], by_tool, strict=True))


def print_table(names, results, scores):
    columns = {tool: [f"{score:.3f}" for score in scores[tool]] for tool in results}
    columns["vgp, worst split"] = [f"{score:.3f}" for score in results["vgp"][..., 0].min(axis=1)]
    columns["vgp, maximum size"] = [f"{node_count:.0f}" for node_count in results["vgp"][..., 2].max(axis=1)]
    columns |= {f"{tool}, seconds": [f"{time:.1f}" for time in results[tool][:, 0, 1]] for tool in ("vgp", "gplearn")}
    print_header("data set", *columns)
    for name, *cells in zip(names, *columns.values(), strict=True):
        print_row(name, *(cell.replace("nan", "") for cell in cells))
    means = [f"**{scores[tool].mean():.3f}**".replace("**nan**", "") for tool in results]
    print_row("**mean**", *means, *[""] * (len(columns) - len(means)))
    print()


def check_classification_targets(names, results, scores):
    yield "above gplearn wherever it applies", not (scores["vgp"] <= scores["gplearn"]).any()
    yield "above logistic regression on average", scores["vgp"].mean() > scores["linear"].mean()
    if "magic" in names:
        accuracies, _, node_count = results["vgp"][names.index("magic")].T
        is_met = accuracies.mean() >= MIN_MAGIC_ACCURACY and node_count.max() <= MAX_MAGIC_NODES
        yield f"{MIN_MAGIC_ACCURACY} on magic with at most {MAX_MAGIC_NODES} nodes", is_met


def check_feature_targets(names, results, scores):
    is_better = scores["vgp"] > scores["gplearn"]
    yield (
        f"above gplearn on average (and on {is_better.sum()} of {len(names)})",
        scores["vgp"].mean() > scores["gplearn"].mean(),
    )
    yield "in less time on every set", (results["vgp"][:, 0, 1] < results["gplearn"][:, 0, 1]).all()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=MODEL_FACTORIES)
    parser.add_argument("data_directory", type=Path, help="numeric CSV files with a header, target column last")
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1, help="number of concurrent single-threaded fits")
    parser.add_argument("--cache", type=Path, help="directory that caches the other tools' results")
    arguments = parser.parse_args()
    arguments.paths, arguments.seeds = sorted(arguments.data_directory.glob("*.csv")), range(arguments.splits)
    if not arguments.paths:
        parser.error(f"{arguments.data_directory} contains no CSV file")
    names, results = [path.stem for path in arguments.paths], run_trials(arguments)
    # R² has no lower bound, so one outlying split would dominate a mean.
    average, check_targets = (
        (np.mean, check_classification_targets) if arguments.part == "classes" else (np.median, check_feature_targets)
    )
    scores = {tool: average(values[..., 0], axis=1) for tool, values in results.items()}
    print_table(names, results, scores)
    outcomes = dict(check_targets(names, results, scores))
    for target, is_met in outcomes.items():
        print(f"{target}: {'met' if is_met else 'MISSED'}")
    return int(not all(outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
