"""The dominant row layout of a grid, and the boundaries between vertically stacked tables."""

import re
from itertools import combinations, pairwise

import numpy as np

from vgp.errors import require
from vgp.formatting import format_line_numbers
from vgp.tables.grid import EMPTY, TEXT, VALUE, Grid

_MAX_TEXT_RUNS = 200


class Layout:
    """The width and the numeric columns of the group of similar rows that holds the most values.

    Rows are similar if they have the same width and text in the same columns. Rows above `start` are
    described by the masks and counts, but do not determine the layout.
    """

    def __init__(self, grid: Grid, start: int = 0) -> None:
        is_text, is_value, is_filled = grid.kinds == TEXT, grid.kinds == VALUE, grid.kinds != EMPTY
        hashes = is_text @ np.random.default_rng(0).integers(2**48, size=grid.cells.width) + grid.widths
        groups, filled_counts = np.unique(hashes, return_inverse=True)[1], is_filled.sum(axis=1)
        scores = grid.value_counts**2 / filled_counts + 1e-9 * filled_counts  # the last term ranks rows of only text
        rows = start + np.flatnonzero(groups[start:] == np.bincount(groups[start:], scores[start:]).argmax())
        self.width, self.value_count = int(grid.widths[rows[0]]), int(grid.value_counts[rows].sum())
        self.starts_with_label = bool(is_text[rows[0], 0])
        span = rows[0] + np.flatnonzero(grid.widths[rows[0] : rows[-1] + 1] == self.width)
        self.is_numeric = is_value[span].sum(axis=0) >= np.maximum(1, is_text[span].sum(axis=0))
        is_used = is_filled[span].mean(axis=0) >= 0.5
        self.text_counts, self.value_counts = (mask[:, self.is_numeric].sum(axis=1) for mask in (is_text, is_value))
        self.is_dense = is_filled[:, is_used].sum(axis=1) * 2 > is_used.sum()
        has_width = (grid.widths >= self.width) & ~is_value[:, self.width :].any(axis=1) & ~grid.is_comment
        self.is_regular = has_width & (self.text_counts == 0) & (self.value_counts > 0)
        self.is_regular[rows] |= not self.is_regular[start:].any()


def select_table(grid: Grid, header: int | None, notes: list[str]) -> tuple[int, int]:
    """Return the start and stop rows of one of the tables in `grid`. With `header`, it is the first that has values.

    Otherwise it is the table with 80% of the values, or else the first if a title directly follows its last row.
    """
    header_rows = _find_table_starts(grid)
    if len(spans := list(pairwise([*header_rows, len(grid)]))) == 1:
        return spans[0]
    layouts = [Layout(grid[start:stop]) for start, stop in spans]
    sizes = np.array([layout.value_count for layout in layouts])
    for (index, layout), (_, later) in combinations(enumerate(layouts), 2):
        is_smaller = layout.width < later.width or len(layout.is_regular) < len(later.is_regular) or index == 0
        has_keys = layout.starts_with_label and not later.starts_with_label and is_smaller
        is_prose = layout.is_regular.sum() <= max(1, len(layout.is_regular) / 2) and sizes[index] < later.value_count
        is_continued = has_keys and layout.width == later.width and not grid.follows_gap[: spans[index][1] + 1].any()
        sizes[index] *= not (is_continued if header else has_keys or is_prose)  # metadata of the later table
    index = int(sizes.argmax())
    if len(candidates := np.flatnonzero(sizes)) > 1:
        header_lines = grid.lines[list(header_rows.values())]
        if header or sizes[index] < 0.8 * sizes.sum():
            index, second_start = candidates[0], spans[candidates[1]][0]
            has_title = header_rows[second_start] > second_start and not grid.follows_gap[second_start]
            message = f"Several tables start on {format_line_numbers(lines := header_lines[candidates])}."
            require(header or has_title, f"{message} Select one by the line of its header, such as header={lines[-1]}.")
        first_line, last_line = grid.lines[spans[index][0]], grid.lines[spans[index][1] - 1]
        others = format_line_numbers(header_lines[candidates[candidates != index]])
        notes.append(f"Read only the table on lines {first_line} to {last_line}. Set header to read another: {others}.")
    return spans[index]


def _find_table_starts(grid: Grid) -> dict[int, int]:
    """Map the first row of each table to the row of its names.

    A table starts at a run of rows without values, one of which has text above most values of the row that follows.
    Names that were seen before continue their table, unless they have another title.
    """
    is_text, filled_counts = grid.kinds == TEXT, (grid.kinds != EMPTY).sum(axis=1)
    text_rows = np.flatnonzero((grid.value_counts == 0) & is_text.any(axis=1))
    starts, seen = {0: 0}, set[tuple[str, ...] | str]()
    for rows in np.split(text_rows, np.flatnonzero(np.diff(text_rows) > 1) + 1)[:_MAX_TEXT_RUNS]:
        if not len(rows) or (next_row := rows[-1] + 1) == len(grid):
            continue
        is_value = grid.kinds[next_row] == VALUE
        row = int(rows[-4:][is_text[rows[-4:]][:, is_value].sum(axis=1).argmax()])
        names = tuple(grid.get_row(row))
        name_count = len({names[index] for index in np.flatnonzero(is_text[row] & is_value)})
        if name_count * 2 <= is_value.sum() or filled_counts[row] < max(2, filled_counts[next_row] - 1):
            continue
        title = re.sub(r"\d+", "", "".join(grid.get_row(row - 1))) if row else ""
        has_title = row > rows[0] and not grid.is_comment[row - 1] and filled_counts[row - 1] < filled_counts[row]
        is_distinct = not grid.is_comment[row] and (has_title or name_count >= max(2, is_value.sum()))
        is_new = names not in seen or (has_title and title not in seen)
        if is_new and (rows[0] == 0 or is_distinct or grid.follows_gap[rows].any()):
            starts[int(rows[0])] = row
        seen |= {names, title}
    return starts
