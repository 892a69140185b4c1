"""Runs work units on demand in this process, or ahead of time in workers. The results are the same."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, fields
from functools import partial
from threading import local
from typing import Any, ClassVar, Protocol
from uuid import uuid4

import numpy as np

from vgp.evaluation import get_backend
from vgp.evaluation.context import limit_blas_threads
from vgp.expressions import Store
from vgp.search.algorithm import Problem
from vgp.search.sampling import subsample_problem
from vgp.search.serialization import deserialize_value, serialize_value
from vgp.search.terms.analysis import ExpressionAnalyzer
from vgp.search.terms.context import SearchContext, build_search_context, get_analyzer, get_search_context
from vgp.search.terms.hyperparameters import Hyperparameters
from vgp.search.terms.schedule import Stage

_MAX_WORKER_CONTEXTS = 2  # the noise model alternates between two searches
_MAX_WORKER_NODES = 200_000
_worker_cache = local()  # a Dask worker runs several tasks in threads


class WorkUnit(Protocol):
    """An immutable, picklable computation on a row sample."""

    @property
    def row_count(self) -> int: ...

    def run(self, context: SearchContext, stages: Sequence[Stage]) -> Iterator[Any]: ...


class Configuration(Protocol):
    """`Terms` or a subclass. Its class variables hold functions, so a worker imports the class to get them."""

    params: ClassVar[Hyperparameters]
    stages: ClassVar[tuple[Stage, ...]]


@dataclass
class _UnitRun:
    unit: WorkUnit  # keeps the `id` that is this run's key from being reused
    future: Future[bytes] | None = None
    results: list[Any] = field(default_factory=list)
    remaining_results: Iterator[Any] | None = None


class UnitRunner:
    """The results of the units of one problem. `get_unit_runner` returns the instance for a problem."""

    def __init__(self, configuration: type[Configuration]) -> None:
        self.configuration = configuration
        self._runs: dict[int, _UnitRun] = {}
        self._sample: tuple[int, str, bytes] = 0, "", b""  # the row count, a unique key and the serialized data

    def get_result(self, problem: Problem, store: Store, queue: Sequence[WorkUnit], index: int) -> Any:
        """Return result `index` of the first unit of `queue`, or None if it has fewer. Workers start on the others."""
        self.submit_units(problem, store, queue)
        unit = queue[0]
        run = self._runs.setdefault(id(unit), _UnitRun(unit))
        if run.future and run.remaining_results is None:
            poll = partial(self._poll_while_waiting, problem, store, queue)
            if (content := problem.workers.wait_for_result(run.future, poll)) is not None:
                run.remaining_results = iter(deserialize_value(content, store))
        del self._runs[id(unit)]  # an exception, such as that of a deadline, ends a generator for good
        if run.remaining_results is None:
            context = get_search_context(problem, self.configuration.params, store, unit.row_count)
            run.remaining_results = unit.run(context, self.configuration.stages)
        while len(run.results) <= index:
            run.results.append(next(run.remaining_results, None))
        self._runs[id(unit)] = run
        return run.results[index]

    def submit_units(self, problem: Problem, store: Store, queue: Sequence[WorkUnit]) -> None:
        """Send the units after the first one of `queue` to the workers, in order, and forget any that it lacks."""
        self._runs = {id(unit): self._runs[id(unit)] for unit in queue if id(unit) in self._runs}
        problem.workers.start_if_due()  # before they are needed, so that their imports overlap the serial generations
        for unit in queue[1:]:
            if id(unit) in self._runs:
                continue
            if not problem.workers.has_capacity():
                return
            try:
                key, sample = self._serialize_sample(problem, store, unit.row_count)
                arguments = key, len(problem.names), sample, serialize_value(unit)
            except Exception as error:  # pickling can raise any type
                problem.workers.report_failure(error, can_restart=False)
                return
            self._runs[id(unit)] = _UnitRun(unit, problem.workers.submit(run_serialized_unit, *arguments))

    def _poll_while_waiting(self, problem: Problem, store: Store, queue: Sequence[WorkUnit]) -> None:
        problem.context.poll()
        self.submit_units(problem, store, queue)

    def _serialize_sample(self, problem: Problem, store: Store, row_count: int) -> tuple[str, bytes]:
        if self._sample[0] != row_count:
            analyzer, sample = (
                get_analyzer(problem, self.configuration.params, store),
                subsample_problem(problem, row_count),
            )
            options = {each.name: getattr(analyzer, each.name) for each in fields(analyzer)}
            del options["store"], options["params"]
            data = self.configuration, problem.context.backend.name, sample.X, sample.objective, options
            self._sample = row_count, uuid4().hex, serialize_value(data)
        return self._sample[1:]


def get_unit_runner(problem: Problem, configuration: type[Configuration]) -> UnitRunner:
    """Return the runner for `problem`, cached in `problem.cache`."""
    runner: UnitRunner = problem.cache.setdefault(("unit_runner", configuration), UnitRunner(configuration))
    return runner


@np.errstate(all="ignore")
def run_serialized_unit(sample_key: str, column_count: int, sample: bytes, unit: bytes) -> bytes:
    """Run a unit in a worker, and return its serialized results.

    Every task carries its `sample`, so any worker can take it. A worker caches the context under `sample_key`.
    """
    cache: dict[str, tuple[SearchContext, Sequence[Stage]]] = vars(_worker_cache)
    entry = cache.pop(sample_key, None)
    if entry is None or entry[0].store.node_count > _MAX_WORKER_NODES:
        configuration, backend_name, X, objective, options = deserialize_value(sample, store := Store(column_count))
        analyzer = ExpressionAnalyzer(store, configuration.params, **options)
        entry = build_search_context(get_backend(backend_name), X, objective, analyzer, None), configuration.stages
    context, stages = cache[sample_key] = entry
    for key in list(cache)[:-_MAX_WORKER_CONTEXTS]:
        del cache[key]
    with limit_blas_threads():
        return serialize_value(list(deserialize_value(unit, context.store).run(context, stages)))
