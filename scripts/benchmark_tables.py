"""Time reading and preprocessing a table of ten columns in each file format, against `polars.read_csv`."""

import argparse
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import polars as pl

from vgp.tables import prepare, read_table


def measure_seconds(functions, repeat_count):
    """Return the median time of each function. The calls alternate, so that all see the same load."""
    seconds = np.empty((repeat_count, len(functions)))
    for repeat, index in np.ndindex(seconds.shape):
        start = perf_counter()
        functions[index]()
        seconds[repeat, index] = perf_counter() - start
    return np.median(seconds, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    values = np.random.default_rng(0).normal(scale=100, size=(arguments.rows, 10))
    frame, rounded_frame = pl.DataFrame(values), pl.DataFrame(values.round(4))
    labels = pl.Series("site", ["north", "south", "east"]).sample(arguments.rows, with_replacement=True, seed=0)
    formats = {  # the frame, and the options that write and read it
        "CSV, 4 decimals": (rounded_frame, {}),
        "CSV, 4 decimals, a footer": (rounded_frame, {}),
        "CSV, 17 digits": (frame, {}),
        "semicolons, decimal commas": (rounded_frame, {"separator": ";", "decimal_comma": True}),
        "spaces": (rounded_frame, {"separator": " "}),
        "CSV, one column of labels": (pl.DataFrame([labels, *rounded_frame[:, 1:]]), {}),
    }
    print(f"{'':28}{'MB':>5}{'Polars':>8}{'read':>8}{'prepare':>8}")
    with TemporaryDirectory() as directory:
        path = Path(directory, "data")
        for name, (source, options) in formats.items():
            source.write_csv(path, **options)
            if "footer" in name:
                path.write_bytes(path.read_bytes() + b"End of the record\n")
                options = {"ignore_errors": True}
            dataset = prepare(read_table(path))
            np.testing.assert_array_equal(np.column_stack([dataset.X[:, -8:], dataset.y]), source[:, 1:].to_numpy())
            readers = [partial(pl.read_csv, path, **options), partial(read_table, path)]
            seconds = measure_seconds([*readers, lambda: prepare(read_table(path))], arguments.repeats)
            print(f"{name:28}{path.stat().st_size / 1e6:5.0f}" + "".join(f"{each:8.2f}" for each in seconds))


if __name__ == "__main__":
    main()
