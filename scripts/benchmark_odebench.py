"""Measure SymbolicDynamics and PySINDy on the systems of ODEBench, with noise and with dropped samples.

The systems file is a JSON list of objects with the keys `id`, `equations` (in x0, x1, ...) and `initial_conditions`.
Prints a Markdown table. The method is in docs/benchmarks/tasks.md.
"""

import argparse
import json
import sys
import warnings
from itertools import product
from pathlib import Path
from statistics import median
from time import process_time

import numpy as np
from benchmark_dynamics import fit_pysindy
from benchmarking import print_header, print_row
from scipy.integrate import LSODA
from sklearn.metrics import r2_score
from threadpoolctl import threadpool_limits

import vgp

TIMES = np.linspace(0, 10, 150)
MIN_R2 = 0.9
MAX_SOLVER_STEPS = 20_000


def simulate_formulas(formulas, x0, rtol=1e-7):
    """Return the solution at `TIMES`, or None if the solver fails or the solution diverges."""

    def compute_derivatives(_, x):
        return [formula(x[None])[0] for formula in formulas]

    solver, rows = LSODA(compute_derivatives, 0, x0, TIMES[-1], rtol=rtol, atol=rtol / 100), [x0]
    for _ in range(MAX_SOLVER_STEPS):
        solver.step()
        if solver.status == "failed" or not np.abs(solver.y).max() < 1e8:
            return None
        if len(reached := TIMES[len(rows) : TIMES.searchsorted(solver.t, "right")]):
            rows.extend(solver.dense_output()(reached).T)
        if solver.status == "finished":
            return np.array(rows)
    return None


def solve_system(system):
    """Return the true trajectory from each initial condition."""
    names = [f"x{state}" for state in range(len(system["equations"]))]
    formulas = [vgp.Expression.parse(text, names) for text in system["equations"]]
    return [simulate_formulas(formulas, x0, 1e-11) for x0 in system["initial_conditions"]]


def draw_samples(clean, noise, dropped_fraction, seed):
    rng = np.random.default_rng(seed)
    X = clean * (1 + noise * rng.normal(size=clean.shape))
    rows = np.sort(rng.permutation(len(X))[: round(len(X) * (1 - dropped_fraction))])
    return TIMES[rows], X[rows]


def compute_r2(formulas, clean):
    simulated = simulate_formulas(formulas, clean[0])
    return -np.inf if simulated is None else r2_score(clean, simulated, multioutput="variance_weighted")


def fit_vgp(t, X, seed, _):
    yield vgp.SymbolicDynamics(random_state=seed).fit(X, t).expression_


def run_trial(method, system, noise, dropped_fraction, draw, arguments):
    """Return whether the model reconstructs, whether it generalizes, and the CPU seconds of the fit.

    Of several models, the one that best reconstructs the noise-free trajectory is scored.
    """
    training, held_out = system["trajectories"]
    t, X = draw_samples(training, noise, dropped_fraction, [draw, system["id"]])
    start = process_time()
    models = list(method(t, [X], draw, arguments))
    seconds = process_time() - start
    scores = [(compute_r2(model, training), model) for model in {str(model): model for model in models}.values()]
    reconstruction, formulas = max(scores, key=lambda pair: pair[0])
    generalization = compute_r2(formulas, held_out)
    if arguments.verbose:
        results = f"{system['id']} draw {draw}: {reconstruction:.3g} {generalization:.3g} {seconds:.1f} s"
        print(results, *(f"{formula:.4}" for formula in formulas), sep=" | ", file=sys.stderr)
    return reconstruction > MIN_R2, generalization > MIN_R2, seconds


def main():
    methods = {"vgp": fit_vgp, "pysindy": fit_pysindy}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("systems_file", type=Path)
    parser.add_argument("--noise", type=float, nargs="+", default=[0.05], help="relative standard deviations")
    parser.add_argument("--drop", type=float, default=0.0, help="the fraction of the samples that is dropped")
    parser.add_argument("--draws", type=int, nargs="+", default=[1, 2, 3], help="the seeds of the noise")
    parser.add_argument("--ids", type=int, nargs="+", help="the systems to run; by default all")
    parser.add_argument("--methods", nargs="+", choices=methods, default=list(methods))
    parser.add_argument("--verbose", action="store_true", help="show each model with its two R² values")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # failing solvers and PySINDy's empty models warn
    systems = [
        system | {"trajectories": solve_system(system)}
        for system in json.loads(arguments.systems_file.read_text("utf-8"))
        if arguments.ids is None or system["id"] in arguments.ids
    ]
    print_header("method", "noise", "systems", "reconstructs", "generalizes", "median CPU seconds")
    for name, noise in product(arguments.methods, arguments.noise):
        cases = product(arguments.draws, systems)
        trials = [run_trial(methods[name], system, noise, arguments.drop, draw, arguments) for draw, system in cases]
        reconstructs, generalizes, seconds = zip(*trials, strict=True)
        means = (f"{sum(successes) / len(arguments.draws):.1f}" for successes in (reconstructs, generalizes))
        print_row(name, f"{noise:.0%}", len(systems), *means, f"{median(seconds):.2g}")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
