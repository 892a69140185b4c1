"""Compare SymbolicDynamics with PySINDy on the Lorenz system and seven from Strogatz's Nonlinear Dynamics and Chaos.

Prints a Markdown table, and exits with status 1 if vgp misses the Lorenz system or more than one other. The method is
in docs/benchmarks/tasks.md.
"""

import argparse
import re
import sys
import warnings
from itertools import product
from statistics import median

import numpy as np
from benchmarking import print_header, print_row, time_call
from scipy.integrate import solve_ivp
from threadpoolctl import threadpool_limits

import vgp

# name: (terms of each equation, bounds of the initial state, trajectory count)
SYSTEMS = {
    "lorenz": ([["10*y", "-10*x"], ["28*x", "-y", "-x*z"], ["x*y", "-8/3*z"]], [(-10, 10), (-10, 10), (15, 35)], 1),
    "bacres": ([["20", "-x", "-x*y/(1 + 0.5*x**2)"], ["10", "-x*y/(1 + 0.5*x**2)"]], [(3, 10), (8, 14)], 4),
    "barmag": ([["0.5*sin(x - y)", "-sin(x)"], ["0.5*sin(y - x)", "-sin(y)"]], [(0, 6.28), (0, 6.28)], 4),
    "glider": ([["-0.05*x**2", "-sin(y)"], ["x", "-cos(y)/x"]], [(2, 6), (-0.5, 0.5)], 4),
    "lv": ([["3*x", "-2*x*y", "-x**2"], ["2*y", "-x*y", "-y**2"]], [(0.5, 4), (0.5, 4)], 4),
    "predprey": ([["4*x", "-x**2", "-x*y/(1 + x)"], ["x*y/(1 + x)", "-0.075*y**2"]], [(1, 7), (2, 12)], 4),
    "shearflow": ([["cos(x)*cos(y)/sin(y)"], ["sin(x)", "-0.9*sin(x)*sin(y)**2"]], [(-3, 3), (0.5, 2.6)], 4),
    "vdp": ([["10*y", "-10/3*x**3", "10/3*x"], ["-x/10"]], [(-2, 2), (-1, 1)], 4),
}
CASES = [("lorenz", 0.0), ("lorenz", 0.01), *((name, 0.0) for name in SYSTEMS if name != "lorenz")]
THRESHOLDS = np.geomspace(0.005, 2, 14)


def simulate_trajectories(name, noise, step, seed):
    equations, initial_bounds, trajectory_count = SYSTEMS[name]
    names, rng, t = list("xyz"[: len(initial_bounds)]), np.random.default_rng(seed), np.arange(0, 10, step)
    formulas = [vgp.Expression.parse(" + ".join(terms), names) for terms in equations]

    def compute_derivatives(_, x):
        return [formula(x[None])[0] for formula in formulas]

    initial_states = rng.uniform(*np.transpose(initial_bounds), (trajectory_count, len(initial_bounds)))
    clean = [
        solve_ivp(compute_derivatives, t[[0, -1]], x0, "DOP853", t, rtol=1e-11, atol=1e-12).y.T for x0 in initial_states
    ]
    return t, [X + noise * X.std(axis=0) * rng.normal(size=X.shape) for X in clean], names


def has_true_terms(function, terms, names, X):
    """Return whether `function` is a sum of exactly `terms`, each with its coefficient within 10%.

    The test points extend 50% beyond the range of `X`, which exposes spurious terms.
    """
    low, high = X.min(axis=0), X.max(axis=0)
    points = np.random.default_rng(0).uniform(low, high + (high - low) / 2, (500, len(names)))
    columns = np.column_stack([vgp.Expression.parse(term, names)(points) for term in terms])
    values = function(points)
    if not np.isfinite(values).all():
        return False
    factors = np.linalg.lstsq(columns, values)[0]
    return np.abs(factors - 1).max() < 0.1 and np.std(columns @ factors - values) < 1e-5 * np.std(values)


def fit_vgp(t, X, seed, arguments):
    model = vgp.SymbolicDynamics(generations=arguments.generations, random_state=seed).fit(X, t)
    if arguments.verbose:
        print(model.model_.method, *(f"{formula:.6}" for formula in model.expression_), sep="\n    ", file=sys.stderr)
    yield model.expression_


def fit_pysindy(t, X, seed, arguments):
    """Yield the model for each combination of formulation (default or weak), degree (2 or 3) and threshold."""
    import pysindy  # optional: `--methods vgp` runs without it

    class RecordingSTLSQ(pysindy.STLSQ):
        """Store the arguments of `fit`, so that the feature library is built once for all thresholds."""

        def fit(self, *problem):
            self.problem = problem
            return super().fit(*problem)

    names = list("xyzw"[: X[0].shape[1]])
    for degree, weak in product((2, 3), (False, True)):
        library, optimizer = pysindy.PolynomialLibrary(degree), RecordingSTLSQ()
        if weak:
            np.random.seed(seed)  # noqa: NPY002 (PySINDy samples its windows from the global generator)
            library = pysindy.WeakPDELibrary(library, spatiotemporal_grid=t, K=100)
        model = pysindy.SINDy(optimizer, library).fit(X, t=[t] * len(X), feature_names=names)
        terms = [re.sub(" +", "*", term).replace("^", "**") for term in model.get_feature_names()]
        for threshold in THRESHOLDS:
            coefficients = np.asarray(pysindy.STLSQ(threshold).fit(*optimizer.problem).coef_).tolist()
            sums = (" + ".join(f"{c!r}*{term}" for c, term in zip(row, terms, strict=True)) for row in coefficients)
            yield [vgp.Expression.parse(text, names) for text in sums]


def run_trial(method, name, noise, seed, arguments):
    """Return whether any model of `method` has the true terms, and the total fit time in seconds."""
    t, X, names = simulate_trajectories(name, noise, arguments.step, seed)
    seconds, models = time_call(list, method(t, X, seed, arguments))
    equations = SYSTEMS[name][0]
    checks = (zip(model, equations, strict=True) for model in models)
    return any(all(has_true_terms(*pair, names, np.vstack(X)) for pair in pairs) for pairs in checks), seconds


def main():
    methods = {"vgp": fit_vgp, "pysindy": fit_pysindy}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--step", type=float, default=0.01)
    parser.add_argument("--generations", type=int)
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument("--methods", nargs="+", choices=methods, default=list(methods))
    parser.add_argument("--verbose", action="store_true", help="show vgp's equations")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # PySINDy warns of each threshold that removes every term
    headings = [heading for method in arguments.methods for heading in (f"{method}: recovered", "seconds")]
    print_header("system", "noise", *headings)
    missed_systems = []
    for name, noise in (case for case in CASES if case[0] in arguments.systems):
        cells = []
        for method in arguments.methods:
            trials = [run_trial(methods[method], name, noise, seed, arguments) for seed in range(arguments.seeds)]
            recovered_count = sum(is_recovered for is_recovered, _ in trials)
            cells += [f"{recovered_count} of {arguments.seeds}", f"{median(seconds for _, seconds in trials):.2g}"]
            missed_systems += [name] * (method == "vgp" and 2 * recovered_count <= arguments.seeds)
        print_row(name, f"{noise:.0%}", *cells)
    sys.exit("lorenz" in missed_systems or len(missed_systems) > 1)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
