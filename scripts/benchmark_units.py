"""Compare formula recovery with and without physical units. The method is in docs/benchmarks/accuracy.md."""

import argparse
import warnings
from time import process_time

import numpy as np
from benchmarking import print_header, print_row

import vgp

PROBLEMS = {
    "pipe friction": (
        "0.158*rho*v**2*L/D*(mu/(rho*v*D))**0.25 + 0.75*rho*v**2",
        {"rho": "kg/m^3", "v": "m/s", "L": "m", "D": "m", "mu": "Pa*s"},
        "Pa",
    ),
    "fall with drag": (
        "sqrt(m*g/k)*tanh(t*sqrt(g*k/m))",
        {"m": "kg", "g": "m/s^2", "k": "kg/m", "t": "s"},
        "m/s",
    ),
    "water waves": (
        "sqrt(g*k*tanh(k*h))",
        {"g": "m/s^2", "k": "1/m", "h": "m"},
        "1/s",
    ),
    "Planck": (
        "2*h*f**3/c**2/(exp(h*f/(k*T)) - 1)",
        {"h": "J*s", "f": "1/s", "c": "m/s", "k": "J/K", "T": "K"},
        "J/m^2",
    ),
    "cooling fin": (
        "dT*sqrt(h*P*k*A)*tanh(L*sqrt(h*P/(k*A)))",
        {"dT": "K", "h": "W/m^2/K", "P": "m", "k": "W/m/K", "A": "m^2", "L": "m"},
        "W",
    ),
    "charging capacitor": (
        "C*V*(1 - exp(-t/(R*C)))",
        {"C": "F", "V": "V", "t": "s", "R": "ohm"},
        "C",
    ),
}


def run_trial(formula, units, generations, seed):
    """Return whether `formula` is recovered, and the CPU seconds of the fit."""
    rng = np.random.default_rng(seed)
    X, X_test = (rng.uniform(0.5, high, (500, len(formula.names))) for high in (2, 2.75))
    start = process_time()
    model = vgp.SymbolicRegressor(units=units, catalogue=False, generations=generations, random_state=seed).fit(
        X, formula(X)
    )
    return np.mean(np.abs(model.predict(X_test) / formula(X_test) - 1) < 1e-4) >= 0.9, process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--generations", type=int, default=60)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", vgp.ExtrapolationWarning)  # the test data extrapolate on purpose
    print_header("formula", "recovered without units", "seconds", "recovered with units", "seconds")
    for name, (text, input_units, target_unit) in PROBLEMS.items():
        formula, cells = vgp.Expression.parse(text, list(input_units)), [name]
        for units in (None, vgp.Units(list(input_units.values()), target_unit)):
            recovered, seconds = np.transpose(
                [run_trial(formula, units, arguments.generations, seed) for seed in range(arguments.seeds)]
            )
            cells += [f"{recovered.sum():.0f} of {arguments.seeds}", f"{np.median(seconds):.2f}"]
        print_row(*cells)


if __name__ == "__main__":
    main()
