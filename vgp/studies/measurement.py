"""Measure one run of a study."""

import tracemalloc
from dataclasses import replace
from time import process_time
from typing import Any

from vgp.arrays import Floats
from vgp.search import Observer, SearchRun, get_algorithm, run_search
from vgp.studies.lorenz import NAMES, lorenz
from vgp.tasks.settings import Settings

type RunRecord = dict[str, Any]

_RECORDED_CYCLE_COUNT = 20


def warm_up(settings: Settings, X: Floats, y: Floats) -> None:
    """Run a minimal search, so that measurements exclude imports and compilation."""
    algorithm = replace(get_algorithm(settings.algorithm), population=8)  # type: ignore[type-var]
    _run_to_completion(replace(settings, algorithm=algorithm, generations=1), X, y)


def measure_lorenz_run(settings: Settings, equation: str, record_improvements: bool) -> RunRecord:
    """Run GPA-ES on one Lorenz `equation`. `record_improvements` keeps the ES improvement counts of 20 cycles."""
    improvements = []

    def record_generation(run: SearchRun) -> None:
        if record_improvements and run.generation < _RECORDED_CYCLE_COUNT:
            improvements.append(run.state.improvements.tolist())

    X, y = lorenz(equation)
    start_time = process_time()
    run = _run_to_completion(settings, X, y, record_generation, names=NAMES)
    return {
        "solved": run.solved,
        "cycles": run.state.cycles,
        "evaluations": run.state.evaluations,
        "cpu_seconds": process_time() - start_time,
        "sse": run.state.sse,
        "formula": str(next(iter(run.state.trees))),
        "improvements": improvements,
    }


def measure_gp_run(settings: Settings, X: Floats, y: Floats) -> RunRecord:
    """Run GP, recording the CPU time at each generation so that runs of different lengths can be compared."""
    seconds: list[float] = []
    node_counts: list[int] = []

    def record_generation(run: SearchRun) -> None:
        seconds.append(process_time() - start_time)
        node_counts.append(int(run.state.trees.sizes.sum()))

    start_time = process_time()
    run = _run_to_completion(settings, X, y, record_generation)
    return {
        "rows": len(y),
        "generations": run.generation,
        "cpu_seconds": seconds[-1],
        "loss": float(run.front.losses[-1]),
        "most_nodes": max(node_counts),
        "cpu_seconds_by_generation": seconds,
    }


def measure_peak_megabytes(settings: Settings, X: Floats, y: Floats) -> float:
    """Return the peak memory that Python and NumPy allocate in a run. Tracing is slow, so this run is not timed."""
    tracemalloc.start()
    try:
        _run_to_completion(settings, X, y)
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def _run_to_completion(settings: Settings, X: Floats, y: Floats, *observers: Observer, names: Any = None) -> SearchRun:
    problem = settings.problem(X, y, names=names)
    run, _ = run_search(get_algorithm(settings.algorithm), problem, settings.max_generations, observers)
    if run.ended == "interrupted":  # a partial run must not be recorded
        raise KeyboardInterrupt
    return run
