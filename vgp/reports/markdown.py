"""Tables as Markdown."""

from collections.abc import Mapping, Sequence
from typing import Any

type Row = Mapping[str, Any]  # the cells of a table row, by column name


def format_markdown_table(rows: Sequence[Row]) -> str:
    """Return `rows` as a Markdown table, with the columns padded to align in a terminal."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [names, *([format_cell(row.get(name)) for name in names] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def format_cell(value: Any) -> str:
    """Return `value` as text: empty for None, and a float with 3 significant digits or all its integer digits."""
    if isinstance(value, float):
        return f"{value:,.0f}" if 999.5 <= abs(value) < 1e9 else f"{value:.3g}"
    return "" if value is None else str(value)
