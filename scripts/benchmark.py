"""Compare the speed of vgp, Operon and gplearn: scoring the same trees, and runs with Chu & Nguyen's Table II settings.

Prints Markdown tables, and exits with status 1 if a back end misses its target in `MIN_SPEEDUPS`. The method is in
docs/benchmarks/performance.md.
"""

import argparse
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import fmean, geometric_mean

import numpy as np
import pyoperon as operon
from benchmarking import measure_min_seconds, print_header, print_row, time_call
from gplearn import fitness as gplearn_fitness
from gplearn import functions as gplearn_functions
from gplearn.genetic import SymbolicRegressor as GplearnRegressor
from gplearn.genetic import _Program
from pyoperon.sklearn import SymbolicRegressor as OperonRegressor
from threadpoolctl import threadpool_limits

import vgp
from vgp.expressions.postfix import fold_tree
from vgp.tasks.fitting import fit_regression
from vgp.tasks.settings import Settings

# The row count of each data set in the paper's Table I. Yacht has only 308 of the 380 stated there.
ROW_COUNTS = {
    "airfoil": 600, "housing": 506, "slump": 103, "road3d": 450, "concrete": 480,
    "protein": 470, "yacht": 308, "istanbul": 536, "wine_white": 900, "wine_red": 900,
}  # fmt: skip
MIN_SPEEDUPS = {("trees", "numpy"): 2, ("runs", "numpy"): 2.5, ("trees", "numba"): 8, ("runs", "numba"): 10}
VARIANTS = {"": ("float32", 1), " float64": ("float64", 1), " 2 threads": ("float32", 2)}
POPULATION, GENERATIONS = 500, 50

GPLEARN_FUNCTIONS = {
    **{name: gplearn_functions._function_map[name] for name in ("add", "sub", "mul", "sin", "cos")},
    "pdiv": gplearn_functions._function_map["div"],
    "plog": gplearn_functions._function_map["log"],
    "exp": gplearn_functions._Function(np.exp, "exp", 1),
}


def make_friedman_dataset(row_count):
    X = np.random.default_rng(0).uniform(0.1, 3, (row_count, 8)).astype(np.float32)
    return X, 10 * np.sin(X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3] + 5 * X[:, 4]


def load_datasets(data_directory):
    for name, row_count in ROW_COUNTS.items():
        if data_directory is None:
            yield f"generated, {row_count} rows", *make_friedman_dataset(row_count)
        else:
            table = np.loadtxt(data_directory / f"{name}.csv", np.float32, delimiter=",", skiprows=1)
            table = np.random.default_rng(0).permutation(table)[:row_count]
            yield name, table[:, :-1], table[:, -1]


measure_seconds = partial(measure_min_seconds, min_calls=2, min_total_seconds=0.4)


# Scoring the same trees. Conversion of the trees and the data to each tool's representation is not timed.


def build_operon_scorers(trees, X, y):
    def format_call(operator, *operands):
        if operator.arity == 2:
            return f"({operands[0]} {operator.symbol or '/'} {operands[1]})"
        return f"{operator.name.replace('plog', 'log')}({operands[0]})"

    table = np.asfortranarray(np.column_stack((X, y)))
    dataset, row_range = operon.Dataset(table), operon.Range(0, len(y))
    variables = {variable.Name: variable.Hash for variable in dataset.Variables}
    texts = [fold_tree(tree.nodes, lambda column: f"X{column + 1}", str, format_call) for tree in trees]
    individuals = [operon.Individual() for _ in texts]
    for individual, text in zip(individuals, texts, strict=True):
        nodes = operon.InfixParser.Parse(text, variables).Nodes  # the parser has no name for log(abs(x))
        protected = [operon.Node(operon.NodeType.Logabs) if node.Name == "log" else node for node in nodes]
        individual.Genotype = operon.Tree(protected).UpdateNodes()
    genotypes = [individual.Genotype for individual in individuals]
    problem, dispatch, rng = operon.Problem(dataset), operon.DispatchTable(), operon.RandomGenerator(1)
    problem.TrainingRange, problem.TestRange = row_range, operon.Range(0, 1)
    problem.Target = max(dataset.Variables, key=lambda variable: variable.Index)
    evaluator, values = operon.Evaluator(problem, dispatch, operon.MAE(), False), np.empty(len(trees) * len(y), "f")

    def compute_losses(keep_alive=(table, problem, dispatch)):  # Operon holds raw pointers to these objects
        return [evaluator(rng, individual)[0] for individual in individuals]

    return compute_losses, lambda: operon.EvaluateTrees(genotypes, dataset, row_range, values, 1)


def build_gplearn_scorer(trees, X, y):
    def convert_tree(tree):
        gplearn_program = _Program.__new__(_Program)  # the constructor requires every search setting
        gplearn_program.program = fold_tree(
            tree.nodes, lambda i: [i], None, lambda op, a, b=(): [GPLEARN_FUNCTIONS[op.name], *a, *b]
        )
        gplearn_program.metric, gplearn_program.transformer = gplearn_fitness.mean_absolute_error, None
        return gplearn_program

    programs, columns, weights = list(map(convert_tree, trees)), np.asfortranarray(X), np.ones_like(y)
    return lambda: [converted.raw_fitness(columns, y, weights) for converted in programs]


def check_agreement(tool, tool_losses, vgp_losses):
    """Exit unless 60% of the losses agree. Trees that overflow or reach a protected case may differ."""
    if (fraction := np.isclose(tool_losses, vgp_losses, rtol=1e-2).mean()) < 0.6:
        sys.exit(f"{tool} agrees with vgp on only {fraction:.0%} of the scores.")


def time_trees(arguments):
    populations = evolve_populations(*make_friedman_dataset(600), 0, "numpy", "float32", 1)
    for generation in (0, 10, 50):
        trees = vgp.Population.from_expressions(list(populations[generation]), populations[0].names)
        for row_count in arguments.rows:
            X, y = make_friedman_dataset(row_count)
            vgp_losses, (compute_losses, compute_values) = (
                vgp.score(trees, X, y, dtype="float32"),
                build_operon_scorers(trees, X, y),
            )
            check_agreement("Operon", compute_losses(), vgp_losses)
            times = {"Operon": min(measure_seconds(compute_losses), measure_seconds(compute_values))}
            if arguments.gplearn:
                check_agreement("gplearn", (compute_losses := build_gplearn_scorer(trees, X, y))(), vgp_losses)
                times["gplearn"] = measure_seconds(compute_losses)
            for name, backend, dtype, thread_count in list_variants(arguments):
                times[name] = measure_seconds(
                    partial(vgp.score, trees, X, y, backend=backend, dtype=dtype, n_jobs=thread_count)
                )
            distinct_count = len(trees.store.find_reachable_nodes(trees.roots))
            label = f"generation {generation} ({trees.sizes.sum():,} nodes, {distinct_count:,} distinct)"
            yield f"{label}, {row_count:,} rows", times, {}


# Whole runs. Each returns the mean tree size of its last generation.


def evolve_populations(X, y, seed, backend, dtype, thread_count):
    settings, populations = Settings(algorithm="gp", seed=seed, backend=backend, dtype=dtype, n_jobs=thread_count), []
    fit_regression(settings, settings.problem(X, y), [lambda run: populations.append(run.state.trees)])
    return populations


def run_vgp(X, y, seed, **settings):
    return evolve_populations(X, y, seed, **settings)[-1].sizes.mean()


def run_public_api(X, y, seed, backend):
    """The algorithm of docs/guide/custom-algorithms.md."""
    rng = np.random.default_rng(seed)
    variation = vgp.Variation([f"x{column}" for column in range(X.shape[1])], random_state=rng, backend=backend)
    scorer, trees = vgp.Scorer(X, y, backend=backend, dtype="float32"), variation.generate(POPULATION)
    losses = scorer.score(trees)
    for _ in range(GENERATIONS):
        entrants = rng.integers(POPULATION, size=(POPULATION, 3))
        winners = entrants[np.arange(POPULATION), losses[entrants].argmin(axis=1)]
        trees = variation.vary(trees[winners], crossover=0.9, mutation=0.1).collect_garbage()
        losses = scorer.score(trees)
    return trees.sizes.mean()


def run_operon(X, y, seed):
    model = OperonRegressor(
        allowed_symbols="add,sub,mul,div,sin,cos,exp,logabs,variable", objectives=["mae"], random_state=seed,
        population_size=POPULATION, pool_size=POPULATION, generations=GENERATIONS, tournament_size=3,
        crossover_probability=0.9, mutation_probability=0.1, max_depth=15, max_length=200, initialization_max_length=40,
    ).fit(X, y)  # fmt: skip
    return fmean(individual.Genotype.Length for individual in model.individuals_[:POPULATION])


def run_gplearn(X, y, seed):
    model = GplearnRegressor(
        function_set=list(GPLEARN_FUNCTIONS.values()), const_range=None, parsimony_coefficient=0, random_state=seed,
        population_size=POPULATION, generations=GENERATIONS + 1, tournament_size=3, init_depth=(2, 6),
        p_crossover=0.9, p_subtree_mutation=0.1, p_hoist_mutation=0, p_point_mutation=0, low_memory=True,
    ).fit(X, y)  # fmt: skip
    return model.run_details_["average_length"][-1]


def time_runs(arguments):
    tools = {"Operon": run_operon, **({"gplearn": run_gplearn} if arguments.gplearn else {})}
    for name, backend, dtype, thread_count in list_variants(arguments):
        tools[name] = partial(run_vgp, backend=backend, dtype=dtype, thread_count=thread_count)
        tools[name](*make_friedman_dataset(100), 0)  # loads and compiles
    for backend in arguments.backends:
        tools[f"{backend}, public API"] = partial(run_public_api, backend=backend)
    for name, X, y in load_datasets(arguments.data):
        runs = defaultdict(list)
        for seed in range(arguments.seeds):
            for tool, run in tools.items():
                if seed == 0 or tool != "gplearn":  # gplearn takes about 10 s per run
                    runs[tool].append(time_call(partial(run, X, y, seed)))
        yield name, *({tool: fmean(run[field] for run in runs[tool]) for tool in tools} for field in (0, 1))


def list_variants(arguments):
    return [
        (backend + label, backend, *variant) for backend in arguments.backends for label, variant in VARIANTS.items()
    ]


def print_table(cases):
    """Print `cases` as a table. Return each tool's speed relative to Operon, as a geometric mean."""
    speeds = defaultdict(list)
    for case, times, sizes in cases:
        if not speeds:
            print_header("ms (mean tree size)" if sizes else "ms", *times)
        cells = [
            f"{1e3 * time:,.{int(time < 0.1)}f}" + (f" ({sizes[tool]:.0f})" if sizes else "")
            for tool, time in times.items()
        ]
        print_row(case, *cells)
        for tool, time in times.items():
            speeds[tool].append(times["Operon"] / time)
    means = {tool: geometric_mean(ratios) for tool, ratios in speeds.items()}
    print_row("**speed relative to Operon**", *(f"**{mean:.3g}**" for mean in means.values()))
    print()
    return means


def main():
    parts = {"trees": time_trees, "runs": time_runs}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help=f"CSV directory ({', '.join(ROW_COUNTS)}); default: generated data")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--backends", nargs="+", default=["numpy", "numba"])
    parser.add_argument("--rows", nargs="+", type=int, default=[1000, 100_000], help="row counts for `trees`")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--gplearn", action=argparse.BooleanOptionalAction, default=True)
    arguments, has_missed_target = parser.parse_args(), False
    for part in arguments.parts:
        with threadpool_limits(1), np.errstate(all="ignore"):
            speeds = print_table(parts[part](arguments))
        for backend in arguments.backends:
            if target := MIN_SPEEDUPS.get((part, backend)):
                print(
                    f"{part} on {backend}: target {target}x Operon {'met' if speeds[backend] >= target else 'MISSED'}"
                )
                has_missed_target |= speeds[backend] < target
    return int(has_missed_target)


if __name__ == "__main__":
    sys.exit(main())
