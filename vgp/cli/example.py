"""The built-in example, which a run without `data` uses."""

from dataclasses import replace

import numpy as np
import polars as pl

from vgp.tables import Table
from vgp.tables.table import convert_frame

_ROW_COUNT = 300


def build_example_table() -> Table:
    """Return seeded samples of `y = a*b + sin(c)` with Gaussian noise."""
    rng = np.random.default_rng(0)
    a, b, c = rng.uniform(-2, 2, (3, _ROW_COUNT))
    columns = {"a": a, "b": b, "c": c, "y": a * b + np.sin(c) + rng.normal(0, 0.01, _ROW_COUNT)}
    note = "No data=FILE was given, so this is an example: y = a*b + sin(c), with a little noise."
    return replace(convert_frame(pl.DataFrame(columns)), notes=[note])
