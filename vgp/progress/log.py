"""Progress as plain lines, for a log file or a pipe."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from vgp.search import Observer, SearchRun
from vgp.search.deadline import Deadline

_MAX_LOG_INTERVAL_SECONDS = 300.0


@contextmanager
def log_progress(label: str, deadline: Deadline, max_generations: int | None) -> Iterator[Observer]:
    """Log one line at intervals that double from one second up to `_MAX_LOG_INTERVAL_SECONDS`."""
    next_update = 0.0

    def log_status(run: SearchRun) -> None:
        nonlocal next_update
        if deadline.elapsed >= next_update:
            next_update = deadline.elapsed + min(max(1.0, deadline.elapsed), _MAX_LOG_INTERVAL_SECONDS)
            print(format_status(label, run, max_generations), file=sys.stderr, flush=True)

    yield log_status


def format_status(label: str, run: SearchRun, max_generations: int | None) -> str:
    total = "" if max_generations is None else f" of {max_generations}"
    status = f"{label}: generation {run.generation}{total}, {run.seconds:.1f} s"
    if not len(run.front.losses):
        return status
    return f"{status}, best loss {run.front.losses[-1]:.6g} at size {run.front.formulas.sizes[-1]}"
