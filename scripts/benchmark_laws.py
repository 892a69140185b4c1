"""Count the exact formulas that the default search recovers. The method is in docs/benchmarks/accuracy.md."""

import argparse
from pathlib import Path
from statistics import median
from time import process_time
from typing import NamedTuple

import numpy as np
from benchmark_search import TEXTBOOK_PATH, read_formula_table, read_strogatz_problems

import vgp
from vgp.evaluation import clock
from vgp.optimization.levenberg_marquardt import fit_trees
from vgp.tasks.settings import Settings

COMPOSED_PATH = TEXTBOOK_PATH.with_name("composed_laws.csv")


class Criterion(NamedTuple):
    """A formula is recovered if its error is within 1e-4 of ``|y| + floor*median(|y|)`` on 90% of new rows."""

    extension: float  # of the upper bounds, as a fraction of each range
    floor: float

    def is_recovered(self, candidate, problem):
        X = problem.draw_rows(np.random.default_rng(1000), 1000, self.extension)
        magnitudes = np.abs(problem.formula(X))
        tolerances = 1e-4 * (magnitudes + self.floor * np.median(magnitudes))
        return np.mean(np.abs(candidate(X) - problem.formula(X)) <= tolerances) >= 0.9


RELATIVE, FLOORED = Criterion(0.5, 0.0), Criterion(0.25, 0.01)
# For each suite, a function from the data directory to its problems, and its criterion.
SUITES = {
    "feynman": (lambda directory: read_formula_table(directory / "feynman.csv"), RELATIVE),
    "strogatz": (read_strogatz_problems, RELATIVE),
    **{
        name: (lambda _, name=name: read_formula_table(TEXTBOOK_PATH, name), RELATIVE)
        for name in ("development", "held_out")
    },
    **{
        name: (lambda _, name=name: read_formula_table(COMPOSED_PATH, name), FLOORED) for name in ("piecewise", "waves")
    },
    **{
        name: (lambda directory, name=name: read_formula_table(directory / "laws" / f"{name}.csv"), FLOORED)
        for name in ("livermore2", "classic", "fastsrb")
    },
}


def refit_formula(formula, X, y):
    problem, trees = Settings().problem(X, y), vgp.Population.from_expressions([formula], formula.names)
    roots, _ = fit_trees(problem.evaluator, problem.objective, trees.store, trees.roots, iterations=100)
    return trees.with_roots(roots)[0]


def add_irrelevant_columns(rng, problem, column_count):
    """Return `problem` with `column_count` shuffled columns, by repeating the distributions of its own."""
    order = rng.permutation(column_count)
    names = [*problem.formula.names, *(f"unused{index}" for index in range(len(problem.distributions), column_count))]
    formula = vgp.Expression.parse(str(problem.formula), [names[index] for index in order])
    distributions = [problem.distributions[index % len(problem.distributions)] for index in order]
    return problem._replace(formula=formula, distributions=distributions, X=None)


def run_trial(name, problem, criterion, seed, arguments):
    """With noise, a formula may have four extra nodes, and is judged after a refit to the noise-free rows."""
    rng = np.random.default_rng(seed)
    problem = add_irrelevant_columns(rng, problem, arguments.columns) if arguments.columns else problem
    X = problem.draw_rows(rng, problem.row_count) if problem.X is None else problem.X
    y = exact = problem.formula(X)
    if arguments.noise:
        y = exact + arguments.noise * np.sqrt(np.mean(exact**2)) * rng.normal(size=len(X))
    model = vgp.SymbolicRegressor(time_limit=arguments.seconds or None, catalogue=False, random_state=seed)
    start = process_time()
    try:
        model.fit(X, y)
    except vgp.InputError as error:
        print(f"{'MISSED':9} {name:22} {error}"[:200], flush=True)
        return False, process_time() - start
    seconds, candidate = process_time() - start, vgp.Expression(model.expression_.nodes, problem.formula.names)
    if arguments.noise:
        is_short = candidate.size <= problem.formula.size + 4
        recovered = is_short and criterion.is_recovered(refit_formula(candidate, X, exact), problem)
    else:
        recovered = criterion.is_recovered(candidate, problem)
    status = "recovered" if recovered else "MISSED"
    print(f"{status:9} {name:22} {seconds:5.1f} s {candidate.size:3} nodes  {candidate:.5}"[:200], flush=True)
    return recovered, seconds


@np.errstate(all="ignore")
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="+", choices=SUITES)
    parser.add_argument("--data", type=Path, help="directory with feynman.csv, laws/ and strogatz/")
    parser.add_argument("--noise", type=float, default=0.0, help="standard deviation relative to the target's RMS")
    parser.add_argument("--seconds", type=float, default=10.0, help="CPU time limit; 0 for the default budget")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--columns", type=int, help="add irrelevant columns up to this number")
    parser.add_argument(
        "--part", type=int, nargs=2, default=(0, 1), metavar=("I", "N"), help="every Nth problem from I"
    )
    arguments = parser.parse_args()
    clock.perf_counter = process_time  # the time limit then does not depend on the machine's load
    for suite in arguments.suites:
        read_problems, criterion = SUITES[suite]
        cases = list(read_problems(arguments.data).items())[arguments.part[0] :: arguments.part[1]]
        for seed in arguments.seeds:
            recovered, seconds = zip(*(run_trial(*case, criterion, seed, arguments) for case in cases), strict=True)
            print(f"{suite}, seed {seed}: {sum(recovered)} of {len(cases)}, median {median(seconds):.2f} s", flush=True)


if __name__ == "__main__":
    main()
