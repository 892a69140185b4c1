import csv

import numpy as np

from vgp.tables import write_csv


def test_formulas_are_escaped_and_numbers_round_trip(tmp_path):
    text = ["=1+1", "@SUM(A1)", "-2+3", "-2.5", 'é, "b"', None]
    with (tmp_path / "out.csv").open("wb") as file:
        write_csv(file, {"+name": text, "y": np.array([1 / 3, -1e-300, np.nan, 0, 0, 0])})
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        names, numbers = zip(*csv.reader(file), strict=True)
    assert names == ("'+name", "'=1+1", "'@SUM(A1)", "'-2+3", "-2.5", 'é, "b"', "")
    assert (float(numbers[1]), float(numbers[2]), numbers[3]) == (1 / 3, -1e-300, "")
