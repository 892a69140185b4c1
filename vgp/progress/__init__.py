"""The progress display: a bar with the current Pareto front on a terminal, and occasional log lines otherwise."""

import sys
from contextlib import AbstractContextManager

from vgp.progress.log import log_progress
from vgp.search import Observer, Problem


def show_progress(label: str, problem: Problem, max_generations: int | None) -> AbstractContextManager[Observer]:
    """Return a context whose observer writes the progress of the search `label` to standard error."""
    if not sys.stderr.isatty():
        return log_progress(label, problem.deadline, max_generations)
    from vgp.progress.live import show_live_progress  # imports Rich, which only a terminal needs

    return show_live_progress(label, problem, max_generations)
