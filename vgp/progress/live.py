"""Progress on a terminal: a bar, and a table of the current Pareto front."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.padding import Padding
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from vgp.expressions import Expression
from vgp.progress.log import format_status
from vgp.search import Observer, Problem, SearchRun
from vgp.tasks.display_digits import count_display_digits

_REFRESH_SECONDS = 0.2
_MAX_FRONT_ROWS = 10
_MAX_DISPLAYED_SIZE = 1000  # nodes; formatting a larger formula would delay the search


@contextmanager
def show_live_progress(label: str, problem: Problem, max_generations: int | None) -> Iterator[Observer]:
    next_update, deadline = 0.0, problem.deadline

    def update_display(run: SearchRun) -> None:
        nonlocal next_update
        if deadline.elapsed >= next_update:
            next_update = deadline.elapsed + _REFRESH_SECONDS
            fraction = max(run.generation / (max_generations or math.inf), deadline.elapsed / deadline.limit)
            live.update(
                _render_progress(format_status(label, run, max_generations), fraction, run, problem), refresh=True
            )

    with Live(console=Console(stderr=True), auto_refresh=False, transient=True) as live:
        yield update_display


def _render_progress(status: str, completed_fraction: float, run: SearchRun, problem: Problem) -> Group:
    formula_column = Column("formula", no_wrap=True, ratio=1)
    table = Table(Column("size", justify="right"), "loss", formula_column, box=None, expand=True)
    front, last_index = run.front, len(run.front.losses) - 1
    indices = {last_index * row // (_MAX_FRONT_ROWS - 1) for row in range(_MAX_FRONT_ROWS) if last_index >= 0}
    for index in sorted(indices):
        size = front.formulas.sizes[index]
        text = _format_formula(front.formulas[index], problem) if size <= _MAX_DISPLAYED_SIZE else "..."
        table.add_row(str(size), f"{front.losses[index]:.6g}", Text(text))  # `Text` keeps a name from parsing as markup
    bar = Padding(ProgressBar(total=1, completed=completed_fraction), 0)  # `Padding` ends the line after the bar
    return Group(Text(status), bar, table)


def _format_formula(formula: Expression, problem: Problem) -> str:
    (digit_count,) = count_display_digits([formula], problem.X, problem.objective.target, problem.objective.loss.name)
    return f"{formula:.{digit_count}}"
