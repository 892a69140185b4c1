"""Compare SymbolicDynamics(form=...) with least squares around an ODE solver, and measure its interval coverage.

Prints a Markdown table. The method is in docs/benchmarks/tasks.md.
"""

import argparse

import numpy as np
from benchmarking import print_header, print_row
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares
from threadpoolctl import threadpool_limits

import vgp

FORM = {"x": "a*x - b*x*y", "y": "d*x*y - c*y"}
CONSTANTS, INITIAL_STATE = np.array([1.13, 0.42, 0.27, 0.86]), np.array([4.0, 1.5])
TIMES, NOISE_STD = np.linspace(0, 12, 80), 0.15
CRITICAL_VALUE = 1.96


def solve_system(a, b, d, c, *initial_state):
    def compute_derivatives(_, state):
        x, y = state
        return [a * x - b * x * y, d * x * y - c * y]

    return solve_ivp(compute_derivatives, TIMES[[0, -1]], initial_state, "DOP853", TIMES, rtol=1e-10, atol=1e-12).y.T


def fit_reference(X):
    """Return the least-squares constants, from a start at the true values."""
    return least_squares(lambda values: (solve_system(*values) - X).ravel(), [*CONSTANTS, *INITIAL_STATE]).x[:4]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=300)
    parser.add_argument("--reference-draws", type=int, default=20, help="the draws that SciPy fits too")
    arguments = parser.parse_args()
    clean, covered_constants, covered_states, differences = solve_system(*CONSTANTS, *INITIAL_STATE), [], [], []
    for draw in range(arguments.draws):
        X = clean + np.random.default_rng(draw).normal(0, NOISE_STD, clean.shape)
        model = vgp.SymbolicDynamics(form=FORM, random_state=draw).fit(X, TIMES, names=list(FORM))
        values, errors = np.array([constant[:2] for constant in model.constants_.values()]).T
        lower, upper = model.simulate_interval(INITIAL_STATE, TIMES, rtol=1e-7)
        covered_constants.append(np.abs(values - CONSTANTS) <= CRITICAL_VALUE * errors)
        covered_states.append(((lower <= clean) & (clean <= upper))[1:])
        if draw < arguments.reference_draws:
            differences.append(np.abs(values - fit_reference(X)) / errors)
    print_header("quantity", "value")
    print_row("difference from SciPy in standard errors, median", f"{np.median(differences):.2f}")
    print_row("difference from SciPy in standard errors, maximum", f"{np.max(differences):.2f}")
    print_row("coverage of the 95% intervals of the constants", f"{np.mean(covered_constants):.1%}")
    print_row("coverage of the 95% band", f"{np.mean(covered_states):.1%}")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
