"""Measure GPA-ES on the Lorenz equations: the throughput of its ES, and the convergence of its defaults."""

import argparse
from statistics import median

import numpy as np
from benchmarking import time_call

from vgp.expressions.postfix import fold_tree
from vgp.optimization.evolution_strategy import EvolutionStrategy
from vgp.search import run_search
from vgp.search.gpa_es import GPAES
from vgp.studies.lorenz import NAMES, lorenz
from vgp.tasks.fitting import fit_regression
from vgp.tasks.settings import Settings


def compute_scalar_loss(tree, rows, targets):
    def evaluate_node(node, row):
        if (node_type := type(node)) is tuple:
            return node[0](None, evaluate_node(node[1], row), evaluate_node(node[2], row))
        return row[node] if node_type is int else node

    root = fold_tree(tree.nodes, int, float, lambda operator, a, b: (operator.function, a, b))
    return sum((evaluate_node(root, row) - target) ** 2 for row, target in zip(rows, targets, strict=True)) / len(rows)


def compute_vectorized_loss(tree, columns, targets):
    errors = (
        fold_tree(tree.nodes, columns.__getitem__, float, lambda operator, a, b: operator.function(np, a, b)) - targets
    )
    return errors @ errors / len(targets)


def divides_by_zero(tree, X):
    """Return whether `tree` raises ZeroDivisionError on a row of `X` when evaluated on Python floats."""
    try:
        compute_scalar_loss(tree, X.tolist(), [0.0] * len(X))
    except ZeroDivisionError:
        return True
    return False


def time_fastest_call(function, *arguments, call_count=5):
    """Return the seconds and the result of the fastest of `call_count` calls."""
    return min((time_call(function, *arguments) for _ in range(call_count)), key=lambda timing: timing[0])


def measure_speed(backend):
    """Compare an ES run, including setup, variation and sorting, with loops that only score candidates."""
    X, y = lorenz("y")
    run, _ = run_search(GPAES(), Settings(GPAES(), seed=0).problem(X, y), 10)
    trees = run.state.trees  # evolved on NumPy, so every back end gets the same trees
    problem = Settings(GPAES(), backend=backend).problem(X, y)
    trees = trees[trees.store.has_constants[trees.roots] & ~np.array([divides_by_zero(tree, X) for tree in trees])]
    print(f"{len(trees)} trees of {trees.sizes.mean():.1f} nodes on average; microseconds per candidate")

    def time_loop(compute_loss, *table):
        seconds, losses = time_fastest_call(
            lambda candidates: [compute_loss(tree, *table) for tree in candidates], list(trees)
        )
        np.testing.assert_allclose(losses, problem.compute_losses(trees), rtol=1e-6)
        return seconds / len(trees)

    scalar_seconds, vectorized_seconds = (
        time_loop(compute_scalar_loss, X.tolist(), y.tolist()),
        time_loop(compute_vectorized_loss, list(X.T.copy()), y),
    )
    print(f"Python loop {scalar_seconds * 1e6:.0f}, NumPy loop {vectorized_seconds * 1e6:.2f}")
    for size in (10, 40, 100):
        arguments = np.random.default_rng(0), problem.evaluator, problem.objective, trees.store, trees.roots
        seconds, evolved = time_fastest_call(EvolutionStrategy(size).evolve, *arguments)
        es_seconds = seconds / evolved.evaluations.sum()
        speedups = f"{scalar_seconds / es_seconds:.0f}x Python, {vectorized_seconds / es_seconds:.1f}x NumPy"
        print(f"ES of {size} on {backend}: {es_seconds * 1e6:.2f} ({speedups})")


def measure_convergence(backend, seeds):
    for equation in NAMES:
        X, y = lorenz(equation)
        solved_count, cycles, seconds = 0, [], []
        for seed in range(seeds):
            settings = Settings(GPAES(), generations=10_000, time_limit=60, backend=backend, seed=seed)
            problem = settings.problem(X, y, names=NAMES)
            model, run = fit_regression(settings, problem)
            seconds.append(problem.deadline.elapsed)
            cycles.append(run.state.cycles)
            solved_count += np.sum((model.predict(X) - y) ** 2) < 1e-8
        print(
            f"{equation}: {solved_count} of {seeds} solved; cycles median {median(cycles)}, maximum {max(cycles)};"
            f" seconds median {median(seconds):.2f}, maximum {max(seconds):.2f}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=["speed", "convergence"])
    parser.add_argument("--backend", default="numpy")
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    if options.benchmark == "speed":
        measure_speed(options.backend)
    else:
        measure_convergence(options.backend, options.seeds)
