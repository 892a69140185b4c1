"""Time calling a formula against its exported NumPy code, and writing a report."""

import tempfile
import timeit
from functools import partial
from pathlib import Path
from runpy import run_path

import numpy as np
from benchmarking import time_call

from vgp import Expression
from vgp.reports import Report, Rows, write_report
from vgp.tasks.regression import RegressionModel

TERMS = ["0.3*x0*x1", "1.7*sqrt(x2)", "2.1*exp(-0.4*x3)", "0.8*x4/x5", "0.2*log(x6 + 1.5)", "1.1*sin(2.3*x7)"]
TERMS += ["0.05*x8**2", "3.2*tanh(x9 - x0)", "0.9*x1/(x3 + 0.7)", "0.6*x2**1.3", "0.4*x5*x6", "7.5"]


def make_inputs(row_count, column_count):
    return np.random.default_rng(0).uniform(1, 5, (row_count, column_count)), [
        f"x{column}" for column in range(column_count)
    ]


def time_calls(output_directory):
    for row_count in (1, 1000, 1_000_000):
        X, names = make_inputs(row_count, 10)
        for text in ("x0 + x1", " + ".join(TERMS)):
            formula, call_count = Expression.parse(text, names), max(1, 2000 // (1 + row_count // 50))
            (output_directory / "formula.py").write_text(formula.to_python())
            module = run_path(str(output_directory / "formula.py"))
            call_microseconds, export_microseconds = (
                1e6 * min(timeit.repeat(partial(predict, X), number=call_count, repeat=7)) / call_count
                for predict in (formula, module["predict"])
            )
            print(
                f"{row_count:>9,} rows, {formula.size:2} nodes: "
                f"called {call_microseconds:9.1f} us, exported {export_microseconds:9.1f} us"
            )


def time_reports(output_directory):
    for row_count, column_count in ((1000, 10), (1_000_000, 10), (10_000, 1000)):
        X, names = make_inputs(row_count, column_count)
        front = tuple(Expression.parse(" + ".join(TERMS[:count]), names) for count in range(1, len(TERMS) + 1))
        y, split = front[-1](X) + np.random.default_rng(1).normal(size=row_count), row_count * 4 // 5
        losses = tuple(np.mean((formula(X[:split]) - y[:split]) ** 2) for formula in front)
        model = RegressionModel(front, "mse", losses, losses, len(front) - 1)
        path = output_directory / "report.html"
        build_seconds, report = time_call(Report, model, Rows(X[:split], y[:split]), Rows(X[split:], y[split:]))
        seconds = build_seconds + time_call(write_report, path, report)[0]
        size = path.stat().st_size
        print(f"report on {row_count:,} x {column_count:,}: {seconds:.2f} s, {size / 1000:.0f} kB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        time_calls(Path(directory))
        time_reports(Path(directory))
