"""Result tables, and the records of a Pareto front in result.json."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from vgp.storage.files import open_atomic
from vgp.tables import Table, write_csv
from vgp.tasks.regression import RegressionModel

type Columns = Mapping[str, Any]  # of equal length, by name


def build_front_records(model: RegressionModel) -> list[dict[str, Any]]:
    """Return the `front` of result.json."""
    pairs = zip(model.front, model.losses, strict=True)
    return [{"formula": str(formula), "size": formula.size, "loss": loss} for formula, loss in pairs]


def append_result_columns(table: Table, results: Columns) -> Columns:
    """Return the columns of `table` as they were written, followed by `results` under names that are not in use."""
    columns = {column.name: column.text for column in table.columns}
    for name, values in results.items():
        while name in columns:
            name = f"new {name}"
        columns[name] = values
    return columns


def save_rows(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Write `rows` as CSV, with a column for each key that occurs in any of them."""
    names = dict.fromkeys(name for row in rows for name in row)
    save_table(path, {name: [row.get(name) for row in rows] for name in names})


def save_table(path: Path, columns: Columns, source: Table | None = None) -> None:
    """Write `columns` as CSV, with decimal commas if the `source` table has them."""
    with open_atomic(path) as file:
        write_csv(file, columns, source is not None and any("," in each.decimal_marks for each in source.columns))
