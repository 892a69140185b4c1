"""Compare SymbolicForecaster with the seasonal naive forecast and a linear autoregression on the same lags.

Prints a Markdown table, and exits with status 1 if vgp misses its target. The method is in docs/benchmarks/tasks.md.
"""

import argparse
import sys
import warnings
from pathlib import Path
from statistics import fmean, median

import numpy as np
from benchmarking import print_header, print_row
from sklearn.linear_model import LinearRegression

import vgp

SEASON, HORIZONS, TRAIN_FRACTIONS = 12, (1, 12), (0.7, 0.75, 0.8)
LAGS = {"lags=12": {"lags": 12}, "lags=3, season=12": {"lags": 3, "season": SEASON}}
MAX_ERROR_RATIO = 1.05  # vgp's RMSE over that of the autoregression


def simulate_mackey_glass():
    """Return the chaotic Mackey-Glass series with delay 17, sampled every 6 time units, with noise."""
    x = [1.2] * 171
    while len(x) < 60_000:
        x.append(x[-1] + 0.1 * (0.2 * x[-171] / (1 + x[-171] ** 10) - 0.1 * x[-1]))
    return np.array(x[6000::60]) + np.random.default_rng(0).normal(0, 0.01, 900)


def forecast_autoregression(y, split, lags, origins, horizon):
    lags = np.array(lags)
    steps = np.arange(lags.max(), split)
    linear = LinearRegression().fit(y[steps[:, None] - lags], y[steps])
    histories = y[origins[:, None] + np.arange(-lags.max(), 0)]
    for _ in range(horizon):
        histories = np.column_stack((histories, linear.predict(histories[:, -lags])))
    return histories[:, -horizon:]


def compute_errors(model, y, split, horizon):
    """Return the RMSE of vgp, the autoregression and the seasonal naive forecast over the origins from `split` on."""
    origins = np.arange(split, len(y) - horizon + 1)
    target_indices = origins[:, None] + np.arange(horizon)
    forecasts = (
        model.backtest(y, start=split, horizon=horizon),
        forecast_autoregression(y, split, model.lags_, origins, horizon),
        y[target_indices - SEASON],
    )
    return [np.sqrt(np.mean(np.square(forecast - y[target_indices]))) for forecast in forecasts]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, nargs="?", help="CSV files of monthly series, value column last")
    parser.add_argument("--generations", type=int)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", vgp.ExtrapolationWarning)  # the test data extrapolate on purpose
    files = sorted(arguments.data_directory.glob("*.csv")) if arguments.data_directory else []
    series = {path.stem: np.loadtxt(path, delimiter=",", skiprows=1, ndmin=2)[:, -1] for path in files}
    print_header("series", "lags", "nodes", "steps ahead", "vgp", "linear", "seasonal naive", label_column_count=2)
    has_missed_target = False
    for name, y in (series | {"Mackey-Glass": simulate_mackey_glass()}).items():
        splits = [int(fraction * len(y)) for fraction in TRAIN_FRACTIONS]
        for label, lags in LAGS.items():
            models = [
                vgp.SymbolicForecaster(**lags, generations=arguments.generations, random_state=seed).fit(y[:split])
                for seed, split in enumerate(splits)
            ]
            size = median(model.expression_.size for model in models)
            for horizon in HORIZONS:
                by_split = [
                    compute_errors(model, y, split, horizon) for model, split in zip(models, splits, strict=True)
                ]
                vgp_error, linear_error, naive_error = map(fmean, zip(*by_split, strict=True))
                has_missed_target |= not (vgp_error < naive_error and vgp_error <= MAX_ERROR_RATIO * linear_error)
                print_row(
                    name, f"`{label}`", size, horizon, f"{vgp_error:.3g}", f"{linear_error:.3g}", f"{naive_error:.3g}"
                )
    sys.exit(has_missed_target)


if __name__ == "__main__":
    main()
